// The ways in which reductions and scans combine their elements. combiners.def lists them.
#pragma once

#include "ir/expr.h"

typedef enum {
#define COMBINER(constant, name, state, ...) COMBINE_##constant,
#include "ir/combiners.def"
#undef COMBINER
} Combiner;

const char *combiner_name(Combiner combiner);
const char *state_type_name(Combiner combiner);
int state_fields(Combiner combiner);
const char *state_field_name(Combiner combiner, int field);
// A field of the state that changes no other when it is merged with it. Not for a position.
Expr *empty_field(Pool *pool, Combiner combiner, Type type, int field);
