#include "passes/index/values.h"

#include <stdlib.h>

// A value for each expanded digit, by `Var.dimension`.
typedef struct {
  int of[MAX_DIGITS];
} Point;

typedef struct {
  Lowering *lowering;
  Layout *layout;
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
  const DigitPlace *place = &walk->layout->digits[slot_of(digit)];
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
    const BandPlace *band = walk->layout->digits[slot_of(digit)].band;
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

static Array *add_shared_tile(const Walk *walk, const Buffer *buffer) {
  Lowering *lowering = walk->lowering;
  const Region *region = lowering->region;
  Array *tile = NEW(lowering->arena, Array);
  // The odd row length spreads a column over all banks.
  *tile = (Array){.node = {pool_next_id(lowering->pool), arena_printf(lowering->arena, "%s_tile", buffer->node.name)},
                  .kind = ARRAY_VALUES,
                  .type = type_computed_as(buffer->storage),
                  .is_shared = true,
                  .rank = 2,
                  .extents = {span_of(&region->bands.items[1]), region->transposed_width + 1}};
  PUSH(lowering->arena, &walk->writes->tiles, tile);
  return tile;
}

static Expr *place_in_tile(const Walk *walk, Array *tile) {
  return expr_element(walk->lowering->pool, tile, 2,
                      (Expr *[]){walk->layout->bands[1].local, walk->layout->bands[0].local});
}

static void write_tile(const Walk *walk, WriteList *list, Array *tile, Expr *value) {
  Lowering *lowering = walk->lowering;
  Expr *element = place_in_tile(walk, tile);
  PUSH(lowering->arena, list,
       (Write){.element = element,
               .condition = expr_bool(lowering->pool, true),
               .value = value,
               .loops = loops_in(lowering, element)});
}

static bool is_transposed(const Walk *walk, const Expr *offset) {
  return walk->layout == &walk->lowering->layout && expr_list_find(&walk->lowering->region->transposed, offset) >= 0;
}

// The current element of the block's rows, which lie back to back.
static Expr *place_in_rows(const Walk *walk, Buffer *buffer, bool is_written, const Point *point) {
  Lowering *lowering = walk->lowering;
  Array *array = NULL;
  EACH(rows, walk->writes->rows) array = rows->buffer == buffer ? rows->array : array;
  if (!array) {
    // With room for the masked elements past the last row's end.
    array = NEW(lowering->arena, Array);
    *array =
        (Array){.node = {pool_next_id(lowering->pool), arena_printf(lowering->arena, "%s_rows", buffer->node.name)},
                .kind = ARRAY_STORED,
                .type = buffer->storage,
                .is_shared = true,
                .rank = 1,
                .extents = {(STAGED_PER_THREAD + 1) * lowering->region->max_threads}};
    PUSH(lowering->arena, &walk->writes->tiles, array);
    PUSH(lowering->arena, &walk->writes->rows, (StagedRows){array, buffer, is_written});
  }
  const Digit *column = walk->layout->bands[0].band.digits.items[0];
  Expr *place = simplified(
      lowering, expr_add(expr_mul(walk->layout->bands[1].local, column->extent), lower(walk, column->variable, point)));
  return expr_element(lowering->pool, array, 1, &place);
}

static Expr *lower_load(const Walk *walk, Expr *load, const Point *point) {
  Lowering *lowering = walk->lowering;
  if (expr_list_find(&lowering->region->staged, load->args[0]) >= 0)
    return place_in_rows(walk, buffer_of_load(load), false, point);
  if (is_transposed(walk, load->args[0])) {
    Walk crossed = {lowering, &lowering->crossed, walk->writes};
    Array *tile = add_shared_tile(walk, buffer_of_load(load));
    write_tile(&crossed, &walk->writes->staged, tile, lower(&crossed, load, point));
    return place_in_tile(walk, tile);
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
  for (VarSet loops = loops_over(lowering, walk->layout, step_digits(&lowering->region->digits)); loops;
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
    const BandPlace *place = &walk->layout->bands[b];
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
    lowered->reduction.over = loops_over(lowering, walk->layout, reduction->over);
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

static Expr *lower_pick(const Walk *walk, Expr *pick, const Point *point) {
  Lowering *lowering = walk->lowering;
  const Digit *digit = (const Digit *)pick->node;
  Expr *at = lower(walk, pick->args[1], point);
  if (digit->is_expanded) {
    Point other = *point;
    other.of[slot_of(digit)] = (int)at->integer;
    return lower(walk, pick->args[0], &other);
  }
  Expr *own = lower(walk, pick->args[0], point);
  if (own->on_host) return own;
  lowering->shuffles = true;
  Expr *other = expr_binary(OP_SHUFFLE, own, constant(lowering, lane_distance(lowering->region, digit)));
  return simplified(lowering, expr_select(expr_equal(at, lower(walk, digit->variable, point)), own, other));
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
  Map *memo = map_get(&walk->layout->lowered, constant(lowering, number));
  if (!memo)
    map_put(&walk->layout->lowered, constant(lowering, number),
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
    const BandPlace *place = &walk->layout->bands[b];
    if (!(place->band.set & store->digits)) {
      condition = expr_and(condition, expr_with_int(OP_EQ, place->thread, 0));
      bool has_parts = is_partial(store) && reduction_of(store->value)->over & place->band.set;
      if (!has_parts) condition = expr_and(condition, expr_with_int(OP_EQ, place->block, 0));
      continue;
    }
    EACH(digit, place->band.digits) {
      if (!((*digit)->bit & store->digits))
        condition = expr_and(condition, expr_with_int(OP_EQ, walk->layout->digits[slot_of(*digit)].tile_number, 0));
    }
  }
  return condition;
}

static void add_write(const Walk *walk, WriteList *list, const Store *store, const Point *point, Expr *value) {
  Lowering *lowering = walk->lowering;
  Write write = {.buffer = store->buffer, .value = value, .loops = loops_over(lowering, walk->layout, store->digits)};
  write.offset = lower(walk, store->offset, point);
  if (expr_list_find(&lowering->region->staged, store->offset) >= 0)
    write.element = place_in_rows(walk, store->buffer, true, point);
  write.condition = expr_and(lower(walk, store->condition, point), is_first_holder(walk, store));
  if (store->is_last_turn)
    write.condition = expr_and(write.condition, expr_equal(lowering->turns.next, lowering->region->slot->extent));
  write.condition = simplified(lowering, expr_and(write.condition, are_inside(walk, store->digits, point)));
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
  Layout layout = {.bands = lowering->layout.bands, .lowered.arena = lowering->arena};
  Writes unused = {0};
  layout.digits[slot_of(lowering->region->slot)].tile_number = slot;
  return lower(&(Walk){lowering, &layout, &unused}, e, &(Point){0});
}

Writes lower_stores(Lowering *lowering) {
  Writes writes = {0};
  Walk walk = {lowering, &lowering->layout, &writes}, crossed = {lowering, &lowering->crossed, &writes};
  EACH(label, lowering->region->labels) {
    if (!map_get(&lowering->labels, label->value)) map_put(&lowering->labels, label->value, (void *)label->name);
  }
  EACH(store, lowering->region->stores) {
    Point point = {0};
    do {
      Expr *value = lower(&walk, store->value, &point);
      if (store->state) {
        add_carry(&walk, store, &point, value);
        continue;
      }
      if (is_partial(store) || !is_transposed(&walk, store->offset)) {
        add_write(&walk, is_partial(store) ? &writes.partial : &writes.main, store, &point, value);
        continue;
      }
      Array *tile = add_shared_tile(&walk, store->buffer);
      write_tile(&walk, &writes.main, tile, value);
      add_write(&crossed, &writes.crossed, store, &point, place_in_tile(&crossed, tile));
    } while (next_point(lowering->region, store->digits, &point));
  }
  return writes;
}
