// The index pass: one kernel for each launch of each variant, and the host plan that runs them.
#include <string.h>

#include "passes/every_step.h"
#include "passes/index/early_loads.h"
#include "passes/index/params.h"
#include "passes/index/tasks.h"
#include "passes/schedule/layout/predictions.h"

enum { MOST_SIMPLIFIED_STEPS = 16 }; // a longer sum of their bytes is left as it is

static void add_roots(Arena *arena, const Block *block, ExprList *roots) {
  EACH(statement, block->statements) {
    EACH(operand, statement->operands) PUSH(arena, roots, *operand);
    if (statement->target && statement->target->op != OP_VAR) PUSH(arena, roots, statement->target);
    if (statement->body) add_roots(arena, statement->body, roots);
  }
}

// The set of the variables and arrays that a block mentions, other than where it declares them.
static Map mentioned_in(Arena *arena, const Block *block) {
  ExprList roots = {0};
  add_roots(arena, block, &roots);
  ExprList parts = expr_parts_of(&roots);
  Map mentioned = {.arena = arena};
  EACH(e, parts) {
    if ((*e)->op == OP_VAR) map_put(&mentioned, *e, *e);
    if ((*e)->op == OP_ELEMENT || (*e)->op == OP_RESULT) map_put(&mentioned, array_of(*e), *e);
  }
  return mentioned;
}

// An array is declared before it is known that no element is ever in range, as for an empty tensor.
static void drop_unused_arrays(Block *block, const Map *mentioned) {
  int kept = 0;
  EACH(statement, block->statements) {
    if (statement->body) drop_unused_arrays(statement->body, mentioned);
    if (statement->kind != STMT_DECLARE || map_get(mentioned, statement->array))
      block->statements.items[kept++] = *statement;
  }
  block->statements.count = kept;
}

static Expr *coordinate(KernelBuilder *builder, const char *name, Expr **in_kernel) {
  *in_kernel = expr_variable(builder->pool, TYPE_INDEX32, (Var){.kind = VAR_LOCAL, .name = name, .dimension = -1});
  return define(builder, name, *in_kernel, NULL);
}

static Expr *if_chosen(const Region *region, Expr *count) {
  return region->is_chosen ? expr_select(region->is_chosen, count, expr_index(count->pool, 0)) : count;
}

// A block number as the kernel has it. The launcher checks that the whole grid fits in 32 bits.
static Expr *block_number(KernelBuilder *builder, Expr *value, int region) {
  if (expr_is_const(value)) return value;
  const char *name = arena_printf(builder->arena, "region%d_end", region);
  return define(builder, name, scalar_param(builder, value, TYPE_INDEX32, name), NULL);
}

// Regions that take slices of columns go through their blocks in that many turns, each of which they share.
static Expr *turns_of(KernelBuilder *builder, const Launch *launch) {
  EACH(region, launch->regions) {
    if ((*region)->slices && launch->regions.count > 1) return (*region)->slices;
  }
  return expr_index(builder->pool, 1);
}

static Expr *blocks_in_turn(KernelBuilder *builder, const Region *region, Expr *turns) {
  return on_host(builder, expr_ceil_div(if_chosen(region, region->blocks), turns));
}

// Where each region's blocks end. Regions take consecutive stretches of a turn, and the turns those of the grid.
static Expr **region_ends(KernelBuilder *builder, const Launch *launch, Expr *turns, Expr **per_turn) {
  Expr **ends = NEW_ARRAY(builder->arena, Expr *, launch->regions.count), *total = expr_index(builder->pool, 0);
  for (int i = 0; i < launch->regions.count; i++) {
    const Region *region = launch->regions.items[i];
    Expr *blocks = blocks_in_turn(builder, region, turns);
    // Left as a chain, the sums share their terms.
    total = expr_is_const(total) ? on_host(builder, expr_add(total, blocks)) : expr_add(total, blocks);
    if (i + 1 < launch->regions.count) ends[i] = block_number(builder, total, i + 1);
  }
  *per_turn = total;
  builder->step->blocks = expr_is(turns, 1) ? total : expr_mul(total, turns);
  return ends;
}

// Appends an `if`, and gives its body.
static Block *add_branch(KernelBuilder *builder, Block *into, Expr *condition, const char *comment) {
  Stmt branch = {.kind = STMT_IF, .body = NEW(builder->arena, Block), .comment = comment};
  PUSH(builder->arena, &branch.operands, condition);
  Block head = {0};
  PUSH(builder->arena, &head.statements, branch);
  hoist_and_narrow(builder, builder->facts, &head);
  PUSH(builder->arena, &into->statements, head.statements.items[0]);
  return branch.body;
}

