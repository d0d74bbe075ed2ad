// `pad`, in PyTorch's four modes. A negative width crops.
#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_REPLICATE, PAD_CIRCULAR } PadMode;

typedef struct {
  Expr *extent, *before, *after;
} Padding;

static Expr *positive_part(Context *c, Expr *e) { return is_nonnegative(c, e) ? e : fold_with_int(OP_MAX, e, 0); }

// The extent that is left once negative widths have cropped it.
static Expr *cropped_extent(Context *c, Padding padding) {
  Expr *extent = padding.extent;
  if (!is_nonnegative(c, padding.before)) extent = plus(extent, fold_with_int(OP_MIN, padding.before, 0));
  return is_nonnegative(c, padding.after) ? extent : plus(extent, fold_with_int(OP_MIN, padding.after, 0));
}

static Expr *padded_index(Context *c, PadMode mode, Padding padding, Expr *axis) {
  Expr *index = minus(axis, padding.before), *last = offset_by(padding.extent, -1);
  Expr *widest = greatest(padding.before, padding.after), *kept = cropped_extent(c, padding);
  const char *extent = extent_text(c, padding.extent);
  if (mode == PAD_REFLECT) {
    require(c, less(widest, padding.extent), "reflected padding must be narrower than the extent %s", extent);
    Expr *mirrored = choose(less(index, padding.extent), index, minus(fold_with_int(OP_MUL, last, 2), index));
    return choose(negative(index), fold_unary(OP_NEG, index), mirrored);
  }
  if (mode == PAD_REPLICATE) {
    require(c, at_least_int(padding.extent, 1), "replicated padding needs an element, but the extent %s is 0", extent);
    return least(fold_with_int(OP_MAX, index, 0), last);
  }
  require(c, at_least_int(kept, 0), "the padding crops more than the extent %s", extent);
  if (mode == PAD_CONSTANT) return index;
  require(c, at_most(widest, kept), "circular padding must be no wider than the extent %s", extent);
  Expr *lead = positive_part(c, padding.before);
  return plus(modulo(minus(axis, lead), kept), minus(lead, padding.before));
}

static bool may_be_positive(const Expr *width) { return !expr_is_const(width) || width->integer > 0; }

static const Value *run_pad(Context *c, const Call *call) {
  const Value *input = input_of(c, call), *fill = call->args[3];
  ValueList widths = as_sequence(c, call->args[1], "the padding");
  PadMode mode =
      as_choice(c, call->args[2], "mode", (const char *[]){"constant", "reflect", "replicate", "circular", NULL});
  Shape shape = shape_of(input), index = axes_of(c, shape.rank);
  if (widths.count % 2 || widths.count > 2 * shape.rank)
    fail(c, "the padding of %s must be up to %d pairs of widths, not %d numbers", shape_text(c, &shape), shape.rank,
         widths.count);
  if (fill && fill->kind != VALUE_NUMBER) fail_kind(c, fill, "the value to pad with", "a number");
  bool fills_zero = !fill || fill->number == expr_integer(c->pool, fill->number->type, 0);
  if (!fills_zero && mode != PAD_CONSTANT) fail(c, "only the mode \"constant\" takes a value");

  Expr *inside = expr_bool(c->pool, true);
  for (int pair = 0; pair < widths.count; pair += 2) {
    int d = shape.rank - 1 - pair / 2;
    Padding padding = {.extent = shape.at[d], .before = as_integer(c, widths.items[pair], "a width")};
    padding.after = as_integer(c, widths.items[pair + 1], "a width");
    if (expr_is(padding.before, 0) && expr_is(padding.after, 0)) continue;
    index.at[d] = padded_index(c, mode, padding, index.at[d]);
    shape.at[d] = plus(plus(padding.extent, padding.before), padding.after);
    if (mode == PAD_REFLECT || mode == PAD_REPLICATE)
      require(c, at_least_int(shape.at[d], 1), "the padding crops every element");
    if (mode == PAD_CONSTANT && may_be_positive(padding.before)) inside = both(inside, at_least_int(index.at[d], 0));
    if (mode == PAD_CONSTANT && may_be_positive(padding.after))
      inside = both(inside, less(index.at[d], padding.extent));
  }
  Expr *outside = element_as(c, fill ? fill : integer_value(c, 0), NULL, type_of(input));
  const Value *padded = make_map(c, &shape, choose(inside, element(c, input, &index), outside));
  return with_elements_of(c, padded, input, fills_zero ? input : fill);
}

const Builtin padding_builtins[] = {
    {"pad", "input pad mode? value?", run_pad, 0, COMPUTES},
    {0},
};
