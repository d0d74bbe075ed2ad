// Lowers the tasks that schedule/sort/ plans. The algorithms are device helpers; a kernel computes the keys that go in
// and the stores that follow.
#pragma once

#include "passes/index/tasks.h"

void lower_short_rows(KernelBuilder *builder, const Task *task, Block *into);
void lower_digit_counts(KernelBuilder *builder, const Task *task, Block *into);
void lower_radix_pass(KernelBuilder *builder, const Task *task, Block *into);
void lower_key_counts(KernelBuilder *builder, const Task *task, Block *into);
void lower_run_search(KernelBuilder *builder, const Task *task, Block *into);
void lower_selection(KernelBuilder *builder, const Task *task, Block *into);
void lower_bucket_filling(KernelBuilder *builder, const Task *task, Block *into);
void lower_runs_of_buckets(KernelBuilder *builder, const Task *task, Block *into);
