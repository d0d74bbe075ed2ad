// What the schedule pass hands to the index pass.
#pragma once

#include "ir/schedule.h"
#include "passes/pipeline.h"
#include "passes/simplify.h"

typedef struct {
  const Graph *graph;
  ExprList guard;
  Facts *facts;            // the requirements and the guard
  bool is_general;         // the last variant, which may assume nothing
  bool is_stand_in;        // for the variant before, where the device has no room for its clusters
  const char *name_suffix; // of its kernels
  const char *groups;      // as `--dump-after fuse` prints them, or NULL
  VEC(Launch) launches;
  bool is_unusual; // see `ask_if_unusual`
  Map derived;     // from each VAR_DERIVED to its definition, for `expr_substitute`
  Expr *workspace_bytes;
} ScheduledVariant;

struct Schedules {
  VEC(ScheduledVariant) variants;
};

// A host value as the launcher computes it: with each derived variable defined, and simplified under the guard.
static inline Expr *at_launch(ScheduledVariant *variant, Expr *e) {
  return simplify_expr(variant->facts, expr_substitute(e, &variant->derived));
}

// The value that `--schedule` gives a knob, or else `usual`.
int knob(const PassOptions *options, const char *name, int usual);
// Knows that each digit is in range.
Facts *facts_with_digits(Facts *facts, const DigitList *digits);
