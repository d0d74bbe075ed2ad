// Chains are found first, since they decide which products need not be stored. The others follow in the order of the
// graph. For each, the proposals are: its consumers fused as far as they can be, the product alone (which may be
// split), and the library. The cost model picks one.
#include "passes/schedule/tiles/tiles.h"

#include <math.h>

#include "passes/graph_rewrite.h"
#include "passes/schedule/fuse/product_epilogue.h"
#include "passes/schedule/fuse/products.h"
#include "passes/schedule/tiles/chains.h"
#include "passes/schedule/tiles/program.h"

enum {
  MOST_SIBLINGS = 2,
  LONGEST_SUMMED_CHAIN = 16, // of elementwise tensors between a batch of products and its sum
  FEW_COLUMNS = 4,
  SHALLOW_DEPTH = 8,
  MOST_DECODINGS = 256, // how many rows may share an operand that is computed in registers, if it is no smaller stored
};

// Memory that the caller must bring has to buy some speed.
static const double WORKSPACE_PENALTY = 1.15;

typedef struct {
  Planner *planner;
  Map sources; // Tensor -> ProductSource, for chains and sums
  Map needs;
  Map planned; // the set of the products that are done
  Chains chains;
  Readers readers;
} Products;

static ProductSource *source_of(Products *p, Tensor *tensor) {
  ProductSource *source = map_get(&p->sources, tensor);
  return source || !tensor_core_storage(tensor) ? source : source_of_product(p->planner, tensor);
}

static Contractions contractions_for(Products *p, ProductSource *const *sources, int count, Reach reach,
                                     Consumers *consumers) {
  *consumers = consumers_of(p->planner, &p->needs, sources, count, reach);
  Contractions all = contractions_of(p->planner, consumers);
  bool stores = false, reduces = false;
  EACH(c, all) {
    EACH(root, c->roots) * (root->position ? &reduces : &stores) = true;
    // Only one sum has a total to be folded into, and a partial reduction's parts are whole tiles.
    bool folds = type_is_float(c->source->factors.storage) && type_bytes(c->source->factors.storage) == 1;
    if ((folds && c->products.count > 1) || (reduces && c->group.variable)) return (Contractions){0};
  }
  // What is stored anyway can as well be reduced from there.
  return stores && reduces && !sources[0]->chain ? (Contractions){0} : all;
}

// A sum of a batch of products, which alone reads them, is a deeper product.
static void find_sums(Products *p) {
  EACH(each, p->planner->graph->tensors) {
    Tensor *last = *each;
    if (!tensor_core_storage(last) || last->rank < 3) continue;
    for (int i = 0; i < LONGEST_SUMMED_CHAIN && (last == *each || last->kind == TENSOR_MAP); i++) {
      const Need *need = need_of(&p->needs, last);
      if (need->readers.count != 1 || need->is_output || need->is_sampled) break;
      last = need->readers.items[0];
    }
    ProductSource *sum = last == *each || map_get(&p->sources, last) ? NULL : source_of_sum(p->planner, last, *each);
    if (sum) map_put(&p->sources, last, sum);
  }
}

static bool can_be_planned(Products *p, ProductSource *source) {
  Consumers alone = {.costly.arena = p->planner->arena};
  PUSH(p->planner->arena, &alone.sources, source);
  PUSH(p->planner->arena, &alone.roots, source->tensor);
  Contractions all = contractions_of(p->planner, &alone);
  return all.count && isfinite(choose_shape(p->planner, all.items, false).best.microseconds);
}

// Those with an exponential come first, so that a small model's projections do not take attention's products.
static void find_chains(Products *p) {
  Map summed = {.arena = p->planner->arena};
  EACH(tensor, p->planner->graph->tensors) {
    ProductSource *sum = map_get(&p->sources, *tensor);
    if (sum && !can_be_planned(p, sum)) map_put(&p->sources, *tensor, sum = NULL);
    if (sum) map_put(&summed, sum->product, sum);
  }
  for (int needs_exponential = 1; needs_exponential >= 0 && knob(p->planner->options, "chain", 2) == 2;
       needs_exponential--) {
    EACH(tensor, p->planner->graph->tensors) {
      const ProductSource *source = map_get(&summed, *tensor) ? NULL : source_of(p, *tensor);
      ProductSource *chain = source && !source->chain ? as_chain(&p->chains, source, needs_exponential) : NULL;
      if (!chain || !can_be_planned(p, chain)) continue;
      accept_chain(&p->chains, chain);
      map_put(&p->sources, *tensor, chain);
    }
  }
}

