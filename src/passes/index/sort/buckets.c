// The kernels that group a scatter's indices by key, through buckets.
#include "passes/index/sort/writer.h"

static Expr *declare_helper(const Writer *w, const char *name, const char *helper) {
  const char *type = arena_printf(w->builder->arena, "%s<%d, %d>", helper, w->threads, w->step->held);
  name_role(w->builder, w->step->parts, "buckets");
  return declare_shared_object(w, name, type, NULL);
}

void lower_bucket_filling(KernelBuilder *builder, const Task *task, Block *into) {
  const SortStep *step = &((const Buckets *)task->work)->step;
  const Sort *sort = step->sort;
  Writer w = start_kernel(builder, task, into, step);
  w.row = literal(&w, 0);
  Expr *tile = declare_helper(&w, "tile", "BucketTile"), *turn, *slot;
  Writer each = write_turns(&w, step->held, literal(&w, 0), &turn, &slot);
  slot = named_index(&w, "slot", slot, NULL);
  Expr *wanted = expr_add(expr_with_int(OP_MUL, builder->block, (int64_t)w.threads * step->held), slot);
  Expr *key = at_position(&each, sort->key, clamped_index(&w, "position", wanted, sort->length));
  write_method(&each, tile, "put", slot, key, NULL);
  write_method(&w, tile, "store", pointer_to(builder, step->entries, true), pointer_to(builder, step->counts, true),
               sort->length, step->parts, NULL);
}

void lower_runs_of_buckets(KernelBuilder *builder, const Task *task, Block *into) {
  const Buckets *buckets = task->work;
  const SortStep *step = &buckets->step;
  Writer w = start_kernel(builder, task, into, step);
  write_method(&w, declare_helper(&w, "bucket", "BucketRuns"), "store", pointer_to(builder, buckets->sorted, true),
               pointer_to(builder, buckets->order, true), pointer_to(builder, buckets->bounds, true),
               pointer_to(builder, step->entries, false), pointer_to(builder, step->counts, false), step->sort->length,
               buckets->keys, NULL);
}
