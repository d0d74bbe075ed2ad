#include "passes/schedule/tiles/shared_tiles.h"

#include <assert.h>

#include "ir/kernel.h"
#include "passes/schedule/tiles/runs.h"
#include "passes/schedule/tiles/shapes.h"

enum { SWIZZLE_BYTES = 1024, LONGEST_LINE = 1024, MOST_SLOTS = 8, MOST_WARP_SLOTS = 3, LARGEST_COORDINATE = 1 << 30 };

static int line_bytes(const SharedTile *tile) { return tile->run->tile * type_bytes(tile->storage); }

static int padded_bytes(const SharedTile *tile) {
  return round_up(tile->lines->tile * (tile->pitch ? tile->pitch : round_up(line_bytes(tile), PANEL_BYTES)),
                  tile->pitch ? VECTOR_BYTES : SWIZZLE_BYTES);
}

static SharedTile *add_tile(const TileBuilder *b, SharedTile tile) {
  tile.bytes = padded_bytes(&tile);
  SharedTile *added = arena_copy(b->planner->arena, &tile, sizeof tile);
  PUSH(b->planner->arena, &b->program->tiles, added);
  return added;
}

// Whether some load steps through neighbours along this variable.
static bool is_contiguous_along(Expr *value, const Expr *variable) {
  ExprList parts = expr_parts(value);
  EACH(part, parts) {
    ExprList terms = (*part)->op == OP_LOAD ? operands_of(OP_ADD, (*part)->args[0]) : (ExprList){0};
    EACH(term, terms) {
      if (*term == variable || ((*term)->op == OP_MOD && mentions(*term, variable))) return true;
    }
  }
  return false;
}

SharedTile *operand_tile(const TileBuilder *b, Expr *value, Type storage, const TileAxis *side, const TileAxis *depth,
                         RingKind ring) {
  bool is_transposed = type_bytes(storage) == 2 && side->tile >= 16 && is_contiguous_along(value, side->variable) &&
                       !is_contiguous_along(value, depth->variable);
  SharedTile tile = {
      is_transposed ? depth : side, is_transposed ? side : depth, value, storage, FILL_COMPUTED, .ring = ring};
  Ring *rings = b->program->rings;
  EACH(each, b->program->tiles) {
    SharedTile *other = *each;
    if (other->value != value || other->lines != tile.lines || other->run != tile.run || other->storage != storage)
      continue;
    if (other->ring < rings[ring].first_needed) rings[ring].first_needed = other->ring;
    other->ring = ring;
    return other;
  }
  return add_tile(b, tile);
}

// The part of an offset that follows one axis within a tile.
typedef struct {
  Expr *local, *terms;
} Stretch;

static TileAxis *whole_axis(Planner *planner, VariableRole role, int count) {
  TileAxis axis = {index_variable(planner, role, 0), number(planner, count), count, NULL, number(planner, 0), NULL};
  return arena_copy(planner->arena, &axis, sizeof axis);
}

static int bytes_of(const TileProgram *program, bool is_resident) {
  int bytes = 0;
  EACH(tile, program->tiles) bytes += ((*tile)->ring == RING_RESIDENT) == is_resident ? (*tile)->bytes : 0;
  return bytes;
}

static bool has_room_for(const TileProgram *program, int bytes) {
  return bytes_of(program, true) + 2 * (bytes_of(program, false) + bytes + SWIZZLE_BYTES) <=
         shared_budget(&program->shape) + SWIZZLE_BYTES;
}

static Alignment alignment_in(RingKind ring) { return ring == RING_TERMS ? ALIGNMENT_OPTIONAL : ALIGNMENT_VITAL; }

