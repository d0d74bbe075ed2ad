#include "model.h"

#include "common.h"
#include "kernels.h"

// Launches a fusion in the model's stream, with the workspace of `b`.
#define RUN(fusion, ...)                                                                                               \
  check(fusion##_error, fusion##_run(&(fusion##_args){__VA_ARGS__, .workspace = b->workspace,                          \
                                                      .workspace_bytes = b->workspace_bytes, .stream = m->stream}))
// Grows the workspace of `b` to what a fusion needs. The arguments are those of its query, but for the last.
#define RESERVE(fusion, ...) (check(fusion##_error, fusion##_query(__VA_ARGS__, &b->needed_bytes)), reserve(b))

static void check(const char *(*explain)(int), int status) {
  if (status) fail("%s", explain(status));
}

void check_cuda(cudaError_t status) {
  if (status) fail("%s", cudaGetErrorString(status));
}

// Of zeros.
static void *device_array(int64_t count, size_t item_bytes) {
  void *array = NULL;
  check_cuda(cudaMalloc(&array, (size_t)count * item_bytes));
  check_cuda(cudaMemset(array, 0, (size_t)count * item_bytes));
  return array;
}

static void reserve(Batch *b) {
  if (b->needed_bytes <= b->workspace_bytes) return;
  check_cuda(cudaFree(b->workspace));
  b->workspace = device_array(1, b->workspace_bytes = b->needed_bytes);
}

typedef struct {
  Model *model;
  FusecWeights *files; // NULL for random weights
  Batch *scratch;
  int layer; // -1 outside the layers
} Loader;

// A vector has no rows.
static void fill(const Loader *loader, const char *name, int64_t rows, int64_t columns, void *memory) {
  const Model *m = loader->model;
  Batch *b = loader->scratch;
  char *full =
      loader->layer < 0 ? text_of("%s.weight", name) : text_of("model.layers.%d.%s.weight", loader->layer, name);
  FusecTensor wanted = {
      .name = full, .type = m->config.type, .rank = rows ? 2 : 1, .shape = {rows ? rows : columns, columns}};
  if (loader->files && !fusec_weights_copy(loader->files, &wanted, memory)) fail("%s", loader->files->error);
  if (!loader->files) {
    RESERVE(invent, rows ? rows : 1, columns, 0, NULL);
    RUN(invent, .R = rows ? rows : 1, .K = columns, .seed = (int64_t)m->weight_bytes, .weights = memory);
  }
  free(full);
}

static void *load_tensor(const Loader *loader, const char *name, int64_t rows, int64_t columns) {
  int64_t count = (rows ? rows : 1) * columns;
  void *memory = device_array(count, loader->model->element_bytes);
  fill(loader, name, rows, columns, memory);
  loader->model->weight_bytes += (size_t)count * loader->model->element_bytes;
  return memory;
}

// Takes the weights over, and replaces them if they are to have 4 bits.
static Matrix as_matrix(const Loader *loader, void *weights, int64_t R, int64_t K) {
  if (BITS != 4) return (Matrix){weights, NULL};
  Model *m = loader->model;
  Batch *b = loader->scratch;
  int64_t groups = R * K / quantization_group(&m->config);
  Matrix matrix = {device_array(R * K / 2, 1), device_array(groups, m->element_bytes)};
  RESERVE(quantize, R, K, NULL, NULL);
  RUN(quantize, .weights = weights, .codes = matrix.weights, .scales = matrix.scales, .R = R, .K = K);
  check_cuda(cudaStreamSynchronize(m->stream));
  check_cuda(cudaFree(weights));
  m->weight_bytes -= (size_t)(R * K - groups) * m->element_bytes - (size_t)(R * K / 2);
  return matrix;
}

static Matrix load_matrix(const Loader *loader, const char *name, int64_t rows, int64_t columns) {
  return as_matrix(loader, load_tensor(loader, name, rows, columns), rows, columns);
}

