// A fusion as a graph of tensors. A tensor is a shape and a function from an index to a value.
#pragma once

#include "ir/combiner.h"
#include "support/diagnostics.h"

// A parameter or an output of the launcher.
struct Param {
  const char *name;
  Location location;
  Type storage;
  bool is_tensor, is_strided;
  bool is_in_place; // a parameter that is also an output
  int rank;
  Expr *shape[MAX_RANK];
  Expr *strides[MAX_RANK]; // VAR_STRIDE variables, when it is strided
  Expr *variable;          // VAR_ADDRESS for a tensor, VAR_SCALAR for a scalar
};

typedef enum {
  TENSOR_INPUT,  // what `param` holds on entry
  TENSOR_MAP,    // `body` at each index: every elementwise operation, view and gather
  TENSOR_REDUCE, // `body` combined over the inner axes
  TENSOR_SCAN,   // `body` combined along `scan_axis`, up to and including each element
  TENSOR_UPDATE, // `update.base`, with some elements written
  // The first results of a stable sort of `body` along the one inner axis, laid along the last dimension, which `body`
  // does not depend on. Its fields are those of its combiner: COMBINE_ARGMIN rises, COMBINE_ARGMAX falls. NaN is
  // largest.
  TENSOR_SORT,
  // Loops of launch-time length. A step's other tensors are those that mention its counter, or read one that does.
  TENSOR_STATE, // what a step starts from: `initial` in the first, and then the `next` of the step before
  TENSOR_FINAL, // what `state` is after the last step
  // A state before every step, along a first dimension that is one longer than their count: `body` at 0, and at t + 1
  // what `next` is at t. Only the scheduler makes these.
  TENSOR_RECURRENCE,
} TensorKind;

// Whether a tensor goes through memory.
typedef enum {
  CUT_IF_NEEDED,
  CUT_RARELY, // one of the results that a later tensor stacks
  CUT_FIRST,  // in place of any of the reductions that it stacks, which would each take a launch
  CUT_ALWAYS,
} Cut;

// What becomes of an element that several indices of an update's domain write.
typedef enum {
  COLLISION_ANY,  // one of the values replaces it
  COLLISION_LAST, // the last in row-major order does
  COLLISION_SUM,  // from here on, all of them are combined with it
  COLLISION_PRODUCT,
  COLLISION_MAX,
  COLLISION_MIN,
} Collision;

// For each index of the domain, which axes 0 to rank - 1 name, `value` goes to `target` in the base.
typedef struct {
  Tensor *base;
  int rank;
  Expr *domain[MAX_RANK];
  Expr *target[MAX_RANK]; // one per dimension of the base. Out of range, nothing is written.
  Expr *value;
  // The indices that come from data, and the extents that they index. Two indices of the domain have one target only
  // if they differ in `key_axes` alone, and each key is equal at both.
  int key_count;
  Expr *keys[MAX_RANK], *key_extents[MAX_RANK];
  unsigned key_axes;
  Expr *in_range; // NULL, or what such indices must meet besides, because they index a part of the base
  Collision collision;
  // It is a piece of a concatenation. Those do not overlap, and together they replace all of the first one's base.
  bool is_piece;
} Update;

struct Tensor {
  Node node; // `name` is the user's, or NULL
  TensorKind kind;
  Location location;
  Type type; // computed as; never TYPE_INDEX
  int rank;
  int inner_rank;          // the axes that a reduction combines
  Expr *extents[MAX_AXES]; // the shape, then the inner axes' extents
  // Over `expr_axis(0)` to `expr_axis(rank + inner_rank - 1)`. An update through slices has one too, which gives
  // the same tensor as a selection; one through data-dependent indices has none, and a piece may have none.
  Expr *body;
  const Param *param;
  Combiner combiner;
  Expr *counts_if; // NULL, or the condition under which an element takes part in a reduction
  Cut cut;
  int scan_axis;
  Expr *factor; // of COMBINE_AFFINE
  Update *update;
  // A sum written as a matrix product: `body` is the product of two reads, rounded to `operand_storage` already.
  bool is_product;
  Type operand_storage;
  bool has_written_rounding; // the program itself rounds the left operand
  // Of a state or a recurrence. `next` comes later in the graph, and is the only such tensor.
  Expr *counter;
  Tensor *initial, *next;
  Tensor *state;       // of a TENSOR_FINAL
  const Tensor *cycle; // NULL, or the first of the recurrences that it both follows from and feeds
  bool leaves_loop;    // it is what the steps of a recurrence leave behind
};

