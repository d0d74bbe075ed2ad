#include "passes/schedule/tiles/program.h"

#include <math.h>

#include "passes/schedule/tiles/chains.h"
#include "passes/schedule/tiles/direct.h"
#include "passes/schedule/tiles/live_table.h"
#include "passes/schedule/tiles/masks.h"
#include "passes/schedule/tiles/results.h"
#include "passes/schedule/tiles/shared_tiles.h"
#include "passes/schedule/tiles/tables.h"

enum {
  SECTION_BYTES = 24 << 20, // of what a section's walks read, which L2 then holds
  SECTION_TILES = 16,
  LONE_WARPS_PER_SM = 16, // items, for a walk that is split among blocks of one warp
  LONG_WALK = 1024,
  INVARIANT_PARTS = 16,
  BRIEF_MICROSECONDS = 150,
};

typedef struct {
  Planner *planner;
  const Contraction *c;
  TileProgram *program;
  TileBuilder tiles;
  Task task;
  int axes_made;
} Builder;

static TileAxis *new_axis(Builder *b, Counter counter, int tile) {
  Planner *planner = b->planner;
  TileAxis *axis = NEW(planner->arena, TileAxis);
  *axis = (TileAxis){counter.variable, counter.extent, tile, .first = number(planner, 0), .end = counter.extent};
  if (!is_known(planner, expr_with_int(OP_LE, counter.extent, tile)) ||
      counter.variable == index_variable(planner, ROLE_WALK, 0)) {
    axis->number = index_variable(planner, ROLE_TILE, b->axes_made++);
    axis->first = expr_with_int(OP_MUL, axis->number, tile);
  }
  if (axis->number ? facts_divisor(planner->variant.facts, counter.extent) % tile == 0 : expr_is(counter.extent, tile))
    axis->end = NULL;
  return axis;
}

static void add_groups(Builder *b) {
  Planner *planner = b->planner;
  TileAxis *axis = b->program->shape.is_swapped ? b->program->columns : b->program->rows;
  axis->number = NULL;
  axis->first = index_variable(planner, ROLE_FIRST, 0);
  axis->end = index_variable(planner, ROLE_END, 0);
  Tensor *ends = b->c->group_ends;
  if (!is_stored(planner, ends) || !buffer_holding(planner, ends, 0)->elements) {
    Tensor copy = {.node.name = "ends",
                   .kind = TENSOR_MAP,
                   .location = ends->location,
                   .type = ends->type,
                   .rank = 1,
                   .extents = {ends->extents[0]}};
    copy.body = read_in_order(planner, ends, 0);
    store_tensor(planner, ends = add_tensor(planner, copy), "the groups' ends are read from memory");
  }
  AxisGroups groups = {b->c->group.variable, b->c->group.extent, buffer_holding(planner, ends, 0), axis};
  PUSH(planner->arena, &b->task.reads, groups.ends);
  b->program->groups = arena_copy(planner->arena, &groups, sizeof groups);
  b->tiles.facts = facts_with(b->tiles.facts, b->c->group);
}

static void add_axes(Builder *b) {
  TileProgram *program = b->program;
  const Contraction *c = b->c;
  const TileShape *shape = &program->shape;
  // A cluster's last block may have no rows at all.
  program->rows = new_axis(b, shape->is_swapped ? c->column : c->row, rows_of(shape) * shape->cluster);
  if (shape->cluster > 1) {
    Expr *tile = index_variable(b->planner, ROLE_TILE, 0);
    *program->rows = (TileAxis){program->rows->variable,
                                program->rows->extent,
                                rows_of(shape),
                                tile,
                                expr_with_int(OP_MUL, tile, rows_of(shape)),
                                program->rows->end};
  }
  b->axes_made = 1;
  program->columns = new_axis(b, shape->is_swapped ? c->row : c->column, shape->columns);
  program->walk = new_axis(b, c->products.items[0].depth, shape->step);
  program->batch = c->batch;
  program->repeat = c->source->repeat;
  b->tiles =
      (TileBuilder){b->planner, program, facts_with(facts_with(c->facts, c->products.items[0].depth), program->repeat)};
  if (c->group.variable) add_groups(b);
}

static Expr *loaded(Builder *b, Facts *facts, Expr *e) {
  return inlined_to_loads(b->planner, facts, e, &b->task.reads);
}

// Packing an operand rounds it.
static Expr *unrounded(Expr *e, Type storage) {
  if (e->op == OP_SELECT)
    return expr_select(e->args[0], unrounded(e->args[1], storage), unrounded(e->args[2], storage));
  return e->op == OP_CONVERT && e->storage == storage && e->args[0]->type == e->type && type_is_float(storage)
             ? e->args[0]
             : e;
}

