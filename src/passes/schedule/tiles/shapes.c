#include "passes/schedule/tiles/shapes.h"

#include <assert.h>
#include <math.h>

#include "passes/schedule/fuse/product_operands.h"
#include "passes/schedule/tiles/chains.h"
#include "passes/schedule/tiles/direct.h"
#include "passes/schedule/tiles/runs.h"

enum { WIDEST = 256, TYPICAL_BATCH = 16, MOST_PARTS = 16, WEIGHING_INSTRUCTIONS = 7, PART_BYTES = 16 << 20 };
enum { WIDEST_DIRECT = 16, SHORTEST_RUN = 8, LONGEST_RUN = 32, MOST_WALK_WARPS = 16 };

Gpu gpu_of(const Planner *planner) {
  return (Gpu){planner->options->arch, sm_count(planner), planner->options->has_hopper_instructions};
}

bool is_only_copied(Expr *operand, Type storage) {
  Expr *read = under_zero_masks(operand, &(Expr *){0});
  return read && (read->op == OP_LOAD ? buffer_of_load(read)->storage : exact_storage(read)) == storage;
}

double stored_bytes(Planner *planner, Expr *operand, double elements) {
  double bytes = 0;
  Map seen = {.arena = planner->arena};
  ExprList reads = reads_of(operand);
  EACH(read, reads) {
    if (map_get(&seen, (*read)->tensor)) continue;
    map_put(&seen, (*read)->tensor, *read);
    bytes += type_bytes(exact_storage(*read)) *
             fmin(1, estimate(planner, outer_volume(planner, (*read)->tensor)) / elements);
  }
  return bytes;
}

// Whether chunks of it can be copied along this axis. A side may have been joined from several.
static bool runs_along(Planner *planner, Facts *facts, Expr *operand, Counter axis, int element_bytes) {
  Expr *condition, *read = under_zero_masks(operand, &condition);
  if (!read->count) return false;
  Expr *offset = simplify_expr(facts, row_major_offset(read));
  return could_move_in_runs(planner, offset, condition, axis.variable, VECTOR_BYTES / element_bytes);
}

static bool is_affine(Expr *operand, const Expr *variable) {
  ExprList parts = expr_parts(operand);
  EACH(part, parts) {
    bool is_bent = (*part)->op == OP_SELECT || ((*part)->op == OP_READ && *part != operand);
    if (is_bent && mentions(*part, variable)) return false;
  }
  return true;
}

// Whether a tile takes one element from each sector, because the tensor's last index is a batch.
static bool is_scattered(const Contraction *c, const Tensor *tensor, Expr *const *index) {
  int last = tensor->rank - 1;
  while (last >= 0 && expr_is(tensor->extents[last], 1)) last--;
  return last >= 0 && !mentions(index[last], c->row.variable) && !mentions(index[last], c->column.variable) &&
         !mentions(index[last], c->products.items[0].depth.variable) && !has_op(index[last], OP_READ);
}

static Side side_of(Planner *planner, const Contraction *c, bool is_right, Workload *work) {
  Counter counter = is_right ? c->column : c->row;
  const Factors *first = c->products.items;
  Side side = {.extent = typical(planner, counter.extent)};
  ExprList operands = {0};
  EACH(product, c->products) expr_list_add_once(&operands, is_right ? product->right : product->left);
  assert(operands.items);
  side.operands = operands.count;
  if (c->chain && !is_right) return side;
  Expr *elements = expr_mul(expr_mul(counter.extent, first->depth.extent),
                            is_right && c->group.variable ? c->group.extent : number(planner, 1));
  EACH(batch, c->batch)
  elements = mentions(operands.items[0], batch->variable) ? expr_mul(elements, batch->extent) : elements;
  EACH(operand, operands) {
    bool is_copied = is_only_copied(*operand, first->storage);
    side.stored_bytes += is_copied ? work->element_bytes : stored_bytes(planner, *operand, estimate(planner, elements));
    // Pairs share about half of them.
    if (!is_copied) side.instructions += (instructions_in(*operand) + 2) / 3;
    Facts *facts = facts_with(c->facts, first->depth);
    bool is_along_depth = !is_copied || runs_along(planner, facts, *operand, first->depth, work->element_bytes);
    bool is_along_side =
        !is_along_depth && work->element_bytes == 2 && runs_along(planner, facts, *operand, counter, 2);
    side.is_transposed |= is_along_side;
    Expr *read = is_along_depth || is_along_side ? NULL : under_zero_masks(*operand, &(Expr *){0});
    side.is_scattered |= read && is_scattered(c, read->tensor, read->args);
    work->copies_chunks &= is_along_depth || is_along_side;
    work->copies_boxes &= is_affine(*operand, counter.variable) && is_affine(*operand, first->depth.variable);
  }
  return side;
}

