#include "passes/schedule/segment.h"

#include <assert.h>

#include "passes/schedule/checkpoints.h"
#include "passes/schedule/crossings.h"
#include "passes/schedule/in_place.h"
#include "passes/schedule/join.h"
#include "passes/schedule/long_scans.h"
#include "passes/schedule/pieces.h"
#include "passes/schedule/products.h"
#include "passes/schedule/repeats.h"
#include "passes/schedule/residuals.h"
#include "passes/schedule/split.h"
#include "passes/schedule/updates.h"

enum { MOST_JOINED_SINKS = 128, DEEPEST_SCAN = 6, MANY_TOTALS = 16, VISITING = -1, UNVISITED = -2 };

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
    else if (!space->obstacle && (space->obstacle = crossing_reduction(space, true)))
      space->why = "runs across another reduction, and a block can hold neither";
    if (sink->masked && (space->obstacle || space->reductions.count || !keeps_in_place_reads_private(space))) {
      write_slice_by_slice(planner, sink);
      return;
    }
    if (cut_between_pieces(space)) continue;
    Tensor *changed = space->obstacle ? best_cut(space) : split_reduction(space, cuts.count > 0);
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
      if (sink->space || sink->call) continue;
      plan_alone(planner, sink);
      is_settled = false;
    }
  }
}

static BufferList reads_of(const Sink *sink) { return sink->call ? sink->call->reads : sink->space->loaded; }

static bool has_buffer(const BufferList *buffers, const Buffer *buffer) {
  EACH(each, *buffers) {
    if (*each == buffer) return true;
  }
  return false;
}

static bool feeds(const Sink *writer, const Group *group) {
  EACH(buffer, group->reads) {
    if (sink_writes(writer, *buffer)) return true;
  }
  EACH(sink, group->sinks) {
    if ((*sink)->buffer == writer->buffer && (*sink)->turn == writer->turn + 1) return true;
    if (writer->buffer && (*sink)->buffer && (*sink)->buffer->follows == writer->buffer) return true;
  }
  return false;
}

// The sink of `earlier` whose result `later` needs, or NULL.
static const Sink *needed_from(const Group *earlier, const Group *later) {
  EACH(sink, earlier->sinks) {
    if (earlier != later && feeds(*sink, later)) return *sink;
  }
  return NULL;
}

static bool reads_what_is_written(const Group *group, const Sink *sink) {
  const Space *space = group->space;
  if (!has_buffer(&group->reads, sink->buffer->overwrites)) return false;
  for (int i = 0; space && i < space->reads.count; i++) {
    const Expr *read = space->reads.items[i];
    if (is_overwritten_read(read, sink) && !misses(space->planner, space->facts, sink, read->args)) return true;
  }
  return !space;
}

// The sink of `later` that overwrites what `earlier` reads, or NULL.
static Sink *overwriter(const Group *earlier, const Group *later) {
  EACH(sink, later->sinks) {
    const Buffer *buffer = (*sink)->buffer;
    if (earlier != later && buffer && buffer->overwrites && reads_what_is_written(earlier, *sink)) return *sink;
  }
  return NULL;
}

static double work_of(Planner *planner, const Sink *sink) {
  double work = 1;
  for (int axis = 0; axis < sink->rank; axis++) work *= estimate(planner, sink->domain[axis]);
  return work;
}

// The largest first: the others take their digits from it, and make do with its cuts.
static void sort_by_work(Planner *planner) {
  Sink **sinks = planner->sinks.items;
  for (int i = 1; i < planner->sinks.count && i < MOST_JOINED_SINKS; i++) {
    Sink *sink = sinks[i];
    int j = i;
    for (; j && work_of(planner, sinks[j - 1]) < work_of(planner, sink); j--) sinks[j] = sinks[j - 1];
    sinks[j] = sink;
  }
}

// One group for each sink that an output needs.
static GroupList lone_groups(Planner *planner) {
  GroupList groups = {0};
  Map taken = {.arena = planner->arena};
  for (int checked = -1; checked < groups.count; checked++) {
    EACH(each, planner->sinks) {
      Sink *sink = *each;
      bool is_needed = checked < 0 ? sink->buffer && sink->buffer->param : feeds(sink, &groups.items[checked]);
      if (!is_needed || map_get(&taken, sink)) continue;
      map_put(&taken, sink, sink);
      Group group = {.space = sink->space, .reads = reads_of(sink)};
      PUSH(planner->arena, &group.sinks, sink);
      PUSH(planner->arena, &groups, group);
    }
  }
  // Found from the outputs, they are no longer in the sinks' order.
  GroupList sorted = {0};
  EACH(sink, planner->sinks) {
    EACH(group, groups) {
      if (group->sinks.items[0] == *sink) PUSH(planner->arena, &sorted, *group);
    }
  }
  return sorted;
}

