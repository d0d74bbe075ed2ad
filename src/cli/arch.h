// From a GPU, or from `--arch`, to what the passes may use.
#pragma once

#include "backend/backend.h"
#include "passes/pipeline.h"

// All that a GPU of this compute capability can run: sm_90a for 90.
Arch native_arch(Arena *arena, int capability);
// Without `--arch`. Only a cubin is tied to one GPU, so only then does this machine's matter.
Arch default_arch(Arena *arena, bool wants_cubin);
PassOptions passes_for(PassOptions options, Arch arch);
