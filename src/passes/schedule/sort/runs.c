#include "passes/schedule/sort/runs.h"

#include "passes/graph_rewrite.h"
#include "passes/schedule/sort/sort.h"
#include "target/tensor_cores.h"

enum { SEARCHING_THREADS = 256, COUNTING_THREADS = 1024, COUNTED_AT_ONCE = 12 };

struct SortedKeys {
  Sort *sort;
  // Each is NULL until it is needed.
  Tensor *items;     // the sort's tensor, or the buckets' pairs of a key and a position
  Tensor *pairs;     // with buckets: the start and the end of each key's run
  Tensor *bounds[2]; // otherwise, by `RunSearch.by_key`
  Tensor *counts;
};

// The keys as one number.
static Expr *joint_key(Planner *planner, const Update *update, Expr *count) {
  Expr *key = number(planner, 0), *inside = expr_bool(planner->pool, true);
  for (int i = 0; i < update->key_count; i++) {
    key = expr_add(expr_mul(key, update->key_extents[i]), update->keys[i]);
    inside = expr_and(inside, expr_at_most(number(planner, 0), update->keys[i]));
    inside = expr_and(inside, expr_less(update->keys[i], update->key_extents[i]));
  }
  key = expr_select(inside, key, count);
  Expr *full = written_in_full(planner, facts_within(planner->variant.facts, update->rank, update->domain), key);
  return full ? full : key;
}

// Fills in the key axes of a slot's index.
static void locate_slot(const Update *update, Expr *slot, Expr **indices) {
  for (int axis = update->rank - 1; axis >= 0; axis--) {
    if (!(update->key_axes >> axis & 1)) continue;
    bool is_first = axis == __builtin_ctz(update->key_axes);
    indices[axis] = is_first ? slot : expr_mod(slot, update->domain[axis]);
    slot = expr_div(slot, update->domain[axis]);
  }
}

static Tensor sort_of_keys(Planner *planner, const Runs *runs, Expr *key) {
  const Update *update = runs->update;
  Tensor sort = {.node.name = "targets", .kind = TENSOR_SORT, .inner_rank = 1, .combiner = COMBINE_ARGMIN};
  Expr *indices[MAX_RANK];
  for (int axis = 0; axis < update->rank; axis++) {
    bool is_batch = runs->batch >> axis & 1;
    indices[axis] = is_batch ? expr_axis(planner->pool, sort.rank) : number(planner, 0);
    if (is_batch) sort.extents[sort.rank++] = on_sizes(planner, update->domain[axis]);
  }
  sort.extents[sort.rank++] = runs->slots;
  sort.extents[sort.rank] = runs->slots;
  locate_slot(update, expr_axis(planner->pool, sort.rank), indices);
  sort.body = expr_convert(at_indices(key, update->rank, indices), storage_up_to(planner, runs->keys));
  sort.type = sort.body->type;
  sort.location = update->base->location;
  return sort;
}

Runs runs_of(Planner *planner, const Update *update) {
  Runs runs = {.update = update, .along = 31 - __builtin_clz(update->key_axes)};
  runs.slots = runs.keys = number(planner, 1);
  for (int axis = 0; axis < update->rank; axis++)
    if (update->key_axes >> axis & 1) runs.slots = on_sizes(planner, expr_mul(runs.slots, update->domain[axis]));
  for (int i = 0; i < update->key_count; i++)
    runs.keys = on_sizes(planner, expr_mul(runs.keys, update->key_extents[i]));
  // The first answer stands, since tensors that are stored later hide what the keys depend on.
  const Runs *known = map_get(&planner->sorts, update);
  if (known) return *known;
  Expr *key = joint_key(planner, update, runs.keys);
  runs.batch = axes_in(key) & ~update->key_axes;
  Tensor sort = sort_of_keys(planner, &runs, key);
  Expr *parts[MAX_RANK + 2] = {sort.body, runs.keys};
  for (int d = 0; d < sort.rank; d++) parts[d + 2] = sort.extents[d];
  Expr *identity = expr_op(OP_ADD, sort.rank + 2, parts);
  runs.sorted = map_get(&planner->sorts, identity);
  if (!runs.sorted) {
    runs.sorted = NEW(planner->arena, SortedKeys);
    runs.sorted->sort = sort_without_tasks(planner, add_tensor(planner, sort));
    map_put(&planner->sorts, identity, runs.sorted);
  }
  map_put(&planner->sorts, update, arena_copy(planner->arena, &runs, sizeof runs));
  return runs;
}

