// What a kernel does while the one before it finishes.
#pragma once

#include "passes/index/lowering.h"

// Appends to `body` a prefetch of what each thread of `regions` loads first from the fusion's inputs.
void prefetch_inputs(KernelBuilder *builder, const Block *regions, Block *body);
