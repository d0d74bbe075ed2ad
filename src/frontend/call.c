// Calls: matching arguments to parameters, and inlining a def.
#include <assert.h>
#include <string.h>

#include "frontend/aliases.h"
#include "frontend/gradients/tape.h"
#include "frontend/interpret.h"
#include "frontend/library.h"
#include "frontend/loops/carried.h"
#include "frontend/ops/builtin.h"
#include "frontend/options.h"
#include "frontend/prelude.h"
#include "frontend/writes.h"

typedef struct {
  const char *name;
  bool is_optional, is_variadic, is_keyword_only;
  const Ast *fallback; // a def's default, or NULL
} Formal;

typedef VEC(Formal) Signature;

typedef struct {
  const Ast *node;
  const Value *value;
} Keyword;

typedef struct {
  ValueList positional;
  VEC(Keyword) keywords;
} Arguments;

static const char *const synonyms[][6] = {
    {"dim", "axis", "dims", "axes", "dimension"},
    {"keepdim", "keepdims"},
    {"shape", "size", "sizes"},
    {"split_size", "split_size_or_sections"},
};

static Signature *parse_signature(Library *library, const char *text) {
  Signature *signature = NEW(library->arena, Signature);
  bool is_keyword_only = false;
  for (size_t length; *text; text += length + (text[length] == ' ')) {
    length = strcspn(text, " ");
    Formal formal = {NULL, text[length - 1] == '?', text[0] == '*', is_keyword_only, NULL};
    int name_length = (int)length - formal.is_optional - formal.is_variadic;
    formal.name = arena_printf(library->arena, "%.*s", name_length, text + formal.is_variadic);
    if (name_length) PUSH(library->arena, signature, formal);
    is_keyword_only |= formal.is_variadic;
  }
  return signature;
}

static const Signature *signature_of(Library *library, Function function) {
  const void *key = function.def ? (const void *)function.def : function.builtin;
  Signature *signature = map_get(&library->signatures, key);
  if (signature) return signature;
  if (function.def) {
    signature = NEW(library->arena, Signature);
    bool is_keyword_only = false;
    EACH(parameter, function.def->items) {
      bool is_variadic = (*parameter)->kind == AST_SPREAD;
      Formal formal = {(*parameter)->text, (*parameter)->first || is_variadic, is_variadic, is_keyword_only,
                       (*parameter)->first};
      if (formal.name) PUSH(library->arena, signature, formal);
      is_keyword_only |= is_variadic;
    }
  } else {
    signature = parse_signature(library, function.builtin->signature);
  }
  map_put(&library->signatures, key, signature);
  return signature;
}

static int position_of(const Signature *signature, const char *name) {
  for (int i = 0; i < signature->count; i++)
    if (strcmp(signature->items[i].name, name) == 0) return i;
  return -1;
}

static int find_formal(const Signature *signature, const char *name) {
  int position = position_of(signature, name);
  for (int group = 0; position < 0 && group < COUNT_OF(synonyms); group++) {
    bool is_member = false;
    for (const char *const *word = synonyms[group]; *word; word++) is_member |= strcmp(*word, name) == 0;
    for (const char *const *word = synonyms[group]; is_member && position < 0 && *word; word++)
      position = position_of(signature, *word);
  }
  return position;
}

static void match_positional(Context *c, Function function, const Signature *signature, ValueList given,
                             const Value **slots) {
  int used = 0;
  for (; used < signature->count && !signature->items[used].is_keyword_only && used < given.count; used++) {
    int rest = given.count - used;
    if (signature->items[used].is_variadic && (rest > 1 || function.def)) {
      slots[used] = tuple_value(c, (ValueList){given.items + used, rest, rest});
      return;
    }
    slots[used] = given.items[used];
  }
  if (used < given.count)
    fail(c, "'%s' takes at most %d positional argument%s, not %d", function.name, used, used == 1 ? "" : "s",
         given.count);
}

static void match_keyword(Context *c, Function function, const Signature *signature, Keyword keyword,
                          const Value **slots, Options *options) {
  const char *name = keyword.node->text;
  int position = find_formal(signature, name);
  if (position >= 0 && function.def && signature->items[position].is_variadic) position = -1;
  bool is_pytorchs = !function.def || function.def->location.source == c->library->prelude;
  if (position < 0 && is_pytorchs && take_option(c, options, name, keyword.value)) return;
  if (position >= 0 && !slots[position]) {
    slots[position] = keyword.value;
    return;
  }
  c->at = keyword.node->location;
  if (position >= 0) fail(c, "'%s' is given '%s' twice", function.name, name);
  Suggestion suggestion = {.typed = name};
  EACH(formal, *signature) suggestion_consider(&suggestion, formal->name);
  fail(c, "'%s' has no parameter '%s'%s", function.name, name, suggestion_text(c->arena, &suggestion));
}

// One value per parameter, or NULL where an optional one is left out.
static const Value **match_arguments(Context *c, Function function, const Arguments *arguments, Options *options) {
  const Signature *signature = signature_of(c->library, function);
  spend(c, signature->count * (1 + arguments->keywords.count / 8));
  const Value **slots = NEW_ARRAY(c->arena, const Value *, signature->count);
  match_positional(c, function, signature, arguments->positional, slots);
  EACH(keyword, arguments->keywords) match_keyword(c, function, signature, *keyword, slots, options);
  for (int i = 0; i < signature->count; i++) {
    const Formal *formal = &signature->items[i];
    if (!slots[i] && !formal->is_optional) fail(c, "'%s' needs the argument '%s'", function.name, formal->name);
    if (function.def && formal->is_variadic && !slots[i]) slots[i] = tuple_value(c, (ValueList){0});
    if (function.builtin && formal->is_optional && is_none(slots[i])) slots[i] = NULL;
  }
  return slots;
}

