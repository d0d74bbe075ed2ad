// A product with few columns uses each element of its left operand once, so shared memory has nothing to share.
//
// A sum may take its terms in any order. So each lane of a quad takes a run of neighbours along the walk, as one vector
// brings them, where the instruction expects two here and two there. Both operands are permuted alike:
//
//   lane 0 has depths 0 to 31, and gives 0 to 3 to the first instruction, 4 to 7 to the second
//   lane 1 has depths 32 to 63, and gives 32 to 35 to the first
//
// A block's warps take the steps in turn, and add up their sums at the end. Many blocks on an SM hide the latency.
#include "passes/index/tiles/direct.h"

typedef struct {
  const DirectOperand *operand;
  bool is_left;
  Array **vectors, *words;
} Operand;

typedef VEC(Operand) Operands;

static int runs_in_step(const TileWriter *w) { return w->shape->step / (QUAD * w->shape->run); }

// How many rows a thread has of a left operand, or columns of a right one.
static int lines_of(const TileWriter *w, const Operand *o) {
  return o->is_left ? 2 * w->shape->row_blocks : w->shape->columns / 8;
}

// Past its end an axis repeats its last line, whose results are never stored. That takes no mask.
static Map at_run(TileWriter *w, const Operand *o, Expr *line, Expr *run) {
  const TileAxis *axis = o->is_left ? w->program->rows : w->program->columns;
  Map point = at_item(w);
  place_on_axis(w, &point, axis, expr_add(scaled(line, 8), expr_with_int(OP_FLOOR_DIV, w->lane, QUAD)));
  if (axis->end)
    map_put(&point, axis->variable, expr_min(map_get(&point, axis->variable), expr_with_int(OP_SUB, axis->extent, 1)));
  Expr *in_walk = expr_add(scaled(map_get(&point, w->program->walk->number), runs_in_step(w)), run);
  map_put(&point, w->program->run, expr_add(scaled(in_walk, QUAD), expr_with_int(OP_MOD, w->lane, QUAD)));
  return point;
}

// The indices of a line's vector, with room for one more.
static ExprList vector_indices(const TileWriter *w, const Operand *o, Expr *line, Expr *run) {
  ExprList indices = {0};
  PUSH(w->arena, &indices, line);
  if (o->is_left) PUSH(w->arena, &indices, run);
  return indices;
}

// A left operand's loads are for the whole step, and `run` is NULL. A right one's come from L1, a run at a time.
static void load_operand(TileWriter *w, Operand *o, Expr *run) {
  int count = o->operand->loads.count;
  o->vectors = NEW_ARRAY(w->arena, Array *, count);
  for (int i = 0; i < count; i++) {
    const RunLoad *load = &o->operand->loads.items[i];
    const char *name = arena_printf(w->arena, "%s_in", buffer_of_load(load->elements.items[0])->node.name);
    o->vectors[i] =
        declare_registers(w->out, name, ARRAY_LOADED, load->storage, lines_of(w, o), o->is_left ? runs_in_step(w) : 0);
    o->vectors[i]->length = load->elements.count;
  }
  Expr *line;
  Block *outer = open_unrolled(w->out, o->is_left ? "h" : "n", lines_of(w, o), &line);
  if (o->is_left) open_unrolled(w->out, "j", runs_in_step(w), &run);
  Map point = at_run(w, o, line, run);
  for (int i = 0; i < count; i++) {
    const RunLoad *load = &o->operand->loads.items[i];
    Expr *fetch = lowered(w, load->elements.items[0], &point);
    if (fetch->op != OP_FETCH) continue;
    bool is_streamed = o->is_left && load->elements.count * type_bytes(load->storage) == VECTOR_BYTES;
    Block *body = open_branch(w->out, fetch->args[2], NULL);
    add_call(w->out, is_streamed ? CALL_LOAD_ONCE : CALL_LOAD,
             element_at(w->out, o->vectors[i], vector_indices(w, o, line, run)),
             EXPRS(literal(w->out, load->elements.count), literal(w->out, 0), fetch->args[0], fetch->args[1]));
    w->out->block = body;
  }
  w->out->block = outer;
}

