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
  default: return op == OP_POW || (op >= OP_EXPM1 && op <= OP_ATAN2) ? 11 : 1;
  }
}
