// A step of a block takes as long as its busiest unit: the tensor cores, shared memory, the schedulers or the path from
// L2. Blocks run in waves, and the whole takes at least as long as its bytes do from memory.
#include "target/tensor_cores.h"

#include <math.h>

// In clocks of one SM.
typedef struct {
  double megahertz;
  double flops;             // of 16-bit operands, at the peak
  double warp_share;        // of that, which mma.sync reaches
  double library_share;     // and cuBLASLt
  double bytes_from_memory; // for the whole GPU
} Rates;

static const Rates HOPPER = {1755, 4096, 0.42, 0.82, 1726}, AMPERE = {1410, 2048, 0.92, 0.90, 1250};

static const double WARPGROUP_SHARE = 0.87, // of the peak, under the power limit
    LIBRARY_MEMORY_SHARE = 0.94,            // of a copy's rate, at which cuBLASLt streams weights past few rows
    LONE_WARPGROUP_SHARE = 0.85, SHARED_BYTES = 128, LANES = 128, // that an SM moves and issues in a clock
    LONE_L2_BYTES = 42, L2_BYTES = 37,                            // for an SM, when few read and when all do
    MISSED_BYTES = 23,                                            // and when they miss
    LONE_FINISH = 1.5,                                            // how much longer one warpgroup takes for it than two
    TURN = 200, STEP = 40, CHAINED_STEP = 250, ITEM = 500, CHAINED_ITEM = 2000, LAUNCH = 4500, MERGE = 2800,
                    STORED_BYTES = 48, FILLER_CLOCKS = 4, CHUNK_INSTRUCTIONS = 8,
                    COMPUTED_INSTRUCTIONS = 12; // for 16 bytes that are copied, and an element that is not

// Of direct operands. The shares are of a copy's rate, and of the schedulers' slots.
static const double DIRECT_MEMORY_SHARE = 0.95, DIRECT_LAUNCH = 2500, DIRECT_STEP = 400, DIRECT_ITEM = 2000,
                    LINE_CLOCKS = 2, ISSUE_SHARE = 0.8, MMA_CLOCKS = 4, SUM_CLOCKS = 8;

enum { OTHER_REGISTERS = 30, DIRECT_REGISTERS = 18, BARRIER_BYTES = 1024, KIB = 1024 };

static const Rates *rates_of(Gpu gpu) { return gpu.arch >= 90 && gpu.arch < 110 ? &HOPPER : &AMPERE; }

int shared_budget(const TileShape *shape) { return shape->uses_warpgroups ? 227 * KIB - BARRIER_BYTES : 99 * KIB; }

int register_budget(const TileShape *shape, bool threads_fill, int *of_fillers) {
  // By warpgroups that multiply. A block starts with 168, 128 or 96 for each thread.
  static const int traded[2][5][2] = {{[2] = {232, 40}, [3] = {160, 32}, [4] = {112, 32}},
                                      {[2] = {200, 104}, [3] = {152, 56}, [4] = {104, 64}}};
  int groups = shape->uses_warpgroups ? multiplying_threads(shape) / WARPGROUP : 1;
  *of_fillers = traded[threads_fill][groups][1];
  return groups == 1 ? 255 : traded[threads_fill][groups][0];
}

static bool is_decoded(const Workload *work) { return work->rows.instructions && !work->scores; }

static bool threads_copy(const Workload *work) {
  return !work->copies_boxes || is_decoded(work) || work->term_bytes > 0 || work->columns.instructions;
}

static int registers_needed(const Workload *work, const TileShape *shape) {
  int sums = shape->columns / shape->column_warps / 2 * work->products * (1 + work->folds);
  int scores = shape->step / 2 * work->scores, words = work->scores ? shape->step / 4 : 0;
  if (is_decoded(work)) words = 24 * work->rows.operands;
  if (!shape->uses_warpgroups) words += 8;
  return shape->row_blocks * (sums + scores + words) + OTHER_REGISTERS +
         (work->scores || shape->alternates ? 0 : shape->row_blocks * sums / 8);
}

