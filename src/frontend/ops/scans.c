// Running totals along a dimension.
#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"

static const Value *run_cumsum(Context *c, const Call *call) {
  const Value *input = input_of(c, call), *dtype = call->args[2];
  if (dtype) input = converted(c, input, as_type(c, dtype, "dtype"));
  Shape shape = shape_of(input), axes = axes_of(c, shape.rank);
  int dimension = as_dimension(c, call->args[1], shape.rank);
  Type type = type_is_float(type_of(input)) ? type_of(input) : TYPE_I64;
  Tensor *scan = tensor_new(c, shape.rank ? TENSOR_SCAN : TENSOR_MAP, type, &shape);
  scan->body = element_as(c, input, &axes, type);
  scan->scan_axis = dimension;
  const Value *result = tensor_value(c, scan, NO_STORAGE);
  return dtype ? converted(c, result, dtype->storage) : result;
}

const Builtin scan_builtins[] = {
    {"cumsum", "input dim * dtype?", run_cumsum, 0, COMPUTES},
    {0},
};
