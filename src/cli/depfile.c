#include "cli/depfile.h"

#include <string.h>

#include "support/report.h"

const char *escaped_for_make(Arena *arena, const char *path) {
  Text out = {.arena = arena};
  int backslashes = 0;
  for (const char *c = path; *c; c++) {
    // Backslashes are themselves escaped only before an escaped character.
    if (strchr(" \t#:", *c))
      for (int i = 0; i <= backslashes; i++) text_printf(&out, "\\");
    text_printf(&out, "%s%c", *c == '$' ? "$" : "", *c);
    backslashes = *c == '\\' ? backslashes + 1 : 0;
  }
  return text_string(&out);
}

static bool can_be_named(const char *path) {
  if (!strpbrk(path, "\n\r") && path[strlen(path) - 1] != '\\') return true;
  report_error("a depfile cannot name '%s', which holds a line break or ends in a backslash", path);
  return false;
}

bool print_depfile(Text *out, const Options *options, StringList inputs) {
  const DepfileOptions *depfile = &options->depfile;
  EACH(target, depfile->targets) text_printf(out, "%s%s", out->length ? " " : "", *target);
  if (!depfile->targets.count) {
    if (!can_be_named(options->output)) return false;
    text_printf(out, "%s", escaped_for_make(out->arena, options->output));
  }
  text_printf(out, ":");
  EACH(input, inputs) {
    if (!can_be_named(*input)) return false;
    text_printf(out, " %s", escaped_for_make(out->arena, *input));
  }
  text_printf(out, "\n");
  for (int i = 1; depfile->has_phony_targets && i < inputs.count; i++)
    text_printf(out, "\n%s:\n", escaped_for_make(out->arena, inputs.items[i]));
  return true;
}
