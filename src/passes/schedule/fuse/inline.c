// Inlines tensors from the sinks down to memory, consumers first, so that all reads of a tensor are known in time.
#include <math.h>

#include "passes/schedule/fuse/checkpoints.h"
#include "passes/schedule/fuse/fan_in.h"
#include "passes/schedule/fuse/inliner.h"
#include "passes/schedule/fuse/layers.h"
#include "passes/schedule/fuse/steps.h"
#include "passes/schedule/fuse/tasks.h"
#include "target/instructions.h"

enum { MOST_COST = 100000, CHEAP_COPIES = 4, MOST_REPEATED_COST = 400, MOST_BORDER_COST = 4000, MOST_HELD = 16 };

Expr *at_axes(Space *space, Expr *e, int rank, Expr *const *axes) {
  Map replacements = {.arena = space->planner->arena};
  for (int axis = 0; axis < rank; axis++) map_put(&replacements, expr_axis(e->pool, axis), axes[axis]);
  return simplify_expr(space->facts, expr_substitute(e, &replacements));
}

Expr *obstruct(Inliner *inliner, Tensor *tensor, const char *why) {
  inliner->space->obstacle = tensor;
  inliner->space->why = why;
  return NULL;
}

static bool has_ended(const Inliner *inliner) { return inliner->starts_over || inliner->space->obstacle; }

void want(Inliner *inliner, Expr *e) {
  if (e->on_host || map_get(&inliner->seen, e)) return;
  map_put(&inliner->seen, e, e);
  for (int i = 0; i < e->count; i++) want(inliner, e->args[i]);
  if (e->op != OP_READ) return;
  if (e->tensor->kind == TENSOR_REDUCE && !is_stored(inliner->planner, e->tensor))
    inliner->varied |= digits_in(inliner->space, e);
  Arena *arena = inliner->planner->arena;
  if (!map_get(&inliner->wanted, e->tensor)) map_put(&inliner->wanted, e->tensor, NEW(arena, ExprList));
  PUSH(arena, (ExprList *)map_get(&inliner->wanted, e->tensor), e);
}

static Expr *refined(Inliner *inliner, Expr *e) {
  if (!e || has_ended(inliner)) return NULL;
  inliner->starts_over = refine(inliner->space, e, &inliner->refined);
  want(inliner, e);
  return e;
}

static bool is_loaded(const Inliner *inliner, const Tensor *tensor) {
  EACH(member, inliner->space->members) {
    if (member->sink->defines == tensor) return false;
  }
  return is_stored(inliner->planner, tensor) && !computes_cycle_of(inliner->space, tensor);
}

static Expr *load_of(Space *space, Expr *read) {
  Buffer *buffer = buffer_holding(space->planner, read->tensor, read->field);
  note_layer(space, buffer, read->args);
  Expr *operands[] = {buffer_offset(space->facts, buffer, read->args),
                      is_within(space->facts, buffer->rank, read->args, buffer->shape)};
  return expr_intern(read->pool,
                     (Expr){.op = OP_LOAD, .type = read->type, .node = &buffer->node, .count = 2, .args = operands});
}

static Expr *body_of(Inliner *inliner, Expr *read) {
  Expr *body = map_get(&inliner->bodies, read);
  if (body || has_ended(inliner)) return body;
  Space *space = inliner->space;
  Tensor *tensor = read->tensor, *merger = map_get(&inliner->planner->replaced, tensor);
  if (is_loaded(inliner, tensor))
    body = load_of(space, read);
  else if (merger)
    body = expr_read(read->pool, merger, read->field, read->args);
  else if (tensor->kind == TENSOR_RECURRENCE)
    body = inline_state(inliner, read);
  else if (tensor->kind == TENSOR_REDUCE || tensor->kind == TENSOR_SCAN)
    body = inline_reduction(inliner, read);
  else
    body = with_shared_reads(space, at_axes(space, tensor->body, tensor->rank, read->args));
  body = refined(inliner, body);
  if (body) map_put(&inliner->bodies, read, body);
  PUSH(inliner->planner->arena, &space->reads, read);
  return body;
}

