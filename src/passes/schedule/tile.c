// Chooses what one thread holds: vectors along memory, and neighbours that share loads or costly values.
#include "passes/schedule/tile.h"

enum { MOST_EXPANDED_PICKS = 8 };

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

static void expand_short_digits(Draft *draft) {
  int picked = 1;
  for (int i = draft->region->digits.count - 1; i >= 0; i--) {
    Digit *digit = draft->region->digits.items[i];
    if (digit->is_picked) picked *= 2;
    // The low bits of a long butterfly are in registers, and the others across lanes.
    bool is_in_thread = picked <= MOST_EXPANDED_PICKS || picked > MOST_EXPANDED_PICKS * WARP || draft->picks_in_thread;
    digit->is_expanded = digit->is_picked ? is_in_thread : digit->is_owned;
    digit->tile = digit->is_expanded ? (int)digit->extent->integer : 1;
    digit->shift = NULL;
  }
}

void find_crossed(Draft *draft) {
  draft->crossed = NULL;
  EACH(access, draft->accesses) {
    const Digit *fastest = fastest_digit(access), *leading = fastest_digit(draft->leading);
    if (!access->is_major || !access->run || !fastest || !leading || fastest == leading || draft->crossed) continue;
    // One that does not move along the leading digit is read once per row, not across rows.
    if (access->digits & leading->bit && stride_along(access, leading)) draft->crossed = access;
  }
}

void choose_tile(Draft *draft) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  expand_short_digits(draft);
  if (!draft->leading) return;
  if (planner->options->batch_invariant && draft->blocking) {
    planner->mode_was_used |= tile_invariantly(draft);
    return;
  }
  bool merges = region->reductions.count > 0;
  EACH(reduction, region->reductions) merges &= (*reduction)->merges;
  Mode mode = merges ? MODE_SCALAR : planner->mode;
  bool has_vectors = mode == MODE_VECTOR ? tile_vectors(draft) : mode == MODE_RAGGED && tile_ragged(draft);
  planner->mode_was_used |= has_vectors;
  if (!has_vectors) expand_short_digits(draft);
  find_crossed(draft);
  draft->transposes = !has_vectors && draft->crossed && !draft->blocking && tile_elements(region, ~0ULL) == 1;
  if (has_vectors && mode == MODE_VECTOR) tile_for_sharing(draft);
}
