#include "ir/expr_print.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/graph.h"
#include "support/text.h"

// Python's, from the loosest.
typedef enum {
  LEVEL_ANY,
  LEVEL_OR,
  LEVEL_AND,
  LEVEL_NOT,
  LEVEL_COMPARE,
  LEVEL_BIT_OR,
  LEVEL_BIT_XOR,
  LEVEL_BIT_AND,
  LEVEL_SHIFT,
  LEVEL_SUM,
  LEVEL_PRODUCT,
  LEVEL_UNARY,
  LEVEL_POWER,
  LEVEL_ATOM,
} Level;

static const struct {
  const char *symbol;
  Level level;
} operators[OP_COUNT] = {
    [OP_OR] = {"or", LEVEL_OR},
    [OP_AND] = {"and", LEVEL_AND},
    [OP_NOT] = {"not ", LEVEL_NOT},
    [OP_LT] = {"<", LEVEL_COMPARE},
    [OP_LE] = {"<=", LEVEL_COMPARE},
    [OP_EQ] = {"==", LEVEL_COMPARE},
    [OP_NE] = {"!=", LEVEL_COMPARE},
    [OP_BIT_OR] = {"|", LEVEL_BIT_OR},
    [OP_BIT_XOR] = {"^", LEVEL_BIT_XOR},
    [OP_BIT_AND] = {"&", LEVEL_BIT_AND},
    [OP_SHIFT_LEFT] = {"<<", LEVEL_SHIFT},
    [OP_SHIFT_RIGHT] = {">>", LEVEL_SHIFT},
    [OP_ADD] = {"+", LEVEL_SUM},
    [OP_SUB] = {"-", LEVEL_SUM},
    [OP_MUL] = {"*", LEVEL_PRODUCT},
    [OP_DIV] = {"/", LEVEL_PRODUCT},
    [OP_FAST_DIV] = {"/", LEVEL_PRODUCT},
    [OP_FLOOR_DIV] = {"//", LEVEL_PRODUCT},
    [OP_PLAIN_DIV] = {"//", LEVEL_PRODUCT},
    [OP_MOD] = {"%", LEVEL_PRODUCT},
    [OP_PLAIN_MOD] = {"%", LEVEL_PRODUCT},
    [OP_NEG] = {"-", LEVEL_UNARY},
    [OP_BIT_NOT] = {"~", LEVEL_UNARY},
    [OP_FAST_POW] = {"**", LEVEL_POWER},
    [OP_POW] = {"**", LEVEL_POWER},
};

typedef struct {
  Text text;
  const Map *names;
} Printer;

static void print(Printer *p, const Expr *e, Level context);

static void put(Printer *p, const char *string) { text_printf(&p->text, "%s", string); }

// The shortest digits that read back as the same value.
static void print_real(Printer *p, const Expr *e) {
  if (!isfinite(e->real)) {
    put(p, isnan(e->real) ? "nan" : e->real < 0 ? "-inf" : "inf");
    return;
  }
  if (e->real == trunc(e->real) && fabs(e->real) < 1e16) {
    text_printf(&p->text, "%.1f", e->real);
    return;
  }
  char digits[32];
  for (int precision = 1; precision <= 17; precision++) {
    snprintf(digits, sizeof digits, "%.*g", precision, e->real);
    double parsed = strtod(digits, NULL);
    if ((e->type == TYPE_F32 ? (float)parsed : parsed) == e->real) break;
  }
  put(p, digits);
  if (!strpbrk(digits, ".e")) put(p, ".0");
}

static void print_constant(Printer *p, const Expr *e) {
  if (type_is_float(e->type))
    print_real(p, e);
  else if (e->type == TYPE_BOOL)
    put(p, e->integer ? "True" : "False");
  else
    text_printf(&p->text, "%" PRId64, e->integer);
}

static void print_variable(Printer *p, const Var *var) {
  if (var->kind == VAR_STRIDE && var->param)
    text_printf(&p->text, "%s.stride(%d)", var->param->name, var->dimension);
  else if (var->kind == VAR_ADDRESS && var->param)
    put(p, var->param->name);
  else if (var->name)
    put(p, var->name);
  else
    text_printf(&p->text, "v%d", var->id);
}

static void print_list(Printer *p, const Expr *e) {
  for (int i = 0; i < e->count; i++) {
    if (i) put(p, ", ");
    print(p, e->args[i], LEVEL_ANY);
  }
}

static void print_node(Printer *p, const Expr *e) {
  bool is_indexed = e->op == OP_READ || e->op == OP_LOAD || e->op == OP_ELEMENT;
  const char *name = map_get(p->names, e->node);
  if (!is_indexed) text_printf(&p->text, "%s_", op_name(e->op));
  if (name || e->node->name)
    put(p, name ? name : e->node->name);
  else
    text_printf(&p->text, "t%d", e->node->id);
  if (e->field) text_printf(&p->text, ".%d", e->field);
  put(p, is_indexed ? "[" : "(");
  print_list(p, e);
  put(p, is_indexed ? "]" : ")");
}

