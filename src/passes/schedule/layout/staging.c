#include "passes/schedule/layout/staging.h"

#include "ir/region_layout.h"
#include "passes/schedule/layout/tile.h"

enum {
  LONGEST_SHARED_ROW = 512, // elements
  MOST_STAGED_BYTES = 10,   // for each element of such a row, over all tensors
  SHORTEST_WHOLE_ROW = 5,   // shorter ones come out even in a few vectors
  USUAL_TILE = 28,          // elements
  MOST_HALO = 4,            // tiles at each end
  HALO_ROOM = 2048,         // bytes
  MOST_TILE_BYTES = 240,    // of a thread, over all tensors
};

// The elements of a tensor that one tile of the last band reaches, from where the tile's own begin.
typedef struct {
  const Access *access;
  int pitch;       // from one tile to the next; 0 for a row that threads share
  int first, last; // offsets
} Stretch;

struct Staging {
  VEC(Stretch) stretches;
};

static void stage(Draft *draft, const Staging *staging) {
  EACH(stretch, staging->stretches)
  align_pointer(draft, stretch->access, VECTOR_BYTES / type_bytes(stretch->access->buffer->storage));
  draft->staged = arena_copy(draft->planner->arena, staging, sizeof *staging);
}

static bool is_stored_everywhere(const Draft *draft, const Access *access) {
  EACH(store, draft->region->stores) {
    if (store->buffer == access->buffer && store->offset == access->offset && !expr_is(store->condition, true))
      return false;
  }
  return true;
}

bool stage_rows(Draft *draft) {
  Planner *planner = draft->planner;
  const Access *leading = draft->leading;
  if (draft->region->digits.count != 2 || leading->run != 2 || draft->partial ||
      draft->blocking != leading->order.items[0]->bit)
    return false;
  const Digit *column = leading->order.items[0], *row = leading->order.items[1];
  Expr *offset = on_sizes(planner, expr_add(expr_mul(row->variable, column->extent), column->variable));
  Staging staging = {0};
  int bytes = 0, longest = LONGEST_SHARED_ROW;
  EACH(access, draft->accesses) {
    if (access->offset != offset) continue;
    if (!is_stored_everywhere(draft, access)) return false;
    PUSH(planner->arena, &staging.stretches, (Stretch){.access = access});
    bytes += type_bytes(access->buffer->storage);
    if (type_bytes(access->buffer->storage) == 1) longest = LONGEST_SHARED_ROW / 2;
  }
  if (leading->offset != offset || column->tile > 1 || row->tile > 1 || column->is_picked || row->is_picked ||
      bytes > MOST_STAGED_BYTES || !ask(planner, expr_with_int(OP_LE, column->extent, longest)))
    return false;
  stage(draft, &staging);
  return true;
}

// Whether the access's tiles follow each other in memory as the threads do.
static bool find_stretch(const Draft *draft, const Access *access, Stretch *stretch) {
  Planner *planner = draft->planner;
  int start = (int)constant_term(access->offset);
  *stretch = (Stretch){access, 0, start, start};
  Expr *rest = access->offset, *next = NULL;
  EACH(digit, draft->region->digits) {
    Expr *stride = stride_along(access, *digit);
    if (!stride) return false;
    rest = expr_sub(rest, expr_mul(stride, (*digit)->variable));
    if ((*digit)->tile == 1 && *digit != fastest_digit(draft->leading)) continue;
    if (!expr_is_const(stride) || stride->integer < 0 || stride->integer > MOST_TILE_BYTES) return false;
    stretch->last += (int)stride->integer * ((*digit)->tile - 1);
  }
  EACH(digit, draft->leading->order) {
    Expr *stride = stride_along(access, *digit);
    if (is_whole(*digit)) continue;
    if (next && (on_sizes(planner, stride) != next || (*digit)->tile > 1)) return false;
    if (!next) stretch->pitch = (int)stride->integer * (*digit)->tile;
    next = on_sizes(planner, expr_mul(stride, (*digit)->extent));
  }
  if (!stretch->pitch || !access->buffer->elements || !expr_is(on_sizes(planner, rest), start)) return false;
  if (!access->is_store)
    return stretch->first >= -MOST_HALO * stretch->pitch && stretch->last < (MOST_HALO + 1) * stretch->pitch;
  return !start && stretch->last + 1 == stretch->pitch &&
         tile_elements(draft->region, access->digits) == stretch->pitch && spanned_run(access) == stretch->pitch &&
         is_stored_everywhere(draft, access);
}

