#include "passes/index/runs.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>

#include "ir/evaluate.h"
#include "passes/schedule/accesses.h"

enum { LONGEST_STEP = 16, MOST_WANTED = 4 };

static bool is_within_tile(const Lowering *lowering, const Expr *e) {
  if (e->op == OP_VAR) return e->var->kind == VAR_LOCAL && e->var->dimension >= 0 && bit_of(e) & lowering->tile_loops;
  for (int i = 0; i < e->count; i++)
    if (!is_within_tile(lowering, e->args[i])) return false;
  return e->op < OP_READ && e->depth < 8;
}

// The terms of an offset that walk a tile without leaving wide gaps.
static Expr *dense_terms(Lowering *lowering, Expr *offset) {
  ExprList rest = operands_of(OP_ADD, offset), taken = {0};
  int64_t span = 1;
  for (int i = 0; i < rest.count; i++) {
    Expr *term = rest.items[i], *step = host_factor(term);
    if (term->on_host || term->depth > 6 || !is_within_tile(lowering, term)) continue;
    // The gaps of a short step are for expanded digits to fill. A step of whole vectors needs no help.
    int64_t size = llabs(step->integer);
    if (size > span && (size >= LONGEST_STEP || size % 8 == 0)) continue;
    Interval range = facts_interval(lowering->facts, term);
    span = (taken.count ? span : llabs(step->integer)) + range.high - range.low;
    PUSH(lowering->arena, &taken, term);
    rest.items[i] = rest.items[--rest.count];
    i = -1;
  }
  Expr *dense = joined(lowering->pool, OP_ADD, &taken);
  return loops_in(lowering, dense) & loops_in(lowering, joined(lowering->pool, OP_ADD, &rest)) ? constant(lowering, 0)
                                                                                               : dense;
}

static int vector_width(Lowering *lowering, const Buffer *buffer, Expr *base) {
  int bytes = type_bytes(buffer->storage), width = VECTOR_BYTES / bytes;
  int64_t address = buffer->param ? facts_divisor(lowering->facts, buffer->address) : 0;
  while (width > 1 && (address % ((int64_t)width * bytes) || !is_multiple_of(lowering->facts, base, width))) width /= 2;
  return width;
}

void for_each_place(Lowering *lowering, const Use *use, void (*visit)(void *context, int place, Map *values),
                    void *context) {
  for (int turn = 0; turn < turns_of(lowering, use->loops); turn++) {
    Map values = {.arena = lowering->arena};
    int rest = turn;
    for (VarSet loops = use->loops; loops; loops &= loops - 1) {
      const Loop *loop = &lowering->loops[first_loop(loops)];
      map_put(&values, loop->variable, constant(lowering, rest % loop->extent));
      rest /= loop->extent;
    }
    visit(context, (int)evaluate(use->place, &values)->integer, &values);
  }
}

static void widen(void *context, int place, Map *values) {
  (void)values;
  Run *run = context;
  int start = (int)floor_divide(place, run->width) * run->width;
  if (place > run->last) run->last = place;
  if (start < run->start) run->start = start;
  if (start + run->width > run->stop) run->stop = start + run->width;
}

// Four words are as well loaded one by one.
static bool is_one_vector(const Lowering *lowering, Expr *place, const Buffer *buffer, int width) {
  Expr *element = place->op == OP_ADD && place->count == 2 && constant_term(place) ? place->args[0] : place;
  int bytes = type_bytes(buffer->storage);
  return element->op == OP_VAR && lowering->loops[element->var->dimension].extent == width &&
         width * bytes == VECTOR_BYTES && bytes < 4;
}

