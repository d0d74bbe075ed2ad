// Interval arithmetic whose bounds are expressions. With 0 <= t < n:
//
//   2 * t + 1 < N                      holds throughout if   2 * (n - 1) + 1 < N
//   min(t + 4, N) - t >= 4             is min(4, N - t) >= 4, and so holds if   N - (n - 1) >= 4
#include "passes/every_step.h"

#include "passes/flatten/polynomial.h"
#include "passes/simplify.h"

enum { MOST_CASES = 6 }; // minima and maxima in one sum, each of which doubles the work

typedef struct {
  Expr *low, *high; // both NULL where nothing is known
} Bounds;

typedef struct {
  const CountedLoop *loop;
  Facts *facts; // within a step
  Map known;
  int cases;
} Bounder;

Facts *facts_in_step(const Graph *graph, Facts *facts, Expr *counter) {
  if (!counter) return facts;
  const CountedLoop *loop = loop_of(graph, counter);
  facts = facts_copy(facts_in_step(graph, facts, loop->outer));
  facts_assume(facts, expr_at_most(expr_index(graph->pool, 1), loop->count));
  facts_assume(facts, expr_at_most(expr_index(graph->pool, 0), counter));
  facts_assume(facts, expr_less(counter, loop->count));
  return facts;
}

static Bounds bounds_of(Bounder *b, Expr *e);

static bool varies(const Bounder *b, Expr *e) { return innermost_counter(e) == b->loop->counter; }
static bool is_at_least(const Bounder *b, Expr *e, int least) {
  return prove(b->facts, expr_at_most(expr_index(e->pool, least), e));
}

static Bounds scaled(const Bounder *b, Bounds x, Bounds y) {
  if (is_at_least(b, x.low, 0) && is_at_least(b, y.low, 0))
    return (Bounds){expr_mul(x.low, y.low), expr_mul(x.high, y.high)};
  Expr *corners[] = {expr_mul(x.low, y.low), expr_mul(x.low, y.high), expr_mul(x.high, y.low),
                     expr_mul(x.high, y.high)};
  return (Bounds){expr_op(OP_MIN, COUNT_OF(corners), corners), expr_op(OP_MAX, COUNT_OF(corners), corners)};
}

static Bounds of_operands(Bounder *b, Expr *e) {
  int first = e->op == OP_SELECT;
  Bounds all = bounds_of(b, e->args[first]);
  for (int i = first + 1; i < e->count && all.low; i++) {
    Bounds next = bounds_of(b, e->args[i]);
    if (!next.low) return next;
    all = e->op == OP_MUL ? scaled(b, all, next)
          : e->op == OP_SELECT
              ? (Bounds){expr_min(all.low, next.low), expr_max(all.high, next.high)}
              : (Bounds){expr_binary(e->op, all.low, next.low), expr_binary(e->op, all.high, next.high)};
  }
  return all;
}

// The sum as a minimum or maximum of sums, in which terms may cancel; NULL if it holds neither.
static Expr *distributed(Bounder *b, Expr *sum) {
  for (int i = 0; i < term_count(sum) && b->cases < MOST_CASES; i++) {
    Expr *term = term_at(sum, i), *atom = term_degree(term) == 1 ? term_atom(term, 0) : NULL;
    if (!atom || (atom->op != OP_MIN && atom->op != OP_MAX) || !varies(b, atom)) continue;
    Expr **cases = NEW_ARRAY(b->known.arena, Expr *, atom->count), *rest = poly_sub(sum, term);
    for (int k = 0; k < atom->count; k++) cases[k] = poly_add(rest, poly_scale(atom->args[k], term_coefficient(term)));
    return expr_op((atom->op == OP_MIN) == (term_coefficient(term) > 0) ? OP_MIN : OP_MAX, atom->count, cases);
  }
  return NULL;
}

static Bounds of_division(Bounder *b, Expr *e) {
  Bounds x = bounds_of(b, e->args[0]), d = bounds_of(b, e->args[1]);
  Expr *zero = expr_index(e->pool, 0);
  if (!x.low || !d.low) return (Bounds){0};
  if (!is_at_least(b, e->args[1], 1))
    return e->op == OP_MOD ? (Bounds){expr_min(zero, expr_with_int(OP_ADD, d.low, 1)),
                                      expr_max(zero, expr_with_int(OP_SUB, d.high, 1))}
                           : (Bounds){0};
  if (e->op == OP_MOD) {
    Expr *last = expr_with_int(OP_SUB, d.high, 1);
    return (Bounds){zero, is_at_least(b, e->args[0], 0) ? expr_min(last, x.high) : last};
  }
  if (d.low == d.high) return (Bounds){expr_div(x.low, d.low), expr_div(x.high, d.low)};
  return (Bounds){expr_min(x.low, zero), expr_max(x.high, zero)};
}

