// Proposes blocks that stay on their SMs and loop over the rows that they hold, so that they can also keep column sums.
#include "passes/schedule/layout/rows.h"

void lay_out_resident(const Rows *rows, const Proposal *proposal) {
  Planner *planner = rows->planner;
  Region *region = rows->region;
  if (!rows->sums_columns || rows->row->is_looped) return;
  // With 128 registers each, an SM holds one block of the widest kind.
  Expr *blocks_per_sm = proposal->waves ? number(planner, proposal->waves)
                                        : on_sizes(planner, expr_div(number(planner, WIDEST_BLOCK), region->threads));
  walk_in_parts(rows->draft, rows->outer, rows->outer->threads, proposal->rows ? proposal->rows : 1, blocks_per_sm);
  region->max_threads = WIDEST_BLOCK;
  bool is_settled = expr_is_const(blocks_per_sm) && (!rows->draft->has_varying_block || proposal->waves);
  region->min_blocks = is_settled ? (int)blocks_per_sm->integer : 1;
  region->rows_ahead = on_sizes(
      planner, expr_with_int(OP_MUL, expr_mul(rows->outer->blocks, rows->outer->threads), rows->outer->repeat));
  region->stores_evict_first = true;
  region->strategy = STRATEGY_ROWS_AND_COLUMN_SUMS;
}

void propose_resident(const Rows *rows, Proposal held, int threads) {
  Draft *draft = rows->draft;
  if (!rows->sums_columns) {
    propose(draft, held);
    return;
  }
  bool has_choices = rows->is_fixed && threads && !rows->planner->is_rare && !draft->steps;
  EACH_CHOICE(at_once, draft, "reuse", 1, 2, 4) {
    held.rows = *at_once;
    held.waves = knob(rows->planner->options, "waves", 0);
    bool is_forced = knob(rows->planner->options, "reuse", 0);
    if (*at_once > 1 && !is_forced && !(has_choices && may_repeat(draft, *at_once, 2 * held.repeat * rows->registers)))
      continue;
    if (held.waves || !has_choices) {
      propose(draft, held);
      continue;
    }
    for (held.waves = 1; held.waves * threads <= 2 * WIDEST_BLOCK && held.waves <= 6; held.waves++)
      propose(draft, held);
  }
}
