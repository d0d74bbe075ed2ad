// Rules that remove each comparison, mask, `min` and `max` that the facts decide.
#include <stddef.h>

#include "passes/rules/rules.h"

static Expr *decide_order(Knowledge *k, Expr *e) {
  Expr *gap = comparison_gap(e), *difference = poly_offset(gap, 1);
  // A square is positive once its root is not 0.
  if (difference->op == OP_MUL && interval_of(k, difference).low == 0 && prove_nonzero(k, difference))
    return expr_bool(k->pool, true);
  return prove_nonnegative(k, gap) ? expr_bool(k->pool, true)
         : prove_negative(k, gap)  ? expr_bool(k->pool, false)
                                   : NULL;
}

static Expr *decide_equality(Knowledge *k, Expr *e) {
  Expr *gap = comparison_gap(e);
  if (prove_nonzero(k, gap)) return expr_bool(k->pool, e->op == OP_NE);
  return prove_nonnegative(k, gap) && prove_nonnegative(k, poly_negate(gap)) ? expr_bool(k->pool, e->op == OP_EQ)
                                                                             : NULL;
}

// The sides were simplified apart, and may have more to cancel together.
static Expr *simplify_gap(Knowledge *k, Expr *e) {
  Expr *gap = comparison_gap(e), *simpler = simplified(k, gap);
  return simpler == gap ? NULL : compare_gap(e->op, simpler);
}

// With 0 <= r < g, the sign of g * x + r is that of x. So a mask depends on the leading digits alone.
static Expr *drop_low_digits(Knowledge *k, Expr *e) {
  Expr *gap = comparison_gap(e), *high, *low;
  Atoms atoms = poly_atoms(gap);
  for (int i = 0; i < atoms.count; i++) {
    if (atoms.items[i]->on_host != gap->on_host) continue;
    Expr *g = poly_cofactor(gap, atoms.items[i]);
    if (interval_of(k, g).high < 0) g = poly_negate(g);
    if (!expr_is(g, 1) && interval_of(k, g).low > 0 && split_digits(k, gap, g, &high, &low))
      return compare_gap(OP_LE, high);
  }
  return NULL;
}

static Expr *without_operand(const Expr *e, int dropped) {
  Expr **kept = NEW_ARRAY(pool_arena(e->pool), Expr *, e->count);
  for (int i = 0; i < e->count; i++)
    if (i != dropped) kept[i - (i > dropped)] = e->args[i];
  return e->count == 2 ? kept[0] : expr_rebuild(e, e->count - 1, kept);
}

// i < max(0, n) is i < n, for an i that is not negative.
static Expr *drop_decided_operand(Knowledge *k, Expr *e) {
  Expr *gap = comparison_gap(e);
  Atoms atoms = poly_atoms(gap);
  for (int i = 0; i < atoms.count; i++) {
    Expr *atom = atoms.items[i];
    if (atom->op != OP_MIN && atom->op != OP_MAX) continue;
    Expr *cofactor = poly_cofactor(gap, atom);
    if (!expr_is_const(cofactor)) continue;
    bool needs_all = (atom->op == OP_MIN) == (cofactor->integer > 0);
    for (int j = 0; j < atom->count; j++) {
      Expr *instance = poly_replace(gap, atom, atom->args[j]);
      Interval range = interval_of(k, instance);
      if (needs_all ? range.low >= 0 : range.high < 0)
        return compare_gap(OP_LE, poly_replace(gap, atom, without_operand(atom, j)));
    }
  }
  return NULL;
}

// A comparison of a selection that each branch decides is the selection's condition, or its negation.
static Expr *compare_branches(Knowledge *k, Expr *e) {
  Expr *gap = comparison_gap(e), *term = poly_without_constant(gap);
  if (term->op == OP_ADD || term_degree(term) != 1 || term_atom(term, 0)->op != OP_SELECT) return NULL;
  Expr *selection = term_atom(term, 0);
  if (!expr_is_const(selection->args[1]) && !expr_is_const(selection->args[2])) return NULL;
  Expr *if_true = compare_gap(e->op, poly_replace(gap, selection, selection->args[1]));
  Expr *if_false = compare_gap(e->op, poly_replace(gap, selection, selection->args[2]));
  bool are_decided = expr_is_const(simplified(k, if_true)) && expr_is_const(simplified(k, if_false));
  return are_decided ? expr_select(selection->args[0], if_true, if_false) : NULL;
}

