// What the name in a call means, given the prefix before it.
#include <string.h>

#include "frontend/interpret.h"
#include "frontend/ops/builtin.h"
#include "frontend/prelude.h"
#include "frontend/unavailable.h"

// NumPy's functions that take the same arguments as PyTorch's, to the same effect. numpy.fus has the others.
static const char same_in_numpy[] =
    " abs absolute acos acosh add arange arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh atan atan2"
    " atanh broadcast_to ceil clip copysign cos cosh deg2rad einsum exp exp2 expm1 floor floor_divide fmax fmin fmod"
    " full full_like hstack hypot isfinite isinf isnan log log10 log1p log2 logaddexp logical_and logical_not"
    " logical_or logical_xor matmul maximum minimum multiply negative ones ones_like positive pow rad2deg remainder"
    " reshape roll round sin sinh sqrt square stack subtract swapaxes tan tanh tril triu trunc vstack where zeros"
    " zeros_like ";

// The functions that also have a form in place, with `_` after the name.
static const char with_in_place_form[] =
    " abs absolute acos acosh add addbmm addcdiv addcmul addmm addmv addr arccos arccosh arcsin arcsinh arctan arctan2"
    " arctanh asin asinh atan atan2 atanh baddbmm bitwise_and bitwise_left_shift bitwise_not bitwise_or"
    " bitwise_right_shift bitwise_xor ceil celu clamp clamp_max clamp_min clip copysign cos cosh cumprod cumsum deg2rad"
    " detach digamma div divide elu eq erf erfc erfinv exp exp2 expm1 fix floor floor_divide fmod frac gcd ge greater"
    " greater_equal gt hardtanh heaviside hypot i0 igamma igammac index_add index_copy index_fill index_put"
    " index_reduce lcm ldexp le leaky_relu lerp less less_equal lgamma log log10 log1p log2 logical_and logical_not"
    " logical_or logical_xor logit lt masked_fill masked_scatter mul multiply mvlgamma nan_to_num ne neg negative"
    " nextafter not_equal pow put rad2deg reciprocal relu remainder renorm round rsqrt scatter scatter_add"
    " scatter_reduce selu sgn sigmoid sign sin sinc sinh sqrt square sub subtract tan tanh threshold tril triu"
    " true_divide trunc xlogy ";

// With the built-in functions, these are the methods that a def of the same name must not take over.
static const char prelude_methods[] = " addcdiv addcmul copy_ fill_ lerp log_softmax relu softmax zero_ ";

// Where a module's function is not the one of that name without a prefix, the prelude has it with the prefix.
static const struct {
  const char *prefix;
  bool has_common_names;
} modules[] = {
    [NO_MODULE] = {"", true},
    [MODULE_TORCH] = {"torch.", true},
    [MODULE_FUNCTIONAL] = {"F.", true},
    [MODULE_SPECIAL] = {"special.", true},
    [MODULE_LINALG] = {"linalg.", false},
    [MODULE_MASKED] = {"masked.", false},
    [MODULE_WINDOWS] = {"windows.", false},
    [MODULE_FFT] = {"fft.", false},
    [MODULE_MATH] = {"math.", true},
    [MODULE_NUMPY] = {"np.", false},
};

bool is_function_name(const Context *c, const char *name) {
  const Library *library = c->library;
  return map_get(&library->defs, name) || map_get(&library->prelude_defs, name) || map_get(&library->builtins, name);
}

static void refuse_if_unavailable(Context *c, const char *name) {
  const char *reason = why_unavailable(name);
  if (reason) fail(c, "there is no '%s': %s", name, reason);
}

static _Noreturn void fail_unknown_function(Context *c, const char *name) {
  Library *library = c->library;
  if (map_get(&library->fusions_by_name, name))
    fail(c, "'%s' is a fusion, which cannot be called; make it a def", name);
  refuse_if_unavailable(c, name);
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
  bool is_functional = map_get(&c->library->prelude_defs, call->text) || is_listed(" pad unfold ", call->text);
  return is_functional && is_integer(look_up(c, call->first)) ? MODULE_FUNCTIONAL : NO_MODULE;
}

static Function built_in(Context *c, const char *name, const char *shown_as) {
  name = intern(&c->library->names, name);
  return (Function){
      .name = shown_as, .def = prelude_def(c->library, name), .builtin = map_get(&c->library->builtins, name)};
}

static bool exists(Function function) { return function.def || function.builtin; }

// Nothing, where the name means what it does without the prefix.
static Function find_in_module(Context *c, const char *name, Namespace module) {
  const char *full_name = arena_printf(c->arena, "%s%s", modules[module].prefix, name);
  Function own = built_in(c, full_name, name);
  if (exists(own)) return own;
  refuse_if_unavailable(c, full_name);
  if (module == MODULE_NUMPY && !is_listed(same_in_numpy, name))
    fail(c, "NumPy's '%s' is not available; write this with PyTorch's functions", name);
  if (module != MODULE_NUMPY && !modules[module].has_common_names) fail_unknown_function(c, full_name);
  return own;
}

// The user's defs hide the others, except from the prelude and after a prefix. Names with `_` are the prelude's own.
Function find_function(Context *c, const Ast *call, Namespace module) {
  const char *name = call->text;
  Function function = module ? find_in_module(c, name, module) : (Function){0};
  if (!exists(function) && (name[0] != '_' || is_in_prelude(c))) function = built_in(c, name, name);
  const Ast *own = module || is_in_prelude(c) ? NULL : map_get(&c->library->defs, name);
  if (own && call->first && (function.builtin || is_listed(prelude_methods, name)))
    fail(c, "'%s' is both a def and a method of tensors; write %s(x, ...) for the def, or torch.%s(x, ...)", name, name,
         name);
  if (own) return (Function){.name = name, .def = own};
  if (exists(function)) return function;

  int length = (int)strlen(name);
  const char *stem = arena_printf(c->arena, "%.*s", length - 1, name);
  if (name[length - 1] == '_' && is_listed(with_in_place_form, stem)) function = built_in(c, stem, name);
  if (!exists(function)) fail_unknown_function(c, name);
  function.is_in_place = true;
  return function;
}