// How many of the results use each element of an operand.
static Expr *reuse_of(Planner *planner, const ProductSource *source, Expr *operand) {
  Expr *reuse = number(planner, 1);
  for (int axis = 0; axis < source->tensor->rank; axis++)
    if (!mentions(operand, expr_axis(planner->pool, axis))) reuse = expr_mul(reuse, source->tensor->extents[axis]);
  return on_sizes(planner, reuse);
}

static bool gathers(Expr *operand) {
  ExprList reads = reads_of(operand);
  EACH(read, reads) {
    for (int d = 0; d < (*read)->count; d++)
      if (has_op((*read)->args[d], OP_READ)) return true;
  }
  return false;
}

// The tensor behind the operand's views.
static Tensor *tensor_behind(const Planner *planner, Expr *operand) {
  Tensor *tensor = operand->op == OP_READ ? operand->tensor : NULL;
  for (Expr *read; tensor && tensor->kind == TENSOR_MAP && !is_stored(planner, tensor) &&
                   (read = under_zero_masks(tensor->body, &(Expr *){0}));)
    tensor = read->tensor;
  return tensor;
}

// Whether what it is made from takes less memory than it would.
static bool is_decoded(Planner *planner, Expr *operand) {
  Tensor *tensor = tensor_behind(planner, operand);
  Expr *whole = tensor ? expanded(planner, planner->variant.facts, read_in_order(planner, tensor, 0), NULL) : NULL;
  if (!whole) return true;
  return reads_of(whole).count && stored_bytes(planner, whole, estimate(planner, outer_volume(planner, tensor))) < 2;
}

static void cut_operand(Planner *planner, Expr *operand) {
  Tensor *tensor = tensor_behind(planner, operand);
  if (tensor && !is_stored(planner, tensor))
    store_tensor(planner, tensor,
                 arena_printf(planner->arena, "many tiles need each element of %s", describe_tensor(planner, tensor)));
}

// A copy of what is picked out of a cache would be as large as the longest context.
static void cut_if_computed(Planner *planner, const ProductSource *source, Expr *operand, Counter depth) {
  Expr *value = expanded(planner, facts_with(source->facts, depth), operand, NULL);
  if (!value || (!is_only_copied(value, source->factors.storage) && !gathers(value) && !is_decoded(planner, operand)))
    cut_operand(planner, operand);
}

// Where a window's neighbours along the depth lie far apart, as a convolution's channels may, it reads a copy in which
// they are side by side.
static void repack_if_scattered(Planner *planner, ProductSource *source, int side) {
  Expr *value = expanded(planner, source->facts, source->operands[side], NULL), *walk = source->factors.depth.variable,
       *condition;
  Expr *read = value ? under_zero_masks(value, &condition) : NULL;
  if (!read || read->count < 2 || !mentions(read->args[read->count - 1], walk)) return;
  int width = VECTOR_BYTES / type_bytes(source->factors.storage), fastest = read->count - 2;
  while (fastest >= 0 && (read->args[fastest]->op != OP_MOD || read->args[fastest]->args[0] != walk)) fastest--;
  if (fastest < 0 ||
      is_known(planner, expr_with_int(OP_NE, expr_with_int(OP_MOD, read->tensor->extents[fastest], width), 0)))
    return;
  Tensor copy = {.node.name = read->tensor->node.name,
                 .kind = TENSOR_MAP,
                 .location = source->tensor->location,
                 .type = read->type,
                 .rank = read->count};
  Expr *from[MAX_AXES], *indices[MAX_AXES];
  for (int d = 0; d < read->count; d++) {
    int place = d == fastest ? read->count - 1 : d - (d > fastest);
    copy.extents[place] = read->tensor->extents[d];
    from[d] = expr_axis(planner->pool, place);
    indices[place] = read->args[d];
  }
  copy.body = expr_read(planner->pool, read->tensor, read->field, from);
  Tensor *added = add_tensor(planner, copy);
  store_tensor(planner, added,
               arena_printf(planner->arena, "the tensor cores need %s in another order",
                            describe_tensor(planner, read->tensor)));
  source->operands[side] = replaced_in(value, read, expr_read(planner->pool, added, 0, indices));
}

