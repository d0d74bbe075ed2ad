// `x[index]` and `x[index] = value`, with integers, slices, None, `...` and index tensors.
#include <string.h>

#include "frontend/aliases.h"
#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"

// The elements that an index picks from a tensor.
typedef struct {
  Shape shape;
  Shape source;   // the index into the tensor, over the axes of `shape`
  Expr *in_range; // of the data-dependent indices, or NULL when there are none
  Shape keys;     // those of them that have dimensions. With any, the selection is a copy and not a view.
  Shape key_extents;
  unsigned key_axes;
} Selection;

// The index tensors, which broadcast together to one block of the result's dimensions.
typedef struct {
  int count;
  Shape shape;
  bool are_adjacent; // the block then takes their place; otherwise it comes first
} Block;

static bool takes_dimension(const Value *item) { return item->kind != VALUE_NONE && item->kind != VALUE_ELLIPSIS; }

static bool is_mask(const Value *item) { return item->kind == VALUE_TENSOR && type_of(item) == TYPE_BOOL; }

// A list of integers indexes as a tensor of them does.
static const Value *checked_item(Context *c, const Value *item) {
  if (is_mask(item))
    fail(c, "a mask cannot select elements, because a shape cannot depend on data; use where or masked_fill");
  if (item->kind == VALUE_SEQUENCE) item = stacked(c, item->items, 0);
  if (item->kind == VALUE_TENSOR) return as_index_tensor(c, item);
  if (takes_dimension(item) && item->kind != VALUE_SLICE && !is_integer(item))
    fail_kind(c, item, "an index", "an integer, a slice, None, '...' or a tensor of integers");
  return item;
}

// The index's items, with `...`, written or implied, followed by a full slice for each dimension that it covers.
static ValueList expand_items(Context *c, const Value *index, const Shape *shape) {
  static const Value *no_bounds[3];
  static const Value full = {.kind = VALUE_SLICE, .items = {no_bounds, 3, 3}};
  ValueList given = index->is_list ? (ValueList){&index, 1, 1} : as_one_or_many(c, index), items = {0};
  for (int i = 0; index->is_list && i < index->items.count; i++)
    if (index->items.items[i]->kind == VALUE_TENSOR)
      fail(c, "PyTorch takes a list of tensors for a tuple of indices; write x[a, b], or x[stack([a, b])]");
  int taken = 0, ellipses = 0;
  EACH(item, given) {
    taken += takes_dimension(*item);
    ellipses += (*item)->kind == VALUE_ELLIPSIS;
  }
  if (ellipses > 1) fail(c, "an index may hold only one '...'");
  if (taken > shape->rank) fail(c, "too many indices: %d for the shape %s", taken, shape_text(c, shape));
  for (int i = 0; i <= given.count; i++) {
    if (i < given.count) append_value(c, &items, checked_item(c, given.items[i]));
    bool fills = i == given.count || given.items[i]->kind == VALUE_ELLIPSIS;
    for (; fills && taken < shape->rank; taken++) append_value(c, &items, &full);
  }
  return items;
}

// As in PyTorch, integers are applied first, so they do not part two index tensors.
static Block find_block(Context *c, ValueList items) {
  Block block = {.are_adjacent = true};
  bool has_gap = false;
  EACH(item, items) {
    if ((*item)->kind == VALUE_TENSOR) {
      Shape own = shape_of(*item);
      block.shape = broadcast_shapes(c, &block.shape, &own);
      block.are_adjacent &= !has_gap || !own.rank;
      block.count += own.rank > 0;
    } else {
      has_gap |= block.count && ((*item)->kind == VALUE_SLICE || (*item)->kind == VALUE_NONE);
    }
  }
  return block;
}

static Shape place_block(Context *c, Selection *selection, const Block *block) {
  Shape axes = {0};
  for (int d = 0; d < block->shape.rank; d++) {
    append_dimension(c, &axes, expr_axis(c->pool, selection->shape.rank));
    selection->key_axes |= 1U << selection->shape.rank;
    append_dimension(c, &selection->shape, block->shape.at[d]);
  }
  return axes;
}

static Expr *integer_index(Context *c, Expr *index, Expr *extent) {
  bool counts_up = is_nonnegative(c, index);
  Expr *from_start = less(index, extent), *from_end = at_most(fold_unary(OP_NEG, extent), index);
  require(c,
          counts_up              ? from_start
          : expr_is_const(index) ? from_end
                                 : both(from_end, from_start),
          "the index %s is out of range for the extent %s", extent_text(c, index), extent_text(c, extent));
  return counts_up ? index : choose(negative(index), plus(extent, index), index);
}

static Expr *data_index(Context *c, const Value *indices, const Block *block, const Shape *block_axes, Expr *extent) {
  Shape own = shape_of(indices), at = broadcast_index(c, &own, &block->shape, block_axes);
  Type storage = stored_type(indices);
  if (storage == TYPE_U8 || storage == TYPE_U16 || storage == TYPE_U32) return element_as(c, indices, &at, TYPE_INDEX);
  Expr *value = element_as(c, indices, &at, TYPE_I64);
  return convert(choose(negative(value), plus(value, convert(extent, TYPE_I64)), value), TYPE_INDEX);
}

static void refuse_mask_of_bytes(Context *c, const Value *indices, const Shape *shape, int first) {
  Shape own = shape_of(indices);
  bool fits_as_mask = nominal_type(indices) == TYPE_U8 && own.rank && first + own.rank <= shape->rank;
  for (int d = 0; fits_as_mask && d < own.rank; d++) fits_as_mask = own.at[d] == shape->at[first + d];
  if (fits_as_mask) fail(c, "PyTorch takes a u8 index of this shape for a mask; write .bool() or .long() after it");
}