// A block finds its region in two steps where there are many: first the batch, then the region in it.
static void lower_regions(KernelBuilder *builder, const Launch *launch, Block *body) {
  enum { BATCH = 8 };
  int count = launch->regions.count;
  Facts *facts = builder->facts;
  Expr *turns = turns_of(builder, launch), *per_turn, *place = builder->block, *turn = NULL;
  Launch ordered = *launch;
  if (!expr_is(turns, 1)) {
    // The regions with fewer threads have longer ones, which must not start last.
    ordered.regions.items = NEW_ARRAY(builder->arena, Region *, count);
    for (int i = 0; i < count; i++) ordered.regions.items[i] = launch->regions.items[count - 1 - i];
    launch = &ordered;
  }
  Expr **ends = region_ends(builder, launch, turns, &per_turn);
  if (!expr_is(turns, 1)) {
    facts = builder->facts = facts_copy(facts);
    facts_assume(facts, expr_at_most(expr_index(builder->pool, 0), place));
    facts_assume(facts, expr_less(expr_index(builder->pool, 0), per_turn));
    name_role(builder, per_turn, "blocks_per_slice");
    turn = define(builder, "slice", expr_div(place, per_turn), turns);
    place = define(builder, "block_in_slice", expr_mod(place, per_turn), per_turn);
  }
  Block *batch = body;
  for (int i = 0; i < count; i++) {
    const Region *region = launch->regions.items[i];
    Expr *block = place;
    if (i % BATCH == 0)
      batch = i + BATCH < count ? add_branch(builder, body, expr_less(block, ends[i + BATCH - 1]), NULL) : body;
    Block *into = batch;
    if (count > 1)
      into = add_branch(builder, batch, ends[i] ? expr_less(block, ends[i]) : expr_at_most(ends[i - 1], block),
                        arena_printf(builder->arena, "Region %d: %s.", i + 1, region->summary));
    if (i) block = define(builder, "region_block", simplify_expr(facts, expr_sub(block, ends[i - 1])), NULL);
    Block *own = into;
    if (turn) {
      block = define(builder, "region_block", expr_add(expr_mul(turn, blocks_in_turn(builder, region, turns)), block),
                     NULL);
      own = add_branch(builder, into, expr_less(block, on_host(builder, if_chosen(region, region->blocks))), NULL);
    }
    if (region->facts) builder->facts = region->facts;
    lower_region(builder, region, block, own);
    builder->facts = facts;
    if (ends[i]) PUSH(builder->arena, &into->statements, (Stmt){.kind = STMT_RETURN});
  }
}

// Pointers first, as people write them.
static void sort_params(KernelBuilder *builder) {
  Kernel sorted = {0};
  ExprList arguments = {0};
  Map mentioned = mentioned_in(builder->arena, builder->kernel->body);
  for (int pass = 0; pass < 3; pass++)
    for (int i = 0; i < builder->kernel->params.count; i++) {
      const KernelParam *param = &builder->kernel->params.items[i];
      if (pass != (param->is_pointer ? param->is_written : 2) || !map_get(&mentioned, param->variable)) continue;
      PUSH(builder->arena, &sorted.params, *param);
      PUSH(builder->arena, &arguments, builder->step->arguments.items[i]);
    }
  builder->kernel->params = sorted.params;
  builder->step->arguments = arguments;
}

static bool is_taken(const Plan *plan, const char *name) {
  EACH(kernel, plan->kernels) {
    if (!strcmp((*kernel)->name, name)) return true;
  }
  return false;
}

static const char *name_of_strategy(const Launch *launch) {
  if (launch->task) return launch->task->name;
  const Region *first = launch->regions.items[0];
  bool merges = first->reductions.count && first->reductions.items[0]->merges && !first->part;
  return strategy_name(merges ? STRATEGY_MERGE_PARTS : first->strategy);
}

// An earlier kernel that is the same, or else this one, named and added.
static Kernel *shared_kernel(Plan *plan, Kernel *kernel, const ScheduledVariant *variant, const Launch *launch) {
  Arena *arena = pool_arena(plan->graph->pool);
  EACH(other, plan->kernels) {
    if (kernels_are_alike(arena, *other, kernel)) return *other;
  }
  const char *name = kernel->name =
      arena_printf(arena, "%s_%s%s", plan->graph->name, name_of_strategy(launch), variant->name_suffix);
  for (int number = 2; is_taken(plan, kernel->name); number++)
    kernel->name = arena_printf(arena, "%s_%d", name, number);
  PUSH(arena, &plan->kernels, kernel);
  return kernel;
}

