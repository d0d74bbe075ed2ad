// The rules of differentiation, and the sweep that applies them. reverse.c tells how they fit together.
#pragma once

#include "frontend/gradients/terms.h"

enum { MAX_FIELDS = 3 };

typedef struct BackwardLoop BackwardLoop;

// One call of `grad`, or one step of a loop within it.
typedef struct {
  Context *c;
  BackwardLoop *loop;   // or NULL
  const Tensor *tensor; // the one that is being visited
  int last_forward_id;  // later tensors are gradients
  int stage;            // the number of products and loops that have been passed
  Map outputs;
  TensorList passed; // those whose definitions it has gone through
  Map dependent;     // the tensors that depend on one of the inputs
  Map open_states;   // of a loop around the call, whose earlier steps may depend on an input
  Map active;        // whether an expression reads one of those, once that is known
  Map terms;         // Tensor -> a TermList for each of its fields
} Sweep;

// reverse.c
typedef struct {
  Tensor *tensor;
  Expr *gradient; // over its axes
} Seed;

typedef VEC(Seed) SeedList;

// The gradient of each input, over its axes.
ExprList gradients_of(Context *c, SeedList outputs, TensorList inputs);
// Visits the graph's tensors from the last to number `first`. The inputs are in `dependent`.
void sweep_back(Sweep *sweep, int first, SeedList outputs);
// The sum of the terms that a field of the tensor has got, over its axes.
Expr *total_gradient(Sweep *sweep, Tensor *tensor, int field);
// Whether a gradient that reaches `e` leads anywhere.
bool needs_gradient(Sweep *sweep, Expr *e);
void add_term(Sweep *sweep, Tensor *tensor, int field, Term term);
void pass_to_read(Sweep *sweep, const Domain *domain, Expr *read, Term gradient);
// Carries the gradient of `e`, an expression over `domain`, to the tensors that it reads. `result` is `e`, or a read
// that has the same value.
void pass_through(Sweep *sweep, const Domain *domain, Expr *e, Expr *result, Term gradient);
_Noreturn void refuse_gradient(Context *c, const Tensor *tensor, const char *what);

// scalar_rules.c: the gradient of one operand of `e`, given that of `e`. False where there is no rule. A value of NULL
// stands for zero.
bool operand_gradient(Sweep *sweep, Expr *e, Expr *result, int operand, Term *gradient);

// tensor_rules.c: `fields` has the gradient of each result, or a NULL value.
void differentiate_tensor(Sweep *sweep, Tensor *tensor, const Term *fields);

// products.c
Expr *rounded_gradient(Context *c, const Tensor *tensor, Term gradient, Type storage);
// Each is false if the tensor does not have that form.
bool differentiate_product(Sweep *sweep, Tensor *product, Term gradient);
bool differentiate_softmax(Sweep *sweep, Tensor *tensor, Term gradient);
// A row's total or shift, in a softmax that is written out, gets its gradient from the product behind `gradient`.
bool differentiate_by_rows(Sweep *sweep, Tensor *tensor, Term gradient);
// Whether a term's origin still holds for the tensor that `read` names, where `tensor` is a multiple of that read.
bool keeps_rows(const Tensor *tensor, Expr *read);

// shifts.c: whether the tensor is a maximum that cancels in every output. All later tensors have been visited.
bool is_idle_shift(Sweep *sweep, Tensor *tensor);

// loops.c
// Does nothing unless this is the loop's first final value.
void differentiate_loop(Sweep *sweep, Tensor *final);
// In a backward step, these see to the tensors outside the loop. The second is false for a read that it leaves alone.
void note_outer_term(Sweep *sweep, Tensor *tensor);
bool defer_moving_read(Sweep *sweep, const Domain *domain, Expr *read, Term gradient);
// r[i] = addend[i] + factor[i + 1] * r[i + 1] along one axis of `shape`, over which all three are.
Expr *sums_from_the_end(Context *c, const Shape *shape, int axis, Expr *addend, Expr *factor);

// transpose.c: the terms, over the axes of the tensor that is read, that the gradient of a read comes to.
TermList transposed_read(Context *c, const Domain *domain, Expr *read, Term gradient, bool is_one_to_one);
// formulas.c: the same read, with the indices that are made of ranges written out.
Expr *with_formulas(Context *c, Expr *read);
// selected.c: terms that add up to the gradient of a read, of which all but the last select one of the summed elements.
TermList with_selected_apart(Sweep *sweep, const Domain *domain, Expr *read, Term gradient);
// stages.c: `e` summed over the domain's axes from `first` on. Those from `first_run` on run through a plane.
Expr *sum_in_stages(Context *c, Domain domain, int first, int first_run, Expr *e);
// winners.c: the same mask of overlapping windows, which loads what won each.
Expr *with_winners_stored(Context *c, Expr *mask);
// scatter.c: the same for any index at all, by an adding update.
Term scattered(Context *c, const Domain *domain, Expr *read, Term gradient);
