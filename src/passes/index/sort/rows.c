// The kernels that sort whole rows, and those that count and search the keys of a scatter.
#include "passes/index/sort/entries.h"

enum { MEMBER_ROW = FIRST_OWN_MEMBER, MEMBER_COUNT, MEMBER_PLACE };

// Padding has no position to load at, so loads must stay behind the test for it, as a comment makes them.
static const char *padding_comment(const Sort *sort) { return sort->stores_load ? "The rest is padding." : NULL; }

// What a thread does in one of its turns with a tile of short rows.
typedef struct {
  Block *outer;
  Expr *row, *column, *slot;
} TileTurn;

static TileTurn walk_tile(const SortWriter *w, bool goes_across, const char *column) {
  const SortStep *step = w->step;
  Expr *size = literal(w->out, (int64_t)w->threads * step->held), *height = expr_div(size, step->width), *turn, *index;
  TileTurn at = {.outer = open_turns(w, step->held, literal(w->out, 0), &turn, &index)};
  index = named_index(w->out, "slot", index, size);
  Expr *row =
      named_index(w->out, "row_in_tile", goes_across ? expr_mod(index, height) : expr_div(index, step->width), size);
  at.column = named_index(w->out, column, goes_across ? expr_div(index, height) : expr_mod(index, step->width), size);
  at.slot = goes_across ? named_index(w->out, "slot", expr_add(expr_mul(row, step->width), at.column), size) : index;
  at.row = named_index(w->out, "row", expr_add(expr_mul(w->builder->block, height), row), step->sort->rows);
  return at;
}

void lower_short_rows(KernelBuilder *builder, const Task *task, Block *into) {
  static const char *const members[] = {"at(%s).value()", "at(%s).position()"};
  const SortStep *step = task->work;
  const Sort *sort = step->sort;
  SortWriter w = start_kernel(builder, task, into, step);
  // There is a block, so the width is not 0.
  facts_assume(builder->facts, expr_less(literal(w.out, 0), step->width));
  const char *type = arena_printf(builder->arena, "SortTile<%s, %d, %d>", entry_type(&w), w.threads, step->held);
  Expr *tile = declare_shared_object(&w, "tile", type, members);

  TileTurn at = walk_tile(&w, sort->loads_across, "position");
  w.row = clamped_index(&w, "loaded_row", at.row, sort->rows);
  Expr *key = at_position(&w, sort->key, clamped_index(&w, "loaded", at.column, sort->length));
  Expr *is_inside = simplify_expr(builder->facts, expr_less(at.column, sort->length));
  add_method(&w, tile, "put", EXPRS(at.slot, key, at.column, is_inside));
  w.out->block = at.outer;
  add_method(&w, tile, "sort", EXPRS(step->width));

  at = walk_tile(&w, sort->stores_across, "place");
  open_branch(w.out, expr_and(expr_less(at.row, sort->rows), expr_less(at.column, sort->count)), padding_comment(sort));
  w.row = at.row;
  write_stores(&w, tile, at.slot, at.column);
}

// Each of a row's blocks takes every `parts`-th batch of it. Opens the loop over those, and makes the loads.
static void load_batches(SortWriter *w, Expr **held, Expr **first) {
  KernelBuilder *builder = w->builder;
  const SortStep *step = w->step;
  const Sort *sort = step->sort;
  name_role(builder, step->parts, "parts");
  w->row = named_index(w->out, "row", expr_div(builder->block, step->parts), NULL);
  Expr *part = named_index(w->out, "part", expr_mod(builder->block, step->parts), NULL), *turn, *wanted;
  int batch = w->threads * step->held;
  Expr *stride = expr_with_int(OP_MUL, step->parts, batch);
  name_role(builder, stride, "stride");
  open_strided_loop(w->out, "first", scaled(part, batch), sort->length, stride, sort->length, first);
  *held = declare_entries(w, "held", step->held);
  Block *batches = open_turns(w, step->held, *first, &turn, &wanted);
  wanted = named_index(w->out, "wanted", wanted, sort->length);
  Expr *key = at_position(w, sort->key, clamped_index(w, "position", wanted, sort->length));
  add_method(w, item_of(*held, turn), "set", EXPRS(key, wanted, expr_less(wanted, sort->length)));
  w->out->block = batches;
}

void lower_digit_counts(KernelBuilder *builder, const Task *task, Block *into) {
  const SortStep *step = task->work;
  SortWriter w = start_kernel(builder, task, into, step);
  const char *type = arena_printf(builder->arena, "DigitCounts<%s>", entry_type(&w));
  Expr *counts = declare_shared_object(&w, "counts", type, NULL), *held, *first;
  name_role(builder, step->progress->elements, "progress_words");
  add_method(&w, counts, "start", EXPRS(pointer_to(builder, step->progress, true), step->progress->elements));
  load_batches(&w, &held, &first);
  add_method(&w, counts, "add",
             EXPRS(held, pointer_to(builder, step->entries, true), w.row, first, step->sort->length));
  w.out->block = into;
  add_method(&w, counts, "finish", EXPRS(pointer_to(builder, step->counts, true)));
}

