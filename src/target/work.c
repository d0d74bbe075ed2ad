#include "target/work.h"

#include <math.h>

#include "target/instructions.h"

static const double launch_microseconds = 1.2, bytes_per_microsecond = 3.03e6;
// Most of one thread's instructions wait for the one before.
static const double thread_instructions_per_microsecond = 400;

Prediction predict(Work work) {
  const Prediction bounds[] = {
      {work.bytes / bytes_per_microsecond, "memory"},
      {work.instructions / (INSTRUCTIONS_PER_BYTE * bytes_per_microsecond), "instructions"},
      {work.instructions / fmax(work.threads, 1) / thread_instructions_per_microsecond, "too few threads"},
  };
  Prediction longest = bounds[0];
  for (int i = 1; i < COUNT_OF(bounds); i++)
    if (bounds[i].microseconds > longest.microseconds) longest = bounds[i];
  longest.microseconds += launch_microseconds;
  return longest;
}