static Expr *operand(Builder *b, Facts *facts, Expr *e, Type storage) {
  return unrounded(loaded(b, facts, e), storage);
}

// An axis that is the same as the columns or as an earlier depth is that one, so that their tiles can be too.
static const TileAxis *depth_axis(Builder *b, Counter depth) {
  TileProgram *program = b->program;
  int tile = padded_depth(b->planner, depth.extent, false);
  if (program->columns->extent == depth.extent && program->columns->tile == tile) return program->columns;
  EACH(scores, program->scores) {
    if (scores->depth->extent == depth.extent) return scores->depth;
  }
  return new_axis(b, depth, tile);
}

static void add_scores(Builder *b, const Factors *factors) {
  TileProgram *program = b->program;
  TileProduct scores = {factors->storage, program->walk, depth_axis(b, factors->depth), .count = 1,
                        .results = {factors->result}};
  Facts *facts = facts_with(b->tiles.facts, (Counter){scores.depth->variable, scores.depth->extent});
  Expr *left =
      operand(b, facts, replaced_in(factors->left, factors->depth.variable, scores.depth->variable), factors->storage);
  Expr *right =
      operand(b, facts, replaced_in(factors->right, factors->depth.variable, scores.depth->variable), factors->storage);
  scores.left = operand_tile(&b->tiles, left, factors->storage, program->rows, scores.depth, RING_RESIDENT);
  scores.rights[0] = operand_tile(&b->tiles, right, factors->storage, program->walk, scores.depth, RING_SCORES);
  PUSH(b->planner->arena, &program->scores, scores);
}

// Whether the tile follows the product's last in shared memory as further columns would.
static bool can_join(const TileProgram *program, const TileProduct *product, const SharedTile *right) {
  const SharedTile *last = product->rights[product->count - 1];
  int count = program->tiles.count, columns = program->columns->tile;
  bool is_next = program->tiles.items[count - 1] == right && count > 1 && program->tiles.items[count - 2] == last;
  bool are_panels = is_transposed(right, product) ? columns % (PANEL_BYTES / 2) == 0
                                                  : program->walk->tile * type_bytes(right->storage) == PANEL_BYTES;
  return program->shape.uses_warpgroups && is_next && are_panels && last->lines == right->lines &&
         (product->count + 1) * columns <= 256;
}

static DirectOperand *direct_side(Builder *b, const Factors *factors, int side) {
  TileProgram *program = b->program;
  Expr *value =
      operand(b, b->tiles.facts, side == program->shape.is_swapped ? factors->left : factors->right, factors->storage);
  EACH(earlier, program->sums) {
    if (earlier->direct[side]->whole == value) return earlier->direct[side];
  }
  return direct_operand(b->planner, b->tiles.facts, value, factors->depth, program->shape.run);
}

static void add_direct_product(Builder *b, const Factors *factors) {
  TileProgram *program = b->program;
  TileProduct product = {factors->storage, program->columns, program->walk, .count = 1, .results = {factors->result}};
  for (int side = 0; side < 2; side++) product.direct[side] = direct_side(b, factors, side);
  program->run = run_number(b->planner);
  PUSH(b->planner->arena, &program->sums, product);
}

static void add_product(Builder *b, const Factors *factors) {
  TileProgram *program = b->program;
  Type storage = factors->storage;
  bool is_swapped = program->shape.is_swapped;
  Expr *left = is_swapped ? factors->right : factors->left;
  if (!b->c->chain) left = operand(b, b->tiles.facts, left, storage);
  Expr *right = operand(b, b->tiles.facts, is_swapped ? factors->left : factors->right, storage);
  TileProduct product = {storage, program->columns, program->walk, .count = 1, .results = {factors->result}};
  if (b->c->chain || (type_bytes(storage) == 2 && !is_only_copied(left, storage)))
    product.computed = left;
  else
    product.left = operand_tile(&b->tiles, left, storage, program->rows, program->walk, RING_SUMS);
  product.rights[0] = operand_tile(&b->tiles, right, storage, program->columns, program->walk, RING_SUMS);
  product.is_weighted = program->weighing.logit && mentions(left, program->weighing.weight);
  TileProduct *last = program->sums.count ? &program->sums.items[program->sums.count - 1] : NULL;
  if (last && last->left == product.left && last->computed == product.computed &&
      can_join(program, last, product.rights[0])) {
    last->rights[last->count] = product.rights[0];
    last->results[last->count++] = product.results[0];
  } else {
    PUSH(b->planner->arena, &program->sums, product);
  }
}

static void add_chain(Builder *b) {
  TileProgram *program = b->program;
  const Chain *chain = b->c->chain;
  EACH(scores, chain->scores) add_scores(b, scores);
  program->weighing = chain->weighing;
  EACH(state, chain->states) PUSH(b->planner->arena, &program->states, *state);
}

