// The elementwise work between two chained products. It is written twice where there are masks: most steps need none.
#include <math.h>

#include "passes/index/tiles/writer.h"

typedef struct {
  TileWriter *w;
  bool is_masked;
  Array *weights, *words;
} Terms;

// A result that is too small to be normal counts for nothing beside the other terms, so one instruction will do.
static Expr *with_brief_exponentials(Expr *term) {
  ExprList parts = expr_parts(term);
  Map brief = {.arena = pool_arena(term->pool)};
  EACH(part, parts) {
    if (((*part)->op != OP_EXP && (*part)->op != OP_EXP2) || (*part)->type != TYPE_F32 || (*part)->on_host) continue;
    Expr *exponent = (*part)->args[0];
    if ((*part)->op == OP_EXP) exponent = expr_mul(exponent, expr_real(term->pool, TYPE_F32, M_LOG2E));
    map_put(&brief, *part, expr_helper(CALL_EX2, TYPE_F32, TYPE_F32, 1, &exponent));
  }
  return expr_substitute(term, &brief);
}

static Expr *version_of(const Terms *t, Expr *term) {
  return with_brief_exponentials(t->is_masked ? term : map_get(&t->w->program->unmasked, term));
}

// Both values of a pair. Past the walk's end they are `outside`, unless that is NULL.
static void lower_term(const Terms *t, Expr *term, Element element, Expr *outside, Expr **values) {
  TileWriter *w = t->w;
  Map points[2];
  for (int e = 0; e < 2; e++) {
    element.e = literal(w->out, e);
    points[e] = at_score(w, element);
    if (t->weights) map_put(&points[e], w->program->weighing.weight, fragment_element(w, t->weights, element, 0));
  }
  lower_pair(w, version_of(t, term), points, w->program->walk, values);
  for (int e = 0; e < 2 && outside && t->is_masked; e++)
    values[e] = expr_select(is_before_end(w, &points[e], w->program->walk), values[e], outside);
}

static Block *open_pairs(TileWriter *w, Element *element) {
  Block *outer = open_unrolled(w->out, "m", w->shape->row_blocks, &element->m);
  open_unrolled(w->out, "h", 2, &element->h);
  open_unrolled(w->out, "n", w->shape->step / 8, &element->n);
  return outer;
}

static void compute_logits(Terms *t) {
  TileWriter *w = t->w;
  Element element;
  Expr *values[2];
  Block *outer = open_pairs(w, &element);
  lower_term(t, w->program->weighing.logit, element, expr_real(w->pool, TYPE_F32, -INFINITY), values);
  for (int e = 0; e < 2; e++) {
    element.e = literal(w->out, e);
    add_assignment(w->out, fragment_element(w, t->weights, element, 0), values[e]);
  }
  w->out->block = outer;
}

// What a term gives where it must not count. The weight is 0 there already.
static Expr *neutral(const Terms *t, Expr *term, Combiner combiner) {
  double value = combiner == COMBINE_SUM ? 0 : combiner == COMBINE_MAX ? -INFINITY : INFINITY;
  return term == t->w->program->weighing.weight && combiner == COMBINE_SUM ? NULL
                                                                           : expr_real(t->w->pool, TYPE_F32, value);
}

static void accumulate(Terms *t) {
  TileWriter *w = t->w;
  const TileProgram *program = w->program;
  const TileProduct *product = program->sums.items;
  Element element;
  Expr *values[2];
  Block *outer = open_pairs(w, &element);
  for (int i = 0; i < program->states.count; i++) {
    const RowState *state = &program->states.items[i];
    lower_term(t, state->term, element, neutral(t, state->term, state->combiner), values);
    for (int e = 0; e < 2; e++)
      add_call(w->out, CALL_ADD, element_at(w->out, w->states[i], EXPRS(element.m, element.h)), EXPRS(values[e]));
  }
  lower_term(t, product->computed, element, neutral(t, product->computed, COMBINE_SUM), values);
  add_assignment(w->out, element_at(w->out, t->words, EXPRS(element.m, expr_add(scaled(element.n, 2), element.h))),
                 packed_pair(product->storage, values[0], values[1]));
  w->out->block = outer;
}

