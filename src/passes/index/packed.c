// A pair of small integers is the one word `low + 65536 * high`, modulo 2 ** 32. Sums, differences and constant
// multiples of such words are those of the pairs, whatever the signs. Anything else first adds a bias that brings both
// halves between 0 and 65535, which their range must allow. A pair of booleans is bits 15 and 31 of a word.
//
//   y[i] = min(x[i - 1] + x[i + 1], 255)
//
//   (y[0], y[8]) = min_of_halves(byte_pair(x[-1], x[7]) + byte_pair(x[1], x[9]), 0x00ff00ff)
//
// An element is paired with the one half a vector on, so that its neighbours' pairs are those of its neighbours too,
// and a window shares them.
#include "passes/index/packed.h"

#include "ir/evaluate.h"

enum { BOTH = 0x10001, HIGHEST = 0xffff, FLAG = 0x8000, MOST_STEPS = 20000, LEAST_SAVED = 4 };

typedef struct {
  Expr *word; // NULL if there is none
  int64_t low, high;
} Pair;

typedef struct {
  Lowering *lowering;
  Map pairs; // a tuple of the two scalars -> Pair
  Map is_data;
  int steps;
} Packer;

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

static Expr *plus(const Packer *p, Expr *word, int64_t each) { return sum_of(p, word, both(p, each)); }
static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t greatest(int64_t a, int64_t b) { return a > b ? a : b; }

static Expr *helper(Call call, Expr *a, Expr *b) {
  return expr_helper(call, TYPE_I32, TYPE_I32, b ? 2 : 1, (Expr *[]){a, b});
}

static bool is_data(Packer *p, Expr *e) {
  if (e->on_host || e->op == OP_VAR || e->op == OP_ELEMENT || e->op == OP_RESULT) return e->op >= OP_READ;
  const bool *known = map_get(&p->is_data, e);
  if (known) return *known;
  bool holds_data = false;
  for (int i = 0; i < e->count; i++) holds_data |= is_data(p, e->args[i]);
  map_put(&p->is_data, e, arena_copy(p->lowering->arena, &holds_data, sizeof holds_data));
  return holds_data;
}

// `e` at one value of its loops. Only indices are simplified, so that all places keep one shape.
static Expr *at_place(Packer *p, Expr *e, Map *values, Map *done) {
  if (!is_data(p, e)) return simplified(p->lowering, expr_substitute(e, values));
  Expr *result = map_get(done, e);
  if (result) return result;
  Expr **args = NEW_ARRAY(p->lowering->arena, Expr *, e->count);
  for (int i = 0; i < e->count; i++) args[i] = at_place(p, e->args[i], values, done);
  result =
      e->op == OP_SELECT && expr_is_const(args[0]) ? args[args[0]->integer ? 1 : 2] : expr_rebuild(e, e->count, args);
  map_put(done, e, result);
  return result;
}

static bool is_loaded_byte(const Expr *e) {
  return e->op == OP_ELEMENT && array_of(e)->kind == ARRAY_LOADED && array_of(e)->type == TYPE_U8 &&
         expr_is_const(e->args[e->count - 1]);
}

static Pair pair_of_bytes(const Expr *a, const Expr *b) {
  Expr *operands[] = {expr_rebuild(a, a->count - 1, a->args), a->args[a->count - 1],
                      expr_rebuild(b, b->count - 1, b->args), b->args[b->count - 1]};
  return (Pair){expr_helper(CALL_BYTE_PAIR, TYPE_I32, TYPE_I32, COUNT_OF(operands), operands), 0, UINT8_MAX};
}

// Gives both words the bias that makes their halves unsigned. False if they do not fit then.
static bool align(const Packer *p, Pair *a, Pair *b, int64_t *bias) {
  *bias = greatest(0, -least(a->low, b->low));
  a->word = plus(p, a->word, *bias);
  b->word = plus(p, b->word, *bias);
  return greatest(a->high, b->high) + *bias <= HIGHEST;
}