typedef struct {
  Param *param; // one of the graph's parameters, when it is written in place
  Tensor *value;
} Output;

// What the launcher checks before it launches anything. Each may rely on those before it.
typedef struct {
  Expr *condition;
  Location location;
  const char *message; // in the user's terms, without the location: "N % 8 == 0 does not hold"
} Requirement;

typedef VEC(Tensor *) TensorList;

// A loop of launch-time length.
typedef struct {
  Expr *counter; // a host integer, from 0 to below `count`
  Expr *count;   // never negative
  Expr *outer;   // the counter of the loop around it, or NULL
  Location location;
  bool is_rolled; // the source says so, and the launcher repeats its launches
  Expr *reverses; // NULL, or the counter of the loop that it is the gradient of
} CountedLoop;

typedef struct {
  Pool *pool;
  const char *name;
  Location location;
  VEC(Param *) params;
  VEC(Output) outputs;
  ExprList sizes; // VAR_SIZE variables, in order of first appearance
  VEC(Requirement) requirements;
  // Conditions on the host that usually hold and make the program simpler: that two extents are equal, and so do
  // not broadcast. The graph is right whether or not they hold.
  ExprList guesses;
  ExprList ordinary_scalars;          // conditions that make arithmetic cheaper, and that the fastest variants assume
  TensorList tensors;                 // each after those that it reads
  VEC(CountedLoop) loops;             // each after those around it
  VEC(Requirement) step_requirements; // these mention counters, and must hold in every step
} Graph;

static inline bool is_counter(const Expr *e) { return e->op == OP_VAR && e->var->kind == VAR_SCALAR && !e->var->param; }
// Of the counters that `e` mentions, that of the innermost loop; or NULL.
Expr *innermost_counter(Expr *e);
const CountedLoop *loop_of(const Graph *graph, const Expr *counter);
// The tensors that this one needs, some perhaps twice, except through reads that `seen` has. They include an update's
// base, and a state's first and next value.
TensorList operands_of_tensor(const Tensor *tensor, Map *seen);

// Every subexpression of what defines the tensor, operands first. An update's base is not one.
ExprList definition_parts(const Tensor *tensor);
// Appends those that `seen` lacks.
void collect_definition(const Tensor *tensor, Map *seen, ExprList *found);

// A bit for each axis that `e` depends on.
unsigned axes_in(Expr *e);

static inline bool finds_moments(Combiner combiner) {
  return combiner == COMBINE_MOMENTS || combiner == COMBINE_VARIANCE;
}

// No one float holds the squares of all others. So COMBINE_VARIANCE sums them twice, times the square of `fine` and
// times that of `coarse`, and the second sum serves where the first overflows. WideSum in the device helpers agrees.
typedef struct {
  double fine, coarse;
} SquareScales;

static inline SquareScales square_scales(Type type) {
  return type == TYPE_F64 ? (SquareScales){0x1p490, 0x1p-510} : (SquareScales){0x1p45, 0x1p-62};
}

static inline bool finds_position(Combiner combiner) {
  return combiner == COMBINE_ARGMAX || combiner == COMBINE_ARGMIN;
}

static inline Type tensor_field_type(const Tensor *tensor, int field) {
  bool is_position = field == 1 && finds_position(tensor->combiner);
  return is_position ? TYPE_I64 : tensor->type;
}

// The narrowest type known to hold what is read. An input that the scheduler makes may have no parameter.
static inline Type read_storage(const Expr *read) {
  const Tensor *tensor = read->tensor;
  return tensor->kind == TENSOR_INPUT && tensor->param ? tensor->param->storage : read->type;
}

static inline Expr *expr_read(Pool *pool, Tensor *tensor, int field, Expr **indices) {
  return expr_intern(pool, (Expr){.op = OP_READ,
                                  .type = tensor_field_type(tensor, field),
                                  .tensor = tensor,
                                  .field = field,
                                  .count = tensor->rank,
                                  .args = indices});
}
