// Which items a block takes, where each lies, and which steps it walks.
//
// Blocks that stay take the items in rounds, dealt back and forth: with the longest first, that evens their work out.
// Items that run together should share their operands, which L2 then holds. So they come in sections, of a few tiles of
// rows with all their columns, or of a few batches with all their rows.
#include "passes/index/tiles/writer.h"

static Expr *ceiling(Expr *e, int64_t divisor) { return expr_ceil_div(e, expr_index(e->pool, divisor)); }

// The guard holds an extent to 32 bits where it can, and the limits that follow from it are then constants.
static Expr *most_positions(TileWriter *w, const TileAxis *axis) {
  int64_t most = facts_interval(w->builder->facts, axis->extent).high;
  if (!fits_32_bits(w->builder, axis->extent)) return expr_with_int(OP_ADD, axis->extent, 1);
  return literal(w->out, (most < GUARDED ? most : GUARDED) + 1);
}

static Expr *most_tiles(TileWriter *w, const TileAxis *axis) {
  enum { OVERHANG = 16 }; // a cluster's, or that of the steps that are filled ahead
  return on_host(w->builder, expr_with_int(OP_ADD, ceiling(most_positions(w, axis), axis->tile), OVERHANG));
}

static Type position_type(TileWriter *w, const TileAxis *axis) {
  return fits_32_bits(w->builder, axis->extent) ? TYPE_I32 : TYPE_I64;
}

static ExprList group_operands(TileWriter *w, Expr *tile) {
  const AxisGroups *groups = w->program->groups;
  Expr *operands[] = {literal(w->out, groups->axis->tile), pointer_to(w->builder, groups->ends, false), groups->count,
                      groups->axis->extent, tile};
  return (ExprList){arena_copy(w->arena, operands, sizeof operands), COUNT_OF(operands) - !tile, 0};
}

static Expr *index_in(TileWriter *w, const char *name, Expr *element, Expr *limit) {
  return bounded_index(w->out, name, expr_convert(element, TYPE_INDEX), limit);
}

// Takes the fastest digit off `rest`. With a count of 0 there are no items to take it from.
static Expr *take_digit(TileWriter *w, const char *name, Expr **rest, Expr *count, Expr *limit, bool is_last) {
  if (expr_is(on_host(w->builder, count), 1)) return literal(w->out, 0);
  count = expr_with_int(OP_MAX, count, 1);
  Expr *digit = bounded_index(w->out, name, is_last ? *rest : expr_mod(*rest, count), limit);
  *rest = is_last ? literal(w->out, 0) : bounded_index(w->out, "rest", expr_div(*rest, count), w->program->items);
  return digit;
}

// Gives the member, and leaves the other index in `rest`. `later` is how many sections follow.
static Expr *take_member(TileWriter *w, Expr **rest, Expr *members, Expr *others, Expr **later) {
  *later = literal(w->out, 0);
  Expr *section = on_host(w->builder, w->program->section), *items = w->program->items;
  if (section == on_host(w->builder, members)) return take_digit(w, "member", rest, members, members, false);
  Expr *span = expr_with_int(OP_MAX, expr_mul(section, others), 1);
  name_role(w->builder, section, "section_members");
  name_role(w->builder, on_host(w->builder, span), "section_items");
  Expr *first = bounded_index(w->out, "first_member", expr_mul(expr_div(*rest, span), section), members);
  *later = expr_sub(expr_div(expr_with_int(OP_SUB, members, 1), section), expr_div(*rest, span));
  Expr *within = bounded_index(w->out, "in_section", expr_mod(*rest, span), items);
  Expr *size = expr_with_int(
      OP_MAX,
      bounded_index(w->out, "members", expr_min(section, expr_sub(members, first)), expr_with_int(OP_ADD, members, 1)),
      1);
  *rest = bounded_index(w->out, "rest", expr_div(within, size), others);
  return bounded_index(w->out, "member", expr_add(first, expr_mod(within, size)), members);
}

