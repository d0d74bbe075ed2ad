// A region makes one pass over its rows for each round of reductions, and a last one for its stores:
//
//   m = max(x);  s = sum(exp(x - m));  y = exp(x - m) / s
//
// Here x is used in three passes, and the exponential in two. It is computed in both, unless it is kept.
#include "passes/schedule/layout/profile.h"

#include <math.h>
#include <stdlib.h>

#include "passes/flatten/polynomial.h"
#include "target/instructions.h"

enum { LAST_PASS = 30, MOST_COUNTED = 1000, PHILOX_INSTRUCTIONS = 16, DIVISION_INSTRUCTIONS = 4 };

typedef struct {
  int round;       // of reductions behind it
  int depth;       // of loads behind it
  int cost;        // with all of its operands, back to the loads
  unsigned passes; // a bit for each that needs it
  int users;       // in passes that do not all need it
  bool is_saved;   // it is kept, or only a kept value needs it again
} Use;

static int count_passes(unsigned passes) { return passes ? __builtin_popcount(passes) : 1; }
static bool ends_a_pass(const Expr *e) { return e->op == OP_REDUCE && reduction_of(e)->kind != REDUCE_PARTIAL; }

// Sums and products of indices fold into addresses.
static int instructions_in(const Expr *e) {
  if (e->on_host || !e->count || e->op == OP_LOAD || e->op == OP_STATE) return 0;
  if (e->op == OP_REDUCE) return 4 * state_fields(reduction_of(e)->combiner) - 3;
  if (e->op == OP_PHILOX) return PHILOX_INSTRUCTIONS;
  if (e->op == OP_FLOOR_DIV || e->op == OP_MOD) return DIVISION_INSTRUCTIONS;
  if (e->type == TYPE_INDEX && (e->op == OP_ADD || e->op == OP_MUL)) return 0;
  return instructions_for(e) * (e->type == TYPE_I64 || e->type == TYPE_F64 ? 2 : 1);
}

static void follow_operands(const Draft *draft, const ExprList *all, Map *uses, Profile *profile) {
  Planner *planner = draft->planner;
  EACH(each, *all) {
    Expr *e = *each;
    Use *use = NEW(planner->arena, Use);
    for (int i = 0; i < e->count; i++) {
      const Use *operand = map_get(uses, e->args[i]);
      if (!operand) continue;
      if (operand->round > use->round) use->round = operand->round;
      if (operand->depth > use->depth) use->depth = operand->depth;
      if (variables_in(&planner->digit_use, e->args[i]) == variables_in(&planner->digit_use, e))
        use->cost += operand->cost;
    }
    use->cost = e->op == OP_LOAD || e->op == OP_REDUCE ? 0 : (int)fmin(use->cost + instructions_in(e), MOST_COUNTED);
    use->depth += e->op == OP_LOAD;
    use->round += ends_a_pass(e) && use->round < LAST_PASS;
    if (use->round > profile->rounds) profile->rounds = use->round;
    map_put(uses, e, use);
  }
}

static void need(Map *uses, const Expr *e, unsigned passes) {
  Use *use = map_get(uses, e);
  if (use) use->passes |= passes;
}

static unsigned passes_of_operands(const Expr *e, const Use *use) {
  return ends_a_pass(e) ? 1U << (use->round - 1) : use->passes;
}

static void follow_users(const Draft *draft, const ExprList *all, Map *uses, int rounds) {
  EACH(store, draft->region->stores) {
    const Use *value = map_get(uses, store->value);
    const Expr *parts[] = {store->value, store->offset, store->condition};
    for (int i = 0; i < COUNT_OF(parts); i++) need(uses, parts[i], 1U << (value && value->round ? rounds : 0));
  }
  for (int n = all->count - 1; n >= 0; n--) {
    const Expr *e = all->items[n];
    for (int i = 0; i < e->count; i++) need(uses, e->args[i], passes_of_operands(e, map_get(uses, e)));
  }
  EACH(e, *all) {
    for (int i = 0; i < (*e)->count; i++) {
      Use *operand = map_get(uses, (*e)->args[i]);
      if (operand) operand->users += operand->passes != passes_of_operands(*e, map_get(uses, *e));
    }
  }
}

static Operations *operations_along(Arena *arena, Profile *profile, VarSet digits, VarSet slides) {
  EACH(operations, profile->operations) {
    if (operations->digits == digits && operations->slides == slides) return operations;
  }
  PUSH(arena, &profile->operations, (Operations){.digits = digits, .slides = slides});
  return &profile->operations.items[profile->operations.count - 1];
}

// What depends only on digits that are written out is known when the kernel is compiled.
static bool is_folded(const Draft *draft, Expr *e) {
  if (e->op == OP_SELECT) e = e->args[0];
  VarSet digits = variables_in(&draft->planner->digit_use, e);
  return digits && !(digits & ~owned_digits(&draft->region->digits)) && !type_is_float(e->type) && !holds_a_load(e);
}

