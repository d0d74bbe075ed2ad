#include "passes/index/sort/entries.h"

#include <stdio.h>

SortWriter start_kernel(KernelBuilder *builder, const Task *task, Block *into, const SortStep *step) {
  builder->facts = facts_copy(builder->facts);
  SortWriter w = {NEW(builder->arena, Writer), builder, step, task->threads, .replaced = NEW(builder->arena, Map)};
  *w.out = (Writer){builder, builder->facts, into};
  w.replaced->arena = builder->arena;
  assume_below(w.out, builder->thread, literal(w.out, task->threads));
  assume_below(w.out, builder->block, task->blocks);
  return w;
}

Expr *clamped_index(const SortWriter *w, const char *name, Expr *value, Expr *limit) {
  return named_index(w->out, name, expr_min(value, expr_with_int(OP_SUB, limit, 1)), limit);
}

Block *open_turns(const SortWriter *w, int count, Expr *first, Expr **turn, Expr **index) {
  Block *outer = open_unrolled(w->out, "turn", count, turn);
  *index = expr_add(first, expr_add(scaled(*turn, w->threads), w->builder->thread));
  return outer;
}

// Simplifying a key again would order its operands by their pointers, and equal kernels would then differ.
void add_method(const SortWriter *w, Expr *object, const char *method, ExprList operands) {
  Stmt *call = add_call(w->out, CALL_METHOD, object, NO_EXPRS);
  call->method = method;
  EACH(operand, operands) PUSH(w->builder->arena, &call->operands, *operand);
}

const char *entry_type(const SortWriter *w) {
  EntryFormat entry = w->step->entry;
  const char *bits = entry.bytes == 4 ? "unsigned" : entry.bytes == 8 ? "unsigned long long" : "WideBits";
  return arena_printf(w->builder->arena, "SortEntry<$T, %s, %s>", bits, entry.falls ? "true" : "false");
}

static Array objects(const SortWriter *w, const char *name, const char *type) {
  Array array = {.node.name = name, .kind = ARRAY_OBJECTS, .type = w->step->entry.stored};
  snprintf(array.object_type, sizeof array.object_type, "%s", type);
  return array;
}

Expr *declare_shared_object(const SortWriter *w, const char *name, const char *type, const char *const *members) {
  Array array = objects(w, name, type);
  array.is_shared = true;
  array.members = members;
  return whole(w->out, add_declaration(w->out, array));
}

Expr *declare_entries(const SortWriter *w, const char *name, int count) {
  Array array = objects(w, name, entry_type(w));
  array.rank = count > 0;
  array.extents[0] = count;
  return whole(w->out, add_declaration(w->out, array));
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

Expr *index_member_of(const SortWriter *w, Expr *object, int member, Expr *index, const char *name, Expr *limit) {
  Type type = member == MEMBER_POSITION && w->step->entry.bytes == 16 ? TYPE_I64 : TYPE_I32;
  Expr *variable = define(w->builder, name, expr_convert(member_of(object, member, type, index), TYPE_INDEX), limit);
  assume_below(w->out, variable, limit);
  return variable;
}

static Map variables_at(const SortWriter *w, Expr *position) {
  const Sort *sort = w->step->sort;
  Map variables = {.arena = w->builder->arena};
  map_put(&variables, sort->row, w->row);
  map_put(&variables, sort->position, position);
  return variables;
}

static Expr *in_kernel(const SortWriter *w, Expr *e, Map *variables) {
  e = simplify_expr(w->builder->facts, expr_substitute(e, variables));
  return with_fetches(w->builder, e, &(Map){.arena = w->builder->arena});
}

Expr *at_position(const SortWriter *w, Expr *e, Expr *position) {
  Map variables = variables_at(w, position);
  return in_kernel(w, e, &variables);
}

void write_stores(const SortWriter *w, Expr *object, Expr *index, Expr *place) {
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
    Block *outer = open_branch(w->out, expr_substitute(store->condition, &variables),
                               sort->stores_load ? "Only some places are wanted." : NULL);
    Expr *pointer = pointer_to(w->builder, store->buffer, true), *offset = in_kernel(w, store->offset, &variables);
    add_call(w->out, CALL_STORE_ONE, NULL, EXPRS(pointer, offset, in_kernel(w, store->value, &variables)));
    w->out->block = outer;
  }
}
