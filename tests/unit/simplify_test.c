// Random expressions keep their value through simplification, under random facts, and every rule takes part.
// Usage: simplify_test [FIRST_SEED [ROUNDS]]
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "ir/evaluate.h"
#include "ir/expr_print.h"
#include "passes/simplify.h"

enum { ROUNDS = 4000, EXPRESSIONS_PER_ROUND = 26, NAMES = 6, VARIABLES = NAMES + 3, SAMPLES = 8, MAX_RULES = 128 };

// The facts are made to hold at the first sample. The others are neighbours of it that also satisfy them.
typedef struct {
  uint64_t random;
  Pool *pool;
  Expr *variables[VARIABLES]; // indices, then an i32, an i64 and an f32
  Expr *samples[SAMPLES][VARIABLES];
  Map values[SAMPLES];
  ExprList facts, parts;
  bool has_huge_numbers;
} Round;

static int below(Round *r, int limit) {
  r->random = r->random * 6364136223846793005ULL + 1442695040888963407ULL;
  return (int)((r->random >> 33) % (uint64_t)limit);
}

#define ONE_OF(r, T, ...) ((T[]){__VA_ARGS__}[below(r, COUNT_OF(((T[]){__VA_ARGS__})))])

static int64_t random_number(Round *r) {
  if (r->has_huge_numbers && !below(r, 4))
    return ONE_OF(r, int64_t, INT64_MAX, INT64_MIN, -INT64_MAX, INT64_MAX - 1, INT64_MAX / 2, INT32_MAX, INT32_MIN);
  return ONE_OF(r, int64_t, 0, 1, 1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 8, 12, 16, 24, -1, -1, -2, -3, -8);
}

static Expr *random_constant(Round *r, Type type) {
  if (!type_is_float(type)) return expr_integer(r->pool, type, random_number(r));
  return expr_real(r->pool, type, ONE_OF(r, double, 0, -0.0, 1, -1, 2, 3, 0.25, 0.1, 1e30, 300.7, INFINITY, NAN));
}

static Expr *random_index(Round *r, int depth);
static Expr *random_condition(Round *r, int depth);
static Expr *random_value(Round *r, Type type, int depth);

// Using parts again makes the coincidences that rules look for.
static Expr *random_leaf(Round *r) {
  if (r->parts.count && !below(r, 4)) return r->parts.items[below(r, r->parts.count)];
  return below(r, 3) ? r->variables[below(r, NAMES)] : random_constant(r, TYPE_INDEX);
}

// The shapes that reshapes, slices and tiles give.
static Expr *random_idiom(Round *r, Expr *x) {
  Expr *a = random_leaf(r);
  Expr *b = random_leaf(r);
  Expr *c = random_leaf(r);
  switch (below(r, 10)) {
  case 0: return expr_add(expr_mul(expr_div(x, a), a), expr_mod(x, below(r, 4) ? a : b));
  case 1: return expr_add(expr_mul(expr_mod(expr_div(x, a), b), a), expr_mod(x, a));
  case 2: return expr_div(expr_add(expr_mul(x, a), c), expr_mul(a, b));
  case 3: return expr_mod(expr_add(expr_mul(x, a), c), expr_mul(a, b));
  case 4: return expr_binary(ONE_OF(r, Op, OP_FLOOR_DIV, OP_MOD), expr_mod(x, expr_mul(a, b)), a);
  case 5: return expr_sub(x, expr_mul(expr_div(x, a), a));
  case 6: return expr_min(a, expr_max(b, expr_min(x, a)));
  case 7: {
    Op first = ONE_OF(r, Op, OP_MIN, OP_MAX), second = ONE_OF(r, Op, OP_MIN, OP_MAX);
    Expr *scaled = expr_binary(second, expr_mul(x, b), expr_mul(a, b));
    return expr_binary(ONE_OF(r, Op, OP_ADD, OP_SUB), expr_mul(expr_binary(first, x, a), b), scaled);
  }
  case 8: return expr_select(expr_binary(ONE_OF(r, Op, OP_LT, OP_LE, OP_EQ, OP_NE), x, a), x, a);
  default: return expr_mul(expr_ceil_div(x, a), a);
  }
}

