// Reshapes. Dimensions are matched in groups, so that only those which really split or merge pay for a division.
#include "frontend/aliases.h"
#include "frontend/gradients/tape.h"
#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"

// The dimensions [from, from_end) of the source hold the same elements as [to, to_end) of the target.
typedef struct {
  int from, from_end, to, to_end;
} Group;

typedef struct {
  View view;
  Shape source_strides;
  bool may_copy; // in PyTorch, because dimensions merge that are not known to lie as one
} Reshape;

static Reshape start_reshape(Context *c, const Value *input) {
  return (Reshape){{.kind = VIEW_RESHAPE, .index = axes_of(c, input->tensor->rank)}, strides_of(c, input), false};
}

// `copier` is the name of an operation that may copy, or NULL for one that always gives a view.
static const Value *finish_reshape(Context *c, const Value *input, const Shape *target, const Reshape *reshape,
                                   const char *copier) {
  const Value *result = make_gather(c, input, target, &reshape->view.index, NULL);
  if (copier && reshape->may_copy) return view_or_copy(c, input, result, copier);
  return result->tensor == input->tensor && !differentiates(c) ? input : as_view_of(c, input, result, reshape->view);
}

static Shape part_of(const Shape *shape, int start, int stop) {
  Shape part = {.rank = stop - start};
  for (int d = start; d < stop; d++) part.at[d - start] = shape->at[d];
  return part;
}

// Where the target has its -1, or -1 for nowhere.
static int find_inferred(Context *c, const Shape *target) {
  int inferred = -1;
  for (int d = 0; d < target->rank; d++) {
    if (!expr_is(target->at[d], -1)) continue;
    if (inferred >= 0) fail(c, "only one extent can be -1");
    inferred = d;
  }
  return inferred;
}

static void require_fit(Context *c, Expr *condition, const Shape *source, const Shape *target, const char *reason) {
  if (!expr_is(condition, true))
    require(c, condition, "cannot reshape %s to %s: %s", shape_text(c, source), shape_text(c, target), reason);
}

// Cancels the extents that visibly divide the source's, so that the inferred one stays simple.
static Expr *infer_extent(Context *c, const Shape *source, const Shape *target, int inferred) {
  Expr *total = element_count(c, source), *known = expr_index(c->pool, 1);
  for (int d = 0; d < target->rank; d++) {
    if (d == inferred) continue;
    require_fit(c, at_least_int(target->at[d], 1), source, target, "beside -1, every extent must be positive");
    Expr *cancelled = visible_quotient(total, target->at[d]);
    if (cancelled)
      total = cancelled;
    else
      known = times(known, target->at[d]);
  }
  require_fit(c, equals_int(modulo(total, known), 0), source, target, "the elements do not divide evenly");
  return quotient(total, known);
}

// Where `other` has the extent n // d, and n is known to divide evenly, spells `shape`'s n as (n // d) * d.
static Shape with_known_factors(Context *c, Shape shape, const Shape *other) {
  for (int i = 0; i < other->rank; i++) {
    Expr *part = other->at[i];
    if (part->op != OP_FLOOR_DIV || !map_get(&c->required, equals_int(modulo(part->args[0], part->args[1]), 0)))
      continue;
    for (int d = 0; d < shape.rank; d++)
      if (shape.at[d] == part->args[0]) shape.at[d] = times(part, part->args[1]);
  }
  return shape;
}

// Splits the smallest group whose two sides have the same factors off one end of `rest`.
static bool split_group(const Shape *source, const Shape *target, Group *rest, bool at_front, Group *group) {
  int from_room = rest->from_end - rest->from, to_room = rest->to_end - rest->to;
  for (int size = 1; size <= from_room + to_room; size++) {
    for (int from = size > to_room ? size - to_room : 0; from <= size && from <= from_room; from++) {
      int to = size - from;
      *group = at_front ? (Group){rest->from, rest->from + from, rest->to, rest->to + to}
                        : (Group){rest->from_end - from, rest->from_end, rest->to_end - to, rest->to_end};
      if (!same_product(from, source->at + group->from, to, target->at + group->to)) continue;
      *rest = at_front ? (Group){group->from_end, rest->from_end, group->to_end, rest->to_end}
                       : (Group){rest->from, group->from, rest->to, group->to};
      return true;
    }
  }
  return false;
}

