// Gives each inlined reduction its digits. Where those are the digits along which its result is broadcast, it reads
// the same elements as its consumers, and a thread keeps them. Matching is never needed for a right result.
#include <string.h>

#include "passes/schedule/fuse/inliner.h"

_Static_assert((int)MOST_ONLINE_FIELDS <= (int)MAX_FIELDS, "a split stores each field");

enum {
  MOST_REPEATS = 16,
  MOST_RESULTS = 64,
  MOST_CHANNELS = 4,
  LARGEST_PACK = 8,
  CACHED_ELEMENTS = 65536,
  DEEPEST_NESTED = 4
};

static Expr *linear_index(Planner *planner, int count, Expr *const *indices, Expr *const *extents) {
  Expr *index = number(planner, 0);
  for (int i = 0; i < count; i++) index = expr_add(expr_mul(index, extents[i]), indices[i]);
  return index;
}

static Reduction *reduction_node(Space *space, Tensor *tensor, ReductionKind kind, Expr *const *axes, VarSet over) {
  Planner *planner = space->planner;
  EACH(known, space->reductions) {
    if (map_get(&space->reduced_tensors, *known) == tensor && (*known)->over == over && (*known)->kind == kind)
      return *known;
  }
  Reduction *reduction = NEW(planner->arena, Reduction);
  *reduction = (Reduction){.node = {pool_next_id(planner->pool), tensor->node.name},
                           .kind = kind,
                           .combiner = tensor->combiner,
                           .type = tensor->type,
                           .merges = map_get(&planner->mergers, tensor) != NULL,
                           .is_over_parts = map_get(&planner->over_parts, tensor) != NULL,
                           .over = over};
  if (!reduction->node.name)
    reduction->node.name = kind == REDUCE_SCAN ? "running" : combiner_name(reduction->combiner);
  PUSH(planner->arena, &space->reductions, reduction);
  map_put(&space->reduced_tensors, reduction, tensor);
  map_put(&space->reduced_axes, reduction,
          arena_copy(planner->arena, axes, sizeof(Expr *) * (size_t)(tensor->rank + tensor->inner_rank)));
  return reduction;
}

Expr *reduction_at(Space *space, Tensor *tensor, ReductionKind kind, Expr *const *axes, VarSet over, int field) {
  Planner *planner = space->planner;
  Reduction *reduction = reduction_node(space, tensor, kind, axes, over);
  int rank = tensor->rank + tensor->inner_rank, count = 0;
  Expr *operands[1 + MAX_FIELDS], *counts = tensor->counts_if ? tensor->counts_if : expr_bool(planner->pool, true);
  for (int axis = tensor->rank; axis < rank; axis++) {
    // Digits that overshoot leave an axis at its start, if they walk it backwards.
    Expr *index = expr_axis(planner->pool, axis);
    counts =
        expr_and(counts, expr_and(expr_at_most(number(planner, 0), index), expr_less(index, tensor->extents[axis])));
  }
  if (tensor->factor) counts = expr_at_most(number(planner, 0), expr_axis(planner->pool, tensor->scan_axis));
  operands[count++] = at_axes(space, counts, rank, axes);
  bool is_tuple = tensor->body->op == OP_TUPLE;
  operands[count++] = at_axes(space, is_tuple ? tensor->body->args[0] : tensor->body, rank, axes);
  for (int i = 1; is_tuple && i < tensor->body->count; i++)
    operands[count++] = at_axes(space, tensor->body->args[i], rank, axes);
  Expr **links = map_get(&planner->links, tensor);
  if (links) {
    operands[count++] = at_axes(space, links[0], rank, axes);
    operands[count++] = at_axes(space, links[1], rank, axes);
  } else if (tensor->factor) {
    operands[count++] = at_axes(space, tensor->factor, rank, axes);
  } else if (reduction->merges) {
    for (; count <= state_fields(tensor->combiner); count++)
      operands[count] = expr_read(planner->pool, operands[1]->tensor, count - 1, operands[1]->args);
  } else if (tensor_field_type(tensor, 1) == TYPE_I64 && state_fields(reduction->combiner) == 2) {
    Expr *position = linear_index(planner, tensor->inner_rank, axes + tensor->rank, tensor->extents + tensor->rank);
    operands[count++] = simplify_expr(space->facts, position);
  }
  reduction->elements = number(planner, 1);
  for (int axis = tensor->rank; axis < rank; axis++)
    reduction->elements = on_sizes(planner, expr_mul(reduction->elements, tensor->extents[axis]));
  reduction->arity = count;
  return expr_intern(planner->pool, (Expr){.op = OP_REDUCE,
                                           .type = tensor_field_type(tensor, field),
                                           .node = &reduction->node,
                                           .field = field,
                                           .count = count,
                                           .args = operands});
}