static void stage_operands(Builder *b) {
  TileProgram *program = b->program;
  program->live = program->whole = (Span){number(b->planner, 0), program->walk->extent};
  EACH(product, program->sums) {
    if (product->computed) product->computed = with_staged_loads(&b->tiles, product->computed, RING_SUMS);
  }
}

static void mark_steps(Builder *b, Facts *facts) {
  Planner *planner = b->planner;
  TileProgram *program = b->program;
  // The pipeline of mma.sync counts on its steps being in a row.
  bool may_skip =
      program->shape.uses_warpgroups && program->rows->number && typical(planner, program->walk->extent) >= LONG_WALK;
  Expr *mask = may_skip ? scattered_mask(planner, facts, program) : NULL;
  Expr *table = mask ? add_live_table(planner, program, mask, b->c->source->tensor->location) : NULL;
  if (table) program->step_marks = loaded(b, facts, table);
}

// A chain's terms still read tensors until here.
static void stage_terms(Builder *b) {
  TileProgram *program = b->program;
  Facts *facts = facts_with(b->c->facts, program->repeat);
  mark_steps(b, facts);
  VEC(Expr **) terms = {0};
  if (program->weighing.logit) PUSH(b->planner->arena, &terms, &program->weighing.logit);
  EACH(state, program->states) PUSH(b->planner->arena, &terms, &state->term);
  PUSH(b->planner->arena, &terms, &program->sums.items[0].computed);
  if (!b->c->chain->has_few_rows)
    replace_by_tables(b->planner, program, b->tiles.facts, terms.items, terms.count, b->c->source->tensor->location);
  EACH(term, terms) **term = loaded(b, b->tiles.facts, **term);
  program->sums.items[0].computed = unrounded(program->sums.items[0].computed, program->sums.items[0].storage);
  program->live = live_span(b->planner, facts, program);
  EACH(term, terms) **term = with_staged_loads(&b->tiles, **term, RING_TERMS);
  bound_walk(b->planner, facts, program);
  if (program->live.high != program->walk->extent) program->walk->end = index_variable(b->planner, ROLE_END, 1);
}

static void add_fold(Builder *b) {
  TileProgram *program = b->program;
  const TileProduct *product = program->sums.items;
  program->total = value_variable(b->planner, ROLE_TOTAL, 0, TYPE_F32);
  if (b->c->fold) program->fold = loaded(b, facts_with(b->c->facts, program->repeat), b->c->fold);
  // The tensor cores add products of 8-bit floats with fewer bits than a float has.
  program->folds_each_step = type_is_float(product->storage) && type_bytes(product->storage) == 1 && !b->c->fold;
  if (program->folds_each_step) program->fold = product->results[0];
}

static Expr *tiles_of_axis(const Builder *b, const TileAxis *axis, int together) {
  const AxisGroups *groups = b->program->groups;
  Expr *tiles = expr_ceil_div(axis->extent, number(b->planner, (int64_t)axis->tile * together));
  return groups && groups->axis == axis ? expr_min(expr_add(tiles, groups->count), axis->extent) : tiles;
}

// The least count that leaves as few sections as `most` does.
static Expr *even_section(Expr *members, Expr *most) {
  members = expr_with_int(OP_MAX, members, 1);
  return expr_with_int(
      OP_MAX, expr_ceil_div(members, expr_with_int(OP_MAX, expr_ceil_div(members, expr_with_int(OP_MAX, most, 1)), 1)),
      1);
}

// Few rows leave the GPU idle unless their walks are split. How long those are, only the device may know.
static Expr *parts_of_walk(const Builder *b, Expr *items) {
  Planner *planner = b->planner;
  const TileProgram *program = b->program;
  if (!b->c->chain || !b->c->chain->has_few_rows || b->c->roots.items[0].tensor != b->c->source->tensor)
    return number(planner, program->shape.parts);
  Expr *most = expr_ceil_div(program->walk->extent, number(planner, program->shape.step));
  if (planner->options->batch_invariant) return number(planner, INVARIANT_PARTS);
  int per_sm =
      knob(planner->options, "tile_items", multiplying_threads(&program->shape) == WARP ? LONE_WARPS_PER_SM : 2);
  Expr *wanted = expr_div(number(planner, (int64_t)per_sm * sm_count(planner)), expr_with_int(OP_MAX, items, 1));
  return on_sizes(planner, expr_with_int(OP_MAX, expr_min(wanted, most), 1));
}

