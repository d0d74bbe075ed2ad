// Lowers the launches that are tasks.
#pragma once

#include "ir/task.h"
#include "passes/index/lowering.h"

void lower_task(KernelBuilder *builder, const Task *task, Block *into);
// `e` with each OP_LOAD as an OP_FETCH of one element. `done` memoises, and may say what to put in any part's place.
Expr *with_fetches(KernelBuilder *builder, Expr *e, Map *done);
