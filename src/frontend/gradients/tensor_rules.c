// The gradient of a tensor's body, for each kind of tensor and each way of combining.
#include <string.h>

#include "frontend/gradients/rules.h"

static Expr *number_like(const Expr *like, int value) { return expr_integer(like->pool, like->type, value); }

static Expr *count_of(Context *c, const Tensor *tensor, Expr *condition) {
  Domain domain = domain_of(tensor);
  if (tensor->counts_if) condition = both(tensor->counts_if, condition);
  return reduced(c, COMBINE_SUM, &domain, tensor->rank, convert(condition, tensor->type));
}

// Whether the tensor's elements come from a sum, whose last bits depend on the kernel that computes it.
static bool follows_a_sum(Context *c, const Tensor *tensor) {
  Map seen = {.arena = c->arena};
  ExprList parts = {0};
  collect_definition(tensor, &seen, &parts);
  for (int i = 0; i < parts.count; i++) {
    const Tensor *source = parts.items[i]->op == OP_READ ? parts.items[i]->tensor : NULL;
    if (!source || !type_is_float(source->type) || map_get(&seen, source)) continue;
    if (source->kind != TENSOR_MAP && source->kind != TENSOR_INPUT) return true;
    map_put(&seen, source, c);
    collect_definition(source, &seen, &parts);
    spend(c, 1);
  }
  return false;
}

// `winner` finds a position among the inner axes.
static Expr *is_at_winner(Context *c, Tensor *winner) {
  Expr *position = expr_index(c->pool, 0);
  for (int d = winner->rank; d < winner->rank + winner->inner_rank; d++)
    position = plus(times(position, winner->extents[d]), expr_axis(c->pool, d));
  return equal(position, convert(own_element(c, winner, 1), TYPE_INDEX));
}

// Equal extremes share the gradient. An element that is computed again may no longer equal the extreme that it was, so
// there its position counts too.
static Term extreme_gradient(Context *c, Tensor *tensor, Term g) {
  Expr *x = tensor->body, *is_extreme = either(equal(x, own_element(c, tensor, 0)), fold_unary(OP_IS_NAN, x));
  if (follows_a_sum(c, tensor)) {
    Shape shape = tensor_shape(tensor);
    Tensor *winner = tensor_new(c, TENSOR_REDUCE, tensor->type, &shape);
    memcpy(winner->extents, tensor->extents, sizeof winner->extents);
    winner->inner_rank = tensor->inner_rank;
    winner->combiner = tensor->combiner == COMBINE_MAX ? COMBINE_ARGMAX : COMBINE_ARGMIN;
    winner->body = x;
    winner->counts_if = tensor->counts_if;
    is_extreme = either(is_extreme, is_at_winner(c, winner));
  }
  g.value = fold_binary(OP_DIV, g.value, count_of(c, tensor, is_extreme));
  return masked(g, is_extreme);
}

// The product of the other elements, without dividing by a zero. One other zero stays a factor, since its own gradient
// is needed for a second derivative.
static Term product_gradient(Context *c, Tensor *tensor, Term g) {
  Domain domain = domain_of(tensor);
  Expr *zero = number_like(tensor->body, 0), *one = number_like(zero, 1);
  Expr *x = tensor->counts_if ? choose(tensor->counts_if, tensor->body, one) : tensor->body, *is_zero = equal(x, zero);
  Expr *nonzero = as_read(c, &domain, choose(is_zero, one, x)), *own_zero = choose(is_zero, x, zero);
  Expr *others = fold_binary(OP_DIV, reduced(c, COMBINE_PRODUCT, &domain, tensor->rank, nonzero), nonzero);
  Expr *other_zeros = minus(count_of(c, tensor, is_zero), convert(is_zero, x->type));
  Expr *lone_zero = minus(reduced(c, COMBINE_SUM, &domain, tensor->rank, own_zero), own_zero);
  g.value = times(g.value, times(others, choose(equal(other_zeros, zero), one, lone_zero)));
  return masked(g, at_most(other_zeros, one));
}

static Term mean_gradient(Context *c, const Tensor *tensor, Term g) {
  Expr *count = tensor->counts_if
                    ? count_of(c, tensor, tensor->counts_if)
                    : convert(product_of(c->pool, tensor->inner_rank, tensor->extents + tensor->rank), tensor->type);
  g.value = fold_binary(OP_DIV, g.value, count);
  return g;
}

// Of the sum of squared deviations, whose derivative through the mean is 0.
static Term squares_gradient(Context *c, Tensor *tensor, Term g) {
  g.value = times(times(g.value, number_like(g.value, 2)), minus(tensor->body, own_element(c, tensor, 0)));
  return g;
}

