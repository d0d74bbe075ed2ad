// Narrow types are computed in wide ones. These rules keep that from changing what a program means.
//
// A tensor's `storage` is a type that holds it exactly. Its `nominal` type is the one that it has in PyTorch, which
// arithmetic here may have left: for `q: u8`, `q >> 4` has both, and `q + 1` is nominally a u8 but has no storage.
#pragma once

#include "frontend/value.h"

Type nominal_type(const Value *tensor);
// `result`, computed from these operands, with the nominal type that PyTorch promotes them to.
const Value *promoted_from(Context *c, const Value *result, int count, const Value *const *operands);
// The same for a result that stays in its operands' range. It also gets their storage, if that holds them all.
const Value *within_range_of(Context *c, const Value *result, int count, const Value *const *operands);
// `contents` as the new value of the tensor `old`, whose nominal type an update does not change.
const Value *held_like(Context *c, const Value *contents, const Value *old);
// The same for `old` with some elements replaced by those of `source`, or by computed ones if that is NULL.
const Value *with_elements_of(Context *c, const Value *contents, const Value *old, const Value *source);
// Whether it is known to be exact in the type.
bool is_exact_in(const Value *operand, Type storage);

// A number as PyTorch sees it beside `other`: rounded for a comparison, and wrapped as a mask. Tensors pass.
const Value *as_compared_with(Context *c, const Value *operand, const Value *other);
const Value *as_mask_of(Context *c, const Value *operand, const Value *other);
