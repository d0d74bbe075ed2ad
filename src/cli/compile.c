// `fusec model.fus -o kernel.cu`
#include <stdlib.h>
#include <string.h>

#include "cli/arch.h"
#include "cli/commands.h"
#include "cli/depfile.h"
#include "cli/files.h"
#include "run/tuning.h"
#include "weights/loader.h"

static Unit plan_module(const Options *options, const Module *module, const Tuning *tuning) {
  Arena *arena = options->arena;
  Unit unit = {.arena = arena, .source_name = basename(options->input), .prefix = options->prefix};
  unit.archs = options->archs;
  EACH(graph, module->fusions) {
    Fusion fusion = {.name = arena_printf(arena, "%s%s", options->prefix, (*graph)->name)};
    EACH(arch, options->archs) {
      Text dump = {.arena = arena};
      PassOptions passes = passes_for(options->passes, *arch);
      passes.dump = &dump;
      passes = with_tuning(tuning, module, *graph, passes);
      Plan *plan = run_passes(*graph, &passes);
      PUSH(arena, &fusion.plans, plan);
      if (!fusion.graph) fusion.graph = plan->graph;
      if (dump.length && options->archs.count > 1) printf("# %s\n", arch->name);
      fputs(text_string(&dump), stdout);
    }
    PUSH(arena, &unit.fusions, fusion);
  }
  name_kernels(&unit);
  return unit;
}

// The output's path, with another extension.
static const char *beside_output(const Options *options, const char *extension) {
  const char *name = basename(options->output);
  const char *dot = strrchr(name, '.');
  size_t stem = dot && dot != name ? (size_t)(dot - options->output) : strlen(options->output);
  return arena_printf(options->arena, "%.*s.%s", (int)stem, options->output, extension);
}

// What it gives is valid until the next file is added.
static Text *add_file(Arena *arena, FileList *files, const char *path) {
  PUSH(arena, files, (File){path, {.arena = arena}});
  return &files->items[files->count - 1].content;
}

static bool add_cubins(const Options *options, FileList *files, const char *cuda) {
  Arena *arena = options->arena;
  EACH(arch, options->archs) {
    const char *extension = options->archs.count > 1 ? arena_printf(arena, "%s.cubin", arch->name) : "cubin";
    if (!make_cubin(add_file(arena, files, beside_output(options, extension)), cuda, *arch)) return false;
  }
  return true;
}

static bool add_outputs(const Options *options, const Unit *unit, StringList inputs, FileList *files) {
  Arena *arena = options->arena;
  bool has_siblings = !is_stream(options->output);
  print_cuda(add_file(arena, files, options->output), unit);
  if (has_siblings) {
    Text *header = add_file(arena, files, beside_output(options, "h"));
    print_header(header, unit);
    if (options->wants_loader) print_weights_loader(header, unit);
    if (options->wants_rust) print_rust_bindings(add_file(arena, files, beside_output(options, "rs")), unit);
    print_manifest(add_file(arena, files, beside_output(options, "json")), unit);
    if (options->wants_cubin && !add_cubins(options, files, text_string(&files->items[0].content))) return false;
  }
  const DepfileOptions *depfile = &options->depfile;
  if (!depfile->is_wanted || options->only_checks || (!depfile->path && !has_siblings)) return true;
  const char *path = depfile->path ? depfile->path : beside_output(options, "d");
  return print_depfile(add_file(arena, files, path), options, inputs);
}

// Adds the tuning file, if there is one, to the files that the module has read.
static Tuning tuning_for(const Options *options, Diagnostics *diagnostics, Module *module) {
  if (!options->tuning) return (Tuning){0};
  Tuning tuning = read_tuning((Env){options->arena, diagnostics}, options->tuning);
  check_tuned_fusions(&tuning, module);
  EACH(arch, options->archs) check_tuned_arch(&tuning, arch->number);
  PUSH(options->arena, &module->files_read, options->tuning);
  return tuning;
}

static int compile(const Options *options, Diagnostics *diagnostics) {
  Arena *arena = options->arena;
  FrontendOptions frontend = options->frontend;
  frontend.arena = arena;
  frontend.diagnostics = diagnostics;
  Module module = read_module(&frontend, options->input);
  if (options->only_reads) return EXIT_SUCCESS;
  Tuning tuning = tuning_for(options, diagnostics, &module);
  Unit unit = plan_module(options, &module, &tuning);

  Text explanation = {.arena = arena};
  if (options->explanation == EXPLAIN_TEXT) print_explanation(&explanation, &unit);
  if (options->explanation == EXPLAIN_DOT) print_explanation_graph(&explanation, &unit);
  fputs(text_string(&explanation), stdout);
  if (!options->output) return EXIT_SUCCESS;

  FileList files = {0};
  if (!add_outputs(options, &unit, module.files_read, &files)) return EXIT_FAULTY_INPUT;
  if (!paths_are_distinct(arena, files, module.files_read)) return EXIT_FAULTY_COMMAND;
  bool succeeded = options->only_checks ? files_are_current(arena, files) : replace_files(arena, files);
  return succeeded ? EXIT_SUCCESS : EXIT_FAULTY_INPUT;
}

int compile_command(const Options *options) {
  jmp_buf on_error;
  Diagnostics diagnostics = {.stream = stderr, .on_error = &on_error};
  if (setjmp(on_error)) return EXIT_FAULTY_INPUT;
  return compile(options, &diagnostics);
}
