// Emits the loop over a region's steps, with its states in registers.
#pragma once

#include "passes/index/stages.h"

// Also makes the stores, in the steps and after them.
void emit_steps(Lowering *lowering, const Writes *writes);
