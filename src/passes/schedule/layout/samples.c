#include "passes/schedule/layout/samples.h"

#include <math.h>

enum {
  LARGE_ELEMENTS = 1 << 26,
  SMALL_ELEMENTS = 1 << 16,
  LESSER_ELEMENTS = 1 << 20, // at most
  FEWEST = 4,
  LONG_ROW = 1 << 16, // where nothing bounds it
};

double sampled_volume(const Region *region, const Sample *sample, VarSet digits) {
  double volume = 1;
  EACH(digit, region->digits) volume *= (*digit)->bit & digits ? sample->extents[place_of(*digit)] : 1;
  return volume;
}

double sampled_tiles(const Band *band, const Sample *sample) {
  double tiles = 1;
  EACH(digit, band->digits) {
    int slack = (*digit)->shift ? (*digit)->tile - 1 : 0;
    tiles *= ceil((sample->extents[place_of(*digit)] + slack) / (*digit)->tile);
  }
  return tiles;
}

void sample_bands(Draft *draft, const Sample *sample) {
  EACH(band, draft->region->bands) {
    if (expr_is_const(band->tiles)) continue;
    draft->sampled |= band->set;
    band->tiles = number(draft->planner, (int64_t)fmin(sampled_tiles(band, sample), 1e12));
    spread(draft, band, band->threads, band->repeat);
    if (band->is_blocking) band->blocks = number(draft->planner, 1);
  }
}

// Doubles the unknown digits of the set in turn, from the last, until they have this volume or reach their bounds.
static void grow(const Draft *draft, Sample *sample, VarSet digits, VarSet fixed, double wanted) {
  const Region *region = draft->region;
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    for (int i = region->digits.count - 1; i >= 0; i--) {
      const Digit *digit = region->digits.items[i];
      if (!(digit->bit & digits & sample->unknown & ~fixed)) continue;
      double *extent = &sample->extents[place_of(digit)], factor = wanted / sampled_volume(region, sample, digits);
      double most = (double)facts_interval(draft->planner->variant.facts, digit->extent).high;
      double next = fmin(floor(*extent * fmin(2, factor)), most);
      has_grown |= next > *extent;
      *extent = fmax(*extent, next);
    }
  }
}

Samples typical_sizes(const Draft *draft, const SizeClass *size_class) {
  Planner *planner = draft->planner;
  const Region *region = draft->region;
  Sample least = {0};
  // A merge is small, whatever its sizes are.
  const Reduction *first = region->reductions.count ? region->reductions.items[0] : NULL;
  bool is_lesser = draft->is_lesser || (first && (first->merges || first->is_over_parts));
  EACH(digit, region->digits) {
    Expr *extent = on_sizes(planner, (*digit)->extent);
    Interval range = facts_interval(planner->variant.facts, extent);
    double start = fmin((double)range.high, fmax((double)range.low, fmax(FEWEST, 2 * (*digit)->tile)));
    least.extents[place_of(*digit)] = fmax(1, start);
    // A chain mostly has one link.
    if ((*digit)->bit & reduced_digits(&region->reductions, REDUCE_CHAIN))
      least.extents[place_of(*digit)] = 1;
    else if (extent->op == OP_VAR && extent->var->kind == VAR_DERIVED) // the parts of a split
      least.extents[place_of(*digit)] = 2 * sm_count(planner);
    else if (!expr_is_const(extent))
      least.unknown |= (*digit)->bit;
  }
  double most = size_class->most_width ? size_class->most_width : fmax(LONG_ROW, 8 * size_class->least_width);
  const double widths[] = {most * 3 / 4, most * 3 / 8,
                           most / (size_class->least_width || size_class->most_width ? 8 : 32)};
  // A digit along which the stores only repeat what is loaded is mostly short.
  VarSet repeats = ~0ULL;
  EACH(access, draft->accesses) repeats &= access->is_store ? ~0ULL : ~access->digits;
  if (!(least.unknown & ~repeats)) repeats = 0;
  Samples samples = {0};
  for (int i = 0; i < (least.unknown & draft->blocking && !is_lesser ? COUNT_OF(widths) : 1); i++) {
    Sample sample = least;
    if (is_lesser) {
      grow(draft, &sample, ~0ULL, 0, fmin(estimate(planner, volume(planner, &region->digits, ~0ULL)), LESSER_ELEMENTS));
    } else {
      grow(draft, &sample, draft->blocking, 0, fmax(widths[i], size_class->least_width));
      double rows =
          (draft->is_small ? SMALL_ELEMENTS : LARGE_ELEMENTS) / sampled_volume(region, &sample, draft->blocking);
      grow(draft, &sample, ~draft->blocking, repeats,
           size_class->most_rows ? fmax(4, size_class->most_rows / 8) : fmax(rows, 6 * size_class->least_rows));
    }
    PUSH(planner->arena, &samples, sample);
  }
  return samples;
}
