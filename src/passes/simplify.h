// Rewrites an expression into a simpler one that is equal wherever the facts hold.
#pragma once

#include "passes/facts.h"

// Flattens, applies the rules and removes trivial predicates, to a fixed point, memoised in `facts`.
//
// An index comes back as a polynomial: a term, or an ADD of terms with the constant last. A term is an atom, or a MUL
// of atoms with the constant first. An atom is anything else: a variable, quotient, remainder, minimum, selection or
// conversion. Floats keep their order and their bits. Operands of the operations from OP_READ on are simplified, and
// those operations are otherwise left alone.
Expr *simplify_expr(Facts *facts, Expr *e);

// The form with the fewest operators that was found, for people to read. It is slower, and not a polynomial.
Expr *shortest_form(Facts *facts, Expr *e);

// How far an expression is rewritten. Each stage includes those before it, and `simplify_expr` is the last.
typedef enum { STAGE_FLATTEN, STAGE_SIMPLIFY, STAGE_PREDICATES, STAGE_COUNT } Stage;

Expr *simplify_until(Facts *facts, Stage stage, Expr *e);

// NULL past the last rule.
const char *rule_name(int rule);
// From now on, `firings[rule]` counts each use of a rule under these facts and under those made from them.
void count_rule_firings(Facts *facts, int *firings);
