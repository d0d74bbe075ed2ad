// The rewrite rules. `docs/prover.md` lists them with their side conditions.
#pragma once

#include "passes/prover/knowledge.h"

// The operations that a rule looks at, as a set of bits. Every operation that has rules comes before OP_READ.
_Static_assert(OP_READ <= 64, "an operation's bit must fit");
#define ON(op) ((uint64_t)1 << OP_##op)
#define ON_COMPARISONS (ON(LT) | ON(LE) | ON(EQ) | ON(NE))
#define ON_ANYTHING UINT64_MAX

// By the type of the last operand.
typedef enum { INDICES, VALUES, ANY_TYPE } Domain;

typedef struct {
  const char *name;
  uint64_t operations;
  Domain domain;
  // Given a flat operation on simplified operands: an equal expression in any form, or NULL.
  Expr *(*apply)(Knowledge *k, Expr *e);
} Rule;

// Each ends with a NULL name.
extern const Rule sum_rules[], division_rules[], value_rules[], selection_rules[], predicate_rules[];

// Whether the first condition is proved to imply the second.
bool implies(Knowledge *k, Expr *a, Expr *b);
// Whether `p == factor * high + low` with `0 <= low < factor`, for some polynomials that it stores.
bool split_digits(Knowledge *k, Expr *p, Expr *factor, Expr **high, Expr **low);