static Bounds bounds_anew(Bounder *b, Expr *e) {
  if (e == b->loop->counter) return (Bounds){expr_index(e->pool, 0), expr_with_int(OP_SUB, b->loop->count, 1)};
  Expr *cases = e->op == OP_ADD ? distributed(b, e) : NULL;
  b->cases += cases != NULL;
  Bounds bounds = {0};
  if (e->op == OP_ADD || e->op == OP_MUL || e->op == OP_MIN || e->op == OP_MAX || e->op == OP_SELECT ||
      e->op == OP_ATOM)
    bounds = of_operands(b, cases ? cases : e);
  else if (e->op == OP_FLOOR_DIV || e->op == OP_MOD)
    bounds = of_division(b, e);
  b->cases -= cases != NULL;
  if (bounds.low) return (Bounds){simplify_expr(b->facts, bounds.low), simplify_expr(b->facts, bounds.high)};
  Interval range = facts_interval(b->facts, e);
  if (range.low == INT64_MIN || range.high == INT64_MAX) return bounds;
  return (Bounds){expr_index(e->pool, range.low), expr_index(e->pool, range.high)};
}

static Bounds bounds_of(Bounder *b, Expr *e) {
  e = simplify_expr(b->facts, e);
  if (!varies(b, e)) return (Bounds){e, e};
  if (!map_get(&b->known, e)) {
    Bounds bounds = bounds_anew(b, e);
    map_put(&b->known, e, arena_copy(b->known.arena, &bounds, sizeof bounds));
  }
  return *(Bounds *)map_get(&b->known, e);
}

static Bounder bounder_for(const Graph *graph, Facts *facts, Expr *counter) {
  return (Bounder){
      loop_of(graph, counter), facts_in_step(graph, facts, counter), {.arena = pool_arena(graph->pool)}, 0};
}

Expr *most_in_any_step(const Graph *graph, Facts *facts, Expr *e) {
  while (e && innermost_counter(e)) {
    Bounder bounder = bounder_for(graph, facts, innermost_counter(e));
    e = bounds_of(&bounder, e).high;
  }
  return e;
}

// A condition without the counter that implies this one. False where none is found.
static Expr *throughout(Bounder *b, Expr *condition) {
  if (!varies(b, condition)) return condition;
  if (condition->op == OP_AND || condition->op == OP_OR) {
    Expr *all = throughout(b, condition->args[0]);
    for (int i = 1; i < condition->count; i++) all = expr_binary(condition->op, all, throughout(b, condition->args[i]));
    return all;
  }
  Expr *zero = expr_index(condition->pool, 0);
  bool compares = condition->op >= OP_LT && condition->op <= OP_NE && condition->args[0]->type == TYPE_INDEX;
  Bounds gap = compares ? bounds_of(b, expr_sub(condition->args[0], condition->args[1])) : (Bounds){0};
  if (!gap.low) return expr_bool(condition->pool, false);
  if (condition->op == OP_EQ) return expr_and(expr_at_most(zero, gap.low), expr_at_most(gap.high, zero));
  if (condition->op == OP_NE) return expr_or(expr_less(zero, gap.low), expr_less(gap.high, zero));
  return expr_binary(condition->op, gap.high, zero);
}

static bool never_holds(Bounder *b, Expr *condition) {
  Expr *always = throughout(b, simplify_expr(b->facts, condition));
  return expr_is(simplify_expr(b->facts, always), false) && !facts_are_contradictory(b->facts);
}

void require_for_all_steps(Graph *graph, Facts *no_facts) {
  Facts *facts = facts_copy(no_facts);
  if (graph->step_requirements.count)
    EACH(requirement, graph->requirements) facts_assume(facts, requirement->condition);
  graph->requirements.capacity = graph->requirements.count; // another architecture starts from the same list
  EACH(each, graph->step_requirements) {
    Requirement requirement = *each;
    for (Expr *counter; (counter = innermost_counter(requirement.condition));) {
      Bounder bounder = bounder_for(graph, facts, counter), alone = bounder_for(graph, no_facts, counter);
      Expr *always = throughout(&bounder, simplify_expr(bounder.facts, requirement.condition));
      // Where only the other requirements rule it out, a call with no steps may be what they leave.
      if (never_holds(&bounder, requirement.condition) && never_holds(&alone, requirement.condition))
        fail_at(requirement.location, "in some step of the loop, as far as can be seen, %s", requirement.message);
      // It was worked out for loops that have steps.
      for (const Expr *each_loop = counter; each_loop; each_loop = loop_of(graph, each_loop)->outer)
        always = expr_or(expr_with_int(OP_LE, loop_of(graph, each_loop)->count, 0), always);
      requirement.condition = always;
    }
    PUSH(pool_arena(graph->pool), &graph->requirements, requirement);
  }
  graph->step_requirements.count = 0;
}