// One operand may be computed in registers. That pays if it is decoded, or if few rows use it.
static void cut_operands(Planner *planner, ProductSource *source) {
  Counter walk = source->factors.depth;
  if (source->chain) {
    cut_if_computed(planner, source, source->operands[1], walk);
    EACH(scores, source->chain->scores) {
      cut_if_computed(planner, source, scores->left, scores->depth);
      cut_if_computed(planner, source, scores->right, scores->depth);
    }
    return;
  }
  double reuses[] = {typical(planner, reuse_of(planner, source, source->operands[0])),
                     typical(planner, reuse_of(planner, source, source->operands[1]))};
  bool has_computed = type_bytes(source->factors.storage) == 1;
  for (int turn = 0; turn < 2; turn++) {
    int side = turn ^ (reuses[1] <= reuses[0]);
    Expr *value = expanded(planner, source->facts, source->operands[side], NULL);
    if (value && is_only_copied(value, source->factors.storage)) continue;
    if (value && !has_computed && (is_decoded(planner, source->operands[side]) || reuses[side] <= MOST_DECODINGS))
      has_computed = true;
    else
      cut_operand(planner, source->operands[side]);
  }
  for (int side = 0; side < 2 && planner->mode == MODE_VECTOR; side++) repack_if_scattered(planner, source, side);
}

// Whether it is better off as a reduction, fused with its neighbours. It also settles the class of its row count.
static bool is_memory_bound(Planner *planner, ProductSource *source) {
  if (!expand_operands(planner, source)) return false;
  Expr *right = source->factors.right, *groups = NULL;
  ExprList reads = reads_of(right);
  EACH(read, reads) groups = ends_of_groups(planner, (*read)->tensor) ? *read : groups;
  if (groups) right = replaced_in(right, groups, expr_integer(planner->pool, groups->type, 0));
  Expr *rows = reuse_of(planner, source, right), *columns = reuse_of(planner, source, source->factors.left);
  bool is_plain = !groups && is_only_copied(right, source->factors.storage) && !planner->options->batch_invariant;
  if (is_known(planner, expr_with_int(OP_LE, columns, FEW_COLUMNS)) ||
      is_known(planner, expr_with_int(OP_LE, source->factors.depth.extent, SHALLOW_DEPTH)))
    return true;
  bool is_batched = !is_known(planner, expr_equal(expr_mul(rows, columns), outer_volume(planner, source->tensor)));
  if ((expr_is(rows, 1) && is_plain) ||
      (is_batched && is_known(planner, expr_with_int(OP_LE, rows, is_plain ? FEW_COLUMNS : 1))))
    return true;
  if (planner->mode != MODE_VECTOR) return false;
  if (is_plain && !is_batched && source->tensor == source->product && ask(planner, expr_with_int(OP_EQ, rows, 1)))
    return true;
  if (is_batched) return false;
  // A class for each width of tile that pays: the weights stream past few rows, and many rows share them.
  static const int classes[] = {8, 16, 64, 512};
  Expr *each = groups ? groups->tensor->extents[1] : number(planner, 1),
       *counted = expr_is_const(rows) && !groups ? columns : rows;
  for (int i = is_plain || groups || planner->options->batch_invariant;
       i < COUNT_OF(classes) - (groups != NULL) &&
       !ask_class(planner, expr_at_most(counted, expr_with_int(OP_MUL, each, classes[i])));
       i++)
    continue;
  return false;
}

// Later products that can be computed in the same walk.
static int find_siblings(Products *p, ProductSource **sources) {
  const TensorList *tensors = &p->planner->graph->tensors;
  const ProductSource *first = sources[0];
  int count = 1, start = need_of(&p->needs, first->tensor)->position;
  if (map_get(&p->sources, first->tensor)) return count;
  for (int i = start + 1, seen = 0; i < tensors->count && seen < MOST_SIBLINGS; i++) {
    Tensor *tensor = tensors->items[i];
    if (need_of(&p->needs, tensor)->last_product != i) continue;
    seen++;
    ProductSource *other = map_get(&p->sources, tensor) || map_get(&p->planned, tensor) ? NULL : source_of(p, tensor);
    bool is_alike = other && is_needed(need_of(&p->needs, tensor)) &&
                    other->factors.storage == first->factors.storage &&
                    other->factors.depth.extent == first->factors.depth.extent;
    TensorList reads = tensors_read_by(p->planner, tensor);
    EACH(read, reads) is_alike &= need_of(&p->needs, *read)->last_product < start;
    if (is_alike) sources[count++] = other;
  }
  return count;
}

typedef struct {
  Consumers consumers;
  Contractions contractions;
  Choice *choices;
  double microseconds;
} Fusion;

