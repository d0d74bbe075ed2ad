// Prints random host expressions as the launcher does, builds them with the C++ compiler, and compares what they give
// with the IR's own evaluator.
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "backend/host_scope.h"
#include "backend/launcher.h"
#include "ir/evaluate.h"

enum { INTEGERS = 6, REALS = 6, EXPRESSIONS = 1200 };

static const int64_t integers[] = {0, 1, -1, 7, -13, 64, 1000003, INT32_MIN, INT64_MAX, -INT64_MAX};
static const double reals[] = {0, 1, -2.5, 0.1, 1e-6, 3e-41, 447.5, 65520, -1e30, INFINITY};

typedef struct {
  Pool *pool;
  uint64_t state;
  Map values;
  ExprList by_type[TYPE_COUNT];
} Generator;

static int pick(Generator *g, int count) {
  g->state = g->state * 6364136223846793005ULL + 1442695040888963407ULL;
  return (int)((g->state >> 33) % (uint64_t)count);
}

#define PICK(g, array) ((array)[pick(g, COUNT_OF(array))])

static Expr *any(Generator *g, Type type) {
  const ExprList *known = &g->by_type[type];
  if (known->count && pick(g, 5)) return known->items[pick(g, known->count)];
  return type_is_float(type) ? expr_real(g->pool, type, PICK(g, reals))
                             : expr_integer(g->pool, type, PICK(g, integers));
}

static Expr *apply(Generator *g, Op op, Type type, int count) {
  Expr *operands[3];
  for (int i = 0; i < count; i++) operands[i] = any(g, op == OP_SELECT && !i ? TYPE_BOOL : type);
  return expr_op(op, count, operands);
}

static Expr *random_expr(Generator *g) {
  static const Type types[] = {TYPE_INDEX, TYPE_INDEX, TYPE_I32, TYPE_I64, TYPE_F32, TYPE_F64};
  static const Op unary[] = {OP_NEG, OP_ABS, OP_SIGN, OP_FLOOR, OP_ROUND, OP_IS_INF};
  static const Op binary[] = {OP_ADD,  OP_SUB, OP_MUL, OP_MIN, OP_MAX, OP_FLOOR_DIV, OP_MOD,
                              OP_FMOD, OP_POW, OP_LT,  OP_LE,  OP_EQ,  OP_NE};
  static const Op n_ary[] = {OP_ADD, OP_MUL, OP_MIN, OP_MAX};
  static const Op on_bits[] = {OP_BIT_AND, OP_BIT_OR, OP_BIT_XOR, OP_SHIFT_LEFT, OP_SHIFT_RIGHT};
  static const Op on_floats[] = {OP_SQRT, OP_RSQRT, OP_EXP, OP_LOG1P, OP_SIGMOID, OP_TANH, OP_TRUNC};
  Type type = PICK(g, types);
  Type storage = (Type)pick(g, TYPE_COUNT);
  if (type_is_index(storage)) storage = TYPE_BF16;
  switch (pick(g, 10)) {
  case 0: return apply(g, PICK(g, unary), type, 1);
  case 1: return apply(g, PICK(g, n_ary), TYPE_INDEX, 3);
  case 2: return apply(g, OP_SELECT, type, 3);
  case 3: return pick(g, 3) ? apply(g, pick(g, 2) ? OP_AND : OP_OR, TYPE_BOOL, 2) : apply(g, OP_NOT, TYPE_BOOL, 1);
  case 4: return type_is_float(type) ? apply(g, PICK(g, on_floats), type, 1) : apply(g, PICK(g, on_bits), type, 2);
  case 5: return expr_convert(any(g, type), storage);
  case 6:
    if (pick(g, 2)) return expr_bits(OP_TO_BITS, any(g, type_computed_as(storage)), storage);
    return expr_bits(OP_FROM_BITS, any(g, type_bytes(storage) == 8 ? TYPE_I64 : TYPE_I32), storage);
  default: return apply(g, PICK(g, binary), type, 2);
  }
}

static void add_scalar(Generator *g, Launcher *launcher, Text *out, Expr *value) {
  const char *name = take_name(&launcher->names, "s");
  Expr *variable = expr_variable(g->pool, value->type, (Var){.kind = VAR_SCALAR, .name = name});
  map_put(&g->values, variable, value);
  PUSH(out->arena, &g->by_type[value->type], variable);
  PUSH(out->arena, &launcher->signature.launch, (Argument){ROLE_SCALAR, .user_name = name, .name = name});
  Scope scope = scope_new(launcher, out);
  text_line(out, "const %s %s = %s;", value->type == TYPE_F64 ? "double" : "Size", name, host_expr(&scope, value));
}

