#include "ir/tiles.h"

#include "ir/expr_print.h"

bool mentions(Expr *e, const Expr *part) {
  if (!e || e->on_host || e->newest < part->newest) return false;
  ExprList parts = expr_parts(e);
  return expr_list_find(&parts, part) >= 0;
}

bool has_op(Expr *e, Op op) {
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    if ((*part)->op == op) return true;
  }
  return false;
}

bool has_wide_load(Expr *e) {
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    if ((*part)->op == OP_LOAD && load_width(*part) > 1) return true;
  }
  return false;
}

Expr *under_zero_masks(Expr *e, Expr **condition) {
  *condition = expr_bool(e->pool, true);
  for (; e->op == OP_SELECT; e = e->args[1]) {
    if (!expr_is_const(e->args[2]) || e->args[2]->integer) return NULL;
    *condition = expr_and(*condition, e->args[0]);
  }
  return e->op == OP_READ || e->op == OP_LOAD ? e : NULL;
}

bool ring_has(const TileProgram *program, RingKind ring, Fill fill) {
  EACH(tile, program->tiles) {
    if ((*tile)->ring == ring && (*tile)->fill == fill) return true;
  }
  return false;
}

bool threads_fill(const TileProgram *program) {
  EACH(tile, program->tiles) {
    if ((*tile)->fill != FILL_BOXES) return true;
  }
  return false;
}

static int number_of(const TileProgram *program, const SharedTile *tile) {
  int number = 0;
  while (program->tiles.items[number] != tile) number++;
  return number;
}

static void print_products(Text *out, const TileProgram *program, const TileProducts *products) {
  EACH(product, *products) {
    if (product->direct[0]) {
      text_line(out, "%s = (%s) @ (%s), over %s, from registers in runs of %d", expr_string(product->results[0]),
                expr_string(product->direct[0]->whole), expr_string(product->direct[1]->whole),
                expr_string(product->depth->variable), program->shape.run);
      continue;
    }
    const char *left = product->left ? arena_printf(out->arena, "tile %d", number_of(program, product->left))
                                     : arena_printf(out->arena, "(%s)", expr_string(product->computed));
    for (int i = 0; i < product->count; i++)
      text_line(out, "%s = %s @ tile %d, over %s", expr_string(product->results[i]), left,
                number_of(program, product->rights[i]), expr_string(product->depth->variable));
  }
}

void print_tile_program(Text *out, const TileProgram *program) {
  static const char *const fills[] = {"computed", "copied in chunks", "copied in boxes"};
  EACH(counter, program->batch) text_line(out, "%s < %s", expr_string(counter->variable), expr_string(counter->extent));
  const TileAxis *axes[] = {program->rows, program->columns, program->walk};
  for (int i = 0; i < COUNT_OF(axes); i++)
    text_line(out, "%s < %s: tile %d", expr_string(axes[i]->variable), expr_string(axes[i]->extent), axes[i]->tile);
  if (program->scores.count)
    text_line(out, "walk from %s to %s", expr_string(program->live.low), expr_string(program->live.high));
  EACH(each, program->tiles) {
    const SharedTile *tile = *each;
    text_line(out, "tile %d [%s, %s], %s into %d slots: %s", number_of(program, tile),
              expr_string(tile->lines->variable), expr_string(tile->run->variable), fills[tile->fill],
              program->rings[tile->ring].slots, expr_string(tile->value));
  }
  print_products(out, program, &program->scores);
  if (program->weighing.logit) text_line(out, "weigh %s", expr_string(program->weighing.logit));
  EACH(state, program->states)
  text_line(out, "%s = %s of %s", expr_string(state->result), combiner_name(state->combiner), expr_string(state->term));
  print_products(out, program, &program->sums);
  if (program->fold) text_line(out, "%s += %s", expr_string(program->total), expr_string(program->fold));
  EACH(store, program->stores)
  text_line(out, "store %s[%s] = %s", store->buffer->node.name, expr_string(store->offset), expr_string(store->value));
  EACH(partial, program->partials) {
    text_line(out, "store parts of the %s along %s of %s", combiner_name(partial->combiner),
              expr_string(partial->along->variable), expr_string(partial->term));
  }
}
