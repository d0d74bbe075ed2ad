// The printings of a file's plans.
#pragma once

#include "ir/plan.h"
#include "support/text.h"

typedef struct {
  int number;       // 90
  const char *name; // "sm_90", or "sm_90a"
} Arch;

typedef VEC(Arch) ArchList;

typedef struct {
  const Graph *graph;
  const char *name;  // with `--prefix`: what its exported names start with
  VEC(Plan *) plans; // one per architecture
} Fusion;

// Everything that one run of the compiler makes.
typedef struct {
  Arena *arena;
  const char *source_name;
  const char *prefix;
  ArchList archs; // ascending
  VEC(Fusion) fusions;
  Map symbols; // from each Kernel to its exported name
} Unit;

// Fills in `symbols`, which the printers need.
void name_kernels(Unit *unit);

void print_cuda(Text *out, const Unit *unit);
void print_header(Text *out, const Unit *unit);
void print_rust_bindings(Text *out, const Unit *unit);
void print_manifest(Text *out, const Unit *unit);
void print_explanation(Text *out, const Unit *unit);
void print_explanation_graph(Text *out, const Unit *unit);

// Compiles with NVRTC. On failure it has printed why.
bool make_cubin(Text *out, const char *cuda, Arch arch);

// `model.fus:9`, escaped for C.
const char *place_for_c(Arena *arena, Location location);
// The header's include guard.
const char *header_guard(const Unit *unit);
// The first line of the `.cu` and the header.
void print_banner(Text *out, const Unit *unit);