static void add_chain(Planner *planner, const Contraction *c, Workload *work) {
  ExprList terms = chain_terms(planner, c->chain);
  PUSH(planner->arena, &terms, c->products.items[0].left);
  work->scores = c->chain->scores.count;
  work->has_unknown_rows =
      facts_interval(planner->variant.facts, c->row.extent).high > INT32_MAX && !c->chain->has_few_rows;
  work->term_instructions = c->chain->weighing.logit ? WEIGHING_INSTRUCTIONS : 1;
  EACH(scores, c->chain->scores)
  work->score_depth += round_up(padded_depth(planner, scores->depth.extent, false), PANEL_BYTES / 2);
  work->columns.stored_bytes += 2 * work->score_depth / work->columns.extent;
  EACH(term, terms) {
    work->has_diagonal |= (*term)->op == OP_SELECT && mentions((*term)->args[0], c->row.variable);
    work->term_instructions += instructions_in(*term) / 2;
    ExprList reads = reads_of(*term);
    EACH(read, reads) {
      if (mentions(*read, c->products.items[0].depth.variable))
        work->term_bytes += stored_bytes(planner, *read, work->rows.extent * work->depth) /
                            (mentions(*read, c->row.variable) ? 1 : work->rows.extent);
    }
  }
}

static void count_run_loads(Planner *planner, const Contraction *c, bool is_right, Workload *work) {
  Side *side = is_right ? &work->columns : &work->rows;
  ExprList operands = {0};
  EACH(product, c->products) expr_list_add_once(&operands, is_right ? product->right : product->left);
  EACH(operand, operands) {
    const DirectOperand *direct = direct_operand(planner, c->facts, *operand, c->products.items[0].depth, work->run);
    side->run_loads += direct->loads.count;
    EACH(load, direct->loads) side->run_words += (load->elements.count * type_bytes(load->storage) + 3) / 4;
  }
}

// A run fills a vector of the operand that is packed most tightly.
static void add_runs(Planner *planner, const Contraction *c, Workload *work) {
  // The order of a direct product's sums depends on its shape.
  if (c->chain || work->groups || work->folds || work->element_bytes != 2 || !expr_is(c->source->repeat.extent, 1) ||
      planner->mode > MODE_RAGGED || planner->options->batch_invariant ||
      fmin(work->rows.extent, work->columns.extent) > WIDEST_DIRECT)
    return;
  double bytes =
      fmin(work->rows.stored_bytes / work->rows.operands, work->columns.stored_bytes / work->columns.operands);
  int run = SHORTEST_RUN;
  while (run < LONGEST_RUN && run * bytes < VECTOR_BYTES) run *= 2;
  if (facts_divisor(planner->variant.facts, c->products.items[0].depth.extent) % (QUAD * run)) return;
  work->run = run;
  count_run_loads(planner, c, false, work);
  count_run_loads(planner, c, true, work);
}

static Workload workload_of(Planner *planner, const Contraction *c) {
  const Factors *first = c->products.items;
  Expr *depth = first->depth.extent;
  Workload work = {.batches = 1,
                   .depth = typical(planner, depth) *
                            fmin(estimate(planner, c->source->repeat.extent),
                                 expr_is_const(c->source->repeat.extent) ? INFINITY : TYPICAL_BATCH),
                   .products = c->products.count,
                   .element_bytes = type_bytes(first->storage),
                   .copies_boxes = true,
                   .copies_chunks = planner->mode <= MODE_RAGGED,
                   .groups = c->group.variable ? fmin(estimate(planner, c->group.extent), WARP * 2) : 0,
                   .folds = c->fold || (type_is_float(first->storage) && type_bytes(first->storage) == 1)};
  double unknown = 1;
  EACH(batch, c->batch) {
    if (expr_is_const(batch->extent))
      work.batches *= (double)batch->extent->integer;
    else
      unknown = TYPICAL_BATCH;
  }
  work.batches *= unknown;
  work.rows = side_of(planner, c, false, &work);
  work.columns = side_of(planner, c, true, &work);
  if (c->chain) add_chain(planner, c, &work);
  add_runs(planner, c, &work);
  EACH(root, c->roots) {
    work.final_instructions += instructions_in(root->value) + (root->position ? WEIGHING_INSTRUCTIONS : 2);
    work.result_bytes += root->position ? 0 : is_scattered(c, root->tensor, root->index) ? SECTOR_BYTES : 2;
  }
  return work;
}

