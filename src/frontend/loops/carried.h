// Runs a `for` of launch-time length: finds what one step hands to the next, and makes states of it.
#pragma once

#include "frontend/loops/iterable.h"

void run_counted_loop(Context *c, const Ast *statement, const Iterable *iterable, Expr *count);
// The same for a loop that could be unrolled instead. False, with nothing done, where its body needs that.
bool try_counted_loop(Context *c, const Ast *statement, const Iterable *iterable, Expr *count);

// Some values around such a loop can be read only under a condition, or not at all: one that only its steps assign, or
// one that changes in a way that no state can. `name` is where it is read, or NULL.
void check_restriction(Context *c, const Value *value, const Ast *name);
// The result of a `stack` or `cat` of a list that such a loop has appended to. NULL for any other call.
const Value *join_appended(Context *c, const Ast *call);
