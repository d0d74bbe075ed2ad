#include "passes/schedule/rewrite/linear_operands.h"

#include "passes/schedule/rewrite/reads.h"
#include "passes/schedule/rewrite/separation.h"
#include "passes/simplify.h"

enum { MOST_TERMS = 4, MOST_STEPS = 100 };

typedef struct {
  Expr *read;        // over the product's axes
  Expr *coefficient; // it is the same along the depth; NULL stands for 1
} Term;

typedef VEC(Term) TermList;

static void collect_terms(Expr *e, Expr *coefficient, unsigned depth, int *steps, TermList *terms) {
  e = past_views(e);
  Expr *body = reads_map(e) && !e->tensor->cut && ++*steps <= MOST_STEPS ? body_at(e, 0) : e;
  Expr *minus_one = expr_real(e->pool, e->type, -1);
  if (body->op == OP_ADD || body->op == OP_SUB) {
    collect_terms(body->args[0], coefficient, depth, steps, terms);
    collect_terms(body->args[1], body->op == OP_SUB ? times(coefficient, minus_one) : coefficient, depth, steps, terms);
    return;
  }
  for (int side = 0; side < 2 && body->op == OP_MUL; side++) {
    if (axes_in(body->args[side]) & depth) continue;
    collect_terms(body->args[1 - side], times(coefficient, body->args[side]), depth, steps, terms);
    return;
  }
  PUSH(pool_arena(e->pool), terms, (Term){e, coefficient});
}

// Whether an exponential of a product's results is behind it, through elementwise tensors.
static bool weighs_scores(const Expr *e, bool is_in_exponent, int *steps) {
  if (++*steps > MOST_STEPS || e->on_host || e->type == TYPE_INDEX) return false;
  if (e->op == OP_READ)
    return e->tensor->is_product ? is_in_exponent
                                 : reads_map(e) && weighs_scores(e->tensor->body, is_in_exponent, steps);
  for (int i = 0; i < e->count; i++)
    if (weighs_scores(e->args[i], is_in_exponent || e->op == OP_EXP, steps)) return true;
  return false;
}

// The one dimension along which the terms read neighbouring slices of a tensor, in order; or -1.
static int stacking_dimension(const TermList *terms) {
  const Expr *first = terms->items[0].read;
  Facts *facts = facts_new(first->pool);
  int found = -1;
  for (int i = 1; i < terms->count; i++) {
    const Expr *read = terms->items[i].read;
    if (read->tensor != first->tensor) return -1;
    for (int d = 0; d < first->count; d++) {
      if (read->args[d] == first->args[d]) continue;
      if ((found >= 0 && found != d) || !expr_is(simplify_expr(facts, expr_sub(read->args[d], first->args[d])), i))
        return -1;
      found = d;
    }
    if (found < 0 || read->args[found] == first->args[found]) return -1;
  }
  return found;
}

// The product with another left operand. `stacked` is NULL, or the extent of an axis that goes before its rows, and
// that `left` names as the one after the depth.
static Tensor *with_left_operand(const Tensor *product, Expr *left, Expr *stacked) {
  Pool *pool = left->pool;
  Arena *arena = pool_arena(pool);
  Tensor *result = arena_copy(arena, product, sizeof *product), *operand = NEW(arena, Tensor);
  Map moved = {.arena = arena}, depth_last = moved;
  for (int axis = product->rank - 2; stacked && axis <= product->rank + 1; axis++) {
    int place = axis > product->rank ? product->rank - 2 : axis + 1;
    map_put(&moved, expr_axis(pool, axis), expr_axis(pool, place));
    result->extents[place] = axis > product->rank ? stacked : product->extents[axis];
  }
  int rank = result->rank += stacked != NULL;
  map_put(&depth_last, expr_axis(pool, rank), expr_axis(pool, rank - 1));
  *operand = (Tensor){.node.id = pool_next_id(pool),
                      .kind = TENSOR_MAP,
                      .location = product->location,
                      .type = left->type,
                      .rank = rank};
  operand->body = expr_convert(expr_substitute(expr_substitute(left, &moved), &depth_last), product->operand_storage);
  Expr *indices[MAX_AXES];
  for (int d = 0; d < rank; d++) {
    indices[d] = expr_axis(pool, d < rank - 1 ? d : rank);
    operand->extents[d] = result->extents[d < rank - 1 ? d : rank];
  }
  result->node = (Node){pool_next_id(pool), NULL};
  result->body = expr_mul(expr_read(pool, operand, 0, indices), expr_substitute(product->body->args[1], &moved));
  return result;
}

static bool distribute(Tensor *product) {
  Expr *left = past_views(product->body->args[0]);
  if (product->has_written_rounding || product->cycle || product->rank < 2 || product->rank == MAX_RANK ||
      product->inner_rank != 1 || type_bytes(product->operand_storage) != 2 || !reads_map(left) ||
      left->tensor->body->op != OP_CONVERT || axes_in(left) >> (product->rank - 1) & 1)
    return false;
  Pool *pool = left->pool;
  TermList terms = {0};
  collect_terms(body_at(left, 0)->args[0], NULL, 1U << product->rank, &(int){0}, &terms);
  if (terms.count < 2 || terms.count > MOST_TERMS) return false;
  EACH(term, terms) {
    if (term->read->op != OP_READ || term->read->type != product->type || !weighs_scores(term->read, false, &(int){0}))
      return false;
  }
  int dimension = stacking_dimension(&terms), rank = product->rank;
  Tensor *batch = NULL;
  Expr *indices[MAX_AXES], *total = NULL;
  if (dimension >= 0) {
    const Expr *first = terms.items[0].read;
    for (int d = 0; d < first->count; d++) indices[d] = first->args[d];
    indices[dimension] = simplify_expr(facts_new(pool), expr_add(indices[dimension], expr_axis(pool, rank + 1)));
    batch = with_left_operand(product, expr_rebuild(first, first->count, indices), expr_index(pool, terms.count));
  }
  for (int i = 0; i < terms.count; i++) {
    for (int d = 0; d < rank; d++) indices[d + (batch && d >= rank - 2)] = expr_axis(pool, d);
    if (batch) indices[rank - 2] = expr_index(pool, i);
    Tensor *own = batch ? batch : with_left_operand(product, terms.items[i].read, NULL);
    Expr *part = times(expr_read(pool, own, 0, indices), terms.items[i].coefficient);
    total = total ? expr_add(total, part) : part;
  }
  make_elementwise(product, total);
  return true;
}

void distribute_products(Graph *graph) {
  bool has_changed = false;
  EACH(tensor, graph->tensors) {
    if ((*tensor)->kind == TENSOR_REDUCE && (*tensor)->is_product && (*tensor)->body->op == OP_MUL)
      has_changed |= distribute(*tensor);
  }
  if (has_changed) restore_order(graph, NULL, NULL);
}
