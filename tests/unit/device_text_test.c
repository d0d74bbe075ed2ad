// How expressions are spelled in CUDA, and which definitions a piece of code brings with it.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "backend/device_expr.h"
#include "backend/device_helpers.h"

static int differs(const char *got, const char *want) {
  if (!strcmp(got, want)) return 0;
  printf("got:  %s\nwant: %s\n", got, want);
  return 1;
}

static const char *spell_variable(void *context, const Expr *e) {
  (void)context;
  return e->op == OP_VAR ? e->var->name : NULL;
}

static Expr *variable(Pool *pool, Type type, const char *name) {
  return expr_variable(pool, type, (Var){.kind = VAR_LOCAL, .name = name});
}

static int check_expressions(Pool *pool) {
  Expr *i = variable(pool, TYPE_INDEX32, "i");
  Expr *j = variable(pool, TYPE_INDEX32, "j");
  Expr *n = variable(pool, TYPE_INDEX, "n");
  Expr *k = variable(pool, TYPE_I32, "k");
  Expr *x = variable(pool, TYPE_F32, "x");
  Expr *p = variable(pool, TYPE_BOOL, "p");
  Expr *minus_j = expr_with_int(OP_MUL, j, -1);
  const struct {
    Expr *e;
    const char *text;
  } cases[] = {
      {expr_op(OP_ADD, 3, (Expr *[]){expr_integer(pool, TYPE_INDEX32, -3), minus_j, i}), "i - j - 3"},
      {expr_with_int(OP_ADD, minus_j, 7), "7 - j"},
      {expr_add(i, expr_with_int(OP_MUL, expr_add(i, j), -1)), "i - (i + j)"},
      {expr_op(OP_MUL, 3, (Expr *[]){expr_index(pool, 4), i, j}), "(long long)i * j * 4"},
      {expr_op(OP_MIN, 3, (Expr *[]){n, i, expr_index(pool, 8)}), "min(min(n, (long long)i), 8LL)"},
      {expr_with_int(OP_PLAIN_DIV, expr_add(i, j), 8), "(i + j) >> 3"},
      {expr_with_int(OP_PLAIN_MOD, i, 6), "unsigned_mod(i, 6)"},
      {expr_binary(OP_QUOTIENT, i, n), "magic_div(i, n)"},
      {expr_or(expr_and(p, expr_at_most(expr_index(pool, 0), n)), p), "(p && n >= 0) || p"},
      {expr_equal(expr_unary(OP_NOT, p), p), "(!p) == p"},
      {expr_with_int(OP_ADD, k, INT32_MIN), "wrapping_add(k, -2147483647 - 1)"},
      {expr_with_int(OP_SHIFT_RIGHT, k, 32), "shift_right(k, 32)"},
      {expr_add(x, expr_add(x, expr_mul(x, expr_real(pool, TYPE_F32, 0.1)))), "x + (x + mul(x, 0.1f))"},
      {expr_unary(OP_NEG, expr_unary(OP_NEG, x)), "-(-x)"},
      {expr_with_int(OP_DIV, x, 4), "mul(x, 0.25f)"},
      {expr_with_int(OP_DIV, x, 3), "divide_with_inverse(x, 3.0f, 0.33333334f)"},
      {expr_with_int(OP_FAST_DIV, x, 0), "fast_divide(x, 0.0f)"},
      {expr_select(p, x, expr_real(pool, TYPE_F32, -INFINITY)), "p ? x : -infinity()"},
      {expr_real(pool, TYPE_F64, 1e-5), "1e-05"},
      {expr_real(pool, TYPE_F32, 16777216), "16777216.0f"},
      {expr_convert(expr_unary(OP_ROUND, x), TYPE_I8), "nearest_byte<signed char>(x)"},
      {expr_convert(expr_with_int(OP_MIN, expr_unary(OP_ROUND, x), 7), TYPE_I8),
       "min(max(__float2int_rn(x), -128), 7)"},
      {expr_convert(expr_with_int(OP_MAX, expr_unary(OP_ROUND, x), 1), TYPE_U8),
       "to_byte<unsigned char>(maximum(rintf(x), 1.0f))"},
      {expr_convert(k, TYPE_U8), "(int)(unsigned char)k"},
      {expr_convert(k, TYPE_BF16), "round_to_bf16((float)k)"},
  };
  int failures = 0;
  for (int c = 0; c < COUNT_OF(cases); c++)
    failures += differs(device_expr(&(Speller){spell_variable, NULL}, cases[c].e), cases[c].text);
  return failures;
}

#define PAIR                                                                                                           \
  "// Not for use with spare().\ntemplate <class T = int> struct alignas(2 * sizeof(T)) Pair {\n\n  T a;\n};\n\n"
#define FIRST "int first(Pair<> p) { return p.a; }\n\n"
#define FIRST_OVERLOAD "int first(int a) { return a; }\n\n"
#define MACRO "#ifdef OPTION\n#define MACRO(a) first(a)\n#endif\n\n"

static int check_selection(Arena *arena) {
  static const char library[] = "// About first.\n\n" PAIR FIRST "int spare();\n\n" FIRST_OVERLOAD MACRO;
  static const char *const cases[][2] = {
      {"Pair<> p;", PAIR},
      {"MACRO(1); // spare", PAIR FIRST FIRST_OVERLOAD MACRO},
      {"c ? 0 : first(1)", PAIR FIRST FIRST_OVERLOAD},
      {"p.first + other::first + firsts + \"first\" // first", ""},
  };
  int failures = 0;
  for (int c = 0; c < COUNT_OF(cases); c++) {
    Text out = {.arena = arena};
    print_definitions(&out, library, cases[c][0]);
    failures += differs(text_string(&out), cases[c][1]);
  }
  return failures;
}

static int check_names(Arena *arena) {
  static const char *const names[] = {"bf16", "SHARED", "Computed", "await_mbarrier", "philox", "fmaf", "min"};
  Names taken = device_names(arena);
  int failures = name_is_taken(&taken, "x") + name_is_taken(&taken, "float") + name_is_taken(&taken, "T");
  for (int i = 0; i < COUNT_OF(names); i++)
    failures += differs(name_is_taken(&taken, names[i]) ? names[i] : "", names[i]);
  return failures;
}

int main(void) {
  Arena *arena = arena_new();
  int failures = check_expressions(pool_new(arena)) + check_selection(arena) + check_names(arena);
  arena_free(arena);
  return failures != 0;
}
