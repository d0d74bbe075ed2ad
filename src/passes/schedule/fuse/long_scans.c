#include "passes/schedule/fuse/long_scans.h"

#include "passes/schedule/fuse/inliner.h"

enum { FORCED_STRETCH = 8 };

typedef struct {
  int stretch;
  int longest_whole, fewest_whole; // the length, and the number of running sums, at which stretches do not pay
} Direction;

static const Direction along_rows = {4096, 1 << 19, 128}, down_columns = {128, 1024, 1 << 15};

// The length of a stretch, or 0.
static int stretch_for(Planner *planner, const Tensor *scan) {
  Expr *length = scan->extents[scan->scan_axis], *before = number(planner, 1), *after = before;
  for (int d = 0; d < scan->rank; d++) {
    if (d < scan->scan_axis) before = expr_mul(before, scan->extents[d]);
    if (d > scan->scan_axis) after = expr_mul(after, scan->extents[d]);
  }
  int forced = knob(planner->options, "split", 0);
  if (forced)
    return forced == 2 && ask(planner, expr_less(number(planner, FORCED_STRETCH), length)) ? FORCED_STRETCH : 0;
  const Direction *direction = expr_is(on_sizes(planner, after), 1) ? &along_rows : &down_columns;
  Expr *is_long = expr_less(number(planner, direction->longest_whole), length);
  Expr *are_few = expr_with_int(OP_LT, expr_mul(before, after), direction->fewest_whole);
  // With nothing known of either, it is not worth a variant.
  bool is_likely = is_known(planner, is_long) || is_known(planner, are_few);
  return is_likely && ask(planner, expr_and(is_long, are_few)) ? direction->stretch : 0;
}

// The scan's element, where its own axis numbers the stretches and one more axis, the last, runs through each.
static Expr *within_stretch(Planner *planner, const Tensor *scan, int stretch) {
  Expr *axis = expr_axis(planner->pool, scan->scan_axis);
  Map place = {.arena = planner->arena};
  map_put(&place, axis, expr_add(expr_with_int(OP_MUL, axis, stretch), expr_axis(planner->pool, scan->rank)));
  return expr_substitute(scan->body, &place);
}

// The running sum at the end of each stretch but the last.
static Tensor *totals_of(Planner *planner, const Tensor *scan, int stretch) {
  Tensor totals = *scan;
  totals.node.name = "totals";
  totals.extents[scan->scan_axis] =
      expr_with_int(OP_FLOOR_DIV, expr_with_int(OP_SUB, scan->extents[scan->scan_axis], 1), stretch);
  Tensor sums = totals;
  sums.node.name = "stretch_sums";
  sums.kind = TENSOR_REDUCE;
  sums.extents[sums.rank + sums.inner_rank++] = number(planner, stretch);
  sums.body = within_stretch(planner, scan, stretch);
  const char *reason = arena_printf(planner->arena, "%s runs in stretches", describe_tensor(planner, scan));
  Tensor *added = add_tensor(planner, sums);
  store_tensor(planner, added, reason);
  totals.body = read_in_order(planner, added, 0);
  added = add_tensor(planner, totals);
  store_tensor(planner, added, reason);
  return added;
}

static void split_scan(Planner *planner, Tensor *scan, int stretch) {
  Tensor *totals = totals_of(planner, scan, stretch);
  Expr *axis = expr_axis(planner->pool, scan->scan_axis);
  Expr *indices[MAX_AXES];
  for (int d = 0; d < scan->rank; d++) indices[d] = expr_axis(planner->pool, d);

  Tensor local = *scan;
  local.extents[scan->scan_axis] = expr_ceil_div(scan->extents[scan->scan_axis], number(planner, stretch));
  local.scan_axis = local.rank++;
  local.extents[local.scan_axis] = number(planner, stretch);
  local.body = within_stretch(planner, scan, stretch);
  Tensor *added = add_tensor(planner, local);

  Tensor whole = *scan;
  whole.kind = TENSOR_MAP;
  indices[scan->scan_axis] = expr_with_int(OP_FLOOR_DIV, axis, stretch);
  indices[scan->rank] = expr_with_int(OP_MOD, axis, stretch);
  Expr *own = expr_read(planner->pool, added, 0, indices);
  indices[scan->scan_axis] = expr_with_int(OP_SUB, indices[scan->scan_axis], 1);
  Expr *is_first = expr_less(indices[scan->scan_axis], number(planner, 0));
  Expr *nothing = type_is_float(scan->type) && scan->combiner == COMBINE_SUM
                      ? expr_real(planner->pool, scan->type, -0.0)
                      : empty_field(planner->pool, scan->combiner, scan->type, 0);
  whole.body = combined(scan, own, expr_select(is_first, nothing, expr_read(planner->pool, totals, 0, indices)));
  map_put(&planner->replaced, scan, add_tensor(planner, whole));
}

void split_long_scans(Planner *planner) {
  EACH(each, planner->graph->tensors) {
    Tensor *scan = *each;
    if (scan->kind != TENSOR_SCAN || !is_binary(scan) || scan->rank + 2 > MAX_RANK || planner->options->batch_invariant)
      continue;
    int stretch = stretch_for(planner, scan);
    if (stretch) split_scan(planner, scan, stretch);
  }
}