static void index_group(Context *c, const Shape *source, const Shape *target, Group group, Reshape *reshape) {
  Shape all_axes = axes_of(c, target->rank), axes = part_of(&all_axes, group.to, group.to_end);
  Shape extents = part_of(target, group.to, group.to_end);
  Expr *position = linear_position(c, &extents, &axes);
  int outermost = group.from;
  while (outermost < group.from_end && expr_is(source->at[outermost], 1)) outermost++;
  for (int d = group.from_end - 1; d >= group.from; d--) {
    reshape->view.index.at[d] = d == outermost ? position : modulo(position, source->at[d]);
    position = quotient(position, source->at[d]);
  }
  Expr *stride;
  bool is_view = lie_as_one(source, &reshape->source_strides, group.from, group.from_end, &stride);
  reshape->may_copy |= !is_view;
  for (int d = group.to_end - 1; is_view && stride && d >= group.to; d--) {
    reshape->view.strides.at[d] = stride;
    stride = times(stride, target->at[d]);
  }
}

// A scalar may turn out to be -1 at launch, and is then inferred as a written -1 is.
static void allow_inference_at_launch(Context *c, const Shape *source, Shape *target, Group rest) {
  Shape given = *target;
  for (int d = rest.to; d < rest.to_end; d++) {
    Expr *extent = given.at[d];
    if (extent->op != OP_VAR || is_nonnegative(c, extent)) continue;
    Shape others = without_item(given, d);
    Expr *known = element_count(c, &others), *is_given = at_least_int(extent, 0), *can_infer = equals_int(extent, -1);
    for (int other = 0; other < others.rank; other++) can_infer = both(can_infer, at_least_int(others.at[other], 1));
    require_fit(c, either(is_given, can_infer), source, &given, "an extent is negative, and cannot be inferred");
    guess(c, is_given);
    target->at[d] = choose(is_given, extent, quotient(element_count(c, source), fold_with_int(OP_MAX, known, 1)));
    note_nonnegative(c, target->at[d]);
  }
}

static void require_same_count(Context *c, const Shape *source, const Shape *target, const Shape *written, Group rest) {
  Expr *from = product_of(c->pool, rest.from_end - rest.from, source->at + rest.from);
  Expr *to = product_of(c->pool, rest.to_end - rest.to, target->at + rest.to);
  Expr *same_rest = equal(from, to), *same_total = equal(element_count(c, source), element_count(c, target));
  if (expr_is(same_rest, true)) return;
  // The matched groups may be empty, and then the rest need not agree. Constants that differ are a mistake anyway.
  bool is_mistake = expr_is(same_rest, false) && !expr_is(same_total, true);
  require_fit(c, is_mistake ? same_rest : same_total, source, written, "the numbers of elements differ");
  if (same_rest != same_total) guess(c, same_rest);
}

static const Value *reshaped_by(Context *c, const Value *input, Shape target, const char *copier) {
  Shape source = shape_of(input), written = target;
  Reshape reshape = start_reshape(c, input);
  spend(c, source.rank * target.rank);
  int inferred = find_inferred(c, &target);
  if (inferred >= 0) target.at[inferred] = infer_extent(c, &source, &written, inferred);

  Group rest = {0, source.rank, 0, target.rank}, group;
  Shape from = with_known_factors(c, source, &target), to = with_known_factors(c, target, &source);
  while (split_group(&from, &to, &rest, true, &group)) index_group(c, &source, &target, group, &reshape);
  while (split_group(&from, &to, &rest, false, &group)) index_group(c, &source, &target, group, &reshape);
  if (inferred < 0) {
    allow_inference_at_launch(c, &source, &target, rest);
    for (int d = 0; d < target.rank; d++) require_nonnegative(c, target.at[d], "an extent");
    require_same_count(c, &source, &target, &written, rest);
  }
  index_group(c, &source, &target, rest, &reshape);
  return finish_reshape(c, input, &target, &reshape, copier);
}

const Value *reshaped(Context *c, const Value *input, Shape target) { return reshaped_by(c, input, target, NULL); }

static const char *copier_of(const Call *call) { return call->variant ? call->name : NULL; }

static const Value *run_reshape(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  return reshaped_by(c, input, as_integers(c, call->args[1], "an extent"), copier_of(call));
}

