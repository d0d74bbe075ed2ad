// Chooses what one thread holds: vectors along memory, and neighbours that share loads or costly values.
#include "passes/schedule/layout/tile.h"

#include <assert.h>
#include <stdlib.h>

#include "passes/schedule/layout/bands.h"

enum {
  MOST_EXPANDED_PICKS = 8,
  LONGEST_RECORDS = 512,   // bytes per thread
  MOST_ROW_REGISTERS = 48, // per tile
  MOST_CROSSED_REGISTERS = 160,
  MOST_PLANAR_REGISTERS = 128,
  MOST_COLUMN_REGISTERS = 64,
  MOST_PART_REGISTERS = 96,
  SHORTEST_WHOLE_COLUMN = 8,
  LONGEST_WHOLE_COLUMN = 64,
  FEWEST_WHOLE_COLUMNS = 1 << 17,
  LONGEST_STREAMED_COLUMN = 128,
  MOST_COMPARED = 256, // accesses, pair by pair
  SHORT_RAGGED = 256,  // elements per row, of which many lie in its two cut vectors
  HEAVY_COLUMNS = 8,   // per thread, with several states each
};

bool is_whole(const Digit *digit) { return expr_is(digit->extent, digit->tile) && !digit->shift; }

Digit *fastest_digit(const Access *access) {
  EACH(digit, access->order) {
    if (!is_whole(*digit)) return *digit;
  }
  return NULL;
}

int tile_elements(const Region *region, VarSet set) {
  int elements = 1;
  EACH(digit, region->digits) elements *= (*digit)->bit & set ? (*digit)->tile : 1;
  return elements;
}

// The elements side by side below the picked bits of a butterfly that fills a warp. They count as its lowest bits.
static int elements_below_picks(const DigitList *digits) {
  int64_t below = 1, picked = 1;
  for (int i = digits->count - 1; i >= 0; i--) {
    const Digit *digit = digits->items[i];
    if (digit->is_picked)
      picked *= 2;
    else if (picked == 1 && below < MOST_EXPANDED_PICKS)
      below *= expr_is(digit->extent, 2) ? 2 : MOST_EXPANDED_PICKS + 1;
  }
  return picked > MOST_EXPANDED_PICKS * WARP && below <= MOST_EXPANDED_PICKS ? (int)below : 1;
}

static void expand_short_digits(Draft *draft) {
  int picked = elements_below_picks(&draft->region->digits);
  for (int i = draft->region->digits.count - 1; i >= 0; i--) {
    Digit *digit = draft->region->digits.items[i];
    if (digit->is_picked) picked *= 2;
    // The low bits of a long butterfly are in registers, and the others across lanes.
    bool is_in_thread = picked <= MOST_EXPANDED_PICKS || picked > MOST_EXPANDED_PICKS * WARP || draft->picks_in_thread;
    digit->is_expanded = digit->is_picked ? is_in_thread : digit->is_owned;
    assert(!digit->is_expanded || expr_is_const(digit->extent));
    digit->tile = digit->is_expanded ? (int)digit->extent->integer : 1;
    digit->shift = NULL;
  }
}

void find_crossed(Draft *draft) {
  draft->crossed = NULL;
  EACH(access, draft->accesses) {
    const Digit *fastest = fastest_digit(access), *leading = fastest_digit(draft->leading);
    if (!access->is_major || !access->run || !fastest || !leading || fastest == leading) continue;
    if (draft->crossed && access->bytes <= draft->crossed->bytes) continue;
    // One that does not move along the leading digit is read once per row, not across rows.
    if (access->digits & leading->bit && stride_along(access, leading)) draft->crossed = access;
  }
}

static int loaded_registers(const Draft *draft) {
  int bytes = 0;
  EACH(access, draft->accesses) {
    if (!access->is_store) bytes += tile_elements(draft->region, access->digits) * type_bytes(access->buffer->storage);
  }
  return bytes / 4;
}