static Expr *from_the_end(const Digit *digit) {
  return expr_with_int(OP_SUB, expr_sub(digit->extent, digit->variable), 1);
}

// Finds neighbouring digits of `free` with this many values in all, and takes them. Gives their number, or NULL.
static Expr *take_digits(Space *space, VarSet *free, Expr *extent) {
  Planner *planner = space->planner;
  if (expr_is(extent, 1)) return number(planner, 0);
  for (int first = 0; first < space->digits.count; first++) {
    Expr *product = number(planner, 1), *index = number(planner, 0);
    VarSet taken = 0;
    for (int i = first; i < space->digits.count && space->digits.items[first]->bit & *free; i++) {
      const Digit *digit = space->digits.items[i];
      if (!(digit->bit & *free)) continue;
      product = on_sizes(planner, expr_mul(product, digit->extent));
      index = expr_add(expr_mul(index, digit->extent), digit->is_mirrored ? from_the_end(digit) : digit->variable);
      taken |= digit->bit;
      if (product != extent) continue;
      *free &= ~taken;
      return index;
    }
  }
  return NULL;
}

// Fills in the inner axes from the digits in `offered`, and gives in `over` those that it took.
static bool match(Space *space, const Tensor *tensor, VarSet offered, Expr **axes, VarSet *over) {
  Planner *planner = space->planner;
  int end = tensor->rank + tensor->inner_rank, axis = tensor->rank;
  VarSet free = offered;
  while (axis < end && (axes[axis] = take_digits(space, &free, on_sizes(planner, tensor->extents[axis])))) axis++;
  if (axis < end) {
    Expr *total = number(planner, 1);
    for (axis = tensor->rank; axis < end; axis++) total = expr_mul(total, tensor->extents[axis]);
    free = offered;
    Expr *index = take_digits(space, &free, on_sizes(planner, total));
    if (!index) return false;
    for (axis = end - 1; axis >= tensor->rank; axis--) {
      axes[axis] = axis == tensor->rank ? index : expr_mod(index, tensor->extents[axis]);
      index = expr_div(index, tensor->extents[axis]);
    }
  }
  *over = offered & ~free;
  return true;
}

// A consumer that packs several elements into each of its own has too few digits to match. Gives how many it packs, or
// 0, and fills in the axes of the reduction over such packs.
static int pack_size(Space *space, const Tensor *tensor, VarSet free, Expr **axes) {
  Planner *planner = space->planner;
  int last = tensor->rank + tensor->inner_rank - 1;
  if (!free || !tensor->inner_rank || map_get(&planner->packed, tensor) == tensor) return 0;
  for (int pack = 2; pack <= LARGEST_PACK; pack *= 2) {
    Tensor packed = *tensor;
    VarSet over = 0;
    packed.extents[last] = exact_quotient(planner->variant.facts, tensor->extents[last], number(planner, pack));
    if (packed.extents[last] && match(space, &packed, free, axes, &over) && over == free) return pack;
  }
  return 0;
}

// The same reduction, of which each element is a whole pack.
static Tensor *over_packs(Planner *planner, const Tensor *tensor, int pack) {
  int last = tensor->rank + tensor->inner_rank - 1;
  if (!map_get(&planner->packed, tensor))
    map_put(&planner->packed, tensor, NEW_ARRAY(planner->arena, Tensor *, LARGEST_PACK + 1));
  // Each size is made once, so that a split of it still holds when its readers are planned again.
  Tensor packed = *tensor, **by_size = map_get(&planner->packed, tensor);
  if (by_size[pack]) return by_size[pack];
  packed.extents[last] = exact_quotient(planner->variant.facts, tensor->extents[last], number(planner, pack));
  Expr *axis = expr_axis(planner->pool, last);
  for (int i = 0; i < pack; i++) {
    Map replacements = {.arena = planner->arena};
    map_put(&replacements, axis, expr_with_int(OP_ADD, expr_with_int(OP_MUL, axis, pack), i));
    Expr *element = expr_substitute(tensor->body, &replacements);
    packed.body = i ? combined(tensor, packed.body, element) : element;
  }
  Tensor *added = by_size[pack] = add_tensor(planner, packed);
  map_put(&planner->packed, added, added);
  return added;
}

