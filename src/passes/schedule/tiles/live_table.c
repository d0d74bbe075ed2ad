#include "passes/schedule/tiles/live_table.h"

#include "passes/schedule/tiles/tables.h"

typedef struct {
  Planner *planner;
  const TileAxis *axes[2]; // the rows and the walk
  CounterList counters;    // the table's dimensions, which end with the tiles of those two
  Location location;
  bool tells;
} Table;

// Over a tile. Of a condition, whether it must hold and whether it may.
typedef struct {
  Expr *least, *greatest;
} Range;

static int sides_of(const Table *t, Expr *e) {
  return mentions(e, t->axes[0]->variable) + 2 * mentions(e, t->axes[1]->variable);
}

static Counter tiles_of_axis(const Table *t, int side) { return t->counters.items[t->counters.count - 2 + side]; }

static const char *const REASON = "the steps that a mask empties are found first";

// `e` at the places in a tile that can differ along an axis. Where only blocks of them can, that is one for each block.
static Expr *over_places(const Table *t, Expr *e, int side, CounterList *inner) {
  Planner *planner = t->planner;
  const TileAxis *axis = t->axes[side];
  Expr *place = index_variable(planner, ROLE_PLACE, side), *rest = index_variable(planner, ROLE_LOCAL, 0);
  for (int block = axis->tile & -axis->tile;; block /= 2) {
    Counter places = {place, number(planner, axis->tile / block)};
    Facts *facts = facts_with(facts_with(planner->variant.facts, tiles_of_axis(t, side)), places);
    Expr *first = expr_add(expr_with_int(OP_MUL, tiles_of_axis(t, side).variable, axis->tile),
                           expr_with_int(OP_MUL, place, block));
    Expr *within = with_value(facts_with(facts, (Counter){rest, number(planner, block)}), e, axis->variable,
                              expr_add(first, rest));
    if (mentions(within, rest)) continue;
    if (mentions(within, place)) PUSH(planner->arena, inner, places);
    return within;
  }
}

static Range measured(Table *t, Expr *e) {
  CounterList inner = {0};
  bool is_index = e->type == TYPE_INDEX;
  e = over_places(t, over_places(t, e, 0, &inner), 1, &inner);
  t->tells = true;
  if (!inner.count) return (Range){e, e};
  Expr *body = is_index ? expr_convert(e, TYPE_I64) : e, *ends[2];
  CounterList outer = counters_in(t->planner, &t->counters, body);
  for (int i = 0; i < 2; i++) {
    Tensor end = {.node.name = i ? "greatest" : "least",
                  .kind = TENSOR_REDUCE,
                  .location = t->location,
                  .body = body,
                  .combiner = i ? COMBINE_MAX : COMBINE_MIN};
    ends[i] = tabulated(t->planner, end, &outer, &inner, REASON);
    if (is_index) ends[i] = expr_convert(ends[i], TYPE_INDEX);
  }
  return (Range){ends[0], ends[1]};
}

static Range range_of(Table *t, Expr *e);

// The terms that follow one side alone are measured together.
static Range range_of_sum(Table *t, Expr *sum) {
  Expr *zero = number(t->planner, 0), *by_sides[3] = {zero, zero, zero};
  Range range = {zero, zero};
  for (int i = 0; i < sum->count + COUNT_OF(by_sides); i++) {
    int sides = i < sum->count ? sides_of(t, sum->args[i]) : 3;
    if (sides < 3) {
      by_sides[sides] = expr_add(by_sides[sides], sum->args[i]);
      continue;
    }
    Range term = range_of(t, i < sum->count ? sum->args[i] : on_sizes(t->planner, by_sides[i - sum->count]));
    if (!term.least) return term;
    range = (Range){expr_add(range.least, term.least), expr_add(range.greatest, term.greatest)};
  }
  return range;
}

static Range range_of_comparison(Table *t, Expr *e) {
  Range a = range_of(t, e->args[0]), b = a.least ? range_of(t, e->args[1]) : a;
  if (!b.least) return b;
  if (e->op <= OP_LE) return (Range){expr_binary(e->op, a.greatest, b.least), expr_binary(e->op, a.least, b.greatest)};
  Range equal = {expr_and(expr_at_most(a.greatest, b.least), expr_at_most(b.greatest, a.least)),
                 expr_and(expr_at_most(a.least, b.greatest), expr_at_most(b.least, a.greatest))};
  return e->op == OP_EQ ? equal : (Range){expr_unary(OP_NOT, equal.greatest), expr_unary(OP_NOT, equal.least)};
}

