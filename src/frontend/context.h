// The state of the evaluation of one fusion: where it is, what it has required, and how it fails.
#pragma once

#include "frontend/ast.h"
#include "frontend/bounds.h"
#include "ir/graph.h"

typedef struct Value Value;
typedef struct Library Library;

// The variables of a fusion, of an inlined def, or (always empty) of a const.
typedef struct Frame {
  struct Frame *caller;
  const Ast *function; // NULL unless it is a def
  Location call_site;
  int depth;
  Map variables;
  VEC(const char *) names; // the keys of `variables`, for suggestions
  const Value *returned;
} Frame;

typedef struct {
  Arena *arena;
  Pool *pool;
  Library *library;
  Graph *graph;
  Frame *frame;
  Location at; // the operation being evaluated
  int nesting;
  int reductions;
  int time;              // the number of updates so far
  const Ast *numpy_call; // the call of NumPy's that is running, or NULL
  Expr *guard;           // NULL, or the condition under which `and`, `or` or `if ... else` reaches this operand
  ExprList *free_names;  // non-NULL in `fusec simplify`, where an unknown name is a new integer
  Map constants;         // name -> Value
  Map required, guessed;
  Map binds;           // variable -> the constant that --bind gives it
  Map signs;           // the expressions that are known not to be negative
  Map broadcast_parts; // Expr -> the ExprList of extents that it is the broadcast of
  Map labels;          // Expr -> what messages call it
  Map weakly_named;    // tensors named by the prelude, whose names give way to the user's
  struct Tape *tape;   // NULL until it is needed; see gradients/tape.h
  Expr *counter;       // of the innermost loop of launch-time length that is running, or NULL
  Map restrictions;    // Value -> what reading it takes; see loops/carried.h
} Context;

Context *context_new(Library *library, Pool *pool);

// Reports at the current operation, or at the user's call when that is in the prelude, with the calls that led there.
_Noreturn void fail(const Context *c, const char *format, ...) __attribute__((format(printf, 2, 3)));
// The same, with a note that points at another place.
_Noreturn void fail_with_note(const Context *c, Location place, const char *note, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
bool is_in_prelude(const Context *c);
Location user_location(const Context *c);
// Counts work towards MAX_WORK.
void spend(Context *c, int steps);

// A condition for the launcher to check, or a compile error when it is constant and false.
void require(Context *c, Expr *condition, const char *format, ...) __attribute__((format(printf, 3, 4)));
// The same for `extent >= 0`. `what` starts the message.
void require_nonnegative(Context *c, Expr *extent, const char *what);
void guess(Context *c, Expr *condition);

// A quick test that leaves most cases to the prover.
bool is_nonnegative(Context *c, Expr *e);
void note_nonnegative(Context *c, Expr *e);

// For messages: the expression, or where that would be too long to read, its label or `?`.
const char *extent_text(const Context *c, Expr *e);
// The first label wins.
void label_extent(Context *c, Expr *extent, const char *label);
