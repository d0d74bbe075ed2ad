#include "passes/schedule/tiles/needs.h"

enum { SAMPLED_SHARE = 64 };

static ExprList reads_made_by(Planner *planner, const Tensor *tensor) {
  ExprList parts = definition_parts(tensor), reads = {0};
  EACH(part, parts) {
    if ((*part)->op == OP_READ) PUSH(planner->arena, &reads, *part);
  }
  if (tensor->update) PUSH(planner->arena, &reads, read_in_order(planner, tensor->update->base, 0));
  return reads;
}

static void add_once(Arena *arena, TensorList *list, Tensor *tensor) {
  if (!list->count || list->items[list->count - 1] != tensor) PUSH(arena, list, tensor);
}

TensorList tensors_read_by(Planner *planner, const Tensor *tensor) {
  TensorList tensors = {0};
  ExprList reads = reads_made_by(planner, tensor);
  EACH(read, reads) add_once(planner->arena, &tensors, (*read)->tensor);
  return tensors;
}

bool depends_on(Planner *planner, const Tensor *tensor, const Tensor *earlier, Map *seen) {
  if (tensor == earlier) return true;
  if (tensor->node.id < earlier->node.id || map_get(seen, tensor)) return false;
  map_put(seen, tensor, (void *)tensor);
  TensorList reads = tensors_read_by(planner, tensor);
  EACH(read, reads) {
    if (depends_on(planner, *read, earlier, seen)) return true;
  }
  return false;
}

static ExprList reads_of_source(Planner *planner, const ProductSource *source) {
  ExprList all = source->chain ? chain_terms(planner, source->chain) : (ExprList){0}, reads = {0};
  Expr *others[] = {source->chain ? source->factors.left : source->operands[0], source->operands[1], source->finish,
                    source->fold};
  for (int i = 0; i < COUNT_OF(others) && others[i]; i++) PUSH(planner->arena, &all, others[i]);
  if (source->chain) {
    EACH(scores, source->chain->scores) {
      PUSH(planner->arena, &all, scores->left);
      PUSH(planner->arena, &all, scores->right);
    }
    EACH(result, source->chain->results) PUSH(planner->arena, &all, result->values[result->values[1] != NULL]);
  }
  ExprList parts = expr_parts_of(&all);
  EACH(part, parts) {
    if ((*part)->op == OP_READ) PUSH(planner->arena, &reads, *part);
  }
  return reads;
}

static bool takes_samples(Planner *planner, const Tensor *reader, Expr *read) {
  return reader->kind == TENSOR_MAP && read->count && has_op(read->args[read->count - 1], OP_READ) &&
         SAMPLED_SHARE * estimated_elements(planner, reader) <= estimated_elements(planner, read->tensor);
}

static void note_reads(Planner *planner, const Map *needs, const Map *sources, Tensor *tensor) {
  const ProductSource *source = map_get(sources, tensor);
  const Need *own = need_of(needs, tensor);
  ExprList reads = source ? reads_of_source(planner, source) : reads_made_by(planner, tensor);
  EACH(read, reads) {
    const Tensor *other = (*read)->tensor;
    Need *need = need_of(needs, other);
    if (!need) continue;
    bool is_sampled = is_needed(own) ? takes_samples(planner, tensor, *read) : tensor->kind == TENSOR_MAP;
    if (!is_sampled)
      add_once(planner->arena, &need->readers, tensor);
    else if (other->kind == TENSOR_MAP || (other->is_product && !map_get(sources, other)))
      need->is_sampled = true;
    else
      need->is_pinned = true;
  }
}

Map find_needs(Planner *planner, const Map *sources) {
  const TensorList *tensors = &planner->graph->tensors;
  Map needs = {.arena = planner->arena}, computed = needs;
  for (int i = 0; i < tensors->count; i++) {
    const Tensor *tensor = tensors->items[i];
    const ProductSource *source = map_get(sources, tensor);
    Need *need = NEW(planner->arena, Need);
    *need = (Need){.position = i, .last_product = source || tensor_core_storage(tensor) || tensor->is_product ? i : -1};
    TensorList reads = tensors_read_by(planner, tensor);
    EACH(read, reads) {
      const Need *earlier = need_of(&needs, *read);
      if (earlier && earlier->last_product > need->last_product) need->last_product = earlier->last_product;
    }
    map_put(&needs, tensor, need);
    if (source && source->chain) EACH(result, source->chain->results) map_put(&computed, result->read->tensor, result);
  }
  EACH(output, planner->graph->outputs) need_of(&needs, output->value)->is_output = true;
  EACH(tensor, *tensors) {
    if ((*tensor)->next) need_of(&needs, (*tensor)->next)->is_pinned = true;
  }
  for (int i = tensors->count - 1; i >= 0; i--) {
    Tensor *tensor = tensors->items[i];
    Need *need = need_of(&needs, tensor);
    // What a chain computes on the side is there only if the chain runs.
    const ProductSource *source = map_get(sources, tensor);
    need->is_pinned |= source && source->chain && !is_needed(need);
    if ((is_needed(need) || need->is_sampled) && !map_get(&computed, tensor))
      note_reads(planner, &needs, sources, tensor);
  }
  return needs;
}
