#include "frontend/narrow.h"

#include <math.h>

#include "frontend/tensors.h"

Type nominal_type(const Value *tensor) {
  return tensor->storage != NO_STORAGE   ? tensor->storage
         : tensor->nominal != NO_STORAGE ? tensor->nominal
                                         : tensor->tensor->type;
}

static bool is_unsigned(Type type) { return type == TYPE_U8 || type == TYPE_U16 || type == TYPE_U32; }
static bool is_f8(Type type) { return type == TYPE_F8E4M3 || type == TYPE_F8E5M2; }

// Whether every value of the second type is one of the first.
static bool holds(Type wide, Type narrow) {
  if (wide == narrow || narrow == TYPE_BOOL) return true;
  return type_is_float(wide) == type_is_float(narrow) && type_bytes(wide) > type_bytes(narrow) &&
         (!is_unsigned(wide) || is_unsigned(narrow));
}

// Of two integer types, or two float ones.
static Type promoted(Type a, Type b) {
  if (holds(a, b) || holds(b, a)) return holds(a, b) ? a : b;
  if (type_is_float(a)) return TYPE_F32;
  return type_bytes(a) + type_bytes(b) == 2 ? TYPE_I16 : a == TYPE_U32 || b == TYPE_U32 ? TYPE_I64 : TYPE_I32;
}

// Only operands of the result's kind count, and those without dimensions only if no other does.
static Type promoted_type(Type computed, int count, const Value *const *operands) {
  Type types[2] = {TYPE_BOOL, TYPE_BOOL};
  for (int i = 0; i < count; i++) {
    if (operands[i]->kind != VALUE_TENSOR || type_is_float(type_of(operands[i])) != type_is_float(computed)) continue;
    Type *type = &types[operands[i]->tensor->rank > 0];
    *type = promoted(*type, nominal_type(operands[i]));
  }
  Type type = types[types[1] != TYPE_BOOL];
  return type_computed_as(type) == computed ? type : computed;
}

static Value *promoted_copy(Context *c, const Value *result, int count, const Value *const *operands) {
  Value *copy = arena_copy(c->arena, result, sizeof *result);
  copy->nominal = promoted_type(type_of(result), count, operands);
  for (int i = 0; i < count && copy->nominal != type_of(result); i++) copy->was_shifted |= operands[i]->was_shifted;
  return copy;
}

const Value *promoted_from(Context *c, const Value *result, int count, const Value *const *operands) {
  if (result->kind != VALUE_TENSOR) return result;
  Value *copy = promoted_copy(c, result, count, operands);
  if (is_f8(copy->nominal)) copy->nominal = TYPE_F32; // PyTorch has no arithmetic on these
  return copy;
}

bool is_exact_in(const Value *operand, Type storage) {
  if (operand->kind == VALUE_TENSOR) return holds(storage, stored_type(operand));
  if (!is_constant(operand) || operand->wide) return false;
  Expr *given = convert(operand->number, TYPE_F64), *stored = convert(convert(operand->number, storage), TYPE_F64);
  return given == stored || (isnan(given->real) && type_is_float(storage));
}

const Value *within_range_of(Context *c, const Value *result, int count, const Value *const *operands) {
  if (result->kind != VALUE_TENSOR) return result;
  Value *copy = promoted_copy(c, result, count, operands);
  bool is_exact = copy->nominal != type_of(result);
  for (int i = 0; i < count; i++) is_exact &= is_exact_in(operands[i], copy->nominal);
  if (!is_exact) return promoted_from(c, result, count, operands);
  copy->storage = copy->nominal;
  return copy;
}

const Value *held_like(Context *c, const Value *contents, const Value *old) {
  Value *copy = arena_copy(c->arena, contents, sizeof *contents);
  copy->nominal = nominal_type(old);
  if (copy->storage != copy->nominal) copy->storage = NO_STORAGE;
  return copy;
}

const Value *with_elements_of(Context *c, const Value *contents, const Value *old, const Value *source) {
  Value result = *contents;
  result.nominal = nominal_type(old);
  result.was_shifted = old->was_shifted || (source && source->was_shifted && result.nominal != type_of(old));
  if (source && old->storage != NO_STORAGE) {
    bool is_narrow = old->storage != type_of(old);
    if (is_narrow ? is_exact_in(source, old->storage) : source->kind == VALUE_TENSOR && source->storage == old->storage)
      result.storage = old->storage;
  }
  return value_new(c, result);
}

const Value *as_compared_with(Context *c, const Value *operand, const Value *other) {
  if (operand->kind != VALUE_NUMBER || other->kind != VALUE_TENSOR) return operand;
  Type storage = stored_type(other);
  if (!type_is_float(storage) || storage == type_of(other)) return operand;
  Expr *given = convert(operand->number, TYPE_F64), *rounded = convert(convert(given, storage), TYPE_F64);
  if (!is_f8(storage)) return number_value(c, rounded);
  // These saturate, which would make a large number equal to the largest element.
  Expr *largest = convert(convert(expr_real(c->pool, TYPE_F64, INFINITY), storage), TYPE_F64);
  return number_value(c, choose(less(largest, fold_unary(OP_ABS, given)), given, rounded));
}

const Value *as_mask_of(Context *c, const Value *operand, const Value *other) {
  if (!is_integer(operand) || !is_constant(operand) || other->kind != VALUE_TENSOR) return operand;
  Type storage = stored_type(other);
  if (type_is_float(storage) || storage == type_of(other)) return operand;
  int64_t values = INT64_C(1) << 8 * type_bytes(storage), mask = operand->number->integer;
  return mask < -values || mask >= values ? operand : integer_value(c, convert(operand->number, storage)->integer);
}
