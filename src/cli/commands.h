// The things that fusec does. Each gives the exit status.
#pragma once

#include "cli/options.h"

int compile_command(const Options *options);
int simplify_command(Arena *arena, const char *expression, StringList assumptions);
int cpu_flags_command(Arena *arena);
