// Separates what changes along a row from the results of that row's earlier reductions.
//
// A term that needs such results can still be summed in their pass, if it is a sum of products of these:
//
//   exp(k * x + c)   a weight      is exp(k * (x - r)) times its value at x = r
//   x * c            a weight      is x / r            times its value at x = r
//   k * x + c        a deviation   is k * (x - r)      plus its value at x = r
//
// Here x needs no result, c is the same along the row, and r is any reference. So a pass picks references that keep the
// numbers small, sums the parts that hold x, and applies the values at r once the results are known. For an entropy,
//
//   p = exp(x - m) / s;  sum(p * ((x - m) - log(s)))
//
// is one product, with the weight exp(x - m), the deviation (x - m) - log(s) and the coefficient 1 / s.
#pragma once

#include "ir/graph.h"

// What the caller knows of its row.
typedef struct {
  void *context;
  bool (*varies)(void *context, Expr *e);
  bool (*needs_results)(void *context, Expr *e);
  Type ignored_rounding; // a type that a term may be rounded to without harm; otherwise TYPE_BOOL
} Row;

// A function of one value that needs no result.
typedef struct {
  Expr *of;     // x
  Expr *value;  // as the program has it, in terms of x
  Expr *slope;  // k, of the function or its exponent; NULL stands for 1
  Expr *offset; // c, of an exponent
  int power;    // of x in a weight that is no exponential; otherwise 0
} Dependence;

// NULL stands for 1, or for a condition that always holds.
typedef struct {
  Expr *factor;      // it needs no result
  Expr *coefficient; // it does not vary
} Multipliers;

typedef struct {
  Dependence weights[MOST_FACTORS], deviations[MOST_FACTORS];
  int weight_count, deviation_count;
  Expr *mask;                  // it needs no result. Where it is false, the product is 0.
  Expr *condition;             // likewise, but the same along the row once each weight's x is its reference
  Multipliers inside, outside; // those conditions
  Expr *guarded;               // NULL, or the x of an exponential: the product is 0 wherever that weight is
  Expr *logged;                // NULL, or the x of an exponential whose logarithm is one of the deviations
} SeparateProduct;

typedef VEC(SeparateProduct) SeparateProducts;

// The products that `term` is the sum of; none if it has no such form. What needs results must not be behind a read.
SeparateProducts separate(const Row *row, Expr *term);

static inline Expr *times(Expr *a, Expr *b) { return a && b ? expr_mul(a, b) : a ? a : b; }
static inline bool is_exponential(const Dependence *weight) { return !weight->power; }
