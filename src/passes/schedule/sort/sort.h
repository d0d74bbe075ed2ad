// The plan of a TENSOR_SORT: what its tasks read, how they put it in order, and what they store.
//
// Whatever the dimension, the tasks see numbered rows. The key is inlined down to loads over `row` and `position`, and
// each store over those, the `place` that an element takes, and its `value`.
#pragma once

#include "passes/schedule/fuse/tasks.h"

enum { CACHED_COUNTS = 1024 }; // of the keys that have no counter of their own in shared memory

// How an element is packed for sorting: the arguments of SortEntry in the device helpers.
typedef struct {
  Type stored;
  int bytes;
  bool falls;
} EntryFormat;

// A reduction along the same rows, which the block that selects from a row finds too.
typedef struct {
  const Tensor *tensor;
  Expr *length, *counts;
  bool merges;       // its elements are the states of stretches
  int fields;        // of an element
  Expr *elements[2]; // over `row` and `position`
  Expr *results[2];  // the variables that stand for it in the stores
} RowReduction;

typedef struct {
  Tensor *tensor;
  Facts *facts;
  Expr *rows, *length, *count;
  Expr *row, *position, *place, *value;
  Expr *coordinates[MAX_RANK]; // of the row
  Expr *key;
  Type key_storage;
  BufferList key_reads;
  StoreList stores;
  bool stores_load;      // their values need other tensors
  VEC(Sink *) finishers; // the tasks that make the stores; the sizes say which of them runs
  // Neighbouring threads take neighbouring rows, because the sorted dimension is not the last in memory.
  bool loads_across, stores_across;

  bool selects;
  int stretch; // 0, or the elements behind each of the `peaks`
  Expr *stretches, *peak;
  Map stretched; // a read along the row -> the tensor that views it stretch by stretch
  VEC(RowReduction) reductions;
} Sort;

// The work of one task.
typedef struct {
  const Sort *sort;
  Expr *rows; // the sort's, or 0 at sizes where another task serves
  EntryFormat entry;
  int held; // entries per thread

  Expr *width; // of a short row, padded to a power of two

  Buffer *entries, *counts, *progress; // of a radix sort; TASK_COUNT_KEYS has only the counts
  Expr *parts;                         // the blocks that count a row's digits
  int pass;
} SortStep;

// The work of a TASK_FIND_RUNS: where the runs of equal keys start and end in sorted rows.
typedef struct {
  Buffer *keys, *bounds;
  Expr *length, *queries; // per row
  bool by_key;            // a bound for each key that there may be, and not two for each that there is
} RunSearch;

// The work of both tasks that group a scatter's indices through buckets. The step's `parts` are the buckets.
typedef struct {
  SortStep step;
  Expr *keys;
  Expr *turns;    // the indices that each thread takes of a tile
  Buffer *sorted; // each index's key and position, as a sort gives them, but with the runs in no useful order
  Buffer *bounds; // where each key's run starts, and ends
} Buckets;

// sorts.c

// Plans only how the keys are loaded.
Sort *sort_without_tasks(Planner *planner, Tensor *tensor);
void plan_whole_rows(Planner *planner, Sort *sort);
// Plans the tasks, the first time.
Sort *sort_of(Planner *planner, Tensor *tensor);
// Has the tasks store `value` at `target` where `condition` holds. These are over the sort's variables.
void add_sorted_store(Planner *planner, Sort *sort, Buffer *buffer, Expr *const *target, Expr *value, Expr *condition);
// A new buffer that the tasks fill with a field of the tensor.
Buffer *sorted_buffer(Planner *planner, Tensor *tensor, int field);
// A new tensor that they fill with the place that each position takes.
Tensor *places_of(Planner *planner, Sort *sort);
// Whether a block holds several rows, so that it can move them across.
bool holds_several_rows(Planner *planner, const Sort *sort);
Sink *add_sort_task(Planner *planner, Task task, SortStep step, const char *reason);
void add_finisher(Planner *planner, Sort *sort, Task task, SortStep step, const char *reason);
// How many blocks share a row, if each takes `batch` elements at a time, and an SM holds so many.
Expr *parts_of_row(Planner *planner, const Sort *sort, int batch, int blocks_per_sm);
// The least power of two from `length` on, but at most `most`.
Expr *power_of_two_from(Planner *planner, Expr *length, int most);
// The narrowest type for the integers from 0 to `largest`.
Type storage_up_to(Planner *planner, Expr *largest);
// Entries are wider than `bytes` if their keys take 64 bits.
EntryFormat entry_format(const Sort *sort, int bytes);
// The sort's body, with the last of its own axes in place of the inner one.
Expr *along_last_axis(Planner *planner, const Tensor *sort);
// An expression over the tensor's axes, with `position` in place of the last two.
Expr *key_at_variables(const Sort *sort, Expr *body);

// buckets.c: for a sort whose keys are the integers up to `keys`, and which need only bring equal ones together.

bool fits_in_buckets(Planner *planner, const Sort *sort, Expr *keys);
Buckets plan_buckets(Planner *planner, const Sort *sort, Expr *keys);

// selection.c

// Whether to select, for which the sort gets a `stretch`.
bool chooses_selection(Planner *planner, Sort *sort);
void plan_selection(Planner *planner, Sort *sort);
// The variable that stands for this read in the stores, or NULL if the selection cannot find it.
Expr *as_row_reduction(Planner *planner, Sort *sort, Expr *read);

// prefix.c: the results of each row that are needed.
Expr *results_read(Planner *planner, Tensor *sort);

// neighbours.c

// Plans the sorts of the graph and of its scatters, and moves the outputs that follow a sort into its tasks.
void plan_sorts(Planner *planner);

// written_in_full.c

// Of tensors, in `e`.
ExprList reads_in(Expr *e);
// `e` with the elementwise tensors that it reads written out, or NULL where that would be long.
Expr *written_in_full(Planner *planner, Facts *facts, Expr *e);
// As `inlined_to_loads`, but reductions that a tensor stacks are stored together.
Expr *loaded_in_task(Planner *planner, Facts *facts, Expr *e, BufferList *loaded);
// The index that moves fastest through memory.
Expr *fastest_index(Planner *planner, int rank, Expr *const *indices, Expr *const *extents);
// Whether `e`, written in full, walks memory across its rows as this axis advances.
bool reads_across(Planner *planner, Expr *e, int axis);
