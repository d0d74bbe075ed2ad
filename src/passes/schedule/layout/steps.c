// Lays out a region whose threads take its steps in order. The other digits are laid out as if there were one step.
//
// Only the rows give such a kernel threads, so it has few. Each then takes narrow vectors, and keeps memory busy by
// loading the next chunk of steps before it computes this one.
#include "passes/schedule/layout/steps.h"

#include "passes/schedule/layout/proposals.h"
#include "passes/schedule/layout/tile.h"

enum {
  BLOCK_THREADS = 64,     // small blocks spread evenly over the SMs
  THREADS_PER_SM = 240,   // about two warps for each scheduler
  CHUNK_REGISTERS = 32,   // of loads in flight, which so many threads need to have 32 KB on the way
  LONGEST_CHUNK = 32,     // steps
  LARGEST_UNROLLED = 128, // elements of states in the steps of one chunk
  FEWEST_BROADCAST = 8,   // elements in a step that are worth two barriers in a chunk
  MOST_CARRIED = 32,      // elements of states, where a thread could take fewer
  STORED_VECTORS = 4,     // side by side, where a thread's steps lie along its row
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
  EACH(access, draft->accesses) {
    if (access->is_major && type_bytes(access->buffer->storage) < bytes) bytes = type_bytes(access->buffer->storage);
  }
  if (!fastest || fastest->bit & (draft->steps | draft->blocking) || knob(planner->options, "vector", 0)) return widest;
  if (draft->blocking || carried_elements(draft->region) >= MOST_CARRIED / 4) return 1;
  VarSet rows = ~draft->steps & ~owned_digits(&draft->region->digits);
  Expr *are_many = expr_at_most(number(planner, (int64_t)widest * THREADS_PER_SM * sm_count(planner)),
                                volume(planner, &draft->region->digits, rows));
  if (draft->is_lesser ? is_known(planner, are_many) : ask(planner, are_many)) return widest;
  return bytes < WORD ? WORD / bytes : 1;
}

// A thread takes the whole of a short dimension of the state that no stream has, so that it alone loads each element.
static void own_inner_rows(Draft *draft) {
  VarSet streamed = 0;
  EACH(access, draft->accesses) streamed |= access->is_major && access->digits & draft->steps ? access->digits : 0;
  EACH(each, draft->region->digits) {
    Digit *digit = *each;
    if (!streamed || draft->blocking || digit->bit & streamed || digit->is_expanded || digit->is_picked ||
        digit->may_be_empty || !expr_is_const(digit->extent) ||
        carried_elements(draft->region) * digit->extent->integer > MOST_CARRIED)
      continue;
    digit->is_owned = digit->is_expanded = true;
    digit->tile = (int)digit->extent->integer;
  }
}

// One vector is half of a sector. A warp can exchange several, and write whole ones.
static void lengthen_stores(Draft *draft, const Access *store) {
  int length = STORED_VECTORS * widest_vector(draft, store);
  const Digit *step = store->order.items[0];
  if (!draft->blocking && carried_elements(draft->region) * length <= MOST_CARRIED && step->tile < length &&
      ask(draft->planner, is_multiple(step->extent, length)))
    cover(draft, store, length);
}

