// One attempt at inlining a space's tensors. It ends early when it splits a digit or meets an obstacle.
#pragma once

#include "passes/schedule/fuse/space.h"

typedef struct {
  Space *space;
  Planner *planner;
  Map wanted;   // Tensor -> ExprList of its reads
  Map bodies;   // read -> what it is, in terms of other reads
  Map resolved; // expression -> the same without reads
  Map seen, refined;
  VarSet active; // the sinks' digits, and those that reductions have claimed
  VarSet varied; // along these, the result of a wanted reduction changes
  int reductions_met;
  bool starts_over;
  ExprList states; // the reads of recurrences that it carries, each at the step in hand
  VEC(struct Registers) registers;
} Inliner;

// `e` with each axis replaced, simplified.
Expr *at_axes(Space *space, Expr *e, int rank, Expr *const *axes);
// Gives up on this attempt, and returns NULL.
Expr *obstruct(Inliner *inliner, Tensor *tensor, const char *why);

// An equal body, in which the branches of a selection name each element alike.
Expr *with_shared_reads(Space *space, Expr *body);

// What a read of a reduction or a scan is, or NULL.
Expr *inline_reduction(Inliner *inliner, Expr *read);
// Field `field` of the tensor's reduction over `axes`, of which the inner ones are made of the digits in `over`.
Expr *reduction_at(Space *space, Tensor *tensor, ReductionKind kind, Expr *const *axes, VarSet over, int field);

// Whether it is a sum, product, maximum or minimum of all its elements.
bool is_binary(const Tensor *tensor);
// What such a reduction makes of two elements.
Expr *combined(const Tensor *tensor, Expr *a, Expr *b);
// The read of a reduction over a few elements, in terms of those; or NULL.
Expr *written_out(Space *space, const Expr *read);
enum { LARGEST_WINDOW = 121 };
// Whether it reduces small windows that overlap.
bool reduces_windows(Planner *planner, const Tensor *tensor);
// The read, in terms of a reduction that is as long as the `free` digits; or NULL.
Expr *without_extras(Space *space, Expr *read, VarSet free);

// Where two reads of a tensor differ in one bit, makes them picks of one value, so that the work is not doubled.
void pick_pairs(Inliner *inliner, Tensor *tensor, ExprList *reads);
// Notes the reads in `e` as wanted.
void want(Inliner *inliner, Expr *e);