static Pair extreme(const Packer *p, Op op, Pair a, Pair b) {
  int64_t bias, (*pick)(int64_t, int64_t) = op == OP_MIN ? least : greatest;
  if (!align(p, &a, &b, &bias)) return (Pair){0};
  Expr *word = helper(op == OP_MIN ? CALL_MIN_OF_HALVES : CALL_MAX_OF_HALVES, a.word, b.word);
  return (Pair){plus(p, word, -bias), pick(a.low, b.low), pick(a.high, b.high)};
}

// Whether a + gap <= b.
static Pair is_below(const Packer *p, Pair a, Pair b, int gap) {
  if (b.low - a.high - gap < -FLAG || b.high - a.low >= FLAG) return (Pair){0};
  return (Pair){difference_of(p, plus(p, b.word, FLAG - gap), a.word), 0, 1};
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
  if (a.high + (bias << count) > HIGHEST) return (Pair){0};
  Expr *word = expr_with_int(OP_SHIFT_RIGHT, plus(p, a.word, bias << count), count);
  return (Pair){plus(p, expr_binary(OP_BIT_AND, word, both(p, HIGHEST >> count)), -bias), -bias, a.high >> count};
}

static Pair bitwise(Op op, Pair a, Pair b) {
  if (least(a.low, b.low) < 0 || greatest(a.high, b.high) > HIGHEST) return (Pair){0};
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
  if (e->args[0]->type == TYPE_BOOL) return (Pair){shifted_right(p, (Pair){a.word, 0, HIGHEST}, 15).word, 0, 1};
  return a.low >= type_lowest(e->storage) && a.high <= type_highest(e->storage) ? a : (Pair){0};
}

static Pair selection(const Packer *p, Pair condition, Pair a, Pair b) {
  int64_t bias;
  if (!align(p, &a, &b, &bias)) return (Pair){0};
  Expr *mask = helper(CALL_MASK_OF_HALVES, condition.word, NULL), *changes = expr_binary(OP_BIT_XOR, a.word, b.word);
  Expr *word = expr_binary(OP_BIT_XOR, b.word, expr_binary(OP_BIT_AND, changes, mask));
  return (Pair){plus(p, word, -bias), least(a.low, b.low), greatest(a.high, b.high)};
}

static Pair pair_of(Packer *p, Expr *a, Expr *b);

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

