// Moves whatever depends only on sizes into the kernel's parameters, gives each index the narrowest type that its
// range allows, and turns division by a launch-time value into multiplication.
#include <math.h>

#include "passes/index/params.h"
#include "passes/index/range.h"
#include "passes/index/tables.h"

enum { BLOCK_SPAN = 1 << 20 };

typedef struct {
  Expr *e;
  double low, high;
} Ranged;

typedef struct {
  KernelBuilder *builder;
  Facts *facts;
  Map done; // expression -> Ranged
} Hoister;

static Type type_for(double low, double high) {
  return low >= -INT32_MAX && high <= INT32_MAX ? TYPE_INDEX32 : TYPE_INDEX;
}

static Expr *as_type(Expr *e, Type type) {
  if (e->op == OP_CONVERT && e->type == TYPE_INDEX32 && e->args[0]->type == type) return e->args[0];
  return expr_is_const(e) ? expr_integer(e->pool, type, e->integer) : expr_convert(e, type);
}

static Ranged within_facts(Hoister *hoister, Expr *original, Ranged ranged) {
  Interval known = facts_interval(hoister->facts, original);
  return (Ranged){ranged.e, fmax(ranged.low, (double)known.low), fmin(ranged.high, (double)known.high)};
}

static Ranged from_host(Hoister *hoister, Expr *original) {
  KernelBuilder *builder = hoister->builder;
  Expr *e = on_host(builder, original);
  if (map_get(&builder->names, original)) map_put(&builder->names, e, map_get(&builder->names, original));
  if (e->type != TYPE_INDEX) return (Ranged){expr_is_const(e) ? e : scalar_param(builder, e, e->type, NULL), 0, 0};
  if (expr_is_const(e))
    return (Ranged){as_type(e, type_for((double)e->integer, (double)e->integer)), (double)e->integer,
                    (double)e->integer};
  bool is_guarded = expr_list_find(&builder->variant->guard, expr_with_int(OP_LE, e, GUARDED)) >= 0;
  bool is_narrow = (is_guarded || !may_be_huge(builder, e)) && fits_32_bits(builder, e);
  Expr *param = scalar_param(builder, e, is_narrow ? TYPE_INDEX32 : TYPE_INDEX, NULL);
  double most = param->type == TYPE_INDEX32 ? (double)GUARDED : INFINITY;
  return within_facts(hoister, original, within_facts(hoister, e, (Ranged){param, -most, most}));
}

static Ranged narrow(Hoister *hoister, Expr *e, double cap);

// Names a host value for what it does to `user`, as `r_y_stride`, unless it has a role already.
static void name_by_use(Hoister *hoister, Expr *value, Expr *user, const char *use) {
  if (!value->on_host || expr_is_const(value)) return;
  while (user->op == OP_ADD || user->op == OP_MUL) user = user->args[user->args[0]->on_host ? user->count - 1 : 0];
  if (user->op == OP_VAR && !user->on_host)
    name_role(hoister->builder, value, arena_printf(hoister->builder->arena, "%s_%s", user->var->name, use));
}

// `cap` bounds a value that only grows as it is computed.
static Ranged combined(Op op, Ranged a, Ranged b, double cap) {
  double low = a.low + b.low, high = a.high + b.high;
  if (op == OP_MUL) {
    IndexRange product = range_product((IndexRange){a.low, a.high}, (IndexRange){b.low, b.high});
    low = product.low;
    high = product.high;
  } else if (op != OP_ADD) {
    low = op == OP_MIN ? fmin(a.low, b.low) : fmax(a.low, b.low);
    high = op == OP_MIN ? fmin(a.high, b.high) : fmax(a.high, b.high);
  }
  high = fmin(high, cap);
  Type type = a.e->type == TYPE_INDEX || b.e->type == TYPE_INDEX ? TYPE_INDEX : type_for(low, high);
  if (expr_is(a.e, 1) && op == OP_MUL) return b;
  if (expr_is(b.e, 1) && op == OP_MUL) return a;
  return (Ranged){expr_binary(op, as_type(a.e, type), as_type(b.e, type)), low, high};
}

