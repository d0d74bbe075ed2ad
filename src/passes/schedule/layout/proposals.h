// Proposers list the legal layouts of a region, and the cost model picks one.
#pragma once

#include "passes/schedule/layout/bands.h"

typedef struct Proposal Proposal;

// One layout of the bands. A field that its `lay_out` does not read is 0.
struct Proposal {
  void (*lay_out)(Draft *draft, const Proposal *proposal);
  Strategy strategy;
  int threads; // of a block, at most
  int repeat;
  int lanes;        // threads side by side
  int cluster;      // blocks
  int rows;         // that a thread takes at once
  int turns;        // that a thread should take along its row
  int waves;        // blocks for each SM
  int ahead;        // pages for each SM that it asks L2 for early
  bool keeps;       // costly values across a reduction
  const void *plan; // what the proposer has worked out for all of its proposals
};

// The sizes that a variant's answers leave possible, as far as proposals differ on them. 0 stands for no bound.
typedef struct {
  double least_width, most_width; // elements along the blocking digits
  double least_rows, most_rows;   // along the others
  bool has_few_rows;              // so that latency rules
  bool needs_clusters;            // its rows are long, and few or read again
} SizeClass;

SizeClass *size_class(const Draft *draft);
// `ask` for the region's first tile. Later ones must make do with its answers.
bool settle(const Draft *draft, Expr *condition);

// The values that a proposer tries, up to a -1: the one that `--schedule` gives the knob, or else `usual`.
const int *choices(const Draft *draft, const char *knob_name, const int *usual);
#define EACH_CHOICE(value, draft, knob_name, ...)                                                                      \
  for (const int *value = choices(draft, knob_name, (const int[]){__VA_ARGS__, -1}); *value >= 0; value++)
// The sizes of a block where any would do. Regions that share a launch agree on one.
const int *block_sizes(const Draft *draft);
// Whether a thread may take so many tiles of so many registers. Only one is always allowed.
bool may_repeat(const Draft *draft, int repeat, int registers);

// Whether the region has any proposal yet, for any tile.
bool has_proposals(const Draft *draft);
void propose(Draft *draft, Proposal proposal);
// Proposes it as it is, and with as many blocks of `threads` to an SM as leave a thread its `held` registers and some.
void propose_with_caps(Draft *draft, Proposal proposal, int threads, int held);

// Lays the region out in the cheapest way that `propose_all` gives for any tile.
void choose_layout(Draft *draft, void (*propose_all)(Draft *draft));
// Lays the bands out, and derives the rest of the region. False where a butterfly would reach beyond its warp.
bool complete_layout(Draft *draft, const Proposal *proposal);

// The proposers.
void propose_pointwise(Draft *draft);
void propose_chains(Draft *draft);
void propose_transposes(Draft *draft);
void propose_rows(Draft *draft);
void propose_columns(Draft *draft);
void propose_parts(Draft *draft);
void propose_steps(Draft *draft);
// Adds the band of steps, once the others are laid out.
void lay_out_steps(Draft *draft);
