// Makes a softmax's weights cheap to compute again, once the row's peak and total are known, as in a backward pass.
//
//   exp(s * k - peak) / total * rest * c
//
// becomes `exp2(fma(s, k * log2(e), offset)) * rest`, where the offset needs no score, and c scales the finished sums.
#pragma once

#include "passes/schedule/tiles/sources.h"

void fold_known_weights(Planner *planner, ProductSource *chain);
