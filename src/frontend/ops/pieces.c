// Joining tensors, and taking them apart. The number of pieces is always known at compile time.
#include <assert.h>
#include <inttypes.h>
#include <math.h>

#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"

// Each element of a concatenation chooses among its pieces. That costs too much with more than these.
enum { MOST_CHOSEN = 24, MOST_UNKNOWN_EDGES = 8, SHORTEST_WRITTEN = 256 };

static int piece_count(Context *c, int64_t count) {
  if (count > MAX_PIECES) fail(c, "%" PRId64 " pieces are too many; the limit is %d", count, MAX_PIECES);
  return (int)count;
}

static const Value *joined(Context *c, const Shape *shape, Expr *body, ValueList pieces) {
  EACH(piece, pieces) {
    if ((*piece)->kind != VALUE_TENSOR || (*piece)->storage == NO_STORAGE ||
        (*piece)->storage != pieces.items[0]->storage)
      return within_range_of(c, make_map(c, shape, body), pieces.count, pieces.items);
  }
  assert(body);
  Type storage = pieces.items[0]->storage;
  return make_stored_map(c, shape, body, type_computed_as(storage) == body->type ? storage : NO_STORAGE);
}

static Type joined_type(Context *c, ValueList pieces) {
  if (!piece_count(c, pieces.count)) fail(c, "there are no tensors to join");
  spend(c, 8 * pieces.count);
  Type type = common_type(c, pieces.count, pieces.items);
  EACH(piece, pieces) if ((*piece)->kind == VALUE_TENSOR) return type;
  return default_type(type);
}

const Value *stacked(Context *c, ValueList pieces, int dimension) {
  Type type = joined_type(c, pieces);
  Shape first = shape_of(pieces.items[0]);
  EACH(piece, pieces) {
    Shape own = shape_of(*piece);
    require_same_shape(c, &own, &first, -1, "a piece to stack");
  }
  Shape shape = with_item_inserted(c, first, dimension, expr_index(c->pool, pieces.count));
  Shape axes = axes_of(c, shape.rank), index = without_item(axes, dimension);
  Expr *body = element_as(c, pieces.items[pieces.count - 1], &index, type);
  for (int i = pieces.count - 2; i >= 0; i--)
    body = choose(fold_with_int(OP_LT, axes.at[dimension], i + 1), element_as(c, pieces.items[i], &index, type), body);
  return joined(c, &shape, body, pieces);
}

// Where each piece starts, then where the last ends. Equal pieces give multiples, which later reshapes can factor.
static Expr **piece_offsets(Context *c, ValueList pieces, int dimension) {
  Expr **offsets = NEW_ARRAY(c->arena, Expr *, pieces.count + 1), *first = pieces.items[0]->tensor->extents[dimension];
  offsets[0] = expr_index(c->pool, 0);
  bool all_equal = true;
  for (int i = 0; i < pieces.count; i++) {
    Expr *extent = pieces.items[i]->tensor->extents[dimension];
    all_equal &= extent == first;
    offsets[i + 1] = all_equal ? times(expr_index(c->pool, i + 1), first) : plus(offsets[i], extent);
  }
  return offsets;
}

const Value *concatenated(Context *c, ValueList pieces, Type type, int d) {
  Shape first = shape_of(pieces.items[0]), axes = axes_of(c, first.rank);
  EACH(piece, pieces) {
    Shape own = shape_of(*piece);
    require_same_shape(c, &own, &first, d, "a piece of 'cat'");
  }
  Expr **offsets = piece_offsets(c, pieces, d), *body = NULL;
  for (int i = pieces.count - 1; i >= 0; i--) {
    if (offsets[i] == offsets[i + 1] && (body || i)) continue;
    Shape index = with_item(axes, d, minus(axes.at[d], offsets[i]));
    Expr *own = element_as(c, pieces.items[i], &index, type);
    body = body ? choose(less(axes.at[d], offsets[i + 1]), own, body) : own;
  }
  Shape shape = with_item(first, d, offsets[pieces.count]);
  return joined(c, &shape, body, pieces);
}

// Whether the pieces are many, and each is worth a sweep of its own along memory.
static bool has_many_long_pieces(const Value *whole, int count, int d) {
  double elements = 1;
  for (int i = d; i < whole->tensor->rank; i++)
    elements *= expr_is_const(whole->tensor->extents[i]) ? (double)whole->tensor->extents[i]->integer : INFINITY;
  return count > MOST_CHOSEN && elements >= (double)count * SHORTEST_WRITTEN;
}

static int unknown_edges(ValueList pieces, int d) {
  int count = 0;
  for (int i = 0; i < pieces.count; i++) {
    const Expr *extent = pieces.items[i]->tensor->extents[d];
    count += !expr_is_const(extent) && (!i || extent != pieces.items[i - 1]->tensor->extents[d]);
  }
  return count;
}

