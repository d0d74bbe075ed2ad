// Prints a kernel's IR as a CUDA function.
#pragma once

#include "ir/plan.h"
#include "support/text.h"

// From `extern "C"` to the closing brace. A pointer is `const T *` or `T *`, with T as `device_type` spells it.
void print_kernel(Text *out, const Kernel *kernel, const char *symbol);
