// Reads a Hugging Face checkpoint: a folder with config.json and model.safetensors. Any fault ends the program.
#pragma once

#include <cjson/cJSON.h>
#include <stdint.h>

typedef struct {
  const char *bytes;
  size_t size;
} File;

typedef struct {
  const char *folder;
  File weights;
  size_t data_start;
  cJSON *config, *tensors;
} Checkpoint;

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

Checkpoint open_checkpoint(const char *folder);
void close_checkpoint(Checkpoint *checkpoint);

// A positive number of config.json. `otherwise` stands in for a missing one, unless it is 0.
double config_number(const Checkpoint *checkpoint, const char *key, double otherwise);
// The bytes of an f32 tensor with this many elements, until the checkpoint is closed.
const void *tensor_bytes(const Checkpoint *checkpoint, const char *name, int64_t elements);
