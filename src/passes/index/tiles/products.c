// The tensor cores' instructions for one step, by a warp or by a warpgroup.
#include "passes/index/tiles/writer.h"

enum { WORDS_PER_INSTRUCTION = 4 };

static Array *declare_fragments(TileWriter *w, const char *name, Type type, int columns) {
  return declare_registers(w->out, name, ARRAY_VALUES, type, w->shape->row_blocks, columns / 2);
}

static Array *declare_states(TileWriter *w, const char *name, Combiner combiner) {
  Array *states = declare_registers(w->out, name, ARRAY_STATES, TYPE_F32, w->shape->row_blocks, 2);
  states->combiner = combiner;
  return states;
}

static void clear(TileWriter *w, Array *array) { add_call(w->out, CALL_CLEAR, whole(w->out, array), NO_EXPRS); }

void declare_accumulators(TileWriter *w) {
  const TileProgram *program = w->program;
  int columns = w->shape->columns / w->shape->column_warps;
  for (int i = 0; i < program->sums.count; i++) {
    const TileProduct *product = &program->sums.items[i];
    clear(w, w->sums[i] = declare_fragments(w, "sums", product->results[0]->type, product->count * columns));
  }
  if (program->fold) clear(w, w->totals = declare_fragments(w, "totals", TYPE_F32, columns));
  if (program->weighing.logit) {
    w->peaks = declare_states(w, "peaks", COMBINE_MAX);
    w->bases = declare_states(w, "bases", COMBINE_MAX);
  }
  w->states = NEW_ARRAY(w->arena, Array *, program->states.count);
  for (int i = 0; i < program->states.count; i++) {
    Combiner combiner = program->states.items[i].combiner;
    w->states[i] = declare_states(w, arena_printf(w->arena, "row_%s", combiner_name(combiner)), combiner);
  }
}

void pin_all(TileWriter *w, Array *const *arrays, int count) {
  for (int i = 0; i < count && w->shape->uses_warpgroups; i++)
    add_call(w->out, CALL_PIN, whole(w->out, arrays[i]), NO_EXPRS);
}

static void call_in_warpgroups(TileWriter *w, Call call, ExprList operands) {
  if (w->shape->uses_warpgroups) add_call(w->out, call, NULL, operands);
}

static int instructions_along(const TileProduct *product) {
  return product->depth->tile * type_bytes(product->storage) / DEPTH_BYTES;
}

// The left operand is in registers, from `first_word` on.
static void multiply_words(TileWriter *w, const TileProduct *product, Array *sums, Array *words, Expr *first_word,
                           Expr *step, Expr *adds) {
  const SharedTile *right = product->rights[0];
  Expr *lines = literal(w->out, right->lines->tile), *turned = expr_bool(w->pool, is_transposed(right, product));
  Expr *first_column = product->columns == w->program->columns ? first_column_of_warp(w) : literal(w->out, 0);
  Stmt *call =
      w->shape->uses_warpgroups
          ? add_call(w->out, CALL_MULTIPLY_FRAGMENTS, whole(w->out, sums),
                     EXPRS(lines, turned, whole(w->out, words), first_word, tile_place(w, right), step, adds))
          : add_call(w->out, CALL_MULTIPLY_IN_WARP, whole(w->out, sums),
                     EXPRS(lines, turned, whole(w->out, words), first_word, tile_place(w, right), first_column, step));
  call->storage = product->storage;
}

// Both operands are tiles. With `starts_anew`, the sums so far are dropped.
static void multiply_tiles(TileWriter *w, const TileProduct *product, Array *sums, bool starts_anew) {
  const SharedTile *left = product->left, *right = product->rights[0];
  bool in_warpgroups = w->shape->uses_warpgroups;
  if (starts_anew && !in_warpgroups) clear(w, sums);
  Expr *step, *lines = literal(w->out, left->lines->tile), *turned = expr_bool(w->pool, is_transposed(left, product));
  Block *outer = open_unrolled(w->out, "k", instructions_along(product), &step);
  Expr *adds = starts_anew ? expr_less(literal(w->out, 0), step) : expr_bool(w->pool, true);
  if (in_warpgroups) {
    Expr *first_row = scaled(expr_with_int(OP_FLOOR_DIV, w->row_warp, 4), 64L * w->shape->row_blocks);
    add_call(w->out, CALL_MULTIPLY_TILES, whole(w->out, sums),
             EXPRS(lines, turned, literal(w->out, right->lines->tile),
                   expr_bool(w->pool, is_transposed(right, product)), tile_place(w, left), first_row,
                   tile_place(w, right), step, adds))
        ->storage = product->storage;
  } else {
    Array *words =
        declare_registers(w->out, "left", ARRAY_VALUES, TYPE_I32, w->shape->row_blocks, WORDS_PER_INSTRUCTION);
    add_call(w->out, CALL_LOAD_LEFT, whole(w->out, words),
             EXPRS(lines, turned, tile_place(w, left), scaled(w->row_warp, 16L * w->shape->row_blocks), step));
    multiply_words(w, product, sums, words, literal(w->out, 0), step, adds);
  }
  w->out->block = outer;
}

void multiply_scores(TileWriter *w) {
  const TileProducts *scores = &w->program->scores;
  for (int i = 0; i < scores->count; i++) w->scores[i] = declare_fragments(w, "scores", TYPE_F32, w->shape->step);
  call_in_warpgroups(w, CALL_BEGIN_PRODUCTS, NO_EXPRS);
  for (int i = 0; i < scores->count; i++) multiply_tiles(w, &scores->items[i], w->scores[i], true);
  call_in_warpgroups(w, CALL_COMMIT_PRODUCTS, NO_EXPRS);
}

