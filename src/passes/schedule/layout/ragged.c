// Keeps vectors where rows have odd widths, and so start at any alignment.
#include "passes/schedule/layout/staging.h"
#include "passes/schedule/layout/tile.h"

enum {
  LONGEST_IN_WARP = 1016, // with the overhang
  SHIFT_PERIOD = 4,       // elements in the narrower of the vectors that ragged rows take
  LONGEST_RECORD = 4,     // elements
};

// What depends on a shifted digit must also depend on what shifts it: a column's sum needs one column in every row.
static bool keeps_shift(Draft *draft, const Digit *digit, VarSet shifters) {
  EACH(store, draft->region->stores) {
    if (store->digits & digit->bit && shifters & ~store->digits) return false;
    ExprList parts = expr_parts(store->value);
    EACH(part, parts) {
      if ((*part)->op != OP_REDUCE || !(reduction_of(*part)->over & digit->bit)) continue;
      VarSet walked = store->digits | reduction_of(*part)->over | variables_in(&draft->planner->digit_use, *part);
      if (shifters & ~walked) return false;
    }
  }
  EACH(reduction, draft->region->reductions) {
    if ((*reduction)->over & shifters && !((*reduction)->over & digit->bit) && (*reduction)->kind != REDUCE_PARTIAL)
      return false;
  }
  return true;
}

// An operand that repeats every so many rows, as a bias does for each image, has vectors only if its rows start as far
// from an aligned address as the leading ones do. For rows that fit in a warp, that is worth a variant.
static void ask_for_like_shifts(Draft *draft, const Digit *digit) {
  Planner *planner = draft->planner;
  const Access *leading = draft->leading;
  EACH(access, draft->accesses) {
    int shared = 0;
    while (shared < access->run && shared < leading->run && access->order.items[shared] == leading->order.items[shared])
      shared++;
    if (shared < 2 || shared != access->order.count || shared == leading->order.count) continue;
    Expr *are_alike = is_multiple(access->order.items[shared - 1]->extent, SHIFT_PERIOD);
    if (!is_known(planner, are_alike))
      ask_if_unusual(planner, expr_and(are_alike, expr_with_int(OP_LE, digit->extent, LONGEST_IN_WARP)));
  }
}

// Starts each row at the aligned address below it, and masks what lies outside.
static bool shift_rows(Draft *draft) {
  Planner *planner = draft->planner;
  const Access *leading = draft->leading;
  find_crossed(draft);
  if (!leading->run || draft->crossed) return false;
  Digit *digit = leading->order.items[0];
  int width = common_width(draft);
  Expr *start = with_value(planner->variant.facts, leading->offset, digit->variable, number(planner, 0));
  bool is_reduced = digit->bit & (draft->blocking | draft->partial);
  bool pays = draft->region->reductions.count ? is_reduced : type_bytes(leading->buffer->storage) < 4;
  pays = pays && keeps_shift(draft, digit, variables_in(&planner->digit_use, start));
  EACH(other, draft->region->digits) pays &= !(*other)->is_picked;
  pays &= tile_elements(draft->region, ~draft->results) == 1;
  if (!pays || width == 1 || !expr_is(stride_along(leading, digit), 1) || start->depth > 4 || holds_a_load(start))
    return false;
  if (!assume_if_major(draft, expr_at_most(number(planner, SHORTEST_RAGGED), digit->extent))) return false;
  if (is_reduced && width > SHIFT_PERIOD) ask_for_like_shifts(draft, digit);
  digit->tile = width;
  digit->shift = on_sizes(planner, expr_with_int(OP_MOD, start, width));
  EACH(access, draft->accesses) {
    if (access->run && access->order.items[0] == digit)
      align_pointer(draft, access, (int)gcd(width, widest_vector(draft, access)));
  }
  return true;
}

// Short records that start anywhere, as the pixels of a crop do, are loaded one element at a time and stored in
// vectors.
static bool unpack_records(Draft *draft) {
  const Digit *field = draft->crossed && !draft->crossed->is_store ? fastest_digit(draft->crossed) : NULL;
  if (!field || draft->region->reductions.count || !expr_is_const(field->extent) ||
      field->extent->integer > LONGEST_RECORD)
    return false;
  draft->aligns_only_stores = true;
  return tile_vectors(draft);
}

bool tile_ragged(Draft *draft) {
  return !draft->region->fenced && (stage_rows(draft) || shift_rows(draft) || unpack_records(draft));
}
