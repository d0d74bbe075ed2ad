// Trains GPT-2 on a file of tokens, and saves a checkpoint. All arithmetic is in train.fus.
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint.h"

static const char usage[] = "usage: train [options] MODEL TOKENS OUTPUT\n"
                            "  MODEL      a folder with config.json and model.safetensors\n"
                            "  TOKENS     a file of 16-bit token numbers, little-endian\n"
                            "  OUTPUT     the folder for the trained checkpoint\n"
                            "  -r SEED    start from random weights, so that MODEL needs only config.json\n"
                            "  -n STEPS   (1000)\n"
                            "  -b COUNT   sequences in a step (16)\n"
                            "  -t COUNT   tokens in a sequence (the model's context)\n"
                            "  -l RATE    the highest learning rate (6e-4)\n"
                            "  -w STEPS   in which the rate rises to that; it then falls to a tenth (100)\n";

typedef struct {
  int64_t steps, warm_up, B, T;
  int64_t seed; // or -1
  double rate;
  const char *model, *tokens, *output;
} Options;

typedef struct {
  const uint16_t *at;
  int64_t count;
} Tokens;

// The tensors of the checkpoint, in the order of train.fus.
typedef struct {
  FusecTensor *tensors;
  char (*names)[48];
  int count;
  int64_t weights; // the number of all elements
  // Where the parts after the token table start.
  int64_t position_table, matrices, vectors, last_norm;
} Layout;

typedef struct {
  Sizes sizes;
  Layout layout;
  int64_t B, T;
  cudaStream_t stream;
  // In device memory.
  float *weights, *gradient, *mean, *square, *loss_and_norm;
  void *rounded, *batch, *workspace;
  size_t workspace_bytes;
} Trainer;

// The fusions' arguments that stay the same, as fields of their structs.
#define MODEL_SIZES(t) .V = (t)->sizes.V, .S = (t)->sizes.S, .H = (t)->sizes.H, .D = (t)->sizes.D, .F = (t)->sizes.F
#define PART(t, name)                                                                                                  \
  .name = (char *)(t)->rounded + (t)->layout.name * NARROW_BYTES, .d_##name = (t)->gradient + (t)->layout.name
#define RUN(t, fusion, ...)                                                                                            \
  CHECK(fusion, run(&(fusion##_args){__VA_ARGS__, .workspace = (t)->workspace,                                         \
                                     .workspace_bytes = (t)->workspace_bytes, .stream = (t)->stream}))

static double parse_rate(const char *text) {
  char *end;
  double rate = strtod(text, &end);
  if (end == text || *end || !(rate >= 0 && rate <= 1)) fail("the rate must be a number from 0 to 1, not '%s'", text);
  return rate;
}

static Options parse_options(int argc, char **argv) {
  Options options = {.steps = 1000, .warm_up = 100, .B = 16, .seed = -1, .rate = 6e-4};
  int option;
  while ((option = getopt(argc, argv, "r:n:b:t:l:w:")) != -1 && option != '?') {
    if (option == 'r') options.seed = parse_number(optarg, "the seed", 0, INT32_MAX);
    if (option == 'n') options.steps = parse_number(optarg, "the number of steps", 0, INT32_MAX);
    if (option == 'b') options.B = parse_number(optarg, "the number of sequences", 1, 1 << 20);
    if (option == 't') options.T = parse_number(optarg, "the length of a sequence", 1, 1 << 20);
    if (option == 'l') options.rate = parse_rate(optarg);
    if (option == 'w') options.warm_up = parse_number(optarg, "the number of warm-up steps", 0, INT32_MAX);
  }
  if (option == '?' || argc - optind != 3) {
    fputs(usage, stderr);
    exit(2);
  }
  options.model = argv[optind];
  options.tokens = argv[optind + 1];
  options.output = argv[optind + 2];
  return options;
}

// Any two letters of a text would pass for a token.
static bool is_text(File file) {
  enum { SAMPLE = 4096 };
  for (size_t i = 0; i < file.size && i < SAMPLE; i++)
    if ((unsigned char)file.bytes[i] < ' ' && !memchr("\t\r\n", file.bytes[i], 3)) return false;
  return true;
}

