// Widens a thread's tile along digits that its loads or costly values do not depend on.
#include "passes/schedule/layout/tile.h"
#include "target/instructions.h"

enum {
  MOST_ROWS = 9,
  MOST_COMPARED = 32,
  LONG_RUN_BYTES = 512,    // DRAM does not care what comes next
  MOST_REUSED_BYTES = 384, // that a thread loads
};

// What it saves not to repeat `e`, in bytes loaded or their equal in instructions. Single instructions come free.
static double cost_of(const Expr *e) {
  if (e->op == OP_LOAD) return type_bytes(buffer_of_load(e)->storage);
  if (e->on_host || !e->count) return 0;
  if (e->op == OP_CONVERT && e->type == TYPE_INDEX) return 3; // it is wrapped, checked and scaled
  if (e->type == TYPE_I64) return 0.5;                        // mostly an index that is computed from data
  return instructions_of(e->op) > 1 ? (double)instructions_of(e->op) / INSTRUCTIONS_PER_BYTE : 0;
}

// One step along a digit. All pairs of accesses share it, and so what it has worked out.
typedef struct {
  const Digit *digit;
  Facts *facts; // NULL until they are needed
  Map replacements;
} Shift;

static bool shifts_to(const Draft *draft, Shift *shift, Expr *from, Expr *to) {
  if (!shift->facts) {
    Expr *next = expr_with_int(OP_ADD, shift->digit->variable, 1);
    shift->facts = facts_with_digits(draft->planner->variant.facts, &draft->region->digits);
    facts_assume(shift->facts, expr_less(next, shift->digit->extent));
    map_put(&shift->replacements, shift->digit->variable, next);
  }
  return simplify_expr(shift->facts, expr_substitute(from, &shift->replacements)) == simplify_expr(shift->facts, to);
}

// Whether another load takes what this one takes a step later.
static bool is_in_window(const Draft *draft, const Access *load, Shift *shift) {
  Planner *planner = draft->planner;
  if (load->is_store || !load->is_major || !(load->digits & shift->digit->bit)) return false;
  Expr *stride = stride_along(load, shift->digit);
  Expr *next = stride ? on_sizes(planner, expr_add(load->offset, stride)) : NULL;
  EACH(other, draft->accesses) {
    if (other->is_store || other->buffer != load->buffer) continue;
    // An index without a stride may be clamped or reflected at the edges.
    if (next ? on_sizes(planner, other->offset) == next
             : shifts_to(draft, shift, load->offset, other->offset) ||
                   shifts_to(draft, shift, other->offset, load->offset))
      return true;
  }
  return false;
}

typedef struct {
  Digit *digit;
  double shared;  // bytes per element that more of this digit would not add to
  double growing; // bytes per thread that it would multiply
  bool is_window;
} Reuse;

VarSet slides_of(const Sharing *sharing, const void *access_or_value) {
  const VarSet *digits = map_get(&sharing->slides, access_or_value);
  return digits ? *digits : 0;
}

static void note_slide(Sharing *sharing, const void *access_or_value, const Digit *digit) {
  VarSet digits = slides_of(sharing, access_or_value) | digit->bit;
  map_put(&sharing->slides, access_or_value, arena_copy(sharing->slides.arena, &digits, sizeof digits));
}

static Reuse reuse_along(Draft *draft, Sharing *sharing, const ExprList *all, Digit *digit) {
  Planner *planner = draft->planner;
  const Region *region = draft->region;
  Reuse reuse = {.digit = digit};
  int elements = tile_elements(region, ~0ULL);
  EACH(e, *all) {
    VarSet set = variables_in(&planner->digit_use, *e);
    double cost = cost_of(*e) * tile_elements(region, set);
    if (!(set & digit->bit))
      reuse.shared += cost / elements;
    else if ((*e)->op == OP_LOAD)
      reuse.growing += cost;
  }
  Shift shift = {.digit = digit, .replacements.arena = planner->arena};
  EACH(access, draft->accesses) {
    if (!is_in_window(draft, access, &shift)) continue;
    int bytes = type_bytes(access->buffer->storage);
    reuse.shared += bytes;
    reuse.growing -= bytes * tile_elements(region, access->digits);
    reuse.is_window = true;
    note_slide(sharing, access, digit);
  }
  return reuse;
}

