// A pair of small integers is the one word `low + 65536 * high`, modulo 2 ** 32. Sums, differences and constant
// multiples of such words are those of the pairs, whatever the signs. Anything else first adds a bias that brings both
// halves between 0 and 65535, which their range must allow. A pair of booleans is bits 15 and 31 of a word.
//
// A pair of floats is their stored bits. Only what needs no rounding is done on those: minima, maxima and signs.
#include "passes/index/pairs.h"

#include <math.h>

#include "ir/evaluate.h"

enum { BOTH = 0x10001, FLAG = 0x8000, MOST_STEPS = 20000 };

static Expr *word_of(const Packer *p, int64_t value) {
  return expr_integer(p->lowering->pool, TYPE_I32, (int32_t)(uint32_t)value);
}

static Expr *both(const Packer *p, int64_t value) { return word_of(p, value * BOTH); }

// With all constants gathered in the last operand, so that biases cancel.
static Expr *sum_of(const Packer *p, Expr *a, Expr *b) {
  if (expr_is_const(a)) return expr_is_const(b) ? word_of(p, a->integer + b->integer) : sum_of(p, b, a);
  if (expr_is_const(b) && a->op == OP_ADD && expr_is_const(a->args[1]))
    return sum_of(p, a->args[0], sum_of(p, a->args[1], b));
  return expr_is(b, 0) ? a : expr_add(a, b);
}

static Expr *difference_of(const Packer *p, Expr *a, Expr *b) {
  return expr_is_const(b) ? sum_of(p, a, word_of(p, -b->integer)) : expr_sub(a, b);
}

Expr *plus_each(const Packer *p, Expr *word, int64_t each) { return sum_of(p, word, both(p, each)); }
static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t greatest(int64_t a, int64_t b) { return a > b ? a : b; }

static Expr *helper(Call call, Expr *a, Expr *b) {
  return expr_helper(call, TYPE_I32, TYPE_I32, b ? 2 : 1, (Expr *[]){a, b});
}

bool is_data(Packer *p, Expr *e) {
  if (e->on_host || e->op == OP_VAR || e->op == OP_ELEMENT || e->op == OP_RESULT) return e->op >= OP_READ;
  const bool *known = map_get(&p->is_data, e);
  if (known) return *known;
  bool holds_data = false;
  for (int i = 0; i < e->count; i++) holds_data |= is_data(p, e->args[i]);
  map_put(&p->is_data, e, arena_copy(p->lowering->arena, &holds_data, sizeof holds_data));
  return holds_data;
}

static bool is_loaded(const Expr *e, Type storage) {
  return e->op == OP_ELEMENT && array_of(e)->kind == ARRAY_LOADED && array_of(e)->type == storage &&
         expr_is_const(e->args[e->count - 1]);
}

static Expr *loaded_pair(Call call, const Expr *a, const Expr *b) {
  Expr *operands[] = {expr_rebuild(a, a->count - 1, a->args), a->args[a->count - 1],
                      expr_rebuild(b, b->count - 1, b->args), b->args[b->count - 1]};
  return expr_helper(call, TYPE_I32, TYPE_I32, COUNT_OF(operands), operands);
}

// Gives both words the bias that makes their halves unsigned. False if they do not fit then.
static bool align(const Packer *p, Pair *a, Pair *b, int64_t *bias) {
  *bias = greatest(0, -least(a->low, b->low));
  a->word = plus_each(p, a->word, *bias);
  b->word = plus_each(p, b->word, *bias);
  return greatest(a->high, b->high) + *bias <= HIGHEST_HALF;
}

static Pair extreme(const Packer *p, Op op, Pair a, Pair b) {
  int64_t bias, (*pick)(int64_t, int64_t) = op == OP_MIN ? least : greatest;
  if (!align(p, &a, &b, &bias)) return (Pair){0};
  Expr *word = helper(op == OP_MIN ? CALL_MIN_OF_HALVES : CALL_MAX_OF_HALVES, a.word, b.word);
  return (Pair){plus_each(p, word, -bias), pick(a.low, b.low), pick(a.high, b.high)};
}

