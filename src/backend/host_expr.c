// Prints host expressions as C++.
#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "backend/host_scope.h"
#include "backend/launcher.h"
#include "ir/expr_print.h"

// An operand gets a local when its text is longer than this, if it is used again or only once.
enum { LONGEST_SHARED = 24, LONGEST_OPERAND = 64 };
enum { UNFOLDED_LEVELS = 3 };

// C++'s, from the loosest, with `!` beside `==` as compilers warn where those mix.
typedef enum { LEVEL_ANY, LEVEL_COMPARE, LEVEL_SUM, LEVEL_PRODUCT, LEVEL_UNARY, LEVEL_ATOM } Level;

typedef struct {
  const char *text;
  Level level;
} Code;

// An infix operator, or a function for integers and one for floats.
static const struct {
  const char *symbol;
  Level level;
  const char *on_integers, *on_floats;
} operations[OP_COUNT] = {
    [OP_ADD] = {"+", LEVEL_SUM, NULL, NULL},
    [OP_SUB] = {"-", LEVEL_SUM, NULL, NULL},
    [OP_MUL] = {"*", LEVEL_PRODUCT, NULL, NULL},
    [OP_DIV] = {"/", LEVEL_PRODUCT, NULL, NULL},
    [OP_FAST_DIV] = {"/", LEVEL_PRODUCT, NULL, NULL},
    [OP_PLAIN_DIV] = {"/", LEVEL_PRODUCT, NULL, NULL},
    [OP_PLAIN_MOD] = {"%", LEVEL_PRODUCT, NULL, NULL},
    [OP_FLOOR_DIV] = {"/", LEVEL_PRODUCT, NULL, "real_floor_divide"},
    [OP_MOD] = {"%", LEVEL_PRODUCT, NULL, "real_remainder"},
    [OP_LT] = {"<", LEVEL_COMPARE, NULL, NULL},
    [OP_LE] = {"<=", LEVEL_COMPARE, NULL, NULL},
    [OP_EQ] = {"==", LEVEL_COMPARE, NULL, NULL},
    [OP_NE] = {"!=", LEVEL_COMPARE, NULL, NULL},
    [OP_AND] = {.on_integers = "both"},
    [OP_OR] = {.on_integers = "either"},
    [OP_MIN] = {.on_integers = "min", .on_floats = "real_min"},
    [OP_MAX] = {.on_integers = "max", .on_floats = "real_max"},
    [OP_ABS] = {.on_integers = "magnitude", .on_floats = "std::fabs"},
    [OP_SIGN] = {.on_integers = "sign", .on_floats = "real_sign"},
    [OP_FMOD] = {.on_integers = "truncated_remainder", .on_floats = "std::fmod"},
    [OP_FAST_POW] = {.on_floats = "std::pow"},
    [OP_POW] = {.on_integers = "power", .on_floats = "std::pow"},
    [OP_SELECT] = {.on_integers = "where"},
    [OP_BIT_AND] = {.on_integers = "bit_and"},
    [OP_BIT_OR] = {.on_integers = "bit_or"},
    [OP_BIT_XOR] = {.on_integers = "bit_xor"},
    [OP_BIT_NOT] = {.on_integers = "bit_not"},
    [OP_SHIFT_LEFT] = {.on_integers = "shift_left"},
    [OP_SHIFT_RIGHT] = {.on_integers = "shift_right"},
    [OP_PHILOX] = {.on_integers = "philox_word"},
    [OP_QUOTIENT] = {.on_integers = "scaled_quotient"},
    [OP_FAST_EXP2] = {.on_floats = "std::exp2"},
    [OP_RSQRT] = {.on_floats = "inverse_root"},
    [OP_SIGMOID] = {.on_floats = "logistic"},
    [OP_ROUND] = {.on_floats = "std::nearbyint"},
};

static Code spell(Scope *scope, Expr *e);

#define CODE(scope, level, ...) ((Code){arena_printf((scope)->out->arena, __VA_ARGS__), level})

static void remember(Scope *scope, const Expr *e, Code code) {
  map_put(&scope->spellings, e, arena_copy(scope->out->arena, &code, sizeof code));
}

static Code bind(Scope *scope, const Expr *e, const char *hint, Code value) {
  Arena *arena = scope->out->arena;
  const char *wanted = hint ? safe_field_name(arena, hint) : arena_printf(arena, "t%d", ++scope->locals);
  Code local = {take_name(&scope->names, wanted), LEVEL_ATOM};
  text_code(scope->out, "const %s %s = %s;", type_is_float(e->type) ? "double" : "Size", local.text, value.text);
  remember(scope, e, local);
  return local;
}

