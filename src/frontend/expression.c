// Expressions. Operators are built-in functions, except those that Python does not evaluate eagerly.
#include "frontend/interpret.h"
#include "frontend/ops/builtin.h"
#include "frontend/options.h"

void descend(Context *c, const Ast *node) {
  c->at = node->location;
  spend(c, 1);
  if (++c->nesting > MAX_NESTING)
    fail(c, "operations are nested more than %d deep; split this into several statements", MAX_NESTING);
}

static const Value *interpret_sequence(Context *c, const Ast *node) {
  Value sequence = {.kind = VALUE_SEQUENCE, .items = {0}, .is_list = node->kind == AST_LIST};
  EACH(item, node->items) {
    if ((*item)->kind == AST_SPREAD) {
      ValueList spread = as_sequence(c, interpret(c, (*item)->first), "what follows '*'");
      EACH(part, spread) append_value(c, &sequence.items, *part);
    } else {
      append_value(c, &sequence.items, interpret(c, *item));
    }
  }
  return value_new(c, sequence);
}

static void restore_variables(Context *c, const Ast *target, const Map *saved) {
  if (target->kind == AST_NAME) map_put(&c->frame->variables, target->text, map_get(saved, target->text));
  EACH(item, target->items) restore_variables(c, *item, saved);
}

static void save_variables(Context *c, const Ast *target, Map *saved) {
  if (target->kind == AST_NAME) map_put(saved, target->text, map_get(&c->frame->variables, target->text));
  EACH(item, target->items) save_variables(c, *item, saved);
}

static bool passes_filters(Context *c, const Ast *comprehension) {
  EACH(filter, comprehension->items) {
    Expr *truth = as_condition(c, interpret(c, *filter), "a condition");
    if (!expr_is_const(truth))
      fail(c, "a list is built at compile time, but %s is known only at launch", extent_text(c, truth));
    if (!truth->integer) return false;
  }
  return true;
}

// As in Python, the loop's names do not outlive it.
static const Value *interpret_comprehension(Context *c, const Ast *node) {
  ValueList items = iterate(c, interpret(c, node->second), 0);
  Value list = {.kind = VALUE_SEQUENCE, .items = {0}, .is_list = true};
  Map saved = {.arena = c->arena};
  save_variables(c, node->first, &saved);
  EACH(item, items) {
    assign(c, node->first, *item);
    if (passes_filters(c, node)) append_value(c, &list.items, interpret(c, node->third));
  }
  restore_variables(c, node->first, &saved);
  return value_new(c, list);
}

static const Value *interpret_slice(Context *c, const Ast *node) {
  Value slice = {.kind = VALUE_SLICE, .items = {0}};
  const Ast *parts[] = {node->first, node->second, node->third};
  for (int i = 0; i < COUNT_OF(parts); i++) append_value(c, &slice.items, parts[i] ? interpret(c, parts[i]) : NULL);
  return value_new(c, slice);
}

// What the operand requires matters only where `condition` lets Python reach it: `d != 0 and n % d == 0`.
static const Value *interpret_if_reached(Context *c, const Ast *node, Expr *condition) {
  Expr *outer = c->guard;
  if (!expr_is_const(condition)) c->guard = outer ? both(outer, condition) : condition;
  const Value *value = interpret(c, node);
  c->guard = outer;
  return value;
}

static const Value *choose_number(Context *c, Expr *condition, const Value *a, const Value *b) {
  if (a->kind != VALUE_NUMBER || b->kind != VALUE_NUMBER)
    fail(c,
         "%s is known only at launch, so it can choose only between numbers; for tensors, use where(condition, a, b)",
         extent_text(c, condition));
  Type type = common_type(c, 2, (const Value *[]){a, b});
  Expr *if_true = element_as(c, a, NULL, type);
  return number_value(c, choose(condition, if_true, element_as(c, b, NULL, type)));
}

static const Value *interpret_logic(Context *c, const Ast *node) {
  bool is_and = node->kind == AST_AND;
  const char *what = is_and ? "an operand of 'and'" : "an operand of 'or'";
  const Value *a = interpret(c, node->first);
  c->at = node->location;
  Expr *truth = as_condition(c, a, what);
  if (expr_is(truth, !is_and)) return a;
  const Value *b = interpret_if_reached(c, node->second, is_and ? truth : fold_unary(OP_NOT, truth));
  c->at = node->location;
  if (expr_is_const(truth)) return b;
  if (a->number == truth && as_condition(c, b, what) == b->number)
    return number_value(c, fold_binary(is_and ? OP_AND : OP_OR, truth, b->number));
  return is_and ? choose_number(c, truth, b, a) : choose_number(c, truth, a, b);
}

