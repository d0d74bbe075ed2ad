// Holds a fusion to `--batch-invariant`.
#pragma once

#include "passes/schedule/schedules.h"

// Fails unless every variant adds floats in the same order as the last.
void check_invariance(const Program *program);