// The load's elements lie at `base + stride * line + place`. A copy starts at the aligned address before each line.
static Expr *staged_box(const TileBuilder *b, Facts *facts, Expr *load, Expr *base, Stretch across, Stretch along,
                        RingKind ring) {
  Planner *planner = b->planner;
  const Buffer *buffer = buffer_of_load(load);
  int size = type_bytes(buffer->storage), unit = VECTOR_BYTES / size;
  bool is_one_line = expr_is(across.terms, 0);
  Expr *stride = is_one_line ? across.terms : host_factor(across.terms),
       *line = is_one_line ? across.terms : device_factor(across.terms);
  Interval lines = facts_interval(facts, line), places = facts_interval(facts, along.terms);
  if (across.terms->op == OP_ADD || lines.low < 0 || lines.high >= LONGEST_LINE / 4 || places.low < 0 ||
      places.high >= LONGEST_LINE / size)
    return NULL;
  // A scale or two for each line is not worth a condition on the sizes.
  if (places.high + 1 < unit && (facts_divisor(facts, stride) % unit || facts_divisor(facts, buffer->elements) % unit))
    return NULL;
  if (!assume_aligned(planner, buffer, &(ExprList){(Expr *[]){stride, buffer->elements}, 2, 0}, unit,
                      alignment_in(ring)))
    return NULL;
  bool is_aligned = assume_aligned(planner, buffer, &(ExprList){&base, 1, 0}, unit, alignment_in(ring));
  int64_t divisor = facts_divisor(facts, base);
  int granule = is_aligned || divisor % unit == 0 ? unit : (int)(divisor & -divisor);
  Expr *shift = granule == unit ? number(planner, 0) : simplify_expr(facts, expr_with_int(OP_MOD, base, unit));

  int width = round_up((int)places.high + 1 + unit - granule, unit), count = (int)lines.high + 1;
  SharedTile tile = {whole_axis(planner, ROLE_LINE, count),
                     whole_axis(planner, ROLE_PLACE, width),
                     NULL,
                     buffer->storage,
                     FILL_CHUNKS,
                     .ring = ring,
                     .is_staged = true};
  // An odd number of chunks spreads the lines over the banks.
  if (width * size % PANEL_BYTES || count % 8) tile.pitch = (width / unit | 1) * VECTOR_BYTES;
  Expr *offset = expr_add(expr_add(expr_sub(base, shift), expr_mul(stride, tile.lines->variable)), tile.run->variable);
  offset = simplify_expr(facts, offset);
  Expr *operands[] = {offset, expr_and(expr_at_most(number(planner, 0), offset), expr_less(offset, buffer->elements))};
  tile.value = expr_rebuild(load, 2, operands);

  int place = 0;
  while (place < b->program->tiles.count &&
         (b->program->tiles.items[place]->value != tile.value || b->program->tiles.items[place]->run->tile != width ||
          b->program->tiles.items[place]->lines->tile != count))
    place++;
  if (place == b->program->tiles.count) {
    if (!has_room_for(b->program, count * (width + unit) * size - (tile.pitch ? 0 : count * VECTOR_BYTES))) return NULL;
    add_tile(b, tile);
  }
  bool has_pairs = along.terms == index_variable(planner, ROLE_LOCAL, 1) && granule > 1;
  Expr *staged[] = {number(planner, place), line, expr_add(along.terms, shift)};
  return expr_helper(has_pairs ? CALL_STAGED_OF_PAIR : CALL_STAGED, load->type, buffer->storage, COUNT_OF(staged),
                     staged);
}

static Expr *staged_load(const TileBuilder *b, Expr *load, RingKind ring) {
  Planner *planner = b->planner;
  const TileAxis *axes[] = {b->program->rows, b->program->walk};
  if (!buffer_of_load(load)->elements || !mentions(load->args[0], axes[1]->variable)) return NULL;
  Facts *facts = facts_copy(planner->variant.facts);
  Map to_locals = {.arena = planner->arena};
  Stretch stretches[2];
  for (int i = 0; i < 2; i++) {
    stretches[i] = (Stretch){index_variable(planner, ROLE_LOCAL, i), number(planner, 0)};
    facts = facts_with(facts, (Counter){stretches[i].local, number(planner, axes[i]->tile)});
    facts_assume(facts, expr_at_most(number(planner, 0), axes[i]->number ? axes[i]->number : axes[i]->first));
    map_put(&to_locals, axes[i]->variable, expr_add(axes[i]->first, stretches[i].local));
  }
  ExprList terms = operands_of(OP_ADD, simplify_expr(facts, expr_substitute(load->args[0], &to_locals)));
  Expr *base = number(planner, 0);
  EACH(term, terms) {
    bool by_row = mentions(*term, stretches[0].local), by_walk = mentions(*term, stretches[1].local);
    if ((by_row && by_walk) || has_op(*term, OP_LOAD)) return NULL;
    Expr **sum = by_row || by_walk ? &stretches[by_walk].terms : &base;
    *sum = simplify_expr(facts, expr_add(*sum, *term));
  }
  Expr *staged = staged_box(b, facts, load, base, stretches[0], stretches[1], ring);
  if (!staged) staged = staged_box(b, facts, load, base, stretches[1], stretches[0], ring);
  for (int i = 0; staged && i < 2; i++)
    staged = replaced_in(staged, stretches[i].local, expr_sub(axes[i]->variable, axes[i]->first));
  return staged;
}

