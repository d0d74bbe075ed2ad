// A model's config.json.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  const char *type;            // as fusec spells it
  int64_t L, C, H, G, D, F, V; // layers, and the sizes of model.fus
  int64_t longest;             // context, in tokens
  bool has_head_norms, is_tied;
  float eps, theta, factor, few, many, trained; // see `tabulate_turns`
  int end_tokens[16], end_token_count;
} Config;

Config read_config(const char *folder);
// The flags with which fusec builds model.fus for this model.
char *fusec_flags(const Config *config, bool is_quantized);
int quantization_group(const Config *config);
