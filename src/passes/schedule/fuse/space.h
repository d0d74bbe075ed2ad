// A space is a set of sinks over common digits, with every tensor between them and memory inlined.
#pragma once

#include "passes/schedule/fuse/sinks.h"

typedef struct {
  Sink *sink;
  Expr *axes[MAX_AXES]; // the sink's axes, in digits
  Expr *target[MAX_AXES];
  Expr *key; // of its repeats, if it has any
} Member;

enum { MOST_EQUAL_PIECES = 8 }; // of a concatenation, that one thread takes
// In elements.
enum {
  LONGEST_FENCED_ROW = 2048,
  LONGEST_TRANSPOSED_ROW = 1024,
  LARGEST_BLOCK_TILE = 32768,
  WIDEST_COLUMN_SUMS = 16384
};

struct Space {
  Planner *planner;
  Facts *facts;
  DigitList digits; // outermost first
  int next_bit, variables_made;
  VEC(Member) members;

  // What `inline_tensors` found.
  StoreList stores;
  ReductionList reductions;
  Map reduced_tensors; // Reduction -> its Tensor
  Map reduced_axes;    // Reduction -> Expr *[MAX_AXES], in digits
  LabelList labels;
  ExprList reads; // of every tensor, at each index that is needed, consumers first
  BufferList loaded;
  Map layers;         // Param -> the first index of all its accesses, or an axis if they differ
  Tensor *recurrence; // NULL, or one of those whose steps it takes
  Expr *part;
  VarSet fenced;
  Digit *slot; // as in Region
  Expr *slot_key;
  Tensor *obstacle; // set when it failed: this tensor cannot be computed here
  const char *why;
};

// Digits

Space *space_of_sink(Planner *planner, Sink *sink);
Space *copy_space(const Space *space);
Digit *add_digit(Space *space, Expr *extent, bool is_inner);
// Brings `facts`, and which digits may be empty, up to date.
void renew_facts(Space *space);
VarSet digits_in(const Space *space, Expr *e);
VarSet member_digits(const Space *space, const Member *member, int first_axis, int end_axis);
// The axes that stay in what a sink writes.
int kept_rank(const Sink *sink);
// Whether a thread can hold all of these digits' values, and with those that it owns already no more than `most`.
bool can_own(const Space *space, VarSet set, int most);
void own(Space *space, VarSet set);
VarSet inner_digits(const Space *space);
// In the members' axes.
void replace_digit(Space *space, const Digit *digit, Expr *value);
// For an order between a size and some index, which goes to `compared`: the index's first value past it. Else NULL.
Expr *edge_of(const Space *space, const Expr *comparison, Expr **compared);
// Splits one digit so that a quotient, remainder or comparison in `e` will vanish. False when there is none.
bool refine(Space *space, Expr *e, Map *seen);
// Whether the member's axes, which may overshoot, take each value once as the digits do.
bool covers_exactly(Space *space, const Member *member);

// Inlining

bool inline_tensors(Space *space);
// While the planner `is_second_try`: a reduction whose result varies along another's digits. Otherwise NULL.
// With `only_inlined`, it is one that the fusion is not cut at yet.
Tensor *interdependent_reduction(const Space *space, bool only_inlined);
