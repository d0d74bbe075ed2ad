#include "passes/schedule/layout/alternatives.h"

enum {
  MOST_UNRELATED_SHAPES = 6,
  MOST_ALTERNATIVES = 192, // in a fusion; past this, open questions get the answer that always works
  MOST_PER_MODE = 6,
  MOST_QUESTIONS = 8,
};

// Notes the sizes in the parameter's shape. Gives whether any is new.
static bool has_new_size(const Param *param, Map *seen) {
  ExprList parts = expr_parts_of(&(ExprList){(Expr **)param->shape, param->rank, 0});
  bool is_new = false;
  EACH(part, parts) {
    if ((*part)->op != OP_VAR) continue;
    is_new |= !map_get(seen, *part);
    map_put(seen, *part, *part);
  }
  return is_new;
}

bool has_many_unrelated_sizes(const Graph *graph) {
  Map seen = {.arena = pool_arena(graph->pool)};
  int shapes = 0;
  EACH(param, graph->params) shapes += (*param)->rank && has_new_size(*param, &seen);
  return shapes > MOST_UNRELATED_SHAPES;
}

static Region *copy_region(Arena *arena, const Region *blank) {
  Region *region = arena_copy(arena, blank, sizeof *blank);
  region->digits = (DigitList){0};
  EACH(digit, blank->digits) {
    Digit *twin = arena_copy(arena, *digit, sizeof **digit);
    PUSH(arena, &region->digits, twin);
    if (*digit == blank->slot) region->slot = twin;
  }
  return region;
}

// An expression that picks names its digit, and so cannot serve a copy.
static bool can_be_copied(const Region *region) {
  EACH(digit, region->digits) {
    if ((*digit)->is_picked) return false;
  }
  return true;
}

static void assume_unit_strides(Planner *planner, const Region *region) {
  Accesses accesses = list_accesses(planner, &region->digits, &region->stores);
  EACH(access, accesses) {
    const Buffer *buffer = access->buffer;
    if (!buffer->elements && buffer->rank) assume(planner, expr_with_int(OP_EQ, buffer->strides[buffer->rank - 1], 1));
  }
}

// Gives the guard that this takes beyond the variant's, or NULL where the mode does nothing for the region.
static Expr *schedule_in_mode(Planner *planner, Region *region, Mode mode) {
  ScheduledVariant shared = planner->variant;
  planner->variant.guard = (ExprList){0};
  planner->mode = mode;
  planner->mode_was_used = mode == MODE_SCALAR;
  planner->asked = 0;
  if (mode != MODE_SCALAR) assume_unit_strides(planner, region);
  schedule_region(planner, region, NULL, true);
  region->facts = planner->variant.facts;
  planner->answers->count = planner->asked;
  Expr *guard = planner->mode_was_used ? joined(planner->pool, OP_AND, &planner->variant.guard) : NULL;
  planner->variant = shared;
  return guard;
}

RegionList schedule_alternatives(Planner *planner, Region *blank, int regions) {
  RegionList alternatives = {0};
  Expr *is_open = expr_bool(planner->pool, true); // none of the earlier ones is chosen
  Answers *shared_answers = planner->answers;
  bool is_copied = can_be_copied(blank);
  for (Mode mode = is_copied ? MODE_VECTOR : MODE_SCALAR; mode <= MODE_SCALAR && !expr_is(is_open, false); mode++) {
    planner->answers = NEW(planner->arena, Answers);
    int planned = 0;
    do {
      bool explores = is_copied && ++planned < MOST_PER_MODE && (alternatives.count + 3) * regions <= MOST_ALTERNATIVES;
      planner->most_questions = explores ? MOST_QUESTIONS : 0;
      Region *region = is_copied ? copy_region(planner->arena, blank) : blank;
      Expr *guard = schedule_in_mode(planner, region, mode);
      if (!guard) continue;
      region->is_chosen = on_sizes(planner, expr_and(is_open, guard));
      is_open = on_sizes(planner, expr_and(is_open, expr_unary(OP_NOT, guard)));
      PUSH(planner->arena, &alternatives, region);
    } while (next_answers(planner->answers));
  }
  planner->mode = MODE_SCALAR;
  planner->mode_was_used = true;
  planner->answers = shared_answers;
  planner->asked = planner->most_questions = 0;
  return alternatives;
}
