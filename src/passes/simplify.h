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
