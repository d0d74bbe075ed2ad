// Interned names, which compare by address, and the search for the one that a misspelling meant.
#pragma once

#include "support/arena.h"

// `(Names){.arena = arena}` is an empty one.
typedef struct {
  Arena *arena;
  const char **slots;
  size_t count, capacity;
} Names;

const char *intern(Names *names, const char *text);

// `(Suggestion){.typed = name}` has seen no candidate yet.
typedef struct {
  const char *typed, *best;
  int distance;
} Suggestion;

// The first of equally near candidates wins.
void suggestion_consider(Suggestion *suggestion, const char *candidate);
// "; did you mean 'x'?", or nothing.
const char *suggestion_text(Arena *arena, const Suggestion *suggestion);