// The words of a computed operand for some instructions, from the one numbered `first`.
static Array *decoded_words(TileWriter *w, const TileProduct *product, Expr *first, int instructions) {
  const TileAxis *walk = w->program->walk;
  Array *words = declare_registers(w->out, "left", ARRAY_VALUES, TYPE_I32, w->shape->row_blocks,
                                   WORDS_PER_INSTRUCTION * instructions);
  Element element;
  Expr *n, *values[2];
  Block *outer = open_unrolled(w->out, "m", w->shape->row_blocks, &element.m);
  open_unrolled(w->out, "n", 2 * instructions, &n);
  open_unrolled(w->out, "h", 2, &element.h);
  element.n = expr_add(scaled(first, 2), n);
  Map points[2];
  for (int e = 0; e < 2; e++) {
    element.e = literal(w->out, e);
    points[e] = at_score(w, element);
  }
  lower_pair(w, product->computed, points, walk, values);
  // What lies past the depth may be NaN.
  Expr *word = packed_pair(product->storage, values[0], values[1]), *none = expr_integer(w->pool, TYPE_I32, 0);
  Expr *half = facts_divisor(w->builder->facts, walk->extent) % 2
                   ? expr_select(is_before_end(w, &points[0], walk), expr_with_int(OP_BIT_AND, word, UINT16_MAX), none)
                   : none;
  add_assignment(w->out, element_at(w->out, words, EXPRS(element.m, expr_add(scaled(n, 2), element.h))),
                 expr_select(is_before_end(w, &points[1], walk), word, half));
  w->out->block = outer;
  return words;
}

// A warpgroup decodes the next few instructions' operands while the last ones run.
static void multiply_decoded(TileWriter *w) {
  const TileProducts *products = &w->program->sums;
  int together = !w->shape->uses_warpgroups ? 1 : w->shape->row_blocks * products->count == 1 ? 4 : 2;
  Expr *batch, *step;
  Block *outer = open_unrolled(w->out, "k", instructions_along(products->items) / together, &batch),
        *body = w->out->block;
  Array *words[MOST_TILE_PRODUCTS] = {0};
  for (int i = 0; i < products->count; i++) {
    if (!products->items[i].computed) continue;
    bool is_shared = i && products->items[i].computed == products->items[i - 1].computed;
    words[i] = is_shared ? words[i - 1] : decoded_words(w, &products->items[i], scaled(batch, together), together);
    pin_all(w, &words[i], 1);
  }
  call_in_warpgroups(w, CALL_BEGIN_PRODUCTS, NO_EXPRS);
  open_unrolled(w->out, "i", together, &step);
  for (int i = 0; i < products->count; i++) {
    if (words[i])
      multiply_words(w, &products->items[i], w->sums[i], words[i], scaled(step, WORDS_PER_INSTRUCTION),
                     expr_add(scaled(batch, together), step), expr_bool(w->pool, true));
  }
  w->out->block = body;
  call_in_warpgroups(w, CALL_COMMIT_PRODUCTS, NO_EXPRS);
  call_in_warpgroups(w, CALL_AWAIT_PRODUCTS, EXPRS(literal(w->out, 1)));
  w->out->block = outer;
}

void multiply_sums(TileWriter *w, Array *words) {
  const TileProducts *products = &w->program->sums;
  bool has_tiles = false, has_decoded = false;
  EACH(product, *products) * (product->left ? &has_tiles : &has_decoded) = true;
  if (!words && has_decoded) {
    multiply_decoded(w);
    if (!has_tiles) return;
  }
  call_in_warpgroups(w, CALL_BEGIN_PRODUCTS, NO_EXPRS);
  for (int i = 0; i < products->count; i++) {
    const TileProduct *product = &products->items[i];
    if (product->left) multiply_tiles(w, product, w->sums[i], w->program->folds_each_step);
    if (!words) continue;
    Expr *step;
    Block *outer = open_unrolled(w->out, "k", instructions_along(product), &step);
    multiply_words(w, product, w->sums[i], words, scaled(step, WORDS_PER_INSTRUCTION), step, expr_bool(w->pool, true));
    w->out->block = outer;
  }
  call_in_warpgroups(w, CALL_COMMIT_PRODUCTS, NO_EXPRS);
}

void fold_sums(TileWriter *w) {
  Element element;
  Block *outer = open_unrolled(w->out, "m", w->shape->row_blocks, &element.m);
  open_unrolled(w->out, "h", 2, &element.h);
  open_unrolled(w->out, "n", w->totals->extents[1] / 4, &element.n);
  open_unrolled(w->out, "e", 2, &element.e);
  Map point = at_sum(w, element);
  Expr *total = fragment_element(w, w->totals, element, 0), *term = lowered(w, w->program->fold, &point),
       *sum = fragment_element(w, w->sums[0], element, 0);
  // Factors are gathered first, so that each sum takes one instruction.
  Expr *factor = NULL, *rest = term;
  for (; rest->op == OP_MUL && !mentions(rest->args[1], sum); rest = rest->args[0])
    factor = factor ? expr_mul(rest->args[1], factor) : rest->args[1];
  add_assignment(w->out, total,
                 factor && (rest == sum || rest == expr_convert(sum, TYPE_F32))
                     ? expr_op(OP_FMA, 3, (Expr *[]){rest, factor, total})
                     : expr_add(total, term));
  w->out->block = outer;
  if (!w->program->folds_each_step) clear(w, w->sums[0]);
}