static Expr *decide_by_intervals(Knowledge *k, Expr *e) {
  Type type = e->args[0]->type;
  if (type_is_float(type)) return NULL;
  if (e->args[0] == e->args[1]) return expr_bool(k->pool, e->op == OP_LE || e->op == OP_EQ);
  Interval a = interval_of(k, e->args[0]), b = interval_of(k, e->args[1]);
  if (a.high < b.low) return expr_bool(k->pool, e->op != OP_EQ);
  if (a.low > b.high) return expr_bool(k->pool, e->op == OP_NE);
  if (e->op == OP_LE && a.high == b.low) return expr_bool(k->pool, true);
  return e->op == OP_LT && a.low == b.high ? expr_bool(k->pool, false) : NULL;
}

// Drops an operand that another one makes redundant.
static Expr *drop_redundant(Knowledge *k, Expr *e, bool (*precedes)(Knowledge *, Expr *, Expr *), bool keeps_first) {
  for (int i = 0; i < e->count; i++)
    for (int j = 0; j < e->count; j++)
      if (i != j && precedes(k, e->args[i], e->args[j])) return without_operand(e, keeps_first ? j : i);
  return NULL;
}

static Expr *drop_dominated(Knowledge *k, Expr *e) { return drop_redundant(k, e, prove_at_most, e->op == OP_MIN); }

// min(n, max(a, min(b, m))) is min(n, max(a, b)) when n <= m, and likewise with `min` and `max` exchanged.
static Expr *drop_inner_clamp(Knowledge *k, Expr *e) {
  if (e->count != 2) return NULL;
  for (int side = 0; side < 2; side++) {
    Expr *outer = e->args[side], *middle = e->args[1 - side];
    if (middle->op != (e->op == OP_MIN ? OP_MAX : OP_MIN)) continue;
    for (int i = 0; i < middle->count; i++) {
      Expr *inner = middle->args[i];
      for (int j = 0; inner->op == e->op && j < inner->count; j++) {
        if (!(e->op == OP_MIN ? prove_at_most(k, outer, inner->args[j]) : prove_at_most(k, inner->args[j], outer)))
          continue;
        return expr_binary(e->op, outer,
                           expr_binary(middle->op, without_operand(middle, i), without_operand(inner, j)));
      }
    }
  }
  return NULL;
}

// max(max(n - 1, 0) - 1, 0) is max(n - 2, 0): an operand of a shifted inner `max` competes with the outer ones.
static Expr *drop_shifted_operand(Knowledge *k, Expr *e) {
  if (e->count != 2) return NULL;
  for (int side = 0; side < 2; side++) {
    Expr *other = e->args[1 - side], *sum = e->args[side];
    for (int t = 0; sum->op == OP_ADD && t < sum->count; t++) {
      Expr *inner = sum->args[t];
      for (int i = 0; inner->op == e->op && i < inner->count; i++) {
        Expr *shift = poly_sub(sum, inner);
        Interval excess = interval_of(k, poly_sub(poly_add(shift, inner->args[i]), other));
        if (e->op == OP_MIN ? excess.low >= 0 : excess.high <= 0)
          return expr_binary(e->op, other, expr_add(shift, without_operand(inner, i)));
      }
    }
  }
  return NULL;
}

// Whether `known >= 0` gives `goal >= 0`. The facts alone do not, so something has to cancel.
static bool gap_implies(Knowledge *k, Expr *known, Expr *goal) {
  Expr *difference = poly_sub(goal, known);
  int apart = term_count(poly_without_constant(goal)) + term_count(poly_without_constant(known));
  return term_count(poly_without_constant(difference)) < apart && prove_nonnegative(k, difference);
}