// The same without the loads that a neighbour's vector mostly covers, as a window's does.
static int distinct_registers(const Draft *draft) {
  int bytes = 0;
  EACH(access, draft->accesses) {
    bool is_covered = access->is_store || !access->is_major;
    for (const Access *other = draft->accesses.items; other < access && !is_covered; other++) {
      if (other->buffer != access->buffer || other->digits != access->digits) continue;
      Expr *gap = on_sizes(draft->planner, expr_sub(access->offset, other->offset));
      is_covered = expr_is_const(gap) && llabs(gap->integer) < spanned_run(access);
    }
    if (!is_covered) bytes += tile_elements(draft->region, access->digits) * type_bytes(access->buffer->storage);
  }
  return bytes / 4;
}

// Whether a thread that takes whole vectors from many planes would run out of registers.
static bool is_crowded(const Draft *draft) {
  const Digit *fastest = fastest_digit(draft->leading);
  return fastest && fastest->tile > 1 && !draft->blocking && !draft->crossed &&
         draft->accesses.count <= MOST_COMPARED && loaded_registers(draft) > MOST_PLANAR_REGISTERS &&
         distinct_registers(draft) > MOST_PLANAR_REGISTERS;
}

// Whether a thread takes several long records, as it may to store a few of their results together.
static bool spans_long_records(const Draft *draft, const Digit *digit) {
  EACH(access, draft->accesses) {
    const Expr *stride = stride_along(access, digit);
    if (access->is_major && access->run && stride && expr_is_const(stride) && digit->tile > 1 &&
        stride->integer * digit->tile * type_bytes(access->buffer->storage) > LONGEST_RECORDS)
      return !draft->crossed;
  }
  return false;
}

// Whether rows start at other alignments in a second tensor. Each of its vectors is then cut out of two.
static bool has_other_shift(const Draft *draft) {
  const Digit *shifted = fastest_digit(draft->leading);
  EACH(access, draft->accesses) {
    if (access->digits & shifted->bit && access->digits != shifted->bit && access->digits != draft->leading->digits)
      return shifted->shift;
  }
  return false;
}

// The reductions of which a thread has one for each of its columns.
static int column_reductions(const Draft *draft, const Digit *fastest) {
  Planner *planner = draft->planner;
  ExprList all = store_expressions(planner->arena, &draft->region->stores), per_column = {0};
  EACH(e, all) {
    if ((*e)->op == OP_REDUCE && variables_in(&planner->digit_use, *e) & fastest->bit)
      expr_list_add_once(&per_column, first_field(*e));
  }
  return per_column.count;
}

// Whether narrower vectors would do better, mostly because their registers leave more warps to hide latency.
static bool is_too_wide(const Draft *draft) {
  const Digit *fastest = fastest_digit(draft->leading);
  if (!fastest) return false;
  if (!draft->blocking && fastest->shift)
    return is_known(draft->planner, expr_with_int(OP_LE, fastest->extent, SHORT_RAGGED));
  // Blocks that keep column sums have registers for only so many sums and loads.
  if (!draft->blocking && draft->partial &&
      column_reductions(draft, fastest) * fastest->tile + loaded_registers(draft) > MOST_PART_REGISTERS)
    return true;
  if (!draft->blocking)
    return spans_long_records(draft, fastest) || (draft->crossed && loaded_registers(draft) > MOST_CROSSED_REGISTERS);
  if (has_other_shift(draft)) return true;
  if (fastest->bit & draft->blocking) return draft->leading->is_store && loaded_registers(draft) > MOST_ROW_REGISTERS;
  return column_reductions(draft, fastest) > 1 && fastest->tile >= HEAVY_COLUMNS;
}

// Written out, all but the outermost elements of a vector are seen to be clear of a window's clamped or wrapped edges.
static void expand_for_edges(Draft *draft) {
  Digit *fastest = fastest_digit(draft->leading);
  if (!fastest || draft->region->reductions.count) return;
  EACH(access, draft->accesses) {
    if (!access->is_store && access->is_major && access->digits & fastest->bit && !stride_along(access, fastest))
      fastest->is_expanded |= !holds_a_load(access->offset);
  }
}

