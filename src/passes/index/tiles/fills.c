// Fills tiles in shared memory: by the copy engine, by chunks of 16 bytes in the background, or element by element.
#include "passes/index/tiles/writer.h"

static Expr *tensor_map_of(TileWriter *w, const SharedTile *tile, int lines) {
  KernelBuilder *builder = w->builder;
  const Buffer *buffer = buffer_of_load(tile->value);
  int size = type_bytes(tile->storage);
  // The third dimension has the least stride that there is, so that any batch of matrices is one coordinate.
  Expr *origins =
      expr_is(tile->origin, 0)
          ? literal(w->out, 1)
          : expr_with_int(OP_FLOOR_DIV, expr_with_int(OP_ADD, scaled(buffer->elements, size), VECTOR_BYTES - 1),
                          VECTOR_BYTES);
  TensorMap map = {size,
                   lines,
                   {on_host(builder, tile->run->extent), on_host(builder, tile->line_count), on_host(builder, origins)},
                   {on_host(builder, scaled(tile->line_stride, size)), literal(w->out, VECTOR_BYTES)}};
  PUSH(w->arena, &builder->step->maps, map);
  Var name = {.kind = VAR_LOCAL, .name = arena_printf(w->arena, "%s_map", buffer->node.name), .dimension = -1};
  KernelParam param = {.variable = expr_variable(w->pool, TYPE_INDEX, name), .is_tensor_map = true};
  PUSH(w->arena, &builder->kernel->params, param);
  PUSH(w->arena, &builder->step->arguments, address_of(builder, buffer));
  return param.variable;
}

// Whether no other block reads it: it then had better not push the results of this launch out of L2.
static bool is_streamed(const TileProgram *program, const SharedTile *tile) {
  bool has_rows =
           tile->lines == program->rows || tile->run == program->rows || (tile->is_staged && !program->scores.count),
       has_columns = tile->lines == program->columns || tile->run == program->columns;
  bool is_shared =
      (program->rows->number && !has_rows) || (program->columns->number && (!has_columns || program->scores.count));
  EACH(batch, program->batch) is_shared |= !mentions(tile->value, batch->variable);
  return tile->ring != RING_RESIDENT && !program->groups && !is_shared;
}

static void copy_boxes(TileWriter *w, const SharedTile *tile, Expr *barrier) {
  int receivers = tile->is_multicast ? w->shape->cluster : 1, lines = tile->lines->tile / receivers,
      size = type_bytes(tile->storage);
  Expr *map = tensor_map_of(w, tile, lines), *panel,
       *line = scaled(expr_with_int(OP_MOD, w->builder->block, receivers), lines);
  Block *outer = open_unrolled(w->out, "panel", tile->bytes / PANEL_BYTES / tile->lines->tile, &panel);
  Map point = at_item(w);
  place_on_axis(w, &point, tile->run, scaled(panel, PANEL_BYTES / size));
  place_on_axis(w, &point, tile->lines, line);
  Expr *at = expr_add(tile_place(w, tile), scaled(expr_add(scaled(panel, tile->lines->tile), line), PANEL_BYTES));
  add_call(w->out, CALL_COPY_BOX, NULL,
           EXPRS(literal(w->out, receivers), at, map, map_get(&point, tile->run->variable),
                 map_get(&point, tile->lines->variable),
                 lowered(w, expr_with_int(OP_FLOOR_DIV, tile->origin, VECTOR_BYTES / size), &point), barrier,
                 expr_bool(w->pool, is_streamed(w->program, tile))));
  w->out->block = outer;
}

static void copy_chunk(TileWriter *w, const SharedTile *tile, const Map *point, Expr *at) {
  Expr *condition, *load = under_zero_masks(tile->value, &condition), *fetch = lowered(w, load, point);
  Expr *is_inside = expr_and(is_before_end(w, point, tile->lines), is_before_end(w, point, tile->run));
  add_call(w->out, is_streamed(w->program, tile) ? CALL_STREAM_CHUNK : CALL_COPY_CHUNK, NULL,
           EXPRS(at, fetch->args[0], fetch->args[1],
                 expr_and(expr_and(is_inside, fetch->args[2]), lowered(w, condition, point))));
}

// How threads share a tile's chunks out: neighbours take neighbouring chunks of a line.
typedef struct {
  const SharedTile *tile;
  Expr *thread;
  int width, chunks; // elements in a chunk, and chunks in a line
  int across, down;  // threads
  int turns_across, turns;
} Sharing;

