#include "cli/workbench.h"

#include <string.h>

#include "cli/arch.h"
#include "cli/commands.h"

static void choose_fusions(Workbench *workbench) {
  const char *wanted = workbench->options->run.fusion;
  Text names = {.arena = workbench->env.arena};
  EACH(graph, workbench->module.fusions) {
    text_join(&names, ", ", (*graph)->name);
    if (!wanted || !strcmp(wanted, (*graph)->name)) PUSH(workbench->env.arena, &workbench->fusions, *graph);
  }
  if (!workbench->fusions.count)
    BAD_ARGUMENT(workbench->env, "there is no fusion '%s'; the file has %s", wanted, text_string(&names));
}

static void check_names(const Workbench *workbench) {
  EACH(given, workbench->options->run.values) {
    bool is_taken = false;
    EACH(graph, workbench->fusions) is_taken |= takes_value(*graph, given->name);
    if (!is_taken)
      BAD_ARGUMENT(workbench->env, "%s=%s: '%s' is not a size or a parameter", given->name, given->value, given->name);
  }
}

static void open_device(Workbench *workbench, bool needs_gpu) {
  const Options *options = workbench->options;
  Env env = workbench->env;
  workbench->device = emulator_device(env);
  if (options->run.device != DEVICE_CPU) {
    const char *obstacle = open_gpu(env, &workbench->device);
    if (obstacle && (needs_gpu || options->run.device == DEVICE_GPU)) FAIL(env, "this needs a GPU: %s", obstacle);
  }
  Target *target = &workbench->target;
  if (options->archs.count)
    target->arch = options->archs.items[0];
  else
    target->arch =
        workbench->device.driver ? native_arch(env.arena, workbench->device.arch) : default_arch(env.arena, false);
  if (!workbench->device.driver && !(target->cpu_flags = cpu_flags(env.arena))) give_up(env.diagnostics);
  workbench->passes = passes_for(options->passes, target->arch);
}

static int set_up_and_work(Env env, const Options *options, bool needs_gpu, int (*work)(const Workbench *)) {
  FrontendOptions frontend = options->frontend;
  frontend.arena = env.arena;
  frontend.diagnostics = env.diagnostics;
  Workbench workbench = {.options = options, .env = env, .module = read_module(&frontend, options->input)};
  choose_fusions(&workbench);
  check_names(&workbench);
  workbench.weights = open_weights(env, options->run.weights);
  if (options->tuning) workbench.tuning = read_tuning(env, options->tuning);
  check_tuned_fusions(&workbench.tuning, &workbench.module);
  open_device(&workbench, needs_gpu);
  check_tuned_arch(&workbench.tuning, workbench.passes.arch);
  return work(&workbench);
}

int with_workbench(const Options *options, bool needs_gpu, int (*work)(const Workbench *workbench)) {
  jmp_buf on_error;
  Diagnostics diagnostics = {.stream = stderr, .on_error = &on_error};
  const Env env = {options->arena, &diagnostics};
  switch (setjmp(on_error)) {
  case 0: return set_up_and_work(env, options, needs_gpu, work);
  case JUMP_BAD_ARGUMENT: return EXIT_FAULTY_COMMAND;
  default: return EXIT_FAULTY_INPUT;
  }
}

Problem problem_for(const Workbench *workbench, const Graph *graph) {
  return pose_problem(workbench->env, graph, workbench->options->run.values, workbench->weights,
                      workbench->options->run.seed);
}

const char *problem_title(const Problem *problem) {
  const char *sizes = sizes_text(problem);
  return arena_printf(problem->values.arena, "%s%s%s", problem->graph->name, *sizes ? " " : "", sizes);
}

StringList files_read(const Workbench *workbench) {
  StringList paths = {0};
  EACH(path, workbench->module.files_read) PUSH(workbench->env.arena, &paths, *path);
  EACH(given, workbench->options->run.values) PUSH(workbench->env.arena, &paths, given->value);
  EACH(path, workbench->options->run.weights) PUSH(workbench->env.arena, &paths, *path);
  if (workbench->options->tuning) PUSH(workbench->env.arena, &paths, workbench->options->tuning);
  return paths;
}
