#include "passes/schedule/tiles/tables.h"

#include "passes/schedule/tiles/runs.h"

enum {
  CHEAP_COLUMN = 6, // instructions
  LEAST_REUSE = 4,
  MOST_COPIED_BYTES = 16 << 20,
};

typedef struct {
  Planner *planner;
  const TileProgram *program;
  Facts *facts;
  Location location;
  CounterList counters; // of the scores, with the walk last
} Terms;

Expr *tabulated(Planner *planner, Tensor tensor, const CounterList *outer, const CounterList *inner,
                const char *reason) {
  Map axes = {.arena = planner->arena};
  Expr *indices[MAX_AXES];
  tensor.rank = outer->count;
  tensor.inner_rank = inner->count;
  for (int d = 0; d < outer->count + inner->count; d++) {
    Counter counter = d < outer->count ? outer->items[d] : inner->items[d - outer->count];
    map_put(&axes, counter.variable, expr_axis(planner->pool, d));
    tensor.extents[d] = counter.extent;
    indices[d] = counter.variable;
  }
  tensor.type = tensor.body->type;
  tensor.body = expr_substitute(tensor.body, &axes);
  Tensor *added = add_tensor(planner, tensor);
  store_tensor(planner, added, reason);
  return expr_read(planner->pool, added, 0, indices);
}

CounterList counters_in(Planner *planner, const CounterList *counters, Expr *e) {
  CounterList mentioned = {0};
  EACH(counter, *counters) {
    if (mentions(e, counter->variable)) PUSH(planner->arena, &mentioned, *counter);
  }
  return mentioned;
}

// Its lines go on to a whole number of vectors. Reading out of range is harmless.
static Expr *table_of(const Terms *t, Expr *e, const char *name, const char *reason) {
  Planner *planner = t->planner;
  CounterList counters = counters_in(planner, &t->counters, e);
  Counter *walk = &counters.items[counters.count - 1];
  int width = VECTOR_BYTES / type_bytes(exact_storage(e));
  walk->extent = on_sizes(planner, expr_with_int(OP_MUL, expr_ceil_div(walk->extent, number(planner, width)), width));
  Tensor table = {.node.name = name, .kind = TENSOR_MAP, .location = t->location, .body = e};
  return tabulated(planner, table, &counters, &(CounterList){0}, reason);
}

bool has_scores(Expr *e) {
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    if ((*part)->op == OP_VAR && !(*part)->on_host && (*part)->type != TYPE_INDEX) return true;
  }
  return false;
}

// Each thread would compute it again, for two rows alone.
static bool is_costly_column(const Terms *t, Expr *e) {
  return e->type == TYPE_F32 && e->op != OP_READ && !mentions(e, t->program->rows->variable) && has_op(e, OP_READ) &&
         instructions_in(e) > CHEAP_COLUMN;
}

// Threads would fetch each element by itself, and wait for it, as for a bias with odd rows or with the heads last.
static bool is_worth_a_copy(const Terms *t, Expr *read) {
  Planner *planner = t->planner;
  if (read->op != OP_READ || planner->mode > MODE_RAGGED) return false;
  Expr *bytes = number(planner, type_bytes(exact_storage(read)));
  double reuse = 1;
  EACH(counter, t->counters) {
    if (mentions(read, counter->variable))
      bytes = expr_mul(bytes, counter->extent);
    else
      reuse *= typical(planner, counter->extent);
  }
  Expr *load = inlined_to_loads(planner, t->facts, read, &(BufferList){0});
  if (reuse < LEAST_REUSE || load->op != OP_LOAD) return false;
  const Buffer *buffer = buffer_of_load(load);
  const TileAxis *axes[] = {t->program->walk, t->program->rows};
  for (int i = 0; i < COUNT_OF(axes); i++)
    if (moves_in_runs(planner, buffer, load->args[0], load->args[1], axes[i],
                      VECTOR_BYTES / type_bytes(buffer->storage), ALIGNMENT_OPTIONAL))
      return false;
  if (!mentions(read, t->program->rows->variable)) return true;
  // A misaligned pointer is no reason for a large workspace, which every call would have to bring.
  Expr *is_small = on_sizes(planner, expr_with_int(OP_LE, bytes, MOST_COPIED_BYTES));
  bool is_no_larger =
      estimate(planner, bytes) <= type_bytes(exact_storage(read)) * estimated_elements(planner, read->tensor);
  return planner->mode == MODE_VECTOR && is_no_larger ? !expr_is(is_small, false) : ask(planner, is_small);
}

static Expr *replaced_by_tables(const Terms *t, Expr *e, Map *done) {
  if (!e->count || !mentions(e, t->program->walk->variable)) return e;
  Expr *result = map_get(done, e);
  if (result) return result;
  if (!has_scores(e) && is_costly_column(t, e)) {
    result = table_of(t, e, "offsets", "what is the same for all rows of the scores is computed once");
  } else if (!has_scores(e) && is_worth_a_copy(t, e)) {
    result = table_of(
        t, e, e->tensor->node.name,
        arena_printf(t->planner->arena, "the tiles need %s in aligned rows", describe_tensor(t->planner, e->tensor)));
  } else if (e->op == OP_READ) {
    result = e;
  } else {
    Expr **args = NEW_ARRAY(t->planner->arena, Expr *, e->count);
    for (int i = 0; i < e->count; i++) args[i] = replaced_by_tables(t, e->args[i], done);
    result = expr_rebuild(e, e->count, args);
  }
  map_put(done, e, result);
  return result;
}

void replace_by_tables(Planner *planner, const TileProgram *program, Facts *facts, Expr ***terms, int count,
                       Location location) {
  Terms t = {planner, program, facts, location, {0}};
  EACH(batch, program->batch) PUSH(planner->arena, &t.counters, *batch);
  PUSH(planner->arena, &t.counters, program->repeat);
  PUSH(planner->arena, &t.counters, (Counter){program->rows->variable, program->rows->extent});
  PUSH(planner->arena, &t.counters, (Counter){program->walk->variable, program->walk->extent});
  Map done = {.arena = planner->arena};
  for (int i = 0; i < count; i++) *terms[i] = replaced_by_tables(&t, *terms[i], &done);
}
