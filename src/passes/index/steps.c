// The steps come in chunks. A chunk's loads are issued while the chunk before it is computed:
//
//   h = initial; x_in = load(chunk 0)
//   for each chunk:
//     x_next = load(the next chunk)
//     for each step of the chunk, unrolled:
//       h_next = f(h, x_in[step]); store(g(h_next)); h = h_next
//     x_in = x_next
//   store(h)
//
// Inside a step, loads and reductions are emitted as in any other region. What a whole block shares goes through
// shared memory (broadcasts.h). What fewer threads share comes from a cache, and is loaded only one step ahead.
#include "passes/index/steps.h"

#include "passes/index/broadcasts.h"

typedef struct {
  const Run *run;
  const Held *current, *next;
  bool is_stream; // it is a chunk ahead, not a step
} Prefetch;

typedef struct {
  Lowering *lowering;
  const Writes *writes;
  const BandPlace *place;
  VarSet chunk, repeat, tile; // the loops over steps
  VEC(Prefetch) prefetches;
  Broadcasts broadcasts;
  const Held **states;
  WriteList stores; // of each step
  bool needs_last;  // so the steps that fill up the last chunk must change nothing
} Steps;

static bool holds_data(Expr *e) {
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    if ((*part)->op >= OP_READ) return true;
  }
  return false;
}

static bool has_known_address(const Run *run) {
  EACH(use, run->uses) {
    if (holds_data(use->condition)) return false;
  }
  return !holds_data(run->base);
}

// The run as it is where the chunk starts at `first`. With `at_start`, only for the chunk's first step.
static const Run *moved_run(const Steps *s, const Run *run, Expr *first, bool at_start) {
  Lowering *lowering = s->lowering;
  Map moved = {.arena = lowering->arena};
  map_put(&moved, s->place->first, first);
  if (at_start && s->repeat) map_put(&moved, s->place->repeat, constant(lowering, 0));
  Run *copy = arena_copy(lowering->arena, run, sizeof *run);
  copy->outer &= ~s->chunk & ~(at_start ? s->repeat : 0);
  copy->base = simplified(lowering, expr_substitute(run->base, &moved));
  copy->uses.items = arena_copy(lowering->arena, run->uses.items, sizeof(Use) * (size_t)run->uses.count);
  // A mask that always holds within the steps need not past their end.
  Expr *step = s->repeat && run->outer & s->repeat ? expr_add(s->place->first, s->place->repeat) : s->place->first;
  Expr *exists = expr_less(step, s->place->band.tiles);
  EACH(use, copy->uses)
  use->condition = simplified(lowering, expr_substitute(expr_and(use->condition, exists), &moved));
  copy->wanted = (ExprList){0};
  EACH(condition, run->wanted) {
    if (!holds_data(*condition)) PUSH(lowering->arena, &copy->wanted, expr_substitute(*condition, &moved));
  }
  return copy;
}

static void load_first(Steps *s, const Run *run, bool is_stream) {
  const Run *first = moved_run(s, run, constant(s->lowering, 0), !is_stream);
  const Held *held = declare_loaded(s->lowering, first, "in");
  emit_load_into(s->lowering, first, held);
  PUSH(s->lowering->arena, &s->prefetches, (Prefetch){.run = run, .current = held, .is_stream = is_stream});
  map_put(&s->lowering->scope->held, run, (void *)held);
}

static RunList runs_of_region(Lowering *lowering) {
  RunList runs = {0};
  Map seen = {.arena = lowering->arena};
  ExprList all = expr_parts_of(&lowering->roots);
  EACH(e, all) {
    Run *run = (*e)->op == OP_LOAD ? map_get(&lowering->runs, *e) : NULL;
    if (!run || map_get(&seen, run)) continue;
    map_put(&seen, run, run);
    PUSH(lowering->arena, &runs, run);
  }
  return runs;
}

static void load_first_steps(Steps *s, const RunList *runs) {
  Lowering *lowering = s->lowering;
  EACH(each, *runs) {
    Run *run = *each;
    if (find_held(lowering, run) || (run->outer & lowering->chunk_loops) != s->chunk ||
        (run->outer & s->repeat) != s->repeat || s->place->first->op != OP_VAR || !has_known_address(run) ||
        add_broadcast(lowering, s->place, &s->broadcasts, run))
      continue;
    bool is_stream = false;
    EACH(buffer, lowering->region->streams)
    is_stream |= *buffer == run->buffer || (run->buffer->param && (*buffer)->param == run->buffer->param);
    load_first(s, run, is_stream);
  }
  EACH(broadcast, s->broadcasts) {
    declare_broadcast(lowering, s->place, broadcast);
    load_first(s, broadcast->piece, true);
  }
}

