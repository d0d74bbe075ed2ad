#include "passes/index/scope.h"

#include <assert.h>
#include <stdarg.h>

#include "passes/index/zero_fill.h"

void emit(Lowering *lowering, Stmt statement) { PUSH(lowering->arena, &lowering->scope->block->statements, statement); }

void emit_call(Lowering *lowering, Call call, Expr *target, ...) {
  Stmt statement = {.kind = STMT_CALL, .call = call, .target = target};
  va_list operands;
  va_start(operands, target);
  for (Expr *operand; (operand = va_arg(operands, Expr *));)
    PUSH(lowering->arena, &statement.operands, in_registers(lowering, operand));
  va_end(operands);
  emit(lowering, statement);
}

void emit_assignment(Lowering *lowering, Expr *element, Expr *value) {
  Stmt statement = {.kind = STMT_ASSIGN, .target = element};
  PUSH(lowering->arena, &statement.operands, in_registers(lowering, value));
  emit(lowering, statement);
}

void enter_block(Lowering *lowering, Block *block) {
  Scope *outer = lowering->scope, *scope = NEW(lowering->arena, Scope);
  *scope = (Scope){.outer = outer,
                   .block = block,
                   .open = outer ? outer->open : 0,
                   .held.arena = lowering->arena,
                   .translated.arena = lowering->arena};
  lowering->scope = scope;
}

static void enter_body(Lowering *lowering, Stmt statement) {
  statement.body = NEW(lowering->arena, Block);
  emit(lowering, statement);
  enter_block(lowering, statement.body);
}

Scope *enter_loops(Lowering *lowering, VarSet loops) {
  Scope *before = lowering->scope;
  for (loops &= ~before->open; loops; loops &= loops - 1) {
    const Loop *loop = &lowering->loops[first_loop(loops)];
    Stmt statement = {.kind = STMT_FOR, .target = loop->variable, .is_unrolled = loop->extent};
    PUSH(lowering->arena, &statement.operands, in_registers(lowering, loop->start));
    PUSH(lowering->arena, &statement.operands, loop->stop);
    if (loop->step) PUSH(lowering->arena, &statement.operands, loop->step);
    enter_body(lowering, statement);
    lowering->scope->open |= bit_of(loop->variable);
  }
  return before;
}

bool already_holds(const Scope *scope, const Expr *condition) {
  return scope && (expr_list_find(&scope->holds, condition) >= 0 || already_holds(scope->outer, condition));
}

static bool orders_indices(const Expr *e) {
  return (e->op == OP_LT || e->op == OP_LE) && e->args[0]->type == TYPE_INDEX;
}

static Facts *facts_in(Lowering *lowering, Scope *scope) {
  if (!scope) return lowering->facts;
  if (scope->facts) return scope->facts;
  Facts *outer = scope->facts = facts_in(lowering, scope->outer);
  EACH(condition, scope->holds) {
    if (!orders_indices(*condition)) continue;
    if (scope->facts == outer) scope->facts = facts_copy(outer);
    facts_assume(scope->facts, *condition);
  }
  return scope->facts;
}

// A constant where the branches around it decide a comparison; otherwise `e`.
static Expr *decided_by_branches(Lowering *lowering, Expr *e) {
  Facts *facts = orders_indices(e) && !e->on_host ? facts_in(lowering, lowering->scope) : lowering->facts;
  Expr *simple = facts == lowering->facts ? e : simplify_expr(facts, e);
  return expr_is_const(simple) ? simple : e;
}

Scope *enter_if(Lowering *lowering, Expr *condition) {
  Scope *before = lowering->scope;
  ExprList all = operands_of(OP_AND, condition), fresh = {0};
  EACH(part, all) {
    if (!already_holds(before, *part) && !expr_is(decided_by_branches(lowering, *part), true))
      PUSH(lowering->arena, &fresh, *part);
  }
  if (!fresh.count) return before;
  Stmt statement = {.kind = STMT_IF};
  PUSH(lowering->arena, &statement.operands, in_registers(lowering, joined(lowering->pool, OP_AND, &fresh)));
  enter_body(lowering, statement);
  lowering->scope->holds = fresh;
  return before;
}

Scope *enter_else(Lowering *lowering) {
  Scope *before = lowering->scope;
  enter_body(lowering, (Stmt){.kind = STMT_ELSE});
  return before;
}

int turns_of(const Lowering *lowering, VarSet loops) {
  return loops ? lowering->loops[first_loop(loops)].extent * turns_of(lowering, loops & (loops - 1)) : 1;
}

Held *declare_array(Lowering *lowering, Array array, VarSet loops) {
  Held *held = NEW(lowering->arena, Held);
  held->loops = loops & ~lowering->scope->open;
  Array own = array;
  array.rank = 0;
  for (VarSet rest = held->loops; rest; rest &= rest - 1)
    array.extents[array.rank++] = lowering->loops[first_loop(rest)].extent;
  for (int d = 0; d < own.rank; d++) array.extents[array.rank++] = own.extents[d];
  array.node.id = pool_next_id(lowering->pool);
  held->array = arena_copy(lowering->arena, &array, sizeof array);
  emit(lowering, (Stmt){.kind = STMT_DECLARE, .array = held->array});
  return held;
}

