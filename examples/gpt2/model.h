// GPT-2 in device memory, and its decode step. All arithmetic is in model.fus.
#pragma once

#include "support.h"

typedef struct {
  float *weight, *bias;
} Affine;

typedef struct {
  Affine attention_norm, qkv, attention_out, mlp_norm, mlp_in, mlp_out;
  float *cache;
} Layer;

typedef struct {
  int64_t V, S, C, H, D, F; // as in model.fus
  float eps;
  int layer_count;
  Layer *layers;
  float *token_table, *position_table;
  Affine last_norm;

  // What a step reads and writes.
  int64_t *prompt, *token, *position;
  float *x, *scores, *attended, *hidden, *logits;
  void *workspace;
  size_t workspace_bytes;
  cudaStream_t stream;
} Model;

// Its memory lasts as long as the process.
Model load_model(const char *folder);
// Goes back to position 0. `prompt` has S entries, padded with -1.
void start_prompt(const Model *m, const int64_t *prompt);
// Queues the kernels that turn `token` into `logits`, pick the next `token`, and add one to `position`.
void queue_step(const Model *m);
