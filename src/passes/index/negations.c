// For sm_90 and sm_100, ptxas 13.0 compiles `min(min(-a, b), c)` on integers as `min(min(a, b), c)`, and likewise
// `max`. nvcc unrolls, narrows and folds first, so whatever it could turn into a negation is hidden from it, where
// that meets whatever it could turn into a minimum or a maximum.
#include "ir/evaluate.h"
#include "passes/index/lowering.h"
#include "passes/index/range.h"

typedef struct {
  const Kernel *kernel;
  Arena *arena;
  Map negated; // the variables and arrays that may hold a negation, plus a constant if they are indices
  Map offsets; // variable -> the range of its constant term
} Negations;

static bool is_positive(const Expr *e) { return expr_is_const(e) && e->integer > 0; }

static bool has_negative_constant(const Expr *e) {
  for (int i = 0; i < e->count; i++)
    if (expr_is_const(e->args[i]) && e->args[i]->integer < 0) return true;
  return false;
}

static const void *holder_of(const Expr *e) {
  return e->op == OP_VAR ? (const void *)e : e->op == OP_ELEMENT || e->op == OP_RESULT ? e->node : NULL;
}

static bool may_be_negation(const Negations *negations, const Expr *e);

// Indices

// The values that the constant term takes, once loops are unrolled.
static IndexRange offsets_of(const Negations *negations, const Expr *e) {
  if (expr_is_const(e)) return (IndexRange){(double)e->integer, (double)e->integer};
  const IndexRange *known = map_get(&negations->offsets, e);
  if (known) return *known;
  if (e->op == OP_MUL && e->count == 2)
    return range_product(offsets_of(negations, e->args[0]), offsets_of(negations, e->args[1]));
  IndexRange sum = {0, 0};
  for (int i = 0; i < e->count; i++) {
    IndexRange term = offsets_of(negations, e->args[i]);
    if (e->op == OP_ADD || e->op == OP_CONVERT)
      sum = (IndexRange){sum.low + term.low, sum.high + term.high};
    else if (term.low != term.high)
      return (IndexRange){(double)INT64_MIN, (double)INT64_MAX};
  }
  return sum;
}

// Any other term may vanish, as `thread` does after `if (thread == 0)`.
static bool has_parameter_term(const Negations *negations, const Expr *e) {
  if (e->op == OP_ADD || e->op == OP_CONVERT)
    for (int i = 0; i < e->count; i++)
      if (has_parameter_term(negations, e->args[i])) return true;
  EACH(param, negations->kernel->params) {
    if (param->variable == e) return true;
  }
  return false;
}

// The simplifier has cancelled the terms of an index already, and subtracts only to get a remainder.
static bool is_negation_plus_constant(const Negations *negations, const Expr *e) {
  if (!type_is_index(e->type)) return may_be_negation(negations, e);
  if (holder_of(e)) return map_get(&negations->negated, holder_of(e));
  if (e->op == OP_SUB || e->op == OP_OPAQUE || has_parameter_term(negations, e)) return false;
  if ((e->op == OP_MUL || e->op == OP_FLOOR_DIV) && has_negative_constant(e)) return true;
  for (int i = 0; i < e->count; i++)
    if (is_negation_plus_constant(negations, e->args[i])) return true;
  return false;
}

static bool index_may_be_negation(const Negations *negations, const Expr *e) {
  IndexRange offsets = offsets_of(negations, e);
  return offsets.low <= 0 && offsets.high >= 0 && is_negation_plus_constant(negations, e);
}

// Values

static bool has_negated_operand(const Negations *negations, const Expr *e) {
  for (int i = 0; i < e->count; i++)
    if (may_be_negation(negations, e->args[i])) return true;
  return false;
}

static bool narrows_with_sign(const Expr *e) {
  Type from = e->args[0]->type;
  return !type_is_float(from) && type_bytes(e->storage) < type_bytes(from) && type_lowest(e->storage) < 0;
}

