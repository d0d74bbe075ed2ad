// Plans the tasks that sort whole rows.
//
//   short rows   One task. A block holds some rows, and runs a bitonic network over them.
//   long rows    One task packs the entries and counts their digits. Then comes a pass for each byte of the key.
//
// Where the length is not known, both are planned, and one gets no blocks. That costs no variant.
#include <string.h>

#include "passes/schedule/sort/sort.h"

enum {
  TILE_BYTES = 32768, // of entries, in a block's shared memory
  MOST_HELD = 16,
  MOST_HELD_BYTES = 128,
  FEWEST_THREADS = 128,
  ROWS_ACROSS = 4, // that a block needs, to use much of each sector
  DIGITS = 256,    // the values of one, and the threads of a pass
  COUNTING_THREADS = 1024,
  MOST_PARTS = 128, // whose counts the first tile of each pass adds up
};

static Expr *new_variable(Planner *planner, Type type, const char *name) {
  return expr_variable(planner->pool, type, (Var){.kind = VAR_LOCAL, .name = name, .dimension = -1});
}

static Expr *index_below(Planner *planner, Facts *facts, const char *name, Expr *limit) {
  Expr *variable = new_variable(planner, TYPE_INDEX, name);
  facts_assume(facts, expr_at_most(number(planner, 0), variable));
  facts_assume(facts, expr_less(variable, limit));
  return variable;
}

Type storage_up_to(Planner *planner, Expr *largest) {
  int64_t high = facts_interval(planner->variant.facts, largest).high;
  if (high <= UINT16_MAX) return high <= UINT8_MAX ? TYPE_U8 : TYPE_U16;
  return assume(planner, expr_with_int(OP_LE, largest, INT32_MAX)) ? TYPE_I32 : TYPE_I64;
}

// Each byte of a key is a pass of a radix sort, so this also sees through integers that were widened, and positions.
static Type narrowest_storage(Planner *planner, Expr *key) {
  bool is_wide_integer = key->type == TYPE_I64;
  if (is_wide_integer && key->op == OP_CONVERT && key->storage == TYPE_I64 && key->args[0]->type == TYPE_I32)
    return narrowest_storage(planner, key->args[0]);
  if (is_wide_integer && key->op == OP_READ && key->field == 1 && key->tensor->inner_rank)
    return storage_up_to(planner, inner_volume(planner, key->tensor));
  Type storage = exact_storage(key);
  return storage == TYPE_F8E4M3 || storage == TYPE_F8E5M2 ? TYPE_BF16 : storage;
}

EntryFormat entry_format(const Sort *sort, int bytes) {
  Type stored = sort->key_storage;
  return (EntryFormat){stored, type_bytes(stored) == 8 ? 16 : bytes, sort->tensor->combiner == COMBINE_ARGMAX};
}

static EntryFormat short_entry(const Sort *sort) {
  return entry_format(sort, type_bytes(sort->key_storage) <= 2 ? 4 : 8);
}

static int held_of(EntryFormat entry) {
  return entry.bytes * MOST_HELD <= MOST_HELD_BYTES ? MOST_HELD : MOST_HELD_BYTES / entry.bytes;
}

static int longest_short_row(const Sort *sort) { return TILE_BYTES / short_entry(sort).bytes; }

bool holds_several_rows(Planner *planner, const Sort *sort) {
  return !sort->selects && ask(planner, expr_with_int(OP_LE, sort->length, longest_short_row(sort) / ROWS_ACROSS));
}

Sink *add_sort_task(Planner *planner, Task task, SortStep step, const char *reason) {
  // The tasks change their buffers in turn, so an empty one orders them.
  Expr *none = number(planner, 0);
  PUSH(planner->arena, &task.writes, workspace_buffer(planner, "turn", TYPE_U8, 1, &none));
  task.work = arena_copy(planner->arena, &step, sizeof step);
  task.is_latency_bound = true;
  return add_task(planner, task, reason);
}

void add_finisher(Planner *planner, Sort *sort, Task task, SortStep step, const char *reason) {
  PUSH(planner->arena, &sort->finishers, add_sort_task(planner, task, step, reason));
}

static BufferList copy_of(Planner *planner, const BufferList *buffers) {
  BufferList copy = {0};
  EACH(buffer, *buffers) PUSH(planner->arena, &copy, *buffer);
  return copy;
}

