// `fusec tune`
#include <errno.h>
#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/files.h"
#include "cli/workbench.h"

// The search's context, for one fusion.
typedef struct {
  const Workbench *workbench;
  Problem problem;
  Trial trial;
  Array *expected, *found; // the default's outputs, and a candidate's
  int built, tried;
} Tuner;

static Plan *plan_or_null(Diagnostics *diagnostics, const Graph *graph, const PassOptions *passes) {
  jmp_buf on_error;
  diagnostics->on_error = &on_error;
  if (setjmp(on_error)) return NULL;
  return run_passes(graph, passes);
}

// `--batch-invariant` may refuse a schedule, which is no fault of the user's.
static Plan *plan_quietly(Env env, const Graph *graph, const PassOptions *passes) {
  Diagnostics usual = *env.diagnostics;
  FILE *nowhere = fopen("/dev/null", "w");
  if (!nowhere) FAIL(env, "cannot open /dev/null: %s", strerror(errno));
  env.diagnostics->stream = nowhere;
  Plan *plan = plan_or_null(env.diagnostics, graph, passes);
  arena_limit(pool_arena(graph->pool), 0, NULL, NULL); // an error leaves it set
  *env.diagnostics = usual;
  fclose(nowhere);
  return plan;
}

static Candidate plan_candidate(void *context, SettingList settings) {
  const Tuner *tuner = context;
  const Workbench *workbench = tuner->workbench;
  PassOptions passes = workbench->passes;
  EACH(setting, settings) PUSH(workbench->env.arena, &passes.settings, *setting);
  Plan *plan = plan_quietly(workbench->env, tuner->problem.graph, &passes);
  return (Candidate){.settings = settings, .work = plan ? work_text(&tuner->problem, plan) : NULL, .plan = plan};
}

static void build_candidates(void *context, CandidateList candidates) {
  Tuner *tuner = context;
  const Workbench *workbench = tuner->workbench;
  BuildList builds = {0};
  EACH(candidate, candidates) {
    candidate->build = generate_build(workbench->env.arena, candidate->plan, workbench->target.arch);
    PUSH(workbench->env.arena, &builds, candidate->build);
  }
  if (tuner->built) {
    fprintf(stderr, "  building %d candidate%s\n", builds.count, builds.count == 1 ? "" : "s");
    load_builds(workbench->env, workbench->target, builds);
  } else {
    load_build(workbench->env, workbench->target, candidates.items[0].build);
  }
  tuner->built += builds.count;
}

// Gives NULL, or why the candidate cannot be used.
static const char *find_fault(const Tuner *tuner, const Candidate *candidate) {
  if (!candidate->build->launch) return "it does not build";
  if (!candidate->settings.count) return run_once(&tuner->trial, candidate->build, tuner->expected);
  const char *error = run_once(&tuner->trial, candidate->build, tuner->found);
  for (int i = 0; !error && i < tuner->problem.operands.count; i++)
    if (tuner->found[i].data && !arrays_agree(&tuner->found[i], &tuner->expected[i]))
      error = arena_printf(tuner->workbench->env.arena, "'%s' differs from the default's",
                           tuner->problem.operands.items[i].param->name);
  return error;
}

static double time_again(void *context, const Candidate *candidate) {
  return time_build(&((const Tuner *)context)->trial, candidate->build);
}

static double try_out(void *context, const Candidate *candidate) {
  Tuner *tuner = context;
  Env env = tuner->workbench->env;
  fprintf(stderr, "  [%d/%d] %s: ", ++tuner->tried, tuner->built, settings_text(env.arena, candidate->settings));
  const char *fault = find_fault(tuner, candidate);
  if (fault && !candidate->settings.count) FAIL(env, "%s", fault);
  if (fault) {
    fprintf(stderr, "skipped, as %s\n", fault);
    return INFINITY;
  }
  double microseconds = time_again(tuner, candidate);
  fprintf(stderr, "%.2f us\n", microseconds);
  return microseconds;
}

static TuningEntry tune_fusion(const Workbench *workbench, const Graph *graph) {
  Arena *arena = workbench->env.arena;
  Tuner tuner = {.workbench = workbench, .problem = problem_for(workbench, graph)};
  const char *title = problem_title(&tuner.problem);
  fprintf(stderr, "tuning %s on %s\n", title, workbench->device.name);
  double bytes = bytes_needed(&tuner.problem, run_passes(graph, &workbench->passes));
  tuner.trial = trial_for_timing(&workbench->device, &tuner.problem, bytes);
  tuner.expected = outputs_new(arena, &tuner.problem);
  tuner.found = outputs_new(arena, &tuner.problem);
  Outcome outcome =
      find_schedule(&(Search){arena, knobs, &tuner, plan_candidate, build_candidates, try_out, time_again});
  trial_free(&tuner.trial);

  const char *times = arena_printf(arena, "%.2f us", outcome.microseconds);
  if (outcome.settings.count) times = arena_printf(arena, "%s, down from %.2f us", times, outcome.default_microseconds);
  printf("%s: %s, %s\n", title, settings_text(arena, outcome.settings), times);
  fflush(stdout);
  return (TuningEntry){graph->name, workbench->passes.arch, fingerprint(&workbench->module, graph, &workbench->passes),
                       outcome.settings,
                       .measured = arena_printf(arena, "%s on %s: %s", title, workbench->device.name, times)};
}

static const char *output_path(const Options *options) {
  if (options->output) return options->output;
  const char *dot = strrchr(options->input, '.');
  size_t stem = dot && !strcmp(dot, ".fus") ? (size_t)(dot - options->input) : strlen(options->input);
  return arena_printf(options->arena, "%.*s.tuning.json", (int)stem, options->input);
}

// The entries that the file already has. Whatever would stop it being written shows now, not after the timings.
static Tuning earlier_tuning(const Workbench *workbench, const char *path) {
  Env env = workbench->env;
  struct stat status;
  bool exists = !stat(path, &status);
  if (access(exists ? path : dirname(arena_printf(env.arena, "%s", path)), W_OK))
    FAIL(env, "cannot write '%s': %s", path, strerror(errno));
  Tuning tuning = exists && status.st_size ? read_tuning(env, path) : (Tuning){0};
  check_tuned_fusions(&tuning, &workbench->module);
  return tuning;
}

static int tune(const Workbench *workbench) {
  Arena *arena = workbench->env.arena;
  File file = {.path = output_path(workbench->options)};
  FileList files = {.items = &file, .count = 1};
  if (is_stream(file.path)) BAD_ARGUMENT(workbench->env, "tune updates a file, so it cannot write to '%s'", file.path);
  if (!paths_are_distinct(arena, files, files_read(workbench))) return EXIT_FAULTY_COMMAND;
  Tuning tuning = earlier_tuning(workbench, file.path);
  // Written after each fusion, so that an interruption loses only one.
  EACH(graph, workbench->fusions) {
    tuning_put(arena, &tuning, tune_fusion(workbench, *graph));
    file.content = (Text){.arena = arena};
    print_tuning(&file.content, &tuning);
    if (!replace_files(arena, files)) return EXIT_FAULTY_INPUT;
  }
  printf("wrote %s\n", file.path);
  return EXIT_SUCCESS;
}

int tune_command(const Options *options) { return with_workbench(options, true, tune); }
