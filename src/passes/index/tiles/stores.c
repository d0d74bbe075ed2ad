// What is computed from the sums once the walk has ended, and stored.
#include <math.h>

#include "ir/evaluate.h"
#include "ir/tile_layout.h"
#include "passes/index/convert.h"
#include "passes/index/tiles/writer.h"

static int columns_of_warp(const TileWriter *w) { return w->shape->columns / w->shape->column_warps; }

static Expr *is_inside(TileWriter *w, const Map *point) {
  return expr_and(is_before_end(w, point, w->program->rows), is_before_end(w, point, w->program->columns));
}

static void store_one(TileWriter *w, Buffer *buffer, Expr *offset, Expr *value, Expr *condition) {
  Block *outer = open_branch(w->out, condition, NULL);
  add_call(w->out, CALL_STORE_ONE, NULL, EXPRS(pointer_to(w->builder, buffer, true), offset, value));
  w->out->block = outer;
}

static Array *values_of_row(TileWriter *w, Expr *value, const char *name, Element element) {
  Array *values = declare_registers(w->out, name, ARRAY_VALUES, value->type, columns_of_warp(w) / 4, 0);
  Block *outer = open_unrolled(w->out, "n", columns_of_warp(w) / 8, &element.n);
  Map points[2];
  Expr *pair[2];
  for (int e = 0; e < 2; e++) {
    element.e = literal(w->out, e);
    points[e] = at_sum(w, element);
  }
  lower_pair(w, value, points, w->program->columns, pair);
  for (int e = 0; e < 2; e++)
    add_assignment(w->out, element_at(w->out, values, EXPRS(expr_with_int(OP_ADD, scaled(element.n, 2), e))), pair[e]);
  w->out->block = outer;
  return values;
}

typedef struct {
  TileWriter *w;
  const TileStore *store;
  Element element;
} StoredRow;

static Expr *offset_in_row(const ConvertedStore *converted, Expr *column, Expr **is_wanted) {
  const StoredRow *row = converted->context;
  Map point = at_sum(row->w, row->element);
  place_on_axis(row->w, &point, row->w->program->columns, column);
  *is_wanted = is_inside(row->w, &point);
  return lowered(row->w, row->store->offset, &point);
}

// A row's values are all computed first, so that their loads need not wait for the stores.
static void store_row(TileWriter *w, const TileStore *store, Array *values, Element element) {
  element.n = element.e = literal(w->out, 0);
  ConvertedStore converted = {.conversion = store_conversion(w->shape, store),
                              .values = whole(w->out, values),
                              .thread = multiplying_thread(w),
                              .pointer = pointer_to(w->builder, store->buffer, true),
                              .width = store->width,
                              .offset_at = offset_in_row,
                              .context = &(StoredRow){w, store, element}};
  store_converted(w->out, &converted);
}

static void store_of_row(TileWriter *w, const TileStore *store, Element element) {
  element.n = element.e = literal(w->out, 0);
  Map point = at_sum(w, element);
  Expr *is_first = expr_with_int(OP_EQ, map_get(&point, w->program->columns->variable), 0);
  store_one(w, store->buffer, lowered(w, store->offset, &point), lowered(w, store->value, &point),
            expr_and(is_first, is_before_end(w, &point, w->program->rows)));
}

static void store_rows(TileWriter *w) {
  const TileProgram *program = w->program;
  Element element = {0};
  Block *outer = open_unrolled(w->out, "m", w->shape->row_blocks, &element.m);
  open_unrolled(w->out, "h", 2, &element.h);
  EACH(store, program->stores) {
    if (store->is_per_row)
      store_of_row(w, store, element);
    else
      store_row(w, store,
                values_of_row(w, store->value, arena_printf(w->arena, "%s_out", store->buffer->node.name), element),
                element);
  }
  w->out->block = outer;
}

// Opens the loops over a thread's rows, or over its columns.
static Block *open_side(TileWriter *w, bool is_columns, Element *element) {
  Block *outer = is_columns ? open_unrolled(w->out, "n", columns_of_warp(w) / 8, &element->n)
                            : open_unrolled(w->out, "m", w->shape->row_blocks, &element->m);
  open_unrolled(w->out, is_columns ? "e" : "h", 2, is_columns ? &element->e : &element->h);
  return outer;
}

static Array *declare_state(TileWriter *w, Combiner combiner, Type type) {
  Array *state = declare_registers(w->out, combiner_name(combiner), ARRAY_STATES, type, 0, 0);
  state->combiner = combiner;
  return state;
}

static Expr *field_of(const TileWriter *w, Array *state, int field) {
  return expr_intern(w->pool, (Expr){.op = OP_RESULT, .type = state->type, .node = &state->node, .field = field});
}

static Expr *neutral_of(Pool *pool, Combiner combiner, Type type) {
  if (type_is_float(type))
    return expr_real(pool, type, combiner == COMBINE_SUM ? 0 : combiner == COMBINE_MIN ? INFINITY : -INFINITY);
  if (type == TYPE_BOOL) return expr_bool(pool, combiner == COMBINE_MIN);
  return expr_integer(pool, type,
                      combiner == COMBINE_SUM   ? 0
                      : combiner == COMBINE_MIN ? type_highest(type)
                                                : type_lowest(type));
}

// The lanes that share a row, or a column.
static const LayoutDigit *lanes_along(const TileWriter *w, bool is_columns) {
  return layout_digit(fragment_layout(w->pool, w->shape, 2), is_columns ? AXIS_COLUMN : AXIS_ROW, UNIT_THREAD);
}

