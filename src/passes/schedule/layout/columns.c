// Lays out a region whose first band is kept while a later one is reduced within the block.
#include <assert.h>

#include "passes/schedule/layout/bands.h"

enum {
  COLUMN_REPEAT = 8,
  SHORT_COLUMN = 32,
  MANY_SUMS = 16,
  NARROW_STATES = 1024,
  MOST_REGISTERS = 128,
  PARTS_PER_SM = 8
};

typedef struct {
  Draft *draft;
  Planner *planner;
  Region *region;
  Band *first, *column;
  int repeat;
} Columns;

// `threads` take a column, and at least `lanes` stand side by side.
static void assign(const Columns *c, Expr *threads, int lanes) {
  walk(c->planner, c->column, threads, c->repeat, number(c->planner, 1));
  spread(c->planner, c->first, expr_with_int(OP_MAX, expr_div(number(c->planner, USUAL_THREADS), threads), lanes), 1);
}

static void give_each_a_thread(const Columns *c, int repeat, int threads, Strategy strategy) {
  walk(c->planner, c->column, number(c->planner, 1), repeat, number(c->planner, 1));
  spread(c->planner, c->first, number(c->planner, threads), 1);
  c->region->strategy = strategy;
}

static Expr *threads_for(const Columns *c, int tiles_each, int most) {
  return power_of_two_for(c->planner, divide_up(c->planner, c->column->tiles, number(c->planner, tiles_each)), 1, most);
}

// Narrow states come in many parts, which one turn should take. So few blocks can afford a fixed layout, whose code is
// shorter.
static void merge_parts(const Columns *c) {
  bool is_narrow = is_known(c->planner, expr_with_int(OP_LE, c->first->tiles, NARROW_STATES));
  int lanes = at_most_tiles(c->planner, c->first, is_narrow ? 4 : 8), most = USUAL_THREADS / lanes;
  assign(c, is_narrow ? number(c->planner, most) : threads_for(c, c->repeat / 2 + 1, most), lanes);
  c->region->threads = number(c->planner, USUAL_THREADS);
  c->region->is_latency_bound = true;
  c->region->strategy = STRATEGY_MERGE_PARTS;
}

static bool hold(const Columns *c, int lanes, bool has_vectors) {
  bool is_fixed = expr_is_const(c->column->tiles);
  int most = (is_fixed && has_vectors ? 2 : 1) * USUAL_THREADS / lanes;
  if (!ask(c->planner, expr_with_int(OP_LE, c->column->tiles, (int64_t)most * c->repeat))) return false;
  assign(c, is_fixed ? threads_for(c, c->repeat, most) : number(c->planner, most), lanes);
  c->column->is_looped = false;
  c->region->stays_packed = c->region->loads_late = true;
  // Left alone, the assembler spills to fit a fourth block. Only a plain region is sure to fit three.
  int streams = 0;
  EACH(access, c->draft->accesses) streams += access->is_major;
  if (!is_fixed && has_vectors && c->region->reductions.count == 1 && streams == 2)
    c->region->min_blocks = knob(c->planner->options, "waves", 3);
  c->region->strategy = STRATEGY_HELD_COLUMNS;
  return true;
}

static void stream(const Columns *c, Expr *threads, int lanes) {
  assign(c, threads, lanes);
  // Many sums per thread leave the assembler no room for loads in flight, unless it is told to take it.
  if (tile_elements(c->region, ~0ULL) > COLUMN_REPEAT) c->region->registers = MOST_REGISTERS;
  c->region->strategy = STRATEGY_STREAMED_COLUMNS;
}

static void reduce(const Columns *c) {
  Planner *planner = c->planner;
  bool is_fixed = expr_is_const(c->column->tiles), has_vectors = tile_elements(c->region, ~0ULL) > 1;
  // Each turn of a loop waits for memory, which only many columns can hide.
  bool takes_one_turn = is_fixed || c->region->reductions.items[0]->is_over_parts;
  c->region->is_latency_bound |= c->region->reductions.items[0]->is_over_parts;
  if (planner->options->batch_invariant) {
    stream(c, number(planner, USUAL_THREADS / 8), 8);
  } else if (c->draft->has_whole_columns) {
    bool is_held = is_needed_again(c->draft, c->column->set);
    give_each_a_thread(c, is_held ? (int)c->column->tiles->integer : c->repeat, flexible_threads(c->draft),
                       STRATEGY_COLUMN_PER_THREAD);
    c->region->stays_packed = is_held;
  } else if (ask(planner, expr_with_int(OP_LE, c->column->tiles, takes_one_turn ? c->repeat : SHORT_COLUMN))) {
    give_each_a_thread(c, takes_one_turn ? c->repeat : (c->repeat + 1) / 2, flexible_threads(c->draft),
                       STRATEGY_COLUMN_PER_THREAD);
    c->column->is_looped &= !takes_one_turn;
  } else {
    int lanes = at_most_tiles(planner, c->first, knob(planner->options, "lanes", has_vectors ? 8 : WARP));
    // Merging costs about as much for each sum as a few of its elements do.
    int sums = tile_elements(c->region, ~c->draft->blocking);
    if (is_fixed && sums > MANY_SUMS && !is_needed_again(c->draft, c->column->set))
      stream(c, threads_for(c, MANY_SUMS, USUAL_THREADS / lanes), lanes);
    else if (!hold(c, lanes, has_vectors))
      stream(c, number(planner, USUAL_THREADS / lanes), lanes);
  }
}

void lay_out_columns(Draft *draft) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  Columns c = {.draft = draft, .planner = planner, .region = region, .first = region->bands.items};
  EACH(band, region->bands) {
    if (band->is_blocking) walk(planner, band, number(planner, 1), 1, number(planner, 1));
    if (band->is_blocking && !c.column) c.column = band;
  }
  assert(c.column);
  int registers = registers_per_tile(draft, c.column->set);
  c.repeat = knob(planner->options, "repeat",
                  registers > 24   ? 1
                  : registers > 12 ? 2
                  : registers > 6  ? 4
                                   : COLUMN_REPEAT);
  region->max_threads = USUAL_THREADS;
  if (reduced_digits(&region->reductions, REDUCE_SCAN))
    give_each_a_thread(&c, c.repeat, USUAL_THREADS / 4, STRATEGY_COLUMN_SCAN);
  else if (region->reductions.items[0]->merges)
    merge_parts(&c);
  else
    reduce(&c);
  // With a block for each of its values, a sum along a later band would leave as many parts as it has elements.
  Band *last = region->bands.items + region->bands.count - 1;
  if (last != c.first && !last->is_blocking && last->set & draft->partial)
    walk_in_parts(draft, last, number(planner, 1), 1, number(planner, PARTS_PER_SM));
}
