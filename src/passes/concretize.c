// Settles what the sizes leave open: one general graph that is right for everything, and one for the likely case.
#include "passes/flatten/polynomial.h"
#include "passes/graph_rewrite.h"
#include "passes/pipeline.h"

enum {
  MODEST_SIZE = 1 << 30,
  SHORT_EXTENT = 16,    // up to this, an axis of constant extent can be unrolled
  MAX_GUESSES = 32,     // each is one more test in the launcher, and has the sizes simplified once more
  MAX_GUESS_DEPTH = 24, // past it, a guess costs more to follow up than it is likely to save
  MAX_CLAMP_DEPTH = 8   // of an expression that is searched for clamps
};

// Whether the facts hold a size below 2 that the general ones leave free. Nobody means that by a general program.
static bool confines_a_size(const Program *program, Facts *facts) {
  EACH(size, program->graph->sizes) {
    if (facts_interval(facts, *size).high < 2 && facts_interval(program->general.facts, *size).high >= 2) return true;
  }
  return false;
}

// So that the launcher tests `N > 12` alone, and not `N > 4` before it.
static void drop_weaker_assumptions(Program *program, Expr *condition) {
  ExprList *assumptions = &program->likely.assumptions;
  Facts *alone = facts_copy(program->general.facts);
  facts_assume(alone, condition);
  int kept = 0;
  EACH(earlier, *assumptions) {
    if (!prove(alone, *earlier)) assumptions->items[kept++] = *earlier;
  }
  assumptions->count = kept;
}

static void guess(Program *program, Expr *condition) {
  Concretization *likely = &program->likely;
  if (likely->assumptions.count == MAX_GUESSES) return;
  condition = simplify_expr(likely->facts, condition);
  if (expr_is_const(condition) || condition->depth > MAX_GUESS_DEPTH) return;
  Facts *facts = facts_copy(likely->facts);
  facts_assume(facts, condition);
  if (facts_are_contradictory(facts) || confines_a_size(program, facts)) return;
  likely->facts = facts;
  if (likely->assumptions.count) drop_weaker_assumptions(program, condition);
  PUSH(pool_arena(condition->pool), &likely->assumptions, condition);
}

// Whether it grows with the sizes, and depends on nothing else.
static bool is_large(Expr *p) {
  for (int i = 0; i < term_count(p); i++) {
    Expr *term = term_at(p, i);
    if (!expr_is_const(term) && term_coefficient(term) < 0) return false;
    for (int j = 0; j < term_degree(term); j++) {
      const Expr *atom = term_atom(term, j);
      bool is_fraction = atom->op == OP_FLOOR_DIV && expr_is_const(atom->args[1]) && is_large(atom->args[0]);
      if (!is_fraction && (atom->op != OP_VAR || atom->var->kind != VAR_SIZE)) return false;
    }
  }
  return !expr_is_const(p);
}

// A slice with constant bounds usually lies inside its tensor. Nothing is guessed about a bound given at launch, for
// which every case is an ordinary one, nor about a bound so far out that it reads as "at most".
static void guess_clamps(Program *program, Expr *e, int64_t reach) {
  if (!e->on_host || e->depth > MAX_CLAMP_DEPTH) return;
  Map seen = {.arena = pool_arena(e->pool)};
  ExprList parts = {0};
  expr_collect(e, &seen, &parts);
  EACH(part, parts) {
    if ((*part)->type != TYPE_INDEX || ((*part)->op != OP_MIN && (*part)->op != OP_MAX)) continue;
    Expr *clamp = simplify_expr(program->likely.facts, *part);
    if ((clamp->op != OP_MIN && clamp->op != OP_MAX) || clamp->count != 2) continue;
    Expr *margin = poly_sub(clamp->args[0], clamp->args[1]);
    if (!is_large(margin)) margin = poly_negate(margin);
    if (is_large(margin) && poly_constant(margin) >= -reach)
      guess(program, expr_at_most(expr_index(e->pool, 0), margin));
  }
}