static double tile_bytes(int along_side, int depth, const Side *side, int element_bytes) {
  int run = (side->is_transposed ? along_side : depth) * element_bytes,
      lines = side->is_transposed ? depth : along_side;
  return (double)side->operands * lines * round_up(run, PANEL_BYTES);
}

static double left_bytes(const Workload *work, const TileShape *shape) {
  int rows = rows_of(shape);
  if (work->scores) return (double)rows * shape->step * work->term_bytes;
  if (is_decoded(work)) return rows * (shape->step * work->rows.stored_bytes + VECTOR_BYTES);
  return tile_bytes(rows, shape->step, &work->rows, work->element_bytes);
}

static double right_bytes(const Workload *work, const TileShape *shape) {
  return tile_bytes(shape->columns, shape->step, &work->columns, work->element_bytes) +
         2.0 * shape->step * work->score_depth;
}

static double tiles_along(double extent, int tile, double groups) {
  return groups ? fmax(extent / tile + groups / 2, fmin(groups, extent)) : ceil(extent / tile);
}

// Of one block's step, as if it had its SM alone.
static double step_clocks(const Rates *rates, const Workload *work, const TileShape *shape, double l2_bytes,
                          double warps) {
  // Warpgroups that take turns gain nothing from a third.
  double teams = warps / 8;
  if (work->scores) warps = fmin(warps, 8);
  double rows = rows_of(shape), step = shape->step, columns = (double)shape->columns * work->products;
  double area = rows * step * (columns + work->score_depth),
         loaded = left_bytes(work, shape) + right_bytes(work, shape);
  double tensor =
      area * work->element_bytes / (rates->flops * (shape->uses_warpgroups ? WARPGROUP_SHARE : rates->warp_share));
  if (shape->uses_warpgroups && rows == 64) tensor /= LONE_WARPGROUP_SHARE;
  double sharers = shape->uses_warpgroups ? 64 : 16 * shape->row_blocks; // rows that read the right operand once
  double lefts = work->scores ? work->score_depth : is_decoded(work) ? 2 : shape->column_warps * work->rows.operands;
  double shared =
      (area / sharers + rows * step * lefts / (work->scores ? 128 : 1)) * work->element_bytes / SHARED_BYTES;

  double instructions = rows * step * (work->scores ? work->term_instructions : work->rows.instructions);
  if (work->scores) instructions += rows * columns;
  if (!shape->uses_warpgroups) instructions += area / 32;
  if (threads_copy(work) || !shape->uses_warpgroups) instructions += loaded / VECTOR_BYTES * CHUNK_INSTRUCTIONS;
  double computed = !work->copies_chunks ? loaded : work->columns.instructions ? right_bytes(work, shape) : 0;
  double filling =
      computed / work->element_bytes * (work->copies_chunks ? 2 * work->columns.instructions : COMPUTED_INSTRUCTIONS);
  instructions += filling;
  // A scheduler needs a few warps to issue in every clock.
  double issue = instructions / LANES * (1 + 6 / warps);

  // One warpgroup fills, and waits for each of its loads.
  if (shape->uses_warpgroups) issue = fmax(issue, FILLER_CLOCKS * filling / LANES);

  double waste = (double)SECTOR_BYTES / work->element_bytes;
  double from_l2 = (left_bytes(work, shape) * (work->rows.is_scattered ? waste : 1) +
                    right_bytes(work, shape) * (work->columns.is_scattered ? waste : 1) / shape->cluster) /
                   l2_bytes;
  double products = fmax(tensor, shared), overlap = work->scores || is_decoded(work) ? fmin(1, 4 / warps) : 0;
  double busy = fmax(products, issue) + overlap * overlap * fmin(products, issue);
  return fmax(busy + (work->scores ? CHAINED_STEP : STEP) *
                         (shape->uses_warpgroups ? fmax(1, work->scores ? teams : 1) : 4 / fmax(warps, 4)),
              from_l2);
}

