// Widens a thread's tile along digits that its loads or costly values do not depend on.
#include <limits.h>

#include "passes/schedule/layout/tile.h"
#include "target/instructions.h"

enum {
  SCALAR_ROWS = 8,
  MOST_ROWS = 9,
  MOST_COMPARED = 32,
  LONG_RUN_BYTES = 512,    // DRAM does not care what comes next
  MOST_REUSED_BYTES = 192, // that a thread loads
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

static bool is_window_of(const Draft *draft, const Access *first, const Access *second, Shift *shift) {
  Planner *planner = draft->planner;
  const Digit *digit = shift->digit;
  if (first->is_store || second->is_store || first->buffer != second->buffer || !(first->digits & digit->bit))
    return false;
  Expr *stride = stride_along(first, digit);
  if (stride) return on_sizes(planner, expr_sub(second->offset, first->offset)) == on_sizes(planner, stride);
  // An index that is clamped or reflected at the edges.
  return shifts_to(draft, shift, first->offset, second->offset) ||
         shifts_to(draft, shift, second->offset, first->offset);
}

typedef struct {
  Digit *digit;
  double shared;  // bytes per element that more of this digit would not add to
  double growing; // bytes per thread that it would multiply
  bool is_window;
  bool is_from_memory; // what is shared is too large for the caches
} Reuse;

// Whether the threads walk a whole launch-time extent of the access before the digit brings them back to its start.
static bool returns_late(Draft *draft, const Access *access, const Digit *digit) {
  if (access->digits & digit->bit || !(draft->leading->digits & digit->bit)) return false;
  for (int i = 1; i < draft->leading->order.count && draft->leading->order.items[i - 1] != digit; i++) {
    const Digit *inner = draft->leading->order.items[i];
    if (inner != digit && access->digits & inner->bit && access->digits & draft->leading->order.items[0]->bit &&
        !expr_is_const(inner->extent) && !access->is_store)
      return access->bytes * estimate(draft->planner, digit->extent) >= draft->leading->bytes / 2;
  }
  return false;
}

static Reuse reuse_along(Draft *draft, const ExprList *all, Digit *digit) {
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
  EACH(first, draft->accesses) {
    reuse.is_from_memory |= returns_late(draft, first, digit);
    for (int i = 0; first->is_major && i < draft->accesses.count; i++) {
      if (!is_window_of(draft, first, &draft->accesses.items[i], &shift)) continue;
      int bytes = type_bytes(first->buffer->storage);
      reuse.shared += bytes;
      reuse.growing -= bytes * tile_elements(region, first->digits);
      reuse.is_window = true;
      break;
    }
  }
  return reuse;
}

// Whether instructions are what is short, and neighbours along the digit compute some of the same functions.
static bool shares_costly_values(Draft *draft, const ExprList *all, const Digit *digit) {
  const Region *region = draft->region;
  if (!is_bound_by_instructions(draft->planner, &region->digits, &region->stores)) return false;
  Shift shift = {.digit = digit, .replacements.arena = draft->planner->arena};
  ExprList costly = {0};
  EACH(e, *all) {
    bool varies = variables_in(&draft->planner->digit_use, *e) & digit->bit;
    if (varies && instructions_of((*e)->op) > 1 && costly.count < MOST_COMPARED)
      PUSH(draft->planner->arena, &costly, *e);
  }
  EACH(first, costly) {
    EACH(second, costly) {
      if (shifts_to(draft, &shift, *first, *second)) return true;
    }
  }
  return false;
}

static double bytes_per_element(Draft *draft) {
  double elements = 1;
  EACH(digit, draft->region->digits) elements *= estimate(draft->planner, (*digit)->extent);
  return bytes_of_buffers(draft->planner, &draft->accesses) / elements;
}

static bool take_rows(Digit *digit, int rows) {
  if (expr_is_const(digit->extent) && digit->extent->integer <= rows) rows = (int)digit->extent->integer;
  if (rows < 2) return false;
  digit->tile = rows;
  return true;
}

static bool can_take_rows(const Draft *draft, const Digit *digit) {
  return digit->tile == 1 && !digit->is_picked && !digit->is_atomic && !digit->is_inner && !digit->is_slot &&
         !(digit->bit & draft->blocking) && digit != fastest_digit(draft->leading);
}

static bool runs_along_rows(const Draft *draft) {
  const Digit *fastest = fastest_digit(draft->leading);
  return fastest && fastest->bit & draft->blocking;
}

static bool tile_for_reuse(Draft *draft) {
  ExprList all = store_expressions(draft->planner->arena, &draft->region->stores);
  Reuse best = {0};
  EACH(digit, draft->region->digits) {
    if (!can_take_rows(draft, *digit)) continue;
    Reuse reuse = reuse_along(draft, &all, *digit);
    // The loop over a sum's parts already shares what does not depend on them.
    if (reuse.shared >= best.shared && (reuse.is_window || !((*digit)->bit & draft->partial))) best = reuse;
  }
  if (!best.digit || (draft->blocking && draft->leading->is_store && !runs_along_rows(draft))) return false;
  // The caches serve a small operand almost for free, so it takes a lot of it to pay for more registers.
  double ratio = best.shared / bytes_per_element(draft);
  int rows = best.is_from_memory || ratio >= 3 ? 4 : ratio >= (best.is_window ? 0.7 : 1.2) ? 2 : 1;
  // With no vectors, the rows are all that a thread has in flight.
  if (best.is_window && tile_elements(draft->region, ~0ULL) == 1) rows = SCALAR_ROWS;
  // Instructions that are saved pay for more registers than loads do.
  bool saves_instructions = best.is_window && !draft->blocking && shares_costly_values(draft, &all, best.digit);
  if (saves_instructions && rows < 4) rows = 4;
  if (draft->blocking) rows = ratio >= 3 ? 4 : ratio >= 1.2 && runs_along_rows(draft) ? 2 : 1;
  if (rows > 1 && expr_is(best.digit->extent, 3) && !draft->blocking) rows = 3;
  int most_bytes = draft->blocking      ? MOST_REUSED_BYTES / 2
                   : saves_instructions ? 2 * MOST_REUSED_BYTES
                                        : MOST_REUSED_BYTES;
  while (rows > 1 && rows * best.growing > most_bytes) rows /= 2;
  while (rows > 1 && rows * tile_elements(draft->region, ~0ULL) > LARGEST_TILE / (draft->blocking ? 1 : 2)) rows /= 2;
  // What is shared along a short digit is then loaded only once.
  int64_t all_rows = expr_is_const(best.digit->extent) ? best.digit->extent->integer : INT_MAX;
  if (rows == 4 && draft->blocking && all_rows <= MOST_ROWS && !runs_along_rows(draft) &&
      all_rows * tile_elements(draft->region, ~0ULL) <= LARGEST_TILE)
    rows = (int)all_rows;
  if (!take_rows(best.digit, best.shared > 0 ? knob(draft->planner->options, "reuse", rows) : rows)) return false;
  best.digit->is_expanded = best.is_window;
  return true;
}

// Where a permutation leaves short runs in common, a thread takes a few that follow each other on the other side.
static void tile_for_longer_runs(Draft *draft) {
  const Access *leading = draft->leading;
  EACH(access, draft->accesses) {
    if (!access->is_major || access->run < 2 || leading->order.count < 2 ||
        access->order.items[0] != leading->order.items[0])
      continue;
    Digit *run = access->order.items[0], *next = access->order.items[1];
    bool is_long = is_known(
        draft->planner,
        expr_at_most(number(draft->planner, LONG_RUN_BYTES / type_bytes(access->buffer->storage)), run->extent));
    if (next == leading->order.items[1] || is_long || !can_take_rows(draft, next)) continue;
    take_rows(next, knob(draft->planner->options, "reuse", 2));
    return;
  }
}

void tile_for_sharing(Draft *draft) {
  if (draft->crossed || draft->is_small || draft->chained || (draft->blocking && draft->partial)) return;
  if (reduced_digits(&draft->region->reductions, REDUCE_SCAN) || draft->accesses.count > MOST_PAIRED_ACCESSES) return;
  // Written out, a vector's elements compute each shared value once. nvcc cannot see that past a branch, as in a sine.
  Digit *fastest = fastest_digit(draft->leading);
  if (fastest && fastest->tile > 1 && !draft->region->reductions.count) {
    ExprList all = store_expressions(draft->planner->arena, &draft->region->stores);
    fastest->is_expanded |= shares_costly_values(draft, &all, fastest);
  }
  bool is_reused = tile_for_reuse(draft);
  // In a product each operand is shared along a digit of its own.
  if (is_reused && runs_along_rows(draft)) tile_for_reuse(draft);
  if (!is_reused && !draft->region->reductions.count) tile_for_longer_runs(draft);
}
