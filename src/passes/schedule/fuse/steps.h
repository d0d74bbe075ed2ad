// Inlines recurrences. A space takes their steps in order along its step digits, and carries each element that it
// reads.
#pragma once

#include "passes/schedule/fuse/inliner.h"

// What stands for a recurrence in the space, where its step 0 is the step digits' value `first_step`.
struct Registers {
  const Tensor *recurrence;
  Expr *first_step;
  Buffer *buffer;
};

// What a read of a recurrence is, or NULL.
Expr *inline_state(Inliner *inliner, Expr *read);
// The store that takes one of `inliner->states` to the next step. Its expressions still read tensors.
Store step_of_state(Inliner *inliner, Expr *read);
// Whether a sink of the space is part of the tensor's cycle, which must then be computed whole.
bool computes_cycle_of(const Space *space, const Tensor *tensor);
// Sets the space's obstacle where its work cannot be done in one pass over the steps.
void check_steps(Space *space);
// Where to cut for an obstacle that is part of a cycle. NULL where no cut helps.
Tensor *cut_for_cycle(const Space *space);
