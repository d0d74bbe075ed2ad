#include "passes/schedule/fuse/segment.h"

#include <assert.h>

#include "passes/schedule/fuse/borders.h"
#include "passes/schedule/fuse/checkpoints.h"
#include "passes/schedule/fuse/in_place.h"
#include "passes/schedule/fuse/join.h"
#include "passes/schedule/fuse/long_scans.h"
#include "passes/schedule/fuse/pieces.h"
#include "passes/schedule/fuse/repeats.h"
#include "passes/schedule/fuse/residuals.h"
#include "passes/schedule/fuse/split.h"
#include "passes/schedule/fuse/steps.h"
#include "passes/schedule/tiles/tiles.h"

enum { DEEPEST_SCAN = 6, MANY_TOTALS = 16 };

// Has each sink that inlined the tensor planned again.
static void forget(Planner *planner, const Tensor *tensor) {
  EACH(sink, planner->sinks) {
    const Space *space = (*sink)->space;
    for (int i = 0; space && i < space->reads.count; i++)
      if (space->reads.items[i]->tensor == tensor) (*sink)->space = NULL;
  }
}

// Whether the body reads `tensor`, through at most `depth` others.
static bool is_made_of(const Tensor *whole, const Tensor *tensor, int depth) {
  ExprList parts = expr_parts(whole->body);
  EACH(part, parts) {
    if ((*part)->op != OP_READ) continue;
    const Tensor *read = (*part)->tensor;
    if (read == tensor || (depth && read->kind == TENSOR_MAP && is_made_of(read, tensor, depth - 1))) return true;
  }
  return false;
}

// A running sum is large, and the reduction that it feeds within another is small. NULL if there is none.
static Tensor *reduction_after_scan(const Space *space) {
  for (int i = space->reductions.count - 1; i > 0 && space->obstacle->kind == TENSOR_SCAN; i--) {
    Tensor *tensor = map_get(&space->reduced_tensors, space->reductions.items[i]);
    if (tensor->kind == TENSOR_REDUCE && tensor->rank == space->obstacle->rank - 1 &&
        !is_stored(space->planner, tensor) && is_made_of(tensor, space->obstacle, DEEPEST_SCAN))
      return tensor;
  }
  return NULL;
}

static Tensor *best_cut(const Space *space) {
  if (space->obstacle->cycle) return cut_for_cycle(space);
  Tensor *reduction = reduction_after_scan(space);
  if (reduction) return reduction;
  EACH(read, space->reads) {
    Tensor *stack = (*read)->tensor;
    if (stack->cut == CUT_FIRST && stack->kind == TENSOR_MAP && !is_stored(space->planner, stack) &&
        is_made_of(stack, space->obstacle, 1))
      return stack;
  }
  return space->obstacle;
}

// Whether it reduces a whole tensor, needs no other reduction, and has not been cut off or split.
static bool is_open_total(Planner *planner, const Tensor *tensor) {
  for (int d = 0; d < tensor->rank; d++)
    if (!expr_is(tensor->extents[d], 1)) return false;
  return tensor->kind == TENSOR_REDUCE && !is_stored(planner, tensor) && !map_get(&planner->replaced, tensor) &&
         chained_reductions(planner, tensor) == 1;
}

static void note_reads(Expr *e, Map *read) {
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    if ((*part)->op == OP_READ) map_put(read, (*part)->tensor, *part);
  }
}

// In the order of the graph, those that the sink reads through tensors that it would inline.
static TensorList open_totals_of(Planner *planner, const Sink *sink) {
  const TensorList *tensors = &planner->graph->tensors;
  Map read = {.arena = planner->arena};
  note_reads(sink->partial ? sink->partial->body : sink->value, &read);
  for (int i = tensors->count - 1; i >= 0; i--) {
    const Tensor *tensor = tensors->items[i];
    if (tensor->body && map_get(&read, tensor) && (tensor == sink->defines || !is_stored(planner, tensor)))
      note_reads(tensor->body, &read);
  }
  TensorList totals = {0};
  EACH(tensor, *tensors) {
    if (map_get(&read, *tensor) && is_open_total(planner, *tensor)) PUSH(planner->arena, &totals, *tensor);
  }
  return totals;
}

