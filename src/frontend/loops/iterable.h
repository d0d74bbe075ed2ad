// What a `for` runs over: a range, a tensor's rows or a sequence, perhaps under `reversed`, `enumerate` and `zip`.
#pragma once

#include "frontend/value.h"

typedef struct Iterable Iterable;

const Iterable *interpret_iterable(Context *c, const Ast *node);
// Whether it is `rolled(...)`, which has a count even if that is a constant.
bool is_rolled(const Iterable *iterable);
// The number of items. NULL where that is a constant, or where they exist only one by one, as a tuple's do.
Expr *launch_time_count(Context *c, const Iterable *iterable);
// The constant number of items, where they are too many to unroll well and the body of this `for` uses them; or NULL.
Expr *sequence_length(Context *c, const Ast *statement, const Iterable *iterable);
// Where there is such a count, the item at a position below it.
const Value *item_at(Context *c, const Iterable *iterable, Expr *position);
// The tensors whose rows are among the items.
ValueList iterated_tensors(Context *c, const Iterable *iterable);
// Where there is no count, the value to unroll the loop over.
const Value *unrolled_items(Context *c, const Iterable *iterable);
