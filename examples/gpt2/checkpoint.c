#include "checkpoint.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

// Refuses the variants of GPT-2 that model.fus does not compute.
static void require_setting(const Checkpoint *checkpoint, const char *key, const char *usual_json) {
  const cJSON *given = cJSON_GetObjectItem(checkpoint->config, key);
  cJSON *usual = cJSON_Parse(usual_json);
  if (given && !cJSON_Compare(given, usual, 1))
    fail("%s/config.json: %s must be %s", checkpoint->folder, key, usual_json);
  cJSON_Delete(usual);
}

static char *path_in(const char *folder, const char *name, char path[PATH_MAX]) {
  if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX) fail("the path %s is too long", folder);
  return path;
}

Checkpoint open_config(const char *folder) {
  char path[PATH_MAX];
  File config = map_file(path_in(folder, "config.json", path));
  Checkpoint checkpoint = {.folder = folder, .config = cJSON_ParseWithLength(config.bytes, config.size)};
  munmap((void *)config.bytes, config.size);
  if (!checkpoint.config) fail("%s/config.json is not JSON", folder);
  require_setting(&checkpoint, "activation_function", "\"gelu_new\"");
  require_setting(&checkpoint, "scale_attn_weights", "true");
  require_setting(&checkpoint, "scale_attn_by_inverse_layer_idx", "false");
  require_setting(&checkpoint, "tie_word_embeddings", "true");
  return checkpoint;
}

Checkpoint open_checkpoint(const char *folder) {
  Checkpoint checkpoint = open_config(folder);
  if (!fusec_weights_open(&checkpoint.weights, folder)) fail("%s", checkpoint.weights.error);
  return checkpoint;
}

void close_checkpoint(Checkpoint *checkpoint) {
  cJSON_Delete(checkpoint->config);
  fusec_weights_close(&checkpoint->weights);
}

// A positive number. `otherwise` stands in for a missing one, unless it is 0.
static double config_number(const Checkpoint *checkpoint, const char *key, double otherwise) {
  const cJSON *item = cJSON_GetObjectItem(checkpoint->config, key);
  double value = !item || cJSON_IsNull(item) ? otherwise : cJSON_GetNumberValue(item);
  if (!(value > 0 && value < 1 << 24)) fail("%s/config.json: %s is missing or out of range", checkpoint->folder, key);
  return value;
}

Sizes read_sizes(const Checkpoint *checkpoint) {
  Sizes sizes = {.V = (int64_t)config_number(checkpoint, "vocab_size", 0),
                 .S = (int64_t)config_number(checkpoint, "n_positions", 0),
                 .C = (int64_t)config_number(checkpoint, "n_embd", 0),
                 .H = (int64_t)config_number(checkpoint, "n_head", 0),
                 .eps = (float)config_number(checkpoint, "layer_norm_epsilon", 1e-5),
                 .layers = (int)config_number(checkpoint, "n_layer", 0)};
  if (!sizes.H || sizes.C % sizes.H) fail("%s/config.json: n_head does not divide n_embd", checkpoint->folder);
  sizes.D = sizes.C / sizes.H;
  sizes.F = (int64_t)config_number(checkpoint, "n_inner", 4 * (double)sizes.C);
  return sizes;
}

void copy_tensor(Checkpoint *checkpoint, FusecTensor wanted, void *memory) {
  // A model that was saved with its head has this prefix.
  char prefixed[128];
  snprintf(prefixed, sizeof prefixed, "transformer.%s", wanted.name);
  if (fusec_weights_have(&checkpoint->weights, prefixed)) wanted.name = prefixed;
  if (!fusec_weights_copy(&checkpoint->weights, &wanted, memory)) fail("%s", checkpoint->weights.error);
  check_cuda(cudaDeviceSynchronize());
}

// Each file takes its name only once it is whole, so an earlier one survives a failure.
void save_checkpoint(const char *folder, const cJSON *config, const FusecTensor *tensors, int count) {
  char path[PATH_MAX], partial[PATH_MAX], *text = cJSON_Print(config);
  if (!fusec_save_tensors(path_in(folder, "model.safetensors", path), tensors, count))
    fail("cannot write %s: %s", path, strerror(errno));
  path_in(folder, "config.json", path);
  FILE *file = fopen(path_in(folder, "config.json.partial", partial), "w");
  if (!file || fputs(text, file) < 0 || fclose(file) || rename(partial, path)) {
    const char *reason = strerror(errno);
    remove(partial);
    fail("cannot write %s: %s", path, reason);
  }
  cJSON_free(text);
}
