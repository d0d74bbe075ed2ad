// Depfiles, in the dialect that Make, Ninja and CMake all read.
#pragma once

#include "cli/options.h"

const char *escaped_for_make(Arena *arena, const char *path);
// On failure it has printed why.
bool print_depfile(Text *out, const Options *options, StringList inputs);