static Expr *bytes_of(Expr *rows, Expr *length, int each) {
  return expr_with_int(OP_MUL, expr_mul(rows, length), each);
}

static Expr *or_none(Planner *planner, Expr *condition, Expr *count) {
  return on_sizes(planner, expr_select(condition, count, number(planner, 0)));
}

Expr *power_of_two_from(Planner *planner, Expr *length, int most) {
  Expr *width = number(planner, most);
  for (int shorter = most / 2; shorter; shorter /= 2)
    width = expr_select(expr_with_int(OP_LE, length, shorter), number(planner, shorter), width);
  width = on_sizes(planner, width);
  return expr_is_const(width) ? width : expr_unary(OP_ATOM, width);
}

static void plan_short_rows(Planner *planner, Sort *sort, Expr *runs, const char *reason) {
  Expr *rows = or_none(planner, runs, sort->rows);
  SortStep step = {.sort = sort, .rows = rows, .entry = short_entry(sort)};
  int tile = longest_short_row(sort);
  step.held = held_of(step.entry);
  step.width = power_of_two_from(planner, sort->length, tile);
  int64_t widest = facts_interval(planner->variant.facts, sort->length).high;
  while (!sort->loads_across && tile / 2 >= widest && tile / 2 >= FEWEST_THREADS * step.held) tile /= 2;
  Expr *height = expr_div(number(planner, tile), step.width);
  Task task = {.kind = TASK_SORT_SHORT_ROWS,
               .reads = copy_of(planner, &sort->key_reads),
               .name = "sort_in_registers",
               .summary = "whole rows in a block, sorted by a bitonic network",
               .blocks = expr_is(sort->rows, 1) ? rows : or_none(planner, runs, expr_ceil_div(sort->rows, height)),
               .bytes_moved = bytes_of(rows, sort->length, type_bytes(step.entry.stored)),
               .threads = tile / step.held};
  add_finisher(planner, sort, task, step, reason);
}

Expr *parts_of_row(Planner *planner, const Sort *sort, int batch, int blocks_per_sm) {
  int resident = sm_count(planner) * blocks_per_sm;
  Expr *filling = expr_ceil_div(number(planner, resident), expr_with_int(OP_MAX, sort->rows, 1));
  Expr *parts = expr_min(filling, expr_ceil_div(sort->length, number(planner, batch)));
  return on_sizes(planner, expr_with_int(OP_MAX, parts, 1));
}

static void plan_radix_passes(Planner *planner, Sort *sort, Expr *runs, const char *sorted) {
  Expr *rows = or_none(planner, runs, sort->rows);
  const char *reason = arena_printf(planner->arena, "%s one digit at a time", sorted);
  SortStep step = {.sort = sort, .rows = rows, .entry = entry_format(sort, 8)};
  int passes = type_bytes(step.entry.stored), held = held_of(step.entry);
  Expr *tiles = expr_mul(rows, expr_ceil_div(sort->length, number(planner, (int64_t)DIGITS * held)));
  step.held = held / 2;
  step.parts = on_sizes(planner, expr_with_int(OP_MIN,
                                               parts_of_row(planner, sort, COUNTING_THREADS * step.held,
                                                            threads_per_sm(planner) / COUNTING_THREADS),
                                               MOST_PARTS));
  Expr *entries[] = {number(planner, 2), rows, sort->length, number(planner, step.entry.bytes / 8)};
  Expr *counts[] = {rows, step.parts, number(planner, passes), number(planner, DIGITS + 1)};
  Expr *progress[] = {number(planner, passes), expr_with_int(OP_ADD, expr_with_int(OP_MUL, tiles, DIGITS), 1)};
  step.entries = workspace_buffer(planner, "entries", TYPE_I64, COUNT_OF(entries), entries);
  step.counts = workspace_buffer(planner, "digit_counts", TYPE_I32, COUNT_OF(counts), counts);
  step.progress = workspace_buffer(planner, "progress", TYPE_I32, COUNT_OF(progress), progress);
  Task task = {.kind = TASK_COUNT_DIGITS,
               .reads = copy_of(planner, &sort->key_reads),
               .name = "count_digits",
               .summary = "packs the entries of long rows, and counts their digits",
               .blocks = expr_mul(rows, step.parts),
               .bytes_moved = bytes_of(rows, sort->length, passes + step.entry.bytes),
               .threads = COUNTING_THREADS};
  Buffer *const shared[] = {step.entries, step.counts, step.progress};
  for (int i = 0; i < COUNT_OF(shared); i++) PUSH(planner->arena, &task.writes, shared[i]);
  BufferList written = add_sort_task(planner, task, step, reason)->task->writes;

  step.held = held;
  for (Buffer *turn = written.items[written.count - 1]; step.pass < passes; step.pass++) {
    bool is_last = step.pass == passes - 1;
    task = (Task){.kind = is_last ? TASK_LAST_RADIX_PASS : TASK_RADIX_PASS,
                  .name = is_last ? "last_radix_pass" : "radix_pass",
                  .summary =
                      is_last ? "the last pass of a radix sort, which stores the results" : "a pass of a radix sort",
                  .blocks = tiles,
                  .bytes_moved = bytes_of(rows, sort->length, (is_last ? 1 : 2) * step.entry.bytes),
                  .threads = DIGITS,
                  .min_blocks = 3};
    for (int i = 0; i < COUNT_OF(shared); i++) PUSH(planner->arena, &task.reads, shared[i]);
    PUSH(planner->arena, &task.reads, turn);
    if (is_last)
      add_finisher(planner, sort, task, step, sorted);
    else
      turn = add_sort_task(planner, task, step, reason)->buffer;
  }
}

