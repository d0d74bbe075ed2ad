// Source text without its comments and layout.
#pragma once

#include "frontend/frontend.h"

// On one line.
const char *source_text(Arena *arena, Location location);
// The fusion, the defs and consts that it reaches, and its `--bind` and `-D`: a line for each, sorted, without blanks.
const char *canonical_source(const Module *module, const Graph *graph);
