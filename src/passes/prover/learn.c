// Turns an assumed condition into bounds, relations, multiples and replacements, and follows up what those force.
#include "ir/evaluate.h"
#include "passes/prover/knowledge.h"

// Consequences followed per assumption. Two inequalities can otherwise tighten each other for ever.
enum { LEARNING_BUDGET = 48 };

static void learn(Knowledge *k, Expr *condition);
static void learn_nonnegative(Knowledge *k, Expr *p);
static void narrow(Knowledge *k, Expr *monomial, Interval range);

static void forget_memos(Knowledge *k) {
  Map empty = {.arena = pool_arena(k->pool)};
  k->memos = (Memos){.intervals = empty, .congruences = empty, .signs = empty, .relations = empty};
  for (int stage = 0; stage < STAGE_COUNT; stage++) k->memos.rewritten[stage] = empty;
}

static void note_news_about(Knowledge *k, const Expr *e) {
  if (e->on_host) k->same_sizes = k;
  forget_memos(k);
}

static bool mentions_unseen(Expr *e, const Expr *part, Map *seen) {
  if (e == part) return true;
  if (e->newest < part->newest || e->depth <= part->depth || map_get(seen, e)) return false;
  map_put(seen, e, e);
  for (int i = 0; i < e->count; i++)
    if (mentions_unseen(e->args[i], part, seen)) return true;
  return false;
}

static bool mentions(Expr *e, const Expr *part) {
  return mentions_unseen(e, part, &(Map){.arena = pool_arena(e->pool)});
}

static bool is_about(Expr *e, const Expr *part) { return e->depth <= part->depth + 2 * REACH && mentions(e, part); }

// Removes and returns those that are about `part`. Older knowledge may share the list's storage.
static ExprList take_mentioning(ExprList *list, const Expr *part) {
  ExprList taken = {0}, kept = {0};
  EACH(e, *list) {
    ExprList *side = is_about(*e, part) ? &taken : &kept;
    PUSH(pool_arena(part->pool), side, *e);
  }
  *list = kept;
  return taken;
}

static const Assumed *with_assumed(const Assumed *earlier, Expr *condition) {
  return arena_copy(pool_arena(condition->pool), &(Assumed){condition, earlier}, sizeof(Assumed));
}

// The list without the conditions that are about `part`. Those go to `taken`, oldest first.
static const Assumed *take_assumed(const Assumed *list, const Expr *part, ExprList *taken) {
  if (!list) return NULL;
  const Assumed *earlier = take_assumed(list->earlier, part, taken);
  if (!is_about(list->condition, part)) return earlier == list->earlier ? list : with_assumed(earlier, list->condition);
  PUSH(pool_arena(part->pool), taken, list->condition);
  return earlier;
}

static void learn_within(Knowledge *k, Expr *e, Interval range) {
  if (range.low > INT64_MIN) learn(k, expr_at_most(expr_index(k->pool, range.low), e));
  if (range.high < INT64_MAX) learn(k, expr_at_most(e, expr_index(k->pool, range.high)));
}

// What was known about the old expression is learnt again, about the new.
static void replace(Knowledge *k, Expr *old, Expr *value) {
  Interval range = interval_of(k, old);
  map_put(&k->replacements, old, value);
  if (old->op == OP_MUL) PUSH(pool_arena(k->pool), &k->products, old);
  if (old->op == OP_VAR) take_mentioning(&k->relations, old);
  if (old->on_host) k->host = k;
  if (old->on_host && old->depth < k->horizon) k->horizon = old->depth;
  note_news_about(k, old);
  ExprList stale = {0};
  k->assumed = take_assumed(k->assumed, old, &stale);
  take_mentioning(&k->open, old);
  if (old->type == TYPE_INDEX) learn_within(k, value, range);
  EACH(condition, stale) learn(k, *condition);
}

