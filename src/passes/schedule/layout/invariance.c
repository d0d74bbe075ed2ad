#include "passes/schedule/layout/invariance.h"

#include "passes/simplify.h"

static bool depends_on_order(const Reduction *reduction) {
  bool only_compares = reduction->combiner >= COMBINE_MAX && reduction->combiner <= COMBINE_ARGMIN;
  return type_is_float(reduction->type) && !only_compares && reduction->kind != REDUCE_CHAIN;
}

// All that decides the order of a reduction, as one expression that is only ever compared.
static Expr *order_of(Facts *facts, const Region *region, const Reduction *reduction) {
  Pool *pool = region->threads->pool;
  Expr *order = expr_index(pool, 2 * reduction->combiner + (reduction->kind == REDUCE_PARTIAL));
  EACH(digit, region->digits) {
    if ((*digit)->bit & reduction->over)
      order = expr_add(order, expr_with_int(OP_MUL, simplify_expr(facts, (*digit)->extent), (*digit)->tile));
  }
  EACH(band, region->bands) {
    if (band->set & reduction->over) order = expr_add(order, simplify_expr(facts, band->threads));
  }
  return order;
}

static ExprList orders_of(Facts *facts, const ScheduledVariant *variant) {
  ExprList orders = {0};
  EACH(launch, variant->launches) {
    EACH(region, launch->regions) {
      EACH(reduction, (*region)->reductions) {
        if (depends_on_order(*reduction)) expr_list_add_once(&orders, order_of(facts, *region, *reduction));
      }
    }
  }
  return orders;
}

void check_invariance(const Program *program) {
  const ScheduledVariant *general = &program->schedules->variants.items[program->schedules->variants.count - 1];
  EACH(variant, program->schedules->variants) {
    ExprList own = orders_of(variant->facts, variant), wanted = orders_of(variant->facts, general);
    EACH(order, own) {
      if (expr_list_find(&wanted, *order) < 0)
        fail_at(
            program->graph->location,
            "--batch-invariant cannot be promised for '%s': the order of one of its sums depends on the sizes or on "
            "alignment; fix the reduced sizes with --bind",
            program->graph->name);
    }
  }
}
