// Appends statements to a kernel. Regions, tile programs, sorts and conversions all write through this.
#pragma once

#include "passes/index/params.h"

#define EXPRS(...) ((ExprList){(Expr *[]){__VA_ARGS__}, (int)(sizeof((Expr *[]){__VA_ARGS__}) / sizeof(Expr *)), 0})
#define NO_EXPRS ((ExprList){0})

typedef struct {
  KernelBuilder *builder;
  Facts *facts; // about the host and the variables made so far
  Block *block; // where statements go
} Writer;

static inline Expr *literal(const Writer *out, int64_t value) { return expr_index(out->builder->pool, value); }
static inline Expr *scaled(Expr *e, int64_t factor) { return expr_with_int(OP_MUL, e, factor); }

// Tells the prover that an index runs from 0 to below the greatest value of `limit`.
void assume_below(const Writer *out, Expr *variable, Expr *limit);
// A name for an index that stays below `limit`, which is on the host.
Expr *bounded_index(const Writer *out, const char *name, Expr *value, Expr *limit);
// The same for one that may pass it by a block's span. A NULL limit stands for any 32-bit value.
Expr *named_index(const Writer *out, const char *name, Expr *value, Expr *limit);

// These make the new body the current block, and give the one to go back to.
Block *open_body(Writer *out, Stmt statement, ExprList operands);
// Its variable stays below `limit`.
Block *open_strided_loop(Writer *out, const char *name, Expr *start, Expr *stop, Expr *step, Expr *limit,
                         Expr **variable);
Block *open_counted_loop(Writer *out, const char *name, Expr *start, Expr *stop, Expr *limit, Expr **variable);
// With one turn there is no loop, and the variable is 0.
Block *open_unrolled(Writer *out, const char *name, int count, Expr **variable);
// What a branch with a comment computes stays inside it.
Block *open_branch(Writer *out, Expr *condition, const char *comment);
Block *open_else(Writer *out, const char *comment);

Array *add_declaration(const Writer *out, Array array);
// `rows` and `columns` are 0 for a dimension that it lacks.
Array *declare_registers(const Writer *out, const char *name, ArrayKind kind, Type type, int rows, int columns);
Expr *whole(const Writer *out, Array *array);
Expr *element_at(const Writer *out, Array *array, ExprList indices);
Stmt *add_call(const Writer *out, Call call, Expr *target, ExprList operands);
void add_assignment(const Writer *out, Expr *target, Expr *value);
