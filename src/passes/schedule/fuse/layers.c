#include "passes/schedule/fuse/layers.h"

void note_layer(Space *space, const Buffer *buffer, Expr *const *indices) {
  if (!buffer->param || !buffer->rank) return;
  Expr *known = map_get(&space->layers, buffer->param);
  map_put(&space->layers, buffer->param, !known || known == indices[0] ? indices[0] : expr_axis(known->pool, 0));
}

// NULL unless `layer` is a constant, and every layer is aligned as the first is.
static Expr *offset_of_layer(Planner *planner, const Buffer *buffer, const Expr *layer) {
  if (!layer || !buffer->elements || !expr_is_const(layer) || !expr_is_const(buffer->shape[0]) ||
      !expr_is_const(buffer->strides[0]))
    return NULL;
  bool is_aligned = buffer->strides[0]->integer % (VECTOR_BYTES / type_bytes(buffer->storage)) == 0;
  if (!is_aligned || buffer->shape[0]->integer < 2 || layer->integer < 0 || layer->integer >= buffer->shape[0]->integer)
    return NULL;
  return on_sizes(planner, expr_with_int(OP_MUL, buffer->strides[0], layer->integer));
}

// The offset of the one layer that the space touches, or NULL.
static Expr *layer_offset(Space *space, const Buffer *buffer) {
  return buffer->param ? offset_of_layer(space->planner, buffer, map_get(&space->layers, buffer->param)) : NULL;
}

static Buffer *layer_at(Planner *planner, const Buffer *buffer, Expr *offset) {
  Buffer *layer = arena_copy(planner->arena, buffer, sizeof *buffer);
  layer->node.id = pool_next_id(planner->pool);
  layer->shape[0] = number(planner, 1);
  layer->elements = buffer->strides[0];
  Expr *bytes = expr_with_int(OP_MUL, offset, type_bytes(buffer->storage));
  layer->address = on_sizes(planner, expr_add(buffer->address, bytes));
  return layer;
}

static Buffer *layer_of(Space *space, const Buffer *buffer, Map *made) {
  if (map_get(made, buffer)) return map_get(made, buffer);
  Buffer *layer = layer_at(space->planner, buffer, layer_offset(space, buffer));
  if (buffer->overwrites) layer->overwrites = layer_of(space, buffer->overwrites, made);
  map_put(made, buffer, layer);
  return layer;
}

Buffer *layer_holding(Planner *planner, const Buffer *buffer, Expr *index) {
  Expr *offset = buffer->param ? offset_of_layer(planner, buffer, index) : NULL;
  if (!offset) return NULL;
  Expr *key = expr_add(buffer->address, offset);
  if (!map_get(&planner->layers, key)) map_put(&planner->layers, key, layer_at(planner, buffer, offset));
  return map_get(&planner->layers, key);
}

void point_at_layers(Space *space, Region *region, Map *replacements) {
  Map made = {.arena = space->planner->arena};
  ExprList all = store_expressions(space->planner->arena, &region->stores);
  if (region->slot_key) expr_collect(region->slot_key, &(Map){.arena = space->planner->arena}, &all);
  EACH(each, all) {
    Expr *start = (*each)->op == OP_LOAD ? layer_offset(space, buffer_of_load(*each)) : NULL;
    if (!start) continue;
    Expr load = **each;
    load.node = &layer_of(space, buffer_of_load(*each), &made)->node;
    load.args = (Expr *[]){expr_sub(expr_substitute(load.args[0], replacements), start),
                           expr_substitute(load.args[1], replacements)};
    map_put(replacements, *each, expr_intern(load.pool, load));
  }
  EACH(store, region->stores) {
    Expr *start = layer_offset(space, store->buffer);
    if (!start) continue;
    store->offset = expr_sub(store->offset, start);
    store->buffer = layer_of(space, store->buffer, &made);
  }
  if (region->slot_key) region->slot_key = simplify_expr(space->facts, expr_substitute(region->slot_key, replacements));
}
