// Proves `p >= 0` by replacing one atom after another with a bound on it, until an interval settles the matter.
#include "ir/evaluate.h"
#include "passes/prover/knowledge.h"

enum { STEP_BUDGET = 96, MAX_PATH = 48, MAX_CASES = 4 };

typedef struct {
  Knowledge *k;
  int budget;
  int horizon; // a deep atom below this depth is not opened
  int used_count, case_count;
  Expr *used[MAX_PATH];   // the relations on the way here; using one twice would go round in circles
  Expr *cases[MAX_CASES]; // the gaps of the conditions of the selections on the way here
} Search;

// `goal == cofactor * atom + ...`, where the cofactor is never negative (sign 1) or never positive (sign -1).
typedef struct {
  Expr *goal, *atom, *cofactor;
  int sign;
} Pivot;

static bool search(Search *s, Expr *goal);

static bool holds_with(Search *s, const Pivot *pivot, Expr *bound) {
  return search(s, poly_replace(pivot->goal, pivot->atom, bound));
}

// Subtracts the multiple of `relation >= 0` that cancels the pivot. Where the goal must be scaled for that, it goes
// as `goal + 1 > 0`, which loses nothing on integers.
static bool follows_from(Search *s, const Pivot *pivot, Expr *relation) {
  Expr *scale = poly_cofactor(relation, pivot->atom), *rest;
  if (expr_is(scale, 0)) return false;
  Interval range = interval_of(s->k, scale);
  if (pivot->sign > 0 ? range.low <= 0 : range.high >= 0) return false;
  Expr *times = poly_divide(pivot->cofactor, scale, &rest);
  if (expr_is(rest, 0)) return search(s, poly_sub(pivot->goal, poly_mul(times, relation)));
  Expr *strict = poly_sub(poly_mul(scale, poly_offset(pivot->goal, 1)), poly_mul(pivot->cofactor, relation));
  return search(s, poly_offset(poly_scale(strict, pivot->sign), -1));
}

static bool follows_once(Search *s, const Pivot *pivot, Expr *relation) {
  for (int i = 0; i < s->used_count; i++)
    if (s->used[i] == relation) return false;
  if (s->used_count == MAX_PATH) return false;
  s->used[s->used_count++] = relation;
  bool follows = follows_from(s, pivot, relation);
  s->used_count--;
  return follows;
}

// What bounds an index says too little about the sizes in it.
static bool can_bound(Expr *relation, const Expr *atom) {
  return (relation->on_host || !atom->on_host) && poly_has_atom(relation, atom);
}

static const ExprList *relations_about(Knowledge *k, const Expr *atom) {
  ExprList *found = map_get(&k->memos.relations, atom);
  if (found) return found;
  found = NEW(pool_arena(k->pool), ExprList);
  EACH(relation, k->relations) {
    if (can_bound(*relation, atom)) PUSH(pool_arena(k->pool), found, *relation);
  }
  map_put(&k->memos.relations, atom, found);
  return found;
}

static bool by_relations(Search *s, const Pivot *pivot) {
  for (int i = s->case_count - 1; i >= 0; i--)
    if (can_bound(s->cases[i], pivot->atom) && follows_once(s, pivot, s->cases[i])) return true;
  const ExprList *relations = relations_about(s->k, pivot->atom);
  for (int i = relations->count - 1; i >= 0 && s->budget > 0; i--)
    if (follows_once(s, pivot, relations->items[i])) return true;
  return false;
}

static bool by_interval(Search *s, const Pivot *pivot) {
  Interval range = interval_of(s->k, pivot->atom);
  int64_t bound = pivot->sign > 0 ? range.low : range.high;
  return bound != (pivot->sign > 0 ? INT64_MIN : INT64_MAX) && holds_with(s, pivot, expr_index(s->k->pool, bound));
}

// Whether the atom's cases, taken together, say all that there is to say about it.
static bool splits_into_cases(const Pivot *pivot) {
  return pivot->atom->op == OP_SELECT || pivot->atom->op == (pivot->sign > 0 ? OP_MIN : OP_MAX);
}

static bool by_extremum(Search *s, const Pivot *pivot) {
  bool needs_all = splits_into_cases(pivot);
  for (int i = pivot->atom->count - 1; i >= 0; i--)
    if (holds_with(s, pivot, pivot->atom->args[i]) != needs_all) return !needs_all;
  return needs_all;
}

static bool holds_in_case(Search *s, const Pivot *pivot, bool is_taken) {
  Expr *condition = pivot->atom->args[0];
  bool is_usable = is_index_comparison(condition) && condition->op <= OP_LE && s->case_count < MAX_CASES;
  if (is_usable) {
    Expr *gap = comparison_gap(condition);
    s->cases[s->case_count++] = is_taken ? gap : poly_offset(poly_negate(gap), -1);
  }
  bool holds = holds_with(s, pivot, pivot->atom->args[is_taken ? 1 : 2]);
  s->case_count -= is_usable;
  return holds;
}

