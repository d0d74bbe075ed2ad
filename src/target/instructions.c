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
