// Lets kernels read the versions of a tensor that is updated in place from its own memory, with no copy.
//
//   cache[0, slots] = a;  b = f(cache[0])     version 1
//   cache[1, slots] = b;  c = f(cache[1])     version 2
//
// Version 1 is read only where version 2 does not write, so both are the parameter's memory. Each gets a buffer of its
// own at that address, which puts its readers after its writers. If any read is not safe, the versions are copies.
#pragma once

#include "passes/schedule/planner.h"

// The set of the versions that are read, and can be held so.
Map versions_in_place(Planner *planner);
// The tensor that a chain of updates starts from.
Tensor *first_version(Tensor *tensor);
