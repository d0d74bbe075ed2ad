//   exp(dt[t] * a) * h      becomes      fast_exp2(dt[t] * (a * log2(e))) * h
//
// The inner product is the same in every step, and a denormal factor of a state is as good as 0. That leaves two
// instructions of five.
#include "passes/schedule/loops/decays.h"

#include <math.h>

#include "passes/schedule/fuse/tasks.h"

// Looks through views and negations, and gives the sign that those leave in `*scale`.
static Expr *without_signs(Expr *e, double *scale) {
  for (;;) {
    const Expr *body = e->op == OP_READ && e->tensor->kind == TENSOR_MAP ? e->tensor->body : NULL;
    if (body && (body->op == OP_READ || body->op == OP_NEG || body->op == OP_MUL)) {
      e = at_indices(e->tensor->body, e->count, e->args);
    } else if (e->op == OP_NEG) {
      *scale = -*scale;
      e = e->args[0];
    } else {
      return e;
    }
  }
}

static Expr *as_power_of_two(Expr *exponent) {
  double scale = M_LOG2E;
  Expr *plain = without_signs(exponent, &scale);
  for (int side = 0; side < 2 && plain->op == OP_MUL; side++) {
    if (axes_in(plain->args[side]) & 1) continue;
    Expr *rate = expr_mul(plain->args[side], expr_real(plain->pool, TYPE_F32, scale));
    return expr_unary(OP_FAST_EXP2, expr_mul(plain->args[1 - side], rate));
  }
  return expr_unary(OP_FAST_EXP2, expr_mul(exponent, expr_real(plain->pool, TYPE_F32, M_LOG2E)));
}

static bool is_product_of_reads(const Expr *e) {
  return e->op == OP_MUL && e->args[0]->op == OP_READ && e->args[1]->op == OP_READ;
}

void speed_up_decays(const Graph *graph) {
  Map other_uses = {.arena = pool_arena(graph->pool)}; // the set of the tensors that do more than scale a state
  EACH(output, graph->outputs) map_put(&other_uses, output->value, output);
  EACH(tensor, graph->tensors) {
    if ((*tensor)->next) map_put(&other_uses, (*tensor)->next, *tensor);
  }
  for (int i = graph->tensors.count - 1; i >= 0; i--) {
    Tensor *tensor = graph->tensors.items[i];
    Expr *body = tensor->kind == TENSOR_MAP ? tensor->body : NULL;
    bool only_scales = body && !map_get(&other_uses, tensor);
    bool passes_on = body && (tensor->cycle ? is_product_of_reads(body) : body->op == OP_READ && only_scales);
    if (only_scales && body->op == OP_EXP && tensor->type == TYPE_F32 && tensor->rank)
      tensor->body = as_power_of_two(body->args[0]);
    TensorList operands = operands_of_tensor(tensor, &(Map){.arena = other_uses.arena});
    EACH(operand, operands) {
      if (!passes_on) map_put(&other_uses, *operand, tensor);
    }
  }
}