// Whether the elements of a tile differ in more than their places, as at a window's edges or between a `cat`'s pieces.
static bool has_selections(const Draft *draft) {
  ExprList all = store_expressions(draft->planner->arena, &draft->region->stores);
  Map loaded = {.arena = draft->planner->arena};
  EACH(e, all) {
    if ((*e)->op == OP_SELECT && (*e)->args[0]->count && !holds_a_load((*e)->args[0]) && !(*e)->on_host) return true;
    if ((*e)->op != OP_LOAD) continue;
    if (map_get(&loaded, (*e)->node)) return true;
    map_put(&loaded, (*e)->node, *e);
  }
  return false;
}

// Takes the leading access's first digits whole, and then a divisor of the next, for about `wanted` elements.
static bool tile_whole_rows(Draft *draft, const Digit *row, int wanted) {
  int elements = 1;
  bool is_past_row = false, expands = has_selections(draft);
  EACH(each, draft->leading->order) {
    Digit *digit = *each;
    int64_t extent = expr_is_const(digit->extent) ? digit->extent->integer : 1;
    int tile = (int)extent;
    if (is_past_row && !digit->is_owned) {
      tile = extent * elements <= 2L * wanted ? (int)extent : wanted / elements;
      while (tile > 1 && extent % tile) tile--;
    }
    digit->tile = tile > 1 ? tile : 1;
    digit->is_expanded = digit->is_owned || (expands && digit->tile > 1);
    elements *= digit->tile;
    is_past_row |= digit == row;
    if (!is_whole(digit)) wanted = 0;
    if (digit->is_owned && !wanted) return false;
  }
  return !wanted;
}

// False where no access needs staging, where a large one would be scattered over the lanes, or where the tiles would
// take too much shared memory. Without a row, the tile suits the loads as it is.
static bool stage_stretches(Draft *draft, const Digit *row) {
  find_crossed(draft);
  const Digit *fastest = fastest_digit(draft->leading);
  if (draft->crossed || !fastest || !is_known(draft->planner, is_multiple(fastest->extent, fastest->tile)))
    return false;
  VarSet across_threads = 0, in_order = 0;
  EACH(digit, draft->region->digits) across_threads |= is_whole(*digit) ? 0 : (*digit)->bit;
  EACH(digit, draft->leading->order) in_order |= (*digit)->bit;
  if (across_threads & ~in_order) return false;
  Staging staging = {0};
  Map counted = {.arena = draft->planner->arena};
  int bytes = 0;
  EACH(access, draft->accesses) {
    Stretch stretch;
    if (!find_stretch(draft, access, &stretch)) {
      // The other side of a transposition has the lanes side by side.
      bool follows_lanes = access->run && access->order.items[0] == fastest;
      if (row && access->is_major && access->digits & row->bit && access->digits & across_threads && !follows_lanes)
        return false;
      continue;
    }
    int own = stretch.pitch * type_bytes(access->buffer->storage);
    if (!access->is_major || (!row && !access->is_store) || own % VECTOR_BYTES == 0 || VECTOR_BYTES % own == 0)
      continue;
    const Stretch *known = map_get(&counted, access->buffer);
    if (known && (access->is_store || known->access->is_store || known->pitch != stretch.pitch)) return false;
    if (!known) bytes += own;
    map_put(&counted, access->buffer, arena_copy(counted.arena, &stretch, sizeof stretch));
    PUSH(counted.arena, &staging.stretches, stretch);
  }
  if (!bytes || bytes > MOST_TILE_BYTES || bytes * STAGING_THREADS > draft->shared_room - HALO_ROOM) return false;
  stage(draft, &staging);
  align_accesses(draft);
  return true;
}

// A row is the fewest of the access's fastest digits that have some length. NULL unless that is fixed and short.
static const Digit *last_digit_of_row(const Access *access) {
  int64_t length = 1;
  EACH(digit, access->order) {
    if (!expr_is_const((*digit)->extent) || (*digit)->extent->integer > LARGEST_TILE / length) return NULL;
    length *= (*digit)->extent->integer;
    if (length >= SHORTEST_WHOLE_ROW || !length) return length ? *digit : NULL;
  }
  return NULL;
}

