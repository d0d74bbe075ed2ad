// The questions that the scheduler asks about digits, which live on the device and so are out of `fusec simplify`'s
// reach.
#include <stdio.h>
#include <string.h>

#include "ir/expr_print.h"
#include "passes/simplify.h"

typedef struct {
  Pool *pool;
  Facts *facts;
  int failures;
} Test;

#define EXPECT(t, condition) expect(t, condition, #condition, __LINE__)

static void expect(Test *t, bool holds, const char *text, int line) {
  if (!holds) printf("line %d: %s\n", line, text);
  t->failures += !holds;
}

static bool prints_as(const Expr *e, const char *text) {
  bool matches = e && strcmp(expr_string(e), text) == 0;
  if (!matches) printf("got %s\n", e ? expr_string(e) : "nothing");
  return matches;
}

static bool becomes(Test *t, Expr *e, const char *text) { return prints_as(simplify_expr(t->facts, e), text); }
static Expr *number(Test *t, int64_t value) { return expr_index(t->pool, value); }
static Expr *times(Expr *e, int64_t factor) { return expr_with_int(OP_MUL, e, factor); }
static Expr *over(Expr *e, int64_t divisor) { return expr_with_int(OP_FLOOR_DIV, e, divisor); }
static Expr *joined(Expr *high, Expr *radix, Expr *low) { return expr_add(expr_mul(high, radix), low); }

static Expr *size(Test *t, const char *name) {
  return expr_variable(t->pool, TYPE_INDEX, (Var){.kind = VAR_SIZE, .name = name});
}

static Expr *digit(Test *t, const char *name, Expr *extent) {
  Expr *variable = expr_variable(t->pool, TYPE_INDEX, (Var){.kind = VAR_LOCAL, .name = name});
  facts_assume(t->facts, expr_at_most(number(t, 0), variable));
  facts_assume(t->facts, expr_less(variable, extent));
  return variable;
}

static void assume_multiple(Test *t, Expr *e, int64_t modulus) {
  facts_assume(t->facts, expr_with_int(OP_EQ, expr_with_int(OP_MOD, e, modulus), 0));
}

static void test_mixed_radix(Test *t) {
  Expr *A = size(t, "A"), *H = size(t, "H"), *D = size(t, "D"), *total = expr_mul(A, expr_mul(H, D));
  facts_assume(t->facts, expr_with_int(OP_LE, total, INT32_MAX));
  Expr *a = digit(t, "a", A), *h = digit(t, "h", H), *d = digit(t, "d", D), *i = joined(joined(a, H, h), D, d);
  EXPECT(t, becomes(t, expr_mod(expr_div(i, D), H), "h"));
  EXPECT(t, becomes(t, expr_div(expr_mod(i, expr_mul(H, D)), D), "h"));
  EXPECT(t, becomes(t, expr_div(i, expr_mul(H, D)), "a"));
  EXPECT(t, becomes(t, expr_less(joined(h, D, d), D), "h <= 0"));
  EXPECT(t, becomes(t, expr_select(expr_with_int(OP_EQ, D, 1), number(t, 0), d), "d"));
  EXPECT(t, becomes(t, digit(t, "only", number(t, 1)), "0"));
  EXPECT(t, prove(t->facts, expr_less(i, total)));
  EXPECT(t, prove(t->facts, expr_with_int(OP_LT, i, INT32_MAX)));
  EXPECT(t, prove(t->facts, expr_with_int(OP_LE, joined(a, D, d), INT32_MAX)));
  EXPECT(t, !prove(t->facts, expr_less(expr_add(i, number(t, 1)), total)));
}

