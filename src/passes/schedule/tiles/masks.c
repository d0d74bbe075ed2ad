#include "passes/schedule/tiles/masks.h"

#include <float.h>
#include <math.h>

static bool is_wrapping(Type type) { return type == TYPE_I32 || type == TYPE_I64; }

// Positions and lengths are far from wrapping around.
static Expr *as_index(Expr *e) {
  if (expr_is_const(e)) return expr_index(e->pool, e->integer);
  if (e->op == OP_CONVERT && e->storage == e->type && (e->args[0]->type == TYPE_INDEX || e->args[0]->type == TYPE_I32))
    return e->args[0]->type == TYPE_INDEX ? e->args[0] : as_index(e->args[0]);
  if (e->op == OP_ABS) return expr_max(as_index(e->args[0]), expr_unary(OP_NEG, as_index(e->args[0])));
  bool is_scaled = e->op == OP_MUL && e->count == 2 && (e->args[0]->on_host || e->args[1]->on_host);
  bool is_linear = e->op == OP_ADD || e->op == OP_SUB || e->op == OP_NEG || e->op == OP_MIN || e->op == OP_MAX;
  bool divides = (e->op == OP_FLOOR_DIV || e->op == OP_MOD) && e->args[1]->on_host;
  if (!is_scaled && !is_linear && !divides) return expr_convert(e, TYPE_INDEX);
  Expr **args = NEW_ARRAY(pool_arena(e->pool), Expr *, e->count);
  for (int i = 0; i < e->count; i++) args[i] = as_index(e->args[i]);
  return expr_op(e->op, e->count, args);
}

static bool holds_position(Expr *e) {
  if (e->op == OP_READ || e->on_host) return false;
  if (e->op == OP_CONVERT && e->args[0]->type == TYPE_INDEX) return true;
  for (int i = 0; i < e->count && e->op <= OP_MOD; i++)
    if (holds_position(e->args[i])) return true;
  return e->op == OP_CONVERT && is_wrapping(e->args[0]->type) && holds_position(e->args[0]);
}

Expr *with_index_arithmetic(Expr *e) {
  ExprList parts = expr_parts(e);
  Map lifted = {.arena = pool_arena(e->pool)};
  EACH(each, parts) {
    Expr *part = *each;
    if (!part->count || !is_wrapping(part->args[0]->type)) continue;
    if (part->op >= OP_LT && part->op <= OP_NE && (holds_position(part->args[0]) || holds_position(part->args[1])))
      map_put(&lifted, part, expr_binary(part->op, as_index(part->args[0]), as_index(part->args[1])));
    if (part->op == OP_CONVERT && part->storage == TYPE_F32 && holds_position(part->args[0]))
      map_put(&lifted, part, expr_convert(as_index(part->args[0]), TYPE_F32));
  }
  parts = expr_parts(e = expr_substitute(e, &lifted));
  Map unfolded = {.arena = lifted.arena};
  EACH(part, parts) {
    Expr *operand = (*part)->op == OP_ABS && (*part)->type == TYPE_INDEX ? (*part)->args[0] : NULL;
    if (operand) map_put(&unfolded, *part, expr_max(operand, expr_unary(OP_NEG, operand)));
  }
  return expr_substitute(e, &unfolded);
}

static bool is_constant(const Expr *e, double value) {
  return expr_is_const(e) && type_is_float(e->type) && e->real == value;
}

bool is_positive_scale(Planner *planner, Expr *e) {
  if (!e->on_host) return false;
  Expr *is_normal = expr_and(expr_at_most(expr_real(e->pool, e->type, FLT_MIN), e),
                             expr_at_most(e, expr_real(e->pool, e->type, 0x1p100)));
  return assume(planner, is_normal);
}

Expr *without_masks(Planner *planner, Expr *logit, Expr **visible) {
  *visible = expr_bool(logit->pool, true);
  Expr *const *args = logit->args, *other;
  for (int side = 1; side <= 2 && logit->op == OP_SELECT; side++) {
    if (!is_constant(args[3 - side], -INFINITY)) continue;
    Expr *core = without_masks(planner, args[side], &other);
    *visible = expr_and(side == 1 ? args[0] : expr_unary(OP_NOT, args[0]), other);
    return core;
  }
  if (logit->op == OP_ADD) {
    Expr *a = without_masks(planner, args[0], visible), *b = without_masks(planner, args[1], &other);
    *visible = expr_and(*visible, other);
    return is_constant(a, 0) ? b : is_constant(b, 0) ? a : expr_add(a, b);
  }
  if (logit->op == OP_SUB) return expr_sub(without_masks(planner, args[0], visible), args[1]);
  if (logit->op == OP_FMA) {
    Expr *addend = without_masks(planner, args[2], visible);
    return is_constant(addend, 0) ? expr_mul(args[0], args[1])
                                  : expr_op(OP_FMA, 3, (Expr *[]){args[0], args[1], addend});
  }
  if (logit->op == OP_MUL && args[0]->op == OP_SELECT && is_positive_scale(planner, args[1]))
    return expr_mul(without_masks(planner, args[0], visible), args[1]);
  return logit;
}

