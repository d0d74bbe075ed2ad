// The model on the device, and the launches of a step. model.fus says what the sizes and the tensors are.
#pragma once

#include <cuda_runtime_api.h>

#include "config.h"

enum { PAGE = 16 };

typedef struct {
  void *weights, *scales;
} Matrix;

typedef struct {
  void *attention_norm, *query_norm, *key_norm, *feed_forward_norm, *keys, *values;
  Matrix qkv, out, gate, up, down;
} Layer;

typedef struct {
  float temperature, top_p; // a temperature of 0 picks the likeliest token
  int64_t top_k, seed;
} Sampling;

typedef struct {
  Config config;
  Sampling sampling;
  int64_t P, W;
  Layer *layers;
  void *embeddings, *norm, *head, *turns, *draws;
  size_t element_bytes, weight_bytes; // the second counts what a step reads
  cudaStream_t stream;
} Model;

// N tokens of B requests, which take a step together: their prompts, or one token each.
typedef struct {
  int64_t N, B;
  bool is_prefill;
  int32_t *tokens, *positions, *slots, *last, *table; // on the host, in one array that each step copies to `inputs`
  int32_t *chosen;                                    // on the host
  int32_t *inputs;
  void *x, *queries, *k, *v, *attended, *logits, *outputs, *workspace;
  size_t input_bytes, workspace_bytes, needed_bytes;
  void *graph; // of a batch that is recorded
} Batch;

void check_cuda(cudaError_t status);
// The cache gets P pages, and a request up to W of them. Without a folder, the weights are random.
Model load_model(Config config, const char *folder, Sampling sampling, int64_t P, int64_t W);

// Every row is idle at first.
Batch new_batch(const Model *model, int64_t N, int64_t B, bool is_prefill);
void free_batch(Batch *batch);
void set_row(Batch *batch, int64_t row, int32_t token, int position, const int32_t *pages);
void set_idle(Batch *batch, int64_t row);
// Makes its later steps one launch, of a CUDA graph.
void record_step(const Model *model, Batch *batch);
// Enqueues a step with the inputs that the device has.
void queue_step(const Model *model, const Batch *batch);
// Sends the inputs, takes a step, and waits for `chosen`.
void take_step(const Model *model, const Batch *batch);
