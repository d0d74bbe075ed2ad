// `fusec run` and `fusec bench`
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/commands.h"
#include "cli/files.h"
#include "cli/workbench.h"
#include "run/npy.h"

static Plan *plan_for(const Workbench *workbench, const Graph *graph) {
  PassOptions passes = with_tuning(&workbench->tuning, &workbench->module, graph, workbench->passes);
  return run_passes(graph, &passes);
}

static const Build *build_and_run(const Workbench *workbench, Plan *plan, const Trial *trial, Array *outputs) {
  Build *build = generate_build(workbench->env.arena, plan, workbench->target.arch);
  load_build(workbench->env, workbench->target, build);
  const char *error = run_once(trial, build, outputs);
  if (error) FAIL(workbench->env, "%s", error);
  return build;
}

static int save_outputs(const Workbench *workbench, const Problem *problem, const Array *outputs) {
  Arena *arena = workbench->env.arena;
  const char *folder = workbench->options->output;
  if (mkdir(folder, 0777) && errno != EEXIST) FAIL(workbench->env, "cannot make '%s': %s", folder, strerror(errno));
  FileList files = {0};
  for (int i = 0; i < problem->operands.count; i++) {
    if (!outputs[i].data) continue;
    File file = {arena_printf(arena, "%s/%s.npy", folder, problem->operands.items[i].param->name), {.arena = arena}};
    print_npy(&file.content, &outputs[i]);
    PUSH(arena, &files, file);
  }
  if (!paths_are_distinct(arena, files, files_read(workbench))) return EXIT_FAULTY_COMMAND;
  return replace_files(arena, files) ? EXIT_SUCCESS : EXIT_FAULTY_INPUT;
}

static int run(const Workbench *workbench) {
  Env env = workbench->env;
  const Graph *graph = workbench->fusions.items[0];
  if (workbench->fusions.count > 1)
    BAD_ARGUMENT(env, "the file has %d fusions; choose one, as in --fusion %s", workbench->fusions.count, graph->name);
  Problem problem = problem_for(workbench, graph);
  Array *outputs = outputs_new(env.arena, &problem);
  Trial trial = trial_for_running(&workbench->device, &problem);
  build_and_run(workbench, plan_for(workbench, graph), &trial, outputs);
  trial_free(&trial);

  Text report = {.arena = env.arena};
  text_line(&report, "%s on %s", problem_title(&problem), workbench->device.name);
  for (int i = 0; i < problem.operands.count; i++)
    if (outputs[i].data) print_summary(&report, problem.operands.items[i].param->name, &outputs[i]);
  fputs(text_string(&report), stdout);
  return workbench->options->output ? save_outputs(workbench, &problem, outputs) : EXIT_SUCCESS;
}

static int bench(const Workbench *workbench) {
  double copy = copy_rate(&workbench->device);
  printf("%s copies at %.0f GB/s\n", workbench->device.name, copy / 1000);
  EACH(graph, workbench->fusions) {
    fflush(stdout);
    Problem problem = problem_for(workbench, *graph);
    Plan *plan = plan_for(workbench, *graph);
    double bytes = bytes_needed(&problem, plan);
    Trial trial = trial_for_timing(&workbench->device, &problem, bytes);
    double microseconds = time_build(&trial, build_and_run(workbench, plan, &trial, NULL));
    double rate = bytes ? bytes / microseconds : 0;
    printf("%s: %.2f us, %.0f GB/s, %.0f%% of the copy rate%s\n", problem_title(&problem), microseconds, rate / 1000,
           100 * rate / copy, trial.stays_in_cache ? " (too small to leave the L2 cache)" : "");
    trial_free(&trial);
  }
  return EXIT_SUCCESS;
}

int run_command(const Options *options) { return with_workbench(options, false, run); }
int bench_command(const Options *options) { return with_workbench(options, true, bench); }
