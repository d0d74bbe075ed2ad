#include "passes/schedule/planner.h"

#include <math.h>
#include <string.h>

enum { TYPICAL_SIZE = 512, LESSER_WORK = 16 };

const Knob knobs[] = {
    {"threads", "threads per block, where any number would do", {64, 128, 256, 512}},
    {"repeat", "tiles that a thread holds at once", {1, 2, 3, 4, 6, 8, 16}},
    {"vector", "bytes per access, at most", {4, 8, 16}},
    {"reuse", "rows that a thread takes to share loads and costly values", {1, 2, 4, 8}},
    {"lanes", "threads side by side, in transposes and column reductions", {4, 8, 16, 32}},
    {"waves", "blocks per SM, which caps their registers", {1, 2, 3, 4, 5, 6, 8}},
    {"cluster", "blocks per cluster, at most", {1, 2, 4, 8, 16}},
    {"split", "1 keeps a reduction in one launch, 2 finishes it in a second", {1, 2}},
    {"stream", "2 reads a row again instead of keeping it in registers", {1, 2}},
    {"rank", "2 takes the layout that the cost model ranks second, and so on", {1, 2, 3, 4, 6, 10, 16, 32}},
    {"ahead", "4 KB pages per SM that clusters and second passes ask L2 for early; 1 for none", {1, 4, 8, 16, 32}},
    {"library", "products of several rows: 1 on our own kernels, 2 through cuBLASLt", {1, 2}},
    {"chain", "1 stores the results of a product that the next one could compute again", {1, 2}},
    {"wgmma", "1 keeps to mma.sync under --arch sm_90a", {1, 2}},
    {"tile_rows", "rows of a product that a block takes", {16, 32, 64, 128, 192, 256}},
    {"tile_columns", "columns of a product that a block takes", {8, 16, 32, 64, 96, 128, 192, 256}},
    {"tile_step", "depth of a product that a block takes at once", {16, 32, 64, 128, 256}},
    {"tile_warps", "warps that multiply in a block", {1, 2, 4, 8, 12, 16}},
    {"tile_teams", "2 has two warpgroups take a product's tiles in turn", {1, 2}},
    {"tile_slots", "steps of a product in shared memory, at most", {2, 3, 4, 8}},
    {"tile_parts", "parts that a product's depth is split into", {1, 2, 4, 8}},
    {"tile_items", "parts of walks for each SM, where a chain of products has few rows", {2, 4, 8, 16, 32}},
    {"pass", "2 marks what is loaded as the first to leave L2", {1, 2}},
    {"evict", "2 marks what is stored as the first to leave L2", {1, 2}},
    {"keep", "2 keeps a row's costly values across a reduction, instead of computing them again", {1, 2}},
    {"trade", "2 lets a warp exchange the vectors that it stores, to fill whole sectors", {1, 2}},
    {"overlap", "kernels that start before the last has ended: 1 none, 2 short ones, 3 all", {1, 2, 3}},
    {0},
};

int knob(const PassOptions *options, const char *name, int usual) {
  EACH(setting, options->settings) {
    if (!strcmp(setting->name, name)) usual = setting->value;
  }
  return usual;
}

Facts *facts_with_digits(Facts *facts, const DigitList *digits) {
  facts = facts_copy(facts);
  EACH(digit, *digits) {
    Expr *variable = (*digit)->variable, *extent = walked_extent(*digit);
    facts_assume(facts, expr_at_most(expr_index(variable->pool, 1), extent));
    facts_assume(facts, expr_at_most(expr_index(variable->pool, 0), variable));
    facts_assume(facts, expr_less(variable, extent));
  }
  return facts;
}

Planner planner_for(const Planner *shared, const Graph *graph) {
  Planner planner = *shared;
  planner.graph = graph;
  planner.tensors = (TensorList){0};
  EACH(tensor, graph->tensors) PUSH(planner.arena, &planner.tensors, *tensor);
  planner.largest_input = NULL;
  Map *maps[] = {&planner.stored, &planner.reasons, &planner.replaced,  &planner.mergers,       &planner.over_parts,
                 &planner.links,  &planner.packed,  &planner.shortened, &planner.writer_tables, &planner.sorts,
                 &planner.costs,  &planner.fan_ins, &planner.chains,    &planner.digit_use,     &planner.layers};
  for (int i = 0; i < COUNT_OF(maps); i++) *maps[i] = (Map){.arena = planner.arena};
  return planner;
}

