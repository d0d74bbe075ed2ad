// The gradients of a matrix product, which are two more products, and of the softmax that may feed it.
//
//   p = softmax(s);  y = p @ v        dv = p.mT @ dy
//                                     dp = dy @ v.mT
//                                     ds = p * (dp - sum(dy * y, -1))
//
// The last sum stands for that of p * dp. With it, nothing but the products runs along a row of s.
#include <string.h>

#include "frontend/gradients/rules.h"
#include "frontend/ops/matrices.h"
#include "ir/evaluate.h"

// One operand of a product, and the axes that tell it from the other.
typedef struct {
  Expr *own, *other; // the reads
  int near, far;     // the row and the column for the left operand, and the reverse for the right
} Side;

// The axes that the operand's memory runs along. Its gradient is laid out alike, and so needs no transposing later.
static unsigned fastest_axes(Context *c, Expr *read) {
  unsigned axes = axes_in(read->args[read->count - 1]);
  for (;;) {
    Expr *body = read->tensor->kind == TENSOR_MAP ? read->tensor->body : NULL;
    if (body && body->op == OP_CONVERT) body = body->args[0];
    if (!body || body->op != OP_READ || !body->count) return axes;
    read = at_index(c, body, read->count, read->args);
    // Behind a reshape the last index may be made of all the axes, and then says nothing new.
    unsigned own = axes_in(read->args[read->count - 1]);
    if (own && !(own & axes)) axes = own;
  }
}

// Unlike the mask of a padding, one over a tensor of the full size saves no memory by staying outside the rounding.
static bool masks_whole_tensor(Context *c, const Tensor *tensor, Term gradient) {
  Expr *read = behind_views(c, gradient.value);
  return !expr_is_const(gradient.mask) && read->op == OP_READ && read->tensor->rank == tensor->rank &&
         !memcmp(read->tensor->extents, tensor->extents, sizeof(Expr *) * (size_t)tensor->rank);
}

Expr *rounded_gradient(Context *c, const Tensor *tensor, Term gradient, Type storage) {
  Shape shape = tensor_shape(tensor);
  if (masks_whole_tensor(c, tensor, gradient))
    return own_element(c, make_map(c, &shape, expr_convert(dense(gradient), storage))->tensor, 0);
  const Value *whole = tensor_value(c, as_whole_tensor(c, &shape, dense(gradient)), NO_STORAGE);
  return own_element(c, rounded_operand(c, whole, storage)->tensor, 0);
}

// Eight bits would flush small gradients to zero.
static Type gradient_storage(const Tensor *product) {
  return type_bytes(product->operand_storage) == 1 ? TYPE_BF16 : product->operand_storage;
}

static void differentiate_operand(Sweep *sweep, Tensor *product, Side side, Expr *gradient, const Origin *origin) {
  Context *c = sweep->c;
  if (!needs_gradient(sweep, side.own)) return;
  Domain domain = domain_of(product);
  // In a grouped product the row chooses the matrix, so the matrices' gradient is no one product.
  if (has_dimension(axes_in(side.own), side.far)) {
    pass_through(sweep, &domain, side.own, side.own, unmasked(times(gradient, side.other)));
    return;
  }
  int batches = product->rank - 2, inner = product->rank;
  // A weight that all batches share takes them as more of the depth.
  bool is_shared = !(axes_in(side.own) & ((1U << batches) - 1));
  bool is_near_last =
      !has_dimension(fastest_axes(c, side.own), inner) && !has_dimension(axes_in(side.other), side.near);
  Shape shape = {0}, index = {0};
  Expr *renamed[MAX_AXES];
  for (int i = is_shared ? batches : 0; i < batches + 2; i++) {
    int axis = i < batches ? i : (i > batches) == is_near_last ? side.near : inner;
    renamed[axis] = expr_axis(c->pool, shape.rank);
    append_dimension(c, &shape, product->extents[axis]);
    append_dimension(c, &index, expr_axis(c->pool, axis));
  }
  Expr *position = expr_axis(c->pool, shape.rank), *depth = expr_index(c->pool, 1);
  for (int i = batches, last = is_shared ? 0 : batches; i >= last; i--) {
    int axis = i == batches ? side.far : i;
    renamed[axis] = i == last ? position : modulo(position, product->extents[axis]);
    position = quotient(position, product->extents[axis]);
    depth = times(product->extents[axis], depth);
    domain.extents[axis] = expr_index(c->pool, 1);
  }
  Tensor *backward = tensor_new(c, TENSOR_REDUCE, product->type, &shape);
  backward->combiner = COMBINE_SUM;
  backward->extents[backward->rank + backward->inner_rank++] = depth;
  Expr *body = is_near_last ? expr_mul(side.other, gradient) : expr_mul(gradient, side.other);
  backward->body = at_index(c, body, inner + 1, renamed);
  backward->is_product = true;
  backward->operand_storage = gradient_storage(product);

  Term term = unmasked(expr_read(c->pool, backward, 0, index.at));
  term.origin = origin;
  pass_to_read(sweep, &domain, side.own, term);
}

