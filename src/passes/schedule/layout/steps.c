// Lays out a region whose threads take its steps in order. The other digits are laid out as if there were one step.
//
// Only the rows give such a kernel threads, so it has few. Each then takes narrow vectors, and keeps memory busy by
// loading the next chunk of steps before it computes this one.
#include "passes/schedule/layout/steps.h"

#include "passes/schedule/layout/bands.h"
#include "passes/schedule/layout/tile.h"

enum {
  BLOCK_THREADS = 64,     // small blocks spread evenly over the SMs
  THREADS_PER_SM = 240,   // about two warps for each scheduler
  CHUNK_REGISTERS = 32,   // of loads in flight, which so many threads need to have 32 KB on the way
  LONGEST_CHUNK = 16,     // steps
  LARGEST_UNROLLED = 128, // elements of states in the steps of one chunk
  WORD = 4,               // bytes
};

static Digit *fastest_step(const Region *region) {
  Digit *fastest = NULL;
  EACH(digit, region->digits) fastest = (*digit)->is_step ? *digit : fastest;
  return fastest;
}

static int carried_elements(const Region *region) {
  int elements = 0;
  EACH(store, region->stores) {
    if (store->state) elements += tile_elements(region, store->digits & ~step_digits(&region->digits));
  }
  return elements;
}

// Of the leading access, in elements.
static int width_for_steps(Draft *draft) {
  Planner *planner = draft->planner;
  const Digit *fastest = fastest_digit(draft->leading);
  int widest = common_width(draft), bytes = type_bytes(draft->leading->buffer->storage);
  if (!fastest || fastest->bit & (draft->steps | draft->blocking) || knob(planner->options, "vector", 0)) return widest;
  if (draft->blocking || carried_elements(draft->region) >= LONGEST_CHUNK / 2) return 1;
  VarSet rows = ~draft->steps & ~owned_digits(&draft->region->digits);
  Expr *are_many = expr_at_most(number(planner, (int64_t)widest * THREADS_PER_SM * sm_count(planner)),
                                volume(planner, &draft->region->digits, rows));
  if (draft->is_lesser ? is_known(planner, are_many) : ask(planner, are_many)) return widest;
  return bytes < WORD ? WORD / bytes : 1;
}

bool tile_for_steps(Draft *draft) {
  // Only the last step digit has values that follow each other.
  draft->chained = draft->steps & ~fastest_step(draft->region)->bit;
  cover(draft, draft->leading, width_for_steps(draft));
  EACH(access, draft->accesses) {
    const Digit *fastest = access->run ? access->order.items[0] : NULL;
    bool is_walked_alone = fastest && fastest->is_step && access->is_major;
    if (is_walked_alone || (fastest && fastest->bit & draft->blocking && access->digits & draft->steps))
      cover(draft, access, widest_vector(draft, access));
  }
  draft->chained = 0;
  int guard = draft->planner->variant.guard.count;
  align_accesses(draft);
  return draft->planner->variant.guard.count > guard ||
         tile_elements(draft->region, ~owned_digits(&draft->region->digits)) > 1;
}

// As many tiles of steps as have about CHUNK_REGISTERS of loads.
static int chunk_length(Draft *draft) {
  Region *region = draft->region;
  int registers = 0, elements = carried_elements(region) * fastest_step(region)->tile, length = 1;
  region->streams = (BufferList){0};
  EACH(access, draft->accesses) {
    if (access->is_store || !access->is_major || !(access->digits & draft->steps)) continue;
    int own = (tile_elements(region, access->digits) * type_bytes(access->buffer->storage) + WORD - 1) / WORD;
    EACH(band, region->bands) own *= band->set & access->digits ? band->repeat : 1;
    registers += own;
    PUSH(draft->planner->arena, &region->streams, access->buffer);
  }
  EACH(band, region->bands) elements *= band->repeat;
  int longest = draft->planner->mode == MODE_GENERAL ? LONGEST_CHUNK / 4 : LONGEST_CHUNK;
  while (length < longest && 2 * length * registers <= CHUNK_REGISTERS && 2 * length * elements <= LARGEST_UNROLLED)
    length *= 2;
  return length;
}

void lay_out_steps(Draft *draft) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  bool shares_rows = false;
  EACH(band, region->bands) shares_rows |= band->is_blocking;
  if (shares_rows)
    lay_out_rows(draft);
  else
    spread(planner, region->bands.items, number(planner, knob(planner->options, "threads", BLOCK_THREADS)), 1);
  region->strategy = shares_rows ? STRATEGY_STEPS_PER_ROW : STRATEGY_STEPS_PER_THREAD;
  region->stays_packed = region->loads_late = region->is_latency_bound = false;
  region->kept_values = 0;
  region->min_blocks = knob(planner->options, "waves", 1);
  region->peels_chunks =
      planner->mode == MODE_VECTOR && is_bound_by_instructions(planner, &region->digits, &region->stores);

  int ahead = knob(planner->options, "ahead", 32);
  region->steps_ahead = ahead == 1 ? 0 : ahead == 8 ? 24 : ahead;

  Band steps = {.set = draft->steps, .tiles = number(planner, 1)};
  for (int i = region->digits.count - 1; i >= 0; i--) {
    if (!region->digits.items[i]->is_step) continue;
    PUSH(planner->arena, &steps.digits, region->digits.items[i]);
    steps.tiles = on_sizes(planner, expr_mul(steps.tiles, tiles_of(region->digits.items[i])));
  }
  int length = chunk_length(draft);
  walk(planner, &steps, number(planner, 1), knob(planner->options, "repeat", length), number(planner, 1));
  steps.is_looped = true;
  PUSH(planner->arena, &region->bands, steps);
}

bool holds_its_states(const Region *region) {
  VarSet steps = step_digits(&region->digits);
  EACH(store, region->stores) {
    EACH(band, region->bands) {
      if (store->digits & steps && band->is_looped && band->set & store->digits & ~steps) return false;
    }
  }
  return true;
}
