#include "passes/schedule/affine.h"

ExprList operands_of(Op op, Expr *e) {
  ExprList operands = {0};
  if (e->op != op) {
    if (!expr_is(e, op == OP_ADD ? 0 : 1)) PUSH(pool_arena(e->pool), &operands, e);
    return operands;
  }
  for (int i = 0; i < e->count; i++) PUSH(pool_arena(e->pool), &operands, e->args[i]);
  return operands;
}

Expr *joined(Pool *pool, Op op, const ExprList *operands) {
  if (!operands->count) return op == OP_AND ? expr_bool(pool, true) : expr_index(pool, op == OP_MUL);
  return operands->count == 1 ? operands->items[0] : expr_op(op, operands->count, operands->items);
}

static Expr *operands_on(Op op, Expr *e, bool host) {
  ExprList all = operands_of(op, e), kept = {0};
  EACH(operand, all) {
    if ((*operand)->on_host == host) PUSH(pool_arena(e->pool), &kept, *operand);
  }
  return joined(e->pool, op, &kept);
}

Expr *host_factor(Expr *term) { return operands_on(OP_MUL, term, true); }
Expr *device_factor(Expr *term) { return operands_on(OP_MUL, term, false); }
Expr *host_terms(Expr *polynomial) { return operands_on(OP_ADD, polynomial, true); }

int64_t constant_term(Expr *polynomial) {
  Expr *last = polynomial->op == OP_ADD ? polynomial->args[polynomial->count - 1] : polynomial;
  return expr_is_const(last) ? last->integer : 0;
}

Expr *coefficient_of(Facts *facts, Map *memo, Expr *polynomial, Expr *variable) {
  ExprList terms = operands_of(OP_ADD, polynomial), factors = {0};
  EACH(term, terms) {
    if (!(variables_in(memo, *term) & bit_of(variable))) continue;
    if (device_factor(*term) != variable) return NULL;
    PUSH(memo->arena, &factors, host_factor(*term));
  }
  return simplify_expr(facts, joined(polynomial->pool, OP_ADD, &factors));
}

bool is_multiple_of(Facts *facts, Expr *polynomial, int divisor) {
  if (facts_divisor(facts, polynomial) % divisor == 0) return true;
  // A remainder by a multiple of the divisor is as good as its numerator.
  ExprList terms = operands_of(OP_ADD, polynomial);
  EACH(term, terms) {
    Expr *atom = device_factor(*term);
    if (atom->op == OP_MOD && facts_divisor(facts, atom->args[1]) % divisor == 0)
      *term = expr_mul(host_factor(*term), atom->args[0]);
  }
  return facts_divisor(facts, joined(polynomial->pool, OP_ADD, &terms)) % divisor == 0;
}

Expr *with_value(Facts *facts, Expr *e, Expr *variable, Expr *value) {
  Map replacements = {.arena = pool_arena(e->pool)};
  map_put(&replacements, variable, value);
  return simplify_expr(facts, expr_substitute(e, &replacements));
}
