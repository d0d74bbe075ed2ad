#include "frontend/loops/iterable.h"

#include <string.h>

#include "frontend/aliases.h"
#include "frontend/interpret.h"
#include "frontend/ops/builtin.h"

typedef enum {
  ITEMS_OF_RANGE,
  ITEMS_REVERSED,
  ITEMS_ENUMERATED,
  ITEMS_ZIPPED,
  ITEMS_ROLLED,
  ITEMS_OF_VALUE
} IterableKind;

enum { MOST_PARTS = 6, LONGEST_UNROLLED = 256 };

struct Iterable {
  IterableKind kind;
  const Ast *node;
  const Builtin *builtin; // that `node` calls
  int part_count;
  const Iterable *parts[MOST_PARTS]; // its arguments
  const Value *value;
};

static IterableKind kind_of(Context *c, const Ast *node) {
  static const struct {
    const char *name;
    int fewest, most;
  } calls[] = {{"range", 1, 3}, {"reversed", 1, 1}, {"enumerate", 1, 1}, {"zip", 2, MOST_PARTS}, {"rolled", 1, 1}};
  if (node->kind != AST_CALL || node->first) return ITEMS_OF_VALUE;
  EACH(argument, node->items) {
    if ((*argument)->kind == AST_KEYWORD || (*argument)->kind == AST_SPREAD) return ITEMS_OF_VALUE;
  }
  for (int i = 0; i < COUNT_OF(calls); i++) {
    bool fits = node->items.count >= calls[i].fewest && node->items.count <= calls[i].most;
    if (fits && !strcmp(node->text, calls[i].name) && find_function(c, node, NO_MODULE).builtin) return (IterableKind)i;
  }
  return ITEMS_OF_VALUE;
}

const Iterable *interpret_iterable(Context *c, const Ast *node) {
  Iterable *iterable = NEW(c->arena, Iterable);
  *iterable = (Iterable){.kind = kind_of(c, node), .node = node};
  if (iterable->kind == ITEMS_OF_VALUE) {
    iterable->value = interpret(c, node);
    return iterable;
  }
  descend(c, node);
  iterable->builtin = find_function(c, node, NO_MODULE).builtin;
  EACH(argument, node->items) iterable->parts[iterable->part_count++] = interpret_iterable(c, *argument);
  c->nesting--;
  return iterable;
}

const Value *unrolled_items(Context *c, const Iterable *iterable) {
  const Value *arguments[MOST_PARTS + 1] = {0};
  for (int i = 0; i < iterable->part_count; i++) arguments[i] = unrolled_items(c, iterable->parts[i]);
  c->at = iterable->node->location;
  if (iterable->value) return iterable->value;
  return run_builtin(c, iterable->builtin, (Call){iterable->node->text, .args = arguments}, iterable->part_count);
}

static bool has_integer_bounds(const Iterable *range) {
  for (int i = 0; i < range->part_count; i++)
    if (!range->parts[i]->value || !is_integer(range->parts[i]->value)) return false;
  return true;
}

static Range range_of(Context *c, const Iterable *range) {
  Expr *start = range->part_count > 1 ? range->parts[0]->value->number : expr_index(c->pool, 0);
  Expr *stop = range->parts[range->part_count > 1]->value->number;
  Expr *step = range->part_count > 2 ? range->parts[2]->value->number : expr_index(c->pool, 1);
  c->at = range->node->location;
  require(c, fold_with_int(OP_NE, step, 0), "the step of 'range' cannot be zero");
  Expr *goes_down = is_nonnegative(c, step) ? expr_bool(c->pool, false) : negative(step);
  guess(c, fold_unary(OP_NOT, goes_down));
  if (start == stop) return (Range){start, step, expr_index(c->pool, 0)};
  Expr *length = choose(goes_down, minus(start, stop), minus(stop, start));
  if (!is_nonnegative(c, length)) {
    guess(c, at_least_int(length, 0));
    length = fold_with_int(OP_MAX, length, 0);
  }
  return (Range){start, step, stepped_count(length, choose(goes_down, fold_unary(OP_NEG, step), step))};
}

static Expr *count_of(Context *c, const Iterable *iterable) {
  const Value *value = iterable->value;
  if (value) return value->kind == VALUE_TENSOR && value->tensor->rank ? refreshed(c, value)->tensor->extents[0] : NULL;
  if (iterable->kind == ITEMS_OF_RANGE) return has_integer_bounds(iterable) ? range_of(c, iterable).extent : NULL;
  Expr *count = count_of(c, iterable->parts[0]);
  for (int i = 1; count && i < iterable->part_count; i++) {
    Expr *other = count_of(c, iterable->parts[i]);
    count = !other ? NULL : other == count ? count : least(count, other);
  }
  return count;
}

static bool is_fixed(Context *c, const Iterable *iterable) {
  const Value *value = iterable->value;
  if (iterable->kind == ITEMS_ROLLED) return false;
  if (value)
    return value->kind == VALUE_NUMBER ? is_constant(value)
                                       : !count_of(c, iterable) || expr_is_const(count_of(c, iterable));
  for (int i = 0; i < iterable->part_count; i++)
    if (!is_fixed(c, iterable->parts[i])) return false;
  return true;
}

bool is_rolled(const Iterable *iterable) { return iterable->kind == ITEMS_ROLLED; }

Expr *launch_time_count(Context *c, const Iterable *iterable) {
  return is_fixed(c, iterable) ? NULL : count_of(c, iterable);
}

static bool mentions_any(const Ast *node, const Ast *target) {
  if (!node) return false;
  bool mentions = node->kind == AST_NAME && target->kind == AST_NAME && !strcmp(node->text, target->text);
  if (node->kind == AST_NAME) EACH(item, target->items) mentions = mentions || mentions_any(node, *item);
  EACH(item, node->items) mentions = mentions || mentions_any(*item, target);
  return mentions || mentions_any(node->first, target) || mentions_any(node->second, target) ||
         mentions_any(node->third, target);
}

Expr *sequence_length(Context *c, const Ast *statement, const Iterable *iterable) {
  Expr *count = count_of(c, iterable);
  bool is_long = count && expr_is_const(count) && count->integer > LONGEST_UNROLLED;
  return is_long && mentions_any(statement->third, statement->first) ? count : NULL;
}

const Value *item_at(Context *c, const Iterable *iterable, Expr *position) {
  switch (iterable->kind) {
  case ITEMS_OF_RANGE: {
    Range range = range_of(c, iterable);
    return number_value(c, plus(times(position, range.step), range.start));
  }
  case ITEMS_REVERSED: return item_at(c, iterable->parts[0], minus(offset_by(count_of(c, iterable), -1), position));
  case ITEMS_ROLLED: return item_at(c, iterable->parts[0], position);
  case ITEMS_ENUMERATED:
    return pair_value(c, number_value(c, position), item_at(c, iterable->parts[0], position), false);
  case ITEMS_ZIPPED: {
    ValueList items = {0};
    for (int i = 0; i < iterable->part_count; i++) append_value(c, &items, item_at(c, iterable->parts[i], position));
    return tuple_value(c, items);
  }
  default: return subscript(c, iterable->value, number_value(c, position));
  }
}

ValueList iterated_tensors(Context *c, const Iterable *iterable) {
  ValueList tensors = {0};
  if (iterable->value && iterable->value->kind == VALUE_TENSOR) append_value(c, &tensors, iterable->value);
  for (int i = 0; i < iterable->part_count; i++) {
    ValueList own = iterated_tensors(c, iterable->parts[i]);
    EACH(tensor, own) append_value(c, &tensors, *tensor);
  }
  return tensors;
}