static void learn_multiple(Knowledge *k, Expr *value, Expr *modulus) {
  if (expr_is_const(value)) return;
  if (expr_is_const(modulus) && modulus->integer > 0) {
    if (is_exact_quotient(k, value) && expr_is_const(value->args[1])) {
      learn_multiple(k, value->args[0], poly_mul(modulus, value->args[1]));
      return;
    }
    int64_t known = divisor_of(k, value);
    if (known) modulus = poly_scale(modulus, known / gcd(known, modulus->integer));
  }
  if (value->op == OP_VAR && value->var->kind == VAR_ADDRESS && expr_is_const(modulus) && modulus->integer > 0) {
    map_put(&k->alignments, value, modulus);
    note_news_about(k, value);
    return;
  }
  Expr *quotient = expr_div(value, modulus);
  bool is_monomial = value->op != OP_ADD && term_coefficient(value) == 1;
  if (!is_monomial || modulus->op == OP_ADD || (value->op == OP_FLOOR_DIV && !is_exact_quotient(k, value)))
    quotient = NULL;
  PUSH(pool_arena(k->pool), &k->multiples, (Multiple){value, modulus, quotient});
  note_news_about(k, value);
}

// From `sign * extremum + ... >= 0`: every operand satisfies it, or else the only one that can.
static void learn_from_extremum(Knowledge *k, Expr *p, Expr *atom, bool holds_for_all) {
  Expr *candidate = NULL;
  for (int i = 0; i < atom->count; i++) {
    Expr *instance = poly_replace(p, atom, atom->args[i]);
    if (holds_for_all) learn_nonnegative(k, instance);
    if (holds_for_all || interval_of(k, instance).high < 0) continue;
    if (candidate) return;
    candidate = instance;
  }
  if (candidate) learn_nonnegative(k, candidate);
}

// What `p >= 0` says about the operands of its atoms.
static void learn_operands(Knowledge *k, Expr *p) {
  if (p->depth > SHALLOW_DEPTH && p->depth < k->horizon) return;
  for (int i = 0; i < term_count(p) && k->learning_budget > 0; i++) {
    Expr *term = term_at(p, i), *atom = term_degree(term) == 1 ? term_atom(term, 0) : NULL;
    if (!atom || atom->on_host != p->on_host || !atom->count || !expr_is_const(poly_cofactor(p, atom))) continue;
    int64_t coefficient = term_coefficient(term);
    if (atom->op == OP_MIN || atom->op == OP_MAX) {
      learn_from_extremum(k, p, atom, (atom->op == OP_MIN) == (coefficient > 0));
    } else if (atom->op == OP_ABS && coefficient < 0) {
      learn_nonnegative(k, poly_replace(p, atom, atom->args[0]));
      learn_nonnegative(k, poly_replace(p, atom, poly_negate(atom->args[0])));
    } else if (atom->op == OP_FLOOR_DIV && gcd(coefficient, 0) == 1 && interval_of(k, atom->args[1]).low > 0) {
      Expr *a = atom->args[0], *b = atom->args[1], *scaled = poly_mul(poly_sub(p, term), b);
      if (coefficient == 1) learn_nonnegative(k, poly_add(scaled, a));
      if (coefficient == -1) learn_nonnegative(k, poly_offset(poly_sub(poly_add(scaled, b), a), -1));
    }
  }
}

// Bounds each of a product's non-negative factors by the bounds of the others, and the reverse.
static void narrow_factors(Knowledge *k, Expr *product, Interval range) {
  for (int i = 0; i < product->count; i++)
    if (interval_of(k, product->args[i]).low < 0) return;
  for (int i = 0; i < product->count; i++) {
    Expr *rest = term_quotient(product, product->args[i]);
    if (!rest) continue;
    Interval others = interval_of(k, rest), factor = {0, INT64_MAX};
    if (range.low > 0 && others.high > 0) factor.low = (range.low - 1) / others.high + 1;
    if (range.high < INT64_MAX && others.low > 0) factor.high = floor_divide(range.high, others.low);
    narrow(k, product->args[i], factor);
    int64_t least = interval_of(k, product->args[i]).low;
    if (rest->op == OP_MUL && range.high < INT64_MAX && least > 0)
      narrow(k, rest, (Interval){0, floor_divide(range.high, least)});
  }
}