static bool is_compound(Code code) { return strpbrk(code.text, " (-!"); }

static const char *operand(Scope *scope, Expr *e, Level context) {
  Code code = spell(scope, e);
  const int *uses = map_get(scope->uses, e);
  size_t longest = uses && *uses > 1 ? LONGEST_SHARED : LONGEST_OPERAND;
  if (e->count && is_compound(code) && strlen(code.text) > longest) code = bind(scope, e, NULL, code);
  return code.level < context ? arena_printf(scope->out->arena, "(%s)", code.text) : code.text;
}

// Two literals would be combined by C++'s rules, so the first becomes a `Size`.
static const char *first_operand(Scope *scope, Expr *a, const Expr *b, Level context) {
  if (type_is_float(a->type) || !expr_is_const(a) || !expr_is_const(b)) return operand(scope, a, context);
  return arena_printf(scope->out->arena, "Size(%s)", operand(scope, a, LEVEL_ANY));
}

static Code spell_constant(Scope *scope, const Expr *e) {
  if (e->type == TYPE_BOOL) return (Code){e->integer ? "true" : "false", LEVEL_ATOM};
  if (!type_is_float(e->type)) {
    if (e->integer == INT64_MIN) return (Code){"INT64_MIN", LEVEL_ATOM};
    return CODE(scope, e->integer < 0 ? LEVEL_UNARY : LEVEL_ATOM, "%" PRId64, e->integer);
  }
  if (isnan(e->real)) return (Code){"double(NAN)", LEVEL_ATOM};
  if (isinf(e->real)) return (Code){e->real < 0 ? "-HUGE_VAL" : "HUGE_VAL", LEVEL_UNARY};
  return (Code){expr_string(expr_real(e->pool, TYPE_F64, e->real)), LEVEL_UNARY};
}

static Code spell_variable(Scope *scope, const Var *var) {
  switch (var->kind) {
  case VAR_SIZE: return (Code){scope_argument(scope, ROLE_SIZE, var->name), LEVEL_ATOM};
  case VAR_SCALAR: return (Code){scope_argument(scope, ROLE_SCALAR, var->name), LEVEL_ATOM};
  case VAR_ADDRESS: return (Code){scope_argument(scope, ROLE_TENSOR, var->param->name), LEVEL_ATOM};
  case VAR_STRIDE:
    return CODE(scope, LEVEL_ATOM, "Size(%s[%d])", scope_argument(scope, ROLE_STRIDES, var->param->name),
                var->dimension);
  default: assert(var->kind == VAR_WORKSPACE); return (Code){scope_argument(scope, ROLE_WORKSPACE, NULL), LEVEL_ATOM};
  }
}

// `-term`, where the term is an index with a negative coefficient; otherwise NULL.
static Expr *negated_term(Expr *term) {
  const Expr *first = term->op == OP_MUL ? term->args[0] : term;
  if (term->type != TYPE_INDEX || !expr_is_const(first) || first->integer >= 0 || first->integer == INT64_MIN)
    return NULL;
  Expr *magnitude = expr_index(term->pool, -first->integer);
  if (term == first) return magnitude;
  if (expr_is(first, -1)) return term->count == 2 ? term->args[1] : expr_rebuild(term, term->count - 1, term->args + 1);
  Expr **factors = arena_copy(pool_arena(term->pool), term->args, sizeof(Expr *) * (size_t)term->count);
  factors[0] = magnitude;
  return expr_rebuild(term, term->count, factors);
}

static Code spell_infix(Scope *scope, Expr *e) {
  Level level = operations[e->op].level;
  if ((e->op == OP_LT || e->op == OP_LE) && expr_is_const(e->args[0]) && !expr_is_const(e->args[1])) {
    const char *value = operand(scope, e->args[1], level + 1);
    return CODE(scope, level, "%s %s %s", value, e->op == OP_LT ? ">" : ">=", operand(scope, e->args[0], level + 1));
  }
  Text text = {.arena = scope->out->arena};
  text_printf(&text, "%s", first_operand(scope, e->args[0], e->args[1], level > LEVEL_COMPARE ? level : level + 1));
  for (int i = 1; i < e->count; i++) {
    Expr *subtracted = e->op == OP_ADD ? negated_term(e->args[i]) : NULL;
    const char *next = operand(scope, subtracted ? subtracted : e->args[i], level + 1);
    text_printf(&text, " %s %s", subtracted ? "-" : operations[e->op].symbol, next);
  }
  return (Code){text_string(&text), level};
}

