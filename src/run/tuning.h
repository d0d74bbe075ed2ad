// Tuning files: a schedule for each fusion and architecture, as JSON.
#pragma once

#include "frontend/frontend.h"
#include "run/search.h"

typedef struct {
  const char *fusion;
  int arch;
  const char *fingerprint;
  SettingList settings;
  const char *measured; // for people
  Location location;
} TuningEntry;

typedef struct {
  const Source *source;     // NULL when it is not from a file
  VEC(TuningEntry) entries; // by fusion, then by architecture
} Tuning;

Tuning parse_tuning(Env env, const Source *source);
Tuning read_tuning(Env env, const char *path);
void print_tuning(Text *out, const Tuning *tuning);
// Replaces the entry for the same fusion and architecture.
void tuning_put(Arena *arena, Tuning *tuning, TuningEntry entry);

// Changes with the fusion's source, `--bind`, `-D` and `--batch-invariant`, but not with comments, layout or fusec.
const char *fingerprint(const Module *module, const Graph *graph, const PassOptions *options);
// Fails at an entry for a fusion that the module lacks.
void check_tuned_fusions(const Tuning *tuning, const Module *module);
// Warns of an architecture for which the file has no entry.
void check_tuned_arch(const Tuning *tuning, int arch);
// `options`, with the fusion's tuned settings under those that it has. Fails at a stale entry.
PassOptions with_tuning(const Tuning *tuning, const Module *module, const Graph *graph, PassOptions options);