// `coefficient * monomial + offset >= 0`
static void narrow_term(Knowledge *k, Expr *term, int64_t offset) {
  int64_t coefficient = term_coefficient(term);
  if (offset == INT64_MIN || coefficient == INT64_MIN) return;
  Interval range = {INT64_MIN, INT64_MAX};
  if (coefficient > 0)
    range.low = -floor_divide(offset, coefficient);
  else
    range.high = floor_divide(offset, -coefficient);
  narrow(k, term_with_coefficient(term, 1), range);
}

// Bounds each term of `relation >= 0` by the bounds of the others.
static void propagate(Knowledge *k, Expr *relation) {
  for (int i = 0; i < term_count(relation); i++) {
    Expr *term = term_at(relation, i);
    int64_t others = expr_is_const(term) ? INT64_MAX : interval_of(k, poly_sub(relation, term)).high;
    if (others == INT64_MAX) continue;
    narrow_term(k, term, others);
    Expr *monomial = term_with_coefficient(term, 1);
    if (monomial->op == OP_MUL && --k->learning_budget > 0) narrow_factors(k, monomial, interval_of(k, monomial));
  }
}

// Says whether that was news.
static bool record_bounds(Knowledge *k, Expr *e, Interval range) {
  Interval old = interval_of(k, e);
  if (range.low <= old.low && range.high >= old.high) return false;
  if (range.low < old.low) range.low = old.low;
  if (range.high > old.high) range.high = old.high;
  k->is_contradictory |= range.low > range.high;
  if (k->is_contradictory) return false;
  map_put(&k->bounds, e, arena_copy(pool_arena(k->pool), &range, sizeof range));
  note_news_about(k, e);
  return true;
}

static void narrow(Knowledge *k, Expr *monomial, Interval range) {
  if (!record_bounds(k, monomial, range)) return;
  Interval now = interval_of(k, monomial);
  bool is_fixed = now.low == now.high && now.low > INT64_MIN && now.high < INT64_MAX;
  if (is_fixed && monomial->op == OP_MOD)
    learn_multiple(k, poly_offset(monomial->args[0], -now.low), monomial->args[1]);
  if (--k->learning_budget > 0) {
    if (monomial->op == OP_MUL) narrow_factors(k, monomial, now);
    if (monomial->count && range.low > INT64_MIN) learn_operands(k, poly_offset(monomial, -range.low));
    if (monomial->count && range.high < INT64_MAX) learn_operands(k, poly_offset(poly_negate(monomial), range.high));
    ExprList relations = k->relations;
    EACH(relation, relations) {
      if (poly_has_atom(*relation, term_atom(monomial, 0))) propagate(k, *relation);
    }
  }
  if (is_fixed && !map_get(&k->replacements, monomial)) replace(k, monomial, expr_index(k->pool, now.low));
}

// An index below an extent makes the extent positive: each term with an index gives way to its upper bound.
static void learn_host_part(Knowledge *k, Expr *p) {
  Expr *part = expr_index(k->pool, 0);
  for (int i = 0; i < term_count(p); i++) {
    Expr *term = term_at(p, i);
    int64_t high = term->on_host ? 0 : interval_of(k, term).high;
    if (high == INT64_MAX) return;
    part = term->on_host ? poly_add(part, term) : poly_offset(part, high);
  }
  if (term_count(poly_without_constant(part)) > 1) learn_nonnegative(k, part);
}