typedef struct {
  Expr *key;
  ExprList parts;
} Bucket;
typedef VEC(Bucket) Buckets;

static void add_to_bucket(Arena *arena, Buckets *buckets, Expr *key, Expr *part) {
  int i = 0;
  while (i < buckets->count && buckets->items[i].key != key) i++;
  if (i == buckets->count) PUSH(arena, buckets, (Bucket){.key = key});
  PUSH(arena, &buckets->items[i].parts, part);
}

// Terms that share a launch-time factor are added before they are multiplied by it, and narrow terms before wide ones.
static Ranged narrow_sum(Hoister *hoister, Expr *sum, double cap) {
  Arena *arena = hoister->builder->arena;
  Pool *pool = sum->pool;
  Buckets by_device = {0}, by_host = {0};
  ExprList terms = operands_of(OP_ADD, sum);
  EACH(term, terms) {
    if (!expr_is_const(*term)) add_to_bucket(arena, &by_device, device_factor(*term), host_factor(*term));
  }
  VEC(Ranged) parts = {0};
  EACH(bucket, by_device) {
    Expr *factor = joined(pool, OP_ADD, &bucket->parts);
    ExprList factors = operands_of(OP_MUL, factor);
    if (expr_is(bucket->key, 1) || expr_is_const(factor)) {
      PUSH(arena, &parts,
           narrow(hoister,
                  expr_is(bucket->key, 1) ? factor
                  : expr_is(factor, 1)    ? bucket->key
                                          : expr_mul(factor, bucket->key),
                  cap));
    } else if (expr_is_const(factors.items[0])) {
      add_to_bucket(arena, &by_host, joined(pool, OP_MUL, &(ExprList){factors.items + 1, factors.count - 1, 0}),
                    expr_mul(factors.items[0], bucket->key));
    } else {
      add_to_bucket(arena, &by_host, factor, bucket->key);
    }
  }
  EACH(bucket, by_host) {
    Ranged multiples = narrow(hoister, joined(pool, OP_ADD, &bucket->parts), cap);
    name_by_use(hoister, bucket->key, bucket->parts.items[0], "stride");
    PUSH(arena, &parts, combined(OP_MUL, multiples, from_host(hoister, bucket->key), cap));
  }
  if (constant_term(sum)) PUSH(arena, &parts, from_host(hoister, expr_index(pool, constant_term(sum))));
  Ranged totals[2] = {0};
  EACH(part, parts) {
    Ranged *total = &totals[part->e->type == TYPE_INDEX];
    *total = total->e ? combined(OP_ADD, *total, *part, cap) : *part;
  }
  return totals[0].e && totals[1].e ? combined(OP_ADD, totals[1], totals[0], cap) : totals[!totals[0].e];
}

// A product, minimum or maximum, with the host's operands as one.
static Ranged narrow_chain(Hoister *hoister, Expr *e, double cap) {
  ExprList hosted = {0};
  Ranged result = {0};
  for (int i = 0; i < e->count; i++) {
    if (e->args[i]->on_host) {
      PUSH(hoister->builder->arena, &hosted, e->args[i]);
      continue;
    }
    Ranged operand = narrow(hoister, e->args[i], INFINITY);
    result = result.e ? combined(e->op, result, operand, INFINITY) : operand;
  }
  if (!hosted.count) return result;
  Expr *operand = joined(e->pool, e->op, &hosted);
  name_by_use(hoister, operand, e, e->op == OP_MUL ? "stride" : "bound");
  return combined(e->op, result, from_host(hoister, operand), cap);
}

