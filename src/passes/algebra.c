// The first three passes. Each takes the graph one stage of rewriting further.
#include "passes/every_step.h"
#include "passes/graph_rewrite.h"
#include "passes/pipeline.h"

// Each requirement is simplified under those before it, which the launcher has checked by then. Returns them as facts.
static Facts *rewrite_requirements(Graph *graph, Facts *no_facts, Stage stage) {
  Facts *facts = facts_copy(no_facts);
  Graph before = *graph;
  graph->requirements.count = graph->requirements.capacity = 0;
  EACH(old, before.requirements) {
    Requirement requirement = *old;
    requirement.condition = simplify_until(facts, stage, old->condition);
    if (stage > STAGE_FLATTEN) facts_assume(facts, old->condition);
    if (stage == STAGE_PREDICATES && facts_are_contradictory(facts))
      fail_at(old->location, "%s, whatever the sizes", old->message);
    if (!expr_is(requirement.condition, 1)) PUSH(pool_arena(graph->pool), &graph->requirements, requirement);
  }
  return facts;
}

// A parameter keeps the shape that it was declared with.
static void rewrite_output_shapes(Graph *graph, Facts *facts, Stage stage) {
  EACH(output, graph->outputs) {
    if (output->param->is_in_place) continue;
    Param *param = output->param = arena_copy(pool_arena(graph->pool), output->param, sizeof(Param));
    for (int d = 0; d < param->rank; d++) param->shape[d] = simplify_until(facts, stage, param->shape[d]);
  }
}

static void run_stage(Program *program, Stage stage) {
  Graph graph = *program->graph;
  Facts *facts = rewrite_requirements(&graph, program->no_facts, stage);
  program->graph = rewrite_graph(&graph, facts, stage);
  rewrite_output_shapes(program->graph, facts, stage);
  program->general.facts = facts;
}

void flatten(Program *program) {
  require_for_all_steps(program->graph, program->no_facts);
  run_stage(program, STAGE_FLATTEN);
}

void simplify(Program *program) { run_stage(program, STAGE_SIMPLIFY); }
void eliminate_trivial_predicates(Program *program) { run_stage(program, STAGE_PREDICATES); }
