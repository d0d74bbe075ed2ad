// The header's interface in Rust: a module for each fusion, in which a status is a `Result`.
#include <string.h>

#include "backend/outline.h"
#include "backend/signature.h"

static const char keywords[] = " abstract as async await become box break const continue do dyn else enum extern false "
                               "final fn for gen if impl in let loop macro match mod move mut override priv pub ref "
                               "return static struct trait true try type typeof unsafe unsized use virtual where "
                               "while yield ";
// `r#` does not free these. The variants would be read as patterns.
static const char *const reserved[] = {"_", "crate", "self", "Self", "super", "None", "Some", "Ok", "Err", "Error"};

static const char error_type[] = "/// A refusal if `status` is negative, and otherwise a `cudaError_t`.\n"
                                 "#[derive(Clone, Debug, PartialEq, Eq)]\n"
                                 "pub struct Error {\n"
                                 "    pub status: i32,\n"
                                 "    pub message: ::std::string::String,\n"
                                 "}\n\n"
                                 "impl ::std::fmt::Display for Error {\n"
                                 "    fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {\n"
                                 "        f.write_str(&self.message)\n"
                                 "    }\n"
                                 "}\n\n"
                                 "impl ::std::error::Error for Error {}\n";

// The Rust name of each of `wanted`. Those that need no change come first, so that no renamed one displaces them.
static const char **rust_names(Names *names, const char **wanted, int count) {
  Arena *arena = names->taken.arena;
  const char **given = NEW_ARRAY(arena, const char *, count);
  for (int i = 0; i < COUNT_OF(reserved); i++) reserve_name(names, reserved[i]);
  for (int i = 0; i < count; i++)
    if (!name_is_taken(names, wanted[i])) given[i] = take_name(names, wanted[i]);
  for (int i = 0; i < count; i++) {
    if (!given[i]) given[i] = take_name(names, arena_printf(arena, "%s_", wanted[i]));
    if (strstr(keywords, arena_printf(arena, " %s ", given[i]))) given[i] = arena_printf(arena, "r#%s", given[i]);
  }
  return given;
}

static const char **argument_names(Names *names, ArgumentList arguments) {
  const char **wanted = NEW_ARRAY(names->taken.arena, const char *, arguments.count);
  for (int i = 0; i < arguments.count; i++) wanted[i] = arguments.items[i].name;
  return rust_names(names, wanted, arguments.count);
}

static const char *rust_type(const Argument *argument) {
  static const char *const types[][2] = {{"const void *", "*const c_void"},
                                         {"void *", "*mut c_void"},
                                         {"const int64_t *", "*const i64"},
                                         {"int64_t *", "*mut i64"},
                                         {"size_t *", "*mut usize"},
                                         {"size_t ", "usize"},
                                         {"bool ", "bool"},
                                         {"int32_t ", "i32"},
                                         {"float ", "f32"},
                                         {"double ", "f64"}};
  for (int i = 0; i < COUNT_OF(types); i++)
    if (!strcmp(types[i][0], argument->type)) return types[i][1];
  return "i64";
}

// `name: type,` on a line each.
static void print_list(Text *out, const char *start, ArgumentList arguments) {
  Names names = names_new(out->arena);
  const char **name = argument_names(&names, arguments);
  EACH(argument, arguments) text_line(out, "%s%s: %s,", start, *name++, rust_type(argument));
}

static void print_args(Text *out, const Signature *signature) {
  text_line(out, "#[repr(C)]");
  text_line(out, "#[derive(Clone, Copy, Debug)]");
  text_line(out, "pub struct Args {");
  print_list(out, "    pub ", signature->fields);
  text_line(out, "}\n");
}

static void print_raw_functions(Text *out, const char *name, const Signature *signature) {
  text_line(out, "unsafe extern \"C\" {");
  text_line(out, "    pub fn %s_query(", name);
  print_list(out, "        ", signature->query);
  text_line(out, "    ) -> c_int;");
  text_line(out, "    pub fn %s_launch(", name);
  print_list(out, "        ", signature->launch);
  text_line(out, "    ) -> c_int;");
  text_line(out, "    pub fn %s_run(args: *const Args) -> c_int;", name);
  text_line(out, "    pub fn %s_init() -> c_int;", name);
  text_line(out, "    pub fn %s_warm_up(args: *const Args) -> c_int;", name);
  text_line(out, "    pub fn %s_error(status: c_int) -> *const c_char;", name);
  text_line(out, "}\n");
  text_line(out, "fn check(status: c_int) -> Result<(), Error> {");
  text_line(out, "    if status == 0 {");
  text_line(out, "        return Ok(());");
  text_line(out, "    }");
  text_line(out, "    let message = unsafe { CStr::from_ptr(%s_error(status)) }.to_string_lossy().into_owned();", name);
  text_line(out, "    Err(Error { status, message })");
  text_line(out, "}\n");
}