// Bytes of another width than the tensor is computed in are those that it has in PyTorch.
static const Value *viewed_as(Context *c, const Value *input, Type target) {
  Type source = type_bytes(target) == type_bytes(stored_type(input)) ? stored_type(input) : nominal_type(input);
  const Value *result = reinterpreted(c, converted(c, input, source), target);
  View view = {VIEW_BITS, .parent_type = source, .own_type = target};
  if (type_bytes(source) == type_bytes(target)) view.strides = strides_of(c, input);
  Shape shape = shape_of(result);
  if (type_bytes(source) != type_bytes(target) && is_contiguous(c, input)) view.strides = row_major_strides(c, &shape);
  return as_view_of(c, input, result, view);
}

static const Value *run_view(Context *c, const Call *call) {
  const Value *shape = call->args[1], *dtype = call->args[2];
  if (!shape == !dtype) fail(c, "'view' takes either a shape or a type");
  if (shape && shape->kind != VALUE_TYPE) return run_reshape(c, call);
  Type target = as_type(c, shape ? shape : dtype, "dtype");
  return viewed_as(c, input_of(c, call), target);
}

static const Value *run_reshape_as(Context *c, const Call *call) {
  return reshaped_by(c, input_of(c, call), shape_of(as_operand(c, call->args[1], "other")), copier_of(call));
}

// Regroups the dimensions [start, stop) as `extents`, and leaves the others as they are.
static const Value *regrouped(Context *c, const Value *input, int start, int stop, const Shape *extents,
                              const char *copier) {
  Shape source = shape_of(input), target = part_of(&source, 0, start);
  Reshape reshape = start_reshape(c, input);
  reshape.view.strides = part_of(&reshape.source_strides, 0, start);
  for (int d = 0; d < extents->rank; d++) append_dimension(c, &target, extents->at[d]);
  for (int d = stop; d < source.rank; d++) {
    reshape.view.index.at[d] = expr_axis(c->pool, target.rank);
    append_dimension(c, &target, source.at[d]);
    reshape.view.strides.at[target.rank - 1] = reshape.source_strides.at[d];
  }
  index_group(c, &source, &target, (Group){start, stop, start, start + extents->rank}, &reshape);
  return finish_reshape(c, input, &target, &reshape, copier);
}

static const Value *run_flatten(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  if (!input->tensor->rank) input = unsqueezed(c, input, 0);
  Shape source = shape_of(input);
  int first = call->args[1] ? as_dimension(c, call->args[1], source.rank) : 0;
  int last = call->args[2] ? as_dimension(c, call->args[2], source.rank) : source.rank - 1;
  if (first > last) fail(c, "start_dim cannot come after end_dim");
  Shape merged = {1, {product_of(c->pool, last + 1 - first, source.at + first)}};
  return regrouped(c, input, first, last + 1, &merged, call->name);
}

static const Value *run_unflatten(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  Shape written = as_integers(c, call->args[2], "an extent"), extents = written;
  if (!input->tensor->rank || !extents.rank)
    fail(c, "'unflatten' needs a dimension to split, and extents to split it into");
  int dimension = as_dimension(c, call->args[1], input->tensor->rank), inferred = find_inferred(c, &extents);
  Shape split = {1, {input->tensor->extents[dimension]}};
  if (inferred >= 0) {
    extents.at[inferred] = infer_extent(c, &split, &written, inferred);
  } else {
    for (int d = 0; d < extents.rank; d++) require_nonnegative(c, extents.at[d], "an extent");
    require_fit(c, equal(split.at[0], element_count(c, &extents)), &split, &written, "the numbers of elements differ");
  }
  return regrouped(c, input, dimension, dimension + 1, &extents, NULL);
}

static const Value *run_contiguous(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  if (!input->alias || is_contiguous(c, input)) return input;
  const Value *result = view_or_copy(c, input, input, call->name);
  result->alias->may_be_permuted = result->alias->memory->may_have_gaps = false;
  return result;
}

// The variant of each reshape says whether it may copy.
const Builtin reshape_builtins[] = {
    {"reshape", "input *shape", run_reshape, true, ALIASES},
    {"view", "input *shape? dtype?", run_view, false, ALIASES},
    {"reshape_as", "input other", run_reshape_as, true, ALIASES},
    {"view_as", "input other", run_reshape_as, false, ALIASES},
    {"flatten", "input start_dim? end_dim?", run_flatten, 0, ALIASES},
    {"unflatten", "input dim *sizes", run_unflatten, 0, ALIASES},
    {"contiguous", "input", run_contiguous, 0, ALIASES},
    {0},
};
