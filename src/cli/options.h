// What the command line asks for.
#pragma once

#include "backend/backend.h"
#include "frontend/frontend.h"
#include "passes/pipeline.h"
#include "run/problem.h"

enum { EXIT_FAULTY_INPUT = 1, EXIT_FAULTY_COMMAND = 2 };

typedef enum { EXPLAIN_NOTHING, EXPLAIN_TEXT, EXPLAIN_DOT } Explanation;

typedef struct {
  bool is_wanted;
  const char *path;   // NULL for the output's, with `.d`
  StringList targets; // as they stand in the file; none for the output
  bool has_phony_targets;
} DepfileOptions;

typedef enum { COMMAND_COMPILE, COMMAND_RUN, COMMAND_BENCH, COMMAND_TUNE } Command;
typedef enum { DEVICE_ANY, DEVICE_GPU, DEVICE_CPU } DeviceChoice;

// For run, bench and tune.
typedef struct {
  AssignmentList values;
  StringList weights; // paths
  const char *fusion; // NULL for all
  DeviceChoice device;
  uint64_t seed;
} RunOptions;

typedef struct {
  Arena *arena;
  Command command;
  const char *input;
  const char *output; // NULL when something is only printed
  const char *prefix;
  const char *tuning; // a file's path, or NULL
  ArchList archs;     // ascending
  bool wants_cubin, wants_rust, wants_loader, only_checks, only_reads;
  Explanation explanation;
  DepfileOptions depfile;
  FrontendOptions frontend;
  PassOptions passes;
  RunOptions run;
} Options;
