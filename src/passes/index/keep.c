#include "passes/index/keep.h"

#include "target/instructions.h"

// The parts of the roots that are computed for each element, short of loads, reductions and what is kept already.
// A part that is in `stops` is listed, but not entered.
static ExprList computed_parts(Lowering *lowering, ExprList roots, VarSet loops, const Map *stops) {
  ExprList parts = {0}, waiting = {0};
  EACH(root, roots) PUSH(lowering->arena, &waiting, *root);
  Map seen = {.arena = lowering->arena};
  while (waiting.count) {
    Expr *e = waiting.items[--waiting.count];
    if (e->op == OP_REDUCE) e = first_field(e);
    if (e->on_host || !e->count || e->op == OP_LOAD || map_get(&seen, e) || map_get(&lowering->kept, e)) continue;
    map_put(&seen, e, e);
    if (e->op == OP_REDUCE && find_held(lowering, e)) continue;
    if (e->op != OP_REDUCE && e->type != TYPE_INDEX && loops_in(lowering, e) == loops) PUSH(lowering->arena, &parts, e);
    for (int i = 0; i < e->count && !map_get(stops, e); i++) PUSH(lowering->arena, &waiting, e->args[i]);
  }
  return parts;
}

static int cost_of(Lowering *lowering, Expr *value, VarSet loops) {
  ExprList parts = computed_parts(lowering, (ExprList){&value, 1, 1}, loops, &(Map){.arena = lowering->arena});
  int cost = 0;
  EACH(part, parts) cost += instructions_for(*part);
  return cost;
}

static void keep(Lowering *lowering, Expr *value, VarSet loops) {
  const char *name = map_get(&lowering->builder->names, value);
  Array array = {.node.name = name ? name : "kept", .kind = ARRAY_VALUES, .type = value->type};
  Held *held = declare_array(lowering, array, loops);
  Write write = {.element = held_element(lowering, held, NULL),
                 .condition = expr_bool(lowering->pool, true),
                 .value = value,
                 .loops = loops};
  TaskList tasks = {0};
  PUSH(lowering->arena, &tasks, (Task){.write = &write, .loops = loops});
  emit_nests(lowering, &tasks);
  map_put(&lowering->kept, value, held);
}

void keep_shared_values(Lowering *lowering, const TaskList *batch) {
  VarSet loops = batch->items[0].loops;
  int room = lowering->region->kept_values;
  // Outside all loops a value that is used again gets a variable anyway.
  if (!room || !loops || lowering->chunk_loops) return;
  Map stops = {.arena = lowering->arena};
  ExprList now = computed_parts(lowering, roots_of(lowering, batch), loops, &stops);
  EACH(part, now) map_put(&stops, *part, *part);
  EACH(task, *batch) map_put(&stops, task->reduce, task->reduce);
  ExprList later = computed_parts(lowering, lowering->roots, loops, &stops);
  int values = turns_of(lowering, loops), kept = 0;
  EACH(part, later) {
    if (!map_get(&stops, *part) || (*part)->type == TYPE_BOOL) continue;
    int uses = 0, registers = values * type_bytes((*part)->type) / 4;
    EACH(user, later) uses += expr_list_find(&(ExprList){(*user)->args, (*user)->count, (*user)->count}, *part) >= 0;
    if (kept + registers > room || !is_worth_keeping(cost_of(lowering, *part, loops), uses)) continue;
    keep(lowering, *part, loops);
    kept += registers;
  }
}
