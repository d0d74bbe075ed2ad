// Chooses what one thread holds: vectors along memory, and neighbours that share loads or costly values.
#include <stdlib.h>

#include "passes/schedule/region.h"

enum {
  LARGEST_TILE = 128,   // elements
  LARGEST_ODD_RUN = 40, // elements in the vectors that a run of three or five takes to come out even
  SHORTEST_RAGGED = 64, // elements per row; below this the cut vectors at both ends outweigh the rest
  MOST_EXPANDED_PICKS = 8,
  LONGEST_STAGED = 512,   // elements per row
  MOST_STAGED_BYTES = 10, // per element
  SCANNED_TILE = 16,
  TRANSPOSED_TILE = 8,  // elements each way
  LONG_RUN_BYTES = 512, // DRAM does not care what comes next
  MOST_REUSED_BYTES = 192,
};

bool is_whole(const Digit *digit) { return expr_is(digit->extent, digit->tile) && !digit->shift; }

Digit *fastest_digit(const Access *access) {
  EACH(digit, access->order) {
    if (!is_whole(*digit)) return *digit;
  }
  return NULL;
}

int tile_elements(const Region *region, VarSet set) {
  int elements = 1;
  EACH(digit, region->digits) elements *= (*digit)->bit & set ? (*digit)->tile : 1;
  return elements;
}

static int gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : (int)llabs(a); }

static Expr *is_multiple(Expr *e, int of) { return expr_with_int(OP_EQ, expr_with_int(OP_MOD, e, of), 0); }

// A small region must not cost a large one its variant.
static bool wish(const Draft *draft, Expr *condition) {
  return draft->is_lesser ? is_known(draft->planner, condition) : assume(draft->planner, condition);
}

static void expand_short_digits(Draft *draft) {
  int picked = 1;
  for (int i = draft->region->digits.count - 1; i >= 0; i--) {
    Digit *digit = draft->region->digits.items[i];
    if (digit->is_picked) picked *= 2;
    // The low bits of a long butterfly are in registers, and the others across lanes.
    bool is_in_thread = picked <= MOST_EXPANDED_PICKS || picked > MOST_EXPANDED_PICKS * WARP || draft->picks_in_thread;
    digit->is_expanded = digit->is_picked ? is_in_thread : digit->is_owned;
    digit->tile = digit->is_expanded ? (int)digit->extent->integer : 1;
    digit->shift = NULL;
  }
}

static int widest_vector(const Draft *draft, const Access *access) {
  int bytes = knob(draft->planner->options, "vector", VECTOR_BYTES) / type_bytes(access->buffer->storage);
  return gcd(bytes ? bytes : 1, VECTOR_BYTES);
}

// The elements side by side that a thread's tile spans of the access.
static int spanned_run(const Access *access) {
  if (!access->run || !expr_is_const(stride_along(access, access->order.items[0]))) return 1;
  int span = (int)llabs(stride_along(access, access->order.items[0])->integer);
  for (int i = 0; i < access->run; i++) {
    span *= access->order.items[i]->tile;
    if (!is_whole(access->order.items[i])) break;
  }
  return span;
}

// Widens the tile until the access has whole vectors of this many elements, as far as the extents allow.
static void cover(Draft *draft, const Access *access, int width) {
  if (!access->run || !expr_is_const(stride_along(access, access->order.items[0]))) return;
  for (int i = 0; i < access->run && spanned_run(access) % width; i++) {
    Digit *digit = access->order.items[i];
    if (is_whole(digit)) continue;
    int span = spanned_run(access), tile = digit->tile * width / gcd(width, span);
    if (digit->is_picked || digit->may_be_empty || digit->bit & draft->chained) return;
    if (tile_elements(draft->region, ~0ULL) * (tile / digit->tile) > LARGEST_TILE) return;
    if (expr_is_const(digit->extent)) {
      int64_t extent = digit->extent->integer, whole = span / digit->tile * extent;
      bool is_narrow =
          extent < tile || span / digit->tile * gcd(extent, tile) * type_bytes(access->buffer->storage) < 4;
      bool continues = i + 1 < access->run && extent % tile && is_narrow && !digit->is_atomic &&
                       whole <= LARGEST_ODD_RUN && whole * (width / gcd(width, whole)) <= LARGEST_ODD_RUN;
      digit->tile = continues ? (int)extent : gcd(extent, tile);
    } else if (wish(draft, is_multiple(digit->extent, tile))) {
      digit->tile = tile;
    }
    if (!is_whole(digit)) return;
  }
}

