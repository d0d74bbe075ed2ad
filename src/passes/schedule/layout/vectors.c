// Gives a thread whole, aligned vectors of its accesses, and adds to the guard what that takes.
#include <stdlib.h>

#include "passes/schedule/layout/tile.h"

enum {
  LARGEST_ODD_RUN = 72, // elements in the vectors that a run of three or five takes to come out even
  SCANNED_TILE = 16,
  LONG_COLUMN = 1024,
  WEIGHTED_ROWS = 8,
  MOST_RAGGED_PATCHES = 4,
  TRANSPOSED_TILE = 8, // elements each way
};

bool assume_if_major(const Draft *draft, Expr *condition) {
  return draft->is_lesser ? is_known(draft->planner, condition) : assume(draft->planner, condition);
}

int widest_vector(const Draft *draft, const Access *access) {
  int bytes = draft->vector_bytes / type_bytes(access->buffer->storage);
  return (int)gcd(bytes ? bytes : 1, VECTOR_BYTES);
}

int spanned_run(const Access *access) {
  if (!access->run || !expr_is_const(stride_along(access, access->order.items[0]))) return 1;
  int span = (int)llabs(stride_along(access, access->order.items[0])->integer);
  for (int i = 0; i < access->run; i++) {
    span *= access->order.items[i]->tile;
    if (!is_whole(access->order.items[i])) break;
  }
  return span;
}

// Sizes are mostly round. An extent such as N - 1 then is not, so the other case needs a variant too.
static bool has_whole_tiles(Draft *draft, Expr *extent, int tile) {
  Expr *divides = is_multiple(extent, tile);
  if (!draft->may_ask) return is_known(draft->planner, divides);
  if (constant_term(extent) % tile == 0 || draft->is_lesser || draft->planner->asked >= draft->planner->most_questions)
    return assume_if_major(draft, divides);
  return ask(draft->planner, divides);
}

void cover(Draft *draft, const Access *access, int width) {
  if (!access->run || !expr_is_const(stride_along(access, access->order.items[0]))) return;
  for (int i = 0; i < access->run && spanned_run(access) % width; i++) {
    Digit *digit = access->order.items[i];
    if (is_whole(digit)) continue;
    int span = spanned_run(access), tile = digit->tile * width / (int)gcd(width, span);
    if (digit->is_picked || digit->may_be_empty || digit->bit & draft->chained) return;
    int growth = expr_is(digit->extent, 2) ? 2 : tile / digit->tile;
    if (tile_elements(draft->region, ~draft->results) * growth > LARGEST_TILE) return;
    if (expr_is_const(digit->extent)) {
      int64_t extent = digit->extent->integer, whole = span / digit->tile * extent;
      bool is_narrow =
          extent < tile || span / digit->tile * (int)gcd(extent, tile) * type_bytes(access->buffer->storage) < 4;
      bool continues = i + 1 < access->run && extent % tile && is_narrow && !digit->is_atomic &&
                       whole <= LARGEST_ODD_RUN && whole * (width / (int)gcd(width, whole)) <= LARGEST_ODD_RUN;
      digit->tile = continues ? (int)extent : (int)gcd(extent, tile);
    } else if (has_whole_tiles(draft, digit->extent, tile)) {
      digit->tile = tile;
    } else if (digit->tile == 1 &&
               is_known(draft->planner, expr_and(is_multiple(digit->extent, 2),
                                                 expr_with_int(OP_LT, digit->extent, SHORTEST_RAGGED)))) {
      digit->tile = 2;
    }
    if (!is_whole(digit)) return;
  }
}

bool align_pointer(Draft *draft, const Access *access, int width) {
  int bytes = width * type_bytes(access->buffer->storage);
  return !access->buffer->param || assume(draft->planner, is_multiple(access->buffer->address, bytes));
}

static void align(Draft *draft, const Access *access) {
  int width = (int)gcd(spanned_run(access), widest_vector(draft, access));
  if (width == 1 || (draft->aligns_only_stores && !access->is_store)) return;
  align_pointer(draft, access, width);
  ExprList terms = operands_of(OP_ADD, access->offset), atoms = {0};
  EACH(term, terms) {
    if (!(*term)->on_host) expr_list_add_once(&atoms, device_factor(*term));
  }
  // From the last term back, short strides come first, and imply the longer ones.
  for (int i = atoms.count - 1; i >= 0; i--) {
    Expr *stride = number(draft->planner, 0);
    EACH(term, terms) stride = device_factor(*term) == atoms.items[i] ? expr_add(stride, host_factor(*term)) : stride;
    if (!expr_is_const(on_sizes(draft->planner, stride))) assume_if_major(draft, is_multiple(stride, width));
  }
  Expr *start = host_terms(access->offset);
  assume_if_major(draft, is_multiple(expr_with_int(OP_SUB, start, constant_term(start)), width));
}