// Marks the groups that need this one's results, or with `upstream` those whose results it needs, however indirectly.
static void mark_related(const GroupList *groups, const Group *group, bool upstream, Map *related) {
  EACH(other, *groups) {
    if (map_get(related, other) || !(upstream ? needed_from(other, group) : needed_from(group, other))) continue;
    map_put(related, other, other);
    mark_related(groups, other, upstream, related);
  }
}

static bool can_be_joined(const Group *group) { return group->space && !group->sinks.items[0]->is_staged; }

// Assignments to one tensor keep their own regions. Only the pieces of a concatenated row join again.
static bool writes_other_part(const Group *group, const Sink *guest) {
  EACH(sink, group->sinks) {
    if ((*sink)->buffer == guest->buffer && ((*sink)->pieces || (*sink)->stands_alone)) return true;
  }
  return false;
}

// Over the host's digits the guest may match a tensor that another sink has stored, and which may need the host.
static bool reads_more(const Space *joined, const Group *host, const Group *guest) {
  EACH(buffer, joined->loaded) {
    if (!has_buffer(&host->reads, *buffer) && !has_buffer(&guest->reads, *buffer)) return true;
  }
  return false;
}

static void join_groups(Planner *planner, GroupList *groups) {
  for (int i = 1; i < groups->count && groups->count <= MOST_JOINED_SINKS; i++) {
    Group *guest = &groups->items[i];
    if (!can_be_joined(guest)) continue;
    Map before = {.arena = planner->arena}, after = before;
    mark_related(groups, guest, true, &before);
    mark_related(groups, guest, false, &after);
    for (Group *host = groups->items; host < guest; host++) {
      if (!can_be_joined(host) || map_get(&before, host) || map_get(&after, host)) continue;
      if (writes_other_part(host, guest->sinks.items[0])) continue;
      Space *space = joined_space(host->space, guest->sinks.items[0]);
      if (!space || reads_more(space, host, guest)) continue;
      PUSH(planner->arena, &host->sinks, guest->sinks.items[0]);
      host->space = space;
      host->reads = space->loaded;
      for (int j = i + 1; j < groups->count; j++) groups->items[j - 1] = groups->items[j];
      groups->count--;
      i--;
      break;
    }
  }
}

// False when the group is part of a cycle, or needs one.
static bool find_level(Planner *planner, GroupList *groups, Group *group) {
  if (group->level != UNVISITED) return group->level != VISITING;
  group->level = VISITING;
  int level = 0;
  EACH(earlier, *groups) {
    const Sink *needed = needed_from(earlier, group), *writer = overwriter(earlier, group);
    if (!needed && !writer) continue;
    if (!find_level(planner, groups, earlier)) return false;
    if (earlier->level < level) continue;
    level = earlier->level + 1;
    group->reason = needed && needed->reason ? needed->reason
                                             : arena_printf(planner->arena, "`%s` is read and written in turn",
                                                            (needed ? needed : writer)->buffer->node.name);
  }
  group->level = level;
  return true;
}

// Outputs that overwrite each other's inputs cannot be ordered, until one of them goes through the workspace.
static bool break_cycle(Planner *planner, const GroupList *groups) {
  EACH(group, *groups) {
    EACH(sink, group->sinks) {
      if (group->level != VISITING || !(*sink)->buffer || !(*sink)->buffer->overwrites || (*sink)->is_staged) continue;
      stage_sink(planner, *sink);
      return true;
    }
  }
  return false;
}

bool segment(Planner *planner, GroupList *ordered) {
  EACH(tensor, planner->graph->tensors) {
    if ((*tensor)->cut == CUT_ALWAYS) store_tensor(planner, *tensor, "a long row's `topk` is found in steps");
  }
  split_long_scans(planner);
  add_output_sinks(planner);
  add_library_calls(planner);
  store_residuals(planner);
  sort_by_work(planner);
  for (;;) {
    plan_each_alone(planner);
    sort_by_work(planner);
    GroupList groups = lone_groups(planner);
    join_groups(planner, &groups);
    bool is_ordered = true;
    EACH(group, groups) group->level = UNVISITED;
    EACH(group, groups) is_ordered = is_ordered && find_level(planner, &groups, group);
    if (!is_ordered && !break_cycle(planner, &groups)) return false;
    // Within a level reductions come first, since the others can take any shape of block.
    for (int turn = 0; is_ordered && ordered->count < groups.count; turn++) {
      EACH(group, groups) {
        if (2 * group->level + !(group->space && group->space->reductions.count) == turn)
          PUSH(planner->arena, ordered, *group);
      }
    }
    if (is_ordered) return true;
  }
}
