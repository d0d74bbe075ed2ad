// The kernel IR: statements over scalar expressions and small arrays in registers or shared memory.
#pragma once

#include "ir/schedule.h"

typedef enum {
  ARRAY_LOADED,     // of vectors of `length` elements, still as they were stored; it starts as zeros
  ARRAY_VALUES,     // of computed values, or in shared memory of stored ones
  ARRAY_STATES,     // of a reduction's states, each empty at first
  ARRAY_DEVIATIONS, // of one thread's running moments
  ARRAY_OBJECTS,    // of a device helper's struct. An OP_RESULT reads a member, and its operand is an index into that.
} ArrayKind;

typedef struct {
  Node node;
  ArrayKind kind;
  Type type;
  bool is_shared;
  int rank, extents[MAX_AXES];
  int length;
  Combiner combiner;
  Type position;              // of an argmax or argmin
  Expr **constants;           // NULL, or the elements of a table
  char object_type[96];       // in C++, with `$T` for `type`
  const char *const *members; // of an object, by field, with `%s` for an index
} Array;

typedef enum {
#define CALL(enumerator, text) CALL_##enumerator,
#include "ir/calls.def"
#undef CALL
  CALL_COUNT,
} Call;

typedef enum {
  STMT_LET,     // target = operands[0]
  STMT_DECLARE, // array
  STMT_ASSIGN,  // target = operands[0]
  STMT_CALL,
  STMT_FOR, // target runs from operands[0] to below operands[1], by operands[2]; without that, the body moves it
  STMT_IF,  // operands[0]
  STMT_ELSE,
  STMT_RETURN,
  STMT_THREAD, // target = the thread's number in its block
  STMT_WARP,   // target = its warp's
  STMT_BLOCK,  // target = the block's number
} StmtKind;

typedef struct {
  StmtKind kind;
  Call call;
  const char *method; // of CALL_METHOD
  Type storage;       // of a call that names a type
  Expr *target;       // a variable, or an OP_ELEMENT, which may leave out its last indices
  ExprList operands;
  Array *array;
  Block *body;
  bool is_unrolled;
  const char *comment; // the line before it, or NULL
} Stmt;

struct Block {
  VEC(Stmt) statements;
};

static inline Array *array_of(const Expr *element) { return (Array *)element->node; }
Expr *expr_element(Pool *pool, Array *array, int count, Expr **indices);

Expr *expr_helper(Call call, Type type, Type storage, int count, Expr **operands);

// Whether they differ in nothing but names.
bool kernels_are_alike(Arena *arena, const Kernel *first, const Kernel *second);
void print_kernel_ir(Text *out, const Kernel *kernel, const Launch *launch);