Expr *with_staged_loads(const TileBuilder *b, Expr *e, RingKind ring) {
  ExprList parts = expr_parts(e);
  Map staged = {.arena = b->planner->arena};
  EACH(part, parts) {
    Expr *copy = (*part)->op == OP_LOAD ? staged_load(b, *part, ring) : NULL;
    if (copy) map_put(&staged, *part, copy);
  }
  return with_wide_loads(b->planner, expr_substitute(e, &staged), b->program->walk, 2, ALIGNMENT_OPTIONAL);
}

// How many lines the copy engine may read. Past a sequence's end there may be NaN, which a weight of 0 would not stop.
static Expr *readable_lines(const TileBuilder *b, const SharedTile *tile) {
  const TileProgram *program = b->program;
  const TileAxis *walk = program->walk;
  if (!program->scores.count || tile->ring != RING_SUMS || (tile->lines != walk && tile->run != walk))
    return tile->lines->extent;
  Expr *high = program->live.high;
  Expr *last = with_value(b->facts, high, program->rows->variable, expr_with_int(OP_SUB, program->rows->extent, 1));
  if (has_op(high, OP_LOAD)) return NULL;
  if (!last->on_host || last == walk->extent || !prove(b->facts, expr_at_most(high, last))) return tile->lines->extent;
  return tile->lines == walk ? on_sizes(b->planner, expr_with_int(OP_MAX, last, 1)) : NULL;
}

static bool is_coordinate(Planner *planner, Expr *extent) {
  return assume(planner, expr_at_most(number(planner, 1), extent)) &&
         assume(planner, expr_with_int(OP_LE, extent, LARGEST_COORDINATE));
}

static bool take_boxes(const TileBuilder *b, SharedTile *tile) {
  Planner *planner = b->planner;
  Expr *load = tile->value, *origin = number(planner, 0), *stride = NULL;
  if (load->op != OP_LOAD || !expr_is(load->args[1], true) || !buffer_of_load(load)->elements) return false;
  int unit = VECTOR_BYTES / type_bytes(tile->storage);
  bool is_contiguous = false;
  ExprList terms = operands_of(OP_ADD, load->args[0]);
  EACH(term, terms) {
    if (*term == tile->run->variable)
      is_contiguous = true;
    else if (device_factor(*term) == tile->lines->variable)
      stride = stride ? expr_add(stride, host_factor(*term)) : host_factor(*term);
    else if (mentions(*term, tile->run->variable) || mentions(*term, tile->lines->variable))
      return false;
    else
      origin = expr_add(origin, *term);
  }
  if (!stride && expr_is(tile->lines->extent, 1)) stride = number(planner, unit);
  Expr *lines = readable_lines(b, tile), *elements = buffer_of_load(load)->elements;
  if (!is_contiguous || !stride || !lines || !(tile->run->number || expr_is(tile->run->first, 0))) return false;
  Expr *values[] = {stride = on_sizes(planner, stride), origin = simplify_expr(b->facts, origin)};
  if (!assume_aligned(planner, buffer_of_load(load), &(ExprList){values, 2, 0}, unit, ALIGNMENT_VITAL) ||
      !is_coordinate(planner, stride) || !is_coordinate(planner, tile->run->extent) ||
      !is_coordinate(planner, tile->lines->extent) ||
      (!expr_is(origin, 0) && !assume(planner, expr_with_int(OP_LE, elements, (int64_t)INT32_MAX * unit))))
    return false;
  tile->origin = origin;
  tile->line_stride = stride;
  tile->line_count = lines;
  const TileProgram *program = b->program;
  tile->is_multicast = program->shape.cluster > 1 && tile->lines != program->rows && tile->run != program->rows &&
                       tile->lines->tile % 16 == 0;
  return true;
}

