#include "passes/index/sort/writer.h"

#include <stdarg.h>
#include <stdio.h>

Writer start_kernel(KernelBuilder *builder, const Task *task, Block *into, const SortStep *step) {
  builder->facts = facts_copy(builder->facts);
  Writer w = {builder, into, step, task->threads, .replaced = NEW(builder->arena, Map)};
  w.replaced->arena = builder->arena;
  facts_assume(builder->facts, expr_at_most(literal(&w, 0), builder->thread));
  facts_assume(builder->facts, expr_with_int(OP_LT, builder->thread, task->threads));
  facts_assume(builder->facts, expr_at_most(literal(&w, 0), builder->block));
  int64_t blocks = facts_interval(builder->facts, task->blocks).high;
  if (blocks > 0 && blocks < INT32_MAX) facts_assume(builder->facts, expr_with_int(OP_LT, builder->block, blocks));
  return w;
}

// Only constant bounds, which let offsets be 32 bits wide.
static void assume_below(const Writer *w, Expr *variable, Expr *limit) {
  int64_t most = facts_interval(w->builder->facts, limit).high;
  facts_assume(w->builder->facts, expr_at_most(literal(w, 0), variable));
  if (most > 0 && most < INT32_MAX) facts_assume(w->builder->facts, expr_with_int(OP_LT, variable, most));
}

Expr *named_index(const Writer *w, const char *name, Expr *value, Expr *limit) {
  value = simplify_expr(w->builder->facts, value);
  if (expr_is_const(value)) return value;
  Expr *variable = define(w->builder, name, value, limit);
  assume_below(w, variable, expr_with_int(OP_ADD, value, 1));
  return variable;
}

Expr *clamped_index(const Writer *w, const char *name, Expr *value, Expr *limit) {
  return named_index(w, name, expr_min(value, expr_with_int(OP_SUB, limit, 1)), limit);
}

static Writer write_compound(const Writer *w, Stmt statement) {
  Writer inside = *w;
  inside.block = statement.body = NEW(w->builder->arena, Block);
  PUSH(w->builder->arena, &w->block->statements, statement);
  return inside;
}

Writer write_loop(const Writer *w, const char *name, Expr *start, Expr *stop, Expr *step, Expr **variable) {
  KernelBuilder *builder = w->builder;
  Stmt loop = {.kind = STMT_FOR};
  loop.target = *variable = expr_local(builder->pool, builder->variables_made++, TYPE_INDEX, name, -1);
  Expr *const operands[] = {start, stop, step};
  for (int i = 0; i < COUNT_OF(operands); i++)
    PUSH(builder->arena, &loop.operands, simplify_expr(builder->facts, operands[i]));
  assume_below(w, loop.target, stop);
  return write_compound(w, loop);
}

Writer write_turns(const Writer *w, int count, Expr *first, Expr **turn, Expr **index) {
  Writer inside = write_loop(w, "turn", literal(w, 0), literal(w, count), literal(w, 1), turn);
  w->block->statements.items[w->block->statements.count - 1].is_unrolled = true;
  *index = expr_add(first, expr_add(expr_with_int(OP_MUL, *turn, w->threads), w->builder->thread));
  return inside;
}

Writer write_if(const Writer *w, Expr *condition, const char *comment) {
  condition = simplify_expr(w->builder->facts, condition);
  if (expr_is(condition, true)) return *w;
  Stmt branch = {.kind = STMT_IF, .comment = comment};
  PUSH(w->builder->arena, &branch.operands, condition);
  return write_compound(w, branch);
}

static void write_with_operands(const Writer *w, Stmt statement, va_list operands) {
  for (Expr *operand; (operand = va_arg(operands, Expr *));) PUSH(w->builder->arena, &statement.operands, operand);
  PUSH(w->builder->arena, &w->block->statements, statement);
}

void write_call(const Writer *w, Call call, Expr *target, ...) {
  va_list operands;
  va_start(operands, target);
  write_with_operands(w, (Stmt){.kind = STMT_CALL, .call = call, .target = target}, operands);
  va_end(operands);
}

void write_method(const Writer *w, Expr *object, const char *method, ...) {
  va_list operands;
  va_start(operands, method);
  write_with_operands(w, (Stmt){.kind = STMT_CALL, .call = CALL_METHOD, .target = object, .method = method}, operands);
  va_end(operands);
}

