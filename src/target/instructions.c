#include "target/instructions.h"

int instructions_of(Op op) {
  switch (op) {
  case OP_FAST_DIV:
  case OP_FAST_EXP2: return 2;
  case OP_EXP:
  case OP_EXP2:
  case OP_RSQRT:
  case OP_SIGMOID: return 5;
  case OP_DIV:
  case OP_SQRT: return 7;
  case OP_SIN:
  case OP_COS:
  case OP_TAN:
  case OP_POW:
  case OP_FAST_POW:
  case OP_ATAN2: return 40;
  default: return op >= OP_EXPM1 && op <= OP_SIGMOID ? 11 : 1;
  }
}

int instructions_for(const Expr *e) {
  bool has_rough_form = e->op == OP_SIN || e->op == OP_COS || e->op == OP_SQRT || e->op == OP_ERFC;
  if (!has_rough_form || !(e->field & MARK_ROUGH)) return instructions_of(e->op);
  return e->op == OP_SQRT ? 4 : e->op == OP_ERFC ? 10 : 7;
}

int specials_of(const Expr *e) {
  switch (e->op) {
  case OP_SIGMOID:
  case OP_TANH:
  case OP_FAST_POW: return 2;
  case OP_FLOOR:
  case OP_CEIL:
  case OP_ROUND:
  case OP_TRUNC: return 1;
  case OP_CONVERT: return type_is_float(e->type) != type_is_float(e->args[0]->type) && e->args[0]->type != TYPE_BOOL;
  default: return instructions_of(e->op) > 1 && e->op != OP_PHILOX;
  }
}

bool is_worth_keeping(int instructions, int uses) {
  enum { LEAST_SAVED = 10, MANY_USES = 3 };
  return instructions * (uses >= MANY_USES ? uses : 1) >= LEAST_SAVED;
}