Expr *on_sizes(Planner *planner, Expr *e) { return expr_is_const(e) ? e : simplify_expr(planner->variant.facts, e); }
Expr *number(const Planner *planner, int64_t value) { return expr_index(planner->pool, value); }
bool is_known(Planner *planner, Expr *condition) { return expr_is(on_sizes(planner, condition), true); }

static void add_to_guard(Planner *planner, Expr *condition) {
  PUSH(planner->arena, &planner->variant.guard, condition);
  planner->variant.facts = facts_copy(planner->variant.facts);
  facts_assume(planner->variant.facts, condition);
}

// Finds more than `on_sizes` does, as when each side of an earlier `or` rules out one side of this `and`.
// A guard is tested once for all the steps of a loop, so it cannot mention their counter.
static bool can_hold(Planner *planner, Expr *condition) {
  if (planner->graph->loops.count && innermost_counter(condition)) return false;
  Facts *after = facts_copy(planner->variant.facts);
  facts_assume(after, condition);
  return !facts_are_contradictory(after);
}

bool assume(Planner *planner, Expr *condition) {
  condition = on_sizes(planner, condition);
  if (expr_is_const(condition)) return condition->integer;
  if (planner->mode == MODE_GENERAL || !can_hold(planner, condition)) return false;
  add_to_guard(planner, condition);
  return true;
}

bool ask(Planner *planner, Expr *condition) {
  condition = on_sizes(planner, condition);
  if (expr_is_const(condition)) return condition->integer;
  if (expr_list_find(&planner->variant.guard, condition) >= 0) return true;
  Expr *opposite = on_sizes(planner, expr_unary(OP_NOT, condition));
  if (planner->mode == MODE_GENERAL || expr_list_find(&planner->variant.guard, opposite) >= 0) return false;
  if (!can_hold(planner, condition)) return false;
  if (!can_hold(planner, opposite)) return assume(planner, condition);
  if (planner->asked == planner->answers->count) {
    if (planner->asked >= planner->most_questions) return false;
    PUSH(planner->arena, planner->answers, true);
  }
  bool answer = planner->answers->items[planner->asked++];
  add_to_guard(planner, answer ? condition : opposite);
  return answer;
}

bool ask_if_unusual(Planner *planner, Expr *condition) {
  int asked = planner->asked;
  if (!ask(planner, condition)) return false;
  if (planner->asked > asked && !planner->has_own_guards) {
    planner->variant.is_unusual = true;
    planner->most_questions = planner->asked;
  }
  return true;
}

bool ask_class(Planner *planner, Expr *condition) {
  int asked = planner->asked, most = planner->most_questions;
  if (planner->has_room_for_classes) planner->most_questions = asked + 1;
  bool answer = ask(planner, condition);
  planner->most_questions = planner->asked > asked ? planner->asked : most;
  return answer;
}

bool next_answers(Answers *answers) {
  while (answers->count && !answers->items[answers->count - 1]) answers->count--;
  if (answers->count) answers->items[answers->count - 1] = false;
  return answers->count;
}

static double guess(Planner *planner, Expr *e, int depth) {
  if (expr_is_const(e)) return (double)e->integer;
  if (e->op == OP_VAR && e->var->kind == VAR_STRIDE) {
    double stride = 1;
    for (int d = e->var->dimension + 1; d < e->var->param->rank; d++)
      stride *= guess(planner, e->var->param->shape[d], depth);
    return stride;
  }
  bool is_arithmetic = e->op == OP_ADD || e->op == OP_MUL || e->op == OP_FLOOR_DIV;
  if (!is_arithmetic || !depth) {
    Interval range = facts_interval(planner->variant.facts, e);
    return fmax(fmin(TYPICAL_SIZE, (double)range.high), (double)range.low);
  }
  double value = guess(planner, e->args[0], depth - 1);
  for (int i = 1; i < e->count; i++) {
    double next = guess(planner, e->args[i], depth - 1);
    value = e->op == OP_ADD ? value + next : e->op == OP_MUL ? value * next : fmax(value / fmax(next, 1), 4);
  }
  return value;
}