static void learn_nonnegative(Knowledge *k, Expr *p) {
  p = reduce_gap(simplified(k, p));
  Congruence c = congruence_of(k, p);
  if (c.modulus > 1) p = poly_offset(p, -c.residue);
  Interval range = interval_of(k, p);
  k->is_contradictory |= range.high < 0;
  if (range.low >= 0 || k->is_contradictory) return;
  Expr *part = poly_without_constant(p);
  int64_t constant = poly_constant(p);
  if (part->op == OP_ADD || term_degree(part) > 1) PUSH(pool_arena(k->pool), &k->relations, p);
  note_news_about(k, p);
  if (part->op != OP_ADD) {
    narrow_term(k, part, constant);
    return;
  }
  if (constant > INT64_MIN) {
    record_bounds(k, part, (Interval){-constant, INT64_MAX});
    record_bounds(k, poly_negate(part), (Interval){INT64_MIN, constant});
  }
  propagate(k, p);
  if (--k->learning_budget <= 0) return;
  if (!p->on_host) learn_host_part(k, p);
  learn_operands(k, p);
}

// How much is gained by replacing the monomial. Indices and strides go first, then clamps, scalars and sizes.
static int replacement_rank(const Expr *monomial) {
  if (monomial->op == OP_VAR)
    return monomial->var->kind > VAR_SCALAR ? 5 + (int)monomial->var->kind : 2 + (monomial->var->kind == VAR_SCALAR);
  return monomial->op == OP_MIN || monomial->op == OP_MAX || monomial->op == OP_SELECT ? 4 : 1;
}

// The monomial that `gap == 0` is best solved for, or NULL.
static Expr *solve(Expr *gap, Expr **value) {
  Expr *best = NULL;
  for (int i = 0; i < term_count(gap); i++) {
    Expr *term = term_at(gap, i), *monomial = term_with_coefficient(term, 1);
    int64_t coefficient = term_coefficient(term);
    if (expr_is_const(monomial) || (coefficient != 1 && coefficient != -1) || monomial->on_host != gap->on_host)
      continue;
    int gain = best ? replacement_rank(monomial) - replacement_rank(best) : 1;
    if (gain < 0 || (gain == 0 && monomial->depth < best->depth)) continue;
    Expr *others = poly_scale(poly_sub(gap, term), -coefficient);
    if (mentions(others, monomial) || !expr_is(poly_cofactor(others, monomial), 0)) continue;
    best = monomial;
    *value = others;
  }
  return best;
}

static void learn_zero(Knowledge *k, Expr *gap) {
  Expr *value = NULL;
  Expr *monomial = solve(gap, &value);
  if (!monomial || monomial->op != OP_VAR) {
    learn_nonnegative(k, gap);
    learn_nonnegative(k, poly_negate(gap));
    // Each side by itself: their difference is by now known to be 0.
    if (monomial) monomial = solve(poly_sub(simplified(k, monomial), simplified(k, value)), &value);
  }
  if (!monomial || k->is_contradictory) return;
  if (monomial->op == OP_MOD) learn_multiple(k, poly_sub(monomial->args[0], value), monomial->args[1]);
  replace(k, monomial, value);
}

static void learn_truth(Knowledge *k, Expr *condition) {
  Expr *negation = simplified(k, expr_unary(OP_NOT, condition));
  map_put(&k->replacements, condition, expr_bool(k->pool, true));
  if (!expr_is_const(negation)) map_put(&k->replacements, negation, expr_bool(k->pool, false));
  note_news_about(k, condition);
}

static void learn_nonzero(Knowledge *k, Expr *condition) {
  Expr *gap = comparison_gap(condition);
  if (prove_nonnegative(k, gap)) {
    learn_nonnegative(k, poly_offset(gap, -1));
  } else if (prove_nonnegative(k, poly_negate(gap))) {
    learn_nonnegative(k, poly_offset(poly_negate(gap), -1));
  } else {
    learn_truth(k, condition);
    for (int i = 0; gap->op == OP_MUL && term_degree(gap) > 1 && i < gap->count; i++)
      learn(k, expr_with_int(OP_NE, gap->args[i], 0));
  }
}

static void learn_inequality(Knowledge *k, Expr *gap) {
  bool is_tight = gap->on_host && prove_nonnegative(k, poly_negate(gap));
  if (is_tight)
    learn_zero(k, gap);
  else
    learn_nonnegative(k, gap);
}

