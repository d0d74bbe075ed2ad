// The inside of `Facts`, for the prover and the rules. Every expression given to these functions is flat.
#pragma once

#include "passes/facts.h"
#include "passes/flatten/flatten.h"
#include "passes/simplify.h"

// `value % modulus == 0`.
typedef struct {
  Expr *value, *modulus;
  Expr *quotient; // the atom `value // modulus`, where the value is a monomial; otherwise NULL
} Multiple;

// A list, newest first, whose tail older knowledge shares.
typedef struct Assumed {
  Expr *condition;
  const struct Assumed *earlier;
} Assumed;

typedef struct {
  Map rewritten[STAGE_COUNT], intervals, congruences, signs, relations;
} Memos;

// It does not change once it is made: assuming a fact leads to another one, which every holder of this one shares.
typedef struct Knowledge Knowledge;
struct Knowledge {
  Pool *pool;
  Knowledge *host;         // the latest one to have learnt about the host alone
  Knowledge *earlier_host; // the one before that
  Knowledge *same_sizes;   // the earliest one that knows all that this one does about host expressions
  int horizon;             // the depth below which that one's answers stand
  Map successors;          // from a condition to the knowledge that includes it
  const Assumed *assumed;  // to be learnt again when something in them is replaced
  Map bounds;              // from a polynomial without a constant to its Interval
  Map replacements;        // from an atom, a monomial or a condition to what it equals
  ExprList products;       // the monomials among those
  ExprList relations;      // polynomials that are not negative
  VEC(Multiple) multiples;
  Map alignments;        // from an address to a constant that divides it. There are too many for that list.
  ExprList open;         // the `or`s and `!=`s among the assumed
  bool is_contradictory; // only while a fact is being learnt
  bool has_refused;      // it left out an assumption that contradicted the others
  int learning_budget, rewriting_depth, dividing_depth;
  int *firings; // NULL, or a count per rule
  Memos memos;
};

struct Facts {
  Knowledge *knowledge;
};

// Past SHALLOW_DEPTH an expression is deep. A fact, or a proof, looks REACH levels down into what it is about.
enum { SHALLOW_DEPTH = 5, REACH = 12 };

// Most facts are about indices alone. Host expressions then keep the memos that they had.
static inline Knowledge *keeper_of(Knowledge *k, const Expr *e) { return e->on_host ? k->same_sizes : k; }

// The earlier knowledge that answers for `e`, or NULL. A deep host expression is worked out once: not again under each
// tensor's facts about its indices, nor under each fact about something far deeper. That keeps long chains linear.
static inline Knowledge *delegate_for(const Knowledge *k, const Expr *e) {
  if (!e->on_host || e->depth <= SHALLOW_DEPTH) return NULL;
  Knowledge *delegate = k->host;
  while (delegate->host != delegate || e->depth < delegate->horizon)
    delegate = delegate->host != delegate ? delegate->host : delegate->earlier_host;
  return delegate == k ? NULL : delegate;
}

Expr *rewritten(Knowledge *k, Stage stage, Expr *e);
static inline Expr *simplified(Knowledge *k, Expr *e) { return rewritten(k, STAGE_PREDICATES, e); }

// interval.c
Interval interval_of(Knowledge *k, Expr *e);
// Interval arithmetic on ADD, SUB or MUL. It says whether the true bounds fit in `type`, in which the operands do.
bool fits_in(Type type, Op op, Interval a, Interval b);

// The value is `residue` plus a multiple of `modulus`; with a modulus of 0, it is the residue.
typedef struct {
  int64_t modulus, residue;
} Congruence;

// divisibility.c
Congruence congruence_of(Knowledge *k, Expr *e);
int64_t divisor_of(Knowledge *k, Expr *e);
// Whether an assumed multiple makes this quotient exact.
bool is_exact_quotient(Knowledge *k, const Expr *atom);
// Spells each known multiple as modulus times quotient, by preference in terms that `divisor` has.
Expr *expand_multiples(Knowledge *k, Expr *p, Expr *divisor);
// The one spelling of `p` among those that the known multiples allow.
Expr *normalize_multiples(Knowledge *k, Expr *p);
// As `poly_divide`, with the known multiples, and by a sum only where that leaves fewer terms.
Expr *split_multiples(Knowledge *k, Expr *p, Expr *divisor, Expr **rest);

// inequality.c
bool prove_nonnegative(Knowledge *k, Expr *p);
bool prove_nonzero(Knowledge *k, Expr *p);
static inline bool prove_positive(Knowledge *k, Expr *p) { return prove_nonnegative(k, poly_offset(p, -1)); }
static inline bool prove_negative(Knowledge *k, Expr *p) { return prove_positive(k, poly_negate(p)); }
static inline bool prove_at_most(Knowledge *k, Expr *a, Expr *b) { return prove_nonnegative(k, poly_sub(b, a)); }
static inline bool prove_less(Knowledge *k, Expr *a, Expr *b) { return prove_positive(k, poly_sub(b, a)); }
// Whether `b` is positive and `a // b` is proved to be one constant, which it stores.
bool has_constant_quotient(Knowledge *k, Expr *a, Expr *b, int64_t *quotient);

// learn.c
Knowledge *knowledge_new(Pool *pool);
Knowledge *knowledge_with(Knowledge *k, Expr *condition);
