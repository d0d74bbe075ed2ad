// Takes the program's scalar expressions at the coordinates that a thread holds.
#include "ir/tile_layout.h"
#include "passes/index/tasks.h"
#include "passes/index/tiles/writer.h"

Expr *multiplying_thread(const TileWriter *w) {
  return expr_add(scaled(expr_add(scaled(w->row_warp, w->shape->column_warps), w->column_warp), WARP), w->lane);
}

static Expr *in_fragments(const TileShape *shape, int axis, Expr *in_register, Expr *thread) {
  Holder holder = {.of = {[UNIT_REGISTER] = in_register, [UNIT_THREAD] = thread}};
  return layout_coordinate(layout_along(fragment_layout(thread->pool, shape, 2), axis), 0, holder);
}

Expr *row_of(const TileWriter *w, Element element) {
  return in_fragments(w->shape, AXIS_ROW, expr_add(scaled(element.m, 2), element.h), multiplying_thread(w));
}

Expr *first_column_of_warp(const TileWriter *w) {
  return in_fragments(w->shape, AXIS_COLUMN, NULL, scaled(w->column_warp, WARP));
}

static Expr *column_of(const TileWriter *w, const TileShape *shape, Element element) {
  return in_fragments(shape, AXIS_COLUMN, expr_add(scaled(element.n, 2), element.e), multiplying_thread(w));
}

Expr *fragment_element(const TileWriter *w, Array *array, Element element, int skipped) {
  Expr *place =
      expr_add(expr_add(scaled(element.n, 4), scaled(element.h, 2)), expr_with_int(OP_ADD, element.e, skipped / 2));
  return element_at(w->out, array, EXPRS(element.m, place));
}

Map at_item(const TileWriter *w) { return map_copy(&w->variables); }

void place_on_axis(const TileWriter *w, Map *point, const TileAxis *axis, Expr *local) {
  Map variables = at_item(w);
  map_put(point, axis->variable, expr_add(expr_substitute(axis->first, &variables), local));
}

static Map at_row(TileWriter *w, Element element) {
  Map point = at_item(w);
  place_on_axis(w, &point, w->program->rows, row_of(w, element));
  EACH(row, w->row_values) map_put(&point, row->value, element_at(w->out, row->array, EXPRS(element.m, element.h)));
  return point;
}

Map at_score(TileWriter *w, Element element) {
  TileShape scores = shape_of_scores(w->shape);
  Map point = at_row(w, element);
  place_on_axis(w, &point, w->program->walk, column_of(w, &scores, element));
  for (int i = 0; i < w->program->scores.count; i++)
    map_put(&point, w->program->scores.items[i].results[0], fragment_element(w, w->scores[i], element, 0));
  return point;
}

static Expr *state_value(const TileWriter *w, Array *states, Element element) {
  Expr *indices[] = {element.m, element.h};
  return expr_intern(w->pool,
                     (Expr){.op = OP_RESULT, .type = states->type, .node = &states->node, .count = 2, .args = indices});
}

Map at_sum(TileWriter *w, Element element) {
  const TileProgram *program = w->program;
  Map point = at_row(w, element);
  place_on_axis(w, &point, program->columns, column_of(w, w->shape, element));
  for (int i = 0; i < program->sums.count; i++)
    for (int k = 0; k < program->sums.items[i].count; k++)
      map_put(&point, program->sums.items[i].results[k],
              fragment_element(w, w->sums[i], element, k * program->columns->tile));
  if (w->totals) map_put(&point, program->total, fragment_element(w, w->totals, element, 0));
  if (w->peaks) map_put(&point, program->weighing.peak, state_value(w, w->peaks, element));
  for (int i = 0; i < program->states.count; i++)
    map_put(&point, program->states.items[i].result, state_value(w, w->states[i], element));
  return point;
}