// Whether a + gap <= b.
static Pair is_below(const Packer *p, Pair a, Pair b, int gap) {
  if (b.low - a.high - gap < -FLAG || b.high - a.low >= FLAG) return (Pair){0};
  return (Pair){difference_of(p, plus_each(p, b.word, FLAG - gap), a.word), 0, 1};
}

static Pair comparison(const Packer *p, Op op, Pair a, Pair b) {
  if (op == OP_LT || op == OP_LE) return is_below(p, a, b, op == OP_LT);
  Pair up = is_below(p, a, b, op == OP_NE), down = is_below(p, b, a, op == OP_NE);
  return up.word && down.word ? (Pair){expr_binary(op == OP_EQ ? OP_BIT_AND : OP_BIT_OR, up.word, down.word), 0, 1}
                              : (Pair){0};
}

static Pair multiple(const Packer *p, Pair a, int64_t factor) {
  return (Pair){expr_mul(a.word, word_of(p, factor)), least(a.low * factor, a.high * factor),
                greatest(a.low * factor, a.high * factor)};
}

static Pair shifted_right(const Packer *p, Pair a, int count) {
  int64_t bias = a.low < 0 ? (-a.low + (1 << count) - 1) >> count : 0;
  if (a.high + (bias << count) > HIGHEST_HALF) return (Pair){0};
  Expr *word = expr_with_int(OP_SHIFT_RIGHT, plus_each(p, a.word, bias << count), count);
  return (Pair){plus_each(p, expr_binary(OP_BIT_AND, word, both(p, HIGHEST_HALF >> count)), -bias), -bias,
                a.high >> count};
}

static Pair bitwise(Op op, Pair a, Pair b) {
  if (least(a.low, b.low) < 0 || greatest(a.high, b.high) > HIGHEST_HALF) return (Pair){0};
  int64_t ones = (INT64_C(2) << (63 - __builtin_clzll((uint64_t)(a.high | b.high | 1)))) - 1;
  return (Pair){expr_binary(op, a.word, b.word), 0, op == OP_BIT_AND ? least(a.high, b.high) : ones};
}

static Pair binary(const Packer *p, const Expr *e, Pair a, Pair b) {
  bool is_constant = b.low == b.high, is_count = is_constant && b.low >= 0 && b.low < 16;
  switch (e->op) {
  case OP_ADD: return (Pair){sum_of(p, a.word, b.word), a.low + b.low, a.high + b.high};
  case OP_SUB: return (Pair){difference_of(p, a.word, b.word), a.low - b.high, a.high - b.low};
  case OP_MUL: return is_constant ? multiple(p, a, b.low) : a.low == a.high ? multiple(p, b, a.low) : (Pair){0};
  case OP_SHIFT_LEFT: return is_count ? multiple(p, a, INT64_C(1) << b.low) : (Pair){0};
  case OP_SHIFT_RIGHT: return is_count ? shifted_right(p, a, (int)b.low) : (Pair){0};
  case OP_FLOOR_DIV:
    return is_constant && b.low > 0 && b.low <= FLAG && !(b.low & (b.low - 1))
               ? shifted_right(p, a, __builtin_ctzll((uint64_t)b.low))
               : (Pair){0};
  case OP_MIN:
  case OP_MAX: return extreme(p, e->op, a, b);
  case OP_BIT_AND:
  case OP_BIT_OR:
  case OP_BIT_XOR: return bitwise(e->op, a, b);
  default: return e->op >= OP_LT && e->op <= OP_NE ? comparison(p, e->op, a, b) : (Pair){0};
  }
}

