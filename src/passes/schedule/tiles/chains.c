#include "passes/schedule/tiles/chains.h"

#include <assert.h>

#include "passes/graph_rewrite.h"
#include "passes/schedule/tiles/known_weights.h"
#include "passes/schedule/tiles/masks.h"
#include "passes/schedule/tiles/needs.h"
#include "passes/schedule/tiles/one_pass.h"

enum {
  MOST_SCORES = 3,
  MOST_EXTRAS = 8,
  MOST_BEHIND = 4,
  FEW_ROWS = 16,
  NARROW_HEAD = 80,
  DEEPEST_UNKNOWN = 256, // a thread's registers hold 64 rows of this many sums
  DEEPEST = 640,         // shared memory holds 64 rows of this depth, beside the steps' tiles
  FARTHEST_REDUCTION = 200,
};

Chains chains_new(Planner *planner) {
  Map empty = {.arena = planner->arena};
  return (Chains){planner, empty, empty, empty, empty, empty};
}

int padded_depth(Planner *planner, Expr *depth, bool may_ask) {
  depth = on_sizes(planner, depth);
  if (expr_is_const(depth)) return depth->integer <= DEEPEST ? round_up((int)depth->integer + !depth->integer, 16) : 0;
  // Where only a misaligned pointer or an odd size leads, the widest tile will do.
  bool is_worth_variants = planner->mode == MODE_VECTOR;
  for (int most = DEEPEST_UNKNOWN / 4; most <= DEEPEST_UNKNOWN; most *= 2) {
    Expr *fits = expr_with_int(OP_LE, depth, most);
    if (may_ask && (is_worth_variants || most == DEEPEST_UNKNOWN) ? ask_class(planner, fits) : is_known(planner, fits))
      return most;
  }
  return 0;
}

static bool has_tensor(const TensorList *list, const Tensor *tensor) {
  EACH(each, *list) {
    if (*each == tensor) return true;
  }
  return false;
}

static TensorList products_behind(Chains *chains, Expr *e);

static TensorList products_behind_tensor(Chains *chains, Tensor *tensor) {
  Arena *arena = chains->planner->arena;
  const TensorList *known = map_get(&chains->behind, tensor);
  if (known) return *known;
  TensorList found = {0};
  if (tensor->kind == TENSOR_MAP) found = products_behind(chains, tensor->body);
  if (type_bytes(tensor_core_storage(tensor)) == 2) PUSH(arena, &found, tensor);
  map_put(&chains->behind, tensor, arena_copy(arena, &found, sizeof found));
  return found;
}

// It stops counting past MOST_BEHIND, which a residual stream soon is.
static TensorList products_behind(Chains *chains, Expr *e) {
  TensorList found = {0};
  ExprList reads = reads_of(e);
  EACH(read, reads) {
    TensorList behind = products_behind_tensor(chains, (*read)->tensor);
    EACH(product, behind) {
      if (found.count <= MOST_BEHIND && !has_tensor(&found, *product)) PUSH(chains->planner->arena, &found, *product);
    }
  }
  return found;
}

typedef struct {
  Chains *chains;
  Planner *planner;
  ProductSource *source;
  Chain *chain;
  Counter walk;
  ExprList score_reads;
  bool has_exponential;
} Finder;

static bool refuse(const Finder *f, const Tensor *scores, const char *why) {
  // Only where one would expect them to be computed again.
  if (f->has_exponential) map_put(&f->chains->obstacles, scores, (void *)why);
  return false;
}

// Whether the walk runs along the read's rows or its columns, and a row of the source along the other.
static bool is_matrix_of_scores(const Finder *f, Expr *read) {
  const Tensor *product = read->tensor;
  if (type_bytes(tensor_core_storage(product)) != 2 || map_get(&f->chains->chained, product)) return false;
  int along = 0;
  for (int d = 0; d < read->count; d++) {
    if (has_op(read->args[d], OP_READ) || (d < read->count - 2 && mentions(read->args[d], f->walk.variable)))
      return false;
    along += mentions(read->args[d], f->walk.variable);
  }
  return along == 1;
}

