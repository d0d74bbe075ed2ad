// `--weights`: tensors from safetensors files.
#pragma once

#include "frontend/frontend.h"
#include "run/array.h"
#include "run/env.h"

typedef struct Weights Weights;

// NULL for no paths. The files stay mapped until the process ends.
Weights *open_weights(Env env, StringList paths);
bool has_weight(const Weights *weights, const char *name);
// Its type must be the parameter's. `origin` becomes words for a message: `tensor 'a.b' of model.safetensors`.
Array read_weight(Env env, Weights *weights, const Param *param, const char **origin);
