// Constants fold as the language says, at the edges of each type.
#include "ir/evaluate.h"

#include <math.h>
#include <stdio.h>

#include "ir/expr_print.h"

static int expect(Expr *e, Expr *wanted) {
  const Expr *value = evaluate(e, &(Map){.arena = pool_arena(e->pool)});
  if (value == wanted) return 0;
  printf("%s gave %s\n", expr_string(e), value ? expr_string(value) : "no value");
  return 1;
}

static int test_conversions(Pool *pool) {
  static const struct {
    double from;
    Type storage;
    double to;
  } rows[] = {
      {1 + 0x1p-8, TYPE_BF16, 1},
      {1 + 0x3p-8, TYPE_BF16, 1 + 0x1p-6},
      {1 + 0x1p-8 + 0x1p-40, TYPE_BF16, 1 + 0x1p-7},
      {65519, TYPE_F16, 65504},
      {65520, TYPE_F16, INFINITY},
      {0x1p-25, TYPE_F16, 0},
      {0x3p-25, TYPE_F16, 0x1p-23},
      {-INFINITY, TYPE_F8E4M3, -448},
      {0x1p-9, TYPE_F8E4M3, 0x1p-9},
      {1e9, TYPE_F8E5M2, 57344},
      {-2.9, TYPE_I32, -2},
      {300, TYPE_U8, 255},
      {-1, TYPE_U32, 0},
      {NAN, TYPE_I64, 0},
      {NAN, TYPE_BOOL, 1},
  };
  int failures = 0;
  for (int i = 0; i < COUNT_OF(rows); i++) {
    Type type = type_computed_as(rows[i].storage);
    Expr *wanted =
        type_is_float(type) ? expr_real(pool, type, rows[i].to) : expr_integer(pool, type, (int64_t)rows[i].to);
    failures += expect(expr_convert(expr_real(pool, TYPE_F64, rows[i].from), rows[i].storage), wanted);
  }
  return failures + expect(expr_convert(expr_index(pool, 200), TYPE_I8), expr_integer(pool, TYPE_I32, -56));
}

static int test_integers(Pool *pool) {
  static const struct {
    Op op;
    Type type;
    int64_t a, b, result;
  } rows[] = {
      {OP_FLOOR_DIV, TYPE_I64, -7, 2, -4},   {OP_FLOOR_DIV, TYPE_I64, INT64_MIN, -1, INT64_MIN},
      {OP_MOD, TYPE_I64, 7, -2, -1},         {OP_FMOD, TYPE_I64, -7, 2, -1},
      {OP_MOD, TYPE_I32, 7, 0, 0},           {OP_ADD, TYPE_I32, INT32_MAX, 1, INT32_MIN},
      {OP_SHIFT_LEFT, TYPE_I32, 1, 32, 0},   {OP_SHIFT_RIGHT, TYPE_I32, -5, -1, -1},
      {OP_POW, TYPE_I32, 3, 21, 1870418611}, {OP_POW, TYPE_INDEX, 2, 62, INT64_C(1) << 62},
  };
  int failures = 0;
  for (int i = 0; i < COUNT_OF(rows); i++)
    failures += expect(expr_with_int(rows[i].op, expr_integer(pool, rows[i].type, rows[i].a), rows[i].b),
                       expr_integer(pool, rows[i].type, rows[i].result));
  return failures + expect(expr_with_int(OP_ADD, expr_index(pool, INT64_MAX), 1), NULL);
}

// Every finite pattern of a narrow float comes back from its value.
static int test_bits(Pool *pool, Type storage, int finite_patterns) {
  int failures = 0;
  for (int bits = 0; bits < finite_patterns; bits++) {
    Expr *pattern = expr_integer(pool, TYPE_I32, bits | (bits % 2) << (8 * type_bytes(storage) - 1));
    failures += expect(expr_bits(OP_TO_BITS, expr_bits(OP_FROM_BITS, pattern, storage), storage), pattern);
  }
  return failures;
}

int main(void) {
  Arena *arena = arena_new();
  Pool *pool = pool_new(arena);
  int failures = test_conversions(pool) + test_integers(pool);
  failures += test_bits(pool, TYPE_F16, 0x7c00) + test_bits(pool, TYPE_BF16, 0x7f80);
  failures += test_bits(pool, TYPE_F8E4M3, 0x7f) + test_bits(pool, TYPE_F8E5M2, 0x7c);
  failures +=
      expect(expr_bits(OP_TO_BITS, expr_real(pool, TYPE_F32, 1), TYPE_F16), expr_integer(pool, TYPE_I32, 0x3c00));
  arena_free(arena);
  return failures != 0;
}
