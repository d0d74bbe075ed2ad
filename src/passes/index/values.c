#include "passes/index/values.h"

#include <stdlib.h>

#include "passes/index/convert.h"

// A value for each expanded digit, by `Var.dimension`.
typedef struct {
  int of[MAX_DIGITS];
} Point;

// The layout in which values are lowered.
typedef struct {
  Lowering *lowering;
  Placement *placement;
  Writes *writes;
} Walk;

static Expr *lower(const Walk *walk, Expr *e, const Point *point);

static int slot_of(const Digit *digit) { return digit->variable->var->dimension; }
static VarSet digits_of(const Walk *walk, Expr *e) { return variables_in(&walk->lowering->digit_use, e); }

// Steps through the values of the expanded digits in `set`, from all zeros. False after the last.
static bool next_point(const Region *region, VarSet set, Point *point) {
  for (int i = region->digits.count - 1; i >= 0; i--) {
    const Digit *digit = region->digits.items[i];
    if (!digit->is_expanded || !(digit->bit & set)) continue;
    if (++point->of[slot_of(digit)] < digit->tile) return true;
    point->of[slot_of(digit)] = 0;
  }
  return false;
}

static Expr *digit_value(const Walk *walk, const Digit *digit, const Point *point) {
  Lowering *lowering = walk->lowering;
  const DigitPlace *place = &walk->placement->digits[slot_of(digit)];
  Expr *element =
      place->element ? place->element : constant(lowering, digit->is_expanded ? point->of[slot_of(digit)] : 0);
  Expr *value = expr_add(expr_with_int(OP_MUL, place->tile_number, digit->tile), element);
  return simplified(lowering, digit->shift ? expr_sub(value, lower(walk, digit->shift, point)) : value);
}

// That each of these digits has a value in its range.
static Expr *are_inside(const Walk *walk, VarSet set, const Point *point) {
  Lowering *lowering = walk->lowering;
  Expr *condition = expr_bool(lowering->pool, true);
  EACH(each, lowering->region->digits) {
    const Digit *digit = *each;
    const BandPlace *band = walk->placement->digits[slot_of(digit)].band;
    if (!(digit->bit & set) || !band) continue;
    bool overhangs = digit->shift || digit->may_be_empty || facts_divisor(lowering->facts, digit->extent) % digit->tile;
    Expr *value = lower(walk, digit->variable, point);
    if (overhangs)
      condition =
          expr_and(condition, expr_and(expr_at_most(constant(lowering, 0), value), expr_less(value, digit->extent)));
    else if (digit == band->band.digits.items[band->band.digits.count - 1])
      condition = expr_and(condition, band->is_inside);
  }
  return condition;
}

// The access's conversion, if it goes through shared memory. A renaming of registers takes no code: see runs.h.
static const Conversion *conversion_at(const Walk *walk, const Buffer *buffer, const Expr *offset, bool is_store) {
  const Conversion *conversion = conversion_of(walk->lowering->region, buffer, offset, is_store);
  bool is_needed = conversion && conversion->kind == CONVERSION_SHARED && walk->placement == &walk->lowering->placement;
  return is_needed ? conversion : NULL;
}

// It has no placement where the layout is linear: the block then copies the whole tile.
static Walk walk_in(const Walk *walk, const Layout *layout) {
  return (Walk){walk->lowering, map_get(&walk->lowering->placements, layout), walk->writes};
}

// The accesses of a tensor share a tile that the block copies.
static Buffer *tile_for(const Walk *walk, const Buffer *buffer, const Conversion *conversion, bool is_stored) {
  Lowering *lowering = walk->lowering;
  bool is_copied = is_linear_side(conversion, is_stored ? conversion->to : conversion->from);
  EACH(known, walk->writes->tiles) {
    if (is_copied && known->buffer == buffer && known->is_stored == is_stored) return known->shared;
  }
  Array *tile = shared_tile(lowering->builder, conversion, arena_printf(lowering->arena, "%s_tile", buffer->node.name));
  Buffer *shared = NEW(lowering->arena, Buffer);
  *shared = (Buffer){.node = tile->node, .storage = tile->type};
  map_put(&lowering->builder->pointers, shared, expr_element(lowering->pool, tile, 0, NULL));
  map_put(&lowering->unfilled, shared, shared);
  PUSH(lowering->arena, &walk->writes->tiles, (ConvertedTile){tile, shared, buffer, conversion, is_stored});
  return shared;
}

