// Proposes to keep each row in registers: those of part of a warp, of a block or of a cluster.
//
// Where the width is unknown, each of the three is a class of widths with a variant of its own. For rms_norm in bf16:
//
//   N <= 1024      lanes of a warp      N <= 16384      a block      N <= 262144      a cluster
#include "passes/schedule/layout/profile.h"
#include "passes/schedule/layout/rows.h"

enum {
  CLASS_REGISTERS = 48,  // of loads, that the longest row of a class may take of a thread
  PACKED_REGISTERS = 16, // more than so many stay as they were loaded
  CLUSTER_THREADS = 256,
};

static bool is_scalar(const Rows *rows) { return tile_elements(rows->region, rows->draft->blocking) == 1; }

// The repeat that bounds the classes.
static int usual_repeat(const Rows *rows) {
  int repeat = rows->sums_columns ? 2 : 4;
  while (repeat > 1 && repeat * rows->registers > CLASS_REGISTERS && !rows->sums_columns) repeat /= 2;
  if (is_scalar(rows) && (rows->registers <= 4 || rows->sums_columns)) repeat = 8;
  return knob(rows->planner->options, "repeat", repeat);
}

static void keep_in_registers(const Rows *rows, const Proposal *proposal) {
  Region *region = rows->region;
  region->stays_packed = rows->row->repeat * rows->registers > PACKED_REGISTERS;
  region->loads_late = region->stays_packed || rows->planner->mode == MODE_RAGGED;
  if (proposal->keeps)
    region->kept_values =
        keepable_values(draft_profile(rows->draft)) * rows->row->repeat * tile_elements(region, ~rows->draft->results);
  lay_out_resident(rows, proposal);
}

static void hold_in_warp(Draft *draft, const Proposal *proposal) {
  Rows rows = rows_of(draft, proposal);
  Expr *lanes = proposal->lanes ? number(rows.planner, proposal->lanes)
                                : threads_for_row(&rows, proposal->repeat, least_threads(&rows), WARP);
  assign_rows(&rows, lanes, proposal->repeat, number(rows.planner, 1), proposal->threads, true);
  draft->has_varying_block &= !proposal->lanes;
  if (proposal->rows > 1) spread(draft, rows.outer, rows.outer->threads, proposal->rows);
  keep_in_registers(&rows, proposal);
}

static void hold_in_block(Draft *draft, const Proposal *proposal) {
  Rows rows = rows_of(draft, proposal);
  Planner *planner = rows.planner;
  Expr *threads = whole_warps(planner, share(&rows, proposal->repeat));
  if (!rows.is_fixed && !rows.sums_columns)
    threads = expr_select(is_few(&rows, FEW_ROWS),
                          expr_with_int(OP_MIN, whole_warps(planner, rows.width), WIDEST_BLOCK), threads);
  assign_rows(&rows, threads, proposal->repeat, number(planner, 1), rows.sums_columns ? USUAL_THREADS : 1, true);
  rows.region->max_threads = WIDEST_BLOCK;
  keep_in_registers(&rows, proposal);
}

static Expr *cluster_for(const Rows *rows, const Proposal *proposal) {
  // Mail is undefined in a launch that is no cluster.
  Expr *wanted = expr_with_int(OP_MAX, share(rows, proposal->repeat * proposal->threads), 2);
  return on_sizes(rows->planner, expr_with_int(OP_MIN, wanted, rows->largest_cluster));
}

static Expr *threads_in_cluster(const Rows *rows, const Proposal *proposal, Expr *cluster) {
  Expr *threads =
      divide_up(rows->planner, rows->width, on_sizes(rows->planner, expr_with_int(OP_MUL, cluster, proposal->repeat)));
  return on_sizes(rows->planner, expr_with_int(OP_MIN, whole_warps(rows->planner, threads), proposal->threads));
}

static void hold_in_cluster(Draft *draft, const Proposal *proposal) {
  Rows rows = rows_of(draft, proposal);
  Planner *planner = rows.planner;
  int largest = rows.largest_cluster;
  Expr *cluster = cluster_for(&rows, proposal);
  if (!rows.is_fixed)
    cluster =
        on_sizes(planner, expr_select(is_few(&rows, sm_count(planner) / largest), number(planner, largest), cluster));
  assign_rows(&rows, threads_in_cluster(&rows, proposal, cluster), proposal->repeat, cluster, 1, true);
  rows.region->max_threads = proposal->threads;
  // A cluster's blocks all load at once and then all compute. Asking for a later cluster's row keeps the bus busy.
  if (proposal->ahead > 1)
    rows.region->rows_ahead = divide_up(
        planner, number(planner, (int64_t)proposal->ahead * sm_count(planner) * 1024 / rows.registers), rows.width);
  keep_in_registers(&rows, proposal);
}

