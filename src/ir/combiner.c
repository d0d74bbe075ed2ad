#include "ir/combiner.h"

#include <math.h>

static const struct {
  const char *name, *state;
  const char *fields[6]; // ends with NULL
} combiners[] = {
#define COMBINER(constant, name, state, ...) {name, state, {__VA_ARGS__}},
#include "ir/combiners.def"
#undef COMBINER
};

const char *combiner_name(Combiner combiner) { return combiners[combiner].name; }
const char *state_type_name(Combiner combiner) { return combiners[combiner].state; }
const char *state_field_name(Combiner combiner, int field) { return combiners[combiner].fields[field]; }

int state_fields(Combiner combiner) {
  int count = 0;
  while (combiners[combiner].fields[count]) count++;
  return count;
}

static Expr *extreme(Pool *pool, Type type, bool is_highest) {
  if (type_is_float(type)) return expr_real(pool, type, is_highest ? INFINITY : -INFINITY);
  if (type == TYPE_BOOL) return expr_bool(pool, is_highest);
  int64_t highest = type == TYPE_I32 ? INT32_MAX : INT64_MAX;
  return expr_integer(pool, type, is_highest ? highest : -highest - 1);
}

Expr *empty_field(Pool *pool, Combiner combiner, Type type, int field) {
  switch (combiner) {
  case COMBINE_PRODUCT: return expr_integer(pool, type, 1);
  case COMBINE_AFFINE: return expr_integer(pool, type, field);
  case COMBINE_MIN:
  case COMBINE_ARGMIN: return extreme(pool, type, true);
  case COMBINE_MAX:
  case COMBINE_ARGMAX:
  case COMBINE_SOFTMAX:
  case COMBINE_ENTROPY: return field ? expr_integer(pool, type, 0) : extreme(pool, type, false);
  default: return expr_integer(pool, type, 0);
  }
}