static Selection select_elements(Context *c, const Value *base, const Value *index) {
  Shape shape = shape_of(base), block_axes = {0};
  ValueList items = expand_items(c, index, &shape);
  Block block = find_block(c, items);
  Selection selection = {0};
  Expr *one = expr_index(c->pool, 1);
  if (!block.are_adjacent) block_axes = place_block(c, &selection, &block);
  EACH(each, items) {
    const Value *item = *each;
    if (item->kind == VALUE_NONE) append_dimension(c, &selection.shape, one);
    if (!takes_dimension(item)) continue;
    int d = selection.source.rank++;
    if (item->kind == VALUE_SLICE) {
      Range range = slice_range(c, item, shape.at[d]);
      selection.source.at[d] = plus(times(expr_axis(c->pool, selection.shape.rank), range.step), range.start);
      append_dimension(c, &selection.shape, range.extent);
    } else if (item->kind == VALUE_NUMBER) {
      selection.source.at[d] = integer_index(c, item->number, shape.at[d]);
    } else {
      if (item->tensor->rank && !block_axes.rank) block_axes = place_block(c, &selection, &block);
      refuse_mask_of_bytes(c, item, &shape, d);
      selection.source.at[d] = data_index(c, item, &block, &block_axes, shape.at[d]);
      if (item->tensor->rank) {
        append_dimension(c, &selection.keys, selection.source.at[d]);
        append_dimension(c, &selection.key_extents, shape.at[d]);
      }
      Expr *inside = in_range(selection.source.at[d], shape.at[d]);
      selection.in_range = selection.in_range ? both(selection.in_range, inside) : inside;
    }
  }
  return selection;
}

static void require_subscriptable(Context *c, const Value *base) {
  if (base->kind != VALUE_TENSOR && base->kind != VALUE_NUMBER) fail(c, "%s cannot be indexed", describe(c, base));
}

const Value *subscript(Context *c, const Value *base, const Value *index) {
  if (base->kind == VALUE_SEQUENCE) return sequence_subscript(c, base, index);
  require_subscriptable(c, base);
  base = base->alias ? current(c, base) : new_object(c, as_tensor(c, base, "what is indexed"), false);
  Selection selection = select_elements(c, base, snapshot(c, index));
  if (!selection.keys.rank) return make_view_if(c, base, &selection.shape, &selection.source, selection.in_range);
  const Value *gathered = make_gather(c, base, &selection.shape, &selection.source, selection.in_range);
  return new_object(c, gathered, base->alias->may_be_permuted);
}

// The written tensor as a choice between the new value and the old, over its own axes.
static Expr *selection_body(Context *c, const Selection *selection, const Value *base, const Value *value) {
  Shape shape = shape_of(base), axes = axes_of(c, shape.rank), position;
  Expr *is_written = locate_in_view(c, &shape, &selection->shape, &selection->source, &position);
  Shape own = shape_of(value), index = broadcast_index(c, &own, &selection->shape, &position);
  return choose(is_written, element_as(c, value, &index, type_of(base)), element(c, base, &axes));
}

// PyTorch lets the value have extra leading dimensions of extent 1.
static const Value *fitted(Context *c, const Value *value, const Shape *shape) {
  Shape given = shape_of(value);
  for (int d = 0; d < given.rank - shape->rank; d++) {
    require(c, equals_int(given.at[d], 1), "cannot broadcast %s to %s, which has fewer dimensions",
            shape_text(c, &given), shape_text(c, shape));
    value = squeezed(c, value, 0);
  }
  Shape own = shape_of(value);
  require_broadcasts_to(c, &own, shape);
  return value;
}

// `x[mask] = value`, where every chosen element or row gets the same value.
static const Value *masked_write(Context *c, const Value *base, const Value *mask, const Value *value) {
  Shape shape = shape_of(base), masked = shape_of(mask), leading = shape, row = {0}, axes = axes_of(c, shape.rank);
  if (masked.rank < leading.rank) leading.rank = masked.rank;
  require_same_shape(c, &masked, &leading, -1, "the mask");
  for (int d = masked.rank; d < shape.rank; d++) append_dimension(c, &row, shape.at[d]);
  if (shape_of(value).rank > row.rank)
    fail(c, "a write through a mask takes one value for all that it picks; use where");
  Shape mask_index = axes_of(c, masked.rank);
  Expr *written = broadcast_element(c, fitted(c, value, &row), &shape, type_of(base));
  Expr *body = choose(element(c, mask, &mask_index), written, element(c, base, &axes));
  return with_elements_of(c, make_map(c, &shape, body), base, value);
}

const Value *with_subscript_set(Context *c, const Value *base, const Value *index, const Value *value) {
  require_subscriptable(c, base);
  base = as_tensor(c, snapshot(c, base), "what is indexed");
  index = snapshot(c, index);
  value = snapshot(c, as_operand(c, value, "the value to write"));
  if (is_mask(index)) return masked_write(c, base, index, value);
  Selection selection = select_elements(c, base, index);
  value = fitted(c, value, &selection.shape);
  Update update =
      update_over(&selection.shape, &selection.source, broadcast_element(c, value, &selection.shape, type_of(base)));
  update.key_count = selection.keys.rank;
  update.key_axes = selection.key_axes;
  memcpy(update.keys, selection.keys.at, sizeof update.keys);
  memcpy(update.key_extents, selection.key_extents.at, sizeof update.key_extents);
  return make_update(c, base, update, selection.in_range ? NULL : selection_body(c, &selection, base, value), value);
}
