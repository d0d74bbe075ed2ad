// A tensor's gradient is a sum of terms, one for each place where the tensor is read.
//
// A term carries a mask beside its value, and is exactly 0 where the mask does not hold, whatever the value is there.
// So a branch that `where` discards, or the outside of a slice, neither fills a tensor with zeros nor makes 0 * inf.
#pragma once

#include "frontend/ops/builtin.h"

// The extents of the axes that an expression is over: a tensor's shape, then those that it reduces.
typedef struct {
  int rank;
  Expr *extents[MAX_AXES];
} Domain;

// Of a term that comes back from `y = a @ b` to `a`, perhaps through factors and masks. Along a row, its sum with the
// tensor's own elements as weights equals that of `dy * y`, which is far shorter where `a` holds attention weights.
typedef struct {
  Tensor *product;
  Expr *gradient;   // over the product's axes
  bool is_weighted; // the term has those weights in it already, as it does behind an `exp`
} Origin;

typedef struct {
  Expr *mask, *value;
  const Origin *origin; // or NULL
  int stage;            // of the sweep, when a tensor got it
} Term;

typedef VEC(Term) TermList;

Domain domain_of(const Tensor *tensor);
Shape tensor_shape(const Tensor *tensor);
// One field of a tensor, over its own axes.
Expr *own_element(Context *c, Tensor *tensor, int field);

// `e` with the replacements made, and folded again.
Expr *substituted(Expr *e, Map *replacements);
// `e` with `index[d]` for axis d, for each d below `count`.
Expr *at_index(Context *c, Expr *e, int count, Expr *const *index);
// What a read comes to once the views that it goes through are undone.
Expr *behind_views(Context *c, Expr *e);
bool reads_tensors(Expr *e);
// The conditions that `mask` is the conjunction of.
ExprList conjuncts_of(Context *c, Expr *mask);

Term unmasked(Expr *value);
// Under the same mask.
static inline Term with_value(Term term, Expr *value) { return (Term){.mask = term.mask, .value = value}; }
// The term, where `condition` also holds.
Term masked(Term term, Expr *condition);
// The term as one expression.
Expr *dense(Term term);

// An expression that equals `e` and costs nothing to use again: a constant, or a plain read of a new tensor.
Expr *as_read(Context *c, const Domain *domain, Expr *e);
// A tensor of this shape that holds `e`.
Tensor *as_whole_tensor(Context *c, const Shape *shape, Expr *e);
// `e` combined over the axes of `domain` from `first` on, as an expression over those before.
Expr *reduced(Context *c, Combiner combiner, const Domain *domain, int first, Expr *e);
// slices.c: the same terms, with those of many slices that do not overlap joined into one.
TermList with_slices_joined(Context *c, const Domain *domain, TermList terms);
// Of one term or more. Its value is a read.
Term sum_of_terms(Context *c, const Domain *domain, TermList terms);
