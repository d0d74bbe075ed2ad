#include "passes/schedule/layout/conversions.h"

#include "ir/region_layout.h"
#include "passes/schedule/layout/staging.h"

static void add_conversion(Draft *draft, const Access *access, const Digit *digit, Conversion plan) {
  RegionConversion conversion = {.digit = digit, .is_store = !digit, .plan = plan};
  if (access) conversion = (RegionConversion){access->buffer, access->offset, NULL, access->is_store, plan};
  PUSH(draft->planner->arena, &draft->region->conversions, conversion);
  draft->region->shared_bytes += plan.shared_bytes;
}

static void convert_access(Draft *draft, const Access *access, const Layout *in_memory, int width, int height) {
  // Widened, an element has a bank to itself.
  TileSize tile = {type_computed_as(access->buffer->storage), number(draft->planner, width), .height = height};
  const Layout *own = region_layout(draft->region);
  add_conversion(draft, access, NULL,
                 access->is_store ? plan_conversion(own, in_memory, tile) : plan_conversion(in_memory, own, tile));
}

void convert_transposed(Draft *draft, const ExprList *offsets, int lanes, int width) {
  const Layout *transposed = transposed_layout(draft->region, lanes, NULL);
  EACH(access, draft->accesses) {
    if (expr_list_find(offsets, access->offset) >= 0)
      convert_access(draft, access, transposed, width, span_of(&draft->region->bands.items[1]));
  }
}

bool convert_butterflies(Draft *draft) {
  const Region *region = draft->region;
  EACH(digit, region->digits) {
    if (!(*digit)->is_picked) continue;
    // Only a row is sure to get the lanes that its butterflies need.
    EACH(band, region->bands) {
      bool is_row = band == region->bands.items && band->is_blocking;
      if (band->set & (*digit)->bit && !expr_is_const(band->threads) && !is_row) return false;
    }
    Conversion plan = butterfly_conversion(region, *digit);
    if (plan.kind != (is_whole(*digit) ? CONVERSION_RENAME : CONVERSION_SHUFFLE)) return false;
    add_conversion(draft, NULL, *digit, plan);
  }
  return true;
}

// A thread's tile has vectors both ways, so only its registers are numbered otherwise.
static void convert_in_registers(Draft *draft) {
  EACH(access, draft->accesses) {
    const Digit *fastest = fastest_digit(access);
    if (access->run && fastest == fastest_digit(draft->crossed) && fastest->tile > 1)
      convert_access(draft, access, transposed_layout(draft->region, 0, fastest), 1, 1);
  }
}

// The accesses of one tensor share its tile. A block that has no room, or no fixed size, goes to memory directly.
static void convert_staged(Draft *draft) {
  Region *region = draft->region;
  int count = region->conversions.count, bytes = region->shared_bytes;
  if (!expr_is(region->threads, region->max_threads) || region->max_threads % WARP) return;
  Map planned = {.arena = draft->planner->arena};
  EACH(access, draft->accesses) {
    Conversion plan;
    if (!plan_staging(draft, access, &plan)) continue;
    add_conversion(draft, access, NULL, plan);
    const Access *earlier = map_get(&planned, access->buffer);
    if (earlier && earlier->is_store == access->is_store) region->shared_bytes -= plan.shared_bytes;
    map_put(&planned, access->buffer, access);
  }
  if (draft->blocking || region->shared_bytes <= draft->shared_room) return;
  region->conversions.count = count;
  region->shared_bytes = bytes;
}

// A thread that stores several vectors side by side would write half of a sector with each.
static void coalesce_stores(Draft *draft) {
  Region *region = draft->region;
  int vectors = 0;
  EACH(access, draft->accesses) {
    int own = spanned_run(access) * type_bytes(access->buffer->storage) / VECTOR_BYTES;
    bool is_staged = draft->staged && conversion_of(region, access->buffer, access->offset, true);
    if (access->is_store && access->is_major && !is_staged && own > vectors) vectors = own;
  }
  if (vectors < 2 || draft->is_small || region->max_threads % WARP || knob(draft->planner->options, "trade", 2) == 1)
    return;
  Expr *elements = volume(draft->planner, &region->digits, ~0ULL);
  if (is_known(draft->planner, expr_with_int(OP_LT, elements, (int64_t)WARP * tile_elements(region, ~0ULL)))) return;
  Conversion plan = coalescing_conversion(region, vectors, TYPE_F32);
  if (region->shared_bytes + plan.shared_bytes <= draft->shared_room) add_conversion(draft, NULL, NULL, plan);
}

void convert_accesses(Draft *draft) {
  if (draft->staged) convert_staged(draft);
  if (draft->region->strategy == STRATEGY_REGISTER_TRANSPOSE) convert_in_registers(draft);
  if (draft->region->strategy != STRATEGY_STEPS_PER_ROW) coalesce_stores(draft);
}
