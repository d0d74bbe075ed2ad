// A block of the launcher that is being printed, and the host expressions in it.
//
// An integer or a boolean is a `Size` there (see `host/1_integers.cuh`), and a float is a `double`. Evaluating one has
// no effect, so it can be bound to a local ahead of the condition under which it matters.
#pragma once

#include "backend/signature.h"

typedef VEC(const char *) Messages;

// What the functions of one fusion share.
typedef struct {
  const Unit *unit;
  const Fusion *fusion;
  Signature signature; // with the names that the launcher uses
  Names names;
  Messages refusals; // status -1 is the first
} Launcher;

typedef struct {
  Launcher *launcher;
  Text *out;
  Names names;
  Map spellings;
  Map *uses;       // how often each expression is an operand, in the whole function
  Map *read_names; // the arguments that the function reads
  int locals;
  Map counters; // from the name of a loop's counter, by its address, to what it is called here
} Scope;

// The body of a function.
Scope scope_new(Launcher *launcher, Text *out);
Scope scope_nested(const Scope *outer);
// Announces an expression that will be printed, so that what it shares with others gets a name.
void scope_expect(Scope *scope, Expr *e);
// The name of an argument, which then counts as read. `user_name` is NULL for one that is not the user's.
const char *scope_argument(Scope *scope, Role role, const char *user_name);

// These first print any locals that they need, so each takes a statement of its own.
const char *host_expr(Scope *scope, Expr *e);
// For an `if`: it stops at the first part that decides it, and is false where it overflows.
const char *host_condition(Scope *scope, Expr *e);
// A name for the value, after `hint` if it needs a new one.
const char *host_local(Scope *scope, Expr *e, const char *hint);
// `{M, N}`
const char *host_list(Scope *scope, int count, Expr *const *items);

// Prints a return of the negative status that stands for the message, unless the C++ condition `passes` is true.
void refuse_unless(Scope *scope, const char *passes, Location location, const char *message);
