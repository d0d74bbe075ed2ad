#include "passes/index/tables.h"

#include <math.h>
#include <string.h>

#include "ir/evaluate.h"

enum { FEWEST_CHOICES = 7, LARGEST_TABLE = 4096 };

typedef struct {
  Expr *subject;
  int count;
  int64_t low, high; // of the constants that it is compared with
} Choices;

static bool is_choice_of_constants(Choices *found, const Expr *e) {
  if (e->op != OP_SELECT) return expr_is_const(e) && (!type_is_float(e->type) || isfinite(e->real));
  const Expr *test = e->args[0];
  if (test->op < OP_LT || test->op > OP_NE) return false;
  int side = expr_is_const(test->args[0]);
  Expr *subject = test->args[side], *bound = test->args[1 - side];
  if (!expr_is_const(bound) || type_is_float(bound->type) || bound->type == TYPE_BOOL) return false;
  if (bound->integer < -LARGEST_TABLE || bound->integer > LARGEST_TABLE || found->count == LARGEST_TABLE) return false;
  if (!found->count++) *found = (Choices){subject, 1, bound->integer, bound->integer};
  if (bound->integer < found->low) found->low = bound->integer;
  if (bound->integer > found->high) found->high = bound->integer;
  return subject == found->subject && is_choice_of_constants(found, e->args[1]) &&
         is_choice_of_constants(found, e->args[2]);
}

static Expr *chosen_at(Expr *e, int64_t value) {
  while (e->op == OP_SELECT) {
    Expr *sides[] = {e->args[0]->args[0], e->args[0]->args[1]};
    int side = expr_is_const(sides[0]);
    sides[side] = expr_integer(e->pool, sides[side]->type, value);
    e = e->args[fold_constants(expr_rebuild(e->args[0], 2, sides))->integer ? 1 : 2];
  }
  return e;
}

static Array *table_of(KernelBuilder *builder, Type type, int count, Expr **constants) {
  EACH(known, builder->tables) {
    if ((*known)->extents[0] == count && !memcmp((*known)->constants, constants, sizeof(Expr *) * (size_t)count))
      return *known;
  }
  Array *table = NEW(builder->arena, Array);
  *table = (Array){.node = {pool_next_id(builder->pool), "table"},
                   .kind = ARRAY_VALUES,
                   .type = type,
                   .rank = 1,
                   .extents = {count},
                   .constants = constants};
  PUSH(builder->arena, &builder->tables, table);
  return table;
}

Expr *as_table_read(KernelBuilder *builder, Expr *choice) {
  Choices found = {0};
  if (choice->op != OP_SELECT || choice->type == TYPE_INDEX || !is_choice_of_constants(&found, choice) ||
      found.count < FEWEST_CHOICES)
    return NULL;
  // Past either end of the table, its value stays the same.
  int64_t low = found.low - (chosen_at(choice, found.low - 1) != chosen_at(choice, found.low));
  int64_t high = found.high + (chosen_at(choice, found.high + 1) != chosen_at(choice, found.high));
  int count = (int)(high - low + 1);
  Expr **constants = NEW_ARRAY(builder->arena, Expr *, count);
  for (int i = 0; i < count; i++) constants[i] = chosen_at(choice, low + i);
  Expr *place = expr_with_int(OP_MIN, expr_with_int(OP_MAX, found.subject, low), high);
  if (low) place = expr_with_int(OP_ADD, place, -low);
  return expr_element(builder->pool, table_of(builder, choice->type, count, constants), 1, &place);
}
