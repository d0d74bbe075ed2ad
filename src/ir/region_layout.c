#include "ir/region_layout.h"

static Pool *pool_of(const Region *region) { return region->bands.items[0].tiles->pool; }

static Layout *with_axes(const Region *region) {
  Arena *arena = pool_arena(pool_of(region));
  Layout *layout = layout_new(pool_of(region), NULL, NULL);
  EACH(band, region->bands) {
    Text name = {.arena = arena};
    EACH(digit, band->digits) text_join(&name, ",", (*digit)->node.name);
    PUSH(arena, &layout->axes, text_string(&name));
  }
  EACH(digit, region->digits) {
    if ((*digit)->tile > 1) PUSH(arena, &layout->axes, arena_printf(arena, "in %s", (*digit)->node.name));
  }
  return layout;
}

static int axis_within_tile(const Region *region, const Digit *digit) {
  int axis = region->bands.count;
  for (Digit **before = region->digits.items; *before != digit; before++) axis += (*before)->tile > 1;
  return axis;
}

static void add_tiles(Layout *layout, const Region *region, const Digit *fastest) {
  if (fastest && fastest->tile > 1) layout_add(layout, axis_within_tile(region, fastest), UNIT_REGISTER, fastest->tile);
  for (int i = region->digits.count - 1; i >= 0; i--) {
    const Digit *digit = region->digits.items[i];
    if (digit != fastest && digit->tile > 1)
      layout_add(layout, axis_within_tile(region, digit), UNIT_REGISTER, digit->tile);
  }
}

static void add_threads(Layout *layout, const Region *region, int b) {
  const Band *band = &region->bands.items[b];
  if (!band->interleaves_if) {
    layout_add_sized(layout, b, UNIT_THREAD, band->threads);
    return;
  }
  Expr *one = expr_index(layout->pool, 1), *warps = expr_index(layout->pool, region->max_threads / WARP);
  Expr *in_warp = expr_div(band->threads, warps);
  layout_add_sized(layout, b, UNIT_THREAD, in_warp)->axis_stride = expr_select(band->interleaves_if, warps, one);
  LayoutDigit *warp = layout_add_sized(layout, b, UNIT_THREAD, warps);
  warp->unit_stride = expr_index(layout->pool, WARP);
  warp->axis_stride = expr_select(band->interleaves_if, one, in_warp);
}

// The blocks of a cluster are neighbours, and then those along the fastest band. All rows of one group of the first
// band's blocks come before the next group.
static void add_blocks(Layout *layout, const Region *region) {
  const Band *bands = region->bands.items;
  for (int pass = 0; pass < 2; pass++)
    for (int b = 0; b < region->bands.count; b++)
      if (bands[b].is_blocking == !pass)
        layout_add_sized(layout, b, UNIT_BLOCK, bands[b].group ? bands[b].group : bands[b].blocks);
  if (bands->group) layout_add_sized(layout, 0, UNIT_BLOCK, expr_div(bands->blocks, bands->group));
}

Layout *region_layout(const Region *region) {
  Layout *layout = with_axes(region);
  const Band *bands = region->bands.items;
  add_tiles(layout, region, bands->digits.count ? bands->digits.items[0] : NULL);
  for (int b = 0; b < region->bands.count; b++) add_threads(layout, region, b);
  for (int b = 0; b < region->bands.count; b++) layout_add(layout, b, UNIT_REGISTER, bands[b].repeat);
  add_blocks(layout, region);
  for (int b = 0; b < region->bands.count; b++) {
    Expr *each_step = expr_mul(expr_with_int(OP_MUL, bands[b].threads, bands[b].repeat), bands[b].blocks);
    if (bands[b].is_looped) layout_add_sized(layout, b, UNIT_STEP, expr_ceil_div(bands[b].tiles, each_step));
  }
  return layout;
}

