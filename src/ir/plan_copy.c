#include "ir/plan_copy.h"

#include <string.h>

#include "ir/kernel.h"

typedef struct {
  Pool *pool;
  Arena *arena;
  const Arena *scratch;
  Map copies; // of expressions, arrays and kernels
} Copier;

#define COPY_ITEMS(c, vec)                                                                                             \
  ((vec).items = arena_copy((c)->arena, (vec).items, sizeof(__typeof__(*(vec).items)) * (size_t)(vec).count),          \
   (vec).capacity = (vec).count)

static void copy_text(Copier *c, const char **text) {
  if (*text && arena_holds(c->scratch, *text)) *text = arena_copy(c->arena, *text, strlen(*text) + 1);
}

static void copy_expr(Copier *c, Expr **e);

static Array *copy_array(Copier *c, const Array *old) {
  Array *array = map_get(&c->copies, old);
  if (array) return array;
  array = arena_copy(c->arena, old, sizeof *old);
  map_put(&c->copies, old, array);
  copy_text(c, &array->node.name);
  if (!old->constants) return array;
  array->constants = arena_copy(c->arena, old->constants, sizeof(Expr *) * (size_t)old->extents[0]);
  for (int i = 0; i < old->extents[0]; i++) copy_expr(c, &array->constants[i]);
  return array;
}

static Expr *copy_of(Copier *c, Expr *old) {
  Expr prototype = *old;
  prototype.args = arena_copy(c->copies.arena, old->args, sizeof(Expr *) * (size_t)old->count);
  for (int i = 0; i < old->count; i++) copy_expr(c, &prototype.args[i]);
  if (old->op == OP_ELEMENT || old->op == OP_RESULT) prototype.node = &copy_array(c, array_of(old))->node;
  if (old->op == OP_VAR && arena_holds(c->scratch, old->var)) {
    prototype.var = arena_copy(c->arena, old->var, sizeof(Var));
    copy_text(c, &prototype.var->name);
  }
  return expr_intern(c->pool, prototype);
}

static void copy_expr(Copier *c, Expr **e) {
  if (!*e) return;
  if (!map_get(&c->copies, *e)) map_put(&c->copies, *e, copy_of(c, *e));
  *e = map_get(&c->copies, *e);
}

static void copy_exprs(Copier *c, ExprList *list) {
  COPY_ITEMS(c, *list);
  EACH(e, *list) copy_expr(c, e);
}

static Block *copy_block(Copier *c, const Block *old) {
  Block *block = arena_copy(c->arena, old, sizeof *old);
  COPY_ITEMS(c, block->statements);
  EACH(statement, block->statements) {
    copy_expr(c, &statement->target);
    copy_exprs(c, &statement->operands);
    copy_text(c, &statement->comment);
    if (statement->array) statement->array = copy_array(c, statement->array);
    if (statement->body) statement->body = copy_block(c, statement->body);
  }
  return block;
}

static Kernel *copy_kernel(Copier *c, const Kernel *old) {
  Kernel *kernel = arena_copy(c->arena, old, sizeof *old);
  map_put(&c->copies, old, kernel);
  copy_text(c, &kernel->name);
  copy_text(c, &kernel->summary);
  COPY_ITEMS(c, kernel->params);
  EACH(param, kernel->params) copy_expr(c, &param->variable);
  kernel->body = copy_block(c, old->body);
  return kernel;
}

static Product *copy_product(Copier *c, const Product *old) {
  Product *p = arena_copy(c->arena, old, sizeof *old);
  Expr **scalars[] = {&p->batches, &p->rows, &p->columns, &p->depth, &p->scale, &p->scratch, &p->scratch_bytes};
  for (int i = 0; i < COUNT_OF(scalars); i++) copy_expr(c, scalars[i]);
  Matrix *matrices[] = {&p->left, &p->right, &p->result, &p->addend, &p->bias};
  for (int i = 0; i < COUNT_OF(matrices); i++) {
    copy_expr(c, &matrices[i]->address);
    copy_expr(c, &matrices[i]->row_stride);
    copy_expr(c, &matrices[i]->column_stride);
    copy_expr(c, &matrices[i]->batch_stride);
  }
  return p;
}

static void copy_variant(Copier *c, Variant *variant) {
  copy_expr(c, &variant->when);
  copy_expr(c, &variant->workspace_bytes);
  copy_expr(c, &variant->bytes_moved);
  COPY_ITEMS(c, variant->steps);
  EACH(step, variant->steps) {
    Expr **sizes[] = {&step->bytes_moved, &step->blocks, &step->threads, &step->cluster, &step->counter, &step->count};
    for (int i = 0; i < COUNT_OF(sizes); i++) copy_expr(c, sizes[i]);
    copy_text(c, &step->reason);
    copy_text(c, &step->prediction);
    copy_exprs(c, &step->arguments);
    COPY_ITEMS(c, step->maps);
    EACH(map, step->maps) {
      for (int d = 0; d < COUNT_OF(map->extents); d++) copy_expr(c, &map->extents[d]);
      for (int d = 0; d < COUNT_OF(map->strides); d++) copy_expr(c, &map->strides[d]);
    }
    if (step->kernel) step->kernel = map_get(&c->copies, step->kernel);
    if (step->product) step->product = copy_product(c, step->product);
  }
}

// The passes leave the parameters and the sizes as they are.
static Graph *copy_signature(Copier *c, const Graph *old) {
  Graph *graph = NEW(c->arena, Graph);
  *graph = (Graph){.pool = old->pool, .name = old->name, .location = old->location, .sizes = old->sizes};
  graph->params = old->params;
  graph->outputs = old->outputs;
  graph->requirements = old->requirements;
  COPY_ITEMS(c, graph->outputs);
  COPY_ITEMS(c, graph->requirements);
  EACH(requirement, graph->requirements) copy_expr(c, &requirement->condition);
  EACH(output, graph->outputs) {
    output->value = NULL;
    if (output->param->is_in_place) continue;
    output->param = arena_copy(c->arena, output->param, sizeof(Param));
    for (int d = 0; d < output->param->rank; d++) copy_expr(c, &output->param->shape[d]);
  }
  return graph;
}

Plan *copy_plan(const Plan *old, const Arena *scratch) {
  Pool *pool = old->graph->pool;
  Copier c = {pool, pool_arena(pool), scratch, {.arena = arena_new()}};
  Plan *plan = arena_copy(c.arena, old, sizeof *old);
  plan->graph = copy_signature(&c, old->graph);
  COPY_ITEMS(&c, plan->kernels);
  COPY_ITEMS(&c, plan->variants);
  EACH(kernel, plan->kernels) *kernel = copy_kernel(&c, *kernel);
  EACH(variant, plan->variants) copy_variant(&c, variant);
  arena_free(c.copies.arena);
  return plan;
}
