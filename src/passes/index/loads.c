#include "passes/index/loads.h"

typedef struct {
  bool waits;      // for a reduction that is not done, or a tile that is not filled
  bool waits_here; // for one that can be done in this scope
} State;

bool can_be_here(Lowering *lowering, VarSet loops) { return !(loops & lowering->chunk_loops & ~lowering->scope->open); }

static State survey(Survey *s, Expr *e) {
  Lowering *lowering = s->lowering;
  if (e->on_host || !e->count || map_get(&lowering->kept, e)) return (State){0};
  if (e->op == OP_REDUCE) e = first_field(e);
  const State *known = map_get(&lowering->surveyed, e);
  if (known) return *known;
  State state = {0};
  const Run *run = e->op == OP_LOAD ? map_get(&lowering->runs, e) : NULL;
  if ((e->op != OP_REDUCE && !run) || !find_held(lowering, run ? (const void *)run : e)) {
    // A run's mask comes from all of its uses.
    for (int i = 0; i < (run ? 2 * run->uses.count : e->count); i++) {
      State operand = survey(s, run ? run->uses.items[i / 2].value->args[i % 2] : e->args[i]);
      state.waits |= operand.waits;
      state.waits_here |= operand.waits_here;
    }
    state.waits |= run && map_get(&lowering->unfilled, run->buffer);
    bool is_here = can_be_here(lowering, loops_in(lowering, e));
    if (run && is_here && !state.waits) PUSH(lowering->arena, &s->loads, e);
    if (e->op == OP_REDUCE && is_here && !state.waits_here) PUSH(lowering->arena, &s->reductions, e);
    if (e->op == OP_REDUCE && !is_here && reduction_of(e)->kind == REDUCE_SCAN) PUSH(lowering->arena, &s->scans, e);
    if (e->op == OP_REDUCE) state = (State){true, state.waits_here || is_here};
  }
  static const State states[2][2] = {{{false, false}, {false, true}}, {{true, false}, {true, true}}};
  map_put(&lowering->surveyed, e, (void *)&states[state.waits][state.waits_here]);
  return state;
}

Survey survey_all(Lowering *lowering, const ExprList *roots) {
  Survey s = {.lowering = lowering};
  map_clear(&lowering->surveyed);
  EACH(root, *roots) survey(&s, *root);
  return s;
}

static ExprList indices_of(Lowering *lowering, const Run *run) {
  ExprList indices = {0};
  EACH(use, run->uses) {
    for (int i = 0; i < 2; i++) PUSH(lowering->arena, &indices, use->value->args[i]);
  }
  EACH(condition, run->wanted) PUSH(lowering->arena, &indices, *condition);
  return indices;
}

static void emit_with_indices(Lowering *lowering, const Run *run) {
  if (find_held(lowering, run)) return;
  ExprList indices = indices_of(lowering, run);
  emit_loads(lowering, &indices, false);
  emit_load(lowering, run);
}

void emit_loads(Lowering *lowering, const ExprList *roots, bool only_major) {
  Survey s = survey_all(lowering, roots);
  // What comes from DRAM goes first.
  for (int pass = 0; pass < 2; pass++) {
    EACH(load, s.loads) {
      const Run *run = map_get(&lowering->runs, *load);
      bool may_wait = only_major && run->outer & ~lowering->chunk_loops & ~lowering->scope->open;
      if (run->is_major || is_overwritten(lowering->region, run->buffer) || (pass && !may_wait))
        emit_with_indices(lowering, run);
    }
  }
}

void prefetch_rows(Lowering *lowering, const ExprList *roots) {
  const BandPlace *place = lowering->placement.bands + lowering->region->bands.count - 1;
  for (int i = 0; i < lowering->region->bands.count; i++) {
    const Band *band = &lowering->placement.bands[i].band;
    if (band->is_looped && !band->is_blocking) place = &lowering->placement.bands[i];
  }
  if (!lowering->region->rows_ahead || lowering->has_prefetched || place->first->op != OP_VAR) return;
  if (!can_be_here(lowering, lowering->chunk_loops)) return;
  lowering->has_prefetched = true;
  Survey s = survey_all(lowering, roots);
  emit_loads(lowering, roots, true);
  Expr *next = expr_add(place->first, lowering->region->rows_ahead);
  Expr *tiles = place->band.tiles, *is_wanted = expr_less(next, tiles);
  bool is_behind = expr_is_const(lowering->region->rows_ahead) && lowering->region->rows_ahead->integer < 0;
  if (is_behind) is_wanted = expr_and(expr_at_most(constant(lowering, 0), next), expr_less(next, first_kept(tiles)));
  Scope *before = enter_if(lowering, simplified(lowering, is_wanted));
  Facts *outside = lowering->facts;
  if (is_behind) facts_assume(lowering->facts = facts_copy(outside), is_wanted);
  Map asked = {.arena = lowering->arena};
  EACH(load, s.loads) {
    const Run *run = map_get(&lowering->runs, *load);
    if (map_get(&asked, run) || is_shared(run->buffer) || (is_behind && !run->is_major)) continue;
    map_put(&asked, run, *load);
    emit_prefetch(lowering, run, place->first, next);
  }
  lowering->facts = outside;
  lowering->scope = before;
}