Run *add_to_runs(Lowering *lowering, RunList *runs, Buffer *buffer, Expr *offset, VarSet loops, Use use) {
  // Whole vectors of a large constant go to the base, which keeps places small.
  enum { NEAR = 1 << 12 };
  int64_t fixed = constant_term(offset);
  use.place = simplified(lowering, expr_with_int(OP_ADD, dense_terms(lowering, offset),
                                                 fixed - floor_divide(fixed + NEAR / 2, NEAR) * NEAR));
  Run own = {.buffer = buffer,
             .base = simplified(lowering, expr_sub(offset, use.place)),
             .start = INT_MAX,
             .stop = INT_MIN,
             .last = INT_MIN};
  own.width = vector_width(lowering, buffer, own.base);
  int whole = vector_width(lowering, buffer, constant(lowering, 0));
  if (own.width == 1 && use.is_load && buffer->elements && is_one_vector(lowering, use.place, buffer, whole)) {
    use.place = simplified(lowering, expr_with_int(OP_SUB, use.place, constant_term(use.place)));
    own = (Run){.buffer = buffer,
                .base = simplified(lowering, expr_sub(offset, use.place)),
                .width = whole,
                .is_unaligned = true};
  } else if (own.width == 1) {
    own.base = offset;
    use.place = constant(lowering, 0);
  }
  use.loops = loops_in(lowering, use.place);
  own.outer = loops & ~use.loops;
  for_each_place(lowering, &use, widen, &own);
  Run *run = NULL;
  EACH(each, *runs) {
    const Run *other = *each;
    bool is_alike = other->buffer == buffer && other->base == own.base && other->outer == own.outer &&
                    other->is_unaligned == own.is_unaligned;
    // Stores that only touch are one run too, for a warp to coalesce.
    int reach = !use.is_load && conversion_of(lowering->region, NULL, NULL, true);
    if (is_alike && other->start < own.stop + reach && own.start < other->stop + reach) run = *each;
  }
  if (!run) PUSH(lowering->arena, runs, run = arena_copy(lowering->arena, &own, sizeof own));
  if (own.start < run->start) run->start = own.start;
  if (own.last > run->last) run->last = own.last;
  if (own.stop > run->stop) run->stop = own.stop;
  PUSH(lowering->arena, &run->uses, use);
  return run;
}

static bool orders_indices(const Expr *e) {
  return (e->op == OP_LT || e->op == OP_LE) && e->args[0]->type == TYPE_INDEX;
}

// A comparison where it is easiest, or hardest, to meet. NULL when it is not monotonic.
static Expr *at_extreme(Lowering *lowering, Expr *part, VarSet loops, bool is_easiest) {
  Expr *difference = orders_indices(part) ? simplified(lowering, expr_sub(part->args[0], part->args[1])) : NULL;
  for (VarSet rest = loops & loops_in(lowering, part); rest; rest &= rest - 1) {
    const Loop *loop = &lowering->loops[first_loop(rest)];
    Expr *slope = difference ? coefficient_of(lowering->facts, &lowering->loop_use, difference, loop->variable) : NULL;
    if (!slope || !slope->on_host || !loop->extent) return NULL;
    bool rises = prove(lowering->facts, expr_at_most(constant(lowering, 0), slope));
    if (!rises && !prove(lowering->facts, expr_at_most(slope, constant(lowering, 0)))) return NULL;
    part = with_value(lowering->facts, part, loop->variable,
                      constant(lowering, rises == is_easiest ? 0 : loop->extent - 1));
  }
  return part;
}

static Expr *at_extremes(Lowering *lowering, Expr *condition, VarSet loops, bool is_easiest) {
  ExprList parts = operands_of(OP_AND, condition);
  EACH(part, parts) {
    *part = at_extreme(lowering, *part, loops, is_easiest);
    if (!*part) *part = expr_bool(lowering->pool, is_easiest);
  }
  return simplified(lowering, joined(lowering->pool, OP_AND, &parts));
}

Expr *for_some(Lowering *lowering, Expr *condition, VarSet loops) {
  return at_extremes(lowering, condition, loops, true);
}
Expr *for_all(Lowering *lowering, Expr *condition, VarSet loops) {
  return at_extremes(lowering, condition, loops, false);
}

static ExprList *in_common(Arena *arena, const ExprList *first, const ExprList *second) {
  ExprList *common = NEW(arena, ExprList);
  EACH(condition, *second) {
    if (!first || expr_list_find(first, *condition) >= 0) PUSH(arena, common, *condition);
  }
  return common;
}

// A quick test, since most selections by data compare values.
static bool may_hold_bounds(const Expr *condition) {
  for (int i = 0;
       (condition->op == OP_AND || condition->op == OP_OR || condition->op == OP_NOT) && i < condition->count; i++)
    if (orders_indices(condition->args[i])) return true;
  return orders_indices(condition);
}

// Whether it compares indices with nothing else but small operands, such as each row's length.
static bool is_bound(Lowering *lowering, Expr *condition) {
  if (!orders_indices(condition)) return false;
  ExprList parts = expr_parts(condition);
  EACH(part, parts) {
    if ((*part)->op < OP_READ) continue;
    if ((*part)->op != OP_LOAD || map_get(&lowering->major_loads, *part) ||
        is_overwritten(lowering->region, buffer_of_load(*part)))
      return false;
  }
  return true;
}

