// Computes two 16-bit values at once, where that gives the bits that computing each as a float and rounding it would.
//
//   ((byte & 15) - 8) * scale,  ((byte >> 4) - 8) * scale
//
// A small integer in the low bits of 128.0 is 128 more than itself. So both codes are moved into place and given that
// exponent by two instructions, and one packed instruction each subtracts and scales.
#include <math.h>

#include "ir/evaluate.h"
#include "passes/index/tiles/writer.h"

// Of bf16 and f16: the float whose last place is 1, its bits, and those of 1.
typedef struct {
  Type storage;
  int base, base_bits, one_bits;
} Format;

static Expr *word(const Expr *like, int64_t bits) { return expr_integer(like->pool, TYPE_I32, (int32_t)bits); }
static Expr *both_halves(const Expr *like, int bits) { return word(like, (int64_t)bits * 0x10001); }

static Type loaded_storage(const Expr *e) {
  if (e->op == OP_HELPER || e->op == OP_CONVERT) return e->storage;
  return e->op == OP_ELEMENT ? array_of(e)->type : e->op == OP_FETCH ? e->storage : e->type;
}

static Interval range_of(const Expr *e) {
  if (expr_is_const(e)) return (Interval){e->integer, e->integer};
  Interval any = {type_lowest(TYPE_I32), type_highest(TYPE_I32)};
  if (e->type != TYPE_I32) return any;
  Interval a = e->op < OP_CONVERT && e->count ? range_of(e->args[e->op == OP_SELECT]) : any;
  Interval b = e->op < OP_CONVERT && e->count > 1 ? range_of(e->args[e->count - 1]) : any;
  switch (e->op) {
  case OP_ADD: return e->count == 2 ? (Interval){a.low + b.low, a.high + b.high} : any;
  case OP_SUB: return (Interval){a.low - b.high, a.high - b.low};
  case OP_BIT_AND:
    return a.low >= 0 && (b.low < 0 || a.high < b.high) ? (Interval){0, a.high}
           : b.low >= 0                                 ? (Interval){0, b.high}
                                                        : any;
  case OP_SHIFT_RIGHT:
    return b.low == b.high && b.low >= 0 && b.low < 32 ? (Interval){a.low >> b.low, a.high >> b.low}
           : a.low >= 0                                ? (Interval){0, a.high}
                                                       : any;
  case OP_SELECT: return (Interval){a.low < b.low ? a.low : b.low, a.high > b.high ? a.high : b.high};
  default:
    return type_bytes(loaded_storage(e)) < 4 && loaded_storage(e) != TYPE_BOOL
               ? (Interval){type_lowest(loaded_storage(e)), type_highest(loaded_storage(e))}
               : any;
  }
}

static bool is_small_integer(Format format, const Expr *e) {
  if (e->op != OP_CONVERT || e->args[0]->type != TYPE_I32) return false;
  Interval range = range_of(e->args[0]);
  return range.low >= -format.base && range.high <= format.base && range.high - range.low < format.base;
}

static bool is_exact(Format format, const Expr *e) {
  if (expr_is_const(e)) return fabs(e->real) <= format.base && e->real == floor(e->real);
  return is_small_integer(format, e) || loaded_storage(e) == format.storage;
}

static Expr *packed_fma(Format format, Expr *a, Expr *b, Expr *c) {
  return expr_helper(CALL_PACKED_FMA, TYPE_I32, format.storage, 3, (Expr *[]){a, b, c});
}

// `(source >> shift) & mask`
typedef struct {
  Expr *source;
  int64_t shift, mask;
} BitField;

static BitField field_of(Expr *e) {
  BitField field = {e, 0, -1};
  for (int side = 0; side < 2 && e->op == OP_BIT_AND; side++)
    if (expr_is_const(e->args[side])) field = (BitField){e->args[1 - side], 0, e->args[side]->integer};
  if (field.source->op == OP_SHIFT_RIGHT && expr_is_const(field.source->args[1]))
    field = (BitField){field.source->args[0], field.source->args[1]->integer, field.mask};
  if (field.mask == -1) field.mask = range_of(e).high;
  return field;
}

// The pair `base + low`, `base + high`, of integers from 0 to below the base.
static Expr *above_base(Format format, Expr *low, Expr *high) {
  BitField a = field_of(low), b = field_of(high);
  int64_t distance = b.shift - a.shift, span = a.mask << (distance & 15) | a.mask;
  Expr *ones = both_halves(low, format.base_bits);
  bool are_fields =
      a.source == b.source && a.mask == b.mask && !(a.mask & (a.mask + 1)) && a.shift >= 0 && b.shift < 32;
  if (!are_fields || distance <= 0 || distance > 8 || span >> (16 - distance))
    return expr_add(expr_with_int(OP_MUL, high, 1 << 16), expr_binary(OP_BIT_OR, low, ones));
  Expr *bits = a.shift ? expr_with_int(OP_SHIFT_RIGHT, a.source, a.shift) : a.source;
  if (range_of(bits).low < 0 || range_of(bits).high >> (16 - distance)) bits = expr_with_int(OP_BIT_AND, bits, span);
  Expr *operands[] = {expr_with_int(OP_MUL, bits, 1 + (1 << (16 - distance))), both_halves(low, (int)a.mask), ones};
  return expr_helper(CALL_MASKED_OR, TYPE_I32, TYPE_I32, COUNT_OF(operands), operands);
}

