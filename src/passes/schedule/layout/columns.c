// Proposes layouts of a region whose first band is kept while a later one is reduced within the block.
#include <assert.h>

#include "passes/schedule/layout/proposals.h"

enum {
  CLASS_REGISTERS = 48, // of loads, that the longest held column of unknown length may take of a thread
  SHORT_COLUMN = 32,    // tiles, in the class of unknown lengths that a thread takes alone
  LONGEST_WHOLE_COLUMN = 64,
  NARROW_STATES = 1024,
  PARTS_PER_SM = 8,
};

static Band *column_of(const Draft *draft) {
  EACH(band, draft->region->bands) {
    if (band->is_blocking) return band;
  }
  assert(false);
  return NULL;
}

// `threads` take a column, and `lanes` stand side by side.
static void assign(Draft *draft, Expr *threads, Expr *lanes, int repeat, bool is_held) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  EACH(band, region->bands) {
    if (band->is_blocking) walk(draft, band, number(planner, 1), 1, number(planner, 1));
  }
  Band *first = region->bands.items, *last = first + region->bands.count - 1, *column = column_of(draft);
  walk(draft, column, threads, repeat, number(planner, 1));
  column->is_looped &= !is_held;
  spread(draft, first, lanes, 1);
  region->max_threads = USUAL_THREADS;
  region->is_latency_bound = region->reductions.count && region->reductions.items[0]->is_over_parts;
  // With a block for each of its values, a sum along a later band would leave as many parts as it has elements.
  if (last != first && !last->is_blocking && last->set & draft->partial)
    walk_in_parts(draft, last, number(planner, 1), 1, number(planner, PARTS_PER_SM));
}

// It holds its column where it has one `turns`.
static void lay_out_columns(Draft *draft, const Proposal *proposal) {
  Region *region = draft->region;
  assign(draft, number(draft->planner, proposal->threads / proposal->lanes), number(draft->planner, proposal->lanes),
         proposal->repeat, proposal->turns == 1);
  region->loads_early = region->is_latency_bound && proposal->turns == 1;
  region->loads_late = proposal->strategy == STRATEGY_HELD_COLUMNS && !region->loads_early;
  region->stays_packed = region->loads_late || (proposal->turns == 1 && proposal->repeat > 8);
}

// Narrow states come in many parts, which one turn should take. So few blocks can afford a fixed layout, whose code is
// shorter.
static void merge_parts(Draft *draft, const Proposal *proposal) {
  Planner *planner = draft->planner;
  int most = USUAL_THREADS / proposal->lanes;
  Expr *wanted = divide_up(planner, column_of(draft)->tiles, number(planner, proposal->repeat / 2 + 1));
  Expr *threads = proposal->turns == 1 ? number(planner, most) : power_of_two_for(planner, wanted, 1, most);
  assign(draft, threads, expr_with_int(OP_MAX, expr_div(number(planner, USUAL_THREADS), threads), proposal->lanes),
         proposal->repeat, false);
  draft->region->threads = number(planner, USUAL_THREADS);
  draft->region->is_latency_bound = true;
}

static void offer(Draft *draft, Strategy strategy, Proposal proposal, int registers) {
  proposal.lay_out = lay_out_columns;
  proposal.strategy = strategy;
  int held = proposal.repeat * registers;
  if (proposal.turns != 1) held += tile_elements(draft->region, ~draft->blocking) * draft->region->reductions.count;
  if (held > CLASS_REGISTERS / 2)
    propose_with_caps(draft, proposal, proposal.threads, held);
  else
    propose(draft, proposal);
}

static void propose_threads(Draft *draft, Strategy strategy, int registers, int longest) {
  for (const int *threads = block_sizes(draft); *threads > 0; threads++) {
    Proposal proposal = {.threads = *threads, .lanes = *threads};
    if (longest && longest <= LONGEST_WHOLE_COLUMN && (longest <= 8 || longest * registers <= 2 * CLASS_REGISTERS))
      offer(draft, strategy, (Proposal){.threads = *threads, .lanes = *threads, .repeat = longest, .turns = 1},
            registers);
    EACH_CHOICE(repeat, draft, "repeat", 1, 2, 4, 8, 16) {
      proposal.repeat = *repeat;
      if ((!longest || *repeat < longest) && may_repeat(draft, *repeat, 2 * registers))
        offer(draft, strategy, proposal, registers);
    }
  }
}

