// Operations that only rewrite the index.
#include "frontend/aliases.h"
#include "frontend/gradients/tape.h"
#include "frontend/ops/builtin.h"
#include "frontend/prelude.h"

const Value *make_view_if(Context *c, const Value *source, const Shape *shape, const Shape *index, Expr *in_range) {
  const Value *result = make_gather(c, source, shape, index, in_range);
  if (result->tensor == source->tensor && !differentiates(c)) return source;
  View view = {VIEW_STRIDED, *index, .in_range = in_range};
  Shape strides = strides_of(c, source);
  unsigned walked = 0;
  for (int d = 0; d < index->rank; d++) {
    Walk walk = walk_of(index->at[d]);
    if (walk.axis < 0) continue;
    // A diagonal walks two dimensions at once.
    Expr **stride = &view.strides.at[walk.axis];
    if (!has_dimension(walked, walk.axis)) *stride = expr_index(c->pool, 0);
    *stride = *stride && strides.at[d] ? plus(*stride, times(strides.at[d], walk.step)) : NULL;
    walked |= 1U << walk.axis;
  }
  return as_view_of(c, source, result, view);
}

const Value *make_view(Context *c, const Value *source, const Shape *shape, const Shape *index) {
  return make_view_if(c, source, shape, index, NULL);
}

static const Value *overlapping_view(Context *c, const Value *source, const Shape *shape, const Shape *index) {
  const Value *result = make_gather(c, source, shape, index, NULL);
  return result->tensor == source->tensor && !differentiates(c)
             ? source
             : as_view_of(c, source, result, (View){.kind = VIEW_OVERLAPPING, .index = *index});
}

// Whether `axis` is one of the first `steps` places of a walk, and if so which. `extent` is that of the axis.
static Expr *lies_on(Context *c, Walk walk, Expr *steps, Expr *axis, Expr *extent, Expr **position) {
  Expr *distance = minus(axis, walk.start), *holds = expr_bool(c->pool, true);
  if (expr_is_const(walk.step) && walk.step->integer < 0) {
    distance = minus(walk.start, axis);
    walk.step = fold_unary(OP_NEG, walk.step);
  }
  *position = quotient(distance, walk.step);
  if (*position != axis) holds = both(equals_int(modulo(distance, walk.step), 0), at_least_int(*position, 0));
  return steps == extent && *position == axis ? holds : both(holds, less(*position, steps));
}

Expr *locate_in_view(Context *c, const Shape *source, const Shape *view, const Shape *index, Shape *position) {
  *position = (Shape){.rank = view->rank};
  for (int d = 0; d < view->rank; d++) position->at[d] = expr_index(c->pool, 0);
  Expr *is_held = expr_bool(c->pool, true);
  unsigned walked = 0;
  for (int d = 0; d < index->rank; d++) {
    Walk walk = walk_of(index->at[d]);
    Expr *axis = expr_axis(c->pool, d);
    if (walk.axis < 0) {
      is_held = both(is_held, equal(axis, walk.start));
    } else if (has_dimension(walked, walk.axis)) {
      is_held = both(is_held, equal(axis, plus(times(position->at[walk.axis], walk.step), walk.start)));
    } else {
      is_held = both(is_held, lies_on(c, walk, view->at[walk.axis], axis, source->at[d], &position->at[walk.axis]));
      walked |= 1U << walk.axis;
    }
  }
  return is_held;
}

const Value *unsqueezed(Context *c, const Value *input, int dimension) {
  Shape shape = with_item_inserted(c, shape_of(input), dimension, expr_index(c->pool, 1));
  Shape index = without_item(axes_of(c, shape.rank), dimension);
  return make_view(c, input, &shape, &index);
}

const Value *squeezed(Context *c, const Value *input, int dimension) {
  Shape shape = without_item(shape_of(input), dimension);
  Shape index = with_item_inserted(c, axes_of(c, shape.rank), dimension, expr_index(c->pool, 0));
  return make_view(c, input, &shape, &index);
}

const Value *transposed(Context *c, const Value *input, int a, int b) {
  if (a == b) return input;
  Shape source = shape_of(input), axes = axes_of(c, source.rank);
  Shape shape = with_item(with_item(source, a, source.at[b]), b, source.at[a]);
  Shape index = with_item(with_item(axes, a, axes.at[b]), b, axes.at[a]);
  return make_view(c, input, &shape, &index);
}

