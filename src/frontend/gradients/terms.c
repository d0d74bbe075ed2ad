#include "frontend/gradients/terms.h"

#include <string.h>

// A deeper mask gets a tensor, so that a long chain of operations does not restate it at each step.
enum { DEEPEST_MASK = 24 };

Domain domain_of(const Tensor *tensor) {
  Domain domain = {.rank = tensor->rank + tensor->inner_rank};
  memcpy(domain.extents, tensor->extents, sizeof domain.extents);
  return domain;
}

Shape tensor_shape(const Tensor *tensor) {
  Shape shape = {.rank = tensor->rank};
  memcpy(shape.at, tensor->extents, sizeof shape.at);
  return shape;
}

Expr *own_element(Context *c, Tensor *tensor, int field) {
  Shape axes = axes_of(c, tensor->rank);
  return expr_read(c->pool, tensor, field, axes.at);
}

Expr *substituted(Expr *e, Map *replacements) {
  Expr *result = map_get(replacements, e);
  if (result || e->on_host || !e->count) return result ? result : e;
  Expr **args = NEW_ARRAY(replacements->arena, Expr *, e->count);
  for (int i = 0; i < e->count; i++) args[i] = substituted(e->args[i], replacements);
  bool is_foldable = e->op != OP_READ && (e->type == TYPE_INDEX || e->type == TYPE_BOOL);
  if (e->op == OP_SELECT)
    result = choose(args[0], args[1], args[2]);
  else if (is_foldable && e->count == 2)
    result = fold_binary(e->op, args[0], args[1]);
  else if (is_foldable && (e->op == OP_NOT || e->op == OP_NEG))
    result = fold_unary(e->op, args[0]);
  else
    result = expr_rebuild(e, e->count, args);
  map_put(replacements, e, result);
  return result;
}

Expr *at_index(Context *c, Expr *e, int count, Expr *const *index) {
  Map replacements = {.arena = c->arena};
  for (int d = 0; d < count; d++) map_put(&replacements, expr_axis(c->pool, d), index[d]);
  spend(c, 2);
  return substituted(e, &replacements);
}

Expr *behind_views(Context *c, Expr *e) {
  while (e->op == OP_READ && e->tensor->kind == TENSOR_MAP && e->tensor->body->op == OP_READ)
    e = at_index(c, e->tensor->body, e->count, e->args);
  return e;
}

bool reads_tensors(Expr *e) {
  ExprList parts = expr_parts(e);
  EACH(part, parts) if ((*part)->op == OP_READ) return true;
  return false;
}

static void add_conjuncts(Expr *mask, ExprList *conjuncts) {
  if (mask->op != OP_AND && !expr_is(mask, true)) expr_list_add_once(conjuncts, mask);
  for (int i = 0; mask->op == OP_AND && i < mask->count; i++) add_conjuncts(mask->args[i], conjuncts);
}

ExprList conjuncts_of(Context *c, Expr *mask) {
  ExprList conjuncts = {0};
  add_conjuncts(mask, &conjuncts);
  spend(c, conjuncts.count);
  return conjuncts;
}

Term unmasked(Expr *value) { return (Term){.mask = expr_bool(value->pool, true), .value = value}; }

// Whether both are `not (i < n)` for constants, and the later says more. A long `stack` has a chain of them.
static bool is_higher_bound(const Expr *later, const Expr *earlier) {
  if (later->op != OP_NOT || earlier->op != OP_NOT) return false;
  const Expr *a = later->args[0], *b = earlier->args[0];
  return a->op == OP_LT && b->op == OP_LT && a->args[0] == b->args[0] && a->args[0]->type == TYPE_INDEX &&
         expr_is_const(a->args[1]) && expr_is_const(b->args[1]) && a->args[1]->integer >= b->args[1]->integer;
}

Term masked(Term term, Expr *condition) {
  if (is_higher_bound(condition, term.mask))
    term.mask = condition;
  else if (term.mask->op == OP_AND && is_higher_bound(condition, term.mask->args[1]))
    term.mask = both(term.mask->args[0], condition);
  else if (term.mask != condition)
    term.mask = both(term.mask, condition);
  return term;
}

Expr *dense(Term term) { return choose(term.mask, term.value, expr_integer(term.value->pool, term.value->type, 0)); }

// A tensor over those of the first `count` axes that are in `used`. `renamed` gets its axis for each, and `index` is
// where to read it.
static Tensor *tensor_over(Context *c, TensorKind kind, Type type, const Domain *domain, int count, unsigned used,
                           Expr **renamed, Shape *index) {
  Shape shape = {0};
  for (int d = 0; d < count; d++) {
    renamed[d] = expr_axis(c->pool, shape.rank);
    if (!has_dimension(used, d)) continue;
    append_dimension(c, &shape, domain->extents[d]);
    append_dimension(c, index, expr_axis(c->pool, d));
  }
  return tensor_new(c, kind, type, &shape);
}