static void order_items(Builder *b) {
  Planner *planner = b->planner;
  TileProgram *program = b->program;
  const TileShape *shape = &program->shape;
  Expr *batches = number(planner, 1), *row_tiles = tiles_of_axis(b, program->rows, shape->cluster);
  EACH(batch, program->batch) batches = expr_mul(batches, batch->extent);
  Expr *items = expr_mul(expr_mul(batches, row_tiles), tiles_of_axis(b, program->columns, 1));
  program->part = (Counter){index_variable(planner, ROLE_PART, 0), parts_of_walk(b, items)};
  program->items = on_sizes(planner, expr_mul(items, program->part.extent));
  bool low_moves = mentions(program->live.low, program->rows->variable),
       high_moves = mentions(program->live.high, program->rows->variable);
  program->runs_longest_first = low_moves != high_moves && program->rows->number;
  program->rows_run_backwards = high_moves && !low_moves;
  if (program->runs_longest_first) {
    int64_t bytes = program->rings[RING_SCORES].slot_bytes + program->rings[RING_SUMS].slot_bytes;
    Expr *steps = expr_with_int(OP_MAX, expr_ceil_div(program->walk->extent, number(planner, shape->step)), 1);
    program->section =
        on_sizes(planner, even_section(batches, expr_div(number(planner, SECTION_BYTES / bytes), steps)));
  } else if (!program->groups && program->rows->number && program->columns->number) {
    program->section = on_sizes(planner, even_section(row_tiles, number(planner, SECTION_TILES / shape->cluster)));
  }
  b->task.has_resident_blocks = program->is_persistent = shape->uses_warpgroups;
  Expr *clusters = program->is_persistent ? expr_with_int(OP_MIN, program->items, sm_count(planner) / shape->cluster)
                                          : program->items;
  b->task.blocks = on_sizes(planner, expr_with_int(OP_MUL, clusters, shape->cluster));
}

static Expr *bytes_of(Planner *planner, const BufferList *buffers) {
  Expr *bytes = number(planner, 0);
  EACH(each, *buffers) {
    Expr *elements = number(planner, type_bytes((*each)->storage));
    for (int d = 0; d < (*each)->rank; d++) elements = expr_mul(elements, (*each)->shape[d]);
    bytes = expr_add(bytes, elements);
  }
  return bytes;
}

static void describe(Builder *b, const Choice *choice) {
  Arena *arena = b->planner->arena;
  const TileProgram *program = b->program;
  Task *task = &b->task;
  bool is_split = !expr_is(program->part.extent, 1);
  task->name = program->scores.count ? is_split ? "chained_products_in_parts" : "chained_products"
               : program->groups     ? "grouped_product"
               : program->shape.run  ? "direct_product"
               : is_split            ? "product_in_parts"
                                     : "tiled_product";
  task->summary = arena_printf(arena, "%s, in %s", program->scores.count ? "chained products" : "a product",
                               describe_shape(arena, &program->shape));
  task->prediction = arena_printf(arena, "%.1f us at typical sizes", choice->best.microseconds);
  if (isfinite(choice->runner_up.microseconds))
    task->prediction = arena_printf(arena, "%s; next best, %.1f us in %s", task->prediction,
                                    choice->runner_up.microseconds, describe_shape(arena, &choice->runner_up.shape));
  task->bytes_moved =
      on_sizes(b->planner, expr_add(bytes_of(b->planner, &task->reads), bytes_of(b->planner, &task->writes)));
  task->is_latency_bound = choice->best.microseconds < BRIEF_MICROSECONDS || is_split;
}

void add_tile_program(Planner *planner, const Map *needs, const Consumers *consumers, const Contraction *c,
                      const Choice *choice) {
  TileProgram *program = NEW(planner->arena, TileProgram);
  const TileShape *shape = &program->shape;
  program->shape = choice->best.shape;
  for (RingKind kind = 0; kind < RING_COUNT; kind++) program->rings[kind].first_needed = kind;
  Builder b = {planner, c, program, .task = {.kind = TASK_TILES, .work = program, .cluster = shape->cluster}};
  planner->mode_was_used |= planner->mode == MODE_VECTOR;
  add_axes(&b);
  if (c->chain) add_chain(&b);
  EACH(factors, c->products)(shape->run ? add_direct_product : add_product)(&b, factors);
  (c->chain ? stage_terms : stage_operands)(&b);
  add_fold(&b);
  b.task.shared_bytes =
      shape->run ? c->products.count * shape->walk_warps * sum_bytes_of_warp(shape) : lay_out_tiles(&b.tiles);
  order_items(&b);
  add_results(&(ResultBuilder){planner, needs, consumers, c, program, &b.task});
  b.task.threads = multiplying_threads(shape) + (shape->uses_warpgroups ? WARPGROUP : 0);
  b.task.min_blocks = shape->run ? direct_blocks_per_sm(&choice->work, shape) : shape->uses_warpgroups;
  describe(&b, choice);
  add_task(planner, b.task,
           arena_printf(planner->arena, "%s comes from the tensor cores", describe_tensor(planner, c->source->tensor)));
}