static Pair pair_anew(Packer *p, Expr *a, Expr *b) {
  if (a->type != b->type || (a->type != TYPE_I32 && a->type != TYPE_BOOL)) return (Pair){0};
  if (a->type == TYPE_BOOL && !is_data(p, a) && !is_data(p, b))
    return (Pair){expr_binary(OP_BIT_OR, expr_select(a, word_of(p, FLAG), word_of(p, 0)),
                              expr_select(b, word_of(p, INT32_MIN), word_of(p, 0))),
                  0, 1};
  if (expr_is_const(a) && expr_is_const(b))
    return (Pair){word_of(p, a->integer + b->integer * (HIGHEST + 1)), least(a->integer, b->integer),
                  greatest(a->integer, b->integer)};
  if (is_loaded_byte(a) && is_loaded_byte(b)) return pair_of_bytes(a, b);
  if (chooses_by_index(p, a) || chooses_by_index(p, b)) return chosen_by_index(p, a, b);
  if (a->op != b->op || a->storage != b->storage || a->count != b->count || !a->count || a->op >= OP_READ)
    return (Pair){0};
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

static Pair pair_of(Packer *p, Expr *a, Expr *b) {
  Expr *key = expr_op(OP_TUPLE, 2, (Expr *[]){a, b});
  const Pair *known = map_get(&p->pairs, key);
  if (known) return *known;
  Pair pair = ++p->steps > MOST_STEPS ? (Pair){0} : pair_anew(p, a, b);
  // Beyond this the scalars themselves might wrap.
  if (pair.low < INT32_MIN / 2 || pair.high > INT32_MAX / 2) pair.word = NULL;
  map_put(&p->pairs, key, arena_copy(p->lowering->arena, &pair, sizeof pair));
  return pair;
}

typedef struct {
  Packer *packer;
  const Run *run;
  Expr *value;
  Expr **scalars; // by place
} Places;

static void note_place(void *context, int place, Map *values) {
  Places *places = context;
  places->scalars[place - places->run->start] =
      at_place(places->packer, places->value, values, &(Map){.arena = values->arena});
}

// Appends the scalar of each of the run's places, and the word of each pair. False if one has none.
static bool pack_run(Packer *p, const Run *run, ExprList *scalars, ExprList *words) {
  Lowering *lowering = p->lowering;
  int half = run_length(run) / 2;
  Places places = {p, run, NULL, NEW_ARRAY(lowering->arena, Expr *, run->stop - run->start)};
  EACH(use, run->uses) {
    places.value = in_registers(lowering, use->value);
    for_each_place(lowering, use, note_place, &places);
  }
  for (int i = 0; i < half; i++) {
    Expr *a = places.scalars[i], *b = places.scalars[i + half];
    Pair pair = a && b ? pair_of(p, a, b) : (Pair){0};
    // The store keeps each half's low byte, which this bias leaves as it is.
    int64_t bias = pair.low < 0 ? (UINT8_MAX - pair.low) & ~UINT8_MAX : 0;
    if (!pair.word || pair.high + bias > HIGHEST) return false;
    PUSH(lowering->arena, scalars, a);
    PUSH(lowering->arena, scalars, b);
    PUSH(lowering->arena, words, plus(p, pair.word, bias));
  }
  return true;
}

// In halves of an instruction, since one adds three words or combines their bits.
static int cost_of(Packer *p, const ExprList *roots) {
  ExprList parts = expr_parts_of(roots);
  int cost = 0;
  EACH(part, parts) {
    const Expr *e = *part;
    if (!is_data(p, *part) || (e->op == OP_ELEMENT && e->count == array_of(e)->rank)) continue;
    cost += e->op == OP_HELPER && e->field == CALL_BYTE_PAIR                                     ? 3
            : e->op == OP_ADD || e->op == OP_SUB || (e->op >= OP_BIT_AND && e->op <= OP_BIT_NOT) ? 1
                                                                                                 : 2;
  }
  return cost;
}

static bool stores_bytes(Lowering *lowering, const Task *task, const Held *values) {
  const Run *run = task->run;
  return values && !values->loops && values->array->type == TYPE_I32 && type_bytes(run->buffer->storage) == 1 &&
         run_length(run) % 8 == 0 && !has_shared_places(lowering, run);
}

void compute_in_pairs(Lowering *lowering, const TaskList *tasks, const Held **values, bool *is_done) {
  Packer p = {lowering, {.arena = lowering->arena}, {.arena = lowering->arena}, 0};
  ExprList scalars = {0}, words = {0};
  for (int i = 0; i < tasks->count; i++) {
    if (!stores_bytes(lowering, &tasks->items[i], values[i])) continue;
    if (!pack_run(&p, tasks->items[i].run, &scalars, &words)) return;
  }
  if (!words.count || cost_of(&p, &scalars) - cost_of(&p, &words) < LEAST_SAVED * scalars.count) return;
  Expr **word = words.items;
  for (int i = 0; i < tasks->count; i++) {
    if (!stores_bytes(lowering, &tasks->items[i], values[i])) continue;
    is_done[i] = true;
    int half = run_length(tasks->items[i].run) / 2;
    for (int place = 0; place < half; place++, word++) {
      emit_assignment(lowering, held_element(lowering, values[i], constant(lowering, place)), *word);
      emit_assignment(lowering, held_element(lowering, values[i], constant(lowering, place + half)),
                      helper(CALL_HIGH_HALF, *word, NULL));
    }
  }
}
