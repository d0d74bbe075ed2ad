// Builds an online state (ir/combiner.h) that sums separated products, and their totals in terms of its fields.
#pragma once

#include "passes/schedule/rewrite/separation.h"

// A value, so that a trial is a copy.
typedef struct {
  Tensor *tensor; // whose fields the totals read
  OnlineState state;
  Expr *operands[MOST_ONLINE_FIELDS];
  int operand_count;
  bool is_full; // something did not fit
} OnlineSums;

// Each of these gives a field, which is added unless the state has it.
int peak_field(OnlineSums *sums, Expr *logit);
int total_field(OnlineSums *sums, int peak);
// NO_FIELD where the state lacks it.
int find_peak(const OnlineSums *sums, const Expr *logit);
int find_plain_sum(const OnlineSums *sums, const Expr *element);

Expr *read_of_field(const OnlineSums *sums, int field);
// The sum of the product over a row that is not empty, or NULL if that cannot be had with the program's accuracy.
// `peaked` lists the values whose maximum the product is written relative to.
Expr *sum_of_product(OnlineSums *sums, const Row *row, SeparateProduct product, const ExprList *peaked);
// Makes the tensor the reduction that the state describes.
void define_online_sums(const OnlineSums *sums);
