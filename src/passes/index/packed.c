// Which elements make a pair depends on their width. A byte goes with the one half a vector on, so that its neighbours'
// pairs are those of its neighbours too, and a window shares them:
//
//   y[i] = min(x[i - 1] + x[i + 1], 255)
//
//   (y[0], y[8]) = min_of_halves(byte_pair(x[-1], x[7]) + byte_pair(x[1], x[9]), 0x00ff00ff)
//
// A 16-bit float goes with the next, since those two share a word in memory.
#include "passes/index/packed.h"

#include "passes/index/pairs.h"

enum { LEAST_SAVED = 4 }; // halves of an instruction, for each element

// `e` at one value of its loops. Only indices are simplified, so that all places keep one shape.
static Expr *at_place(Packer *p, Expr *e, Map *values, Map *done) {
  if (!is_data(p, e)) return simplified(p->lowering, expr_substitute(e, values));
  Expr *result = map_get(done, e);
  if (result) return result;
  Expr **args = NEW_ARRAY(p->lowering->arena, Expr *, e->count);
  for (int i = 0; i < e->count; i++) args[i] = at_place(p, e->args[i], values, done);
  result =
      e->op == OP_SELECT && expr_is_const(args[0]) ? args[args[0]->integer ? 1 : 2] : expr_rebuild(e, e->count, args);
  map_put(done, e, result);
  return result;
}

typedef struct {
  Packer *packer;
  const Run *run;
  Expr *value;
  Expr **scalars; // by place
} Places;

static void note_place(void *context, int place, Map *values) {
  Places *places = context;
  places->scalars[place - places->run->start] =
      at_place(places->packer, places->value, values, &(Map){.arena = values->arena});
}

// The place of one half of a run's pair.
static int place_of_half(const Run *run, int pair, int half) {
  return type_bytes(run->buffer->storage) == 1 ? pair + half * (run_length(run) / 2) : 2 * pair + half;
}

// Appends the scalar of each of the run's places, and the word of each pair. False if one has none.
static bool pack_run(Packer *p, const Run *run, ExprList *scalars, ExprList *words) {
  Lowering *lowering = p->lowering;
  Places places = {p, run, NULL, NEW_ARRAY(lowering->arena, Expr *, run->stop - run->start)};
  EACH(use, run->uses) {
    places.value = in_registers(lowering, use->value);
    for_each_place(lowering, use, note_place, &places);
  }
  for (int i = 0; i < run_length(run) / 2; i++) {
    Expr *low = places.scalars[place_of_half(run, i, 0)], *high = places.scalars[place_of_half(run, i, 1)];
    Pair pair = low && high ? pair_of(p, low, high) : (Pair){0};
    // A store of bytes keeps each half's low byte, which this bias leaves as it is.
    int64_t bias = pair.low < 0 ? (UINT8_MAX - pair.low) & ~UINT8_MAX : 0;
    if (!pair.word || pair.high + bias > HIGHEST_HALF) return false;
    PUSH(lowering->arena, scalars, low);
    PUSH(lowering->arena, scalars, high);
    PUSH(lowering->arena, words, plus_each(p, pair.word, bias));
  }
  return true;
}

// In halves of an instruction, since one adds three words or combines their bits.
static int cost_of(Packer *p, const ExprList *roots) {
  ExprList parts = expr_parts_of(roots);
  int cost = 0;
  EACH(part, parts) {
    const Expr *e = *part;
    if (!is_data(p, *part) || (e->op == OP_ELEMENT && e->count == array_of(e)->rank)) continue;
    if (e->op == OP_HELPER && (e->field == CALL_BYTE_PAIR || e->field == CALL_HALF_PAIR))
      cost += e->field == CALL_BYTE_PAIR ? 3 : 1;
    else
      cost += e->op == OP_ADD || e->op == OP_SUB || (e->op >= OP_BIT_AND && e->op <= OP_BIT_NOT) ? 1 : 2;
  }
  return cost;
}

// A quick test, which spares most kernels the attempt.
static bool may_have_pairs(Expr *value) {
  ExprList waiting = {0};
  Map seen = {.arena = pool_arena(value->pool)};
  PUSH(seen.arena, &waiting, value);
  while (waiting.count) {
    Expr *e = waiting.items[--waiting.count];
    if (e->on_host || e->type == TYPE_INDEX || e->op == OP_LOAD || map_get(&seen, e)) continue;
    map_put(&seen, e, e);
    bool is_exact = e->op == OP_MIN || e->op == OP_MAX || e->op == OP_SELECT || e->op == OP_ABS || e->op == OP_NEG;
    if (e->op >= OP_READ || (type_is_float(e->type) && !is_exact)) return false;
    for (int i = 0; i < e->count; i++) PUSH(seen.arena, &waiting, e->args[i]);
  }
  return value->op != OP_LOAD;
}

static bool is_candidate(Lowering *lowering, const Task *task, const Held *values, Type storage) {
  const Run *run = task->run;
  if (!values || values->loops || run->buffer->storage != storage || run_length(run) % 4) return false;
  EACH(use, run->uses) if (!may_have_pairs(use->value)) return false;
  return !has_shared_places(lowering, run);
}

static void assign_halves(Lowering *lowering, const Run *run, const Held *values, Expr **words) {
  Type storage = run->buffer->storage;
  for (int i = 0; i < run_length(run) / 2; i++) {
    for (int half = 0; half < 2; half++) {
      Expr *value = type_is_float(storage)
                        ? expr_helper(CALL_UNPACK, TYPE_F32, storage, 2, (Expr *[]){words[i], constant(lowering, half)})
                    : half ? expr_helper(CALL_HIGH_HALF, TYPE_I32, TYPE_I32, 1, &words[i])
                           : words[i];
      emit_assignment(lowering, held_element(lowering, values, constant(lowering, place_of_half(run, i, half))), value);
    }
  }
}

// The stores of one type go together, since neighbouring rows share their work.
static void compute_type_in_pairs(Lowering *lowering, const TaskList *tasks, const Held **values, bool *is_done,
                                  Type storage) {
  Packer p = {lowering, {.arena = lowering->arena}, {.arena = lowering->arena}, storage, 0};
  ExprList scalars = {0}, words = {0};
  VEC(int) chosen = {0};
  for (int i = 0; i < tasks->count; i++) {
    if (!is_candidate(lowering, &tasks->items[i], values[i], storage)) continue;
    if (!pack_run(&p, tasks->items[i].run, &scalars, &words)) return;
    PUSH(lowering->arena, &chosen, i);
  }
  // Floats are widened again for their store.
  int least_saved = (LEAST_SAVED + 2 * type_is_float(storage)) * scalars.count;
  if (!words.count || cost_of(&p, &scalars) - cost_of(&p, &words) < least_saved) return;
  Expr **next = words.items;
  EACH(i, chosen) {
    assign_halves(lowering, tasks->items[*i].run, values[*i], next);
    next += run_length(tasks->items[*i].run) / 2;
    is_done[*i] = true;
  }
}

void compute_in_pairs(Lowering *lowering, const TaskList *tasks, const Held **values, bool *is_done) {
  static const Type narrow[] = {TYPE_U8, TYPE_I8, TYPE_F16, TYPE_BF16};
  for (int i = 0; i < COUNT_OF(narrow); i++) compute_type_in_pairs(lowering, tasks, values, is_done, narrow[i]);
}