static Tokens read_tokens(const char *path, const Trainer *t) {
  File file = map_file(path);
  bool is_npy = file.size >= 6 && memcmp(file.bytes, "\x93NUMPY", 6) == 0;
  if (file.size % 2 || is_npy || is_text(file))
    fail("%s is not a plain file of 16-bit tokens; NumPy writes one with tokens.astype('<u2').tofile(path)", path);
  Tokens tokens = {(const uint16_t *)file.bytes, (int64_t)file.size / 2};
  if (tokens.count <= t->B * t->T)
    fail("%s has %" PRId64 " tokens, but a step takes %" PRId64, path, tokens.count, t->B * t->T + 1);
  for (int64_t i = 0; i < tokens.count; i++) {
    if (tokens.at[i] >= t->sizes.V)
      fail("%s: token %" PRId64 " is %d, but the model has only %" PRId64, path, i, tokens.at[i], t->sizes.V);
  }
  return tokens;
}

// `layer` is -1 outside the layers.
static void add_tensor(Layout *layout, int layer, const char *name, int64_t rows, int64_t columns) {
  char *whole = layout->names[layout->count];
  if (layer < 0) snprintf(whole, sizeof *layout->names, "%s", name);
  if (layer >= 0) snprintf(whole, sizeof *layout->names, "h.%d.%s", layer, name);
  layout->tensors[layout->count++] = f32_tensor(whole, rows, columns);
  layout->weights += rows * (columns ? columns : 1);
}

static Layout lay_out(Sizes s) {
  int64_t count = 4 + 12 * (int64_t)s.layers;
  Layout layout = {.tensors = host_array(count, sizeof *layout.tensors),
                   .names = host_array(count, sizeof *layout.names)};
  add_tensor(&layout, -1, "wte.weight", s.V, s.C);
  layout.position_table = layout.weights;
  add_tensor(&layout, -1, "wpe.weight", s.S, s.C);
  layout.matrices = layout.weights;
  for (int layer = 0; layer < s.layers; layer++) {
    add_tensor(&layout, layer, "attn.c_attn.weight", s.C, 3 * s.C);
    add_tensor(&layout, layer, "attn.c_proj.weight", s.C, s.C);
    add_tensor(&layout, layer, "mlp.c_fc.weight", s.C, s.F);
    add_tensor(&layout, layer, "mlp.c_proj.weight", s.F, s.C);
  }
  layout.vectors = layout.weights;
  for (int layer = 0; layer < s.layers; layer++) {
    add_tensor(&layout, layer, "ln_1.weight", s.C, 0);
    add_tensor(&layout, layer, "ln_1.bias", s.C, 0);
    add_tensor(&layout, layer, "attn.c_attn.bias", 3 * s.C, 0);
    add_tensor(&layout, layer, "attn.c_proj.bias", s.C, 0);
    add_tensor(&layout, layer, "ln_2.weight", s.C, 0);
    add_tensor(&layout, layer, "ln_2.bias", s.C, 0);
    add_tensor(&layout, layer, "mlp.c_fc.bias", s.F, 0);
    add_tensor(&layout, layer, "mlp.c_proj.bias", s.C, 0);
  }
  layout.last_norm = layout.weights;
  add_tensor(&layout, -1, "ln_f.weight", s.C, 0);
  add_tensor(&layout, -1, "ln_f.bias", s.C, 0);
  return layout;
}

// The fusions run one after another, so they share one workspace.
static size_t largest_workspace(const Trainer *t) {
  Sizes s = t->sizes;
  int64_t P = t->layout.weights;
  size_t needs[4], largest = 0;
  CHECK(backpropagate,
        query(s.V, s.H, s.D, s.S, s.F, t->B, t->T, s.layers, NULL, NULL, NULL, NULL, NULL, NULL, &needs[0]));
  CHECK(update, query(P, t->layout.vectors, 1, NULL, NULL, &needs[1]));
  CHECK(initialize, query(s.V, s.S, s.H, s.D, s.F, 0, NULL, &needs[2]));
  CHECK(round_weights, query(P, NULL, &needs[3]));
  for (size_t i = 0; i < sizeof needs / sizeof *needs; i++) largest = needs[i] > largest ? needs[i] : largest;
  return largest;
}

static void allocate_state(Trainer *t) {
  t->workspace_bytes = largest_workspace(t);
  check_cuda(cudaStreamCreate(&t->stream));
  if (t->workspace_bytes) t->workspace = allocate(t->stream, 1, t->workspace_bytes);
  t->weights = allocate(t->stream, t->layout.weights, sizeof(float));
  t->rounded = allocate(t->stream, t->layout.weights, NARROW_BYTES);
  t->gradient = allocate(t->stream, t->layout.weights, sizeof(float));
  t->mean = allocate(t->stream, t->layout.weights, sizeof(float));
  t->square = allocate(t->stream, t->layout.weights, sizeof(float));
  t->loss_and_norm = allocate(t->stream, 2, sizeof(float));
  t->batch = allocate(t->stream, t->B * t->T + 1, sizeof(uint16_t));
}