// In a copy of the block's stretch, an element lies where it would in memory if the block were the first.
static Expr *place_in_copy(const Walk *walk, const Conversion *conversion, Expr *offset, const Point *point) {
  Placement in_block = *walk->placement;
  const BandPlace *rows = &in_block.bands[walk->lowering->region->bands.count - 1];
  in_block.lowered = (Map){.arena = walk->lowering->arena};
  EACH(digit, rows->band.digits)
  in_block.digits[slot_of(*digit)].tile_number =
      digit == rows->band.digits.items ? rows->local : constant(walk->lowering, 0);
  return expr_with_int(OP_ADD, lower(&(Walk){walk->lowering, &in_block, walk->writes}, offset, point),
                       conversion->tile.before);
}

static Expr *place_in_tile(const Walk *walk, const Conversion *conversion, Expr *offset, const Point *point) {
  const BandPlace *bands = walk->placement->bands;
  return simplified(walk->lowering,
                    conversion->tile.capacity
                        ? place_in_copy(walk, conversion, offset, point)
                        : layout_number(conversion->shared, UNIT_MEMORY, (Expr *[]){bands[0].local, bands[1].local}));
}

// It needs no mask, since the tile has room for all that a block can reach.
static Expr *load_from_tile(Buffer *tile, Expr *place) {
  Expr *operands[] = {place, expr_bool(place->pool, true)};
  return expr_intern(
      place->pool,
      (Expr){
          .op = OP_LOAD, .type = type_computed_as(tile->storage), .node = &tile->node, .count = 2, .args = operands});
}

static void store_in_tile(Lowering *lowering, WriteList *list, Buffer *tile, Expr *place, Expr *value,
                          Expr *condition) {
  PUSH(lowering->arena, list, (Write){tile, place, NULL, condition, value, loops_in(lowering, place)});
}

static Expr *lower_load(const Walk *walk, Expr *load, const Point *point) {
  Lowering *lowering = walk->lowering;
  const Conversion *conversion = conversion_at(walk, buffer_of_load(load), load->args[0], false);
  if (conversion) {
    Walk in_memory = walk_in(walk, conversion->from);
    Buffer *tile = tile_for(walk, buffer_of_load(load), conversion, false);
    if (in_memory.placement)
      store_in_tile(lowering, &walk->writes->to_tiles, tile,
                    place_in_tile(&in_memory, conversion, load->args[0], point), lower(&in_memory, load, point),
                    expr_bool(lowering->pool, true));
    return load_from_tile(tile, place_in_tile(walk, conversion, load->args[0], point));
  }
  VarSet set = digits_of(walk, load), all = 0;
  Expr *offset = lower(walk, load->args[0], point), *condition = lower(walk, load->args[1], point);
  Expr *lowered = simplified(
      lowering, expr_rebuild(load, 2, (Expr *[]){offset, expr_and(condition, are_inside(walk, set, point))}));
  EACH(band, lowering->region->bands) all |= band->set;
  if (!(all & ~set)) map_put(&lowering->major_loads, lowered, lowered);
  return lowered;
}

// What a step reads depends on all the loops over steps, and so stays inside them.
static Expr *lower_state(const Walk *walk, Expr *state, const Point *point) {
  Lowering *lowering = walk->lowering;
  Expr *is_inside = are_inside(walk, digits_of(walk, expr_rebuild(state, 2, state->args)), point);
  Expr *operands[] = {lower(walk, state->args[0], point), expr_and(lower(walk, state->args[1], point), is_inside),
                      constant(lowering, 0)};
  for (VarSet loops = loops_over(lowering, walk->placement, step_digits(&lowering->region->digits)); loops;
       loops &= loops - 1)
    operands[2] = expr_add(operands[2], lowering->loops[first_loop(loops)].variable);
  return simplified(lowering, expr_rebuild(state, state->count, operands));
}

// Threads along a faster band that the elements do not depend on hold copies. With those left out, the band can take
// part, and the threads that do are neighbours.
static Expr *without_copies(const Walk *walk, Expr *reduce, VarSet *digits) {
  Expr *condition = expr_bool(reduce->pool, true), *pending = condition;
  VarSet used = digits_of(walk, reduce), skipped = 0;
  for (int b = 0; b < walk->lowering->region->bands.count; b++) {
    const BandPlace *place = &walk->placement->bands[b];
    if (place->band.set & reduction_of(reduce)->over) {
      condition = pending;
      *digits |= skipped;
    } else if (!(place->band.set & used) && place->band.is_blocking && expr_is(place->band.blocks, 1)) {
      pending = expr_and(pending, expr_with_int(OP_EQ, place->thread, 0));
      skipped |= place->band.set;
    }
  }
  return condition;
}

