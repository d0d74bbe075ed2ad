// A kernel takes as long as the longest of three things, and longer where they come close:
//
//   memory        its bytes, through DRAM and L2
//   instructions  the busiest pipe of an SM
//   latency       the life of one block, times the waves in which the blocks run
//
// Registers decide how many blocks an SM holds, and so the waves. A layout with more loads in flight has a shorter life
// for each byte, but fewer blocks at a time.
//
// Only operations that IEEE 754 rounds exactly are used, so every machine ranks layouts alike.
#include "target/work.h"

#include <math.h>
#include <stdbool.h>

const Constants h100 = {
#define CONSTANT(name, value) .name = (value),
#include "target/constants.def"
#undef CONSTANT
};

enum {
  LANES = 32,
  SM_REGISTERS = 65536,
  THREAD_REGISTERS = 255,
  SM_BLOCKS = 32,
  SM_SHARED = 228 << 10,
  H100_SMS = 132
};

// The time of two things that overlap, and now and then wait for each other.
static double overlapped(double a, double b, double contention) {
  return (a + b + sqrt((a - b) * (a - b) + contention * a * b)) / 2;
}

// What the assembler takes when nothing holds it back.
static double usual_registers(const Constants *c, const Work *w) {
  return c->base_registers + c->per_held_word * w->held_words + c->per_passing_word * w->passing_words +
         c->per_cached_word * w->cached_words + c->per_unpacked * w->unpacked + c->per_state * w->states +
         c->per_hoisted * w->hoisted + c->per_kept * w->kept + c->per_tile_element * w->tile_elements +
         c->per_root_of_instructions * sqrt(w->tile_instructions) + c->per_address * w->addresses +
         c->per_masked_tile * w->masked_tiles + c->per_overhang * sqrt(w->overhanging / w->turns) +
         (w->turns > 1 ? c->loop_registers : 0);
}

static double needed_registers(const Constants *c, const Work *w) {
  return c->least_registers + c->needed_per_held_word * w->held_words + c->needed_per_passing_word * w->passing_words +
         c->needed_per_cached_word * w->cached_words + c->needed_per_hoisted * w->hoisted +
         c->needed_per_unpacked * w->unpacked + c->needed_per_state * w->states + c->needed_per_kept * w->kept +
         c->needed_per_tile_element * w->tile_elements + c->needed_per_root * sqrt(w->tile_instructions) +
         c->needed_per_address * w->addresses + c->needed_per_masked_tile * w->masked_tiles +
         c->needed_per_overhang * sqrt(w->overhanging / w->turns) + (w->turns > 1 ? c->needed_in_loop : 0);
}

typedef struct {
  double registers, spilled; // of a thread
  double blocks;             // that an SM has room for
} Occupancy;

static Occupancy occupancy_of(const Constants *c, const Work *w) {
  double usual = usual_registers(c, w), threads = ceil(w->threads / LANES) * LANES;
  double cap = fmin(THREAD_REGISTERS, 8 * floor(SM_REGISTERS / (8 * fmax(w->min_blocks, 1) * w->most_threads)));
  double registers = fmin(cap, w->min_blocks ? c->capped_growth * usual : usual);
  // The estimate is rough, so this is what rounding down gives on average.
  double blocks = fmax(SM_REGISTERS / ((registers + 4) * threads) - 0.5, floor(SM_REGISTERS / (cap * threads)));
  double most = floor(fmin(fmin(SM_BLOCKS, w->threads_per_sm / threads), SM_SHARED / (w->shared_bytes + 1024)));
  // A kernel may spill a little even where it seems to fit.
  double needed = needed_registers(c, w), doubt = c->doubt * needed, lacking = fmax(0, needed + doubt - cap);
  double spilled = lacking < 2 * doubt ? lacking * lacking / (4 * doubt) : lacking - doubt;
  return (Occupancy){registers, spilled,
                     fmax(1, fmin(blocks, most)) /
                         (1 + c->cluster_gap * (w->cluster - 1) / fmax(1, fmin(blocks, most)))};
}

// Of bytes that are read again once so many others have passed.
static double missed_share(double distance, double megabytes) {
  double ratio = distance / (megabytes * 1e6), square = ratio * ratio;
  return square / (1 + square);
}

