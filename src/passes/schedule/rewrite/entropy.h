// A sum of a softmax's weights times its own logits, as an entropy is, joins the softmax's pass over the row.
#pragma once

#include "ir/graph.h"

void fuse_entropies(Graph *graph);
// The body of the tensor that `read` reads, with its inner axes numbered from `first_inner`.
Expr *body_at(const Expr *read, int first_inner);