static double operand_bytes(const Workload *work) {
  double rows = work->rows.extent * work->rows.stored_bytes,
         columns = work->columns.extent * work->columns.stored_bytes;
  if (work->groups) *(work->groups_are_columns ? &rows : &columns) *= work->groups;
  return work->batches *
         (work->depth * (rows + columns) + work->rows.extent * work->columns.extent * work->result_bytes);
}

static double flops_of(const Workload *work) {
  return 2 * work->batches * work->rows.extent * work->depth *
         (work->columns.extent * work->products + work->score_depth);
}

static int direct_blocks(const Side *rows, const Side *columns, int products, const TileShape *shape) {
  int runs = shape->step / (QUAD * shape->run), threads = multiplying_threads(shape);
  int registers =
      round_up(DIRECT_REGISTERS + shape->row_blocks * (2 * runs * rows->run_words + products * shape->columns / 2) +
                   shape->columns / 8 * columns->run_words,
               8);
  int shared = products * shape->walk_warps * sum_bytes_of_warp(shape);
  if (registers > 168 || shared > shared_budget(shape)) return 0;
  // Each of an SM's four schedulers has a quarter of the registers, for whole warps.
  int warps = 4 * (REGISTERS_PER_SM / 4 / WARP / registers);
  return (int)fmin(fmin(warps, 48) * WARP / threads, fmin(16, (double)shared_budget(shape) / shared));
}

int direct_blocks_per_sm(const Workload *work, const TileShape *shape) {
  return direct_blocks(shape->is_swapped ? &work->columns : &work->rows,
                       shape->is_swapped ? &work->rows : &work->columns, work->products, shape);
}

// A warp waits for its loads, and then multiplies. The other warps of its SM fill that wait, if there are enough.
static double direct_clocks(Gpu gpu, const Workload *work, const TileShape *shape) {
  double together = direct_blocks(&work->rows, &work->columns, work->products, shape);
  if (!together) return INFINITY;
  double rows = rows_of(shape), columns = fmin(shape->columns, work->columns.extent),
         runs = (double)shape->step / (QUAD * shape->run);
  double blocks = work->batches * ceil(work->rows.extent / rows) * ceil(work->columns.extent / shape->columns);
  double turns = ceil(blocks / gpu.sms), steps = work->depth / shape->step;
  // Those of one warp's step. L1 is busy for each line that an instruction touches.
  double lines = runs * (rows * work->rows.run_loads + columns * work->columns.run_loads);
  double products = rows / 16 * shape->columns / 8 * shape->step / 16 * work->products;
  double instructions =
      shape->step * (rows * work->rows.instructions + shape->columns * work->columns.instructions) / WARP +
      runs * (rows * work->rows.run_loads + shape->columns * work->columns.run_loads) / 4 + products +
      OTHER_REGISTERS / 2.0;
  double bytes = shape->step * rows * work->rows.stored_bytes;
  double busiest = fmax(fmax(instructions * WARP / LANES / ISSUE_SHARE, products * MMA_CLOCKS / 2),
                        fmax(lines * LINE_CLOCKS, bytes / MISSED_BYTES));
  double finish = DIRECT_ITEM + SUM_CLOCKS * shape->walk_warps * products / (shape->step / 16.0) +
                  rows * shape->columns / WARP * work->final_instructions;
  double alone = ceil(steps / shape->walk_warps) * (DIRECT_STEP + 1.5 * instructions) + finish;
  // Blocks that start while the previous kernel drains fill the first free SMs.
  double busy = (turns + fmax(together - turns, 0) / 4) * steps * busiest, waiting = ceil(turns / together) * alone;
  return fmax(busy, waiting) + fmin(busy, waiting) / 2;
}

// Of two shapes that memory holds back alike, the one with time to spare comes nearer.
static double with_memory(double clocks, double memory) { return fmax(clocks, memory) + fmin(clocks, memory) / 16; }

