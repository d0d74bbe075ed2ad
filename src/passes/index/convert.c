#include "passes/index/convert.h"

#include <assert.h>

Array *shared_tile(KernelBuilder *builder, const Conversion *conversion, const char *name) {
  Type storage = conversion->tile.storage;
  Array tile = {.node = {pool_next_id(builder->pool), name},
                .kind = ARRAY_VALUES,
                .type = storage,
                .is_shared = true,
                .rank = 1,
                .extents = {conversion->shared_bytes / type_bytes(storage)}};
  return arena_copy(builder->arena, &tile, sizeof tile);
}

Expr *flipped(const Conversion *conversion, Expr *value) {
  return expr_binary(OP_SHUFFLE, value, expr_index(value->pool, conversion->lane_flip));
}

static void copy_vector(const Writer *out, Call call, Array *tile, Type storage, int width, Expr *place, Expr *pointer,
                        Expr *offset) {
  add_call(out, call, whole(out, tile), EXPRS(literal(out, width), pointer, offset, place))->storage = storage;
}

// One that the host knows becomes a parameter.
static Expr *named_count(const Writer *out, const char *name, Expr *count, Expr *most) {
  count = simplify_expr(out->facts, count);
  if (count->on_host) name_role(out->builder, count, name);
  return count->on_host ? count : bounded_index(out, name, count, expr_with_int(OP_ADD, most, 1));
}

void copy_tile(Writer *out, const Conversion *conversion, Array *tile, Expr *pointer, Expr *origin, Expr *count) {
  bool is_store = is_linear_side(conversion, conversion->to);
  const Layout *linear = is_store ? conversion->to : conversion->from;
  Call call = is_store ? CALL_COPY_FROM_SHARED : CALL_COPY_TO_SHARED;
  int width = vector_length(linear);
  Expr *thread = out->builder->thread, *capacity = literal(out, conversion->tile.capacity), *at;
  bool has_rest = facts_divisor(out->facts, simplify_expr(out->facts, count)) % width;
  count = named_count(out, "elements", count, capacity);
  Expr *in_vectors =
      has_rest ? named_count(out, "in_vectors", scaled(expr_with_int(OP_FLOOR_DIV, count, width), width), capacity)
               : count;
  Block *outer = open_strided_loop(out, "at", layout_coordinate(linear, 0, (Holder){.of[UNIT_THREAD] = thread}),
                                   in_vectors, layout_digit(linear, 0, UNIT_STEP)->axis_stride, capacity, &at);
  // The first block has no halo before it.
  if (conversion->tile.before) open_branch(out, expr_at_most(literal(out, 0), expr_add(origin, at)), NULL);
  copy_vector(out, call, tile, tile->type, width, shared_place(conversion, linear, &at), pointer, expr_add(origin, at));
  out->block = outer;
  if (!has_rest) return;
  at = named_index(out, "last", expr_add(in_vectors, thread), NULL);
  open_branch(out, expr_less(at, count), NULL);
  copy_vector(out, call, tile, tile->type, 1, shared_place(conversion, linear, &at), pointer, expr_add(origin, at));
  out->block = outer;
}

static int registers_of(const Layout *layout) { return (int)layout_count(layout, UNIT_REGISTER)->integer; }

static Expr *coordinate_of(const ConvertedStore *store, const Layout *side, int axis, Expr *in_register) {
  return layout_coordinate(side, axis, (Holder){.of = {[UNIT_REGISTER] = in_register, [UNIT_THREAD] = store->thread}});
}

// Narrows each run of neighbours into words, and swaps those between lanes.
static Array *swap_runs(Writer *out, const ConvertedStore *store) {
  const Conversion *conversion = &store->conversion;
  int length = vector_length(conversion->from), count = registers_of(conversion->from) / length;
  Array *runs = declare_registers(out, "runs", ARRAY_LOADED, conversion->tile.storage, count, 0);
  runs->length = length;
  Expr *i;
  Block *outer = open_unrolled(out, "i", count, &i);
  add_call(out, CALL_PACK, element_at(out, runs, EXPRS(i)), EXPRS(store->values, scaled(i, length)));
  out->block = outer;
  EACH(swap, conversion->swaps) {
    add_call(out, CALL_SWAP_BITS, whole(out, runs),
             EXPRS(literal(out, swap->lane_bit), literal(out, swap->register_bit / length)));
  }
  return runs;
}

static void fill_tile(Writer *out, const ConvertedStore *store) {
  const Conversion *conversion = &store->conversion;
  assert(conversion->is_within_warp);
  Expr *i;
  Block *outer = open_unrolled(out, "i", registers_of(conversion->from) / store->width, &i);
  Expr *first = scaled(i, store->width), *coordinates[2];
  for (int axis = 0; axis < 2; axis++) coordinates[axis] = coordinate_of(store, conversion->from, axis, first);
  add_call(out, CALL_STORE_TO_SHARED, store->values,
           EXPRS(literal(out, store->width), first, whole(out, store->tile),
                 shared_place(conversion, conversion->from, coordinates)))
      ->storage = conversion->tile.storage;
  out->block = outer;
  add_call(out, CALL_WARP_BARRIER, NULL, NO_EXPRS);
}

void store_converted(Writer *out, const ConvertedStore *store) {
  const Conversion *conversion = &store->conversion;
  Array *runs = conversion->kind == CONVERSION_SHUFFLE ? swap_runs(out, store) : NULL;
  if (conversion->kind == CONVERSION_SHARED) fill_tile(out, store);
  Expr *i, *width = literal(out, store->width), *is_wanted = expr_bool(width->pool, true);
  Block *outer = open_unrolled(out, "i", registers_of(conversion->to) / store->width, &i);
  Expr *first = scaled(i, store->width), *coordinate = coordinate_of(store, conversion->to, 0, first);
  Expr *offset = store->offset_at(store, coordinate, &is_wanted);
  open_branch(out, is_wanted, NULL);
  if (runs)
    add_call(out, CALL_STORE_PACKED, whole(out, runs), EXPRS(width, first, store->pointer, offset));
  else if (conversion->kind == CONVERSION_RENAME)
    add_call(out, CALL_STORE, store->values, EXPRS(width, first, store->pointer, offset));
  else
    copy_vector(out, CALL_COPY_FROM_SHARED, store->tile, conversion->tile.storage, store->width,
                shared_place(conversion, conversion->to, &coordinate), store->pointer, offset);
  out->block = outer;
  if (conversion->kind == CONVERSION_SHARED) add_call(out, CALL_WARP_BARRIER, NULL, NO_EXPRS);
}
