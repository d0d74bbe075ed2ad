// Chooses what one thread holds: vectors along memory, and neighbours that share loads or costly values.
#include "passes/schedule/layout/tile.h"

#include <assert.h>

#include "passes/schedule/layout/bands.h"
#include "passes/schedule/layout/staging.h"

enum { MOST_EXPANDED_PICKS = 8, SMALL_TILE = 8 /* registers */ };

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

// Written out, all but the outermost elements of a vector are seen to be clear of a window's clamped or wrapped edges.
void expand_for_edges(Draft *draft) {
  Digit *fastest = fastest_digit(draft->leading);
  if (!fastest || draft->region->reductions.count) return;
  EACH(access, draft->accesses) {
    if (!access->is_store && access->is_major && access->digits & fastest->bit && !stride_along(access, fastest))
      fastest->is_expanded |= !holds_a_load(access->offset);
  }
}

bool has_one_tile(const Draft *draft) {
  return !draft->leading || draft->steps || draft->staged ||
         (draft->planner->options->batch_invariant && draft->blocking);
}

bool take_vectors(Draft *draft, int bytes) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  draft->vector_bytes = bytes;
  expand_short_digits(draft);
  if (!draft->leading) return false;
  if (has_one_tile(draft)) {
    bool is_invariant = planner->options->batch_invariant && draft->blocking;
    planner->mode_was_used |=
        is_invariant ? tile_invariantly(draft) : planner->mode == MODE_VECTOR && tile_for_steps(draft);
    return false;
  }
  bool merges = region->reductions.count > 0;
  EACH(reduction, region->reductions) merges &= (*reduction)->merges;
  Mode mode = merges ? MODE_SCALAR : planner->mode;
  bool has_vectors = mode == MODE_VECTOR ? tile_vectors(draft) : mode == MODE_RAGGED && tile_ragged(draft);
  if (mode == MODE_VECTOR) has_vectors |= stage_whole_rows(draft, has_vectors);
  planner->mode_was_used |= has_vectors;
  if (!has_vectors) expand_short_digits(draft);
  find_crossed(draft);
  draft->transposes = !has_vectors && draft->crossed && !draft->blocking && tile_elements(region, ~0ULL) == 1;
  return has_vectors;
}

bool may_take_narrower_vectors(const Draft *draft) {
  const Digit *fastest = fastest_digit(draft->leading);
  int least = draft->planner->mode == MODE_RAGGED ? VECTOR_BYTES / 2 : VECTOR_BYTES / 4;
  if (!fastest || draft->vector_bytes <= least || draft->staged || knob(draft->planner->options, "vector", 0))
    return false;
  bool reduces_columns = draft->blocking && !(fastest->bit & draft->blocking);
  return reduces_columns || registers_per_tile(draft, ~0ULL) + tile_elements(draft->region, ~0ULL) > SMALL_TILE;
}
