#include "ir/plan.h"

bool plan_has_step(const Plan *plan, StepKind kind) {
  EACH(variant, plan->variants) {
    EACH(step, variant->steps) {
      if (step->kind == kind) return true;
    }
  }
  return false;
}

bool plan_has_tensor_maps(const Plan *plan) {
  EACH(kernel, plan->kernels) {
    EACH(param, (*kernel)->params) {
      if (param->is_tensor_map) return true;
    }
  }
  return false;
}
bool plan_has_product(const Plan *plan) { return plan_has_step(plan, STEP_PRODUCT); }

bool variant_has_large_clusters(const Variant *variant) {
  EACH(step, variant->steps) {
    if (step->has_large_clusters) return true;
  }
  return false;
}

static void add_present(ExprList *found, int count, Expr *const *expressions) {
  for (int i = 0; i < count; i++)
    if (expressions[i]) PUSH(pool_arena(expressions[i]->pool), found, expressions[i]);
}

void step_expressions(const Step *step, ExprList *found) {
  if (step->kind == STEP_KERNEL) {
    add_present(found, 3, (Expr *[]){step->blocks, step->threads, step->cluster});
    add_present(found, step->arguments.count, step->arguments.items);
    EACH(map, step->maps) {
      add_present(found, COUNT_OF(map->extents), map->extents);
      add_present(found, COUNT_OF(map->strides), map->strides);
    }
    return;
  }
  if (step->kind != STEP_PRODUCT) {
    add_present(found, 1, &step->count);
    return;
  }
  const Product *p = step->product;
  add_present(found, 7, (Expr *[]){p->batches, p->rows, p->columns, p->depth, p->scale, p->scratch, p->scratch_bytes});
  const Matrix *matrices[] = {&p->left, &p->right, &p->result, &p->addend, &p->bias};
  for (int i = 0; i < COUNT_OF(matrices); i++) {
    const Matrix *m = matrices[i];
    if (m->address) add_present(found, 4, (Expr *[]){m->address, m->row_stride, m->column_stride, m->batch_stride});
  }
}

Expr *without_final_conversion(Expr *value, Type type) {
  if (value->op != OP_CONVERT || value->storage != type || type == TYPE_BOOL) return value;
  return type_is_float(type) || !type_is_float(value->args[0]->type) ? value->args[0] : value;
}