static Expr *random_index(Round *r, int depth) {
  if (depth <= 0 || !below(r, 6)) return random_leaf(r);
  Expr *a = random_index(r, depth - 1);
  Expr *b = random_index(r, below(r, depth));
  switch (below(r, 20)) {
  case 0: return expr_select(random_condition(r, depth - 1), a, b);
  case 1: return expr_unary(ONE_OF(r, Op, OP_NEG, OP_ABS, OP_SIGN, OP_BIT_NOT), a);
  case 2: {
    Op op = ONE_OF(r, Op, OP_FMOD, OP_POW, OP_SHIFT_LEFT, OP_SHIFT_RIGHT, OP_BIT_AND);
    return expr_with_int(op, a, below(r, 4));
  }
  case 3: return expr_convert(random_value(r, ONE_OF(r, Type, TYPE_I32, TYPE_I64), depth - 1), TYPE_INDEX);
  case 4:
  case 5:
  case 6: return random_idiom(r, a);
  default:
    return expr_binary(ONE_OF(r, Op, OP_ADD, OP_ADD, OP_SUB, OP_MUL, OP_MUL, OP_FLOOR_DIV, OP_MOD, OP_MIN, OP_MAX), a,
                       b);
  }
}

static Expr *random_condition(Round *r, int depth) {
  int choice = depth > 0 ? below(r, 10) : 9;
  if (choice > 3) {
    Type type = choice == 4 ? ONE_OF(r, Type, TYPE_I32, TYPE_I64, TYPE_F32) : TYPE_INDEX;
    Expr *a = type == TYPE_INDEX ? random_index(r, depth) : random_value(r, type, depth);
    Expr *b = type == TYPE_INDEX ? random_index(r, depth - 1) : random_value(r, type, depth - 1);
    return expr_binary(ONE_OF(r, Op, OP_LT, OP_LT, OP_LE, OP_LE, OP_EQ, OP_NE), a, b);
  }
  Expr *a = random_condition(r, depth - 1);
  Expr *b = random_condition(r, depth - 1);
  if (choice == 0) return below(r, 2) ? expr_unary(OP_NOT, a) : expr_select(a, b, random_condition(r, 0));
  return expr_binary(ONE_OF(r, Op, OP_AND, OP_OR), a, b);
}

static Expr *random_conversion(Round *r, Type type, int depth) {
  Type from = ONE_OF(r, Type, TYPE_I32, TYPE_I64, TYPE_F32, TYPE_F64);
  Expr *a = below(r, 2) ? random_index(r, depth - 1) : random_value(r, from, depth - 1);
  if (!below(r, 3))
    a = expr_convert(a, ONE_OF(r, Type, TYPE_U8, TYPE_I16, TYPE_U32, TYPE_BF16, TYPE_F8E5M2, TYPE_BOOL));
  return expr_convert(a, type);
}

static Expr *random_value(Round *r, Type type, int depth) {
  if (depth <= 0 || !below(r, 5)) {
    if (!below(r, 3)) return random_constant(r, type);
    return expr_convert(r->variables[below(r, VARIABLES)], type);
  }
  if (!below(r, 4)) return random_conversion(r, type, depth);
  Expr *a = random_value(r, type, depth - 1);
  Expr *b = random_value(r, type, below(r, depth));
  switch (below(r, 8)) {
  case 0: return expr_select(random_condition(r, depth - 1), a, b);
  case 1: return expr_unary(ONE_OF(r, Op, OP_NEG, OP_ABS), a);
  case 2: return expr_with_int(OP_POW, a, below(r, 3));
  case 3:
  case 4:
    if (type_is_float(type)) return expr_binary(OP_DIV, a, b);
    return expr_binary(ONE_OF(r, Op, OP_FLOOR_DIV, OP_MOD, OP_BIT_AND, OP_BIT_OR, OP_SHIFT_LEFT, OP_SHIFT_RIGHT), a, b);
  default: return expr_binary(ONE_OF(r, Op, OP_ADD, OP_SUB, OP_MUL, OP_MIN, OP_MAX), a, b);
  }
}