// An element of a tensor that has a row for each of the batch.
static Expr *in_row(Planner *planner, const Runs *runs, Tensor *tensor, int field, Expr *index) {
  Expr *indices[MAX_RANK];
  int rank = 0;
  for (int axis = 0; axis < runs->update->rank; axis++)
    if (runs->batch >> axis & 1) indices[rank++] = expr_axis(planner->pool, axis);
  indices[rank] = index;
  return expr_convert(expr_read(planner->pool, tensor, field, indices), TYPE_INDEX);
}

// Plans the tasks that bring equal keys together, the first time.
static SortedKeys *sorted_keys(Planner *planner, const Runs *runs) {
  SortedKeys *sorted = runs->sorted;
  if (sorted->items) return sorted;
  if (fits_in_buckets(planner, sorted->sort, runs->keys)) {
    Buckets buckets = plan_buckets(planner, sorted->sort, runs->keys);
    sorted->items = tensor_in(planner, buckets.sorted);
    sorted->pairs = tensor_in(planner, buckets.bounds);
  } else {
    if (sorted->sort->row) plan_whole_rows(planner, sorted->sort);
    sorted->items = sorted->sort->tensor;
  }
  return sorted;
}

static Expr *sorted_item(Planner *planner, const Runs *runs, int field, Expr *position) {
  const SortedKeys *sorted = sorted_keys(planner, runs);
  if (!sorted->pairs) return in_row(planner, runs, sorted->items, field, position);
  return in_row(planner, runs, sorted->items, 0, expr_with_int(OP_ADD, expr_with_int(OP_MUL, position, 2), field));
}

Expr *key_at(Planner *planner, const Runs *runs, Expr *position) { return sorted_item(planner, runs, 0, position); }

Expr *at_sorted_slot(Planner *planner, const Runs *runs, Expr *e, Expr *position) {
  Expr *indices[MAX_RANK];
  for (int axis = 0; axis < runs->update->rank; axis++) indices[axis] = expr_axis(planner->pool, axis);
  locate_slot(runs->update, sorted_item(planner, runs, 1, position), indices);
  return at_indices(e, runs->update->rank, indices);
}

static Tensor *bounds_of(Planner *planner, const Runs *runs, bool by_key) {
  Tensor **bounds = &runs->sorted->bounds[by_key], *sort = runs->sorted->sort->tensor;
  if (*bounds) return *bounds;
  RunSearch search = {.keys = buffer_holding(planner, sort, 0), .length = runs->slots, .by_key = by_key};
  search.queries =
      on_sizes(planner, by_key ? expr_with_int(OP_ADD, runs->keys, 1) : expr_with_int(OP_MUL, runs->slots, 2));
  Expr *shape[MAX_RANK];
  for (int d = 0; d < sort->rank; d++) shape[d] = d == sort->rank - 1 ? search.queries : sort->extents[d];
  search.bounds = workspace_buffer(planner, "run_bounds", TYPE_I32, sort->rank, shape);
  Task task = {.kind = TASK_FIND_RUNS,
               .work = arena_copy(planner->arena, &search, sizeof search),
               .name = "find_runs",
               .summary = "a binary search for each bound of a run of equal indices",
               .blocks = expr_ceil_div(search.bounds->elements, number(planner, SEARCHING_THREADS)),
               .bytes_moved = expr_with_int(OP_MUL, search.bounds->elements, type_bytes(TYPE_I32)),
               .threads = SEARCHING_THREADS,
               .is_latency_bound = true};
  PUSH(planner->arena, &task.reads, search.keys);
  PUSH(planner->arena, &task.writes, search.bounds);
  add_task(planner, task, "the indices with one target are found first");
  return *bounds = tensor_in(planner, search.bounds);
}