// The least repeat with which so many threads hold the column, or 0.
static int repeat_to_hold(const Draft *draft, int threads, int registers) {
  const Band *column = column_of(draft);
  bool is_known_length = is_fixed(draft, column);
  for (int repeat = 1; repeat <= 16 && may_repeat(draft, repeat, registers); repeat += is_known_length ? 1 : repeat) {
    if (is_known_length ? column->tiles->integer <= (int64_t)threads * repeat
                        : is_known(draft->planner, expr_with_int(OP_LE, column->tiles, (int64_t)threads * repeat)))
      return repeat;
  }
  return 0;
}

static void propose_blocks(Draft *draft, int registers) {
  const Band *column = column_of(draft);
  EACH_CHOICE(threads, draft, "threads", USUAL_THREADS, USUAL_THREADS / 2, 2 * USUAL_THREADS) {
    if (draft->shares_launch && *threads != *block_sizes(draft)) continue;
    int last = 0;
    EACH_CHOICE(wanted, draft, "lanes", 4, 8, 16, 32, 64) {
      Proposal proposal = {.threads = *threads, .lanes = at_most_tiles(draft, draft->region->bands.items, *wanted)};
      int team = proposal.threads / proposal.lanes;
      if (proposal.lanes == last || team < 2) continue;
      last = proposal.lanes;
      if ((proposal.repeat = repeat_to_hold(draft, team, registers))) {
        proposal.turns = 1;
        offer(draft, STRATEGY_HELD_COLUMNS, proposal, registers);
      }
      int held = proposal.repeat;
      proposal.turns = 0;
      EACH_CHOICE(repeat, draft, "repeat", 1, 2, 4, 8) {
        proposal.repeat = *repeat;
        bool is_worse = is_fixed(draft, column) ? held && 2 * *repeat > held
                                                : size_class(draft)->most_width && has_proposals(draft);
        if (!is_worse && may_repeat(draft, *repeat, 2 * registers))
          offer(draft, STRATEGY_STREAMED_COLUMNS, proposal, registers);
      }
    }
  }
}

// Asks whether the column has at most so many tiles, and notes the answer as a bound of the class.
static bool is_within(Draft *draft, int tiles) {
  Expr *fits = expr_with_int(OP_LE, column_of(draft)->tiles, tiles);
  bool answer = settle(draft, fits);
  SizeClass *sizes = size_class(draft);
  if (draft->may_ask && (answer || is_known(draft->planner, expr_unary(OP_NOT, fits))))
    *(answer ? &sizes->most_width : &sizes->least_width) = tiles * tile_elements(draft->region, draft->blocking);
  return answer;
}

void propose_columns(Draft *draft) {
  Planner *planner = draft->planner;
  const Region *region = draft->region;
  const Band *first = region->bands.items, *column = column_of(draft);
  int registers = registers_per_tile(draft, column->set), usual = 8;
  while (usual > 1 && usual * registers > CLASS_REGISTERS) usual /= 2;
  usual = knob(planner->options, "repeat", usual);
  if (reduced_digits(&region->reductions, REDUCE_SCAN)) {
    propose(draft,
            (Proposal){lay_out_columns, STRATEGY_COLUMN_SCAN, .threads = 2 * WARP, .lanes = 2 * WARP, .repeat = usual});
  } else if (region->reductions.items[0]->merges) {
    bool is_narrow = is_known(planner, expr_with_int(OP_LE, first->tiles, NARROW_STATES));
    propose(draft, (Proposal){merge_parts, STRATEGY_MERGE_PARTS, .repeat = usual, .turns = is_narrow,
                              .lanes = at_most_tiles(draft, first, is_narrow ? 4 : 8)});
  } else if (planner->options->batch_invariant) {
    propose(draft, (Proposal){lay_out_columns, STRATEGY_STREAMED_COLUMNS, .threads = USUAL_THREADS, .lanes = 8,
                              .repeat = usual});
  } else if (is_fixed(draft, column)) {
    int64_t length = column->tiles->integer;
    if (length <= 4 * LONGEST_WHOLE_COLUMN)
      propose_threads(draft, STRATEGY_COLUMN_PER_THREAD, registers, length > 1 ? (int)length : 1);
    if (length > 4) propose_blocks(draft, registers);
  } else if (region->reductions.items[0]->is_over_parts ? is_within(draft, usual) : is_within(draft, SHORT_COLUMN)) {
    propose_threads(draft, STRATEGY_COLUMN_PER_THREAD, registers,
                    region->reductions.items[0]->is_over_parts ? usual : 0);
  } else {
    int lanes = knob(planner->options, "lanes", tile_elements(region, ~0ULL) > 1 ? 8 : WARP);
    is_within(draft, knob(planner->options, "threads", USUAL_THREADS) / at_most_tiles(draft, first, lanes) * usual);
    propose_blocks(draft, registers);
  }
}