static void load_sample(Round *r, int sample) {
  r->values[sample] = (Map){.arena = pool_arena(r->pool)};
  for (int v = 0; v < VARIABLES; v++) map_put(&r->values[sample], r->variables[v], r->samples[sample][v]);
}

static Expr *random_assignment(Round *r, const Expr *variable) {
  for (;;) {
    Expr *value = random_constant(r, variable->type);
    if (variable->var->kind != VAR_SIZE || value->integer >= 0) return value;
  }
}

static Expr *random_fact(Round *r) {
  Expr *a = random_index(r, ONE_OF(r, int, 0, 0, 0, 1, 1, 2));
  Expr *b = random_index(r, ONE_OF(r, int, 0, 0, 0, 1));
  PUSH(pool_arena(r->pool), &r->parts, a);
  switch (below(r, 8)) {
  case 0: return random_condition(r, 1);
  case 1:
  case 2: return expr_and(expr_at_most(expr_index(r->pool, 0), a), expr_less(a, b));
  case 3: PUSH(pool_arena(r->pool), &r->parts, expr_div(a, b)); return expr_with_int(OP_EQ, expr_mod(a, b), 0);
  case 4: return expr_with_int(OP_EQ, expr_with_int(OP_MOD, a, 4), below(r, 4));
  case 5: {
    Expr *product = expr_mul(a, r->variables[below(r, NAMES)]);
    PUSH(pool_arena(r->pool), &r->parts, product);
    return expr_equal(product, expr_mul(b, r->variables[below(r, NAMES)]));
  }
  default: return expr_binary(ONE_OF(r, Op, OP_LT, OP_LT, OP_LE, OP_EQ, OP_NE), a, b);
  }
}

static bool is_true_at(Round *r, int sample, Expr *condition) {
  const Expr *value = evaluate(condition, &r->values[sample]);
  return value && value->integer;
}

static void choose_neighbour(Round *r, int sample) {
  for (int v = 0; v < VARIABLES; v++) r->samples[sample][v] = r->samples[sample - 1][v];
  for (int step = 0; step < VARIABLES; step++) {
    int v = below(r, VARIABLES);
    Expr *old = r->samples[sample][v];
    r->samples[sample][v] = random_assignment(r, r->variables[v]);
    load_sample(r, sample);
    EACH(fact, r->facts) {
      if (!is_true_at(r, sample, *fact)) r->samples[sample][v] = old;
    }
  }
  load_sample(r, sample);
}

static void set_up(Round *r) {
  static const char *const names[VARIABLES] = {"N", "M", "a", "b", "i", "j", "p", "q", "x"};
  r->has_huge_numbers = !below(r, 8);
  for (int v = 0; v < VARIABLES; v++) {
    VarKind kind = v < 2 ? VAR_SIZE : v < 4 ? VAR_SCALAR : VAR_LOCAL;
    Type type = v < NAMES ? TYPE_INDEX : (Type)(TYPE_I32 + v - NAMES);
    r->variables[v] = expr_variable(r->pool, type, (Var){.kind = kind, .name = names[v]});
    r->samples[0][v] = random_assignment(r, r->variables[v]);
  }
  load_sample(r, 0);
  for (int wanted = below(r, 8), tries = 0; r->facts.count < wanted && tries < 100; tries++) {
    int parts = r->parts.count;
    Expr *fact = random_fact(r);
    if (is_true_at(r, 0, fact))
      PUSH(pool_arena(r->pool), &r->facts, fact);
    else
      r->parts.count = parts;
  }
  for (int sample = 1; sample < SAMPLES; sample++) choose_neighbour(r, sample);
}

static bool are_same_constant(const Expr *a, const Expr *b) {
  return a == b || (a->type == b->type && type_is_float(a->type) && isnan(a->real) && isnan(b->real));
}

