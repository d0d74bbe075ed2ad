// Work that is a launch of its own, because its threads cooperate in ways that a region cannot say.
#pragma once

#include "ir/schedule.h"

typedef enum {
  TASK_TILES, // a TileProgram
  // A SortStep each.
  TASK_SORT_SHORT_ROWS,
  TASK_COUNT_DIGITS,
  TASK_RADIX_PASS,
  TASK_LAST_RADIX_PASS,
  TASK_SELECT,
  TASK_COUNT_KEYS,
  TASK_FIND_RUNS, // a RunSearch
  // Buckets each.
  TASK_FILL_BUCKETS,
  TASK_RUNS_OF_BUCKETS,
} TaskKind;

// What the sorts' tasks can do: select so many results from a row of 2 ** 38, and sort all of a row of 2 ** 30.
enum { MOST_SELECTED = 1024, SELECTED_ROW_BITS = 38, SORTED_ROW_BITS = 30 };

typedef struct Task {
  TaskKind kind;
  const void *work;
  BufferList reads, writes;
  const char *name;       // the end of its kernel's
  const char *summary;    // for the kernel's comment and `--explain`
  const char *prediction; // NULL, or what the cost model expects
  Expr *blocks, *bytes_moved;
  int threads;
  int cluster;              // blocks in one; or 0
  int min_blocks;           // per SM, to cap its registers; or 0
  int shared_bytes;         // dynamic ones
  bool has_resident_blocks; // one for each SM
  bool is_latency_bound;    // so it starts before the kernel ahead of it ends
} Task;
