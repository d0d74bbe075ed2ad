// What a kernel does while the one before it finishes.
#pragma once

#include "passes/index/lowering.h"

typedef enum { RELEASE_AT_END, RELEASE_AFTER_WAIT, RELEASE_AT_START } Release;

// Appends `work` to `body`, behind a wait for the predecessor if the step is dependent, and lets the successor start.
// With `prefetches`, what the threads load first from the fusion's inputs is brought into L2 before that wait.
void add_work_after_wait(KernelBuilder *builder, const Block *work, Release release, bool prefetches, Block *body);
