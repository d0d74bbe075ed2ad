// Users' names, made safe for C, C++ and CUDA.
#pragma once

#include "support/arena.h"

// `name` itself, unless it could be a keyword, a built-in or a macro of some header.
const char *safe_identifier(Arena *arena, const char *name);
