#include "passes/schedule/in_place.h"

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

static bool is_disjoint(Space *space, const Expr *read, const Member *member) {
  Space twin = {.planner = space->planner, .next_bit = 0};
  Map others = {.arena = space->planner->arena};
  EACH(digit, space->digits) {
    Digit *other = add_digit(&twin, (*digit)->extent, false);
    other->may_be_empty = (*digit)->may_be_empty;
    map_put(&others, (*digit)->variable, other->variable);
  }
  Facts *facts = facts_with_digits(space->facts, &twin.digits);
  for (int d = 0; d < read->count; d++)
    if (prove(facts, expr_binary(OP_NE, read->args[d], expr_substitute(member->target[d], &others)))) return true;
  return false;
}

// Has one block take a whole short row, if the space's reductions and butterflies allow.
static bool fence(Space *space, VarSet row) {
  VarSet owned = 0;
  EACH(digit, space->digits) {
    if ((*digit)->may_be_empty || ((*digit)->is_picked && !((*digit)->bit & row))) return false;
    owned |= (*digit)->is_owned ? (*digit)->bit : 0;
  }
  EACH(reduction, space->reductions) {
    if ((*reduction)->kind != REDUCE_BLOCKING || ((*reduction)->over ^ row) & ~owned) return false;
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
  if (!row || digits_in(space, index) & row || digits_in(space, written) & ~row) return false;
  EACH(store, space->stores) {
    if (store->buffer == buffer && !follows_reduction(store->value, row)) return false;
  }
  ExprList all = store_expressions(space->planner->arena, &space->stores);
  EACH(e, all) {
    if ((*e)->op == OP_LOAD && buffer_of_load(*e) == buffer->overwrites && follows_reduction(*e, 0)) return false;
  }
  return true;
}

static bool is_private(Space *space, const Expr *read, const Member *member) {
  // Along a digit that the store lacks, other threads read the same element. They have done so once a reduction along
  // it is complete.
  VarSet spanned =
      member_digits(space, member, 0, member->sink->rank) | reduced_digits(&space->reductions, REDUCE_BLOCKING);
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

bool keeps_in_place_reads_private(Space *space) {
  EACH(member, space->members) {
    const Buffer *buffer = member->sink->buffer;
    if (!buffer || !buffer->overwrites) continue;
    EACH(each, space->reads) {
      const Expr *read = *each;
      if (read->tensor->kind != TENSOR_INPUT || read->tensor->param != buffer->param) continue;
      if (!is_private(space, read, member) && !is_disjoint(space, read, member)) return false;
    }
  }
  return true;
}
