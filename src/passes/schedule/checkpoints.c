#include "passes/schedule/checkpoints.h"

#include "passes/schedule/sinks.h"

// A store costs a launch and a pass over memory, which matters less once the chain is in many launches anyway.
enum { MANY_CUTS = 8, STEPS_ACROSS_LAUNCHES = 8, STEPS_IN_A_LAUNCH = 64 };

// The longest chains that end in a tensor.
typedef struct {
  int reductions;
  int steps;        // each combines a tensor with a later reduction
  bool starts_step; // it is the earlier tensor of some step
} Chain;

static void add_chain(Planner *planner, const Tensor *tensor) {
  Chain *chain = NEW(planner->arena, Chain);
  VEC(Chain *) operands = {0};
  ExprList parts = tensor->body ? expr_parts(tensor->body) : (ExprList){0};
  EACH(part, parts) {
    Chain *operand = (*part)->op == OP_READ ? map_get(&planner->chains, (*part)->tensor) : NULL;
    if (!operand) continue;
    PUSH(planner->arena, &operands, operand);
    if (operand->reductions > chain->reductions) chain->reductions = operand->reductions;
  }
  map_put(&planner->chains, tensor, chain);
  if (tensor->kind == TENSOR_REDUCE) {
    chain->reductions++;
    return;
  }
  EACH(operand, operands) {
    bool is_step = (*operand)->reductions < chain->reductions;
    (*operand)->starts_step |= is_step;
    if ((*operand)->steps + is_step > chain->steps) chain->steps = (*operand)->steps + is_step;
  }
}

// NULL for a tensor that planning made.
static const Chain *chain_of(Planner *planner, const Tensor *tensor) {
  if (!planner->chains.count) EACH(each, planner->graph->tensors) add_chain(planner, *each);
  return map_get(&planner->chains, tensor);
}

int chained_reductions(Planner *planner, const Tensor *tensor) {
  const Chain *chain = chain_of(planner, tensor);
  return chain ? chain->reductions : 0;
}

bool is_checkpoint(Planner *planner, const Tensor *tensor, int later_reductions) {
  int interval = planner->reasons.count >= MANY_CUTS ? STEPS_ACROSS_LAUNCHES : STEPS_IN_A_LAUNCH;
  if (later_reductions < interval || tensor->kind != TENSOR_MAP || tensor->cut == CUT_RARELY) return false;
  const Chain *chain = is_stored(planner, tensor) ? NULL : chain_of(planner, tensor);
  return chain && chain->starts_step && chain->steps && chain->steps % interval == 0;
}
