// Tuples and lists, which exist only at compile time, and Python's tests of identity and membership.
#include <inttypes.h>

#include "frontend/aliases.h"
#include "frontend/ops/builtin.h"

enum { MOST_ZIPPED = 6 };

ValueList iterate(Context *c, const Value *value, int wanted_pieces) {
  value = current(c, value);
  if (value->kind == VALUE_TENSOR && value->tensor->rank) return unbound(c, value, 0, wanted_pieces);
  if (value->kind == VALUE_SEQUENCE && wanted_pieces && wanted_pieces == value->items.count) return value->items;
  return as_sequence(c, value, wanted_pieces ? "what is unpacked" : "what a loop runs over");
}

static int item_position(Context *c, const Value *sequence, const Value *index) {
  int64_t position = as_constant_integer(c, index, "an index into a tuple"), count = sequence->items.count;
  if (position < 0) count = as_sequence(c, sequence, "what is indexed").count;
  if (position < -count || position >= count)
    fail(c, "the index %" PRId64 " is out of range for %s", position, describe(c, sequence));
  return (int)(position < 0 ? position + count : position);
}

static const Value *sequence_like(Context *c, const Value *model, ValueList items) {
  return value_new(c, (Value){.kind = VALUE_SEQUENCE, .items = items, .is_list = model->is_list});
}

const Value *sequence_subscript(Context *c, const Value *sequence, const Value *index) {
  if (index->kind != VALUE_SLICE) return sequence->items.items[item_position(c, sequence, index)];
  EACH(bound, index->items) if (!is_none(*bound)) as_constant_integer(c, *bound, "a bound of a tuple's slice");
  Range range = slice_range(c, index, expr_index(c->pool, as_sequence(c, sequence, "what is sliced").count));
  ValueList items = {0};
  for (int64_t i = 0; i < range.extent->integer; i++)
    append_value(c, &items, sequence->items.items[range.start->integer + i * range.step->integer]);
  return sequence_like(c, sequence, items);
}

const Value *sequence_with_item(Context *c, const Value *sequence, const Value *index, const Value *item) {
  int position = item_position(c, sequence, index);
  ValueList items = copy_of_items(c, sequence->items);
  items.items[position] = item;
  return sequence_like(c, sequence, items);
}

void replace_items(const Value *list, const Value *sequence) { ((Value *)list)->items = sequence->items; }

const Value *sequence_arithmetic(Context *c, Op op, const Value *a, const Value *b) {
  const Value *sequence = a->kind == VALUE_SEQUENCE ? a : b, *other = sequence == a ? b : a;
  ValueList items = {0}, own = as_sequence(c, sequence, "an operand");
  if (op == OP_ADD && other->kind == VALUE_SEQUENCE) {
    ValueList rest = as_sequence(c, other, "an operand");
    items = copy_of_items(c, own);
    EACH(item, rest) append_value(c, &items, *item);
  } else if (op == OP_MUL && is_integer(other) && !sequence->has_indices) {
    int64_t count = as_constant_integer(c, other, "the count that repeats a tuple");
    for (int64_t i = 0; i < count && own.count; i++) EACH(item, own) append_value(c, &items, *item);
  } else {
    fail_kind(c, sequence, "an operand", "a tensor or a number");
  }
  return sequence_like(c, sequence, items);
}

static Expr *items_equal(Context *c, const Value *a, const Value *b) {
  spend(c, 1);
  if (a->kind == VALUE_NONE || b->kind == VALUE_NONE) return expr_bool(c->pool, a->kind == b->kind);
  if (a->kind == VALUE_TENSOR || b->kind == VALUE_TENSOR || (a->kind == VALUE_SEQUENCE && b->kind == VALUE_SEQUENCE))
    fail(c, "cannot compare %s with %s", describe(c, a), describe(c, b));
  if (a->kind != b->kind) return expr_bool(c->pool, false);
  if (a->kind == VALUE_NUMBER) {
    Operands operands = combine_operands(c, 2, (const Value *[]){a, b}, AS_GIVEN);
    return equal(operands.x[0], operands.x[1]);
  }
  return expr_bool(c->pool, a->kind == VALUE_STRING ? a->string == b->string : a->storage == b->storage);
}

Expr *values_equal(Context *c, const Value *a, const Value *b) {
  if (a->kind != VALUE_SEQUENCE || b->kind != VALUE_SEQUENCE) return items_equal(c, a, b);
  Expr *all = expr_bool(c->pool, a->items.count == b->items.count);
  for (int i = 0; i < a->items.count && !expr_is(all, false); i++)
    all = both(all, items_equal(c, a->items.items[i], b->items.items[i]));
  return all;
}

static const Value *negated_if(Context *c, bool is_negated, Expr *condition) {
  return number_value(c, is_negated ? fold_unary(OP_NOT, condition) : condition);
}

