// A source is a tensor that the tensor cores can compute, with its definition taken apart.
#pragma once

#include "passes/schedule/tiles/expansion.h"

// The two operands of a product, which are summed over `depth`.
typedef struct {
  Expr *left, *right;
  Counter depth;
  Type storage;
  Expr *result; // a variable
} Factors;

typedef VEC(Factors) FactorList;

// A reduction of the scores that the same pass computes.
typedef struct {
  Expr *read; // its first field
  Expr *values[2];
} RowResult;

// What a product needs whose left operand is made from the results of other products; see chains.h.
typedef struct {
  FactorList scores;
  TensorList score_tensors;
  Weighing weighing;
  VEC(RowState) states;
  VEC(RowResult) results;
  bool has_few_rows;
} Chain;

// Its expressions are over the tensor's axes, the walk and the repeat.
typedef struct {
  Tensor *tensor;
  Tensor *product; // the tensor itself, or the batch of products that it sums
  Factors factors;
  Expr *operands[2]; // the factors as the graph has them
  Facts *facts;
  int row_axis; // or -1
  Counter repeat;
  Expr *fold;   // NULL, or what is summed over the repeats, where that is more than the product
  Expr *finish; // the tensor's value, from the factors' result or the total of the folds
  Chain *chain; // or NULL
} ProductSource;

// The type that the tensor cores would take this tensor's operands in; TYPE_BOOL if they cannot compute it.
Type tensor_core_storage(const Tensor *tensor);
// The operands of a product at a read of it, summed over `depth`. The left one is not used along the last axis.
Factors factors_at(Planner *planner, Expr *read, Expr *depth);
ProductSource *source_of_product(Planner *planner, Tensor *product);
// For a sum whose terms are elementwise in the matrices of a batch of products; otherwise NULL.
ProductSource *source_of_sum(Planner *planner, Tensor *sum, Tensor *product);
// Expands the operands. False if they are too large.
bool expand_operands(Planner *planner, ProductSource *source);
// Calls `change` on each of the chain's expressions, in a copy of it.
Chain *changed_chain(Planner *planner, const Chain *chain, Expr *(*change)(void *context, Expr *e), void *context);
// Every expression of a chain that is computed at each step.
ExprList chain_terms(Planner *planner, const Chain *chain);