static void load_weights(const Trainer *t, Checkpoint *checkpoint) {
  char *place = (char *)t->weights;
  for (FusecTensor *tensor = t->layout.tensors; tensor < t->layout.tensors + t->layout.count; tensor++) {
    copy_tensor(checkpoint, *tensor, place);
    place += fusec_tensor_bytes(tensor);
  }
}

static void save_weights(const Trainer *t, const cJSON *config, const char *folder) {
  char *weights = host_array(t->layout.weights, sizeof(float)), *place = weights;
  download(t->stream, weights, t->weights, (size_t)t->layout.weights * sizeof(float));
  for (FusecTensor *tensor = t->layout.tensors; tensor < t->layout.tensors + t->layout.count; tensor++) {
    tensor->data = place;
    place += fusec_tensor_bytes(tensor);
  }
  save_checkpoint(folder, config, t->layout.tensors, t->layout.count);
  free(weights);
}

// A straight line up, then half a cosine down to a tenth. Steps count from 1.
static double rate_at(const Options *options, int64_t step) {
  if (step <= options->warm_up) return options->rate * (double)step / (double)options->warm_up;
  double progress = (double)(step - options->warm_up) / (double)(options->steps - options->warm_up);
  return options->rate * (0.55 + 0.45 * cos(M_PI * progress));
}

static void queue_step(const Trainer *t, int64_t step, double rate) {
  RUN(t, backpropagate, MODEL_SIZES(t), .layers = t->sizes.layers, .eps = t->sizes.eps, .B = t->B, .T = t->T,
      .tokens = t->batch, .loss = &t->loss_and_norm[0], .token_table = t->rounded, .d_token_table = t->gradient,
      PART(t, position_table), PART(t, matrices), PART(t, vectors), PART(t, last_norm));
  RUN(t, update, .weights = t->weights, .gradient = t->gradient, .mean = t->mean, .square = t->square,
      .decayed = t->layout.vectors, .step = step, .rate = (float)rate, .rounded = t->rounded,
      .norm = &t->loss_and_norm[1], .P = t->layout.weights);
}

// Each step takes the next B * T tokens, and one more as the last target. At the file's end it starts again.
static void train(const Trainer *t, const Options *options, Tokens tokens) {
  int64_t batch = t->B * t->T, batches = (tokens.count - 1) / batch;
  for (int64_t step = 1; step <= options->steps; step++) {
    double start = seconds(), rate = rate_at(options, step);
    upload(t->stream, t->batch, tokens.at + (step - 1) % batches * batch, (size_t)(batch + 1) * sizeof(uint16_t));
    queue_step(t, step, rate);
    float results[2];
    download(t->stream, results, t->loss_and_norm, sizeof results);
    double elapsed = seconds() - start;
    printf("step %" PRId64 "/%" PRId64 "  loss %.6f  norm %.4f  rate %.2e  %.2f ms  %.0f tokens/s\n", step,
           options->steps, results[0], results[1], rate, elapsed * 1e3, (double)batch / elapsed);
    fflush(stdout);
    if (!isfinite(results[0]) || !isfinite(results[1])) fail("training has diverged; try a lower rate");
  }
}

int main(int argc, char **argv) {
  Options options = parse_options(argc, argv);
  Checkpoint start = options.seed < 0 ? open_checkpoint(options.model) : open_config(options.model);
  Trainer t = {.sizes = read_sizes(&start), .B = options.B};
  t.T = options.T ? options.T : t.sizes.S;
  if (t.T > t.sizes.S) fail("the model has room for only %" PRId64 " tokens", t.sizes.S);
  t.layout = lay_out(t.sizes);
  Tokens tokens = read_tokens(options.tokens, &t);

  allocate_state(&t);
  if (options.seed < 0) load_weights(&t, &start);
  if (options.seed >= 0) RUN(&t, initialize, MODEL_SIZES(&t), .seed = options.seed, .weights = t.weights);
  RUN(&t, round_weights, .weights = t.weights, .rounded = t.rounded, .P = t.layout.weights);

  // Before the first step, so that no run ends with nowhere to save.
  char inside[FUSEC_MAX_PATH];
  snprintf(inside, sizeof inside, "%s/.", options.output);
  if ((mkdir(options.output, 0777) && errno != EEXIST) || access(inside, W_OK))
    fail("cannot write to %s: %s", options.output, strerror(errno));
  train(&t, &options, tokens);
  save_weights(&t, start.config, options.output);
  printf("saved %s/model.safetensors\n", options.output);
  close_checkpoint(&start);
  free(t.layout.tensors);
  free(t.layout.names);
  return EXIT_SUCCESS;
}
