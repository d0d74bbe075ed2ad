#include "passes/index/combine.h"

#include <assert.h>

enum { WORD_BYTES = 8, SCRATCH_BYTES = 16384, LARGEST_CLUSTER = 16 };

// Threads that lie `stride` apart.
typedef struct {
  Expr *stride, *count, *place;
  bool spans_cluster;
  Expr *block;           // its place in the cluster
  bool first_block_ends; // afterwards only that block has anything to do
} Team;

static VarSet digits_of(const Expr *reduce) { return ((const LoweredReduction *)reduce->node)->digits; }

static bool is_count(const Expr *reduce) {
  const Reduction *reduction = reduction_of(reduce);
  bool is_sum = reduction->combiner == COMBINE_SUM && reduction->type == TYPE_I64;
  for (int i = 1; is_sum && i < reduce->count; i += reduction->arity)
    is_sum = reduce->args[i]->op == OP_CONVERT && reduce->args[i]->args[0]->type == TYPE_BOOL;
  return is_sum;
}

static Array states_of(Lowering *lowering, Expr *reduce) {
  const Reduction *reduction = reduction_of(reduce);
  Array array = {.node.name = reduction->node.name,
                 .kind = ARRAY_STATES,
                 .type = reduction->type,
                 .combiner = reduction->combiner};
  if (finds_position(array.combiner))
    array.position = !reduction->merges && fits_32_bits(lowering->builder, reduction->elements) ? TYPE_I32 : TYPE_I64;
  if (is_count(reduce) && fits_32_bits(lowering->builder, reduction->elements)) array.type = TYPE_I32;
  return array;
}

static VarSet kept_loops(Lowering *lowering, Expr *reduce) {
  return loops_in(lowering, reduce) & ~reduction_of(reduce)->over;
}

// The loops over a tile's columns, if each column takes one element of a row, all under the same mask.
static VarSet loops_in_step(Lowering *lowering, Expr *reduce) {
  const Reduction *reduction = reduction_of(reduce);
  VarSet columns = kept_loops(lowering, reduce) & lowering->tile_loops;
  bool takes_one = reduce->count == reduction->arity && !(reduction->over & lowering->tile_loops);
  return takes_one && !(loops_in(lowering, reduce->args[0]) & columns) ? columns : 0;
}

Task start_reduction(Lowering *lowering, Expr *reduce) {
  const Reduction *reduction = reduction_of(reduce);
  assert(!(reduction->over & lowering->chunk_loops & lowering->scope->open));
  Array array = states_of(lowering, reduce);
  if (finds_moments(array.combiner) && !reduction->merges) {
    array.kind = ARRAY_DEVIATIONS;
    array.node.name = "deviations";
  }
  Held *states = declare_array(lowering, array, kept_loops(lowering, reduce));
  if (array.kind == ARRAY_DEVIATIONS) states->in_step = loops_in_step(lowering, reduce) & states->loops;
  return (Task){.reduce = reduce, .states = states, .loops = kept_loops(lowering, reduce) | reduction->over};
}

void end_turn(Lowering *lowering, const TaskList *tasks) {
  EACH(task, *tasks) {
    if (!task->states || task->states->array->kind != ARRAY_DEVIATIONS) continue;
    Held in_step = {.array = task->states->array, .loops = task->states->loops & ~task->states->in_step};
    Scope *before = enter_loops(lowering, in_step.loops);
    emit_call(lowering, CALL_RECENTRE, held_element(lowering, &in_step, NULL), NULL);
    lowering->scope = before;
  }
}

static const Held *settled(Lowering *lowering, const Task *task) {
  if (task->states->array->kind != ARRAY_DEVIATIONS) return task->states;
  const Held *moments = declare_array(lowering, states_of(lowering, task->reduce), task->states->loops);
  Scope *before = enter_loops(lowering, moments->loops);
  emit_call(lowering, CALL_SETTLE, held_element(lowering, moments, NULL), held_element(lowering, task->states, NULL),
            counting_state(lowering, task->states), NULL);
  lowering->scope = before;
  return moments;
}

