// Emits the loads and stores of a run: the widest vectors whose masks are right.
#include <string.h>

#include "passes/index/convert.h"
#include "passes/index/runs.h"
#include "passes/schedule/accesses.h"

typedef struct {
  Lowering *lowering;
  const Run *run;
  const Use *use;
  Expr **conditions; // for each place from `run->start`: when it is accessed, or NULL for never
  const Held *held;
} Transfer;

static void note_place(void *context, int place, Map *values) {
  Transfer *transfer = context;
  Expr *condition = transfer->use->condition, **known = &transfer->conditions[place - transfer->run->start];
  if (loops_in(transfer->lowering, condition) & transfer->use->loops) {
    // At one place a load would be another expression, which no run holds.
    if (holds_a_load(condition)) condition = in_registers(transfer->lowering, condition);
    condition = simplified(transfer->lowering, expr_substitute(condition, values));
  }
  if (expr_is(condition, false)) return;
  *known = *known && *known != condition ? simplified(transfer->lowering, expr_or(*known, condition)) : condition;
}

static Transfer plan_transfer(Lowering *lowering, const Run *run) {
  Transfer transfer = {
      .lowering = lowering, .run = run, .conditions = NEW_ARRAY(lowering->arena, Expr *, run->stop - run->start)};
  EACH(use, run->uses) {
    transfer.use = use;
    for_each_place(lowering, use, note_place, &transfer);
  }
  return transfer;
}

// The distinct conditions in a stretch, and how many of its places have one.
static ExprList conditions_in(const Transfer *transfer, int place, int width, int *used) {
  ExprList distinct = {0};
  *used = 0;
  for (int i = place; i < place + width; i++) {
    if (!transfer->conditions[i]) continue;
    ++*used;
    expr_list_add_once(&distinct, transfer->conditions[i]);
  }
  return distinct;
}

static Expr *offset_at(const Transfer *transfer, int place) {
  return simplified(transfer->lowering, expr_with_int(OP_ADD, transfer->run->base, transfer->run->start + place));
}

// An axis that may be empty has a digit of at least one value, so only the mask tells that its index does not wrap.
static Expr *unwrapped(Lowering *lowering, Expr *offset, Expr *mask) {
  Map replacements = {.arena = lowering->arena};
  ExprList parts = operands_of(OP_AND, mask);
  EACH(part, parts) {
    if ((*part)->op != OP_LT || (*part)->args[0]->type != TYPE_INDEX) continue;
    Expr *index = (*part)->args[0], *wrapped = expr_mod(index, (*part)->args[1]);
    if (wrapped->op == OP_MOD && index->op == OP_VAR && facts_interval(lowering->facts, index).low >= 0)
      map_put(&replacements, wrapped, index);
  }
  // A load with another offset would be one that no run holds.
  return expr_substitute(replacements.count ? in_registers(lowering, offset) : offset, &replacements);
}

static Expr *for_some_use(Lowering *lowering, const Run *run) {
  Expr *any = expr_bool(lowering->pool, false);
  EACH(use, run->uses) any = expr_or(any, for_some(lowering, use->condition, use->loops));
  return simplified(lowering, any);
}

Expr *first_kept(Expr *count) {
  enum { KEPT_SHARE = 5 };
  return expr_sub(count, expr_with_int(OP_FLOOR_DIV, count, KEPT_SHARE));
}

// When L2 need not keep what the run loads; NULL for never.
static Expr *when_evicted_first(Lowering *lowering, const Run *run) {
  const Region *region = lowering->region;
  if (!region->loads_evict_first || !run->is_major || !run->buffer->param) return NULL;
  if (!region->keeps_last_loads) return expr_bool(lowering->pool, true);
  VarSet chunks = run->outer & lowering->chunk_loops;
  if (!chunks) return NULL;
  const Loop *loop = &lowering->loops[first_loop(chunks)];
  Expr *first = simplified(lowering, first_kept(loop->stop));
  return first == loop->stop ? expr_bool(lowering->pool, true) : simplified(lowering, expr_less(loop->variable, first));
}