static bool add_scores(Finder *f, Expr *read, bool may_ask) {
  Planner *planner = f->planner;
  int place = f->chain->scores.count;
  Factors scores = factors_at(planner, read, index_variable(planner, ROLE_DEPTH, place));
  if (place == MOST_SCORES) return refuse(f, read->tensor, "the next product needs more than three others");
  if (!padded_depth(planner, scores.depth.extent, may_ask))
    return refuse(f, read->tensor, "its depth may be more than 256; bind it, or bound it with `where`");
  if (mentions(scores.left, f->walk.variable))
    scores = (Factors){scores.right, scores.left, scores.depth, scores.storage, NULL};
  Expr *resident = expanded(planner, facts_with(f->source->facts, scores.depth), scores.left, NULL);
  if (!resident || mentions(resident, f->walk.variable) || mentions(resident, f->source->repeat.variable)) return false;
  scores.result = value_variable(planner, ROLE_SCORE, place, TYPE_F32);
  PUSH(planner->arena, &f->chain->scores, scores);
  PUSH(planner->arena, &f->chain->score_tensors, read->tensor);
  PUSH(planner->arena, &f->score_reads, read);
  return true;
}

// With variables in place of the scores; NULL if it reads them elsewhere too.
static Expr *over_scores(const Finder *f, Expr *e) {
  if (!e) return NULL;
  Map results = {.arena = f->planner->arena};
  for (int i = 0; i < f->score_reads.count; i++)
    map_put(&results, f->score_reads.items[i], f->chain->scores.items[i].result);
  e = simplify_expr(f->source->facts, with_index_arithmetic(expr_substitute(e, &results)));
  ExprList reads = reads_of(e);
  EACH(read, reads) {
    if (has_tensor(&f->chain->score_tensors, (*read)->tensor)) return NULL;
  }
  return e;
}

static Expr *element_of(const Finder *f, Expr *read, Expr *position) {
  Expr *indices[MAX_AXES];
  for (int d = 0; d < read->count; d++) indices[d] = read->args[d];
  indices[read->count] = position;
  return expanded(f->planner, f->source->facts, at_indices(read->tensor->body, read->count + 1, indices), NULL);
}

// The extras come after the walked elements or before them.
static bool take_elements(const Finder *f, RowReduction *reduction, int extras, int before) {
  reduction->term = over_scores(f, element_of(f, reduction->read, expr_with_int(OP_ADD, f->walk.variable, before)));
  reduction->extras.count = 0;
  for (int i = 0; i < extras && reduction->term; i++) {
    Expr *position = before ? number(f->planner, i) : expr_with_int(OP_ADD, f->walk.extent, i);
    Expr *extra = over_scores(f, element_of(f, reduction->read, position));
    if (!extra) return false;
    PUSH(f->planner->arena, &reduction->extras, extra);
  }
  return reduction->term;
}

// The read of a reduction that belongs with the source's row: as one of `known` reads it, or as its scores say.
static Expr *read_for_row(const Finder *f, Tensor *tensor, const ExprList *known) {
  Planner *planner = f->planner;
  EACH(read, *known) {
    if ((*read)->tensor == tensor) return expr_read(planner->pool, tensor, 0, (*read)->args);
  }
  Expr *term =
      expanded(planner, facts_within(planner->variant.facts, tensor->rank + 1, tensor->extents), tensor->body, NULL);
  ExprList reads = term ? reads_of(term) : (ExprList){0};
  assert(f->score_reads.items);
  Expr *indices[MAX_AXES] = {0}, *ours = f->score_reads.items[0];
  EACH(read, reads) {
    for (int d = 0; (*read)->tensor == ours->tensor && d < ours->count; d++) {
      const Expr *axis = (*read)->args[d];
      if (axis->op == OP_VAR && axis->var->kind == VAR_AXIS) indices[axis->var->dimension] = ours->args[d];
    }
  }
  for (int d = 0; d < tensor->rank; d++) {
    if (expr_is(on_sizes(planner, tensor->extents[d]), 1)) indices[d] = number(planner, 0);
    if (!indices[d]) return NULL;
  }
  return expr_read(planner->pool, tensor, 0, indices);
}

static bool reduces_scores(const Finder *f, Tensor *tensor) {
  Combiner combiner = tensor->combiner;
  if (tensor->kind != TENSOR_REDUCE || tensor->inner_rank != 1 || tensor->counts_if || tensor->is_product ||
      tensor->type != TYPE_F32 || map_get(&f->chains->taken, tensor) ||
      (combiner != COMBINE_SUM && combiner != COMBINE_MAX && combiner != COMBINE_MIN && combiner != COMBINE_SOFTMAX))
    return false;
  TensorList behind = products_behind(f->chains, tensor->body);
  EACH(scores, f->chain->score_tensors) {
    if (has_tensor(&behind, *scores)) return true;
  }
  return false;
}

