#include "frontend/ops/builtin.h"

const Builtin *const builtin_tables[] = {
    arithmetic_builtins, elementwise_builtins, reduction_builtins,  view_builtins,
    reshape_builtins,    padding_builtins,     piece_builtins,      making_builtins,
    gather_builtins,     ordering_builtins,    topk_builtins,       bit_builtins,
    matrix_builtins,     sequence_builtins,    inspection_builtins, NULL,
};

const Value *input_of(Context *c, const Call *call) {
  const Value *input = call->args[0];
  return input && input->kind == VALUE_TENSOR
             ? input
             : as_tensor(c, input, arena_printf(c->arena, "the input of '%s'", call->name));
}
