// Counts the work of a region that is laid out, for the cost model.
#pragma once

#include "passes/schedule/layout/profile.h"
#include "passes/schedule/layout/samples.h"
#include "target/work.h"

// Accesses that walk their tensors alike, and are counted together.
typedef struct {
  const Access *access; // the first
  const AccessUse *use;
  double count; // of those that load a whole tile
  double edges; // of those that only add an element to a neighbour's vector
  double bytes; // that they move to or from memory
  int width;    // of a vector, in elements
  int rank;
  struct {
    const Digit *digit;
    double stride; // in bytes
  } axes[MAX_AXES];
  bool is_major; // at the sample's sizes
  bool is_misaligned;
  bool is_strided; // by sizes given at launch
} Stream;

typedef VEC(Stream) Streams;

// How many values of each digit something covers, by `Var.dimension`.
typedef struct {
  double of[MAX_DIGITS];
} Spans;

// Where the layout puts the sample's elements.
typedef struct {
  const Region *region;
  const Sample *sample;
  Spans thread, warp, block; // one tile of a thread and of its warp, and one turn of a block
  double threads[MAX_DIGITS + 2], repeats[MAX_DIGITS + 2], turns[MAX_DIGITS + 2], blocks[MAX_DIGITS + 2]; // by band
  VarSet varying;  // the digits of a band whose threads depend on sizes
  bool holds_rows; // in registers
} Placement;

// The product over the bands that have any of these digits.
double along(const Placement *placement, const double *by_band, VarSet digits);
// The tiles of something along these digits that a thread meets in its life.
double tiles_met(const Placement *placement, VarSet digits);
// The same, of those that it holds at once.
double tiles_held(const Placement *placement, VarSet digits);

// For the region's tile as it stands. They replace those in `room`.
void list_streams(const Draft *draft, const Profile *profile, const Sample *sample, Streams *room);
void count_traffic(const Draft *draft, const Streams *streams, const Placement *placement, Work *work);
Work count_work(const Draft *draft, const Profile *profile, const Streams *streams, const Sample *sample);