static void load_stretch(const Transfer *transfer, int place, int width) {
  Lowering *lowering = transfer->lowering;
  const Run *run = transfer->run;
  int used, used_below;
  ExprList distinct = conditions_in(transfer, place, width, &used);
  conditions_in(transfer, place, width / 2, &used_below);
  if (!used) return;
  // An aligned vector that holds one element of a tensor of whole vectors lies inside it.
  Expr *elements = run->buffer->elements;
  bool is_safe = distinct.count == 1 && used == width;
  is_safe |= distinct.count <= 2 && elements && facts_divisor(lowering->facts, elements) % width == 0;
  if (width > 1 && (!used_below || used_below == used || (!is_safe && !elements))) {
    load_stretch(transfer, place, width / 2);
    load_stretch(transfer, place + width / 2, width / 2);
    return;
  }
  Expr *mask = is_safe ? joined(lowering->pool, OP_OR, &distinct) : for_some_use(lowering, run);
  Expr *is_loaded = simplified(lowering, expr_and(mask, joined(lowering->pool, OP_AND, &run->wanted)));
  for (int i = 0; transfer->held->loaded_if && i < width; i++) transfer->held->loaded_if[place + i] = is_loaded;
  Scope *before = enter_if(lowering, is_loaded);
  Expr *evicts =
      is_safe && width * type_bytes(run->buffer->storage) == VECTOR_BYTES ? when_evicted_first(lowering, run) : NULL;
  emit_call(lowering,
            evicts    ? CALL_LOAD_EVICT_FIRST
            : is_safe ? CALL_LOAD
                      : CALL_LOAD_WITHIN,
            held_element(lowering, transfer->held, NULL), constant(lowering, width), constant(lowering, place),
            pointer_to(lowering->builder, run->buffer, false), unwrapped(lowering, offset_at(transfer, place), mask),
            is_safe ? evicts : elements, NULL);
  lowering->scope = before;
}

Held *declare_loaded(Lowering *lowering, const Run *run, const char *suffix) {
  Array array = {.node.name = arena_printf(lowering->arena, "%s_%s", run->buffer->node.name, suffix),
                 .kind = ARRAY_LOADED,
                 .type = run->buffer->storage,
                 .length = run_length(run)};
  return declare_array(lowering, array, run->outer);
}

void emit_load_into(Lowering *lowering, const Run *run, const Held *held) {
  Transfer transfer = plan_transfer(lowering, run);
  transfer.held = held;
  ExprList wanted = without_loads(lowering, &run->wanted); // those are of this row, not of the later one
  Scope *before = enter_loops(lowering, run->outer);
  if (run->is_unaligned) {
    enter_if(lowering,
             simplified(lowering, expr_and(for_some_use(lowering, run), joined(lowering->pool, OP_AND, &wanted))));
    emit_call(lowering, CALL_LOAD_UNALIGNED, held_element(lowering, held, NULL),
              pointer_to(lowering->builder, run->buffer, false), run->base, run->buffer->elements, NULL);
  }
  for (int place = 0; !run->is_unaligned && place < run->stop - run->start; place += run->width)
    load_stretch(&transfer, place, run->width);
  lowering->scope = before;
}

void emit_load(Lowering *lowering, const Run *run) {
  Held *held = declare_loaded(lowering, run, "in");
  if (!run->is_unaligned) held->loaded_if = NEW_ARRAY(lowering->arena, Expr *, run->stop - run->start);
  emit_load_into(lowering, run, held);
  map_put(&lowering->scope->held, run, (void *)held);
}

void emit_prefetch(Lowering *lowering, const Run *run, Expr *first, Expr *next) {
  Expr *own = simplified(lowering, expr_with_int(OP_ADD, run->base, run->start)),
       *offset = with_value(lowering->facts, own, first, next);
  ExprList parts = expr_parts(expr_select(for_some_use(lowering, run), offset, own));
  EACH(part, parts) {
    if ((*part)->op >= OP_READ || offset == own) return;
  }
  Scope *before = enter_loops(lowering, run->outer);
  enter_if(lowering, with_value(lowering->facts, for_some_use(lowering, run), first, next));
  emit_call(lowering, CALL_PREFETCH, NULL, pointer_to(lowering->builder, run->buffer, false), offset, NULL);
  lowering->scope = before;
}

// Stores a vector whose mask is a range of its elements. False when it is not.
static bool store_range(const Transfer *transfer, int place, int width) {
  Lowering *lowering = transfer->lowering;
  const Run *run = transfer->run;
  const Use *use = run->uses.items;
  if (run->uses.count > 1 || !use->loops) return false;
  Expr *element = lowering->loops[first_loop(use->loops)].variable,
       *lead = simplified(lowering, expr_sub(use->place, element));
  if (!expr_is_const(lead)) return false;
  Expr *at_first = constant(lowering, run->start + place - lead->integer), *first = NULL, *end = NULL;
  ExprList parts = operands_of(OP_AND, use->condition);
  EACH(each, parts) {
    Expr *part = *each;
    if (!(loops_in(lowering, part) & use->loops)) continue;
    if ((part->op != OP_LT && part->op != OP_LE) || part->args[0]->type != TYPE_INDEX) return false;
    // The part says that this is negative.
    Expr *excess =
        simplified(lowering, expr_with_int(OP_SUB, expr_sub(part->args[0], part->args[1]), part->op == OP_LE));
    Expr *slope = coefficient_of(lowering->facts, &lowering->loop_use, excess, element);
    if (!slope || !(expr_is(slope, 1) || expr_is(slope, -1))) return false;
    excess = with_value(lowering->facts, excess, element, at_first);
    if (expr_is(slope, 1))
      end = end ? expr_min(end, expr_unary(OP_NEG, excess)) : expr_unary(OP_NEG, excess);
    else
      first = first ? expr_max(first, expr_with_int(OP_ADD, excess, 1)) : expr_with_int(OP_ADD, excess, 1);
  }
  Scope *before = enter_if(lowering, for_some(lowering, use->condition, use->loops));
  emit_call(lowering, CALL_STORE_BETWEEN, held_element(lowering, transfer->held, NULL), constant(lowering, width),
            constant(lowering, place), pointer_to(lowering->builder, run->buffer, true), offset_at(transfer, place),
            first ? simplified(lowering, first) : constant(lowering, 0),
            end ? simplified(lowering, end) : constant(lowering, width), NULL);
  lowering->scope = before;
  return true;
}