static void await_loads(Lowering *lowering, const RunList *runs) {
  EACH(run, *runs) {
    const Held *held = find_held(lowering, *run);
    if (held && held->array->kind == ARRAY_LOADED)
      emit_call(lowering, CALL_AWAIT_LOADS, whole_array(lowering, held->array), NULL);
  }
}

static void declare_next_loads(Steps *s, bool streams) {
  EACH(prefetch, s->prefetches) {
    if (prefetch->is_stream != streams) continue;
    mark_changing(s->lowering, prefetch->current->array);
    prefetch->next = declare_loaded(s->lowering, prefetch->run, "next");
  }
}

static void load_ahead(Steps *s, bool streams) {
  Expr *first = expr_with_int(OP_ADD, s->place->first, streams ? s->place->band.repeat : 1);
  EACH(prefetch, s->prefetches) {
    if (prefetch->is_stream == streams)
      emit_load_into(s->lowering, moved_run(s, prefetch->run, first, false), prefetch->next);
  }
}

static void load_next_chunk(Steps *s) { load_ahead(s, true); }

static void share_broadcasts(Steps *s) {
  Lowering *lowering = s->lowering;
  if (!s->broadcasts.count) return;
  emit_call(lowering, CALL_BARRIER, NULL, NULL);
  EACH(broadcast, s->broadcasts) emit_broadcast(lowering, s->place, broadcast, find_held(lowering, broadcast->piece));
  emit_call(lowering, CALL_BARRIER, NULL, NULL);
}

static void take_loads(Steps *s, bool streams) {
  Lowering *lowering = s->lowering;
  EACH(prefetch, s->prefetches) {
    if (prefetch->is_stream != streams) continue;
    Scope *before = enter_loops(lowering, prefetch->current->loops);
    emit_assignment(lowering, held_element(lowering, prefetch->current, NULL),
                    held_element(lowering, prefetch->next, NULL));
    lowering->scope = before;
  }
}

static Task assignment(Lowering *lowering, const Held *held, Expr *value, VarSet loops) {
  Write write = {
      .element = held_element(lowering, held, NULL), .condition = expr_bool(lowering->pool, true), .value = value};
  write.loops = loops | loops_in(lowering, value);
  return (Task){.write = arena_copy(lowering->arena, &write, sizeof write), .loops = write.loops};
}

static const Held *declare_values(Lowering *lowering, const char *name, const char *suffix, Type type, VarSet loops) {
  Array array = {.node.name = arena_printf(lowering->arena, "%s%s", name, suffix), .kind = ARRAY_VALUES, .type = type};
  return declare_array(lowering, array, loops);
}

static void start_states(Steps *s) {
  Lowering *lowering = s->lowering;
  TaskList tasks = {0};
  for (int i = 0; i < s->writes->carries.count; i++) {
    const Carry *carry = &s->writes->carries.items[i];
    s->states[i] = declare_values(lowering, carry->state->node->name, "_carried", carry->state->type, carry->loops);
    map_put(&lowering->scope->held, carry->state, (void *)s->states[i]);
    PUSH(lowering->arena, &tasks, assignment(lowering, s->states[i], carry->initial, carry->loops));
  }
  emit_tasks(lowering, &tasks);
}

// Computes the next states and then `results`, before any state changes.
static void take_step(Steps *s, const TaskList *results) {
  Lowering *lowering = s->lowering;
  int count = s->writes->carries.count;
  const Carry *carries = s->writes->carries.items;
  const Held **nexts = NEW_ARRAY(lowering->arena, const Held *, count);
  TaskList tasks = {0};
  for (int i = 0; i < count; i++) {
    mark_changing(lowering, s->states[i]->array);
    nexts[i] =
        declare_values(lowering, carries[i].state->node->name, "_next", carries[i].state->type, carries[i].loops);
    PUSH(lowering->arena, &tasks, assignment(lowering, nexts[i], carries[i].next, carries[i].loops));
  }
  emit_tasks(lowering, &tasks);
  for (int i = 0; i < count; i++) {
    Expr *next = carries[i].next;
    if (next->op < OP_READ && loops_in(lowering, next) == (carries[i].loops | s->chunk | s->repeat | s->tile))
      map_put(&lowering->kept, next, (void *)nexts[i]);
  }
  emit_tasks(lowering, results);
  tasks.count = 0;
  for (int i = 0; i < count; i++) {
    Expr *counts = s->needs_last ? expr_and(carries[i].condition, carries[i].is_inside) : carries[i].condition;
    Expr *after = held_element(lowering, nexts[i], NULL), *before = held_element(lowering, s->states[i], NULL);
    PUSH(
        lowering->arena, &tasks,
        assignment(lowering, s->states[i], simplified(lowering, expr_select(counts, after, before)), carries[i].loops));
  }
  emit_tasks(lowering, &tasks);
}

