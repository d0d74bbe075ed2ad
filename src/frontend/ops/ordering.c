// Operations that follow the order of values.
#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"

enum { SEARCH_BITS = 32 };

typedef struct {
  const Value *sorted, *queries;
  const Value *sorter; // NULL, or the positions that put `sorted` in order
  Shape shape;         // of the queries, and of the result
  Expr *length;
  Type type;
  bool is_right;
} Search;

// Whether the query goes after the sorted element at `position`. NaN sorts last, and as a query goes after all.
static Expr *goes_after(Context *c, const Search *search, Expr *position) {
  Shape axes = axes_of(c, search->shape.rank), index = axes_of(c, search->sorted->tensor->rank);
  index.at[index.rank - 1] = position;
  if (search->sorter) index.at[index.rank - 1] = element_as(c, search->sorter, &index, TYPE_INDEX);
  Expr *boundary = element_as(c, search->sorted, &index, search->type);
  Expr *query = element_as(c, search->queries, &axes, search->type);
  Expr *is_after = search->is_right ? at_most(boundary, query) : less(boundary, query);
  return type_is_float(search->type) ? either(is_after, fold_unary(OP_IS_NAN, query)) : is_after;
}

// With one query per row, counting reads the row once and fuses with whatever made it.
static const Value *search_by_counting(Context *c, const Search *search) {
  Tensor *count = tensor_new(c, TENSOR_REDUCE, TYPE_I64, &search->shape);
  count->combiner = COMBINE_SUM;
  count->inner_rank = 1;
  count->extents[count->rank] = search->length;
  count->body = convert(goes_after(c, search, expr_axis(c->pool, count->rank)), TYPE_I64);
  return tensor_value(c, count, NO_STORAGE);
}

// Builds the answer bit by bit, from the highest.
static const Value *search_by_halving(Context *c, const Search *search) {
  int bits = SEARCH_BITS;
  if (expr_is_const(search->length))
    bits = search->length->integer ? 64 - __builtin_clzll((uint64_t)search->length->integer) : 0;
  else
    require(c, fold_with_int(OP_LT, search->length, INT64_C(1) << bits), "'searchsorted' takes rows shorter than 2**%d",
            bits);
  Shape axes = axes_of(c, search->shape.rank);
  Expr *found = expr_integer(c->pool, TYPE_I64, 0);
  const Value *result = make_map(c, &search->shape, found);
  while (bits--) {
    Expr *further = offset_by(found, INT64_C(1) << bits), *probe = offset_by(convert(further, TYPE_INDEX), -1);
    Expr *advances = both(less(probe, search->length), goes_after(c, search, probe));
    result = make_map(c, &search->shape, choose(advances, further, found));
    found = element(c, result, &axes);
  }
  return result;
}

static const Value *run_searchsorted(Context *c, const Call *call) {
  Search search = {.sorted = input_of(c, call), .queries = as_operand(c, call->args[1], "the values to search for")};
  search.queries = as_compared_with(c, search.queries, search.sorted);
  Shape sorted = shape_of(search.sorted);
  if (!sorted.rank) fail(c, "'searchsorted' needs a sorted tensor with at least one dimension");
  search.shape = shape_of(search.queries);
  search.length = sorted.at[sorted.rank - 1];
  search.type = common_type(c, 2, (const Value *[]){search.sorted, search.queries});
  if (search.type == TYPE_BOOL) search.type = TYPE_I32;
  bool side_is_right = as_choice(c, call->args[4], "side", (const char *[]){"left", "right", NULL});
  search.is_right = as_flag(c, call->args[3], false, "right") || side_is_right;
  if (call->args[4] && search.is_right != side_is_right) fail(c, "side=\"left\" contradicts right=True");
  if (call->args[5]) {
    search.sorter = as_index_tensor(c, call->args[5]);
    Shape given = shape_of(search.sorter);
    require_same_shape(c, &given, &sorted, -1, "the sorter");
  }
  if (sorted.rank > 1) require_same_shape(c, &search.shape, &sorted, sorted.rank - 1, "the tensor of values");

  Expr *queries_per_row = sorted.rank > 1 ? search.shape.at[sorted.rank - 1] : element_count(c, &search.shape);
  const Value *result = expr_is(queries_per_row, 1) ? search_by_counting(c, &search) : search_by_halving(c, &search);
  return as_flag(c, call->args[2], false, "out_int32") ? converted(c, result, TYPE_I32) : result;
}

const Builtin ordering_builtins[] = {
    {"searchsorted", "sorted_sequence input * out_int32? right? side? sorter?", run_searchsorted, 0, COMPUTES},
    {0},
};