static Expr *lower_reduction(const Walk *walk, Expr *reduce, const Point *outer) {
  Lowering *lowering = walk->lowering;
  const Reduction *reduction = reduction_of(reduce);
  VarSet digits = reduction->over;
  Expr *is_original = without_copies(walk, reduce, &digits);
  Expr *key = first_field(reduce);
  LoweredReduction *lowered = map_get(&lowering->reductions, key);
  if (!lowered) {
    lowered = NEW(lowering->arena, LoweredReduction);
    *lowered = (LoweredReduction){*reduction, digits};
    lowered->reduction.node.id = pool_next_id(lowering->pool);
    lowered->reduction.over = loops_over(lowering, walk->placement, reduction->over);
    map_put(&lowering->reductions, key, lowered);
  }
  Point point = *outer;
  EACH(digit, lowering->region->digits) point.of[slot_of(*digit)] *= !((*digit)->bit & reduction->over);
  ExprList operands = {0};
  do {
    Expr *counts = expr_and(lower(walk, reduce->args[0], &point),
                            expr_and(is_original, are_inside(walk, reduction->over, &point)));
    PUSH(lowering->arena, &operands, simplified(lowering, counts));
    for (int i = 1; i < reduce->count; i++) PUSH(lowering->arena, &operands, lower(walk, reduce->args[i], &point));
  } while (next_point(lowering->region, reduction->over, &point));
  Expr prototype = *reduce;
  prototype.node = &lowered->reduction.node;
  return expr_rebuild(&prototype, operands.count, operands.items);
}

// A value at the digit's other value is in another register, or comes from another lane.
static Expr *lower_pick(const Walk *walk, Expr *pick, const Point *point) {
  Lowering *lowering = walk->lowering;
  const Digit *digit = (const Digit *)pick->node;
  const RegionConversion *across = lowering->region->conversions.items;
  while (across->digit != digit) across++;
  Expr *at = lower(walk, pick->args[1], point);
  Point source = *point;
  if (across->plan.kind == CONVERSION_RENAME) source.of[slot_of(digit)] = (int)at->integer;
  Expr *own = lower(walk, pick->args[0], &source);
  if (across->plan.kind == CONVERSION_RENAME || own->on_host) return own;
  lowering->shuffles = true;
  Expr *is_own = expr_equal(at, lower(walk, digit->variable, point));
  return simplified(lowering, expr_select(is_own, own, flipped(&across->plan, own)));
}

// Folds the selections, a few operations down, that `facts` decide. In a butterfly these choose between own and other.
static Expr *decided(Facts *facts, Expr *e, int depth) {
  if (!depth || e->op >= OP_READ || e->type == TYPE_INDEX || e->count > 3 || !e->count) return e;
  Expr *choice = e->op == OP_SELECT ? simplify_expr(facts, e->args[0]) : NULL, *args[3];
  if (choice && expr_is_const(choice)) return e->args[choice->integer ? 1 : 2];
  for (int i = 0; i < e->count; i++) args[i] = decided(facts, e->args[i], depth - 1);
  return expr_rebuild(e, e->count, args);
}

// A choice between a + b and b - a is one multiply-add, with the same bits. NULL for any other choice.
static Expr *as_signed_sum(Expr *adds, Expr *sum, Expr *difference) {
  if (sum->op != OP_ADD || difference->op != OP_SUB || !type_is_float(sum->type) || sum->count != 2) return NULL;
  Expr *b = difference->args[0], *a = difference->args[1];
  if (!(sum->args[0] == a && sum->args[1] == b) && !(sum->args[0] == b && sum->args[1] == a)) return NULL;
  Expr *sign = expr_select(adds, expr_real(a->pool, a->type, 1), expr_real(a->pool, a->type, -1));
  return expr_op(OP_FMA, 3, (Expr *[]){a, sign, b});
}