static const Value *inline_def(Context *c, const Ast *def, const Value **arguments) {
  for (const Frame *frame = c->frame; frame->function; frame = frame->caller)
    if (frame->function == def) fail(c, "'%s' calls itself; a def is inlined, so it may not recurse", def->text);
  if (c->frame->depth == MAX_INLINE_DEPTH) fail(c, "defs call each other more than %d deep", MAX_INLINE_DEPTH);
  spend(c, 4);
  const Signature *signature = signature_of(c->library, (Function){.def = def});
  for (int i = 0; i < signature->count && def->location.source != c->library->prelude; i++)
    if (arguments[i]) arguments[i] = under_new_name(c, arguments[i], false);
  Frame frame = {c->frame, def, c->at, c->frame->depth + 1, .variables = {.arena = c->arena}};
  c->frame = &frame;
  for (int i = 0; i < signature->count; i++)
    if (!arguments[i]) arguments[i] = interpret(c, signature->items[i].fallback);
  for (int i = 0; i < signature->count; i++) set_variable(c, signature->items[i].name, arguments[i]);
  run_block(c, def->third);
  c->frame = frame.caller;
  c->at = frame.call_site;
  return frame.returned ? frame.returned : value_new(c, (Value){.kind = VALUE_NONE});
}

static void add_argument(Context *c, Arguments *arguments, const Ast *node) {
  if (node->kind == AST_KEYWORD) {
    PUSH(c->arena, &arguments->keywords, (Keyword){node, interpret(c, node->first)});
    return;
  }
  c->at = node->location;
  if (arguments->keywords.count) fail(c, "a positional argument cannot follow a keyword argument");
  if (node->kind == AST_SPREAD) {
    ValueList spread = as_sequence(c, interpret(c, node->first), "what follows '*'");
    EACH(item, spread) append_value(c, &arguments->positional, *item);
  } else {
    append_value(c, &arguments->positional, interpret(c, node));
  }
}

static const Value *update_first_argument(Context *c, Function function, const Value *target, const Value *result) {
  if (!target->alias) fail_kind(c, target, arena_printf(c->arena, "what '%s' updates", function.name), "a tensor");
  if (result != target) overwrite(c, target, as_tensor(c, snapshot(c, result), "the result"));
  return target;
}

// What a gradient rule takes after the result: the arguments that it names, as they are before the call.
static const Value **rule_arguments(Context *c, const Ast *rule, const Signature *signature, const Value **slots) {
  const Value **given = NEW_ARRAY(c->arena, const Value *, rule->items.count);
  for (int i = 1; i < rule->items.count; i++) {
    int position = position_of(signature, rule->items.items[i]->text);
    given[i] = position < 0 ? NULL : snapshot(c, slots[position]);
  }
  return given;
}

const Value *interpret_call(Context *c, const Ast *call, int wanted_pieces) {
  const Value *joined = join_appended(c, call);
  if (joined) return joined;
  Arguments arguments = {0};
  Namespace module = module_of_call(c, call);
  bool is_method = call->first && !module;
  if (is_method) append_value(c, &arguments.positional, interpret(c, call->first));
  c->at = call->location;
  Function function = find_function(c, call, module);
  EACH(argument, call->items) add_argument(c, &arguments, *argument);
  c->at = call->location;
  const Ast *outer_numpy_call = c->numpy_call;
  if (module == MODULE_NUMPY && !is_in_prelude(c)) c->numpy_call = call;
  Options options = {0};
  const Value **slots = match_arguments(c, function, &arguments, &options);
  const Ast *rule = gradient_rule(c, function);
  const Value **given = rule ? rule_arguments(c, rule, signature_of(c->library, function), slots) : NULL;
  const Value *target = function.is_in_place ? slots[0] : NULL;
  const Value *result =
      function.def ? inline_def(c, function.def, slots)
                   : run_builtin(c, function.builtin, (Call){function.name, 0, is_method, slots, wanted_pieces},
                                 signature_of(c->library, function)->count);
  if (rule) {
    given[0] = snapshot(c, result);
    result = with_surrogate(c, result, inline_def(c, rule, given), slots[0]);
  }
  c->numpy_call = outer_numpy_call;
  if (target) result = update_first_argument(c, function, target, result);
  return apply_options(c, &options, function.name, result);
}

const Value *call_prelude(Context *c, const char *name, int count, const Value **arguments) {
  Function function = {.name = name, .def = prelude_def(c->library, intern(&c->library->names, name))};
  assert(function.def);
  Arguments given = {.positional = {arguments, count, count}};
  return inline_def(c, function.def, match_arguments(c, function, &given, &(Options){0}));
}

const Value *apply_operator(Context *c, const char *name, const Value *a, const Value *b) {
  const Builtin *builtin = map_get(&c->library->builtins, name);
  bool has_sequence = a->kind == VALUE_SEQUENCE || (b && b->kind == VALUE_SEQUENCE);
  if (has_sequence && !name[1] && strchr("+-*", name[0])) return sequence_arithmetic(c, builtin->variant, a, b);
  return run_builtin(c, builtin, (Call){name, .args = (const Value *[]){a, b}}, 2);
}
