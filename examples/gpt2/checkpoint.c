#include "checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("gpt2: error: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  exit(EXIT_FAILURE);
}

static File map_file(const char *folder, const char *name) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  struct stat status;
  int descriptor = open(path, O_RDONLY);
  if (descriptor < 0 || fstat(descriptor, &status)) fail("cannot read %s: %s", path, strerror(errno));
  if (!status.st_size) fail("%s is empty", path);
  File file = {mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0), (size_t)status.st_size};
  if (file.bytes == MAP_FAILED) fail("cannot read %s: %s", path, strerror(errno));
  close(descriptor);
  return file;
}

// Refuses the variants of GPT-2 that model.fus does not compute.
static void require_setting(const Checkpoint *checkpoint, const char *key, const char *usual_json) {
  const cJSON *given = cJSON_GetObjectItem(checkpoint->config, key);
  cJSON *usual = cJSON_Parse(usual_json);
  if (given && !cJSON_Compare(given, usual, 1))
    fail("%s/config.json: %s must be %s", checkpoint->folder, key, usual_json);
  cJSON_Delete(usual);
}

Checkpoint open_checkpoint(const char *folder) {
  File config = map_file(folder, "config.json");
  Checkpoint checkpoint = {.folder = folder, .config = cJSON_ParseWithLength(config.bytes, config.size)};
  munmap((void *)config.bytes, config.size);
  if (!checkpoint.config) fail("%s/config.json is not JSON", folder);
  require_setting(&checkpoint, "activation_function", "\"gelu_new\"");
  require_setting(&checkpoint, "scale_attn_weights", "true");
  require_setting(&checkpoint, "scale_attn_by_inverse_layer_idx", "false");
  require_setting(&checkpoint, "tie_word_embeddings", "true");

  // A safetensors file is the length of its header, the header in JSON, and the tensors' bytes.
  File weights = checkpoint.weights = map_file(folder, "model.safetensors");
  uint64_t header_size = 0;
  if (weights.size >= sizeof header_size) memcpy(&header_size, weights.bytes, sizeof header_size);
  if (header_size && header_size <= weights.size - sizeof header_size)
    checkpoint.tensors = cJSON_ParseWithLength(weights.bytes + sizeof header_size, header_size);
  if (!checkpoint.tensors) fail("%s/model.safetensors is not a safetensors file", folder);
  checkpoint.data_start = sizeof header_size + header_size;
  return checkpoint;
}

void close_checkpoint(Checkpoint *checkpoint) {
  cJSON_Delete(checkpoint->config);
  cJSON_Delete(checkpoint->tensors);
  munmap((void *)checkpoint->weights.bytes, checkpoint->weights.size);
}

double config_number(const Checkpoint *checkpoint, const char *key, double otherwise) {
  const cJSON *item = cJSON_GetObjectItem(checkpoint->config, key);
  double value = !item || cJSON_IsNull(item) ? otherwise : cJSON_GetNumberValue(item);
  if (!(value > 0 && value < 1 << 24)) fail("%s/config.json: %s is missing or out of range", checkpoint->folder, key);
  return value;
}

const void *tensor_bytes(const Checkpoint *checkpoint, const char *name, int64_t elements) {
  // A model that was saved with its head has this prefix.
  char prefixed[128];
  snprintf(prefixed, sizeof prefixed, "transformer.%s", name);
  const cJSON *entry = cJSON_GetObjectItem(checkpoint->tensors, name);
  if (!entry) entry = cJSON_GetObjectItem(checkpoint->tensors, prefixed);
  if (!entry) fail("%s/model.safetensors has no tensor %s", checkpoint->folder, name);

  const char *type = cJSON_GetStringValue(cJSON_GetObjectItem(entry, "dtype"));
  const cJSON *offsets = cJSON_GetObjectItem(entry, "data_offsets");
  double start = cJSON_GetNumberValue(cJSON_GetArrayItem(offsets, 0));
  double end = cJSON_GetNumberValue(cJSON_GetArrayItem(offsets, 1));
  if (!type || strcmp(type, "F32") != 0) fail("%s/model.safetensors: %s is not F32", checkpoint->folder, name);
  if (end - start != (double)elements * sizeof(float))
    fail("%s/model.safetensors: %s does not have the size that config.json gives it", checkpoint->folder, name);
  if (start < 0 || end > (double)(checkpoint->weights.size - checkpoint->data_start))
    fail("%s/model.safetensors is cut short in %s", checkpoint->folder, name);
  return checkpoint->weights.bytes + checkpoint->data_start + (size_t)start;
}
