// What the schedule pass hands to the index pass.
#pragma once

#include "ir/schedule.h"
#include "passes/pipeline.h"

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

// The value that `--schedule` gives a knob, or else `usual`.
int knob(const PassOptions *options, const char *name, int usual);
// Knows that each digit is in range.
Facts *facts_with_digits(Facts *facts, const DigitList *digits);
