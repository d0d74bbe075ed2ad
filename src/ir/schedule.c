#include "ir/schedule.h"

#include "ir/expr_print.h"
#include "ir/region_layout.h"
#include "ir/task.h"
#include "ir/tile_layout.h"

Expr *first_field(const Expr *reduce) {
  Expr prototype = *reduce;
  prototype.field = 0;
  prototype.type = reduction_of(reduce)->type;
  return expr_intern(reduce->pool, prototype);
}

static const struct {
  const char *name, *description;
} strategies[] = {
#define STRATEGY(constant, name, description) {name, description},
#include "ir/strategies.def"
#undef STRATEGY
};

const char *strategy_name(Strategy strategy) { return strategies[strategy].name; }
const char *strategy_description(Strategy strategy) { return strategies[strategy].description; }

VarSet variables_in(Map *memo, Expr *e) {
  if (e->on_host) return 0;
  if (e->op == OP_VAR) return e->var->kind == VAR_LOCAL && e->var->dimension >= 0 ? 1ULL << e->var->dimension : 0;
  const VarSet *known = map_get(memo, e);
  if (known) return *known;
  VarSet set = 0;
  for (int i = 0; i < e->count; i++) {
    set |= variables_in(memo, e->args[i]);
    if (e->op == OP_PICK && i == 0) set &= ~((const Digit *)e->node)->bit;
  }
  if (e->op == OP_REDUCE) {
    const Reduction *reduction = reduction_of(e);
    set = reduction->kind == REDUCE_SCAN ? set | reduction->over : set & ~reduction->over;
  }
  map_put(memo, e, arena_copy(memo->arena, &set, sizeof set));
  return set;
}

VarSet step_digits(const DigitList *digits) {
  VarSet set = 0;
  EACH(digit, *digits) set |= (*digit)->is_step ? (*digit)->bit : 0;
  return set;
}

VarSet owned_digits(const DigitList *digits) {
  VarSet set = 0;
  EACH(digit, *digits) set |= (*digit)->is_owned ? (*digit)->bit : 0;
  return set;
}

VarSet reduced_digits(const ReductionList *reductions, ReductionKind kind) {
  VarSet set = 0;
  EACH(reduction, *reductions) {
    if ((*reduction)->kind == kind) set |= (*reduction)->over;
  }
  return set;
}

bool is_overwritten(const Region *region, const Buffer *buffer) {
  EACH(store, region->stores) {
    if (store->buffer->overwrites == buffer) return true;
  }
  return false;
}

ExprList store_expressions(Arena *arena, const StoreList *stores) {
  ExprList roots = {0};
  EACH(store, *stores) {
    PUSH(arena, &roots, store->value);
    PUSH(arena, &roots, store->offset);
    PUSH(arena, &roots, store->condition);
    if (!store->state) continue;
    PUSH(arena, &roots, store->state);
    PUSH(arena, &roots, store->initial);
  }
  return expr_parts_of(&roots);
}

static void print_digit(Text *out, const Digit *digit) {
  const char *shift = digit->shift ? arena_printf(out->arena, ", from -(%s)", expr_string(digit->shift)) : "";
  text_line(out, "digit %s < %s: tile %d%s%s", digit->node.name, expr_string(digit->extent), digit->tile,
            digit->is_expanded ? ", expanded" : "", shift);
}

static const char *digit_names(Arena *arena, const DigitList *digits, VarSet set) {
  Text names = {.arena = arena};
  EACH(digit, *digits) {
    if ((*digit)->bit & set) text_printf(&names, "%s%s", names.length ? ", " : "", (*digit)->node.name);
  }
  return text_string(&names);
}

void print_work(Text *out, const DigitList *digits, const ReductionList *reductions, const StoreList *stores) {
  static const char *const kinds[] = {"reduce", "reduce in parts", "scan", "follow"};
  EACH(each, *reductions) {
    text_line(out, "%s %s over (%s)", kinds[(*each)->kind], combiner_name((*each)->combiner),
              digit_names(out->arena, digits, (*each)->over));
  }
  ExprList all = store_expressions(out->arena, stores);
  EACH(e, all) {
    if ((*e)->op == OP_LOAD) text_line(out, "load %s[%s]", (*e)->node->name, expr_string((*e)->args[0]));
  }
  EACH(store, *stores) {
    if (store->state)
      text_line(out, "carry %s[%s] along (%s)", store->buffer->node.name, expr_string(store->state->args[0]),
                digit_names(out->arena, digits, step_digits(digits)));
    else
      text_line(out, "store %s[%s]", store->buffer->node.name, expr_string(store->offset));
  }
}

static void print_region(Text *out, const Region *region) {
  text_line(out, "region: %s", region->summary);
  out->depth++;
  EACH(digit, region->digits) print_digit(out, *digit);
  EACH(band, region->bands) {
    text_line(out, "band (%s): %s threads, repeat %d, %s blocks%s", digit_names(out->arena, &band->digits, band->set),
              expr_string(band->threads), band->repeat, expr_string(band->blocks), band->is_looped ? ", looped" : "");
  }
  print_region_layouts(out, region);
  print_work(out, &region->digits, &region->reductions, &region->stores);
  out->depth--;
}

void print_layouts(Text *out, const Launch *launch) {
  if (launch->task && launch->task->kind == TASK_TILES) print_tile_layouts(out, launch->task->work);
  EACH(region, launch->regions) print_region_layouts(out, *region);
}

void print_launch(Text *out, const Launch *launch) {
  if (launch->loop) text_line(out, "repeat %s times", expr_string(launch->loop->count));
  if (launch->loop || launch->ends_loop) {
    out->depth += launch->loop ? 1 : -1;
    return;
  }
  text_line(out, "%s", launch->product ? "matrix product" : launch->task ? launch->task->summary : "launch");
  out->depth++;
  if (launch->task && launch->task->kind == TASK_TILES) print_tile_program(out, launch->task->work);
  if (launch->task) print_layouts(out, launch);
  EACH(region, launch->regions) print_region(out, *region);
  out->depth--;
}

Expr *walked_extent(const Digit *digit) {
  return digit->may_be_empty ? expr_with_int(OP_MAX, digit->extent, 1) : digit->extent;
}

Expr *tiles_of(const Digit *digit) {
  int slack = digit->shift && !expr_is(digit->shift, 0) ? digit->tile - 1 : 0;
  return expr_ceil_div(expr_with_int(OP_ADD, walked_extent(digit), slack),
                       expr_index(digit->extent->pool, digit->tile));
}
