#include "frontend/value.h"

#include <inttypes.h>
#include <string.h>

#include "frontend/fold.h"
#include "frontend/tensors.h"
#include "support/text.h"

const Value *value_new(Context *c, Value value) {
  spend(c, 1);
  return arena_copy(c->arena, &value, sizeof value);
}

const Value *number_value(Context *c, Expr *number) {
  if (number->depth > MAX_SIZE_DEPTH)
    fail(c, "this number comes from a chain of more than %d operations", MAX_SIZE_DEPTH);
  return value_new(c, (Value){.kind = VALUE_NUMBER, .number = number});
}

const Value *integer_value(Context *c, WideInteger integer) {
  if (integer >= INT64_MIN && integer <= INT64_MAX) return number_value(c, expr_index(c->pool, (int64_t)integer));
  return value_new(c, (Value){.kind = VALUE_NUMBER,
                              .number = expr_real(c->pool, TYPE_F64, (double)integer),
                              .wide = arena_copy(c->arena, &integer, sizeof integer)});
}

const Value *boolean_value(Context *c, bool truth) { return number_value(c, expr_bool(c->pool, truth)); }
const Value *type_value(Context *c, Type type) { return value_new(c, (Value){.kind = VALUE_TYPE, .storage = type}); }

const Value *tuple_value(Context *c, ValueList items) {
  return value_new(c, (Value){.kind = VALUE_SEQUENCE, .items = items});
}

const Value *pair_value(Context *c, const Value *first, const Value *second, bool has_indices) {
  Value pair = {.kind = VALUE_SEQUENCE, .items = {0}, .has_indices = has_indices};
  append_value(c, &pair.items, first);
  append_value(c, &pair.items, second);
  return value_new(c, pair);
}

const Value *shape_value(Context *c, const Shape *shape) {
  ValueList extents = {0};
  for (int d = 0; d < shape->rank; d++) append_value(c, &extents, number_value(c, shape->at[d]));
  return tuple_value(c, extents);
}

void append_value(Context *c, ValueList *list, const Value *item) {
  if (list->count == MAX_SEQUENCE) fail(c, "a tuple or a list may hold at most %d items", MAX_SEQUENCE);
  spend(c, 1);
  PUSH(c->arena, list, item);
}

ValueList copy_of_items(Context *c, ValueList items) {
  ValueList copy = {0};
  EACH(item, items) append_value(c, &copy, *item);
  return copy;
}

static const char *describe_number(Context *c, const Value *value) {
  if (value->wide) return "an integer that does not fit in 64 bits";
  Expr *number = value->number;
  const char *kind = number->type == TYPE_BOOL ? "boolean" : number->type == TYPE_INDEX ? "integer" : "float";
  return arena_printf(c->arena, "the %s%s %s", expr_is_const(number) ? "" : "launch-time ", kind,
                      extent_text(c, number));
}

const char *describe(Context *c, const Value *value) {
  switch (value ? value->kind : VALUE_NONE) {
  case VALUE_NONE: return "None";
  case VALUE_ELLIPSIS: return "'...'";
  case VALUE_NUMBER: return describe_number(c, value);
  case VALUE_TYPE: return arena_printf(c->arena, "the type %s", type_name(value->storage));
  case VALUE_STRING: return arena_printf(c->arena, "the string \"%s\"", value->string);
  case VALUE_SLICE: return "a slice";
  case VALUE_SEQUENCE:
    if (value->has_indices) return "a pair of values and indices (take .values or .indices)";
    return arena_printf(c->arena, "a %s of %d", value->is_list ? "list" : "tuple", value->items.count);
  case VALUE_TENSOR: break;
  }
  Shape shape = shape_of(value);
  return arena_printf(c->arena, "a tensor %s%s", type_name(stored_type(value)), shape_text(c, &shape));
}

const char *shape_text(Context *c, const Shape *shape) {
  Text text = {.arena = c->arena};
  spend(c, shape->rank);
  text_printf(&text, "[");
  for (int d = 0; d < shape->rank; d++) text_printf(&text, "%s%s", d ? ", " : "", extent_text(c, shape->at[d]));
  text_printf(&text, "]");
  return text_string(&text);
}