// `a - b * (a // b)` is the remainder, and lies within its bounds.
static bool by_quotient(Search *s, const Pivot *pivot) {
  Expr *a = pivot->atom->args[0], *b = pivot->atom->args[1];
  Interval divisor = interval_of(s->k, b);
  if (divisor.low > 0) {
    Expr *remainder = poly_sub(a, poly_mul(b, pivot->atom));
    Interval range = interval_of(s->k, expr_mod(a, b));
    if (range.low < 0) range.low = 0;
    Expr *most = expr_is_const(b) || range.high == 0 ? expr_index(a->pool, range.high) : poly_offset(b, -1);
    if (follows_from(s, pivot, pivot->sign < 0 ? poly_offset(remainder, -range.low) : poly_sub(most, remainder)))
      return true;
  }
  return pivot->sign < 0 && !expr_is_const(b) && interval_of(s->k, a).low >= 0 && holds_with(s, pivot, a);
}

static bool by_remainder(Search *s, const Pivot *pivot) {
  Expr *a = pivot->atom->args[0], *b = pivot->atom->args[1];
  Interval divisor = interval_of(s->k, b);
  if (pivot->sign > 0) return divisor.high < 0 && holds_with(s, pivot, poly_offset(b, 1));
  if (divisor.low >= 0 && !expr_is_const(b) && holds_with(s, pivot, poly_offset(b, divisor.low > 0 ? -1 : 0)))
    return true;
  return interval_of(s->k, a).low >= 0 && holds_with(s, pivot, a);
}

static bool by_absolute_value(Search *s, const Pivot *pivot) {
  bool needs_both = pivot->sign < 0;
  if (holds_with(s, pivot, pivot->atom->args[0]) != needs_both) return !needs_both;
  return holds_with(s, pivot, poly_negate(pivot->atom->args[0]));
}

static bool by_definition(Search *s, const Pivot *pivot) {
  if (pivot->atom->depth > SHALLOW_DEPTH && pivot->atom->depth < s->horizon) return false;
  switch (pivot->atom->op) {
  case OP_MIN:
  case OP_MAX: return by_extremum(s, pivot);
  case OP_SELECT: return holds_in_case(s, pivot, true) && holds_in_case(s, pivot, false);
  case OP_FLOOR_DIV: return by_quotient(s, pivot);
  case OP_MOD: return by_remainder(s, pivot);
  case OP_ABS: return by_absolute_value(s, pivot);
  default: return false;
  }
}

static bool is_extremum(const Expr *atom) { return atom->op == OP_MIN || atom->op == OP_MAX; }

static bool eliminate(Search *s, const Pivot *pivot) {
  if (by_relations(s, pivot) || by_definition(s, pivot)) return true;
  // The operands of an extremum bound it at least as well as its interval, unless that was assumed.
  return (!is_extremum(pivot->atom) || map_get(&s->k->bounds, pivot->atom)) && by_interval(s, pivot);
}

// Bounds are stated in terms of what is older and simpler, so those atoms go last.
static bool goes_before(const Expr *a, const Expr *b) {
  if (a->on_host != b->on_host) return b->on_host;
  return a->depth != b->depth ? a->depth > b->depth : expr_compare(a, b) > 0;
}

static Atoms atoms_in_order(Expr *goal) {
  Atoms atoms = poly_atoms(goal);
  for (int i = 1; i < atoms.count; i++) {
    Expr *atom = atoms.items[i];
    int at = i;
    for (; at > 0 && goes_before(atom, atoms.items[at - 1]); at--) atoms.items[at] = atoms.items[at - 1];
    atoms.items[at] = atom;
  }
  return atoms;
}

static Pivot pivot_on(Search *s, Expr *goal, Expr *atom) {
  Expr *cofactor = poly_cofactor(goal, atom);
  Interval range = interval_of(s->k, cofactor);
  return (Pivot){goal, atom, cofactor, expr_is(cofactor, 0) ? 0 : range.low >= 0 ? 1 : range.high <= 0 ? -1 : 0};
}

// With c > 0, 4 * c * (c * x * x + l * x + r + 1) is a square plus 4 * c * (r + 1) - l * l.
static bool by_completing_square(Search *s, Expr *goal, Expr *x) {
  Expr *r, *l;
  Expr *c = poly_divide(poly_divide(goal, x, &r), x, &l);
  if (interval_of(s->k, c).low <= 0) return false;
  return search(s, poly_offset(poly_sub(poly_mul(poly_scale(c, 4), poly_offset(r, 1)), poly_mul(l, l)), -1));
}