// Gives the state, which all lanes of the row or the column then have.
static Array *reduce_terms(TileWriter *w, const TilePartial *partial, Element element, Array *state, Expr *term) {
  bool along_columns = partial->along == w->program->columns;
  Block *outer = open_side(w, along_columns, &element);
  Map point = at_sum(w, element);
  Expr *counts = is_before_end(w, &point, partial->along);
  add_call(w->out, CALL_ADD, whole(w->out, state),
           EXPRS(expr_select(counts, lowered(w, term, &point), neutral_of(w->pool, state->combiner, state->type))));
  w->out->block = outer;
  const LayoutDigit *lanes = lanes_along(w, along_columns);
  add_call(w->out, CALL_MERGE_LANES, whole(w->out, state), EXPRS(lanes->unit_stride, lanes->size));
  return state;
}

// Two plain reductions take fewer instructions than one that keeps a pair in step.
static void reduce_partial(TileWriter *w, const TilePartial *partial, Element element, Expr **fields) {
  Combiner combiner = partial->combiner;
  Combiner first = combiner == COMBINE_ARGMIN ? COMBINE_MIN : state_fields(combiner) > 1 ? COMBINE_MAX : combiner;
  Expr *term = partial->term;
  fields[0] = field_of(w, reduce_terms(w, partial, element, declare_state(w, first, term->type), term), 0);
  if (combiner == COMBINE_SOFTMAX) {
    Array *state = declare_state(w, combiner, term->type);
    add_call(w->out, CALL_RAISE, whole(w->out, state), EXPRS(fields[0]));
    fields[1] = field_of(w, reduce_terms(w, partial, element, state, term), 1);
  } else if (finds_position(combiner)) {
    Expr *positions = expr_mul(w->program->rows->extent, w->program->columns->extent);
    bool is_one_side = !mentions(partial->position, w->program->rows->variable) ||
                       !mentions(partial->position, w->program->columns->variable);
    Type type = fits_32_bits(w->builder, is_one_side ? partial->along->extent : positions) ? TYPE_I32 : TYPE_I64;
    Expr *is_best = expr_equal(term, fields[0]);
    if (type_is_float(term->type)) is_best = expr_or(is_best, expr_unary(OP_IS_NAN, term));
    Expr *position =
        expr_select(is_best, expr_convert(partial->position, type), neutral_of(w->pool, COMBINE_MIN, type));
    fields[1] = expr_convert(
        field_of(w, reduce_terms(w, partial, element, declare_state(w, COMBINE_MIN, type), position), 0), TYPE_I64);
  }
}

static void store_partial(TileWriter *w, const TilePartial *partial) {
  bool along_columns = partial->along == w->program->columns;
  Expr *zero = literal(w->out, 0), *fields[MAX_FIELDS];
  Element element = {zero, zero, zero, zero};
  Block *outer = open_side(w, !along_columns, &element);
  reduce_partial(w, partial, element, fields);

  Map point = at_sum(w, element);
  Expr *tile = partial->along->number ? map_get(&point, partial->along->number) : zero;
  map_put(&point, partial->part,
          along_columns ? expr_add(scaled(tile, w->shape->column_warps), w->column_warp)
                        : expr_add(scaled(tile, w->shape->row_warps), w->row_warp));
  const LayoutDigit *lanes = lanes_along(w, along_columns);
  Expr *is_first = expr_with_int(OP_EQ, expr_mod(expr_div(w->lane, lanes->unit_stride), lanes->size), 0);
  // The last block of a cluster may lie past the rows.
  Expr *has_tile = expr_less(scaled(tile, partial->along->tile), partial->along->extent);
  open_branch(w->out,
              expr_and(expr_and(is_first, has_tile),
                       is_before_end(w, &point, along_columns ? w->program->rows : w->program->columns)),
              NULL);
  for (int field = 0; field < state_fields(partial->combiner); field++)
    add_call(w->out, CALL_STORE_ONE, NULL,
             EXPRS(pointer_to(w->builder, partial->states[field], true), lowered(w, partial->offset, &point),
                   fields[field]));
  w->out->block = outer;
}

static void prefetch_rows(TileWriter *w, Expr *load) {
  const Buffer *buffer = buffer_of_load(load);
  int line = PANEL_BYTES / type_bytes(buffer->storage);
  Element element = {.n = literal(w->out, 0), .e = literal(w->out, 0)};
  Expr *i;
  Block *outer = open_side(w, false, &element);
  open_unrolled(w->out, "i", (columns_of_warp(w) + 4 * line - 1) / (4 * line), &i);
  Map point = at_sum(w, element);
  Expr *column = scaled(expr_add(scaled(i, 4), expr_with_int(OP_MOD, w->lane, 4)), line);
  place_on_axis(w, &point, w->program->columns, expr_add(first_column_of_warp(w), column));
  Expr *fetch = lowered(w, load, &point);
  open_branch(w->out, expr_and(expr_with_int(OP_LT, column, columns_of_warp(w)), fetch->args[2]), NULL);
  add_call(w->out, CALL_PREFETCH, NULL, EXPRS(fetch->args[0], fetch->args[1]));
  w->out->block = outer;
}

void prefetch_for_results(TileWriter *w) {
  ExprList values = {0};
  EACH(store, w->program->stores) PUSH(w->arena, &values, store->value);
  EACH(partial, w->program->partials) PUSH(w->arena, &values, partial->term);
  ExprList parts = expr_parts_of(&values);
  EACH(part, parts) {
    if ((*part)->op == OP_LOAD && load_width(*part) > 1 && mentions(*part, w->program->rows->variable))
      prefetch_rows(w, *part);
  }
}

void store_results(TileWriter *w) {
  finish_terms(w);
  store_rows(w);
  EACH(partial, w->program->partials) store_partial(w, partial);
}