static void print_call(Printer *p, const Expr *e) {
  text_printf(&p->text, "%s(", op_name(e->op));
  print_list(p, e);
  if (e->op >= OP_CONVERT && e->op <= OP_FROM_BITS)
    text_printf(&p->text, ", %s", type_name(e->storage == TYPE_INDEX ? TYPE_I64 : e->storage));
  put(p, ")");
}

static bool is_subtracted(const Printer *p, const Expr *term) {
  const Expr *first = term->op == OP_MUL && !map_get(p->names, term) ? term->args[0] : term;
  return type_is_index(term->type) && expr_is_const(first) && first->integer < 0 && first->integer != INT64_MIN;
}

// A term with a negative coefficient, without the sign.
static void print_magnitude(Printer *p, const Expr *term, Level context) {
  int64_t magnitude = -(expr_is_const(term) ? term : term->args[0])->integer;
  bool shows_magnitude = magnitude != 1 || term->count < 2;
  if (shows_magnitude) text_printf(&p->text, "%" PRId64, magnitude);
  for (int i = 1; i < term->count; i++) {
    if (shows_magnitude || i > 1) put(p, " * ");
    print(p, term->args[i], shows_magnitude || i > 1 ? LEVEL_UNARY : context);
  }
}

// An added term goes first where there is one, which saves a sign.
static void print_index_sum(Printer *p, const Expr *e) {
  int first = 0;
  while (first < e->count && is_subtracted(p, e->args[first])) first++;
  if (first == e->count) first = 0;
  print(p, e->args[first], LEVEL_SUM);
  for (int i = 0; i < e->count; i++) {
    if (i == first) continue;
    bool subtracts = is_subtracted(p, e->args[i]);
    put(p, subtracts ? " - " : " + ");
    if (subtracts)
      print_magnitude(p, e->args[i], LEVEL_PRODUCT);
    else
      print(p, e->args[i], LEVEL_PRODUCT);
  }
}

static void print_operator(Printer *p, const Expr *e) {
  const char *symbol = operators[e->op].symbol;
  Level level = operators[e->op].level;
  if (level == LEVEL_NOT || level == LEVEL_UNARY) {
    put(p, symbol);
    print(p, e->args[0], level);
  } else if (e->op == OP_ADD && type_is_index(e->type)) {
    print_index_sum(p, e);
  } else if (e->op == OP_MUL && is_subtracted(p, e)) {
    put(p, "-");
    print_magnitude(p, e, LEVEL_UNARY);
  } else if ((e->op == OP_LT || e->op == OP_LE) && expr_is_const(e->args[0])) {
    print(p, e->args[1], level + 1);
    put(p, e->op == OP_LT ? " > " : " >= ");
    print(p, e->args[0], level + 1);
  } else {
    print(p, e->args[0], level == LEVEL_COMPARE || level == LEVEL_POWER ? level + 1 : level);
    for (int i = 1; i < e->count; i++) {
      text_printf(&p->text, " %s ", symbol);
      print(p, e->args[i], level == LEVEL_POWER ? LEVEL_UNARY : level + 1);
    }
  }
}

static Level level_of(const Expr *e) {
  if (expr_is_const(e)) return (type_is_float(e->type) ? signbit(e->real) : e->integer < 0) ? LEVEL_UNARY : LEVEL_ATOM;
  return operators[e->op].symbol ? operators[e->op].level : LEVEL_ATOM;
}

// The language widens a size by itself.
static bool is_implicit_conversion(const Expr *e) {
  return e->op == OP_CONVERT && e->on_host && type_is_index(e->args[0]->type) &&
         (e->storage == TYPE_F64 || e->storage == TYPE_I64 || e->storage == TYPE_INDEX);
}

static void print(Printer *p, const Expr *e, Level context) {
  const char *name = p->text.length || context != LEVEL_ANY ? map_get(p->names, e) : NULL;
  if (name) {
    put(p, name);
    return;
  }
  if (is_implicit_conversion(e) || e->op == OP_ATOM) {
    print(p, e->args[0], context);
    return;
  }
  bool needs_parentheses = level_of(e) < context;
  if (needs_parentheses) put(p, "(");
  if (e->op == OP_CONST)
    print_constant(p, e);
  else if (e->op == OP_VAR)
    print_variable(p, e->var);
  else if (e->op >= OP_READ && e->op <= OP_RESULT)
    print_node(p, e);
  else if (operators[e->op].symbol)
    print_operator(p, e);
  else
    print_call(p, e);
  if (needs_parentheses) put(p, ")");
}

const char *expr_string_with_names(const Expr *e, const Map *names) {
  Printer printer = {.text = {.arena = pool_arena(e->pool)}, .names = names};
  print(&printer, e, LEVEL_ANY);
  return text_string(&printer.text);
}

const char *expr_string(const Expr *e) { return expr_string_with_names(e, &(Map){0}); }
