// The kernel in which a block selects the first values of a row.
#include "passes/index/sort/entries.h"

enum { MEMBER_STRETCH = FIRST_OWN_MEMBER, STATE_WORDS = 2 };

// A block walks `length` indices in batches, so that each thread has several loads in flight.
typedef struct {
  Block *outer, *body;
  Expr *first, *length;
  int held;
} Batches;

static Batches open_batches(const SortWriter *w, Expr *length) {
  Batches batches = {.length = length, .held = w->step->held};
  int64_t longest = facts_interval(w->builder->facts, length).high;
  while (batches.held > 1 && (batches.held - 1L) * w->threads >= longest) batches.held--;
  batches.outer = open_strided_loop(w->out, "first", literal(w->out, 0), length,
                                    literal(w->out, (int64_t)batches.held * w->threads), length, &batches.first);
  batches.body = w->out->block;
  return batches;
}

typedef struct {
  Expr *turn, *index; // held inside the length
  Expr *is_inside;
} Turn;

static Turn open_batch_turns(const SortWriter *w, const Batches *batches, const char *name) {
  Turn at;
  open_turns(w, batches->held, batches->first, &at.turn, &at.index);
  at.index = named_index(w->out, "wanted", at.index, batches->length);
  at.is_inside = simplify_expr(w->builder->facts, expr_less(at.index, batches->length));
  at.index = clamped_index(w, name, at.index, batches->length);
  return at;
}

static void reduce_row(const SortWriter *w, const RowReduction *reduction) {
  KernelBuilder *builder = w->builder;
  const Tensor *tensor = reduction->tensor;
  const char *name = tensor->node.name ? tensor->node.name : combiner_name(tensor->combiner);
  Expr *state = whole(w->out, add_declaration(w->out, (Array){.node.name = name,
                                                              .kind = ARRAY_STATES,
                                                              .type = tensor->type,
                                                              .combiner = tensor->combiner}));
  Batches batches = open_batches(w, reduction->length);
  Turn at = open_batch_turns(w, &batches, "element");
  Expr *fields[MAX_FIELDS] = {0};
  for (int field = 0; field < reduction->fields; field++) {
    // With a name it is loaded before the branch.
    fields[field] = at_position(w, reduction->elements[field], at.index);
    map_put(&builder->names, fields[field], (void *)state_field_name(tensor->combiner, field));
  }
  open_branch(w->out, expr_and(at.is_inside, at_position(w, reduction->counts, at.index)), NULL);
  if (!reduction->merges && tensor->combiner == COMBINE_SOFTMAX) add_call(w->out, CALL_RAISE, state, EXPRS(fields[0]));
  add_call(w->out, reduction->merges ? CALL_MERGE : CALL_ADD, state, (ExprList){fields, reduction->fields, 0});
  w->out->block = batches.outer;

  Array slots = {.node.name = arena_printf(builder->arena, "%s_of_warps", name),
                 .kind = ARRAY_VALUES,
                 .type = TYPE_I64,
                 .is_shared = true,
                 .rank = 1,
                 .extents = {STATE_WORDS * w->threads / WARP}};
  Expr *shared = whole(w->out, add_declaration(w->out, slots)), *threads = literal(w->out, w->threads);
  add_call(w->out, CALL_REDUCE_IN_WARPS, state, EXPRS(shared, threads));
  add_call(w->out, CALL_BARRIER, NULL, NO_EXPRS);
  add_call(w->out, CALL_REDUCE_ACROSS_WARPS, state, EXPRS(shared, threads, builder->thread));
  for (int field = 0; field < state_fields(tensor->combiner); field++)
    map_put(w->replaced, reduction->results[field], member_of(state, field, tensor->type, NULL));
}

// Leaves the first of `length` values on the shortlist, in order. The first pass over them only finds a limit.
static void select_among(const SortWriter *w, Expr *shortlist, Expr *values, Expr *length, const char *name) {
  Expr *count = w->step->sort->count, *best = declare_entries(w, "best", 0);
  add_method(w, best, "clear", NO_EXPRS);
  Batches batches = open_batches(w, length);
  Turn at = open_batch_turns(w, &batches, name);
  add_method(w, best, "keep_earlier", EXPRS(at_position(w, values, at.index), at.is_inside));
  w->out->block = batches.outer;
  add_method(w, shortlist, "start", EXPRS(best, count));

  batches = open_batches(w, length);
  Expr *held = declare_entries(w, "held", batches.held);
  at = open_batch_turns(w, &batches, name);
  add_method(w, item_of(held, at.turn), "set", EXPRS(at_position(w, values, at.index), at.index, at.is_inside));
  w->out->block = batches.body;
  add_method(w, shortlist, "offer", EXPRS(held, count));
  w->out->block = batches.outer;
  add_method(w, shortlist, "keep_first", EXPRS(count));
}

static void select_in_stretches(const SortWriter *w, Expr *shortlist) {
  const Sort *sort = w->step->sort;
  add_method(w, shortlist, "open_stretches", EXPRS(sort->count));
  Batches batches =
      open_batches(w, simplify_expr(w->builder->facts, expr_with_int(OP_MUL, sort->count, sort->stretch)));
  Expr *held = declare_entries(w, "held", batches.held);
  Turn at = open_batch_turns(w, &batches, "candidate");
  Expr *rank = named_index(w->out, "rank", expr_with_int(OP_FLOOR_DIV, at.index, sort->stretch), sort->count);
  Expr *stretch = index_member_of(w, shortlist, MEMBER_STRETCH, rank, "stretch", sort->stretches);
  Expr *position =
      expr_add(expr_with_int(OP_MUL, stretch, sort->stretch), expr_with_int(OP_MOD, at.index, sort->stretch));
  position = named_index(w->out, "position", position, sort->length);
  Expr *key = at_position(w, sort->key, clamped_index(w, "loaded", position, sort->length));
  Expr *is_inside = simplify_expr(w->builder->facts, expr_and(at.is_inside, expr_less(position, sort->length)));
  add_method(w, item_of(held, at.turn), "set", EXPRS(key, position, is_inside));
  w->out->block = batches.body;
  add_method(w, shortlist, "offer", EXPRS(held, sort->count));
  w->out->block = batches.outer;
  add_method(w, shortlist, "keep_first", EXPRS(sort->count));
}

void lower_selection(KernelBuilder *builder, const Task *task, Block *into) {
  static const char *const members[] = {"entries[%s].value()", "entries[%s].position()", "stretches[%s]"};
  const SortStep *step = task->work;
  const Sort *sort = step->sort;
  SortWriter w = start_kernel(builder, task, into, step);
  w.row = named_index(w.out, "row", builder->block, NULL);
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
  open_strided_loop(w.out, "place", builder->thread, sort->count, literal(w.out, w.threads), sort->count, &place);
  write_stores(&w, shortlist, place, place);
}
