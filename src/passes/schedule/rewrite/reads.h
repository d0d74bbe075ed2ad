// Looks through the reads of tensors at what defines them, and puts a graph in order after they have changed.
#pragma once

#include "ir/graph.h"

static inline bool reads_map(const Expr *e) { return e->op == OP_READ && e->tensor->kind == TENSOR_MAP; }
// The body of the tensor that `read` reads, with its inner axes numbered from `first_inner`.
Expr *body_at(const Expr *read, int first_inner);
// The read that a chain of views ends in, or `e` if it reads no view.
Expr *past_views(Expr *e);
// Whether a float is sure to be at least 0, or NaN.
bool is_never_negative(const Expr *e);

// The tensors that it needs within one step of any loop.
TensorList operands_in_step(Arena *arena, const Tensor *tensor);
// Turns a reduction into a map.
void make_elementwise(Tensor *tensor, Expr *body);
// Lists new tensors, puts each after its operands, and drops those that no output needs. `visit`, unless NULL, may
// change each tensor first.
void restore_order(Graph *graph, void (*visit)(void *context, Tensor *tensor), void *context);
