// Statements. Control flow runs here and leaves no trace in the graph, except for loops of launch-time length.
#include <string.h>

#include "frontend/aliases.h"
#include "frontend/interpret.h"
#include "frontend/library.h"
#include "frontend/loops/carried.h"
#include "frontend/ops/builtin.h"
#include "frontend/writes.h"

// The first name wins, except that the prelude's names give way to the user's.
static void name_tensor(Context *c, Tensor *tensor, const Ast *name) {
  bool is_weak = name->location.source == c->library->prelude;
  if (tensor->node.name && (is_weak || !map_get(&c->weakly_named, tensor))) return;
  if (strcmp(name->text, "_") == 0) return;
  if (is_weak || tensor->node.name) map_put(&c->weakly_named, tensor, is_weak ? tensor : NULL);
  tensor->node.name = name->text;
}

// Where `*rest` stands among the targets, or -1.
static int find_spread(const Ast *targets) {
  for (int i = 0; i < targets->items.count; i++)
    if (targets->items.items[i]->kind == AST_SPREAD) return i;
  return -1;
}

static int wanted_pieces(const Ast *target) {
  return (target->kind == AST_TUPLE || target->kind == AST_LIST) && find_spread(target) < 0 ? target->items.count : 0;
}

static void unpack(Context *c, const Ast *targets, const Value *value) {
  ValueList items = iterate(c, value, wanted_pieces(targets));
  int count = targets->items.count, spread = find_spread(targets), surplus = items.count - count;
  if (spread < 0 ? surplus != 0 : surplus < -1)
    fail(c, "cannot unpack %d value%s into %d names", items.count, items.count == 1 ? "" : "s", count);
  for (int i = 0; i < count; i++) {
    const Ast *target = targets->items.items[i];
    if (i == spread)
      assign(c, target->first, tuple_value(c, (ValueList){items.items + i, surplus + 1, surplus + 1}));
    else
      assign(c, target, items.items[i > spread ? i + surplus : i]);
  }
}

static void set_elements(Context *c, const Ast *target, const Value *base, const Value *index, const Value *value) {
  c->at = target->location;
  if (base->kind == VALUE_TENSOR)
    overwrite(c, base, with_subscript_set(c, base, index, value));
  else if (base->kind != VALUE_SEQUENCE)
    assign(c, target->first, new_object(c, with_subscript_set(c, base, index, value), false));
  else if (base->is_list)
    replace_items(base, sequence_with_item(c, base, index, value));
  else
    assign(c, target->first, sequence_with_item(c, base, index, value));
}

void assign(Context *c, const Ast *target, const Value *value) {
  descend(c, target);
  if (target->kind == AST_NAME) {
    if (value->kind == VALUE_TENSOR) name_tensor(c, value->tensor, target);
    set_variable(c, target->text, is_in_prelude(c) ? value : under_new_name(c, value, false));
  } else if (target->kind == AST_TUPLE || target->kind == AST_LIST) {
    unpack(c, target, value);
  } else if (target->kind == AST_SUBSCRIPT) {
    const Value *base = interpret(c, target->first);
    set_elements(c, target, base, interpret(c, target->second), value);
  } else {
    fail(c, "only a name, or elements of a tensor or a list, can be assigned to");
  }
  c->nesting--;
}

// Marks each tensor that goes from one bare name to another, as in `b = a` and `a, b = b, a`.
static const Value *with_second_names(Context *c, const Ast *target, const Ast *source, const Value *value) {
  if (target->kind == AST_NAME && (source->kind == AST_NAME || source->kind == AST_ASSIGN))
    return under_new_name(c, value, true);
  int count = target->items.count;
  if (source->kind != AST_TUPLE || !count || source->items.count != count || value->items.count != count) return value;
  ValueList items = {0};
  for (int i = 0; i < count; i++)
    append_value(c, &items,
                 with_second_names(c, target->items.items[i], source->items.items[i], value->items.items[i]));
  return tuple_value(c, items);
}

static const Value *run_assignment(Context *c, const Ast *statement) {
  const Ast *source = statement->second;
  descend(c, source);
  const Value *value = source->kind == AST_ASSIGN ? run_assignment(c, source)
                       : source->kind == AST_CALL ? interpret_call(c, source, wanted_pieces(statement->first))
                                                  : interpret(c, source);
  c->nesting--;
  assign(c, statement->first, is_in_prelude(c) ? value : with_second_names(c, statement->first, source, value));
  return value;
}