static Layer load_layer(const Loader *loader) {
  Model *m = loader->model;
  const Config *c = &m->config;
  int64_t keys = c->H * c->D, queries = keys * c->G;
  size_t row_bytes = (size_t)c->C * m->element_bytes;
  char *qkv = device_array(queries + 2 * keys, row_bytes);
  fill(loader, "self_attn.q_proj", queries, c->C, qkv);
  fill(loader, "self_attn.k_proj", keys, c->C, qkv + (size_t)queries * row_bytes);
  fill(loader, "self_attn.v_proj", keys, c->C, qkv + (size_t)(queries + keys) * row_bytes);
  m->weight_bytes += (size_t)(queries + 2 * keys) * row_bytes;
  return (Layer){.attention_norm = load_tensor(loader, "input_layernorm", 0, c->C),
                 .query_norm = c->has_head_norms ? load_tensor(loader, "self_attn.q_norm", 0, c->D) : NULL,
                 .key_norm = c->has_head_norms ? load_tensor(loader, "self_attn.k_norm", 0, c->D) : NULL,
                 .feed_forward_norm = load_tensor(loader, "post_attention_layernorm", 0, c->C),
                 .keys = device_array(m->P * PAGE * keys, m->element_bytes),
                 .values = device_array(m->P * PAGE * keys, m->element_bytes),
                 .qkv = as_matrix(loader, qkv, queries + 2 * keys, c->C),
                 .out = load_matrix(loader, "self_attn.o_proj", c->C, queries),
                 .gate = load_matrix(loader, "mlp.gate_proj", c->F, c->C),
                 .up = load_matrix(loader, "mlp.up_proj", c->F, c->C),
                 .down = load_matrix(loader, "mlp.down_proj", c->C, c->F)};
}

Model load_model(Config c, const char *folder, Sampling sampling, int64_t P, int64_t W) {
  if (strcmp(fusec_flags(&c, BITS == 4), BUILT_WITH) != 0) fail("this was built for another model; run make again");
  Model model = {.config = c, .sampling = sampling, .P = P, .W = W, .element_bytes = fusec_type(c.type)->bytes},
        *m = &model;
  FusecWeights files = {0};
  if (folder && !fusec_weights_open(&files, folder)) fail("%s", files.error);
  check_cuda(cudaStreamCreate(&m->stream));
  Batch *b = &(Batch){0};
  Loader loader = {m, folder ? &files : NULL, b, -1};
  m->embeddings = load_tensor(&loader, "model.embed_tokens", c.V, c.C);
  if (!c.is_tied) m->weight_bytes = 0; // a step reads only a row of them
  m->head = c.is_tied ? m->embeddings : load_tensor(&loader, "lm_head", c.V, c.C);
  m->norm = load_tensor(&loader, "model.norm", 0, c.C);
  m->layers = host_array((size_t)c.L, sizeof *m->layers);
  for (loader.layer = 0; loader.layer < c.L; loader.layer++) m->layers[loader.layer] = load_layer(&loader);
  m->draws = device_array(1, sizeof(int64_t));
  m->turns = device_array(W * PAGE * c.D, sizeof(float));
  RUN(tabulate_turns, W * PAGE, c.D, c.theta, c.factor, c.few, c.many, c.trained, .turns = m->turns);
  check_cuda(cudaStreamSynchronize(m->stream));
  check_cuda(cudaFree(b->workspace));
  fusec_weights_close(&files);
  return model;
}

static void reserve_for_step(const Model *m, Batch *b) {
  const Config *c = &m->config;
  RESERVE(embed, b->N, c->V, c->C, NULL);
  RESERVE(remember, b->N, c->C, m->W * PAGE, c->D, c->H, c->G, m->P, NULL);
  if (b->is_prefill) {
    RESERVE(gather_prompts, b->N, m->P, c->H, c->D, NULL, NULL);
    RESERVE(attend_in_prompts, b->N, c->H, c->G, c->D, NULL);
  } else {
    RESERVE(attend_in_cache, b->N, c->H, c->G, c->D, m->P, m->W, NULL);
  }
  RESERVE(finish_layer, b->N, c->C, c->H, c->G, c->D, c->F);
  RESERVE(predict, b->N, c->C, b->B, c->V, NULL);
  RESERVE(pick_likeliest, b->B, c->V, NULL);
  if (m->sampling.temperature > 0) RESERVE(draw, b->B, c->V, m->sampling.top_k, m->sampling.seed, NULL);
}

Batch new_batch(const Model *m, int64_t N, int64_t B, bool is_prefill) {
  const Config *c = &m->config;
  int64_t stride = (N + 63) / 64 * 64, keys = N * c->H * c->D; // the stride keeps each input aligned
  Batch b = {
      .N = N, .B = B, .is_prefill = is_prefill, .input_bytes = (size_t)(4 * stride + B * m->W) * sizeof(int32_t)};
  b.tokens = host_array(b.input_bytes, 1);
  b.positions = b.tokens + stride, b.slots = b.tokens + 2 * stride, b.last = b.tokens + 3 * stride,
  b.table = b.tokens + 4 * stride;
  for (int row = 0; row < N; row++) set_idle(&b, b.last[row] = row);
  b.chosen = host_array((size_t)B, sizeof *b.chosen);
  b.inputs = device_array(1, b.input_bytes);
  b.x = device_array(N * c->C, m->element_bytes);
  b.queries = device_array(keys * c->G, m->element_bytes), b.attended = device_array(keys * c->G, m->element_bytes);
  b.k = device_array(keys, m->element_bytes), b.v = device_array(keys, m->element_bytes);
  b.logits = device_array(B * c->V, sizeof(float)), b.outputs = device_array(B, sizeof *b.chosen);
  reserve_for_step(m, &b);
  return b;
}