static Expr *lower_selection(const Walk *walk, Expr *e, const Point *point) {
  Lowering *lowering = walk->lowering;
  Expr *args[3] = {lower(walk, e->args[0], point)};
  if (expr_is_const(args[0])) return lower(walk, e->args[args[0]->integer ? 1 : 2], point);
  for (int i = 1; i < 3; i++) {
    args[i] = lower(walk, e->args[i], point);
    if (!lowering->shuffles || !args[0]->count || args[0]->args[0]->type != TYPE_INDEX) continue;
    Facts *facts = facts_copy(lowering->facts);
    facts_assume(facts, i == 1 ? args[0] : expr_unary(OP_NOT, args[0]));
    args[i] = decided(facts, args[i], 2);
  }
  Expr *butterfly = lowering->shuffles ? as_signed_sum(args[0], args[1], args[2]) : NULL;
  if (butterfly) return butterfly;
  return simplified(lowering, expr_rebuild(e, 3, args));
}

// A bound that an integer which cannot be negative stays below; 0 when none is known.
static int64_t unsigned_limit(const Expr *e) {
  if (e->op == OP_LOAD)
    return buffer_of_load(e)->storage == TYPE_U8 ? 1 << 8 : buffer_of_load(e)->storage == TYPE_U16 ? 1 << 16 : 0;
  for (int i = 0; e->op == OP_BIT_AND && i < 2; i++)
    if (expr_is_const(e->args[i]) && e->args[i]->integer >= 0) return e->args[i]->integer + 1;
  return e->op == OP_SHIFT_RIGHT ? unsigned_limit(e->args[0]) : 0;
}

// Unpacked weights become floats faster as the low bits of 2 ** 23 than by the conversion instruction.
static Expr *with_fast_conversion(Expr *e) {
  enum { TWO_TO_23 = 1 << 23 };
  if (e->op != OP_CONVERT || e->storage != TYPE_F32 || e->args[0]->type != TYPE_I32) return e;
  Expr *bits = e->args[0];
  int64_t added = 0;
  if ((bits->op == OP_ADD || bits->op == OP_SUB) && expr_is_const(bits->args[1])) {
    added = bits->op == OP_ADD ? bits->args[1]->integer : -bits->args[1]->integer;
    bits = bits->args[0];
  }
  if (!unsigned_limit(bits) || unsigned_limit(bits) > TWO_TO_23 || llabs(added) > TWO_TO_23) return e;
  Expr *unmasked[] = {bits, expr_integer(e->pool, TYPE_I32, -1)};
  Expr *biased = expr_intern(
      e->pool,
      (Expr){.op = OP_BIASED, .type = TYPE_F32, .count = 2, .args = bits->op == OP_BIT_AND ? bits->args : unmasked});
  return expr_with_int(OP_SUB, biased, TWO_TO_23 - added);
}

static Expr *lower_anew(const Walk *walk, Expr *e, const Point *point) {
  Lowering *lowering = walk->lowering;
  if (e == lowering->region->part) return lowering->part;
  EACH(digit, lowering->region->digits) {
    if (e == (*digit)->variable) return digit_value(walk, *digit, point);
  }
  if (e->op == OP_LOAD) return lower_load(walk, e, point);
  if (e->op == OP_REDUCE) return lower_reduction(walk, e, point);
  if (e->op == OP_STATE) return lower_state(walk, e, point);
  if (e->op == OP_PICK) return lower_pick(walk, e, point);
  if (e->op == OP_SELECT) return lower_selection(walk, e, point);
  Expr **args = NEW_ARRAY(lowering->arena, Expr *, e->count);
  for (int i = 0; i < e->count; i++) args[i] = lower(walk, e->args[i], point);
  return with_fast_conversion(simplified(lowering, expr_rebuild(e, e->count, args)));
}

static Expr *lower(const Walk *walk, Expr *e, const Point *point) {
  Lowering *lowering = walk->lowering;
  if (e->on_host) return e;
  int64_t number = 0;
  VarSet set = digits_of(walk, e);
  EACH(digit, lowering->region->digits) {
    if ((*digit)->is_expanded)
      number = number * (*digit)->tile + ((*digit)->bit & set ? point->of[slot_of(*digit)] : 0);
  }
  Map *memo = map_get(&walk->placement->lowered, constant(lowering, number));
  if (!memo)
    map_put(&walk->placement->lowered, constant(lowering, number),
            memo = arena_copy(lowering->arena, &(Map){.arena = lowering->arena}, sizeof(Map)));
  Expr *lowered = map_get(memo, e);
  if (lowered) return lowered;
  lowered = lower_anew(walk, e, point);
  map_put(memo, e, lowered);
  void *name = map_get(&lowering->labels, e);
  if (name && !map_get(&lowering->builder->names, lowered)) map_put(&lowering->builder->names, lowered, name);
  return lowered;
}