static Run run_from(Planner *planner, const Runs *runs, Tensor *bounds, Expr *index) {
  Expr *start = in_row(planner, runs, bounds, 0, index);
  return (Run){start, in_row(planner, runs, bounds, 0, expr_with_int(OP_ADD, index, 1))};
}

Run run_of_key(Planner *planner, const Runs *runs, Expr *key) {
  Tensor *pairs = sorted_keys(planner, runs)->pairs;
  return run_from(planner, runs, pairs ? pairs : bounds_of(planner, runs, true),
                  pairs ? expr_with_int(OP_MUL, key, 2) : key);
}

Run run_around(Planner *planner, const Runs *runs, Expr *position) {
  if (sorted_keys(planner, runs)->pairs) return run_of_key(planner, runs, key_at(planner, runs, position));
  return run_from(planner, runs, bounds_of(planner, runs, false), expr_with_int(OP_MUL, position, 2));
}

static Tensor *counts_of(Planner *planner, const Runs *runs) {
  const Sort *sort = runs->sorted->sort;
  SortStep step = {.sort = sort, .entry = entry_format(sort, 8), .held = COUNTED_AT_ONCE};
  Sink zeros = {.rank = sort->tensor->rank,
                .value = expr_integer(planner->pool, TYPE_I32, 0),
                .reason = "counting starts from 0"};
  for (int d = 0; d < zeros.rank; d++) {
    zeros.domain[d] = d == zeros.rank - 1 ? runs->keys : sort->tensor->extents[d];
    zeros.target[d] = expr_axis(planner->pool, d);
  }
  zeros.buffer = step.counts = workspace_buffer(planner, "counts", TYPE_I32, zeros.rank, zeros.domain);
  add_sink(planner, zeros);
  if (!sort->row) return tensor_in(planner, step.counts);
  int room = shared_budget(&(TileShape){.uses_warpgroups = planner->options->has_hopper_instructions});
  int cache_bytes = 2 * CACHED_COUNTS * type_bytes(TYPE_I32), bins = (room - cache_bytes) / type_bytes(TYPE_I32);
  int64_t most_keys = facts_interval(planner->variant.facts, runs->keys).high;
  int bin_bytes = (most_keys < bins ? (int)most_keys + 1 : bins) * type_bytes(TYPE_I32);
  int blocks_per_sm = 2 * (bin_bytes + cache_bytes) <= room ? threads_per_sm(planner) / COUNTING_THREADS : 1;
  step.parts = parts_of_row(planner, sort, COUNTING_THREADS * step.held, blocks_per_sm);
  Task task = {.kind = TASK_COUNT_KEYS,
               .reads = sort->key_reads,
               .name = "count_indices",
               .summary = "counts how often each index occurs, in shared memory",
               .blocks = expr_select(expr_less(number(planner, 0), sort->length), expr_mul(sort->rows, step.parts),
                                     number(planner, 0)),
               .bytes_moved = expr_with_int(OP_MUL, expr_mul(sort->rows, sort->length), type_bytes(TYPE_I32)),
               .threads = COUNTING_THREADS,
               .shared_bytes = bin_bytes};
  PUSH(planner->arena, &task.writes, step.counts);
  add_sort_task(planner, task, step, "the indices are counted first")->turn = 1;
  return tensor_in(planner, step.counts);
}

Expr *count_of_key(Planner *planner, const Runs *runs, Expr *key) {
  if (runs->sorted->sort->tensor->type != TYPE_I32) {
    Run run = run_of_key(planner, runs, key);
    return expr_sub(run.end, run.start);
  }
  if (!runs->sorted->counts) runs->sorted->counts = counts_of(planner, runs);
  return in_row(planner, runs, runs->sorted->counts, 0, key);
}