static Pair unary(const Packer *p, const Expr *e, Pair a) {
  if (e->op == OP_NEG) return multiple(p, a, -1);
  if (e->op == OP_ABS) {
    Pair size = extreme(p, OP_MAX, a, multiple(p, a, -1));
    return (Pair){size.word, 0, size.high};
  }
  if (e->op == OP_NOT) return (Pair){expr_unary(OP_BIT_NOT, a.word), 0, 1};
  if (e->op != OP_CONVERT || e->type != TYPE_I32) return (Pair){0};
  if (e->args[0]->type == TYPE_BOOL) return (Pair){shifted_right(p, (Pair){a.word, 0, HIGHEST_HALF}, 15).word, 0, 1};
  return a.low >= type_lowest(e->storage) && a.high <= type_highest(e->storage) ? a : (Pair){0};
}

static Pair selection(const Packer *p, Pair condition, Pair a, Pair b) {
  int64_t bias;
  if (!align(p, &a, &b, &bias)) return (Pair){0};
  Expr *mask = helper(CALL_MASK_OF_HALVES, condition.word, NULL), *changes = expr_binary(OP_BIT_XOR, a.word, b.word);
  Expr *word = expr_binary(OP_BIT_XOR, b.word, expr_binary(OP_BIT_AND, changes, mask));
  return (Pair){plus_each(p, word, -bias), least(a.low, b.low), greatest(a.high, b.high)};
}

static bool chooses_by_index(Packer *p, Expr *e) { return e->op == OP_SELECT && !is_data(p, e->args[0]); }

// An edge of a window is one half's alone, or both halves' alike. Either way it chooses between whole words.
static Pair chosen_by_index(Packer *p, Expr *a, Expr *b) {
  Expr *condition = (chooses_by_index(p, a) ? a : b)->args[0];
  Pair sides[2];
  for (int i = 0; i < 2; i++) {
    sides[i] = pair_of(p, a->op == OP_SELECT && a->args[0] == condition ? a->args[i + 1] : a,
                       b->op == OP_SELECT && b->args[0] == condition ? b->args[i + 1] : b);
    if (!sides[i].word) return (Pair){0};
  }
  return (Pair){expr_select(condition, sides[0].word, sides[1].word), least(sides[0].low, sides[1].low),
                greatest(sides[0].high, sides[1].high)};
}

static bool are_alike(const Expr *a, const Expr *b) {
  return a->op == b->op && a->storage == b->storage && a->count == b->count;
}

// Where the two differ in shape, as at an edge, each is computed in both halves and gives one.
static Pair from_both(Packer *p, Expr *a, Expr *b) {
  Pair low = pair_of(p, a, a), high = pair_of(p, b, b);
  int64_t bias;
  if (!low.word || !high.word || !align(p, &low, &high, &bias)) return (Pair){0};
  Expr *word = expr_binary(OP_BIT_OR, expr_binary(OP_BIT_AND, low.word, word_of(p, HIGHEST_HALF)),
                           expr_binary(OP_BIT_AND, high.word, word_of(p, ~HIGHEST_HALF)));
  return (Pair){plus_each(p, word, -bias), least(low.low, high.low), greatest(low.high, high.high)};
}

// A constant's stored bits, or NULL if the type cannot hold it.
static Expr *bits_of(Expr *constant, Type storage) {
  if (isnan(constant->real)) return expr_integer(constant->pool, TYPE_I32, FLAG - 1);
  return fold_constants(expr_convert(constant, storage)) == constant
             ? fold_constants(expr_bits(OP_TO_BITS, constant, storage))
             : NULL;
}