// Whether all but the last index are the reader's own axes, over the same extents.
static bool has_same_rows(const Tensor *reader, const Expr *read) {
  if (read->count != reader->rank || !read->count) return false;
  for (int d = 0; d + 1 < read->count; d++) {
    Expr *extent = reader->extents[d], *index = read->args[d];
    if (read->tensor->extents[d] != extent) return false;
    if (index != expr_axis(read->pool, d) && !(expr_is(index, 0) && expr_is(extent, 1))) return false;
  }
  return true;
}

bool keeps_rows(const Tensor *tensor, Expr *read) {
  return (tensor->kind == TENSOR_MAP || tensor->is_product) && has_same_rows(tensor, read);
}

bool differentiate_product(Sweep *sweep, Tensor *product, Term gradient) {
  Context *c = sweep->c;
  int row = product->rank - 2, column = row + 1;
  if (row < 0 || product->inner_rank != 1 || product->counts_if || product->body->op != OP_MUL) return false;
  Expr *left = product->body->args[0], *right = product->body->args[1];
  if (left->op != OP_READ || right->op != OP_READ) return false;

  Expr *rounded = rounded_gradient(c, product, gradient, gradient_storage(product));
  Expr *depth = evaluate(product->extents[product->rank], &c->binds),
       *width = evaluate(product->extents[column], &c->binds);
  bool is_shallow = depth && width && depth->integer < width->integer;
  const Origin *origin = is_shallow ? NULL : arena_copy(c->arena, &(Origin){product, rounded, false}, sizeof(Origin));
  differentiate_operand(sweep, product, (Side){right, left, column, row}, rounded, NULL);
  differentiate_operand(sweep, product, (Side){left, right, row, column}, rounded, origin);
  return true;
}

// The operands of the operation that `e` reads, over the reader's axes; or NULL if it is another operation.
static Expr **operands_behind(Context *c, Expr *e, Op op) {
  e = behind_views(c, e);
  if (e->op != OP_READ || e->tensor->kind != TENSOR_MAP || e->tensor->body->op != op) return NULL;
  return at_index(c, e->tensor->body, e->count, e->args)->args;
}

// A row's peak or total. One that is replaced by a constant where the whole row is masked counts too.
static Expr *statistic_behind(Context *c, Expr *e) {
  Expr **choice = operands_behind(c, e, OP_SELECT);
  return behind_views(c, choice && expr_is_const(choice[1]) ? choice[2] : e);
}

// For `exp(s - peak) / total`: the read of s, and in `axes` those that the softmax runs along. Otherwise NULL.
static Expr *scores_of(Context *c, const Tensor *tensor, unsigned *axes) {
  if (tensor->body->op != OP_DIV) return NULL;
  Expr *total = statistic_behind(c, tensor->body->args[1]);
  if (total->op != OP_READ || total->tensor->kind != TENSOR_REDUCE || total->tensor->combiner != COMBINE_SOFTMAX ||
      total->field != 1)
    return NULL;
  Tensor *statistics = total->tensor;
  Expr **exponent = operands_behind(c, tensor->body->args[0], OP_EXP);
  Expr **gap = exponent ? operands_behind(c, exponent[0], OP_SUB) : NULL;
  if (!gap || statistic_behind(c, gap[1]) != expr_read(c->pool, statistics, 0, total->args)) return NULL;
  Expr *scores = gap[0], *combined = statistics->body;
  if (statistics->counts_if || scores->op != OP_READ || combined->op != OP_READ || combined->tensor != scores->tensor ||
      scores->count != tensor->rank)
    return NULL;
  for (int d = 0; d < tensor->rank; d++) {
    bool is_single = expr_is(tensor->extents[d], 1);
    Expr *own = expr_axis(c->pool, d), *axis = combined->args[d];
    if (tensor->extents[d] != scores->tensor->extents[d] || axis->op != OP_VAR) return NULL;
    bool is_inner = axis->var->dimension >= statistics->rank;
    if (!is_single && (scores->args[d] != own || (!is_inner && total->args[axis->var->dimension] != own))) return NULL;
    *axes |= (unsigned)is_inner << d;
  }
  return scores;
}