// Gives the point at which the chunk of this turn starts, and its place, inside a branch if it may have none.
static Map open_chunk(TileWriter *w, const Sharing *s, Expr *turn, Expr **first, Expr **at) {
  Expr *line = expr_add(scaled(expr_with_int(OP_FLOOR_DIV, turn, s->turns_across), s->down),
                        expr_with_int(OP_FLOOR_DIV, s->thread, s->across));
  Expr *chunk = expr_add(scaled(expr_with_int(OP_MOD, turn, s->turns_across), s->across),
                         expr_with_int(OP_MOD, s->thread, s->across));
  open_branch(w->out,
              expr_and(expr_with_int(OP_LT, line, s->tile->lines->tile), expr_with_int(OP_LT, chunk, s->chunks)),
              "The tile ends before the threads do.");
  Map point = at_item(w);
  place_on_axis(w, &point, s->tile->lines, line);
  place_on_axis(w, &point, s->tile->run, *first = scaled(chunk, s->width));
  *at = place_in_tile(w, s->tile, line, scaled(chunk, VECTOR_BYTES));
  return point;
}

// NULL, or the condition outside which they are all 0. Testing it once they are packed takes fewer instructions.
static Expr *common_mask(Expr *const *values, int count) {
  Expr *mask = NULL;
  for (int i = 0; i < count; i++) {
    const Expr *e = values[i];
    if (e->op != OP_SELECT || (mask && e->args[0] != mask) || !expr_is_const(e->args[2]) || e->args[2]->integer)
      return NULL;
    mask = e->args[0];
  }
  return mask;
}

static void compute_chunk(TileWriter *w, const Sharing *s, Expr *turn, const WideLoads *loads, Expr *held) {
  const SharedTile *tile = s->tile;
  Type type = type_computed_as(tile->storage);
  Expr *first, *at;
  Map point = open_chunk(w, s, turn, &first, &at);
  Array *chunk = declare_registers(w->out, "chunk", ARRAY_VALUES, type, s->width, 0);
  Expr *values[VECTOR_BYTES], *wanted = expr_bool(w->pool, true);
  for (int i = 0; i < s->width; i++) {
    place_on_axis(w, &point, tile->run, expr_with_int(OP_ADD, first, i));
    Expr *value = lowered_in_run(w, tile->value, &point, loads, held, i);
    Expr *is_inside = simplify_expr(
        w->builder->facts, expr_and(is_before_end(w, &point, tile->lines), is_before_end(w, &point, tile->run)));
    bool is_zero_outside = value->op == OP_FETCH && value->args[2] == is_inside;
    values[i] = is_zero_outside ? value : expr_select(is_inside, value, expr_convert(literal(w->out, 0), type));
  }
  for (Expr *mask; (mask = common_mask(values, s->width));) {
    wanted = expr_and(wanted, mask);
    for (int i = 0; i < s->width; i++) values[i] = values[i]->args[1];
  }
  for (int i = 0; i < s->width; i++)
    add_assignment(w->out, element_at(w->out, chunk, EXPRS(literal(w->out, i))), values[i]);
  add_call(w->out, CALL_STORE_CHUNK, whole(w->out, chunk), EXPRS(at, wanted))->storage = tile->storage;
}

// Threads wait for what they load, so the next step's lines had better be in L2 by then.
static void prefetch_next_step(TileWriter *w, const SharedTile *tile, Expr *thread, int threads) {
  Expr *step = w->program->walk->number, *next = expr_with_int(OP_ADD, map_get(&w->variables, step), 1);
  Map variables = w->variables;
  w->variables = at_item(w);
  map_put(&w->variables, step, next);
  ExprList parts = expr_parts(tile->value);
  EACH(load, parts) {
    if ((*load)->op != OP_LOAD || load_width(*load) == 1 || !mentions(*load, w->program->walk->variable)) continue;
    int width = PANEL_BYTES / type_bytes(buffer_of_load(*load)->storage),
        across = (tile->run->tile + width - 1) / width;
    Expr *turn;
    Block *outer = open_unrolled(w->out, "i", (across * tile->lines->tile + threads - 1) / threads, &turn);
    Expr *own = expr_add(scaled(turn, threads), thread), *line = expr_with_int(OP_FLOOR_DIV, own, across);
    Map point = at_item(w);
    place_on_axis(w, &point, tile->lines, line);
    place_on_axis(w, &point, tile->run, scaled(expr_with_int(OP_MOD, own, across), width));
    open_branch(w->out, expr_and(expr_less(next, w->end_step), expr_with_int(OP_LT, line, tile->lines->tile)),
                "The next step, into L2.");
    Expr *fetch = lowered(w, *load, &point);
    if (fetch->op == OP_FETCH) {
      open_branch(w->out, fetch->args[2], NULL);
      add_call(w->out, CALL_PREFETCH, NULL, EXPRS(fetch->args[0], fetch->args[1]));
    }
    w->out->block = outer;
  }
  w->variables = variables;
}

