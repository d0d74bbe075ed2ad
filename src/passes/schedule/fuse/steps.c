// A read of a recurrence becomes an OP_STATE, and the recurrence's `next` at the same index is inlined in its turn.
// That may read other elements of the state, which are carried too, until no new one is met:
//
//   Next[t, i] = H[t, i] + sum over j of H[t, j]        H[t, d0] is carried, and the sum runs over d0: one state
//   Next[t, i] = H[t, N - 1 - i]                        H[t, d0] and H[t, N - 1 - d0]: each thread carries both
//   Next[t, i] = H[t, i - 1]                            there is no end to them, so the launcher repeats the step
#include "passes/schedule/fuse/steps.h"

#include <string.h>

#include "ir/evaluate.h"
#include "passes/schedule/fuse/tasks.h"

enum { MOST_STATES = 96, SHORT_ROW = 128 };

static Expr *steps_of(Planner *planner, const Tensor *recurrence) {
  return on_sizes(planner, expr_with_int(OP_SUB, recurrence->extents[0], 1));
}

// The digits of the set as one number.
static Expr *position_in(const Space *space, VarSet set) {
  Expr *position = number(space->planner, 0);
  EACH(digit, space->digits) {
    if ((*digit)->bit & set) position = expr_add(expr_mul(position, (*digit)->extent), (*digit)->variable);
  }
  return simplify_expr(space->facts, position);
}

// At which value of the digits in it `step` is 0; NULL unless it goes up by one with each, from no later than 0.
static Expr *first_step_of(const Space *space, Expr *step) {
  Expr *first = simplify_expr(space->facts, expr_sub(position_in(space, digits_in(space, step)), step));
  return first->on_host && is_known(space->planner, expr_at_most(number(space->planner, 0), first)) ? first : NULL;
}

static bool mirror_falling_digits(Space *space, Expr *step) {
  bool has_mirrored = false;
  EACH(each, space->digits) {
    Digit *digit = *each;
    Expr *slope = coefficient_of(space->facts, &space->planner->digit_use, step, digit->variable);
    bool is_free = !digit->is_inner && !digit->is_atomic && !digit->is_mirrored;
    if (!is_free || !slope || !slope->on_host || !is_known(space->planner, expr_with_int(OP_LT, slope, 0))) continue;
    replace_digit(space, digit, expr_with_int(OP_SUB, expr_sub(digit->extent, digit->variable), 1));
    digit->is_mirrored = has_mirrored = true;
  }
  return has_mirrored;
}

// Starts a digit early, where that makes `step`, the remainder of it plus a constant, a digit of its own.
static bool align_stretches(Space *space, Expr *step) {
  if (step->op != OP_MOD || !expr_is_const(step->args[1])) return false;
  int64_t length = step->args[1]->integer, early = floor_modulo(constant_term(step->args[0]), length);
  EACH(each, space->digits) {
    Digit *digit = *each;
    bool is_free = digit->is_leading && !digit->is_inner && !digit->is_atomic && !digit->is_owned && !digit->is_padded;
    Expr *rest = simplify_expr(space->facts, expr_sub(step->args[0], digit->variable));
    if (!is_free || !early || !expr_is_const(rest)) continue;
    replace_digit(space, digit, expr_with_int(OP_SUB, digit->variable, early));
    digit->is_padded = true;
    digit->extent = on_sizes(space->planner, expr_with_int(OP_ADD, digit->extent, early));
    return true;
  }
  return false;
}

// Makes the digits of `step` the space's step digits. False where it has others, or these cannot be.
static bool claim_digits(Inliner *inliner, Expr *step) {
  Space *space = inliner->space;
  VarSet set = digits_in(space, step), claimed = step_digits(&space->digits);
  if (set == claimed) return true;
  if (claimed & ~inner_digits(space) || set & inner_digits(space)) return false;
  EACH(digit, space->digits) {
    if ((*digit)->bit & set && (*digit)->is_atomic) return false;
  }
  EACH(digit, space->digits) {
    if (!((*digit)->bit & (set | claimed))) continue;
    (*digit)->is_step = (*digit)->is_atomic = (*digit)->bit & set;
    (*digit)->is_owned = false;
  }
  return inliner->starts_over = true;
}

