// Orders a region's loads, reductions and stores, each in the outermost loop that it can be in.
#pragma once

#include "passes/index/nests.h"

TaskList tasks_for(Lowering *lowering, const WriteList *writes);
// Every reduction that the roots need and that this scope can hold.
void emit_reductions(Lowering *lowering, const ExprList *roots);
void emit_tasks(Lowering *lowering, const TaskList *tasks);
// The partial reductions gather in the loops of the tasks, and finish after them.
void emit_main_tasks(Lowering *lowering, TaskList tasks, const WriteList *partial);