static void place_batch(TileWriter *w, Expr *batch) {
  const CounterList *digits = &w->program->batch;
  for (int i = digits->count - 1; i >= 0; i--) {
    Counter digit = digits->items[i];
    map_put(&w->variables, digit.variable,
            take_digit(w, digit.variable->var->name, &batch, digit.extent, digit.extent, i == 0));
  }
}

static void place_group(TileWriter *w, Expr *tile) {
  const AxisGroups *groups = w->program->groups;
  Array *place = declare_registers(w->out, "place", ARRAY_VALUES, position_type(w, groups->axis), 3, 0);
  add_call(w->out, CALL_FIND_GROUP, whole(w->out, place), group_operands(w, tile));
  Expr *variables[] = {groups->variable, groups->axis->first, groups->axis->end};
  for (int i = 0; i < COUNT_OF(variables); i++) {
    Expr *limit = i ? most_positions(w, groups->axis) : expr_with_int(OP_ADD, groups->count, 1);
    map_put(&w->variables, variables[i],
            index_in(w, variables[i]->var->name, element_at(w->out, place, EXPRS(literal(w->out, i))), limit));
  }
}

static Expr *tiles_along(TileWriter *w, const TileAxis *axis, int together) {
  return axis->number ? on_host(w->builder, ceiling(axis->extent, (int64_t)axis->tile * together)) : literal(w->out, 1);
}

static Expr *batches_of(const TileWriter *w) {
  Expr *batches = literal(w->out, 1);
  EACH(batch, w->program->batch) batches = expr_mul(batches, batch->extent);
  return batches;
}

// `group_tiles` is NULL where there are no groups.
static void place_item(TileWriter *w, Expr *item, Expr *group_tiles) {
  const TileProgram *program = w->program;
  int cluster = w->shape->cluster;
  Expr *rows = tiles_along(w, program->rows, cluster), *columns = tiles_along(w, program->columns, 1),
       *batches = batches_of(w);
  Expr *parts = program->part.extent, *row, *column, *batch, *part, *later;
  if (program->runs_longest_first) {
    batch = take_member(w, &item, batches, expr_mul(expr_mul(rows, columns), parts), &later);
    column = take_digit(w, "column_tile", &item, columns, columns, false);
    part = take_digit(w, "part", &item, parts, parts, false);
    // Sections fall and rise in turn, since a jump in length would upset the rounds. The last one falls.
    Expr *runs_backwards = expr_with_int(OP_EQ, expr_with_int(OP_MOD, later, 2), !program->rows_run_backwards);
    row = expr_select(runs_backwards, expr_sub(expr_with_int(OP_SUB, rows, 1), item), item);
  } else {
    Expr *tiles = on_host(w->builder, expr_mul(rows, columns));
    bool is_all = !group_tiles && expr_is(on_host(w->builder, expr_mul(batches, parts)), 1);
    Expr *tile = take_digit(w, "tile", &item, tiles, tiles, is_all);
    if (group_tiles)
      place_group(w, take_digit(w, "group_tile", &item, group_tiles, program->items, expr_is(batches, 1)));
    batch = take_digit(w, "batch", &item, batches, batches, expr_is(parts, 1));
    part = take_digit(w, "part", &item, parts, parts, true);
    row = program->section ? take_member(w, &tile, rows, columns, &later)
                           : take_digit(w, "row_tile", &tile, rows, rows, expr_is(columns, 1));
    column = tile;
  }
  row = expr_add(scaled(row, cluster), expr_with_int(OP_MOD, w->builder->block, cluster));
  if (program->rows->number)
    map_put(&w->variables, program->rows->number, bounded_index(w->out, "row_tile", row, most_tiles(w, program->rows)));
  if (program->columns->number)
    map_put(&w->variables, program->columns->number,
            bounded_index(w->out, "column_tile", column, most_tiles(w, program->columns)));
  map_put(&w->variables, program->part.variable, part);
  place_batch(w, batch);
}