Expr *is_before_end(TileWriter *w, const Map *point, const TileAxis *axis) {
  return axis->end ? lowered(w, expr_less(axis->variable, axis->end), point) : expr_bool(w->pool, true);
}

// A load was proved to be in range where its variables are, which those of a tile need not be.
static Expr *guard_of(const TileWriter *w, Expr *load) {
  const TileProgram *program = w->program;
  const TileAxis *axes[3 + MOST_TILE_PRODUCTS] = {program->rows, program->columns, program->walk};
  int count = 3;
  EACH(scores, program->scores) axes[count++] = scores->depth;
  Expr *guard = load->args[1];
  for (int i = 0; i < count; i++)
    if (axes[i]->end && mentions(load, axes[i]->variable))
      guard = expr_and(guard, expr_less(axes[i]->variable, axes[i]->extent));
  if (program->groups && mentions(load, program->groups->variable))
    guard = expr_and(guard, expr_less(program->groups->variable, program->groups->count));
  return guard;
}

Expr *tile_place(const TileWriter *w, const SharedTile *tile) {
  const Ring *ring = &w->program->rings[tile->ring];
  return expr_with_int(OP_ADD, scaled(w->slots[tile->ring], ring->slot_bytes), ring->at + tile->at);
}

Expr *place_in_tile(const TileWriter *w, const SharedTile *tile, Expr *line, Expr *byte) {
  return expr_add(tile_place(w, tile),
                  layout_number(shared_tile_layout(w->pool, tile), UNIT_MEMORY, (Expr *[]){byte, line}));
}

static Expr *staged_element(TileWriter *w, const Expr *staged, Expr **args) {
  const SharedTile *tile = w->program->tiles.items[args[0]->integer];
  Expr *which = simplify_expr(w->builder->facts, expr_with_int(OP_MOD, args[2], 2));
  bool is_pair = staged->field == CALL_STAGED_OF_PAIR && expr_is_const(which) && type_bytes(tile->storage) <= 4;
  Expr *byte = scaled(is_pair ? expr_sub(args[2], which) : args[2], type_bytes(tile->storage));
  Expr *operands[] = {place_in_tile(w, tile, args[1], simplify_expr(w->builder->facts, byte)), which};
  return expr_helper(is_pair ? CALL_STAGED_OF_PAIR : CALL_STAGED, staged->type, tile->storage, 1 + is_pair, operands);
}

static Expr *placed(TileWriter *w, Expr *e, Map *point) {
  Expr *result = map_get(point, e);
  if (result || !e->count || e->on_host) return result ? result : e;
  Expr **args = NEW_ARRAY(w->arena, Expr *, e->count);
  for (int i = 0; i < e->count; i++)
    args[i] = placed(w, e->op == OP_LOAD && i == 1 ? guard_of(w, e) : e->args[i], point);
  result = e->op == OP_HELPER && e->field != CALL_EX2 ? staged_element(w, e, args) : expr_rebuild(e, e->count, args);
  map_put(point, e, result);
  return result;
}

Expr *lowered(TileWriter *w, Expr *e, const Map *point) {
  Map done = map_copy(point);
  return with_fetches(w->builder, simplify_expr(w->builder->facts, placed(w, e, &done)), &(Map){.arena = w->arena});
}

static Map moved_along(const Map *point, const TileAxis *axis, int distance) {
  Map moved = map_copy(point);
  map_put(&moved, axis->variable, expr_with_int(OP_ADD, map_get(point, axis->variable), distance));
  return moved;
}

WideLoads declare_wide_loads(TileWriter *w, Expr *e, const Map *point, int count, int turns) {
  WideLoads loads = {0};
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    if ((*part)->op != OP_LOAD || load_width(*part) == 1 || count % load_width(*part) || map_get(point, *part))
      continue;
    const Buffer *buffer = buffer_of_load(*part);
    Array *vectors = declare_registers(w->out, arena_printf(w->arena, "%s_in", buffer->node.name), ARRAY_LOADED,
                                       buffer->storage, turns, 0);
    vectors->length = count;
    PUSH(w->arena, &loads, (HeldValue){*part, vectors});
  }
  return loads;
}

