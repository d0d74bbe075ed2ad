// Prints the `wgmma` instructions that kernels use. Inline assembly must name every register, so no template can.
#pragma once

#include "backend/backend.h"

bool uses_wgmma(const Plan *plan);
// As specialisations of the device helpers' `Wgmma`.
void print_wgmma_instructions(Text *out, const Unit *unit);