void plan_whole_rows(Planner *planner, Sort *sort) {
  Expr *is_short = on_sizes(planner, expr_with_int(OP_LE, sort->length, longest_short_row(sort)));
  const char *reason = arena_printf(planner->arena, "%s is sorted", describe_tensor(planner, sort->tensor));
  Expr *has_results = expr_less(number(planner, 0), sort->count);
  if (!expr_is(is_short, false)) plan_short_rows(planner, sort, expr_and(is_short, has_results), reason);
  if (!expr_is(is_short, true))
    plan_radix_passes(planner, sort, expr_and(expr_unary(OP_NOT, is_short), has_results), reason);
}

Expr *key_at_variables(const Sort *sort, Expr *body) {
  Expr *indices[MAX_RANK + 1];
  int rank = sort->tensor->rank;
  memcpy(indices, sort->coordinates, sizeof sort->coordinates);
  indices[rank - 1] = indices[rank] = sort->position;
  return at_indices(body, rank + 1, indices);
}

Expr *along_last_axis(Planner *planner, const Tensor *sort) {
  Map axes = {.arena = planner->arena};
  map_put(&axes, expr_axis(planner->pool, sort->rank), expr_axis(planner->pool, sort->rank - 1));
  return expr_substitute(sort->body, &axes);
}

// A region computes the keys, and lays them out row by row.
static Expr *staged_keys(Planner *planner, const Tensor *tensor, const char *why) {
  Tensor keys = {.node.name = "keys",
                 .kind = TENSOR_MAP,
                 .location = tensor->location,
                 .type = tensor->type,
                 .rank = tensor->rank};
  memcpy(keys.extents, tensor->extents, sizeof keys.extents);
  keys.extents[keys.rank - 1] = tensor->extents[keys.rank];
  keys.body = along_last_axis(planner, tensor);
  Tensor *added = add_tensor(planner, keys);
  store_tensor(planner, added,
               arena_printf(planner->arena, "the keys of %s %s", describe_tensor(planner, tensor), why));
  return read_in_order(planner, added, 0);
}

static void plan_keys(Planner *planner, Sort *sort) {
  const Tensor *tensor = sort->tensor;
  Expr *body = tensor->body, *full = written_in_full(planner, planner->variant.facts, body);
  sort->key_storage = narrowest_storage(planner, full ? full : body);
  bool is_across = full && !sort->stretch && reads_across(planner, full, tensor->rank) && !expr_is(sort->rows, 1);
  sort->loads_across = is_across && holds_several_rows(planner, sort);
  if (!full || is_across != sort->loads_across)
    body = staged_keys(planner, tensor, full ? "are transposed first" : "take much computing");
  sort->key = loaded_in_task(planner, sort->facts, key_at_variables(sort, body), &sort->key_reads);
}

