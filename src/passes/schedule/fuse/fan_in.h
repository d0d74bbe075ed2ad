// Finds the tensors that are better stored because so many loads lie behind each of their elements.
//
//   y = halve(halve(halve(x)))           No work is repeated, but the loads multiply, and lie ever farther apart.
//   p -= g * rsqrt(t0 + t1 + ... + t99)  Every thread would load all of the totals.
#pragma once

#include "passes/schedule/fuse/space.h"

// `copies` is how many of the tensor's elements each element of the space needs.
bool gathers_too_much(Space *space, const Tensor *tensor, int copies);
