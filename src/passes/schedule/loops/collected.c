#include "passes/schedule/loops/collected.h"

#include "passes/graph_rewrite.h"
#include "passes/schedule/affine.h"

enum { LONGEST_LOOK_BACK = 8 };

Expr *step_that_writes(const Collection *collection, Expr *index) {
  Expr *distance = expr_sub(index, collection->start);
  if (!collection->falls) return expr_div(distance, collection->stride);
  return expr_unary(OP_NEG, expr_div(distance, expr_unary(OP_NEG, collection->stride)));
}

static Facts *within_update(Facts *facts, const Update *update) {
  return facts_within(facts, update->rank, update->domain);
}

static bool is_version_of(const Tensor *state, const Tensor *tensor) {
  const Tensor *version = state->next;
  while (version != tensor && version->update) version = version->update->base;
  return version == tensor;
}

// Whether every update of the state stays within the slices that this one's target suggests.
static bool find_slices(const Tensor *state, const Update *model, Facts *facts, Collection *c) {
  Expr *t = state->counter, *target = model->target[c->dimension];
  c->start = host_terms(with_value(facts, target, t, expr_index(t->pool, 0)));
  c->stride = simplify_expr(facts, expr_sub(with_value(facts, target, t, expr_with_int(OP_ADD, t, 1)), target));
  if (!c->stride->on_host || innermost_counter(c->stride) == t) return false;
  c->falls = prove(facts, expr_with_int(OP_LT, c->stride, 0));
  if (!c->falls && !prove(facts, expr_less(expr_index(t->pool, 0), c->stride))) return false;
  for (const Tensor *version = state->next; version != state; version = version->update->base) {
    Expr *distance = expr_sub(version->update->target[c->dimension], expr_add(c->start, expr_mul(c->stride, t)));
    Expr *length = c->falls ? expr_unary(OP_NEG, c->stride) : c->stride;
    Expr *is_inside = expr_and(expr_at_most(expr_index(t->pool, 0), distance), expr_less(distance, length));
    if (!prove(within_update(facts, version->update), is_inside)) return false;
  }
  return true;
}

static bool allows_read(const Tensor *state, const Expr *read, Facts *facts, Collection *c) {
  Expr *age = simplify_expr(facts, expr_sub(state->counter, step_that_writes(c, read->args[c->dimension])));
  if (prove(facts, expr_with_int(OP_LE, age, 0))) return true;
  if (!expr_is_const(age) || age->integer > LONGEST_LOOK_BACK || !expr_is(c->stride, c->falls ? -1 : 1)) return false;
  if (age->integer > c->look_back) c->look_back = (int)age->integer;
  return true;
}

static bool allows_reader(const Tensor *state, const Tensor *reader, Facts *facts, Collection *c) {
  bool is_version = is_version_of(state, reader);
  if (reader == state) return true;
  const Tensor *whole = reader->update ? reader->update->base : reader->next;
  if (!is_version && whole && is_version_of(state, whole)) return false;
  Expr *definition[] = {is_version ? reader->update->value : reader->body, reader->counts_if};
  ExprList parts = expr_parts_of(&(ExprList){definition, !definition[0] ? 0 : definition[1] ? 2 : 1, 0});
  EACH(part, parts) {
    if ((*part)->op != OP_READ || !is_version_of(state, (*part)->tensor)) continue;
    Facts *here = is_version ? within_update(facts, reader->update)
                             : facts_within(facts, reader->rank + reader->inner_rank, reader->extents);
    if (!allows_read(state, *part, here, c)) return false;
  }
  return true;
}

static bool collects(const TensorList *body, const Tensor *state, Facts *facts, Collection *c) {
  for (const Tensor *version = state->next; version != state; version = version->update->base) {
    for (int d = 0; d < state->rank; d++) {
      *c = (Collection){.dimension = d};
      bool fits = find_slices(state, version->update, facts, c);
      for (int i = 0; fits && i < body->count; i++) fits = allows_reader(state, body->items[i], facts, c);
      if (fits) return true;
    }
  }
  return false;
}

bool find_collections(const TensorList *body, Facts *in_step, Map *collections) {
  EACH(each, *body) {
    const Tensor *state = *each, *version = state->next;
    bool moves = false;
    for (; version && version->update; version = version->update->base)
      for (int d = 0; d < version->rank; d++) moves |= innermost_counter(version->update->target[d]) == state->counter;
    if (!moves || version != state) continue;
    Collection *collection = NEW(collections->arena, Collection);
    if (!collects(body, state, in_step, collection)) return false;
    map_put(collections, state, collection);
  }
  return true;
}
