// Work that is a launch of its own, because its threads cooperate in ways that a region cannot say.
#pragma once

#include "ir/schedule.h"

typedef enum {
  TASK_TILES, // a TileProgram
} TaskKind;

typedef struct Task {
  TaskKind kind;
  const void *work;
  BufferList reads, writes;
  const char *name;       // the end of its kernel's
  const char *summary;    // for the kernel's comment and `--explain`
  const char *prediction; // NULL, or what the cost model expects
  Expr *blocks, *bytes_moved;
  int threads;
  int cluster;           // blocks in one; or 0
  int min_blocks;        // per SM, to cap its registers; or 0
  int shared_bytes;      // dynamic ones
  bool is_latency_bound; // so it starts before the kernel ahead of it ends
} Task;
