#include "passes/index/tiles/writer.h"

// Only constant bounds, which give each index its width.
static void assume_below(TileWriter *w, Expr *variable, Expr *limit) {
  Facts *facts = w->builder->facts;
  int64_t most = facts_interval(facts, on_host(w->builder, limit)).high;
  facts_assume(facts, expr_at_most(literal(w, 0), variable));
  if (most <= 2 * (int64_t)GUARDED) facts_assume(facts, expr_with_int(OP_LT, variable, most > 1 ? most : 1));
}

Expr *bounded_index(TileWriter *w, const char *name, Expr *value, Expr *limit) {
  value = simplify_expr(w->builder->facts, value);
  if (expr_is_const(value)) return value;
  // A definition allows for a little more than its limit, which then needs no guard of its own.
  limit = on_host(w->builder, limit);
  Expr *rough =
      expr_is_const(limit) || constant_term(limit) != 1 ? limit : on_host(w->builder, expr_with_int(OP_SUB, limit, 1));
  Expr *variable = define(w->builder, name, value, rough);
  assume_below(w, variable, limit);
  return variable;
}

static Stmt *add_statement(TileWriter *w, Stmt statement, ExprList operands) {
  EACH(operand, operands) PUSH(w->arena, &statement.operands, simplify_expr(w->builder->facts, *operand));
  PUSH(w->arena, &w->block->statements, statement);
  return &w->block->statements.items[w->block->statements.count - 1];
}

static Block *open_body(TileWriter *w, Stmt statement, ExprList operands) {
  Block *outer = w->block;
  statement.body = NEW(w->arena, Block);
  add_statement(w, statement, operands);
  w->block = statement.body;
  return outer;
}

Block *open_counted_loop(TileWriter *w, const char *name, Expr *start, Expr *stop, Expr *limit, Expr **variable) {
  *variable = expr_local(w->pool, w->builder->variables_made++, TYPE_INDEX, name, -1);
  Block *outer = open_body(w, (Stmt){.kind = STMT_FOR, .target = *variable}, EXPRS(start, stop, literal(w, 1)));
  assume_below(w, *variable, limit);
  return outer;
}

Block *open_unrolled(TileWriter *w, const char *name, int count, Expr **variable) {
  *variable = literal(w, 0);
  if (count == 1) return w->block;
  Block *outer = open_counted_loop(w, name, literal(w, 0), literal(w, count), literal(w, count), variable);
  outer->statements.items[outer->statements.count - 1].is_unrolled = true;
  return outer;
}

Block *open_branch(TileWriter *w, Expr *condition, const char *comment) {
  if (expr_is(simplify_expr(w->builder->facts, condition), true)) return w->block;
  return open_body(w, (Stmt){.kind = STMT_IF, .comment = comment}, EXPRS(condition));
}

Block *open_else(TileWriter *w, const char *comment) {
  return open_body(w, (Stmt){.kind = STMT_ELSE, .comment = comment}, (ExprList){0});
}

Array *declare_registers(TileWriter *w, const char *name, ArrayKind kind, Type type, int rows, int columns) {
  Array *array = NEW(w->arena, Array);
  *array = (Array){{pool_next_id(w->pool), name},
                   kind,
                   type,
                   .rank = (rows > 0) + (columns > 0),
                   .extents = {rows ? rows : columns, rows ? columns : 0}};
  add_statement(w, (Stmt){.kind = STMT_DECLARE, .array = array}, (ExprList){0});
  return array;
}

Expr *whole(const TileWriter *w, Array *array) { return expr_element(w->pool, array, 0, NULL); }

Expr *element_at(const TileWriter *w, Array *array, ExprList indices) {
  return simplify_expr(w->builder->facts, expr_element(w->pool, array, indices.count, indices.items));
}

Stmt *add_call(TileWriter *w, Call call, Expr *target, ExprList operands) {
  return add_statement(w, (Stmt){.kind = STMT_CALL, .call = call, .target = target}, operands);
}

void add_assignment(TileWriter *w, Expr *target, Expr *value) {
  add_statement(w, (Stmt){.kind = STMT_ASSIGN, .target = target}, EXPRS(value));
}
