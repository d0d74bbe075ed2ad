// Counts what a layout's accesses move. Memory is seen as runs of bytes that lie side by side:
//
//   x[1024 * row + column] in bf16, where a warp covers 4 rows by 64 columns: 4 runs of 128 bytes
//
// A warp's runs give the lines of L1 that each instruction touches, and a block's give the sectors from L2 and the
// stretches of DRAM.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "passes/schedule/layout/counts.h"

enum { SECTOR = 32, LINE = 128, L1_BYTES = 64 << 10, WORD = 4 };

static int element_bytes(const Access *access) { return type_bytes(access->buffer->storage); }

static void add_axis(Stream *stream, const Digit *digit, double stride) {
  if (stream->rank == MAX_AXES) return;
  stream->axes[stream->rank].digit = digit;
  stream->axes[stream->rank++].stride = stride * element_bytes(stream->access);
}

static void list_axes(const Draft *draft, const Sample *sample, Stream *stream) {
  const Access *access = stream->access;
  // An index that is clamped or divided still mostly moves by one element.
  const Digit *fastest = draft->leading ? fastest_digit(draft->leading) : NULL;
  bool is_bent =
      fastest && access->digits & fastest->bit && !stride_along(access, fastest) && !stream->use->is_gathered;
  if (is_bent) add_axis(stream, fastest, 1);
  double next = 1;
  for (int i = 0; i < access->order.count; i++) {
    const Digit *digit = access->order.items[i];
    const Expr *step = stride_along(access, digit);
    double stride = expr_is_const(step) ? (double)llabs(step->integer) : i < access->run ? next : INFINITY;
    stream->is_strided |= !expr_is_const(step);
    add_axis(stream, digit, stride);
    next = stride * sample->extents[place_of(digit)];
  }
  EACH(digit, draft->region->digits) {
    if ((*digit)->bit & access->digits && !stride_along(access, *digit) && !(is_bent && *digit == fastest))
      add_axis(stream, *digit, INFINITY);
  }
}

static int vector_width(const Draft *draft, const Access *access, const AccessUse *use) {
  if (draft->planner->mode > MODE_RAGGED || (draft->aligns_only_stores && !access->is_store)) return 1;
  int widest = VECTOR_BYTES / element_bytes(access), span = spanned_run(access);
  return use->has_twin && span == 1 && draft->planner->mode == MODE_VECTOR ? widest : (int)gcd(span, widest);
}

// Whether the rows of a ragged access start at other alignments than the leading one's, so that each of its vectors is
// cut out of two.
static bool is_misaligned(const Draft *draft, const Access *access, int width) {
  const Digit *digit = access->run ? access->order.items[0] : NULL;
  if (!digit || !digit->shift || width == 1) return false;
  Expr *start = with_value(draft->planner->variant.facts, access->offset, digit->variable, number(draft->planner, 0));
  return !is_known(draft->planner, is_multiple(expr_sub(start, digit->shift), width));
}

static bool are_alike(const Stream *stream, const Access *access, const AccessUse *use) {
  const Access *first = stream->access;
  const AccessUse *own = stream->use;
  return first->is_store == access->is_store && first->is_major == access->is_major &&
         first->digits == access->digits && element_bytes(first) == element_bytes(access) &&
         own->passes == use->passes && own->is_late == use->is_late && own->slides == use->slides &&
         own->depth == use->depth && !memcmp(first->strides, access->strides, sizeof first->strides);
}