// Of an expression that mentions both sides; NULLs where its form does not tell.
static Range range_of_mixed(Table *t, Expr *e) {
  Range none = {NULL, NULL};
  bool is_index = e->type == TYPE_INDEX;
  if (e->op >= OP_LT && e->op <= OP_NE) return type_is_float(e->args[0]->type) ? none : range_of_comparison(t, e);
  if (e->op == OP_ADD && is_index) return range_of_sum(t, e);
  bool is_scaled = is_index && e->op == OP_MUL && e->count == 2 && expr_is_const(e->args[0]);
  bool rises = e->op == OP_AND || e->op == OP_OR || (is_index && (e->op == OP_MIN || e->op == OP_MAX));
  if (!is_scaled && !rises && e->op != OP_NOT) return none;
  Expr **ends[] = {NEW_ARRAY(t->planner->arena, Expr *, e->count), NEW_ARRAY(t->planner->arena, Expr *, e->count)};
  for (int i = 0; i < e->count; i++) {
    Range operand = range_of(t, e->args[i]);
    if (!operand.least) return none;
    ends[0][i] = operand.least;
    ends[1][i] = operand.greatest;
  }
  bool falls = e->op == OP_NOT || (is_scaled && e->args[0]->integer < 0);
  return (Range){expr_rebuild(e, e->count, ends[falls]), expr_rebuild(e, e->count, ends[!falls])};
}

static Range range_of(Table *t, Expr *e) {
  Range unknown =
      e->type == TYPE_BOOL ? (Range){expr_bool(e->pool, false), expr_bool(e->pool, true)} : (Range){NULL, NULL};
  if (has_scores(e) && e->op != OP_AND && e->op != OP_OR) return unknown;
  int sides = has_scores(e) ? 3 : sides_of(t, e);
  if (!sides) return (Range){e, e};
  for (int side = 0; side < 2; side++) {
    const TileAxis *axis = t->axes[side];
    Expr *first = expr_with_int(OP_MUL, tiles_of_axis(t, side).variable, axis->tile);
    if (e == axis->variable) return (Range){first, expr_with_int(OP_ADD, first, axis->tile - 1)};
  }
  if (sides < 3) return measured(t, e);
  Range range = range_of_mixed(t, e);
  return range.least ? range : e->type == TYPE_BOOL && has_op(e, OP_READ) ? measured(t, e) : unknown;
}

Expr *add_live_table(Planner *planner, const TileProgram *program, Expr *condition, Location location) {
  Table t = {planner, {program->rows, program->walk}, .location = location};
  EACH(batch, program->batch) PUSH(planner->arena, &t.counters, *batch);
  PUSH(planner->arena, &t.counters, program->repeat);
  for (int side = 0; side < 2; side++) {
    Expr *tiles = on_sizes(planner, expr_ceil_div(t.axes[side]->extent, number(planner, t.axes[side]->tile)));
    PUSH(planner->arena, &t.counters, (Counter){t.axes[side]->number, tiles});
  }
  Range range = range_of(&t, condition);
  if (!t.tells) return NULL;
  Expr *marks[] = {expr_integer(planner->pool, TYPE_I32, STEP_EMPTY),
                   expr_integer(planner->pool, TYPE_I32, STEP_MASKED),
                   expr_integer(planner->pool, TYPE_I32, STEP_WHOLE)};
  Expr *mark =
      expr_convert(expr_select(range.least, marks[2], expr_select(range.greatest, marks[1], marks[0])), TYPE_U8);
  CounterList outer = counters_in(planner, &t.counters, mark);
  if (!mentions(mark, program->walk->number)) PUSH(planner->arena, &outer, tiles_of_axis(&t, 1));
  Tensor table = {.node.name = "live_steps", .kind = TENSOR_MAP, .location = location, .body = mark};
  Expr *read = tabulated(planner, table, &outer, &(CounterList){0}, REASON);
  return replaced_in(read, program->walk->number, number(planner, 0));
}