static ExprList *on_branch(Lowering *lowering, const ExprList *before, Expr *condition, bool has_data) {
  ExprList *after = in_common(lowering->arena, NULL, before),
           parts = operands_of(OP_AND, simplified(lowering, condition));
  EACH(part, parts) {
    if (after->count < MOST_WANTED && (!has_data || is_bound(lowering, *part))) expr_list_add_once(after, *part);
  }
  return after;
}

// For each expression, the conditions on indices that hold wherever its value matters.
static Map find_needs(Lowering *lowering, const ExprList *roots, const ExprList *all) {
  Arena *arena = lowering->arena;
  Map needs = {.arena = arena}, has_data = {.arena = arena};
  ExprList *always = NEW(arena, ExprList);
  EACH(e, *all) {
    bool is_data = (*e)->op >= OP_READ;
    for (int i = 0; i < (*e)->count; i++) is_data |= map_get(&has_data, (*e)->args[i]) != NULL;
    if (is_data) map_put(&has_data, *e, *e);
  }
  EACH(root, *roots) map_put(&needs, *root, always);
  for (int k = all->count - 1; k >= 0; k--) {
    Expr *e = all->items[k];
    ExprList *own = e->op == OP_REDUCE || e->op == OP_SHUFFLE ? always : map_get(&needs, e);
    for (int i = 0; i < e->count; i++) {
      if (!map_get(&has_data, e->args[i])) continue;
      ExprList *given = own, *known = map_get(&needs, e->args[i]);
      if (e->op == OP_SELECT && i && (!map_get(&has_data, e->args[0]) || may_hold_bounds(e->args[0])))
        given = on_branch(lowering, own, i == 1 ? e->args[0] : expr_unary(OP_NOT, e->args[0]),
                          map_get(&has_data, e->args[0]));
      map_put(&needs, e->args[i], known && known != given ? in_common(arena, known, given) : given);
    }
  }
  return needs;
}

ExprList without_loads(Lowering *lowering, const ExprList *conditions) {
  ExprList kept = {0};
  EACH(condition, *conditions) {
    if (!holds_a_load(*condition)) PUSH(lowering->arena, &kept, *condition);
  }
  return kept;
}

void gather_loads(Lowering *lowering, const ExprList *roots) {
  ExprList all = {0};
  Map seen = {.arena = lowering->arena};
  EACH(root, *roots) expr_collect(*root, &seen, &all);
  Map needs = find_needs(lowering, roots, &all);
  RunList runs = {0};
  EACH(each, all) {
    Expr *load = *each;
    if (load->op != OP_LOAD) continue;
    Run *run = add_to_runs(lowering, &runs, buffer_of_load(load), load->args[0], loops_in(lowering, load),
                           (Use){.condition = load->args[1], .value = load, .is_load = true});
    map_put(&lowering->runs, load, run);
    run->is_major |= map_get(&lowering->major_loads, load) != NULL;
    ExprList wanted =
        operands_of(OP_AND, for_some(lowering, joined(lowering->pool, OP_AND, map_get(&needs, load)), ~run->outer));
    if (!map_get(&lowering->major_loads, load)) wanted = without_loads(lowering, &wanted);
    run->wanted = *in_common(lowering->arena, run->uses.count > 1 ? &run->wanted : NULL, &wanted);
  }
}

typedef struct {
  int start;
  bool *is_taken, is_shared;
} Places;

static void take_place(void *context, int place, Map *values) {
  (void)values;
  Places *places = context;
  places->is_shared |= places->is_taken[place - places->start];
  places->is_taken[place - places->start] = true;
}

bool has_shared_places(Lowering *lowering, const Run *run) {
  Places places = {.start = run->start, .is_taken = NEW_ARRAY(lowering->arena, bool, run->stop - run->start)};
  EACH(use, run->uses) for_each_place(lowering, use, take_place, &places);
  return places.is_shared;
}

int run_length(const Run *run) {
  int length = run->stop - run->start;
  while (length <= run->width && run->last - run->start < length / 2) length /= 2;
  return length;
}

Expr *place_in_run(Lowering *lowering, const Run *run, const Use *use) {
  return simplified(lowering, expr_with_int(OP_SUB, use->place, run->start));
}

Expr *loaded_element(Lowering *lowering, Expr *load) {
  const Run *run = map_get(&lowering->runs, load);
  const Held *held = find_held(lowering, run);
  assert(held);
  const Use *use = run->uses.items;
  while (use->value != load) use++;
  return held_element(lowering, held, place_in_run(lowering, run, use));
}
