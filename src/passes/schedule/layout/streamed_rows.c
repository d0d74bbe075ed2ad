// Proposes to walk each row in a loop: with lanes of a warp, a block or a cluster. A row that is needed again is read
// again.
#include "passes/schedule/layout/rows.h"

enum { FLYING_REGISTERS = 16 }; // of loads, by which a row counts as long

static void stream_in_block(Draft *draft, const Proposal *proposal) {
  Rows rows = rows_of(draft, proposal);
  Expr *threads = number(rows.planner, proposal->threads);
  if (rows.outer)
    threads = threads_for_row(&rows, proposal->turns * proposal->repeat, picked_lanes(&rows), proposal->threads);
  assign_rows(&rows, threads, proposal->repeat, number(rows.planner, 1), proposal->threads, false);
  rows.region->is_latency_bound = !rows.outer;
  lay_out_resident(&rows, proposal);
}

// The parts of a split reduction, which one turn should take.
static void merge_parts(Draft *draft, const Proposal *proposal) {
  Rows rows = rows_of(draft, proposal);
  Expr *threads = number(rows.planner, proposal->threads);
  if (rows.outer) threads = power_of_two_for(rows.planner, rows.width, picked_lanes(&rows), proposal->threads);
  assign_rows(&rows, threads, proposal->repeat, number(rows.planner, 1), proposal->threads, false);
  rows.region->is_latency_bound = true;
  lay_out_resident(&rows, proposal);
}

static void stream_in_cluster(Draft *draft, const Proposal *proposal) {
  Rows rows = rows_of(draft, proposal);
  Planner *planner = rows.planner;
  Expr *cluster = number(planner, proposal->cluster);
  if (!proposal->cluster) {
    // Rounded up, these still fit in one wave.
    Expr *wanted = expr_min(share(&rows, proposal->threads),
                            divide_up(planner, number(planner, 3LL * sm_count(planner)), rows.count));
    cluster = power_of_two_for(planner, wanted, 2, rows.largest_cluster);
  }
  assign_rows(&rows, number(planner, proposal->threads), proposal->repeat, cluster, 1, false);
}

static void propose_clusters(const Rows *rows) {
  Draft *draft = rows->draft;
  Proposal proposal = {stream_in_cluster, STRATEGY_ROW_STREAMED_BY_CLUSTER, .plan = rows};
  // Where the number of rows decides, the launcher sizes the clusters.
  bool is_sized_later = !rows->is_read_again && !expr_is_const(rows->count);
  EACH_CHOICE(threads, draft, "threads", USUAL_THREADS, WIDEST_BLOCK) {
    EACH_CHOICE(repeat, draft, "repeat", 1, 2, 4, 8) {
      for (int cluster = rows->largest_cluster; cluster > 1 && may_repeat(draft, *repeat, 2 * rows->registers);
           cluster /= 2) {
        proposal.threads = *threads;
        proposal.repeat = *repeat;
        proposal.cluster = is_sized_later ? 0 : cluster;
        // In one turn, a row that is needed again is held.
        bool is_held =
            rows->is_needed_again && rows->is_fixed && rows->width->integer <= (int64_t)cluster * *threads * *repeat;
        if (!is_held || is_sized_later) propose(draft, proposal);
        if (is_sized_later || (rows->is_read_again && !rows->is_fixed)) break;
      }
    }
  }
}

static void propose_blocks(const Rows *rows) {
  Draft *draft = rows->draft;
  Proposal proposal = {stream_in_block, rows->is_read_again ? STRATEGY_REREAD_ROWS : STRATEGY_STREAMED_ROWS,
                       .plan = rows};
  EACH_CHOICE(threads, draft, "threads", USUAL_THREADS, USUAL_THREADS / 2, WIDEST_BLOCK) {
    if (draft->shares_launch && *threads != *block_sizes(draft)) continue;
    EACH_CHOICE(repeat, draft, "repeat", 1, 2, 4, 8, 16) {
      Expr *last = NULL;
      for (int turns = 1; turns <= 16 && may_repeat(draft, *repeat, 2 * rows->registers); turns *= 2) {
        Expr *lanes = rows->outer ? threads_for_row(rows, turns * *repeat, picked_lanes(rows), *threads) : rows->count;
        // In one turn, a row that is needed again is held.
        bool is_held = rows->is_needed_again && turns == 1 && rows->outer && !knob(rows->planner->options, "stream", 0);
        if (lanes == last || is_held || (turns > 4 && !rows->is_fixed)) continue;
        last = lanes;
        proposal.threads = *threads;
        proposal.repeat = *repeat;
        proposal.turns = turns;
        propose_resident(rows, proposal, 0);
      }
    }
  }
}

void propose_streamed_rows(const Rows *rows) {
  Draft *draft = rows->draft;
  Planner *planner = rows->planner;
  int usual = rows->registers < FLYING_REGISTERS ? FLYING_REGISTERS / rows->registers : 1;
  if (rows->region->reductions.count && rows->region->reductions.items[0]->merges) {
    Proposal proposal = {merge_parts, STRATEGY_STREAMED_ROWS,
                         .threads = knob(planner->options, "threads", USUAL_THREADS),
                         .repeat = planner->mode == MODE_GENERAL && usual > 4 ? 4 : usual, .plan = rows};
    if (!rows->outer && !draft->shares_launch &&
        !is_known(planner, expr_substitute(fits(rows, proposal.threads * proposal.repeat), &planner->variant.derived)))
      proposal.threads = 2 * WIDEST_BLOCK;
    propose(draft, proposal);
    return;
  }
  bool may_cluster = rows->largest_cluster > 1 && !reduced_digits(&rows->region->reductions, REDUCE_SCAN) &&
                     !draft->is_lesser && !draft->partial && planner->mode <= MODE_RAGGED &&
                     tile_elements(rows->region, ~draft->results) > 1;
  // Rows that are read again are few at a time, so that they are still in L2. Others need clusters only to fill the
  // GPU.
  int longest = 2 * USUAL_THREADS * usual, few = 2 * sm_count(planner);
  Expr *is_long = expr_unary(OP_NOT, fits(rows, longest));
  Expr *suits_clusters = on_sizes(planner, rows->is_read_again ? is_long : expr_and(is_long, is_few(rows, few)));
  SizeClass *sizes = size_class(draft);
  if (draft->may_ask && may_cluster && !expr_is_const(suits_clusters)) {
    sizes->needs_clusters = ask(planner, suits_clusters);
    if (sizes->needs_clusters && !sizes->least_width) sizes->least_width = row_elements(rows, longest);
    if (!rows->is_read_again) *(sizes->needs_clusters ? &sizes->most_rows : &sizes->least_rows) = few;
  }
  if (may_cluster && (sizes->needs_clusters || expr_is(suits_clusters, true))) propose_clusters(rows);
  if (!sizes->needs_clusters || !has_proposals(draft)) propose_blocks(rows);
}