static int tensor_cost(Planner *planner, const Tensor *tensor);

static int expression_cost(Planner *planner, const Expr *e) {
  if (e->op == OP_READ) return tensor_cost(planner, e->tensor);
  if (e->on_host || e->type == TYPE_INDEX) return 0;
  const int *known = map_get(&planner->costs, e);
  if (known) return *known;
  int cost = instructions_of(e->op);
  for (int i = 0; i < e->count && cost < MOST_COST; i++) cost += expression_cost(planner, e->args[i]);
  map_put(&planner->costs, e, arena_copy(planner->arena, &cost, sizeof cost));
  return cost;
}

// The operations behind one element, counted as a tree.
static int tensor_cost(Planner *planner, const Tensor *tensor) {
  if (is_stored(planner, tensor) || tensor->kind == TENSOR_REDUCE || tensor->kind == TENSOR_SCAN || tensor->next ||
      tensor->cut == CUT_RARELY)
    return 1;
  return expression_cost(planner, tensor->body);
}

// Has a thread hold all of the short dimensions in which the reads differ, as those of a small matrix do. It then
// computes each element once.
static bool holds_all_read(Space *space, const Tensor *tensor, const ExprList *reads) {
  VarSet differing = 0;
  int64_t elements = 1;
  for (int d = 0; d < tensor->rank; d++) {
    VarSet along = 0;
    bool differs = false;
    EACH(read, *reads) {
      Expr *index = (*read)->args[d];
      differs |= index != reads->items[0]->args[d];
      along |= digits_in(space, index);
    }
    if (!differs) continue;
    Expr *extent = on_sizes(space->planner, tensor->extents[d]);
    if (!expr_is_const(extent) || extent->integer > MOST_HELD || (elements *= extent->integer) > MOST_HELD)
      return false;
    differing |= along;
  }
  if (reads->count > 4 * MOST_HELD || !can_own(space, differing, MOST_HELD)) return false;
  own(space, differing);
  return true;
}

// Whether the reads together take no more elements than there are, as those of a pooling do.
static bool reads_each_once(Space *space, const Tensor *tensor, const ExprList *reads) {
  Planner *planner = space->planner;
  Expr *elements = outer_volume(planner, tensor);
  Expr *taken = expr_with_int(OP_MUL, volume(planner, &space->digits, ~0ULL), reads->count);
  return reads->count <= MOST_HELD && is_known(planner, expr_at_most(taken, elements));
}

// The operations that so many copies of the tensor add. One that is larger than the space has more to begin with.
static double repeated_cost(Space *space, const Tensor *tensor, int copies) {
  Planner *planner = space->planner;
  double elements = estimated_elements(planner, tensor), taps = 1;
  for (int d = 0; d < tensor->inner_rank; d++) taps *= estimate(planner, tensor->extents[tensor->rank + d]);
  double larger = fmax(1, floor(elements / estimate(planner, volume(planner, &space->digits, ~0ULL))));
  double cost = reduces_windows(planner, tensor) ? taps * (expression_cost(planner, tensor->body) + 1)
                                                 : tensor_cost(planner, tensor);
  return (copies / fmin(larger, LARGEST_WINDOW) - 1) * (cost - 1);
}