int common_width(const Draft *draft) {
  int width = widest_vector(draft, draft->leading);
  EACH(access, draft->accesses) {
    bool counts = access->is_major && (access->is_store || access->bytes >= draft->leading->bytes);
    if (counts && access->run && fastest_digit(access) == fastest_digit(draft->leading) &&
        widest_vector(draft, access) < width)
      width = widest_vector(draft, access);
  }
  return width;
}

// An image's channels are taken together even where they make no vector, since its neighbouring pixels' may.
static void take_few_channels(Draft *draft) {
  Digit *channel = fastest_digit(draft->crossed);
  if (spanned_run(draft->crossed) > 1 || draft->blocking || !expr_is(channel->extent, 3)) return;
  if (3 * tile_elements(draft->region, ~0ULL) <= LARGEST_TILE) channel->tile = 3;
}

static bool can_transpose_in_registers(Draft *draft) {
  if (!(fastest_digit(draft->leading)->bit & draft->blocking)) return true;
  Expr *width = volume(draft->planner, &draft->region->digits, draft->blocking);
  bool is_within_row = fastest_digit(draft->crossed)->bit & draft->blocking;
  return is_known(draft->planner,
                  expr_with_int(OP_LE, width, is_within_row ? LARGEST_BLOCK_TILE : LONGEST_TRANSPOSED_ROW));
}

// Elements that were written out one by one, as those of a pack are, can still be moved together.
static bool has_neighbour(Draft *draft, const Access *access) {
  if (draft->accesses.count > MOST_PAIRED_ACCESSES) return false;
  Expr *next = on_sizes(draft->planner, expr_with_int(OP_ADD, access->offset, spanned_run(access)));
  EACH(other, draft->accesses) {
    if (other->buffer == access->buffer && access->digits && on_sizes(draft->planner, other->offset) == next)
      return true;
  }
  return false;
}

void align_accesses(Draft *draft) {
  EACH(access, draft->accesses) {
    align(draft, access);
    if (has_neighbour(draft, access)) align_pointer(draft, access, widest_vector(draft, access));
  }
}

// Each load of a ragged row that starts elsewhere is cut out of two vectors. A patchwork of one tensor has many.
static bool is_better_ragged(Draft *draft) {
  int loads = 0;
  EACH(access, draft->accesses) {
    bool is_again = false;
    for (const Access *other = draft->accesses.items; other < access; other++)
      is_again |= other->buffer == access->buffer;
    loads += !access->is_store && is_again;
  }
  Expr *extent = draft->leading->order.items[0]->extent;
  return estimate(draft->planner, extent) >= SHORTEST_RAGGED &&
         !is_known(draft->planner, expr_with_int(OP_LT, extent, SHORTEST_RAGGED)) &&
         (draft->blocking || loads <= MOST_RAGGED_PATCHES);
}

bool tile_vectors(Draft *draft) {
  const Access *leading = draft->leading;
  int width = common_width(draft), bytes = type_bytes(leading->buffer->storage);
  find_crossed(draft);
  if (draft->crossed && draft->blocking && width > TRANSPOSED_TILE) width = TRANSPOSED_TILE;
  cover(draft, leading, width);
  int found = (int)gcd(spanned_run(leading), width);
  if (found == 1 || (found < width && found * bytes < 8 && is_better_ragged(draft))) return false;
  // A scan pays for its shuffles once per tile, and where little is stored, wide strides between lanes cost nothing.
  bool is_scanned = leading->order.items[0]->bit & reduced_digits(&draft->region->reductions, REDUCE_SCAN);
  if (is_scanned && !leading->is_store) cover(draft, leading, SCANNED_TILE);
  find_crossed(draft);
  if (draft->crossed && can_transpose_in_registers(draft)) {
    int across = widest_vector(draft, draft->crossed);
    cover(draft, draft->crossed, across > TRANSPOSED_TILE ? TRANSPOSED_TILE : across);
    take_few_channels(draft);
    if (spanned_run(draft->crossed) == 1 && !draft->blocking) return false;
  }
  align_accesses(draft);
  return true;
}

void tile_for_weights(Draft *draft) {
  const Digit *fastest = fastest_digit(draft->leading);
  if (!fastest || fastest->bit & draft->blocking || draft->region->reductions.count != 1 || draft->leading->is_store ||
      draft->crossed || tile_elements(draft->region, draft->blocking) > 1)
    return;
  EACH(access, draft->accesses) {
    Digit *along = access->run ? access->order.items[0] : NULL;
    if (!along || along->is_picked || access->is_major || !(along->bit & draft->blocking) || along->is_atomic ||
        along->tile > 1 || !expr_is_const(along->extent) || along->extent->integer < LONG_COLUMN ||
        !expr_is(stride_along(access, along), 1))
      continue;
    along->tile = (int)gcd(along->extent->integer, gcd(WEIGHTED_ROWS, widest_vector(draft, access)));
    align(draft, access);
  }
}

bool tile_invariantly(Draft *draft) {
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