static int state_bytes(const Array *states) {
  int field = type_bytes(states->type) > 4 || states->position == TYPE_I64 ? 8 : 4;
  return field * state_fields(states->combiner);
}

static Array shared_words(const char *name, int bytes) {
  return (Array){.node.name = name,
                 .kind = ARRAY_VALUES,
                 .type = TYPE_I64,
                 .is_shared = true,
                 .rank = 1,
                 .extents = {(bytes + WORD_BYTES - 1) / WORD_BYTES}};
}

static int most_warps(const Lowering *lowering) { return (lowering->region->max_threads + WARP - 1) / WARP; }

void init_mbarriers(Lowering *lowering) {
  lowering->mbarriers = declare_array(lowering, shared_words("mbarriers", 2 * WORD_BYTES), 0);
  emit_call(lowering, CALL_INIT_MBARRIERS, held_element(lowering, lowering->mbarriers, NULL), NULL);
}

// Whether one block of the cluster overwrites an element that the others read.
static bool shares_overwritten_load(Lowering *lowering) {
  const Region *region = lowering->region;
  VarSet spanned = 0;
  EACH(band, region->bands) spanned |= band->is_blocking && !expr_is(band->blocks, 1) ? band->set : 0;
  ExprList all = store_expressions(lowering->arena, &region->stores);
  EACH(e, all) {
    if ((*e)->op == OP_LOAD && is_overwritten(region, buffer_of_load(*e)) &&
        spanned & ~variables_in(&lowering->digit_use, *e))
      return true;
  }
  return false;
}

// Gives the round's mbarrier. Two suffice, since no block can get two rounds ahead of another.
static Expr *start_cluster_round(Lowering *lowering) {
  assert(!lowering->scope->open);
  if (!lowering->cluster_rounds && shares_overwritten_load(lowering))
    emit_call(lowering, CALL_FINISH_LOADS, NULL, NULL);
  if (!lowering->cluster_rounds) emit_call(lowering, CALL_AWAIT_MBARRIER_INIT, NULL, NULL);
  return held_element(lowering, lowering->mbarriers, constant(lowering, lowering->cluster_rounds % 2));
}

static void end_cluster_round(Lowering *lowering, Expr *mbarrier) {
  emit_call(lowering, CALL_AWAIT_MBARRIER, mbarrier, constant(lowering, lowering->cluster_rounds++ / 2 % 2), NULL);
}

// Slots are free again once the exchange after theirs has had its barrier.
static const Held *slots_for(Lowering *lowering, const Held *states, bool spans_cluster) {
  Scope *scope = lowering->scope;
  int warps = most_warps(lowering) * (spans_cluster ? LARGEST_CLUSTER : 1), exchange = scope->exchanges[spans_cluster];
  Array words = shared_words(arena_printf(lowering->arena, "%s_of_warps", states->array->node.name),
                             warps * state_bytes(states->array));
  EACH(slots, scope->slots) {
    const Array *array = slots->held->array;
    bool fits = slots->held->loops == states->loops && array->extents[array->rank - 1] >= words.extents[0];
    if (!fits || slots->spans_cluster != spans_cluster || slots->exchange + 2 > exchange) continue;
    slots->exchange = exchange;
    return slots->held;
  }
  const Held *held = declare_array(lowering, words, states->loops);
  PUSH(lowering->arena, &scope->slots, (Slots){held, spans_cluster, exchange});
  return held;
}

static void for_each_state(Lowering *lowering, const Held **states, const Held **slots, int count, Call call,
                           Expr *first, Expr *second) {
  for (int i = 0; i < count; i++) {
    Scope *before = enter_loops(lowering, states[i]->loops);
    emit_call(lowering, call, held_element(lowering, states[i], NULL), held_element(lowering, slots[i], NULL), first,
              second, NULL);
    lowering->scope = before;
  }
}

