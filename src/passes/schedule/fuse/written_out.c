// Writes out a reduction of a few elements, which leaves the kernel free of its shape.
#include <math.h>
#include <string.h>

#include "passes/schedule/fuse/inliner.h"

enum { MOST_WRITTEN_OUT = 16, DEEPEST_WINDOW = 6 };

bool is_binary(const Tensor *tensor) { return tensor->combiner <= COMBINE_MIN && !tensor->counts_if; }

Expr *combined(const Tensor *tensor, Expr *a, Expr *b) {
  static const Op on_numbers[] = {OP_ADD, OP_MUL, OP_MAX, OP_MIN}, on_booleans[] = {OP_OR, OP_AND, OP_OR, OP_AND};
  return expr_binary((tensor->type == TYPE_BOOL ? on_booleans : on_numbers)[tensor->combiner], a, b);
}

// Whether the index moves by less from one window to the next than along the window, which is the last axis.
static bool overlaps(const Tensor *view, Expr *index) {
  Expr *within = expr_axis(index->pool, view->rank - 1), *length = view->extents[view->rank - 1];
  ExprList terms = operands_of(OP_ADD, index);
  if (expr_list_find(&terms, within) < 0 || !expr_is_const(length)) return false;
  EACH(term, terms) {
    Expr *step = host_factor(*term);
    if (*term != within && !(*term)->on_host && expr_is_const(step) && 2 * step->integer <= length->integer)
      return true;
  }
  return false;
}

static bool reads_windows(const Tensor *tensor, int depth) {
  ExprList parts = expr_parts(tensor->body);
  EACH(part, parts) {
    if ((*part)->op != OP_READ) continue;
    for (int d = 0; tensor->kind == TENSOR_MAP && tensor->rank && d < (*part)->count; d++)
      if (overlaps(tensor, (*part)->args[d])) return true;
    if (depth && (*part)->tensor->kind == TENSOR_MAP && reads_windows((*part)->tensor, depth - 1)) return true;
  }
  return false;
}

bool reduces_windows(Planner *planner, const Tensor *tensor) {
  Expr *taps = inner_volume(planner, tensor);
  return tensor->kind == TENSOR_REDUCE && expr_is_const(taps) && taps->integer <= LARGEST_WINDOW &&
         reads_windows(tensor, DEEPEST_WINDOW);
}

// None where they are too many. Neighbouring windows share their elements, so those may be more.
static ExprList elements_of(Space *space, const Expr *read) {
  Planner *planner = space->planner;
  const Tensor *tensor = read->tensor;
  int end = tensor->rank + tensor->inner_rank;
  ExprList elements = {0};
  for (int axis = tensor->rank; axis < end; axis++)
    if (!expr_is_const(on_sizes(planner, tensor->extents[axis]))) return elements;
  Expr *volume = inner_volume(planner, tensor);
  if (!expr_is_const(volume) || (volume->integer > MOST_WRITTEN_OUT && !reduces_windows(planner, tensor)))
    return elements;
  int64_t total = volume->integer;
  Expr *axes[MAX_AXES];
  memcpy(axes, read->args, sizeof(Expr *) * (size_t)read->count);
  for (int64_t i = 0; i < total; i++) {
    int64_t rest = i;
    for (int axis = end - 1; axis >= tensor->rank; axis--) {
      int64_t extent = on_sizes(planner, tensor->extents[axis])->integer;
      axes[axis] = number(planner, rest % extent);
      rest /= extent;
    }
    PUSH(planner->arena, &elements, at_axes(space, tensor->body, end, axes));
  }
  return elements;
}

static Expr *folded(Op op, const ExprList *elements) {
  Expr *result = elements->items[0];
  for (int i = 1; i < elements->count; i++) result = expr_binary(op, result, elements->items[i]);
  return result;
}

// The exponentials are those that a softmax's result is made of, so each is computed once.
static Expr *softmax_field(ExprList *elements, int field) {
  Expr *peak = folded(OP_MAX, elements);
  if (!field) return peak;
  EACH(element, *elements) *element = expr_unary(OP_EXP, expr_sub(*element, peak));
  Expr *is_empty = expr_equal(peak, expr_real(peak->pool, peak->type, -INFINITY));
  return expr_select(is_empty, expr_real(peak->pool, peak->type, 0), folded(OP_ADD, elements));
}

// About the first element, which keeps the digits of a mean far from zero.
static Expr *moments_field(ExprList *elements, Combiner combiner, int field) {
  Expr *pivot = elements->items[0], *share = expr_real(pivot->pool, pivot->type, 1.0 / elements->count);
  EACH(element, *elements) *element = expr_sub(*element, pivot);
  Expr *offset = expr_mul(folded(OP_ADD, elements), share);
  if (!field) return expr_add(pivot, offset);
  SquareScales scales = square_scales(pivot->type);
  EACH(element, *elements) {
    Expr *deviation = expr_sub(*element, offset);
    if (combiner == COMBINE_VARIANCE)
      deviation = expr_mul(deviation, expr_real(pivot->pool, pivot->type, field == 1 ? scales.fine : scales.coarse));
    *element = expr_mul(deviation, deviation);
  }
  return folded(OP_ADD, elements);
}

// The product that an element is; or NULL.
static Expr *product_in(Space *space, Expr *element) {
  const Tensor *tensor = element->op == OP_READ ? element->tensor : NULL;
  if (tensor && tensor->kind == TENSOR_MAP && tensor->body->op == OP_MUL && !is_stored(space->planner, tensor))
    element = at_axes(space, tensor->body, tensor->rank, element->args);
  return element->op == OP_MUL && type_is_float(element->type) && !element->on_host ? element : NULL;
}

static Expr *sum_of_products(Space *space, const ExprList *elements) {
  Expr *sum = NULL;
  EACH(element, *elements) {
    Expr *product = product_in(space, *element);
    if (!product) return NULL;
    sum = sum ? expr_op(OP_FMA, 3, (Expr *[]){product->args[0], product->args[1], sum}) : product;
  }
  return sum;
}

// Column by column, since neighbouring windows have columns in common.
static Expr *by_columns(Space *space, const Tensor *tensor, const ExprList *elements) {
  int columns = 1;
  if (tensor->inner_rank)
    columns = (int)on_sizes(space->planner, tensor->extents[tensor->rank + tensor->inner_rank - 1])->integer;
  Expr *result = NULL;
  for (int first = 0; first < columns; first++) {
    Expr *column = elements->items[first];
    for (int i = first + columns; i < elements->count; i += columns)
      column = combined(tensor, column, elements->items[i]);
    result = result ? combined(tensor, result, column) : column;
  }
  return result;
}

Expr *written_out(Space *space, const Expr *read) {
  const Tensor *tensor = read->tensor;
  if (tensor->counts_if || finds_position(tensor->combiner) || tensor->combiner > COMBINE_SOFTMAX) return NULL;
  ExprList elements = elements_of(space, read);
  if (!elements.count) return NULL;
  if (tensor->combiner == COMBINE_SOFTMAX) return softmax_field(&elements, read->field);
  if (finds_moments(tensor->combiner)) return moments_field(&elements, tensor->combiner, read->field);
  Expr *sum = tensor->combiner == COMBINE_SUM ? sum_of_products(space, &elements) : NULL;
  return sum ? sum : by_columns(space, tensor, &elements);
}