// The same concatenation, as one write for each piece.
static const Value *piece_by_piece(Context *c, const Value *whole, ValueList pieces, int d) {
  bool can_choose = unknown_edges(pieces, d) <= MOST_UNKNOWN_EDGES;
  if (can_choose && !has_many_long_pieces(whole, pieces.count, d)) return whole;
  Shape shape = shape_of(whole), axes = axes_of(c, shape.rank);
  Expr **offsets = piece_offsets(c, pieces, d);
  for (int i = 1; i <= pieces.count && !can_choose; i++)
    offsets[i] = shape.at[d] = fold_unary(OP_ATOM, plus(offsets[i - 1], pieces.items[i - 1]->tensor->extents[d]));
  Tensor *tensor = make_map(c, &shape, convert(expr_bool(c->pool, false), type_of(whole)))->tensor;
  for (int i = 0; i < pieces.count; i++) {
    Shape own = with_item(shape, d, pieces.items[i]->tensor->extents[d]);
    Shape target = with_item(axes, d, plus(axes.at[d], offsets[i]));
    Update update = update_over(&own, &target, element_as(c, pieces.items[i], &axes, type_of(whole)));
    update.is_piece = true;
    Expr *body = can_choose && i + 1 == pieces.count ? whole->tensor->body : NULL;
    tensor = make_update(c, tensor_value(c, tensor, NO_STORAGE), update, body, whole)->tensor;
  }
  Value *written = arena_copy(c->arena, whole, sizeof *whole);
  written->tensor = tensor;
  return written;
}

static const Value *run_stack(Context *c, const Call *call) {
  ValueList pieces = as_sequence(c, call->args[0], "the first argument of 'stack'"), slices = {0};
  int rank = pieces.count ? shape_of(pieces.items[0]).rank : 0;
  int d = call->args[1] ? as_dimension(c, call->args[1], rank + 1) : 0;
  const Value *whole = stacked(c, pieces, d);
  if (!has_many_long_pieces(whole, pieces.count, d)) return whole;
  EACH(piece, pieces) append_value(c, &slices, unsqueezed(c, *piece, d));
  return piece_by_piece(c, whole, slices, d);
}

// PyTorch passes over an empty vector, whatever the rank of the other pieces.
static ValueList without_empty_vectors(Context *c, ValueList pieces) {
  bool has_matrix = false;
  EACH(piece, pieces) has_matrix |= shape_of(*piece).rank > 1;
  ValueList kept = {0};
  EACH(piece, pieces) {
    Shape shape = shape_of(*piece);
    if (has_matrix && shape.rank == 1)
      require(c, equals_int(shape.at[0], 0), "a piece of 'cat' has shape %s, whose rank is not that of the others",
              shape_text(c, &shape));
    else
      append_value(c, &kept, *piece);
  }
  assert(kept.count);
  return kept;
}

static const Value *run_cat(Context *c, const Call *call) {
  ValueList pieces = as_sequence(c, call->args[0], "the first argument of 'cat'");
  Type type = joined_type(c, pieces);
  pieces = without_empty_vectors(c, pieces);
  int rank = shape_of(pieces.items[0]).rank;
  if (!rank) fail(c, "'cat' needs tensors with at least one dimension; use 'stack'");
  int d = call->args[1] ? as_dimension(c, call->args[1], rank) : 0;
  return piece_by_piece(c, concatenated(c, pieces, type, d), pieces, d);
}

static int split_dimension(Context *c, const Value *input, const Value *dim) {
  if (!input->tensor->rank) fail(c, "a tensor without dimensions cannot be taken apart");
  return dim ? as_dimension(c, dim, input->tensor->rank) : 0;
}

static const Value *split_by_sizes(Context *c, const Value *input, int dimension, ValueList sizes) {
  piece_count(c, sizes.count);
  ValueList pieces = {0};
  Expr *start = expr_index(c->pool, 0), *extent = input->tensor->extents[dimension];
  EACH(item, sizes) {
    Expr *size = as_integer(c, *item, "a piece's size");
    require_nonnegative(c, size, "a piece's size");
    append_value(c, &pieces, narrowed(c, input, dimension, start, size));
    start = plus(start, size);
  }
  require(c, equal(start, extent), "the pieces' sizes add up to %s, which is not the extent %s", extent_text(c, start),
          extent_text(c, extent));
  return tuple_value(c, pieces);
}

typedef enum { ALL_FULL, LAST_SHORT, ANY_SHORT } Fullness;

