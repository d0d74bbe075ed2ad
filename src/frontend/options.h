// The keywords that most of PyTorch's functions take, and that say nothing of the values: `device`, `memory_format`,
// `out`.
#pragma once

#include "frontend/value.h"

typedef struct {
  const Value *memory_format, *out; // or NULL
} Options;

// What `torch.channels_last` and its like mean, or NULL.
const Value *option_named(Context *c, const char *name);
// Whether the keyword is one of these.
bool take_option(Context *c, Options *options, const char *name, const Value *value);
// What the call gives, once the function called `name` has given `result`.
const Value *apply_options(Context *c, const Options *options, const char *name, const Value *result);