// In nanoseconds, as all times below.
static double memory_time(const Constants *c, const Work *w, Occupancy occupancy) {
  double resident = fmin(w->blocks, occupancy.blocks * w->sms);
  double read =
      w->read_bytes + w->far_bytes * missed_share(w->far_distance, c->far_megabytes) +
      w->reread_bytes * missed_share((w->read_bytes + w->written_bytes) * resident / w->blocks, c->l2_megabytes);
  double dram = c->read_time * (read + c->read_run_bytes * w->read_runs) +
                c->write_time * (w->written_bytes + c->written_run_bytes * w->written_runs) +
                c->turnaround_time * fmin(read, w->written_bytes);
  double in_flight = (w->read_bytes + w->written_bytes) / (w->blocks * w->turns) * resident / w->sms;
  double written_share = w->written_bytes / fmax(1, read + w->written_bytes);
  double width = (w->l2_read_bytes + w->written_bytes) / (w->blocks * w->threads * fmax(1, w->loads + w->stores));
  double drift = c->loop_drift + c->loop_crowding * w->threads * resident / w->sms / 1024;
  dram *= 1 + c->narrow_waste * fmax(0, 1 - width / 16) + c->block_waste * w->threads / 512 +
          c->crowding * in_flight / 65536 + (w->turns > 1 ? c->loop_waste + drift * 2 * written_share : 0) +
          c->prefetch_waste * w->prefetches + c->cluster_waste * (w->cluster - 1);
  double spills = c->spill_bytes * occupancy.spilled * w->turns * w->threads * w->blocks;
  double l2 = c->l2_read_time * fmax(0, w->l2_read_bytes - w->read_bytes) + c->reread_time * w->reread_bytes +
              c->l2_write_time * (fmax(0, w->l2_written_bytes - w->written_bytes) + spills);
  return (dram + l2) / 1000 * H100_SMS / w->sms;
}

static double instructions_of_thread(const Constants *c, const Work *w) {
  return c->thread_instructions + c->turn_instructions * w->turns + w->arithmetic +
         c->access_instructions * (w->loads + w->stores) + c->stride_instructions * w->strided_accesses +
         c->mask_instructions * w->masks + c->ragged_instructions * w->ragged_tiles +
         c->division_instructions * w->divisions + c->merge_instructions * w->merges +
         c->idle_instructions * w->idle_accesses + c->overhang_share * w->overhanging;
}

// For which one block keeps its SM busy.
static double busy_time(const Constants *c, const Work *w, Occupancy occupancy) {
  double issue = c->issue_time * instructions_of_thread(c, w);
  double pipes = fmax(c->integer_time * w->integers, c->special_time * w->specials);
  double l1 = c->line_time * (w->lines + w->merges + c->spill_lines * occupancy.spilled * w->turns);
  return ceil(w->threads / LANES) * overlapped(overlapped(issue, pipes, c->pipe_contention), l1, c->pipe_contention);
}

// Of a block that has its SM alone.
static double life_time(const Constants *c, const Work *w, Occupancy occupancy, double busy) {
  double batches = fmax(0, (w->held_words + w->passing_words) / fmax(8, occupancy.registers - 16 - w->states) - 0.5);
  double waits = w->waits * (1 + c->batch_share * batches);
  double wait = w->prefetches ? c->prefetched_latency : c->memory_latency;
  return c->start_latency + waits * wait + c->cache_latency * w->cached_waits +
         c->instruction_latency * instructions_of_thread(c, w) + c->merge_latency * w->merge_steps +
         c->barrier_latency * w->barriers + (c->mail_latency + c->cluster_latency * w->cluster) * w->mail_rounds +
         c->byte_latency * (w->l2_read_bytes + w->l2_written_bytes) / w->blocks + c->own_work_share * busy;
}

// Threads that wait for each other all load at once, and then all compute. Only other such teams fill the gaps.
static double contention_of(const Constants *c, const Work *w, Occupancy occupancy) {
  bool is_one_team = w->barriers + w->mail_rounds >= w->turns;
  double teams = occupancy.blocks * (is_one_team ? 1 : ceil(w->threads / LANES));
  double more = c->phase_contention / teams + (w->cluster > 1 && is_one_team ? c->cluster_contention : 0);
  return c->work_contention + more * (w->prefetches ? c->prefetched_contention : 1);
}

Prediction predict(const Constants *c, const Work *w) {
  Occupancy occupancy = occupancy_of(c, w);
  double busy = busy_time(c, w, occupancy), per_sm = ceil(w->blocks / w->sms);
  double waves = fmax(1, w->blocks / (w->sms * occupancy.blocks)), life = life_time(c, w, occupancy, busy);

  double memory = memory_time(c, w, occupancy);
  double instructions = per_sm * overlapped(busy, c->dispatch_time, c->pipe_contention), latency = waves * life;
  double time =
      overlapped(overlapped(memory, instructions, contention_of(c, w, occupancy)), latency, c->latency_contention);
  time += c->last_wave * life *
              (w->is_guessed ? fmin(1, w->blocks / (w->sms * occupancy.blocks)) : fmin(1, 4 * (waves - 1))) +
          c->ramp_share * time / (waves * w->turns);
  time += c->early_unevenness * w->starts_early * time / waves;
  time += c->instruction_share * instructions + c->latency_share * latency;
  time += c->launch_latency + c->idle_latency * w->idle_waits + c->part_time * w->part_bytes / 1000;

  const char *bound = latency > fmax(memory, instructions) ? "latency"
                      : instructions > memory              ? "instructions"
                                                           : "memory";
  return (Prediction){time / 1000, occupancy.registers, needed_registers(c, w), bound};
}