static bool try_vectors(Draft *draft, Mode mode, int bytes) {
  draft->vector_bytes = bytes;
  expand_short_digits(draft);
  return mode == MODE_VECTOR ? tile_vectors(draft) : mode == MODE_RAGGED && tile_ragged(draft);
}

// A few dozen channels cost more to merge between threads than to reduce, so vectors narrow until one thread holds all.
static void try_whole_columns(Draft *draft) {
  Planner *planner = draft->planner;
  const Digit *fastest = fastest_digit(draft->leading);
  const DigitList *digits = &draft->region->digits;
  Expr *length = volume(planner, digits, draft->blocking);
  if (!fastest || fastest->bit & draft->blocking || draft->partial || draft->crossed || !expr_is_const(length) ||
      length->integer <= SHORTEST_WHOLE_COLUMN || length->integer > LONGEST_STREAMED_COLUMN ||
      tile_elements(draft->region, draft->blocking) > 1 ||
      draft->region->reductions.items[0]->kind != REDUCE_BLOCKING || knob(planner->options, "lanes", 0) ||
      estimate(planner, volume(planner, digits, ~draft->blocking)) < FEWEST_WHOLE_COLUMNS)
    return;
  int widest = draft->vector_bytes, held = is_needed_again(draft, draft->blocking) ? (int)length->integer : 1;
  double threads = estimate(planner, volume(planner, digits, ~draft->blocking)) / tile_elements(draft->region, ~0ULL);
  if (length->integer > LONGEST_WHOLE_COLUMN && (held > 1 || threads < FEWEST_WHOLE_COLUMNS / 4.0)) return;
  for (int bytes = widest; bytes >= 4 && try_vectors(draft, MODE_VECTOR, bytes); bytes /= 2) {
    draft->has_whole_columns = held * registers_per_tile(draft, draft->blocking) <= MOST_COLUMN_REGISTERS;
    if (draft->has_whole_columns) return;
  }
  try_vectors(draft, MODE_VECTOR, widest);
}

void choose_tile(Draft *draft) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  expand_short_digits(draft);
  if (!draft->leading) return;
  int forced = knob(planner->options, "vector", 0);
  draft->vector_bytes = forced ? forced : VECTOR_BYTES;
  if (planner->options->batch_invariant && draft->blocking) {
    planner->mode_was_used |= tile_invariantly(draft);
    return;
  }
  if (draft->steps) {
    planner->mode_was_used |= planner->mode == MODE_VECTOR && tile_for_steps(draft);
    return;
  }
  bool merges = region->reductions.count > 0;
  EACH(reduction, region->reductions) merges &= (*reduction)->merges;
  Mode mode = merges ? MODE_SCALAR : planner->mode;
  bool has_vectors = try_vectors(draft, mode, draft->vector_bytes);
  if (has_vectors && !forced && !draft->staged && is_too_wide(draft))
    has_vectors = try_vectors(draft, mode, VECTOR_BYTES / 2);
  while (has_vectors && !forced && mode == MODE_VECTOR && draft->vector_bytes > 4 && is_crowded(draft))
    has_vectors = try_vectors(draft, mode, draft->vector_bytes / 2);
  if (has_vectors && mode == MODE_VECTOR && draft->region->reductions.count) try_whole_columns(draft);
  planner->mode_was_used |= has_vectors;
  if (!has_vectors) expand_short_digits(draft);
  find_crossed(draft);
  draft->transposes = !has_vectors && draft->crossed && !draft->blocking && tile_elements(region, ~0ULL) == 1;
  if (draft->has_whole_columns) return;
  if (has_vectors && mode == MODE_VECTOR) {
    tile_for_sharing(draft);
    tile_for_weights(draft);
    expand_for_edges(draft);
  } else if (!has_vectors && mode != MODE_VECTOR && !planner->is_rare && !region->reductions.count) {
    tile_for_sharing(draft);
  }
}
