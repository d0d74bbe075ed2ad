// The cost model of kernels without tensor cores: their registers and their time. docs/cost-model.md explains it.
#pragma once

typedef struct {
#define COUNT(name) double name;
#include "target/work.def"
#undef COUNT
} Work;

typedef struct {
#define CONSTANT(name, value) double name;
#include "target/constants.def"
#undef CONSTANT
} Constants;

extern const Constants h100;

typedef struct {
  double microseconds;
  double registers, needed_registers; // that a thread takes, and with fewer than which it spills
  const char *bound;                  // "memory"
} Prediction;

Prediction predict(const Constants *constants, const Work *work);