static Code spell_call(Scope *scope, const char *function, Expr *e) {
  bool folds = e->op == OP_MIN || e->op == OP_MAX || e->op == OP_AND || e->op == OP_OR;
  const char *list = operand(scope, e->args[0], LEVEL_ANY);
  for (int i = 1; i < e->count; i++) {
    if (folds && i > 1) list = arena_printf(scope->out->arena, "%s(%s)", function, list);
    list = arena_printf(scope->out->arena, "%s, %s", list, operand(scope, e->args[i], LEVEL_ANY));
  }
  return CODE(scope, LEVEL_ATOM, "%s(%s)", function, list);
}

static const char *integer_type(Type type, bool keeps_sign) {
  static const char *const names[2][9] = {{[1] = "uint8_t", [2] = "uint16_t", [4] = "uint32_t", [8] = "uint64_t"},
                                          {[1] = "int8_t", [2] = "int16_t", [4] = "int32_t", [8] = "int64_t"}};
  return names[keeps_sign && type != TYPE_U8 && type != TYPE_U16 && type != TYPE_U32][type_bytes(type)];
}

static Code spell_conversion(Scope *scope, Expr *e) {
  Type to = e->storage;
  bool from_float = type_is_float(e->args[0]->type);
  bool changes_nothing = from_float ? to == TYPE_F64 : type_is_index(to);
  if (changes_nothing) return (Code){first_operand(scope, e->args[0], e->args[0], LEVEL_UNARY), LEVEL_UNARY};
  const char *a = operand(scope, e->args[0], to == TYPE_BOOL ? LEVEL_SUM : LEVEL_ANY);
  if (!from_float && expr_is_const(e->args[0])) a = arena_printf(scope->out->arena, "Size(%s)", a);
  if (to == TYPE_BOOL) return CODE(scope, LEVEL_ATOM, "Size(%s != 0)", a);
  if (!type_is_float(to) && from_float) return CODE(scope, LEVEL_ATOM, "to_integer<%s>(%s)", integer_type(to, true), a);
  if (!type_is_float(to)) return CODE(scope, LEVEL_ATOM, "wrap<%s>(%s)", integer_type(to, true), a);
  if (to == TYPE_F64 || to == TYPE_F32) return CODE(scope, LEVEL_ATOM, "to_%s(%s)", type_name(to), a);
  return CODE(scope, LEVEL_ATOM, from_float ? "round_to(%s, %s_format)" : "round_to(to_f64(%s), %s_format)", a,
              type_name(to));
}

static Code spell_to_bits(Scope *scope, Expr *e) {
  Type stored = e->storage;
  const char *a = operand(scope, e->args[0], LEVEL_ANY);
  if (stored == TYPE_F64) return CODE(scope, LEVEL_ATOM, "encode_f64(%s)", a);
  if (type_is_float(stored)) return CODE(scope, LEVEL_ATOM, "encode(%s, %s_format)", a, type_name(stored));
  return CODE(scope, LEVEL_ATOM, "wrap<%s>(%s)", integer_type(stored, false), a);
}

static Code spell_from_bits(Scope *scope, Expr *e) {
  Type stored = e->storage;
  const char *a = operand(scope, e->args[0], LEVEL_ANY);
  if (stored == TYPE_F64) return CODE(scope, LEVEL_ATOM, "decode_f64(%s)", a);
  if (type_is_float(stored)) return CODE(scope, LEVEL_ATOM, "decode(%s, %s_format)", a, type_name(stored));
  if (stored == TYPE_BOOL) return CODE(scope, LEVEL_COMPARE, "wrap<uint8_t>(%s) != 0", a);
  return CODE(scope, LEVEL_ATOM, "wrap<%s>(%s)", integer_type(stored, true), a);
}

static Code spell_float_select(Scope *scope, Expr *e) {
  const char *condition = operand(scope, e->args[0], LEVEL_ANY);
  const char *if_true = operand(scope, e->args[1], LEVEL_COMPARE);
  return CODE(scope, LEVEL_ANY, "holds(%s) ? %s : %s", condition, if_true, operand(scope, e->args[2], LEVEL_COMPARE));
}