static bool align_pointer(Draft *draft, const Access *access, int width) {
  int bytes = width * type_bytes(access->buffer->storage);
  return !access->buffer->param || assume(draft->planner, is_multiple(access->buffer->address, bytes));
}

static void align(Draft *draft, const Access *access) {
  int width = gcd(spanned_run(access), widest_vector(draft, access));
  if (width == 1) return;
  align_pointer(draft, access, width);
  ExprList terms = operands_of(OP_ADD, access->offset), atoms = {0};
  EACH(term, terms) {
    if (!(*term)->on_host) expr_list_add_once(&atoms, device_factor(*term));
  }
  // From the last term back, short strides come first, and imply the longer ones.
  for (int i = atoms.count - 1; i >= 0; i--) {
    Expr *stride = number(draft->planner, 0);
    EACH(term, terms) stride = device_factor(*term) == atoms.items[i] ? expr_add(stride, host_factor(*term)) : stride;
    if (!expr_is_const(on_sizes(draft->planner, stride))) wish(draft, is_multiple(stride, width));
  }
  Expr *start = host_terms(access->offset);
  wish(draft, is_multiple(expr_with_int(OP_SUB, start, constant_term(start)), width));
}

// Each thread's share of a wide store is one vector, so that a warp writes whole sectors.
static int common_width(const Draft *draft) {
  int width = widest_vector(draft, draft->leading);
  EACH(access, draft->accesses) {
    bool counts = access->is_major && (access->is_store || access->bytes >= draft->leading->bytes);
    if (counts && access->run && fastest_digit(access) == fastest_digit(draft->leading) &&
        widest_vector(draft, access) < width)
      width = widest_vector(draft, access);
  }
  return draft->is_small && width > 4 ? 4 : width;
}

static void find_crossed(Draft *draft) {
  draft->crossed = NULL;
  EACH(access, draft->accesses) {
    const Digit *fastest = fastest_digit(access), *leading = fastest_digit(draft->leading);
    if (!access->is_major || !access->run || !fastest || !leading || fastest == leading || draft->crossed) continue;
    // One that does not move along the leading digit is read once per row, not across rows.
    if (access->digits & leading->bit && stride_along(access, leading)) draft->crossed = access;
  }
}

static bool can_transpose_in_registers(Draft *draft) {
  if (!draft->blocking) return true;
  Expr *width = volume(draft->planner, &draft->region->digits, draft->blocking);
  bool is_within_row = fastest_digit(draft->crossed)->bit & draft->blocking;
  return is_known(draft->planner,
                  expr_with_int(OP_LE, width, is_within_row ? LARGEST_BLOCK_TILE : LARGEST_BLOCK_TILE / 32));
}

static bool tile_vectors(Draft *draft) {
  const Access *leading = draft->leading;
  int width = common_width(draft), bytes = type_bytes(leading->buffer->storage);
  find_crossed(draft);
  if (draft->crossed && draft->blocking && width > TRANSPOSED_TILE) width = TRANSPOSED_TILE;
  cover(draft, leading, width);
  int found = gcd(spanned_run(leading), width);
  if (found == 1 || (found < width && found * bytes < 8 &&
                     estimate(draft->planner, leading->order.items[0]->extent) >= SHORTEST_RAGGED))
    return false;
  // A scan pays for its shuffles once per tile, and where little is stored, wide strides between lanes cost nothing.
  bool is_scanned = leading->order.items[0]->bit & reduced_digits(&draft->region->reductions, REDUCE_SCAN);
  if (is_scanned && !leading->is_store) cover(draft, leading, SCANNED_TILE);
  find_crossed(draft);
  if (draft->crossed && can_transpose_in_registers(draft)) {
    int across = widest_vector(draft, draft->crossed);
    cover(draft, draft->crossed, across > TRANSPOSED_TILE ? TRANSPOSED_TILE : across);
    if (spanned_run(draft->crossed) == 1 && !draft->blocking) return false;
  }
  EACH(access, draft->accesses) align(draft, access);
  return true;
}