static Expr *pair_of_floats(Packer *p, Expr *a, Expr *b) {
  if (is_loaded(a, p->floats) && is_loaded(b, p->floats)) return loaded_pair(CALL_HALF_PAIR, a, b);
  if (expr_is_const(a) && expr_is_const(b)) {
    Expr *low = bits_of(a, p->floats), *high = bits_of(b, p->floats);
    return low && high ? word_of(p, low->integer + high->integer * (HIGHEST_HALF + 1)) : NULL;
  }
  bool compares = (a->op == OP_MIN || a->op == OP_MAX) && a->count == 2;
  if (!compares && a->op != OP_ABS && a->op != OP_NEG) return NULL;
  Expr *words[2] = {0};
  for (int i = 0; i < a->count; i++)
    if (!(words[i] = pair_of(p, a->args[i], b->args[i]).word)) return NULL;
  if (compares)
    return expr_helper(a->op == OP_MIN ? CALL_MIN_OF_FLOATS : CALL_MAX_OF_FLOATS, TYPE_I32, p->floats, 2, words);
  return a->op == OP_ABS ? expr_binary(OP_BIT_AND, words[0], both(p, FLAG - 1))
                         : expr_binary(OP_BIT_XOR, words[0], both(p, FLAG));
}

static Pair pair_anew(Packer *p, Expr *a, Expr *b) {
  bool holds_floats = a->type == TYPE_F32 && type_is_float(p->floats);
  if (a->type != b->type || (a->type != TYPE_I32 && a->type != TYPE_BOOL && !holds_floats)) return (Pair){0};
  if (a->type == TYPE_BOOL && !is_data(p, a) && !is_data(p, b))
    return (Pair){expr_binary(OP_BIT_OR, expr_select(a, word_of(p, FLAG), word_of(p, 0)),
                              expr_select(b, word_of(p, INT32_MIN), word_of(p, 0))),
                  0, 1};
  if (chooses_by_index(p, a) || chooses_by_index(p, b)) return chosen_by_index(p, a, b);
  if (!are_alike(a, b)) return from_both(p, a, b);
  if (holds_floats) return (Pair){pair_of_floats(p, a, b), 0, 0};
  if (expr_is_const(a) && expr_is_const(b))
    return (Pair){word_of(p, a->integer + b->integer * (HIGHEST_HALF + 1)), least(a->integer, b->integer),
                  greatest(a->integer, b->integer)};
  if (is_loaded(a, TYPE_U8) && is_loaded(b, TYPE_U8)) return (Pair){loaded_pair(CALL_BYTE_PAIR, a, b), 0, UINT8_MAX};
  if (!a->count || a->op >= OP_READ || type_is_float(a->args[0]->type)) return (Pair){0};
  Pair *operands = NEW_ARRAY(p->lowering->arena, Pair, a->count);
  for (int i = 0; i < a->count; i++)
    if (!(operands[i] = pair_of(p, a->args[i], b->args[i])).word) return (Pair){0};
  if (a->op == OP_SELECT) return a->type == TYPE_I32 ? selection(p, operands[0], operands[1], operands[2]) : (Pair){0};
  if (a->count == 1) return unary(p, a, operands[0]);
  if (a->op != OP_AND && a->op != OP_OR)
    return a->count == 2 && a->args[0]->type == TYPE_I32 ? binary(p, a, operands[0], operands[1]) : (Pair){0};
  for (int i = 1; i < a->count; i++)
    operands[0].word = expr_binary(a->op == OP_AND ? OP_BIT_AND : OP_BIT_OR, operands[0].word, operands[i].word);
  return operands[0];
}

Pair pair_of(Packer *p, Expr *low, Expr *high) {
  Expr *key = expr_op(OP_TUPLE, 2, (Expr *[]){low, high});
  const Pair *known = map_get(&p->pairs, key);
  if (known) return *known;
  Pair pair = ++p->steps > MOST_STEPS ? (Pair){0} : pair_anew(p, low, high);
  // Beyond this the scalars themselves might wrap.
  if (pair.low < INT32_MIN / 2 || pair.high > INT32_MAX / 2) pair.word = NULL;
  map_put(&p->pairs, key, arena_copy(p->lowering->arena, &pair, sizeof pair));
  return pair;
}