// Whether instructions are what is short, and neighbours along the digit compute some of the same functions.
static bool shares_costly_values(Draft *draft, Sharing *sharing, const ExprList *all, const Digit *digit) {
  const Region *region = draft->region;
  if (!is_bound_by_instructions(draft->planner, &region->digits, &region->stores)) return false;
  Shift shift = {.digit = digit, .replacements.arena = draft->planner->arena};
  ExprList costly = {0};
  EACH(e, *all) {
    bool varies = variables_in(&draft->planner->digit_use, *e) & digit->bit;
    if (varies && instructions_of((*e)->op) > 1 && costly.count < MOST_COMPARED)
      PUSH(draft->planner->arena, &costly, *e);
  }
  bool shares = false;
  EACH(first, costly) {
    EACH(second, costly) {
      if (!shifts_to(draft, &shift, *first, *second)) continue;
      note_slide(sharing, *first, digit);
      shares = true;
      break;
    }
  }
  return shares;
}

static double bytes_per_element(Draft *draft) {
  double elements = 1;
  EACH(digit, draft->region->digits) elements *= estimate(draft->planner, (*digit)->extent);
  return bytes_of_buffers(draft->planner, &draft->accesses) / elements;
}

static bool can_take_rows(const Draft *draft, const Digit *digit) {
  return digit->tile == 1 && !digit->is_picked && !digit->is_atomic && !digit->is_inner && !digit->is_slot &&
         !(digit->bit & draft->blocking) && digit != fastest_digit(draft->leading);
}

static bool runs_along_rows(const Draft *draft) {
  const Digit *fastest = fastest_digit(draft->leading);
  return fastest && fastest->bit & draft->blocking;
}

// The digit along which most is shared, other than the first that was found. The caches serve a little for free.
static void find_most_shared(Draft *draft, Sharing *sharing, const ExprList *all, int which) {
  Reuse best = {0};
  EACH(digit, draft->region->digits) {
    if (!can_take_rows(draft, *digit) || *digit == sharing->digits[0]) continue;
    Reuse reuse = reuse_along(draft, sharing, all, *digit);
    // The loop over a sum's parts already shares what does not depend on them.
    if (reuse.shared >= best.shared && (reuse.is_window || !((*digit)->bit & draft->partial))) best = reuse;
  }
  double least =
      knob(draft->planner->options, "reuse", 0) ? 0 : bytes_per_element(draft) * (draft->blocking ? 0.75 : 0.25);
  if (best.shared <= least) return;
  sharing->digits[which] = best.digit;
  sharing->is_window[which] = best.is_window;
  sharing->growing[which] = best.growing;
  if (best.is_window && !draft->blocking) shares_costly_values(draft, sharing, all, best.digit);
}

// Where a permutation leaves short runs in common, a thread may take a few that follow each other on the other side.
static Digit *digit_for_longer_runs(Draft *draft) {
  const Access *leading = draft->leading;
  EACH(access, draft->accesses) {
    if (!access->is_major || access->run < 2 || leading->order.count < 2 ||
        access->order.items[0] != leading->order.items[0])
      continue;
    Digit *run = access->order.items[0], *next = access->order.items[1];
    bool is_long = is_known(
        draft->planner,
        expr_at_most(number(draft->planner, LONG_RUN_BYTES / type_bytes(access->buffer->storage)), run->extent));
    if (next != leading->order.items[1] && !is_long && can_take_rows(draft, next)) return next;
  }
  return NULL;
}

