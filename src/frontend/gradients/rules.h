// The rules of differentiation, and the sweep that applies them. reverse.c tells how they fit together.
#pragma once

#include "frontend/gradients/terms.h"

enum { MAX_FIELDS = 3 };

// One call of `grad`.
typedef struct {
  Context *c;
  const Tensor *tensor; // the one that is being visited
  Map dependent;        // the tensors and expressions that depend on one of the inputs
  Map terms;            // Tensor -> a TermList for each of its fields
} Sweep;

// reverse.c
typedef struct {
  Tensor *tensor;
  Expr *gradient; // over its axes
} Seed;

typedef VEC(Seed) SeedList;

// The gradient of each input, over its axes.
ExprList gradients_of(Context *c, SeedList outputs, TensorList inputs);
// Whether a gradient that reaches `e` leads anywhere.
bool needs_gradient(Sweep *sweep, Expr *e);
void add_term(Sweep *sweep, const Tensor *tensor, int field, Term term);
// Carries the gradient of `e`, an expression over `domain`, to the tensors that it reads. `result` is `e`, or a read
// that has the same value.
void pass_through(Sweep *sweep, const Domain *domain, Expr *e, Expr *result, Term gradient);
_Noreturn void refuse_gradient(Context *c, const Tensor *tensor, const char *what);

// scalar_rules.c: the gradient of one operand of `e`, given that of `e`. False where there is no rule. A value of NULL
// stands for zero.
bool operand_gradient(Expr *e, Expr *result, int operand, Term *gradient);

// tensor_rules.c: `fields` has the gradient of each result, or a NULL value.
void differentiate_tensor(Sweep *sweep, Tensor *tensor, const Term *fields);

// products.c: each is false if the tensor does not have that form.
bool differentiate_product(Sweep *sweep, Tensor *product, Term gradient);
bool differentiate_softmax(Sweep *sweep, Tensor *tensor, Term gradient);
// Whether a term's origin still holds for the tensor that `read` names, where `tensor` is a multiple of that read.
bool keeps_rows(const Tensor *tensor, Expr *read);

// transpose.c: the terms, over the axes of the tensor that is read, that the gradient of a read comes to.
TermList transposed_read(Context *c, const Domain *domain, Expr *read, Term gradient, bool is_one_to_one);
// scatter.c: the same for any index at all, by an adding update.
Term scattered(Context *c, const Domain *domain, Expr *read, Term gradient);
