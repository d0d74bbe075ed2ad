#include "passes/schedule/layout/workspace.h"

bool group_uses(const Group *group, const Buffer *buffer) {
  EACH(read, group->reads) {
    if (*read == buffer) return true;
  }
  EACH(sink, group->sinks) {
    if (sink_writes(*sink, buffer)) return true;
  }
  return false;
}

static SlotList assign_slots(Planner *planner, const GroupList *groups) {
  SlotList slots = {0};
  Map placed = {.arena = planner->arena};
  EACH(group, *groups) {
    EACH(each, planner->buffers) {
      Buffer *buffer = *each;
      if (map_get(&placed, buffer) || !group_uses(group, buffer)) continue;
      map_put(&placed, buffer, buffer);
      int i = 0;
      while (i < slots.count && slots.items[i].last_level >= group->level) i++;
      if (i == slots.count) PUSH(planner->arena, &slots, (Slot){0});
      Slot *slot = &slots.items[i];
      PUSH(planner->arena, &slot->buffers, buffer);
      EACH(user, *groups) slot->last_level = group_uses(user, buffer) ? user->level : slot->last_level;
    }
  }
  return slots;
}

static bool holds_parts(const Slot *slot) {
  EACH(buffer, slot->buffers) {
    ExprList terms = expr_parts((*buffer)->elements);
    EACH(term, terms) {
      if ((*term)->op == OP_VAR && (*term)->var->kind == VAR_DERIVED) return true;
    }
  }
  return false;
}

static Expr *slot_bytes(Planner *planner, const Slot *slot, Map *most_parts) {
  Expr *most = number(planner, 0);
  EACH(buffer, slot->buffers) {
    Expr *elements = expr_substitute((*buffer)->elements, most_parts);
    most = on_sizes(planner, expr_max(most, expr_with_int(OP_MUL, elements, type_bytes((*buffer)->storage))));
  }
  return most;
}

SlotList lay_out_workspace(Planner *planner, const GroupList *groups) {
  SlotList slots = assign_slots(planner, groups);
  Expr *start = expr_variable(planner->pool, TYPE_INDEX, (Var){.kind = VAR_WORKSPACE, .name = "workspace"});
  Expr *used = planner->workspace_start;
  Map no_parts = {.arena = planner->arena};
  EACH(slot, slots) {
    used = on_sizes(
        planner, expr_with_int(OP_MUL, expr_ceil_div(used, number(planner, WORKSPACE_ALIGNMENT)), WORKSPACE_ALIGNMENT));
    EACH(buffer, slot->buffers)(*buffer)->address = expr_is(used, 0) ? start : expr_add(start, used);
    if (holds_parts(slot))
      slot->pending = expr_variable(planner->pool, TYPE_INDEX, (Var){.kind = VAR_DERIVED, .name = "slot"});
    Expr *bytes = slot->pending ? expr_with_int(OP_ADD, slot->pending, -1) : slot_bytes(planner, slot, &no_parts);
    used = on_sizes(planner, expr_add(used, bytes));
  }
  planner->variant.workspace_bytes = used;
  return slots;
}

void finish_workspace(Planner *planner, const SlotList *slots) {
  Map most_parts = {.arena = planner->arena};
  EACH(sink, planner->sinks) {
    if ((*sink)->most_parts) map_put(&most_parts, (*sink)->parts, (*sink)->most_parts);
  }
  EACH(slot, *slots) {
    // The prover takes a derived variable to be positive, and a slot may be empty.
    if (slot->pending)
      map_put(&planner->variant.derived, slot->pending,
              expr_with_int(OP_ADD, slot_bytes(planner, slot, &most_parts), 1));
  }
}
