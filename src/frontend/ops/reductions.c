// Reductions over one, several or all dimensions.
#include <math.h>

#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"

// What a reduction runs over, and how its results are laid out.
typedef struct {
  const Value *input; // of rank 1 or more
  unsigned dimensions;
  bool keeps;
  Expr *count; // of the elements that each result combines
  Tensor *tensor;
} Reduction;

Shape reduction_index(Context *c, int rank, unsigned dimensions) {
  Shape index = {.rank = rank};
  int kept = 0, inner = rank - __builtin_popcount(dimensions);
  for (int d = 0; d < rank; d++) index.at[d] = expr_axis(c->pool, has_dimension(dimensions, d) ? inner++ : kept++);
  return index;
}

Tensor *make_reduction(Context *c, Combiner combiner, const Value *input, unsigned dimensions, Type type) {
  Shape shape = shape_of(input), kept = {0}, index = reduction_index(c, shape.rank, dimensions);
  for (int d = 0; d < shape.rank; d++)
    if (!has_dimension(dimensions, d)) append_dimension(c, &kept, shape.at[d]);
  Tensor *tensor = tensor_new(c, TENSOR_REDUCE, type, &kept);
  for (int d = 0; d < shape.rank; d++)
    if (has_dimension(dimensions, d)) tensor->extents[tensor->rank + tensor->inner_rank++] = shape.at[d];
  tensor->combiner = combiner;
  tensor->body = element_as(c, input, &index, type);
  return tensor;
}

static Reduction plan_reduction(Context *c, const Value *input, const Value *dim, bool keeps) {
  int rank = input->tensor->rank;
  Reduction reduction = {input, dim ? as_dimensions(c, dim, rank) : 0, keeps && rank, expr_index(c->pool, 1), NULL};
  if (!rank) reduction.input = unsqueezed(c, input, 0);
  Shape shape = shape_of(reduction.input);
  if (!reduction.dimensions) reduction.dimensions = (1U << shape.rank) - 1;
  for (int d = 0; d < shape.rank; d++)
    if (has_dimension(reduction.dimensions, d)) reduction.count = times(reduction.count, shape.at[d]);
  return reduction;
}

// For the common signature `input dim? keepdim?`.
static Reduction plan_call(Context *c, const Call *call, const Value *input) {
  return plan_reduction(c, input, call->args[1], as_flag(c, call->args[2], false, "keepdim"));
}

static void combine(Context *c, Reduction *reduction, Combiner combiner, Type type) {
  reduction->tensor = make_reduction(c, combiner, reduction->input, reduction->dimensions, type);
}

// One field, over the axes of the result.
static Expr *read_field(Context *c, const Reduction *reduction, int field) {
  Shape index = {0};
  for (int d = 0; d < reduction->input->tensor->rank; d++)
    if (!has_dimension(reduction->dimensions, d))
      append_dimension(c, &index, expr_axis(c->pool, reduction->keeps ? d : index.rank));
  return expr_read(c->pool, reduction->tensor, field, index.at);
}

static const Value *result_of(Context *c, const Reduction *reduction, Expr *body) {
  Shape input = shape_of(reduction->input), shape = {0};
  for (int d = 0; d < input.rank; d++) {
    if (!has_dimension(reduction->dimensions, d))
      append_dimension(c, &shape, input.at[d]);
    else if (reduction->keeps)
      append_dimension(c, &shape, expr_index(c->pool, 1));
  }
  if (!reduction->keeps && body == read_field(c, reduction, 0)) return tensor_value(c, reduction->tensor, NO_STORAGE);
  return make_map(c, &shape, body);
}

static const Value *with_dtype(Context *c, const Value *value, const Value *dtype) {
  return dtype ? converted(c, value, as_type(c, dtype, "dtype")) : value;
}

static const Value *fold_values(Context *c, Op op, ValueList values) {
  if (!values.count) fail(c, "this needs at least one value");
  const Value *result = as_operand(c, values.items[0], "an operand");
  for (int i = 1; i < values.count; i++) result = arithmetic(c, op, result, values.items[i]);
  return result;
}

static const Value *run_accumulate(Context *c, const Call *call) {
  // Of a sequence, these are Python's `sum` and `math.prod`.
  if (call->args[0]->kind == VALUE_SEQUENCE && !call->args[0]->has_indices && !call->args[1]) {
    bool is_sum = call->variant == COMBINE_SUM;
    ValueList items = call->args[0]->items;
    return items.count ? fold_values(c, is_sum ? OP_ADD : OP_MUL, items) : integer_value(c, !is_sum);
  }
  Reduction reduction = plan_call(c, call, with_dtype(c, input_of(c, call), call->args[3]));
  Type type = type_of(reduction.input);
  combine(c, &reduction, call->variant, type_is_float(type) ? type : TYPE_I64);
  return with_dtype(c, result_of(c, &reduction, read_field(c, &reduction, 0)), call->args[3]);
}

static Type float_type_of(const Value *input) { return type_of(input) == TYPE_F64 ? TYPE_F64 : TYPE_F32; }