static Ranged narrow_division(Hoister *hoister, Expr *e) {
  KernelBuilder *builder = hoister->builder;
  Ranged a = narrow(hoister, e->args[0], INFINITY);
  Expr *zero = expr_index(e->pool, 0), *divisor = e->args[1];
  bool is_plain = (a.low >= 0 || prove(hoister->facts, expr_at_most(zero, e->args[0]))) &&
                  prove(hoister->facts, expr_less(zero, divisor));
  bool is_quotient = e->op == OP_FLOOR_DIV;
  name_by_use(hoister, divisor, e->args[0], "divisor");
  if (is_plain && a.e->type == TYPE_INDEX32 && divisor->on_host && !expr_is_const(on_host(builder, divisor)) &&
      fits_32_bits(builder, divisor)) {
    Expr *safe = on_host(builder, expr_with_int(OP_MAX, divisor, 1));
    const char *name = param_name(builder, on_host(builder, divisor));
    Expr *magic = expr_with_int(OP_ADD, expr_div(expr_index(e->pool, (INT64_C(1) << 62) - 1), safe), 1);
    Expr *param =
        scalar_param(builder, magic, TYPE_INDEX, name ? arena_printf(builder->arena, "per_%s", name) : "reciprocal");
    Expr *quotient = expr_binary(OP_QUOTIENT, a.e, param);
    if (is_quotient) return (Ranged){quotient, 0, a.high};
    Ranged b = from_host(hoister, divisor);
    return (Ranged){expr_sub(a.e, expr_mul(quotient, as_type(b.e, TYPE_INDEX32))), 0, fmin(a.high, b.high - 1)};
  }
  Ranged b = narrow(hoister, divisor, INFINITY);
  Type type = a.e->type == TYPE_INDEX || b.e->type == TYPE_INDEX ? TYPE_INDEX : TYPE_INDEX32;
  Op op = !is_plain ? e->op : is_quotient ? OP_PLAIN_DIV : OP_PLAIN_MOD;
  double most = is_quotient ? fmax(fabs(a.low), fabs(a.high)) : fmax(fabs(b.low), fabs(b.high));
  if (is_plain && is_quotient) most /= fmax(b.low, 1);
  return (Ranged){expr_binary(op, as_type(a.e, type), as_type(b.e, type)), is_plain ? 0 : -most, most};
}

static int count_divisions(Expr *e, ExprList *parts) {
  expr_collect(e, &(Map){.arena = pool_arena(e->pool)}, parts);
  int count = 0;
  EACH(part, *parts) count += !(*part)->on_host && ((*part)->op == OP_FLOOR_DIV || (*part)->op == OP_MOD);
  return count;
}

// A variable may stand for a sum that needs no dividing: `(128 * block + thread) // 128` is `block`.
static Ranged narrow_or_remove_division(Hoister *hoister, Expr *e) {
  Ranged result = narrow_division(hoister, e);
  if (!expr_is_const(e->args[1])) return result;
  Map sums = {.arena = hoister->builder->arena};
  ExprList parts = {0};
  int divisions = count_divisions(e, &parts);
  EACH(part, parts) {
    const Definition *definition = map_get(&hoister->builder->definitions, *part);
    if (definition && definition->value->op == OP_ADD) map_put(&sums, *part, definition->value);
  }
  Expr *opened = sums.count ? simplify_expr(hoister->facts, expr_substitute(e, &sums)) : e;
  if (count_divisions(opened, &(ExprList){0}) < divisions) result.e = narrow(hoister, opened, INFINITY).e;
  return result;
}

static Ranged narrow_variable(Hoister *hoister, Expr *variable) {
  KernelBuilder *builder = hoister->builder;
  const Definition *definition = map_get(&builder->definitions, variable);
  if (!definition)
    return (Ranged){variable, variable->type == TYPE_INDEX32 ? 0 : -INFINITY,
                    variable->type == TYPE_INDEX32 ? INT32_MAX : INFINITY};
  double cap = !definition->limit                         ? INT32_MAX
               : fits_32_bits(builder, definition->limit) ? (double)(GUARDED + BLOCK_SPAN)
                                                          : INFINITY;
  Ranged value = narrow(hoister, definition->value, fmin(cap, (double)facts_interval(hoister->facts, variable).high));
  if (value.e->count && !map_get(&builder->names, value.e))
    map_put(&builder->names, value.e, (void *)variable->var->name);
  return (Ranged){value.e, 0, fmin(value.high, cap)};
}

