#include "passes/graph_rewrite.h"

#include "passes/every_step.h"
#include "passes/footprint.h"
#include "passes/index_formulas.h"

typedef struct {
  const Graph *graph;
  Pool *pool;
  Facts *facts;
  Stage stage;
  Map copies;     // from an old tensor to its new one
  Map redirected; // from an old expression to the one that reads the new tensors
  Map by_content; // from `content_of` to a new tensor
  Map written;    // the memo of `written_footprint`
  Map formulas;   // the memo of `with_index_formulas`
} Rewriter;

Facts *facts_within(Facts *facts, int rank, Expr *const *extents) {
  Facts *within = facts_copy(facts);
  for (int d = 0; d < rank; d++) {
    Expr *axis = expr_axis(extents[d]->pool, d);
    facts_assume(within, expr_at_most(expr_index(axis->pool, 0), axis));
    facts_assume(within, expr_less(axis, extents[d]));
  }
  return within;
}

static Expr *redirect(Rewriter *r, Expr *e) {
  if (e->on_host || (!e->count && e->op != OP_READ)) return e;
  Expr *result = map_get(&r->redirected, e);
  if (result) return result;
  Expr prototype = *e;
  prototype.args = NEW_ARRAY(pool_arena(r->pool), Expr *, e->count);
  for (int i = 0; i < e->count; i++) prototype.args[i] = redirect(r, e->args[i]);
  if (e->op == OP_READ) prototype.tensor = map_get(&r->copies, e->tensor);
  result = expr_intern(r->pool, prototype);
  map_put(&r->redirected, e, result);
  return result;
}

// A read does not need the updates that miss it, as those of a stacked cache's other layers do.
static Expr *past_missed_updates(Rewriter *r, Facts *facts, Expr *e) {
  Map replacements = {.arena = pool_arena(r->pool)};
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    Expr *read = *part;
    if (read->op != OP_READ || !read->tensor->update) continue;
    Footprint footprint = footprint_of(facts, read->count, read->args);
    Tensor *version = read->tensor;
    while (version->update && !version->update->is_piece &&
           are_disjoint(&footprint, written_footprint(r->facts, version, &r->written)))
      version = version->update->base;
    if (version != read->tensor) map_put(&replacements, read, expr_read(r->pool, version, 0, read->args));
  }
  return replacements.count ? expr_substitute(e, &replacements) : e;
}

static void rewrite_each(Rewriter *r, Facts *facts, int count, Expr **expressions) {
  for (int i = 0; i < count; i++) {
    if (!expressions[i]) continue;
    Expr *e = redirect(r, expressions[i]);
    if (!e->on_host && r->stage == STAGE_SIMPLIFY) e = with_index_formulas(e, &r->formulas);
    Facts *here = r->graph->loops.count ? facts_in_step(r->graph, facts, innermost_counter(e)) : facts;
    e = simplify_until(here, r->stage, e);
    expressions[i] = !e->on_host && r->stage == STAGE_PREDICATES ? past_missed_updates(r, here, e) : e;
  }
}

static Facts *facts_for_body(const Rewriter *r, int rank, Expr *const *extents) {
  return r->stage == STAGE_FLATTEN ? r->facts : facts_within(r->facts, rank, extents);
}

static Update *rewrite_update(Rewriter *r, const Update *old) {
  Update *update = arena_copy(pool_arena(r->pool), old, sizeof *old);
  update->base = map_get(&r->copies, old->base);
  rewrite_each(r, r->facts, update->rank, update->domain);
  Facts *within = facts_for_body(r, update->rank, update->domain);
  rewrite_each(r, within, update->base->rank, update->target);
  rewrite_each(r, within, 1, &update->value);
  rewrite_each(r, within, update->key_count, update->keys);
  rewrite_each(r, r->facts, update->key_count, update->key_extents);
  rewrite_each(r, within, 1, &update->in_range);
  return update;
}

// An expression that stands for all that defines the tensor, so that hash-consing finds its equals.
static Expr *content_of(Pool *pool, const Tensor *t) {
  const int settings[] = {(int)t->kind,  (int)t->type,           t->rank, (int)t->combiner, t->scan_axis,
                          t->is_product, (int)t->operand_storage};
  Expr *parts[COUNT_OF(settings) + MAX_AXES + 2];
  int count = 0;
  for (int i = 0; i < COUNT_OF(settings); i++) parts[count++] = expr_index(pool, settings[i]);
  for (int d = 0; d < t->rank + t->inner_rank; d++) parts[count++] = t->extents[d];
  parts[count++] = t->body;
  parts[count++] = t->counts_if ? t->counts_if : expr_bool(pool, true);
  return expr_op(OP_ADD, count, parts);
}