static void print_case(Launcher *launcher, Text *out, Expr *e, Expr *expected) {
  text_line(out, "{");
  Scope scope = scope_new(launcher, out);
  scope_expect(&scope, e);
  const char *actual = host_expr(&scope, e);
  if (e->type == TYPE_BOOL) text_line(out, "same_integer(__LINE__, bool(%s), %s);", host_condition(&scope, e), actual);
  const char *function = type_is_float(e->type) ? "same_real" : "same_integer";
  text_line(out, "%s(__LINE__, %s, %s); }", function, actual, host_expr(&scope, expected));
}

static void print_random_cases(Text *out) {
  Generator g = {.pool = pool_new(out->arena), .state = 1, .values = {.arena = out->arena}};
  Launcher launcher = {.names = names_new(out->arena)};
  for (int i = 0; i < INTEGERS; i++) add_scalar(&g, &launcher, out, expr_index(g.pool, PICK(&g, integers)));
  for (int i = 0; i < REALS; i++) add_scalar(&g, &launcher, out, expr_real(g.pool, TYPE_F64, PICK(&g, reals)));
  for (int made = 0; made < EXPRESSIONS;) {
    Expr *e = random_expr(&g);
    Expr *expected = evaluate(e, &g.values);
    if (!expected) continue;
    print_case(&launcher, out, e, expected);
    if (e->depth < 3) expr_list_add_once(&g.by_type[e->type], e);
    made++;
  }
}

static const char checks[] =
    "int faults;\n"
    "void expect(int line, bool is_right) { if (!is_right) faults++, printf(\"wrong on line %d\\n\", line); }\n"
    "void same_real(int line, double a, double b) { expect(line, a == b || (a != a && b != b)); }\n"
    "void same_integer(int line, Size a, Size b) { expect(line, holds(a == b)); }\n"
    "int main() {\n"
    "const Size big = INT64_MAX, spoilt = big * big * big, yes = true, no = false;\n"
    "same_integer(__LINE__, min(big + big, 5), 5);\n"
    "same_integer(__LINE__, where(yes, 3, spoilt), 3);\n"
    "expect(__LINE__, !holds(spoilt > 0) && !holds(!(spoilt > 0)) && !fit<__int128_t>({spoilt * 0}));\n"
    "expect(__LINE__, either(yes, spoilt > 0) && either(spoilt > 0, yes) && !either(spoilt > 0, no).is_exact());\n"
    "expect(__LINE__, !both(no, spoilt > 0) && !both(spoilt > 0, no) && !both(yes, spoilt > 0).is_exact());\n"
    "expect(__LINE__, fit<int64_t>({big, -big - 1}) && !fit<int64_t>({big + 1}));\n"
    // Random123's first known answer for Philox4x32-10.
    "same_integer(__LINE__, philox_word(0, 0, 0, 0), 0x6627e8d5);\n"
    "same_integer(__LINE__, philox_word(0, 0, 0, 3), (int32_t)0x9b00dbd8);\n";

int main(void) {
  Arena *arena = arena_new();
  Text code = {.arena = arena}, helpers = {.arena = arena};
  text_printf(&code, "%s", checks);
  print_random_cases(&code);
  print_host_helpers(&helpers, text_string(&code));

  char folder[] = "/tmp/fusec-host-expr-XXXXXX";
  if (!mkdtemp(folder) || chdir(folder)) return 1;
  FILE *file = fopen("cases.cpp", "w");
  if (!file) return 1;
  fputs("#include <cmath>\n#include <cstdint>\n#include <cstdio>\n#include <initializer_list>\n#include <limits>\n",
        file);
  fprintf(file, "%s%sreturn faults != 0;\n}\n", text_string(&helpers), text_string(&code));
  fclose(file);
  arena_free(arena);
  // NOLINTNEXTLINE(cert-env33-c)
  if (system("c++ -std=c++17 -Wall -Werror -ffp-contract=off cases.cpp -o cases && ./cases && rm cases cases.cpp")) {
    printf("see %s/cases.cpp\n", folder);
    return 1;
  }
  return rmdir(folder) != 0;
}