static Map with_loaded_elements(TileWriter *w, const Operand *o, Expr *line, Expr *run) {
  Map point = at_run(w, o, line, run);
  for (int i = 0; i < o->operand->loads.count; i++) {
    const ExprList *elements = &o->operand->loads.items[i].elements;
    for (int k = 0; k < elements->count; k++) {
      ExprList indices = vector_indices(w, o, line, run);
      PUSH(w->arena, &indices, literal(w->out, k));
      map_put(&point, elements->items[k], element_at(w->out, o->vectors[i], indices));
    }
  }
  return point;
}

static void pack_operand(TileWriter *w, Operand *o, Expr *run) {
  int pairs = w->shape->run / 2;
  o->words = declare_registers(w->out, o->is_left ? "left" : "right", ARRAY_VALUES, TYPE_I32, lines_of(w, o), pairs);
  Expr *line;
  Block *outer = open_unrolled(w->out, o->is_left ? "h" : "n", lines_of(w, o), &line);
  Map point = with_loaded_elements(w, o, line, run);
  for (int i = 0; i < pairs; i++) {
    Expr *const *pair = &o->operand->values.items[2L * i];
    add_assignment(
        w->out, element_at(w->out, o->words, EXPRS(line, literal(w->out, i))),
        packed_pair(w->program->sums.items[0].storage, lowered(w, pair[0], &point), lowered(w, pair[1], &point)));
  }
  w->out->block = outer;
}

static Operand *find_operand(const Operands *operands, const DirectOperand *operand) {
  EACH(each, *operands) {
    if (each->operand == operand) return each;
  }
  return NULL;
}

static void multiply_step(TileWriter *w) {
  const TileProducts *products = &w->program->sums;
  Operands operands = {0};
  for (int side = 0; side < 2; side++) {
    EACH(product, *products) {
      if (!find_operand(&operands, product->direct[side]))
        PUSH(w->arena, &operands, (Operand){.operand = product->direct[side], .is_left = !side});
    }
  }
  EACH(operand, operands) {
    if (operand->is_left) load_operand(w, operand, NULL);
  }
  Expr *run;
  open_unrolled(w->out, "j", runs_in_step(w), &run);
  EACH(operand, operands) {
    if (!operand->is_left) load_operand(w, operand, run);
  }
  EACH(operand, operands) pack_operand(w, operand, run);
  for (int i = 0; i < products->count; i++) {
    const TileProduct *product = &products->items[i];
    add_call(w->out, CALL_MULTIPLY_RUNS, whole(w->out, w->sums[i]),
             EXPRS(whole(w->out, find_operand(&operands, product->direct[0])->words),
                   whole(w->out, find_operand(&operands, product->direct[1])->words)))
        ->storage = product->storage;
  }
}

static void call_on_sums(TileWriter *w, Call call, Expr *warps) {
  int bytes = w->shape->walk_warps * sum_bytes_of_warp(w->shape);
  for (int i = 0; i < w->program->sums.count; i++)
    add_call(w->out, call, whole(w->out, w->sums[i]), EXPRS(literal(w->out, (int64_t)i * bytes), warps));
}

void lower_directly(TileWriter *w) {
  Expr *warps = literal(w->out, w->shape->walk_warps), *step;
  Expr *warp = bounded_index(w->out, "warp", w->shape->walk_warps > 1 ? w->builder->warp : literal(w->out, 0), warps);
  open_items(w);
  declare_accumulators(w);
  Block *item = open_strided_loop(w->out, "step", warp, w->end_step, warps, w->most_steps, &step);
  map_put(&w->variables, w->program->walk->number, step);
  multiply_step(w);
  w->out->block = item;
  if (w->shape->walk_warps > 1) {
    call_on_sums(w, CALL_SHARE_SUMS, warp);
    add_call(w->out, CALL_BARRIER, NULL, NO_EXPRS);
    open_branch(w->out, expr_with_int(OP_EQ, warp, 0), "The first warp adds the others' sums to its own.");
    call_on_sums(w, CALL_ADD_SHARED_SUMS, warps);
  }
  store_results(w);
}
