// NumPy's `.npy` files.
#pragma once

#include "run/array.h"
#include "run/env.h"

// The file's array, converted to `type`. Floats are rounded; an integer that does not fit is an error.
Array read_npy(Env env, const Source *file, Type type);
// The format has no bf16 or f8, so those become f32, which is exact.
void print_npy(Text *out, const Array *array);