static const Value *run_is(Context *c, const Call *call) {
  return negated_if(c, call->variant, values_equal(c, call->args[0], call->args[1]));
}

static const Value *run_in(Context *c, const Call *call) {
  ValueList items = as_sequence(c, call->args[1], "what follows 'in'");
  Expr *any = expr_bool(c->pool, false);
  EACH(item, items) any = either(any, values_equal(c, call->args[0], *item));
  return negated_if(c, call->variant, any);
}

static int64_t range_bound(Context *c, const Value *bound) {
  if (is_integer(bound) && !is_constant(bound))
    fail(c, "%s is known only at launch, so this 'range' can only follow 'for t in'; for a tensor, use arange",
         extent_text(c, bound->number));
  return as_constant_integer(c, bound, "a bound of 'range'");
}

static const Value *run_range(Context *c, const Call *call) {
  WideInteger start = call->args[1] ? range_bound(c, call->args[0]) : 0;
  WideInteger stop = range_bound(c, call->args[call->args[1] != NULL]);
  WideInteger step = call->args[2] ? range_bound(c, call->args[2]) : 1;
  if (!step) fail(c, "the step of 'range' cannot be zero");
  WideInteger count = (stop - start + step - (step > 0 ? 1 : -1)) / step;
  if (count > MAX_SEQUENCE) fail(c, "a loop is unrolled, so it may run at most %d times", MAX_SEQUENCE);
  ValueList items = {0};
  while (items.count < count) append_value(c, &items, integer_value(c, start + items.count * step));
  return tuple_value(c, items);
}

static const Value *run_len(Context *c, const Call *call) {
  const Value *value = call->args[0];
  if (value->kind == VALUE_TENSOR && value->tensor->rank) return number_value(c, value->tensor->extents[0]);
  return integer_value(c, as_sequence(c, value, "the argument of 'len'").count);
}

static const Value *run_collect(Context *c, const Call *call) {
  ValueList items = iterate(c, call->args[0], 0);
  return value_new(c, (Value){.kind = VALUE_SEQUENCE, .items = items, .is_list = call->variant});
}

static const Value *run_reversed(Context *c, const Call *call) {
  ValueList given = iterate(c, call->args[0], 0), items = {0};
  for (int i = given.count - 1; i >= 0; i--) append_value(c, &items, given.items[i]);
  return tuple_value(c, items);
}

static const Value *run_enumerate(Context *c, const Call *call) {
  ValueList given = iterate(c, call->args[0], 0), items = {0};
  EACH(item, given) append_value(c, &items, pair_value(c, integer_value(c, items.count), *item, false));
  return tuple_value(c, items);
}

static const Value *run_zip(Context *c, const Call *call) {
  VEC(ValueList) columns = {0};
  PUSH(c->arena, &columns, iterate(c, call->args[0], 0));
  PUSH(c->arena, &columns, iterate(c, call->args[1], 0));
  for (int i = 2; i < MOST_ZIPPED && call->args[i]; i++) PUSH(c->arena, &columns, iterate(c, call->args[i], 0));
  for (ValueList rows = {0};;) {
    ValueList row = {0};
    EACH(column, columns) {
      if (rows.count == column->count) return tuple_value(c, rows);
      append_value(c, &row, column->items[rows.count]);
    }
    append_value(c, &rows, tuple_value(c, row));
  }
}

static const Value *run_append(Context *c, const Call *call) {
  const Value *list = call->args[0];
  if (list->kind != VALUE_SEQUENCE || !list->is_list) fail_kind(c, list, "what is appended to", "a list");
  ValueList items = copy_of_items(c, list->items);
  append_value(c, &items, call->args[1]);
  replace_items(list, tuple_value(c, items));
  return value_new(c, (Value){.kind = VALUE_NONE});
}

static const Value *run_one_or_many(Context *c, const Call *call) {
  return tuple_value(c, as_one_or_many(c, call->args[0]));
}

const Builtin sequence_builtins[] = {
    {"is", "a b", run_is, false, INSPECTS},
    {"is not", "a b", run_is, true, INSPECTS},
    {"in", "item items", run_in, false, INSPECTS},
    {"not in", "item items", run_in, true, INSPECTS},
    {"range", "start stop? step?", run_range, 0, INSPECTS},
    {"len", "items", run_len, 0, INSPECTS},
    {"tuple", "items", run_collect, false, INSPECTS},
    {"list", "items", run_collect, true, INSPECTS},
    {"reversed", "items", run_reversed, 0, INSPECTS},
    {"enumerate", "items", run_enumerate, 0, INSPECTS},
    {"zip", "first second third? fourth? fifth? sixth?", run_zip, 0, INSPECTS},
    {"append", "list item", run_append, 0, INSPECTS},
    {"_tuple", "items", run_one_or_many, 0, INSPECTS},
    {0},
};
