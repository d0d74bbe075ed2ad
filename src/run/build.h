// Builds a fusion's `.cu` into a shared object, and loads it.
#pragma once

#include "backend/backend.h"
#include "run/env.h"

// An argument of `_query` or `_launch`. The generated code declares the same union.
typedef union {
  void *pointer;
  int64_t integer;
  double real;
} Word;

typedef struct {
  const char *code;
  bool needs_cublas;
  // Set once it is loaded. The first two take their function's arguments as an array.
  int (*query)(const Word *arguments);
  int (*launch)(const Word *arguments);
  const char *(*error)(int status);
} Build;

typedef VEC(Build *) BuildList;

typedef struct {
  Arch arch;
  const char *cpu_flags; // the emulator's, as words for a shell; NULL to build for a GPU
} Target;

Build *generate_build(Arena *arena, Plan *plan, Arch arch);
// Runs a compiler on each processor. A build that fails stays unloaded, and its compiler has printed why.
void load_builds(Env env, Target target, BuildList builds);
// Gives up on a failure.
void load_build(Env env, Target target, Build *build);