// The wide loads of several turns are in flight together.
static void compute_chunks(TileWriter *w, const Sharing *s) {
  enum { MOST_IN_FLIGHT = 8 };
  int together = has_wide_load(s->tile->value) ? MOST_IN_FLIGHT : 1;
  while (s->turns % together) together--;
  Expr *round, *i, *first, *at, *rounds = literal(w->out, s->turns / together);
  open_counted_loop(w->out, "round", literal(w->out, 0), rounds, rounds, &round);
  WideLoads loads = declare_wide_loads(w, s->tile->value, &w->variables, s->width, together);
  Block *body = w->out->block;
  if (loads.count) {
    open_unrolled(w->out, "i", together, &i);
    Map point = open_chunk(w, s, expr_add(scaled(round, together), i), &first, &at);
    issue_wide_loads(w, &loads, &point, s->tile->run, i);
    w->out->block = body;
  }
  open_unrolled(w->out, "i", together, &i);
  compute_chunk(w, s, expr_add(scaled(round, together), i), &loads, i);
}

static void fill_by_threads(TileWriter *w, const SharedTile *tile, Expr *thread, int threads) {
  Sharing s = {tile, thread, VECTOR_BYTES / type_bytes(tile->storage), .across = 1};
  s.chunks = tile->run->tile / s.width;
  while (s.across < s.chunks && s.across < threads) s.across *= 2;
  s.down = threads / s.across;
  s.turns_across = (s.chunks + s.across - 1) / s.across;
  s.turns = (tile->lines->tile + s.down - 1) / s.down * s.turns_across;
  Block *outer = w->out->block;
  if (tile->fill == FILL_COMPUTED) {
    if (is_streamed(w->program, tile)) prefetch_next_step(w, tile, thread, threads);
    compute_chunks(w, &s);
  } else {
    Expr *turn, *first, *at;
    open_unrolled(w->out, "i", s.turns, &turn);
    Map point = open_chunk(w, &s, turn, &first, &at);
    copy_chunk(w, tile, &point, at);
  }
  w->out->block = outer;
}

void fill_tiles(TileWriter *w, RingKind ring, Expr *thread, int threads) {
  const TileProgram *program = w->program;
  Expr *barrier = expr_with_int(OP_ADD, scaled(w->slots[ring], 2 * sizeof(uint64_t)), program->rings[ring].barriers);
  if (ring_has(program, ring, FILL_BOXES)) {
    int bytes = 0;
    EACH(tile, program->tiles) bytes += (*tile)->ring == ring && (*tile)->fill == FILL_BOXES ? (*tile)->bytes : 0;
    Block *outer = open_branch(w->out, expr_with_int(OP_EQ, thread, 0), NULL);
    add_call(w->out, CALL_EXPECT_BOXES, NULL, EXPRS(barrier, literal(w->out, bytes)));
    EACH(tile, program->tiles) {
      if ((*tile)->ring == ring && (*tile)->fill == FILL_BOXES) copy_boxes(w, *tile, barrier);
    }
    w->out->block = outer;
  }
  for (int fill = FILL_CHUNKS; fill >= FILL_COMPUTED; fill--) {
    EACH(tile, program->tiles) {
      if ((*tile)->ring == ring && (*tile)->fill == (Fill)fill) fill_by_threads(w, *tile, thread, threads);
    }
    if (!w->shape->uses_warpgroups || !ring_has(program, ring, (Fill)fill)) continue;
    if (fill == FILL_COMPUTED) add_call(w->out, CALL_FENCE_TILES, NULL, NO_EXPRS);
    add_call(w->out, fill == FILL_CHUNKS ? CALL_ARRIVE_AFTER_CHUNKS : CALL_ARRIVE, NULL, EXPRS(barrier));
  }
}
