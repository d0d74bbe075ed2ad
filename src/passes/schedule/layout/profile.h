// What a region computes, whatever its layout, in a form that is quick to count.
#pragma once

#include "passes/schedule/layout/tile.h"

// The operations that depend on one set of digits. They are counted for one element.
typedef struct {
  VarSet digits;
  VarSet slides; // one step along these gives the same operations again, as in a window
  double instructions, integers, specials;
  double repeated; // instructions that later passes over a row compute again
  double repeated_specials;
  double saved, kept; // of those, the ones that keeping so many values saves
} Operations;

typedef struct {
  VarSet over, digits; // the latter are its results'
  int fields;
  int round; // the reductions that come before it, one after another
  ReductionKind kind;
} Reduced;

typedef struct {
  int passes;   // over its row, that use it
  int depth;    // the loads that its address waits for, one after another
  bool is_late; // the first pass does not use it
  bool is_gathered;
  int64_t gap;   // to the nearest earlier access that differs only by a constant, or 0
  bool has_twin; // some other access does
  VarSet slides;
  double fresh; // the share of its elements that no other access has brought
} AccessUse;

typedef struct {
  VEC(Operations) operations;
  VEC(Reduced) reductions;
  AccessUse *uses; // as the draft's accesses
  int rounds;
} Profile;

Profile *profile_of(const Draft *draft, const Sharing *sharing);
// The values for each element of a row that are worth keeping across a reduction.
int keepable_values(const Profile *profile);
const Profile *draft_profile(const Draft *draft);
