#include "passes/schedule/fuse/checkpoints.h"

#include "passes/schedule/fuse/sinks.h"

// A store costs a launch and a pass over memory, which matters less once the chain is in many launches anyway,
// or where its steps are costly to compute again.
enum { MANY_CUTS = 8, SHORT_INTERVAL = 8, LONG_INTERVAL = 64 };

// The longest chains that end in a tensor.
typedef struct {
  int reductions;
  int steps;        // each combines a tensor with a later reduction
  int functions;    // such as `exp`, since the last reduction on the way
  bool starts_step; // it is the earlier tensor of some step
} Chain;

static void add_chain(Planner *planner, const Tensor *tensor) {
  Chain *chain = NEW(planner->arena, Chain);
  VEC(Chain *) operands = {0};
  ExprList parts = tensor->body ? expr_parts(tensor->body) : (ExprList){0};
  int own_functions = 0;
  EACH(part, parts) {
    own_functions += (*part)->op >= OP_EXP && (*part)->op <= OP_ATAN2;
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
    if ((*operand)->functions > chain->functions) chain->functions = (*operand)->functions;
  }
  chain->functions += own_functions;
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
  if (later_reductions < SHORT_INTERVAL || tensor->kind != TENSOR_MAP || tensor->cut == CUT_RARELY) return false;
  const Chain *chain = is_stored(planner, tensor) ? NULL : chain_of(planner, tensor);
  if (!chain || !chain->starts_step || !chain->steps) return false;
  bool is_costly = 2 * chain->functions >= chain->steps;
  int interval = is_costly || planner->reasons.count >= MANY_CUTS ? SHORT_INTERVAL : LONG_INTERVAL;
  return later_reductions >= interval && chain->steps % interval == 0;
}