static void describe(Kernel *kernel, Step *step, const Launch *launch) {
  const Region *first = launch->regions.items[0];
  Arena *arena = pool_arena(first->threads->pool);
  kernel->summary = launch->regions.count == 1 ? first->summary
                                               : arena_printf(arena, "%d regions side by side", launch->regions.count);
  step->threads = first->threads;
  step->cluster = first->cluster;
  step->has_large_clusters = first->has_large_clusters;
  step->bytes_moved = expr_index(first->threads->pool, 0);
  step->prediction = describe_prediction(arena, launch);
  kernel->min_blocks = first->min_blocks;
  EACH(region, launch->regions) {
    if ((*region)->max_threads > kernel->max_threads) kernel->max_threads = (*region)->max_threads;
    if ((*region)->min_blocks < kernel->min_blocks) kernel->min_blocks = (*region)->min_blocks;
    step->bytes_moved = expr_add(step->bytes_moved, if_chosen(*region, (*region)->bytes_moved));
  }
}

static void lower_launch(Plan *plan, ScheduledVariant *variant, const Launch *launch, Step *step, Release release,
                         bool prefetches) {
  Pool *pool = plan->graph->pool;
  Arena *arena = pool_arena(pool);
  Map empty = {.arena = arena};
  Kernel *kernel = NEW(arena, Kernel);
  KernelBuilder builder = {.pool = pool,
                           .arena = arena,
                           .variant = variant,
                           .kernel = kernel,
                           .step = step,
                           .pointers = empty,
                           .scalars = empty,
                           .definitions = empty,
                           .names = empty,
                           .roles = empty};

  Expr *thread, *warp, *block;
  builder.thread = coordinate(&builder, "thread", &thread);
  builder.warp = coordinate(&builder, "warp", &warp);
  builder.block = coordinate(&builder, "block", &block);
  Block regions = {0};
  builder.facts = variant->facts;
  if (launch->task) {
    kernel->is_task = true;
    name_role(&builder, launch->task->blocks, "blocks");
    lower_task(&builder, launch->task, &regions);
  } else {
    describe(kernel, step, launch);
    lower_regions(&builder, launch, &regions);
  }

  Block *body = kernel->body = NEW(arena, Block);
  const Stmt coordinates[] = {{.kind = STMT_THREAD, .target = thread},
                              {.kind = STMT_WARP, .target = warp},
                              {.kind = STMT_BLOCK, .target = block}};
  Map mentioned = mentioned_in(arena, &regions);
  for (int i = 0; i < COUNT_OF(coordinates); i++)
    if (map_get(&mentioned, coordinates[i].target)) PUSH(arena, &body->statements, coordinates[i]);
  if (builder.scratch) PUSH(arena, &body->statements, (Stmt){.kind = STMT_DECLARE, .array = builder.scratch});
  EACH(table, builder.tables) PUSH(arena, &body->statements, (Stmt){.kind = STMT_DECLARE, .array = *table});

  add_work_after_wait(&builder, &regions, release, prefetches, body);
  drop_unused_arrays(body, &mentioned);
  bind_values(&builder);
  hide_negations(&builder);
  sort_params(&builder);
  // Loads through a restricted pointer to const may move above the wait.
  EACH(param, kernel->params) param->may_alias = step->is_dependent;
  step->kernel = shared_kernel(plan, kernel, variant, launch);
}

static bool starts_early(const Launch *launch, int overlap) {
  bool is_latency_bound = !launch->task || launch->task->is_latency_bound;
  EACH(region, launch->regions) is_latency_bound &= (*region)->is_latency_bound;
  return !launch->product && overlap >= (is_latency_bound ? 2 : 3);
}

// A kernel with one block for each SM may start several launches early. Other kernels' blocks would then crowd onto the
// few SMs that are free.
static bool has_resident_blocks(const ScheduledVariant *variant) {
  EACH(launch, variant->launches) {
    if (launch->task && launch->task->has_resident_blocks) return true;
  }
  return false;
}

static bool is_zero(ScheduledVariant *variant, Expr *count) { return expr_is(at_launch(variant, count), 0); }

static Launch without_empty_regions(Arena *arena, ScheduledVariant *variant, const Launch *launch) {
  Launch rest = *launch;
  rest.regions.count = rest.regions.capacity = 0;
  EACH(region, launch->regions) {
    if (!is_zero(variant, (*region)->blocks)) PUSH(arena, &rest.regions, *region);
  }
  if (rest.task && is_zero(variant, rest.task->blocks)) rest.task = NULL;
  return rest;
}