// NULL when all is well. An index that overflows has no value, and so nothing to keep.
static const char *fault_at(Round *r, int sample, Facts *facts, Expr *e) {
  const Expr *before = evaluate(e, &r->values[sample]);
  const Expr *after = evaluate(simplify_expr(facts, e), &r->values[sample]);
  if (facts_are_contradictory(facts)) return "the facts were found contradictory";
  if (!before) return NULL;
  if (after && !are_same_constant(before, after)) return "the value changed";
  const Expr *shortest = e->hash % 4 ? NULL : evaluate(shortest_form(facts, e), &r->values[sample]);
  if (shortest && !are_same_constant(before, shortest)) return "the shortest form has another value";
  if (e->type != TYPE_INDEX) return NULL;
  Interval range = facts_interval(facts, e);
  if (before->integer < range.low || before->integer > range.high) return "the value is outside the interval";
  int64_t divisor = facts_divisor(facts, e);
  return (divisor ? before->integer % divisor : before->integer) ? "the divisor does not divide the value" : NULL;
}

static const char *fault_in(Round *r, Facts *facts, Expr *e, int *sample) {
  for (*sample = 0; *sample < SAMPLES; ++*sample) {
    const char *fault = fault_at(r, *sample, facts, e);
    if (fault) return fault;
  }
  return NULL;
}

// Reports the smallest part of `e` that goes wrong.
static void report(Round *r, Facts *facts, Expr *e) {
  int sample;
  for (int i = 0; i < e->count; i++) {
    if (!fault_in(r, facts, e->args[i], &sample)) continue;
    report(r, facts, e->args[i]);
    return;
  }
  const char *fault = fault_in(r, facts, e, &sample);
  printf("%s\n  %s\n  became %s\n", fault, expr_string(e), expr_string(simplify_expr(facts, e)));
  EACH(fact, r->facts) printf("  given %s\n", expr_string(*fact));
  for (int v = 0; v < VARIABLES; v++)
    printf("  %s = %s", expr_string(r->variables[v]), expr_string(r->samples[sample][v]));
  printf("\n");
}

static Expr *random_expression(Round *r) {
  int depth = 1 + below(r, 3), choice = below(r, 8);
  if (choice == 0) return random_value(r, ONE_OF(r, Type, TYPE_I32, TYPE_I64, TYPE_F32), depth);
  return choice < 4 ? random_condition(r, depth) : random_index(r, depth);
}

static bool run_round(uint64_t seed, int *firings) {
  Arena *arena = arena_new();
  Round r = {.random = seed * 0x9e3779b97f4a7c15ULL, .pool = pool_new(arena)};
  set_up(&r);
  Facts *facts = facts_new(r.pool);
  count_rule_firings(facts, firings);
  EACH(fact, r.facts) facts_assume(facts, *fact);
  bool passes = true;
  for (int i = 0, sample; i < EXPRESSIONS_PER_ROUND && passes; i++) {
    Expr *e = random_expression(&r);
    passes = !fault_in(&r, facts, e, &sample);
    if (passes) continue;
    printf("seed %" PRIu64 ": ", seed);
    report(&r, facts, e);
  }
  arena_free(arena);
  return passes;
}

int main(int argc, char **argv) {
  enum { MAX_FAILURES = 5 };
  uint64_t first = argc > 1 ? strtoull(argv[1], NULL, 10) : 1, rounds = argc > 2 ? strtoull(argv[2], NULL, 10) : ROUNDS;
  int firings[MAX_RULES] = {0}, failures = 0;
  for (uint64_t seed = first; seed < first + rounds && failures < MAX_FAILURES; seed++)
    failures += !run_round(seed, firings);
  for (int rule = 0; rule_name(rule) && rounds >= ROUNDS && !failures; rule++) {
    if (firings[rule]) continue;
    printf("the rule %s never fired\n", rule_name(rule));
    failures++;
  }
  return failures != 0;
}