static void guess_in_divisors(Program *program, const Tensor *tensor, Map *seen) {
  ExprList parts = {0};
  if (tensor->body) expr_collect(tensor->body, seen, &parts);
  EACH(part, parts) {
    if ((*part)->type == TYPE_INDEX && !(*part)->on_host && ((*part)->op == OP_FLOOR_DIV || (*part)->op == OP_MOD))
      guess_clamps(program, (*part)->args[1], SHORT_EXTENT);
  }
}

static void guess_short_extents(Program *program, const Tensor *tensor) {
  for (int d = 0; d < tensor->rank + tensor->inner_rank; d++) {
    Expr *extent = tensor->extents[d];
    if (!expr_is_const(extent) && facts_interval(program->general.facts, extent).high <= SHORT_EXTENT)
      guess_clamps(program, extent, SHORT_EXTENT);
  }
}

// An assignment to all but the edges of a tensor usually has more than one element to write.
static void guess_interior(Program *program, const Tensor *tensor) {
  for (int axis = 0; tensor->update && tensor->body && axis < tensor->update->rank; axis++) {
    Expr *extent = tensor->update->domain[axis];
    if (extent->op == OP_MAX && extent->count == 2 && expr_is_const(extent->args[0]) != expr_is_const(extent->args[1]))
      extent = extent->args[expr_is_const(extent->args[0])];
    if (is_large(extent) && poly_constant(extent) < 0 && poly_constant(extent) >= -SHORT_EXTENT)
      guess(program, expr_less(expr_index(extent->pool, 1), extent));
  }
}

// An index that is made of ranges is a sum of `i64`s. It is as good as a view's only if that cannot wrap.
static void guess_modest_sizes(Program *program, const Tensor *tensor) {
  ExprList parts = tensor->body ? expr_parts(tensor->body) : (ExprList){0};
  EACH(part, parts) {
    if ((*part)->op != OP_CONVERT || (*part)->type != TYPE_INDEX || (*part)->on_host) continue;
    ExprList terms = expr_parts(*part), sources = {0};
    bool holds_data = false;
    EACH(term, terms) {
      holds_data |= (*term)->op == OP_READ;
      if ((*term)->op != OP_VAR) continue;
      const Var *var = (*term)->var;
      PUSH(pool_arena(tensor->body->pool), &sources, var->kind == VAR_AXIS ? tensor->extents[var->dimension] : *term);
    }
    sources = holds_data ? (ExprList){0} : expr_parts_of(&sources);
    EACH(size, sources) {
      if ((*size)->op == OP_VAR && (*size)->var->kind == VAR_SIZE)
        guess(program, expr_with_int(OP_LE, *size, MODEST_SIZE));
    }
  }
}

static bool is_same_tensor(const Tensor *a, const Tensor *b) {
  for (int d = 0; d < a->rank + a->inner_rank; d++)
    if (a->extents[d] != b->extents[d]) return false;
  // Each graph has its own tensors, but their reads hash alike.
  return !a->update && (!a->body || a->body->hash == b->body->hash) && !a->counts_if == !b->counts_if;
}

static bool is_same_graph(const Graph *a, const Graph *b) {
  if (a->tensors.count != b->tensors.count) return false;
  for (int i = 0; i < a->tensors.count; i++)
    if (a->tensors.items[i]->node.id != b->tensors.items[i]->node.id ||
        !is_same_tensor(a->tensors.items[i], b->tensors.items[i]))
      return false;
  return true;
}

void concretize(Program *program) {
  // The pass before has substituted all that the requirements force.
  program->general.graph = program->graph;
  program->likely = program->general;
  Map seen = {.arena = pool_arena(program->graph->pool)};
  EACH(tensor, program->graph->tensors) guess_short_extents(program, *tensor);
  EACH(condition, program->graph->guesses) guess(program, *condition);
  EACH(tensor, program->graph->tensors) guess_in_divisors(program, *tensor, &seen);
  EACH(tensor, program->graph->tensors) guess_interior(program, *tensor);
  EACH(tensor, program->graph->tensors) guess_modest_sizes(program, *tensor);
  if (!program->likely.assumptions.count) return;
  program->likely.graph = rewrite_graph(program->graph, program->likely.facts, STAGE_PREDICATES);
  if (is_same_graph(program->likely.graph, program->graph)) program->likely = program->general;
}