static VarSet blocking_digits(const Space *space) {
  return reduced_digits(&space->reductions, REDUCE_BLOCKING) | reduced_digits(&space->reductions, REDUCE_SCAN);
}

static bool is_small_tile(const Space *space, VarSet over) {
  Expr *elements = volume(space->planner, &space->digits, over | blocking_digits(space));
  return expr_is_const(elements) && elements->integer <= LARGEST_BLOCK_TILE;
}

// Whether its elements come from reductions of this many elements each, through at most `depth` other tensors.
static bool follows_reductions_of(Planner *planner, const Tensor *tensor, const Expr *elements, int depth) {
  ExprList parts = expr_parts(tensor->body);
  EACH(part, parts) {
    const Tensor *read = (*part)->op == OP_READ ? (*part)->tensor : NULL;
    if (!read || is_stored(planner, read)) continue;
    if (read->kind == TENSOR_REDUCE && inner_volume(planner, read) == elements) return true;
    if (read->kind == TENSOR_MAP && depth && follows_reductions_of(planner, read, elements, depth - 1)) return true;
  }
  return false;
}

// Whether a block can take the other digits too, which the reductions before this one are about to run along.
static bool completes_tile(Space *space, const Tensor *tensor, VarSet over, VarSet others) {
  return is_small_tile(space, over | others) && !reduced_digits(&space->reductions, REDUCE_PARTIAL) &&
         follows_reductions_of(space->planner, tensor, volume(space->planner, &space->digits, others), DEEPEST_NESTED);
}

// A block must hold all of every blocking reduction. A row and a column together take a whole tile, or a whole tensor.
static bool nests(const Space *space, VarSet over) {
  EACH(other, space->reductions) {
    VarSet common = (*other)->over & over;
    if ((*other)->kind == REDUCE_CHAIN) return false;
    if ((*other)->kind == REDUCE_PARTIAL) continue;
    bool is_scanned = (*other)->kind == REDUCE_SCAN;
    if (is_scanned && (*other)->over != over) return false;
    if (common != over && common != (*other)->over && over & ~blocking_digits(space) && !is_small_tile(space, over))
      return false;
  }
  return true;
}

static Expr *first_of_scan(Space *space, const Expr *read) {
  const Tensor *scan = read->tensor;
  if (scan->combiner == COMBINE_AFFINE) return empty_field(read->pool, COMBINE_AFFINE, scan->type, read->field);
  return read->field ? expr_integer(read->pool, scan->type, 1) : at_axes(space, scan->body, scan->rank, read->args);
}

// Whether the scan is read at this value of the digit. A loop's steps may also start later than the digit, or end
// sooner.
static bool walks_scan(Space *space, const Expr *read, const Digit *digit, Expr *value) {
  const Tensor *scan = read->tensor;
  Expr *index = read->args[scan->scan_axis];
  if (!scan->factor) return index == value && digit->extent == on_sizes(space->planner, scan->extents[scan->scan_axis]);
  Expr *delay = simplify_expr(space->facts, expr_sub(value, index));
  return delay->on_host && is_known(space->planner, expr_at_most(number(space->planner, 0), delay));
}

static Expr *inline_scan(Inliner *inliner, Expr *read) {
  Space *space = inliner->space;
  Tensor *tensor = read->tensor;
  VarSet others = 0;
  for (int d = 0; d < read->count; d++) others |= d == tensor->scan_axis ? 0 : digits_in(space, read->args[d]);
  Expr *extent = on_sizes(inliner->planner, tensor->extents[tensor->scan_axis]);
  if (expr_is(read->args[tensor->scan_axis], 0) || prove(space->facts, expr_with_int(OP_LE, extent, 1)))
    return first_of_scan(space, read);
  EACH(each, space->digits) {
    Digit *digit = *each;
    Expr *mirrored = simplify_expr(space->facts, from_the_end(digit));
    if (walks_scan(space, read, digit, mirrored) && !digit->is_atomic && !digit->is_inner && !digit->is_owned &&
        !digit->is_picked) {
      // For a sum from the end, everything else runs backwards.
      replace_digit(space, digit, mirrored);
      digit->is_mirrored = digit->is_atomic = inliner->starts_over = true;
      return NULL;
    }
    if (!walks_scan(space, read, digit, digit->variable) || digit->bit & others) continue;
    if (digit->is_owned || digit->is_picked || blocking_digits(space) & ~digit->bit || !nests(space, digit->bit)) break;
    VarSet unused = inliner->active & ~digits_in(space, read) & ~step_digits(&space->digits);
    if (reduced_digits(&space->reductions, REDUCE_PARTIAL) || (unused && !can_own(space, unused, MOST_CHANNELS))) break;
    own(space, unused);
    digit->is_atomic = true;
    return reduction_at(space, tensor, REDUCE_SCAN, read->args, digit->bit, read->field);
  }
  return obstruct(inliner, tensor, "is not used in the order in which it is summed");
}

