// Steps of the form h -> a * h + b compose to one of the same form, so they can be taken in any grouping.
//
// Where the steps lie side by side in memory, the recurrence becomes a scan, whose threads share a row.
// Where there are few rows, the steps are cut into stretches, and the stretches are rows of their own:
//
//   1. for each stretch, the product A of its a's, and the state B that it makes of 0
//   2. the state that each stretch starts from: s -> A * s + B, a recurrence over the stretches
//   3. the steps of each stretch, as they were written, from that state
//
// A step may also start afresh, as `where(done, 0, h)` does. A factor of 0 would not clear an infinite state, so such a
// step has the factor NaN, which every product keeps, and which says that the earlier state does not count. A step
// whose factor really is NaN has that as its offset too.
#include "passes/schedule/loops/parallel.h"

#include <assert.h>
#include <math.h>

#include "passes/graph_rewrite.h"
#include "passes/schedule/loops/nesting.h"
#include "passes/schedule/loops/recurrences.h"

enum { FORCED_STRETCH = 8, MOST_HELD_BY_A_THREAD = 16 };

typedef struct {
  int stretch;
  int longest_whole, fewest_whole; // the steps, and the rows, at which stretches do not pay
} Direction;

// A thread waits about 40 ns for each step, in which time the GPU moves the bytes of some 20,000 rows. Stretches read
// their inputs twice.
static const Direction along_memory = {2048, 1 << 17, 128}, across_memory = {128, 511, 1 << 14};

// factor * state + offset. NULL stands for a term that is absent.
typedef struct {
  Expr *factor, *offset;
  Expr *restarts; // NULL for never, or where it is the offset alone; the factor is then 0
} AffineForm;

typedef struct {
  Planner *planner;
  const Tensor *state;
  Facts *facts;
  Map forms;
  bool is_affine;
} Decomposer;

static Expr *axis(const Planner *planner, int number) { return expr_axis(planner->pool, number); }

static Expr *added(Op op, Expr *a, Expr *b) {
  return a && b ? expr_binary(op, a, b) : b && op == OP_SUB ? expr_unary(OP_NEG, b) : a ? a : b;
}

static Expr *scaled(Op op, Expr *a, Expr *by) { return a ? expr_binary(op, a, by) : NULL; }

static Expr *or_zero(Expr *term, const Expr *like) { return term ? term : expr_real(like->pool, like->type, 0); }

// Where the form does not depend on the state.
static Expr *is_fresh(Pool *pool, AffineForm form) {
  return form.restarts ? form.restarts : expr_bool(pool, !form.factor);
}

static AffineForm sum_of(Op op, AffineForm a, AffineForm b) {
  Expr *both = a.restarts && b.restarts ? expr_and(a.restarts, b.restarts) : NULL;
  return (AffineForm){added(op, a.factor, b.factor), added(op, a.offset, b.offset),
                      !a.factor   ? b.restarts
                      : !b.factor ? a.restarts
                                  : both};
}

static AffineForm choice_of(Expr *e, AffineForm a, AffineForm b) {
  Expr *condition = e->args[0], *first = is_fresh(e->pool, a), *second = is_fresh(e->pool, b);
  bool restarts = !expr_is(first, false) || !expr_is(second, false);
  return (AffineForm){expr_select(condition, or_zero(a.factor, e), or_zero(b.factor, e)),
                      expr_select(condition, or_zero(a.offset, e), or_zero(b.offset, e)),
                      restarts ? expr_select(condition, first, second) : NULL};
}

static AffineForm decompose(Decomposer *d, Expr *e);

static AffineForm decompose_read(Decomposer *d, Expr *read) {
  Tensor *tensor = read->tensor;
  if (tensor == d->state && read == simplify_expr(d->facts, read_at(d->planner, tensor, 0, NULL, 0)))
    return (AffineForm){.factor = expr_real(read->pool, read->type, 1)};
  bool depends = tensor->cycle == d->state;
  for (int i = 0; i < read->count; i++) d->is_affine &= !decompose(d, read->args[i]).factor;
  if (depends && tensor->kind == TENSOR_MAP)
    return decompose(d, simplify_expr(d->facts, at_indices(tensor->body, read->count, read->args)));
  d->is_affine &= !depends;
  return (AffineForm){.offset = read};
}