// `a += e` changes a tensor or a list, and rebinds anything else.
static void run_augmented(Context *c, const Ast *statement) {
  const Ast *target = statement->first;
  bool is_item = target->kind == AST_SUBSCRIPT;
  const Value *base = interpret(c, is_item ? target->first : target),
              *index = is_item ? interpret(c, target->second) : NULL;
  c->at = target->location;
  const Value *old = is_item ? subscript(c, base, index) : base, *operand = interpret(c, statement->second);
  c->at = statement->location;
  const Value *result = apply_operator(c, statement->text, old, operand);
  if (is_item && base->kind == VALUE_TENSOR) {
    set_elements(c, target, base, index, result);
  } else if (old->kind == VALUE_TENSOR) {
    if (target->kind == AST_NAME) name_tensor(c, result->tensor, target);
    overwrite(c, old, snapshot(c, result));
  } else if (old->kind == VALUE_SEQUENCE && old->is_list) {
    replace_items(old, result);
  } else if (is_item) {
    set_elements(c, target, base, index, result);
  } else {
    assign(c, target, result);
  }
}

static bool holds(Context *c, const Ast *condition) {
  Expr *truth = as_condition(c, interpret(c, condition), "the condition of an 'if'");
  if (!expr_is_const(truth))
    fail(c, "an 'if' runs at compile time, but %s is known only at launch; use where(condition, a, b), or a const",
         extent_text(c, truth));
  return truth->integer;
}

static void run_if(Context *c, const Ast *statement) {
  EACH(branch, statement->items) {
    if ((*branch)->first && !holds(c, (*branch)->first)) continue;
    run_block(c, (*branch)->second);
    return;
  }
}

static void run_for(Context *c, const Ast *statement) {
  const Iterable *iterable = interpret_iterable(c, statement->second);
  Expr *count = launch_time_count(c, iterable);
  if (count) {
    run_counted_loop(c, statement, iterable, count);
    return;
  }
  count = sequence_length(c, statement, iterable);
  if (count && try_counted_loop(c, statement, iterable, count)) return;
  const Value *source = unrolled_items(c, iterable);
  ValueList items = iterate(c, source, 0);
  for (int i = 0; i < items.count && !c->frame->returned; i++) {
    assign(c, statement->first, items.items[i]);
    run_block(c, statement->third);
    if (source->is_list) items = source->items; // the body may have changed it
  }
}

static void run_return(Context *c, const Ast *statement) {
  if (!c->frame->function) fail(c, "a fusion does not return; assign to its outputs");
  c->frame->returned = statement->first ? interpret(c, statement->first) : value_new(c, (Value){.kind = VALUE_NONE});
}

static void run_discarded(Context *c, const Ast *expression) {
  int updates = c->time;
  if (expression->kind == AST_CALL && (is_none(interpret(c, expression)) || c->time > updates || is_in_prelude(c)))
    return;
  if (expression->kind == AST_NAME && (!strcmp(expression->text, "break") || !strcmp(expression->text, "continue")))
    fail(c, "there is no '%s'; put the rest of the loop under an 'if'", expression->text);
  if (expression->kind == AST_UNARY)
    fail(c, "this result is not used; to continue an expression on the next line, put it in parentheses");
  fail(c, "this result is not used; assign it to a name, or call a method that ends in '_'");
}

static void run_statement(Context *c, const Ast *statement) {
  descend(c, statement);
  switch (statement->kind) {
  case AST_ASSIGN: run_assignment(c, statement); break;
  case AST_AUGMENT: run_augmented(c, statement); break;
  case AST_IF: run_if(c, statement); break;
  case AST_FOR: run_for(c, statement); break;
  case AST_RETURN: run_return(c, statement); break;
  case AST_DISCARDED: run_discarded(c, statement->first); break;
  default: break;
  }
  c->nesting--;
}

void run_block(Context *c, const Ast *block) {
  for (int i = 0; i < block->items.count && !c->frame->returned; i++) run_statement(c, block->items.items[i]);
}