static Expr *plain_pair(Format format, Expr *low, Expr *high) {
  return expr_helper(CALL_PACK_PAIR, TYPE_I32, format.storage, 2, (Expr *[]){low, high});
}

// Takes a constant term off an integer, or else its lower bound, so that what is left is not negative.
static int64_t take_offset(Expr **e) {
  Expr *sum = *e;
  for (int side = sum->op == OP_SUB; side < 2 && (sum->op == OP_ADD || sum->op == OP_SUB) && sum->count == 2; side++) {
    if (!expr_is_const(sum->args[side]) || range_of(sum->args[1 - side]).low != 0) continue;
    *e = sum->args[1 - side];
    return sum->op == OP_SUB ? -sum->args[side]->integer : sum->args[side]->integer;
  }
  int64_t low = range_of(sum).low;
  if (low) *e = expr_with_int(OP_SUB, sum, low);
  return low;
}

static bool is_code(Format format, const Expr *e) { return range_of(e).low >= 0 && range_of(e).high < format.base; }

static Expr *integer_pair(Format format, Expr *low, Expr *high) {
  enum { SIGN = 0x8000 };
  if (low->op == OP_SUB && high->op == OP_SUB && !expr_is_const(low->args[1]) && is_code(format, low->args[0]) &&
      is_code(format, low->args[1]) && is_code(format, high->args[0]) && is_code(format, high->args[1]))
    return packed_fma(format, above_base(format, low->args[1], high->args[1]), both_halves(low, SIGN | format.one_bits),
                      above_base(format, low->args[0], high->args[0]));
  double first = (double)take_offset(&low) - format.base, second = (double)take_offset(&high) - format.base;
  Expr *offsets = plain_pair(format, expr_real(low->pool, TYPE_F32, first), expr_real(low->pool, TYPE_F32, second));
  if (first == second && first <= -format.base && first > -2 * format.base)
    offsets = both_halves(low, SIGN | (format.base_bits + (int)(-first) - format.base));
  return packed_fma(format, above_base(format, low, high), both_halves(low, format.one_bits), offsets);
}

static bool is_staged_pair(Format format, const Expr *low, const Expr *high) {
  return low->op == OP_HELPER && high->op == OP_HELPER && low->field == CALL_STAGED_OF_PAIR &&
         high->field == low->field && low->storage == format.storage && low->args[0] == high->args[0] &&
         expr_is(low->args[1], 0) && expr_is(high->args[1], 1);
}

// NULL unless they are one word of a loaded vector.
static Expr *loaded_pair(Format format, const Expr *low, const Expr *high) {
  if (low->op != OP_ELEMENT || high->op != OP_ELEMENT || low->node != high->node ||
      array_of(low)->kind != ARRAY_LOADED || array_of(low)->type != format.storage)
    return NULL;
  int last = low->count - 1;
  Expr *place = low->args[last];
  if (!expr_is_const(place) || place->integer % 2 || !expr_is(high->args[last], place->integer + 1)) return NULL;
  for (int i = 0; i < last; i++)
    if (low->args[i] != high->args[i]) return NULL;
  Expr *operands[] = {expr_element(low->pool, array_of(low), last, low->args), word(low, place->integer / 2)};
  return expr_helper(CALL_PAIR_OF_VECTOR, TYPE_I32, TYPE_I32, COUNT_OF(operands), operands);
}

// NULL where packed instructions save nothing.
static Expr *cheaper_pair(Format format, Expr *low, Expr *high) {
  enum { NEGATIVE_ZERO = 0x8000 };
  if (is_small_integer(format, low) && is_small_integer(format, high))
    return integer_pair(format, low->args[0], high->args[0]);
  if (is_staged_pair(format, low, high)) return expr_helper(CALL_STAGED, TYPE_I32, TYPE_I32, 1, low->args);
  if (loaded_pair(format, low, high)) return loaded_pair(format, low, high);
  if (low->op != high->op || (low->op != OP_MUL && low->op != OP_FMA)) return NULL;
  Expr *operands[3] = {[2] = both_halves(low, NEGATIVE_ZERO)};
  bool saves = false;
  for (int i = 0; i < low->count; i++) {
    if (!is_exact(format, low->args[i]) || !is_exact(format, high->args[i])) return NULL;
    operands[i] = cheaper_pair(format, low->args[i], high->args[i]);
    saves |= operands[i] != NULL;
    if (!operands[i]) operands[i] = plain_pair(format, low->args[i], high->args[i]);
  }
  return saves ? packed_fma(format, operands[0], operands[1], operands[2]) : NULL;
}

Expr *packed_pair(Type storage, Expr *low, Expr *high) {
  Format format =
      storage == TYPE_BF16 ? (Format){storage, 128, 0x4300, 0x3f80} : (Format){storage, 1024, 0x6400, 0x3c00};
  Expr *cheaper = cheaper_pair(format, low, high);
  return cheaper ? cheaper : plain_pair(format, low, high);
}