static const Value *interpret_conditional(Context *c, const Ast *node) {
  Expr *truth = as_condition(c, interpret(c, node->first), "a condition");
  if (expr_is_const(truth)) return interpret(c, truth->integer ? node->second : node->third);
  const Value *a = interpret_if_reached(c, node->second, truth);
  const Value *b = interpret_if_reached(c, node->third, fold_unary(OP_NOT, truth));
  c->at = node->location;
  return choose_number(c, truth, a, b);
}

static const Value *interpret_comparison(Context *c, const Ast *node) {
  const Value *left = interpret(c, node->first);
  Expr *all = expr_bool(c->pool, true);
  EACH(link, node->items) {
    const Value *right = interpret_if_reached(c, (*link)->second, all);
    c->at = (*link)->location;
    c->at.start = node->location.start;
    const Value *result = apply_operator(c, (*link)->text, left, right);
    if (node->items.count == 1) return result;
    if (result->kind == VALUE_TENSOR) fail(c, "comparisons of tensors cannot be chained; write (a < b) & (b < c)");
    all = both(all, result->number);
    if (expr_is(all, false)) break;
    left = right;
  }
  return number_value(c, all);
}

static const Value *interpret_operator(Context *c, const Ast *node) {
  const Value *a = interpret(c, node->first), *b = node->second ? interpret(c, node->second) : NULL;
  c->at = node->location;
  return node->kind == AST_SUBSCRIPT ? subscript(c, a, b) : apply_operator(c, node->text, a, b);
}

static const Value *interpret_attribute(Context *c, const Ast *node) {
  if (module_of(c, node->first)) {
    const Value *option = option_named(c, node->text);
    return option ? option : look_up_in_module(c, node);
  }
  const Value *owner = interpret(c, node->first);
  c->at = node->location;
  const Value *value = attribute(c, owner, node->text);
  if (value) return value;
  if (is_function_name(c, node->text)) fail(c, "'%s' is a function; call it, as in x.%s()", node->text, node->text);
  fail(c, "%s has no attribute '%s'%s", describe(c, owner), node->text, suggest_attribute(c, node->text));
}

static const Value *interpret_node(Context *c, const Ast *node) {
  static const Value none = {.kind = VALUE_NONE}, ellipsis = {.kind = VALUE_ELLIPSIS};
  switch (node->kind) {
  case AST_INTEGER: return integer_value(c, node->integer);
  case AST_REAL: return number_value(c, expr_real(c->pool, TYPE_F64, node->real));
  case AST_BOOLEAN: return boolean_value(c, node->integer);
  case AST_NONE: return &none;
  case AST_ELLIPSIS: return &ellipsis;
  case AST_STRING: return value_new(c, (Value){.kind = VALUE_STRING, .string = node->text});
  case AST_NAME: return look_up(c, node);
  case AST_TUPLE:
  case AST_LIST: return interpret_sequence(c, node);
  case AST_COMPREHENSION: return interpret_comprehension(c, node);
  case AST_SLICE: return interpret_slice(c, node);
  case AST_UNARY:
  case AST_BINARY:
  case AST_SUBSCRIPT: return interpret_operator(c, node);
  case AST_COMPARISON: return interpret_comparison(c, node);
  case AST_AND:
  case AST_OR: return interpret_logic(c, node);
  case AST_NOT:
    return number_value(c, fold_unary(OP_NOT, as_condition(c, interpret(c, node->first), "the operand of 'not'")));
  case AST_CONDITIONAL: return interpret_conditional(c, node);
  case AST_ATTRIBUTE: return interpret_attribute(c, node);
  case AST_CALL: return interpret_call(c, node, 0);
  default: fail(c, "this is not an expression");
  }
}

// Leaves `c->at` on the expression, so that a complaint about its value points there.
const Value *interpret(Context *c, const Ast *expression) {
  descend(c, expression);
  const Value *value = interpret_node(c, expression);
  c->nesting--;
  c->at = expression->location;
  return value;
}