static Workload swapped(Workload work) {
  Side rows = work.rows;
  work.rows = work.columns;
  work.columns = rows;
  work.groups_are_columns = true;
  // Its stores take one element each.
  work.final_instructions += 6 * work.result_bytes;
  work.result_bytes *= 2;
  return work;
}

typedef struct {
  Planner *planner;
  const Contraction *c;
  Workload work;
  bool may_split;
  Choice choice;
} Chooser;

static bool is_better(Proposal a, Proposal b) {
  return isfinite(a.microseconds) &&
         (a.settings_met != b.settings_met ? a.settings_met > b.settings_met : a.microseconds < b.microseconds);
}

static void propose(Chooser *chooser, TileShape shape) {
  Planner *planner = chooser->planner;
  double time = predicted_microseconds(gpu_of(planner), &chooser->work, &shape);
  // What `--schedule` asks for wins wherever it fits.
  const char *names[] = {"tile_rows", "tile_columns", "tile_step", "tile_warps", "tile_parts", "cluster", "tile_teams"};
  int values[] = {rows_of(&shape), shape.columns, shape.step,          multiplying_threads(&shape) / WARP,
                  shape.parts,     shape.cluster, 1 + shape.alternates};
  Proposal proposal = {shape, time, 0};
  for (int i = 0; i < COUNT_OF(names); i++) proposal.settings_met += knob(planner->options, names[i], 0) == values[i];
  Choice *choice = &chooser->choice;
  if (is_better(proposal, choice->best)) {
    choice->runner_up = choice->best;
    choice->best = proposal;
  } else if (is_better(proposal, choice->runner_up)) {
    choice->runner_up = proposal;
  }
}

static void propose_walks(Chooser *chooser, TileShape shape) {
  const Workload *work = &chooser->work;
  Planner *planner = chooser->planner;
  bool is_chain = chooser->c->chain;
  int shortest = is_chain ? 16 : PANEL_BYTES / work->element_bytes;
  // Lines of stored bytes are as long as a panel's; one fold of 8-bit floats is as deep as they stay accurate.
  int longest = is_chain                  ? multiplying_threads(&shape) == WARP ? shortest : 128
                : work->rows.instructions ? 4 * shortest
                                          : shortest;
  bool may_share = shape.uses_warpgroups && work->copies_boxes && !is_chain && !work->groups &&
                   !work->rows.instructions && !work->columns.instructions && shape.columns * work->products >= 128 &&
                   largest_cluster(planner) > 1;
  double part_bytes = work->batches * work->rows.extent * work->columns.extent * sizeof(float);
  for (shape.step = shortest; shape.step <= longest; shape.step *= 2) {
    // A step's barrier and addresses need enough work beside them, unless deep heads leave no room for it.
    int least = shape.uses_warpgroups || work->score_depth + shape.columns <= 96 ? 64 : 0;
    if (is_chain && shape.step < least && shape.step < longest && work->score_depth <= WIDEST) continue;
    for (shape.parts = 1; shape.parts == 1 ||
                          (chooser->may_split && shape.parts <= MOST_PARTS && shape.parts * part_bytes <= PART_BYTES);
         shape.parts++)
      for (shape.cluster = 1; shape.cluster <= 1 + may_share; shape.cluster++) propose(chooser, shape);
  }
}

static void propose_widths(Chooser *chooser, TileShape shape) {
  if (chooser->c->chain) {
    int width = padded_depth(chooser->planner, chooser->c->column.extent, false);
    shape.columns = width <= WIDEST ? width : round_up(width / ((width + WIDEST - 1) / WIDEST), 64);
    if (width && shape.column_warps == 1) propose_walks(chooser, shape);
    return;
  }
  static const int widths[] = {8, 16, 32, 64, 96, 128, 192, WIDEST};
  for (int i = 0; i < COUNT_OF(widths); i++) {
    shape.columns = widths[i];
    bool is_too_narrow = shape.columns < 16 * shape.column_warps &&
                         (shape.column_warps > 1 || chooser->work.columns.is_transposed || !shape.uses_warpgroups);
    if (!is_too_narrow && (shape.column_warps == 1 || !chooser->work.rows.instructions)) propose_walks(chooser, shape);
  }
}

static void propose_direct(Chooser *chooser, bool is_swapped) {
  TileShape shape = {.row_warps = 1,
                     .column_warps = 1,
                     .columns = 8,
                     .parts = 1,
                     .cluster = 1,
                     .run = chooser->work.run,
                     .is_swapped = is_swapped};
  int64_t divisor = facts_divisor(chooser->planner->variant.facts, chooser->c->products.items[0].depth.extent);
  while (shape.columns < fmin(chooser->work.columns.extent, WIDEST_DIRECT)) shape.columns *= 2;
  int most_blocks = shape.columns * chooser->work.products > WIDEST_DIRECT ? 1 : 2; // more would spill
  for (shape.row_blocks = 1; shape.row_blocks <= most_blocks; shape.row_blocks++)
    for (shape.step = QUAD * shape.run; shape.step <= WIDEST && divisor % shape.step == 0; shape.step *= 2)
      for (shape.walk_warps = 1; shape.walk_warps <= MOST_WALK_WARPS; shape.walk_warps++) propose(chooser, shape);
}