// A softmax's peak is a shift that cancels wherever the prelude uses it, so it counts as a constant.
static Term exponentials_gradient(Context *c, Tensor *tensor, int field, Term g) {
  Domain domain = domain_of(tensor);
  Expr *gap = as_read(c, &domain, minus(tensor->body, own_element(c, tensor, 0)));
  g.value = field ? times(g.value, as_read(c, &domain, fold_unary(OP_EXP, gap))) : NULL;
  return g;
}

static Term field_gradient(Context *c, Tensor *tensor, int field, Term g) {
  switch (tensor->combiner) {
  case COMBINE_SUM: return g;
  case COMBINE_PRODUCT: return product_gradient(c, tensor, g);
  case COMBINE_MAX:
  case COMBINE_MIN: return extreme_gradient(c, tensor, g);
  case COMBINE_ARGMAX:
  case COMBINE_ARGMIN: return masked(g, is_at_winner(c, tensor));
  case COMBINE_MOMENTS:
  case COMBINE_VARIANCE: return field ? squares_gradient(c, tensor, g) : mean_gradient(c, tensor, g);
  case COMBINE_SOFTMAX: return exponentials_gradient(c, tensor, field, g);
  default: refuse_gradient(c, tensor, "this reduction");
  }
}

static void differentiate_reduction(Sweep *sweep, Tensor *tensor, const Term *fields) {
  if (tensor->is_product && differentiate_product(sweep, tensor, fields[0])) return;
  Domain domain = domain_of(tensor);
  for (int field = 0; field < MAX_FIELDS; field++) {
    if (!fields[field].value) continue;
    Term term = field_gradient(sweep->c, tensor, field, with_value(fields[field], fields[field].value));
    if (tensor->counts_if) term = masked(term, tensor->counts_if);
    if (term.value) pass_through(sweep, &domain, tensor->body, tensor->body, term);
  }
}

// `var` and `std` choose between two scaled sums of squares, and a gradient at either scale would underflow. So it goes
// straight to the plain sum, for which the first of them stands.
static bool differentiate_spread(Sweep *sweep, Tensor *tensor, Term g) {
  Context *c = sweep->c;
  Expr *e = tensor->body->op == OP_MUL ? tensor->body->args[0] : tensor->body;
  bool takes_root = e->op == OP_SQRT;
  if (takes_root) e = e->args[0];
  if (e->op != OP_DIV || e->args[0]->op != OP_SELECT) return false;
  Expr *squares = e->args[0]->args[1], *spread = own_element(c, tensor, 0);
  if (squares->op != OP_READ || squares->tensor->combiner != COMBINE_VARIANCE || squares->field != 1) return false;
  g = with_value(g, fold_binary(OP_DIV, g.value, e->args[1]));
  if (takes_root) {
    g.value = fold_binary(OP_DIV, g.value, plus(spread, spread));
    g = masked(g, fold_with_int(OP_NE, spread, 0));
  }
  Domain domain = domain_of(tensor);
  pass_through(sweep, &domain, squares, squares, g);
  return true;
}

// The gradient of a running sum is the running sum from the other end.
static Expr *running_sum_gradient(Context *c, const Tensor *tensor, Expr *g) {
  Shape shape = tensor_shape(tensor), mirror = axes_of(c, shape.rank);
  mirror.at[tensor->scan_axis] = minus(offset_by(shape.at[tensor->scan_axis], -1), mirror.at[tensor->scan_axis]);
  Tensor *mirrored = as_whole_tensor(c, &shape, at_index(c, g, shape.rank, mirror.at));
  Tensor *scan = tensor_new(c, TENSOR_SCAN, tensor->type, &shape);
  scan->body = own_element(c, mirrored, 0);
  scan->scan_axis = tensor->scan_axis;
  return expr_read(c->pool, scan, 0, mirror.at);
}

// The scan's first field one element earlier, or `at_start` where there is none.
static Expr *previous_element(Context *c, Tensor *scan, Expr *at_start) {
  Shape index = axes_of(c, scan->rank);
  Expr *axis = index.at[scan->scan_axis];
  index.at[scan->scan_axis] = offset_by(axis, -1);
  return choose(at_least_int(axis, 1), expr_read(c->pool, scan, 0, index.at), at_start);
}

// Nothing is divided, so zeros need no care.
static Expr *running_product_gradient(Context *c, Tensor *tensor, Expr *g) {
  Shape shape = tensor_shape(tensor);
  return times(sums_from_the_end(c, &shape, tensor->scan_axis, g, tensor->body),
               previous_element(c, tensor, number_like(g, 1)));
}

// exp(a - b), also where both are -inf.
static Expr *exponential_ratio(Expr *a, Expr *b) {
  return fold_unary(OP_EXP, choose(fold_unary(OP_IS_INF, b), number_like(a, 0), minus(a, b)));
}

