// Decides whether a space may overwrite an input while it runs.
#pragma once

#include "passes/schedule/fuse/space.h"

// Whether it reads the input that the sink updates in place.
bool is_overwritten_read(const Expr *read, const Sink *sink);
// True when each overwritten element is read only by the thread that writes it, or behind a barrier by its block. To
// that end it may have each thread own a short digit, such as the two halves of a rotation, or fence a short row.
bool keeps_in_place_reads_private(Space *space);
