// From a space to a region with a schedule.
#pragma once

#include "passes/schedule/accesses.h"
#include "passes/schedule/fuse/space.h"

// Takes the space's digits, merged wherever all accesses walk them together.
Region *region_of_space(Space *space);

typedef struct Staging Staging;

enum { STAGING_THREADS = 128, STAGED_PER_THREAD = 32 };

typedef struct Search Search;

// A region on its way to a layout.
typedef struct {
  Planner *planner;
  Region *region;
  Search *search;
  Accesses accesses;
  const Access *leading; // NULL when nothing depends on a digit
  const Access *crossed; // a major access that is contiguous along another digit, or NULL
  const Staging *staged; // NULL, or the accesses that a block moves through shared memory, as one stretch
  VarSet blocking, partial;
  VarSet steps;
  VarSet results;          // a thread holds all of these, but needs them only once its row is reduced
  VarSet chained;          // a chain runs along these or starts by them, so a thread has one value of each at a time
  VarSet sampled;          // while a proposal is priced, the bands of these have a typical length for their unknown one
  const Region *neighbour; // whose block it would best take, or NULL
  int vector_bytes;        // at most
  int shared_room;
  bool shares_launch;
  bool is_lesser;         // beside the fusion's other regions
  bool is_small;          // so little work that latency rules
  bool may_ask;           // only a region's first tile adds questions to the variant
  bool transposes;        // through shared memory
  bool compares_places;   // some value is selected by its position
  bool has_varying_block; // its number of threads depends on sizes
  bool aligns_only_stores;
  bool picks_in_thread; // no picked digit may lie across lanes
} Draft;

// `beside` is the launch that it would best share, or NULL. With `is_followed`, other regions may want to share it too.
void schedule_region(Planner *planner, Region *region, const Launch *beside, bool is_followed);
// The bytes of shared memory that one more region may take.
int shared_room(const Launch *launch);

// Whether a thread holds all of the digit's values.
bool is_whole(const Digit *digit);
// The first digit in the access's order that is not whole, or NULL.
Digit *fastest_digit(const Access *access);
// The elements side by side that a thread's tile spans of the access.
int spanned_run(const Access *access);
// The elements that a thread holds of something that depends on these digits.
int tile_elements(const Region *region, VarSet set);
