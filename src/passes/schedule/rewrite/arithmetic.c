#include "passes/schedule/rewrite/arithmetic.h"

#include <math.h>

#include "passes/schedule/rewrite/dependent_sums.h"
#include "passes/schedule/rewrite/linear_operands.h"
#include "passes/schedule/rewrite/reads.h"

enum { DEEPEST_PRODUCT = 6, MOST_STEPS = 32 };

typedef struct {
  int reads;
  bool meets_step;   // its value reaches a rounding or a comparison, where 6 / 3 had better be 2
  bool needs_digits; // it reaches something other than outputs of narrow floats
} Use;

typedef struct {
  Arena *arena;
  Graph *graph;
  Map uses;          // Tensor -> Use
  bool needs_digits; // the tensor in hand does
} Chooser;

static Use *use_of(Chooser *chooser, const Tensor *tensor) {
  if (!map_get(&chooser->uses, tensor)) map_put(&chooser->uses, tensor, NEW(chooser->arena, Use));
  return map_get(&chooser->uses, tensor);
}

static bool is_step(const Expr *e) {
  if (!e->count || e->op == OP_READ || (e->op >= OP_SELECT && e->op <= OP_IS_INF) || !type_is_float(e->args[0]->type))
    return false;
  return !type_is_float(e->type) || (e->op >= OP_SIGN && e->op <= OP_FMOD) || (e->op >= OP_FLOOR && e->op <= OP_TRUNC);
}

// Past these no result is exact, so a quotient before them need not be.
static bool blurs(const Expr *e) { return e->op == OP_EXP || (e->op >= OP_SIN && e->op <= OP_ATAN2); }

// Notes the reads in `e`. `steps` gets each subexpression whose value reaches a step.
static void note_uses(Chooser *chooser, Expr *e, bool meets_step, Map *steps) {
  ExprList all = expr_parts(e);
  if (meets_step) map_put(steps, e, e);
  if (e->op == OP_READ) use_of(chooser, e->tensor)->reads++;
  for (int i = all.count - 1; i >= 0; i--) {
    Expr *node = all.items[i];
    bool reaches = map_get(steps, node);
    if (node->op == OP_READ) use_of(chooser, node->tensor)->meets_step |= reaches;
    for (int k = 0; k < node->count; k++) {
      if ((reaches && !blurs(node)) || is_step(node)) map_put(steps, node->args[k], node);
      if (node->args[k]->op == OP_READ) use_of(chooser, node->args[k]->tensor)->reads++;
    }
  }
}

// Errors may grow without bound through a scan or a loop.
static void note_digits(Chooser *chooser, const Tensor *tensor) {
  Use *use = use_of(chooser, tensor);
  use->needs_digits |= tensor->cycle || chooser->graph->loops.count ||
                       (tensor->kind != TENSOR_MAP && tensor->kind != TENSOR_REDUCE && tensor->kind != TENSOR_UPDATE);
  if (!use->needs_digits) return;
  TensorList operands = operands_of_tensor(tensor, &(Map){.arena = chooser->arena});
  EACH(operand, operands) use_of(chooser, *operand)->needs_digits = true;
}

// Whether the reciprocal of `e` is never so small or large that it loses digits: that of a count or a softmax's total.
static bool is_moderate(const Expr *e) {
  while (e->op == OP_READ && e->tensor->kind == TENSOR_MAP) e = e->tensor->body;
  if (e->op == OP_SELECT && expr_is_const(e->args[1]) && isnan(e->args[1]->real)) return is_moderate(e->args[2]);
  if (e->op == OP_SELECT && e->args[0]->on_host && expr_is_const(e->args[2]) && e->args[2]->real == 0)
    return is_moderate(e->args[1]);
  if (e->op == OP_READ) return e->tensor->kind == TENSOR_REDUCE && is_total_of_weights(e->tensor->combiner, e->field);
  return e->op == OP_CONVERT && e->storage == TYPE_F32 && !type_is_float(e->args[0]->type);
}

// Whether a float is sure to be 0, infinite, or within 2 ** 64 of 1, as one made of a size is.
static bool is_moderate_on_host(const Expr *e) {
  while (e->op == OP_CONVERT || e->op == OP_SQRT || e->op == OP_RSQRT) {
    if (!type_is_float(e->args[0]->type)) return true;
    e = e->args[0];
  }
  return e->op == OP_POW && expr_is_const(e->args[1]) && fabs(e->args[1]->real) <= 1 && is_moderate_on_host(e->args[0]);
}

