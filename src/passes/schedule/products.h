// Hands matrix products with more than a few rows to cuBLASLt.
#pragma once

#include "passes/schedule/sinks.h"

typedef struct LibraryCall {
  BufferList reads;
} LibraryCall;

void add_library_calls(Planner *planner);
// Once the workspace is laid out.
Product *product_of_call(Planner *planner, const Sink *sink);
