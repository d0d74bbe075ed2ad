#include "passes/schedule/layout/launches.h"

#include "passes/schedule/fuse/products.h"
#include "passes/schedule/layout/alternatives.h"
#include "passes/schedule/layout/loop_nests.h"
#include "passes/schedule/layout/steps.h"
#include "passes/schedule/layout/workspace.h"

enum { MOST_REGIONS = 64 };

static Expr *parts_of(Planner *planner, const Region *region) {
  Expr *parts = number(planner, 1);
  EACH(band, region->bands) {
    if (band->set & reduced_digits(&region->reductions, REDUCE_PARTIAL)) parts = expr_mul(parts, band->blocks);
  }
  return expr_substitute(on_sizes(planner, expr_with_int(OP_MAX, parts, 1)), &planner->variant.derived);
}

static void define_parts(Planner *planner, const Group *group, const RegionList *alternatives) {
  Expr *parts = parts_of(planner, alternatives->items[alternatives->count - 1]), *most = parts;
  for (int i = alternatives->count - 2; i >= 0; i--) {
    const Region *region = alternatives->items[i];
    parts =
        expr_select(expr_substitute(region->is_chosen, &planner->variant.derived), parts_of(planner, region), parts);
    most = expr_max(most, parts_of(planner, region));
  }
  EACH(sink, group->sinks) {
    if (!(*sink)->parts) continue;
    map_put(&planner->variant.derived, (*sink)->parts, parts);
    (*sink)->most_parts = most;
  }
}

// Whether the later group reads a large input of the earlier one again.
static bool shares_large_input(Planner *planner, const Group *earlier, const Group *later) {
  EACH(buffer, later->reads) {
    if (!(*buffer)->param || !(*buffer)->elements || !group_uses(earlier, *buffer)) continue;
    double work = estimate(planner, volume(planner, &later->space->digits, ~0ULL));
    if (2 * estimate(planner, (*buffer)->elements) >= work) return true;
  }
  return false;
}

// Whether all that it writes is a tensor for a later launch.
static bool fills_workspace(const Group *group) {
  EACH(sink, group->sinks) {
    if (!(*sink)->buffer || (*sink)->buffer->param) return false;
  }
  return true;
}

// Whether it only reduces, and what earlier launches wrote for it had better stay in L2.
static bool drains_workspace(const Group *group, const Region *region) {
  VarSet reduced = reduced_digits(&region->reductions, REDUCE_BLOCKING);
  EACH(store, region->stores) {
    if (store->digits & reduced) return false;
  }
  return group->level > 0 && reduced;
}

static void choose_cache_hints(Planner *planner, const GroupList *groups, const Group *group, Region *region) {
  region->runs_backwards &= !region->cluster && !region->slices;
  region->stores_evict_first |= region->slices && group->sinks.items[0]->buffer->param;
  region->stores_evict_first = knob(planner->options, "evict", region->stores_evict_first ? 2 : 1) == 2;
  bool is_read_again = false;
  EACH(later, *groups)
  is_read_again |= later->level > group->level && later->space && shares_large_input(planner, group, later);
  bool passes = region->reductions.count == 1 && !region->slices &&
                (is_read_again || fills_workspace(group) || drains_workspace(group, region));
  region->loads_evict_first = knob(planner->options, "pass", passes ? 2 : 1) == 2 && !group->space->recurrence;
  region->keeps_last_loads = is_read_again;
}

static RegionList schedule_group(Planner *planner, const GroupList *groups, const Group *group, const Launch *beside) {
  // The region takes the space's digits and merges them, so the space is measured first.
  bool is_second_pass = false;
  EACH(earlier, *groups) is_second_pass |= earlier->level < group->level && shares_large_input(planner, earlier, group);
  Region *region = region_of_space(group->space);
  region->runs_backwards = is_second_pass && !region->part;
  if (planner->has_own_guards) return schedule_alternatives(planner, region, groups->count);
  bool is_followed = group + 1 < groups->items + groups->count && group[1].level == group->level;
  schedule_region(planner, region, beside, is_followed);
  RegionList only = {0};
  PUSH(planner->arena, &only, region);
  return only;
}

static bool has_room(const Launch *launch, const Region *region, int choice) {
  if (!launch->regions.count || launch->choice != choice || launch->regions.count == MOST_REGIONS ||
      region->shared_bytes > shared_room(launch))
    return false;
  return launch->regions.items[0]->threads == region->threads && launch->regions.items[0]->cluster == region->cluster;
}

bool add_launches(Planner *planner, const GroupList *groups) {
  ScheduledVariant *variant = &planner->variant;
  SlotList slots = lay_out_workspace(planner, groups);
  EACH(group, *groups) planner->has_major_region |= !group->space || !is_lesser_work(planner, &group->space->digits);
  int level_start = variant->launches.count;
  EACH(group, *groups) {
    if (group > groups->items && group[-1].level < group->level) level_start = variant->launches.count;
    const Launch *beside = variant->launches.count > level_start ? &variant->launches.items[level_start] : NULL;
    const char *reason = beside ? "its blocks have another shape" : group->reason;
    if (!group->space) {
      const Sink *sink = group->sinks.items[0];
      Product *product = sink->call ? product_of_call(planner, sink) : NULL;
      PUSH(planner->arena, &variant->launches, (Launch){.task = sink->task, .product = product, .reason = reason});
      continue;
    }
    RegionList alternatives = schedule_group(planner, groups, group, beside);
    for (int choice = 0; choice < alternatives.count; choice++) {
      Region *region = alternatives.items[choice];
      if (!holds_its_states(region)) planner->unfit_loop = group->space->recurrence->counter;
      if (planner->unfit_loop || reenters_a_loop(planner, region)) return false;
      choose_cache_hints(planner, groups, group, region);
      region->forecast.group = (int)(group - groups->items);
      int i = level_start;
      while (i < variant->launches.count && !has_room(&variant->launches.items[i], region, choice)) i++;
      if (choice) reason = "it takes the tensors that the launch before does not suit";
      if (i == variant->launches.count)
        PUSH(planner->arena, &variant->launches, (Launch){.reason = reason, .choice = choice});
      PUSH(planner->arena, &variant->launches.items[i].regions, region);
    }
    define_parts(planner, group, &alternatives);
  }
  finish_workspace(planner, &slots);
  finish_products(planner);
  return true;
}