// Whether the pass visits each of the reduction's results, and can thus store them all.
static bool covers(const Finder *f, Expr *read) {
  Expr *visited = number(f->planner, 1);
  for (int axis = 0; axis < f->source->tensor->rank; axis++)
    if (mentions(read, expr_axis(read->pool, axis))) visited = expr_mul(visited, f->source->tensor->extents[axis]);
  return !mentions(read, f->walk.variable) && !mentions(read, f->source->repeat.variable) &&
         is_known(f->planner, expr_equal(visited, outer_volume(f->planner, read->tensor))) &&
         expr_is(is_within(f->source->facts, read->count, read->args, read->tensor->extents), true);
}

// In the order of the graph. With `is_needed_only`, just those that the left operand reads.
static RowReductions find_reductions(const Finder *f, bool is_needed_only) {
  Planner *planner = f->planner;
  RowReductions found = {0};
  ExprList known = reads_of(f->source->factors.left);
  int distance = -1;
  EACH(each, planner->graph->tensors) {
    distance += distance >= 0 || has_tensor(&f->chain->score_tensors, *each);
    if (distance < 0 || distance > FARTHEST_REDUCTION || !reduces_scores(f, *each)) continue;
    bool is_needed = false;
    EACH(read, known) is_needed |= (*read)->tensor == *each;
    Expr *surplus = on_sizes(planner, expr_sub((*each)->extents[(*each)->rank], f->walk.extent));
    if ((is_needed_only && !is_needed) || !expr_is_const(surplus) || surplus->integer < 0 ||
        surplus->integer > MOST_EXTRAS)
      continue;
    RowReduction reduction = {.read = read_for_row(f, *each, &known)};
    int extras = (int)surplus->integer;
    if (reduction.read && covers(f, reduction.read) &&
        (take_elements(f, &reduction, extras, 0) || take_elements(f, &reduction, extras, extras)))
      PUSH(planner->arena, &found, reduction);
  }
  return found;
}

// Whether it reads something that is made from its own results.
static bool needs_itself(const Finder *f, const ProductSource *source) {
  ExprList all = chain_terms(f->planner, source->chain);
  Expr *others[] = {source->factors.left, source->factors.right, source->finish};
  for (int i = 0; i < COUNT_OF(others); i++) PUSH(f->planner->arena, &all, others[i]);
  EACH(scores, source->chain->scores) {
    PUSH(f->planner->arena, &all, scores->left);
    PUSH(f->planner->arena, &all, scores->right);
  }
  EACH(result, source->chain->results) PUSH(f->planner->arena, &all, result->values[result->values[1] != NULL]);
  ExprList parts = expr_parts_of(&all);
  TensorList made = {0};
  PUSH(f->planner->arena, &made, source->product);
  EACH(result, source->chain->results) PUSH(f->planner->arena, &made, result->read->tensor);
  EACH(own, made) {
    Map seen = {.arena = f->planner->arena};
    EACH(part, parts) {
      if ((*part)->op == OP_READ && depends_on(f->planner, (*part)->tensor, *own, &seen)) return true;
    }
  }
  return false;
}

// It takes as many of the reductions as one pass can. The others are computed first, and loaded.
static ProductSource *with_reductions(const Finder *f) {
  for (int attempt = 0; attempt < 2; attempt++) {
    ProductSource *source = arena_copy(f->planner->arena, f->source, sizeof *source);
    source->chain = arena_copy(f->planner->arena, f->chain, sizeof(Chain));
    RowReductions reductions = find_reductions(f, attempt);
    if (put_in_one_pass(f->planner, source, &reductions) && !needs_itself(f, source)) return source;
  }
  return f->source;
}

// The last of the source's axes that the scores' left operands use and nothing streamed does; or -1.
static int row_axis_of(const Finder *f) {
  for (int axis = f->source->tensor->rank - 1; axis >= 0; axis--) {
    Expr *variable = expr_axis(f->planner->pool, axis);
    bool is_row = !mentions(f->source->operands[1], variable);
    EACH(scores, f->chain->scores) is_row &= mentions(scores->left, variable) && !mentions(scores->right, variable);
    if (is_row) return axis;
  }
  return -1;
}

