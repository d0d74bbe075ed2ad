#include "passes/schedule/loops/plan_loops.h"

#include "passes/every_step.h"
#include "passes/schedule/loops/decays.h"
#include "passes/schedule/loops/histories.h"
#include "passes/schedule/loops/lift.h"
#include "passes/schedule/loops/nesting.h"
#include "passes/schedule/loops/parallel.h"
#include "passes/schedule/loops/stages.h"
#include "passes/schedule/rewrite/arithmetic.h"

static Expr *bounded_bytes(Planner *planner, Facts *facts, Expr *bytes, Location location) {
  Expr *most = most_in_any_step(planner->graph, facts, expr_substitute(bytes, &planner->variant.derived));
  if (!most) fail_at(location, "no bound is seen on the size of this loop's tensors; limit it, as in min(n, N)");
  return expr_with_int(OP_MAX, most, 0);
}

// Gives where they end.
static Expr *place_temporaries(Planner *planner, const LaunchStages *stages) {
  Expr *start = expr_variable(planner->pool, TYPE_INDEX, (Var){.kind = VAR_WORKSPACE, .name = "workspace"});
  Expr *used = number(planner, 0);
  planner->variant.facts = facts_copy(planner->variant.facts);
  EACH(each, stages->temporaries) {
    const Param *param = *each;
    Expr *bytes = number(planner, type_bytes(param->storage));
    for (int d = 0; d < param->rank; d++) bytes = expr_mul(bytes, param->shape[d]);
    bytes = bounded_bytes(planner, planner->variant.facts, bytes, param->location);
    map_put(&planner->variant.derived, param->variable, expr_is(used, 0) ? start : expr_add(start, used));
    facts_assume(planner->variant.facts,
                 expr_with_int(OP_EQ, expr_with_int(OP_MOD, param->variable, WORKSPACE_ALIGNMENT), 0));
    Expr *units = expr_ceil_div(bytes, number(planner, WORKSPACE_ALIGNMENT));
    used = on_sizes(planner, expr_add(used, expr_with_int(OP_MUL, units, WORKSPACE_ALIGNMENT)));
  }
  return used;
}

// What a stage adds to the guard holds after it too, but not what it knows of its step.
static bool plan_stage(Planner *shared, Graph *graph, bool (*plan)(Planner *planner)) {
  Facts *outside = shared->variant.facts;
  int known = shared->variant.guard.count;
  graph->ordinary_scalars = (ExprList){0};
  choose_instructions(graph);
  Planner planner = planner_for(shared, graph);
  planner.variant.facts = facts_in_step(graph, outside, shared->counter);
  if (planner.mode < MODE_SCALAR) EACH(condition, graph->ordinary_scalars) assume(&planner, *condition);
  bool is_planned = plan(&planner);
  shared->variant = planner.variant;
  shared->asked = planner.asked;
  shared->most_questions = planner.most_questions;
  shared->mode_was_used = planner.mode_was_used;
  shared->unfit_loop = planner.unfit_loop;
  shared->variant.facts = facts_copy(outside);
  for (int i = known; i < shared->variant.guard.count; i++)
    facts_assume(shared->variant.facts, shared->variant.guard.items[i]);
  return is_planned;
}

bool plan_loops(Planner *planner, const ExprList *repeated, bool (*plan)(Planner *planner)) {
  ScheduledVariant *variant = &planner->variant;
  const Graph *graph = lift_loops(planner->graph, variant->facts, repeated);
  mark_cycles(graph);
  speed_up_decays(graph);
  const Graph *regrouped = with_parallel_steps(planner, graph);
  graph = regrouped == graph ? with_sparse_histories(planner, graph) : regrouped;
  mark_cycles(graph);
  planner->graph = graph;
  LaunchStages stages = split_into_stages(graph, variant->facts);
  Expr *bytes = planner->workspace_start = place_temporaries(planner, &stages);
  EACH(stage, stages.stages) {
    if (!stage->graph) {
      PUSH(planner->arena, &variant->launches, (Launch){.loop = stage->loop, .ends_loop = !stage->loop});
      planner->counter = stage->loop ? stage->loop->counter : loop_of(graph, planner->counter)->outer;
      continue;
    }
    if (!plan_stage(planner, stage->graph, plan)) return false;
    Location location = planner->counter ? loop_of(graph, planner->counter)->location : graph->location;
    bytes = expr_max(bytes, bounded_bytes(planner, variant->facts, variant->workspace_bytes, location));
  }
  variant->workspace_bytes = on_sizes(planner, bytes);
  return true;
}