static void with_and_without_masks(Terms *t, Expr *is_whole, void (*write)(Terms *t)) {
  TileWriter *w = t->w;
  Block *outer = w->out->block;
  if (!expr_is(is_whole, false)) {
    open_branch(w->out, is_whole, "No mask reaches this step.");
    t->is_masked = false;
    write(t);
    w->out->block = outer;
  }
  if (expr_is(is_whole, true)) return;
  if (!expr_is(is_whole, false)) open_else(w->out, "A mask may.");
  t->is_masked = true;
  write(t);
  w->out->block = outer;
}

static bool are_only_weights(const TileProgram *program) {
  bool are = program->sums.items[0].computed == program->weighing.weight;
  EACH(state, program->states) are &= state->term == program->weighing.weight && state->combiner == COMBINE_SUM;
  return are;
}

static Expr *binary_scale(const TileWriter *w) {
  return expr_mul(w->program->weighing.scale, expr_real(w->pool, TYPE_F32, M_LOG2E));
}

static Expr *declare_repairs(TileWriter *w) {
  return whole(w->out, declare_registers(w->out, "repairs", ARRAY_VALUES, TYPE_F32, w->shape->row_blocks, 2));
}

static void repair(TileWriter *w, Expr *repairs) {
  const TileProgram *program = w->program;
  for (int i = 0; i < program->states.count; i++)
    if (program->states.items[i].is_weighted)
      add_call(w->out, CALL_REPAIR, whole(w->out, w->states[i]), EXPRS(repairs));
  if (program->sums.items[0].is_weighted) add_call(w->out, CALL_REPAIR, whole(w->out, w->sums[0]), EXPRS(repairs));
}

static void compute_weights(Terms *t, Expr *is_whole) {
  TileWriter *w = t->w;
  t->weights = declare_registers(w->out, "weights", ARRAY_VALUES, TYPE_F32, w->shape->row_blocks, w->shape->step / 2);
  with_and_without_masks(t, is_whole, compute_logits);
  Expr *repairs = declare_repairs(w),
       *is_raised = whole(w->out, declare_registers(w->out, "is_raised", ARRAY_VALUES, TYPE_BOOL, 0, 0));
  add_call(
      w->out, CALL_FOLLOW_PEAKS, is_raised,
      EXPRS(whole(w->out, t->weights), whole(w->out, w->bases), whole(w->out, w->peaks), repairs, binary_scale(w)));
  Block *outer = open_branch(w->out, is_raised, NULL);
  repair(w, repairs);
  w->out->block = outer;
  add_call(w->out, CALL_WEIGH, whole(w->out, t->weights), EXPRS(whole(w->out, w->bases), binary_scale(w)));
}

Array *compute_terms(TileWriter *w, Expr *is_whole) {
  const TileProgram *program = w->program;
  Terms t = {
      w, .words = declare_registers(w->out, "left", ARRAY_VALUES, TYPE_I32, w->shape->row_blocks, w->shape->step / 4)};
  if (program->weighing.logit) {
    compute_weights(&t, is_whole);
    if (are_only_weights(program)) is_whole = expr_bool(w->pool, true);
  }
  with_and_without_masks(&t, is_whole, accumulate);
  return t.words;
}

void finish_terms(TileWriter *w) {
  if (w->peaks) {
    Expr *repairs = declare_repairs(w);
    add_call(w->out, CALL_RAISE_BASES, whole(w->out, w->bases),
             EXPRS(whole(w->out, w->peaks), repairs, binary_scale(w)));
    repair(w, repairs);
  }
  Expr *m, *h;
  Block *outer = open_unrolled(w->out, "m", w->shape->row_blocks, &m);
  open_unrolled(w->out, "h", 2, &h);
  for (int i = 0; i < w->program->states.count; i++)
    add_call(w->out, CALL_MERGE_LANES, element_at(w->out, w->states[i], EXPRS(m, h)),
             EXPRS(literal(w->out, 1), literal(w->out, 4)));
  w->out->block = outer;
}
