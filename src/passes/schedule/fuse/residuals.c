#include "passes/schedule/fuse/residuals.h"

#include "passes/schedule/fuse/checkpoints.h"
#include "passes/schedule/fuse/product_epilogue.h"

// What a tensor is elementwise in, through tensors that are no steps themselves, or that nothing else reads.
typedef struct {
  const Tensor *reduction; // the deepest, or NULL
  Tensor *stream;          // the deepest of the others, or NULL
  bool is_step;            // it joins a stream with a later product
} Sources;

static bool is_deeper(Planner *planner, const Tensor *a, const Tensor *b) {
  return a && (!b || chained_reductions(planner, a) > chained_reductions(planner, b));
}

static Sources find_sources(Planner *planner, const Readers *readers, const Tensor *tensor, const Map *known) {
  Sources sources = {0};
  Expr *elements = on_sizes(planner, outer_volume(planner, tensor));
  const ExprList *reads = map_get(&readers->reads, tensor);
  if (reads) EACH(read, *reads) {
      Tensor *operand = (*read)->tensor;
      if (on_sizes(planner, outer_volume(planner, operand)) != elements) continue;
      Sources own = operand->kind == TENSOR_REDUCE ? (Sources){.reduction = operand} : (Sources){.stream = operand};
      const Sources *behind = map_get(known, operand);
      // A stream starts at an embedding, say. A backward pass reads what lies between a product and its step too.
      bool is_stream =
          behind && use_count(readers, operand) > 1 && (behind->is_step || is_deeper(planner, tensor, operand));
      // What the library has stored is its product.
      if (behind && (is_stored(planner, operand) ? behind->reduction && !behind->stream : !is_stream)) own = *behind;
      if (is_deeper(planner, own.reduction, sources.reduction)) sources.reduction = own.reduction;
      if (is_deeper(planner, own.stream, sources.stream)) sources.stream = own.stream;
    }
  return sources;
}

// A product in parts has no epilogue, so storing its step would take a launch. Every other such step can go without.
static bool is_added_by_readers(Planner *planner, const Sources *step) {
  return map_get(&planner->replaced, step->reduction) && is_stored(planner, step->stream);
}

void store_residuals(Planner *planner) {
  Readers readers = find_readers(planner);
  Map known = {.arena = planner->arena};
  EACH(each, planner->graph->tensors) {
    Tensor *tensor = *each;
    if (tensor->kind != TENSOR_MAP || !use_count(&readers, tensor)) continue;
    Sources sources = find_sources(planner, &readers, tensor, &known);
    sources.is_step = sources.stream && sources.reduction && sources.reduction->is_product &&
                      is_deeper(planner, sources.reduction, sources.stream);
    map_put(&known, tensor, arena_copy(planner->arena, &sources, sizeof sources));
    const Sources *earlier = sources.is_step ? map_get(&known, sources.stream) : NULL;
    if (earlier && earlier->is_step && !is_stored(planner, tensor) && !is_added_by_readers(planner, earlier))
      store_tensor(planner, sources.stream,
                   arena_printf(planner->arena, "%s is a residual, which every later layer needs",
                                describe_tensor(planner, sources.stream)));
  }
}