const char *entry_type(const Writer *w) {
  EntryFormat entry = w->step->entry;
  const char *bits = entry.bytes == 4 ? "unsigned" : entry.bytes == 8 ? "unsigned long long" : "WideBits";
  return arena_printf(w->builder->arena, "SortEntry<$T, %s, %s>", bits, entry.falls ? "true" : "false");
}

Expr *declare_array_of(const Writer *w, Array array) {
  array.node.id = pool_next_id(w->builder->pool);
  Stmt statement = {.kind = STMT_DECLARE, .array = arena_copy(w->builder->arena, &array, sizeof array)};
  PUSH(w->builder->arena, &w->block->statements, statement);
  return expr_element(w->builder->pool, statement.array, 0, NULL);
}

static Array objects(const Writer *w, const char *name, const char *type) {
  Array array = {.node.name = name, .kind = ARRAY_OBJECTS, .type = w->step->entry.stored};
  snprintf(array.object_type, sizeof array.object_type, "%s", type);
  return array;
}

Expr *declare_shared_object(const Writer *w, const char *name, const char *type, const char *const *members) {
  Array array = objects(w, name, type);
  array.is_shared = true;
  array.members = members;
  return declare_array_of(w, array);
}

Expr *declare_entries(const Writer *w, const char *name, int count) {
  Array array = objects(w, name, entry_type(w));
  array.rank = count > 0;
  array.extents[0] = count;
  return declare_array_of(w, array);
}

Expr *item_of(Expr *array, Expr *index) { return expr_element(array->pool, array_of(array), 1, &index); }

Expr *member_of(Expr *object, int member, Type type, Expr *index) {
  return expr_intern(object->pool, (Expr){.op = OP_RESULT,
                                          .type = type,
                                          .node = object->node,
                                          .field = member,
                                          .count = index != NULL,
                                          .args = &index});
}

Expr *index_member_of(const Writer *w, Expr *object, int member, Expr *index, const char *name, Expr *limit) {
  Type type = member == MEMBER_POSITION && w->step->entry.bytes == 16 ? TYPE_I64 : TYPE_I32;
  Expr *variable = define(w->builder, name, expr_convert(member_of(object, member, type, index), TYPE_INDEX), limit);
  assume_below(w, variable, limit);
  return variable;
}

static Map variables_at(const Writer *w, Expr *position) {
  const Sort *sort = w->step->sort;
  Map variables = {.arena = w->builder->arena};
  map_put(&variables, sort->row, w->row);
  map_put(&variables, sort->position, position);
  return variables;
}

static Expr *in_kernel(const Writer *w, Expr *e, Map *variables) {
  e = simplify_expr(w->builder->facts, expr_substitute(e, variables));
  return with_fetches(w->builder, e, &(Map){.arena = w->builder->arena});
}

Expr *at_position(const Writer *w, Expr *e, Expr *position) {
  Map variables = variables_at(w, position);
  return in_kernel(w, e, &variables);
}

void write_stores(const Writer *w, Expr *object, Expr *index, Expr *place) {
  const Sort *sort = w->step->sort;
  Map variables = variables_at(w, index_member_of(w, object, MEMBER_POSITION, index, "position", sort->length));
  map_put(&variables, sort->place, place);
  map_put(
      &variables, sort->value,
      expr_convert(member_of(object, MEMBER_VALUE, type_computed_as(sort->key_storage), index), sort->tensor->type));
  EACH(reduction, sort->reductions) {
    for (int field = 0; field < COUNT_OF(reduction->results) && reduction->results[field]; field++)
      map_put(&variables, reduction->results[field], map_get(w->replaced, reduction->results[field]));
  }
  EACH(store, sort->stores) {
    Writer inside = write_if(w, expr_substitute(store->condition, &variables),
                             sort->stores_load ? "Only some places are wanted." : NULL);
    Expr *pointer = pointer_to(w->builder, store->buffer, true), *offset = in_kernel(w, store->offset, &variables);
    write_call(&inside, CALL_STORE_ONE, NULL, pointer, offset, in_kernel(w, store->value, &variables), NULL);
  }
}
