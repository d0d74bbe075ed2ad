#include "passes/index/accumulate.h"

enum { SHORTEST_VECTOR = 4 };

bool is_online(const Task *task) {
  return task->reduce && online_state(reduction_of(task->reduce)->combiner) && !reduction_of(task->reduce)->merges;
}

static void merge_fields(Lowering *lowering, Expr *state, int count, Expr **fields) {
  Stmt merge = {.kind = STMT_CALL, .call = CALL_MERGE, .target = state};
  for (int i = 0; i < count; i++) PUSH(lowering->arena, &merge.operands, in_registers(lowering, fields[i]));
  emit(lowering, merge);
}

static void add_element(Lowering *lowering, const Reduction *reduction, const Held *states, Expr **fields) {
  Expr *state = held_element(lowering, states, NULL), *value = fields[0];
  bool has_position = finds_position(reduction->combiner);
  Expr *second = has_position ? expr_convert(fields[1], states->array->position) : NULL;
  if (states->in_step) second = counting_state(lowering, states);
  if (value->type != states->array->type)
    emit_call(lowering, CALL_TALLY, state, value->args[0], NULL);
  else if (reduction->merges && !has_position && reduction->combiner > COMBINE_MIN)
    merge_fields(lowering, state, state_fields(reduction->combiner), fields);
  else if (reduction->combiner == COMBINE_SUM && value->op == OP_MUL && type_is_float(value->type) && !value->on_host &&
           !map_get(&lowering->kept, value))
    emit_call(lowering, CALL_ADD_PRODUCT, state, value->args[0], value->args[1], NULL);
  else
    emit_call(lowering, CALL_ADD, state, value, second, NULL);
}

void add_elements(Lowering *lowering, Expr *reduce, const Held *states) {
  const Reduction *reduction = reduction_of(reduce);
  for (int i = 0; i < reduce->count; i += reduction->arity) {
    if (expr_is(reduce->args[i], false)) continue;
    Scope *before = enter_if(lowering, reduce->args[i]);
    add_element(lowering, reduction, states, reduce->args + i + 1);
    lowering->scope = before;
  }
}

static void call_method(Lowering *lowering, const Held *states, const char *method, int count, Expr **operands) {
  Stmt call = {
      .kind = STMT_CALL, .call = CALL_METHOD, .method = method, .target = held_element(lowering, states, NULL)};
  for (int i = 0; i < count; i++) PUSH(lowering->arena, &call.operands, in_registers(lowering, operands[i]));
  emit(lowering, call);
}

// Calls the method with each element along the `inner` loops.
static void add_online_elements(Lowering *lowering, const Task *task, VarSet inner, const char *method) {
  int arity = reduction_of(task->reduce)->arity;
  Scope *outside = enter_loops(lowering, inner);
  for (Expr **element = task->reduce->args; element < task->reduce->args + task->reduce->count; element += arity) {
    if (expr_is(element[0], false)) continue;
    Scope *before = enter_if(lowering, element[0]);
    call_method(lowering, task->states, method, arity - 1, element + 1);
    lowering->scope = before;
  }
  lowering->scope = outside;
}

// The greatest value or magnitude of the field's operand, along the `inner` loops.
static Expr *greatest_of_vector(Lowering *lowering, const Task *task, VarSet inner, const OnlineField *field) {
  Array peak = {.node.name = "peak", .kind = ARRAY_STATES, .type = task->reduce->type, .combiner = COMBINE_MAX};
  Held *held = declare_array(lowering, peak, 0);
  Scope *outside = enter_loops(lowering, inner);
  for (int i = 0; i < task->reduce->count; i += reduction_of(task->reduce)->arity) {
    if (expr_is(task->reduce->args[i], false)) continue;
    Scope *before = enter_if(lowering, task->reduce->args[i]);
    Expr *value = task->reduce->args[i + 1 + field->operand];
    emit_call(lowering, CALL_ADD, held_element(lowering, held, NULL),
              field->kind == FIELD_UNIT ? expr_unary(OP_ABS, value) : value, NULL);
    lowering->scope = before;
  }
  lowering->scope = outside;
  return expr_intern(lowering->pool, (Expr){.op = OP_RESULT, .type = peak.type, .node = &held->array->node});
}

