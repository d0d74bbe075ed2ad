#include "ir/layout.h"

#include "ir/expr_print.h"
#include "support/text.h"

static Expr *times(Expr *a, Expr *b) {
  if (expr_is_const(a) && expr_is_const(b)) return expr_index(a->pool, a->integer * b->integer);
  return expr_is(a, 1) ? b : expr_is(b, 1) ? a : expr_mul(a, b);
}

Layout *layout_new(Pool *pool, const char *first_axis, const char *second_axis) {
  Layout *layout = NEW(pool_arena(pool), Layout);
  layout->pool = pool;
  if (first_axis) PUSH(pool_arena(pool), &layout->axes, first_axis);
  if (second_axis) PUSH(pool_arena(pool), &layout->axes, second_axis);
  return layout;
}

LayoutDigit *layout_add_sized(Layout *layout, int axis, LayoutUnit unit, Expr *size) {
  Expr *one = expr_index(layout->pool, 1);
  LayoutDigit digit = {axis, unit, size, one, one, false};
  EACH(before, layout->digits) {
    if (before->unit == unit) digit.unit_stride = times(before->unit_stride, before->size);
    if (before->axis == axis) digit.axis_stride = times(digit.axis_stride, before->size);
  }
  PUSH(pool_arena(layout->pool), &layout->digits, digit);
  return &layout->digits.items[layout->digits.count - 1];
}

LayoutDigit *layout_add(Layout *layout, int axis, LayoutUnit unit, int size) {
  return layout_add_sized(layout, axis, unit, expr_index(layout->pool, size));
}

Layout *layout_along(const Layout *layout, int axis) {
  Layout *along = layout_new(layout->pool, layout->axes.items[axis], NULL);
  EACH(digit, layout->digits) {
    if (digit->axis == axis || digit->unit != UNIT_REGISTER)
      layout_add_sized(along, digit->axis == axis ? 0 : NO_AXIS, digit->unit, digit->size);
  }
  return along;
}

const LayoutDigit *layout_digit(const Layout *layout, int axis, LayoutUnit unit) {
  EACH(digit, layout->digits) {
    if (digit->axis == axis && digit->unit == unit) return digit;
  }
  return NULL;
}

Expr *layout_count(const Layout *layout, LayoutUnit unit) {
  Expr *count = expr_index(layout->pool, 1);
  EACH(digit, layout->digits) count = digit->unit == unit ? times(digit->unit_stride, digit->size) : count;
  return count;
}

// `of_axis` says whether `number` is a coordinate, or else a unit's.
static Expr *digit_in(const Layout *layout, const LayoutDigit *digit, Expr *number, bool of_axis) {
  if (expr_is(digit->size, 1)) return expr_index(layout->pool, 0);
  Expr *value = expr_div(number, of_axis ? digit->axis_stride : digit->unit_stride);
  EACH(later, layout->digits) {
    bool is_slower = later > digit && (of_axis ? later->axis == digit->axis : later->unit == digit->unit);
    if (!is_slower || expr_is(later->size, 1)) continue;
    // Either way round will do, and a constant is cheaper to divide by.
    bool is_cut_first = !of_axis && !expr_is_const(digit->size) && expr_is_const(later->unit_stride);
    return is_cut_first ? expr_div(expr_mod(number, later->unit_stride), digit->unit_stride)
                        : expr_mod(value, digit->size);
  }
  return value;
}

Expr *layout_digit_value(const Layout *layout, const LayoutDigit *digit, Expr *number) {
  return digit_in(layout, digit, number, false);
}

Expr *layout_coordinate(const Layout *layout, int axis, Holder holder) {
  Expr *coordinate = expr_index(layout->pool, 0);
  EACH(digit, layout->digits) {
    if (digit->axis != axis || !holder.of[digit->unit]) continue;
    coordinate =
        expr_add(coordinate, times(digit_in(layout, digit, holder.of[digit->unit], false), digit->axis_stride));
  }
  bool is_flipped = layout->flipped_bit && axis == layout->flipped_axis;
  return is_flipped ? expr_with_int(OP_BIT_XOR, coordinate, layout->flipped_bit) : coordinate;
}

Expr *layout_number(const Layout *layout, LayoutUnit unit, Expr *const *coordinates) {
  Expr *number = expr_index(layout->pool, 0);
  EACH(digit, layout->digits) {
    if (digit->unit != unit || digit->axis == NO_AXIS) continue;
    Expr *value = digit_in(layout, digit, coordinates[digit->axis], true);
    if (digit->is_swizzled)
      value = expr_binary(OP_BIT_XOR, expr_mod(value, digit->size), expr_mod(coordinates[1], digit->size));
    number = expr_add(number, times(value, digit->unit_stride));
  }
  return number;
}

static const char *size_string(Expr *e) { return e->count ? "?" : expr_string(e); }

const char *layout_string(const Layout *layout) {
  static const char *const units[UNIT_COUNT] = {"register", "thread", "block", "step", "memory"};
  Text text = {.arena = pool_arena(layout->pool)};
  for (int axis = 0; axis < layout->axes.count; axis++) {
    text_printf(&text, "%s%s", axis ? "; " : "", layout->axes.items[axis]);
    if (layout->flipped_bit && axis == layout->flipped_axis) text_printf(&text, "^%d", layout->flipped_bit);
    text_printf(&text, ":");
    EACH(digit, layout->digits) {
      if (digit->axis != axis || expr_is(digit->size, 1)) continue;
      text_printf(&text, " %s", units[digit->unit]);
      if (!expr_is(digit->unit_stride, 1)) text_printf(&text, "/%s", size_string(digit->unit_stride));
      text_printf(&text, ":%s", size_string(digit->size));
      if (digit->is_swizzled) text_printf(&text, "^%s", layout->axes.items[1]);
    }
  }
  return text_string(&text);
}
