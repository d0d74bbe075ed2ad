// A load that is masked off leaves zeros, so the selection that pads with 0, or that guards a gather, is often idle.
#pragma once

#include "passes/index/runs.h"

// Whether `select` chooses between a loaded value and the 0 that this value is anyway wherever it is not chosen.
bool only_fills_with_zeros(Lowering *lowering, const Expr *select);
