// `time_steps FOLDER REQUESTS:TOKENS...` times steps of examples/llama, with random weights for FOLDER/config.json.
// With one token, each request decodes at the end of CONTEXT. Each step prints its microseconds and the bytes it reads.
#include <stdio.h>
#include <stdlib.h>

#include "common.h"
#include "model.h"

enum { CONTEXT = 1024, MOST_REQUESTS = 32, LONGEST_PROMPT = 4096, SAMPLES = 11 };

static int compare_floats(const void *a, const void *b) {
  return (*(float *)a > *(float *)b) - (*(float *)a < *(float *)b);
}

static double median_microseconds(const Model *model, Batch *batch) {
  float milliseconds[SAMPLES];
  cudaEvent_t start, stop;
  check_cuda(cudaEventCreate(&start));
  check_cuda(cudaEventCreate(&stop));
  record_step(model, batch);
  for (int i = 0; i < SAMPLES; i++) {
    check_cuda(cudaEventRecord(start, model->stream));
    queue_step(model, batch);
    check_cuda(cudaEventRecord(stop, model->stream));
    check_cuda(cudaEventSynchronize(stop));
    check_cuda(cudaEventElapsedTime(&milliseconds[i], start, stop));
  }
  qsort(milliseconds, SAMPLES, sizeof *milliseconds, compare_floats);
  free_batch(batch);
  return 1000.0 * milliseconds[SAMPLES / 2];
}

// Each request's pages follow those of the one before.
static Batch new_step(const Model *model, int requests, int tokens, int context) {
  Batch batch = new_batch(model, requests * tokens, requests, tokens > 1);
  for (int i = 0; i < requests * model->W; i++) batch.table[i] = i;
  for (int row = 0; row < batch.N; row++) {
    set_row(&batch, row, rand() % (int)model->config.V, context - tokens + row % tokens,
            batch.table + row / tokens * model->W);
    batch.last[row / tokens] = row;
  }
  return batch;
}

int main(int count, char **words) {
  if (count < 3) fail("usage: time_steps FOLDER REQUESTS:TOKENS...");
  Config c = read_config(words[1]);
  Model model = load_model(c, NULL, (Sampling){0}, MOST_REQUESTS * CONTEXT / PAGE, LONGEST_PROMPT / PAGE);
  for (int i = 2, requests, tokens; i < count; i++) {
    if (sscanf(words[i], "%d:%d", &requests, &tokens) != 2 || requests < 1 || tokens < 1 || tokens > LONGEST_PROMPT ||
        requests > (tokens > 1 ? 1 : MOST_REQUESTS))
      fail("'%s' is neither up to %d requests of 1 token, nor 1 of up to %d", words[i], MOST_REQUESTS, LONGEST_PROMPT);
    int context = tokens > 1 ? tokens : CONTEXT;
    model.W = (context + PAGE - 1) / PAGE;
    if (tokens == 1) { // the cache then holds what prompts leave there
      Batch prompts = new_step(&model, requests, CONTEXT, CONTEXT);
      take_step(&model, &prompts);
      free_batch(&prompts);
    }
    Batch batch = new_step(&model, requests, tokens, context);
    size_t cache_bytes = (size_t)(2 * c.L * requests * context * c.H * c.D) * model.element_bytes;
    printf("%.1f %zu\n", median_microseconds(&model, &batch), model.weight_bytes + cache_bytes);
  }
  return EXIT_SUCCESS;
}
