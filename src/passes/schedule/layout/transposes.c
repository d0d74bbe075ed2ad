// Proposes layouts of a region whose accesses disagree on the fastest digit.
#include "passes/schedule/layout/conversions.h"
#include "passes/schedule/layout/proposals.h"

enum {
  TRANSPOSED_SIDE = 64,
  WIDEST_GROUP = 512, // blocks
  STRIP_REPEAT = 16,
  NARROW_STRIP = 8,
  MOST_TRANSPOSED = 3,
  SHARED_TILE_REGISTERS = 48,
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
  spread(draft, along, number(planner, WARP), 1);
  spread(draft, across, number(planner, USUAL_THREADS / WARP), 1);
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
  bool is_full = is_fixed(draft, along) && along->tiles->integer % side == 0;
  int waves = REGISTERS_PER_SM / USUAL_THREADS / (is_full ? LEAST_HELD_REGISTERS : SHARED_TILE_REGISTERS);
  if (!planner->is_rare) draft->region->min_blocks = knob(planner->options, "waves", waves);
}

// A block takes whole rows, with one thread for each column, so that no lane is idle however short they are.
static void lay_out_strip(Draft *draft, Band *along, Band *across, int widest) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  spread(draft, along, along->tiles, 1);
  along->blocks = number(planner, 1);
  spread(draft, across, number(planner, USUAL_THREADS / widest), STRIP_REPEAT);
  region->max_threads = USUAL_THREADS;
  region->min_blocks = knob(planner->options, "waves", REGISTERS_PER_SM / USUAL_THREADS / LEAST_HELD_REGISTERS);
  draft->has_varying_block = !is_fixed(draft, along);
}

static int shared_element_bytes(const Draft *draft) {
  int bytes = 4;
  EACH(access, draft->accesses) bytes = type_bytes(type_computed_as(access->buffer->storage)) > 4 ? 8 : bytes;
  return bytes;
}

// Its `lanes` are the width of its tiles.
static void transpose_in_shared_memory(Draft *draft, const Proposal *proposal) {
  Band *along = draft->region->bands.items, *across = along + 1;
  ExprList offsets = crossed_offsets(draft);
  bool is_strip = proposal->strategy == STRATEGY_STRIP_TRANSPOSE;
  (is_strip ? lay_out_strip : lay_out_square)(draft, along, across, proposal->lanes);
  convert_transposed(draft, &offsets, is_strip ? (int)across->threads->integer : WARP, proposal->lanes);
}

static bool propose_shared_memory(Draft *draft) {
  Planner *planner = draft->planner;
  Expr *tiles = draft->region->bands.items[0].tiles;
  int bytes = crossed_offsets(draft).count * shared_element_bytes(draft);
  // Regions side by side each have their own tiles.
  int side = bytes == 4 && !draft->shares_launch ? TRANSPOSED_SIDE : WARP;
  if (!bytes || bytes * side * (side + 1) > draft->shared_room) return false;
  Proposal proposal = {transpose_in_shared_memory, STRATEGY_TILE_TRANSPOSE, .lanes = side};
  bool may_be_strip =
      side > WARP && planner->mode == MODE_SCALAR && is_known(planner, expr_at_most(number(planner, 1), tiles));
  if (may_be_strip && settle(draft, expr_with_int(OP_LE, tiles, WARP))) {
    proposal.strategy = STRATEGY_STRIP_TRANSPOSE;
    proposal.lanes = settle(draft, expr_with_int(OP_LE, tiles, NARROW_STRIP)) ? NARROW_STRIP : WARP;
  }
  propose(draft, proposal);
  return true;
}

static void transpose_in_registers(Draft *draft, const Proposal *proposal) {
  Band *along = draft->region->bands.items, *across = along + 1;
  int rows = at_most_tiles(draft, across, proposal->threads / at_most_tiles(draft, along, proposal->lanes));
  spread(draft, along, number(draft->planner, proposal->threads / rows), 1);
  spread(draft, across, number(draft->planner, rows), 1);
}

void propose_transposes(Draft *draft) {
  if (draft->transposes && propose_shared_memory(draft)) return;
  // A thread stores nothing before it has loaded its whole tile.
  int loaded = registers_per_tile(draft, ~0ULL), elements = tile_elements(draft->region, ~0ULL);
  for (const int *threads = block_sizes(draft); *threads > 0; threads++) {
    EACH_CHOICE(lanes, draft, "lanes", 8, 4, 16, 32) {
      Proposal proposal = {transpose_in_registers, STRATEGY_REGISTER_TRANSPOSE, .threads = *threads, .lanes = *lanes};
      propose_with_caps(draft, proposal, *threads, loaded > elements ? loaded : elements);
    }
  }
}
