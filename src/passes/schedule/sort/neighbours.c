// Fuses a sort with the outputs that follow it.
//
//   values, order = sort(x);  y = exp(values) * w[order]
//
// Each element of `y` needs one result of the sort, so the thread that has that result stores it.
//
//   rows = x[argsort(experts) // 4]
//
// Here each result names a whole row, and each row is wanted four times. The sort gives the inverse permutation
// instead, and a region reads `x` once, in order, and stores each row in its four places.
#include "passes/graph_rewrite.h"
#include "passes/index_formulas.h"
#include "passes/schedule/sort/scatters.h"
#include "passes/schedule/sort/sort.h"

enum { NARROWEST_MOVED_ROW = 32 };

// A sink that reads one result of a sort for each of its elements.
typedef struct {
  Sink *sink;
  Sort *sort;
  Expr *value;      // written in full
  ExprList reads;   // in that
  Expr *results[2]; // those of the sort's fields
  Expr *place;      // the last index of these
  unsigned axes;    // of the sink, that their indices are
} Follower;

static bool is_axis(const Expr *e) { return e->op == OP_VAR && e->var->kind == VAR_AXIS; }

// Each index must be an axis of its own that covers the dimension. The last may cover less, or be fixed.
static bool match_axes(Planner *planner, Follower *follower, const Expr *read) {
  const Tensor *tensor = read->tensor;
  follower->place = read->args[tensor->rank - 1];
  for (int d = 0; d < tensor->rank; d++) {
    Expr *index = read->args[d], *extent = tensor->extents[d];
    bool is_last = d == tensor->rank - 1;
    if (index->on_host) {
      Expr *is_inside = is_within(planner->variant.facts, 1, &index, &extent);
      if (!is_known(planner, is_last ? is_inside : expr_and(is_inside, expr_with_int(OP_EQ, extent, 1)))) return false;
      continue;
    }
    if (!is_axis(index) || follower->axes >> index->var->dimension & 1) return false;
    follower->axes |= 1U << index->var->dimension;
    Expr *covered = follower->sink->domain[index->var->dimension];
    if (!is_known(planner, expr_binary(is_last ? OP_LE : OP_EQ, covered, extent))) return false;
  }
  return true;
}

// `latest` gives the last sort that a tensor needs. Nothing else that the sink reads may need this one or a later one.
static bool find_follower(Planner *planner, const Map *latest, Follower *follower) {
  Sink *sink = follower->sink;
  follower->value =
      written_in_full(planner, facts_within(planner->variant.facts, sink->rank, sink->domain), sink->value);
  if (!follower->value) return false;
  follower->reads = reads_in(follower->value);
  Expr *read = NULL;
  Tensor **own = NULL;
  EACH(each, follower->reads) {
    Tensor **needed = map_get(latest, (*each)->tensor);
    if ((*each)->tensor->kind != TENSOR_SORT || !needed || (own && needed <= own)) continue;
    read = *each;
    own = needed;
  }
  if (!read) return false;
  for (int field = 0; field < 2; field++)
    follower->results[field] = expr_read(planner->pool, read->tensor, field, read->args);
  EACH(each, follower->reads) {
    Tensor **needed = map_get(latest, (*each)->tensor);
    bool is_result = *each == follower->results[0] || *each == follower->results[1];
    if (!is_result && needed && needed >= own) return false;
  }
  follower->sort = sort_of(planner, read->tensor);
  return follower->sort->row && match_axes(planner, follower, read);
}

// The elements that the sink has for each result.
static Expr *elements_per_result(Planner *planner, const Follower *follower) {
  Expr *elements = number(planner, 1);
  for (int axis = 0; axis < follower->sink->rank; axis++)
    if (!(follower->axes >> axis & 1)) elements = expr_mul(elements, follower->sink->domain[axis]);
  return on_sizes(planner, elements);
}

static void store_from_sort(Planner *planner, const Follower *follower) {
  Sort *sort = follower->sort;
  const Sink *sink = follower->sink;
  Expr *place = follower->place, *fastest = fastest_index(planner, sink->rank, sink->target, sink->domain);
  if (is_axis(place) && fastest != place && !sort->selects) {
    if (!holds_several_rows(planner, sort)) return;
    sort->stores_across = true;
  }
  Map variables = {.arena = planner->arena}, results = variables;
  for (int axis = 0; axis < sink->rank; axis++) map_put(&variables, expr_axis(planner->pool, axis), number(planner, 0));
  for (int d = 0; d < sort->tensor->rank; d++) {
    Expr *index = follower->results[0]->args[d];
    if (is_axis(index)) map_put(&variables, index, index == place ? sort->place : sort->coordinates[d]);
  }
  map_put(&variables, follower->results[0], sort->value);
  map_put(&variables, follower->results[1], expr_convert(sort->position, TYPE_I64));
  Expr *value = expr_substitute(follower->value, &variables), *target[MAX_AXES];
  ExprList reads = reads_in(value);
  EACH(read, reads) {
    Expr *result = as_row_reduction(planner, sort, *read);
    if (result) map_put(&results, *read, result);
  }
  for (int d = 0; d < sink->buffer->rank; d++) target[d] = expr_substitute(sink->target[d], &variables);
  Expr *condition =
      is_axis(place) ? expr_less(sort->place, sink->domain[place->var->dimension]) : expr_equal(sort->place, place);
  add_sorted_store(planner, sort, sink->buffer, target, expr_substitute(value, &results), condition);
  remove_sink(planner, sink);
}