static void inline_tensor(Inliner *inliner, Tensor *tensor) {
  ExprList *reads = map_get(&inliner->wanted, tensor);
  if (!reads) return;
  inliner->reductions_met += tensor->kind == TENSOR_REDUCE;
  if (is_checkpoint(inliner->planner, tensor, inliner->reductions_met)) {
    obstruct(inliner, tensor, "would be computed again for each of many later reductions");
    return;
  }
  if (!is_loaded(inliner, tensor)) pick_pairs(inliner, tensor, reads);
  int copies = 0;
  EACH(read, *reads) copies += !map_get(&inliner->bodies, *read);
  bool is_border = inliner->space->members.items[0].sink->is_border;
  if (copies > CHEAP_COPIES && !is_loaded(inliner, tensor) && !is_stored(inliner->planner, tensor) &&
      repeated_cost(inliner->space, tensor, copies) > (is_border ? MOST_BORDER_COST : MOST_REPEATED_COST) &&
      !reads_each_once(inliner->space, tensor, reads) && !holds_all_read(inliner->space, tensor, reads))
    obstruct(inliner, tensor, "would be computed too many times over");
  else if (!is_border && gathers_too_much(inliner->space, tensor, copies))
    obstruct(inliner, tensor, "would make each thread gather too many elements");
  for (int i = 0; i < reads->count; i++) {
    // What planning puts in a tensor's place takes its turn too.
    Expr *body = body_of(inliner, reads->items[i]);
    while (body && body->op == OP_READ && body->tensor->kind == TENSOR_REDUCE && tensor->kind == TENSOR_REDUCE &&
           body->tensor->node.id > tensor->node.id)
      body = body_of(inliner, body);
  }
}

static Expr *resolve(Inliner *inliner, Expr *e) {
  if (e->on_host || e->op == OP_VAR || has_ended(inliner)) return e;
  Expr *result = map_get(&inliner->resolved, e);
  if (result) return result;
  Arena *arena = inliner->planner->arena;
  if (e->op == OP_READ) {
    Expr *body = body_of(inliner, e);
    result = body ? resolve(inliner, body) : e;
    if (e->tensor->node.name) PUSH(arena, &inliner->space->labels, (Label){result, e->tensor->node.name});
  } else {
    Expr **args = NEW_ARRAY(arena, Expr *, e->count);
    for (int i = 0; i < e->count; i++) args[i] = resolve(inliner, e->args[i]);
    result = expr_rebuild(e, e->count, args);
  }
  map_put(&inliner->resolved, e, result);
  return result;
}

static void add_store(Inliner *inliner, const Member *member, Buffer *buffer, Expr *value) {
  Space *space = inliner->space;
  const Sink *sink = member->sink;
  int first = sink->partial != NULL; // a block's part is always in range
  Expr *condition = is_within(space->facts, kept_rank(sink), member->axes, sink->domain);
  if (!sink->is_in_range)
    condition = expr_and(condition,
                         is_within(space->facts, buffer->rank - first, member->target + first, buffer->shape + first));
  if (sink->condition) condition = expr_and(condition, at_axes(space, sink->condition, sink->rank, member->axes));
  note_layer(space, buffer, member->target);
  Store store = {.buffer = buffer, .digits = member_digits(space, member, 0, kept_rank(sink))};
  store.offset = refined(inliner, buffer_offset(space->facts, buffer, member->target));
  store.condition = refined(inliner, simplify_expr(space->facts, condition));
  // Narrowing rounds a float and wraps an integer; everything else takes a conversion first.
  bool only_narrows = value->type == type_computed_as(buffer->storage);
  Type wide = type_is_float(buffer->storage) || !type_is_float(value->type) ? type_computed_as(buffer->storage)
                                                                            : buffer->storage;
  store.value = refined(inliner, only_narrows ? value : expr_convert(value, wide));
  PUSH(inliner->planner->arena, &space->stores, store);
}

static void add_stores(Inliner *inliner, Member *member) {
  Space *space = inliner->space;
  Sink *sink = member->sink;
  for (int axis = 0; axis < sink->rank && !has_ended(inliner); axis++) {
    VarSet before = digits_in(space, member->axes[axis]);
    member->axes[axis] = simplify_expr(space->facts, member->axes[axis]);
    // A digit that can only be 0 is gone, and with it the fact that its extent is not.
    inliner->starts_over = digits_in(space, member->axes[axis]) != before;
    refined(inliner, member->axes[axis]);
  }
  if (has_ended(inliner)) return;
  if (!sink->partial) {
    for (int d = 0; d < sink->buffer->rank; d++)
      member->target[d] = at_axes(space, sink->target[d], sink->rank, member->axes);
    add_store(inliner, member, sink->buffer, at_axes(space, sink->value, sink->rank, member->axes));
    member->key = sink->repeats ? at_axes(space, sink->repeats->key, sink->rank, member->axes) : NULL;
    if (member->key) want(inliner, member->key);
    return;
  }
  if (!space->part)
    space->part =
        expr_variable(inliner->planner->pool, TYPE_INDEX, (Var){.kind = VAR_LOCAL, .name = "part", .dimension = -1});
  member->target[0] = space->part;
  for (int d = 0; d < kept_rank(sink); d++) member->target[d + 1] = member->axes[d];
  VarSet over = member_digits(space, member, kept_rank(sink), sink->rank);
  for (int field = 0; field < state_fields(sink->partial->combiner) && !has_ended(inliner); field++)
    add_store(inliner, member, sink->states[field],
              reduction_at(space, sink->partial, REDUCE_PARTIAL, member->axes, over, field));
}

