// `--backward FUSION:NAME,...`, which writes a fusion's backward pass in place of the file's fusions.
//
//   fusion f(x: f32[N], w: f32[N]) -> (y: f32)       with --backward f:w gives
//   fusion f_backward(x: f32[N], w: f32[N], y_grad: f32[N]) -> (w_grad: f32)
#pragma once

#include "frontend/context.h"
#include "frontend/frontend.h"

// Whether one of the requests names this fusion.
bool is_requested(StringList requests, const char *fusion);
// Applies the requests, in order, to the finished graph. So a later one may name the backward pass itself.
void derive_backward(Context *c, StringList requests);
// Drops the fusions that no request names, unless there is none at all.
void keep_requested(Module *module, StringList requests);
