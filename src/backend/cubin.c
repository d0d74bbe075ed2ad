// NVRTC is loaded on demand, so that nothing else needs the CUDA Toolkit.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/backend.h"
#include "support/report.h"

typedef struct NvrtcProgram *Handle;

// Each function gives 0 on success.
typedef struct {
  int (*create)(Handle *, const char *source, const char *name, int headers, const char **texts, const char **names);
  int (*compile)(Handle, int count, const char **options);
  int (*log_size)(Handle, size_t *);
  int (*log)(Handle, char *);
  int (*cubin_size)(Handle, size_t *);
  int (*cubin)(Handle, char *);
  int (*destroy)(Handle *);
} Nvrtc;

static void *open_nvrtc(Arena *arena) {
  static const char *const names[] = {"libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"};
  const char *home = getenv("CUDA_HOME");
  const char *folders[] = {home ? arena_printf(arena, "%s/lib64/", home) : "",
                           home ? arena_printf(arena, "%s/lib/", home) : "", "", "/usr/local/cuda/lib64/"};
  for (int f = 0; f < COUNT_OF(folders); f++) {
    for (int n = 0; n < COUNT_OF(names); n++) {
      void *library = dlopen(arena_printf(arena, "%s%s", folders[f], names[n]), RTLD_NOW);
      if (library) return library;
    }
  }
  return NULL;
}

static bool load_nvrtc(Arena *arena, Nvrtc *nvrtc) {
  void *library = open_nvrtc(arena);
  return library && (nvrtc->create = dlsym(library, "nvrtcCreateProgram")) &&
         (nvrtc->compile = dlsym(library, "nvrtcCompileProgram")) &&
         (nvrtc->log_size = dlsym(library, "nvrtcGetProgramLogSize")) &&
         (nvrtc->log = dlsym(library, "nvrtcGetProgramLog")) &&
         (nvrtc->cubin_size = dlsym(library, "nvrtcGetCUBINSize")) &&
         (nvrtc->cubin = dlsym(library, "nvrtcGetCUBIN")) && (nvrtc->destroy = dlsym(library, "nvrtcDestroyProgram"));
}

static void print_log(Arena *arena, const Nvrtc *nvrtc, Handle program) {
  size_t size = 0;
  if (nvrtc->log_size(program, &size)) return;
  char *log = arena_alloc(arena, size + 1);
  if (!nvrtc->log(program, log)) fputs(log, stderr);
}

bool make_cubin(Text *out, const char *cuda, Arch arch) {
  Nvrtc nvrtc;
  Handle program;
  if (!load_nvrtc(out->arena, &nvrtc) || nvrtc.create(&program, cuda, "kernel.cu", 0, NULL, NULL)) {
    report_error("--cubin needs NVRTC (libnvrtc.so), from the CUDA Toolkit; set CUDA_HOME or LD_LIBRARY_PATH");
    return false;
  }
  const char *options[] = {arena_printf(out->arena, "--gpu-architecture=%s", arch.name), "--std=c++17"};
  bool is_made = !nvrtc.compile(program, COUNT_OF(options), options) && !nvrtc.cubin_size(program, &out->length);
  if (is_made) {
    out->capacity = out->length + 1;
    out->bytes = arena_alloc(out->arena, out->capacity);
    is_made = !nvrtc.cubin(program, out->bytes);
  }
  if (!is_made) {
    report_error("NVRTC cannot compile the kernels for %s", arch.name);
    print_log(out->arena, &nvrtc, program);
  }
  nvrtc.destroy(&program);
  return is_made;
}
