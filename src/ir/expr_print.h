// Prints expressions in the language's syntax, for people, dumps and the manifest.
#pragma once

#include "ir/expr.h"

// A stride prints as `x.stride(0)`, an address as `x`, a read as `x[i0, i1]`. Shared subexpressions are repeated.
const char *expr_string(const Expr *e);
// Likewise, but an operand or a node that is a key of `names` prints as the string that it maps to.
const char *expr_string_with_names(const Expr *e, const Map *names);