// Of the threads that hold the same value, the first stores it.
static Expr *is_first_holder(const Walk *walk, const Store *store) {
  Lowering *lowering = walk->lowering;
  Expr *condition = expr_bool(lowering->pool, true);
  for (int b = 0; b < lowering->region->bands.count; b++) {
    const BandPlace *place = &walk->placement->bands[b];
    if (!(place->band.set & store->digits)) {
      condition = expr_and(condition, expr_with_int(OP_EQ, place->thread, 0));
      bool has_parts = is_partial(store) && reduction_of(store->value)->over & place->band.set;
      if (!has_parts) condition = expr_and(condition, expr_with_int(OP_EQ, place->block, 0));
      continue;
    }
    EACH(digit, place->band.digits) {
      if (!((*digit)->bit & store->digits))
        condition = expr_and(condition, expr_with_int(OP_EQ, walk->placement->digits[slot_of(*digit)].tile_number, 0));
    }
  }
  return condition;
}

static Expr *store_condition(const Walk *walk, const Store *store, const Point *point) {
  Lowering *lowering = walk->lowering;
  Expr *condition = expr_and(lower(walk, store->condition, point), is_first_holder(walk, store));
  if (store->is_last_turn)
    condition = expr_and(condition, expr_equal(lowering->turns.next, lowering->region->slot->extent));
  return simplified(lowering, expr_and(condition, are_inside(walk, store->digits, point)));
}

static void add_write(const Walk *walk, WriteList *list, const Store *store, const Point *point, Expr *value) {
  Lowering *lowering = walk->lowering;
  const Conversion *conversion = is_partial(store) ? NULL : conversion_at(walk, store->buffer, store->offset, true);
  if (conversion) {
    Walk in_memory = walk_in(walk, conversion->to);
    Buffer *tile = tile_for(walk, store->buffer, conversion, true);
    // Where rows lie back to back, what overhangs one would land in the next.
    store_in_tile(lowering, list, tile, place_in_tile(walk, conversion, store->offset, point), value,
                  in_memory.placement ? expr_bool(lowering->pool, true) : store_condition(walk, store, point));
    if (in_memory.placement)
      add_write(&in_memory, &walk->writes->from_tiles, store, point,
                load_from_tile(tile, place_in_tile(&in_memory, conversion, store->offset, point)));
    return;
  }
  Write write = {
      .buffer = store->buffer, .value = value, .loops = loops_over(lowering, walk->placement, store->digits)};
  write.offset = lower(walk, store->offset, point);
  write.condition = store_condition(walk, store, point);
  if (!expr_is(write.condition, false)) PUSH(lowering->arena, list, write);
}

static void add_carry(const Walk *walk, const Store *store, const Point *point, Expr *next) {
  Lowering *lowering = walk->lowering;
  Expr *state = lower(walk, store->state, point);
  Carry carry = {.state = expr_rebuild(state, 2, state->args), .next = next};
  EACH(known, walk->writes->carries) {
    if (known->state == carry.state) return;
  }
  carry.initial = lower(walk, store->initial, point);
  carry.condition = lower(walk, store->condition, point);
  carry.is_inside = are_inside(walk, step_digits(&lowering->region->digits), point);
  carry.loops = loops_in(lowering, carry.state);
  PUSH(lowering->arena, &walk->writes->carries, carry);
}

Expr *lower_at_slot(Lowering *lowering, Expr *e, Expr *slot) {
  Placement placement = {.bands = lowering->placement.bands, .lowered.arena = lowering->arena};
  Writes unused = {0};
  placement.digits[slot_of(lowering->region->slot)].tile_number = slot;
  return lower(&(Walk){lowering, &placement, &unused}, e, &(Point){0});
}

Writes lower_stores(Lowering *lowering) {
  Writes writes = {0};
  Walk walk = {lowering, &lowering->placement, &writes};
  EACH(label, lowering->region->labels) {
    if (!map_get(&lowering->labels, label->value)) map_put(&lowering->labels, label->value, (void *)label->name);
  }
  EACH(store, lowering->region->stores) {
    Point point = {0};
    do {
      Expr *value = lower(&walk, store->value, &point);
      if (store->state)
        add_carry(&walk, store, &point, value);
      else
        add_write(&walk, is_partial(store) ? &writes.partial : &writes.main, store, &point, value);
    } while (next_point(lowering->region, store->digits, &point));
  }
  return writes;
}
