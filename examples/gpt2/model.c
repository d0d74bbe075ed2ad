#include "model.h"

#include <stdio.h>

#include "checkpoint.h"

#define RUN(m, fusion, ...)                                                                                            \
  CHECK(fusion, run(&(fusion##_args){__VA_ARGS__, .workspace = (m)->workspace,                                         \
                                     .workspace_bytes = (m)->workspace_bytes, .stream = (m)->stream}))

// A vector has no columns.
static float *load_tensor(const Model *m, Checkpoint *checkpoint, const char *module, const char *part, int64_t rows,
                          int64_t columns) {
  char name[96];
  snprintf(name, sizeof name, "%s.%s", module, part);
  float *tensor = allocate(m->stream, rows * (columns ? columns : 1), sizeof(float));
  copy_tensor(checkpoint, f32_tensor(name, rows, columns), tensor);
  return tensor;
}

// A norm has 0 inputs.
static Affine load_affine(const Model *m, Checkpoint *checkpoint, int layer, const char *name, int64_t inputs,
                          int64_t outputs) {
  char module[64];
  snprintf(module, sizeof module, "h.%d.%s", layer, name);
  float *stored = load_tensor(m, checkpoint, module, "weight", inputs ? inputs : outputs, inputs ? outputs : 0);
  Affine affine = {stored, load_tensor(m, checkpoint, module, "bias", outputs, 0)};
  if (!inputs) return affine;
  affine.weight = allocate(m->stream, inputs * outputs, sizeof(float));
  RUN(m, transpose_weights, .stored = stored, .weights = affine.weight, .K = inputs, .N = outputs);
  check_cuda(cudaStreamSynchronize(m->stream));
  check_cuda(cudaFree(stored));
  return affine;
}

static Layer load_layer(const Model *m, Checkpoint *checkpoint, int layer) {
  return (Layer){.attention_norm = load_affine(m, checkpoint, layer, "ln_1", 0, m->C),
                 .qkv = load_affine(m, checkpoint, layer, "attn.c_attn", m->C, 3 * m->C),
                 .attention_out = load_affine(m, checkpoint, layer, "attn.c_proj", m->C, m->C),
                 .mlp_norm = load_affine(m, checkpoint, layer, "ln_2", 0, m->C),
                 .mlp_in = load_affine(m, checkpoint, layer, "mlp.c_fc", m->C, m->F),
                 .mlp_out = load_affine(m, checkpoint, layer, "mlp.c_proj", m->F, m->C),
                 .cache = allocate(m->stream, 3 * m->C * m->S, sizeof(float))};
}

// The fusions run one after another, so they share one workspace.
static size_t largest_workspace(const Model *m) {
  size_t needs[8], largest = 0;
  CHECK(remember, query(m->C, m->S, &needs[0]));
  CHECK(score, query(m->H, m->D, m->S, NULL, &needs[1]));
  CHECK(attend, query(m->H, m->S, m->D, NULL, &needs[2]));
  CHECK(add_attention, query(m->C, &needs[3]));
  CHECK(widen, query(m->C, m->F, NULL, &needs[4]));
  CHECK(add_hidden, query(m->C, m->F, &needs[5]));
  CHECK(predict, query(m->C, m->V, NULL, &needs[6]));
  CHECK(advance, query(m->V, m->S, NULL, &needs[7]));
  for (size_t i = 0; i < sizeof needs / sizeof *needs; i++) largest = needs[i] > largest ? needs[i] : largest;
  return largest;
}

static void allocate_state(Model *m) {
  m->prompt = allocate(m->stream, m->S, sizeof(int64_t));
  m->token = allocate(m->stream, 1, sizeof(int64_t));
  m->position = allocate(m->stream, 1, sizeof(int64_t));
  m->x = allocate(m->stream, m->C, sizeof(float));
  m->scores = allocate(m->stream, m->H * m->S, sizeof(float));
  m->attended = allocate(m->stream, m->C, sizeof(float));
  m->hidden = allocate(m->stream, m->F, sizeof(float));
  m->logits = allocate(m->stream, m->V, sizeof(float));
  m->workspace_bytes = largest_workspace(m);
  if (m->workspace_bytes) m->workspace = allocate(m->stream, 1, m->workspace_bytes);
}

Model load_model(const char *folder) {
  Checkpoint checkpoint = open_checkpoint(folder);
  Sizes sizes = read_sizes(&checkpoint);
  Model m = {.V = sizes.V, .S = sizes.S, .C = sizes.C, .H = sizes.H, .D = sizes.D, .F = sizes.F};
  m.eps = sizes.eps;
  m.layer_count = sizes.layers;
  check_cuda(cudaStreamCreate(&m.stream));
  allocate_state(&m);
  m.token_table = load_tensor(&m, &checkpoint, "wte", "weight", m.V, m.C);
  m.position_table = load_tensor(&m, &checkpoint, "wpe", "weight", m.S, m.C);
  m.last_norm.weight = load_tensor(&m, &checkpoint, "ln_f", "weight", m.C, 0);
  m.last_norm.bias = load_tensor(&m, &checkpoint, "ln_f", "bias", m.C, 0);
  m.layers = host_array(m.layer_count, sizeof(Layer));
  for (int i = 0; i < m.layer_count; i++) m.layers[i] = load_layer(&m, &checkpoint, i);
  close_checkpoint(&checkpoint);
  return m;
}

void start_prompt(const Model *m, const int64_t *prompt) {
  upload(m->stream, m->prompt, prompt, (size_t)m->S * sizeof *prompt);
  upload(m->stream, m->token, prompt, sizeof *prompt);
  upload(m->stream, m->position, &(int64_t){0}, sizeof(int64_t));
}

static void queue_layer(const Model *m, const Layer *l) {
  RUN(m, remember, .x = m->x, .norm_w = l->attention_norm.weight, .norm_b = l->attention_norm.bias, .w = l->qkv.weight,
      .b = l->qkv.bias, .position = m->position, .cache = l->cache, .eps = m->eps, .C = m->C, .S = m->S);
  RUN(m, score, .cache = l->cache, .position = m->position, .scores = m->scores, .H = m->H, .D = m->D, .S = m->S);
  RUN(m, attend, .scores = m->scores, .cache = l->cache, .y = m->attended, .H = m->H, .D = m->D, .S = m->S);
  RUN(m, add_attention, .x = m->x, .y = m->attended, .w = l->attention_out.weight, .b = l->attention_out.bias,
      .C = m->C);
  RUN(m, widen, .x = m->x, .norm_w = l->mlp_norm.weight, .norm_b = l->mlp_norm.bias, .w = l->mlp_in.weight,
      .b = l->mlp_in.bias, .eps = m->eps, .hidden = m->hidden, .C = m->C, .F = m->F);
  RUN(m, add_hidden, .x = m->x, .hidden = m->hidden, .w = l->mlp_out.weight, .b = l->mlp_out.bias, .C = m->C,
      .F = m->F);
}

void queue_step(const Model *m) {
  RUN(m, embed, .token = m->token, .position = m->position, .tokens = m->token_table, .positions = m->position_table,
      .x = m->x, .V = m->V, .C = m->C, .S = m->S);
  for (int i = 0; i < m->layer_count; i++) queue_layer(m, &m->layers[i]);
  RUN(m, predict, .x = m->x, .norm_w = m->last_norm.weight, .norm_b = m->last_norm.bias, .tokens = m->token_table,
      .eps = m->eps, .logits = m->logits, .C = m->C, .V = m->V);
  RUN(m, advance, .logits = m->logits, .prompt = m->prompt, .position = m->position, .token = m->token, .V = m->V,
      .S = m->S);
}