double predicted_microseconds(Gpu gpu, const Workload *work, const TileShape *shape) {
  const Rates *rates = rates_of(gpu);
  if (shape->run)
    return (with_memory(direct_clocks(gpu, work, shape),
                        operand_bytes(work) / (rates->bytes_from_memory * DIRECT_MEMORY_SHARE)) +
            LAUNCH + DIRECT_LAUNCH) /
           rates->megahertz;
  int rows = rows_of(shape), registers = registers_needed(work, shape), threads = multiplying_threads(shape);
  double slot = left_bytes(work, shape) + right_bytes(work, shape), resident = 2.0 * rows * work->score_depth;
  double slots = floor((shared_budget(shape) - resident) / slot);
  if (registers > register_budget(shape, threads_copy(work), &(int){0}) ||
      slots < (shape->uses_warpgroups && !work->scores ? 3 : 2))
    return INFINITY;

  double items = work->batches * shape->parts * shape->cluster *
                 tiles_along(work->rows.extent, rows * shape->cluster, work->groups_are_columns ? 0 : work->groups) *
                 tiles_along(work->columns.extent, shape->columns, work->groups_are_columns ? work->groups : 0);
  double room = (gpu.arch == 80 ? 163 : rates == &HOPPER ? 227 : 99) * KIB / (resident + fmin(slots, 3) * slot + KIB);
  double together =
      shape->uses_warpgroups ? 1 : fmax(1, floor(fmin(room, (double)REGISTERS_PER_SM / registers / threads)));
  double turns = ceil(items / gpu.sms), warps = fmin(together, turns) * threads / WARP;
  double l2_bytes = fmin(LONE_L2_BYTES, L2_BYTES * gpu.sms / fmin(items, gpu.sms));
  // An SM can wait for only so many lines from memory at once.
  double memory = operand_bytes(work) / rates->bytes_from_memory;
  if (memory > flops_of(work) / (gpu.sms * rates->flops)) l2_bytes = MISSED_BYTES;
  if (work->has_unknown_rows)
    turns = items / gpu.sms * (work->rows.extent / rows + 0.5) / ceil(work->rows.extent / rows);
  double depth = work->has_diagonal ? work->depth / 4 + rows : work->depth;
  double steps = work->has_unknown_rows ? depth / shape->step + 0.5 : ceil(depth / shape->step / shape->parts),
         results = (double)rows * shape->columns;
  double finish = fmax(results * work->final_instructions / LANES, results * work->result_bytes / STORED_BYTES) +
                  (work->scores ? CHAINED_ITEM : ITEM);
  double walk = steps * step_clocks(rates, work, shape, l2_bytes, warps);
  double clocks = turns * (walk + finish / fmin(together, turns));
  if (shape->alternates)
    clocks = turns * fmax(walk + TURN + finish / 4, (walk + LONE_FINISH * finish) / 2) + LONE_FINISH * finish;

  clocks = with_memory(clocks, memory) + LAUNCH;
  double parts = shape->parts * work->batches * work->rows.extent * work->columns.extent * 2 * sizeof(float);
  if (shape->parts > 1) clocks += MERGE + parts / rates->bytes_from_memory;
  return clocks / rates->megahertz;
}

double pass_microseconds(Gpu gpu, double bytes) {
  return (LAUNCH + bytes / rates_of(gpu)->bytes_from_memory) / rates_of(gpu)->megahertz;
}

double library_microseconds(Gpu gpu, const Workload *work, double extra_bytes) {
  const Rates *rates = rates_of(gpu);
  Workload plain = *work;
  plain.rows.stored_bytes = 2 * work->rows.operands;
  plain.columns.stored_bytes = 2 * work->columns.operands;
  double clocks = flops_of(work) / (gpu.sms * rates->flops * rates->library_share),
         memory = operand_bytes(&plain) / (rates->bytes_from_memory * LIBRARY_MEMORY_SHARE);
  // It cannot start before the kernel ahead of it ends, and splits a product of few rows in a second launch.
  double launches = work->products * (memory > clocks ? 2.5 : 1) + (extra_bytes > 0);
  return (with_memory(clocks, memory) + extra_bytes / rates->bytes_from_memory + launches * LAUNCH) / rates->megahertz;
}
