// Continues a prompt of token numbers with GPT-2, always taking the likeliest token.
#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "checkpoint.h"
#include "model.h"

static const char usage[] = "usage: gpt2 [-n COUNT] [-l FILE] [-t] FOLDER TOKEN...\n"
                            "  -n COUNT  generate this many tokens (16)\n"
                            "  -l FILE   write the logits of every step, as rows of f32\n"
                            "  -t        then time a step, over the whole context\n";

#ifdef CUDART_VERSION
typedef cudaGraphExec_t Step;

static Step record_step(const Model *m) {
  queue_step(m); // the first launch loads the kernels, which a capture does not allow
  cudaGraph_t graph;
  Step step;
  check_cuda(cudaStreamBeginCapture(m->stream, cudaStreamCaptureModeGlobal));
  queue_step(m);
  check_cuda(cudaStreamEndCapture(m->stream, &graph));
  check_cuda(cudaGraphInstantiate(&step, graph, 0));
  check_cuda(cudaGraphDestroy(graph));
  return step;
}

static void run_step(const Model *m, Step step) { check_cuda(cudaGraphLaunch(step, m->stream)); }
#else
// The emulator has no graphs.
typedef void (*Step)(const Model *m);

static Step record_step(const Model *m) {
  (void)m;
  return queue_step;
}

static void run_step(const Model *m, Step step) { step(m); }
#endif

static void write_logits(const Model *m, FILE *file) {
  float *logits = host_array(m->V, sizeof(float));
  download(m->stream, logits, m->logits, (size_t)m->V * sizeof(float));
  if (fwrite(logits, sizeof(float), (size_t)m->V, file) != (size_t)m->V || fflush(file))
    fail("cannot write the logits: %s", strerror(errno));
  free(logits);
}

static void generate(const Model *m, Step step, int64_t prompt_length, int64_t count, FILE *logits) {
  for (int64_t known = 1; known < prompt_length + count; known++) {
    run_step(m, step);
    if (logits) write_logits(m, logits);
    if (known < prompt_length) continue;
    int64_t token;
    download(m->stream, &token, m->token, sizeof token);
    printf("%" PRId64 "\n", token);
  }
}

static double microseconds_per_step(const Model *m, Step step) {
  double start = seconds();
  for (int64_t position = 0; position < m->S; position++) run_step(m, step);
  check_cuda(cudaStreamSynchronize(m->stream));
  return (seconds() - start) * 1e6 / (double)m->S;
}

int main(int argc, char **argv) {
  int64_t count = 16;
  const char *logits_path = NULL;
  bool is_timed = false;
  int option;
  while ((option = getopt(argc, argv, "n:l:t")) != -1 && option != '?') {
    if (option == 'n') count = parse_number(optarg, "the count", 0, INT32_MAX);
    if (option == 'l') logits_path = optarg;
    if (option == 't') is_timed = true;
  }
  int prompt_length = argc - optind - 1;
  if (option == '?' || prompt_length < 1) {
    fputs(usage, stderr);
    return 2;
  }

  Model model = load_model(argv[optind]);
  if (prompt_length + count > model.S) fail("the model has room for only %" PRId64 " tokens", model.S);
  int64_t *prompt = host_array(model.S, sizeof *prompt);
  for (int i = 0; i < model.S; i++)
    prompt[i] = i < prompt_length ? parse_number(argv[optind + 1 + i], "a token", 0, model.V) : -1;
  FILE *logits = logits_path ? fopen(logits_path, "wb") : NULL;
  if (logits_path && !logits) fail("cannot write %s: %s", logits_path, strerror(errno));

  Step step = record_step(&model);
  start_prompt(&model, prompt);
  generate(&model, step, prompt_length, count, logits);
  if (logits) fclose(logits);
  if (is_timed) {
    start_prompt(&model, prompt);
    printf("%.1f us per step\n", microseconds_per_step(&model, step));
  }
  free(prompt);
  free(model.layers);
  return EXIT_SUCCESS;
}