static Buffer *registers_for(Inliner *inliner, const Tensor *recurrence, Expr *first_step) {
  Planner *planner = inliner->planner;
  EACH(known, inliner->registers) {
    if (known->recurrence == recurrence && known->first_step == first_step) return known->buffer;
  }
  Buffer *buffer = NEW(planner->arena, Buffer);
  *buffer = (Buffer){.node = {pool_next_id(planner->pool), recurrence->node.name ? recurrence->node.name : "state"},
                     .storage = recurrence->type,
                     .rank = recurrence->rank - 1,
                     .elements = number(planner, 1)};
  for (int d = buffer->rank - 1; d >= 0; d--) {
    buffer->shape[d] = recurrence->extents[d + 1];
    buffer->strides[d] = buffer->elements;
    buffer->elements = on_sizes(planner, expr_mul(buffer->elements, buffer->shape[d]));
  }
  PUSH(planner->arena, &inliner->registers, (struct Registers){recurrence, first_step, buffer});
  return buffer;
}

// The element that `read` names: in the step at hand, or after the last.
static Expr *carried(Inliner *inliner, Expr *read, Expr *first_step, bool is_after) {
  Space *space = inliner->space;
  Buffer *buffer = registers_for(inliner, read->tensor, first_step);
  Expr *position = position_in(space, step_digits(&space->digits)), *indices[MAX_AXES];
  memcpy(indices, read->args, sizeof(Expr *) * (size_t)read->count);
  indices[0] = simplify_expr(space->facts, expr_sub(position, first_step));
  expr_list_add_once(&inliner->states, expr_read(read->pool, read->tensor, 0, indices));
  if (inliner->states.count > MOST_STATES)
    return obstruct(inliner, read->tensor, "needs too much of its state in each thread");
  space->recurrence = read->tensor;
  Expr *operands[] = {buffer_offset(space->facts, buffer, indices + 1),
                      is_within(space->facts, buffer->rank, indices + 1, buffer->shape), position};
  return expr_intern(
      read->pool,
      (Expr){.op = OP_STATE, .type = read->type, .node = &buffer->node, .count = 3 - is_after, .args = operands});
}

static Expr *inline_last_state(Inliner *inliner, Expr *read) {
  Space *space = inliner->space;
  Planner *planner = inliner->planner;
  Expr *steps = steps_of(planner, read->tensor);
  VarSet set = step_digits(&space->digits);
  if (!set && space->next_bit < MAX_DIGITS) {
    Digit *digit = add_digit(space, steps, true);
    inliner->starts_over = digit->is_step = digit->is_atomic = true;
    return NULL;
  }
  // With the same start as a read in the steps, it is the same registers.
  Expr *first = number(planner, 0);
  const ExprList *reads = map_get(&inliner->wanted, read->tensor);
  for (int i = 0; reads && i < reads->count; i++) {
    Expr *step = reads->items[i]->args[0], *own = digits_in(space, step) == set ? first_step_of(space, step) : NULL;
    if (own && is_known(planner, expr_at_most(expr_add(own, steps), volume(planner, &space->digits, set)))) first = own;
  }
  if (set && is_known(planner, expr_at_most(steps, volume(planner, &space->digits, set))))
    return carried(inliner, read, first, true);
  return obstruct(inliner, read->tensor, "takes more steps than the loop beside it");
}

Expr *inline_state(Inliner *inliner, Expr *read) {
  Space *space = inliner->space;
  Planner *planner = inliner->planner;
  Tensor *recurrence = read->tensor;
  Expr *step = read->args[0], *zero = number(planner, 0), *steps = steps_of(planner, recurrence);
  if (prove(space->facts, expr_or(expr_at_most(step, zero), expr_at_most(steps, zero))))
    return at_axes(space, recurrence->body, recurrence->rank, read->args);
  if (is_known(planner, expr_with_int(OP_LE, steps, 1))) {
    Expr *indices[MAX_AXES];
    memcpy(indices, read->args, sizeof(Expr *) * (size_t)read->count);
    indices[0] = zero;
    return expr_select(expr_at_most(step, zero), at_axes(space, recurrence->body, recurrence->rank, indices),
                       expr_read(read->pool, recurrence->next, 0, indices));
  }
  VarSet others = 0;
  for (int d = 1; d < read->count; d++) others |= digits_in(space, read->args[d]);
  if (step->on_host && is_known(planner, expr_equal(step, steps)) && !(others & step_digits(&space->digits)))
    return inline_last_state(inliner, read);
  if (mirror_falling_digits(space, step->op == OP_MOD ? step->args[0] : step) || align_stretches(space, step)) {
    inliner->starts_over = true;
    return NULL;
  }
  Expr *first = step->on_host || others & digits_in(space, step) ? NULL : first_step_of(space, step);
  if (!first || !claim_digits(inliner, step))
    return obstruct(inliner, recurrence, "is not used in the order of its steps");
  return inliner->starts_over ? NULL : carried(inliner, read, first, false);
}