typedef struct {
  Planner *planner;
  Facts *facts;
  const TileProgram *program;
  Expr *walk;
  Span all, none;
} Solver;

static Expr *visible_in(const Solver *s, Expr *logit) {
  Expr *visible;
  without_masks(s->planner, logit, &visible);
  return visible;
}

// A condition without which the term is 0.
static Expr *counts_if(const Solver *s, Expr *e) {
  if (e == s->program->weighing.weight) return visible_in(s, s->program->weighing.logit);
  if (e->op == OP_EXP || e->op == OP_EXP2) return visible_in(s, e->args[0]);
  if (e->op == OP_CONVERT && e->args[0]->type == TYPE_BOOL) return e->args[0];
  if (e->op == OP_CONVERT || e->op == OP_NEG || e->op == OP_DIV || e->op == OP_FAST_DIV)
    return counts_if(s, e->args[0]);
  if (e->op == OP_MUL && type_is_float(e->type)) return expr_and(counts_if(s, e->args[0]), counts_if(s, e->args[1]));
  if (e->op != OP_SELECT) return expr_bool(e->pool, !is_constant(e, 0));
  return expr_or(expr_and(e->args[0], counts_if(s, e->args[1])),
                 expr_and(expr_unary(OP_NOT, e->args[0]), counts_if(s, e->args[2])));
}

// A condition holds nowhere outside the hull, and everywhere inside the core.
typedef struct {
  Span hull, core;
  bool has_gaps; // or may have
} Solution;

static Span meeting(Span a, Span b) { return (Span){expr_max(a.low, b.low), expr_min(a.high, b.high)}; }

static Solution solve(const Solver *s, Expr *condition);

// Solves `gap >= 0`, where the walk stands in one term.
static Solution solve_gap(const Solver *s, Expr *gap) {
  Solution unknown = {s->all, s->none, true};
  gap = simplify_expr(s->facts, gap);
  ExprList terms = operands_of(OP_ADD, gap);
  Expr *walked = NULL;
  EACH(term, terms) {
    if (mentions(*term, s->walk) && walked) return unknown;
    if (mentions(*term, s->walk)) walked = *term;
  }
  if (!walked) return solve(s, expr_at_most(number(s->planner, 0), gap));
  Expr *factor = host_factor(walked), *atom = device_factor(walked), *rest = expr_sub(gap, walked);
  if (!expr_is_const(factor)) return unknown;
  // The atom is at least the bound if it rises, and otherwise below it.
  bool rises = factor->integer > 0;
  Expr *bound = rises ? expr_ceil_div(expr_unary(OP_NEG, rest), factor)
                      : expr_with_int(OP_ADD, expr_div(rest, expr_unary(OP_NEG, factor)), 1);
  if (atom == s->walk) {
    Span span = rises ? (Span){bound, s->all.high} : (Span){s->all.low, bound};
    return (Solution){span, span, false};
  }
  if (atom->op == OP_FLOOR_DIV && atom->args[1]->on_host &&
      prove(s->facts, expr_less(number(s->planner, 0), atom->args[1]))) {
    Expr *excess = expr_sub(atom->args[0], expr_mul(bound, atom->args[1]));
    return solve_gap(s, rises ? excess : expr_sub(number(s->planner, -1), excess));
  }
  if (atom->op != OP_MIN && atom->op != OP_MAX) return unknown;
  Expr **each = NEW_ARRAY(s->planner->arena, Expr *, atom->count);
  for (int i = 0; i < atom->count; i++)
    each[i] = rises ? expr_at_most(bound, atom->args[i]) : expr_less(atom->args[i], bound);
  return solve(s, expr_op(rises == (atom->op == OP_MIN) ? OP_AND : OP_OR, atom->count, each));
}

static Solution solve_any(const Solver *s, Solution a, Solution b) {
  Span hull = {expr_min(a.hull.low, b.hull.low), expr_max(a.hull.high, b.hull.high)};
  // Cores that meet are one; otherwise the first will do.
  Expr *meet = expr_and(expr_at_most(b.core.low, a.core.high), expr_at_most(a.core.low, b.core.high));
  if (a.core.high == s->none.high || b.core.high == s->none.high)
    return (Solution){hull, a.core.high == s->none.high ? b.core : a.core, true};
  return (Solution){hull,
                    {expr_select(meet, expr_min(a.core.low, b.core.low), a.core.low),
                     expr_select(meet, expr_max(a.core.high, b.core.high), a.core.high)},
                    a.has_gaps || b.has_gaps ||
                        simplify_expr(s->facts, a.hull.low) != simplify_expr(s->facts, b.hull.low)};
}