static void add_operations(const Draft *draft, const Sharing *sharing, Expr *e, Map *uses, Map *counted,
                           Profile *profile) {
  Planner *planner = draft->planner;
  Use *use = map_get(uses, e);
  VarSet digits = variables_in(&planner->digit_use, e);
  if (e->op == OP_REDUCE) {
    if (map_get(counted, first_field(e))) return;
    map_put(counted, first_field(e), e);
    const Reduction *reduction = reduction_of(e);
    PUSH(planner->arena, &profile->reductions,
         (Reduced){reduction->over, digits & ~reduction->over, state_fields(reduction->combiner),
                   use->round - ends_a_pass(e), reduction->kind});
  }
  if (e->op == OP_REDUCE) digits |= reduction_of(e)->over;
  int cost = instructions_in(e),
      again = digits & draft->blocking && e->op != OP_REDUCE ? count_passes(use->passes) - 1 : 0;
  if (!cost || is_folded(draft, e)) return;
  int specials = e->op == OP_REDUCE ? state_fields(reduction_of(e)->combiner) > 1 : specials_of(e);
  Operations *operations = operations_along(planner->arena, profile, digits, slides_of(sharing, e));
  operations->instructions += cost;
  operations->integers += type_is_float(e->type) && e->op != OP_SELECT && e->op != OP_MIN && e->op != OP_MAX ? 0 : cost;
  operations->specials += specials;
  operations->repeated += again * cost;
  operations->repeated_specials += again * specials;
  bool is_kept = again && use->users && type_is_float(e->type) && is_worth_keeping(use->cost, use->users - 1);
  operations->kept += is_kept;
  use->is_saved |= is_kept;
  operations->saved += use->is_saved ? again * cost : 0;
  for (int i = 0; i < e->count && use->is_saved; i++) {
    Use *operand = map_get(uses, e->args[i]);
    if (operand && !operand->users) operand->is_saved = true;
  }
}

static double estimated_volume(const Draft *draft, VarSet digits) {
  double volume = 1;
  EACH(digit, draft->region->digits) volume *= (*digit)->bit & digits ? estimate(draft->planner, (*digit)->extent) : 1;
  return volume;
}

static void compare_accesses(const Draft *draft, const Sharing *sharing, Profile *profile) {
  const Access *all = draft->accesses.items;
  Map walked = {.arena = draft->planner->arena}; // the elements of each buffer that its accesses walk together
  int64_t *starts = NEW_ARRAY(draft->planner->arena, int64_t, draft->accesses.count);
  Expr **rests = NEW_ARRAY(draft->planner->arena, Expr *, draft->accesses.count);
  for (int i = 0; i < draft->accesses.count; i++) {
    AccessUse *use = &profile->uses[i];
    use->slides = slides_of(sharing, &all[i]);
    use->is_gathered = holds_a_load(all[i].offset);
    starts[i] = constant_term(all[i].offset);
    rests[i] = poly_without_constant(all[i].offset);
    for (int j = i > MOST_PAIRED_ACCESSES ? i - WARP : 0; j < i; j++) {
      int64_t gap = llabs(starts[i] - starts[j]);
      if (all[j].buffer != all[i].buffer || rests[j] != rests[i] || gap > VECTOR_BYTES) continue;
      if (!use->gap || gap < use->gap) use->gap = gap;
      use->has_twin = profile->uses[j].has_twin = true;
    }
    if (!map_get(&walked, all[i].buffer)) map_put(&walked, all[i].buffer, NEW(draft->planner->arena, double));
    *(double *)map_get(&walked, all[i].buffer) += estimated_volume(draft, all[i].digits);
  }
  for (int i = 0; i < draft->accesses.count; i++) {
    double elements = 1;
    for (int d = 0; d < all[i].buffer->rank; d++) elements *= estimate(draft->planner, all[i].buffer->shape[d]);
    profile->uses[i].fresh = fmin(1, elements / fmax(1, *(double *)map_get(&walked, all[i].buffer)));
  }
}

Profile *profile_of(const Draft *draft, const Sharing *sharing) {
  Arena *arena = draft->planner->arena;
  Profile *profile = NEW(arena, Profile);
  ExprList all = store_expressions(arena, &draft->region->stores);
  Map uses = {.arena = arena}, counted = uses; // the latter is a set of reductions
  follow_operands(draft, &all, &uses, profile);
  follow_users(draft, &all, &uses, profile->rounds);
  for (int n = all.count - 1; n >= 0; n--) add_operations(draft, sharing, all.items[n], &uses, &counted, profile);

  // The accesses are the stores, and then the loads in this order.
  profile->uses = NEW_ARRAY(arena, AccessUse, draft->accesses.count);
  int next = 0;
  while (next < draft->accesses.count && draft->accesses.items[next].is_store) profile->uses[next++].passes = 1;
  EACH(e, all) {
    const Use *use = map_get(&uses, *e);
    if ((*e)->op == OP_LOAD)
      profile->uses[next++] =
          (AccessUse){.passes = count_passes(use->passes), .depth = use->depth - 1, .is_late = !(use->passes & 1)};
  }
  compare_accesses(draft, sharing, profile);
  return profile;
}

int keepable_values(const Profile *profile) {
  double values = 0;
  EACH(operations, profile->operations) values += operations->kept;
  return (int)values;
}
