// The kernel IR: statements over scalar expressions and small arrays in registers or shared memory.
#pragma once

#include "ir/schedule.h"

typedef enum {
  ARRAY_LOADED,     // of vectors of `length` elements, still as they were stored; it starts as zeros
  ARRAY_STORED,     // of elements as they are stored; reading one widens it
  ARRAY_VALUES,     // of computed values
  ARRAY_STATES,     // of a reduction's states, each empty at first
  ARRAY_DEVIATIONS, // of one thread's running moments
} ArrayKind;

typedef struct {
  Node node;
  ArrayKind kind;
  Type type;
  bool is_shared;
  int rank, extents[MAX_AXES];
  int length;
  Combiner combiner;
  Type position;    // of an argmax or argmin
  Expr **constants; // NULL, or the elements of a table
} Array;

// What a call's target and operands are. A pointer is a parameter's variable, and an offset follows it.
typedef enum {
  CALL_LOAD,              // vector; width, place, pointer, offset
  CALL_LOAD_EVICT_FIRST,  // the same for a whole vector, then whether L2 need not keep it
  CALL_LOAD_WITHIN,       // the same, then the tensor's size: elements past its ends are left out
  CALL_LOAD_UNALIGNED,    // vector; pointer, offset, the tensor's size
  CALL_STORE,             // values; width, place, pointer, offset
  CALL_STORE_EVICT_FIRST, // the same for a whole vector that L2 need not keep
  CALL_STORE_BETWEEN,     // the same, then the first element to write and the one after the last
  CALL_STORE_BY_WARP,     // values; vectors, pointer, offset, shared memory
  CALL_STORE_ONE,         // none; pointer, offset, value
  CALL_COPY_IN,           // shared memory; pointer, offset, count
  CALL_AWAIT_COPIES,
  CALL_COPY_OUT,             // shared memory; pointer, offset, count
  CALL_PREFETCH,             // none; pointer, offset
  CALL_KEEP_PACKED,          // vectors
  CALL_ADD,                  // state; an element's fields
  CALL_ADD_PRODUCT,          // state; two factors
  CALL_ADD_BEST,             // state; values, the position of the first
  CALL_TALLY,                // state; whether an element counts
  CALL_MERGE,                // state; another state's fields
  CALL_RAISE,                // softmax state; a maximum that covers the elements to come
  CALL_RECENTRE,             // deviations that are in step
  CALL_SETTLE,               // moments; deviations, and perhaps those that count for them
  CALL_MERGE_LANES,          // state; stride, count
  CALL_POST,                 // state; shared memory, count
  CALL_COLLECT,              // state; shared memory, count, the thread's place
  CALL_POST_TO_CLUSTER,      // state; shared memory, mailbox, how many blocks receive it
  CALL_COLLECT_FROM_CLUSTER, // state; shared memory
  CALL_MERGE_COLUMNS,        // states; how many fit at once, shared memory, stride, count, the thread's place
  CALL_SCAN,                 // values; repeat, tile, carry, shared memory, count, the thread's place
  CALL_POST_TOTAL,           // carry; shared memory, mailbox
  CALL_ADD_EARLIER_TOTALS,   // values; their number, shared memory
  CALL_BARRIER,
  CALL_ANY_IN_BLOCK,   // a boolean, which becomes whether it holds in any thread
  CALL_OPEN_MAILBOXES, // both of them
  CALL_FINISH_LOADS,
  CALL_AWAIT_MAILBOXES,
  CALL_AWAIT_MAIL, // mailbox; the parity of its earlier rounds
  CALL_AWAIT_PREDECESSOR,
  CALL_RELEASE_SUCCESSOR,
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
  Expr *target; // a variable, or an OP_ELEMENT, which may leave out its last indices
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

// Whether they differ in nothing but names.
bool kernels_are_alike(Arena *arena, const Kernel *first, const Kernel *second);
void print_kernel_ir(Text *out, const Kernel *kernel);