void free_batch(Batch *b) {
  void *arrays[] = {b->inputs, b->x, b->queries, b->k, b->v, b->attended, b->logits, b->outputs, b->workspace};
  for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) check_cuda(cudaFree(arrays[i]));
  free(b->tokens);
  free(b->chosen);
}

void set_row(Batch *b, int64_t row, int32_t token, int position, const int32_t *pages) {
  b->tokens[row] = token;
  b->positions[row] = position;
  b->slots[row] = pages[position / PAGE] * PAGE + position % PAGE;
}

void set_idle(Batch *b, int64_t row) { b->tokens[row] = b->positions[row] = 0, b->slots[row] = -1; }

static const int32_t *on_device(const Batch *b, const int32_t *input) { return b->inputs + (input - b->tokens); }

static void queue_layer(const Model *m, const Batch *b, const Layer *l) {
  const Config *c = &m->config;
  const int32_t *positions = on_device(b, b->positions), *slots = on_device(b, b->slots);
#define HEADS .N = b->N, .H = c->H, .D = c->D
  RUN(remember, b->x, positions, slots, m->turns, l->attention_norm, l->qkv.weights, l->qkv.scales, l->query_norm,
      l->key_norm, l->keys, l->values, c->eps, b->queries, HEADS, .G = c->G, .C = c->C, .S = m->W * PAGE, .P = m->P);
  if (b->is_prefill) {
    RUN(gather_prompts, slots, l->keys, l->values, b->k, b->v, HEADS, .P = m->P);
    RUN(attend_in_prompts, b->queries, b->k, b->v, positions, b->attended, HEADS, .G = c->G);
  } else {
    RUN(attend_in_cache, b->queries, l->keys, l->values, on_device(b, b->table), positions, b->attended, HEADS,
        .G = c->G, .P = m->P, .W = m->W);
  }
  RUN(finish_layer, b->x, b->attended, l->feed_forward_norm, l->out.weights, l->out.scales, l->gate.weights,
      l->gate.scales, l->up.weights, l->up.scales, l->down.weights, l->down.scales, c->eps, HEADS, .G = c->G, .C = c->C,
      .F = c->F);
}

static void queue_launches(const Model *m, const Batch *b) {
  const Config *c = &m->config;
  const Sampling *s = &m->sampling;
  RUN(embed, on_device(b, b->tokens), m->embeddings, b->x, .N = b->N, .V = c->V, .C = c->C);
  for (int layer = 0; layer < c->L; layer++) queue_layer(m, b, &m->layers[layer]);
  RUN(predict, b->x, on_device(b, b->last), m->norm, m->head, c->eps, b->logits, .N = b->N, .B = b->B, .V = c->V,
      .C = c->C);
  if (s->temperature > 0)
    RUN(draw, b->logits, s->temperature, s->top_k, s->top_p, s->seed, m->draws, b->outputs, .B = b->B, .V = c->V);
  else
    RUN(pick_likeliest, b->logits, b->outputs, .B = b->B, .V = c->V);
}

#ifdef EMULATED // which has no graphs
void record_step(const Model *m, Batch *b) { (void)m, (void)b; }
void queue_step(const Model *m, const Batch *b) { queue_launches(m, b); }
#else
void record_step(const Model *m, Batch *b) {
  take_step(m, b); // it loads the kernels, which a capture does not allow
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  check_cuda(cudaStreamBeginCapture(m->stream, cudaStreamCaptureModeGlobal));
  queue_launches(m, b);
  check_cuda(cudaStreamEndCapture(m->stream, &graph));
  check_cuda(cudaGraphInstantiate(&executable, graph, 0));
  check_cuda(cudaGraphDestroy(graph));
  b->graph = executable;
}

void queue_step(const Model *m, const Batch *b) {
  if (b->graph)
    check_cuda(cudaGraphLaunch(b->graph, m->stream));
  else
    queue_launches(m, b);
}
#endif

void take_step(const Model *m, const Batch *b) {
  check_cuda(cudaMemcpyAsync(b->inputs, b->tokens, b->input_bytes, cudaMemcpyHostToDevice, m->stream));
  queue_step(m, b);
  check_cuda(
      cudaMemcpyAsync(b->chosen, b->outputs, (size_t)b->B * sizeof *b->chosen, cudaMemcpyDeviceToHost, m->stream));
  check_cuda(cudaStreamSynchronize(m->stream));
}