// The extent of the axes that only the right operand uses.
static Expr *width_of(const Finder *f) {
  Expr *width = number(f->planner, 1);
  for (int axis = 0; axis < f->source->tensor->rank; axis++) {
    if (!mentions(f->source->operands[0], expr_axis(width->pool, axis)))
      width = expr_mul(width, f->source->tensor->extents[axis]);
  }
  return width;
}

// One pass rounds the weights before their row's total divides them. Where the program says to round them after, that
// is done only if it saves much: many rows of scores, or the steps that a mask empties.
static bool keeps_written_rounding(const ProductSource *source) {
  const Expr *logit = source->chain->weighing.logit;
  return source->product->has_written_rounding && logit && logit->op != OP_SELECT;
}

static ProductSource *chain_on_left(Chains *chains, ProductSource *source, bool needs_exponential) {
  Planner *planner = chains->planner;
  TensorList behind = products_behind(chains, source->operands[0]);
  if (!behind.count || behind.count > MOST_BEHIND || !expand_operands(planner, source)) return NULL;
  Finder f = {chains, planner,          source, source->chain = NEW(planner->arena, Chain), source->factors.depth,
              {0},    needs_exponential};
  bool has_exponential = has_op(source->factors.left, OP_EXP) || has_op(source->factors.left, OP_EXP2);
  if (needs_exponential != has_exponential) return NULL;
  // Two layers of a perceptron are seldom narrow, and not worth a variant for the case that they are.
  bool may_ask = has_exponential || source->product->rank > 2;
  ExprList reads = reads_of(source->factors.left);
  EACH(read, reads) {
    if (is_matrix_of_scores(&f, *read) && !add_scores(&f, *read, may_ask && (*read)->count > 2 - has_exponential))
      return NULL;
  }
  if (!f.chain->scores.count || !(source->factors.left = over_scores(&f, source->factors.left))) return NULL;
  if (!padded_depth(planner, width_of(&f), may_ask)) {
    refuse(&f, f.chain->score_tensors.items[0], "the next product may have more than 256 columns");
    return NULL;
  }
  source->row_axis = row_axis_of(&f);
  Expr *are_few = expr_with_int(
      OP_LE, source->row_axis < 0 ? number(planner, 1) : source->tensor->extents[source->row_axis], FEW_ROWS);
  ProductSource *chain = with_reductions(&f);
  fold_known_weights(planner, chain);
  if (keeps_written_rounding(chain) && ask_class(planner, are_few)) {
    refuse(&f, f.chain->score_tensors.items[0],
           "the program rounds its weights, and with few rows and no mask that costs little");
    return NULL;
  }
  // A row's bits depend on the answer. Rows that are as many as the walk is long are no step of decoding.
  bool may_be_few = source->row_axis >= 0 && planner->mode == MODE_VECTOR && !planner->options->batch_invariant &&
                    !is_known(planner, expr_equal(source->tensor->extents[source->row_axis], f.walk.extent));
  chain->chain->has_few_rows = may_be_few && has_exponential ? ask_class(planner, are_few) : is_known(planner, are_few);
  // Narrow heads leave registers for tiles of 128 or 192 rows, and a short sequence must get those that it fills.
  if (has_exponential && source->row_axis >= 0 && planner->mode == MODE_VECTOR && !planner->options->batch_invariant &&
      is_known(planner, expr_with_int(OP_LE, width_of(&f), NARROW_HEAD))) {
    Expr *rows = source->tensor->extents[source->row_axis];
    if (!ask_class(planner, expr_with_int(OP_LE, rows, 2 * 128L)))
      ask_class(planner, expr_with_int(OP_LE, rows, 2 * 192L));
  }
  return chain;
}

ProductSource *as_chain(Chains *chains, const ProductSource *source, bool needs_exponential) {
  if (source->fold || type_bytes(source->factors.storage) != 2 || map_get(&chains->scores, source->product))
    return NULL;
  for (int side = 0; side < 2; side++) {
    ProductSource *turned = arena_copy(chains->planner->arena, source, sizeof *source);
    turned->operands[0] = source->operands[side];
    turned->operands[1] = source->operands[1 - side];
    ProductSource *chain = chain_on_left(chains, turned, needs_exponential);
    if (chain) return chain;
  }
  return NULL;
}

void accept_chain(Chains *chains, const ProductSource *chain) {
  map_put(&chains->chained, chain->product, chain->product);
  EACH(scores, chain->chain->score_tensors) map_put(&chains->scores, *scores, *scores);
  EACH(result, chain->chain->results) map_put(&chains->taken, result->read->tensor, result);
}