// The totals of many tensors, as in a gradient's norm, would be cut off one by one, and their sink planned each time.
static void store_many_totals(Planner *planner, const Sink *sink) {
  TensorList totals = open_totals_of(planner, sink);
  if (totals.count < MANY_TOTALS) return;
  EACH(total, totals) {
    store_tensor(planner, *total, "many totals are found side by side, and then combined");
    forget(planner, *total);
  }
}

static void plan_alone(Planner *planner, Sink *sink) {
  TensorList cuts = {0};
  while (!sink->space) {
    Space *space = space_of_sink(planner, sink);
    if (inline_tensors(space) && (space->obstacle = blocks_column_sums(space)))
      space->why = "has rows too long to keep beside their column sums";
    else if (!space->obstacle && (space->obstacle = scatters_stores(space)))
      space->why = "runs across the rows that are stored";
    else if (!space->obstacle && (space->obstacle = interdependent_reduction(space, true)))
      space->why = "runs across another reduction, and a block can hold neither";
    if (sink->masked && (space->obstacle || space->reductions.count || !keeps_in_place_reads_private(space))) {
      write_slice_by_slice(planner, sink);
      return;
    }
    if (!space->recurrence && (cut_between_pieces(space) || cut_off_borders(space))) continue;
    Tensor *changed = space->obstacle     ? best_cut(space)
                      : space->recurrence ? NULL
                                          : split_reduction(space, cuts.count > 0);
    if (space->obstacle && !changed) {
      planner->unfit_loop = space->obstacle->cycle->counter;
      return;
    }
    if (space->obstacle) {
      assert(!is_stored(planner, changed));
      store_tensor(planner, changed,
                   arena_printf(planner->arena, "%s %s", describe_tensor(planner, space->obstacle), space->why));
      if (changed->kind == TENSOR_REDUCE) PUSH(planner->arena, &cuts, changed);
    } else if (changed) {
      // No block can hold both a row and a column, but it can hold a row and add it to its part of the columns.
      EACH(cut, cuts) inline_again(planner, *cut);
      cuts.count = 0;
    } else if (keeps_in_place_reads_private(space)) {
      sink->space = space;
    } else if (!elect_writers(planner, sink)) {
      stage_sink(planner, sink);
    }
    if (changed) forget(planner, changed);
    if (changed && changed->kind == TENSOR_REDUCE) store_many_totals(planner, sink);
  }
}

static void plan_each_alone(Planner *planner) {
  for (bool is_settled = false; !is_settled;) {
    is_settled = true;
    for (int i = 0; i < planner->sinks.count; i++) {
      Sink *sink = planner->sinks.items[i];
      if (sink->space || sink->call || sink->task) continue;
      plan_alone(planner, sink);
      if (planner->unfit_loop) return;
      is_settled = false;
    }
  }
}

bool segment(Planner *planner, GroupList *ordered) {
  EACH(tensor, planner->graph->tensors) {
    if ((*tensor)->cut == CUT_ALWAYS)
      store_tensor(planner, *tensor,
                   (*tensor)->leaves_loop ? "another loop reads its steps in a different order"
                                          : arena_printf(planner->arena, "%s costs less to store than to find again",
                                                         describe_tensor(planner, *tensor)));
  }
  split_long_scans(planner);
  add_output_sinks(planner);
  // These modes leave few products to the library, and a tile would add up the whole stream again for its operand.
  if (planner->mode > MODE_RAGGED) store_residuals(planner);
  plan_products(planner);
  store_residuals(planner);
  sort_by_work(planner);
  for (;;) {
    plan_each_alone(planner);
    if (planner->unfit_loop) return false;
    sort_by_work(planner);
    GroupList groups = form_groups(planner);
    if (order_groups(planner, &groups, ordered)) return true;
    if (!break_cycle(planner, &groups)) return false;
  }
}