void lower_key_counts(KernelBuilder *builder, const Task *task, Block *into) {
  const SortStep *step = task->work;
  SortWriter w = start_kernel(builder, task, into, step);
  const char *type =
      arena_printf(builder->arena, "KeyCounts<%d, %d>", CACHED_COUNTS, task->shared_bytes / type_bytes(TYPE_I32));
  Expr *counts = declare_shared_object(&w, "cache", type, NULL), *held, *first;
  Expr *totals = pointer_to(builder, step->counts, true), *keys = step->counts->shape[step->counts->rank - 1];
  add_method(&w, counts, "start", EXPRS(keys));
  load_batches(&w, &held, &first);
  add_method(&w, counts, "add", EXPRS(held, totals, w.row, keys));
  w.out->block = into;
  add_method(&w, counts, "finish", EXPRS(totals, w.row, keys));
}

void lower_radix_pass(KernelBuilder *builder, const Task *task, Block *into) {
  static const char *const members[] = {"entries[%s].value()", "entries[%s].position()", "row", "count", "place(%s)"};
  const SortStep *step = task->work;
  const Sort *sort = step->sort;
  bool is_last = task->kind == TASK_LAST_RADIX_PASS;
  SortWriter w = start_kernel(builder, task, into, step);
  const char *type = arena_printf(builder->arena, "RadixTile<%s, %d>", entry_type(&w), step->held);
  Expr *tile = declare_shared_object(&w, "tile", type, members);
  Expr *entries = pointer_to(builder, step->entries, true), *counts = pointer_to(builder, step->counts, false);
  Expr *progress = pointer_to(builder, step->progress, true);
  // With these as parameters, all but the last pass of all sorts of a type are one kernel.
  Expr *pass = scalar_param(builder, literal(w.out, step->pass), TYPE_INDEX32, "pass");
  name_role(builder, step->parts, "parts");
  add_method(&w, tile, is_last ? "rank" : "move", EXPRS(entries, counts, progress, pass, sort->length, step->parts));
  if (!is_last) return;

  Expr *turn, *slot;
  w.row = index_member_of(&w, tile, MEMBER_ROW, NULL, "row", sort->rows);
  open_turns(&w, step->held, literal(w.out, 0), &turn, &slot);
  slot = named_index(w.out, "slot", slot, NULL);
  Expr *count = expr_convert(member_of(tile, MEMBER_COUNT, TYPE_I32, NULL), TYPE_INDEX);
  open_branch(w.out, expr_less(slot, count), padding_comment(sort));
  Expr *place = index_member_of(&w, tile, MEMBER_PLACE, slot, "place", sort->length);
  if (sort->count != sort->length) open_branch(w.out, expr_less(place, sort->count), "Only the first are wanted.");
  write_stores(&w, tile, slot, place);
}

void lower_run_search(KernelBuilder *builder, const Task *task, Block *into) {
  const RunSearch *search = task->work;
  SortWriter w = start_kernel(builder, task, into, NULL);
  Expr *total = search->bounds->elements;
  Expr *bound =
      named_index(w.out, "bound", expr_add(expr_with_int(OP_MUL, builder->block, w.threads), builder->thread), total);
  open_branch(w.out, expr_less(bound, total), "The grid is rounded up.");
  Expr *row =
      total == search->queries ? literal(w.out, 0) : named_index(w.out, "row", expr_div(bound, search->queries), total);
  Expr *query = total == search->queries ? bound : named_index(w.out, "query", expr_mod(bound, search->queries), total);
  Expr *keys = pointer_to(builder, search->keys, false),
       *start = simplify_expr(builder->facts, expr_mul(row, search->length));
  if (!search->by_key) {
    // The run of a key ends where that of the next number would start.
    Expr *offset = simplify_expr(builder->facts, expr_add(start, expr_with_int(OP_FLOOR_DIV, query, 2)));
    Expr *operands[] = {keys, offset, expr_bool(builder->pool, true)};
    Expr *key = expr_intern(
        builder->pool,
        (Expr){.op = OP_FETCH, .type = type_computed_as(search->keys->storage), .count = 3, .args = operands});
    query = expr_add(expr_convert(key, TYPE_INDEX), expr_with_int(OP_MOD, query, 2));
  }
  add_call(w.out, CALL_COUNT_BELOW, NULL,
           EXPRS(pointer_to(builder, search->bounds, true), bound, keys, start, search->length, query));
}