static Fusion weigh(Products *p, Consumers consumers, Contractions all, bool may_split) {
  Fusion fusion = {consumers, all, NEW_ARRAY(p->planner->arena, Choice, all.count), all.count ? 0 : INFINITY};
  for (int i = 0; i < all.count; i++) {
    fusion.choices[i] = choose_shape(p->planner, &all.items[i], may_split);
    fusion.microseconds += fusion.choices[i].best.microseconds;
  }
  return fusion;
}

static Fusion farthest_fusion(Products *p, ProductSource **sources, int count) {
  for (Reach reach = REACH_REDUCTIONS;; reach++) {
    for (int used = count; used; used = used > 1) {
      Consumers consumers;
      Contractions all = contractions_for(p, sources, used, reach, &consumers);
      Fusion fusion = weigh(p, consumers, all, false);
      if (isfinite(fusion.microseconds) || (reach == REACH_NONE && used == 1)) return fusion;
    }
  }
}

static bool is_bounded(Planner *planner, Expr *count) {
  return facts_interval(planner->variant.facts, count).high < INT32_MAX;
}

// The first source alone, with the pass that its consumers then take, as often as `fused` has sources.
static Fusion unfused(Products *p, ProductSource *source, const Fusion *fused) {
  Consumers consumers;
  Contractions all = contractions_for(p, &source, 1, REACH_NONE, &consumers);
  Planner *planner = p->planner;
  bool may_split = all.count && !source->chain && !all.items[0].group.variable && !planner->options->batch_invariant &&
                   !is_stored(planner, source->tensor) &&
                   is_bounded(planner, on_sizes(planner, outer_volume(planner, source->tensor)));
  Fusion fusion = weigh(p, consumers, all, may_split);
  if (!isfinite(fusion.microseconds)) return fusion;
  const Choice *choice = fusion.choices;
  double elements = choice->work.batches * choice->work.rows.extent * choice->work.columns.extent;
  if (choice->best.shape.parts == 1)
    fusion.microseconds += pass_microseconds(gpu_of(planner), 2 * sizeof(float) * elements);
  fusion.microseconds *= fused->consumers.sources.count;
  return fusion;
}

// What cuBLASLt takes for the same roots. `is_bare` says that it leaves nothing to do.
static double library_time(Products *p, const Fusion *fusion, bool *is_bare) {
  Planner *planner = p->planner;
  const Contraction *c = fusion->contractions.items;
  Tensor *product = c->source->tensor;
  *is_bare = false;
  if (!product->is_product || map_get(&p->sources, product) || c->group.variable || planner->options->batch_invariant)
    return INFINITY;
  if (!p->readers.uses.count) p->readers = find_readers(planner);
  Endings endings = find_endings(planner, &p->readers, product);
  const Ending *last = &endings.items[endings.count - 1];
  bool is_finished = fusion->consumers.roots.count == 1 && last->last == fusion->consumers.roots.items[0];
  double time = 0;
  for (int i = 0; i < fusion->contractions.count; i++) {
    const Workload *work = &fusion->choices[i].work;
    double extra =
        is_finished ? 0 : 2 * sizeof(float) * work->batches * work->rows.extent * work->columns.extent * work->products;
    const Side *sides[] = {&work->rows, &work->columns};
    for (int side = 0; side < 2; side++) {
      Expr *operand = side ? c->products.items[0].right : c->products.items[0].left;
      if (operand->op != OP_READ || gathers(operand) || sides[side]->instructions || sides[side]->is_scattered ||
          work->element_bytes == 1)
        extra += (2 + sides[side]->stored_bytes) * work->batches * sides[side]->extent * work->depth;
    }
    *is_bare = extra == 0;
    time += library_microseconds(gpu_of(planner), work, extra);
  }
  return time;
}

static bool prefers_library(Products *p, const Fusion *fused, double own) {
  if (!fused->contractions.count) return true;
  bool is_bare;
  double library = library_time(p, fused, &is_bare);
  int wanted = knob(p->planner->options, "library", 0);
  if (wanted) return wanted == 2 && isfinite(library);
  // A misaligned pointer is no reason to need a large workspace, which every call would have to bring.
  if (!is_bare && p->planner->mode > MODE_RAGGED) return false;
  return library * (is_bare ? 1 : WORKSPACE_PENALTY) < own;
}