// Once only the first block has work left, the others hand it their states and make room for the next cluster.
static void merge_cluster(Lowering *lowering, const Held **states, const Held **slots, int count, const Team *team) {
  Expr *mbarrier = start_cluster_round(lowering);
  Expr *receivers = team->first_block_ends ? constant(lowering, 1) : lowering->region->cluster;
  for_each_state(lowering, states, slots, count, CALL_SEND_WARP_STATES, mbarrier, receivers);
  if (team->first_block_ends) {
    Scope *before = enter_if(lowering, simplified(lowering, expr_with_int(OP_NE, team->block, 0)));
    emit(lowering, (Stmt){.kind = STMT_RETURN});
    lowering->scope = before;
    PUSH(lowering->arena, &before->holds, simplified(lowering, expr_with_int(OP_EQ, team->block, 0)));
  }
  end_cluster_round(lowering, mbarrier);
  for_each_state(lowering, states, slots, count, CALL_REDUCE_ACROSS_CLUSTER, NULL, NULL);
}

static void merge_rows(Lowering *lowering, const Held **states, int count, const Team *team) {
  const Held **slots = NEW_ARRAY(lowering->arena, const Held *, count);
  for (int i = 0; i < count; i++) slots[i] = slots_for(lowering, states[i], team->spans_cluster);
  lowering->scope->exchanges[team->spans_cluster]++;
  if (team->spans_cluster) {
    merge_cluster(lowering, states, slots, count, team);
  } else {
    for_each_state(lowering, states, slots, count, CALL_REDUCE_IN_WARPS, team->count, NULL);
    emit_call(lowering, CALL_BARRIER, NULL, NULL);
    for_each_state(lowering, states, slots, count, CALL_REDUCE_ACROSS_WARPS, team->count, team->place);
  }
  // The next turn of a loop writes the same slots.
  if (lowering->scope->open) emit_call(lowering, CALL_BARRIER, NULL, NULL);
}

// As `merge_each` counts them, or 1 where that depends on the launch.
static int lanes_per_slot(const Team *team) {
  if (!expr_is_const(team->stride) || !expr_is_const(team->count)) return 1;
  int stride = (int)team->stride->integer;
  return WARP % stride == 0 && stride * team->count->integer % WARP == 0 ? WARP / stride : 1;
}

static void merge_columns(Lowering *lowering, const Held *states, const Team *team) {
  KernelBuilder *builder = lowering->builder;
  int each = lowering->region->max_threads / lanes_per_slot(team) * state_bytes(states->array),
      at_once = turns_of(lowering, states->loops);
  while (at_once > 1 && at_once * each > SCRATCH_BYTES) at_once = (at_once + 1) / 2;
  Array needed = shared_words("scratch", at_once * each);
  if (!builder->scratch) {
    needed.node.id = pool_next_id(lowering->pool);
    builder->scratch = arena_copy(lowering->arena, &needed, sizeof needed);
  }
  if (needed.extents[0] > builder->scratch->extents[0]) builder->scratch->extents[0] = needed.extents[0];
  emit_call(lowering, CALL_MERGE_COLUMNS, whole_array(lowering, states->array), constant(lowering, at_once),
            whole_array(lowering, builder->scratch), team->stride, team->count, team->place, NULL);
}

// Whether `e` can only be a power of two, as the scheduler writes one.
static bool is_power_of_two(const Expr *e) {
  if (expr_is_const(e)) return e->integer > 0 && !(e->integer & (e->integer - 1));
  if (e->op == OP_FLOOR_DIV) return is_power_of_two(e->args[0]) && is_power_of_two(e->args[1]);
  bool is_closed = e->op == OP_SELECT || e->op == OP_MUL || e->op == OP_MIN || e->op == OP_MAX;
  for (int i = e->op == OP_SELECT; is_closed && i < e->count; i++) is_closed = is_power_of_two(e->args[i]);
  return is_closed;
}

