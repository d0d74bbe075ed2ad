// `fusec --cpu-flags`
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "support/report.h"

static const char flags[] = "-include cuda_runtime.h -ffp-contract=off -fno-strict-aliasing -Wno-unknown-pragmas";

// A backslash goes only before what a shell would take apart, so that an ordinary path also survives `$(...)`.
static void print_for_shell(Text *out, const char *text) {
  for (; *text; text++) text_printf(out, "%s%c", strchr(" \t\n\\'\"$`&|;<>()*?[]{}", *text) ? "\\" : "", *text);
}

const char *cpu_flags(Arena *arena) {
  // From the executable's folder: in a build folder, where the Makefile leaves a link, and in an installed tree.
  static const char *const places[] = {"emulator", "../share/fusec/emulator"};
  char executable[PATH_MAX], folder[PATH_MAX];
  const char *home = realpath("/proc/self/exe", executable) ? dirname(executable) : ".";
  for (int i = 0; i < COUNT_OF(places); i++) {
    if (access(arena_printf(arena, "%s/%s/cuda_runtime.h", home, places[i]), R_OK)) continue;
    if (!realpath(arena_printf(arena, "%s/%s", home, places[i]), folder)) continue;
    Text words = {.arena = arena};
    print_for_shell(&words, arena_printf(arena, "-I%s", folder));
    text_printf(&words, " %s", flags);
    return text_string(&words);
  }
  report_error("cannot find the emulator's headers in '%s/%s' or '%s/%s'", home, places[0], home, places[1]);
  return NULL;
}

int cpu_flags_command(Arena *arena) {
  const char *words = cpu_flags(arena);
  if (words) puts(words);
  return words ? EXIT_SUCCESS : EXIT_FAULTY_INPUT;
}
