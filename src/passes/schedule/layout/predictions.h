// What `--explain` says of the cost model's choices.
#pragma once

#include "ir/schedule.h"

// The time of a launch of regions, and the runner-up of the one that takes longest.
const char *describe_prediction(Arena *arena, const Launch *launch);
