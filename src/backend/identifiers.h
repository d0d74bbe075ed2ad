// Users' names, made safe for C, C++ and CUDA.
#pragma once

#include <stdbool.h>

#include "support/arena.h"
#include "support/map.h"

// `name` itself, unless it could be a keyword, a built-in or a macro of some header.
const char *safe_identifier(Arena *arena, const char *name);
// The same for a field or a prototype's parameter, which may share a function's name.
const char *safe_field_name(Arena *arena, const char *name);

// The names in use in one scope.
typedef struct Names {
  Map taken; // from a name to the last number that was put after it, or 1
  const struct Names *outer;
} Names;

Names names_new(Arena *arena);
// A scope inside `outer`, which must outlast it. What it takes stays free outside.
Names names_nested(const Names *outer);
bool name_is_taken(const Names *names, const char *name);
// Takes `wanted`, or if that is in use the first free one of `wanted_2`, `wanted_3`, ...
const char *take_name(Names *names, const char *wanted);
void reserve_name(Names *names, const char *name);
// `take_name` of `safe_identifier`.
const char *claim_name(Names *names, const char *wanted);

// Any bytes, as plain ASCII that is harmless in a string literal, and in the middle of a `//` comment.
const char *escaped_for_c(Arena *arena, const char *text);