static AffineForm decompose_operation(Decomposer *d, Expr *e) {
  AffineForm *x = NEW_ARRAY(d->forms.arena, AffineForm, e->count);
  int dependent = 0;
  for (int i = 0; i < e->count; i++) {
    x[i] = decompose(d, e->args[i]);
    dependent += x[i].factor != NULL;
  }
  if (!dependent) return (AffineForm){.offset = e};
  if (e->op == OP_NEG) return sum_of(OP_SUB, (AffineForm){0}, x[0]);
  if (e->op == OP_ADD || e->op == OP_SUB) return sum_of(e->op, x[0], x[1]);
  int own = x[0].factor == NULL;
  if (dependent == 1 && (e->op == OP_MUL || (e->op == OP_DIV && !own))) {
    Expr *by = e->args[!own];
    return (AffineForm){scaled(e->op, x[own].factor, by), scaled(e->op, x[own].offset, by), x[own].restarts};
  }
  d->is_affine &= e->op == OP_SELECT && own;
  return d->is_affine ? choice_of(e, x[1], x[2]) : (AffineForm){.offset = e};
}

static AffineForm decompose(Decomposer *d, Expr *e) {
  if (e->on_host || e->op == OP_VAR || !d->is_affine) return (AffineForm){.offset = e};
  if (!map_get(&d->forms, e)) {
    AffineForm form = e->op == OP_READ ? decompose_read(d, e) : decompose_operation(d, e);
    map_put(&d->forms, e, arena_copy(d->forms.arena, &form, sizeof form));
  }
  return *(AffineForm *)map_get(&d->forms, e);
}

// The step, over the recurrence's axes. Both parts are NULL where it is not affine.
static AffineForm step_of(Planner *planner, const Tensor *state) {
  if (!type_is_float(state->type) || state->cycle != state) return (AffineForm){0};
  Tensor *next = state->next;
  Decomposer d = {
      planner, state, facts_within(planner->variant.facts, next->rank, next->extents), {.arena = planner->arena}, true};
  AffineForm form = decompose(&d, simplify_expr(d.facts, read_at(planner, next, 0, NULL, 0)));
  if (!d.is_affine || !form.factor) return (AffineForm){0};
  form.offset = or_zero(form.offset, form.factor);
  return form;
}

// The largest input that the steps walk through.
typedef struct {
  double elements;
  bool is_along_steps; // neighbouring steps read neighbouring elements
  Map seen;
} Stream;

static void find_stream(Planner *planner, const Tensor *tensor, unsigned step_axes, Stream *stream) {
  if (!step_axes || map_get(&stream->seen, tensor)) return;
  map_put(&stream->seen, tensor, stream);
  if (!tensor->body && estimated_elements(planner, tensor) > stream->elements) {
    int last = tensor->rank - 1;
    while (last && expr_is(tensor->extents[last], 1)) last--;
    stream->elements = estimated_elements(planner, tensor);
    stream->is_along_steps = step_axes >> last & 1;
  }
  ExprList parts = tensor->body ? expr_parts(tensor->body) : (ExprList){0};
  EACH(part, parts) {
    unsigned along = 0;
    for (int d = 0; (*part)->op == OP_READ && d < (*part)->count; d++)
      along |= axes_in((*part)->args[d]) & step_axes ? 1U << d : 0;
    if (along) find_stream(planner, (*part)->tensor, along, stream);
  }
}

typedef struct {
  Planner *planner;
  const Graph *graph;
  Map given;
} Regrouper;

static void set_next(Regrouper *r, Tensor *recurrence, Expr *body) {
  recurrence->next = new_tensor(r->planner, like_state(recurrence, NULL, 1, (Expr *[]){steps_of(recurrence)}, body));
}

static Expr *marked_factor(AffineForm form) {
  Expr *mark = expr_real(form.factor->pool, form.factor->type, NAN);
  return form.restarts ? expr_select(form.restarts, mark, form.factor) : form.factor;
}

// As Affine::merge has it: a zero stays one, even where the product of many factors has overflowed.
static Expr *applied(Expr *factor, Expr *state, Expr *offset) {
  Expr *stepped = expr_op(OP_FMA, 3, (Expr *[]){factor, state, offset});
  Expr *is_zero = expr_equal(state, expr_real(state->pool, state->type, 0));
  return expr_select(expr_or(is_zero, expr_unary(OP_IS_NAN, factor)), offset, stepped);
}