static bool plan_source(Products *p, ProductSource *source) {
  Planner *planner = p->planner;
  if (!source->chain && is_memory_bound(planner, source)) return false;
  ProductSource *sources[1 + MOST_SIBLINGS] = {source};
  int count = find_siblings(p, sources);
  for (int i = 0; i < count; i++) cut_operands(planner, sources[i]);
  Fusion fused = farthest_fusion(p, sources, count), best = fused;
  if (!source->chain || source->chain->has_few_rows) {
    Fusion alone = unfused(p, source, &fused);
    bool is_asked_for =
        isfinite(alone.microseconds) &&
        alone.choices->best.settings_met > (isfinite(best.microseconds) ? best.choices->best.settings_met : 0);
    if (source->chain || is_asked_for || alone.microseconds < best.microseconds) best = alone;
  }
  if (!isfinite(best.microseconds) || prefers_library(p, &fused, best.microseconds)) return false;
  for (int i = 0; i < best.contractions.count; i++)
    add_tile_program(planner, &p->needs, &best.consumers, &best.contractions.items[i], &best.choices[i]);
  EACH(each, best.consumers.sources) map_put(&p->planned, (*each)->tensor, *each);
  return true;
}

// A gather of a few elements of a product that is not stored computes just those, as sums of its own.
static void compute_samples(Products *p, Tensor *gather) {
  Planner *planner = p->planner;
  bool takes_samples = false;
  TensorList sources = gather->kind == TENSOR_MAP ? tensors_read_by(planner, gather) : (TensorList){0};
  EACH(source, sources) takes_samples |= need_of(&p->needs, *source)->is_sampled;
  Expr *body = takes_samples ? expanded(planner, facts_within(planner->variant.facts, gather->rank, gather->extents),
                                        gather->body, NULL)
                             : NULL;
  ExprList reads = body ? reads_of(body) : (ExprList){0};
  Tensor sampled = *gather;
  EACH(each, reads) {
    Expr *read = *each;
    if (!read->tensor->is_product || is_stored(planner, read->tensor) || map_get(&planner->replaced, read->tensor) ||
        !mentions(body, read))
      continue;
    Factors factors = factors_at(planner, read, expr_axis(planner->pool, gather->rank));
    Tensor sum = {.kind = TENSOR_REDUCE,
                  .location = gather->location,
                  .type = read->type,
                  .rank = gather->rank,
                  .inner_rank = 1,
                  .body = expr_mul(factors.left, factors.right),
                  .combiner = COMBINE_SUM};
    for (int d = 0; d <= gather->rank; d++)
      sum.extents[d] = d < gather->rank ? gather->extents[d] : factors.depth.extent;
    sampled.body = body = replaced_in(body, read, read_in_order(planner, add_tensor(planner, sum), 0));
  }
  if (sampled.body != gather->body) map_put(&planner->replaced, gather, add_tensor(planner, sampled));
}

static void explain_stored_scores(Products *p, const Tensor *product) {
  const char *why = map_get(&p->chains.obstacles, product);
  for (int i = p->planner->sinks.count - 1; why && i >= 0; i--) {
    Sink *sink = p->planner->sinks.items[i];
    if (!sink->task && !sink->call) continue;
    sink->reason = arena_printf(p->planner->arena, "%s is stored, since %s", describe_tensor(p->planner, product), why);
    return;
  }
}

void plan_products(Planner *planner) {
  bool has_products = false;
  EACH(tensor, planner->graph->tensors) has_products |= (*tensor)->is_product || tensor_core_storage(*tensor);
  if (!has_products) return;
  Map empty = {.arena = planner->arena};
  Products p = {planner, empty, find_needs(planner, &empty), empty, chains_new(planner), {{0}, {0}}};
  find_sums(&p);
  find_chains(&p);
  if (p.sources.count) p.needs = find_needs(planner, &p.sources);
  EACH(each, planner->graph->tensors) {
    Tensor *tensor = *each;
    if (!is_needed(need_of(&p.needs, tensor)) || map_get(&p.planned, tensor)) continue;
    ProductSource *source = source_of(&p, tensor);
    if (!source || !plan_source(&p, source)) {
      Tensor *product = source ? source->product : tensor;
      if (!product->is_product) continue;
      if (!p.readers.uses.count) p.readers = find_readers(planner);
      plan_without_tiles(planner, &p.readers, product);
    }
    explain_stored_scores(&p, tensor);
  }
  EACH(tensor, planner->graph->tensors) {
    if (is_needed(need_of(&p.needs, *tensor))) compute_samples(&p, *tensor);
  }
}
