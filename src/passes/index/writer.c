#include "passes/index/writer.h"

// Only constant bounds, which give each index its width. More would only slow the prover down.
void assume_below(const Writer *out, Expr *variable, Expr *limit) {
  int64_t most = facts_interval(out->builder->facts, limit->on_host ? on_host(out->builder, limit) : limit).high;
  facts_assume(out->facts, expr_at_most(literal(out, 0), variable));
  if (most <= 2 * (int64_t)GUARDED) facts_assume(out->facts, expr_with_int(OP_LT, variable, most > 1 ? most : 1));
}

Expr *bounded_index(const Writer *out, const char *name, Expr *value, Expr *limit) {
  value = simplify_expr(out->facts, value);
  if (expr_is_const(value)) return value;
  // A definition allows for a little more than its limit, which then needs no guard of its own.
  limit = on_host(out->builder, limit);
  bool is_one_more = !expr_is_const(limit) && constant_term(limit) == 1;
  Expr *variable =
      define(out->builder, name, value, is_one_more ? on_host(out->builder, expr_with_int(OP_SUB, limit, 1)) : limit);
  assume_below(out, variable, limit);
  return variable;
}

Expr *named_index(const Writer *out, const char *name, Expr *value, Expr *limit) {
  value = simplify_expr(out->facts, value);
  if (expr_is_const(value)) return value;
  Expr *variable = define(out->builder, name, value, limit);
  assume_below(out, variable, expr_with_int(OP_ADD, value, 1));
  return variable;
}

static Stmt *add_statement(const Writer *out, Stmt statement, ExprList operands) {
  Arena *arena = out->builder->arena;
  EACH(operand, operands) PUSH(arena, &statement.operands, simplify_expr(out->facts, *operand));
  PUSH(arena, &out->block->statements, statement);
  return &out->block->statements.items[out->block->statements.count - 1];
}

Block *open_body(Writer *out, Stmt statement, ExprList operands) {
  Block *outer = out->block;
  statement.body = NEW(out->builder->arena, Block);
  add_statement(out, statement, operands);
  out->block = statement.body;
  return outer;
}

Block *open_strided_loop(Writer *out, const char *name, Expr *start, Expr *stop, Expr *step, Expr *limit,
                         Expr **variable) {
  *variable = expr_local(out->builder->pool, out->builder->variables_made++, TYPE_INDEX, name, -1);
  Block *outer = open_body(out, (Stmt){.kind = STMT_FOR, .target = *variable}, EXPRS(start, stop, step));
  assume_below(out, *variable, limit);
  return outer;
}

Block *open_counted_loop(Writer *out, const char *name, Expr *start, Expr *stop, Expr *limit, Expr **variable) {
  return open_strided_loop(out, name, start, stop, literal(out, 1), limit, variable);
}

Block *open_unrolled(Writer *out, const char *name, int count, Expr **variable) {
  *variable = literal(out, 0);
  if (count == 1) return out->block;
  Block *outer = open_counted_loop(out, name, literal(out, 0), literal(out, count), literal(out, count), variable);
  outer->statements.items[outer->statements.count - 1].is_unrolled = true;
  return outer;
}

Block *open_branch(Writer *out, Expr *condition, const char *comment) {
  if (expr_is(simplify_expr(out->facts, condition), true)) return out->block;
  return open_body(out, (Stmt){.kind = STMT_IF, .comment = comment}, EXPRS(condition));
}

Block *open_else(Writer *out, const char *comment) {
  return open_body(out, (Stmt){.kind = STMT_ELSE, .comment = comment}, NO_EXPRS);
}

Array *add_declaration(const Writer *out, Array array) {
  array.node.id = pool_next_id(out->builder->pool);
  Stmt declaration = {.kind = STMT_DECLARE, .array = arena_copy(out->builder->arena, &array, sizeof array)};
  return add_statement(out, declaration, NO_EXPRS)->array;
}

Array *declare_registers(const Writer *out, const char *name, ArrayKind kind, Type type, int rows, int columns) {
  return add_declaration(out, (Array){.node.name = name,
                                      .kind = kind,
                                      .type = type,
                                      .rank = (rows > 0) + (columns > 0),
                                      .extents = {rows ? rows : columns, rows ? columns : 0}});
}

Expr *whole(const Writer *out, Array *array) { return expr_element(out->builder->pool, array, 0, NULL); }

Expr *element_at(const Writer *out, Array *array, ExprList indices) {
  return simplify_expr(out->facts, expr_element(out->builder->pool, array, indices.count, indices.items));
}

Stmt *add_call(const Writer *out, Call call, Expr *target, ExprList operands) {
  return add_statement(out, (Stmt){.kind = STMT_CALL, .call = call, .target = target}, operands);
}

void add_assignment(const Writer *out, Expr *target, Expr *value) {
  add_statement(out, (Stmt){.kind = STMT_ASSIGN, .target = target}, EXPRS(value));
}
