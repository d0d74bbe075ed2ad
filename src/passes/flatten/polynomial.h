// Arithmetic on indices in the flat form that `simplify.h` describes. Results are flat too.
//
// Nothing here fails. What would overflow 64 bits, or expand past a cap, is left as a nested sum or product, which
// then counts as one atom.
#pragma once

#include "ir/expr.h"

enum { MAX_TERMS = 64, MAX_DEGREE = 16 };

// Zero has no terms.
static inline int term_count(const Expr *p) { return p->op == OP_ADD ? p->count : !expr_is(p, 0); }
static inline Expr *term_at(Expr *p, int i) { return p->op == OP_ADD ? p->args[i] : p; }

static inline int64_t term_coefficient(const Expr *term) {
  const Expr *first = term->op == OP_MUL ? term->args[0] : term;
  return expr_is_const(first) ? first->integer : 1;
}

static inline int term_degree(const Expr *term) {
  return term->op == OP_MUL ? term->count - expr_is_const(term->args[0]) : !expr_is_const(term);
}

static inline Expr *term_atom(Expr *term, int i) {
  return term->op == OP_MUL ? term->args[i + expr_is_const(term->args[0])] : term;
}

// Not negative. 0 only for two zeros, and 1 where the answer would be 2 ** 63.
int64_t gcd(int64_t a, int64_t b);

Expr *term_with_coefficient(Expr *term, int64_t coefficient);
// NULL unless the divisor's coefficient and atoms are all in the term.
Expr *term_quotient(Expr *term, Expr *divisor);
Expr *term_gcd(Expr *a, Expr *b);

Expr *poly_sum(Pool *pool, int count, Expr **parts);
Expr *poly_add(Expr *a, Expr *b);
Expr *poly_sub(Expr *a, Expr *b);
Expr *poly_mul(Expr *a, Expr *b);
Expr *poly_scale(Expr *p, int64_t factor);
Expr *poly_offset(Expr *p, int64_t addend);
static inline Expr *poly_negate(Expr *p) { return poly_scale(p, -1); }

int64_t poly_constant(Expr *p);
Expr *poly_without_constant(Expr *p);
// The greatest common divisor of the coefficients, the constant aside.
int64_t poly_content(Expr *p);
// The largest term that divides every term.
Expr *poly_common_factor(Expr *p);

// The distinct atoms, or as many as fit.
typedef struct {
  int count;
  Expr *items[32];
} Atoms;

Atoms poly_atoms(Expr *p);
bool poly_has_atom(Expr *p, const Expr *atom);
// The `c` of `p == c * factor + rest`, where no term of the rest has the factor, an atom or a monomial.
Expr *poly_cofactor(Expr *p, Expr *factor);
// `p`, with `value` for one power of the factor.
Expr *poly_replace(Expr *p, Expr *factor, Expr *value);
// Long division: the `q` of `p == q * divisor + rest`. A constant divisor also takes its multiples out of the constant.
Expr *poly_divide(Expr *p, Expr *divisor, Expr **rest);