const Value *narrowed(Context *c, const Value *input, int dimension, Expr *start, Expr *extent) {
  Shape shape = with_item(shape_of(input), dimension, extent), axes = axes_of(c, shape.rank);
  Shape index = with_item(axes, dimension, plus(axes.at[dimension], start));
  return make_view(c, input, &shape, &index);
}

static const Value *run_identity(Context *c, const Call *call) { return input_of(c, call); }

static const Value *run_unsqueeze(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  return unsqueezed(c, input, as_dimension(c, call->args[1], input->tensor->rank + 1));
}

static const Value *run_squeeze(Context *c, const Call *call) {
  const Value *result = input_of(c, call);
  Shape shape = shape_of(result);
  unsigned dimensions = call->args[1] ? as_dimensions(c, call->args[1], shape.rank) : ~0U;
  for (int d = shape.rank - 1; d >= 0; d--) {
    if (!has_dimension(dimensions, d) || (expr_is_const(shape.at[d]) && !expr_is(shape.at[d], 1))) continue;
    if (!call->args[1] && !expr_is_const(shape.at[d]))
      fail(c, "'squeeze' needs its 'dim' here, because a rank is fixed at compile time and %s may or may not be 1",
           extent_text(c, shape.at[d]));
    require(c, equals_int(shape.at[d], 1), "cannot squeeze dimension %d of %s: %s is not 1", d, shape_text(c, &shape),
            extent_text(c, shape.at[d]));
    result = squeezed(c, result, d);
  }
  return result;
}

static const Value *run_transpose(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  int a = as_dimension(c, call->args[1], input->tensor->rank);
  return transposed(c, input, a, as_dimension(c, call->args[2], input->tensor->rank));
}

static const Value *run_t(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  if (input->tensor->rank > 2) fail_kind(c, input, "the input of 't'", "a matrix or a vector");
  return transposed(c, input, 0, input->tensor->rank == 2);
}

static const Value *run_permute(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  Shape source = shape_of(input), shape = source, index = source;
  ValueList order = as_one_or_many(c, call->args[1]);
  if (order.count != source.rank)
    fail(c, "'permute' needs all %d dimensions of %s, not %d", source.rank, shape_text(c, &source), order.count);
  as_dimensions(c, call->args[1], source.rank);
  for (int d = 0; d < source.rank; d++) {
    int from = as_dimension(c, order.items[d], source.rank);
    shape.at[d] = source.at[from];
    index.at[from] = expr_axis(c->pool, d);
  }
  return make_view(c, input, &shape, &index);
}

static const Value *expanded(Context *c, const Value *input, Shape shape) {
  Shape source = shape_of(input), axes = axes_of(c, shape.rank);
  for (int d = 0; d < shape.rank; d++) {
    int own = d - (shape.rank - source.rank);
    if (own >= 0 && expr_is(shape.at[d], -1)) shape.at[d] = source.at[own];
    require_nonnegative(c, shape.at[d], "an extent");
  }
  require_broadcasts_to(c, &source, &shape);
  Shape index = broadcast_index(c, &source, &shape, &axes);
  return overlapping_view(c, input, &shape, &index);
}

static const Value *run_expand(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  return expanded(c, input, as_integers(c, call->args[1], "an extent"));
}

static const Value *run_expand_as(Context *c, const Call *call) {
  return expanded(c, input_of(c, call), shape_of(as_operand(c, call->args[1], "other")));
}

static const Value *run_repeat(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  Shape source = shape_of(input), index = source, shape = as_integers(c, call->args[1], "a repeat count");
  if (shape.rank < source.rank) fail(c, "'repeat' needs a count for each dimension of %s", shape_text(c, &source));
  for (int d = 0; d < shape.rank; d++) {
    require_nonnegative(c, shape.at[d], "a repeat count");
    int own = d - (shape.rank - source.rank);
    if (own < 0) continue;
    Expr *axis = expr_axis(c->pool, d);
    index.at[own] = expr_is(shape.at[d], 1) ? axis : modulo(axis, source.at[own]);
    shape.at[d] = times(shape.at[d], source.at[own]);
  }
  return make_gather(c, input, &shape, &index, NULL);
}

static const Value *flattened(Context *c, const Value *input) {
  Shape shape = shape_of(input);
  return reshaped(c, input, (Shape){1, {element_count(c, &shape)}});
}

