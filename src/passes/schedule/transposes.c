// Lays out a region whose accesses disagree on the fastest digit.
#include "passes/schedule/bands.h"

enum {
  TRANSPOSED_SIDE = 64,
  MOST_TRANSPOSED = 3,
  SHARED_TILE_REGISTERS = 48,
  WORKING_REGISTERS = 20,
  LEAST_HELD_REGISTERS = 64
};

// None where an index is itself loaded, since it would have to cross first.
static ExprList crossed_offsets(const Draft *draft) {
  ExprList offsets = {0}, all = store_expressions(draft->planner->arena, &draft->region->stores);
  EACH(e, all) {
    if ((*e)->op == OP_CONVERT && (*e)->type == TYPE_INDEX && !(*e)->on_host) return offsets;
  }
  int count = 0;
  EACH(access, draft->accesses) {
    bool is_crossed = access->run && fastest_digit(access) == fastest_digit(draft->crossed);
    if (is_crossed && access->digits & fastest_digit(draft->leading)->bit && ++count <= MOST_TRANSPOSED)
      PUSH(draft->planner->arena, &offsets, access->offset);
  }
  if (count > MOST_TRANSPOSED) offsets.count = 0;
  return offsets;
}

static bool transpose_in_shared_memory(Draft *draft, Band *along, Band *across) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  int bytes = 4;
  EACH(access, draft->accesses) bytes = type_bytes(type_computed_as(access->buffer->storage)) > 4 ? 8 : bytes;
  ExprList offsets = crossed_offsets(draft);
  // Regions side by side each have their own tiles.
  int side = offsets.count * bytes == 4 && !draft->shares_launch ? TRANSPOSED_SIDE : WARP;
  if (!offsets.count || offsets.count * side * (side + 1) * bytes > draft->shared_room) return false;
  region->transposed = offsets;
  bool is_narrow =
      side > WARP && planner->mode == MODE_SCALAR && ask(planner, expr_with_int(OP_LE, along->tiles, WARP));
  int width = is_narrow ? WARP : side, height = side * side / width;
  along->threads = number(planner, WARP);
  along->repeat = width / WARP;
  along->blocks = divide_up(planner, along->tiles, number(planner, width));
  across->threads = number(planner, USUAL_THREADS / WARP);
  across->repeat = height / (USUAL_THREADS / WARP);
  across->blocks = divide_up(planner, across->tiles, number(planner, height));
  region->shared_bytes += region->transposed.count * height * (width + 1) * bytes;
  region->registers = planner->mode == MODE_GENERAL ? 0 : SHARED_TILE_REGISTERS;
  region->summary = "tiles transposed through shared memory";
  return true;
}

static void transpose_in_registers(Draft *draft, Band *along, Band *across) {
  Planner *planner = draft->planner;
  int threads = knob(planner->options, "threads", USUAL_THREADS),
      lanes = at_most_tiles(planner, along, knob(planner->options, "lanes", 8));
  int rows = at_most_tiles(planner, across, threads / lanes), held = registers_per_tile(draft, ~0ULL);
  spread(planner, along, number(planner, threads / rows), 1);
  spread(planner, across, number(planner, rows), 1);
  // Room for all of its loads at once, which the assembler would otherwise trade for occupancy.
  draft->region->registers = WORKING_REGISTERS + (held > LEAST_HELD_REGISTERS ? held : LEAST_HELD_REGISTERS);
  if (tile_elements(draft->region, ~0ULL) > LEAST_HELD_REGISTERS) draft->region->registers += WORKING_REGISTERS;
  draft->region->summary = "tiles transposed in registers";
}

void lay_out_transposed(Draft *draft) {
  Band *along = draft->region->bands.items, *across = along + 1;
  if (!draft->transposes || !transpose_in_shared_memory(draft, along, across))
    transpose_in_registers(draft, along, across);
}