// One repair serves a whole vector: its references move first, and then its terms are added.
static void add_to_online_state(Lowering *lowering, const Task *task, VarSet inner) {
  const OnlineState *state = online_state(reduction_of(task->reduce)->combiner);
  Expr *greatest[MOST_ONLINE_FIELDS];
  int count = 0;
  bool has_centres = false;
  for (const OnlineField *field = state->fields; field < state->fields + state->count; field++) {
    if (follows_maximum(field)) greatest[count++] = greatest_of_vector(lowering, task, inner, field);
    has_centres |= field->kind == FIELD_CENTRE;
  }
  if (count) call_method(lowering, task->states, "raise", count, greatest);
  add_online_elements(lowering, task, inner, "add");
  if (!has_centres) return;
  call_method(lowering, task->states, "recentre", 0, NULL);
  add_online_elements(lowering, task, inner, "add_deviations");
}

// When the elements along the loop count; NULL unless that is the same for all of them.
static Expr *common_condition(Lowering *lowering, Expr *reduce, const Loop *loop) {
  ExprList parts = operands_of(OP_AND, reduce->args[0]), common = {0};
  EACH(part, parts) {
    if (!(loops_in(lowering, *part) & bit_of(loop->variable)))
      PUSH(lowering->arena, &common, *part);
    else if (!already_holds(lowering->scope, *part))
      return NULL;
  }
  return joined(lowering->pool, OP_AND, &common);
}

// An index at the loop's first turn, if it rises by one with each; or NULL.
static Expr *first_of_rising(Lowering *lowering, Expr *index, const Loop *loop) {
  if (index->op == OP_CONVERT && index->storage == TYPE_I64) index = index->args[0];
  if (index->type != TYPE_INDEX) return NULL;
  Expr *slope = coefficient_of(lowering->facts, &lowering->loop_use, index, loop->variable);
  return slope && expr_is(slope, 1) ? with_value(lowering->facts, index, loop->variable, constant(lowering, 0)) : NULL;
}

// Within a vector the first of equals is found with no comparison of positions.
static bool add_best_of_vector(Lowering *lowering, const Task *task, const Loop *loop) {
  Expr *value = task->reduce->args[1], *first = first_of_rising(lowering, task->reduce->args[2], loop);
  Expr *condition = common_condition(lowering, task->reduce, loop);
  if (!first || !condition || value->type != TYPE_F32) return false;
  Scope *before = enter_if(lowering, condition);
  Array array = {.node.name = "candidates", .kind = ARRAY_VALUES, .type = value->type};
  Held *candidates = declare_array(lowering, array, bit_of(loop->variable));
  Scope *outside = enter_loops(lowering, candidates->loops);
  emit_assignment(lowering, held_element(lowering, candidates, NULL), value);
  lowering->scope = outside;
  emit_call(lowering, CALL_ADD_BEST, held_element(lowering, task->states, NULL),
            whole_array(lowering, candidates->array), expr_convert(first, task->states->array->position), NULL);
  lowering->scope = before;
  return true;
}

// A sum of the one element that a label picks has nothing to take from the other vectors.
static bool add_labelled_vector(Lowering *lowering, const Task *task, const Loop *loop) {
  Expr *value = task->reduce->args[1];
  if (value->op != OP_SELECT || value->args[0]->op != OP_EQ || !expr_is_const(value->args[2]) ||
      value->args[2]->integer)
    return false;
  for (int side = 0; side < 2; side++) {
    Expr *first = first_of_rising(lowering, value->args[0]->args[side], loop), *label = value->args[0]->args[1 - side];
    if (!first || loops_in(lowering, label) & bit_of(loop->variable)) continue;
    Expr *place = expr_sub(label, expr_convert(first, label->type));
    Expr *is_within = expr_and(expr_at_most(expr_integer(lowering->pool, place->type, 0), place),
                               expr_with_int(OP_LT, place, loop->extent));
    Scope *before = enter_if(lowering, simplified(lowering, is_within));
    enter_loops(lowering, bit_of(loop->variable));
    add_elements(lowering, task->reduce, task->states);
    lowering->scope = before;
    return true;
  }
  return false;
}

bool add_vector(Lowering *lowering, const Task *task, VarSet inner) {
  if (is_online(task)) {
    add_to_online_state(lowering, task, inner);
    return true;
  }
  const Reduction *reduction = reduction_of(task->reduce);
  if (!inner || inner & (inner - 1) || inner & ~reduction->over || task->reduce->count != reduction->arity)
    return false;
  const Loop *loop = &lowering->loops[first_loop(inner)];
  if (loop->extent < SHORTEST_VECTOR || reduction->merges || lowering->shuffles) return false;
  if (finds_position(reduction->combiner)) return add_best_of_vector(lowering, task, loop);
  return reduction->combiner == COMBINE_SUM && add_labelled_vector(lowering, task, loop);
}
