// A Hugging Face checkpoint: a folder with config.json and model.safetensors. Any fault ends the program.
#pragma once

#include "kernels.h" // fusec --loader adds the reader and the writer of safetensors
#include "support.h"

typedef struct {
  const char *folder;
  cJSON *config;
  FusecWeights weights;
} Checkpoint;

typedef struct {
  int64_t V, S, C, H, D, F; // as in model.fus
  float eps;
  int layers;
} Sizes;

// A vector has no columns.
static inline FusecTensor f32_tensor(const char *name, int64_t rows, int64_t columns) {
  return (FusecTensor){.name = name, .type = "f32", .rank = columns ? 2 : 1, .shape = {rows, columns}};
}

Checkpoint open_checkpoint(const char *folder);
// The same, without the weights.
Checkpoint open_config(const char *folder);
void close_checkpoint(Checkpoint *checkpoint);

Sizes read_sizes(const Checkpoint *checkpoint);
// To the device.
void copy_tensor(Checkpoint *checkpoint, FusecTensor wanted, void *memory);
// The folder exists.
void save_checkpoint(const char *folder, const cJSON *config, const FusecTensor *tensors, int count);