double estimate(Planner *planner, Expr *e) {
  double value = fabs(guess(planner, on_sizes(planner, e), 4));
  return value == 0 && !expr_is_const(on_sizes(planner, e)) ? TYPICAL_SIZE : value;
}

Expr *volume(Planner *planner, const DigitList *digits, VarSet set) {
  Expr *product = number(planner, 1);
  EACH(digit, *digits) {
    if ((*digit)->bit & set) product = expr_mul(product, (*digit)->extent);
  }
  return on_sizes(planner, product);
}

Expr *outer_volume(Planner *planner, const Tensor *tensor) {
  Expr *elements = number(planner, 1);
  for (int d = 0; d < tensor->rank; d++) elements = expr_mul(elements, tensor->extents[d]);
  return elements;
}

Expr *inner_volume(Planner *planner, const Tensor *tensor) {
  Expr *elements = number(planner, 1);
  for (int d = 0; d < tensor->inner_rank; d++) elements = expr_mul(elements, tensor->extents[tensor->rank + d]);
  return on_sizes(planner, elements);
}

double estimated_elements(Planner *planner, const Tensor *tensor) {
  double elements = 1;
  for (int d = 0; d < tensor->rank; d++) elements *= estimate(planner, tensor->extents[d]);
  return elements;
}

// The set of the inputs of which each step of a loop reads one layer.
static Map stacked_inputs(Planner *planner) {
  Map stacked = {.arena = planner->arena}, seen = {.arena = planner->arena};
  ExprList parts = {0};
  EACH(tensor, planner->graph->tensors) collect_definition(*tensor, &seen, &parts);
  EACH(part, parts) {
    if ((*part)->op == OP_READ && (*part)->count && (*part)->args[0]->on_host && innermost_counter((*part)->args[0]))
      map_put(&stacked, (*part)->tensor, *part);
  }
  return stacked;
}

static double input_elements(Planner *planner, const Tensor *input, bool is_stacked) {
  return estimated_elements(planner, input) / (is_stacked ? fmax(1, estimate(planner, input->extents[0])) : 1);
}

static void find_largest_input(Planner *planner) {
  Map stacked = planner->graph->loops.count ? stacked_inputs(planner) : (Map){0};
  double most = 0;
  EACH(tensor, planner->graph->tensors) {
    bool is_stacked = map_get(&stacked, *tensor);
    double elements = (*tensor)->kind == TENSOR_INPUT ? input_elements(planner, *tensor, is_stacked) : 0;
    if (elements <= most) continue;
    most = elements;
    planner->largest_input = *tensor;
    planner->largest_is_stacked = is_stacked;
  }
}

double largest_input_elements(Planner *planner) {
  if (!planner->largest_input) find_largest_input(planner);
  return planner->largest_input ? input_elements(planner, planner->largest_input, planner->largest_is_stacked) : 0;
}

bool is_lesser_work(Planner *planner, const DigitList *digits) {
  double work = estimate(planner, volume(planner, digits, ~0ULL));
  return largest_input_elements(planner) > LESSER_WORK * work;
}

// Of each architecture's largest part. It fixes how sums are split, so it must not come from the device.
int sm_count(const Planner *planner) {
  switch (planner->options->arch) {
  case 80: return 108;
  case 86: return 84;
  case 89: return 128;
  case 90: return 132;
  case 120: return 170;
  default: return 148;
  }
}

int threads_per_sm(const Planner *planner) {
  int arch = planner->options->arch;
  return arch == 80 || (arch >= 90 && arch < 110) ? 2048 : 1536;
}

int largest_cluster(const Planner *planner) {
  int arch = planner->options->arch;
  bool has_stand_in = !planner->variant.is_stand_in && !planner->has_own_guards && !planner->counter;
  int largest = arch < 90 ? 1 : arch < 110 && has_stand_in ? 2 * PORTABLE_CLUSTER : PORTABLE_CLUSTER;
  int wanted = knob(planner->options, "cluster", largest);
  return wanted < largest ? wanted : largest;
}
