// Merges digits that every access walks together, so that vectors and threads run across both.
#include "passes/schedule/fuse/layers.h"
#include "passes/schedule/layout/region.h"

typedef struct {
  Space *space;
  Region *region;
  Facts *facts;
  ExprList polynomials;
  Map minor; // the offsets of accesses that move little
} Merger;

static void rewrite(Merger *merger, Map *replacements) {
  Region *region = merger->region;
  Facts *facts = merger->facts = facts_with_digits(merger->space->planner->variant.facts, &region->digits);
  EACH(store, region->stores) {
    store->offset = simplify_expr(facts, expr_substitute(store->offset, replacements));
    store->condition = simplify_expr(facts, expr_substitute(store->condition, replacements));
    store->value = simplify_expr(facts, expr_substitute(store->value, replacements));
    if (!store->state) continue;
    store->state = simplify_expr(facts, expr_substitute(store->state, replacements));
    store->initial = simplify_expr(facts, expr_substitute(store->initial, replacements));
  }
  EACH(label, region->labels) label->value = simplify_expr(facts, expr_substitute(label->value, replacements));
}

static void list_polynomials(Merger *merger) {
  Planner *planner = merger->space->planner;
  Map seen = {.arena = planner->arena};
  merger->polynomials = (ExprList){0};
  EACH(store, merger->region->stores) PUSH(planner->arena, &merger->polynomials, store->offset);
  ExprList all = store_expressions(planner->arena, &merger->region->stores);
  EACH(e, all) {
    if ((*e)->type == TYPE_INDEX && ((*e)->op == OP_ADD || (*e)->op == OP_MUL)) continue;
    for (int i = 0; i < (*e)->count; i++) {
      Expr *operand = (*e)->args[i];
      if (operand->type != TYPE_INDEX || operand->on_host || map_get(&seen, operand)) continue;
      map_put(&seen, operand, operand);
      PUSH(planner->arena, &merger->polynomials, operand);
    }
  }
  merger->minor = (Map){.arena = planner->arena};
  Accesses accesses = list_accesses(planner, &merger->region->digits, &merger->region->stores);
  EACH(access, accesses) {
    if (!access->is_major && !access->is_store) map_put(&merger->minor, access->offset, access->offset);
  }
}

// The sum of the terms that have the digit as a factor, without it. Atoms are polynomials of their own.
static Expr *direct_coefficient(Expr *polynomial, const Digit *digit) {
  Expr *sum = expr_index(polynomial->pool, 0);
  ExprList terms = operands_of(OP_ADD, polynomial);
  EACH(term, terms) {
    ExprList factors = operands_of(OP_MUL, *term);
    int position = expr_list_find(&factors, digit->variable);
    if (position < 0) continue;
    factors.items[position] = factors.items[--factors.count];
    sum = expr_add(sum, joined(polynomial->pool, OP_MUL, &factors));
  }
  return sum;
}

static bool have_one_role(const Region *region, const Digit *high, const Digit *low) {
  const Digit *pair[] = {high, low};
  for (int i = 0; i < 2; i++)
    if (pair[i]->is_owned || pair[i]->is_picked || pair[i]->is_atomic || pair[i]->may_be_empty || pair[i]->is_slot)
      return false;
  VarSet both = high->bit | low->bit;
  EACH(reduction, region->reductions) {
    if ((*reduction)->over & both && ~(*reduction)->over & both) return false;
  }
  EACH(store, region->stores) {
    if (store->digits & both && ~store->digits & both) return false;
  }
  return high != low && !(region->fenced & both && ~region->fenced & both);
}

typedef enum { APART, MOSTLY_TOGETHER, TOGETHER } Walk;

static Walk how_walked(Merger *merger, const Digit *high, const Digit *low) {
  Walk walk = TOGETHER;
  EACH(polynomial, merger->polynomials) {
    if (!(digits_in(merger->space, *polynomial) & (high->bit | low->bit))) continue;
    Expr *per_high = simplify_expr(merger->facts, direct_coefficient(*polynomial, high));
    Expr *per_row = simplify_expr(merger->facts, expr_mul(direct_coefficient(*polynomial, low), low->extent));
    if (per_high == per_row && per_high->on_host) continue;
    if (!map_get(&merger->minor, *polynomial)) return APART;
    walk = MOSTLY_TOGETHER;
  }
  return walk;
}

// Groups of ten channels allow no vectors. Merged, only the small per-group tensors pay, with a division.
static bool blocks_vectors(const Merger *merger, const Digit *low) {
  if (merger->region->reductions.count || merger->space->planner->mode != MODE_VECTOR) return false;
  if (low != merger->region->digits.items[merger->region->digits.count - 1]) return false;
  if (expr_is_const(low->extent))
    return low->extent->integer > 4 && low->extent->integer % 8 && low->extent->integer < 128;
  Expr *is_narrow = expr_and(expr_unary(OP_NOT, is_multiple(low->extent, 8)), expr_with_int(OP_LT, low->extent, 128));
  return low->extent->op == OP_FLOOR_DIV || is_known(merger->space->planner, is_narrow);
}

static bool merge_pair(Merger *merger, int position, Digit *low) {
  Region *region = merger->region;
  Planner *planner = merger->space->planner;
  Digit *high = region->digits.items[position];
  Walk walk = have_one_role(region, high, low) ? how_walked(merger, high, low) : APART;
  if (walk == APART || (walk == MOSTLY_TOGETHER && !blocks_vectors(merger, low))) return false;
  Map replacements = {.arena = planner->arena};
  map_put(&replacements, high->variable, walk == TOGETHER ? number(planner, 0) : expr_div(low->variable, low->extent));
  if (walk != TOGETHER) map_put(&replacements, low->variable, expr_mod(low->variable, low->extent));
  low->extent = on_sizes(planner, expr_mul(high->extent, low->extent));
  for (int i = position + 1; i < region->digits.count; i++) region->digits.items[i - 1] = region->digits.items[i];
  region->digits.count--;
  rewrite(merger, &replacements);
  EACH(reduction, region->reductions)(*reduction)->over &= ~high->bit;
  EACH(store, region->stores) store->digits &= ~high->bit;
  return true;
}

static bool merge_some_pair(Merger *merger) {
  const DigitList *digits = &merger->region->digits;
  if (digits->count > 1) list_polynomials(merger);
  for (int low = digits->count - 1; low >= 0; low--)
    for (int high = digits->count - 1; high >= 0; high--)
      if (merge_pair(merger, high, digits->items[low])) return true;
  return false;
}

Region *region_of_space(Space *space) {
  Planner *planner = space->planner;
  Region *region = NEW(planner->arena, Region);
  *region = (Region){.digits = space->digits,
                     .stores = space->stores,
                     .reductions = space->reductions,
                     .labels = space->labels,
                     .part = space->part,
                     .slices = space->members.items[0].sink->slices,
                     .fenced = space->fenced,
                     .slot = space->slot,
                     .slot_key = space->slot_key};
  if (region->slot) region->slot->is_slot = true;
  region->runs_if = expr_bool(planner->pool, true);
  EACH(digit, region->digits) {
    if (!(*digit)->may_be_empty)
      region->runs_if = expr_and(region->runs_if, expr_at_most(number(planner, 1), (*digit)->extent));
  }
  region->runs_if = on_sizes(planner, region->runs_if);
  Merger merger = {.space = space, .region = region};
  Map layers = {.arena = planner->arena};
  point_at_layers(space, region, &layers);
  rewrite(&merger, &layers);
  while (merge_some_pair(&merger)) continue;
  return region;
}
