// Gathers accesses to neighbouring elements into runs, and moves each run in as few vectors as its alignment allows.
#pragma once

#include "passes/index/scope.h"
#include "passes/index/values.h"

// An access at `base + place`, where the place depends only on loops over tiles.
typedef struct {
  Expr *place;
  VarSet loops; // of the place
  Expr *condition;
  Expr *value; // what is stored, or the OP_LOAD
  bool is_load;
} Use;

typedef struct {
  Buffer *buffer;
  Expr *base;
  VarSet outer;    // there is one run for each value of these loops
  int width;       // elements per vector: the base is a multiple of it
  int start, stop; // the places, rounded outwards
  int last;        // the highest place in use
  VEC(Use) uses;
  ExprList wanted; // where one of these fails, nothing looks at the loaded values
  bool is_major;
  bool is_unaligned; // one vector, which is cut out of two aligned ones
} Run;

typedef VEC(Run *) RunList;

// `loops` are all that the access happens in.
Run *add_to_runs(Lowering *lowering, RunList *runs, Buffer *buffer, Expr *offset, VarSet loops, Use use);
// Fills in `lowering->runs`.
void gather_loads(Lowering *lowering, const ExprList *roots);
// A condition that holds if `condition` does for any values of these unrolled loops.
Expr *for_some(Lowering *lowering, Expr *condition, VarSet loops);
// A condition that implies it for all of them; False when none is known.
Expr *for_all(Lowering *lowering, Expr *condition, VarSet loops);
Expr *loaded_element(Lowering *lowering, Expr *load);
// Whether two of its elements have one place, as the overhang of one short row and the start of the next do.
bool has_shared_places(Lowering *lowering, const Run *run);
// The elements that its array needs: a short run takes part of a vector.
int run_length(const Run *run);
// The place of a use within its run's array.
Expr *place_in_run(Lowering *lowering, const Run *run, const Use *use);

// transfers.c
void emit_load(Lowering *lowering, const Run *run);
// Its two halves, which do not tell the scope that it holds the run.
Held *declare_loaded(Lowering *lowering, const Run *run, const char *suffix);
void emit_load_into(Lowering *lowering, const Run *run, const Held *held);
// Asks for what the run will be once `first` is `next`.
void emit_prefetch(Lowering *lowering, const Run *run, Expr *first, Expr *next);
// Of this many parts of an input, the first that one pass leaves in L2 for the next.
Expr *first_kept(Expr *count);
void emit_store(Lowering *lowering, const Run *run, const Held *values);
// Calls `visit` for each place that a use takes, with the values of its loops as replacements.
void for_each_place(Lowering *lowering, const Use *use, void (*visit)(void *context, int place, Map *values),
                    void *context);
ExprList without_loads(Lowering *lowering, const ExprList *conditions);