static Expr *divided(Expr *total, Expr *count) { return fold_binary(OP_DIV, total, convert(count, total->type)); }

static const Value *run_mean(Context *c, const Call *call) {
  Reduction reduction = plan_call(c, call, with_dtype(c, input_of(c, call), call->args[3]));
  combine(c, &reduction, COMBINE_SUM, float_type_of(reduction.input));
  return with_dtype(c, result_of(c, &reduction, divided(read_field(c, &reduction, 0), reduction.count)), call->args[3]);
}

static const Value *extreme(Context *c, const Call *call, Reduction reduction, Combiner combiner) {
  Shape shape = shape_of(reduction.input);
  for (int d = 0; d < shape.rank; d++)
    if (has_dimension(reduction.dimensions, d))
      require(c, at_least_int(shape.at[d], 1), "'%s' needs at least one element, but the extent %s is 0", call->name,
              extent_text(c, shape.at[d]));
  bool gives_position = finds_position(combiner);
  Type type = type_of(reduction.input);
  combine(c, &reduction, combiner, gives_position && type == TYPE_BOOL ? TYPE_I32 : type);
  const Value *result = result_of(c, &reduction, read_field(c, &reduction, gives_position));
  return gives_position ? result : within_range_of(c, result, 1, &reduction.input);
}

static const Value *run_extreme(Context *c, const Call *call) {
  return extreme(c, call, plan_call(c, call, input_of(c, call)), call->variant);
}

// `max` is Python's on numbers, `maximum` on two tensors, and PyTorch's reduction otherwise.
static const Value *run_min_or_max(Context *c, const Call *call) {
  bool is_max = call->variant == COMBINE_MAX;
  ValueList given = as_one_or_many(c, call->args[0]);
  const Value *dim = call->args[1], *keepdim = call->args[2];
  if (call->args[3]) {
    given = copy_of_items(c, given);
    append_value(c, &given, as_tensor(c, call->args[3], "other"));
  }
  bool starts_with_tensor = given.count && given.items[0]->kind == VALUE_TENSOR;
  if (starts_with_tensor && !dim && (given.count == 2 || given.count == 3) && is_integer(given.items[1])) {
    dim = given.items[1];
    if (given.count == 3) keepdim = given.items[2];
  } else if (!starts_with_tensor || given.count > 1) {
    if (dim || keepdim) fail(c, "'%s' takes 'dim' and 'keepdim' only with a single tensor", call->name);
    return fold_values(c, is_max ? OP_MAX : OP_MIN, given);
  }
  if (dim) as_dimension(c, dim, given.items[0]->tensor->rank);
  Reduction reduction = plan_reduction(c, given.items[0], dim, as_flag(c, keepdim, false, "keepdim"));
  const Value *values = extreme(c, call, reduction, call->variant);
  if (!dim) return values;
  return pair_value(c, values, extreme(c, call, reduction, is_max ? COMBINE_ARGMAX : COMBINE_ARGMIN), true);
}

// Python's `any` and `all`, of a sequence.
static const Value *joined_truths(Context *c, Op op, ValueList items) {
  Expr *truth = expr_bool(c->pool, op == OP_AND);
  EACH(item, items) truth = fold_binary(op, truth, as_condition(c, *item, "an item"));
  return number_value(c, truth);
}

static const Value *run_any_or_all(Context *c, const Call *call) {
  if (call->args[0]->kind == VALUE_SEQUENCE && !call->args[1])
    return joined_truths(c, call->variant == COMBINE_MAX ? OP_OR : OP_AND, call->args[0]->items);
  const Value *input = input_of(c, call), *dim = call->args[1];
  if (dim && dim->kind == VALUE_SEQUENCE && !dim->items.count) return converted(c, input, TYPE_BOOL);
  Reduction reduction = plan_call(c, call, input);
  combine(c, &reduction, call->variant, TYPE_BOOL);
  return result_of(c, &reduction, read_field(c, &reduction, 0));
}

enum { TAKES_ROOT = 1, GIVES_MEAN = 2 };

static Expr *degrees_of_freedom(Context *c, Expr *count, const Value *unbiased, const Value *correction) {
  if (unbiased && correction) fail(c, "give 'correction' or 'unbiased', not both");
  if (!correction) correction = integer_value(c, as_flag(c, unbiased, true, "unbiased"));
  if (correction->kind != VALUE_NUMBER) fail_kind(c, correction, "correction", "a number");
  if (expr_is(correction->number, 0)) return count;
  return fold_with_int(OP_MAX, arithmetic(c, OP_SUB, number_value(c, count), correction)->number, 0);
}

// The variance, or its root, from whichever sum of squares is in range.
static Expr *spread_of(Context *c, const Reduction *reduction, Expr *divisor, bool takes_root) {
  Type type = reduction->tensor->type;
  SquareScales scales = square_scales(type);
  Expr *fine = read_field(c, reduction, 1), *fits = less(fine, expr_real(c->pool, type, INFINITY));
  Expr *scaled = divided(choose(fits, fine, read_field(c, reduction, 2)), divisor);
  double power = takes_root ? -1 : -2;
  Expr *unit = choose(fits, expr_real(c->pool, type, pow(scales.fine, power)),
                      expr_real(c->pool, type, pow(scales.coarse, power)));
  return times(takes_root ? expr_unary(OP_SQRT, scaled) : scaled, unit);
}

