// The state of planning one variant, and the questions that planning asks about the sizes.
#pragma once

#include "passes/schedule/affine.h"
#include "passes/schedule/schedules.h"

// What a variant may assume of pointers and sizes, from most to least.
typedef enum {
  MODE_VECTOR,  // whatever makes every vector aligned and whole
  MODE_RAGGED,  // aligned pointers and long rows: vectors are cut at a row's ends
  MODE_SCALAR,  // sizes that are not 0 and fit in 32 bits
  MODE_GENERAL, // nothing
} Mode;

enum { WORKSPACE_ALIGNMENT = 256 };

typedef VEC(bool) Answers;
typedef struct Sink Sink;
typedef struct Space Space;

typedef struct {
  const PassOptions *options;
  const Graph *graph;
  Pool *pool;
  Arena *arena;
  Mode mode;
  bool mode_was_used;
  bool has_own_guards;         // each region has; see alternatives.h
  bool has_major_region;       // one that walks about as much as the largest input
  const Tensor *largest_input; // NULL until it is needed
  bool largest_is_stacked;
  ScheduledVariant variant;
  // The answers to give to the first open questions. Later ones get "yes", and are appended, up to `most_questions`.
  Answers *answers;
  int asked, most_questions;
  bool has_room_for_classes; // see `ask_class`
  bool is_rare;              // only a misaligned pointer or an unusual size gets this far
  bool is_second_try; // the first found no order, so this one cuts between reductions that cross, and copies versions
  Expr *counter;      // of the loop that the launcher repeats this graph in, or NULL
  Expr *workspace_start; // the bytes before it hold what such loops pass on
  Expr *unfit_loop;      // once planning has failed: NULL, or the counter of a loop that no kernel can hold

  TensorList tensors; // the graph's, then those that planning makes
  VEC(Sink *) sinks;
  VEC(Buffer *) buffers;
  Map stored;        // Tensor -> Buffer *[MAX_FIELDS], for those that kernels load
  Map reasons;       // Tensor -> why it is stored
  Map replaced;      // Tensor -> the Tensor that merges its partial states
  Map mergers;       // the set of those
  Map over_parts;    // the set of reductions over the parts of a tile program's walk
  Map packed;        // a reduction -> the same over packs of its elements, by their size; each maps to itself
  Map shortened;     // a reduction -> the same without its extra elements, which maps to itself
  Map links;         // a chained sum -> its first position and the next, as Expr *[2] over its axes
  Map writer_tables; // indices -> the Tensor that says which slot writes each row
  Map sorts;         // sorts, and the keys of scatters -> what schedule/sort/ has planned for them
  Map costs;         // Tensor -> int, for the inliner
  Map fan_ins;       // the memo of fan_in.c
  Map chains;        // Tensor -> the chains of reductions behind it
  Map layers;        // a parameter's address plus a layer's offset -> that layer's Buffer
  Map digit_use;     // memo of `variables_in`

  struct Search *search; // NULL, or the last one for a layout
} Planner;

// A planner for this graph, which goes on with the variant and the answers of `shared`, and has planned nothing yet.
Planner planner_for(const Planner *shared, const Graph *graph);

// Whether to specialise for `condition`, which then joins the guard. Planning runs again for the other answer, as far
// as the budget of variants goes, so what follows "no" must be right at every size.
bool ask(Planner *planner, Expr *condition);
// The same for a condition that seldom holds. "Yes" gets one variant, which takes nothing from the others' budget.
bool ask_if_unusual(Planner *planner, Expr *condition);
// The same for a condition that picks a product's tiles. The wrong ones cost several times the time, so these have a
// budget of their own, and end the other questions.
bool ask_class(Planner *planner, Expr *condition);
// Turns the last "yes" into "no", and drops the answers after it. False when all were "no".
bool next_answers(Answers *answers);
// Adds `condition` to the guard with no alternative in this mode, unless it cannot hold.
bool assume(Planner *planner, Expr *condition);
bool is_known(Planner *planner, Expr *condition);
static inline Expr *is_multiple(Expr *e, int of) { return expr_with_int(OP_EQ, expr_with_int(OP_MOD, e, of), 0); }
Expr *on_sizes(Planner *planner, Expr *e);
Expr *number(const Planner *planner, int64_t value);
// A guess at a host value's magnitude, to compare amounts of work.
double estimate(Planner *planner, Expr *e);
double estimated_elements(Planner *planner, const Tensor *tensor);
// The product of the extents of those digits that are in `set`.
Expr *volume(Planner *planner, const DigitList *digits, VarSet set);
// The number of a tensor's elements, which for a reduction are its results.
Expr *outer_volume(Planner *planner, const Tensor *tensor);
// The number of elements behind each result of a reduction.
Expr *inner_volume(Planner *planner, const Tensor *tensor);

// An estimate.
double largest_input_elements(Planner *planner);
// Whether walking these digits is little beside reading the largest input, and so not worth a variant.
bool is_lesser_work(Planner *planner, const DigitList *digits);

// The GPU.
int sm_count(const Planner *planner);
int threads_per_sm(const Planner *planner);
int largest_cluster(const Planner *planner);
