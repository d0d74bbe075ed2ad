#include "backend/outline.h"
#include "backend/signature.h"

static void print_prototype(Text *out, const Fusion *fusion, const char *suffix, ArgumentList arguments) {
  Text list = {.arena = out->arena};
  EACH(argument, arguments) text_join(&list, ", ", argument_declaration(out->arena, argument, argument->name));
  text_code(out, "int %s_%s(%s);", fusion->name, suffix, text_string(&list));
}

static void print_fusion(Text *out, const Fusion *fusion) {
  Signature signature = signature_of(fusion->graph);
  Outline outline = outline_new(fusion->graph);
  const char *place = place_for_c(out->arena, fusion->graph->location);
  const char *declaration = outline_fusion(&outline, fusion->graph);
  text_line(out, "// %s", place);
  text_wrapped(out, ",", "//     ", arena_printf(out->arena, "// %s", declaration));
  print_args_struct(out, fusion, &signature);
  text_printf(out, "\n");
  print_prototype(out, fusion, "query", signature.query);
  print_prototype(out, fusion, "launch", signature.launch);
  text_line(out, "int %s_run(const %s_args *args);", fusion->name, fusion->name);
  text_line(out, "int %s_init(void);", fusion->name);
  text_line(out, "int %s_warm_up(const %s_args *args);", fusion->name, fusion->name);
  text_line(out, "const char *%s_error(int status);\n", fusion->name);
}

// Two headers that can be used together have no fusion's name in common.
const char *header_guard(const Unit *unit) {
  return arena_printf(unit->arena, "FUSEC_%s_H", unit->fusions.count ? unit->fusions.items[0].name : unit->prefix);
}

void print_header(Text *out, const Unit *unit) {
  const char *guard = header_guard(unit);
  print_banner(out, unit);
  text_printf(
      out,
      "//\n"
      "// _query   gives the outputs' shapes and the workspace's size. It needs no GPU, and skips null pointers.\n"
      "// _launch  runs on the current device. `stream` is a cudaStream_t; `workspace` is 256-byte aligned.\n"
      "// _run     is _launch with named fields, and checks the workspace's size.\n"
      "// _init    loads the kernels for the current device, which the first launch otherwise does.\n"
      "// _warm_up also loads those that cuBLASLt takes for these arguments, and runs nothing.\n"
      "// _error   explains a status: 0 is success, a positive one a cudaError_t, a negative one a refusal.\n"
      "#ifndef %s\n#define %s\n\n"
      "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n\n"
      "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n",
      guard, guard);
  EACH(fusion, unit->fusions) print_fusion(out, fusion);
  text_printf(out, "#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
}