// The sum of `e` along some axes of a tensor, over the tensor's other axes.
static Expr *sum_along(Context *c, const Tensor *tensor, unsigned axes, Expr *e) {
  Shape shape = tensor_shape(tensor), kept = {0};
  for (int d = 0; d < shape.rank; d++)
    if (!has_dimension(axes, d)) append_dimension(c, &kept, expr_axis(c->pool, d));
  return expr_read(c->pool, make_reduction(c, COMBINE_SUM, make_map(c, &shape, e), axes, e->type), 0, kept.at);
}

static Expr *row_product(Context *c, const Origin *origin) {
  Tensor *product = origin->product;
  return sum_along(c, product, 1U << (product->rank - 1), times(origin->gradient, own_element(c, product, 0)));
}

static bool holds_exponential(const Expr *e, int depth) {
  if (e->op == OP_READ) return depth && e->tensor->kind == TENSOR_MAP && holds_exponential(e->tensor->body, depth - 1);
  for (int i = 0; i < e->count && e->op != OP_EXP; i++)
    if (type_is_float(e->args[i]->type) && holds_exponential(e->args[i], depth)) return true;
  return e->op == OP_EXP;
}

// With delta for the sum of `gradient * tensor` along a row, and b the same all along it: in `a / b` the gradient of b
// is -delta / b, and in `exp(a - b)` it is -delta.
bool differentiate_by_rows(Sweep *sweep, Tensor *tensor, Term gradient) {
  Context *c = sweep->c;
  if (!gradient.origin || tensor->kind != TENSOR_MAP) return false;
  int last = tensor->rank - 1;
  Domain domain = domain_of(tensor), rows = domain;
  rows.extents[last] = expr_index(c->pool, 1);
  const Origin *origin = gradient.origin;
  Expr *body = tensor->body;
  if (body->op == OP_EXP && body->args[0]->op == OP_READ && has_same_rows(tensor, body->args[0]) &&
      body->args[0]->args[last] == expr_axis(c->pool, last)) {
    Term term = with_value(gradient, as_read(c, &domain, times(gradient.value, own_element(c, tensor, 0))));
    term.origin = arena_copy(c->arena, &(Origin){origin->product, origin->gradient, true}, sizeof *origin);
    if (origin->is_weighted) term.origin = NULL;
    add_term(sweep, body->args[0]->tensor, body->args[0]->field, term);
    return true;
  }
  if (body->op != (origin->is_weighted ? OP_SUB : OP_DIV) || has_dimension(axes_in(body->args[1]), last)) return false;
  // A row that is merely normalised is no attention, and may well be the shorter one.
  if (body->op == OP_DIV && !holds_exponential(body->args[0], 3)) return false;
  Expr *a = body->args[0], *b = body->args[1], *total = fold_unary(OP_NEG, row_product(c, origin));
  if (body->op == OP_DIV) gradient.value = fold_binary(OP_DIV, gradient.value, b);
  if (body->op == OP_SUB) gradient.origin = NULL;
  pass_through(sweep, &domain, a, a, gradient);
  pass_through(sweep, &rows, b, b, unmasked(body->op == OP_DIV ? fold_binary(OP_DIV, total, b) : total));
  return true;
}

bool differentiate_softmax(Sweep *sweep, Tensor *tensor, Term gradient) {
  Context *c = sweep->c;
  unsigned axes = 0;
  Expr *scores = scores_of(c, tensor, &axes), *weight = own_element(c, tensor, 0), *delta;
  if (!scores) return false;
  Domain domain = domain_of(tensor);
  Expr *g = as_read(c, &domain, dense(gradient));
  const Origin *origin = gradient.origin;
  if (origin && !origin->is_weighted && axes == 1U << (tensor->rank - 1))
    delta = row_product(c, origin);
  else
    delta = sum_along(c, tensor, axes, times(g, weight));
  // A row that gets no gradient gives none, even if its weights are NaN because all its scores are masked.
  Term term = unmasked(times(weight, as_read(c, &domain, minus(g, delta))));
  ExprList conditions = conjuncts_of(c, gradient.mask);
  EACH(condition, conditions) if (!(axes_in(*condition) & axes)) term = masked(term, *condition);
  pass_through(sweep, &domain, scores, scores, term);
  return true;
}