static void learn(Knowledge *k, Expr *condition) {
  if (k->is_contradictory) return;
  if (condition->op != OP_AND) condition = simplified(k, condition);
  if (expr_is_const(condition)) {
    k->is_contradictory = !condition->integer;
  } else if (condition->op == OP_AND) {
    for (int i = 0; i < condition->count; i++) learn(k, condition->args[i]);
  } else {
    k->assumed = with_assumed(k->assumed, condition);
    if (condition->op == OP_OR || condition->op == OP_NE) PUSH(pool_arena(k->pool), &k->open, condition);
    if (!is_index_comparison(condition))
      learn_truth(k, condition);
    else if (condition->op == OP_EQ)
      learn_zero(k, comparison_gap(condition));
    else if (condition->op == OP_NE)
      learn_nonzero(k, condition);
    else
      learn_inequality(k, comparison_gap(condition));
  }
}

// A later fact can rule out an alternative of an earlier `or`, or give an earlier `!=` a sign.
static void revisit_open_facts(Knowledge *k) {
  ExprList facts = k->open;
  EACH(fact, facts) {
    if (!map_get(&k->replacements, *fact)) continue;
    if ((*fact)->op == OP_NE) {
      Expr *gap = is_index_comparison(*fact) ? comparison_gap(*fact) : NULL;
      if (gap && interval_of(k, gap).low == 0) learn_nonnegative(k, poly_offset(gap, -1));
      if (gap && interval_of(k, gap).high == 0) learn_nonnegative(k, poly_offset(poly_negate(gap), -1));
      continue;
    }
    ExprList open = {0};
    for (int i = 0; i < (*fact)->count; i++)
      if (!expr_is(simplified(k, (*fact)->args[i]), 0)) PUSH(pool_arena(k->pool), &open, (*fact)->args[i]);
    if (open.count < 2) learn(k, open.count ? open.items[0] : expr_bool(k->pool, false));
  }
}

Knowledge *knowledge_new(Pool *pool) {
  Arena *arena = pool_arena(pool);
  Knowledge *k = NEW(arena, Knowledge);
  *k = (Knowledge){.pool = pool, .host = k, .same_sizes = k};
  k->successors = k->alignments = k->bounds = k->replacements = (Map){.arena = arena};
  forget_memos(k);
  return k;
}

static Knowledge *successor_of(const Knowledge *k) {
  Knowledge *next = arena_copy(pool_arena(k->pool), k, sizeof *k);
  next->successors = (Map){.arena = pool_arena(k->pool)};
  next->bounds = map_extending(&k->bounds);
  next->replacements = map_extending(&k->replacements);
  next->alignments = map_extending(&k->alignments);
  // A full list moves before it grows, so the two can share their storage until then.
  next->open.capacity = k->open.count;
  next->products.capacity = k->products.count;
  next->relations.capacity = k->relations.count;
  next->multiples.capacity = k->multiples.count;
  next->learning_budget = LEARNING_BUDGET;
  forget_memos(next);
  return next;
}

Knowledge *knowledge_with(Knowledge *k, Expr *condition) {
  Knowledge *next = map_get(&k->successors, condition);
  if (next) return next;
  next = k;
  if (condition->op == OP_AND) {
    for (int i = 0; i < condition->count; i++) next = knowledge_with(next, condition->args[i]);
  } else if (!expr_is(simplified(k, condition), 1)) {
    next = successor_of(k);
    next->earlier_host = k->host;
    next->horizon = simplified(k, condition)->depth - REACH;
    learn(next, simplified(k, condition));
    if (condition->on_host) {
      next->host = next;
      note_news_about(next, condition);
      revisit_open_facts(next);
    }
    // Code that never runs is still lowered, and needs the facts that come later: the bounds of its loops.
    if (next->is_contradictory) {
      next = successor_of(k);
      next->has_refused = true;
    }
  }
  map_put(&k->successors, condition, next);
  return next;
}
