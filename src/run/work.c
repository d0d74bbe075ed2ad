#include "run/work.h"

#include <math.h>

#include "backend/kernel_text.h"
#include "ir/evaluate.h"
#include "ir/expr_print.h"

static Map values_with_addresses(const Problem *problem) {
  const int64_t aligned_address = 256;
  Map values = map_copy(&problem->values);
  EACH(operand, problem->operands) {
    map_put(&values, operand->param->variable, expr_index(problem->graph->pool, aligned_address));
  }
  return values;
}

static const Variant *variant_that_runs(const Plan *plan, Map *values) {
  for (int i = 0; i < plan->variants.count - 1; i++) {
    const Expr *runs = evaluate(plan->variants.items[i].when, values);
    if (runs && runs->integer) return &plan->variants.items[i];
  }
  return &plan->variants.items[plan->variants.count - 1];
}

double bytes_needed(const Problem *problem, const Plan *plan) {
  Map values = values_with_addresses(problem);
  const Variant *variant = variant_that_runs(plan, &values);
  double whole = 0, planned = 0;
  EACH(operand, problem->operands) {
    whole += (double)array_bytes(&operand->input) * (operand->param->is_in_place ? 2 : 1);
  }
  EACH(step, variant->steps) {
    const Expr *bytes = step->bytes_moved ? evaluate(step->bytes_moved, &values) : NULL;
    planned += bytes ? (double)bytes->integer : whole;
  }
  return fmin(whole, planned);
}

const char *work_text(const Problem *problem, const Plan *plan) {
  Map values = values_with_addresses(problem);
  const Variant *variant = variant_that_runs(plan, &values);
  Text text = {.arena = values.arena};
  EACH(step, variant->steps) {
    if (step->kind == STEP_KERNEL) print_kernel(&text, step->kernel, step->is_dependent ? "dependent" : "kernel");
    ExprList parts = {0};
    step_expressions(step, &parts);
    EACH(part, parts) {
      const Expr *value = evaluate(*part, &values);
      text_line(&text, "%s", value ? expr_string(value) : "a place in the workspace");
    }
  }
  return text_string(&text);
}