Store step_of_state(Inliner *inliner, Expr *read) {
  Space *space = inliner->space;
  const Tensor *recurrence = read->tensor;
  Expr *steps = steps_of(inliner->planner, recurrence), *position = position_in(space, step_digits(&space->digits));
  Expr *state = carried(inliner, read, simplify_expr(space->facts, expr_sub(position, read->args[0])), false);
  return (Store){.buffer = state ? buffer_of_load(state) : NULL,
                 .offset = number(inliner->planner, 0),
                 .condition = is_within(space->facts, 1, read->args, &steps),
                 .value = expr_read(read->pool, recurrence->next, 0, read->args),
                 .state = state,
                 .initial = at_axes(space, recurrence->body, recurrence->rank, read->args)};
}

bool computes_cycle_of(const Space *space, const Tensor *tensor) {
  EACH(member, space->members) {
    if (tensor->cycle && member->sink->defines && member->sink->defines->cycle == tensor->cycle) return true;
  }
  return false;
}

// Whether `e` holds a state: any, or only one after its last step.
static bool holds_a_state(Expr *e, bool only_last) {
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    if ((*part)->op == OP_STATE && (!only_last || is_after_steps(*part))) return true;
  }
  return false;
}

static bool fits_in_one_pass(const Space *space, VarSet steps) {
  EACH(member, space->members) {
    if (member->sink->partial || member->sink->repeats) return false;
  }
  EACH(digit, space->digits) {
    if ((*digit)->is_step && (*digit)->is_picked) return false;
  }
  EACH(store, space->stores) {
    if (holds_a_state(store->offset, false) || holds_a_state(store->condition, false)) return false;
    if (store->digits & steps && holds_a_state(store->value, true)) return false;
    if (!(store->digits & steps) && digits_in(space, store->value) & steps) return false;
    if (store->state && (holds_a_state(store->initial, false) || holds_a_state(store->state->args[0], false)))
      return false;
  }
  return true;
}

// Threads that share a long row take their steps together, and so are few. Only a step that feeds the reduction back
// has to, and one whose states would be far more to store than all its inputs.
static bool is_better_apart(const Space *space, Expr *reduce) {
  Planner *planner = space->planner;
  const Tensor *tensor = map_get(&space->reduced_tensors, reduction_of(reduce));
  VarSet over = reduction_of(reduce)->over & ~owned_digits(&space->digits), carried = 0;
  EACH(store, space->stores) carried |= store->state ? store->digits : 0;
  if (tensor->cycle || !(over & carried)) return false;
  if (is_known(planner, expr_with_int(OP_LE, volume(planner, &space->digits, over), SHORT_ROW))) return false;
  if (!holds_a_state(reduce, false) || !(digits_in(space, reduce) & step_digits(&space->digits))) return true;
  return estimated_elements(planner, space->recurrence) <= 2 * largest_input_elements(planner);
}

void check_steps(Space *space) {
  VarSet steps = step_digits(&space->digits);
  if (!space->recurrence) return;
  ExprList all = store_expressions(space->planner->arena, &space->stores);
  EACH(e, all) {
    const Reduction *reduction = (*e)->op == OP_REDUCE ? reduction_of(*e) : NULL;
    if (!reduction || (reduction->kind == REDUCE_BLOCKING && !(reduction->over & steps) && !is_better_apart(space, *e)))
      continue;
    Tensor *tensor = map_get(&space->reduced_tensors, reduction);
    space->obstacle = holds_a_state(*e, false) || is_stored(space->planner, tensor) ? space->recurrence : tensor;
    space->why = "cannot share a pass over the steps with a scan or a long reduction";
    return;
  }
  if (fits_in_one_pass(space, steps)) return;
  space->obstacle = space->recurrence;
  space->why = "is needed in another pass over its steps";
}

Tensor *cut_for_cycle(const Space *space) {
  // What the loop leaves is smaller than all the states that it goes through.
  EACH(read, space->reads) {
    if ((*read)->tensor->leaves_loop && !is_stored(space->planner, (*read)->tensor)) return (*read)->tensor;
  }
  return computes_cycle_of(space, space->obstacle) || is_stored(space->planner, space->obstacle) ? NULL
                                                                                                 : space->obstacle;
}