// An expression over the recurrence's axes, at this step and at the axes from `first_axis` on.
static Expr *at_step(Planner *planner, const Tensor *state, Expr *e, Expr *step, int first_axis) {
  Expr *indices[MAX_AXES] = {step};
  for (int d = 1; d < state->rank; d++) indices[d] = axis(planner, first_axis + d - 1);
  return at_indices(e, state->rank, indices);
}

// Along a first dimension of 2, what each stretch makes of 0, and the product of its factors.
static Tensor *compose_stretches(Regrouper *r, const Tensor *state, AffineForm form, Expr *length, Expr *stretches) {
  Planner *planner = r->planner;
  Expr *step = expr_add(expr_mul(axis(planner, 1), length), axis(planner, 0)), *lasts[2];
  Expr *factor = at_step(planner, state, marked_factor(form), step, 2),
       *offset = at_step(planner, state, form.offset, step, 2);
  // Nothing else looks at the last stretch, which may run past the end.
  bool needs_last = false;
  EACH(tensor, r->graph->tensors) needs_last |= is_last_of(planner, state, *tensor);
  for (int is_factor = 0; is_factor < 2; is_factor++) {
    Tensor *part = add_recurrence(planner, state,
                                  like_state(state, is_factor ? "factor" : "offset", 2, (Expr *[]){length, stretches},
                                             expr_real(planner->pool, state->type, is_factor)));
    Expr *before = read_at(planner, part, 0, NULL, 0);
    Expr *after = is_factor ? expr_mul(factor, before) : expr_op(OP_FMA, 3, (Expr *[]){factor, before, offset});
    if (form.restarts && !is_factor)
      after = expr_select(at_step(planner, state, form.restarts, step, 2), offset, after);
    set_next(r, part, needs_last ? expr_select(expr_less(step, steps_of(state)), after, before) : after);
    lasts[is_factor] = read_at(planner, part, 1, &length, 1);
  }
  Expr *body = expr_select(expr_with_int(OP_LT, axis(planner, 0), 1), lasts[0], lasts[1]);
  return add_stored(planner, like_state(state, "stretches", 2, (Expr *[]){number(planner, 2), stretches}, body));
}

static void cut_into_stretches(Regrouper *r, const Tensor *state, AffineForm form, int stretch) {
  Planner *planner = r->planner;
  Expr *length = number(planner, stretch), *stretches = on_sizes(planner, expr_ceil_div(steps_of(state), length));
  Expr *first = axis(planner, 0), *zero = number(planner, 0), *one = number(planner, 1);
  Tensor *composed = compose_stretches(r, state, form, length, stretches);

  Tensor *between = add_recurrence(planner, state, like_state(state, state->node.name, 1, &stretches, state->body));
  Expr *before = read_at(planner, between, 0, NULL, 0);
  set_next(r, between,
           applied(read_at(planner, composed, 1, &one, 0), before, read_at(planner, composed, 1, &zero, 0)));
  Tensor *starts = add_stored(planner, like_state(state, "starts", 1, &stretches, before));

  Tensor *within = add_recurrence(
      planner, state,
      like_state(state, state->node.name, 2, (Expr *[]){length, stretches}, read_at(planner, starts, 0, NULL, 1)));
  set_next(r, within,
           read_at(planner, state->next, 1, (Expr *[]){expr_add(expr_mul(axis(planner, 1), length), first)}, 2));
  replace_state(planner, r->graph, &r->given, state,
                read_at(planner, within, 2, (Expr *[]){expr_mod(first, length), expr_div(first, length)}, 1),
                read_at(planner, between, 1, &stretches, 0));
}