// Bounds a span over some rows: from the least low to the greatest high, or with `is_inner` the other way round.
static Span span_of_rows(TileWriter *w, Span span, bool is_inner) {
  const TileProgram *program = w->program;
  const TileAxis *rows = program->rows;
  Expr *limit = most_positions(w, program->walk);
  Map point = at_item(w);
  if (!mentions(span.low, rows->variable) && !mentions(span.high, rows->variable))
    return (Span){bounded_index(w->out, "low", lowered(w, span.low, &point), limit),
                  bounded_index(w->out, "high", lowered(w, span.high, &point), limit)};
  Type type = position_type(w, program->walk);
  Array *least = declare_registers(w->out, is_inner ? "whole_end" : "live_start", ARRAY_VALUES, type, 0, 0);
  Array *greatest = declare_registers(w->out, is_inner ? "whole_start" : "live_end", ARRAY_VALUES, type, 0, 0);
  add_assignment(w->out, whole(w->out, least), expr_convert(program->walk->extent, type));
  add_assignment(w->out, whole(w->out, greatest), expr_integer(w->pool, type, 0));
  // The inner span is that of a warp's own rows.
  Expr *turn, *sixteenth = expr_with_int(OP_MOD, w->lane, 16);
  Block *outer = open_unrolled(w->out, "i", is_inner ? w->shape->row_blocks : (rows->tile + WARP - 1) / WARP, &turn);
  Expr *own = expr_add(
      expr_sub(row_of(w, (Element){.m = turn, .h = literal(w->out, 0)}), expr_with_int(OP_FLOOR_DIV, w->lane, 4)),
      sixteenth);
  place_on_axis(w, &point, rows,
                is_inner ? own : expr_with_int(OP_MOD, expr_add(scaled(turn, WARP), w->lane), rows->tile));
  Expr *row = map_get(&point, rows->variable);
  if (rows->end)
    map_put(
        &point, rows->variable,
        bounded_index(w->out, "row", expr_min(row, expr_with_int(OP_SUB, rows->extent, 1)), most_positions(w, rows)));
  add_assignment(
      w->out, whole(w->out, least),
      expr_min(whole(w->out, least), expr_convert(lowered(w, is_inner ? span.high : span.low, &point), type)));
  add_assignment(
      w->out, whole(w->out, greatest),
      expr_max(whole(w->out, greatest), expr_convert(lowered(w, is_inner ? span.low : span.high, &point), type)));
  w->out->block = outer;
  add_call(w->out, CALL_SPAN_WARP, whole(w->out, least), EXPRS(whole(w->out, greatest)));
  Expr *low = index_in(w, "low", whole(w->out, is_inner ? greatest : least), limit);
  return (Span){low, index_in(w, "high", whole(w->out, is_inner ? least : greatest), limit)};
}

static void bound_steps(TileWriter *w) {
  const TileProgram *program = w->program;
  const TileAxis *walk = program->walk;
  Span live = span_of_rows(w, program->live, false);
  if (walk->end && walk->end != walk->extent) map_put(&w->variables, walk->end, live.high);
  Expr *first = expr_with_int(OP_FLOOR_DIV, live.low, walk->tile), *end = ceiling(live.high, walk->tile),
       *limit = most_tiles(w, walk);
  if (program->groups)
    end = expr_select(expr_less(map_get(&w->variables, program->groups->variable), program->groups->count), end,
                      literal(w->out, 0));
  if (!expr_is(program->part.extent, 1)) {
    Expr *steps = expr_with_int(OP_MAX, expr_sub(end, first), 0);
    Expr *each = bounded_index(w->out, "steps_in_part",
                               expr_ceil_div(steps, expr_with_int(OP_MAX, program->part.extent, 1)), limit);
    first = bounded_index(
        w->out, "first_step",
        expr_min(expr_add(first, expr_mul(map_get(&w->variables, program->part.variable), each)), end), limit);
    end = expr_min(end, expr_add(first, each));
  }
  w->first_step = bounded_index(w->out, "first_step", first, limit);
  w->end_step = bounded_index(w->out, "end_step", end, limit);
  w->most_steps = limit;
}

