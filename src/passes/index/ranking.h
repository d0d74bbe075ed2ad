// Lowers the rounds of a small `topk` to a `Ranking` (device/66_ranking.cuh), where lanes of one warp hold the row.
#pragma once

#include "passes/index/nests.h"

// False unless the reduction is such a round. Its loads are done.
bool emit_ranked_round(Lowering *lowering, Expr *reduce);