// An operation that does no arithmetic on indices, though its operands may.
static Ranged narrow_operands(Hoister *hoister, Expr *e) {
  Expr **args = NEW_ARRAY(hoister->builder->arena, Expr *, e->count);
  Ranged result = {NULL, INFINITY, -INFINITY};
  Type common = TYPE_INDEX32;
  for (int i = 0; i < 2 && e->op >= OP_LT && e->op <= OP_NE; i++)
    if (e->args[i]->type == TYPE_INDEX) name_by_use(hoister, e->args[i], e->args[1 - i], "bound");
  for (int i = 0; i < e->count; i++) {
    Ranged operand = narrow(hoister, e->args[i], INFINITY);
    args[i] = operand.e;
    if (e->args[i]->type != TYPE_INDEX) continue;
    result = (Ranged){NULL, fmin(result.low, operand.low), fmax(result.high, operand.high)};
    if (operand.e->type == TYPE_INDEX) common = TYPE_INDEX;
  }
  for (int i = 0; i < e->count && e->op < OP_CONVERT; i++)
    args[i] = e->args[i]->type == TYPE_INDEX ? as_type(args[i], common) : args[i];
  if (e->op == OP_CONVERT && e->type == TYPE_INDEX) {
    bool is_narrow = type_bytes(args[0]->type) <= 4 && !type_is_float(args[0]->type);
    return (Ranged){expr_convert(args[0], is_narrow ? TYPE_INDEX32 : TYPE_INDEX), is_narrow ? INT32_MIN : -INFINITY,
                    is_narrow ? INT32_MAX : INFINITY};
  }
  if (e->type != TYPE_INDEX) return (Ranged){expr_rebuild(e, e->count, args), 0, 0};
  if (e->op == OP_SELECT) return (Ranged){expr_op(e->op, e->count, args), result.low, result.high};
  if (e->op == OP_BIT_XOR && result.low >= 0) return (Ranged){expr_op(e->op, e->count, args), 0, 2 * result.high};
  for (int i = 0; i < e->count; i++) args[i] = as_type(args[i], TYPE_INDEX);
  return (Ranged){expr_op(e->op, e->count, args), -INFINITY, INFINITY};
}

static bool is_element_number(const Hoister *hoister, const Expr *term) {
  return term->op == OP_VAR && !map_get(&hoister->builder->definitions, term) &&
         facts_interval(hoister->facts, (Expr *)term).low >= 0 &&
         facts_interval(hoister->facts, (Expr *)term).high < VECTOR_BYTES;
}

static bool holds_an_element(Expr *e) {
  ExprList parts = expr_parts(e);
  EACH(part, parts) if ((*part)->op == OP_ELEMENT) return true;
  return false;
}