// Digits of its own, for a reduction whose result each consumer's thread uses once.
static Expr *with_own_digits(Inliner *inliner, Expr *read, Expr **axes, ReductionKind kind) {
  Space *space = inliner->space;
  Tensor *tensor = read->tensor;
  VarSet unclaimed = 0, over = 0;
  EACH(digit, space->digits) unclaimed |= (*digit)->bit & ~inliner->active;
  if (!match(space, tensor, unclaimed, axes, &over)) {
    if (space->next_bit + tensor->inner_rank > MAX_DIGITS) return obstruct(inliner, tensor, "needs too many axes");
    for (int axis = tensor->rank; axis < tensor->rank + tensor->inner_rank; axis++)
      if (!expr_is(on_sizes(inliner->planner, tensor->extents[axis]), 1))
        add_digit(space, tensor->extents[axis], true)->is_atomic = kind == REDUCE_CHAIN;
    inliner->starts_over = true;
    return NULL;
  }
  inliner->active |= over;
  return reduction_at(space, tensor, over ? kind : REDUCE_BLOCKING, axes, over, read->field);
}

// Moments and softmaxes cannot combine a pack beforehand, so they get one more digit, which runs through it.
static Expr *through_packs(Inliner *inliner, Expr *read, Expr **axes, VarSet free, int pack) {
  Space *space = inliner->space;
  Tensor *tensor = read->tensor;
  int last = tensor->rank + tensor->inner_rank - 1;
  EACH(each, space->digits) {
    const Digit *digit = *each;
    if (!digit->is_inner || !digit->is_owned || !expr_is(digit->extent, pack) || digit->bit & inliner->active) continue;
    inliner->active |= digit->bit;
    axes[last] = expr_add(expr_with_int(OP_MUL, axes[last], pack), digit->variable);
    return reduction_at(space, tensor, REDUCE_BLOCKING, axes, free | digit->bit, read->field);
  }
  add_digit(space, number(inliner->planner, pack), true)->is_owned = true;
  inliner->starts_over = true;
  return NULL;
}

// Whether it gives the elements of a long row that is walked more than once, as a product before a softmax does.
static bool is_computed_per_pass(Space *space, Expr *read) {
  VarSet row = digits_in(space, read) & blocking_digits(space);
  int passes = 0;
  EACH(reduction, space->reductions) passes += ((*reduction)->over & row) != 0;
  EACH(store, space->stores) passes += (store->digits & row) != 0;
  Expr *work = volume(space->planner, &space->digits, row);
  const Tensor *tensor = read->tensor;
  for (int axis = tensor->rank; axis < tensor->rank + tensor->inner_rank; axis++)
    work = expr_mul(work, tensor->extents[axis]);
  return passes > 1 && !is_known(space->planner, expr_with_int(OP_LE, work, CACHED_ELEMENTS));
}

// Whether many elements may read one result through `i // n` or `i % n`, where `n` did not split the digit.
static bool is_shared_within_digits(Space *space, Expr *read) {
  ExprList parts = expr_parts(read);
  bool divides = false;
  EACH(part, parts) divides |= ((*part)->op == OP_FLOOR_DIV || (*part)->op == OP_MOD) && digits_in(space, *part);
  if (!divides) return false;
  Expr *most = expr_with_int(OP_MUL, outer_volume(space->planner, read->tensor), MOST_RESULTS);
  Expr *readers = volume(space->planner, &space->digits, digits_in(space, read));
  return !is_known(space->planner, expr_at_most(readers, most));
}

