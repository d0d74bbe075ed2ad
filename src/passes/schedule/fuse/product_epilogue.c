#include "passes/schedule/fuse/product_epilogue.h"

#include "passes/graph_rewrite.h"
#include "passes/schedule/fuse/product_operands.h"

enum { LONGEST_EPILOGUE = 16 };

// The constants of the prelude's `gelu`.
static const double GELU_SLOPE = 1.5957691216057308, GELU_CUBIC = 0.044715;

static ExprList reads_in(Planner *planner, const Tensor *tensor) {
  Map seen = {.arena = planner->arena};
  ExprList all = {0}, reads = {0};
  if (tensor->update) expr_collect(read_in_order(planner, tensor->update->base, 0), &seen, &all);
  collect_definition(tensor, &seen, &all);
  EACH(e, all) {
    if ((*e)->op == OP_READ) PUSH(planner->arena, &reads, *e);
  }
  return reads;
}

int use_count(const Readers *readers, const Tensor *tensor) {
  const int *count = map_get(&readers->uses, tensor);
  return count ? *count : 0;
}

static void count_use(Readers *readers, const Tensor *tensor) {
  int count = use_count(readers, tensor) + 1;
  map_put(&readers->uses, tensor, arena_copy(readers->uses.arena, &count, sizeof count));
}

Readers find_readers(Planner *planner) {
  Readers readers = {{.arena = planner->arena}, {.arena = planner->arena}};
  EACH(output, planner->graph->outputs) count_use(&readers, output->value);
  EACH(tensor, planner->graph->tensors) {
    if ((*tensor)->next) count_use(&readers, (*tensor)->next); // it comes later
  }
  for (int i = planner->graph->tensors.count - 1; i >= 0; i--) {
    const Tensor *tensor = planner->graph->tensors.items[i];
    if (!use_count(&readers, tensor)) continue;
    ExprList reads = reads_in(planner, tensor);
    map_put(&readers.reads, tensor, arena_copy(planner->arena, &reads, sizeof reads));
    EACH(read, reads) count_use(&readers, (*read)->tensor);
  }
  return readers;
}

// The factor by which `e` is `product`, or NULL.
static Expr *scale_of(Expr *e, Expr *product) {
  if (e == product) return expr_real(e->pool, TYPE_F64, 1);
  for (int side = 0; e->op == OP_MUL && side < 2; side++) {
    Expr *inner = e->args[side]->on_host ? scale_of(e->args[1 - side], product) : NULL;
    if (!inner) continue;
    Expr *factor = expr_convert(e->args[side], TYPE_F64);
    return e->args[1 - side] == product ? factor : expr_mul(inner, factor);
  }
  return NULL;
}

static bool match_sum(Expr *e, Expr *product, Ending *ending) {
  if (e->op == OP_FMA) e = expr_add(expr_mul(e->args[0], e->args[1]), e->args[2]);
  if (e->op != OP_ADD) {
    ending->scale = scale_of(e, product);
    return ending->scale;
  }
  int side = e->args[1]->op == OP_READ && e->args[1] != product;
  if (e->args[side]->op != OP_READ || e->args[side] == product) return false;
  PUSH(pool_arena(e->pool), &ending->terms, e->args[side]);
  return match_sum(e->args[1 - side], product, ending);
}

static Expr *tanh_gelu(Expr *x) {
  Expr *operands[] = {expr_real(x->pool, x->type, GELU_CUBIC * GELU_SLOPE), expr_mul(x, x),
                      expr_real(x->pool, x->type, GELU_SLOPE)};
  return expr_mul(x, expr_unary(OP_SIGMOID, expr_mul(x, expr_op(OP_FMA, 3, operands))));
}

static bool match_ending(Expr *e, Expr *product, Ending *ending) {
  ending->rounded = product->type;
  if (e->op == OP_CONVERT) {
    ending->rounded = e->storage;
    e = e->args[0];
  }
  if (e->type != product->type) return false;
  if (e->op == OP_MUL && e == tanh_gelu(e->args[0])) ending->activation = EPILOGUE_GELU;
  return match_sum(ending->activation ? e->args[0] : e, product, ending);
}

static bool has_shape_of(Planner *planner, const Tensor *tensor, const Tensor *product) {
  for (int d = 0; d < product->rank; d++)
    if (tensor->rank != product->rank || !is_known(planner, expr_equal(tensor->extents[d], product->extents[d])))
      return false;
  return true;
}

// Whether each element of `tensor` reads the one that has the same place in row-major order.
static bool keeps_order(Planner *planner, Tensor *tensor, const Expr *read) {
  const Tensor *source = read->tensor;
  Expr *count = extent_of(planner, tensor, (Axes){0, tensor->rank});
  if (!tensor->rank || !is_known(planner, expr_equal(count, extent_of(planner, source, (Axes){0, source->rank}))))
    return false;
  Expr *place = row_major_offset(read_in_order(planner, tensor, 0));
  Facts *facts = facts_within(planner->variant.facts, tensor->rank, tensor->extents);
  return expr_is(simplify_expr(facts, expr_sub(place, row_major_offset(read))), 0);
}

// The tensor's body in terms of the product, or NULL when it is not elementwise in the tensors that `values` has.
static Expr *in_terms_of(Planner *planner, const Tensor *product, Tensor *tensor, const ExprList *reads,
                         const Map *values) {
  if (tensor->kind != TENSOR_MAP || is_stored(planner, tensor)) return NULL;
  Map replacements = {.arena = planner->arena};
  EACH(read, *reads) {
    Expr *value = map_get(values, (*read)->tensor);
    if (value ? !keeps_order(planner, tensor, *read) : !has_shape_of(planner, tensor, product)) return NULL;
    if (value) map_put(&replacements, *read, value);
  }
  return expr_substitute(tensor->body, &replacements);
}

// The library's ReLU turns NaN into 0, so a kernel applies it. It commutes with rounding, so the library can still
// write the narrow type that follows. Notes that in the last ending, if `value` is its ReLU and all that reads it.
static void note_rectifier(Ending *ending, Tensor *tensor, Expr *value, const Map *values) {
  Expr *input = map_get(values, ending->last), *rectified = value->op == OP_CONVERT ? value->args[0] : value;
  if (rectified == expr_max(input, expr_real(value->pool, input->type, 0))) ending->rectified = tensor;
}

Endings find_endings(Planner *planner, const Readers *readers, Tensor *product) {
  Expr *whole = read_in_order(planner, product, 0);
  Endings endings = {0};
  PUSH(planner->arena, &endings, (Ending){.last = product, .scale = scale_of(whole, whole), .rounded = product->type});
  Map values = {.arena = planner->arena};
  map_put(&values, product, whole);
  int open_uses = use_count(readers, product);
  EACH(tensor, planner->graph->tensors) {
    const ExprList *reads = map_get(&readers->reads, *tensor);
    int closed = 0;
    for (int i = 0; reads && i < reads->count; i++) closed += map_get(&values, reads->items[i]->tensor) != NULL;
    if (!closed) continue;
    Expr *value = in_terms_of(planner, product, *tensor, reads, &values);
    if (!value || values.count > LONGEST_EPILOGUE) break;
    map_put(&values, *tensor, value);
    Ending ending = {.last = *tensor};
    if (closed == open_uses && match_ending(value, whole, &ending)) PUSH(planner->arena, &endings, ending);
    if (closed == open_uses) note_rectifier(&endings.items[endings.count - 1], *tensor, value, &values);
    open_uses += use_count(readers, *tensor) - closed;
  }
  return endings;
}