static const Value *run_repeat_interleave(Context *c, const Call *call) {
  const Value *input = input_of(c, call), *dim = call->args[2];
  if (call->args[1]->kind == VALUE_TENSOR) {
    if (!call->args[3])
      fail(c, "with a tensor of 'repeats', give 'output_size', because a shape cannot depend on data");
    const Value *arguments[] = {input, call->args[1], call->args[3], dim};
    return snapshot(c, call_prelude(c, "_repeat_unevenly", dim ? 4 : 3, arguments));
  }
  Expr *repeats = as_integer(c, call->args[1], "repeats");
  require_nonnegative(c, repeats, "a repeat count");
  if (!dim || !input->tensor->rank) input = flattened(c, input);
  Shape source = shape_of(input), axes = axes_of(c, source.rank);
  int d = dim ? as_dimension(c, dim, source.rank) : 0;
  Shape shape = with_item(source, d, times(source.at[d], repeats));
  Shape index = with_item(axes, d, expr_is(repeats, 0) ? repeats : quotient(axes.at[d], repeats));
  if (call->args[3])
    require(c, equal(as_integer(c, call->args[3], "output_size"), shape.at[d]), "output_size is not %s",
            extent_text(c, shape.at[d]));
  return make_gather(c, input, &shape, &index, NULL);
}

static const Value *run_flip(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  Shape shape = shape_of(input), index = axes_of(c, shape.rank);
  unsigned dimensions = as_dimensions(c, call->args[1], shape.rank);
  for (int d = 0; d < shape.rank; d++)
    if (has_dimension(dimensions, d)) index.at[d] = minus(offset_by(shape.at[d], -1), index.at[d]);
  return make_gather(c, input, &shape, &index, NULL);
}

// The two pieces swap places, as in a `cat`, so that each is still read in order.
static const Value *rolled(Context *c, const Value *input, int dimension, Expr *shift) {
  Shape shape = shape_of(input), axes = axes_of(c, shape.rank);
  if (!shape.rank) return input;
  Expr *axis = axes.at[dimension], *extent = shape.at[dimension];
  shift = modulo(shift, fold_with_int(OP_MAX, extent, 1));
  if (expr_is(shift, 0)) return input;
  Shape wrapped = with_item(axes, dimension, plus(axis, minus(extent, shift)));
  Shape moved = with_item(axes, dimension, minus(axis, shift));
  Expr *body = choose(less(axis, shift), element(c, input, &wrapped), element(c, input, &moved));
  return make_stored_map(c, &shape, body, input->storage);
}

static const Value *run_roll(Context *c, const Call *call) {
  const Value *result = input_of(c, call);
  Shape shape = shape_of(result), shifts = as_integers(c, call->args[1], "a shift");
  ValueList dims = call->args[2] ? as_one_or_many(c, call->args[2]) : (ValueList){0};
  if (shifts.rank != (dims.count ? dims.count : 1)) fail(c, "'roll' needs one shift for each of its 'dims'");
  if (!dims.count) return reshaped(c, rolled(c, flattened(c, result), 0, shifts.at[0]), shape);
  for (int i = 0; i < dims.count; i++)
    result = rolled(c, result, as_dimension(c, dims.items[i], shape.rank), shifts.at[i]);
  return result;
}

static const Value *run_unfold(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  bool is_single = !input->tensor->rank;
  if (is_single) input = unsqueezed(c, input, 0);
  Shape source = shape_of(input), axes = axes_of(c, source.rank);
  int d = as_dimension(c, call->args[1], source.rank);
  Expr *size = as_integer(c, call->args[2], "size"), *step = as_integer(c, call->args[3], "step");
  require_nonnegative(c, size, "a window's size");
  require(c, at_most(size, source.at[d]), "a window of %s does not fit in the extent %s", extent_text(c, size),
          extent_text(c, source.at[d]));
  require(c, at_least_int(step, 1), "the step of 'unfold' must be positive");
  Shape shape = with_item(source, d, offset_by(quotient(minus(source.at[d], size), step), 1));
  append_dimension(c, &shape, size);
  Shape index = with_item(axes, d, plus(times(axes.at[d], step), expr_axis(c->pool, source.rank)));
  const Value *windows = overlapping_view(c, input, &shape, &index);
  if (windows->alias) windows->alias->may_be_permuted = true;
  return is_single ? make_view(c, windows, &(Shape){1, {size}}, &(Shape){2, {expr_index(c->pool, 0), axes.at[0]}})
                   : windows;
}

