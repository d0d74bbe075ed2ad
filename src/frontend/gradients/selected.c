// A loss often adds a label's term to dense ones, such as an entropy's. The sum of that gradient along a row is taken
// apart, since the label's share needs no pass over the row, and what is left may then share an earlier one:
//
//   sum over j of (a[i, j] + where(j == label[i], b[i], 0))      becomes      sum over j of a[i, j],  and b[i]
#include "frontend/gradients/rules.h"

enum { MOST_STEPS = 64 };

typedef struct {
  Sweep *sweep;
  unsigned summed; // a bit for each axis
  int steps;
  TermList selected;
} Splitter;

static bool selects_one(const Splitter *s, Expr *mask) {
  ExprList conditions = conjuncts_of(s->sweep->c, mask);
  EACH(each, conditions) {
    const Expr *test = *each;
    for (int side = 0; test->op == OP_EQ && side < 2; side++) {
      Expr *axis = test->args[side], *place = test->args[!side];
      if (axis->op == OP_VAR && axes_in(axis) & s->summed && !(axes_in(place) & s->summed)) return true;
    }
  }
  return false;
}

static Expr *with_operand(Expr *e, int operand, Expr *value) {
  Expr *args[3];
  for (int i = 0; i < e->count; i++) args[i] = i == operand ? value : e->args[i];
  return expr_rebuild(e, e->count, args);
}

// Moves the addends that one element of the row has to `selected`, and gives the rest; NULL for none.
static Expr *without_selected(Splitter *s, Expr *e) {
  int known = s->selected.count;
  if (++s->steps > MOST_STEPS) return e;
  if (e->op == OP_READ) {
    if (e->tensor->kind != TENSOR_MAP || e->tensor->node.id < s->sweep->last_forward_id) return e;
    Expr *rest = without_selected(s, at_index(s->sweep->c, e->tensor->body, e->count, e->args));
    return s->selected.count > known ? rest : e;
  }
  if (e->op == OP_ADD && e->count == 2) {
    Expr *a = without_selected(s, e->args[0]), *b = without_selected(s, e->args[1]);
    return s->selected.count == known ? e : a && b ? plus(a, b) : a ? a : b;
  }
  bool is_mask = e->op == OP_SELECT && e->args[2] == expr_integer(e->pool, e->type, 0);
  if (is_mask && selects_one(s, e->args[0])) {
    PUSH(s->sweep->c->arena, &s->selected, masked(unmasked(e->args[1]), e->args[0]));
    return NULL;
  }
  // The rules put the gradient first in a product.
  if (!is_mask && e->op != OP_NEG && e->op != OP_DIV && !(e->op == OP_MUL && e->count == 2)) return e;
  Expr *rest = without_selected(s, e->args[is_mask]);
  for (int i = known; i < s->selected.count; i++) {
    Term *term = &s->selected.items[i];
    *term = is_mask ? masked(*term, e->args[0]) : with_value(*term, with_operand(e, 0, term->value));
  }
  return rest ? with_operand(e, is_mask, rest) : NULL;
}

TermList with_selected_apart(Sweep *sweep, const Domain *domain, Expr *read, Term gradient) {
  Splitter s = {sweep, .summed = ((1U << domain->rank) - 1) & ~axes_in(read)};
  Expr *rest = s.summed && !gradient.origin ? without_selected(&s, gradient.value) : gradient.value;
  EACH(term, s.selected) *term = masked(with_value(*term, as_read(sweep->c, domain, term->value)), gradient.mask);
  if (rest && s.selected.count) gradient.value = as_read(sweep->c, domain, rest);
  if (rest) PUSH(sweep->c->arena, &s.selected, gradient);
  return s.selected;
}
