#include "frontend/ops/builtin.h"

#include "frontend/aliases.h"
#include "frontend/narrow.h"

const Builtin *const builtin_tables[] = {
    arithmetic_builtins,
    elementwise_builtins,
    reduction_builtins,
    view_builtins,
    reshape_builtins,
    padding_builtins,
    piece_builtins,
    making_builtins,
    gather_builtins,
    ordering_builtins,
    topk_builtins,
    bit_builtins,
    matrix_builtins,
    sequence_builtins,
    inspection_builtins,
    scan_builtins,
    gradient_builtins,
    reflection_builtins,
    NULL,
};

static bool may_be_permuted(Context *c, const Value *argument) {
  if (!argument) return false;
  ValueList items = argument->kind == VALUE_SEQUENCE ? argument->items : (ValueList){&argument, 1, 1};
  spend(c, items.count / 8);
  EACH(item, items) {
    if ((*item)->alias && (*item)->alias->may_be_permuted) return true;
  }
  return false;
}

// An operation that says nothing of its result's nominal type passes on that of its input.
static const Value *as_object(Context *c, const Value *result, const Value *input, bool is_permuted) {
  if (result->kind != VALUE_TENSOR || result->alias) return result;
  if (result->storage == NO_STORAGE && result->nominal == NO_STORAGE && input && input->kind == VALUE_TENSOR &&
      nominal_type(input) != TYPE_U32)
    result = promoted_from(c, result, 1, &input);
  return new_object(c, result, is_permuted);
}

const Value *run_builtin(Context *c, const Builtin *builtin, Call call, int argument_count) {
  static const Value *(*const handed[])(Context *, const Value *) = {snapshot, current, refreshed};
  bool is_permuted = false;
  for (int i = 0; i < argument_count; i++) {
    is_permuted |= may_be_permuted(c, call.args[i]);
    call.args[i] = handed[builtin->sharing](c, call.args[i]);
  }
  call.variant = builtin->variant;
  const Value *result = builtin->run(c, &call), *input = argument_count ? call.args[0] : NULL;
  if (result->kind != VALUE_SEQUENCE || builtin->sharing != COMPUTES) return as_object(c, result, input, is_permuted);
  const Value *first = as_object(c, result->items.items[0], input, is_permuted);
  return pair_value(c, first, as_object(c, result->items.items[1], input, is_permuted), result->has_indices);
}

const Value *input_of(Context *c, const Call *call) {
  const Value *input = call->args[0];
  return input && input->kind == VALUE_TENSOR
             ? input
             : as_tensor(c, input, arena_printf(c->arena, "the input of '%s'", call->name));
}
