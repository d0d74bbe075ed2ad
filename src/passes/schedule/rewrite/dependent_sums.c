// Puts a sum in the same pass over its row as the reductions whose results its terms need.
//
//   m = amax(x);  s = sum(exp(x - m));  y = sum(exp(x - m) / s * v)
//
// A tensor's level is the number of passes that it waits for. `m` has level 1, and the terms of `s` need it, which
// would give `s` level 2. They separate (separation.h), so `s` becomes a field of an online state at level 1, which
// takes over `m` too. The terms of `y` then need level 1 alone, and it becomes one more field:
//
//   state = online sums over tuple(x, v);  m = state.peak;  s = state.sum;  y = state.sum2 / s
#include "passes/schedule/rewrite/dependent_sums.h"

#include <math.h>

#include "passes/graph_rewrite.h"
#include "passes/schedule/rewrite/online_sums.h"
#include "passes/schedule/rewrite/reads.h"

enum {
  MOST_STEPS = 300,
  SHORT_ROW = 16,    // elements that are written out, where a second pass over registers costs less than any repair
  HELD_COLUMN = 1024 // elements that a block holds
};

typedef struct {
  int level;
  bool follows_product, feeds_product; // through elementwise tensors; it may feed one through a row's reductions too
  bool is_walked;                      // each of its elements is computed for something other than a reduction
  bool is_spread;                      // such a walk over a larger tensor needs it
  OnlineSums *sums;                    // if it is a state that this rewrite made
  Tensor *overflow;                    // of such a state: NULL, or one that took the sums that it had no room for
  Tensor *heir;                        // of a softmax: NULL, or the state that has its fields too
  int fields[2];                       // those, in the heir
} Notes;

typedef struct {
  Graph *graph;
  Pool *pool;
  Arena *arena;
  Map notes;
  bool has_changed;
} Rewriter;

// One sum's terms, over the axes of the reduction that they depend on.
typedef struct {
  Rewriter *r;
  const Tensor *anchor;
  int level, steps;
  Map expanded;
  Facts *facts; // about the anchor's axes
} Pass;

static Notes *notes_of(Rewriter *r, const Tensor *tensor) {
  if (!map_get(&r->notes, tensor)) map_put(&r->notes, tensor, NEW(r->arena, Notes));
  return map_get(&r->notes, tensor);
}

static int long_axes(const Tensor *tensor) {
  int count = 0;
  for (int d = 0; d < tensor->rank; d++)
    count += !expr_is_const(tensor->extents[d]) || tensor->extents[d]->integer > SHORT_ROW;
  return count;
}

static void note_consumers(Rewriter *r) {
  EACH(output, r->graph->outputs) notes_of(r, output->value)->is_walked = true;
  for (int i = r->graph->tensors.count - 1; i >= 0; i--) {
    const Tensor *reader = r->graph->tensors.items[i];
    const Notes *own = notes_of(r, reader);
    bool is_map = reader->kind == TENSOR_MAP, reduces = reader->kind == TENSOR_REDUCE && !reader->is_product;
    TensorList operands = operands_in_step(r->arena, reader);
    EACH(operand, operands) {
      Notes *notes = notes_of(r, *operand);
      int growth = long_axes(reader) - long_axes(*operand);
      notes->feeds_product |= reader->is_product || ((is_map || reduces) && own->feeds_product);
      notes->is_walked |= is_map ? own->is_walked && growth >= 0 : !reduces;
      notes->is_spread |= (is_map && own->is_walked && growth > 0) || ((is_map || reduces) && own->is_spread);
    }
  }
}

static void note_producers(Rewriter *r, const Tensor *tensor) {
  Notes *notes = notes_of(r, tensor);
  TensorList operands = operands_in_step(r->arena, tensor);
  notes->level = 0;
  notes->follows_product = tensor->is_product;
  EACH(operand, operands) {
    const Notes *before = notes_of(r, *operand);
    if (before->level > notes->level) notes->level = before->level;
    notes->follows_product |= before->follows_product && ((*operand)->kind == TENSOR_MAP || (*operand)->is_product);
  }
  notes->level += tensor->kind != TENSOR_MAP && tensor->kind != TENSOR_INPUT;
}

static bool is_result(const Pass *pass, const Expr *e) {
  return e->op == OP_READ && notes_of(pass->r, e->tensor)->level >= pass->level;
}

static bool needs_results(void *pass, Expr *e) {
  ExprList parts = expr_parts(e);
  EACH(part, parts) if (is_result(pass, *part)) return true;
  return false;
}