// Before the result is rounded or wrapped to its type.
static Code spell_operation(Scope *scope, Expr *e) {
  bool on_floats = type_is_float(e->args[e->count - 1]->type);
  if (e->op == OP_NEG) return CODE(scope, LEVEL_UNARY, "-%s", first_operand(scope, e->args[0], e->args[0], LEVEL_ATOM));
  if (e->op == OP_NOT || (e->op == OP_BIT_NOT && e->type == TYPE_BOOL))
    return CODE(scope, LEVEL_COMPARE, "!%s", first_operand(scope, e->args[0], e->args[0], LEVEL_ATOM));
  if (e->op == OP_SELECT && on_floats) return spell_float_select(scope, e);
  if (e->op == OP_TO_BITS) return spell_to_bits(scope, e);
  if (e->op == OP_MUL && expr_is(e->args[0], -1) && e->count == 2 && negated_term(e))
    return CODE(scope, LEVEL_UNARY, "-%s", first_operand(scope, e->args[1], e->args[1], LEVEL_ATOM));
  if (e->op == OP_POW && (e->type == TYPE_I32 || e->type == TYPE_I64)) return spell_call(scope, "wrapping_power", e);
  const char *function = on_floats ? operations[e->op].on_floats : operations[e->op].on_integers;
  if (function) return spell_call(scope, function, e);
  if (operations[e->op].symbol) return spell_infix(scope, e);
  // An integer is finite, and whole already.
  if (!on_floats && (e->op == OP_IS_NAN || e->op == OP_IS_INF)) return (Code){"Size(false)", LEVEL_ATOM};
  if (!on_floats) return (Code){first_operand(scope, e->args[0], e->args[0], LEVEL_ATOM), LEVEL_ATOM};
  return spell_call(scope, arena_printf(scope->out->arena, "std::%s", op_name(e->op)), e);
}

static Code spell_anew(Scope *scope, Expr *e) {
  if (e->op == OP_CONST) return spell_constant(scope, e);
  if (e->op == OP_VAR) return spell_variable(scope, e->var);
  if (e->op == OP_ATOM) return spell(scope, e->args[0]);
  if (e->op == OP_CONVERT) return spell_conversion(scope, e);
  if (e->op == OP_FROM_BITS) return spell_from_bits(scope, e);
  Code code = spell_operation(scope, e);
  bool is_test = e->op >= OP_LT && e->op <= OP_IS_INF && e->op != OP_SELECT;
  if (is_test) return type_is_float(e->args[0]->type) ? CODE(scope, LEVEL_ATOM, "Size(%s)", code.text) : code;
  if (e->type == TYPE_F32) return CODE(scope, LEVEL_ATOM, "to_f32(%s)", code.text);
  if (e->type == TYPE_BOOL && e->op == OP_ADD) return CODE(scope, LEVEL_COMPARE, "%s != 0", code.text);
  if (e->type != TYPE_I32 && e->type != TYPE_I64) return code;
  return CODE(scope, LEVEL_ATOM, "wrap<%s>(%s)", integer_type(e->type, true), code.text);
}

static Code spell(Scope *scope, Expr *e) {
  const Code *known = map_get(&scope->spellings, e);
  if (known) return *known;
  Code code = spell_anew(scope, e);
  remember(scope, e, code);
  return code;
}

const char *host_expr(Scope *scope, Expr *e) { return spell(scope, e).text; }

// Only the outer `levels` are unfolded, as deeper ones may be shared.
static const char *spell_condition(Scope *scope, Expr *e, int levels) {
  Text text = {.arena = scope->out->arena};
  for (int i = 0; i < e->count; i++) {
    Expr *part = e->args[i];
    bool unfolds = levels > 1 && (part->op == OP_AND || part->op == OP_OR);
    const char *code = unfolds ? spell_condition(scope, part, levels - 1) : host_expr(scope, part);
    if (unfolds && part->op != e->op) code = arena_printf(text.arena, "(%s)", code);
    text_join(&text, e->op == OP_AND ? " && " : " || ", code);
  }
  return text_string(&text);
}

const char *host_condition(Scope *scope, Expr *e) {
  return e->op == OP_AND || e->op == OP_OR ? spell_condition(scope, e, UNFOLDED_LEVELS) : host_expr(scope, e);
}

const char *host_local(Scope *scope, Expr *e, const char *hint) {
  Code code = spell(scope, e);
  return e->count && is_compound(code) ? bind(scope, e, hint, code).text : code.text;
}

const char *host_list(Scope *scope, int count, Expr *const *items) {
  Text list = {.arena = scope->out->arena};
  for (int i = 0; i < count; i++) text_join(&list, ", ", operand(scope, items[i], LEVEL_ANY));
  return arena_printf(list.arena, "{%s}", text_string(&list));
}