void append_dimension(Context *c, Shape *shape, Expr *item) {
  if (shape->rank == MAX_RANK) fail(c, "a tensor may have at most %d dimensions", MAX_RANK);
  shape->at[shape->rank++] = item;
}

void fail_kind(Context *c, const Value *value, const char *what, const char *expected) {
  fail(c, "%s must be %s, not %s", what, expected, describe(c, value));
}

Expr *as_integer(Context *c, const Value *value, const char *what) {
  if (!value || !is_integer(value)) fail_kind(c, value, what, "an integer");
  return value->number;
}

int64_t as_constant_integer(Context *c, const Value *value, const char *what) {
  if (!value || !is_integer(value) || !is_constant(value)) fail_kind(c, value, what, "a constant integer");
  return value->number->integer;
}

Expr *as_condition(Context *c, const Value *value, const char *what) {
  if (value->kind == VALUE_TENSOR)
    fail(c, "%s cannot be a tensor; for elements, use where(condition, a, b) and & | ~", what);
  if (value->kind == VALUE_NONE) return expr_bool(c->pool, false);
  if (value->kind == VALUE_SEQUENCE) return expr_bool(c->pool, value->items.count > 0);
  if (value->kind != VALUE_NUMBER) fail_kind(c, value, what, "a boolean");
  return value->number->type == TYPE_BOOL ? value->number : fold_with_int(OP_NE, value->number, 0);
}

bool as_flag(Context *c, const Value *value, bool if_absent, const char *what) {
  if (is_none(value)) return if_absent;
  if (!is_constant(value) || value->number->type != TYPE_BOOL) fail_kind(c, value, what, "True or False");
  return value->number->integer;
}

Type as_type(Context *c, const Value *value, const char *what) {
  if (!value || value->kind != VALUE_TYPE) fail_kind(c, value, what, "a type such as f32");
  return value->storage;
}

ValueList as_sequence(Context *c, const Value *value, const char *what) {
  if (!value || value->kind != VALUE_SEQUENCE) fail_kind(c, value, what, "a tuple or a list");
  spend(c, value->items.count);
  if (value->is_complete)
    require(c, value->is_complete, "'chunk' gives fewer pieces at this extent; unpack them into names, or use 'split'");
  ValueList items = value->items;
  items.count -= value->surplus;
  return items;
}

ValueList as_one_or_many(Context *c, const Value *value) {
  if (value->kind == VALUE_SEQUENCE) return value->items;
  ValueList alone = {0};
  append_value(c, &alone, value);
  return alone;
}

Shape as_integers(Context *c, const Value *value, const char *what) {
  Shape integers = {0};
  ValueList items = as_one_or_many(c, value);
  EACH(item, items) append_dimension(c, &integers, as_integer(c, *item, what));
  return integers;
}

Shape as_shape(Context *c, const Value *value) {
  Shape shape = as_integers(c, value, "an extent");
  for (int d = 0; d < shape.rank; d++) require_nonnegative(c, shape.at[d], "an extent");
  return shape;
}

int as_choice(Context *c, const Value *value, const char *what, const char *const *choices) {
  if (is_none(value)) return 0;
  Text expected = {.arena = c->arena};
  for (int i = 0; choices[i]; i++) {
    if (value->kind == VALUE_STRING && strcmp(value->string, choices[i]) == 0) return i;
    text_printf(&expected, "%s\"%s\"", i == 0 ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
  }
  fail_kind(c, value, what, text_string(&expected));
}

int as_dimension(Context *c, const Value *value, int rank) {
  int64_t dimension = as_constant_integer(c, value, "a dimension");
  int count = rank ? rank : 1;
  if (dimension < -count || dimension >= count)
    fail(c, "dimension %" PRId64 " is out of range: it must be from %d to %d", dimension, -count, count - 1);
  return (int)(dimension < 0 ? dimension + count : dimension);
}

unsigned as_dimensions(Context *c, const Value *value, int rank) {
  unsigned dimensions = 0;
  ValueList items = as_one_or_many(c, value);
  EACH(item, items) {
    int dimension = as_dimension(c, *item, rank);
    if (has_dimension(dimensions, dimension)) fail(c, "dimension %d is named twice", dimension);
    dimensions |= 1U << dimension;
  }
  return dimensions;
}
