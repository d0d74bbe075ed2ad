#include "passes/schedule/fuse/in_place.h"

#include "passes/schedule/fuse/repeats.h"
#include "passes/schedule/fuse/updates.h"

enum { MOST_OWNED = 16 };

// Appends `e` at each value of the owned digits from `first` on.
static void at_owned_values(Space *space, Expr *e, int first, ExprList *values) {
  for (int i = first; i < space->digits.count; i++) {
    const Digit *digit = space->digits.items[i];
    if (!digit->is_owned || !(digits_in(space, e) & digit->bit)) continue;
    for (int64_t value = 0; value < digit->extent->integer; value++)
      at_owned_values(space, with_value(space->facts, e, digit->variable, number(space->planner, value)), i + 1,
                      values);
    return;
  }
  expr_list_add_once(values, e);
}

// Whether any thread that writes at `read` along this dimension agrees with this one on the digits in `written`.
static bool stays_in_thread(Space *space, Expr *read, Expr *written) {
  if (read == written) return true;
  ExprList reads = {0}, writes = {0};
  at_owned_values(space, read, 0, &reads);
  at_owned_values(space, written, 0, &writes);
  bool is_subset = true;
  EACH(index, reads) is_subset &= expr_list_find(&writes, *index) >= 0;
  if (is_subset) return true;
  VarSet set = digits_in(space, written);
  if (!can_own(space, set, MOST_OWNED)) return false;
  own(space, set);
  return true;
}

// Has one block take a whole short row, if the space's reductions and butterflies allow.
static bool fence(Space *space, VarSet row) {
  if (space->recurrence) return false;
  EACH(digit, space->digits) {
    if ((*digit)->may_be_empty || ((*digit)->is_picked && !((*digit)->bit & row))) return false;
  }
  EACH(reduction, space->reductions) {
    if ((*reduction)->kind != REDUCE_BLOCKING || ((*reduction)->over ^ row) & ~owned_digits(&space->digits))
      return false;
  }
  if (space->fenced) return space->fenced == row;
  if (!ask(space->planner, expr_with_int(OP_LE, volume(space->planner, &space->digits, row), LONGEST_FENCED_ROW)))
    return false;
  space->fenced = row;
  return true;
}

static bool follows_reduction(Expr *e, VarSet over) {
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    if ((*part)->op != OP_REDUCE) continue;
    if (!over || (reduction_of(*part)->kind == REDUCE_BLOCKING && reduction_of(*part)->over == over)) return true;
  }
  return false;
}

// Whether the index picks one element for a whole row, as a label does. Every thread then has it before the row is
// reduced, and stores only after that.
static bool is_read_first(Space *space, Expr *index, Expr *written, const Buffer *buffer) {
  VarSet row = reduced_digits(&space->reductions, REDUCE_BLOCKING);
  if (!row || space->recurrence || digits_in(space, index) & row || digits_in(space, written) & ~row) return false;
  EACH(store, space->stores) {
    if (store->buffer == buffer && !follows_reduction(store->value, row)) return false;
  }
  ExprList all = store_expressions(space->planner->arena, &space->stores);
  EACH(e, all) {
    if ((*e)->op == OP_LOAD && buffer_of_load(*e) == buffer->overwrites && follows_reduction(*e, 0)) return false;
  }
  return true;
}

// Whether threads past the end of the sink work for another, and have targets there that others really write.
static bool has_false_writers(Space *space, const Member *member) {
  const Sink *sink = member->sink;
  bool may_repeat = sink->pieces > 1;
  for (int d = 0; d < sink->buffer->rank; d++) may_repeat |= reads_a_tensor(sink->target[d]);
  for (int axis = 0; may_repeat && space->members.count > 1 && axis < sink->rank; axis++) {
    Expr *index = member->axes[axis];
    if (!prove(space->facts,
               expr_and(expr_at_most(number(space->planner, 0), index), expr_less(index, sink->domain[axis]))))
      return true;
  }
  return false;
}

// Whether another store walks digits that the member's store lacks, and may load the element again as it does. A read
// that is the same all along the reductions is loaded once, before them.
static bool is_read_in_a_later_pass(Space *space, Expr *read, const Member *member) {
  VarSet shared = ~owned_digits(&space->digits), reduced = reduced_digits(&space->reductions, REDUCE_BLOCKING) & shared;
  VarSet walked = digits_in(space, read) | (digits_in(space, read) & reduced ? reduced : 0);
  VarSet row = walked & shared & ~member_digits(space, member, 0, member->sink->rank);
  EACH(store, space->stores) {
    if (store->digits & row) return true;
  }
  return false;
}

static bool is_private(Space *space, Expr *read, const Member *member) {
  if (has_false_writers(space, member) || is_read_in_a_later_pass(space, read, member)) return false;
  // Along a digit that the store lacks, other threads read the same element. They have done so once a reduction along
  // it is complete.
  VarSet spanned =
      member_digits(space, member, 0, member->sink->rank) | reduced_digits(&space->reductions, REDUCE_BLOCKING);
  // What is stored once for all steps is stored after them.
  spanned |= step_digits(&space->digits);
  EACH(digit, space->digits) {
    if (!((*digit)->bit & spanned) && !(*digit)->is_inner && !(*digit)->is_owned) return false;
  }
  for (int d = 0; d < read->count; d++) {
    if (stays_in_thread(space, read->args[d], member->target[d])) continue;
    if (is_read_first(space, read->args[d], member->target[d], member->sink->buffer)) continue;
    if (d + 1 < read->count || !fence(space, digits_in(space, member->target[d]))) return false;
  }
  return true;
}

bool is_overwritten_read(const Expr *read, const Sink *sink) {
  return read->tensor->kind == TENSOR_INPUT && read->tensor->param == sink->buffer->param;
}

bool keeps_in_place_reads_private(Space *space) {
  VEC(const Member *) overwriters = {0};
  EACH(member, space->members) {
    const Buffer *buffer = member->sink->buffer;
    if (!buffer || !buffer->overwrites) continue;
    EACH(each, space->reads) {
      Expr *read = *each;
      if (!is_overwritten_read(read, member->sink) || misses(space->planner, space->facts, member->sink, read->args))
        continue;
      if (!is_private(space, read, member)) return false;
      if (!overwriters.count || overwriters.items[overwriters.count - 1] != member)
        PUSH(space->planner->arena, &overwriters, member);
    }
  }
  EACH(member, overwriters) {
    if (!is_safe_from_repeats(space, *member)) return false;
  }
  return true;
}
