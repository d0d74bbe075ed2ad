#include "config.h"

#include <inttypes.h>
#include <string.h>

#include "common.h"

// `otherwise` stands in for a missing one, unless it is 0.
static double positive(const cJSON *json, const char *key, double otherwise) {
  double value = json_item(json, key) ? cJSON_GetNumberValue(json_item(json, key)) : otherwise;
  if (!(value > 0 && value < 2e9)) fail("config.json: %s is missing or out of range", key);
  return value;
}

static int64_t count(const cJSON *json, const char *key, int64_t otherwise) {
  double value = positive(json, key, (double)otherwise);
  if (value != (double)(int64_t)value) fail("config.json: %s must be a whole number", key);
  return (int64_t)value;
}

static void read_rotation(Config *config, const cJSON *json) {
  const cJSON *rope = json_item(json, json_item(json, "rope_scaling") ? "rope_scaling" : "rope_parameters");
  const char *kind = json_string(rope, "rope_type", json_string(rope, "type", "default"));
  config->theta = (float)positive(rope, "rope_theta", positive(json, "rope_theta", 10000));
  config->factor = strcmp(kind, "default") ? (float)positive(rope, "factor", 0) : 1;
  config->many = 1; // with `trained` at 0, every pair slows down
  if (!strcmp(kind, "llama3")) {
    config->few = (float)positive(rope, "low_freq_factor", 0);
    config->many = (float)positive(rope, "high_freq_factor", 0);
    config->trained = (float)positive(rope, "original_max_position_embeddings", 0);
  } else if (strcmp(kind, "default") != 0 && strcmp(kind, "linear") != 0) {
    fail("config.json: the rope_type must be default, linear or llama3, not %s", kind);
  }
}

static void add_end_tokens(Config *config, const cJSON *json) {
  const cJSON *given = json_item(json, "eos_token_id");
  bool is_list = cJSON_IsArray(given);
  for (const cJSON *token = is_list ? given->child : given; token; token = is_list ? token->next : NULL) {
    if (config->end_token_count == sizeof config->end_tokens / sizeof(int)) fail("eos_token_id has too many tokens");
    config->end_tokens[config->end_token_count++] = token->valueint;
  }
}

Config read_config(const char *folder) {
  cJSON *json = read_json(folder, "config.json"), *generation = read_json(folder, "generation_config.json");
  if (!json) fail("%s has no config.json", folder);
  const char *family = json_string(json, "model_type", "missing");
  bool is_qwen = !strcmp(family, "qwen3");
  if (!is_qwen && strcmp(family, "llama") != 0) fail("config.json: model_type must be llama or qwen3, not %s", family);
  if (strcmp(json_string(json, "hidden_act", "silu"), "silu") != 0) fail("config.json: hidden_act must be silu");
  const char *const unsupported[] = {"attention_bias", "mlp_bias", "use_sliding_window", "quantization_config", NULL};
  for (const char *const *key = unsupported; *key; key++)
    if (json_item(json, *key) && !cJSON_IsFalse(json_item(json, *key))) fail("config.json: %s is not supported", *key);

  const char *dtype = json_string(json, "dtype", json_string(json, "torch_dtype", "float32"));
  int64_t heads = count(json, "num_attention_heads", 0);
  Config config = {.type = !strcmp(dtype, "bfloat16")  ? "bf16"
                           : !strcmp(dtype, "float16") ? "f16"
                                                       : "f32",
                   .L = count(json, "num_hidden_layers", 0),
                   .C = count(json, "hidden_size", 0),
                   .H = count(json, "num_key_value_heads", heads),
                   .F = count(json, "intermediate_size", 0),
                   .V = count(json, "vocab_size", 0),
                   .longest = count(json, "max_position_embeddings", 2048),
                   .has_head_norms = is_qwen,
                   .is_tied = cJSON_IsTrue(json_item(json, "tie_word_embeddings")),
                   .eps = (float)positive(json, "rms_norm_eps", 1e-6)};
  config.G = heads / config.H;
  config.D = count(json, "head_dim", is_qwen ? 128 : config.C / heads);
  if (heads % config.H || config.D % 2) fail("config.json: the heads must be of an even width, and in equal groups");
  read_rotation(&config, json);
  add_end_tokens(&config, json_item(generation, "eos_token_id") ? generation : json);
  cJSON_Delete(json);
  cJSON_Delete(generation);
  return config;
}

int quantization_group(const Config *config) {
  int group = 128;
  while ((config->C | config->F | config->H * config->G * config->D) % group) group /= 2;
  return group;
}

char *fusec_flags(const Config *c, bool is_quantized) {
  if (is_quantized && quantization_group(c) < 2) fail("4-bit weights need rows of an even length");
  return text_of("-D T=%s -D HEAD_NORMS=%d -D QUANTIZED=%d -D GROUP=%d --bind C=%" PRId64 " --bind H=%" PRId64
                 " --bind G=%" PRId64 " --bind D=%" PRId64 " --bind F=%" PRId64 " --bind V=%" PRId64,
                 c->type, c->has_head_norms, is_quantized, quantization_group(c), c->C, c->H, c->G, c->D, c->F, c->V);
}
