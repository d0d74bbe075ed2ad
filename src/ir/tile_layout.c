#include "ir/tile_layout.h"

enum { SWIZZLED_CHUNKS = PANEL_BYTES / VECTOR_BYTES };

Layout *fragment_layout(Pool *pool, const TileShape *shape, int run) {
  // A warpgroup's instruction takes 64 rows in a piece.
  int together = shape->uses_warpgroups ? WARPGROUP / WARP : 1;
  Layout *layout = layout_new(pool, "column", "row");
  layout_add(layout, AXIS_COLUMN, UNIT_REGISTER, run);
  layout_add(layout, AXIS_COLUMN, UNIT_THREAD, QUAD);
  layout_add(layout, AXIS_ROW, UNIT_THREAD, WARP / QUAD);
  layout_add(layout, AXIS_ROW, UNIT_REGISTER, 2);
  layout_add(layout, AXIS_COLUMN, UNIT_REGISTER, shape->columns / shape->column_warps / (QUAD * run));
  layout_add(layout, AXIS_COLUMN, UNIT_THREAD, shape->column_warps);
  layout_add(layout, AXIS_ROW, UNIT_THREAD, together);
  layout_add(layout, AXIS_ROW, UNIT_REGISTER, shape->row_blocks);
  layout_add(layout, AXIS_ROW, UNIT_THREAD, shape->row_warps / together);
  return layout;
}

TileShape shape_of_scores(const TileShape *shape) {
  TileShape scores = *shape;
  scores.columns = shape->step;
  scores.column_warps = 1;
  return scores;
}

Layout *shared_tile_layout(Pool *pool, const SharedTile *tile) {
  Layout *layout = layout_new(pool, "byte", "line");
  int bytes = tile->run->tile * type_bytes(tile->storage);
  if (tile->pitch) {
    layout_add(layout, 0, UNIT_MEMORY, bytes);
    layout_add(layout, 1, UNIT_MEMORY, tile->lines->tile)->unit_stride = expr_index(pool, tile->pitch);
    return layout;
  }
  layout_add(layout, 0, UNIT_MEMORY, VECTOR_BYTES);
  layout_add(layout, 0, UNIT_MEMORY, SWIZZLED_CHUNKS)->is_swizzled = true;
  layout_add(layout, 1, UNIT_MEMORY, tile->lines->tile);
  layout_add(layout, 0, UNIT_MEMORY, (bytes + PANEL_BYTES - 1) / PANEL_BYTES);
  return layout;
}

Conversion store_conversion(const TileShape *shape, const TileStore *store) {
  Pool *pool = store->offset->pool;
  return plan_conversion(
      layout_along(fragment_layout(pool, shape, 2), AXIS_COLUMN),
      layout_along(fragment_layout(pool, shape, store->width > 2 ? store->width : 2), AXIS_COLUMN),
      (TileSize){store->buffer->storage, expr_index(pool, shape->columns), .height = rows_of(shape)});
}

void print_tile_layouts(Text *out, const TileProgram *program) {
  Pool *pool = program->rows->variable->pool;
  for (int i = 0; i < program->tiles.count; i++)
    text_line(out, "layout of tile %d [%s]", i, layout_string(shared_tile_layout(pool, program->tiles.items[i])));
  TileShape scores = shape_of_scores(&program->shape);
  if (program->scores.count)
    text_line(out, "layout of the scores [%s]", layout_string(fragment_layout(pool, &scores, 2)));
  text_line(out, "layout of the sums [%s]", layout_string(fragment_layout(pool, &program->shape, 2)));
  EACH(store, program->stores) {
    Conversion conversion = store_conversion(&program->shape, store);
    if (conversion.kind == CONVERSION_RENAME) continue;
    text_line(out, "convert %s to [%s] by %s", store->buffer->node.name, layout_string(conversion.to),
              conversion_string(&conversion));
  }
}