void list_streams(const Draft *draft, const Profile *profile, const Sample *sample, Streams *room) {
  Streams streams = {room->items, 0, room->capacity};
  for (int i = 0; i < draft->accesses.count; i++) {
    const Access *access = &draft->accesses.items[i];
    const AccessUse *use = &profile->uses[i];
    int s = 0;
    while (s < streams.count && !are_alike(&streams.items[s], access, use)) s++;
    if (s == streams.count) {
      PUSH(draft->planner->arena, &streams,
           (Stream){.access = access, .use = use, .width = vector_width(draft, access, use)});
      list_axes(draft, sample, &streams.items[s]);
      streams.items[s].is_misaligned = is_misaligned(draft, access, streams.items[s].width);
    }
    Stream *stream = &streams.items[s];
    bool is_edge = !access->is_store && use->gap && use->gap < spanned_run(access) && stream->rank &&
                   (double)use->gap * element_bytes(access) >= stream->axes[0].stride;
    *(is_edge ? &stream->edges : &stream->count) += 1;
    stream->bytes += use->fresh * sampled_volume(draft->region, sample, access->digits) * element_bytes(access);
  }
  double most = 0;
  EACH(stream, streams) most = fmax(most, stream->bytes);
  EACH(stream, streams) stream->is_major = stream->access->is_major || stream->bytes * MAJOR_SHARE >= most;
  *room = streams;
}

typedef struct {
  double elements, runs, bytes; // the bytes of each run
} Footprint;

static Footprint footprint_of(const Stream *stream, const Spans *spans) {
  Footprint footprint = {1, 1, element_bytes(stream->access)};
  for (int i = 0; i < stream->rank; i++) {
    double span = spans->of[place_of(stream->axes[i].digit)], stride = stream->axes[i].stride;
    footprint.elements *= span;
    if (stride <= fmax(footprint.bytes, LINE / 2.0))
      footprint.bytes += (span - 1) * stride;
    else
      footprint.runs *= span;
  }
  return footprint;
}

// The share of an access that no other one has, where a window slides over these spans.
static double unshared(const Stream *stream, const Spans *spans) {
  double share = 1;
  for (int i = 0; i < stream->rank; i++)
    if (stream->axes[i].digit->bit & stream->use->slides) share /= spans->of[place_of(stream->axes[i].digit)];
  return share;
}

static double whole(double bytes, int unit) { return ceil(bytes / unit) * unit; }

// Blocks take the digits in the order of the bands. Along a digit that the access lacks, they read it again.
static void count_far_reads(const Stream *stream, const Placement *placement, double all_bytes, Work *work) {
  const Region *region = placement->region;
  double passed = all_bytes / sampled_volume(region, placement->sample, ~0ULL), times = 1, distance = 0;
  VarSet walked = 0;
  EACH(band, region->bands) {
    EACH(digit, band->digits) {
      double extent = placement->sample->extents[place_of(*digit)];
      if (!((*digit)->bit & stream->access->digits) &&
          !(stream->access->digits & ~walked & ~owned_digits(&region->digits))) {
        times *= ceil(extent / placement->block.of[place_of(*digit)]);
        distance = distance ? distance : passed * sampled_volume(region, placement->sample, walked);
      }
      walked |= (*digit)->bit;
    }
  }
  if (stream->bytes < 16.0 * L1_BYTES || times == 1) return;
  work->far_bytes += stream->bytes * (times - 1);
  work->far_distance = fmax(work->far_distance, distance);
}

static bool is_strided(const Stream *stream, const Placement *placement) {
  return stream->is_strided || stream->access->digits & placement->varying;
}

static void count_registers(const Draft *draft, const Stream *stream, const Placement *placement, Work *work) {
  const Access *access = stream->access;
  Footprint own = footprint_of(stream, &placement->thread);
  double tiles = tiles_held(placement, access->digits) * unshared(stream, &placement->thread);
  double vectors = own.elements / stream->width, bytes = stream->width * element_bytes(access);
  if (is_strided(stream, placement)) work->addresses += tiles * own.runs * stream->count;
  if (access->is_store) return;
  double words = tiles * (stream->count * vectors * fmax(1, bytes / WORD) + stream->edges * own.runs);
  if (stream->is_misaligned) work->cached_words += words;
  bool is_held = placement->holds_rows && (stream->use->passes > 1 || (stream->use->is_late && stream->is_major));
  // What no turn of a loop changes is loaded and widened before it.
  if (work->turns > 1 && along(placement, placement->turns, access->digits) == 1) {
    work->hoisted += tiles * stream->count * own.elements;
    return;
  }
  *(is_held ? &work->held_words : stream->is_major ? &work->passing_words : &work->cached_words) += words;
  if (is_held && stream->use->passes > 1 && element_bytes(access) < WORD && !draft->region->stays_packed)
    work->unpacked += tiles * stream->count * own.elements;
}

