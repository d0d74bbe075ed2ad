// Makes digits, and splits them until indices are affine.
#include "passes/schedule/fuse/space.h"

enum { MOST_PHASES = 4, MOST_STACKED = 24, MOST_SPLIT_DIGITS = MAX_DIGITS - MAX_RANK };

VarSet digits_in(const Space *space, Expr *e) { return variables_in(&space->planner->digit_use, e); }

int kept_rank(const Sink *sink) { return sink->partial ? sink->partial->rank : sink->rank; }

VarSet member_digits(const Space *space, const Member *member, int first_axis, int end_axis) {
  VarSet set = 0;
  for (int axis = first_axis; axis < end_axis; axis++) set |= digits_in(space, member->axes[axis]);
  return set;
}

static Digit *new_digit(Space *space, Expr *extent, int bit) {
  Planner *planner = space->planner;
  Digit *digit = NEW(planner->arena, Digit);
  *digit = (Digit){.node = {pool_next_id(planner->pool), arena_printf(planner->arena, "d%d", bit)},
                   .extent = on_sizes(planner, extent),
                   .bit = 1ULL << bit,
                   .tile = 1};
  digit->variable = expr_local(planner->pool, space->variables_made++, TYPE_INDEX, digit->node.name, bit);
  return digit;
}

Digit *add_digit(Space *space, Expr *extent, bool is_inner) {
  Digit *digit = new_digit(space, extent, space->next_bit++);
  digit->is_inner = is_inner;
  digit->is_leading = true;
  PUSH(space->planner->arena, &space->digits, digit);
  return digit;
}

void renew_facts(Space *space) {
  // Where a digit that every sink spans is empty, the region is skipped.
  VarSet shared = ~0ULL;
  EACH(member, space->members) shared &= member_digits(space, member, 0, kept_rank(member->sink));
  EACH(digit, space->digits) {
    Expr *has_values = expr_at_most(number(space->planner, 1), (*digit)->extent);
    (*digit)->may_be_empty = !((*digit)->bit & shared) && !assume(space->planner, has_values);
  }
  space->facts = facts_with_digits(space->planner->variant.facts, &space->digits);
}

Space *space_of_sink(Planner *planner, Sink *sink) {
  Space *space = NEW(planner->arena, Space);
  space->planner = planner;
  Member member = {.sink = sink};
  for (int axis = 0; axis < sink->rank; axis++) {
    Expr *extent = on_sizes(planner, sink->domain[axis]);
    member.axes[axis] = expr_is(extent, 1) ? number(planner, 0) : add_digit(space, extent, false)->variable;
  }
  if (sink->slices) space->digits.items[0]->is_atomic = true;
  PUSH(planner->arena, &space->members, member);
  return space;
}

Space *copy_space(const Space *space) {
  Arena *arena = space->planner->arena;
  Space *copy = NEW(arena, Space);
  *copy = (Space){.planner = space->planner,
                  .facts = space->facts,
                  .next_bit = space->next_bit,
                  .variables_made = space->variables_made};
  EACH(digit, space->digits) {
    Digit *twin = arena_copy(arena, *digit, sizeof(Digit));
    twin->node.id = pool_next_id(space->planner->pool);
    PUSH(arena, &copy->digits, twin);
  }
  EACH(member, space->members) PUSH(arena, &copy->members, *member);
  return copy;
}

bool can_own(const Space *space, VarSet set, int most) {
  int64_t values = 1;
  EACH(each, space->digits) {
    const Digit *digit = *each;
    if (!(digit->bit & set) && !digit->is_owned) continue;
    if (!expr_is_const(digit->extent) || digit->may_be_empty || digit->is_atomic) return false;
    if (digit->extent->integer < 1 || digit->extent->integer > most || (values *= digit->extent->integer) > most)
      return false;
  }
  return true;
}

void own(Space *space, VarSet set) {
  EACH(digit, space->digits) {
    if ((*digit)->bit & set) (*digit)->is_owned = true;
  }
}

VarSet inner_digits(const Space *space) {
  VarSet set = 0;
  EACH(digit, space->digits) set |= (*digit)->is_inner ? (*digit)->bit : 0;
  return set;
}

void replace_digit(Space *space, const Digit *digit, Expr *value) {
  Map replacements = {.arena = space->planner->arena};
  map_put(&replacements, digit->variable, value);
  EACH(member, space->members) {
    for (int axis = 0; axis < member->sink->rank; axis++)
      member->axes[axis] = expr_substitute(member->axes[axis], &replacements);
  }
}