static void store_stretch(const Transfer *transfer, int place, int width) {
  Lowering *lowering = transfer->lowering;
  int used;
  ExprList distinct = conditions_in(transfer, place, width, &used);
  if (!used) return;
  if (used == width && distinct.count == 1) {
    Scope *before = enter_if(lowering, distinct.items[0]);
    bool passes = lowering->region->stores_evict_first && !is_shared(transfer->run->buffer) &&
                  width * type_bytes(transfer->run->buffer->storage) == VECTOR_BYTES;
    emit_call(lowering, passes ? CALL_STORE_EVICT_FIRST : CALL_STORE, held_element(lowering, transfer->held, NULL),
              constant(lowering, width), constant(lowering, place),
              pointer_to(lowering->builder, transfer->run->buffer, true), offset_at(transfer, place), NULL);
    lowering->scope = before;
  } else if (used < width || !store_range(transfer, place, width)) {
    store_stretch(transfer, place, width / 2);
    store_stretch(transfer, place + width / 2, width / 2);
  }
}

// One tile serves all of the region's stores.
static Array *store_tile(Lowering *lowering, const Conversion *longest) {
  if (lowering->store_tile) return lowering->store_tile;
  lowering->store_tile = shared_tile(lowering->builder, longest, "store_tile");
  // The statement that holds this store is in the region's block already.
  Scope *outermost = lowering->scope;
  while (outermost->outer) outermost = outermost->outer;
  Block *block = outermost->block;
  PUSH(lowering->arena, &block->statements, (Stmt){0});
  memmove(block->statements.items + 1, block->statements.items, sizeof(Stmt) * (size_t)(block->statements.count - 1));
  block->statements.items[0] = (Stmt){.kind = STMT_DECLARE, .array = lowering->store_tile};
  return lowering->store_tile;
}

// The run that an element belongs to is another lane's, which knows where it starts.
static Expr *offset_in_warp(const ConvertedStore *store, Expr *element, Expr **is_wanted) {
  (void)is_wanted;
  Expr *length = store->conversion.tile.width;
  Expr *operands[] = {expr_convert(store->context, TYPE_I64), expr_with_int(OP_MOD, expr_div(element, length), WARP)};
  Expr *start = expr_convert(expr_helper(CALL_IN_LANE, TYPE_I64, TYPE_I64, COUNT_OF(operands), operands), TYPE_INDEX);
  return expr_add(start, expr_mod(element, length));
}

// Where the run is a few whole vectors under one mask, a warp converts them so that each instruction fills its sectors:
// L2 fetches a sector that is written in part. It then enters the scope in which the lanes did not all come.
static void coalesce(const Transfer *transfer) {
  Lowering *lowering = transfer->lowering;
  const Run *run = transfer->run;
  const Conversion *longest = conversion_of(lowering->region, NULL, NULL, true);
  int length = run->stop - run->start, bytes = type_bytes(run->buffer->storage), used;
  ExprList distinct = conditions_in(transfer, 0, length, &used);
  if (!longest || is_shared(run->buffer) || length == run->width || run->width * bytes != VECTOR_BYTES ||
      used < length || distinct.count != 1 ||
      length * bytes > longest->tile.width->integer * type_bytes(longest->tile.storage))
    return;
  enter_if(lowering, distinct.items[0]);
  ConvertedStore store = {coalescing_conversion(lowering->region, length / run->width, run->buffer->storage),
                          held_element(lowering, transfer->held, NULL),
                          lowering->builder->thread,
                          store_tile(lowering, longest),
                          pointer_to(lowering->builder, run->buffer, true),
                          run->width,
                          offset_in_warp,
                          in_registers(lowering, offset_at(transfer, 0))};
  Writer out = writer_of(lowering);
  Expr whole_warp = {.op = OP_HELPER, .type = TYPE_BOOL, .field = CALL_IS_WHOLE_WARP};
  open_branch(&out, expr_intern(lowering->pool, whole_warp), NULL);
  store_converted(&out, &store);
  enter_else(lowering);
}

void emit_store(Lowering *lowering, const Run *run, const Held *values) {
  Transfer transfer = plan_transfer(lowering, run);
  transfer.held = values;
  Scope *before = enter_loops(lowering, run->outer);
  coalesce(&transfer);
  for (int place = 0; place < run->stop - run->start; place += run->width) store_stretch(&transfer, place, run->width);
  lowering->scope = before;
}