static bool varies(void *pass, Expr *e) { return axes_in(e) >> ((Pass *)pass)->anchor->rank; }

// Appends the reads of the level's reductions that `e` needs, through elementwise tensors.
static void collect_results(Pass *pass, Expr *e, Map *seen, ExprList *results) {
  ExprList parts = {0};
  expr_collect(e, seen, &parts);
  EACH(part, parts) {
    if (!is_result(pass, *part) || ++pass->steps > MOST_STEPS) continue;
    if (reads_map(*part))
      collect_results(pass, body_at(*part, 0), seen, results);
    else if ((*part)->tensor->kind == TENSOR_REDUCE && !(*part)->tensor->is_product && !(*part)->tensor->cycle)
      PUSH(pass->r->arena, results, *part);
  }
}

static ExprList results_in(Pass *pass, Expr *e) {
  ExprList results = {0};
  pass->steps = 0;
  collect_results(pass, e, &(Map){.arena = pass->r->arena}, &results);
  return results;
}

// Inlines the tensors that both vary and need results.
static Expr *expanded(Pass *pass, Expr *e) {
  if (e->on_host || e->type == TYPE_INDEX) return e;
  Expr *result = map_get(&pass->expanded, e);
  if (result) return result;
  if (e->op == OP_READ) {
    result = simplify_expr(pass->facts, past_views(e));
    if (reads_map(result) && is_result(pass, result) && !result->tensor->cut && !result->tensor->cycle &&
        varies(pass, result) && ++pass->steps <= MOST_STEPS)
      result = expanded(pass, body_at(result, 0));
  } else {
    Expr **args = NEW_ARRAY(pass->r->arena, Expr *, e->count);
    for (int i = 0; i < e->count; i++) args[i] = expanded(pass, e->args[i]);
    result = expr_rebuild(e, e->count, args);
  }
  map_put(&pass->expanded, e, result);
  return result;
}

// The row is the sum's axes in one, as where a picture is flattened for its softmax.
static bool match_flattened(const Tensor *sum, const ExprList *ours, Expr *position, const Tensor *row, Map *axes) {
  Expr *length = row->extents[position->var->dimension], *elements = expr_index(position->pool, 1);
  for (int i = ours->count - 1; i >= 0; i--) {
    Expr *extent = sum->extents[ours->items[i]->var->dimension];
    map_put(axes, ours->items[i], i ? expr_mod(position, extent) : position);
    position = expr_div(position, extent);
    elements = expr_mul(elements, extent);
  }
  return simplify_expr(facts_new(length->pool), elements) == length;
}

// Maps the sum's axes to those of the reduction that `read` reads. False unless the sum runs over that one's whole
// rows.
static bool match_axes(const Tensor *sum, const Expr *read, Map *axes) {
  const Tensor *row = read->tensor;
  Pool *pool = read->pool;
  for (int d = 0; d < row->rank; d++) {
    Expr *index = read->args[d];
    if (expr_is(row->extents[d], 1)) continue;
    if (index->op != OP_VAR || index->var->kind != VAR_AXIS || map_get(axes, index) ||
        sum->extents[index->var->dimension] != row->extents[d])
      return false;
    map_put(axes, index, expr_axis(pool, d));
  }
  ExprList ours = {0}, theirs = {0};
  for (int d = 0; d < sum->rank + sum->inner_rank; d++) {
    Expr *axis = expr_axis(pool, d);
    if (map_get(axes, axis)) continue;
    if (expr_is(sum->extents[d], 1))
      map_put(axes, axis, expr_index(pool, 0));
    else if (d < sum->rank)
      return false;
    else
      PUSH(axes->arena, &ours, axis);
  }
  for (int d = row->rank; d < row->rank + row->inner_rank; d++)
    if (!expr_is(row->extents[d], 1)) PUSH(axes->arena, &theirs, expr_axis(pool, d));
  if (theirs.count == 1 && ours.count > 1) return match_flattened(sum, &ours, theirs.items[0], row, axes);
  for (int i = 0; i < ours.count && ours.count == theirs.count; i++) {
    if (sum->extents[ours.items[i]->var->dimension] != row->extents[theirs.items[i]->var->dimension]) return false;
    map_put(axes, ours.items[i], theirs.items[i]);
  }
  return ours.count == theirs.count;
}

