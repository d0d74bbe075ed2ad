// `topk`, as k reductions that each find the next largest. A long row is first narrowed to its k best stretches.
#include <inttypes.h>
#include <math.h>

#include "frontend/ops/builtin.h"
#include "ir/evaluate.h"

enum {
  LONG_ROW = 8192,
  MOST_EXPERTS = 16, // with a larger k, a row of unknown length is taken to be a vocabulary
  USUAL_STRETCH = 64,
  MOST_ROUNDS = 63, // of which a thread can hold the results; more go in batches, a launch each
  BATCH = 32,
};

typedef struct {
  int k, dimension;
  int spare_bits; // the lowest ones, which are 0 in every ordinal
} Search;

// Stacked along the dimension.
typedef struct {
  const Value *ordinals, *positions;
} Winners;

// Of the rounds so far.
typedef struct {
  ValueList batches, latest;
  int count;
} Results;

static Expr *lowest_of(Context *c, Type type) {
  return type_is_float(type) ? expr_real(c->pool, type, -INFINITY) : expr_integer(c->pool, type, type_lowest(type));
}

// Turns sign and magnitude into two's complement, and back.
static Expr *flip_negatives(Context *c, Expr *bits) {
  return choose(negative(bits), minus(lowest_of(c, bits->type), bits), bits);
}

// An integer that is ordered as `x` is. NaN is the largest, and the two zeros are equal.
static Expr *ordinal_of(Context *c, Expr *x) {
  if (!type_is_float(x->type)) return x;
  Expr *bits = expr_bits(OP_TO_BITS, x, x->type);
  Expr *of_nan = expr_integer(c->pool, bits->type, INT64_C(0x7fff) << (8 * type_bytes(bits->type) - 16));
  return choose(expr_unary(OP_IS_NAN, x), of_nan, flip_negatives(c, bits));
}

static int spare_bits_of(Type storage) {
  return storage == TYPE_F16 ? 13 : storage == TYPE_BF16 || storage == TYPE_F8E4M3 || storage == TYPE_F8E5M2 ? 16 : 0;
}

static Expr *each_element(Context *c, const Value *value) {
  Shape axes = axes_of(c, value->tensor->rank);
  return element(c, value, &axes);
}

static const Value *map_like(Context *c, const Value *like, Expr *body) {
  Shape shape = shape_of(like);
  return make_map(c, &shape, body);
}

// Gives the result as the next round should read it: from memory, if it ends a batch.
static Expr *add_result(Context *c, const Search *search, Results *results, const Value *result) {
  result->tensor->cut = CUT_RARELY;
  append_value(c, &results->latest, result);
  if (++results->count < search->k && (search->k <= MOST_ROUNDS || results->latest.count < BATCH))
    return each_element(c, result);
  const Value *batch = stacked(c, results->latest, search->dimension);
  batch->tensor->cut = search->k <= MOST_ROUNDS ? CUT_FIRST : CUT_ALWAYS;
  append_value(c, &results->batches, batch);
  Expr *last = expr_index(c->pool, results->latest.count - 1);
  Shape index = with_item_inserted(c, axes_of(c, result->tensor->rank), search->dimension, last);
  results->latest = (ValueList){0};
  return element(c, batch, &index);
}

static const Value *all_results(Context *c, const Search *search, const Results *results) {
  const Value *first = results->batches.items[0];
  return results->batches.count == 1 ? first : concatenated(c, results->batches, type_of(first), search->dimension);
}

// Each round counts only what comes after the winner of the round before.
static Winners find_by_comparing(Context *c, const Search *search, const Value *ordinals) {
  Shape kept = without_item(shape_of(ordinals), search->dimension), axes = axes_of(c, kept.rank);
  Results values = {0}, positions = {0};
  for (Expr *winner = NULL, *place = NULL; values.count < search->k;) {
    Tensor *round = make_reduction(c, COMBINE_ARGMAX, ordinals, 1U << search->dimension, type_of(ordinals));
    if (winner) {
      Expr *is_later = less(convert(place, TYPE_INDEX), expr_axis(c->pool, kept.rank));
      round->counts_if = either(less(round->body, winner), both(equal(round->body, winner), is_later));
    }
    winner = add_result(c, search, &values, make_map(c, &kept, expr_read(c->pool, round, 0, axes.at)));
    place = add_result(c, search, &positions, make_map(c, &kept, expr_read(c->pool, round, 1, axes.at)));
  }
  const Value *best = all_results(c, search, &values);
  return (Winners){best, all_results(c, search, &positions)};
}