// `a + i < b` becomes `i < b - a`, whose right side all elements of a vector share. NULL where that does not apply.
static Expr *solved_for_element(Hoister *hoister, const Expr *comparison) {
  for (int side = 0; side < 2; side++) {
    Expr *own = comparison->args[side], *other = comparison->args[1 - side];
    bool is_widened = own->op == OP_CONVERT && own->storage == TYPE_I64 && comparison->op >= OP_EQ;
    Expr *sum = is_widened ? own->args[0] : own;
    if (sum->op != OP_ADD || sum->type != TYPE_INDEX) continue;
    for (int i = sum->count - 1; i >= 0; i--) {
      if (!is_element_number(hoister, sum->args[i])) continue;
      Expr *rest = simplify_expr(hoister->facts, expr_sub(sum, sum->args[i])), *sides[2];
      sides[side] = expr_convert(sum->args[i], own->type);
      sides[1 - side] = is_widened ? expr_sub(other, expr_convert(rest, TYPE_I64))
                                   : simplify_expr(hoister->facts, expr_sub(other, rest));
      if (!is_widened && !holds_an_element(sides[1 - side])) return expr_rebuild(comparison, 2, sides);
      // A bound from memory may need 64 bits, but only its distance from the vector matters.
      sides[1 - side] = expr_with_int(OP_MIN, expr_with_int(OP_MAX, sides[1 - side], -1), VECTOR_BYTES);
      for (int k = 0; is_widened && k < 2; k++) sides[k] = expr_convert(k == side ? sum->args[i] : sides[k], TYPE_I32);
      return expr_rebuild(comparison, 2, sides);
    }
  }
  return NULL;
}

static Ranged narrow_anew(Hoister *hoister, Expr *e, double cap) {
  if (e->on_host) return from_host(hoister, e);
  if (e->op == OP_VAR) return narrow_variable(hoister, e);
  bool compares = e->op >= OP_LT && e->op <= OP_NE;
  Expr *cheaper = compares ? solved_for_element(hoister, e) : as_table_read(hoister->builder, e);
  if (e->type != TYPE_INDEX) return narrow_operands(hoister, cheaper ? cheaper : e);
  switch (e->op) {
  case OP_ADD: return narrow_sum(hoister, e, cap);
  case OP_MUL:
  case OP_MIN:
  case OP_MAX: return narrow_chain(hoister, e, cap);
  case OP_FLOOR_DIV:
  case OP_MOD: return narrow_or_remove_division(hoister, e);
  default: return narrow_operands(hoister, e);
  }
}

static Ranged narrow(Hoister *hoister, Expr *e, double cap) {
  const Ranged *known = map_get(&hoister->done, e);
  if (known) return *known;
  Ranged result = narrow_anew(hoister, e, cap);
  if (e->type == TYPE_INDEX) {
    result = within_facts(hoister, e, result);
    if (result.e->count && type_for(result.low, result.high) == TYPE_INDEX32)
      result.e = as_type(result.e, TYPE_INDEX32);
  }
  map_put(&hoister->done, e, arena_copy(hoister->builder->arena, &result, sizeof result));
  Map *names = &hoister->builder->names;
  if (map_get(names, e) && !map_get(names, result.e)) map_put(names, result.e, map_get(names, e));
  return result;
}

static void narrow_block(Hoister *hoister, Block *block) {
  EACH(statement, block->statements) {
    Expr *target = statement->target, **operands = statement->operands.items;
    if (statement->kind == STMT_FOR && !map_get(&hoister->done, target)) {
      name_by_use(hoister, operands[1], target, "end");
      if (statement->operands.count > 2) name_by_use(hoister, operands[2], target, "step");
      Ranged stop = narrow(hoister, operands[1], INFINITY);
      Expr *variable =
          expr_variable(target->pool, stop.high <= (double)GUARDED ? TYPE_INDEX32 : TYPE_INDEX, *target->var);
      map_put(&hoister->done, target,
              arena_copy(hoister->builder->arena, &(Ranged){variable, 0, stop.high - 1}, sizeof(Ranged)));
    }
    if (target) statement->target = narrow(hoister, target, INFINITY).e;
    for (int i = 0; i < statement->operands.count; i++) {
      operands[i] = narrow(hoister, operands[i], INFINITY).e;
      if (target && target->op == OP_VAR) operands[i] = as_type(operands[i], statement->target->type);
    }
    if (statement->body) narrow_block(hoister, statement->body);
  }
}

void hoist_and_narrow(KernelBuilder *builder, Facts *facts, Block *block) {
  narrow_block(&(Hoister){builder, facts, {.arena = builder->arena}}, block);
}