void issue_wide_loads(TileWriter *w, const WideLoads *loads, const Map *point, const TileAxis *axis, Expr *turn) {
  EACH(load, *loads) {
    for (int i = 0; i < load->array->length; i += load_width(load->value)) {
      Map start = moved_along(point, axis, i);
      Block *outer = open_branch(w->out, lowered(w, guard_of(w, load->value), &start), NULL);
      add_call(w->out, CALL_LOAD, turn ? element_at(w->out, load->array, EXPRS(turn)) : whole(w->out, load->array),
               EXPRS(literal(w->out, load_width(load->value)), literal(w->out, i),
                     pointer_to(w->builder, buffer_of_load(load->value), false),
                     lowered(w, load->value->args[0], &start)));
      w->out->block = outer;
    }
  }
}

Expr *lowered_in_run(TileWriter *w, Expr *e, const Map *point, const WideLoads *loads, Expr *turn, int place) {
  Map with_loads = map_copy(point);
  EACH(load, *loads)
  map_put(&with_loads, load->value,
          element_at(w->out, load->array, turn ? EXPRS(turn, literal(w->out, place)) : EXPRS(literal(w->out, place))));
  return lowered(w, e, &with_loads);
}

void lower_pair(TileWriter *w, Expr *e, const Map *points, const TileAxis *axis, Expr **values) {
  WideLoads loads = declare_wide_loads(w, e, points, 2, 0);
  issue_wide_loads(w, &loads, points, axis, NULL);
  for (int i = 0; i < 2; i++) values[i] = lowered_in_run(w, e, &points[i], &loads, NULL, i);
}

static bool is_same_along_row(TileWriter *w, Expr *e, bool may_change_with_repeat) {
  const TileProgram *program = w->program;
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    bool is_value = (*part)->op == OP_VAR && !(*part)->on_host && (*part)->type != TYPE_INDEX;
    if (is_value || *part == program->walk->variable || (*part == program->repeat.variable && !may_change_with_repeat))
      return false;
  }
  if (!mentions(e, program->columns->variable)) return true;
  // A scale for a block of columns may be the same all along a tile.
  Expr *local = bounded_index(w->out, "column", w->lane, literal(w->out, program->columns->tile));
  Map point = at_item(w);
  place_on_axis(w, &point, program->columns, local);
  return !program->columns->end && !mentions(lowered(w, e, &point), local);
}

void hoist_row_values(TileWriter *w, Expr *e, bool may_change_with_repeat) {
  if (!e || !has_op(e, OP_LOAD)) return;
  EACH(known, w->row_values) {
    if (known->value == e) return;
  }
  if (e->type == TYPE_INDEX || !is_same_along_row(w, e, may_change_with_repeat)) {
    for (int i = 0; i < e->count; i++) hoist_row_values(w, e->args[i], may_change_with_repeat);
    return;
  }
  const char *name = e->op == OP_LOAD ? arena_printf(w->arena, "%s_of_row", buffer_of_load(e)->node.name) : "of_row";
  Array *array = declare_registers(w->out, name, ARRAY_VALUES, e->type, w->shape->row_blocks, 2);
  Element element = {.n = literal(w->out, 0), .e = literal(w->out, 0)};
  Block *outer = open_unrolled(w->out, "m", w->shape->row_blocks, &element.m);
  open_unrolled(w->out, "h", 2, &element.h);
  Map point = at_row(w, element);
  place_on_axis(w, &point, w->program->columns, literal(w->out, 0));
  add_assignment(w->out, element_at(w->out, array, EXPRS(element.m, element.h)), lowered(w, e, &point));
  w->out->block = outer;
  PUSH(w->arena, &w->row_values, (HeldValue){e, array});
}
