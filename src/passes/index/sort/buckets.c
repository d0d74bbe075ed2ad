// The kernels that group a scatter's indices by key, through buckets.
#include "passes/index/sort/entries.h"

static Expr *declare_helper(const SortWriter *w, const Buckets *buckets, const char *name, const char *helper) {
  const char *type = arena_printf(w->builder->arena, "%s<%d, %d>", helper, w->threads, w->step->held);
  name_role(w->builder, w->step->parts, "buckets");
  name_role(w->builder, buckets->turns, "turns");
  return declare_shared_object(w, name, type, NULL);
}

void lower_bucket_filling(KernelBuilder *builder, const Task *task, Block *into) {
  const Buckets *buckets = task->work;
  const SortStep *step = &buckets->step;
  const Sort *sort = step->sort;
  SortWriter w = start_kernel(builder, task, into, step);
  w.row = literal(w.out, 0);
  Expr *tile = declare_helper(&w, buckets, "tile", "BucketTile"), *turn, *slot;
  Block *outer = open_turns(&w, step->held, literal(w.out, 0), &turn, &slot);
  open_branch(w.out, expr_less(turn, buckets->turns), "Few indices are spread over more blocks.");
  slot = named_index(w.out, "slot", slot, NULL);
  Expr *wanted = expr_add(expr_mul(scaled(builder->block, w.threads), buckets->turns), slot);
  Expr *key = at_position(&w, sort->key, clamped_index(&w, "position", wanted, sort->length));
  add_method(&w, tile, "put", EXPRS(slot, key));
  w.out->block = outer;
  Expr *entries = pointer_to(builder, step->entries, true), *starts = pointer_to(builder, step->counts, true);
  add_method(&w, tile, "store", EXPRS(entries, starts, sort->length, step->parts, buckets->turns));
}

void lower_runs_of_buckets(KernelBuilder *builder, const Task *task, Block *into) {
  const Buckets *buckets = task->work;
  const SortStep *step = &buckets->step;
  SortWriter w = start_kernel(builder, task, into, step);
  Expr *bucket = declare_helper(&w, buckets, "bucket", "BucketRuns");
  Expr *sorted = pointer_to(builder, buckets->sorted, true);
  Expr *bounds = pointer_to(builder, buckets->bounds, true), *entries = pointer_to(builder, step->entries, false);
  Expr *starts = pointer_to(builder, step->counts, false);
  add_method(&w, bucket, "store",
             EXPRS(sorted, bounds, entries, starts, step->sort->length, buckets->keys, buckets->turns));
}
