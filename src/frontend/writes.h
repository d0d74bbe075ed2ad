// Updates in place.
#pragma once

#include "frontend/value.h"

// Gives the object `target` new contents, which every tensor that shares its memory then sees. Where those are an
// update of its current ones, only the elements that this writes are touched.
void overwrite(Context *c, const Value *target, const Value *contents);
