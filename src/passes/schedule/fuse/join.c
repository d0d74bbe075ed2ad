#include "passes/schedule/fuse/join.h"

#include "passes/schedule/fuse/in_place.h"

enum { MOST_TRIES = 4, MOST_OWNED = 8 };

// Solves `own == wanted` for the guest's digits in `own`. It is only a guess: `covers_exactly` has the last word.
static void solve(const Space *guest, Expr *own, Expr *wanted, Map *solution) {
  Planner *planner = guest->planner;
  wanted = expr_sub(wanted, host_terms(own));
  VarSet set = digits_in(guest, own);
  bool is_first = true;
  EACH(each, guest->digits) {
    const Digit *digit = *each;
    if (!(digit->bit & set)) continue;
    Expr *stride = coefficient_of(guest->facts, &planner->digit_use, own, digit->variable);
    if (!stride) return;
    Expr *value = expr_div(wanted, stride);
    if (!digit->is_inner && !map_get(solution, digit->variable))
      map_put(solution, digit->variable, is_first ? value : expr_mod(value, digit->extent));
    is_first = false;
  }
}

// Results that one thread holds, such as the values and the positions of a top-k, share a digit where they can.
static void pair_owned_digits(const Space *host, VarSet taken, const Space *guest, Map *solution) {
  EACH(own, guest->digits) {
    EACH(other, host->digits) {
      if (!(*own)->is_owned || (*own)->is_inner || map_get(solution, (*own)->variable)) break;
      if (!(*other)->is_owned || (*other)->is_inner || (*other)->bit & taken || (*other)->extent != (*own)->extent)
        continue;
      map_put(solution, (*own)->variable, (*other)->variable);
      taken |= (*other)->bit;
    }
  }
}

// A host that packs several elements into each of its own gives the guest only one of them. This gives it all, as a new
// digit, and gives that digit's bit.
static VarSet fill_gaps(Space *host, const Digit *own, Map *solution) {
  Expr *value = map_get(solution, own->variable);
  if (!value || host->next_bit >= MAX_DIGITS) return 0;
  value = simplify_expr(host->facts, value);
  int64_t place = constant_term(value);
  Expr *first = simplify_expr(host->facts, expr_with_int(OP_SUB, value, place));
  int64_t pack = first->on_host ? 1 : facts_divisor(host->facts, first);
  if (pack < 2 || pack > MOST_OWNED || place < 0 || place >= pack) return 0;
  const Digit *extra = add_digit(host, number(host->planner, pack), false);
  map_put(solution, own->variable, expr_add(first, extra->variable));
  return extra->bit;
}

// The host with the guest added so that the two reads coincide, not inlined yet; or NULL.
static Space *aligned_at(const Space *host, Expr *host_read, const Space *guest, const Expr *guest_read) {
  Map solution = {.arena = host->planner->arena};
  // A thread holds all that it carries, so it can store that too.
  VarSet hidden = inner_digits(host) & (host->recurrence ? step_digits(&host->digits) : ~0ULL);
  int most_owned = host->recurrence ? 2 * MOST_OWNED : MOST_OWNED;
  for (int d = 0; d < guest_read->count; d++)
    if (!(digits_in(host, host_read->args[d]) & hidden))
      solve(guest, guest_read->args[d], host_read->args[d], &solution);
  if (solution.count) pair_owned_digits(host, digits_in(host, host_read), guest, &solution);
  VarSet unsolved = 0;
  EACH(digit, guest->digits) {
    if (!(*digit)->is_inner && !map_get(&solution, (*digit)->variable)) unsolved |= (*digit)->bit;
  }
  if (unsolved &&
      (!solution.count || host->next_bit + MOST_OWNED > MAX_DIGITS || !can_own(guest, unsolved, most_owned)))
    return NULL;
  Space *space = copy_space(host);
  VarSet added = 0;
  EACH(digit, guest->digits) {
    if (!((*digit)->bit & unsolved)) continue;
    Digit *extra = add_digit(space, (*digit)->extent, false);
    added |= extra->bit;
    map_put(&solution, (*digit)->variable, extra->variable);
  }
  EACH(digit, guest->digits) added |= fill_gaps(space, *digit, &solution);
  if (added && !can_own(space, added, 2 * MOST_OWNED)) return NULL;
  own(space, added);
  Member member = guest->members.items[0];
  for (int axis = 0; axis < member.sink->rank; axis++)
    member.axes[axis] = expr_substitute(member.axes[axis], &solution);
  PUSH(host->planner->arena, &space->members, member);
  EACH(digit, space->digits)
  (*digit)->is_inner &= !(member_digits(space, &member, 0, member.sink->rank) & (*digit)->bit);
  return space;
}

