// Lays out a region whose accesses disagree on the fastest digit.
#include "passes/schedule/layout/bands.h"
#include "passes/schedule/layout/conversions.h"

enum {
  TRANSPOSED_SIDE = 64,
  WIDEST_GROUP = 512, // blocks
  STRIP_REPEAT = 16,
  NARROW_STRIP = 8,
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

static void lay_out_square(Draft *draft, Band *along, Band *across, int side) {
  Planner *planner = draft->planner;
  spread(planner, along, number(planner, WARP), 1);
  spread(planner, across, number(planner, USUAL_THREADS / WARP), 1);
  Band *bands[] = {along, across};
  for (int i = 0; i < COUNT_OF(bands); i++) {
    bands[i]->repeat = side / (int)bands[i]->threads->integer;
    bands[i]->blocks = divide_up(planner, bands[i]->tiles, number(planner, side));
  }
  // A tile shares sectors with those above and below it, which must come soon enough to find them in L2.
  Expr *groups = divide_up(planner, along->blocks, number(planner, WIDEST_GROUP));
  if (draft->region->bands.count == 2 && !draft->partial && !planner->is_rare && !expr_is(groups, 1)) {
    along->group = divide_up(planner, along->blocks, groups);
    along->blocks = on_sizes(planner, expr_mul(along->group, groups));
  }
  // Where every lane is busy, fewer blocks keep as much in flight.
  bool is_full = expr_is_const(along->tiles) && along->tiles->integer % side == 0;
  draft->region->registers = planner->is_rare ? 0 : is_full ? LEAST_HELD_REGISTERS : SHARED_TILE_REGISTERS;
  draft->region->strategy = STRATEGY_TILE_TRANSPOSE;
}

// A block takes whole rows, with one thread for each column, so that no lane is idle however short they are.
static void lay_out_strip(Draft *draft, Band *along, Band *across, int widest) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  spread(planner, along, along->tiles, 1);
  along->blocks = number(planner, 1);
  spread(planner, across, number(planner, USUAL_THREADS / widest), STRIP_REPEAT);
  region->max_threads = USUAL_THREADS;
  region->registers = LEAST_HELD_REGISTERS;
  region->strategy = STRATEGY_STRIP_TRANSPOSE;
}

static bool transpose_in_shared_memory(Draft *draft, Band *along, Band *across) {
  Planner *planner = draft->planner;
  int bytes = 4;
  EACH(access, draft->accesses) bytes = type_bytes(type_computed_as(access->buffer->storage)) > 4 ? 8 : bytes;
  ExprList offsets = crossed_offsets(draft);
  // Regions side by side each have their own tiles.
  int side = offsets.count * bytes == 4 && !draft->shares_launch ? TRANSPOSED_SIDE : WARP;
  if (!offsets.count || offsets.count * side * (side + 1) * bytes > draft->shared_room) return false;
  bool may_be_strip =
      side > WARP && planner->mode == MODE_SCALAR && is_known(planner, expr_at_most(number(planner, 1), along->tiles));
  if (may_be_strip && ask(planner, expr_with_int(OP_LE, along->tiles, WARP))) {
    int widest = ask(planner, expr_with_int(OP_LE, along->tiles, NARROW_STRIP)) ? NARROW_STRIP : WARP;
    lay_out_strip(draft, along, across, widest);
    convert_transposed(draft, &offsets, (int)across->threads->integer, widest);
  } else {
    lay_out_square(draft, along, across, side);
    convert_transposed(draft, &offsets, WARP, side);
  }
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
  int sums = draft->region->reductions.count;
  if (sums > 1 || (!sums && draft->accesses.count > MOST_TRANSPOSED)) draft->region->registers += WORKING_REGISTERS;
  draft->region->strategy = STRATEGY_REGISTER_TRANSPOSE;
}

void lay_out_transposed(Draft *draft) {
  Band *along = draft->region->bands.items, *across = along + 1;
  if (!draft->transposes || !transpose_in_shared_memory(draft, along, across))
    transpose_in_registers(draft, along, across);
}
