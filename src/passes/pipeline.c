#include "passes/pipeline.h"

#include <string.h>

#include "ir/expr_print.h"
#include "ir/graph_print.h"

static void dump_graph(const Program *program) { print_graph(program->options->dump, program->graph); }

static void dump_concretizations(const Program *program) {
  Text *dump = program->options->dump;
  if (program->likely.assumptions.count) {
    EACH(assumption, program->likely.assumptions) text_line(dump, "# likely: %s", expr_string(*assumption));
    print_graph(dump, program->likely.graph);
  }
  text_line(dump, "# general");
  print_graph(dump, program->general.graph);
}

static const struct {
  const char *name;
  void (*run)(Program *program);
  void (*dump)(const Program *program); // NULL where the pass writes its own
} passes[] = {
    {"flatten", flatten, dump_graph},
    {"simplify", simplify, dump_graph},
    {"predicates", eliminate_trivial_predicates, dump_graph},
    {"concretize", concretize, dump_concretizations},
    {"schedule", schedule, NULL},
    {"index", lower_indices, NULL},
};

bool is_pass_name(const char *name) {
  for (int i = 0; i < COUNT_OF(passes); i++)
    if (strcmp(passes[i].name, name) == 0) return true;
  return false;
}

Plan *run_passes(const Graph *graph, const PassOptions *options) {
  Program program = {.options = options, .graph = arena_copy(pool_arena(graph->pool), graph, sizeof *graph)};
  program.no_facts = facts_new(graph->pool);
  for (int i = 0; i < COUNT_OF(passes); i++) {
    passes[i].run(&program);
    if (passes[i].dump && options->dump_after && strcmp(options->dump_after, passes[i].name) == 0)
      passes[i].dump(&program);
  }
  shorten_guards(&program);
  return program.plan;
}