static bool is_regular(const Team *team) { return is_power_of_two(team->stride) && is_power_of_two(team->count); }

static bool lies_in_warp(Lowering *lowering, const Team *team) {
  return is_regular(team) && prove(lowering->facts, expr_with_int(OP_LE, expr_mul(team->stride, team->count), WARP));
}

static void merge_team(Lowering *lowering, const Held **states, int count, const Team *team) {
  if (expr_is(team->count, 1) && !team->spans_cluster) return;
  bool is_in_warp = lies_in_warp(lowering, team);
  bool is_row =
      expr_is(team->stride, 1) && (is_regular(team) || facts_divisor(lowering->facts, team->count) % WARP == 0);
  if (team->spans_cluster || (is_row && !is_in_warp)) {
    merge_rows(lowering, states, count, team);
    return;
  }
  for (int i = 0; i < count; i++) {
    Scope *before = enter_loops(lowering, is_in_warp ? states[i]->loops : 0);
    if (is_in_warp)
      emit_call(lowering, CALL_MERGE_LANES, held_element(lowering, states[i], NULL), team->stride, team->count, NULL);
    else
      merge_columns(lowering, states[i], team);
    lowering->scope = before;
  }
}

// The next bands, from `*next` on, that take part and whose threads follow each other. False when there are none.
static bool next_team(Lowering *lowering, Expr *reduce, int *next, Team *team) {
  *team = (Team){.count = constant(lowering, 1), .place = constant(lowering, 0)};
  for (; *next < lowering->region->bands.count; ++*next) {
    const BandPlace *place = &lowering->placement.bands[*next];
    if (!(place->band.set & digits_of(reduce))) {
      if (team->stride && !expr_is(place->band.threads, 1)) break;
      continue;
    }
    if (!team->stride) team->stride = place->stride;
    team->place = simplified(lowering, expr_add(team->place, expr_mul(team->count, place->thread)));
    team->count = simplified(lowering, expr_mul(team->count, place->band.threads));
    if (!place->band.is_blocking || expr_is(place->band.blocks, 1) || reduction_of(reduce)->kind == REDUCE_PARTIAL)
      continue;
    team->spans_cluster = true;
    team->block = place->block;
  }
  return team->stride;
}

bool lanes_holding(Lowering *lowering, Expr *reduce, Lanes *lanes) {
  *lanes = (Lanes){constant(lowering, 1), constant(lowering, 1)};
  Team team;
  for (int next = 0; next_team(lowering, reduce, &next, &team);) {
    if (expr_is(team.count, 1) && !team.spans_cluster) continue;
    if (team.spans_cluster || !expr_is(lanes->count, 1) || !lies_in_warp(lowering, &team)) return false;
    *lanes = (Lanes){team.stride, team.count};
  }
  return true;
}

// Whether nothing is left after these but to store results that a whole row shares.
static bool are_last(Lowering *lowering, const TaskList *tasks) {
  if (lowering->scope->open || lowering->region->part || lowering->has_wide_stores_left) return false;
  ExprList left = {0};
  Map seen = {.arena = lowering->arena};
  EACH(root, lowering->roots) expr_collect(*root, &seen, &left);
  EACH(e, left) {
    if ((*e)->op != OP_REDUCE) continue;
    bool is_done = find_held(lowering, first_field(*e));
    EACH(task, *tasks) is_done |= task->reduce == first_field(*e);
    if (!is_done) return false;
  }
  return true;
}

void finish_reductions(Lowering *lowering, const TaskList *tasks) {
  const Held **states = NEW_ARRAY(lowering->arena, const Held *, tasks->count);
  for (int i = 0; i < tasks->count; i++) states[i] = settled(lowering, &tasks->items[i]);
  Team team;
  for (int next = 0; next_team(lowering, tasks->items[0].reduce, &next, &team);) {
    team.first_block_ends = team.spans_cluster && are_last(lowering, tasks);
    merge_team(lowering, states, tasks->count, &team);
  }
  for (int i = 0; i < tasks->count; i++) map_put(&lowering->scope->held, tasks->items[i].reduce, (void *)states[i]);
}

