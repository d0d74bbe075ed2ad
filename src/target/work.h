// How long a kernel without tensor cores takes on an H100.
#pragma once

#include "ir/schedule.h"

typedef struct {
  double microseconds;
  const char *bound; // "memory"
} Prediction;

Prediction predict(Work work);