// The digit becomes `high * low_extent + low`.
static void split(Space *space, int position, Expr *high_extent, Expr *low_extent) {
  Planner *planner = space->planner;
  const Digit *old = space->digits.items[position];
  Digit *high = new_digit(space, high_extent, old->variable->var->dimension);
  Digit *low = new_digit(space, low_extent, space->next_bit++);
  high->is_inner = low->is_inner = old->is_inner;
  high->is_owned = low->is_owned = old->is_owned;
  high->is_leading = old->is_leading;
  PUSH(planner->arena, &space->digits, low);
  for (int i = space->digits.count - 1; i > position + 1; i--) space->digits.items[i] = space->digits.items[i - 1];
  space->digits.items[position] = high;
  space->digits.items[position + 1] = low;
  replace_digit(space, old, expr_add(expr_mul(high->variable, low->extent), low->variable));
}

// The position of the digit that a term is a multiple of, if that digit can be split; or -1.
static int splittable(const Space *space, Expr *term) {
  if (space->next_bit >= MOST_SPLIT_DIGITS) return -1;
  Expr *variable = device_factor(term);
  for (int i = 0; i < space->digits.count; i++) {
    const Digit *digit = space->digits.items[i];
    if (digit->variable == variable) return digit->is_atomic || digit->may_be_empty || digit->is_picked ? -1 : i;
  }
  return -1;
}

static bool is_proper_factor(Planner *planner, Expr *factor) {
  return factor && !is_known(planner, expr_with_int(OP_LE, factor, 1)) &&
         is_known(planner, expr_at_most(number(planner, 0), factor));
}

// A width that is known only at launch, such as a quantiser's group, mostly divides its axis, and then gets a variant.
static void ask_if_it_divides(Space *space, const Digit *digit, Expr *divisor) {
  Planner *planner = space->planner;
  if (planner->mode != MODE_VECTOR || planner->options->batch_invariant || expr_is_const(on_sizes(planner, divisor)) ||
      innermost_counter(divisor) || exact_quotient(planner->variant.facts, digit->extent, divisor) ||
      is_known(planner, expr_at_most(digit->extent, divisor)) || is_lesser_work(planner, &space->digits))
    return;
  Expr *divides = expr_with_int(OP_EQ, expr_mod(digit->extent, expr_with_int(OP_MAX, divisor, 1)), 0);
  if (ask(planner, expr_and(expr_less(number(planner, 0), divisor), divides)))
    assume(planner, expr_with_int(OP_EQ, expr_mod(digit->extent, divisor), 0));
}

static bool refine_division(Space *space, Expr *numerator, Expr *divisor) {
  Planner *planner = space->planner;
  ExprList terms = operands_of(OP_ADD, numerator);
  EACH(term, terms) {
    int position = splittable(space, *term);
    if (position < 0) continue;
    const Digit *digit = space->digits.items[position];
    if (numerator == digit->variable) ask_if_it_divides(space, digit, divisor);
    Expr *step = host_factor(*term);
    if (is_known(planner, expr_with_int(OP_LE, step, 0))) step = on_sizes(planner, expr_unary(OP_NEG, step));
    Expr *low = exact_quotient(planner->variant.facts, divisor, step);
    if (!is_proper_factor(planner, low) || is_known(planner, expr_at_most(digit->extent, low))) continue;
    Expr *high = exact_quotient(planner->variant.facts, digit->extent, low);
    bool may_overshoot = numerator == digit->variable && digit->is_leading && !digit->is_inner && !digit->is_owned;
    if (!high && may_overshoot && expr_is_const(low)) high = expr_ceil_div(digit->extent, low);
    if (!is_proper_factor(planner, high)) continue;
    split(space, position, high, low);
    return true;
  }
  return false;
}

static bool is_index_comparison(const Expr *e) {
  return e->op >= OP_LT && e->op <= OP_NE && e->args[0]->type == TYPE_INDEX;
}

Expr *edge_of(const Space *space, const Expr *comparison, Expr **compared) {
  if (!is_index_comparison(comparison) || comparison->op > OP_LE) return NULL;
  Expr *difference = simplify_expr(space->facts, expr_sub(comparison->args[0], comparison->args[1]));
  Expr *bound = host_terms(difference), *term = simplify_expr(space->facts, expr_sub(difference, bound));
  Expr *sign = host_factor(term);
  if (!expr_is(sign, 1) && !expr_is(sign, -1)) return NULL;
  *compared = device_factor(term);
  bool includes_bound = (comparison->op == OP_LE) == expr_is(sign, 1);
  return on_sizes(space->planner, expr_with_int(OP_ADD, expr_unary(OP_NEG, expr_mul(bound, sign)), includes_bound));
}

// A thread takes all of a stack's pieces even if they are many, since it would compute them all to choose one.
static void own_stack(Space *space, const Expr *choice) {
  VarSet set = digits_in(space, choice->args[0]);
  if (!is_index_comparison(choice->args[0]) || set & (set - 1) || !can_own(space, set, MOST_STACKED)) return;
  int pieces = 1;
  for (; choice->op == OP_SELECT && digits_in(space, choice->args[0]) == set; choice = choice->args[2])
    pieces += !choice->args[1]->on_host;
  if (expr_is(volume(space->planner, &space->digits, set), pieces)) own(space, set);
}