static void count_instructions(const Stream *stream, const Placement *placement, double passes, Work *work) {
  const Access *access = stream->access;
  Footprint own = footprint_of(stream, &placement->thread), warp = footprint_of(stream, &placement->warp);
  double tiles = tiles_met(placement, access->digits) * unshared(stream, &placement->thread);
  double vectors = tiles * stream->count * own.elements / stream->width;
  double instructions = (vectors + tiles * stream->edges * own.runs) * passes;
  if (stream->is_misaligned) {
    work->arithmetic += instructions * stream->width * element_bytes(access) * 3 / WORD;
    instructions *= access->is_store ? stream->width : 2;
  }
  *(access->is_store ? &work->stores : &work->loads) += instructions;
  double slots = tiles_held(placement, access->digits) / along(placement, placement->repeats, access->digits);
  work->idle_accesses += instructions * (slots - 1);
  if (is_strided(stream, placement)) work->strided_accesses += tiles * stream->count * own.runs * passes;
  if (element_bytes(access) < WORD)
    work->arithmetic += vectors * stream->width * (access->is_store ? 0.5 : stream->use->passes);

  double runs = fmax(1, warp.runs / own.runs),
         moved = fmin(WARP * stream->width, warp.elements) * element_bytes(access);
  double lines = fmax(fmin(WARP, runs * ceil(warp.bytes / LINE)), moved / LINE);
  lines = fmin(lines, ceil(stream->bytes / LINE));
  double sectors = fmax(fmin(WARP * SECTOR, runs * whole(warp.bytes, SECTOR)), moved);
  // An access that has a layout of its own touches whole lines.
  EACH(conversion, placement->region->conversions) {
    bool is_own = conversion->buffer ? conversion->offset == access->offset
                                     : conversion->is_store && access->is_store && stream->is_major &&
                                           stream->width * element_bytes(access) == VECTOR_BYTES;
    if (!is_own || conversion->plan.kind == CONVERSION_RENAME) continue;
    lines = 3 * fmax(1, moved / LINE);
    sectors = moved;
    work->arithmetic += conversion->plan.instructions * vectors * stream->width;
    break;
  }
  work->lines += instructions * lines;
  if (access->is_store && stream->is_major)
    work->l2_written_bytes += instructions * sectors * work->blocks * work->threads / WARP;
}

void count_traffic(const Draft *draft, const Streams *streams, const Placement *placement, Work *work) {
  double all_bytes = 0, passes_from_memory = 0, depth = 0;
  EACH(stream, *streams) all_bytes += stream->bytes;
  EACH(stream, *streams) {
    const Access *access = stream->access;
    double passes = placement->holds_rows ? 1 : stream->use->passes;
    count_registers(draft, stream, placement, work);
    count_instructions(stream, placement, passes, work);
    Footprint block = footprint_of(stream, &placement->block);
    *(access->is_store ? &work->written_bytes : &work->read_bytes) += stream->bytes;
    if (stream->is_major) *(access->is_store ? &work->written_runs : &work->read_runs) += stream->bytes / block.bytes;
    if (access->is_store) continue;

    depth = fmax(depth, stream->use->depth);
    if (stream->is_major) passes_from_memory = fmax(passes_from_memory, passes);
    if (!stream->is_major && stream->use->is_late) work->cached_waits = tiles_met(placement, access->digits);
    work->reread_bytes += stream->bytes * (passes - 1);
    count_far_reads(stream, placement, all_bytes, work);
    if (!stream->is_major && stream->bytes <= L1_BYTES) continue;
    double waste = stream->use->has_twin ? 1 : whole(block.bytes, SECTOR) / block.bytes;
    work->l2_read_bytes += work->blocks * along(placement, placement->turns, access->digits) * stream->count *
                           unshared(stream, &placement->block) * block.elements * element_bytes(access) * waste;
  }
  work->waits = work->turns * passes_from_memory;
  work->cached_waits += work->turns * (depth + !passes_from_memory);
}