// Whether it reads, for the row in hand, a reduction of the anchor's shape.
static bool is_of_row(const Pass *pass, const Expr *read) {
  const Tensor *tensor = read->tensor, *anchor = pass->anchor;
  bool is_alike = tensor->rank == anchor->rank && tensor->inner_rank == anchor->inner_rank &&
                  tensor->type == anchor->type && !tensor->counts_if && !tensor->cut;
  for (int d = 0; is_alike && d < anchor->rank + anchor->inner_rank; d++)
    is_alike = tensor->extents[d] == anchor->extents[d] &&
               (d >= anchor->rank || expr_is(anchor->extents[d], 1) || read->args[d] == expr_axis(read->pool, d));
  return is_alike;
}

static Expr *element_of(const Pass *pass, const Tensor *reduction) {
  return simplify_expr(pass->facts, past_views(reduction->body));
}

static bool finds_peak(const Tensor *tensor) {
  return tensor->combiner == COMBINE_MAX || tensor->combiner == COMBINE_SOFTMAX;
}

// The values whose maxima are among the results.
static ExprList peaked_values(const Pass *pass, const ExprList *results) {
  ExprList values = {0};
  EACH(read, *results) {
    const Tensor *tensor = (*read)->tensor;
    const OnlineSums *sums = notes_of(pass->r, tensor)->sums;
    if (!is_of_row(pass, *read)) continue;
    if (!sums && finds_peak(tensor)) expr_list_add_once(&values, element_of(pass, tensor));
    if (sums && sums->state.fields[(*read)->field].kind == FIELD_PEAK)
      expr_list_add_once(&values, sums->operands[sums->state.fields[(*read)->field].operand]);
  }
  return values;
}

static double constant_length(const Tensor *reduction) {
  double length = 1;
  for (int d = reduction->rank; d < reduction->rank + reduction->inner_rank; d++)
    length *= expr_is_const(reduction->extents[d]) ? (double)reduction->extents[d]->integer : INFINITY;
  return length;
}

// Whether a second pass over its elements is likely to find them in registers.
static bool is_likely_held(const Tensor *reduction) {
  const Expr *body = reduction->body->op == OP_TUPLE ? reduction->body->args[0] : reduction->body;
  bool runs_along_rows = reduction->rank && reduction->inner_rank == 1 && body->op == OP_READ && body->count &&
                         body->args[body->count - 1] == expr_axis(body->pool, reduction->rank);
  return runs_along_rows || constant_length(reduction) <= HELD_COLUMN;
}

// A row that is walked again anyway takes the sum along for nothing, unless that walk needs the sum. Even then a
// second pass over registers costs less than centres and units do, but more than a second exponential.
static bool saves_work(const Pass *pass, const Tensor *sum, const SeparateProducts *products, const ExprList *results) {
  bool is_walked_again = false, has_exponential = false, needs_logits_alone = true;
  EACH(read, *results) is_walked_again |= notes_of(pass->r, (*read)->tensor)->is_spread;
  EACH(p, *products) {
    bool is_weighted = p->weight_count && is_exponential(p->weights);
    // The one element that a label picks costs next to nothing in a pass of its own.
    if (!is_weighted && p->mask && past_views(p->mask)->op == OP_EQ) return false;
    if (!is_weighted && p->mask && reads_map(p->mask) && p->mask->tensor->body->op == OP_EQ) return false;
    has_exponential |= is_weighted;
    needs_logits_alone &= is_weighted && !p->mask && p->deviation_count < 2 &&
                          (p->deviation_count ? !p->outside.factor && p->deviations[0].of == p->weights[0].of
                                              : p->outside.factor == p->weights[0].of);
  }
  if (!is_walked_again || needs_logits_alone) return true;
  return notes_of(pass->r, sum)->is_spread && (has_exponential || !is_likely_held(pass->anchor));
}

static Tensor *new_tensor(Rewriter *r, const Tensor *like, Notes notes) {
  Tensor *tensor = NEW(r->arena, Tensor);
  *tensor = (Tensor){.node.id = pool_next_id(r->pool),
                     .kind = like->kind,
                     .location = like->location,
                     .type = like->type,
                     .rank = like->rank,
                     .inner_rank = like->inner_rank,
                     .body = like->body};
  for (int d = 0; d < like->rank + like->inner_rank; d++) tensor->extents[d] = like->extents[d];
  *notes_of(r, tensor) = notes;
  return tensor;
}

