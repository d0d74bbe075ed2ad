// Stores the residual stream of a deep model.
//
//   x1 = x0 + f(x0) @ w0;  x2 = x1 + f(x1) @ w1;  ...
//
// Cut at the products alone, each layer would add up all earlier products again. Cut at x1, x2 and so on, it reads one
// tensor, its sum is its product's epilogue, and all layers have the same kernels.
#pragma once

#include "passes/schedule/planner.h"

void store_residuals(Planner *planner);
