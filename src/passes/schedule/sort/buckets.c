// Plans the two tasks that group a scatter's indices by key. backend/device/84_buckets.cuh has the algorithm.
#include "passes/schedule/sort/sort.h"

enum {
  MOST_BITS = 9,                     // of a bucket's number, and of a key within its bucket
  THREADS = (1 << MOST_BITS) + WARP, // one for each digit, and for the key of the indices that are out of range
  HELD = 4,
  MOST_SLOTS = 1 << 20,
  MOST_SLOTS_OF_FEW_KEYS = 1 << 17, // more would leave too much to each of the few blocks that get any
  SLOTS_PER_BUCKET = 256,
};

bool fits_in_buckets(Planner *planner, const Sort *sort, Expr *keys) {
  if (sort->tensor->rank > 1 || !sort->row) return false;
  Expr *has_many_keys = expr_at_most(number(planner, 1 << MOST_BITS), keys);
  Expr *most_slots = expr_select(has_many_keys, number(planner, MOST_SLOTS), number(planner, MOST_SLOTS_OF_FEW_KEYS));
  return ask(planner, expr_and(expr_with_int(OP_LE, keys, 1 << 2 * MOST_BITS), expr_at_most(sort->length, most_slots)));
}

// There are enough buckets for each key of one to have a thread, and then to share out the slots.
static Expr *bucket_count(Planner *planner, Expr *slots, Expr *keys) {
  Expr *wanted = expr_max(expr_ceil_div(keys, number(planner, 1 << MOST_BITS)),
                          expr_min(expr_with_int(OP_FLOOR_DIV, slots, SLOTS_PER_BUCKET), keys));
  return power_of_two_from(planner, on_sizes(planner, wanted), 1 << MOST_BITS);
}

static Buffer *list_of(Planner *planner, const char *name, Type storage, Expr *length) {
  return workspace_buffer(planner, name, storage, 1, &length);
}

Buckets plan_buckets(Planner *planner, const Sort *sort, Expr *keys) {
  Expr *filling = expr_ceil_div(sort->length, number(planner, (int64_t)THREADS * sm_count(planner)));
  Expr *turns = on_sizes(planner, expr_with_int(OP_MAX, expr_with_int(OP_MIN, filling, HELD), 1));
  Expr *tiles = on_sizes(planner, expr_ceil_div(sort->length, expr_with_int(OP_MUL, turns, THREADS)));
  Buckets buckets = {
      .step = {.sort = sort, .entry = entry_format(sort, 8), .held = HELD}, .keys = keys, .turns = turns};
  SortStep *step = &buckets.step;
  step->parts = bucket_count(planner, sort->length, keys);
  step->entries = list_of(planner, "entries", TYPE_U32, sort->length);
  step->counts = list_of(planner, "bucket_starts", TYPE_I32, expr_mul(tiles, expr_with_int(OP_ADD, step->parts, 1)));
  buckets.sorted = list_of(planner, "sorted", TYPE_I32, expr_with_int(OP_MUL, sort->length, 2));
  buckets.bounds = list_of(planner, "run_bounds", TYPE_I32, expr_with_int(OP_MUL, keys, 2));
  const Buckets *work = arena_copy(planner->arena, &buckets, sizeof buckets);

  Task task = {.kind = TASK_FILL_BUCKETS,
               .work = work,
               .reads = sort->key_reads,
               .name = "fill_buckets",
               .summary = "each tile of indices is put in order of their low bits",
               .blocks = tiles,
               .bytes_moved =
                   expr_with_int(OP_MUL, sort->length, type_bytes(step->entry.stored) + type_bytes(TYPE_U32)),
               .threads = THREADS,
               .is_latency_bound = true};
  PUSH(planner->arena, &task.writes, step->entries);
  PUSH(planner->arena, &task.writes, step->counts);
  add_task(planner, task, "the indices are put in buckets first");

  Expr *words = expr_add(expr_with_int(OP_MUL, sort->length, 3), buckets.bounds->elements);
  task = (Task){.kind = TASK_RUNS_OF_BUCKETS,
                .work = work,
                .reads = task.writes,
                .name = "runs_of_buckets",
                .summary = "a block groups the indices of a bucket by their target",
                .blocks = step->parts,
                .bytes_moved = expr_with_int(OP_MUL, words, type_bytes(TYPE_I32)),
                .threads = THREADS,
                .min_blocks = 2,
                .is_latency_bound = true};
  PUSH(planner->arena, &task.writes, buckets.sorted);
  PUSH(planner->arena, &task.writes, buckets.bounds);
  add_task(planner, task, "the indices with one target are found first");
  return buckets;
}