// The field that is the reduction's first, or NO_FIELD. The state has a masked element as a selection, not as a tensor.
static int field_like(Pass *pass, const OnlineSums *sums, const Tensor *reduction) {
  if (!finds_peak(reduction) && reduction->combiner != COMBINE_SUM) return NO_FIELD;
  int (*find)(const OnlineSums *, const Expr *) = finds_peak(reduction) ? find_peak : find_plain_sum;
  Expr *element = element_of(pass, reduction);
  int field = find(sums, element);
  return field == NO_FIELD && reads_map(element) ? find(sums, expanded(pass, body_at(element, 0))) : field;
}

// Earlier reductions that the state computes anyway become reads of it. A softmax has two fields, so its readers are
// changed instead, at the end.
static void take_over(Pass *pass, OnlineSums *sums, const ExprList *results) {
  Rewriter *r = pass->r;
  EACH(read, *results) {
    Tensor *tensor = (*read)->tensor;
    Notes *notes = notes_of(r, tensor);
    if (tensor->kind != TENSOR_REDUCE || notes->sums || notes->heir || !is_of_row(pass, *read)) continue;
    int field = field_like(pass, sums, tensor);
    if (field == NO_FIELD) continue;
    notes_of(r, sums->tensor)->is_spread |= notes->is_spread;
    if (tensor->combiner != COMBINE_SOFTMAX) {
      make_elementwise(tensor, read_of_field(sums, field));
      continue;
    }
    OnlineSums with_total = *sums;
    notes->fields[0] = field;
    notes->fields[1] = total_field(&with_total, field);
    if (with_total.is_full) continue;
    *sums = with_total;
    notes->heir = sums->tensor;
  }
}

static Expr *from_heirs(Rewriter *r, Expr *e) {
  Map replacements = {.arena = r->arena};
  ExprList parts = e ? expr_parts(e) : (ExprList){0};
  EACH(part, parts) {
    const Notes *notes = (*part)->op == OP_READ ? notes_of(r, (*part)->tensor) : NULL;
    if (!notes || !notes->heir) continue;
    Expr *indices[MAX_AXES];
    for (int d = 0; d < (*part)->count; d++) indices[d] = expr_substitute((*part)->args[d], &replacements);
    map_put(&replacements, *part, expr_read(r->pool, notes->heir, notes->fields[(*part)->field], indices));
  }
  return replacements.count ? expr_substitute(e, &replacements) : e;
}

// Under its own peak a weight is exp(peak - peak). That is 1, or NaN where the sums are NaN too or the peak is -inf.
static Expr *without_unit_weights(Rewriter *r, Expr *e) {
  Map replacements = {.arena = r->arena};
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    if ((*part)->op != OP_SELECT || (*part)->args[0]->op != OP_IS_INF || (*part)->args[1]->op != OP_EXP) continue;
    Expr *scale = (*part)->args[1], *gap = scale->args[0], *total = (*part)->args[2];
    if (gap->op != OP_SUB || past_views(gap->args[0]) != past_views(gap->args[1]) || total->op != OP_MUL ||
        total->args[1] != scale)
      continue;
    map_put(&replacements, *part,
            expr_select(expr_equal(gap->args[0], expr_real(r->pool, e->type, -INFINITY)),
                        expr_real(r->pool, e->type, NAN), total->args[0]));
  }
  return expr_substitute(e, &replacements);
}

static Expr *sum_of_products(OnlineSums *sums, const Row *row, const SeparateProducts *products,
                             const ExprList *peaked) {
  Expr *total = NULL;
  EACH(product, *products) {
    Expr *part = sum_of_product(sums, row, *product, peaked);
    if (!part || sums->is_full) return NULL;
    total = total ? expr_add(total, part) : part;
  }
  return total;
}

static TensorList states_behind(Pass *pass, const ExprList *results) {
  TensorList states = {0};
  Map listed = {.arena = pass->r->arena};
  EACH(read, *results) {
    Tensor *heir = notes_of(pass->r, (*read)->tensor)->heir, *state = heir ? heir : (*read)->tensor;
    if (!notes_of(pass->r, state)->sums || !is_of_row(pass, *read)) continue;
    for (; state && !map_get(&listed, state); state = notes_of(pass->r, state)->overflow) {
      map_put(&listed, state, state);
      PUSH(pass->r->arena, &states, state);
    }
  }
  return states;
}