// No two keys are equal. With the last winner wrapped round to the lowest integer, the next is a plain maximum.
static const Value *largest_keys(Context *c, const Search *search, const Value *keys) {
  Shape kept = without_item(shape_of(keys), search->dimension), axes = axes_of(c, kept.rank);
  Type type = type_of(keys);
  Results winners = {0};
  for (Expr *shift = expr_integer(c->pool, type, 0); winners.count < search->k;) {
    Tensor *round = make_reduction(c, COMBINE_MAX, keys, 1U << search->dimension, type);
    round->body = plus(round->body, shift);
    const Value *winner = make_map(c, &kept, minus(expr_read(c->pool, round, 0, axes.at), shift));
    shift = minus(lowest_of(c, type), add_result(c, search, &winners, winner));
  }
  return all_results(c, search, &winners);
}

// A key is an ordinal above its position, which is counted down so that the first of equals wins.
static Winners find_by_keys(Context *c, const Search *search, const Value *ordinals, bool is_wide) {
  Type type = is_wide ? TYPE_I64 : TYPE_I32;
  int shift = is_wide ? 32 : 0;
  Expr *last = expr_integer(c->pool, type, (INT64_C(1) << (is_wide ? 32 : search->spare_bits)) - 1);
  Expr *high = fold_with_int(OP_SHIFT_LEFT, convert(each_element(c, ordinals), type), shift);
  Expr *low = minus(last, convert(expr_axis(c->pool, search->dimension), type));
  const Value *winners = largest_keys(c, search, map_like(c, ordinals, fold_binary(OP_BIT_OR, high, low)));
  Expr *key = each_element(c, winners), *countdown = fold_binary(OP_BIT_AND, key, last);
  const Value *best =
      map_like(c, winners, convert(fold_with_int(OP_SHIFT_RIGHT, minus(key, countdown), shift), TYPE_I32));
  return (Winners){best, map_like(c, winners, convert(minus(last, countdown), TYPE_I64))};
}

// The row is at most `longest` long.
static Winners find_directly(Context *c, const Search *search, const Value *input, int64_t longest) {
  const Value *ordinals = map_like(c, input, ordinal_of(c, each_element(c, input)));
  if (type_of(ordinals) != TYPE_I32 || longest > INT64_C(1) << 32) return find_by_comparing(c, search, ordinals);
  return find_by_keys(c, search, ordinals, longest > 1 << search->spare_bits);
}

// A reduction that has the shape `kept`, over one more axis. The caller gives it a body.
static Tensor *new_reduction(Context *c, Combiner combiner, Type type, const Shape *kept, int64_t extent) {
  Tensor *tensor = tensor_new(c, TENSOR_REDUCE, type, kept);
  tensor->combiner = combiner;
  tensor->extents[tensor->rank + tensor->inner_rank++] = expr_index(c->pool, extent);
  return tensor;
}

static Expr *element_along(Context *c, const Value *value, int dimension, Expr *position) {
  Shape index = with_item(axes_of(c, value->tensor->rank), dimension, position);
  return element(c, value, &index);
}

// Sorts k distinct integers by counting the smaller ones.
static const Value *in_rising_order(Context *c, const Search *search, const Value *numbers) {
  Shape shape = shape_of(numbers);
  Expr *other = expr_axis(c->pool, shape.rank), *number = element_along(c, numbers, search->dimension, other);
  Tensor *rank = new_reduction(c, COMBINE_SUM, TYPE_I64, &shape, search->k);
  rank->body = convert(less(number, each_element(c, numbers)), TYPE_I64);
  Expr *its_rank = element_along(c, tensor_value(c, rank, NO_STORAGE), search->dimension, other);
  Tensor *sorted = new_reduction(c, COMBINE_SUM, TYPE_I64, &shape, search->k);
  sorted->body = number;
  sorted->counts_if = equal(its_rank, convert(expr_axis(c->pool, search->dimension), TYPE_I64));
  rank->cut = sorted->cut = CUT_ALWAYS;
  return tensor_value(c, sorted, NO_STORAGE);
}

// Where in the row an element of the chosen stretches lies.
static Expr *place_in_row(Context *c, const Search *search, const Value *chosen, Expr *candidate, int stretch) {
  Expr *number = element_along(c, chosen, search->dimension, fold_with_int(OP_FLOOR_DIV, candidate, stretch));
  return plus(fold_with_int(OP_MUL, convert(number, TYPE_INDEX), stretch), fold_with_int(OP_MOD, candidate, stretch));
}

