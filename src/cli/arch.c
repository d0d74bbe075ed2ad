#include "cli/arch.h"

#include <string.h>

#include "run/device.h"

static const Arch portable = {90, "sm_90"}, hopper = {90, "sm_90a"};

Arch native_arch(Arena *arena, int capability) {
  return capability == hopper.number ? hopper : (Arch){capability, arena_printf(arena, "sm_%d", capability)};
}

Arch default_arch(Arena *arena, bool wants_cubin) {
  return wants_cubin && gpu_capability(arena) == hopper.number ? hopper : portable;
}

PassOptions passes_for(PassOptions options, Arch arch) {
  options.arch = arch.number;
  options.has_hopper_instructions = !strcmp(arch.name, hopper.name);
  return options;
}