static void print_query(Text *out, const char *fusion, const Signature *signature) {
  Arena *arena = out->arena;
  Names names = names_new(arena);
  const char **name = argument_names(&names, signature->query);
  const char *layout = take_name(&names, "layout");
  Text parameters = {.arena = arena}, passed = {.arena = arena};
  text_line(out, "#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]");
  text_line(out, "pub struct Layout {");
  for (int i = 0; i < signature->query.count; i++) {
    const Argument *argument = &signature->query.items[i];
    if (argument->role == ROLE_SHAPE) {
      text_line(out, "    pub %s: [i64; %d],", name[i], argument->param->rank);
      text_join(&passed, ", ", arena_printf(arena, "%s.%s.as_mut_ptr()", layout, name[i]));
    } else if (argument->role == ROLE_WORKSPACE_BYTES) {
      text_line(out, "    pub %s: usize,", name[i]);
      text_join(&passed, ", ", arena_printf(arena, "&mut %s.%s", layout, name[i]));
    } else {
      text_join(&parameters, ", ", arena_printf(arena, "%s: %s", name[i], rust_type(argument)));
      text_join(&passed, ", ", name[i]);
    }
  }
  text_line(out, "}\n");
  text_line(out, "/// The outputs' shapes and the workspace's size. It needs no GPU.");
  text_line(out, "pub fn query(%s) -> Result<Layout, Error> {", text_string(&parameters));
  text_line(out, "    let mut %s = Layout::default();", layout);
  text_line(out, "    self::check(unsafe { self::%s_query(%s) })?;", fusion, text_string(&passed));
  text_line(out, "    Ok(%s)", layout);
  text_line(out, "}\n");
}

static void print_launching(Text *out, const char *fusion, const char *function, const char *purpose) {
  text_line(out, "/// %s", purpose);
  text_line(out, "///");
  text_line(out, "/// # Safety");
  text_line(out, "/// Each tensor must be device memory of its type and shape, until the stream has finished with it.");
  text_line(out, "pub unsafe fn %s(args: &Args) -> Result<(), Error> {", function);
  text_line(out, "    check(unsafe { %s_%s(args) })", fusion, function);
  text_line(out, "}");
}

static void print_module(Text *out, const Fusion *fusion, const char *name) {
  Signature signature = signature_of(fusion->graph);
  Outline outline = outline_new(fusion->graph);
  text_line(out, "\n/// ```text");
  text_wrapped(out, ",", "///     ", arena_printf(out->arena, "/// %s", outline_fusion(&outline, fusion->graph)));
  text_line(out, "/// ```");
  text_line(out, "#[allow(dead_code, non_snake_case, clippy::too_many_arguments)]");
  text_line(out, "pub mod %s {", name);
  out->depth += 2;
  text_line(out, "use super::Error;");
  text_line(out, "use ::std::ffi::{CStr, c_char, c_int, c_void};\n");
  print_args(out, &signature);
  print_raw_functions(out, fusion->name, &signature);
  print_query(out, fusion->name, &signature);
  text_line(out, "/// Loads the kernels for the current device, which the first run otherwise does.");
  text_line(out, "pub fn init() -> Result<(), Error> {");
  text_line(out, "    check(unsafe { %s_init() })", fusion->name);
  text_line(out, "}\n");
  print_launching(out, fusion->name, "run", "Launches on the current device, in `args.stream`.");
  text_printf(out, "\n");
  print_launching(out, fusion->name, "warm_up", "Loads all that `run` needs for these arguments, and runs nothing.");
  out->depth -= 2;
  text_line(out, "}");
}

void print_rust_bindings(Text *out, const Unit *unit) {
  const char **wanted = NEW_ARRAY(out->arena, const char *, unit->fusions.count);
  for (int i = 0; i < unit->fusions.count; i++) wanted[i] = unit->fusions.items[i].name;
  Names names = names_new(out->arena);
  const char **name = rust_names(&names, wanted, unit->fusions.count);
  print_banner(out, unit);
  text_printf(out, "\n%s", error_type);
  EACH(fusion, unit->fusions) print_module(out, fusion, *name++);
}