// With the leading access as the one that has short rows.
static bool take_whole_rows(Draft *draft) {
  const DigitList *digits = &draft->region->digits;
  const Digit *row = last_digit_of_row(draft->leading);
  int64_t bytes = (int64_t)spanned_run(draft->leading) * type_bytes(draft->leading->buffer->storage);
  if (!row || draft->leading->order.count < digits->count || bytes % (VECTOR_BYTES / 2) == 0) return false;
  Digit *before = NEW_ARRAY(draft->planner->arena, Digit, digits->count);
  for (int i = 0; i < digits->count; i++) before[i] = *digits->items[i];
  for (int wanted = USUAL_TILE; wanted >= USUAL_TILE / 4; wanted /= 2) {
    if (tile_whole_rows(draft, row, wanted) && tile_elements(draft->region, ~0ULL) <= LARGEST_TILE &&
        stage_stretches(draft, row))
      return true;
    for (int i = 0; i < digits->count; i++) *digits->items[i] = before[i];
  }
  return false;
}

bool stage_whole_rows(Draft *draft, bool has_vectors) {
  const Region *region = draft->region;
  EACH(digit, region->digits) {
    if ((*digit)->is_picked || (*digit)->may_be_empty || (*digit)->is_atomic || (*digit)->is_slot) return false;
  }
  if (draft->blocking || draft->partial || draft->chained || draft->is_small || draft->is_lesser) return false;
  const Access *leading = draft->leading, *crossed = draft->crossed, *sides[] = {leading, crossed};
  for (int i = 0; i < COUNT_OF(sides) && sides[i] && !region->reductions.count; i++) {
    draft->leading = sides[i];
    if (take_whole_rows(draft)) return true;
  }
  draft->leading = leading;
  draft->crossed = crossed;
  return has_vectors && stage_stretches(draft, NULL);
}

static Conversion plan_shared_rows(Draft *draft, const Access *access) {
  Region *region = draft->region;
  Band *column = region->bands.items, *row = column + 1;
  // Rows of 127 or 129 elements start in almost the same bank. A warp that takes every fourth row does not meet itself
  // there.
  Expr *is_odd = expr_with_int(OP_NE, expr_with_int(OP_MOD, column->tiles, region->max_threads / WARP), 0);
  row->interleaves_if = on_sizes(draft->planner, expr_and(expr_with_int(OP_NE, column->threads, 1), is_odd));
  // With room for the masked elements past the last row's end.
  TileSize tile = {access->buffer->storage, column->tiles, .capacity = (STAGED_PER_THREAD + 1) * region->max_threads};
  return staging_conversion(region_layout(region), region->max_threads, tile, access->is_store);
}

bool plan_staging(Draft *draft, const Access *access, Conversion *plan) {
  const Region *region = draft->region;
  const Stretch *own = NULL;
  int first = 0, last = 0, vector = VECTOR_BYTES / type_bytes(access->buffer->storage);
  EACH(stretch, draft->staged->stretches) {
    if (stretch->access == access) own = stretch;
    if (stretch->access->buffer != access->buffer) continue;
    first = stretch->first < first ? stretch->first : first;
    last = stretch->last > last ? stretch->last : last;
  }
  if (own && !own->pitch) *plan = plan_shared_rows(draft, access);
  if (!own || !own->pitch) return own;
  const Band *band = region->bands.items;
  Layout *rows = layout_new(draft->planner->pool, "element", "tile");
  layout_add(rows, 0, UNIT_REGISTER, own->pitch);
  layout_add_sized(rows, 1, UNIT_THREAD, band->threads);
  layout_add(rows, 1, UNIT_REGISTER, band->repeat);
  TileSize tile = {access->buffer->storage, number(draft->planner, own->pitch),
                   .before = (vector - 1 - first) / vector * vector,
                   .after = last < own->pitch ? 0 : last + 1 - own->pitch};
  tile.capacity =
      (tile.before + region->max_threads * band->repeat * own->pitch + tile.after + vector - 1) / vector * vector;
  *plan = staging_conversion(rows, region->max_threads, tile, access->is_store);
  return true;
}