// A stretch that leaves the extent reads 0 and writes nothing, as any index from data does.
static const Value *narrowed_by_data(Context *c, const Value *input, int dimension, const Value *given, Expr *length) {
  if (given->tensor->rank) fail_kind(c, given, "start", "a single integer");
  require_nonnegative(c, length, "a length");
  Shape shape = with_item(shape_of(input), dimension, length), axes = axes_of(c, shape.rank);
  Expr *extent = input->tensor->extents[dimension];
  Expr *written = element_as(c, as_index_tensor(c, given), &(Shape){0}, TYPE_I64);
  Expr *start = convert(choose(negative(written), plus(written, convert(extent, TYPE_I64)), written), TYPE_INDEX);
  Shape index = with_item(axes, dimension, plus(axes.at[dimension], start));
  return make_view_if(c, input, &shape, &index, in_range(start, offset_by(minus(extent, length), 1)));
}

static const Value *run_narrow(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  if (!input->tensor->rank) fail(c, "'narrow' needs a tensor with at least one dimension");
  int d = as_dimension(c, call->args[1], input->tensor->rank);
  Expr *extent = input->tensor->extents[d], *length = as_integer(c, call->args[3], "length");
  if (call->args[2]->kind == VALUE_TENSOR) return narrowed_by_data(c, input, d, call->args[2], length);
  Expr *start = as_integer(c, call->args[2], "start");
  if (!is_nonnegative(c, start)) start = choose(negative(start), plus(fold_with_int(OP_MIN, start, 0), extent), start);
  require_nonnegative(c, length, "a length");
  require(c, both(at_least_int(start, 0), at_most(start, minus(extent, length))), "'narrow' leaves the extent %s",
          extent_text(c, extent));
  return narrowed(c, input, d, start, length);
}

static const Value *run_diagonal(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  Shape source = shape_of(input), shape = {0}, index = source;
  if (source.rank < 2) fail(c, "'diagonal' needs at least two dimensions, not the shape %s", shape_text(c, &source));
  Expr *offset = call->args[1] ? as_integer(c, call->args[1], "offset") : expr_index(c->pool, 0);
  int rows = call->args[2] ? as_dimension(c, call->args[2], source.rank) : 0;
  int columns = call->args[3] ? as_dimension(c, call->args[3], source.rank) : 1;
  if (rows == columns) fail(c, "dimension %d is named twice", rows);
  for (int d = 0; d < source.rank; d++) {
    if (d == rows || d == columns) continue;
    index.at[d] = expr_axis(c->pool, shape.rank);
    append_dimension(c, &shape, source.at[d]);
  }
  Expr *top = fold_with_int(OP_MAX, fold_unary(OP_NEG, offset), 0), *left = fold_with_int(OP_MAX, offset, 0);
  Expr *length = least(minus(source.at[rows], top), minus(source.at[columns], left));
  index.at[rows] = plus(expr_axis(c->pool, shape.rank), top);
  index.at[columns] = plus(expr_axis(c->pool, shape.rank), left);
  append_dimension(c, &shape, is_nonnegative(c, length) ? length : fold_with_int(OP_MAX, length, 0));
  return make_view(c, input, &shape, &index);
}

const Builtin view_builtins[] = {
    {"clone", "input", run_identity, 0, COMPUTES},
    {"squeeze", "input *dim?", run_squeeze, 0, ALIASES},
    {"unsqueeze", "input dim", run_unsqueeze, 0, ALIASES},
    {"transpose", "input dim0 dim1", run_transpose, 0, ALIASES},
    {"t", "input", run_t, 0, ALIASES},
    {"permute", "input *dims", run_permute, 0, ALIASES},
    {"expand", "input *size", run_expand, 0, ALIASES},
    {"broadcast_to", "input *size", run_expand, 0, ALIASES},
    {"expand_as", "input other", run_expand_as, 0, ALIASES},
    {"repeat", "input *repeats", run_repeat, 0, COMPUTES},
    {"repeat_interleave", "input repeats dim? * output_size?", run_repeat_interleave, 0, COMPUTES},
    {"flip", "input *dims", run_flip, 0, COMPUTES},
    {"roll", "input shifts dims?", run_roll, 0, COMPUTES},
    {"unfold", "input dimension size step", run_unfold, 0, ALIASES},
    {"diagonal", "input offset? dim1? dim2?", run_diagonal, 0, ALIASES},
    {"narrow", "input dim start length", run_narrow, 0, ALIASES},
    {0},
};
