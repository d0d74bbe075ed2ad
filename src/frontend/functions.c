// What the name in a call means, given the prefix before it.
#include <string.h>

#include "frontend/interpret.h"
#include "frontend/library.h"
#include "frontend/ops/builtin.h"

// NumPy's functions that take the same arguments as PyTorch's, to the same effect. numpy.fus has the others.
static const char same_in_numpy[] =
    " abs add arange atan2 broadcast_to ceil clip cos exp exp2 expm1 floor floor_divide fmod full full_like isfinite"
    " isinf isnan log log1p log2 matmul maximum minimum ones ones_like positive pow remainder reshape roll round sin"
    " sqrt square stack tan tanh tril triu trunc where zeros zeros_like ";

// The functions that also have a form in place, with `_` after the name.
static const char with_in_place_form[] =
    " abs add addcdiv addcmul atan2 ceil clamp clamp_max clamp_min clip cos cumsum detach div eq erf exp exp2 expm1"
    " floor floor_divide fmod ge gt index_add index_copy le leaky_relu lerp log log1p log2 lt masked_fill mul ne neg"
    " pow reciprocal relu remainder round rsqrt sigmoid sign sin sqrt square sub tan tanh tril triu trunc ";

// The prelude's functions that are also methods of PyTorch's tensors.
static const char prelude_methods[] = " addcdiv addcmul copy_ fill_ lerp log_softmax relu softmax zero_ ";

// Names that this module gives to another function than the language has.
static const struct {
  Namespace module;
  const char *name, *advice;
} false_friends[] = {
    {MODULE_FUNCTIONAL, "unfold",
     "'F.unfold' is not 'Tensor.unfold'; take the patches with x.unfold(2, ...).unfold(3, ...)"},
    {MODULE_TORCH, "range", "'torch.range' includes its end; use 'arange'"},
    {MODULE_MATH, "remainder", "'math.remainder' rounds its quotient to nearest; write a - b * round(a / b)"},
};

// What PyTorch has, and the language lacks.
static const struct {
  const char *names, *advice;
} missing[] = {
    {" sort argsort msort median kthvalue ", "; topk(x, k) gives the k largest in order, with their positions"},
    {" scatter scatter_ scatter_add scatter_add_ index_put index_put_ ", "; use x[indices] = values, or 'index_add'"},
    {" squeeze_ unsqueeze_ transpose_ t_ ", "; a tensor keeps its shape, so assign a view to a name"},
};

static bool is_listed(Context *c, const char *list, const char *name) {
  return strstr(list, arena_printf(c->arena, " %s ", name));
}

bool is_function_name(const Context *c, const char *name) {
  const Library *library = c->library;
  return map_get(&library->defs, name) || map_get(&library->prelude_defs, name) || map_get(&library->builtins, name);
}

static _Noreturn void fail_unknown_function(Context *c, const char *name) {
  Library *library = c->library;
  if (map_get(&library->fusions_by_name, name))
    fail(c, "'%s' is a fusion, which cannot be called; make it a def", name);
  for (int i = 0; i < COUNT_OF(missing); i++)
    if (is_listed(c, missing[i].names, name)) fail(c, "there is no '%s'%s", name, missing[i].advice);
  Suggestion suggestion = {.typed = name};
  EACH(def, library->def_list) suggestion_consider(&suggestion, (*def)->text);
  EACH(builtin, library->builtin_names) suggestion_consider(&suggestion, *builtin);
  fail(c, "unknown function '%s'%s", name, suggestion_text(c->arena, &suggestion));
}

// `F` is also a common name for a size. `F.silu(x)` then still means `silu(x)`, since `silu(F, x)` would mean nothing.
Namespace module_of_call(Context *c, const Ast *call) {
  if (!call->first) return NO_MODULE;
  Namespace module = module_of(c, call->first);
  if (module || call->first->kind != AST_NAME || strcmp(call->first->text, "F") != 0 || !call->items.count)
    return module;
  bool is_functional = map_get(&c->library->prelude_defs, call->text) || is_listed(c, " pad unfold ", call->text);
  return is_functional && is_integer(look_up(c, call->first)) ? MODULE_FUNCTIONAL : NO_MODULE;
}

static Function built_in(Context *c, const char *name, const char *shown_as) {
  name = intern(&c->library->names, name);
  return (Function){.name = shown_as,
                    .def = map_get(&c->library->prelude_defs, name),
                    .builtin = map_get(&c->library->builtins, name)};
}

static bool exists(Function function) { return function.def || function.builtin; }

// Where a module's function differs from PyTorch's, the prelude has it under a private name.
static Function find_in_module(Context *c, const char *name, Namespace module) {
  for (int i = 0; i < COUNT_OF(false_friends); i++)
    if (false_friends[i].module == module && strcmp(false_friends[i].name, name) == 0)
      fail(c, "%s", false_friends[i].advice);
  if (module != MODULE_NUMPY && module != MODULE_MATH) return (Function){0};
  Function own = built_in(c, arena_printf(c->arena, "_%s_%s", module == MODULE_MATH ? "math" : "numpy", name), name);
  if (!exists(own) && module == MODULE_NUMPY && !is_listed(c, same_in_numpy, name))
    fail(c, "NumPy's '%s' is not available; write this with PyTorch's functions", name);
  return own;
}

// The user's defs hide the others, except from the prelude and after a prefix. Names with `_` are the prelude's own.
Function find_function(Context *c, const Ast *call, Namespace module) {
  const char *name = call->text;
  Function function = module ? find_in_module(c, name, module) : (Function){0};
  if (!exists(function) && (name[0] != '_' || is_in_prelude(c))) function = built_in(c, name, name);
  const Ast *own = module || is_in_prelude(c) ? NULL : map_get(&c->library->defs, name);
  if (own && call->first && (function.builtin || is_listed(c, prelude_methods, name)))
    fail(c, "'%s' is both a def and a method of tensors; write %s(x, ...) for the def, or torch.%s(x, ...)", name, name,
         name);
  if (own) return (Function){.name = name, .def = own};
  if (exists(function)) return function;

  int length = (int)strlen(name);
  const char *stem = arena_printf(c->arena, "%.*s", length - 1, name);
  if (name[length - 1] != '_' || !is_listed(c, with_in_place_form, stem)) fail_unknown_function(c, name);
  function = built_in(c, stem, name);
  function.is_in_place = true;
  return function;
}
