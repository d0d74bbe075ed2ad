#include "passes/schedule/layout/counts.h"

#include <math.h>

double along(const Placement *placement, const double *by_band, VarSet digits) {
  double product = 1;
  for (int b = 0; b < placement->region->bands.count; b++)
    if (placement->region->bands.items[b].set & digits) product *= by_band[b];
  return product;
}

double tiles_met(const Placement *placement, VarSet digits) {
  return along(placement, placement->repeats, digits) * along(placement, placement->turns, digits);
}

double tiles_held(const Placement *placement, VarSet digits) {
  double product = 1;
  EACH(band, placement->region->bands) product *= band->set & digits ? band->repeat : 1;
  return product;
}

// Widens the spans by so many tiles of the band, which take its digits in order.
static void cover_tiles(Spans *spans, const Band *band, const Sample *sample, double tiles) {
  EACH(digit, band->digits) {
    double taken = fmin(tiles, ceil(sample->extents[place_of(*digit)] / (*digit)->tile));
    spans->of[place_of(*digit)] *= taken;
    tiles = fmax(1, tiles / taken);
  }
}

static double value_of(const Draft *draft, Expr *e) {
  return fmax(1, expr_is_const(e) ? (double)e->integer : estimate(draft->planner, e));
}

static void place(const Draft *draft, const Sample *sample, Placement *p) {
  const Region *region = p->region = draft->region;
  p->sample = sample;
  p->holds_rows = true;
  p->varying = draft->has_varying_block ? draft->sampled & draft->blocking : 0;
  EACH(digit, region->digits) {
    int d = place_of(*digit);
    p->thread.of[d] = p->warp.of[d] = p->block.of[d] = (*digit)->tile;
  }
  double lanes = WARP;
  for (int b = 0; b < region->bands.count; b++) {
    const Band *band = &region->bands.items[b];
    double tiles = sampled_tiles(band, sample), threads = p->threads[b] = value_of(draft, band->threads);
    p->blocks[b] = expr_is_const(band->blocks) ? value_of(draft, band->blocks) : ceil(tiles / (threads * band->repeat));
    p->turns[b] = band->is_looped ? ceil(tiles / (threads * band->repeat * p->blocks[b])) : 1;
    // A warp skips the tiles that lie past the end.
    double side_by_side = fmin(threads, lanes), slots = ceil(tiles / side_by_side) * side_by_side;
    p->repeats[b] = fmin(band->repeat, fmax(1, slots / (threads * p->blocks[b] * p->turns[b])));
    p->holds_rows &= !(band->is_blocking && band->is_looped);
    cover_tiles(&p->warp, band, sample, side_by_side);
    cover_tiles(&p->block, band, sample, threads * p->repeats[b]);
    lanes = fmax(1, lanes / threads);
  }
}

static void count_coordinates(const Draft *draft, const Placement *placement, Work *work) {
  const Region *region = draft->region;
  for (int b = 0; b < region->bands.count; b++) {
    const Band *band = &region->bands.items[b];
    bool is_masked = !is_fixed(draft, band) || band->tiles->integer % (int64_t)(placement->threads[b] * band->repeat);
    double tiles = band->repeat * placement->turns[b];
    EACH(digit, band->digits) {
      is_masked |= (*digit)->shift != NULL;
      work->ragged_tiles += (*digit)->shift ? tiles : 0;
    }
    if (!is_fixed(draft, band) && !band->is_blocking && !band->is_looped) work->is_guessed = 1;
    work->masks += is_masked ? tiles : 0;
    work->masked_tiles += is_masked ? band->repeat : 0;
    work->divisions += band->digits.count > 1 ? tiles * (band->digits.count - 1) : 0;
    work->addresses += band->digits.count > 1 ? band->repeat * (band->digits.count - 1) : 0;
  }
}

static void count_operations(const Draft *draft, const Profile *profile, const Placement *placement, Work *work) {
  const Region *region = draft->region;
  EACH(operations, profile->operations) {
    double tile = tile_elements(region, operations->digits & ~operations->slides);
    double elements = tile * tiles_met(placement, operations->digits), repeated = operations->repeated;
    // Where rows are held unpacked, the assembler itself keeps what is needed again.
    if (placement->holds_rows && !region->stays_packed)
      repeated = 0;
    else if (region->kept_values)
      repeated -= operations->saved;
    double share = operations->repeated ? repeated / operations->repeated : 0;
    work->arithmetic += elements * (operations->instructions + repeated);
    work->integers += elements * operations->integers;
    work->specials += elements * (operations->specials + share * operations->repeated_specials);
    work->kept += share < 1 ? operations->kept * tile * tiles_held(placement, operations->digits) : 0;
    work->tile_instructions += tile * operations->instructions;
  }
  work->tile_elements = tile_elements(region, ~draft->results);
  EACH(digit, region->digits) {
    if (!(*digit)->shift && facts_divisor(draft->planner->variant.facts, (*digit)->extent) % (*digit)->tile)
      work->overhanging = work->arithmetic;
  }
}