static Sort *new_sort(Planner *planner, Tensor *tensor) {
  Sort *sort = NEW(planner->arena, Sort);
  int last = tensor->rank - 1;
  *sort = (Sort){.tensor = tensor,
                 .stretched.arena = planner->arena,
                 .rows = number(planner, 1),
                 .length = on_sizes(planner, tensor->extents[last + 1]),
                 .count = results_read(planner, tensor)};
  for (int d = 0; d < last; d++) sort->rows = on_sizes(planner, expr_mul(sort->rows, tensor->extents[d]));
  sort->selects = chooses_selection(planner, sort);
  sort->facts = facts_copy(planner->variant.facts);
  // Without any, there are no blocks. A known 0 would make the facts contradict each other.
  for (int d = 0; d <= last + 1; d++)
    if (expr_is(on_sizes(planner, tensor->extents[d]), 0)) sort->rows = number(planner, 0);
  if (expr_is(sort->rows, 0)) return sort;
  for (int d = 0; d <= last + 1; d++) facts_assume(sort->facts, expr_less(number(planner, 0), tensor->extents[d]));
  sort->row = index_below(planner, sort->facts, "row", sort->rows);
  sort->position = index_below(planner, sort->facts, "position", sort->length);
  sort->place = index_below(planner, sort->facts, "place", sort->count);
  sort->value = new_variable(planner, tensor->type, "value");
  Expr *rest = sort->row;
  for (int d = last - 1; d >= 0; d--) {
    sort->coordinates[d] = simplify_expr(sort->facts, d ? expr_mod(rest, tensor->extents[d]) : rest);
    rest = expr_div(rest, tensor->extents[d]);
  }
  return sort;
}

Sort *sort_without_tasks(Planner *planner, Tensor *tensor) {
  Sort *sort = new_sort(planner, tensor);
  map_put(&planner->sorts, tensor, sort);
  if (sort->row) plan_keys(planner, sort);
  return sort;
}

Sort *sort_of(Planner *planner, Tensor *tensor) {
  Sort *sort = map_get(&planner->sorts, tensor);
  if (sort) return sort;
  sort = sort_without_tasks(planner, tensor);
  if (sort->row) (sort->selects ? plan_selection : plan_whole_rows)(planner, sort);
  return sort;
}

void add_sorted_store(Planner *planner, Sort *sort, Buffer *buffer, Expr *const *target, Expr *value, Expr *condition) {
  // Narrowing rounds a float and wraps an integer; everything else takes a conversion first.
  Type computed = type_computed_as(buffer->storage);
  bool saturates = type_is_float(value->type) && !type_is_float(computed);
  value = expr_convert(value, saturates ? buffer->storage : computed);
  BufferList reads = {0};
  Store store = {.buffer = buffer, .offset = buffer_offset(sort->facts, buffer, target)};
  store.condition = simplify_expr(sort->facts, condition);
  store.value = loaded_in_task(planner, sort->facts, value, &reads);
  PUSH(planner->arena, &sort->stores, store);
  sort->stores_load |= reads.count > 0;
  EACH(each, sort->finishers) {
    Task *task = (*each)->task;
    EACH(read, reads) PUSH(planner->arena, &task->reads, *read);
    PUSH(planner->arena, &task->writes, buffer);
    if (buffer->param) (*each)->buffer = buffer;
    const SortStep *step = task->work;
    task->bytes_moved = expr_add(task->bytes_moved, bytes_of(step->rows, sort->count, type_bytes(buffer->storage)));
  }
}

// A buffer of the tensor's shape, with `value` at `index` of each row.
static Buffer *filled_buffer(Planner *planner, Sort *sort, const char *name, Type storage, Expr *index, Expr *value) {
  const Tensor *tensor = sort->tensor;
  Buffer *buffer = workspace_buffer(planner, name, storage, tensor->rank, tensor->extents);
  Expr *target[MAX_RANK];
  memcpy(target, sort->coordinates, sizeof target);
  target[tensor->rank - 1] = index;
  if (sort->row) add_sorted_store(planner, sort, buffer, target, value, expr_bool(planner->pool, true));
  return buffer;
}

Buffer *sorted_buffer(Planner *planner, Tensor *tensor, int field) {
  Sort *sort = sort_of(planner, tensor);
  if (!field) return filled_buffer(planner, sort, "sorted", exact_storage(tensor->body), sort->place, sort->value);
  bool is_narrow = !sort->selects || is_known(planner, expr_with_int(OP_LE, sort->length, UINT32_MAX));
  return filled_buffer(planner, sort, "order", is_narrow ? TYPE_U32 : TYPE_I64, sort->place, sort->position);
}

Tensor *places_of(Planner *planner, Sort *sort) {
  return tensor_in(planner, filled_buffer(planner, sort, "places", TYPE_I32, sort->position, sort->place));
}
