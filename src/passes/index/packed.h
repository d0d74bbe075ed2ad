// Computes narrow stores two elements at a time, in the halves of a word, where no value on the way needs more than 16
// bits.
#pragma once

#include "passes/index/nests.h"

// Fills in the `values` of those tasks that gain by it, for all of their loops at once, and sets their `is_done`.
void compute_in_pairs(Lowering *lowering, const TaskList *tasks, const Held **values, bool *is_done);
