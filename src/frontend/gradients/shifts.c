// Finds the maxima that are subtracted only to keep exponentials in range, and so have a gradient of 0.
//
//   m = amax(s)                 m
//   e = exp(s - m)              s - m moves by -1 with m, so e is scaled by exp(-m)
//   p = e / sum(e)              both are scaled alike, so p does not depend on m
//
// Derived step by step, that 0 would cost a pass over s for a sum that cancels, and another for the ties.
#include <math.h>

#include "frontend/gradients/rules.h"
#include "frontend/gradients/tape.h"

typedef enum { UNAFFECTED, SHIFTED, SCALED, OTHERWISE } Effect;

// The derivative by `maximum` is `rate` for what is shifted, and that times the value for what is scaled.
typedef struct {
  Effect effect;
  Expr *rate;    // on the host
  Expr *maximum; // a read
} Dependence;

static const Dependence unaffected = {.effect = UNAFFECTED}, otherwise = {.effect = OTHERWISE};

static Dependence inverse(Dependence a) {
  if (a.rate) a.rate = a.rate->op == OP_NEG ? a.rate->args[0] : fold_unary(OP_NEG, a.rate);
  return a;
}

static bool are_alike(Dependence a, Dependence b) {
  return a.effect == b.effect && a.rate == b.rate && a.maximum == b.maximum;
}

// Of a sum of shifted values, or a product of scaled ones.
static Dependence compounded(Effect effect, Dependence a, Dependence b) {
  if ((a.effect && a.effect != effect) || (b.effect && b.effect != effect)) return otherwise;
  if (!a.effect || !b.effect) return a.effect ? a : b;
  return are_alike(a, inverse(b)) ? unaffected : otherwise;
}

// Whether a shift or a scale leaves this constant as it is.
static bool absorbs(const Expr *e, Effect effect) {
  return expr_is_const(e) && (effect == SCALED ? e->real == 0 : effect == SHIFTED && isinf(e->real));
}

static Dependence of_operation(Expr *e, Dependence a, Dependence b) {
  switch (e->op) {
  case OP_CONVERT: return a;
  case OP_NEG: return a.effect == SHIFTED ? inverse(a) : a;
  case OP_EXP: return a.effect == SHIFTED ? (Dependence){SCALED, a.rate, a.maximum} : otherwise;
  case OP_LOG: return a.effect == SCALED ? (Dependence){SHIFTED, a.rate, a.maximum} : otherwise;
  case OP_ADD:
  case OP_SUB:
    return a.effect == SCALED && are_alike(a, b) ? a : compounded(SHIFTED, a, e->op == OP_SUB ? inverse(b) : b);
  case OP_MUL:
  case OP_DIV:
    if (a.effect == SHIFTED && e->args[1]->on_host)
      return (Dependence){SHIFTED, fold_binary(e->op, a.rate, convert(e->args[1], TYPE_F64)), a.maximum};
    return compounded(SCALED, a, e->op == OP_DIV ? inverse(b) : b);
  case OP_SELECT:
    return are_alike(a, b) || absorbs(e->args[2], a.effect) ? a : absorbs(e->args[1], b.effect) ? b : otherwise;
  default: return otherwise;
  }
}

// `known` has the tensors that are affected, and memoises expressions.
static Dependence dependence_of(Context *c, Expr *e, Map *known) {
  if (e->on_host || !type_is_float(e->type)) return unaffected;
  const Dependence *found = map_get(known, e->op == OP_READ ? (void *)e->tensor : e);
  if (found && found->effect == OTHERWISE) return otherwise;
  if (e->op == OP_READ)
    return found ? (Dependence){found->effect, found->rate, at_index(c, found->maximum, e->count, e->args)}
                 : unaffected;
  if (found) return *found;
  Dependence operands[3] = {0}, result = unaffected;
  int first = e->op == OP_SELECT;
  for (int i = first; i < e->count; i++) operands[i - first] = dependence_of(c, e->args[i], known);
  if (operands[0].effect || operands[1].effect || operands[2].effect)
    result = of_operation(e, operands[0], operands[1]);
  if (operands[0].effect == OTHERWISE || operands[1].effect == OTHERWISE) result = otherwise;
  map_put(known, e, arena_copy(c->arena, &result, sizeof result));
  return result;
}

static Dependence dependence_of_tensor(Context *c, Tensor *tensor, Map *known) {
  Note note = note_of(c, tensor);
  if (note.route == DETACHED) return unaffected;
  if (note.surrogate) {
    Dependence own = dependence_of(c, own_element(c, note.surrogate, 0), known);
    return own.effect && note.route != BY_ORIGINAL && note.route != BY_ROUNDING ? otherwise : own;
  }
  bool is_sum = tensor->kind == TENSOR_REDUCE && tensor->combiner == COMBINE_SUM;
  if ((tensor->kind == TENSOR_MAP && note.route != BY_SLOPE) || is_sum) {
    Dependence own = dependence_of(c, tensor->body, known);
    bool holds = !is_sum || (own.effect == SCALED && !(axes_in(own.maximum) >> tensor->rank));
    return holds || !own.effect ? own : otherwise;
  }
  if (tensor->kind == TENSOR_FINAL) return otherwise;
  TensorList operands = operands_of_tensor(tensor, &(Map){.arena = c->arena});
  EACH(operand, operands) if (map_get(known, *operand)) return otherwise;
  return unaffected;
}

bool is_idle_shift(Sweep *sweep, Tensor *tensor) {
  Context *c = sweep->c;
  Expr *own = own_element(c, tensor, 0);
  const Tensor *source = note_of(c, tensor).route == BY_SURROGATE ? behind_views(c, own)->tensor : tensor;
  if (source->kind != TENSOR_REDUCE || source->combiner != COMBINE_MAX || map_get(&sweep->outputs, tensor))
    return false;
  Map known = {.arena = c->arena};
  map_put(&known, tensor, &(Dependence){SHIFTED, expr_real(c->pool, TYPE_F64, 1), own});
  EACH(each, c->graph->tensors) {
    Tensor *later = *each;
    if (later->node.id <= tensor->node.id || later->node.id > sweep->last_forward_id) continue;
    Dependence dependence = type_is_float(later->type) ? dependence_of_tensor(c, later, &known) : unaffected;
    if (dependence.effect && map_get(&sweep->outputs, later)) return false;
    // What has got a gradient leads to an output, so there is no need to look further.
    if (dependence.effect == OTHERWISE && map_get(&sweep->terms, later)) return false;
    if (dependence.effect) map_put(&known, later, arena_copy(c->arena, &dependence, sizeof dependence));
  }
  return true;
}
