#include "passes/index/nests.h"

#include "passes/index/accumulate.h"
#include "passes/index/masks.h"
#include "passes/index/packed.h"

enum { DEEPEST_MASK = 8 };

static void add_roots(Lowering *lowering, const Task *task, ExprList *roots) {
  if (task->write) PUSH(lowering->arena, roots, task->write->value);
  for (int i = 0; task->reduce && i < task->reduce->count; i++) PUSH(lowering->arena, roots, task->reduce->args[i]);
  if (!task->run) return;
  PUSH(lowering->arena, roots, task->run->base);
  EACH(use, task->run->uses) {
    PUSH(lowering->arena, roots, use->condition);
    PUSH(lowering->arena, roots, use->value);
  }
}

ExprList roots_of(Lowering *lowering, const TaskList *tasks) {
  ExprList roots = {0};
  EACH(task, *tasks) add_roots(lowering, task, &roots);
  return roots;
}

static bool is_lone_element(const Run *run) { return run->uses.count == 1 && !run->uses.items[0].loops; }

static ExprList conditions_of(Lowering *lowering, const TaskList *tasks) {
  ExprList conditions = {0};
  EACH(task, *tasks) {
    if (task->write) PUSH(lowering->arena, &conditions, task->write->condition);
    for (int i = 0; task->run && i < task->run->uses.count; i++)
      PUSH(lowering->arena, &conditions, task->run->uses.items[i].condition);
    for (int i = 0; task->reduce && i < task->reduce->count; i += reduction_of(task->reduce)->arity)
      PUSH(lowering->arena, &conditions,
           expr_and(task->reduce->args[i],
                    support_of_element(lowering, reduction_of(task->reduce), task->reduce->args + i + 1)));
  }
  return conditions;
}

static bool is_loaded(Lowering *lowering, const Expr *e, int depth) {
  if (e->op == OP_LOAD) return map_get(&lowering->runs, e) && find_held(lowering, map_get(&lowering->runs, e));
  for (int i = 0; i < e->count && e->op != OP_REDUCE && !e->on_host; i++)
    if (!depth || !is_loaded(lowering, e->args[i], depth - 1)) return false;
  return true;
}

bool is_in_registers(Lowering *lowering, const Expr *e) { return is_loaded(lowering, e, DEEPEST_MASK); }

// Skips the rest of the nest where none of its tasks has anything to do.
static void enter_shared_masks(Lowering *lowering, const TaskList *tasks) {
  if (lowering->shuffles) return;
  ExprList conditions = conditions_of(lowering, tasks), shared = {0};
  EACH(condition, conditions) {
    Expr *hull = for_some(lowering, *condition, lowering->tile_loops & ~lowering->scope->open);
    ExprList parts = operands_of(OP_AND, hull), kept = {0};
    EACH(part, parts) {
      bool is_shared = condition == conditions.items || expr_list_find(&shared, *part) >= 0;
      if (is_shared && !(loops_in(lowering, *part) & ~lowering->scope->open) && is_in_registers(lowering, *part) &&
          (*part)->depth <= DEEPEST_MASK)
        PUSH(lowering->arena, &kept, *part);
    }
    shared = kept;
  }
  enter_if(lowering, joined(lowering->pool, OP_AND, &shared));
}

static void compute(Lowering *lowering, const Task *task, const Held *values) {
  const Run *run = task->run;
  if (task->reduce) {
    add_elements(lowering, task->reduce, task->states);
  } else if (task->write) {
    Scope *before = enter_if(lowering, task->write->condition);
    emit_assignment(lowering, task->write->element, task->write->value);
    lowering->scope = before;
  } else if (values) {
    bool needs_masks = has_shared_places(lowering, run);
    EACH(use, run->uses) {
      Scope *before = needs_masks ? enter_if(lowering, use->condition) : lowering->scope;
      emit_assignment(lowering, held_element(lowering, values, place_in_run(lowering, run, use)), use->value);
      lowering->scope = before;
    }
  } else {
    const Use *use = run->uses.items;
    Scope *before = enter_if(lowering, use->condition);
    emit_call(lowering, CALL_STORE_ONE, NULL, pointer_to(lowering->builder, run->buffer, true),
              simplified(lowering, expr_add(run->base, use->place)), use->value, NULL);
    lowering->scope = before;
  }
}

// The loops that run within one vector, or within one rescaling.
static VarSet inner_loops(Lowering *lowering, const TaskList *tasks) {
  VarSet inner = 0;
  EACH(task, *tasks) {
    for (int i = 0; task->run && i < task->run->uses.count; i++) inner |= task->run->uses.items[i].loops;
    VarSet reduced = task->reduce ? reduction_of(task->reduce)->over & ~lowering->chunk_loops : 0;
    inner |= reduced & lowering->tile_loops || !is_online(task) ? reduced & lowering->tile_loops : reduced;
  }
  return inner;
}

