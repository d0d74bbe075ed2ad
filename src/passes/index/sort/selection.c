// The kernel in which a block selects the first values of a row.
#include "passes/index/sort/writer.h"

enum { MEMBER_STRETCH = FIRST_OWN_MEMBER, STATE_WORDS = 2 };

// A block walks `length` indices in batches, so that each thread has several loads in flight.
typedef struct {
  Writer batch;
  Expr *first, *length;
  int held;
} Batches;

static Batches write_batches(const Writer *w, Expr *length) {
  Batches batches = {.length = length, .held = w->step->held};
  int64_t longest = facts_interval(w->builder->facts, length).high;
  while (batches.held > 1 && (batches.held - 1L) * w->threads >= longest) batches.held--;
  batches.batch =
      write_loop(w, "first", literal(w, 0), length, literal(w, (int64_t)batches.held * w->threads), &batches.first);
  return batches;
}

typedef struct {
  Writer body;
  Expr *turn, *index; // held inside the length
  Expr *is_inside;
} Turn;

static Turn write_batch_turns(const Batches *batches, const char *name) {
  Turn at;
  at.body = write_turns(&batches->batch, batches->held, batches->first, &at.turn, &at.index);
  at.index = named_index(&at.body, "wanted", at.index, batches->length);
  at.is_inside = simplify_expr(at.body.builder->facts, expr_less(at.index, batches->length));
  at.index = clamped_index(&at.body, name, at.index, batches->length);
  return at;
}

static void reduce_row(const Writer *w, const RowReduction *reduction) {
  KernelBuilder *builder = w->builder;
  const Tensor *tensor = reduction->tensor;
  const char *name = tensor->node.name ? tensor->node.name : combiner_name(tensor->combiner);
  Expr *state = declare_array_of(
      w, (Array){.node.name = name, .kind = ARRAY_STATES, .type = tensor->type, .combiner = tensor->combiner});
  Batches batches = write_batches(w, reduction->length);
  Turn at = write_batch_turns(&batches, "element");
  Expr *fields[3] = {0};
  for (int field = 0; field < reduction->fields; field++) {
    // With a name it is loaded before the branch.
    fields[field] = at_position(&at.body, reduction->elements[field], at.index);
    map_put(&builder->names, fields[field], (void *)state_field_name(tensor->combiner, field));
  }
  Writer counted = write_if(&at.body, expr_and(at.is_inside, at_position(&at.body, reduction->counts, at.index)), NULL);
  if (!reduction->merges && sums_exponentials(tensor->combiner))
    write_call(&counted, CALL_RAISE, state, fields[0], NULL);
  write_call(&counted, reduction->merges ? CALL_MERGE : CALL_ADD, state, fields[0], fields[1], NULL);

  Array slots = {.node.name = arena_printf(builder->arena, "%s_of_warps", name),
                 .kind = ARRAY_VALUES,
                 .type = TYPE_I64,
                 .is_shared = true,
                 .rank = 1,
                 .extents = {STATE_WORDS * w->threads / WARP}};
  Expr *shared = declare_array_of(w, slots), *threads = literal(w, w->threads);
  write_call(w, CALL_REDUCE_IN_WARPS, state, shared, threads, NULL);
  write_call(w, CALL_BARRIER, NULL, NULL);
  write_call(w, CALL_REDUCE_ACROSS_WARPS, state, shared, threads, builder->thread, NULL);
  for (int field = 0; field < state_fields(tensor->combiner); field++)
    map_put(w->replaced, reduction->results[field], member_of(state, field, tensor->type, NULL));
}

// Leaves the first of `length` values on the shortlist, in order. The first pass over them only finds a limit.
static void select_among(const Writer *w, Expr *shortlist, Expr *values, Expr *length, const char *name) {
  Expr *count = w->step->sort->count, *best = declare_entries(w, "best", 0);
  write_method(w, best, "clear", NULL);
  Batches batches = write_batches(w, length);
  Turn at = write_batch_turns(&batches, name);
  write_method(&at.body, best, "keep_earlier", at_position(&at.body, values, at.index), at.is_inside, NULL);
  write_method(w, shortlist, "start", best, count, NULL);

  batches = write_batches(w, length);
  Expr *held = declare_entries(&batches.batch, "held", batches.held);
  at = write_batch_turns(&batches, name);
  write_method(&at.body, item_of(held, at.turn), "set", at_position(&at.body, values, at.index), at.index, at.is_inside,
               NULL);
  write_method(&batches.batch, shortlist, "offer", held, count, NULL);
  write_method(w, shortlist, "keep_first", count, NULL);
}

static void select_in_stretches(const Writer *w, Expr *shortlist) {
  const Sort *sort = w->step->sort;
  write_method(w, shortlist, "open_stretches", sort->count, NULL);
  Batches batches =
      write_batches(w, simplify_expr(w->builder->facts, expr_with_int(OP_MUL, sort->count, sort->stretch)));
  Expr *held = declare_entries(&batches.batch, "held", batches.held);
  Turn at = write_batch_turns(&batches, "candidate");
  Expr *rank = named_index(w, "rank", expr_with_int(OP_FLOOR_DIV, at.index, sort->stretch), sort->count);
  Expr *stretch = index_member_of(w, shortlist, MEMBER_STRETCH, rank, "stretch", sort->stretches);
  Expr *position =
      expr_add(expr_with_int(OP_MUL, stretch, sort->stretch), expr_with_int(OP_MOD, at.index, sort->stretch));
  position = named_index(w, "position", position, sort->length);
  Expr *key = at_position(&at.body, sort->key, clamped_index(w, "loaded", position, sort->length));
  Expr *is_inside = simplify_expr(w->builder->facts, expr_and(at.is_inside, expr_less(position, sort->length)));
  write_method(&at.body, item_of(held, at.turn), "set", key, position, is_inside, NULL);
  write_method(&batches.batch, shortlist, "offer", held, sort->count, NULL);
  write_method(w, shortlist, "keep_first", sort->count, NULL);
}

void lower_selection(KernelBuilder *builder, const Task *task, Block *into) {
  static const char *const members[] = {"entries[%s].value()", "entries[%s].position()", "stretches[%s]"};
  const SortStep *step = task->work;
  const Sort *sort = step->sort;
  Writer w = start_kernel(builder, task, into, step);
  w.row = named_index(&w, "row", builder->block, NULL);
  EACH(reduction, sort->reductions) reduce_row(&w, reduction);
  const char *type = arena_printf(builder->arena, "Shortlist<%s, %d, %d, %d>", entry_type(&w), w.threads, step->held,
                                  sort->stretch ? MOST_SELECTED : 1);
  Expr *shortlist = declare_shared_object(&w, "shortlist", type, members), *place;
  if (sort->stretch) {
    select_among(&w, shortlist, sort->peak, sort->stretches, "stretch");
    select_in_stretches(&w, shortlist);
  } else {
    select_among(&w, shortlist, sort->key, sort->length, "position");
  }
  Writer each = write_loop(&w, "place", builder->thread, sort->count, literal(&w, w.threads), &place);
  write_stores(&each, shortlist, place, place);
}