// Whether the positions pick long rows from a tensor that has fewer than the sink.
static bool gathers_rows_repeatedly(Planner *planner, const Follower *follower) {
  const Sink *sink = follower->sink;
  const Sort *sort = follower->sort;
  if (!is_axis(follower->place) || sort->count != sort->length || follower->axes >> (sink->rank - 1) & 1 ||
      on_sizes(planner, sink->domain[follower->place->var->dimension]) != sort->length ||
      expr_list_find(&follower->reads, follower->results[0]) >= 0 ||
      estimate(planner, sink->domain[sink->rank - 1]) < NARROWEST_MOVED_ROW)
    return false;
  double elements =
      estimated_elements(planner, sort->tensor) * estimate(planner, elements_per_result(planner, follower));
  EACH(read, follower->reads) {
    ExprList inner = reads_in(*read);
    if (expr_list_find(&inner, follower->results[1]) >= 0 && axes_in(*read) >> (sink->rank - 1) & 1 &&
        2 * estimated_elements(planner, (*read)->tensor) <= elements)
      return true;
  }
  return false;
}

static void walk_in_source_order(Planner *planner, const Follower *follower) {
  Sink *sink = follower->sink;
  Expr *place = expr_read(planner->pool, places_of(planner, follower->sort), 0, follower->results[1]->args);
  Map inverse = {.arena = planner->arena};
  map_put(&inverse, follower->results[1], expr_convert(follower->place, TYPE_I64));
  map_put(&inverse, follower->place, expr_convert(place, TYPE_INDEX));
  sink->value = with_index_formulas(expr_substitute(follower->value, &inverse), &(Map){.arena = planner->arena});
  for (int d = 0; d < sink->buffer->rank; d++) sink->target[d] = expr_substitute(sink->target[d], &inverse);
}

// Whether it alone fills a new output.
static bool fills_output(const Planner *planner, const Sink *sink) {
  if (sink->task || !sink->buffer || !sink->buffer->param || sink->buffer->overwrites || sink->condition) return false;
  EACH(other, planner->sinks) {
    if (*other != sink && (*other)->buffer == sink->buffer) return false;
  }
  for (int d = 0; d < sink->buffer->rank; d++)
    if (sink->rank != sink->buffer->rank || sink->target[d] != expr_axis(planner->pool, d)) return false;
  return true;
}

// For each tensor that needs a sort, where the last such is in the graph's list. A loop's state may need any.
static Map latest_sorts(Planner *planner) {
  const TensorList *tensors = &planner->graph->tensors;
  Map latest = {.arena = planner->arena};
  EACH(each, *tensors) {
    Tensor **last = (*each)->next ? tensors->items + tensors->count : (*each)->kind == TENSOR_SORT ? each : NULL;
    TensorList operands = operands_of_tensor(*each, &(Map){.arena = planner->arena});
    EACH(operand, operands) {
      Tensor **needed = map_get(&latest, *operand);
      if (needed && (!last || needed > last)) last = needed;
    }
    if (last) map_put(&latest, *each, last);
  }
  return latest;
}

static void fuse_after_sorts(Planner *planner) {
  Map latest = latest_sorts(planner);
  VEC(Sink *) outputs = {0};
  EACH(sink, planner->sinks) {
    if (fills_output(planner, *sink)) PUSH(planner->arena, &outputs, *sink);
  }
  EACH(sink, outputs) {
    Follower follower = {.sink = *sink};
    if (!find_follower(planner, &latest, &follower)) continue;
    if (expr_is(elements_per_result(planner, &follower), 1))
      store_from_sort(planner, &follower);
    else if (gathers_rows_repeatedly(planner, &follower))
      walk_in_source_order(planner, &follower);
  }
}

void plan_sorts(Planner *planner) {
  bool has_sorts = false, has_scatters = false;
  EACH(tensor, planner->graph->tensors) {
    has_sorts |= (*tensor)->kind == TENSOR_SORT;
    if ((*tensor)->kind == TENSOR_SORT) sort_of(planner, *tensor);
    if (!(*tensor)->update || !(*tensor)->update->collision) continue;
    has_scatters = true;
    sort_indices(planner, (*tensor)->update);
  }
  if (has_sorts) fuse_after_sorts(planner);
  if (!has_scatters) return;
  fuse_after_scatters(planner);
  share_passes_of_scatters(planner);
}
