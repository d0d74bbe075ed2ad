// Constant bounds on integers.
#include "ir/evaluate.h"
#include "ir/schedule.h"
#include "passes/prover/knowledge.h"

__extension__ typedef __int128 Wide;

static const Interval everything = {INT64_MIN, INT64_MAX};
// Beyond every product of two bounds, and far enough from overflow that two can be added.
static const Wide infinity = ((Wide)1 << 126) - 1;

static Wide low_of(Interval a) { return a.low == INT64_MIN ? -infinity : a.low; }
static Wide high_of(Interval a) { return a.high == INT64_MAX ? infinity : a.high; }
static Wide least(Wide a, Wide b) { return a < b ? a : b; }
static Wide greatest(Wide a, Wide b) { return a > b ? a : b; }
static int64_t clamped(Wide a) { return (int64_t)least(greatest(a, INT64_MIN), INT64_MAX); }
static Interval between(Wide low, Wide high) { return (Interval){clamped(low), clamped(high)}; }
static Interval meet(Interval a, Interval b) { return between(greatest(a.low, b.low), least(a.high, b.high)); }
static Interval join(Interval a, Interval b) { return between(least(a.low, b.low), greatest(a.high, b.high)); }
static Interval range_of(Type type) { return (Interval){type_lowest(type), type_highest(type)}; }
static Interval negated(Interval a) { return between(-high_of(a), -low_of(a)); }
static Interval sum(Interval a, Interval b) { return between(low_of(a) + low_of(b), high_of(a) + high_of(b)); }
static bool is_infinite(Wide a) { return a == infinity || a == -infinity; }

static Wide times(Wide a, Wide b) {
  if (a == 0 || b == 0) return 0;
  if (is_infinite(a) || is_infinite(b)) return (a < 0) == (b < 0) ? infinity : -infinity;
  return a * b;
}

static Interval product(Interval a, Interval b) {
  Wide p = times(low_of(a), low_of(b)), q = times(low_of(a), high_of(b));
  Wide r = times(high_of(a), low_of(b)), s = times(high_of(a), high_of(b));
  return between(least(least(p, q), least(r, s)), greatest(greatest(p, q), greatest(r, s)));
}

static Interval absolute(Interval a) {
  return between(greatest(0, greatest(low_of(a), -high_of(a))), greatest(-low_of(a), high_of(a)));
}

bool fits_in(Type type, Op op, Interval a, Interval b) {
  for (int corner = 0; corner < 4; corner++) {
    Wide x = corner & 1 ? a.low : a.high, y = corner & 2 ? b.low : b.high;
    Wide result = op == OP_MUL ? x * y : op == OP_ADD ? x + y : x - y;
    if (result < type_lowest(type) || result > type_highest(type)) return false;
  }
  return true;
}

// A quotient is monotone in each operand while the divisor keeps its sign.
static Interval quotient_by_positive(Interval a, Interval b) {
  bool is_unbounded = b.high == INT64_MAX;
  int64_t low = a.low < 0 ? floor_divide(a.low, b.low) : is_unbounded ? 0 : a.low / b.high;
  int64_t high = a.high >= 0 ? a.high / b.low : is_unbounded ? -1 : floor_divide(a.high, b.high);
  return (Interval){a.low == INT64_MIN ? INT64_MIN : low, a.high == INT64_MAX ? INT64_MAX : high};
}

static Interval quotient(Interval a, Interval b) {
  Interval positive = {1, INT64_MAX}, result = {INT64_MAX, INT64_MIN};
  if (b.low > b.high) return everything;
  if (b.low <= 0 && b.high >= 0) result = (Interval){0, 0};
  if (b.high > 0) result = join(result, quotient_by_positive(a, meet(b, positive)));
  if (b.low < 0) result = join(result, quotient_by_positive(negated(a), meet(negated(b), positive)));
  return result;
}

static Interval remainder_of(Interval a, Interval b) {
  Interval result = between(least(0, low_of(b) + 1), greatest(0, high_of(b) - 1));
  return a.low >= 0 ? meet(result, (Interval){INT64_MIN, a.high}) : result;
}

static Interval product_interval(Knowledge *k, Expr *e) {
  if (expr_is_const(e->args[0]))
    return product(interval_of(k, e->args[0]), interval_of(k, term_with_coefficient(e, 1)));
  Interval result = {1, 1};
  for (int i = 0; i < e->count; i++) {
    Interval factor = interval_of(k, e->args[i]);
    if (i + 1 < e->count && e->args[i + 1] == e->args[i]) {
      factor = product(absolute(factor), absolute(factor));
      i++;
    }
    result = product(result, factor);
  }
  return result;
}

static Interval sum_interval(Knowledge *k, Expr *e) {
  Interval result = {0, 0};
  for (int i = 0; i < e->count; i++) result = sum(result, interval_of(k, e->args[i]));
  int64_t constant = poly_constant(e);
  const Interval *bound = constant && e->count > 2 ? map_get(&k->bounds, poly_without_constant(e)) : NULL;
  return bound ? meet(result, sum(*bound, (Interval){constant, constant})) : result;
}