static Expr *divide(Chooser *chooser, Expr *e, bool meets_step) {
  if (meets_step || e->type != TYPE_F32) return e;
  Expr *divisor = e->args[1];
  if (!divisor->on_host && is_moderate(divisor))
    return expr_mul(e->args[0], expr_binary(OP_FAST_DIV, expr_real(e->pool, TYPE_F32, 1), divisor));
  if (!divisor->on_host) return expr_binary(OP_FAST_DIV, e->args[0], divisor);
  if (expr_is_const(divisor))
    return isnormal((float)(1 / divisor->real)) ? expr_mul(e->args[0], expr_real(e->pool, TYPE_F32, 1 / divisor->real))
                                                : e;
  Expr *wide =
      expr_convert(divisor->op == OP_CONVERT && divisor->storage == TYPE_F32 ? divisor->args[0] : divisor, TYPE_F64);
  Expr *one = expr_real(e->pool, TYPE_F64, 1), *inverse = expr_binary(OP_DIV, one, wide), *dividend = e->args[0];
  if (!is_moderate_on_host(wide)) {
    // Where the reciprocal is no normal f32, a power of two takes a part of it. Otherwise that factor is 1.
    Expr *size = expr_unary(OP_ABS, wide), *is_large = expr_at_most(expr_real(e->pool, TYPE_F64, 0x1p-126), size);
    Expr *is_ordinary = expr_or(expr_equal(wide, expr_real(e->pool, TYPE_F64, 0)),
                                expr_and(is_large, expr_at_most(size, expr_real(e->pool, TYPE_F64, 0x1p126))));
    Expr *power = expr_select(is_large, expr_real(e->pool, TYPE_F64, 0x1p-64), expr_real(e->pool, TYPE_F64, 0x1p64));
    Expr *part = expr_select(is_ordinary, one, power);
    expr_list_add_once(&chooser->graph->ordinary_scalars, is_ordinary);
    dividend = expr_mul(dividend, expr_convert(part, TYPE_F32));
    inverse = expr_binary(OP_DIV, inverse, part);
  }
  return expr_mul(dividend, expr_convert(inverse, TYPE_F32));
}

static Expr *definition_of(Expr *e) { return reads_map(past_views(e)) ? body_at(past_views(e), 0) : e; }

// The exponential of a log-softmax is the softmax, whose own exponential the program mostly has too.
static Expr *exponential(Expr *e) {
  Expr *exponent = definition_of(e->args[0]);
  Expr *logarithm = exponent->op == OP_SUB ? definition_of(exponent->args[1]) : NULL;
  if (!logarithm || logarithm->op != OP_LOG) return e;
  const Expr *total = past_views(logarithm->args[0]);
  if (total->op != OP_READ || total->tensor->kind == TENSOR_MAP || !is_moderate(total)) return e;
  Expr *inverse = expr_binary(OP_FAST_DIV, expr_real(e->pool, TYPE_F32, 1), logarithm->args[0]);
  return expr_mul(expr_unary(OP_EXP, exponent->args[0]), inverse);
}

static bool holds_a_read(Expr *e) {
  ExprList parts = expr_parts(e);
  EACH(part, parts) if ((*part)->op == OP_READ) return true;
  return false;
}

static bool is_zero(const Expr *e) { return expr_is_const(e) && !e->integer; }

// The product that `e` reads, where nothing else sees it rounded; otherwise NULL. It may lie behind views, and behind
// masks of positions, as the taps of a window's gradient do. Those mostly fold away, and else go to both factors.
static Expr *lone_product(Chooser *chooser, Expr *e, int depth) {
  if (e->op == OP_SELECT && is_zero(e->args[2]) && depth < DEEPEST_PRODUCT && !holds_a_read(e->args[0])) {
    Expr *product = lone_product(chooser, e->args[1], depth + 1);
    return product ? expr_mul(expr_select(e->args[0], product->args[0], e->args[2]),
                              expr_select(e->args[0], product->args[1], e->args[2]))
                   : NULL;
  }
  if (e->op != OP_READ) return NULL;
  const Tensor *tensor = e->tensor;
  if (tensor->kind != TENSOR_MAP || tensor->body->on_host || use_of(chooser, tensor)->reads != 1) return NULL;
  if (tensor->body->op == OP_MUL) return body_at(e, 0);
  bool passes = tensor->cut == CUT_IF_NEEDED && (tensor->body->op == OP_READ || tensor->body->op == OP_SELECT);
  return passes && depth < DEEPEST_PRODUCT ? lone_product(chooser, body_at(e, 0), depth + 1) : NULL;
}

