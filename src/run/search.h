// The tuner's search: from the default schedule, the best change of one knob, until none helps.
#pragma once

#include "passes/pipeline.h"
#include "run/build.h"

typedef VEC(Setting) SettingList;

typedef struct {
  SettingList settings; // in the order of the knobs
  const char *work;     // the same for candidates that launch the same code in the same way
  Plan *plan;
  Build *build;
  double microseconds; // infinite for one that cannot be used
} Candidate;

typedef VEC(Candidate) CandidateList;

typedef struct {
  Arena *arena;
  const Knob *knobs;
  void *context;
  // Gives one without `work` for settings that the compiler refuses.
  Candidate (*plan)(void *context, SettingList settings);
  // Gives each its `build`.
  void (*build)(void *context, CandidateList candidates);
  // A candidate's first timing, which also checks it. The default comes first.
  double (*try_out)(void *context, const Candidate *candidate);
  double (*time_again)(void *context, const Candidate *candidate);
} Search;

typedef struct {
  SettingList settings; // none, unless they are clearly faster than the default
  double microseconds, default_microseconds;
} Outcome;

Outcome find_schedule(const Search *search);
// `threads=128 repeat=2`, or `default`.
const char *settings_text(Arena *arena, SettingList settings);
