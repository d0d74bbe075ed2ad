// Gives a tile program its stores, and the later kernels what they need to merge its parts.
#pragma once

#include "passes/schedule/tiles/contraction.h"

typedef struct {
  Planner *planner;
  const Map *needs;
  const Consumers *consumers;
  const Contraction *contraction;
  TileProgram *program;
  Task *task; // its reads and writes grow
} ResultBuilder;

void add_results(const ResultBuilder *b);
