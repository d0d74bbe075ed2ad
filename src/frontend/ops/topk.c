// `sort` and `topk`. Each is a TENSOR_SORT, except that a few results of a short row are as many reductions. Those each
// find the next largest, and so share a kernel with the reductions around them, as an expert router's do.
#include <math.h>

#include "frontend/ops/builtin.h"
#include "ir/evaluate.h"
#include "ir/task.h"

enum { LONG_ROW = 8192, MOST_ROUNDS = 16 };

typedef struct {
  int k, dimension;
  int spare_bits; // the lowest ones, which are 0 in every ordinal
} Search;

// Stacked along the dimension.
typedef struct {
  const Value *ordinals, *positions;
  const Value *signs; // NULL, or 1 where the sign bit is set. It is right at least for the zeros.
} Winners;

static Expr *lowest_of(Context *c, Type type) {
  return type_is_float(type) ? expr_real(c->pool, type, -INFINITY) : expr_integer(c->pool, type, type_lowest(type));
}

static Expr *magnitude_of(Context *c, Expr *bits) {
  return fold_binary(OP_BIT_AND, bits, expr_integer(c->pool, bits->type, type_highest(bits->type)));
}

// An integer that is ordered as `x` is. All NaNs are equal and the largest, and the two zeros are equal.
static Expr *ordinal_of(Context *c, Expr *x, int spare_bits) {
  if (!type_is_float(x->type)) return x;
  Expr *bits = expr_bits(OP_TO_BITS, x, x->type);
  // The least NaN whose spare bits are 0.
  int64_t of_nan = x->type == TYPE_F64 ? INT64_C(0x7ff0000000000001) : 0x7f800000 + (1 << spare_bits);
  Expr *magnitude = fold_with_int(OP_MIN, magnitude_of(c, bits), of_nan);
  return choose(less(x, expr_real(c->pool, x->type, 0)), minus(lowest_of(c, bits->type), bits), magnitude);
}

static int spare_bits_of(Type storage) {
  return storage == TYPE_F16 ? 13 : storage == TYPE_BF16 || storage == TYPE_F8E4M3 || storage == TYPE_F8E5M2 ? 16 : 0;
}

static Expr *sign_bit_of(Expr *x) {
  Expr *bits = expr_bits(OP_TO_BITS, x, x->type);
  return fold_with_int(OP_BIT_AND, fold_with_int(OP_SHIFT_RIGHT, bits, 8 * type_bytes(bits->type) - 1), 1);
}

static Expr *each_element(Context *c, const Value *value) {
  Shape axes = axes_of(c, value->tensor->rank);
  return element(c, value, &axes);
}

static const Value *map_like(Context *c, const Value *like, Expr *body) {
  Shape shape = shape_of(like);
  return make_map(c, &shape, body);
}

static Expr *add_result(Context *c, ValueList *results, const Value *result) {
  result->tensor->cut = CUT_RARELY;
  append_value(c, results, result);
  return each_element(c, result);
}

static const Value *all_results(Context *c, const Search *search, ValueList results) {
  const Value *all = stacked(c, results, search->dimension);
  all->tensor->cut = CUT_FIRST;
  return all;
}

// Each round counts only what comes after the winner of the round before.
static Winners find_by_comparing(Context *c, const Search *search, const Value *ordinals) {
  Shape kept = without_item(shape_of(ordinals), search->dimension), axes = axes_of(c, kept.rank);
  ValueList values = {0}, positions = {0};
  for (Expr *winner = NULL, *place = NULL; values.count < search->k;) {
    Tensor *round = make_reduction(c, COMBINE_ARGMAX, ordinals, 1U << search->dimension, type_of(ordinals));
    if (winner) {
      Expr *is_later = less(convert(place, TYPE_INDEX), expr_axis(c->pool, kept.rank));
      round->counts_if = either(less(round->body, winner), both(equal(round->body, winner), is_later));
    }
    winner = add_result(c, &values, make_map(c, &kept, expr_read(c->pool, round, 0, axes.at)));
    place = add_result(c, &positions, make_map(c, &kept, expr_read(c->pool, round, 1, axes.at)));
  }
  const Value *best = all_results(c, search, values);
  return (Winners){best, all_results(c, search, positions), NULL};
}