static void choose_fill(const TileBuilder *b, SharedTile *tile) {
  Expr *condition, *load = under_zero_masks(tile->value, &condition);
  int width = VECTOR_BYTES / type_bytes(tile->storage);
  bool is_copied = is_only_copied(tile->value, tile->storage);
  // A mask may end the walk inside a chunk.
  bool ends_anywhere = tile->ring == RING_SUMS && tile->run->end && tile->run->end != tile->run->extent;
  if (is_copied && b->program->shape.uses_warpgroups && take_boxes(b, tile))
    tile->fill = FILL_BOXES;
  else if (is_copied && !ends_anywhere &&
           moves_in_runs(b->planner, buffer_of_load(load), load->args[0], expr_and(condition, load->args[1]), tile->run,
                         width, ALIGNMENT_VITAL))
    tile->fill = FILL_CHUNKS;
  else
    tile->value = with_wide_loads(b->planner, tile->value, tile->run, width, ALIGNMENT_VITAL);
}

// The cost model may have counted a tile the other way round, with less padding. That is slower to fill, but fits.
static void turn_padded_tiles(TileProgram *program) {
  EACH(each, program->tiles) {
    SharedTile turned = **each;
    if (turned.is_staged || type_bytes(turned.storage) != 2) continue;
    turned.lines = (*each)->run;
    turned.run = (*each)->lines;
    turned.bytes = padded_bytes(&turned);
    if (turned.bytes < (*each)->bytes && !has_room_for(program, 0)) **each = turned;
  }
}

int lay_out_tiles(const TileBuilder *b) {
  TileProgram *program = b->program;
  Ring *rings = program->rings;
  turn_padded_tiles(program);
  // Swizzled tiles come first, since they must be aligned. Products that are joined need theirs in order.
  for (int is_padded = 0; is_padded < 2; is_padded++) {
    EACH(each, program->tiles) {
      SharedTile *tile = *each;
      if ((tile->pitch != 0) != is_padded) continue;
      if (tile->fill == FILL_COMPUTED) choose_fill(b, tile);
      tile->at = rings[tile->ring].slot_bytes;
      rings[tile->ring].slot_bytes += tile->bytes;
    }
  }
  int streamed = 0;
  for (RingKind kind = 0; kind < RING_COUNT; kind++) {
    rings[kind].slot_bytes = round_up(rings[kind].slot_bytes, SWIZZLE_BYTES);
    streamed += kind == RING_RESIDENT ? 0 : rings[kind].slot_bytes;
  }
  // A second resident slot lets the next item's rows arrive while this one's are finished.
  int room = shared_budget(&program->shape), resident = rings[RING_RESIDENT].slot_bytes;
  bool stays = program->shape.uses_warpgroups;
  rings[RING_RESIDENT].slots = !resident ? 0 : stays && 2 * (resident + streamed) <= room ? 2 : 1;
  int slots = (room - rings[RING_RESIDENT].slots * resident) / streamed;
  assert(slots >= 2);
  int most = knob(b->planner->options, "tile_slots",
                  stays                                          ? MOST_SLOTS
                  : multiplying_threads(&program->shape) == WARP ? 2
                                                                 : MOST_WARP_SLOTS),
      at = 0;
  for (RingKind kind = 0; kind < RING_COUNT; kind++) {
    if (kind != RING_RESIDENT && rings[kind].slot_bytes) rings[kind].slots = slots < most ? slots : most;
    rings[kind].at = at;
    at += rings[kind].slots * rings[kind].slot_bytes;
  }
  for (RingKind kind = 0; kind < RING_COUNT && stays; kind++) {
    rings[kind].barriers = at;
    at += rings[kind].slots * 2 * (int)sizeof(uint64_t);
  }
  return at;
}
