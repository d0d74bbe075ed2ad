// Typical values for the sizes that only the launch knows, at which layouts are priced.
#pragma once

#include "passes/schedule/layout/proposals.h"

typedef struct {
  double extents[MAX_DIGITS]; // by `Var.dimension`
  VarSet unknown;
} Sample;

typedef VEC(Sample) Samples;

// One, or where the length of a reduction is unknown, several that span its class and have as many elements each.
Samples typical_sizes(const Draft *draft, const SizeClass *size_class);
static inline int place_of(const Digit *digit) { return digit->variable->var->dimension; }
double sampled_volume(const Region *region, const Sample *sample, VarSet digits);
double sampled_tiles(const Band *band, const Sample *sample);
// Gives each band of unknown length the sample's.
void sample_bands(Draft *draft, const Sample *sample);