// With and without its costly values, and under each cap on its registers.
static void offer(const Rows *rows, Proposal proposal, int threads) {
  Draft *draft = rows->draft;
  int values = keepable_values(draft_profile(draft)) * proposal.repeat * tile_elements(rows->region, ~draft->results);
  int held = proposal.repeat * rows->registers * (proposal.rows ? proposal.rows : 1);
  proposal.plan = rows;
  EACH_CHOICE(keep, draft, "keep", 2, 1) {
    proposal.keeps = *keep == 2 && values && values <= 2 * CLASS_REGISTERS;
    if (*keep == 2 && !proposal.keeps && !knob(rows->planner->options, "keep", 0)) continue;
    if (rows->sums_columns)
      propose_resident(rows, proposal, threads);
    else if (held > PACKED_REGISTERS / 2 || threads > USUAL_THREADS || knob(rows->planner->options, "waves", 0))
      propose_with_caps(draft, proposal, threads, held + (proposal.keeps ? values : 0));
    else
      propose(draft, proposal);
  }
}

// A proposal holds `threads` times its repeat. This gives whether that is enough, and the repeat no more than is
// needed.
static bool holds_row(const Rows *rows, int threads, int repeat, int usual) {
  if (rows->draft->steps ? repeat != usual : repeat != usual && !may_repeat(rows->draft, repeat, rows->registers))
    return false;
  if (rows->is_fixed) return rows->width->integer <= (int64_t)threads * repeat;
  return (repeat & (repeat - 1)) == 0 || repeat == usual ? is_known(rows->planner, fits(rows, threads * repeat))
                                                         : false;
}

#define EACH_REPEAT(repeat, rows) EACH_CHOICE(repeat, (rows)->draft, "repeat", 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16)

static int propose_warps(const Rows *rows, int usual) {
  Draft *draft = rows->draft;
  int count = 0;
  Expr *last = NULL;
  EACH_REPEAT(repeat, rows) {
    if (!holds_row(rows, WARP, *repeat, usual)) continue;
    Expr *lanes = threads_for_row(rows, *repeat, least_threads(rows), WARP);
    if (lanes == last) continue;
    last = lanes;
    bool may_pair = rows->outer && !rows->sums_columns && *repeat * rows->registers <= PACKED_REGISTERS / 2;
    for (const int *threads = block_sizes(draft); *threads > 0; threads++) {
      Proposal proposal = {hold_in_warp, STRATEGY_ROW_PER_WARP,
                           .threads = rows->sums_columns ? USUAL_THREADS : *threads, .repeat = *repeat};
      for (; proposal.rows <= 2 * may_pair; proposal.rows += 2, count++) offer(rows, proposal, proposal.threads);
      // The same lanes at every width leave some idle, but their offsets are constants.
      proposal.rows = 0;
      proposal.lanes = holds_row(rows, WARP / 2, *repeat, usual) && least_threads(rows) < WARP ? WARP / 2 : WARP;
      if (!rows->is_fixed && !draft->steps) offer(rows, proposal, proposal.threads);
      if (rows->sums_columns) break;
    }
  }
  return count;
}

static int propose_blocks(const Rows *rows, int usual) {
  int count = 0, last = 0;
  EACH_REPEAT(repeat, rows) {
    if (!holds_row(rows, WIDEST_BLOCK, *repeat, usual)) continue;
    int threads = rows->is_fixed ? (int)whole_warps(rows->planner, share(rows, *repeat))->integer : WIDEST_BLOCK;
    if (rows->is_fixed && (threads == last || threads == WARP)) continue;
    last = threads;
    if (rows->sums_columns && threads < USUAL_THREADS) threads *= USUAL_THREADS / threads;
    offer(rows, (Proposal){hold_in_block, STRATEGY_ROW_PER_BLOCK, .repeat = *repeat}, threads);
    count++;
  }
  return count;
}

static int propose_clusters(const Rows *rows, int usual) {
  Draft *draft = rows->draft;
  bool may_prefetch = rows->outer && rows->outer + 1 == rows->region->bands.items + rows->region->bands.count;
  int count = 0;
  EACH_CHOICE(threads, draft, "threads", CLUSTER_THREADS, WIDEST_BLOCK) {
    Expr *last = NULL;
    EACH_REPEAT(repeat, rows) {
      Proposal proposal = {hold_in_cluster, STRATEGY_ROW_PER_CLUSTER, .threads = *threads, .repeat = *repeat};
      if (!holds_row(rows, rows->largest_cluster * *threads, *repeat, usual) ||
          (rows->is_fixed && rows->width->integer <= (int64_t)*threads * *repeat) ||
          (cluster_for(rows, &proposal) == last && *repeat != usual))
        continue;
      last = cluster_for(rows, &proposal);
      EACH_CHOICE(ahead, draft, "ahead", 1, 8) {
        proposal.ahead = may_prefetch && *ahead > 1 ? *ahead : 0;
        offer(rows, proposal, rows->is_fixed ? (int)threads_in_cluster(rows, &proposal, last)->integer : *threads);
        count++;
      }
    }
  }
  return count;
}

// Asks whether the row has at most so many tiles, and notes the answer as a bound of the class.
static bool is_within(const Rows *rows, int tiles) {
  bool answer = settle(rows->draft, fits(rows, tiles));
  SizeClass *sizes = size_class(rows->draft);
  if (rows->draft->may_ask && (answer || is_known(rows->planner, expr_unary(OP_NOT, fits(rows, tiles)))))
    *(answer ? &sizes->most_width : &sizes->least_width) = row_elements(rows, tiles);
  return answer;
}