static double steps_to_merge(double threads) {
  double steps = 0;
  for (int reached = 1; reached < threads; reached *= 2) steps++;
  return steps;
}

static void count_merges(const Draft *draft, const Profile *profile, const Placement *placement, Work *work) {
  const Region *region = draft->region;
  double states_in_round[WARP] = {0};
  uint64_t met_rounds = 0;
  EACH(reduced, profile->reductions) {
    double in_warp = 1, lanes = WARP, team = along(placement, placement->threads, reduced->over);
    for (int b = 0; b < region->bands.count; b++) {
      if (region->bands.items[b].set & reduced->over) in_warp *= fmin(lanes, placement->threads[b]);
      lanes = fmax(1, lanes / placement->threads[b]);
    }
    bool is_partial = reduced->kind == REDUCE_PARTIAL, spans_cluster = !is_partial && work->cluster > 1;
    double fields = reduced->fields * tile_elements(region, reduced->digits);
    VarSet each = reduced->digits | (reduced->kind == REDUCE_SCAN ? reduced->over : 0);
    double warps = team / in_warp * (spans_cluster ? work->cluster : 1),
           times = along(placement, placement->turns, each);
    double steps = steps_to_merge(in_warp) + (warps <= 1 ? 0 : 2 + steps_to_merge(warps));
    double merges = fields * tiles_met(placement, each) * steps;
    work->merges += merges;
    work->arithmetic += merges * (reduced->fields > 1 ? 4 : 1);
    double held = fields * tiles_held(placement, reduced->digits);
    *(is_partial ? &work->states : &states_in_round[reduced->round]) += held;
    if (reduced->kind == REDUCE_SCAN) work->states += tile_elements(region, each) * tiles_held(placement, each);
    if (is_partial)
      work->part_bytes += 4.0 * reduced->fields * sampled_volume(region, placement->sample, reduced->digits) *
                          along(placement, placement->blocks, reduced->over);
    uint64_t round = 1ULL << (reduced->round + (is_partial ? WARP : 0));
    if (met_rounds & round) continue;
    met_rounds |= round;
    work->merge_steps += steps * times;
    *(spans_cluster ? &work->mail_rounds : &work->barriers) += warps > 1 ? times : 0;
  }
  double most = 0;
  for (int round = 0; round < WARP; round++) most = fmax(most, states_in_round[round]);
  work->states += most;
}

Work count_work(const Draft *draft, const Profile *profile, const Streams *streams, const Sample *sample) {
  const Region *region = draft->region;
  Placement placement;
  place(draft, sample, &placement);
  Work work = {.sms = sm_count(draft->planner),
               .threads_per_sm = threads_per_sm(draft->planner),
               .blocks = along(&placement, placement.blocks, ~0ULL),
               .threads = value_of(draft, region->threads),
               .most_threads = region->max_threads,
               .min_blocks = region->min_blocks,
               .cluster = region->cluster ? value_of(draft, region->cluster) : 1,
               .shared_bytes = region->shared_bytes,
               .turns = along(&placement, placement.turns, ~0ULL),
               .starts_early = knob(draft->planner->options, "overlap", 0) == 3,
               .prefetches = region->rows_ahead != NULL};
  count_coordinates(draft, &placement, &work);
  count_operations(draft, profile, &placement, &work);
  count_merges(draft, profile, &placement, &work);
  EACH(conversion, region->conversions) {
    if (conversion->digit)
      work.merges += conversion->plan.instructions * work.tile_elements * tiles_met(&placement, ~0ULL);
    if (conversion->plan.kind == CONVERSION_SHARED && !conversion->plan.is_within_warp) work.barriers++;
  }
  count_traffic(draft, streams, &placement, &work);
  // A pass that reads only small tensors still waits for them in each turn.
  if (!placement.holds_rows) work.idle_waits = fmax(0, profile->rounds * work.turns - work.waits);
  work.cached_waits += work.idle_waits;
  return work;
}
