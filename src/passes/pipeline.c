#include "passes/pipeline.h"

#include <string.h>

#include "ir/expr_print.h"
#include "ir/graph_print.h"
#include "ir/plan_copy.h"

// For one fusion; docs/language.md lists it.
static int most_mebibytes(const Graph *graph) { return 768 + graph->params.count / 2; }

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
  return !strcmp(name, "rewrite") || !strcmp(name, "fuse") || !strcmp(name, "layout");
}

bool dumps_after(const PassOptions *options, const char *name) {
  return options->dump_after && !strcmp(options->dump_after, name);
}

static void refuse_as_too_large(const void *context) {
  const Graph *graph = context;
  fail_at(graph->location,
          "'%s' is too large: compiling it takes more than %d MiB; bind its sizes, split it, or make a loop's body a "
          "fusion and launch that repeatedly",
          graph->name, most_mebibytes(graph));
}

Plan *run_passes(const Graph *graph, const PassOptions *options) {
  Arena *arena = arena_new();
  const Pool *before = pool_enter_scratch(graph->pool, arena);
  arena_limit(arena, (size_t)most_mebibytes(graph) << 20, refuse_as_too_large, graph);
  Program program = {.options = options, .graph = arena_copy(arena, graph, sizeof *graph)};
  program.no_facts = facts_new(graph->pool);
  for (int i = 0; i < COUNT_OF(passes); i++) {
    passes[i].run(&program);
    if (passes[i].dump && dumps_after(options, passes[i].name)) passes[i].dump(&program);
  }
  shorten_guards(&program);
  pool_leave_scratch(graph->pool, before);
  Plan *plan = copy_plan(program.plan, arena);
  arena_free(arena);
  return plan;
}