static void make_scan(Regrouper *r, const Tensor *state, AffineForm form) {
  Planner *planner = r->planner;
  Expr *steps = on_sizes(planner, steps_of(state));
  Expr *is_spoilt = expr_unary(OP_IS_NAN, form.factor);
  if (form.restarts) is_spoilt = expr_and(is_spoilt, expr_unary(OP_NOT, form.restarts));
  Tensor scan = like_state(state, "steps", 1, &steps, expr_select(is_spoilt, form.factor, form.offset));
  scan.kind = TENSOR_SCAN;
  scan.combiner = COMBINE_AFFINE;
  scan.factor = marked_factor(form);
  Expr *offset = read_at(planner, new_tensor(r->planner, scan), 0, NULL, 0);
  Expr *factor = expr_read(planner->pool, offset->tensor, 1, offset->args);

  // The last step's result, as a reduction that only it takes part in, can share the scan's pass.
  Expr *step = axis(planner, state->rank - 1);
  Tensor last = like_state(state, "last", 0, NULL, read_at(planner, state->next, 1, &step, 0));
  last.kind = TENSOR_REDUCE;
  last.combiner = COMBINE_MAX;
  last.extents[last.rank + last.inner_rank++] = steps;
  last.counts_if = expr_equal(expr_with_int(OP_ADD, step, 1), steps);
  Expr *initial = at_step(planner, state, state->body, number(planner, 0), 0);
  replace_state(planner, r->graph, &r->given, state, applied(factor, state->body, offset),
                expr_select(expr_less(number(planner, 0), steps),
                            read_at(planner, new_tensor(r->planner, last), 0, NULL, 0), initial));
}

// The length of a stretch, or 0.
static int stretch_for(Planner *planner, const Tensor *state, bool is_scanned, bool has_inner_rows) {
  Expr *steps = steps_of(state), *rows = number(planner, 1);
  int forced = knob(planner->options, "split", 0);
  if (forced)
    return forced == 2 && ask(planner, expr_less(number(planner, FORCED_STRETCH), steps)) ? FORCED_STRETCH : 0;
  for (int d = 1; d < state->rank; d++) {
    bool is_held = has_inner_rows && d == state->rank - 1 &&
                   is_known(planner, expr_with_int(OP_LE, state->extents[d], MOST_HELD_BY_A_THREAD));
    if (!is_held) rows = expr_mul(rows, state->extents[d]);
  }
  const Direction *direction = is_scanned ? &along_memory : &across_memory;
  Expr *is_long = expr_less(number(planner, direction->longest_whole), steps);
  Expr *are_few = expr_with_int(OP_LT, rows, direction->fewest_whole);
  // A scan of so many steps is rare, and with nothing known of it not worth a variant.
  bool is_likely = !is_scanned || is_known(planner, is_long) || is_known(planner, are_few);
  return is_likely && ask(planner, expr_and(is_long, are_few)) ? direction->stretch : 0;
}

// All of a loop's states or none, since one that keeps its order would hold up the others.
static void regroup_loop(Regrouper *r, const Tensor *first, bool makes_scans) {
  Planner *planner = r->planner;
  TensorList states = {0};
  VEC(AffineForm) forms = {0};
  Stream stream = {.seen.arena = planner->arena};
  const Tensor *largest = NULL;
  EACH(tensor, r->graph->tensors) {
    if ((*tensor)->kind != TENSOR_RECURRENCE || (*tensor)->counter != first->counter ||
        (*tensor)->extents[0] != first->extents[0])
      continue;
    if (!largest && *tensor != first) return; // it has had its turn
    PUSH(planner->arena, &states, *tensor);
    PUSH(planner->arena, &forms, step_of(planner, *tensor));
    if (!forms.items[forms.count - 1].factor) return;
    find_stream(planner, (*tensor)->next, 1, &stream);
    if (!largest || estimated_elements(planner, *tensor) > estimated_elements(planner, largest)) largest = *tensor;
  }
  assert(largest);
  // A state-space layer has many elements of its state for each that it reads, and those are work enough for a thread.
  bool has_inner_rows = estimated_elements(planner, largest->next) > 2 * stream.elements;
  bool is_scanned = stream.is_along_steps && !has_inner_rows;
  int stretch = makes_scans ? 0 : stretch_for(planner, largest, is_scanned, has_inner_rows);
  for (int i = 0; i < states.count; i++) {
    if (stretch) cut_into_stretches(r, states.items[i], forms.items[i], stretch);
    if (makes_scans && is_scanned) make_scan(r, states.items[i], forms.items[i]);
  }
}

const Graph *with_parallel_steps(Planner *planner, const Graph *graph) {
  for (int makes_scans = 0; makes_scans < 2 && !planner->options->batch_invariant; makes_scans++) {
    Regrouper r = {planner, graph, {.arena = planner->arena}};
    mark_cycles(graph);
    EACH(tensor, graph->tensors) {
      if ((*tensor)->kind == TENSOR_RECURRENCE) regroup_loop(&r, *tensor, makes_scans);
    }
    if (r.given.count) graph = rewrite_with(graph, planner->variant.facts, STAGE_PREDICATES, &r.given);
  }
  return graph;
}