static void emit_vector(Lowering *lowering, const TaskList *tasks, const Held **values, VarSet inner) {
  bool *is_done = NEW_ARRAY(lowering->arena, bool, tasks->count), are_all_done = true;
  compute_in_pairs(lowering, tasks, values, is_done);
  for (int i = 0; i < tasks->count; i++) {
    is_done[i] |= tasks->items[i].reduce && add_vector(lowering, &tasks->items[i], inner);
    are_all_done &= is_done[i];
  }
  if (are_all_done) return;
  Scope *before = enter_loops(lowering, inner);
  for (int i = 0; i < tasks->count; i++)
    if (!is_done[i]) compute(lowering, &tasks->items[i], values[i]);
  lowering->scope = before;
}

// What says that a reduction's element lies in its row, where vectors overhang the row's ends.
static Expr *overhang_mask(Lowering *lowering, const TaskList *tasks, VarSet inner) {
  ExprList masks = {0};
  EACH(task, *tasks) {
    if (task->run || lowering->shuffles) return expr_bool(lowering->pool, true);
    ExprList parts = task->reduce ? operands_of(OP_AND, task->reduce->args[0]) : (ExprList){0};
    EACH(part, parts) {
      bool varies = loops_in(lowering, *part) & inner & lowering->tile_loops;
      if (varies && !expr_is(for_all(lowering, *part, inner), false)) expr_list_add_once(&masks, *part);
    }
  }
  return joined(lowering->pool, OP_AND, &masks);
}

static void emit_nest(Lowering *lowering, const TaskList *tasks) {
  Scope *outside = lowering->scope;
  VarSet inner = inner_loops(lowering, tasks);
  ExprList roots = roots_of(lowering, tasks);
  enter_shared_masks(lowering, tasks);
  for (VarSet outer = tasks->items[0].loops & ~inner & ~outside->open; outer; outer &= outer - 1) {
    // What waited for its turn is loaded once the repeats are chosen.
    if (1ULL << first_loop(outer) & lowering->tile_loops) emit_loads(lowering, &roots, false);
    enter_loops(lowering, 1ULL << first_loop(outer));
    enter_shared_masks(lowering, tasks);
  }
  emit_loads(lowering, &roots, false);
  const Held **values = NEW_ARRAY(lowering->arena, const Held *, tasks->count);
  for (int i = 0; i < tasks->count; i++) {
    const Run *run = tasks->items[i].run;
    if (!run || is_lone_element(run)) continue;
    Array array = {.node.name = arena_printf(lowering->arena, "%s_out", run->buffer->node.name),
                   .kind = ARRAY_VALUES,
                   .type = type_computed_as(run->buffer->storage),
                   .rank = 1,
                   .extents = {run_length(run)}};
    values[i] = declare_array(lowering, array, run->outer);
  }
  // All but a row's first and last vector are whole, and need no mask.
  Expr *mask = overhang_mask(lowering, tasks, inner), *is_whole = for_all(lowering, mask, inner);
  Scope *before = enter_if(lowering, is_whole);
  bool may_overhang = lowering->scope != before;
  if (may_overhang) lowering->scope->holds = operands_of(OP_AND, mask);
  emit_vector(lowering, tasks, values, inner);
  lowering->scope = before;
  if (may_overhang) {
    enter_else(lowering);
    emit_vector(lowering, tasks, values, inner);
    lowering->scope = before;
  }
  for (int i = 0; i < tasks->count; i++)
    if (values[i]) emit_store(lowering, tasks->items[i].run, values[i]);
  lowering->scope = outside;
}

// What was loaded before a reduction and is read again after it.
static void keep_packed(Lowering *lowering, const TaskList *tasks) {
  ExprList roots = roots_of(lowering, tasks);
  Map seen = {.arena = lowering->arena};
  while (roots.count) {
    Expr *e = roots.items[--roots.count];
    if (e->on_host || e->op == OP_REDUCE || map_get(&seen, e) || map_get(&lowering->kept, e)) continue;
    map_put(&seen, e, e);
    for (int i = 0; i < e->count; i++) PUSH(lowering->arena, &roots, e->args[i]);
    const Run *run = e->op == OP_LOAD ? map_get(&lowering->runs, e) : NULL;
    const Held *held = run && run->is_major ? find_held(lowering, run) : NULL;
    if (!held || map_get(&seen, held) || held->array->length == 1 || type_bytes(held->array->type) >= 4) continue;
    map_put(&seen, held, e);
    emit_call(lowering, CALL_KEEP_PACKED, whole_array(lowering, held->array), NULL);
  }
}

void emit_nests(Lowering *lowering, const TaskList *tasks) {
  if (lowering->region->stays_packed && lowering->has_reduced) keep_packed(lowering, tasks);
  bool *is_done = NEW_ARRAY(lowering->arena, bool, tasks->count);
  for (int first = 0; first < tasks->count; first++) {
    TaskList alike = {0};
    for (int i = first; i < tasks->count && (alike.count || !is_done[first]); i++) {
      const Task *task = &tasks->items[i];
      bool stands_apart = i != first && (is_online(task) || is_online(&tasks->items[first]));
      if (is_done[i] || task->loops != tasks->items[first].loops || stands_apart) continue;
      is_done[i] = true;
      PUSH(lowering->arena, &alike, *task);
    }
    if (alike.count) emit_nest(lowering, &alike);
  }
}
