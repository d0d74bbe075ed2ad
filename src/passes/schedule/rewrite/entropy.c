#include "passes/schedule/rewrite/entropy.h"

enum { MOST_STEPS = 200 };

// `slope * d + offset`, times `exp(d)` if it is weighted, where d is a logit less the row's peak. NULL stands for 0.
typedef struct {
  bool is_weighted;
  Expr *slope, *offset;
} Form;

typedef struct {
  const Tensor *sum;
  Expr *peak, *logit; // once the softmax is found
  int steps;
} Matcher;

Expr *body_at(const Expr *read, int first_inner) {
  const Tensor *tensor = read->tensor;
  Map axes = {.arena = pool_arena(read->pool)};
  for (int d = 0; d < tensor->rank + tensor->inner_rank; d++)
    map_put(&axes, expr_axis(read->pool, d),
            d < tensor->rank ? read->args[d] : expr_axis(read->pool, first_inner + d - tensor->rank));
  return expr_substitute(tensor->body, &axes);
}

static bool reads_map(const Expr *e) { return e->op == OP_READ && e->tensor->kind == TENSOR_MAP; }

static Expr *behind_views(Expr *e) {
  while (reads_map(e) && e->tensor->body->op == OP_READ) e = body_at(e, 0);
  return e;
}

static bool varies(const Matcher *m, Expr *e) {
  ExprList parts = expr_parts(e);
  for (int axis = m->sum->rank; axis < m->sum->rank + m->sum->inner_rank; axis++)
    if (expr_list_find(&parts, expr_axis(e->pool, axis)) >= 0) return true;
  return false;
}

static bool is_softmax_of_row(const Matcher *m, Expr *read) {
  const Tensor *tensor = read->tensor, *sum = m->sum;
  if (tensor->kind != TENSOR_REDUCE || !sums_exponentials(tensor->combiner) || tensor->counts_if ||
      tensor->inner_rank != sum->inner_rank || tensor->type != sum->type || varies(m, read))
    return false;
  for (int d = 0; d < sum->inner_rank; d++)
    if (tensor->extents[tensor->rank + d] != sum->extents[sum->rank + d]) return false;
  return true;
}

static void find_softmax(Matcher *m, Expr *e) {
  if (m->peak || e->on_host || e->type == TYPE_INDEX || ++m->steps > MOST_STEPS) return;
  if (reads_map(e)) {
    find_softmax(m, body_at(e, 0));
  } else if (e->op != OP_READ) {
    for (int i = 0; i < e->count; i++) find_softmax(m, e->args[i]);
  } else if (is_softmax_of_row(m, e)) {
    m->peak = expr_read(e->pool, e->tensor, 0, e->args);
    m->logit = behind_views(body_at(e, m->sum->rank));
  }
}

static Expr *negated(Expr *a) { return a ? expr_unary(OP_NEG, a) : NULL; }
static Expr *plus(Expr *a, Expr *b) { return a && b ? expr_add(a, b) : a ? a : b; }
static Expr *scaled(Op op, Expr *a, Expr *factor) { return a && factor ? expr_binary(op, a, factor) : NULL; }

static bool combine(Op op, Form a, Form b, Form *form) {
  if (op == OP_SUB) b = (Form){b.is_weighted, negated(b.slope), negated(b.offset)};
  switch (op) {
  case OP_ADD:
  case OP_SUB:
    *form = (Form){a.is_weighted, plus(a.slope, b.slope), plus(a.offset, b.offset)};
    return a.is_weighted == b.is_weighted;
  case OP_MUL:
    *form = (Form){a.is_weighted || b.is_weighted, plus(scaled(op, a.slope, b.offset), scaled(op, b.slope, a.offset)),
                   scaled(op, a.offset, b.offset)};
    return !(a.is_weighted && b.is_weighted) && !(a.slope && b.slope);
  case OP_DIV:
    *form = (Form){a.is_weighted, scaled(op, a.slope, b.offset), scaled(op, a.offset, b.offset)};
    return !b.is_weighted && !b.slope && b.offset;
  default: return false;
  }
}

static bool match(Matcher *m, Expr *e, Form *form) {
  if (++m->steps > MOST_STEPS || e->type != m->sum->type) return false;
  Expr *one = expr_real(e->pool, e->type, 1);
  e = behind_views(e);
  Form a, b;
  if (e == m->logit || !varies(m, e)) {
    *form = e == m->logit ? (Form){false, one, m->peak} : (Form){false, NULL, e};
    return true;
  }
  if (e->op == OP_READ) return reads_map(e) && match(m, body_at(e, 0), form);
  if (e->op == OP_SUB && behind_views(e->args[0]) == m->logit && behind_views(e->args[1]) == m->peak) {
    *form = (Form){false, one, NULL};
    return true;
  }
  if (!e->count || e->count > 2 || !match(m, e->args[0], &a)) return false;
  if (e->count == 2) return match(m, e->args[1], &b) && combine(e->op, a, b, form);
  if (e->op == OP_NEG) return combine(OP_SUB, (Form){.is_weighted = a.is_weighted}, a, form);
  *form = (Form){true, NULL, a.offset ? expr_unary(OP_EXP, a.offset) : one};
  return e->op == OP_EXP && !a.is_weighted && a.slope == one;
}

static void fuse(Tensor *sum) {
  Matcher m = {.sum = sum};
  Form form;
  find_softmax(&m, sum->body);
  m.steps = 0;
  if (!m.peak || !match(&m, sum->body, &form) || !form.is_weighted || !form.slope) return;
  Pool *pool = m.peak->pool;
  Tensor *softmax = m.peak->tensor;
  softmax->combiner = COMBINE_ENTROPY;
  Expr *total = plus(scaled(OP_MUL, form.slope, expr_read(pool, softmax, 2, m.peak->args)),
                     scaled(OP_MUL, form.offset, expr_read(pool, softmax, 1, m.peak->args)));
  Expr *has_elements = expr_bool(pool, true);
  for (int d = 0; d < sum->inner_rank; d++)
    has_elements = expr_and(has_elements, expr_less(expr_index(pool, 0), sum->extents[sum->rank + d]));
  sum->kind = TENSOR_MAP;
  sum->inner_rank = 0;
  sum->body = expr_select(has_elements, total, expr_real(pool, sum->type, 0));
}

void fuse_entropies(Graph *graph) {
  EACH(each, graph->tensors) {
    Tensor *tensor = *each;
    if (tensor->kind == TENSOR_REDUCE && tensor->combiner == COMBINE_SUM && !tensor->counts_if && !tensor->is_product &&
        type_is_float(tensor->type))
      fuse(tensor);
  }
}
