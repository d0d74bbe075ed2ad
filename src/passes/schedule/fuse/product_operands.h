// Describes the tensors around a matrix product as the library takes them: an address and three strides.
#pragma once

#include "passes/schedule/fuse/sinks.h"

// The product's axes from `first` up to `end`, walked as one.
typedef struct {
  int first, end;
} Axes;

// Which of the product's axes make a matrix.
typedef struct {
  Axes batches, rows, columns;
} MatrixAxes;

// A tensor's elements, at an offset that is affine in the product's axes.
typedef struct {
  Expr *read; // what is left once views are followed
  bool is_affine;
  bool is_strided; // its strides are given at launch
  Type storage;
  Expr *origin, *strides[MAX_AXES];
} View;

// A matrix whose address is known once the workspace is laid out.
typedef struct {
  Buffer *buffer; // NULL for none
  Expr *origin;
  Matrix matrix;
} Operand;

bool uses_axis(Expr *e, int axis);
Expr *extent_of(Planner *planner, const Tensor *product, Axes axes);
// The offset of the element that it reads, were the tensor contiguous.
Expr *row_major_offset(const Expr *read);

// `value` is over the product's axes. This changes nothing in the plan.
View view_of(Planner *planner, const Tensor *product, Expr *value);
// Whether the library can read the view where it is or would be stored, and if so with which strides.
bool is_matrix(Planner *planner, const Tensor *product, const View *view, MatrixAxes axes, Type storage,
               Matrix *strides);
// The view in place when it is a matrix, and otherwise a copy of it in the workspace.
Operand operand_for(Planner *planner, const Tensor *product, const View *view, MatrixAxes axes, Type storage);
Matrix placed_matrix(Planner *planner, const Operand *operand);