void declare_carry(Lowering *lowering, Expr *scan) {
  Array carry = {
      .node.name = "carry", .kind = ARRAY_STATES, .type = scan->type, .combiner = reduction_of(scan)->combiner};
  map_put(&lowering->scope->held, expr_unary(OP_NEG, scan), declare_array(lowering, carry, kept_loops(lowering, scan)));
}

static int scan_slot_bytes(const Held *carry) {
  return state_bytes(carry->array) > WORD_BYTES ? state_bytes(carry->array) : WORD_BYTES;
}

// Starts the scan's current state as that of its element alone.
static void fill_scan(Lowering *lowering, Expr *scan) {
  Combiner combiner = reduction_of(scan)->combiner;
  for (int field = 0; field < state_fields(combiner); field++) {
    Expr member = *scan,
         *own = field + 1 < scan->count ? scan->args[field + 1] : expr_integer(scan->pool, scan->type, 1);
    member.field = field;
    Expr *counted = expr_select(scan->args[0], own, empty_field(scan->pool, combiner, scan->type, field));
    emit_assignment(lowering, in_registers(lowering, expr_intern(scan->pool, member)), simplified(lowering, counted));
  }
}

static void scan_cluster(Lowering *lowering, const Held *values, const Held *carry, int count) {
  const Held *totals =
      declare_array(lowering, shared_words("block_totals", LARGEST_CLUSTER * scan_slot_bytes(carry)), carry->loops);
  Expr *mbarrier = start_cluster_round(lowering);
  for_each_state(lowering, &carry, &totals, 1, CALL_BROADCAST_TOTAL, mbarrier, NULL);
  end_cluster_round(lowering, mbarrier);
  Scope *before = enter_loops(lowering, carry->loops);
  emit_call(lowering, CALL_ADD_EARLIER_TOTALS, held_element(lowering, values, NULL), constant(lowering, count),
            held_element(lowering, totals, NULL), NULL);
  lowering->scope = before;
}

void emit_scan(Lowering *lowering, Expr *scan) {
  VarSet along = reduction_of(scan)->over & ~lowering->chunk_loops, kept = kept_loops(lowering, scan);
  if (along == reduction_of(scan)->over) declare_carry(lowering, scan);
  const Held *carry = find_held(lowering, expr_unary(OP_NEG, scan));
  int tile = turns_of(lowering, along & lowering->tile_loops),
      repeat = turns_of(lowering, along & ~lowering->tile_loops);
  Array array = {.node.name = scan->node->name,
                 .kind = ARRAY_STATES,
                 .type = scan->type,
                 .combiner = carry->array->combiner,
                 .rank = 1,
                 .extents = {repeat * tile}};
  Held *values = declare_array(lowering, array, kept);
  map_put(&lowering->scope->held, scan, values);
  Scope *before = enter_loops(lowering, kept | along);
  fill_scan(lowering, scan);
  lowering->scope = before;

  Team team;
  next_team(lowering, scan, &(int){0}, &team);
  const Held *totals =
      declare_array(lowering, shared_words("warp_totals", most_warps(lowering) * repeat * scan_slot_bytes(carry)), 0);
  enter_loops(lowering, kept);
  emit_call(lowering, array.combiner == COMBINE_AFFINE ? CALL_EXCLUSIVE_SCAN : CALL_SCAN,
            held_element(lowering, values, NULL), constant(lowering, repeat), constant(lowering, tile),
            held_element(lowering, carry, NULL), whole_array(lowering, totals->array), team.count, team.place, NULL);
  lowering->scope = before;
  if (team.spans_cluster) scan_cluster(lowering, values, carry, repeat * tile);
}
