// Takes simplified index polynomials apart.
#pragma once

#include "ir/schedule.h"
#include "passes/simplify.h"

// The operands of an ADD, MUL or AND; anything else is its own only operand.
ExprList operands_of(Op op, Expr *e);
// The inverse: ADD, MUL or AND of any number of operands.
Expr *joined(Pool *pool, Op op, const ExprList *operands);
// The product of a term's factors that are on the host, or of those that are not.
Expr *host_factor(Expr *term);
Expr *device_factor(Expr *term);
// The sum of the terms that are on the host.
Expr *host_terms(Expr *polynomial);
int64_t constant_term(Expr *polynomial);
// What `variable` is multiplied by: 0 when it is absent, NULL when it stands inside an atom or beside a device value.
Expr *coefficient_of(Facts *facts, Map *memo, Expr *polynomial, Expr *variable);
bool is_multiple_of(Facts *facts, Expr *polynomial, int divisor);
// `e` with one variable replaced, simplified.
Expr *with_value(Facts *facts, Expr *e, Expr *variable, Expr *value);

static inline VarSet bit_of(const Expr *variable) { return 1ULL << variable->var->dimension; }
