// Running totals along a dimension.
#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"

static const Value *make_scan(Context *c, Combiner combiner, const Value *input, int dimension, Type type) {
  Shape shape = shape_of(input), axes = axes_of(c, shape.rank);
  Tensor *scan = tensor_new(c, shape.rank ? TENSOR_SCAN : TENSOR_MAP, type, &shape);
  scan->body = element_as(c, input, &axes, type);
  scan->scan_axis = dimension;
  if (shape.rank) scan->combiner = combiner;
  return tensor_value(c, scan, NO_STORAGE);
}

static const Value *run_total(Context *c, const Call *call) {
  const Value *input = input_of(c, call), *dtype = call->args[2];
  if (dtype) input = converted(c, input, as_type(c, dtype, "dtype"));
  int dimension = as_dimension(c, call->args[1], input->tensor->rank);
  const Value *result =
      make_scan(c, call->variant, input, dimension, type_is_float(type_of(input)) ? type_of(input) : TYPE_I64);
  return dtype ? converted(c, result, dtype->storage) : result;
}

// The position is that of the latest element that was the extreme so far, as in PyTorch.
static const Value *run_extreme(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  Shape shape = shape_of(input), axes = axes_of(c, shape.rank);
  int dimension = as_dimension(c, call->args[1], shape.rank);
  Type type = type_of(input) == TYPE_BOOL ? TYPE_I32 : type_of(input);
  const Value *values = make_scan(c, call->variant, input, dimension, type);
  Expr *own = element_as(c, input, &axes, type), *is_latest = equal(own, element(c, values, &axes));
  if (type_is_float(type)) is_latest = either(is_latest, fold_unary(OP_IS_NAN, own));
  Expr *first = expr_integer(c->pool, TYPE_I64, 0),
       *position = shape.rank ? convert(axes.at[dimension], TYPE_I64) : first;
  const Value *positions =
      make_scan(c, COMBINE_MAX, make_map(c, &shape, choose(is_latest, position, first)), dimension, TYPE_I64);
  if (type != type_of(input)) values = converted(c, values, TYPE_BOOL);
  return pair_value(c, within_range_of(c, values, 1, &input), converted(c, positions, TYPE_I64), true);
}

static const Value *run_logcumsumexp(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  Shape shape = shape_of(input), axes = axes_of(c, shape.rank);
  Type type = type_is_float(type_of(input)) ? type_of(input) : TYPE_F32;
  const Value *scan = make_scan(c, COMBINE_SOFTMAX, input, as_dimension(c, call->args[1], shape.rank), type);
  if (!shape.rank) return scan;
  Expr *peak = element(c, scan, &axes), *total = expr_read(c->pool, scan->tensor, 1, axes.at);
  return make_map(c, &shape, choose(expr_unary(OP_IS_INF, peak), peak, expr_add(peak, expr_unary(OP_LOG, total))));
}

// A `for` never calls it where there is a count to keep.
static const Value *run_rolled(Context *c, const Call *call) {
  (void)call;
  fail(c, "'rolled' stands only in the head of a 'for', around a range or a tensor");
}

const Builtin scan_builtins[] = {
    {"cumsum", "input dim * dtype?", run_total, COMBINE_SUM, COMPUTES},
    {"cumprod", "input dim * dtype?", run_total, COMBINE_PRODUCT, COMPUTES},
    {"cummax", "input dim", run_extreme, COMBINE_MAX, COMPUTES},
    {"cummin", "input dim", run_extreme, COMBINE_MIN, COMPUTES},
    {"logcumsumexp", "input dim", run_logcumsumexp, 0, COMPUTES},
    {"rolled", "items", run_rolled, 0, INSPECTS},
    {0},
};
