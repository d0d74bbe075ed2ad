// The things that fusec does. Each gives the exit status.
#pragma once

#include "cli/options.h"

int compile_command(const Options *options);
int run_command(const Options *options);
int bench_command(const Options *options);
int tune_command(const Options *options);
int simplify_command(Arena *arena, const char *expression, StringList assumptions);
int cpu_flags_command(Arena *arena);

// What the last one prints: words for a shell. NULL on failure, when it has printed why.
const char *cpu_flags(Arena *arena);