// nvcc also spells any value that is -1 or 0 as a negated bit: `x >> 31`, `x % -2`, `flag - 1`.
static bool value_may_be_negation(const Negations *negations, const Expr *e) {
  if (holder_of(e)) return map_get(&negations->negated, holder_of(e));
  if (is_ranking_key(e)) return false; // a position is not negative, so it never cancels its complement's -1
  switch (e->op) {
  case OP_CONST:
  case OP_OPAQUE:
  case OP_HELPER:
  case OP_PHILOX: return false;
  case OP_SUB: return !expr_is(e->args[0], type_lowest(e->type)); // topk's keys: no loop cancels that constant
  case OP_MUL: return (!is_positive(e->args[0]) && !is_positive(e->args[1])) || has_negated_operand(negations, e);
  case OP_ADD:
  case OP_MIN:
  case OP_MAX:
  case OP_BIT_OR:
  case OP_SELECT: return has_negative_constant(e) || has_negated_operand(negations, e);
  case OP_CONVERT: return narrows_with_sign(e) || has_negated_operand(negations, e);
  case OP_SHIFT_RIGHT: return e->args[0]->op != OP_ELEMENT || type_lowest(array_of(e->args[0])->type) < 0;
  case OP_BIT_AND:
  case OP_SHIFT_LEFT:
  case OP_TO_BITS:
  case OP_SHUFFLE: return has_negated_operand(negations, e);
  default: return true;
  }
}

static bool may_be_negation(const Negations *negations, const Expr *e) {
  if (e->type == TYPE_BOOL || type_is_float(e->type)) return false;
  return type_is_index(e->type) ? index_may_be_negation(negations, e) : value_may_be_negation(negations, e);
}

// Hiding them

static Expr *hidden(const Negations *negations, Expr *e) {
  return may_be_negation(negations, e) ? expr_unary(OP_OPAQUE, e) : e;
}

static Expr *with_negations_hidden(const Negations *negations, Expr *e) {
  if (!e->count) return e;
  // Bounds of one kind fold into one, so a clamp needs hiding only where its result meets another extreme.
  bool clamps = e->count == 2 && (expr_is_const(e->args[0]) || expr_is_const(e->args[1]));
  bool hides = e->op == OP_SELECT || ((e->op == OP_MIN || e->op == OP_MAX) && !clamps);
  Expr **args = NEW_ARRAY(negations->arena, Expr *, e->count);
  for (int i = 0; i < e->count; i++) {
    args[i] = with_negations_hidden(negations, e->args[i]);
    if (hides) args[i] = hidden(negations, args[i]);
    // nvcc would move what hides both sides out of a selection.
    if (e->op == OP_SELECT && args[i]->op == OP_OPAQUE) hides = false;
  }
  return expr_rebuild(e, e->count, args);
}

static bool adds_to_extreme(const Stmt *statement) {
  if (statement->kind != STMT_CALL || statement->call != CALL_ADD) return false;
  Combiner combiner = array_of(statement->target)->combiner;
  return combiner == COMBINE_MAX || combiner == COMBINE_MIN || finds_position(combiner);
}

static void note_what_is_set(Negations *negations, const Stmt *statement) {
  Expr *target = statement->target, **operands = statement->operands.items;
  bool adds = statement->kind == STMT_CALL && statement->call == CALL_ADD;
  if (statement->is_unrolled || (statement->kind == STMT_LET && type_is_index(target->type))) {
    IndexRange *offsets = NEW(negations->arena, IndexRange);
    *offsets = offsets_of(negations, operands[0]);
    if (statement->is_unrolled) offsets->high = offsets_of(negations, operands[1]).high - 1;
    map_put(&negations->offsets, target, offsets);
  }
  if (!adds && statement->kind != STMT_LET && statement->kind != STMT_ASSIGN) return;
  if ((adds && array_of(target)->combiner == COMBINE_PRODUCT) || is_negation_plus_constant(negations, operands[0]))
    map_put(&negations->negated, holder_of(target), target);
}

static void hide_in_block(Negations *negations, Block *block) {
  EACH(statement, block->statements) {
    EACH(operand, statement->operands) *operand = with_negations_hidden(negations, *operand);
    if (statement->target) {
      statement->target = with_negations_hidden(negations, statement->target);
      if (adds_to_extreme(statement)) statement->operands.items[0] = hidden(negations, statement->operands.items[0]);
      note_what_is_set(negations, statement);
    }
    if (statement->body) hide_in_block(negations, statement->body);
  }
}

void hide_negations(KernelBuilder *builder) {
  Map empty = {.arena = builder->arena};
  hide_in_block(&(Negations){builder->kernel, builder->arena, empty, empty}, builder->kernel->body);
}