Layout *transposed_layout(const Region *region, int lanes, const Digit *fastest) {
  Layout *layout = with_axes(region);
  const Band *along = region->bands.items, *across = along + 1;
  add_tiles(layout, region, fastest);
  if (!lanes) {
    for (int b = 0; b < 2; b++) layout_add_sized(layout, b, UNIT_THREAD, along[b].threads);
    return layout;
  }
  // What the threads gain along one band, the repeats gain along the other.
  int gain = lanes / (int)across->threads->integer;
  layout_add(layout, 1, UNIT_THREAD, lanes);
  layout_add_sized(layout, 0, UNIT_THREAD,
                   gain == 1 ? along->threads : expr_index(layout->pool, along->threads->integer / gain));
  layout_add(layout, 1, UNIT_REGISTER, across->repeat / gain);
  layout_add(layout, 0, UNIT_REGISTER, along->repeat * gain);
  return layout;
}

Conversion butterfly_conversion(const Region *region, const Digit *digit) {
  Layout *own = region_layout(region), *other = arena_copy(pool_arena(own->pool), own, sizeof *own);
  other->flipped_axis = axis_within_tile(region, digit);
  other->flipped_bit = 1;
  for (int b = 0; b < region->bands.count && digit->tile == 1; b++) {
    if (!(region->bands.items[b].set & digit->bit)) continue;
    other->flipped_axis = b;
    // The digits of butterflies come first.
    for (Digit **before = region->bands.items[b].digits.items; *before != digit; before++) other->flipped_bit *= 2;
  }
  return plan_conversion(own, other, (TileSize){TYPE_F32, expr_index(own->pool, 1), .height = region->max_threads});
}

Conversion coalescing_conversion(const Region *region, int vectors, Type storage) {
  int length = VECTOR_BYTES / type_bytes(storage);
  Layout *runs = layout_new(pool_of(region), "element", "run"), *linear = layout_new(runs->pool, "element", NULL);
  layout_add(runs, 0, UNIT_REGISTER, length * vectors);
  layout_add(runs, 1, UNIT_THREAD, region->max_threads);
  layout_add(linear, 0, UNIT_REGISTER, length);
  layout_add(linear, 0, UNIT_THREAD, WARP);
  layout_add(linear, 0, UNIT_REGISTER, vectors);
  layout_add(linear, 0, UNIT_THREAD, region->max_threads / WARP);
  return plan_conversion(runs, linear, (TileSize){storage, runs->digits.items[0].size, .height = region->max_threads});
}

Conversion staging_conversion(const Layout *rows, int threads, TileSize tile, bool is_store) {
  int length = VECTOR_BYTES / type_bytes(tile.storage);
  Layout *linear = layout_new(rows->pool, "element", NULL);
  layout_add(linear, 0, UNIT_REGISTER, length);
  layout_add(linear, 0, UNIT_THREAD, threads);
  layout_add(linear, 0, UNIT_STEP, (tile.capacity - 1) / (length * threads) + 1);
  return plan_conversion(is_store ? rows : linear, is_store ? linear : rows, tile);
}

const Conversion *conversion_of(const Region *region, const Buffer *buffer, const Expr *offset, bool is_store) {
  EACH(each, region->conversions) {
    if (!each->digit && each->buffer == buffer && each->offset == offset && each->is_store == is_store)
      return &each->plan;
  }
  return NULL;
}

void print_region_layouts(Text *out, const Region *region) {
  text_line(out, "layout [%s]", layout_string(region_layout(region)));
  EACH(each, region->conversions) {
    if (each->digit) {
      text_line(out, "convert across %s by %s", each->digit->node.name, conversion_string(&each->plan));
      continue;
    }
    const char *what = each->buffer ? each->buffer->node.name : "runs of stores";
    bool is_load = each->buffer && !each->is_store;
    text_line(out, "convert %s %s [%s] by %s", what, is_load ? "from" : "to",
              layout_string(is_load ? each->plan.from : each->plan.to), conversion_string(&each->plan));
  }
}
