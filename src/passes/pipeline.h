// The passes, from a fusion's graph to its host plan.
#pragma once

#include "ir/plan.h"
#include "passes/facts.h"
#include "support/text.h"

// Overrides one of the scheduler's choices, as `--schedule name=value` does.
typedef struct {
  const char *name;
  int value;
} Setting;

// A choice that can be overridden, with the values worth trying.
typedef struct {
  const char *name, *help;
  int values[8]; // ends at the first 0
} Knob;

// Ends with a NULL name.
extern const Knob knobs[];

typedef struct {
  int arch;
  bool has_hopper_instructions; // wgmma and TMA, as under --arch sm_90a
  bool batch_invariant;
  VEC(Setting) settings;
  const char *dump_after; // a pass's name, or NULL
  Text *dump;
} PassOptions;

// The graph under some assumptions, with all that they decide folded away.
typedef struct {
  ExprList assumptions;
  Facts *facts; // the requirements and the assumptions
  Graph *graph; // holds only tensors that an output needs
} Concretization;

typedef struct Schedules Schedules;

typedef struct {
  const PassOptions *options;
  Graph *graph;
  Facts *no_facts; // the passes start from copies of it, and so share what the prover has worked out
  // From `concretize`. `general` assumes nothing. `likely` assumes the guesses, and may be the same.
  Concretization likely, general;
  Schedules *schedules; // from `schedule`
  Plan *plan;           // from `lower_indices`
} Program;

void flatten(Program *program);
void simplify(Program *program);
void eliminate_trivial_predicates(Program *program);
void concretize(Program *program);
void schedule(Program *program);
void lower_indices(Program *program);
void shorten_guards(Program *program);

// The steps of `schedule` that have a dump count too.
bool is_pass_name(const char *name);
bool dumps_after(const PassOptions *options, const char *name);
// Leaves `graph` as it was, so that it can be compiled for another architecture.
Plan *run_passes(const Graph *graph, const PassOptions *options);
