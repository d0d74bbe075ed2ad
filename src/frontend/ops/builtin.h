// The table of operations: one file, and one array, per kind.
#pragma once

#include "frontend/tensors.h"

typedef struct {
  const char *name;
  int variant;
  bool is_method;     // written as `x.name(...)`
  const Value **args; // one per parameter; NULL where an optional one is left out or None
  int wanted_pieces;  // how many names the result is unpacked into, or 0
} Call;

// What an operation does with the tensors that it is given.
typedef enum {
  COMPUTES, // it gets snapshots, and its results are new objects
  ALIASES,  // it gets the objects, and may give views of them
  INSPECTS, // the same, but it does not read their elements
} Sharing;

typedef struct Builtin {
  const char *name; // a function's or an operator's. One that starts with `_` serves only the prelude.
  // The parameters' names. `a?` is optional. `*a` takes the other positional arguments, as a tuple when there are
  // several. Those after it, or after a bare `*`, are given by keyword.
  const char *signature;
  const Value *(*run)(Context *c, const Call *call);
  int variant; // tells apart the operations that share `run`
  Sharing sharing;
} Builtin;

// Each ends with a NULL name, and `builtin_tables` with NULL.
extern const Builtin arithmetic_builtins[], elementwise_builtins[], reduction_builtins[], view_builtins[],
    reshape_builtins[], padding_builtins[], piece_builtins[], making_builtins[], gather_builtins[], ordering_builtins[],
    topk_builtins[], bit_builtins[], matrix_builtins[], sequence_builtins[], inspection_builtins[], scan_builtins[],
    gradient_builtins[], reflection_builtins[];
extern const Builtin *const builtin_tables[];

// Hands the arguments over as the operation's `sharing` asks, and makes objects of its results.
const Value *run_builtin(Context *c, const Builtin *builtin, Call call, int argument_count);
// The first argument, as a tensor.
const Value *input_of(Context *c, const Call *call);

// arithmetic.c: up to three operands, broadcast together.
typedef struct {
  Shape shape;
  bool on_host; // they are all numbers
  Type type;
  Expr *x[3]; // their elements, in `type`
  int count;
  const Value *values[3];
} Operands;

typedef enum { AS_GIVEN, AS_NUMERIC, AS_FLOAT } Promotion;

Operands combine_operands(Context *c, int count, const Value *const *values, Promotion promotion);
// A number or a tensor, as the operands were.
const Value *elementwise_result(Context *c, const Operands *operands, Expr *body);
// The same for a result that cannot leave the operands' range.
const Value *bounded_result(Context *c, const Operands *operands, Expr *body);
// `op` is OP_ADD, OP_SUB, OP_MUL, OP_MIN or OP_MAX.
const Value *arithmetic(Context *c, Op op, const Value *a, const Value *b);

// elementwise.c
const Value *select_values(Context *c, const Value *condition, const Value *if_true, const Value *if_false);

// reductions.c: `input`, combined over `dimensions`, of which there is at least one.
Tensor *make_reduction(Context *c, Combiner combiner, const Value *input, unsigned dimensions, Type type);
// The index into the input that the body of such a reduction reads.
Shape reduction_index(Context *c, int rank, unsigned dimensions);

// reshape.c
const Value *reshaped(Context *c, const Value *input, Shape target);
// views.c: the elements of `source` at `index`, which is over the axes of `shape` and as VIEW_STRIDED describes.
const Value *make_view(Context *c, const Value *source, const Shape *shape, const Shape *index);
// The same, where some indices come from tensors without dimensions, and are in range under a condition.
const Value *make_view_if(Context *c, const Value *source, const Shape *shape, const Shape *index, Expr *in_range);
// Whether such a view holds the element of its source at the axes of `source`, and if so at which `position`.
Expr *locate_in_view(Context *c, const Shape *source, const Shape *view, const Shape *index, Shape *position);
const Value *unsqueezed(Context *c, const Value *input, int dimension);
// Takes element 0 of a dimension.
const Value *squeezed(Context *c, const Value *input, int dimension);
const Value *transposed(Context *c, const Value *input, int a, int b);
const Value *narrowed(Context *c, const Value *input, int dimension, Expr *start, Expr *extent);
// pieces.c
const Value *stacked(Context *c, ValueList pieces, int dimension);
const Value *concatenated(Context *c, ValueList pieces, Type type, int d);
ValueList unbound(Context *c, const Value *input, int dimension, int wanted_pieces);
// bits.c
// The bits of element number `place` of a word, as those of the type `part`.
Expr *part_of_word(Expr *word, Expr *place, Type part);
const Value *reinterpreted(Context *c, const Value *input, Type target);

// slices.c: the elements start, start + step, ... of one dimension.
typedef struct {
  Expr *start, *step, *extent;
} Range;

// Clamps as Python does.
Range slice_range(Context *c, const Value *slice, Expr *extent);
// How many elements lie in [0, length) at a positive step.
Expr *stepped_count(Expr *length, Expr *step);

// subscript.c
const Value *subscript(Context *c, const Value *base, const Value *index);
// The contents of a tensor after `base[index] = value`.
const Value *with_subscript_set(Context *c, const Value *base, const Value *index, const Value *value);
// gathers.c: an update that stores `value` at `target` for each index of `domain`.
Update update_over(const Shape *domain, const Shape *target, Expr *value);
// `base` with the writes of `update`, whose values come from `source`, or are computed if that is NULL.
const Value *make_update(Context *c, const Value *base, Update update, Expr *body, const Value *source);
// Fails unless it is a tensor of integers.
const Value *as_index_tensor(Context *c, const Value *value);

// sequences.c: a sequence's items, or a tensor's rows.
ValueList iterate(Context *c, const Value *value, int wanted_pieces);
const Value *sequence_subscript(Context *c, const Value *sequence, const Value *index);
const Value *sequence_with_item(Context *c, const Value *sequence, const Value *index, const Value *item);
// Makes `list` hold the items of `sequence`, for all who refer to it.
void replace_items(const Value *list, const Value *sequence);
// `+` and `*` where an operand is a sequence.
const Value *sequence_arithmetic(Context *c, Op op, const Value *a, const Value *b);
// `==` on anything but tensors.
Expr *values_equal(Context *c, const Value *a, const Value *b);

// inspection.c: NULL for an unknown attribute.
const Value *attribute(Context *c, const Value *owner, const char *name);
const char *suggest_attribute(Context *c, const char *name);