bool tile_for_steps(Draft *draft) {
  own_inner_rows(draft);
  // Only the last step digit has values that follow each other.
  draft->chained = draft->steps & ~fastest_step(draft->region)->bit;
  cover(draft, draft->leading, width_for_steps(draft));
  EACH(access, draft->accesses) {
    const Digit *fastest = access->run ? access->order.items[0] : NULL;
    bool is_walked_alone = fastest && fastest->is_step && access->is_major;
    if (is_walked_alone || (fastest && fastest->bit & draft->blocking && access->digits & draft->steps))
      cover(draft, access, widest_vector(draft, access));
    if (is_walked_alone && access->is_store) lengthen_stores(draft, access);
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
  int longest = draft->planner->mode == MODE_GENERAL ? LONGEST_CHUNK / 8 : LONGEST_CHUNK;
  // Along its own row, a thread's loads are also its whole run in memory, which should be a cache line.
  int room = fastest_step(region)->tile > 1 ? CHUNK_REGISTERS * 3 / 2 : CHUNK_REGISTERS;
  while (length < longest && 2 * length * registers <= room && 2 * length * elements <= LARGEST_UNROLLED) length *= 2;
  return length;
}

// The tiles that come one after another among the threads, and for which the access is the same.
static Expr *tiles_that_share(Draft *draft, const Access *access) {
  Expr *tiles = number(draft->planner, 1);
  EACH(digit, draft->region->bands.items[0].digits) {
    if ((*digit)->bit & access->digits) break;
    tiles = expr_mul(tiles, tiles_of(*digit));
  }
  return tiles;
}

// The buffers of which a whole block reads the same, where that is much for each step.
static void find_broadcasts(Draft *draft, int threads) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  Expr *are_shared = expr_bool(planner->pool, true);
  BufferList buffers = {0};
  int elements = 0;
  EACH(access, draft->accesses) {
    bool is_shared = !access->is_major && access->digits & draft->steps && access->buffer->storage != TYPE_F64 &&
                     type_is_float(access->buffer->storage);
    Expr *condition = expr_bool(planner->pool, true);
    EACH(other, draft->accesses) {
      if (other->buffer != access->buffer) continue;
      is_shared &= !other->is_store;
      condition = expr_and(condition, is_multiple(tiles_that_share(draft, other), threads));
    }
    if (!is_shared || expr_is(on_sizes(planner, condition), false)) continue;
    are_shared = expr_and(are_shared, condition);
    elements += tile_elements(region, access->digits & ~draft->steps);
    PUSH(planner->arena, &buffers, access->buffer);
  }
  int bytes = MOST_BROADCASTS * LONGEST_BROADCAST * threads * WORD;
  if (elements < FEWEST_BROADCAST || region->shared_bytes + bytes > draft->shared_room ||
      !ask_class(planner, are_shared))
    return;
  region->broadcasts = buffers;
  // The assembler would load all of a chunk from shared memory at once, and leave few warps to an SM.
  if (carried_elements(region) * fastest_step(region)->tile <= MOST_CARRIED)
    region->min_blocks = knob(planner->options, "waves", 6);
  region->shared_bytes += bytes;
}

static void give_each_thread_states(Draft *draft, const Proposal *proposal) {
  spread(draft, draft->region->bands.items, number(draft->planner, proposal->threads), 1);
}

void propose_steps(Draft *draft) {
  int threads = knob(draft->planner->options, "threads", BLOCK_THREADS);
  if (draft->region->bands.count == 1 && draft->planner->mode == MODE_VECTOR) find_broadcasts(draft, threads);
  propose(draft, (Proposal){give_each_thread_states, STRATEGY_STEPS_PER_THREAD, .threads = threads,
                            .waves = draft->region->min_blocks});
}

void lay_out_steps(Draft *draft) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  if (region->strategy != STRATEGY_STEPS_PER_THREAD) region->strategy = STRATEGY_STEPS_PER_ROW;
  region->stays_packed = region->loads_late = region->is_latency_bound = false;
  region->kept_values = 0;
  if (!region->broadcasts.count || !region->min_blocks) region->min_blocks = knob(planner->options, "waves", 1);
  region->peels_chunks =
      planner->mode == MODE_VECTOR && is_bound_by_instructions(planner, &region->digits, &region->stores);

  Band steps = {.set = draft->steps, .tiles = number(planner, 1)};
  for (int i = region->digits.count - 1; i >= 0; i--) {
    if (!region->digits.items[i]->is_step) continue;
    PUSH(planner->arena, &steps.digits, region->digits.items[i]);
    steps.tiles = on_sizes(planner, expr_mul(steps.tiles, tiles_of(region->digits.items[i])));
  }
  int length = chunk_length(draft);
  walk(draft, &steps, number(planner, 1), knob(planner->options, "repeat", length), number(planner, 1));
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
