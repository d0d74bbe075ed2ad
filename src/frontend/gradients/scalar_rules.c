// The derivative of each operation on one element. Ties and kinks are settled as PyTorch settles them.
#include <math.h>

#include "frontend/gradients/rules.h"

enum { MERGED_FACTORS = 2 };

static Expr *real(const Expr *like, double value) { return expr_real(like->pool, like->type, value); }
static Expr *negated(Expr *a) { return a->op == OP_NEG ? a->args[0] : fold_unary(OP_NEG, a); }
static Expr *over(Expr *a, Expr *b) { return fold_binary(OP_DIV, a, b); }
static Expr *is_not(Expr *condition) { return fold_unary(OP_NOT, condition); }
static Expr *fused(Expr *a, Expr *b, Expr *addend) { return expr_op(OP_FMA, 3, (Expr *[]){a, b, addend}); }

static Expr *by(Expr *g, Expr *factor) {
  return g == real(g, 1) ? factor : g == real(g, -1) ? negated(factor) : times(g, factor);
}

// `g` with a constant among its last few factors multiplied by `factor`; or NULL. The constants of a chain such as
// `30 * tanh(x / 30)` then cost one multiplication between them, or none.
static Expr *with_constant_scaled(Sweep *sweep, Expr *g, double factor, int depth) {
  // A tensor of the user's must stay on the way of a second derivative.
  if (g->op == OP_READ && g->tensor->node.id > sweep->last_forward_id && g->tensor->kind == TENSOR_MAP && depth)
    g = at_index(sweep->c, g->tensor->body, g->count, g->args);
  if (g->op != OP_MUL || !depth) return NULL;
  if (expr_is_const(g->args[1])) {
    Expr *constant = real(g, g->args[1]->real * factor);
    return !isnormal((float)constant->real) ? NULL : constant->real == 1 ? g->args[0] : times(g->args[0], constant);
  }
  Expr *earlier = with_constant_scaled(sweep, g->args[0], factor, depth - 1);
  return earlier ? times(earlier, g->args[1]) : NULL;
}

static Expr *scaled(Expr *g, double factor) { return by(g, real(g, factor)); }
static Expr *bell(Expr *x) { return fold_unary(OP_EXP, negated(times(x, x))); }

// For y = f(x).
static Expr *unary_gradient(Op op, Expr *g, Expr *x, Expr *y) {
  Expr *one = real(y, 1);
  switch (op) {
  case OP_CONVERT: return convert(g, x->type);
  case OP_NEG: return negated(g);
  case OP_ABS: return by(g, fold_unary(OP_SIGN, x));
  case OP_EXP: return by(g, y);
  case OP_EXP2: return by(scaled(g, M_LN2), y);
  case OP_EXPM1: return by(g, fold_unary(OP_EXP, x));
  case OP_LOG: return over(g, x);
  case OP_LOG2: return over(scaled(g, M_LOG2E), x);
  case OP_LOG1P: return over(g, plus(x, one));
  case OP_SQRT: return over(scaled(g, 0.5), y);
  case OP_RSQRT: return times(times(by(scaled(g, -0.5), y), y), y);
  case OP_SIN: return by(g, fold_unary(OP_COS, x));
  case OP_COS: return by(negated(g), fold_unary(OP_SIN, x));
  case OP_TAN: return by(g, fused(y, y, one));
  case OP_TANH: return by(g, fused(negated(y), y, one));
  case OP_SIGMOID: return by(g, fused(negated(y), y, y));
  case OP_ERF: return by(scaled(g, M_2_SQRTPI), bell(x));
  case OP_ERFC: return by(scaled(g, -M_2_SQRTPI), bell(x));
  default: return NULL;
  }
}

// For y = f(a, b), and the gradient of b if `is_second`. It may narrow the mask.
static Expr *binary_gradient(Op op, Term *term, Expr *a, Expr *b, Expr *y, bool is_second) {
  Expr *g = term->value, *own = is_second ? b : a, *other = is_second ? a : b, *zero = real(y, 0);
  switch (op) {
  case OP_ADD: return g;
  case OP_SUB: return is_second ? negated(g) : g;
  case OP_MUL: return by(a == b ? scaled(g, 2) : g, other);
  case OP_DIV: return is_second ? times(negated(over(g, b)), y) : over(g, b);
  case OP_MOD: return is_second ? by(negated(g), fold_binary(OP_FLOOR_DIV, a, b)) : g;
  case OP_FMOD: return is_second ? by(negated(g), fold_unary(OP_TRUNC, over(a, b))) : g;
  case OP_MIN:
  case OP_MAX:
    *term = masked(*term, is_not(op == OP_MAX ? less(own, other) : less(other, own)));
    return choose(equal(a, b), scaled(g, 0.5), g);
  case OP_POW:
    *term = masked(*term, is_not(is_second ? both(equal(a, zero), at_most(zero, b)) : equal(b, zero)));
    if (is_second) return by(g, times(y, fold_unary(OP_LOG, a)));
    return by(g, times(b, fold_binary(OP_POW, a, minus(b, real(b, 1)))));
  case OP_ATAN2:
    *term = masked(*term, is_not(both(equal(a, zero), equal(b, zero))));
    return by(g, over(is_second ? negated(a) : b, fused(a, a, times(b, b))));
  default: return NULL;
  }
}

static bool is_step(Op op) { return op == OP_SIGN || op == OP_FLOOR_DIV || (op >= OP_FLOOR && op <= OP_TRUNC); }

static bool is_peak(const Expr *e) {
  return e->op == OP_READ && e->tensor->kind == TENSOR_REDUCE && e->tensor->combiner == COMBINE_SOFTMAX && !e->field;
}

bool operand_gradient(Sweep *sweep, Expr *e, Expr *result, int operand, Term *gradient) {
  Expr **x = e->args, *value = NULL;
  if (is_step(e->op) || (e->op == OP_MUL && operand && x[0] == x[1])) {
    gradient->value = NULL;
    return true;
  }
  if (e->op == OP_SELECT) {
    // `logsumexp` gives an infinite peak as it is. Its gradient is then NaN, as PyTorch's is, and needs no mask.
    if (is_peak(x[1]) && x[0] == expr_unary(OP_IS_INF, x[1])) return true;
    *gradient = masked(*gradient, operand == 1 ? x[0] : is_not(x[0]));
    return true;
  }
  if (e->count == 1) value = unary_gradient(e->op, gradient->value, x[0], result);
  if ((e->op == OP_MUL || (e->op == OP_DIV && !operand)) && expr_is_const(x[!operand])) {
    double constant = x[!operand]->real;
    value = with_constant_scaled(sweep, gradient->value, e->op == OP_MUL ? constant : 1 / constant, MERGED_FACTORS);
  }
  if (e->count == 2 && !value) value = binary_gradient(e->op, gradient, x[0], x[1], result, operand);
  if (e->op == OP_FMA) value = operand == 2 ? gradient->value : by(gradient->value, x[1 - operand]);
  gradient->value = value;
  return value;
}