static void test_vectors(Test *t) {
  Expr *N = size(t, "N");
  assume_multiple(t, N, 8);
  Expr *tile = digit(t, "tile", expr_ceil_div(N, number(t, 1024)));
  Expr *thread = digit(t, "thread", number(t, 128)), *element = digit(t, "element", number(t, 8));
  Expr *column = joined(joined(tile, number(t, 128), thread), number(t, 8), element);
  EXPECT(t, becomes(t, expr_less(column, N), "128 * tile + thread < N // 8"));
  EXPECT(t, prove(t->facts, expr_less(times(tile, 1024), N)));
  Expr *l = digit(t, "l", size(t, "L")), *vectors = over(N, 8);
  EXPECT(t, becomes(t, joined(expr_div(l, vectors), N, times(expr_mod(l, vectors), 8)), "8 * l"));
  EXPECT(t, facts_divisor(t->facts, joined(l, N, times(thread, 24))) == 8);
  EXPECT(t, facts_interval(t->facts, joined(thread, number(t, 8), element)).high == 1023);
}

static void test_groups(Test *t) {
  Expr *B = size(t, "B"), *C = size(t, "C"), *W = size(t, "W"), *group = expr_mul(over(C, 32), W);
  assume_multiple(t, C, 32);
  EXPECT(t, prints_as(exact_quotient(t->facts, expr_mul(B, expr_mul(C, W)), group), "32 * B"));
  EXPECT(t, prints_as(exact_quotient(t->facts, times(W, 2), W), "2"));
  EXPECT(t, prints_as(exact_quotient(t->facts, C, number(t, 8)), "C // 8"));
  EXPECT(t, !exact_quotient(t->facts, C, number(t, 64)));
  Expr *b = digit(t, "b", B), *g = digit(t, "g", number(t, 32)), *c = digit(t, "c", over(C, 32));
  Expr *i = joined(joined(b, C, joined(g, over(C, 32), c)), W, digit(t, "w", W));
  EXPECT(t, becomes(t, expr_mod(expr_div(i, group), number(t, 32)), "g"));
  EXPECT(t, becomes(t, expr_mod(i, group), "W * c + w"));
  EXPECT(t, becomes(t, expr_div(i, expr_mul(C, W)), "b"));
  EXPECT(t, becomes(t, expr_mod(expr_div(i, W), C), "C // 32 * g + c"));
}

static void test_copies_are_independent(Test *t) {
  Expr *N = size(t, "N"), *is_small = expr_with_int(OP_LT, N, 4);
  Facts *copy = facts_copy(t->facts);
  facts_assume(copy, is_small);
  facts_assume(t->facts, expr_with_int(OP_EQ, N, 9));
  EXPECT(t, prove(copy, is_small) && !facts_are_contradictory(copy));
  EXPECT(t, becomes(t, is_small, "False"));
  facts_assume(t->facts, is_small);
  EXPECT(t, facts_are_contradictory(t->facts));
  Expr *later = digit(t, "later", number(t, 4));
  EXPECT(t, facts_interval(t->facts, later).high == 3 && facts_are_contradictory(t->facts));
}

static void test_tensor_integers(Test *t) {
  Expr *i = digit(t, "i", number(t, 1000)), *j = digit(t, "j", size(t, "N"));
  Expr *wide = expr_convert(i, TYPE_I64), *narrow = expr_convert(i, TYPE_I32);
  EXPECT(t, becomes(t, expr_at_most(expr_convert(j, TYPE_I64), times(wide, 2)), "j <= 2 * i"));
  EXPECT(t, becomes(t, expr_convert(over(wide, 2), TYPE_INDEX), "i // 2"));
  EXPECT(t, becomes(t, times(narrow, 100000000), "to(i, i32) * 100000000"));
  Expr *loaded = expr_variable(t->pool, TYPE_I32, (Var){.kind = VAR_LOCAL, .name = "loaded"});
  EXPECT(t, facts_interval(t->facts, expr_convert(loaded, TYPE_INDEX)).high == INT32_MAX);
}

int main(void) {
  static void (*const tests[])(Test *) = {test_mixed_radix, test_vectors, test_groups, test_copies_are_independent,
                                          test_tensor_integers};
  int failures = 0;
  for (int i = 0; i < COUNT_OF(tests); i++) {
    Arena *arena = arena_new();
    Test t = {.pool = pool_new(arena)};
    t.facts = facts_new(t.pool);
    tests[i](&t);
    failures += t.failures;
    arena_free(arena);
  }
  return failures != 0;
}