// The k largest lie in the k stretches whose maxima are largest, so the row is read once and those again.
static Winners find_in_stretches(Context *c, const Search *search, const Value *input, int stretch, int64_t stretches) {
  Shape shape = shape_of(input);
  Expr *length = shape.at[search->dimension], *axis = expr_axis(c->pool, search->dimension);
  Expr *count = fold_with_int(OP_FLOOR_DIV, offset_by(length, stretch - 1), stretch);
  shape.at[search->dimension] = fold_with_int(OP_MAX, count, search->k);
  Tensor *peaks = new_reduction(c, COMBINE_MAX, type_of(input), &shape, stretch);
  Expr *place = plus(fold_with_int(OP_MUL, axis, stretch), expr_axis(c->pool, shape.rank));
  peaks->body = element_along(c, input, search->dimension, place);
  peaks->counts_if = less(place, length);
  peaks->cut = CUT_ALWAYS;
  const Value *best = find_directly(c, search, tensor_value(c, peaks, NO_STORAGE), stretches).positions;
  best->tensor->cut = CUT_ALWAYS;
  const Value *chosen = in_rising_order(c, search, best);

  shape.at[search->dimension] = expr_index(c->pool, (int64_t)search->k * stretch);
  place = place_in_row(c, search, chosen, axis, stretch);
  Expr *candidate = element_along(c, input, search->dimension, place);
  const Value *candidates = make_map(c, &shape, choose(less(place, length), candidate, lowest_of(c, type_of(input))));
  Winners winners = find_directly(c, search, candidates, (int64_t)search->k * stretch);
  place = place_in_row(c, search, chosen, convert(each_element(c, winners.positions), TYPE_INDEX), stretch);
  winners.positions = map_like(c, winners.positions, convert(place, TYPE_I64));
  return winners;
}

static Winners find_largest(Context *c, const Search *search, const Value *input) {
  Expr *extent = shape_of(input).at[search->dimension], *bound = evaluate(extent, &c->binds);
  if (!bound) {
    if (search->k <= MOST_EXPERTS) return find_directly(c, search, input, INT64_MAX);
    require(c, fold_with_int(OP_LE, extent, (int64_t)USUAL_STRETCH << 32), "'topk' takes rows of up to 2**38 elements");
    return find_in_stretches(c, search, input, USUAL_STRETCH, INT64_C(1) << 32);
  }
  int64_t length = bound->integer;
  if (length < LONG_ROW || search->k < 3 || length < 2LL * USUAL_STRETCH * search->k)
    return find_directly(c, search, input, length);
  // Both searches are then about as long.
  int stretch = USUAL_STRETCH / 2;
  while (stretch < LONG_ROW && 2LL * stretch * stretch * search->k < length) stretch *= 2;
  return find_in_stretches(c, search, input, stretch, length / stretch + 1);
}

// Reverses the order of ordinals. Those of floats are negated, which leaves their spare bits 0.
static Expr *reversed(Expr *ordinal, Type type) {
  return fold_unary(type_is_float(type) ? OP_NEG : OP_BIT_NOT, ordinal);
}

static const Value *empty_topk(Context *c, const Value *input, int dimension) {
  Shape shape = with_item(shape_of(input), dimension, expr_index(c->pool, 0));
  const Value *values = make_map(c, &shape, expr_integer(c->pool, type_of(input), 0));
  return pair_value(c, values, make_map(c, &shape, expr_integer(c->pool, TYPE_I64, 0)), true);
}

static const Value *run_topk(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  if (!input->tensor->rank) fail(c, "'topk' needs a tensor with at least one dimension");
  int64_t k = as_constant_integer(c, call->args[1], "the 'k' of 'topk'");
  if (k < 0 || k > MAX_PIECES) fail(c, "the 'k' of 'topk' must be from 0 to %d", MAX_PIECES);
  Shape shape = shape_of(input);
  int dimension = call->args[2] ? as_dimension(c, call->args[2], shape.rank) : shape.rank - 1;
  bool is_largest = as_flag(c, call->args[3], true, "largest");
  as_flag(c, call->args[4], true, "sorted");
  require(c, at_least_int(shape.at[dimension], k),
          "'topk' needs %" PRId64 " elements, which is more than the extent %s", k,
          extent_text(c, shape.at[dimension]));
  if (!k) return empty_topk(c, input, dimension);

  Type type = type_of(input);
  Expr *x = convert(each_element(c, input), type == TYPE_BOOL ? TYPE_I32 : type);
  Search search = {(int)k, dimension, spare_bits_of(stored_type(input))};
  Winners winners = find_largest(c, &search, map_like(c, input, is_largest ? x : reversed(ordinal_of(c, x), type)));
  Expr *ordinal = each_element(c, winners.ordinals);
  if (!is_largest) ordinal = reversed(ordinal, type);
  Expr *value =
      type_is_float(type) ? expr_bits(OP_FROM_BITS, flip_negatives(c, ordinal), type) : convert(ordinal, type);
  shape = shape_of(winners.ordinals);
  return pair_value(c, make_stored_map(c, &shape, value, input->storage), winners.positions, true);
}

const Builtin topk_builtins[] = {
    {"topk", "input k dim? largest? sorted?", run_topk, 0, COMPUTES},
    {0},
};