static Expr *add(Chooser *chooser, Expr *e) {
  for (int side = 1; side >= 0; side--) {
    Expr *product = lone_product(chooser, e->args[side], 0);
    if (!product) continue;
    Expr *operands[] = {product->args[0], product->args[1], e->args[1 - side]};
    int negated = side ? 0 : 2;
    if (e->op == OP_SUB) operands[negated] = expr_unary(OP_NEG, operands[negated]);
    return expr_op(OP_FMA, 3, operands);
  }
  return e;
}

// Beside 1, an error function needs no digits of its own near 0, and 1 + erf(x) is erfc(-x). NULL for any other sum.
static Expr *as_error_complement(Expr *e) {
  for (int side = 0; side < 2 && e->type == TYPE_F32 && e->count == 2; side++) {
    Expr *one = e->args[side], *erf = past_views(e->args[1 - side]);
    if (!expr_is_const(one) || one->real != 1 || (e->op == OP_SUB && side)) continue;
    if (reads_map(erf) && erf->tensor->cut == CUT_IF_NEEDED) erf = body_at(erf, 0);
    if (erf->op == OP_ERF)
      return expr_marked(expr_unary(OP_ERFC, e->op == OP_ADD ? expr_unary(OP_NEG, erf->args[0]) : erf->args[0]),
                         MARK_ROUGH);
  }
  return NULL;
}

// Whether it is made of a function that no float gives exactly, and so is some units in the last place off.
static bool is_inexact(const Expr *e, int *steps) {
  while (reads_map(e)) e = e->tensor->body;
  if (blurs(e)) return true;
  bool is_smooth = e->op == OP_ADD || e->op == OP_SUB || e->op == OP_MUL || e->op == OP_FMA || e->op == OP_FAST_DIV ||
                   e->op == OP_MIN || e->op == OP_MAX;
  for (int i = 0; is_smooth && i < e->count && ++*steps < MOST_STEPS; i++)
    if (is_inexact(e->args[i], steps)) return true;
  return false;
}

// Near its zeros the hardware's sine is as far off as the rounding of an angle makes it, so the angle must have one.
static bool has_rough_form(const Expr *e) {
  if (e->op != OP_SIN && e->op != OP_COS) return e->op == OP_SQRT;
  const Expr *angle = e->args[0];
  while (reads_map(angle)) angle = angle->tensor->body;
  return angle->op == OP_MUL || angle->op == OP_FMA || angle->op == OP_ADD || angle->op == OP_SUB ||
         angle->op == OP_FAST_DIV;
}

static Expr *rewrite(Chooser *chooser, Expr *e, const Map *steps, Map *done) {
  if (e->on_host || !e->count) return e;
  Expr *result = map_get(done, e);
  if (result) return result;
  Expr **args = NEW_ARRAY(chooser->arena, Expr *, e->count);
  for (int i = 0; i < e->count; i++) args[i] = rewrite(chooser, e->args[i], steps, done);
  result = expr_rebuild(e, e->count, args);
  if (e->op == OP_DIV) result = divide(chooser, result, map_get(steps, e));
  if (e->op == OP_EXP && e->type == TYPE_F32) result = exponential(result);
  if (e->op == OP_POW && e->type == TYPE_F32 && !map_get(steps, e)) result = expr_op(OP_FAST_POW, 2, args);
  if ((e->op == OP_ADD || e->op == OP_SUB) && type_is_float(e->type)) {
    Expr *complement = as_error_complement(result);
    result = complement ? complement : add(chooser, result);
  }
  if (e->type == TYPE_F32 && !chooser->needs_digits && !map_get(steps, e) && has_rough_form(result))
    result = expr_marked(result, MARK_ROUGH);
  // Near 1, the hardware's logarithm errs by no more than such an operand does.
  if (e->op == OP_LOG && e->type == TYPE_F32 && !map_get(steps, e) && is_inexact(result->args[0], &(int){0}))
    result = expr_marked(result, MARK_ROUGH);
  map_put(done, e, result);
  return result;
}

