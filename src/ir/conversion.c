#include "ir/conversion.h"

enum { BANK_BYTES = 4, SWAP_INSTRUCTIONS = 2 }; // for each word: half a shuffle, and the selections around it

// One digit of a unit's number. With a stride of 0, no single digit.
typedef struct {
  LayoutUnit unit;
  int64_t stride;
} Position;

bool is_linear_side(const Conversion *conversion, const Layout *side) {
  return side->axes.count == 1 && (side == conversion->from ? conversion->to : conversion->from)->axes.count > 1;
}

int vector_length(const Layout *layout) {
  const LayoutDigit *first = layout->digits.items;
  return first->axis == 0 && first->unit == UNIT_REGISTER ? (int)first->size->integer : 1;
}

// Where `side` keeps the digit of `axis` that has this stride and size. A size that the launcher chooses is taken to
// hold it.
static Position find(const Layout *side, int axis, int64_t stride, int64_t size) {
  EACH(digit, side->digits) {
    if (digit->axis != axis || !expr_is_const(digit->axis_stride) || !expr_is_const(digit->unit_stride)) continue;
    int64_t below = digit->axis_stride->integer;
    if (stride % below || (expr_is_const(digit->size) && below * digit->size->integer % (stride * size))) continue;
    return (Position){digit->unit, digit->unit_stride->integer * stride / below};
  }
  return (Position){0};
}

// Where `to` keeps a part of a digit of the other side: `size` of its values, that lie `step` apart.
static Position destination(const Conversion *c, const Layout *to, const LayoutDigit *digit, int64_t step,
                            int64_t size) {
  if (!expr_is_const(digit->axis_stride) || (is_linear_side(c, to) && !expr_is_const(c->tile.width)))
    return (Position){0};
  int64_t stride = digit->axis_stride->integer * step;
  return is_linear_side(c, to) ? find(to, 0, digit->axis ? stride * c->tile.width->integer : stride, size)
                               : find(to, digit->axis, stride, size);
}

static bool has_digit(const Layout *layout, const LayoutDigit *wanted) {
  EACH(digit, layout->digits) {
    if (digit->axis == wanted->axis && digit->unit == wanted->unit && digit->size == wanted->size &&
        digit->unit_stride == wanted->unit_stride && digit->axis_stride == wanted->axis_stride)
      return true;
  }
  return false;
}

static void go_through_memory(Conversion *c, bool is_within_warp) {
  c->kind = CONVERSION_SHARED;
  c->is_within_warp &= is_within_warp;
}

// A digit is followed bit by bit, and last comes its odd factor.
static int64_t next_factor(const LayoutDigit *digit, int64_t step) {
  return digit->size->integer / step % 2 ? digit->size->integer / step : 2;
}

static void follow_threads(Conversion *c, const Layout *from, const Layout *to, const LayoutDigit *digit) {
  if (!expr_is_const(digit->size) || !expr_is_const(digit->unit_stride)) {
    go_through_memory(c, false);
    return;
  }
  for (int64_t step = 1; step < digit->size->integer; step *= next_factor(digit, step)) {
    int64_t own = digit->unit_stride->integer * step;
    Position other = destination(c, to, digit, step, next_factor(digit, step));
    if (other.unit == UNIT_THREAD && other.stride == own) continue;
    bool is_lane = WARP % (own * next_factor(digit, step)) == 0;
    if (is_lane && other.unit == UNIT_REGISTER && other.stride >= vector_length(from))
      PUSH(pool_arena(from->pool), &c->swaps, (BitSwap){(int)own, (int)other.stride});
    else
      go_through_memory(c, is_lane);
  }
}

// Whether the bits of the registers that lanes go to go to those lanes, and the others stay.
static bool registers_swap_back(const Conversion *c, const Layout *from, const Layout *to) {
  EACH(digit, from->digits) {
    for (int64_t step = 1; digit->unit == UNIT_REGISTER && step < digit->size->integer;
         step *= next_factor(digit, step)) {
      Position wanted = {UNIT_REGISTER, digit->unit_stride->integer * step};
      EACH(swap, c->swaps) {
        if (swap->register_bit == digit->unit_stride->integer * step) wanted = (Position){UNIT_THREAD, swap->lane_bit};
      }
      Position other = destination(c, to, digit, step, next_factor(digit, step));
      if (other.unit != wanted.unit || other.stride != wanted.stride) return false;
    }
  }
  return true;
}

