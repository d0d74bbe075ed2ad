// Makes tasks a part of the plan. The outputs must have their sinks already.
#pragma once

#include "passes/schedule/fuse/sinks.h"

// `e` with each axis replaced by an index.
Expr *at_indices(Expr *e, int count, Expr *const *indices);
// Where an element is in a buffer, and whether it is there.
Expr *buffer_offset(Facts *facts, const Buffer *buffer, Expr *const *indices);
Expr *is_within(Facts *facts, int rank, Expr *const *indices, Expr *const *extents);

// `e` with elementwise tensors and views inlined, and OP_LOADs in place of the other reads. The fusion is cut at those,
// and `reads` gets their buffers. `facts` should know the range of each variable in `e`.
Expr *inlined_to_loads(Planner *planner, Facts *facts, Expr *e, BufferList *reads);
// The buffer that a task must fill with this field of a tensor, in place of any sink: an output that is a copy of it,
// or else a part of the workspace.
Buffer *take_over_tensor(Planner *planner, Tensor *tensor, int field, bool has_other_readers);
// It runs after all that write what it reads, and only if an output needs what it writes.
Sink *add_task(Planner *planner, Task task, const char *reason);