static const Value *split_evenly(Context *c, const Value *input, int dimension, int count, Expr *size,
                                 Fullness fullness) {
  ValueList pieces = {0};
  for (int i = 0; i < count; i++) {
    Expr *start = times(expr_index(c->pool, i), size), *left = minus(input->tensor->extents[dimension], start);
    Expr *extent = fullness == LAST_SHORT && i == count - 1 ? left : size;
    if (fullness == ANY_SHORT && i) extent = least(fold_with_int(OP_MAX, left, 0), size);
    append_value(c, &pieces, narrowed(c, input, dimension, start, extent));
  }
  return tuple_value(c, pieces);
}

static const Value *run_split(Context *c, const Call *call) {
  const Value *input = input_of(c, call), *sizes = call->args[1];
  int d = split_dimension(c, input, call->args[2]);
  if (sizes->kind == VALUE_SEQUENCE) return split_by_sizes(c, input, d, sizes->items);
  Expr *extent = input->tensor->extents[d], *size = as_integer(c, sizes, "the size of a piece");
  require_nonnegative(c, size, "the size of a piece");
  Expr *ratio = extent == size ? expr_index(c->pool, 1) : visible_quotient(extent, size);
  if (ratio && expr_is_const(ratio) && ratio->integer > 0)
    return split_evenly(c, input, d, piece_count(c, ratio->integer), size, ALL_FULL);

  require(c, at_least_int(size, 1), "the size of a piece must be positive");
  Expr *count = fold_with_int(OP_MAX, stepped_count(extent, size), 1);
  if (!expr_is_const(count) && !call->wanted_pieces)
    fail(c,
         "the number of pieces of %s in %s is not constant; unpack them into names, give a list of sizes, or use "
         "'chunk'",
         extent_text(c, size), extent_text(c, extent));
  int pieces = piece_count(c, expr_is_const(count) ? count->integer : call->wanted_pieces);
  Expr *fits = at_most(extent, fold_with_int(OP_MUL, size, pieces));
  if (pieces > 1) fits = both(less(fold_with_int(OP_MUL, size, pieces - 1), extent), fits);
  require(c, fits, "the extent %s does not split into %d pieces of %s", extent_text(c, extent), pieces,
          extent_text(c, size));
  return split_evenly(c, input, d, pieces, size, LAST_SHORT);
}

static const Value *run_chunk(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  int64_t count = as_constant_integer(c, call->args[1], "the number of chunks");
  if (count < 1) fail(c, "the number of chunks must be positive");
  int d = split_dimension(c, input, call->args[2]), pieces = piece_count(c, count);
  Expr *extent = input->tensor->extents[d], *divisor = expr_index(c->pool, count),
       *size = visible_quotient(extent, divisor);
  if (size) return split_evenly(c, input, d, pieces, size, ALL_FULL);
  guess(c, equals_int(modulo(extent, divisor), 0));
  size = stepped_count(extent, divisor);
  // PyTorch leaves out the empty pieces. That matters only to a program that does not name the ones it takes.
  Value chunks = *split_evenly(c, input, d, pieces, size, ANY_SHORT);
  if (expr_is_const(extent))
    chunks.surplus = extent->integer ? pieces - (int)stepped_count(extent, size)->integer : 0;
  else
    chunks.is_complete = either(equals_int(extent, 0), less(fold_with_int(OP_MUL, size, pieces - 1), extent));
  return value_new(c, chunks);
}

ValueList unbound(Context *c, const Value *input, int dimension, int wanted_pieces) {
  split_dimension(c, input, NULL);
  Expr *extent = input->tensor->extents[dimension];
  if (!expr_is_const(extent) && !wanted_pieces)
    fail(c, "the number of pieces, %s, is known only at launch; unpack them into names", extent_text(c, extent));
  int count = piece_count(c, expr_is_const(extent) ? extent->integer : wanted_pieces);
  require(c, equals_int(extent, count), "cannot unpack the extent %s into %d names", extent_text(c, extent), count);
  Shape shape = without_item(shape_of(input), dimension);
  ValueList pieces = {0};
  for (int i = 0; i < count; i++) {
    Shape index = with_item_inserted(c, axes_of(c, shape.rank), dimension, expr_index(c->pool, i));
    append_value(c, &pieces, make_view(c, input, &shape, &index));
  }
  return pieces;
}

static const Value *run_unbind(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  return tuple_value(c, unbound(c, input, split_dimension(c, input, call->args[1]), call->wanted_pieces));
}

const Builtin piece_builtins[] = {
    {"cat", "tensors dim?", run_cat, 0, COMPUTES},
    {"concat", "tensors dim?", run_cat, 0, COMPUTES},
    {"concatenate", "tensors dim?", run_cat, 0, COMPUTES},
    {"stack", "tensors dim?", run_stack, 0, COMPUTES},
    {"split", "input split_size dim?", run_split, 0, ALIASES},
    {"chunk", "input chunks dim?", run_chunk, 0, ALIASES},
    {"unbind", "input dim?", run_unbind, 0, ALIASES},
    {0},
};