// Whether the later pieces of a concatenation also end at multiples of `edge`.
static bool has_equal_pieces(const Space *space, const Expr *choice, const Expr *compared, Expr *edge) {
  for (choice = choice->args[2]; choice->op == OP_SELECT; choice = choice->args[2]) {
    Expr *variable = NULL, *next = edge_of(space, choice->args[0], &variable);
    if (next && variable == compared && !exact_quotient(space->planner->variant.facts, next, edge)) return false;
  }
  return true;
}

// A concatenation of equal pieces is one more short digit. A thread takes all of them, so the selection folds.
static bool refine_comparison(Space *space, const Expr *choice) {
  Planner *planner = space->planner;
  Expr *comparison = choice->args[0];
  VarSet set = digits_in(space, comparison);
  EACH(digit, space->digits)(*digit)->has_pieces |= ((*digit)->bit & set) != 0;
  if (!set || set & (set - 1)) return false;
  if (can_own(space, set, MOST_EQUAL_PIECES)) {
    own(space, set);
    return false;
  }
  Expr *compared = NULL, *edge = edge_of(space, comparison, &compared);
  int position = edge ? splittable(space, compared) : -1;
  if (position < 0 || !is_proper_factor(planner, edge)) return false;
  Expr *pieces = exact_quotient(planner->variant.facts, space->digits.items[position]->extent, edge);
  if (!pieces || !expr_is_const(pieces) || pieces->integer < 2 || pieces->integer > MOST_EQUAL_PIECES) return false;
  // Padding shares nothing with what it pads.
  if (pieces->integer > 2 && (choice->args[1]->on_host || choice->args[2]->on_host)) return false;
  if (!has_equal_pieces(space, choice, compared, edge)) return false;
  split(space, position, pieces, edge);
  return true;
}

bool refine(Space *space, Expr *e, Map *seen) {
  if (e->on_host || map_get(seen, e)) return false;
  map_put(seen, e, e);
  if (e->op == OP_SELECT) own_stack(space, e);
  for (int i = 0; i < e->count; i++)
    if (refine(space, e->args[i], seen)) return true;
  if ((e->op == OP_FLOOR_DIV || e->op == OP_MOD) && e->type == TYPE_INDEX && e->args[1]->on_host)
    return refine_division(space, e->args[0], e->args[1]);
  if (e->op != OP_SELECT) return false;
  if (is_index_comparison(e->args[0])) return refine_comparison(space, e);
  // The zeros between an upsampled image's pixels.
  ExprList parts = operands_of(OP_AND, e->args[0]);
  EACH(part, parts) {
    VarSet set = digits_in(space, *part);
    if (is_index_comparison(*part) && !(set & (set - 1)) && can_own(space, set, MOST_PHASES)) own(space, set);
  }
  return false;
}

// The number of values that `axis` takes, if it is a mixed-radix number in digits that `used` lacks. Any may be
// mirrored.
static Expr *radix_range(Space *space, Expr *axis, VarSet *used) {
  Planner *planner = space->planner;
  Expr *range = number(planner, 1), *rebuilt = number(planner, 0);
  for (bool grew = true; grew;) {
    grew = false;
    EACH(each, space->digits) {
      const Digit *digit = *each;
      if (digit->bit & *used || digit->is_inner) continue;
      Expr *stride = coefficient_of(space->facts, &planner->digit_use, axis, digit->variable);
      if (!stride || (stride != range && stride != simplify_expr(space->facts, expr_unary(OP_NEG, range)))) continue;
      Expr *mirrored = expr_with_int(OP_SUB, expr_sub(digit->extent, digit->variable), 1);
      rebuilt = expr_add(rebuilt, expr_mul(range, stride == range ? digit->variable : mirrored));
      range = simplify_expr(space->facts, expr_mul(range, digit->extent));
      *used |= digit->bit;
      grew = true;
    }
  }
  return simplify_expr(space->facts, rebuilt) == axis ? range : NULL;
}

bool covers_exactly(Space *space, const Member *member) {
  VarSet used = 0;
  for (int axis = 0; axis < member->sink->rank; axis++) {
    VarSet before = used;
    Expr *index = simplify_expr(space->facts, member->axes[axis]), *range = radix_range(space, index, &used);
    Expr *mirrored = expr_with_int(OP_SUB, expr_sub(member->sink->domain[axis], index), 1);
    if (!range) used = before, range = radix_range(space, simplify_expr(space->facts, mirrored), &used);
    // The space's own facts take it to have work, which would hide that only this member has.
    if (!range || !is_known(space->planner, expr_at_most(member->sink->domain[axis], range))) return false;
  }
  return true;
}