static bool has_scores(const Solver *s, Expr *e) {
  EACH(product, s->program->scores) {
    if (mentions(e, product->results[0])) return true;
  }
  return false;
}

static Solution solve(const Solver *s, Expr *condition) {
  Expr *const *args = condition->args;
  if (condition->op == OP_AND || condition->op == OP_OR) {
    Solution all = solve(s, args[0]);
    for (int i = 1; i < condition->count; i++) {
      Solution next = solve(s, args[i]);
      bool has_core = all.core.high != s->none.high && next.core.high != s->none.high;
      all = condition->op == OP_OR
                ? solve_any(s, all, next)
                : (Solution){meeting(all.hull, next.hull), has_core ? meeting(all.core, next.core) : s->none,
                             all.has_gaps || next.has_gaps};
    }
    return all;
  }
  Expr *weight = s->program->weighing.weight;
  if (has_scores(s, condition) || (weight && mentions(condition, weight))) return (Solution){s->all, s->none, false};
  if (!mentions(condition, s->walk)) {
    Span span = {s->all.low, expr_select(condition, s->all.high, s->all.low)};
    return (Solution){span, span, false};
  }
  if (condition->op < OP_LT || condition->op > OP_EQ || args[0]->type != TYPE_INDEX)
    return (Solution){s->all, s->none, true};
  if (condition->op == OP_EQ) return solve(s, expr_and(expr_at_most(args[0], args[1]), expr_at_most(args[1], args[0])));
  return solve_gap(s, expr_with_int(OP_SUB, expr_sub(args[1], args[0]), condition->op == OP_LT));
}

static Solver solver_for(Planner *planner, Facts *facts, const TileProgram *program) {
  Expr *zero = number(planner, 0);
  return (Solver){
      planner, facts, program, program->walk->variable, {zero, program->walk->extent}, {zero, number(planner, -1)}};
}

// Where anything that the walk accumulates changes.
static Expr *live_condition(const Solver *s) {
  const TileProgram *program = s->program;
  ExprList each = {0};
  if (program->weighing.logit)
    expr_list_add_once(&each, simplify_expr(s->facts, visible_in(s, program->weighing.logit)));
  EACH(product, program->sums) expr_list_add_once(&each, simplify_expr(s->facts, counts_if(s, product->computed)));
  EACH(state, program->states) {
    Expr *counts = state->combiner == COMBINE_SUM   ? counts_if(s, state->term)
                   : state->combiner == COMBINE_MAX ? visible_in(s, state->term)
                                                    : expr_bool(s->planner->pool, true);
    expr_list_add_once(&each, simplify_expr(s->facts, counts));
  }
  return simplify_expr(s->facts, joined(s->planner->pool, OP_OR, &each));
}

// The bounds are computed where the walk has no value, and may be empty.
static Span clamped(const Solver *s, Facts *facts, Span span) {
  Expr *low = expr_max(expr_min(span.low, s->all.high), s->all.low),
       *high = expr_max(expr_min(span.high, s->all.high), s->all.low);
  return (Span){simplify_expr(facts, low), simplify_expr(facts, high)};
}

Expr *scattered_mask(Planner *planner, Facts *facts, const TileProgram *program) {
  Solver s = solver_for(planner, facts, program);
  Expr *condition = live_condition(&s);
  return solve(&s, condition).has_gaps ? condition : NULL;
}

Span live_span(Planner *planner, Facts *facts, const TileProgram *program) {
  Solver s = solver_for(planner, facts, program);
  return clamped(&s, facts, solve(&s, live_condition(&s)).hull);
}

static void note_unmasked(TileProgram *program, Facts *facts, Map *truths, Expr *term) {
  if (term) map_put(&program->unmasked, term, simplify_expr(facts, expr_substitute(term, truths)));
}

void bound_walk(Planner *planner, Facts *facts, TileProgram *program) {
  Solver s = solver_for(planner, facts, program);
  ExprList conditions = operands_of(OP_AND, live_condition(&s));
  Facts *inside = facts_with(facts, (Counter){s.walk, s.all.high});
  Map truths = {.arena = planner->arena};
  Span whole = s.all;
  EACH(condition, conditions) {
    Span core = program->step_marks ? s.all : solve(&s, *condition).core;
    if (core.high == s.none.high) continue;
    whole = meeting(whole, core);
    map_put(&truths, *condition, expr_bool(planner->pool, true));
    map_put(&truths, simplify_expr(facts, expr_unary(OP_NOT, *condition)), expr_bool(planner->pool, false));
    facts_assume(inside, *condition);
  }
  program->whole = clamped(&s, facts, whole);
  program->unmasked = (Map){.arena = planner->arena};
  note_unmasked(program, inside, &truths, program->weighing.logit);
  EACH(product, program->sums) note_unmasked(program, inside, &truths, product->computed);
  EACH(state, program->states) note_unmasked(program, inside, &truths, state->term);
}