// No two keys are equal. With the last winner wrapped round to the lowest integer, the next is a plain maximum.
static const Value *largest_keys(Context *c, const Search *search, const Value *keys) {
  Shape kept = without_item(shape_of(keys), search->dimension), axes = axes_of(c, kept.rank);
  Type type = type_of(keys);
  ValueList winners = {0};
  for (Expr *shift = expr_integer(c->pool, type, 0); winners.count < search->k;) {
    Tensor *round = make_reduction(c, COMBINE_MAX, keys, 1U << search->dimension, type);
    round->body = plus(round->body, shift);
    const Value *winner = make_map(c, &kept, minus(expr_read(c->pool, round, 0, axes.at), shift));
    shift = minus(lowest_of(c, type), add_result(c, &winners, winner));
  }
  return all_results(c, search, winners);
}

// A key is an ordinal above its position, which is counted down so that the first of equals wins. Last comes a float's
// sign, which its ordinal lacks if it is 0.
static Winners find_by_keys(Context *c, const Search *search, const Value *ordinals, Expr *sign, int64_t longest) {
  bool is_wide = longest << (sign != NULL) > 1 << search->spare_bits;
  Type type = is_wide ? TYPE_I64 : TYPE_I32;
  int shift = is_wide ? 32 : 0, sign_bits = sign || is_wide;
  Expr *last = expr_integer(c->pool, type, (INT64_C(1) << (is_wide ? 32 : search->spare_bits)) - 1);
  Expr *high = fold_with_int(OP_SHIFT_LEFT, convert(each_element(c, ordinals), type), shift);
  Expr *place = convert(fold_with_int(OP_MUL, expr_axis(c->pool, search->dimension), 1 << sign_bits), TYPE_I32);
  if (sign) place = fold_binary(OP_BIT_OR, place, sign);
  Expr *low = is_wide ? convert(fold_unary(OP_BIT_NOT, place), TYPE_U32) : fold_binary(OP_BIT_XOR, place, last);
  Expr *key = expr_binary(OP_BIT_OR, high, low);
  const Value *winners =
      largest_keys(c, search, map_like(c, ordinals, is_wide ? expr_marked(key, MARK_RANKING_KEY) : key));
  key = each_element(c, winners);
  Expr *ordinal =
      is_wide ? fold_with_int(OP_SHIFT_RIGHT, key, shift) : fold_binary(OP_BIT_AND, key, fold_unary(OP_BIT_NOT, last));
  place = fold_binary(OP_BIT_AND, fold_unary(OP_BIT_NOT, key), last);
  Winners found = {.ordinals = map_like(c, winners, convert(ordinal, TYPE_I32))};
  // A later sort of the positions takes fewer passes for knowing that they are narrow.
  found.positions =
      map_like(c, winners, convert(convert(fold_with_int(OP_SHIFT_RIGHT, place, sign_bits), TYPE_I32), TYPE_I64));
  if (sign) found.signs = map_like(c, winners, convert(fold_with_int(OP_BIT_AND, place, 1), TYPE_I32));
  return found;
}

// Reverses the order of ordinals. Those of floats are negated, which leaves their spare bits 0.
static Expr *reversed(Expr *ordinal, Type type) {
  return fold_unary(type_is_float(type) ? OP_NEG : OP_BIT_NOT, ordinal);
}

// Where the keys have no room for a zero's sign, the element is read again.
static Expr *zero_at_winner(Context *c, const Value *input, const Search *search, const Winners *winners) {
  if (winners->signs)
    return expr_bits(OP_FROM_BITS, fold_with_int(OP_SHIFT_LEFT, each_element(c, winners->signs), 31), TYPE_F32);
  Shape index = axes_of(c, input->tensor->rank);
  index.at[search->dimension] = convert(each_element(c, winners->positions), TYPE_INDEX);
  return element(c, input, &index);
}

// The row is at most `longest` long.
static const Value *topk_in_rounds(Context *c, const Value *input, Search search, bool is_largest, int64_t longest) {
  Type type = type_of(input);
  Expr *x = convert(each_element(c, input), type == TYPE_BOOL ? TYPE_I32 : type);
  Expr *ordinal = ordinal_of(c, x, search.spare_bits);
  const Value *ordinals = map_like(c, input, is_largest ? ordinal : reversed(ordinal, type));
  Winners winners = ordinal->type != TYPE_I32 || longest > INT32_MAX / 2
                        ? find_by_comparing(c, &search, ordinals)
                        : find_by_keys(c, &search, ordinals, type_is_float(type) ? sign_bit_of(x) : NULL, longest);
  Expr *value = each_element(c, winners.ordinals);
  if (!is_largest) value = reversed(value, type);
  if (type_is_float(type)) {
    Expr *bits = choose(negative(value), minus(lowest_of(c, value->type), value), value);
    value =
        choose(equals_int(value, 0), zero_at_winner(c, input, &search, &winners), expr_bits(OP_FROM_BITS, bits, type));
  }
  Shape shape = shape_of(winners.ordinals);
  return pair_value(c, make_stored_map(c, &shape, convert(value, type), input->storage), winners.positions, true);
}

