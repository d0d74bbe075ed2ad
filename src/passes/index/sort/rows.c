// The kernels that sort whole rows, and those that count and search the keys of a scatter.
#include "passes/index/sort/writer.h"

enum { MEMBER_ROW = FIRST_OWN_MEMBER, MEMBER_COUNT, MEMBER_PLACE };

// Padding has no position to load at, so loads must stay behind the test for it, as a comment makes them.
static const char *padding_comment(const Sort *sort) { return sort->stores_load ? "The rest is padding." : NULL; }

// What a thread does in one of its turns with a tile of short rows.
typedef struct {
  Writer body;
  Expr *row, *column, *slot;
} TileTurn;

static TileTurn walk_tile(const Writer *w, bool goes_across, const char *column) {
  const SortStep *step = w->step;
  Expr *size = literal(w, (int64_t)w->threads * step->held), *height = expr_div(size, step->width), *turn, *index;
  TileTurn at = {.body = write_turns(w, step->held, literal(w, 0), &turn, &index)};
  index = named_index(w, "slot", index, size);
  Expr *row = named_index(w, "row_in_tile", goes_across ? expr_mod(index, height) : expr_div(index, step->width), size);
  at.column = named_index(w, column, goes_across ? expr_div(index, height) : expr_mod(index, step->width), size);
  at.slot = goes_across ? named_index(w, "slot", expr_add(expr_mul(row, step->width), at.column), size) : index;
  at.row = named_index(w, "row", expr_add(expr_mul(w->builder->block, height), row), step->sort->rows);
  return at;
}

void lower_short_rows(KernelBuilder *builder, const Task *task, Block *into) {
  static const char *const members[] = {"at(%s).value()", "at(%s).position()"};
  const SortStep *step = task->work;
  const Sort *sort = step->sort;
  Writer w = start_kernel(builder, task, into, step);
  // There is a block, so the width is not 0.
  facts_assume(builder->facts, expr_less(literal(&w, 0), step->width));
  const char *type = arena_printf(builder->arena, "SortTile<%s, %d, %d>", entry_type(&w), w.threads, step->held);
  Expr *tile = declare_shared_object(&w, "tile", type, members);

  TileTurn at = walk_tile(&w, sort->loads_across, "position");
  at.body.row = clamped_index(&w, "loaded_row", at.row, sort->rows);
  Expr *key = at_position(&at.body, sort->key, clamped_index(&w, "loaded", at.column, sort->length));
  Expr *is_inside = simplify_expr(builder->facts, expr_less(at.column, sort->length));
  write_method(&at.body, tile, "put", at.slot, key, at.column, is_inside, NULL);
  write_method(&w, tile, "sort", step->width, NULL);

  at = walk_tile(&w, sort->stores_across, "place");
  Writer inside = write_if(&at.body, expr_and(expr_less(at.row, sort->rows), expr_less(at.column, sort->count)),
                           padding_comment(sort));
  inside.row = at.row;
  write_stores(&inside, tile, at.slot, at.column);
}

// Each of a row's blocks takes every `parts`-th batch of it. Gives the writer of the loop over those, after the loads.
static Writer load_batches(Writer *w, Expr **held, Expr **first) {
  KernelBuilder *builder = w->builder;
  const SortStep *step = w->step;
  const Sort *sort = step->sort;
  name_role(builder, step->parts, "parts");
  w->row = named_index(w, "row", expr_div(builder->block, step->parts), NULL);
  Expr *part = named_index(w, "part", expr_mod(builder->block, step->parts), NULL), *turn, *wanted;
  int batch = w->threads * step->held;
  Expr *stride = expr_with_int(OP_MUL, step->parts, batch);
  name_role(builder, stride, "stride");
  Writer batches = write_loop(w, "first", expr_with_int(OP_MUL, part, batch), sort->length, stride, first);
  *held = declare_entries(&batches, "held", step->held);
  Writer each = write_turns(&batches, step->held, *first, &turn, &wanted);
  wanted = named_index(w, "wanted", wanted, sort->length);
  Expr *key = at_position(&each, sort->key, clamped_index(w, "position", wanted, sort->length));
  write_method(&each, item_of(*held, turn), "set", key, wanted, expr_less(wanted, sort->length), NULL);
  return batches;
}