static bool is_plain_sum(const Tensor *tensor) {
  return tensor->kind == TENSOR_REDUCE && tensor->combiner == COMBINE_SUM && !tensor->counts_if && !tensor->is_product;
}

// The total of some rows' sums, as in a masked loss, is one sum: no row's blocks then have to meet for their own.
static void join_sums(Chooser *chooser, Tensor *total) {
  Expr *e = total->body, *mask = NULL;
  while (e->op == OP_READ && e->tensor->kind == TENSOR_MAP && use_of(chooser, e->tensor)->reads == 1) {
    e = body_at(e, 0);
    if (e->op != OP_SELECT || mask || !expr_is_const(e->args[2]) || e->args[2]->integer) continue;
    mask = e->args[0];
    e = e->args[1];
  }
  if (e->op != OP_READ || !is_plain_sum(e->tensor) || use_of(chooser, e->tensor)->reads != 1) return;
  if (total->inner_rank + e->tensor->inner_rank > MAX_RANK) return;
  total->body = body_at(e, total->inner_rank);
  total->counts_if = mask;
  for (int d = 0; d < e->tensor->inner_rank; d++)
    total->extents[total->inner_rank++] = e->tensor->extents[e->tensor->rank + d];
}

// The gradient of a doubtful broadcast is a sum, which has one term where the extents agree.
static void drop_single_axes(Tensor *sum) {
  Map axes = {.arena = pool_arena(sum->body->pool)};
  int end = sum->rank + sum->inner_rank, kept = sum->rank;
  for (int axis = sum->rank; axis < end; axis++) {
    Pool *pool = sum->body->pool;
    bool is_single = expr_is(sum->extents[axis], 1);
    map_put(&axes, expr_axis(pool, axis), is_single ? expr_index(pool, 0) : expr_axis(pool, kept));
    if (!is_single) sum->extents[kept++] = sum->extents[axis];
  }
  sum->body = expr_substitute(sum->body, &axes);
  sum->inner_rank = kept - sum->rank;
  if (!sum->inner_rank) sum->kind = TENSOR_MAP;
}

void choose_instructions(Graph *graph) {
  EACH(tensor, graph->tensors) if (is_plain_sum(*tensor)) drop_single_axes(*tensor);
  distribute_products(graph);
  merge_dependent_sums(graph);
  Arena *arena = pool_arena(graph->pool);
  Chooser chooser = {arena, graph, {.arena = arena}, false};
  Map *steps = NEW_ARRAY(arena, Map, graph->tensors.count);
  EACH(output, graph->outputs) {
    Use *use = use_of(&chooser, output->value);
    use->reads++;
    use->meets_step |= !type_is_float(output->param->storage);
    use->needs_digits |= !type_is_float(output->param->storage) || type_bytes(output->param->storage) > 2;
  }
  for (int i = graph->tensors.count - 1; i >= 0; i--) {
    const Tensor *tensor = graph->tensors.items[i];
    bool is_sum =
        tensor->kind == TENSOR_SCAN ||
        (tensor->kind == TENSOR_REDUCE && (tensor->combiner == COMBINE_SUM || tensor->combiner >= COMBINE_MOMENTS));
    bool meets_step = (use_of(&chooser, tensor)->meets_step && !is_sum) || tensor->kind == TENSOR_SORT;
    note_digits(&chooser, tensor);
    steps[i].arena = arena;
    if (tensor->body) note_uses(&chooser, tensor->body, meets_step, &steps[i]);
    if (tensor->counts_if) note_uses(&chooser, tensor->counts_if, false, &steps[i]);
    if (!tensor->update) continue;
    note_uses(&chooser, tensor->update->value, meets_step, &steps[i]);
    use_of(&chooser, tensor->update->base)->reads++;
  }
  for (int i = 0; i < graph->tensors.count; i++) {
    Tensor *tensor = graph->tensors.items[i];
    chooser.needs_digits = use_of(&chooser, tensor)->needs_digits;
    if (tensor->body && !tensor->update)
      tensor->body = rewrite(&chooser, tensor->body, &steps[i], &(Map){.arena = arena});
    if (is_plain_sum(tensor) && !tensor->rank) join_sums(&chooser, tensor);
  }
}