// Each state's next value may read others, which then get their turn.
static void carry_states(Inliner *inliner) {
  for (int i = 0; i < inliner->states.count && !has_ended(inliner); i++) {
    Store store = step_of_state(inliner, inliner->states.items[i]);
    Expr **parts[] = {&store.state, &store.initial, &store.value};
    for (int k = 0; k < COUNT_OF(parts) && refined(inliner, *parts[k]); k++) *parts[k] = resolve(inliner, *parts[k]);
    if (has_ended(inliner)) return;
    store.digits = digits_in(inliner->space, store.state);
    PUSH(inliner->planner->arena, &inliner->space->stores, store);
  }
}

static void finish(Inliner *inliner) {
  Space *space = inliner->space;
  int kept = 0;
  EACH(digit, space->digits) {
    if ((*digit)->is_step && !space->recurrence) {
      (*digit)->is_step = false;
      if ((*digit)->is_inner) continue;
    }
    if ((*digit)->bit & inliner->active) space->digits.items[kept++] = *digit;
  }
  space->digits.count = kept;
  ExprList all = store_expressions(inliner->planner->arena, &space->stores);
  Map listed = {.arena = inliner->planner->arena};
  EACH(e, all) {
    if ((*e)->op != OP_LOAD || map_get(&listed, (*e)->node)) continue;
    map_put(&listed, (*e)->node, *e);
    PUSH(inliner->planner->arena, &space->loaded, buffer_of_load(*e));
  }
}

// False when it has to start over.
static bool attempt(Space *space) {
  Planner *planner = space->planner;
  Map empty = {.arena = planner->arena};
  *space = (Space){.planner = planner,
                   .digits = space->digits,
                   .next_bit = space->next_bit,
                   .variables_made = space->variables_made,
                   .members = space->members,
                   .reduced_tensors = empty,
                   .reduced_axes = empty,
                   .layers = empty};
  renew_facts(space);
  Inliner inliner = {space, planner, empty, empty, empty, empty, empty, 0, 0, 0, false, {0}, {0}};
  inliner.active = step_digits(&space->digits);
  EACH(digit, space->digits)(*digit)->is_picked = false;
  EACH(member, space->members) inliner.active |= member_digits(space, member, 0, member->sink->rank);
  EACH(member, space->members) add_stores(&inliner, member);
  // What planning makes reads the graph's tensors, and is reached from them or from the sinks.
  for (int i = planner->tensors.count - 1; i >= 0 && !has_ended(&inliner); i--)
    inline_tensor(&inliner, planner->tensors.items[i]);
  EACH(store, space->stores) {
    if (has_ended(&inliner)) break;
    store->value = resolve(&inliner, store->value);
    store->offset = resolve(&inliner, store->offset);
    store->condition = resolve(&inliner, store->condition);
  }
  EACH(member, space->members) {
    if (member->key && !has_ended(&inliner)) member->key = resolve(&inliner, member->key);
  }
  carry_states(&inliner);
  if (!has_ended(&inliner)) check_steps(space);
  if (!has_ended(&inliner)) finish(&inliner);
  return !inliner.starts_over;
}

bool inline_tensors(Space *space) {
  while (!attempt(space)) continue;
  return !space->obstacle;
}