Sharing find_sharing(Draft *draft, bool has_vectors) {
  Planner *planner = draft->planner;
  const Region *region = draft->region;
  Sharing sharing = {.slides.arena = planner->arena};
  bool is_worthwhile =
      planner->mode == MODE_VECTOR ? has_vectors : !has_vectors && !planner->is_rare && !region->reductions.count;
  if (!is_worthwhile || has_one_tile(draft) || draft->crossed || draft->is_small || draft->chained ||
      (draft->blocking && draft->partial) || reduced_digits(&region->reductions, REDUCE_SCAN) ||
      draft->accesses.count > MOST_PAIRED_ACCESSES)
    return sharing;
  ExprList all = store_expressions(planner->arena, &region->stores);
  Digit *fastest = fastest_digit(draft->leading);
  sharing.expands_vector =
      fastest && fastest->tile > 1 && !region->reductions.count && shares_costly_values(draft, &sharing, &all, fastest);
  if (draft->blocking && draft->leading->is_store && !runs_along_rows(draft)) return sharing;
  find_most_shared(draft, &sharing, &all, 0);
  // In a product each operand is shared along a digit of its own.
  if (sharing.digits[0] && runs_along_rows(draft)) find_most_shared(draft, &sharing, &all, 1);
  Digit *longer = region->reductions.count ? NULL : digit_for_longer_runs(draft);
  if (longer && longer != sharing.digits[0]) sharing.digits[sharing.digits[0] != NULL] = longer;
  return sharing;
}

static int rows_along(const Digit *digit, int wanted) {
  int64_t all = digit && expr_is_const(digit->extent) ? digit->extent->integer : INT32_MAX;
  return all <= wanted || (wanted == 8 && all <= MOST_ROWS) ? (int)all : wanted;
}

TileList tiles_to_try(const Draft *draft, const Sharing *sharing, Tile vectors, bool is_widest) {
  TileList tiles = {0};
  int forced = knob(draft->planner->options, "reuse", 0);
  int most = forced ? forced : is_widest || !draft->blocking || draft->region->fenced ? 8 : 1;
  for (int first = 1; first <= (sharing->digits[0] ? most : 1); first *= 2) {
    for (int second = 1; second <= (sharing->digits[1] ? most : 1); second *= 2) {
      Tile tile = {vectors.vector_bytes, {first > 1 ? first : 0, second > 1 ? second : 0}};
      int along = rows_along(sharing->digits[0], first), across = rows_along(sharing->digits[1], second);
      double bytes = (along * sharing->growing[0] + across * sharing->growing[1]) * vectors.vector_bytes / VECTOR_BYTES;
      bool fits = along * across * tile_elements(draft->region, ~0ULL) <= LARGEST_TILE && bytes <= MOST_REUSED_BYTES;
      if (forced && sharing->digits[0] ? first == forced && second == 1 : first * second == 1 || (fits && second < 8))
        PUSH(draft->planner->arena, &tiles, tile);
    }
  }
  return tiles;
}

void take_rows(Draft *draft, const Sharing *sharing, Tile tile, bool has_vectors) {
  // Written out, a vector's elements compute each shared value once. nvcc cannot see that past a branch, as in a sine.
  Digit *fastest = sharing->expands_vector ? fastest_digit(draft->leading) : NULL;
  if (fastest) fastest->is_expanded = true;
  for (int i = 0; i < COUNT_OF(tile.rows); i++) {
    Digit *digit = sharing->digits[i];
    if (!tile.rows[i] || !can_take_rows(draft, digit) || rows_along(digit, tile.rows[i]) < 2) continue;
    digit->tile = rows_along(digit, tile.rows[i]);
    digit->is_expanded = sharing->is_window[i];
  }
  if (!has_vectors || draft->planner->mode != MODE_VECTOR) return;
  tile_for_weights(draft);
  expand_for_edges(draft);
}