// Every thread along a row computes all of the results that it owns. Past a few, a launch of their own costs less.
// That excludes results that may need the row too: the bins of a histogram, or pieces such as the rounds of a `topk`.
static bool has_many_results(const Inliner *inliner, const Tensor *tensor, VarSet free) {
  Space *space = inliner->space;
  VarSet alike = free & ~owned_digits(&space->digits) & ~inliner->varied;
  EACH(digit, space->digits) alike &= (*digit)->has_pieces ? ~(*digit)->bit : ~0ULL;
  return alike && !can_own(space, alike, MOST_REPEATS) &&
         estimate(space->planner, inner_volume(space->planner, tensor)) > MOST_RESULTS;
}

Expr *inline_reduction(Inliner *inliner, Expr *read) {
  Space *space = inliner->space;
  Tensor *tensor = read->tensor;
  if (tensor->kind == TENSOR_SCAN) return inline_scan(inliner, read);
  Expr *axes[MAX_AXES];
  memcpy(axes, read->args, sizeof(Expr *) * (size_t)read->count);
  if (map_get(&inliner->planner->links, tensor)) {
    if (!expr_is(on_sizes(inliner->planner, tensor->extents[tensor->rank]), 1))
      return with_own_digits(inliner, read, axes, REDUCE_CHAIN);
    return written_out(space, read);
  }

  // Steps that only lead to a last state come before or after whatever does not depend on them.
  VarSet free = inliner->active & ~digits_in(space, read) & ~(step_digits(&space->digits) & inner_digits(space)),
         over = 0;
  bool is_merger = map_get(&inliner->planner->mergers, tensor);
  // A merge matches only the digits that another of its fields has taken.
  bool may_match = !is_merger || !(free & ~inner_digits(space));
  if (may_match && match(space, tensor, free, axes, &over) && over && nests(space, over)) {
    // Along the other digits it is computed again, which is cheap only for a block that walks these anyway.
    VarSet others = free & ~over & ~owned_digits(&space->digits);
    bool is_walked = !(over & ~blocking_digits(space));
    if (others && !is_walked && can_own(space, others, MOST_REPEATS)) own(space, others);
    if (is_walked || !(others & ~owned_digits(&space->digits)) || completes_tile(space, tensor, over, others))
      return reduction_at(space, tensor, REDUCE_BLOCKING, axes, over, read->field);
  }
  Expr *few = is_merger ? NULL : written_out(space, read);
  if (few) return few;
  int pack = is_merger ? 0 : pack_size(space, tensor, free, axes);
  if (pack && is_binary(tensor))
    return expr_read(read->pool, over_packs(inliner->planner, tensor, pack), 0, read->args);
  if (pack && nests(space, free) && space->next_bit < MAX_DIGITS && can_own(space, 0, MOST_RESULTS / pack))
    return through_packs(inliner, read, axes, free, pack);
  Expr *shorter = is_merger ? NULL : without_extras(space, read, free);
  if (shorter) return shorter;
  bool has_scan = reduced_digits(&space->reductions, REDUCE_SCAN) || reduced_digits(&space->reductions, REDUCE_CHAIN);
  if (has_scan || (free && !can_own(space, free, MOST_RESULTS))) {
    // The first match may have taken a digit of the results that merely has the right extent.
    if (may_match && match(space, tensor, free & blocking_digits(space), axes, &over) && over && nests(space, over))
      return reduction_at(space, tensor, REDUCE_BLOCKING, axes, over, read->field);
    return obstruct(inliner, tensor, "is needed by many blocks");
  }
  if (is_computed_per_pass(space, read))
    return obstruct(inliner, tensor, "would be computed again in each pass over its row");
  if (!is_merger && is_shared_within_digits(space, read))
    return obstruct(inliner, tensor, "would be computed again for each element that reads it");
  if (has_many_results(inliner, tensor, free)) return obstruct(inliner, tensor, "is needed by many results");
  own(space, free);
  return with_own_digits(inliner, read, axes, REDUCE_BLOCKING);
}

Tensor *interdependent_reduction(const Space *space, bool only_inlined) {
  Planner *planner = space->planner;
  if (!planner->is_second_try) return NULL;
  VarSet reduced = 0;
  EACH(reduction, space->reductions) reduced |= (*reduction)->over;
  ExprList all = store_expressions(planner->arena, &space->stores);
  EACH(e, all) {
    if ((*e)->op != OP_REDUCE || reduction_of(*e)->kind != REDUCE_BLOCKING || !(digits_in(space, *e) & reduced))
      continue;
    Tensor *tensor = map_get(&space->reduced_tensors, reduction_of(*e));
    if (!only_inlined || !is_stored(planner, tensor)) return tensor;
  }
  return NULL;
}