// The row's sum of the term, from a state that the results already come from if it has room, or else from a new one.
static Expr *summed_online(Pass *pass, const Tensor *sum, Expr *term) {
  Rewriter *r = pass->r;
  Row row = {pass, varies, needs_results, TYPE_BOOL};
  SeparateProducts products = separate(&row, term);
  if (!products.count) return NULL;
  ExprList results = results_in(pass, term), peaked = peaked_values(pass, &results);
  if (!saves_work(pass, sum, &products, &results)) return NULL;
  TensorList states = states_behind(pass, &results);
  Tensor *fresh = new_tensor(r, pass->anchor, (Notes){.level = pass->level});
  PUSH(r->arena, &states, fresh);
  EACH(state, states) {
    OnlineSums sums = *state == fresh ? (OnlineSums){.tensor = fresh} : *notes_of(r, *state)->sums;
    Expr *total = sum_of_products(&sums, &row, &products, &peaked);
    if (!total || !sums.operand_count) continue;
    if (*state == fresh && state > states.items) notes_of(r, state[-1])->overflow = fresh;
    take_over(pass, &sums, &results);
    notes_of(r, *state)->sums = arena_copy(r->arena, &sums, sizeof sums);
    define_online_sums(&sums);
    return without_unit_weights(r, total);
  }
  return NULL;
}

// `total` is that of one row. The sum keeps those of its inner axes that tell rows apart.
static void replace_sum(Rewriter *r, Tensor *sum, const Expr *read, const Tensor *row, Expr *total) {
  Expr *has_elements = NULL;
  for (int d = row->rank; d < row->rank + row->inner_rank; d++) {
    Expr *is_positive = expr_less(expr_index(r->pool, 0), row->extents[d]);
    if (!expr_is_const(row->extents[d]))
      has_elements = has_elements ? expr_and(has_elements, is_positive) : is_positive;
  }
  if (has_elements) total = expr_select(has_elements, total, expr_real(r->pool, sum->type, 0));
  Map axes = {.arena = r->arena};
  sum->inner_rank = 0;
  for (int d = 0; d < row->rank; d++) {
    Expr *index = expr_is(row->extents[d], 1) ? expr_index(r->pool, 0) : read->args[d];
    if (index->op == OP_VAR && index->var->dimension >= sum->rank) {
      index = expr_axis(r->pool, sum->rank + sum->inner_rank);
      sum->extents[sum->rank + sum->inner_rank++] = row->extents[d];
    }
    map_put(&axes, expr_axis(r->pool, d), index);
  }
  sum->body = expr_substitute(total, &axes);
  if (!sum->inner_rank) sum->kind = TENSOR_MAP;
}

static bool merge_sum(Rewriter *r, Tensor *sum) {
  Pass pass = {r, NULL, notes_of(r, sum)->level - 1, 0, {.arena = r->arena}, NULL};
  ExprList results = pass.level ? results_in(&pass, sum->body) : (ExprList){0};
  EACH(read, results) {
    Tensor anchor = *(*read)->tensor;
    const Notes *notes = notes_of(r, (*read)->tensor);
    Map axes = {.arena = r->arena};
    if (anchor.type != sum->type || !match_axes(sum, *read, &axes)) continue;
    // Between two products, the pass is the tile program's (tiles/one_pass.h).
    if (constant_length(&anchor) <= SHORT_ROW || (notes->follows_product && notes->feeds_product)) return false;
    pass.anchor = &anchor;
    pass.facts = facts_within(facts_new(r->pool), anchor.rank + anchor.inner_rank, anchor.extents);
    pass.steps = 0;
    Expr *total = summed_online(&pass, sum, expanded(&pass, expr_substitute(sum->body, &axes)));
    if (total) replace_sum(r, sum, *read, &anchor, total);
    return total;
  }
  return false;
}

static void read_from_heirs(void *rewriter, Tensor *tensor) { tensor->body = from_heirs(rewriter, tensor->body); }

void merge_dependent_sums(Graph *graph) {
  Arena *arena = pool_arena(graph->pool);
  Rewriter r = {graph, graph->pool, arena, {.arena = arena}, false};
  note_consumers(&r);
  EACH(each, graph->tensors) {
    Tensor *tensor = *each;
    note_producers(&r, tensor);
    if (tensor->kind != TENSOR_REDUCE || tensor->combiner != COMBINE_SUM || tensor->counts_if || tensor->is_product ||
        tensor->cycle || !type_is_float(tensor->type) || !merge_sum(&r, tensor))
      continue;
    note_producers(&r, tensor);
    r.has_changed = true;
  }
  if (r.has_changed) restore_order(graph, read_from_heirs, &r);
}
