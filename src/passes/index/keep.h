// Keeps costly values of a row in registers, so that later passes over the row need not compute them again.
#pragma once

#include "passes/index/nests.h"

// Computes those values that the batch of reductions shares with what follows it.
void keep_shared_values(Lowering *lowering, const TaskList *batch);
