// Distributes a product over a left operand that combines several softmaxes, as differential attention does.
//
//   (softmax(a) - c * softmax(b)) @ v   becomes   softmax(a) @ v - c * (softmax(b) @ v)
//
// A chain of products follows one running peak (tiles/one_pass.h), so each term can then have a chain of its own. Terms
// that are slices of one tensor become one product with a batch, whose pass visits all rows of their softmax.
#pragma once

#include "ir/graph.h"

void distribute_products(Graph *graph);