// The first `count` values of each sorted row, and their positions.
static const Value *sorted(Context *c, const Value *input, int dimension, Expr *count, bool falls) {
  Shape shape = shape_of(input), axes = axes_of(c, shape.rank), rows = without_item(shape, dimension);
  Expr *length = shape.at[dimension];
  int bits = expr_is_const(count) && count->integer <= MOST_SELECTED ? SELECTED_ROW_BITS : SORTED_ROW_BITS;
  require(c, fold_with_int(OP_LE, length, INT64_C(1) << bits), "a row to sort may have up to 2**%d elements", bits);
  Shape source = with_item_inserted(c, axes_of(c, rows.rank), dimension, expr_axis(c->pool, shape.rank));
  append_dimension(c, &rows, count);
  Tensor *sort = tensor_new(c, TENSOR_SORT, type_of(input) == TYPE_BOOL ? TYPE_I32 : type_of(input), &rows);
  sort->combiner = falls ? COMBINE_ARGMAX : COMBINE_ARGMIN;
  sort->extents[sort->rank + sort->inner_rank++] = length;
  sort->body = convert(element(c, input, &source), type_of(input) == TYPE_BOOL ? TYPE_U8 : type_of(input));

  Shape index = without_item(axes, dimension);
  append_dimension(c, &index, axes.at[dimension]);
  shape.at[dimension] = count;
  Expr *value = convert(expr_read(c->pool, sort, 0, index.at), type_of(input));
  const Value *values = make_stored_map(c, &shape, value, input->storage);
  return pair_value(c, values, make_stored_map(c, &shape, expr_read(c->pool, sort, 1, index.at), TYPE_I64), true);
}

// The result where a row has one element or none is wanted.
static const Value *already_in_order(Context *c, const Value *input, const Shape *shape) {
  Shape axes = axes_of(c, shape->rank);
  const Value *values = make_stored_map(c, shape, element(c, input, &axes), input->storage);
  return pair_value(c, values, make_stored_map(c, shape, expr_integer(c->pool, TYPE_I64, 0), TYPE_I64), true);
}

static const Value *run_topk(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  Expr *k = as_integer(c, call->args[1], "the 'k' of 'topk'");
  Shape shape = shape_of(input);
  int dimension = as_dimension(c, call->args[2] ? call->args[2] : integer_value(c, -1), shape.rank);
  bool is_largest = as_flag(c, call->args[3], true, "largest");
  as_flag(c, call->args[4], true, "sorted");
  Expr *length = shape.rank ? shape.at[dimension] : expr_index(c->pool, 1);
  require_nonnegative(c, k, "the 'k' of 'topk'");
  require(c, at_most(k, length), "'topk' needs %s elements, which is more than the extent %s", extent_text(c, k),
          extent_text(c, length));
  if (!shape.rank) return already_in_order(c, input, &shape);
  shape.at[dimension] = k;
  if (expr_is(k, 0)) return already_in_order(c, input, &shape);

  Expr *bound = evaluate(length, &c->binds);
  // With a few results, a row of unknown length is taken to be one of experts.
  bool is_short = !bound || bound->integer < LONG_ROW;
  if (!expr_is_const(k) || k->integer > (is_short ? MOST_ROUNDS : 2)) return sorted(c, input, dimension, k, is_largest);
  Search search = {(int)k->integer, dimension, spare_bits_of(stored_type(input))};
  return topk_in_rounds(c, input, search, is_largest, bound ? bound->integer : INT64_MAX);
}

static const Value *run_sort(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  Shape shape = shape_of(input);
  int dimension = as_dimension(c, call->args[1] ? call->args[1] : integer_value(c, -1), shape.rank);
  bool falls = as_flag(c, call->args[2], false, "descending");
  as_flag(c, call->args[3], true, "stable");
  if (!shape.rank || expr_is(shape.at[dimension], 1)) return already_in_order(c, input, &shape);
  return sorted(c, input, dimension, shape.at[dimension], falls);
}

const Builtin topk_builtins[] = {
    {"topk", "input k dim? largest? sorted?", run_topk, 0, COMPUTES},
    {"sort", "input dim? descending? * stable?", run_sort, 0, COMPUTES},
    {0},
};