static Step loop_mark(const Launch *launch, Facts *facts) {
  if (!launch->loop) return (Step){.kind = STEP_END, .bytes_moved = expr_index(facts_pool(facts), 0)};
  return (Step){.kind = STEP_LOOP,
                .counter = launch->loop->counter,
                .count = simplify_expr(facts, launch->loop->count),
                .bytes_moved = expr_index(facts_pool(facts), 0)};
}

// Of the steps from `*next` to the end of their loop. Where a loop's steps differ, the middle one stands for all.
static Expr *total_bytes(const ScheduledVariant *scheduled, const Variant *variant, int *next) {
  Expr *total = expr_index(scheduled->graph->pool, 0);
  while (*next < variant->steps.count) {
    const Step *step = &variant->steps.items[(*next)++];
    if (step->kind == STEP_END) break;
    Expr *bytes = step->bytes_moved;
    if (step->kind == STEP_LOOP) {
      Expr *middle = expr_with_int(OP_FLOOR_DIV, step->count, 2);
      bytes = expr_mul(step->count,
                       with_value(scheduled->facts, total_bytes(scheduled, variant, next), step->counter, middle));
    }
    total = expr_add(total, bytes);
  }
  return total;
}

static Variant lower_variant(const Program *program, ScheduledVariant *scheduled) {
  Arena *arena = pool_arena(program->graph->pool);
  int overlap = program->options->arch >= 90 ? knob(program->options, "overlap", 2) : 1;
  Release release = overlap == 3 && has_resident_blocks(scheduled) ? RELEASE_AT_START : RELEASE_AFTER_WAIT;
  Variant variant = {0};
  Facts *outside = scheduled->facts, *facts = outside;
  Expr *counter = NULL;
  for (int i = 0; i < scheduled->launches.count; i++) {
    const Launch *whole = &scheduled->launches.items[i], rest = without_empty_regions(arena, scheduled, whole),
                 *launch = &rest;
    if (launch->loop || launch->ends_loop) {
      PUSH(arena, &variant.steps, loop_mark(launch, facts));
      counter = launch->loop ? launch->loop->counter : loop_of(scheduled->graph, counter)->outer;
      facts = scheduled->facts = facts_in_step(scheduled->graph, outside, counter);
    }
    if (!launch->regions.count && !launch->product && !launch->task) continue;
    Step step = {.kind = launch->product ? STEP_PRODUCT : STEP_KERNEL,
                 .reason = variant.steps.count ? launch->reason : NULL,
                 .product = launch->product};
    step.is_dependent = starts_early(launch, overlap);
    bool releases = i + 1 < scheduled->launches.count ? starts_early(whole + 1, overlap) : step.is_dependent;
    int known = program->plan->kernels.count;
    if (launch->product)
      step.bytes_moved = launch->bytes_moved;
    else
      lower_launch(program->plan, scheduled, launch, &step, releases ? release : RELEASE_AT_END, overlap == 3);
    if (program->plan->kernels.count > known && dumps_after(program->options, "index"))
      print_kernel_ir(program->options->dump, step.kernel, launch);
    Expr **sizes[] = {&step.blocks, &step.threads, &step.cluster, &step.bytes_moved};
    for (int k = 0; k < COUNT_OF(sizes); k++)
      if (*sizes[k]) *sizes[k] = simplify_expr(facts, expr_substitute(*sizes[k], &scheduled->derived));
    PUSH(arena, &variant.steps, step);
  }
  variant.bytes_moved = total_bytes(scheduled, &variant, &(int){0});
  if (variant.steps.count <= MOST_SIMPLIFIED_STEPS) variant.bytes_moved = simplify_expr(facts, variant.bytes_moved);
  variant.workspace_bytes = simplify_expr(facts, expr_substitute(scheduled->workspace_bytes, &scheduled->derived));
  ExprList guard = {0};
  EACH(condition, scheduled->guard) {
    ExprList parts = operands_of(OP_AND, expr_substitute(*condition, &scheduled->derived));
    EACH(part, parts) expr_list_add_once(&guard, *part);
  }
  variant.when = joined(program->graph->pool, OP_AND, &guard);
  return variant;
}

void lower_indices(Program *program) {
  Arena *arena = pool_arena(program->graph->pool);
  Plan *plan = program->plan = NEW(arena, Plan);
  plan->graph = program->general.graph;
  plan->arch = program->options->arch;
  plan->has_hopper_instructions = program->options->has_hopper_instructions;
  EACH(scheduled, program->schedules->variants) {
    PUSH(arena, &plan->variants, lower_variant(program, scheduled));
    const Variant *last = &plan->variants.items[plan->variants.count - 1];
    if (expr_is(last->when, true) && !variant_has_large_clusters(last)) break;
  }
}
