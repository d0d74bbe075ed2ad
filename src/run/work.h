// What a plan does for one problem, whose tensors are aligned.
#pragma once

#include "ir/plan.h"
#include "run/problem.h"

// What a call must read and write: each tensor once, or less where the plan touches only part of one.
double bytes_needed(const Problem *problem, const Plan *plan);
// The code, grid and arguments of each launch. Plans that differ only at other sizes give the same text.
const char *work_text(const Problem *problem, const Plan *plan);