void lower_digit_counts(KernelBuilder *builder, const Task *task, Block *into) {
  const SortStep *step = task->work;
  Writer w = start_kernel(builder, task, into, step);
  const char *type = arena_printf(builder->arena, "DigitCounts<%s>", entry_type(&w));
  Expr *counts = declare_shared_object(&w, "counts", type, NULL), *held, *first;
  name_role(builder, step->progress->elements, "progress_words");
  write_method(&w, counts, "start", pointer_to(builder, step->progress, true), step->progress->elements, NULL);
  Writer batches = load_batches(&w, &held, &first);
  write_method(&batches, counts, "add", held, pointer_to(builder, step->entries, true), w.row, first,
               step->sort->length, NULL);
  write_method(&w, counts, "finish", pointer_to(builder, step->counts, true), NULL);
}

void lower_key_counts(KernelBuilder *builder, const Task *task, Block *into) {
  const SortStep *step = task->work;
  Writer w = start_kernel(builder, task, into, step);
  const char *type = arena_printf(builder->arena, "KeyCounts<%d>", w.threads * step->held);
  Expr *counts = declare_shared_object(&w, "cache", type, NULL), *held, *first;
  Expr *totals = pointer_to(builder, step->counts, true), *keys = step->counts->shape[step->counts->rank - 1];
  write_method(&w, counts, "start", NULL);
  Writer batches = load_batches(&w, &held, &first);
  write_method(&batches, counts, "add", held, totals, w.row, keys, NULL);
  write_method(&w, counts, "finish", totals, w.row, keys, NULL);
}

void lower_radix_pass(KernelBuilder *builder, const Task *task, Block *into) {
  static const char *const members[] = {"entries[%s].value()", "entries[%s].position()", "row", "count", "place(%s)"};
  const SortStep *step = task->work;
  const Sort *sort = step->sort;
  bool is_last = task->kind == TASK_LAST_RADIX_PASS;
  Writer w = start_kernel(builder, task, into, step);
  const char *type = arena_printf(builder->arena, "RadixTile<%s, %d>", entry_type(&w), step->held);
  Expr *tile = declare_shared_object(&w, "tile", type, members);
  Expr *entries = pointer_to(builder, step->entries, true), *counts = pointer_to(builder, step->counts, false);
  Expr *progress = pointer_to(builder, step->progress, true);
  // With these as parameters, all but the last pass of all sorts of a type are one kernel.
  Expr *pass = scalar_param(builder, literal(&w, step->pass), TYPE_INDEX32, "pass");
  name_role(builder, step->parts, "parts");
  write_method(&w, tile, is_last ? "rank" : "move", entries, counts, progress, pass, sort->length, step->parts, NULL);
  if (!is_last) return;

  Expr *turn, *slot;
  w.row = index_member_of(&w, tile, MEMBER_ROW, NULL, "row", sort->rows);
  Writer each = write_turns(&w, step->held, literal(&w, 0), &turn, &slot);
  slot = named_index(&w, "slot", slot, NULL);
  Expr *count = expr_convert(member_of(tile, MEMBER_COUNT, TYPE_I32, NULL), TYPE_INDEX);
  Writer inside = write_if(&each, expr_less(slot, count), padding_comment(sort));
  Expr *place = index_member_of(&w, tile, MEMBER_PLACE, slot, "place", sort->length);
  if (sort->count != sort->length)
    inside = write_if(&inside, expr_less(place, sort->count), "Only the first are wanted.");
  write_stores(&inside, tile, slot, place);
}

void lower_run_search(KernelBuilder *builder, const Task *task, Block *into) {
  const RunSearch *search = task->work;
  Writer w = start_kernel(builder, task, into, NULL);
  Expr *total = search->bounds->elements;
  Expr *bound =
      named_index(&w, "bound", expr_add(expr_with_int(OP_MUL, builder->block, w.threads), builder->thread), total);
  Writer inside = write_if(&w, expr_less(bound, total), "The grid is rounded up.");
  Expr *row =
      total == search->queries ? literal(&w, 0) : named_index(&w, "row", expr_div(bound, search->queries), total);
  Expr *query = total == search->queries ? bound : named_index(&w, "query", expr_mod(bound, search->queries), total);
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
  write_call(&inside, CALL_COUNT_BELOW, NULL, pointer_to(builder, search->bounds, true), bound, keys, start,
             search->length, query, NULL);
}