static bool holds_a_load(const Expr *e) {
  for (int i = 0; i < e->count && !e->on_host; i++)
    if (holds_a_load(e->args[i])) return true;
  return e->op == OP_LOAD || e->op == OP_REDUCE;
}

// What depends on a shifted digit must also depend on what shifts it: a column's sum needs one column in every row.
static bool keeps_shift(Draft *draft, const Digit *digit, VarSet shifters) {
  EACH(store, draft->region->stores) {
    if (store->digits & digit->bit && shifters & ~store->digits) return false;
  }
  EACH(reduction, draft->region->reductions) {
    if ((*reduction)->over & shifters && !((*reduction)->over & digit->bit) && (*reduction)->kind != REDUCE_PARTIAL)
      return false;
  }
  return true;
}

// Short rows are never aligned, but a block's rows together are. Those go through shared memory as one stretch.
static bool stage_rows(Draft *draft) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  const Access *leading = draft->leading;
  if (region->digits.count != 2 || leading->run != 2 || draft->partial ||
      draft->blocking != leading->order.items[0]->bit)
    return false;
  const Digit *column = leading->order.items[0], *row = leading->order.items[1];
  Expr *offset = on_sizes(planner, expr_add(expr_mul(row->variable, column->extent), column->variable));
  int bytes = 0, longest = LONGEST_STAGED;
  EACH(access, draft->accesses) {
    if (access->offset != offset) continue;
    bytes += type_bytes(access->buffer->storage);
    if (type_bytes(access->buffer->storage) == 1) longest = LONGEST_STAGED / 2;
  }
  EACH(store, region->stores) {
    if (store->offset == offset && !expr_is(store->condition, true)) return false;
  }
  if (leading->offset != offset || column->tile > 1 || row->tile > 1 || column->is_picked || row->is_picked ||
      bytes > MOST_STAGED_BYTES)
    return false;
  if (!ask(planner, expr_with_int(OP_LE, column->extent, longest))) return false;
  EACH(access, draft->accesses) {
    if (access->offset == offset) align_pointer(draft, access, VECTOR_BYTES / type_bytes(access->buffer->storage));
  }
  PUSH(planner->arena, &region->staged, offset);
  region->shared_bytes += bytes * (STAGED_PER_THREAD + 1) * STAGING_THREADS;
  return true;
}

// Starts each row at the aligned address below it, and masks what lies outside.
static bool tile_ragged(Draft *draft) {
  Planner *planner = draft->planner;
  const Access *leading = draft->leading;
  find_crossed(draft);
  if (!leading->run || draft->crossed) return false;
  Digit *digit = leading->order.items[0];
  int width = common_width(draft);
  Expr *start = with_value(planner->variant.facts, leading->offset, digit->variable, number(planner, 0));
  bool is_reduced = digit->bit & (draft->blocking | draft->partial);
  bool pays = draft->region->reductions.count ? is_reduced : type_bytes(leading->buffer->storage) < 4;
  pays = pays && keeps_shift(draft, digit, variables_in(&planner->digit_use, start));
  EACH(other, draft->region->digits) pays &= !(*other)->is_picked && (*other)->tile == 1;
  if (!pays || width == 1 || !expr_is(stride_along(leading, digit), 1) || start->depth > 4 || holds_a_load(start))
    return false;
  if (!wish(draft, expr_at_most(number(planner, SHORTEST_RAGGED), digit->extent))) return false;
  digit->tile = width;
  digit->shift = on_sizes(planner, expr_with_int(OP_MOD, start, width));
  EACH(access, draft->accesses) {
    if (access->run && access->order.items[0] == digit)
      align_pointer(draft, access, gcd(width, widest_vector(draft, access)));
  }
  return true;
}

