#include "run/build.h"

#include <dlfcn.h>
#include <errno.h>
#include <ftw.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backend/signature.h"
#include "support/version.h"

static void print_adapter(Text *out, const char *adapter, const char *function, ArgumentList arguments) {
  text_printf(out, "extern \"C\" int %s(const Word *words) { return %s(", adapter, function);
  for (int i = 0; i < arguments.count; i++) {
    const Argument *argument = &arguments.items[i];
    const char *member = argument->role == ROLE_SIZE ? "integer" : "pointer";
    if (argument->role == ROLE_SCALAR) member = type_is_float(argument->param->storage) ? "real" : "integer";
    text_printf(out, "%s(%s)words[%d].%s", i ? ", " : "", argument->type, i, member);
  }
  text_printf(out, "); }\n");
}

Build *generate_build(Arena *arena, Plan *plan, Arch arch) {
  Unit unit = {.arena = arena, .source_name = plan->graph->location.source->name, .prefix = ""};
  Fusion fusion = {.graph = plan->graph, .name = plan->graph->name};
  PUSH(arena, &fusion.plans, plan);
  PUSH(arena, &unit.fusions, fusion);
  PUSH(arena, &unit.archs, arch);
  name_kernels(&unit);
  Text code = {.arena = arena};
  print_cuda(&code, &unit);

  Signature signature = signature_of(plan->graph);
  text_line(&code, "namespace " FUSEC_NAMESPACE "::host {");
  text_line(&code, "union Word { void *pointer; int64_t integer; double real; };");
  print_adapter(&code, "fusec_query_words", arena_printf(arena, "%s_query", fusion.name), signature.query);
  print_adapter(&code, "fusec_launch_words", arena_printf(arena, "%s_launch", fusion.name), signature.launch);
  text_line(&code, "extern \"C\" const char *fusec_error_text(int status) { return %s_error(status); }\n}",
            fusion.name);
  Build build = {.code = text_string(&code), .needs_cublas = plan_has_product(plan)};
  return arena_copy(arena, &build, sizeof build);
}

// `-arch=sm_90a` would also build for plain sm_90, which lacks Hopper's own instructions.
static const char *nvcc_target(Arena *arena, Arch arch) {
  if (!strcmp(arch.name, arena_printf(arena, "sm_%d", arch.number))) return arena_printf(arena, "-arch=%s", arch.name);
  return arena_printf(arena, "-gencode arch=compute_%s,code=%s", arch.name + strlen("sm_"), arch.name);
}

// A shell script that builds `$1.so` from `$1.cu`.
static const char *build_script(Arena *arena, Target target, const Build *build) {
  if (target.cpu_flags)
    return arena_printf(arena, "exec ${CXX:-c++} -std=c++17 -O1 -shared -fPIC %s -x c++ \"$1.cu\" -o \"$1.so\"",
                        target.cpu_flags);
  return arena_printf(arena,
                      "PATH=${CUDA_HOME:+$CUDA_HOME/bin:}$PATH:/usr/local/cuda/bin\n"
                      "exec ${NVCC:-nvcc} %s -O3 -shared -Xcompiler -fPIC \"$1.cu\" -o \"$1.so\"%s",
                      nvcc_target(arena, target.arch), build->needs_cublas ? " -lcublasLt" : "");
}

static bool write_source(const char *path, const char *code) {
  FILE *file = fopen(path, "w");
  if (!file) return false;
  bool is_written = fputs(code, file) >= 0;
  return !fclose(file) && is_written;
}

// Gives 0 on failure.
static pid_t start_compiler(Arena *arena, Target target, const Build *build, char *stem) {
  if (!write_source(arena_printf(arena, "%s.cu", stem), build->code)) {
    report_error("cannot write '%s.cu': %s", stem, strerror(errno));
    return 0;
  }
  char *words[] = {"sh", "-c", (char *)build_script(arena, target, build), "fusec", stem, NULL};
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child;
  int error = posix_spawn(&child, "/bin/sh", NULL, &attributes, words, environ);
  posix_spawnattr_destroy(&attributes);
  if (error) report_error("cannot start a compiler: %s", strerror(error));
  return error ? 0 : child;
}

// The library is never closed: CUDA's runtime, which is linked into it, unloads itself at exit.
static void finish_build(Build *build, pid_t compiler, const char *path) {
  int status;
  if (!compiler || waitpid(compiler, &status, 0) < 0 || status) return;
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    report_error("%s", dlerror());
    return;
  }
  build->query = dlsym(library, "fusec_query_words");
  build->launch = dlsym(library, "fusec_launch_words");
  build->error = dlsym(library, "fusec_error_text");
}

static int processor_count(void) {
  cpu_set_t usable;
  return sched_getaffinity(0, sizeof usable, &usable) ? 1 : CPU_COUNT(&usable);
}

static bool is_interrupted(void) {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, SIGINT) || sigismember(&pending, SIGTERM);
}

static void build_in(Arena *arena, const char *folder, Target target, BuildList builds) {
  pid_t *compilers = NEW_ARRAY(arena, pid_t, builds.count);
  int jobs = processor_count(), started = 0;
  for (int i = 0; i < builds.count; i++) {
    for (; started < builds.count && started < i + jobs && !is_interrupted(); started++)
      compilers[started] =
          start_compiler(arena, target, builds.items[started], arena_printf(arena, "%s/%d", folder, started));
    finish_build(builds.items[i], compilers[i], arena_printf(arena, "%s/%d.so", folder, i));
  }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

void load_builds(Env env, Target target, BuildList builds) {
  const char *parent = getenv("TMPDIR");
  if (!parent || !*parent) parent = "/tmp";
  char *folder = arena_printf(env.arena, "%s/fusec-XXXXXX", parent);
  // An interruption reaches the compilers at once, and this process when the folder is gone.
  sigset_t interruptions, previous;
  sigemptyset(&interruptions);
  sigaddset(&interruptions, SIGINT);
  sigaddset(&interruptions, SIGTERM);
  if (!mkdtemp(folder)) FAIL(env, "cannot make a folder in '%s': %s", parent, strerror(errno));
  pthread_sigmask(SIG_BLOCK, &interruptions, &previous);
  build_in(env.arena, folder, target, builds);
  nftw(folder, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

void load_build(Env env, Target target, Build *build) {
  load_builds(env, target, (BuildList){.items = &build, .count = 1});
  if (build->launch) return;
  if (target.cpu_flags) FAIL(env, "cannot build for the emulator, which needs a C++17 compiler; CXX names one");
  FAIL(env, "cannot build for the GPU, which needs the CUDA Toolkit's nvcc; CUDA_HOME or NVCC says where it is");
}