void mark_changing(Lowering *lowering, Array *array) {
  emit(lowering, (Stmt){.kind = STMT_DECLARE, .array = array, .target = whole_array(lowering, array)});
}

Expr *held_element(Lowering *lowering, const Held *held, Expr *last) {
  Expr *indices[MAX_AXES];
  int count = 0;
  if (held->row) indices[count++] = held->row;
  for (VarSet rest = held->loops; rest; rest &= rest - 1) indices[count++] = lowering->loops[first_loop(rest)].variable;
  if (last) indices[count++] = last;
  return expr_element(lowering->pool, held->array, count, indices);
}

Expr *counting_state(Lowering *lowering, const Held *deviations) {
  if (!deviations->in_step) return NULL;
  Map lasts = {.arena = lowering->arena};
  for (VarSet rest = deviations->in_step; rest; rest &= rest - 1) {
    const Loop *loop = &lowering->loops[first_loop(rest)];
    map_put(&lasts, loop->variable, constant(lowering, loop->extent - 1));
  }
  return expr_substitute(held_element(lowering, deviations, NULL), &lasts);
}

Expr *whole_array(Lowering *lowering, Array *array) { return expr_element(lowering->pool, array, 0, NULL); }

const Held *find_held(const Lowering *lowering, const void *key) {
  for (const Scope *scope = lowering->scope; scope; scope = scope->outer)
    if (map_get(&scope->held, key)) return map_get(&scope->held, key);
  return NULL;
}

static Expr *result_of(Lowering *lowering, Expr *reduce) {
  const Held *held = find_held(lowering, first_field(reduce));
  assert(held);
  Expr *place = NULL;
  if (reduction_of(reduce)->kind == REDUCE_SCAN) {
    VarSet along = reduction_of(reduce)->over & ~lowering->chunk_loops;
    place = constant(lowering, 0);
    for (; along; along &= along - 1) {
      const Loop *loop = &lowering->loops[first_loop(along)];
      place = expr_add(expr_with_int(OP_MUL, place, loop->extent), loop->variable);
    }
    place = simplified(lowering, place);
  }
  Expr result = *held_element(lowering, held, place);
  result.op = OP_RESULT;
  result.field = reduce->field;
  bool is_position = reduce->field && finds_position(held->array->combiner);
  result.type = is_position ? held->array->position : held->array->type;
  return expr_convert(expr_intern(lowering->pool, result), reduce->type);
}

static Expr *with_cheaper_instructions(Expr *e) {
  Expr *a = e->args[0];
  // As a value of its own, the reduced angle serves both the sine and the cosine.
  if ((e->op == OP_SIN || e->op == OP_COS) && e->field == MARK_ROUGH)
    return expr_rebuild(expr_marked(e, MARK_REDUCED_ANGLE), 1,
                        (Expr *[]){expr_helper(CALL_REDUCE_ANGLE, TYPE_F32, TYPE_F32, 1, &a)});
  if (e->op == OP_BIASED && expr_is(e->args[1], -1) && a->op == OP_ELEMENT && array_of(a)->kind == ARRAY_LOADED &&
      array_of(a)->type == TYPE_U8)
    return expr_helper(CALL_BIASED_BYTE, TYPE_F32, TYPE_F32, 2,
                       (Expr *[]){expr_rebuild(a, a->count - 1, a->args), a->args[a->count - 1]});
  return e;
}

Expr *in_registers(Lowering *lowering, Expr *e) {
  if (e->on_host || !e->count) return e;
  Expr *result = map_get(&lowering->scope->translated, e);
  if (result) return result;
  if (map_get(&lowering->kept, e)) return held_element(lowering, map_get(&lowering->kept, e), NULL);
  if (e->op == OP_LOAD) {
    result = loaded_element(lowering, e);
  } else if (e->op == OP_STATE) {
    const Held *held = find_held(lowering, expr_rebuild(e, 2, e->args));
    assert(held);
    result = held_element(lowering, held, NULL);
  } else if (e->op == OP_REDUCE) {
    result = result_of(lowering, e);
  } else if (e->op == OP_SELECT && expr_is_const(decided_by_branches(lowering, e->args[0]))) {
    result = in_registers(lowering, e->args[decided_by_branches(lowering, e->args[0])->integer ? 1 : 2]);
  } else if (only_fills_with_zeros(lowering, e)) {
    result = in_registers(lowering, e->args[1]);
  } else {
    Expr **args = NEW_ARRAY(lowering->arena, Expr *, e->count);
    for (int i = 0; i < e->count; i++) args[i] = in_registers(lowering, e->args[i]);
    result = with_cheaper_instructions(expr_rebuild(e, e->count, args));
  }
  map_put(&lowering->scope->translated, e, result);
  void *name = map_get(&lowering->builder->names, e);
  if (name) map_put(&lowering->builder->names, result, name);
  return result;
}
