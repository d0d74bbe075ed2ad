// What operations cost on the GPU.
#pragma once

#include "ir/expr.h"

// An H100 can issue this many while it moves one byte to or from memory.
enum { INSTRUCTIONS_PER_BYTE = 10 };

// For one element, as the device helpers compute it.
int instructions_of(Op op);
