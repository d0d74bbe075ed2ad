// Bounds on an index. Doubles are exact near 2 ** 31, and cannot overflow.
#pragma once

#include <math.h>

typedef struct {
  double low, high;
} IndexRange;

static inline IndexRange range_product(IndexRange a, IndexRange b) {
  double corners[] = {a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high};
  return (IndexRange){fmin(fmin(corners[0], corners[1]), fmin(corners[2], corners[3])),
                      fmax(fmax(corners[0], corners[1]), fmax(corners[2], corners[3]))};
}