// `g` is that of the running total, which is relative to the running peak.
static Expr *running_exponentials_gradient(Context *c, Tensor *tensor, Expr *g) {
  Shape shape = tensor_shape(tensor);
  Expr *peak = own_element(c, tensor, 0), *rise = exponential_ratio(previous_element(c, tensor, peak), peak);
  return times(sums_from_the_end(c, &shape, tensor->scan_axis, g, rise), exponential_ratio(tensor->body, peak));
}

static void differentiate_scan(Sweep *sweep, Tensor *tensor, const Term *fields) {
  Context *c = sweep->c;
  Term term = fields[tensor->combiner == COMBINE_SOFTMAX];
  if (!term.value) return;
  Domain domain = domain_of(tensor);
  Expr *g = as_read(c, &domain, dense(term));
  switch (tensor->combiner) {
  case COMBINE_SUM: g = running_sum_gradient(c, tensor, g); break;
  case COMBINE_PRODUCT: g = running_product_gradient(c, tensor, g); break;
  case COMBINE_SOFTMAX: g = running_exponentials_gradient(c, tensor, g); break;
  default: refuse_gradient(c, tensor, "this scan");
  }
  pass_through(sweep, &domain, tensor->body, tensor->body, unmasked(g));
}

static Domain written_domain(const Update *update) {
  Domain domain = {.rank = update->rank};
  memcpy(domain.extents, update->domain, sizeof update->domain);
  return domain;
}

// For an update of the slice that a loop's step names: whether an element is in that slice. Otherwise NULL.
static Expr *in_moving_slice(Context *c, Tensor *tensor) {
  Expr *written = expr_read(c->pool, tensor, 0, tensor->update->target);
  if (!tensor->body || !innermost_counter(written)) return NULL;
  Domain domain = written_domain(tensor->update);
  Expr *one = expr_integer(c->pool, tensor->type, 1);
  TermList terms = transposed_read(c, &domain, written, unmasked(one), false);
  return terms.count == 1 && terms.items[0].value == one ? terms.items[0].mask : NULL;
}

// Each written value gets the gradient at its target, also where several have one target. The base gets the rest.
// `is_written` is NULL, or says of each element whether it is one of the targets.
static void differentiate_update(Sweep *sweep, Tensor *tensor, Term g, Expr *is_written) {
  Context *c = sweep->c;
  Update update = *tensor->update;
  if (update.collision > COLLISION_SUM) refuse_gradient(c, tensor, "this scatter");
  Domain domain = written_domain(&update);
  Term written = {.mask = at_index(c, g.mask, tensor->rank, update.target),
                  .value = at_index(c, g.value, tensor->rank, update.target)};
  for (int d = 0; d < tensor->rank && !update.is_piece; d++)
    if (reads_tensors(update.target[d])) written = masked(written, in_range(update.target[d], tensor->extents[d]));
  if (update.in_range) written = masked(written, update.in_range);
  pass_through(sweep, &domain, update.value, update.value, written);

  g.origin = NULL;
  if (update.collision != COLLISION_SUM && !update.is_piece && needs_gradient(sweep, own_element(c, update.base, 0))) {
    Shape shape = tensor_shape(tensor);
    update.value = number_like(update.value, 0);
    update.collision = COLLISION_ANY;
    const Value *whole = tensor_value(c, as_whole_tensor(c, &shape, dense(g)), NO_STORAGE);
    Expr *body = is_written ? choose(is_written, update.value, own_element(c, whole->tensor, 0)) : NULL;
    g = unmasked(own_element(c, make_update(c, whole, update, body, NULL)->tensor, 0));
  }
  add_term(sweep, tensor->update->base, 0, g);
}

static void differentiate_map(Sweep *sweep, Tensor *tensor, Term g) {
  if (differentiate_softmax(sweep, tensor, g) || differentiate_by_rows(sweep, tensor, g) ||
      differentiate_spread(sweep, tensor, g))
    return;
  if (g.origin && g.origin->is_weighted) g.origin = NULL;
  Domain domain = domain_of(tensor);
  pass_through(sweep, &domain, tensor->body, own_element(sweep->c, tensor, 0), g);
}

void differentiate_tensor(Sweep *sweep, Tensor *tensor, const Term *fields) {
  switch (tensor->kind) {
  case TENSOR_MAP: differentiate_map(sweep, tensor, fields[0]); break;
  case TENSOR_REDUCE: differentiate_reduction(sweep, tensor, fields); break;
  case TENSOR_SCAN: differentiate_scan(sweep, tensor, fields); break;
  case TENSOR_UPDATE: {
    // As a selection, each backward step would copy the whole tensor.
    Expr *is_written = in_moving_slice(sweep->c, tensor);
    if (tensor->body && !is_written)
      differentiate_map(sweep, tensor, fields[0]);
    else
      differentiate_update(sweep, tensor, fields[0], is_written);
    break;
  }
  case TENSOR_STATE: refuse_gradient(sweep->c, tensor, "what earlier steps left, while their loop still runs");
  default: refuse_gradient(sweep->c, tensor, "this operation");
  }
}