static void follow_flip(Conversion *c) {
  Position bit = find(c->from, c->to->flipped_axis, c->to->flipped_bit, 2);
  if (bit.unit == UNIT_THREAD && bit.stride && WARP % (2 * bit.stride) == 0)
    c->lane_flip = (int)bit.stride;
  else if (bit.unit != UNIT_REGISTER || !bit.stride)
    go_through_memory(c, false);
}

// A row takes an odd number of banks, or of vectors, so that a column is spread over all banks.
static void lay_out_shared(Conversion *c, const Layout *rows, const Layout *other) {
  int bytes = type_bytes(c->tile.storage), elements = c->tile.capacity;
  Layout *shared = layout_new(rows->pool, rows->axes.items[0], rows->axes.count > 1 ? rows->axes.items[1] : "row");
  layout_add_sized(shared, 0, UNIT_MEMORY, c->tile.width);
  LayoutDigit *row = layout_add_sized(shared, 1, UNIT_MEMORY, expr_index(rows->pool, c->tile.height));
  int vector = is_linear_side(c, other) ? vector_length(other) : 1;
  if (elements) {
    Expr *width = c->tile.width, *all = expr_index(rows->pool, elements);
    row->size = expr_is_const(width) ? expr_index(rows->pool, elements / width->integer) : expr_div(all, width);
  } else {
    int unit = vector * bytes < BANK_BYTES ? BANK_BYTES / bytes : vector;
    row->unit_stride = expr_index(rows->pool, ((c->tile.width->integer + unit - 1) / unit | 1) * unit);
    elements = (int)row->unit_stride->integer * c->tile.height;
  }
  c->shared = shared;
  c->shared_bytes = elements * bytes;
  c->instructions = 1.0 / vector + 1.0 / (vector_length(rows) % vector ? 1 : vector);
}

Conversion plan_conversion(const Layout *from, const Layout *to, TileSize tile) {
  Conversion c = {CONVERSION_RENAME, from, to, tile, .is_within_warp = true};
  // The kind is the same both ways, and a digit of a row can be found in a linear layout, but not the reverse.
  const Layout *rows = is_linear_side(&c, from) ? to : from, *other = rows == from ? to : from;
  EACH(digit, rows->digits) {
    if (digit->unit == UNIT_THREAD && !has_digit(other, digit)) follow_threads(&c, rows, other, digit);
  }
  if (to->flipped_bit) follow_flip(&c);
  if (tile.before || tile.after) go_through_memory(&c, false);
  if (c.swaps.count && (to->flipped_bit || !registers_swap_back(&c, rows, other))) go_through_memory(&c, true);
  if (c.kind == CONVERSION_SHARED) {
    c.swaps.count = c.lane_flip = 0;
    lay_out_shared(&c, rows, other);
  } else if (c.swaps.count || c.lane_flip) {
    int run = vector_length(from), words = (run * type_bytes(tile.storage) + BANK_BYTES - 1) / BANK_BYTES;
    c.kind = CONVERSION_SHUFFLE;
    c.instructions = (double)words / run * (SWAP_INSTRUCTIONS * c.swaps.count + (c.lane_flip != 0));
  }
  return c;
}

Expr *shared_place(const Conversion *conversion, const Layout *side, Expr *const *coordinates) {
  if (!is_linear_side(conversion, side)) return layout_number(conversion->shared, UNIT_MEMORY, coordinates);
  Expr *width = conversion->tile.width, *place = coordinates[0];
  if (conversion->shared->digits.items[1].unit_stride == width) return place;
  return layout_number(conversion->shared, UNIT_MEMORY, (Expr *[]){expr_mod(place, width), expr_div(place, width)});
}

const char *conversion_string(const Conversion *conversion) {
  if (conversion->kind != CONVERSION_SHARED) return conversion->kind == CONVERSION_RENAME ? "renaming" : "shuffles";
  return arena_printf(pool_arena(conversion->from->pool), "%d bytes of shared memory%s [%s]", conversion->shared_bytes,
                      conversion->is_within_warp ? ", within warps" : "", layout_string(conversion->shared));
}
