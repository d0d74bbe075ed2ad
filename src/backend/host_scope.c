#include "backend/host_scope.h"

#include <assert.h>
#include <string.h>

static Map *new_map(Arena *arena) { return arena_copy(arena, &(Map){.arena = arena}, sizeof(Map)); }

Scope scope_new(Launcher *launcher, Text *out) {
  Arena *arena = out->arena;
  return (Scope){
      launcher,        out, names_nested(&launcher->names), {.arena = arena}, new_map(arena), new_map(arena), 0,
      {.arena = arena}};
}

Scope scope_nested(const Scope *outer) {
  Scope inner = *outer;
  inner.names = names_nested(&outer->names);
  inner.spellings = map_copy(&outer->spellings);
  return inner;
}

void scope_expect(Scope *scope, Expr *e) {
  int *uses = map_get(scope->uses, e);
  if (!uses) {
    uses = NEW(scope->out->arena, int);
    map_put(scope->uses, e, uses);
    for (int i = 0; i < e->count; i++) scope_expect(scope, e->args[i]);
  }
  ++*uses;
}

static const Argument *find_argument(ArgumentList arguments, Role role, const char *user_name) {
  EACH(argument, arguments) {
    if (argument->role == role && (!user_name || !strcmp(argument->user_name, user_name))) return argument;
  }
  return NULL;
}

const char *scope_argument(Scope *scope, Role role, const char *user_name) {
  if (user_name && map_get(&scope->counters, user_name)) return map_get(&scope->counters, user_name);
  const Signature *signature = &scope->launcher->signature;
  const Argument *argument = find_argument(signature->launch, role, user_name);
  if (!argument) argument = find_argument(signature->query, role, user_name);
  assert(argument);
  map_put(scope->read_names, argument->name, (void *)argument->name);
  return argument->name;
}

static int status_for(Launcher *launcher, const char *message) {
  Messages *refusals = &launcher->refusals;
  for (int i = 0; i < refusals->count; i++)
    if (!strcmp(refusals->items[i], message)) return -1 - i;
  PUSH(launcher->unit->arena, refusals, message);
  return -refusals->count;
}

void refuse_unless(Scope *scope, const char *passes, Location location, const char *message) {
  Arena *arena = scope->out->arena;
  const char *full = arena_printf(arena, "%s: %s", place_for_c(arena, location), escaped_for_c(arena, message));
  text_code(scope->out, "if (!%s) return %d;", passes, status_for(scope->launcher, full));
}