// Splits digits until the newcomer's axes are plain, before anything is inlined at them.
static bool fits(Space *space) {
  const Member *member = &space->members.items[space->members.count - 1];
  for (bool was_split = true; was_split;) {
    Map seen = {.arena = space->planner->arena};
    space->facts = facts_with_digits(space->planner->variant.facts, &space->digits);
    was_split = false;
    for (int axis = 0; axis < member->sink->rank && !was_split; axis++)
      was_split = refine(space, simplify_expr(space->facts, member->axes[axis]), &seen);
  }
  return covers_exactly(space, member);
}

Tensor *blocks_column_sums(Space *space) {
  Planner *planner = space->planner;
  VarSet kept = 0, blocking = reduced_digits(&space->reductions, REDUCE_BLOCKING);
  int sums = 0;
  EACH(store, space->stores) {
    kept |= is_partial(store) ? store->digits : 0;
    sums += is_partial(store);
  }
  int widest = planner->mode != MODE_VECTOR ? WIDEST_COLUMN_SUMS / 4 : WIDEST_COLUMN_SUMS / (sums > 1 ? 2 : 1);
  EACH(reduction, space->reductions) {
    if ((*reduction)->kind != REDUCE_BLOCKING || !((*reduction)->over & kept)) continue;
    bool fits = ask(planner, expr_with_int(OP_LE, volume(planner, &space->digits, blocking), widest));
    return fits ? NULL : map_get(&space->reduced_tensors, *reduction);
  }
  return NULL;
}

static bool has_schedule(Space *space) {
  VarSet partial = reduced_digits(&space->reductions, REDUCE_PARTIAL);
  EACH(reduction, space->reductions) {
    ReductionKind kind = (*reduction)->kind;
    if (kind == REDUCE_CHAIN || (kind == REDUCE_PARTIAL && (*reduction)->over != partial)) return false;
  }
  return !blocks_column_sums(space) && !interdependent_reduction(space, false);
}

static bool is_sound(Space *space) {
  if (!fits(space) || !inline_tensors(space)) return false;
  EACH(member, space->members) {
    if (!covers_exactly(space, member)) return false;
  }
  return keeps_in_place_reads_private(space) && has_schedule(space);
}

// Stencils that take different neighbours have no read in common, but still want the same cache lines. Or NULL.
static Space *side_by_side(const Space *host, Sink *sink) {
  Planner *planner = host->planner;
  Member member = host->members.items[0];
  if (host->reductions.count || sink->space->reductions.count || member.sink->rank != sink->rank) return NULL;
  for (int axis = 0; axis < sink->rank; axis++)
    if (on_sizes(planner, member.sink->domain[axis]) != on_sizes(planner, sink->domain[axis])) return NULL;
  Space *space = copy_space(host);
  member.sink = sink;
  PUSH(planner->arena, &space->members, member);
  return is_sound(space) ? space : NULL;
}

// Whether both read an input in the order of their own axes.
static bool are_neighbours(const Space *host, const Expr *host_read, const Space *guest, const Expr *guest_read) {
  if (host_read->tensor->kind != TENSOR_INPUT || host_read->count != host->members.items[0].sink->rank ||
      guest_read->count != guest->members.items[0].sink->rank)
    return false;
  for (int d = 0; d < host_read->count; d++) {
    if (digits_in(host, host_read->args[d]) != digits_in(host, host->members.items[0].axes[d]) ||
        digits_in(guest, guest_read->args[d]) != digits_in(guest, guest->members.items[0].axes[d]))
      return false;
  }
  return true;
}

// Of a stencil's reads, only the centre covers what another sink does.
static bool is_shifted(const Expr *read) {
  for (int d = 0; d < read->count; d++)
    if (!read->args[d]->on_host && constant_term(read->args[d])) return true;
  return false;
}

Space *joined_space(const Space *space, Sink *sink) {
  const Space *guest = sink->space;
  Map host_reads = {.arena = space->planner->arena};
  EACH(read, space->reads) {
    const Expr *known = map_get(&host_reads, (*read)->tensor);
    if (!known || (is_shifted(known) && !is_shifted(*read))) map_put(&host_reads, (*read)->tensor, *read);
  }
  ExprList tried = {0};
  EACH(read, guest->reads) {
    Expr *host_read = map_get(&host_reads, (*read)->tensor);
    if (!host_read) continue;
    Expr *signature = number(space->planner, 0);
    for (int d = 0; d < host_read->count; d++)
      signature = expr_sub(expr_add(signature, host_read->args[d]), (*read)->args[d]);
    if (expr_list_find(&tried, signature) >= 0) continue;
    Space *candidate = aligned_at(space, host_read, guest, *read);
    if (!candidate) continue;
    if (is_sound(candidate)) return candidate;
    PUSH(space->planner->arena, &tried, signature);
    if (tried.count == MOST_TRIES) break;
  }
  EACH(read, guest->reads) {
    const Expr *host_read = map_get(&host_reads, (*read)->tensor);
    if (host_read && are_neighbours(space, host_read, guest, *read)) return side_by_side(space, sink);
  }
  return NULL;
}
