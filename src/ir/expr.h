// One immutable, hash-consed expression type for sizes, indices, guards and values: equality is `==`.
#pragma once

#include <stdint.h>

#include "ir/type.h"
#include "support/arena.h"
#include "support/map.h"

enum { MAX_RANK = 16, MAX_AXES = 2 * MAX_RANK, MAX_LOCALS = 1 << 20 };

typedef enum {
#define OP(enumerator, name, operands) OP_##enumerator,
#include "ir/ops.def"
#undef OP
  OP_COUNT,
} Op;

typedef struct Expr Expr;
typedef struct Pool Pool;
typedef struct Tensor Tensor;
typedef struct Param Param;
typedef VEC(Expr *) ExprList;

typedef enum {
  // Known on the host.
  VAR_SIZE,      // never negative
  VAR_SCALAR,    // a host scalar: TYPE_INDEX for i32 and i64, TYPE_F64 for f32 and f64, or TYPE_BOOL
  VAR_STRIDE,    // of `param`, along `dimension`
  VAR_ADDRESS,   // of `param`; never negative
  VAR_WORKSPACE, // its address
  VAR_DERIVED,   // a positive count that the scheduler defines later; none is left in a plan
  // Known on the device.
  VAR_AXIS,  // index number `dimension` of the tensor whose body this is
  VAR_LOCAL, // a digit of a schedule, or a variable of a kernel
} VarKind;

typedef struct {
  VarKind kind;
  const char *name;
  int id; // in order of creation
  const Param *param;
  int dimension;
} Var;

// The first member of whatever else an expression points at.
typedef struct {
  int id; // from `pool_next_id`
  const char *name;
} Node;

// In the `field` of an arithmetic operation. A mark changes no meaning, so anything may ignore or drop it.
enum {
  MARK_ROUGH = 1,         // its error may be about 2 ** -21 even where its value is small; see device/45_functions.cuh
  MARK_REDUCED_ANGLE = 2, // of a rough sine or cosine: its operand is within half a turn of 0
  MARK_RANKING_KEY = 4,   // of an i64: an ordinal, above the complement of twice a position and one more bit
};

struct Expr {
  Pool *pool;
  Op op;
  Type type;
  Type storage; // of a conversion
  int field;
  union {
    int64_t integer; // an integer or boolean constant
    double real;     // a float constant, already rounded to its type
    Var *var;
    Tensor *tensor;
    Node *node;
  };
  // Derived from the above, and never from an address or the order in which expressions were made.
  uint64_t hash;
  int depth;
  int newest;   // the largest id of a variable or node in it; 0 for none
  bool on_host; // it depends only on sizes, scalars, strides and addresses
  int count;
  Expr **args;
  uint64_t last_walk; // of `expr_parts_of`
};

// Owns the expressions of one fusion.
Pool *pool_new(Arena *arena);
Arena *pool_arena(const Pool *pool);
// Has the pool allocate from `scratch` for a while. What it gives goes to `pool_leave_scratch`, which forgets every
// expression made since.
const Pool *pool_enter_scratch(Pool *pool, Arena *scratch);
void pool_leave_scratch(Pool *pool, const Pool *before);
// C leaves the order of a call's arguments open, so take ids, and make variables, in statements of their own.
int pool_next_id(Pool *pool);

const char *op_name(Op op);

// The one expression with the prototype's op, type, storage, field, payload and operands. It folds nothing.
Expr *expr_intern(Pool *pool, Expr prototype);
// `like`, with other operands.
Expr *expr_rebuild(const Expr *like, int count, Expr **args);

Expr *expr_index(Pool *pool, int64_t value);
Expr *expr_bool(Pool *pool, bool value);
Expr *expr_integer(Pool *pool, Type type, int64_t value);
Expr *expr_real(Pool *pool, Type type, double value);
// A new variable, distinct from every other. Its id is filled in.
Expr *expr_variable(Pool *pool, Type type, Var var);
// The same VAR_LOCAL for the same arguments, so that like kernels share their expressions and what is proved of them.
// `number` gives the order of creation within one space or kernel, below MAX_LOCALS.
Expr *expr_local(Pool *pool, int number, Type type, const char *name, int dimension);
Expr *expr_axis(Pool *pool, int dimension);

// The result's type follows from the operands'.
Expr *expr_op(Op op, int count, Expr **args);
Expr *expr_unary(Op op, Expr *a);
Expr *expr_binary(Op op, Expr *a, Expr *b);
// `b` becomes a constant of a's type.
Expr *expr_with_int(Op op, Expr *a, int64_t b);
Expr *expr_select(Expr *condition, Expr *if_true, Expr *if_false);
// `a` itself where it already has that type.
Expr *expr_convert(Expr *a, Type storage);
Expr *expr_bits(Op to_or_from, Expr *a, Type storage);

static inline Expr *expr_add(Expr *a, Expr *b) { return expr_binary(OP_ADD, a, b); }
static inline Expr *expr_sub(Expr *a, Expr *b) { return expr_binary(OP_SUB, a, b); }
static inline Expr *expr_mul(Expr *a, Expr *b) { return expr_binary(OP_MUL, a, b); }
static inline Expr *expr_div(Expr *a, Expr *b) { return expr_binary(OP_FLOOR_DIV, a, b); }
static inline Expr *expr_mod(Expr *a, Expr *b) { return expr_binary(OP_MOD, a, b); }
static inline Expr *expr_min(Expr *a, Expr *b) { return expr_binary(OP_MIN, a, b); }
static inline Expr *expr_max(Expr *a, Expr *b) { return expr_binary(OP_MAX, a, b); }
static inline Expr *expr_less(Expr *a, Expr *b) { return expr_binary(OP_LT, a, b); }
static inline Expr *expr_at_most(Expr *a, Expr *b) { return expr_binary(OP_LE, a, b); }
static inline Expr *expr_equal(Expr *a, Expr *b) { return expr_binary(OP_EQ, a, b); }
static inline Expr *expr_and(Expr *a, Expr *b) { return expr_binary(OP_AND, a, b); }
static inline Expr *expr_or(Expr *a, Expr *b) { return expr_binary(OP_OR, a, b); }
static inline Expr *expr_ceil_div(Expr *a, Expr *b) { return expr_div(expr_with_int(OP_ADD, expr_add(a, b), -1), b); }

static inline Expr *expr_marked(const Expr *e, int mark) {
  Expr marked = *e;
  marked.field |= mark;
  return expr_intern(e->pool, marked);
}

static inline bool is_ranking_key(const Expr *e) { return e->op == OP_BIT_OR && e->field & MARK_RANKING_KEY; }
static inline bool expr_is_const(const Expr *e) { return e->op == OP_CONST; }
// Whether it is this integer or boolean constant.
static inline bool expr_is(const Expr *e, int64_t value) {
  return e->op == OP_CONST && !type_is_float(e->type) && e->integer == value;
}

// A total order that is the same on every run, for sorting operands.
int expr_compare(const Expr *a, const Expr *b);

// Replaces each key of `replacements` by its value. The map also memoises the walk, so it can be used again.
Expr *expr_substitute(Expr *e, Map *replacements);
// Appends each subexpression that `seen` lacks, operands first.
void expr_collect(Expr *e, Map *seen, ExprList *found);
// Every subexpression, operands first.
ExprList expr_parts(Expr *e);
ExprList expr_parts_of(const ExprList *roots);
// Where `e` is in the list, or -1.
int expr_list_find(const ExprList *list, const Expr *e);
void expr_list_add_once(ExprList *list, Expr *e);
