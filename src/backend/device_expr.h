// Prints expressions as CUDA.
#pragma once

#include "backend/identifiers.h"
#include "ir/expr.h"

// Asked first about every subexpression. It spells variables, named values, OP_ELEMENT and OP_RESULT as something
// that needs no parentheses, and gives NULL for the rest.
typedef struct {
  const char *(*spell)(void *context, const Expr *e);
  void *context;
} Speller;

const char *device_expr(const Speller *speller, const Expr *e);
// `int` for TYPE_INDEX32, `long long` for TYPE_INDEX, `float`, `bf16`, ...
const char *device_type(Type type);
// Those that `device_expr` prints calls of, which a variable must therefore not hide.
void reserve_device_functions(Names *names);
