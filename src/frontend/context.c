#include "frontend/context.h"

#include <stdio.h>
#include <string.h>

#include "frontend/fold.h"
#include "frontend/library.h"
#include "ir/expr_print.h"

enum {
  MAX_NOTES = 6,
  MAX_MESSAGE_BYTES = 2048,
  MAX_LABEL_BYTES = 60,
  SHORT_NODES = 7,
  MAX_SHOWN_NODES = 32,
  MAX_SIGN_STEPS = 32
};

Context *context_new(Library *library, Pool *pool) {
  Arena *arena = library->arena;
  Context *c = NEW(arena, Context);
  *c = (Context){.arena = arena, .pool = pool, .library = library};
  c->constants = c->required = c->guessed = c->signs = c->broadcast_parts = (Map){.arena = arena};
  c->restrictions = c->labels = c->weakly_named = c->binds = (Map){.arena = arena};
  c->graph = NEW(arena, Graph);
  c->graph->pool = pool;
  c->frame = NEW(arena, Frame);
  c->frame->variables.arena = arena;
  return c;
}

// The innermost place in the user's own text.
typedef struct {
  Location location;
  const Frame *frame;
  const char *prelude_function; // called there, or NULL
} Site;

static Site user_site(const Context *c) {
  Site site = {c->at, c->frame, NULL};
  while (site.location.source == c->library->prelude && site.frame->function)
    site = (Site){site.frame->call_site, site.frame->caller, site.frame->function->text};
  return site;
}

bool is_in_prelude(const Context *c) {
  return c->frame->function && c->frame->function->location.source == c->library->prelude;
}

Location user_location(const Context *c) { return user_site(c).location; }

__attribute__((format(printf, 2, 0))) static const char *compose(const Context *c, const char *format,
                                                                 va_list arguments) {
  char message[MAX_MESSAGE_BYTES];
  vsnprintf(message, sizeof message, format, arguments);
  const char *function = c->numpy_call ? NULL : user_site(c).prelude_function;
  return arena_printf(c->arena, "%s%s%s", function ? function : "", function ? ": " : "", message);
}

static _Noreturn void fail_with(const Context *c, const char *message, Location place, const char *note) {
  Site site = user_site(c);
  report_at(site.location, "error", "%s", message);
  if (note) report_at(place, "note", "%s", note);
  if (c->numpy_call) report_at(c->numpy_call->location, "note", "this is NumPy's '%s'", c->numpy_call->text);
  int notes = 0;
  for (const Frame *frame = site.frame; frame->function; frame = frame->caller)
    if (++notes < MAX_NOTES || !frame->caller->function)
      report_at(frame->call_site, "note", "in this call of '%s'", frame->function->text);
  give_up(site.location.source->diagnostics);
}

void fail(const Context *c, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = compose(c, format, arguments);
  va_end(arguments);
  fail_with(c, message, c->at, NULL);
}

void fail_with_note(const Context *c, Location place, const char *note, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = compose(c, format, arguments);
  va_end(arguments);
  fail_with(c, message, place, note);
}

void spend(Context *c, int steps) {
  c->library->work += steps;
  if (c->library->work > MAX_WORK)
    fail(c, "the program is too large: inlining and unrolling it takes more than %d steps", MAX_WORK);
}

static void learn_signs(Context *c, Expr *fact) {
  if (fact->op != OP_LT && fact->op != OP_LE) return;
  if (fact->args[0]->type == TYPE_INDEX && is_nonnegative(c, fact->args[0])) note_nonnegative(c, fact->args[1]);
}

void require(Context *c, Expr *condition, const char *format, ...) {
  if (c->guard) condition = either(fold_unary(OP_NOT, c->guard), condition);
  if (expr_is(condition, true) || map_get(&c->required, condition)) return;
  va_list arguments;
  va_start(arguments, format);
  const char *message = compose(c, format, arguments);
  va_end(arguments);
  if (expr_is(condition, false)) fail_with(c, message, c->at, NULL);
  spend(c, 8);
  // What a step needs does not matter where there is none.
  for (const Expr *counter = c->counter; counter; counter = loop_of(c->graph, counter)->outer)
    condition = either(fold_with_int(OP_LE, loop_of(c->graph, counter)->count, 0), condition);
  if (map_get(&c->required, condition)) return;
  map_put(&c->required, condition, condition);
  learn_signs(c, condition);
  Requirement requirement = {condition, user_location(c), message};
  if (c->counter && innermost_counter(condition))
    PUSH(c->arena, &c->graph->step_requirements, requirement);
  else
    PUSH(c->arena, &c->graph->requirements, requirement);
}

void require_nonnegative(Context *c, Expr *extent, const char *what) {
  if (!is_nonnegative(c, extent))
    require(c, at_least_int(extent, 0), "%s must not be negative, but %s is", what, extent_text(c, extent));
}

void guess(Context *c, Expr *condition) {
  if (expr_is_const(condition) || map_get(&c->guessed, condition) || (c->counter && innermost_counter(condition)))
    return;
  map_put(&c->guessed, condition, condition);
  PUSH(c->arena, &c->graph->guesses, condition);
}

void note_nonnegative(Context *c, Expr *e) {
  if (!c->guard && !c->counter) map_put(&c->signs, e, e);
}

// Only successes are remembered, since a later requirement may turn a failure into one. `budget` bounds the rest.
static bool show_nonnegative(Context *c, Expr *e, int *budget) {
  if (expr_is_const(e)) return e->integer >= 0;
  if (map_get(&c->signs, e)) return true;
  if (--*budget < 0) return false;
  bool is_known = false;
  switch (e->op) {
  case OP_VAR: is_known = e->var->kind == VAR_SIZE || (c->counter && is_counter(e)); break;
  case OP_ADD:
  case OP_MUL:
  case OP_MIN:
  case OP_FLOOR_DIV:
    is_known = show_nonnegative(c, e->args[0], budget) && show_nonnegative(c, e->args[1], budget);
    break;
  case OP_MAX: is_known = show_nonnegative(c, e->args[1], budget) || show_nonnegative(c, e->args[0], budget); break;
  case OP_MOD: is_known = show_nonnegative(c, e->args[1], budget); break;
  default: break;
  }
  if (is_known) note_nonnegative(c, e);
  return is_known;
}

bool is_nonnegative(Context *c, Expr *e) { return show_nonnegative(c, e, &(int){MAX_SIGN_STEPS}); }

static bool fits(const Expr *e, int *budget) {
  if (--*budget < 0) return false;
  for (int i = 0; i < e->count; i++)
    if (!fits(e->args[i], budget)) return false;
  return true;
}

const char *extent_text(const Context *c, Expr *e) {
  const char *label = map_get(&c->labels, e);
  return fits(e, &(int){label ? SHORT_NODES : MAX_SHOWN_NODES}) ? expr_string(e) : label ? label : "?";
}

void label_extent(Context *c, Expr *extent, const char *label) {
  if (!map_get(&c->labels, extent) && strlen(label) <= MAX_LABEL_BYTES) map_put(&c->labels, extent, (void *)label);
}