static Tensor *rewrite_tensor(Rewriter *r, const Tensor *old) {
  Tensor t = *old;
  rewrite_each(r, r->facts, t.rank + t.inner_rank, t.extents);
  if (t.body) {
    Facts *within = facts_for_body(r, t.rank + t.inner_rank, t.extents);
    rewrite_each(r, within, 1, &t.body);
    rewrite_each(r, within, 1, &t.counts_if);
  }
  if (t.counts_if && expr_is(t.counts_if, 1)) t.counts_if = NULL;
  if (t.update) t.update = rewrite_update(r, t.update);
  rewrite_each(r, r->facts, 1, &t.factor);
  if (t.initial) t.initial = map_get(&r->copies, t.initial);
  if (t.state) t.state = map_get(&r->copies, t.state);
  Expr *content = t.body && !t.update && !t.next && !t.factor ? content_of(r->pool, &t) : NULL;
  Tensor *tensor = content ? map_get(&r->by_content, content) : NULL;
  if (!tensor) tensor = arena_copy(pool_arena(r->pool), &t, sizeof t);
  if (!tensor->node.name) tensor->node.name = t.node.name;
  tensor->leaves_loop |= t.leaves_loop;
  if (!tensor->cycle) tensor->cycle = t.cycle;
  if (content) map_put(&r->by_content, content, tensor);
  return tensor;
}

static Tensor *definition_of(const Map *given, Tensor *tensor) {
  return map_get(given, tensor) ? map_get(given, tensor) : tensor;
}

static TensorList needed_tensors(const Graph *graph, const Map *given) {
  Map needed = {.arena = pool_arena(graph->pool)}, seen = needed;
  TensorList pending = {0};
  EACH(output, graph->outputs) PUSH(needed.arena, &pending, output->value);
  while (pending.count) {
    Tensor *tensor = pending.items[--pending.count];
    if (map_get(&needed, tensor)) continue;
    map_put(&needed, tensor, tensor);
    TensorList operands = operands_of_tensor(definition_of(given, tensor), &seen);
    EACH(operand, operands) PUSH(needed.arena, &pending, *operand);
  }
  // A tensor that others were merged into is listed once for each, and its first place is the one that counts.
  TensorList kept = {0};
  EACH(tensor, graph->tensors) {
    if (map_get(&needed, *tensor)) PUSH(needed.arena, &kept, *tensor);
    map_put(&needed, *tensor, NULL);
  }
  return kept;
}

typedef struct {
  Rewriter rewriter;
  const Map *given;
  TensorList copied;
} Copier;

// Only where tensors are replaced may one come before its operands.
static void copy_tensor(Copier *c, Tensor *old) {
  Rewriter *r = &c->rewriter;
  if (map_get(&r->copies, old)) return;
  Tensor definition = *definition_of(c->given, old);
  if (c->given->count) {
    Tensor acyclic = definition;
    acyclic.next = NULL;
    TensorList operands = operands_of_tensor(&acyclic, &(Map){.arena = r->copies.arena});
    EACH(operand, operands) copy_tensor(c, *operand);
  }
  Tensor *copy = rewrite_tensor(r, &definition);
  map_put(&r->copies, old, copy);
  PUSH(r->copies.arena, &c->copied, copy);
}

Graph *rewrite_with(const Graph *graph, Facts *facts, Stage stage, const Map *given) {
  Arena *arena = pool_arena(graph->pool);
  Map empty = {.arena = arena};
  Copier c = {.rewriter = {graph, graph->pool, facts, stage, empty, empty, empty, empty, empty}, .given = given};
  Graph *result = arena_copy(arena, graph, sizeof *graph);
  TensorList needed = needed_tensors(graph, given);
  EACH(tensor, needed) copy_tensor(&c, *tensor);
  for (int i = 0; i < c.copied.count; i++) {
    Tensor *tensor = c.copied.items[i];
    if (!tensor->next) continue;
    copy_tensor(&c, tensor->next);
    tensor->next = map_get(&c.rewriter.copies, tensor->next);
  }
  result->tensors = c.copied;
  result->outputs.items = arena_copy(arena, graph->outputs.items, sizeof(Output) * (size_t)graph->outputs.count);
  result->outputs.capacity = graph->outputs.count;
  EACH(output, result->outputs) output->value = map_get(&c.rewriter.copies, output->value);
  result->tensors = needed_tensors(result, &empty);
  return result;
}

Graph *rewrite_graph(const Graph *graph, Facts *facts, Stage stage) {
  return rewrite_with(graph, facts, stage, &(Map){.arena = pool_arena(graph->pool)});
}
