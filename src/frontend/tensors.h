// Adds tensors to the graph, and reads them: the ground that every operation stands on.
#pragma once

#include "frontend/fold.h"
#include "frontend/value.h"

// A number has rank 0.
Shape shape_of(const Value *value);
// The type that a tensor or a number is computed in.
Type type_of(const Value *value);
// A tensor's storage type where it has one, and otherwise the type that it is computed in.
Type stored_type(const Value *value);
// The tensor type that a weak number's type becomes when nothing else decides.
Type default_type(Type type);

Shape axes_of(Context *c, int rank);
Shape with_item(Shape shape, int dimension, Expr *item);
Shape with_item_inserted(Context *c, Shape shape, int dimension, Expr *item);
Shape without_item(Shape shape, int dimension);
Expr *element_count(Context *c, const Shape *shape);
// The row-major position of `index` in `shape`.
Expr *linear_position(Context *c, const Shape *shape, const Shape *index);

// Lists a tensor of this shape in the graph. The caller fills in what its kind needs.
Tensor *tensor_new(Context *c, TensorKind kind, Type type, const Shape *shape);
const Value *tensor_value(Context *c, Tensor *tensor, Type storage);
const Value *make_map(Context *c, const Shape *shape, Expr *body);
// A map whose elements are all exact in `storage`.
const Value *make_stored_map(Context *c, const Shape *shape, Expr *body, Type storage);
// A snapshot of the elements of `source` at `index`, which is over the axes of `shape`. Where a condition is given and
// does not hold, they are 0.
const Value *make_gather(Context *c, const Value *source, const Shape *shape, const Shape *index, Expr *condition);

// Fails unless it is a tensor or a number.
const Value *as_operand(Context *c, const Value *value, const char *what);
// A number becomes a tensor of rank 0.
const Value *as_tensor(Context *c, const Value *value, const char *what);
// `value.to(storage)`
const Value *converted(Context *c, const Value *value, Type storage);

// A tensor's element, or a number.
Expr *element(Context *c, const Value *value, const Shape *index);
// The same in `type`.
Expr *element_as(Context *c, const Value *value, const Shape *index, Type type);

// The type that operands are computed in together: a weak one when they are all numbers.
Type common_type(Context *c, int count, const Value *const *operands);
Shape broadcast_shapes(Context *c, const Shape *a, const Shape *b);
// Requires that `from` broadcasts to `to` and leaves it as it is.
void require_broadcasts_to(Context *c, const Shape *from, const Shape *to);
// The index into `from` for the element at `index` of `to`, which it broadcasts to.
Shape broadcast_index(Context *c, const Shape *from, const Shape *to, const Shape *index);
// The element of `value`, in `type`, over the axes of a shape that it broadcasts to.
Expr *broadcast_element(Context *c, const Value *value, const Shape *to, Type type);
// Requires equal ranks and extents, except in the dimension `except`, if that is not -1. `what` starts the message.
void require_same_shape(Context *c, const Shape *actual, const Shape *expected, int except, const char *what);
