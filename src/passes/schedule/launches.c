#include "passes/schedule/launches.h"

#include "passes/schedule/crossings.h"
#include "passes/schedule/products.h"
#include "passes/schedule/region.h"

enum { WORKSPACE_ALIGNMENT = 256, MOST_REGIONS = 48 };

// Stretches of the workspace. A buffer takes over one whose earlier buffers are dead.
typedef struct {
  Expr *bytes;
  int last_level;
  BufferList buffers;
} Slot;

static bool uses(const Group *group, const Buffer *buffer) {
  EACH(read, group->reads) {
    if (*read == buffer) return true;
  }
  EACH(sink, group->sinks) {
    if (sink_writes(*sink, buffer)) return true;
  }
  return false;
}

static void lay_out_workspace(Planner *planner, const GroupList *groups) {
  VEC(Slot) slots = {0};
  Map placed = {.arena = planner->arena};
  EACH(group, *groups) {
    EACH(each, planner->buffers) {
      Buffer *buffer = *each;
      if (map_get(&placed, buffer) || !uses(group, buffer)) continue;
      map_put(&placed, buffer, buffer);
      int i = 0;
      while (i < slots.count && slots.items[i].last_level >= group->level) i++;
      if (i == slots.count) PUSH(planner->arena, &slots, (Slot){.bytes = number(planner, 0)});
      Slot *slot = &slots.items[i];
      slot->bytes = on_sizes(
          planner, expr_max(slot->bytes, expr_with_int(OP_MUL, buffer->elements, type_bytes(buffer->storage))));
      PUSH(planner->arena, &slot->buffers, buffer);
      EACH(user, *groups) slot->last_level = uses(user, buffer) ? user->level : slot->last_level;
    }
  }
  Expr *start = expr_variable(planner->pool, TYPE_INDEX, (Var){.kind = VAR_WORKSPACE, .name = "workspace"});
  Expr *used = number(planner, 0);
  EACH(slot, slots) {
    used = on_sizes(
        planner, expr_with_int(OP_MUL, expr_ceil_div(used, number(planner, WORKSPACE_ALIGNMENT)), WORKSPACE_ALIGNMENT));
    EACH(buffer, slot->buffers)(*buffer)->address = expr_is(used, 0) ? start : expr_add(start, used);
    used = on_sizes(planner, expr_add(used, slot->bytes));
  }
  planner->variant.workspace_bytes = used;
}

static void define_parts(Planner *planner, const Group *group, const Region *region) {
  Expr *parts = number(planner, 1);
  EACH(band, region->bands) {
    if (band->set & reduced_digits(&region->reductions, REDUCE_PARTIAL)) parts = expr_mul(parts, band->blocks);
  }
  parts = on_sizes(planner, expr_with_int(OP_MAX, parts, 1));
  EACH(sink, group->sinks) {
    if ((*sink)->parts)
      map_put(&planner->variant.derived, (*sink)->parts, expr_substitute(parts, &planner->variant.derived));
  }
}

// Whether the later group reads a large input of the earlier one again.
static bool shares_large_input(Planner *planner, const Group *earlier, const Group *later) {
  EACH(buffer, later->reads) {
    if (!(*buffer)->param || !(*buffer)->elements || !uses(earlier, *buffer)) continue;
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

static bool has_room(const Launch *launch, const Region *region) {
  if (launch->product || launch->regions.count == MOST_REGIONS || region->shared_bytes > shared_room(launch))
    return false;
  return launch->regions.items[0]->threads == region->threads && launch->regions.items[0]->cluster == region->cluster;
}

bool add_launches(Planner *planner, const GroupList *groups) {
  ScheduledVariant *variant = &planner->variant;
  lay_out_workspace(planner, groups);
  EACH(group, *groups) planner->has_major_region |= !group->space || !is_lesser_work(planner, &group->space->digits);
  int level_start = 0;
  EACH(group, *groups) {
    if (group > groups->items && group[-1].level < group->level) level_start = variant->launches.count;
    const char *reason = variant->launches.count == level_start ? group->reason : "its blocks have another shape";
    if (!group->space) {
      PUSH(planner->arena, &variant->launches,
           (Launch){.product = product_of_call(planner, group->sinks.items[0]), .reason = reason});
      continue;
    }
    bool runs_backwards = false;
    EACH(earlier, *groups)
    runs_backwards |= earlier->level < group->level && shares_large_input(planner, earlier, group);
    Region *region = region_of_space(group->space);
    const Launch *beside = variant->launches.count > level_start ? &variant->launches.items[level_start] : NULL;
    bool is_followed = group + 1 < groups->items + groups->count && group[1].level == group->level;
    region->runs_backwards = runs_backwards && !region->part;
    schedule_region(planner, region, beside, is_followed);
    if (reenters_a_loop(planner, region)) return false;
    region->runs_backwards &= !region->cluster;
    region->evicts_early = knob(planner->options, "evict", region->evicts_early ? 2 : 1) == 2;
    bool is_read_again = false;
    EACH(later, *groups)
    is_read_again |= later->level > group->level && later->space && shares_large_input(planner, group, later);
    bool passes =
        region->reductions.count == 1 && (is_read_again || fills_workspace(group) || drains_workspace(group, region));
    region->loads_pass = knob(planner->options, "pass", passes ? 2 : 1) == 2;
    region->keeps_last_loads = is_read_again;
    define_parts(planner, group, region);
    int i = level_start;
    while (i < variant->launches.count && !has_room(&variant->launches.items[i], region)) i++;
    if (i == variant->launches.count) PUSH(planner->arena, &variant->launches, (Launch){.reason = reason});
    PUSH(planner->arena, &variant->launches.items[i].regions, region);
  }
  finish_products(planner);
  return true;
}