// Instructions, or their equal in bytes loaded.
static double cost_of(const Expr *e) {
  if (e->op == OP_LOAD) return type_bytes(buffer_of_load(e)->storage);
  if (e->op == OP_SIN || e->op == OP_COS || e->op == OP_TAN || e->op == OP_POW || e->op == OP_ATAN2) return 4;
  return e->op >= OP_DIV && e->op <= OP_SIGMOID && e->op != OP_FMA && !e->on_host ? 0.5 : 0;
}

static bool is_window_of(Planner *planner, const Access *first, const Access *second, const Digit *digit) {
  Expr *stride = stride_along(first, digit);
  if (first->is_store || second->is_store || first->buffer != second->buffer || !stride || expr_is(stride, 0))
    return false;
  return on_sizes(planner, expr_sub(second->offset, first->offset)) == on_sizes(planner, stride);
}

typedef struct {
  Digit *digit;
  double shared;  // bytes per element that more of this digit would not add to
  double growing; // bytes per thread that it would multiply
  bool is_window;
  bool is_from_memory; // what is shared is too large for the caches
} Reuse;

// Whether the threads walk a whole launch-time extent of the access before the digit brings them back to its start.
static bool returns_late(Draft *draft, const Access *access, const Digit *digit) {
  if (access->digits & digit->bit || !(draft->leading->digits & digit->bit)) return false;
  for (int i = 1; i < draft->leading->order.count && draft->leading->order.items[i - 1] != digit; i++) {
    const Digit *inner = draft->leading->order.items[i];
    if (inner != digit && access->digits & inner->bit && access->digits & draft->leading->order.items[0]->bit &&
        !expr_is_const(inner->extent) && !access->is_store)
      return access->bytes * estimate(draft->planner, digit->extent) >= draft->leading->bytes / 2;
  }
  return false;
}

static Reuse reuse_along(Draft *draft, const ExprList *all, Digit *digit) {
  Planner *planner = draft->planner;
  const Region *region = draft->region;
  Reuse reuse = {.digit = digit};
  int elements = tile_elements(region, ~0ULL);
  EACH(e, *all) {
    VarSet set = variables_in(&planner->digit_use, *e);
    double cost = cost_of(*e) * tile_elements(region, set);
    if (!(set & digit->bit))
      reuse.shared += cost / elements;
    else if ((*e)->op == OP_LOAD)
      reuse.growing += cost;
  }
  EACH(first, draft->accesses) {
    reuse.is_from_memory |= returns_late(draft, first, digit);
    for (int i = 0; first->is_major && i < draft->accesses.count; i++) {
      if (!is_window_of(planner, first, &draft->accesses.items[i], digit)) continue;
      int bytes = type_bytes(first->buffer->storage);
      reuse.shared += bytes;
      reuse.growing -= bytes * tile_elements(region, first->digits);
      reuse.is_window = true;
      break;
    }
  }
  return reuse;
}

static double bytes_per_element(Draft *draft) {
  double bytes = 0, elements = 1;
  Map counted = {.arena = draft->planner->arena};
  EACH(digit, draft->region->digits) elements *= estimate(draft->planner, (*digit)->extent);
  EACH(access, draft->accesses) {
    if (!map_get(&counted, access->buffer)) bytes += access->bytes;
    map_put(&counted, access->buffer, access);
  }
  return bytes / elements;
}

static bool take_rows(Digit *digit, int rows) {
  if (expr_is_const(digit->extent) && digit->extent->integer <= rows)
    rows = (int)digit->extent->integer;
  else if (rows < 2)
    return false;
  digit->tile = rows;
  return true;
}

static bool can_take_rows(const Draft *draft, const Digit *digit) {
  return digit->tile == 1 && !digit->is_picked && !digit->is_atomic && !digit->is_inner &&
         !(digit->bit & (draft->blocking | draft->partial)) && digit != fastest_digit(draft->leading);
}

static bool runs_along_rows(const Draft *draft) {
  const Digit *fastest = fastest_digit(draft->leading);
  return fastest && fastest->bit & draft->blocking;
}