Expr *whole_steps(TileWriter *w) {
  const TileAxis *walk = w->program->walk;
  bool has_no_mask = expr_is(w->program->whole.low, 0) && w->program->whole.high == walk->extent;
  Expr *marks = w->program->step_marks, *is_marked = expr_bool(w->pool, true);
  if (marks) {
    Expr *mark = expr_rebuild(marks, 2, (Expr *[]){expr_add(marks->args[0], walk->number), marks->args[1]});
    is_marked = expr_with_int(OP_EQ, mark, STEP_WHOLE);
  }
  if (has_no_mask && !walk->end) return is_marked;
  Span span = span_of_rows(w, w->program->whole, true);
  Expr *fits = expr_and(expr_at_most(span.low, walk->first),
                        expr_at_most(expr_with_int(OP_ADD, walk->first, walk->tile), span.high));
  return simplify_expr(w->builder->facts, expr_and(fits, is_marked));
}

Block *open_items(TileWriter *w) {
  const TileProgram *program = w->program;
  KernelBuilder *builder = w->builder;
  int cluster = w->shape->cluster;
  Expr *items = program->items, *group_tiles = NULL, *item = expr_with_int(OP_FLOOR_DIV, builder->block, cluster);
  Expr *most_items = expr_with_int(OP_ADD, items, 1);
  if (program->groups) {
    Array *count =
        declare_registers(w->out, "tiles_of_groups", ARRAY_VALUES, position_type(w, program->groups->axis), 0, 0);
    add_call(w->out, CALL_COUNT_GROUP_TILES, whole(w->out, count), group_operands(w, NULL));
    group_tiles = index_in(w, "group_tiles", whole(w->out, count), most_items);
    Expr *others =
        expr_mul(expr_mul(tiles_along(w, program->rows, 1), tiles_along(w, program->columns, 1)), batches_of(w));
    items = bounded_index(w->out, "items", expr_mul(group_tiles, others), most_items);
  }
  Block *outer = w->out->block;
  Expr *teams = expr_with_int(OP_MAX, on_host(builder, expr_with_int(OP_FLOOR_DIV, builder->step->blocks, cluster)), 1),
       *round = literal(w->out, 0);
  if (program->is_persistent && on_host(builder, teams) != items) {
    Expr *place = bounded_index(w->out, "place", item, teams),
         *mirrored = expr_sub(expr_with_int(OP_SUB, teams, 1), place);
    name_role(builder, on_host(builder, teams), "resident_blocks");
    if (items->on_host) {
      name_role(builder, on_host(builder, expr_div(items, teams)), "full_rounds");
      name_role(builder, on_host(builder, expr_mod(items, teams)), "last_items");
    }
    Expr *full = bounded_index(w->out, "full_rounds", expr_div(items, teams), most_items);
    Expr *last = expr_select(expr_with_int(OP_EQ, expr_with_int(OP_MOD, full, 2), 0), place, mirrored);
    Expr *rounds =
        expr_add(full, expr_select(expr_less(last, expr_mod(items, teams)), literal(w->out, 1), literal(w->out, 0)));
    open_counted_loop(w->out, "round", literal(w->out, 0), bounded_index(w->out, "rounds", rounds, most_items),
                      most_items, &round);
    item = expr_add(expr_mul(round, teams),
                    expr_select(expr_with_int(OP_EQ, expr_with_int(OP_MOD, round, 2), 0), place, mirrored));
  } else if (program->groups) {
    open_branch(w->out, expr_less(item, items), "There are blocks for the most tiles that the groups could have.");
  }
  w->round = round;
  place_item(w, bounded_index(w->out, "item", item, program->items), group_tiles);
  bound_steps(w);
  return outer;
}