// Results wait in registers for the end of their tile of steps. So a vector can run along the steps, and no mask of a
// store comes between one step's arithmetic and the next one's.
static void take_tile_of_steps(Steps *s, const WriteList *given) {
  Lowering *lowering = s->lowering;
  WriteList stores = {arena_copy(lowering->arena, given->items, sizeof(Write) * (size_t)given->count), given->count, 0};
  TaskList results = {0};
  EACH(store, stores) {
    const Held *held = declare_values(lowering, store->buffer->node.name, "_step", store->value->type,
                                      store->loops & ~lowering->chunk_loops);
    PUSH(lowering->arena, &results, assignment(lowering, held, store->value, store->loops));
    store->value = held_element(lowering, held, NULL);
    if (!holds_data(store->condition)) store->condition = simplified(lowering, store->condition);
  }
  Scope *before = enter_loops(lowering, s->tile);
  take_step(s, &results);
  lowering->scope = before;
  TaskList tasks = tasks_for(lowering, &stores);
  emit_tasks(lowering, &tasks);
}

static void take_chunk(Steps *s) {
  Lowering *lowering = s->lowering;
  Map kept = map_copy(&lowering->kept);
  Scope *chunk = enter_loops(lowering, s->repeat);
  declare_next_loads(s, false);
  load_ahead(s, false);
  take_tile_of_steps(s, &s->stores);
  take_loads(s, false);
  lowering->scope = chunk;
  lowering->kept = kept;
}

// Emits it twice: without masks, where so many steps are left, and with them.
static void peel(Steps *s, int steps, void (*emit_part)(Steps *s)) {
  Lowering *lowering = s->lowering;
  Expr *are_left =
      simplified(lowering, expr_at_most(expr_with_int(OP_ADD, s->place->first, steps), s->place->band.tiles));
  Scope *before = lowering->scope;
  if (!expr_is_const(are_left)) {
    Facts *facts = lowering->facts;
    enter_if(lowering, are_left);
    facts_assume(lowering->facts = facts_copy(facts), are_left);
    emit_part(s);
    lowering->facts = facts;
    lowering->scope = before;
    enter_else(lowering);
  }
  emit_part(s);
  lowering->scope = before;
}

// What is known of a whole chunk would simplify a load inside an address or a mask into one that has no run.
static bool follows_data(const Steps *s, const RunList *runs) {
  bool follows = false;
  EACH(run, *runs) {
    follows |= !has_known_address(*run);
    EACH(condition, (*run)->wanted) follows |= holds_data(*condition);
  }
  EACH(store, s->stores) follows |= holds_data(store->offset) || holds_data(store->condition);
  return follows;
}

static void emit_chunk(Steps *s, const RunList *runs) {
  int length = s->place->band.repeat;
  bool has_streams = false;
  EACH(prefetch, s->prefetches) has_streams |= prefetch->is_stream;
  declare_next_loads(s, true);
  share_broadcasts(s);
  // The branch also keeps the loads up here. Without it, the assembler saves registers by moving them to the end.
  if (has_streams) peel(s, 2 * length, load_next_chunk);
  if (s->lowering->region->peels_chunks && !expr_is(s->place->is_inside, true) && !follows_data(s, runs))
    peel(s, length + 1, take_chunk);
  else
    take_chunk(s);
  take_loads(s, true);
}

void emit_steps(Lowering *lowering, const Writes *writes) {
  const Region *region = lowering->region;
  VarSet loops = loops_over(lowering, &lowering->placement, step_digits(&region->digits));
  Steps s = {.lowering = lowering,
             .writes = writes,
             .place = &lowering->placement.bands[region->bands.count - 1],
             .chunk = loops & lowering->chunk_loops,
             .tile = loops & lowering->tile_loops,
             .states = NEW_ARRAY(lowering->arena, const Held *, writes->carries.count)};
  s.repeat = loops & ~s.chunk & ~s.tile;
  ExprList all = expr_parts_of(&lowering->roots), in_steps = {0};
  EACH(e, all) s.needs_last |= is_after_steps(*e);
  WriteList afterwards = {0};
  EACH(write, writes->main) PUSH(lowering->arena, write->loops & s.chunk ? &s.stores : &afterwards, *write);
  EACH(store, s.stores) PUSH(lowering->arena, &in_steps, store->value);
  EACH(carry, writes->carries) PUSH(lowering->arena, &in_steps, carry->next);

  RunList runs = runs_of_region(lowering);
  load_first_steps(&s, &runs);
  start_states(&s);
  emit_reductions(lowering, &in_steps);
  emit_loads(lowering, &in_steps, false);
  await_loads(lowering, &runs);
  Scope *outside = enter_loops(lowering, s.chunk);
  emit_chunk(&s, &runs);
  lowering->scope = outside;

  for (int i = 0; i < writes->carries.count; i++) mark_changing(lowering, s.states[i]->array);
  TaskList tasks = tasks_for(lowering, &afterwards);
  emit_tasks(lowering, &tasks);
}