static bool comparison_implies(Knowledge *k, const Expr *a, Expr *goal) {
  Expr *known = comparison_gap(a);
  return gap_implies(k, known, goal) || (a->op == OP_EQ && gap_implies(k, poly_negate(known), goal));
}

bool implies(Knowledge *k, Expr *a, Expr *b) {
  if (a == b) return true;
  for (int i = 0; a->op == OP_AND && i < a->count; i++)
    if (a->args[i] == b || (b->op != OP_OR && implies(k, a->args[i], b))) return true;
  for (int i = 0; b->op == OP_OR && i < b->count; i++)
    if (b->args[i] == a || (b->args[i]->op != OP_AND && implies(k, a, b->args[i]))) return true;
  if (!is_index_comparison(a) || !is_index_comparison(b) || a->op == OP_NE || b->op == OP_EQ) return false;
  Expr *gap = comparison_gap(b);
  if (b->op != OP_NE) return comparison_implies(k, a, gap);
  return comparison_implies(k, a, poly_offset(gap, -1)) || comparison_implies(k, a, poly_offset(poly_negate(gap), -1));
}

static Expr *drop_implied(Knowledge *k, Expr *e) { return drop_redundant(k, e, implies, e->op == OP_AND); }

static Expr *opposite_operands(Knowledge *k, Expr *e) {
  for (int i = 0; i < e->count; i++) {
    Expr *negation = simplified(k, expr_unary(OP_NOT, e->args[i]));
    for (int j = 0; j < e->count; j++)
      if (i != j && (e->op == OP_AND ? implies(k, e->args[j], negation) : implies(k, negation, e->args[j])))
        return expr_bool(k->pool, e->op == OP_OR);
  }
  return NULL;
}

// a <= b and b <= a is a == b, and a < b or b < a is a != b.
static Expr *join_bounds(Knowledge *k, Expr *e) {
  (void)k;
  for (int i = 0; i < e->count; i++) {
    if (!is_index_comparison(e->args[i]) || e->args[i]->op > OP_LE) continue;
    Expr *gap = poly_offset(comparison_gap(e->args[i]), e->op == OP_OR);
    Expr *opposite = compare_gap(OP_LE, poly_offset(poly_negate(gap), e->op == OP_OR ? -1 : 0));
    for (int j = i + 1; j < e->count; j++) {
      if (e->args[j] != opposite) continue;
      Expr *joined = compare_gap(e->op == OP_AND ? OP_EQ : OP_NE, gap);
      return e->count == 2 ? joined : expr_binary(e->op, without_operand(without_operand(e, j), i), joined);
    }
  }
  return NULL;
}

const Rule predicate_rules[] = {
    {"simplify_gap", ON_COMPARISONS, INDICES, simplify_gap},
    {"decide_order", ON(LT) | ON(LE), INDICES, decide_order},
    {"decide_equality", ON(EQ) | ON(NE), INDICES, decide_equality},
    {"drop_low_digits", ON(LT) | ON(LE), INDICES, drop_low_digits},
    {"drop_decided_operand", ON(LT) | ON(LE), INDICES, drop_decided_operand},
    {"compare_branches", ON_COMPARISONS, INDICES, compare_branches},
    {"decide_by_intervals", ON_COMPARISONS, VALUES, decide_by_intervals},
    {"drop_dominated", ON(MIN) | ON(MAX), INDICES, drop_dominated},
    {"drop_inner_clamp", ON(MIN) | ON(MAX), INDICES, drop_inner_clamp},
    {"drop_shifted_operand", ON(MIN) | ON(MAX), INDICES, drop_shifted_operand},
    {"drop_implied", ON(AND) | ON(OR), VALUES, drop_implied},
    {"opposite_operands", ON(AND) | ON(OR), VALUES, opposite_operands},
    {"join_bounds", ON(AND) | ON(OR), VALUES, join_bounds},
    {0},
};