static bool is_plain_read(const Expr *e) {
  for (int d = 0; d < e->count; d++)
    if (e->args[d]->op != OP_VAR && !e->args[d]->on_host) return false;
  return e->op == OP_READ;
}

Expr *as_read(Context *c, const Domain *domain, Expr *e) {
  if (expr_is_const(e) || is_plain_read(e)) return e;
  Expr *renamed[MAX_AXES] = {0};
  Shape index = {0};
  Tensor *tensor = tensor_over(c, TENSOR_MAP, e->type, domain, domain->rank, axes_in(e), renamed, &index);
  tensor->body = at_index(c, e, domain->rank, renamed);
  return expr_read(c->pool, tensor, 0, index.at);
}

Tensor *as_whole_tensor(Context *c, const Shape *shape, Expr *e) {
  bool is_whole = e->op == OP_READ && e->count == shape->rank && !e->field;
  for (int d = 0; is_whole && d < shape->rank; d++)
    is_whole = e->tensor->extents[d] == shape->at[d] &&
               (e->args[d] == expr_axis(c->pool, d) || (expr_is(e->args[d], 0) && expr_is(shape->at[d], 1)));
  return is_whole ? e->tensor : make_map(c, shape, e)->tensor;
}

Expr *reduced(Context *c, Combiner combiner, const Domain *domain, int first, Expr *e) {
  if (first == domain->rank) return e;
  Expr *renamed[MAX_AXES] = {0};
  Shape index = {0};
  Tensor *tensor = tensor_over(c, TENSOR_REDUCE, e->type, domain, first, axes_in(e), renamed, &index);
  for (int d = first; d < domain->rank; d++) {
    renamed[d] = expr_axis(c->pool, tensor->rank + tensor->inner_rank);
    tensor->extents[tensor->rank + tensor->inner_rank++] = domain->extents[d];
  }
  tensor->combiner = combiner;
  tensor->body = at_index(c, e, domain->rank, renamed);
  return expr_read(c->pool, tensor, 0, index.at);
}

// The conditions that all the masks have.
static ExprList common_conjuncts(Context *c, TermList terms) {
  ExprList common = conjuncts_of(c, terms.items[0].mask);
  for (int i = 1; i < terms.count && common.count; i++) {
    ExprList own = conjuncts_of(c, terms.items[i].mask);
    int kept = 0;
    EACH(condition, common) if (expr_list_find(&own, *condition) >= 0) common.items[kept++] = *condition;
    common.count = kept;
  }
  return common;
}

static Expr *shallow_mask(Context *c, const Domain *domain, Expr *mask) {
  return mask->depth > DEEPEST_MASK ? as_read(c, domain, mask) : mask;
}

// Tests of data that hold for a whole row, as that of its label does, are made once, on a value of that row.
static Expr *dense_by_rows(Context *c, const Domain *domain, Term term) {
  unsigned row = axes_in(term.value);
  ExprList conditions = conjuncts_of(c, term.mask);
  EACH(condition, conditions) {
    // A constant suits any row.
    bool is_of_row = reads_tensors(*condition) && __builtin_popcount(axes_in(*condition)) < domain->rank;
    if (!row && is_of_row) row = axes_in(*condition);
  }
  if (!(axes_in(term.mask) & ~row)) return dense(term);
  Term inner = unmasked(term.value), outer = inner;
  EACH(condition, conditions) {
    Term *part = axes_in(*condition) & ~row || !reads_tensors(*condition) ? &outer : &inner;
    *part = masked(*part, *condition);
  }
  return dense(with_value(outer, as_read(c, domain, dense(inner))));
}

Term sum_of_terms(Context *c, const Domain *domain, TermList terms) {
  terms = with_slices_joined(c, domain, terms);
  Term sum = terms.items[0];
  if (terms.count == 1) return (Term){shallow_mask(c, domain, sum.mask), as_read(c, domain, sum.value), sum.origin, 0};
  ExprList common = common_conjuncts(c, terms);
  Expr *total = NULL, *any = expr_bool(c->pool, false), *always = expr_bool(c->pool, true);
  EACH(term, terms) {
    Term rest = unmasked(as_read(c, domain, term->value));
    ExprList own = conjuncts_of(c, term->mask);
    EACH(condition, own) if (expr_list_find(&common, *condition) < 0) rest = masked(rest, *condition);
    // Slices mostly cover their tensor between them, so only masks from data are worth joining.
    any = reads_tensors(rest.mask) ? shallow_mask(c, domain, either(any, rest.mask)) : always;
    Expr *value = as_read(c, domain, dense_by_rows(c, domain, rest));
    total = total ? as_read(c, domain, plus(total, value)) : value;
  }
  sum = (Term){.mask = always, .value = total};
  EACH(condition, common) sum = masked(sum, *condition);
  sum.mask = shallow_mask(c, domain, both(sum.mask, any));
  return sum;
}