static const Value *run_variance(Context *c, const Call *call) {
  const Value *dim = call->args[1], *unbiased = call->args[2];
  if (dim && dim->kind == VALUE_NUMBER && type_of(dim) == TYPE_BOOL && !unbiased) {
    unbiased = dim;
    dim = NULL;
  }
  bool keeps = as_flag(c, call->args[3], false, "keepdim");
  Reduction reduction = plan_reduction(c, input_of(c, call), dim, keeps);
  Expr *divisor = degrees_of_freedom(c, reduction.count, unbiased, call->args[4]);
  combine(c, &reduction, COMBINE_VARIANCE, float_type_of(reduction.input));
  const Value *spread = result_of(c, &reduction, spread_of(c, &reduction, divisor, call->variant & TAKES_ROOT));
  if (!(call->variant & GIVES_MEAN)) return spread;
  Expr *mean =
      choose(equals_int(reduction.count, 0), expr_real(c->pool, type_of(spread), NAN), read_field(c, &reduction, 0));
  return pair_value(c, spread, result_of(c, &reduction, mean), false);
}

static const Value *run_logsumexp(Context *c, const Call *call) {
  Reduction reduction = plan_call(c, call, input_of(c, call));
  combine(c, &reduction, COMBINE_SOFTMAX, float_type_of(reduction.input));
  Expr *peak = read_field(c, &reduction, 0), *finite = expr_add(peak, expr_unary(OP_LOG, read_field(c, &reduction, 1)));
  return result_of(c, &reduction, expr_select(expr_unary(OP_IS_INF, peak), peak, finite));
}

// The biased variance and the mean, with their dimensions kept.
static const Value *run_moments(Context *c, const Call *call) {
  Reduction reduction = plan_reduction(c, input_of(c, call), call->args[1], true);
  combine(c, &reduction, COMBINE_MOMENTS, float_type_of(reduction.input));
  const Value *variance = result_of(c, &reduction, divided(read_field(c, &reduction, 1), reduction.count));
  return pair_value(c, variance, result_of(c, &reduction, read_field(c, &reduction, 0)), false);
}

// The maximum m and the sum of exp(x - m), with their dimensions kept.
static const Value *run_peak_and_total(Context *c, const Call *call) {
  Reduction reduction = plan_reduction(c, as_tensor(c, call->args[0], "the input"), call->args[1], true);
  combine(c, &reduction, COMBINE_SOFTMAX, float_type_of(reduction.input));
  const Value *peak = result_of(c, &reduction, read_field(c, &reduction, 0));
  return pair_value(c, peak, result_of(c, &reduction, read_field(c, &reduction, 1)), false);
}

#define VARIANCE_SIGNATURE "input dim? unbiased? keepdim? * correction?"

const Builtin reduction_builtins[] = {
    {"sum", "input dim? keepdim? * dtype?", run_accumulate, COMBINE_SUM, COMPUTES},
    {"prod", "input dim? keepdim? * dtype?", run_accumulate, COMBINE_PRODUCT, COMPUTES},
    {"mean", "input dim? keepdim? * dtype?", run_mean, 0, COMPUTES},
    {"amax", "input dim? keepdim?", run_extreme, COMBINE_MAX, COMPUTES},
    {"amin", "input dim? keepdim?", run_extreme, COMBINE_MIN, COMPUTES},
    {"argmax", "input dim? keepdim?", run_extreme, COMBINE_ARGMAX, COMPUTES},
    {"argmin", "input dim? keepdim?", run_extreme, COMBINE_ARGMIN, COMPUTES},
    {"max", "*input dim? keepdim? other?", run_min_or_max, COMBINE_MAX, COMPUTES},
    {"min", "*input dim? keepdim? other?", run_min_or_max, COMBINE_MIN, COMPUTES},
    {"any", "input dim? keepdim?", run_any_or_all, COMBINE_MAX, COMPUTES},
    {"all", "input dim? keepdim?", run_any_or_all, COMBINE_MIN, COMPUTES},
    {"var", VARIANCE_SIGNATURE, run_variance, 0, COMPUTES},
    {"std", VARIANCE_SIGNATURE, run_variance, TAKES_ROOT, COMPUTES},
    {"var_mean", VARIANCE_SIGNATURE, run_variance, GIVES_MEAN, COMPUTES},
    {"std_mean", VARIANCE_SIGNATURE, run_variance, TAKES_ROOT | GIVES_MEAN, COMPUTES},
    {"logsumexp", "input dim? keepdim?", run_logsumexp, 0, COMPUTES},
    {"_moments", "input dim", run_moments, 0, COMPUTES},
    {"_peak_and_total", "input dim", run_peak_and_total, 0, COMPUTES},
    {0},
};
