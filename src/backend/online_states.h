// Prints online states (ir/combiner.h) as structs with the methods of the other states in the device helpers.
#pragma once

#include "support/arena.h"

// A definition for each online state so far, in the form of the device helpers' text.
const char *online_states_text(Arena *arena);
