#include "passes/schedule/tiles/sources.h"

#include "passes/graph_rewrite.h"

Type tensor_core_storage(const Tensor *tensor) {
  if (tensor->kind != TENSOR_REDUCE || tensor->combiner != COMBINE_SUM || tensor->inner_rank != 1 || tensor->rank < 2 ||
      tensor->counts_if || tensor->cycle || tensor->body->op != OP_MUL || tensor->body->count != 2)
    return TYPE_BOOL;
  Expr *const *operands = tensor->body->args;
  if (tensor->is_product) return type_bytes(tensor->operand_storage) <= 2 ? tensor->operand_storage : TYPE_BOOL;
  bool are_bytes = operands[0]->op == OP_READ && exact_storage(operands[0]) == TYPE_I8 && operands[1]->op == OP_READ &&
                   exact_storage(operands[1]) == TYPE_I8;
  return are_bytes && tensor->type == TYPE_I32 ? TYPE_I8 : TYPE_BOOL;
}

Factors factors_at(Planner *planner, Expr *read, Expr *depth) {
  const Tensor *product = read->tensor;
  Expr *indices[MAX_AXES], *const *operands = product->body->args;
  for (int d = 0; d < product->rank; d++) indices[d] = read->args[d];
  indices[product->rank] = depth;
  bool is_swapped = mentions(operands[0], expr_axis(planner->pool, product->rank - 1));
  Factors factors = {.left = at_indices(operands[is_swapped], product->rank + 1, indices),
                     .right = at_indices(operands[!is_swapped], product->rank + 1, indices),
                     .depth = {depth, on_sizes(planner, product->extents[product->rank])},
                     .storage = tensor_core_storage(product),
                     .result = value_variable(planner, ROLE_SUM, 0, product->type)};
  // Both f8 types are subsets of f16, which older GPUs multiply them as.
  if (type_is_float(factors.storage) && type_bytes(factors.storage) == 1 && planner->options->arch < 89)
    factors.storage = TYPE_F16;
  return factors;
}

static ProductSource *source_at(Planner *planner, Tensor *tensor, Expr *read, Counter repeat, Facts *facts) {
  ProductSource *source = NEW(planner->arena, ProductSource);
  Factors factors = factors_at(planner, read, index_variable(planner, ROLE_WALK, 0));
  *source = (ProductSource){.tensor = tensor,
                            .product = read->tensor,
                            .factors = factors,
                            .operands = {factors.left, factors.right},
                            .facts = facts_with(facts, factors.depth),
                            .row_axis = -1,
                            .repeat = repeat,
                            .finish = factors.result};
  return source;
}

ProductSource *source_of_product(Planner *planner, Tensor *product) {
  Counter once = {index_variable(planner, ROLE_REPEAT, 0), number(planner, 1)};
  Facts *facts = facts_within(planner->variant.facts, product->rank, product->extents);
  return source_at(planner, product, read_in_order(planner, product, 0), once, facts);
}

ProductSource *source_of_sum(Planner *planner, Tensor *sum, Tensor *product) {
  if (sum->kind != TENSOR_REDUCE || sum->combiner != COMBINE_SUM || sum->counts_if || sum->cycle || sum->is_product ||
      sum->type != TYPE_F32 || sum->rank < 2)
    return NULL;
  Counter repeat = {index_variable(planner, ROLE_REPEAT, 0), inner_volume(planner, sum)};
  Expr *indices[MAX_AXES], *rest = repeat.variable;
  for (int d = sum->rank + sum->inner_rank - 1; d >= 0; d--) {
    indices[d] = d < sum->rank ? expr_axis(planner->pool, d) : d == sum->rank ? rest : expr_mod(rest, sum->extents[d]);
    if (d > sum->rank) rest = expr_div(rest, sum->extents[d]);
  }
  Facts *facts = facts_with(facts_within(planner->variant.facts, sum->rank, sum->extents), repeat);
  Expr *term = expanded(planner, facts, at_indices(sum->body, sum->rank + sum->inner_rank, indices), NULL),
       *found = NULL;
  ExprList reads = term ? reads_of(term) : (ExprList){0};
  EACH(read, reads) {
    if ((*read)->tensor == product && found) return NULL;
    if ((*read)->tensor == product) found = *read;
    // What else it reads must be there before the product is.
    else if ((*read)->tensor->kind != TENSOR_INPUT && (*read)->tensor->node.id > product->node.id)
      return NULL;
  }
  if (!found || has_op(found->args[product->rank - 1], OP_READ)) return NULL;
  if (mentions(found->args[product->rank - 2], repeat.variable) ||
      mentions(found->args[product->rank - 1], repeat.variable))
    return NULL;
  ProductSource *source = source_at(planner, sum, found, repeat, facts);
  Expr *result = source->factors.result;
  term = replaced_in(term, found, result);
  bool is_scaled = term->op == OP_MUL && term->args[0] == result && term->args[1]->on_host;
  source->fold = term == result || is_scaled ? NULL : term;
  source->finish = source->fold ? value_variable(planner, ROLE_TOTAL, 0, TYPE_F32) : term;
  return source;
}

bool expand_operands(Planner *planner, ProductSource *source) {
  source->factors.left = expanded(planner, source->facts, source->operands[0], NULL);
  source->factors.right = expanded(planner, source->facts, source->operands[1], NULL);
  return source->factors.left && source->factors.right;
}

Chain *changed_chain(Planner *planner, const Chain *chain, Expr *(*change)(void *context, Expr *e), void *context) {
  Chain *copy = NEW(planner->arena, Chain);
  *copy =
      (Chain){.score_tensors = chain->score_tensors, .weighing = chain->weighing, .has_few_rows = chain->has_few_rows};
  if (chain->weighing.logit) copy->weighing.logit = change(context, chain->weighing.logit);
  EACH(score, chain->scores) {
    Factors changed = *score;
    changed.left = change(context, score->left);
    changed.right = change(context, score->right);
    PUSH(planner->arena, &copy->scores, changed);
  }
  EACH(state, chain->states) {
    RowState changed = *state;
    changed.term = change(context, state->term);
    PUSH(planner->arena, &copy->states, changed);
  }
  EACH(result, chain->results) {
    RowResult changed = {.read = change(context, result->read)};
    for (int field = 0; field < COUNT_OF(result->values) && result->values[field]; field++)
      changed.values[field] = change(context, result->values[field]);
    PUSH(planner->arena, &copy->results, changed);
  }
  return copy;
}

ExprList chain_terms(Planner *planner, const Chain *chain) {
  ExprList terms = {0};
  if (chain->weighing.logit) PUSH(planner->arena, &terms, chain->weighing.logit);
  EACH(state, chain->states) PUSH(planner->arena, &terms, state->term);
  return terms;
}