bool propose_held_rows(const Rows *rows) {
  Draft *draft = rows->draft;
  Mode mode = rows->planner->mode;
  int stream = knob(rows->planner->options, "stream", 0), count = 0;
  bool must_hold = rows->sums_columns || draft->steps,
       may_cluster = !must_hold && !is_scalar(rows) && rows->largest_cluster > 1;
  if ((mode == MODE_GENERAL || stream == 2) && !must_hold) return false;
  int usual = usual_repeat(rows),
      longer = knob(rows->planner->options, "repeat", rows->registers <= 4 && !is_scalar(rows) ? 8 : usual);
  // A ragged row pays for its ends once per warp.
  int in_warp = mode == MODE_RAGGED ? longer : usual;
  if (rows->is_fixed) {
    count = propose_warps(rows, in_warp);
    if (!count || !draft->steps) count += propose_blocks(rows, usual);
    if (may_cluster && rows->width->integer > (int64_t)CLUSTER_THREADS * usual) count += propose_clusters(rows, longer);
  } else if (!draft->may_ask) {
    if (!(count = propose_warps(rows, in_warp)) && !(count = propose_blocks(rows, usual)) && may_cluster)
      count = propose_clusters(rows, longer);
    // Streaming is no match for what the first tile holds.
    if (size_class(draft)->most_width) return true;
  } else if (is_within(rows, WARP * in_warp)) {
    count = propose_warps(rows, in_warp);
  } else if (is_scalar(rows) && !must_hold && mode == MODE_SCALAR) {
    return false;
  } else if (is_within(rows, WIDEST_BLOCK * usual)) {
    count = propose_blocks(rows, usual);
  } else if (may_cluster && is_within(rows, rows->largest_cluster *
                                                knob(rows->planner->options, "threads", CLUSTER_THREADS) * longer)) {
    count = propose_clusters(rows, longer);
  }
  if (count || !rows->sums_columns) return count && (must_hold || stream == 1 || !rows->is_fixed);
  // Whoever joined the column sums to these rows made sure that they fit, at some cost in registers.
  while (!is_known(rows->planner, fits(rows, WIDEST_BLOCK * usual)) && WIDEST_BLOCK * usual < 2 * WIDEST_COLUMN_SUMS)
    usual++;
  offer(rows, (Proposal){hold_in_block, STRATEGY_ROW_PER_BLOCK, .repeat = usual}, WIDEST_BLOCK);
  return true;
}

static void hold_thinly(Draft *draft, const Proposal *proposal) {
  Rows rows = rows_of(draft, proposal);
  Expr *threads = whole_warps(rows.planner, share(&rows, proposal->repeat * proposal->cluster));
  assign_rows(&rows, threads, proposal->repeat, number(rows.planner, proposal->cluster), 1, true);
  rows.region->loads_early = rows.region->is_latency_bound = true;
}

// With few rows latency rules, so each is spread thin, and all of its loads are issued at once.
bool propose_few_rows(const Rows *rows) {
  Draft *draft = rows->draft;
  Planner *planner = rows->planner;
  if (planner->mode != MODE_VECTOR || !rows->is_fixed || draft->partial || draft->shares_launch || draft->steps ||
      (rows->is_needed_again && knob(planner->options, "stream", 1) == 2))
    return false;
  SizeClass *sizes = size_class(draft);
  int64_t width = rows->width->integer;
  if (draft->may_ask) {
    int usual = rows->is_needed_again ? usual_repeat(rows) : 4,
        blocks = width <= 4 * WIDEST_BLOCK ? 1 : rows->largest_cluster;
    int most = blocks == 1 ? FEW_ROWS : 2 * sm_count(planner) / blocks;
    bool is_thin = width <= (blocks == 1 ? 2 * ((usual + 1) / 2) : blocks * usual) * WIDEST_BLOCK && width > WARP;
    sizes->has_few_rows = is_thin && ask(planner, is_few(rows, most));
    if (sizes->has_few_rows) sizes->most_rows = most;
  }
  if (!sizes->has_few_rows) return false;
  for (int cluster = 1; cluster <= rows->largest_cluster && width > (int64_t)WARP * cluster; cluster *= 2) {
    int last = 0;
    for (int threads = cluster == 1 ? 2 * WIDEST_BLOCK : WIDEST_BLOCK; threads >= CLUSTER_THREADS / 2; threads /= 2) {
      int repeat = (int)share(rows, threads * cluster)->integer;
      if (repeat == last || repeat > (last ? 8 : 16)) continue;
      last = repeat;
      Strategy strategy = cluster == 1 ? STRATEGY_FEW_ROWS_IN_BLOCKS : STRATEGY_FEW_ROWS_IN_CLUSTERS;
      propose(draft, (Proposal){hold_thinly, strategy, .repeat = repeat, .cluster = cluster, .plan = rows});
    }
  }
  return has_proposals(draft);
}