static bool tile_for_reuse(Draft *draft) {
  ExprList all = store_expressions(draft->planner->arena, &draft->region->stores);
  Reuse best = {0};
  EACH(digit, draft->region->digits) {
    if (!can_take_rows(draft, *digit)) continue;
    Reuse reuse = reuse_along(draft, &all, *digit);
    if (reuse.shared >= best.shared) best = reuse;
  }
  if (!best.digit || (draft->blocking && draft->leading->is_store && !runs_along_rows(draft))) return false;
  // The caches serve a small operand almost for free, so it takes a lot of it to pay for more registers.
  double ratio = best.shared / bytes_per_element(draft);
  int rows = best.is_from_memory || ratio >= 3 ? 4 : ratio >= (best.is_window ? 0.7 : 1.2) ? 2 : 1;
  if (draft->blocking) rows = ratio >= 3 ? 4 : ratio >= 1.2 && runs_along_rows(draft) ? 2 : 1;
  while (rows > 1 && rows * best.growing > MOST_REUSED_BYTES) rows /= 2;
  while (rows > 1 && rows * tile_elements(draft->region, ~0ULL) > LARGEST_TILE / (draft->blocking ? 1 : 2)) rows /= 2;
  if (!take_rows(best.digit, best.shared > 0 ? knob(draft->planner->options, "reuse", rows) : rows)) return false;
  best.digit->is_expanded = best.is_window;
  return true;
}

// Where a permutation leaves short runs in common, a thread takes a few that follow each other on the other side.
static void tile_for_longer_runs(Draft *draft) {
  const Access *leading = draft->leading;
  EACH(access, draft->accesses) {
    if (!access->is_major || access->run < 2 || leading->order.count < 2 ||
        access->order.items[0] != leading->order.items[0])
      continue;
    Digit *run = access->order.items[0], *next = access->order.items[1];
    bool is_long = is_known(
        draft->planner,
        expr_at_most(number(draft->planner, LONG_RUN_BYTES / type_bytes(access->buffer->storage)), run->extent));
    if (next == leading->order.items[1] || is_long || !can_take_rows(draft, next)) continue;
    take_rows(next, knob(draft->planner->options, "reuse", 2));
    return;
  }
}

// The same tile in every mode, whole or not, aligned or not, so that sums are taken in one order.
static bool tile_invariantly(Draft *draft) {
  const Access *leading = draft->leading;
  Digit *digit = fastest_digit(leading);
  if (!digit || !leading->run || digit->is_picked || digit != leading->order.items[0]) return false;
  digit->tile = widest_vector(draft, leading);
  if (expr_is_const(digit->extent) && digit->extent->integer < digit->tile) digit->tile = 1;
  if (draft->planner->mode != MODE_VECTOR || !assume(draft->planner, is_multiple(digit->extent, digit->tile)))
    return false;
  EACH(access, draft->accesses) align(draft, access);
  return true;
}

void choose_tile(Draft *draft) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  expand_short_digits(draft);
  if (!draft->leading) return;
  if (planner->options->batch_invariant && draft->blocking) {
    planner->mode_was_used |= tile_invariantly(draft);
    return;
  }
  bool merges = region->reductions.count > 0;
  EACH(reduction, region->reductions) merges &= (*reduction)->merges;
  bool has_vectors = !merges && (planner->mode == MODE_VECTOR ? tile_vectors(draft)
                                                              : planner->mode == MODE_RAGGED && !region->fenced &&
                                                                    (stage_rows(draft) || tile_ragged(draft)));
  planner->mode_was_used |= has_vectors;
  if (!has_vectors) expand_short_digits(draft);
  find_crossed(draft);
  draft->transposes = !has_vectors && draft->crossed && !draft->blocking && tile_elements(region, ~0ULL) == 1;
  if (!has_vectors || planner->mode != MODE_VECTOR || draft->crossed || draft->is_small) return;
  if (draft->chained || reduced_digits(&region->reductions, REDUCE_SCAN)) return;

  if (draft->blocking && draft->partial) return;
  bool is_reused = tile_for_reuse(draft);
  // In a product each operand is shared along a digit of its own.
  if (is_reused && runs_along_rows(draft)) tile_for_reuse(draft);
  if (!is_reused && !region->reductions.count) tile_for_longer_runs(draft);
}