static bool by_sign_of_cofactor(Search *s, Expr *goal, Expr *atom) {
  Pivot pivot = pivot_on(s, goal, atom);
  if (pivot.sign) return false;
  if (by_completing_square(s, goal, atom)) return true;
  if (term_count(pivot.cofactor) < 2) return false;
  pivot.sign = search(s, pivot.cofactor) ? 1 : search(s, poly_negate(pivot.cofactor)) ? -1 : 0;
  return pivot.sign && eliminate(s, &pivot);
}

// Any one atom will do in a linear goal. Others are tried where the cases of one may tell the first one's operands
// apart, and where the first one's sign was open.
static bool eliminate_some_atom(Search *s, Expr *goal) {
  Atoms atoms = atoms_in_order(goal);
  bool needs_cases = false, tries_all = false;
  for (int i = 0; i < atoms.count && s->budget > 0; i++) {
    if (needs_cases && !atoms.items[i]->count) break;
    Pivot pivot = pivot_on(s, goal, atoms.items[i]);
    tries_all |= !pivot.sign && goal->on_host;
    if (!pivot.sign || (needs_cases && !splits_into_cases(&pivot))) continue;
    if (eliminate(s, &pivot)) return true;
    if (splits_into_cases(&pivot) || !(tries_all || is_extremum(pivot.atom))) return false;
    needs_cases = !tries_all;
  }
  return atoms.count && by_sign_of_cofactor(s, goal, atoms.items[0]);
}

// A variable is a 64-bit integer, which is how `min(n, 2 ** 63 - 1)` comes to be `n`.
static bool is_beyond_variable(Search *s, Expr *goal) {
  for (int i = 0; i < term_count(goal); i++) {
    Expr *term = term_at(goal, i);
    if (term_degree(term) == 1 && term_coefficient(term) == -1 && term_atom(term, 0)->op == OP_VAR &&
        interval_of(s->k, poly_sub(goal, term)).low == INT64_MAX)
      return true;
  }
  return false;
}

// Raises the constant as far as it can go without changing the answer: `8 * i - 8 >= 0` is `8 * i - 1 >= 0`.
static Expr *weakest_form(Knowledge *k, Expr *goal) {
  goal = reduce_gap(goal);
  if (!k->multiples.count) return goal;
  Congruence c = congruence_of(k, goal);
  return c.modulus > 1 ? poly_offset(goal, c.modulus - 1 - c.residue) : goal;
}

static bool search(Search *s, Expr *goal) {
  Interval range = interval_of(s->k, goal);
  if (range.low >= 0 || range.high < 0) return range.low >= 0;
  if (--s->budget < 0) return false;
  bool is_huge = poly_constant(goal) > INT64_MAX / 2 || term_coefficient(term_at(goal, 0)) == -1;
  return (is_huge && is_beyond_variable(s, goal)) || eliminate_some_atom(s, weakest_form(s->k, goal));
}

bool prove_nonnegative(Knowledge *k, Expr *p) {
  if (expr_is_const(p)) return p->integer >= 0;
  k = keeper_of(k, p);
  const Expr *answer = map_get(&k->memos.signs, p);
  if (answer) return answer->integer;
  Search s = {.k = k, .budget = STEP_BUDGET, .horizon = p->depth - REACH};
  bool holds = search(&s, p);
  map_put(&k->memos.signs, p, expr_bool(k->pool, holds));
  return holds;
}

bool prove_nonzero(Knowledge *k, Expr *p) {
  if (expr_is_const(p)) return p->integer != 0;
  Interval range = interval_of(k, p);
  if (range.low > 0 || range.high < 0 || congruence_of(k, p).residue) return true;
  const Expr *assumed = map_get(&k->replacements, compare_gap(OP_NE, p));
  if (assumed) return expr_is(assumed, 1);
  if (p->op != OP_MUL) {
    Expr *common = poly_common_factor(p);
    if (p->op == OP_ADD && !expr_is_const(common) && prove_nonzero(k, common) &&
        prove_nonzero(k, poly_cofactor(p, common)))
      return true;
    return prove_positive(k, p) || prove_negative(k, p);
  }
  for (int i = 0; i < p->count; i++)
    if (!prove_nonzero(k, p->args[i])) return false;
  return true;
}

bool has_constant_quotient(Knowledge *k, Expr *a, Expr *b, int64_t *quotient) {
  Interval range = interval_of(k, a);
  if (expr_is_const(b) && b->integer > 0 && range.low > INT64_MIN && range.high < INT64_MAX) {
    *quotient = floor_divide(range.low, b->integer);
    if (*quotient == floor_divide(range.high, b->integer)) return true;
  }
  if (!prove_positive(k, b)) return false;
  *quotient = 0;
  if (!prove_less(k, a, b)) {
    *quotient = 1;
    return prove_at_most(k, b, a) && prove_less(k, a, poly_scale(b, 2));
  }
  if (prove_nonnegative(k, a)) return true;
  *quotient = -1;
  return prove_negative(k, a) && prove_nonnegative(k, poly_add(a, b));
}
