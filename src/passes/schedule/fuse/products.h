// Hands matrix products with more than a few rows to cuBLASLt. The others stay reductions.
#pragma once

#include "passes/schedule/fuse/product_epilogue.h"
#include "passes/schedule/fuse/product_operands.h"

typedef struct LibraryCall {
  BufferList reads;
  Product product; // without its matrices and its scratch memory
  Operand left, right, result, addend, bias;
  Buffer *scratch;
} LibraryCall;

// For a product that gets no tile program.
void plan_without_tiles(Planner *planner, const Readers *readers, Tensor *tensor);
// Once the workspace is laid out.
Product *product_of_call(Planner *planner, const Sink *sink);
// Once every launch is there, and with it the size of every buffer.
void finish_products(Planner *planner);
