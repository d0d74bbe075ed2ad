// Where windows overlap, each element tests all those that it lies in. A byte that says what won a window is cheaper to
// store than to find that often. The bytes lie in memory as the windows' source does, so nothing is transposed.
#include "frontend/gradients/rules.h"

enum { DEEPEST_TEST = 2 };

// The read that moves along the most axes, and of those the latest; or NULL.
static const Expr *widest_read(const Tensor *tensor) {
  ExprList parts = tensor->kind == TENSOR_MAP ? expr_parts(tensor->body) : (ExprList){0};
  Expr *widest = NULL;
  EACH(part, parts) {
    if ((*part)->op != OP_READ) continue;
    int more = widest ? __builtin_popcount(axes_in(*part)) - __builtin_popcount(axes_in(widest)) : 1;
    if (more > 0 || (!more && (*part)->tensor->node.id > widest->tensor->node.id)) widest = *part;
  }
  return widest;
}

// The last dimension that an axis moves along, in the tensor that the elements come from.
static int place_in_source(const Tensor *tensor, int axis) {
  unsigned axes = 1U << axis;
  for (const Expr *read; (read = widest_read(tensor)); tensor = read->tensor) {
    unsigned moved = 0;
    for (int d = 0; d < read->count; d++) moved |= axes_in(read->args[d]) & axes ? 1U << d : 0;
    axes = moved;
  }
  return axes ? 31 - __builtin_clz(axes) : -1;
}

static Expr *stored_like_source(Context *c, const Expr *read) {
  const Tensor *tensor = read->tensor;
  int places[MAX_RANK];
  for (int d = 0; d < tensor->rank; d++) places[d] = place_in_source(tensor, d);
  Shape shape = {.rank = tensor->rank}, index = shape, axes = shape;
  for (int d = 0; d < tensor->rank; d++) {
    int before = 0;
    for (int other = 0; other < tensor->rank; other++)
      before += places[other] < places[d] || (places[other] == places[d] && other < d);
    shape.at[before] = tensor->extents[d];
    index.at[before] = read->args[d];
    axes.at[d] = expr_axis(c->pool, before);
  }
  Tensor *stored = tensor_new(c, TENSOR_MAP, tensor->type, &shape);
  stored->node.name = "winners";
  stored->body = at_index(c, tensor->body, axes.rank, axes.at);
  stored->cut = CUT_ALWAYS;
  return expr_read(c->pool, stored, 0, index.at);
}

static Expr *with_bytes_stored(Context *c, Expr *mask, int depth) {
  Map replacements = {.arena = c->arena};
  ExprList parts = depth ? expr_parts(mask) : (ExprList){0};
  EACH(part, parts) {
    const Expr *read = behind_views(c, *part);
    if (read->op != OP_READ || read->tensor->kind != TENSOR_MAP || read->tensor->cut == CUT_ALWAYS) continue;
    Expr *body = read->tensor->body;
    if (body->op == OP_CONVERT && body->storage == TYPE_U8) map_put(&replacements, *part, stored_like_source(c, read));
    if (body->op != OP_EQ) continue;
    Expr *test = at_index(c, body, read->count, read->args), *stored = with_bytes_stored(c, test, depth - 1);
    if (stored != test) map_put(&replacements, *part, stored);
  }
  return replacements.count ? substituted(mask, &replacements) : mask;
}

Expr *with_winners_stored(Context *c, Expr *mask) { return with_bytes_stored(c, mask, DEEPEST_TEST); }
