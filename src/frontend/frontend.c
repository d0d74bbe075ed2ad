#include "frontend/frontend.h"

#include "frontend/fusion.h"
#include "frontend/gradients/backward.h"
#include "frontend/interpret.h"

// A faulty const is an error whether or not a fusion uses it.
static void check_constants(Library *library) {
  Context *c = context_new(library, pool_new(library->arena));
  EACH(constant, library->constant_list) constant_value(c, *constant);
}

static void check_bind_was_used(Library *library, Assignment bind, const Map *used_binds, StringList bindable) {
  const char *name = intern(&library->names, bind.name);
  if (map_get(used_binds, name)) return;
  if (map_get(&library->constants, name))
    fail_at(command_line(library), "--bind %s: '%s' is a const; set it with -D %s=%s", name, name, name, bind.value);
  Suggestion suggestion = {.typed = name};
  EACH(candidate, bindable) suggestion_consider(&suggestion, *candidate);
  fail_at(command_line(library), "--bind %s: no fusion has a size or an integer scalar called '%s'%s", name, name,
          suggestion_text(library->arena, &suggestion));
}

Module read_module(const FrontendOptions *options, const char *path) {
  Library *library = library_new(options);
  library_load(library, path);
  check_constants(library);
  if (!library->fusions.count)
    fail_at((Location){.source = text_source(library, path, "")}, "the file holds no fusion");

  Module module = {.files_read = library->files_read, .library = library};
  Map used_binds = {.arena = options->arena};
  StringList bindable = {0};
  EACH(fusion, library->fusions)
  PUSH(options->arena, &module.fusions, build_fusion(library, *fusion, &used_binds, &bindable));
  EACH(bind, options->binds) check_bind_was_used(library, *bind, &used_binds, bindable);
  keep_requested(&module, options->backward);
  return module;
}

Expr *read_scalar_expression(const FrontendOptions *options, Pool *pool, const char *text, ExprList *names) {
  Library *library = library_new(options);
  Context *c = context_new(library, pool);
  c->free_names = names;
  const Value *value = interpret(c, parse_expression(&library->names, text_source(library, "<expression>", text)));
  if (value->kind != VALUE_NUMBER || value->number->type == TYPE_F64)
    fail_kind(c, value, "the expression", "an integer or a boolean");
  return value->number;
}