static Interval extremum_interval(Knowledge *k, const Expr *e) {
  Wide (*pick)(Wide, Wide) = e->op == OP_MIN ? least : greatest;
  Interval result = interval_of(k, e->args[0]);
  for (int i = 1; i < e->count; i++) {
    Interval operand = interval_of(k, e->args[i]);
    result = between(pick(result.low, operand.low), pick(result.high, operand.high));
  }
  return result;
}

static Interval quotient_interval(Knowledge *k, const Expr *e) {
  Interval a = interval_of(k, e->args[0]), b = interval_of(k, e->args[1]), result = quotient(a, b);
  return a.low > 0 && b.low > 0 && is_exact_quotient(k, e) ? meet(result, (Interval){1, INT64_MAX}) : result;
}

static Interval mask_interval(Interval a, Interval b) {
  if (a.low < 0 && b.low < 0) return everything;
  return between(0, least(a.low < 0 ? INT64_MAX : a.high, b.low < 0 ? INT64_MAX : b.high));
}

static Interval arithmetic_interval(Knowledge *k, Expr *e) {
  switch (e->op) {
  case OP_ADD: return sum_interval(k, e);
  case OP_MUL: return product_interval(k, e);
  case OP_ATOM: return interval_of(k, e->args[0]);
  case OP_ABS: return absolute(interval_of(k, e->args[0]));
  case OP_FLOOR_DIV:
  case OP_PLAIN_DIV: return quotient_interval(k, e);
  default: return everything;
  }
}

// A tensor integer keeps the bounds of its arithmetic only where that cannot wrap.
static Interval shifted_interval(Interval a, const Expr *count) {
  if (a.low < 0 || a.high == INT64_MAX) return everything;
  return (Interval){0, expr_is_const(count) && count->integer >= 0 && count->integer < 32 ? a.high >> count->integer
                                                                                          : a.high};
}

static Interval wrapping_interval(Knowledge *k, const Expr *e) {
  if (e->count != 2 || (e->op != OP_ADD && e->op != OP_SUB && e->op != OP_MUL && e->op != OP_FLOOR_DIV))
    return everything;
  Interval a = interval_of(k, e->args[0]), b = interval_of(k, e->args[1]);
  if (e->op == OP_FLOOR_DIV) return b.low >= 0 ? quotient(a, b) : everything;
  if (!fits_in(e->type, e->op, a, b)) return everything;
  return e->op == OP_MUL ? product(a, b) : sum(a, e->op == OP_ADD ? b : negated(b));
}

static Interval conversion_interval(Knowledge *k, const Expr *e) {
  Interval range = range_of(e->storage), a = interval_of(k, e->args[0]);
  return a.low >= range.low && a.high <= range.high ? a : range;
}

static Interval operation_interval(Knowledge *k, Expr *e) {
  switch (e->op) {
  case OP_VAR:
    if (e->var->kind == VAR_DERIVED) return (Interval){1, INT64_MAX};
    return e->var->kind == VAR_SIZE || e->var->kind == VAR_ADDRESS ? (Interval){0, INT64_MAX} : everything;
  case OP_MIN:
  case OP_MAX: return extremum_interval(k, e);
  case OP_MOD:
  case OP_PLAIN_MOD: return remainder_of(interval_of(k, e->args[0]), interval_of(k, e->args[1]));
  case OP_SIGN: return (Interval){-1, 1};
  case OP_BIT_AND: return mask_interval(interval_of(k, e->args[0]), interval_of(k, e->args[1]));
  case OP_SELECT: return join(interval_of(k, e->args[1]), interval_of(k, e->args[2]));
  case OP_CONVERT: return conversion_interval(k, e);
  case OP_READ: return range_of(read_storage(e));
  case OP_LOAD: return range_of(buffer_of_load(e)->storage);
  case OP_SHIFT_RIGHT: return shifted_interval(interval_of(k, e->args[0]), e->args[1]);
  default: return e->type == TYPE_INDEX ? arithmetic_interval(k, e) : wrapping_interval(k, e);
  }
}

// Moves each bound inwards, to the nearest value that the congruence allows.
static Interval aligned(Interval a, Congruence c) {
  if (c.modulus == 0) return meet(a, (Interval){c.residue, c.residue});
  if (c.modulus == 1) return a;
  Wide up = ((Wide)c.residue - floor_modulo(a.low, c.modulus) + c.modulus) % c.modulus;
  Wide down = ((Wide)floor_modulo(a.high, c.modulus) - c.residue + c.modulus) % c.modulus;
  return between(low_of(a) + up, high_of(a) - down);
}

Interval interval_of(Knowledge *k, Expr *e) {
  if (type_is_float(e->type)) return everything;
  if (expr_is_const(e)) return (Interval){e->integer, e->integer};
  k = keeper_of(k, e);
  const Interval *known = map_get(&k->memos.intervals, e);
  if (known) return *known;
  Knowledge *delegate = delegate_for(k, e);
  Interval result = delegate ? interval_of(delegate, e) : meet(operation_interval(k, e), range_of(e->type));
  const Interval *bound = map_get(&k->bounds, e);
  if (bound) result = meet(result, *bound);
  if (e->type == TYPE_INDEX && (e->op == OP_MOD || (bound && k->multiples.count)))
    result = aligned(result, congruence_of(k, e));
  map_put(&k->memos.intervals, e, arena_copy(pool_arena(k->pool), &result, sizeof result));
  return result;
}