static void propose_warps(Chooser *chooser, bool is_swapped) {
  static const struct {
    bool uses_warpgroups, alternates;
    int row_warps, column_warps, row_blocks;
  } teams[] = {{true, false, 8, 1, 1},  {true, false, 4, 1, 1},  {true, false, 12, 1, 1}, {true, false, 16, 1, 1},
               {true, false, 8, 1, 2},  {true, true, 4, 1, 2},   {true, true, 4, 1, 1},   {false, false, 4, 1, 1},
               {false, false, 4, 1, 2}, {false, false, 2, 2, 2}, {false, false, 2, 2, 4}, {false, false, 1, 1, 1}};
  const Chain *chain = chooser->c->chain;
  // A tile of 16 rows has no use for more warps, whose blocks take other parts of the walk instead.
  bool has_one_warp = chain && chain->has_few_rows && chooser->work.rows.extent <= 32;
  bool has_warpgroups = gpu_of(chooser->planner).has_warpgroups && chooser->work.copies_chunks &&
                        chooser->planner->mode <= MODE_RAGGED && !has_one_warp &&
                        knob(chooser->planner->options, "wgmma", 2) == 2;
  for (int i = 0; i < COUNT_OF(teams); i++) {
    TileShape shape = {
        teams[i].uses_warpgroups,          teams[i].row_warps,      teams[i].column_warps, teams[i].row_blocks,
        .alternates = teams[i].alternates, .is_swapped = is_swapped};
    // The others need both warpgroups at once, to overlap the work inside a step.
    if (shape.alternates && (chain || chooser->work.folds || chooser->work.rows.instructions ||
                             !expr_is(chooser->c->source->repeat.extent, 1)))
      continue;
    bool is_lone = multiplying_threads(&shape) == WARP;
    // Code that is seldom run is kept short.
    bool is_large = shape.row_blocks > 1 && chooser->planner->mode > MODE_RAGGED;
    // A short chain waits for each of its stages in turn, which many small blocks on an SM may hide better.
    bool is_offered = shape.uses_warpgroups ? has_warpgroups : !has_warpgroups || (chain && chooser->work.depth <= 128);
    if (is_offered && !is_large && (is_lone ? chain != NULL : !has_one_warp)) propose_widths(chooser, shape);
  }
  if (chooser->work.run && chooser->work.columns.extent <= chooser->work.rows.extent)
    propose_direct(chooser, is_swapped);
}

Choice choose_shape(Planner *planner, const Contraction *c, bool may_split) {
  Workload work = workload_of(planner, c);
  Chooser chooser = {
      planner, c, work, may_split, {.best.microseconds = INFINITY, .runner_up.microseconds = INFINITY, .work = work}};
  bool reduces_rows = false, reduces_columns = false;
  EACH(root, c->roots) {
    reduces_columns |= root->reduces_columns;
    reduces_rows |= root->reduces_rows && !root->reduces_columns;
  }
  // A warp holds more columns than rows, so what is reduced had better be the columns.
  if (c->chain || reduces_columns || !reduces_rows) propose_warps(&chooser, false);
  chooser.work = swapped(work);
  if (!c->chain && !reduces_columns) propose_warps(&chooser, true);
  return chooser.choice;
}

const char *describe_shape(Arena *arena, const TileShape *shape) {
  Text text = {.arena = arena};
  int warps = multiplying_threads(shape) / WARP, teams = shape->uses_warpgroups ? warps / 4 : warps;
  text_printf(&text, "%stiles of %d by %d in steps of %d, %s in %d warp%s%s", shape->is_swapped ? "transposed " : "",
              rows_of(shape), shape->columns, shape->step, shape->uses_warpgroups ? "wgmma" : "mma.sync", teams,
              shape->uses_warpgroups ? "group" : "", teams > 1 ? "s" : "");
  if (shape->alternates) text_printf(&text, " that alternate");
  if (shape->run) text_printf(&text, "%s, from registers", teams > 1 ? " in turn" : "");
  if (shape->cluster > 1) text_printf(&text, ", pairs of blocks");
  if (shape->parts > 1) text_printf(&text, ", %d parts", shape->parts);
  return text_string(&text);
}
