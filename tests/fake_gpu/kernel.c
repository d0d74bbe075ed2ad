// Stands in for a build of `f(x: f32[N]) -> (y: f32)`. THREADS and ELEMENTS, per thread, are those of the build that
// it replaces, and BEHAVIOUR is a test's statements, which change the variables before it.
#include <stddef.h>
#include <stdint.h>

typedef union {
  void *pointer;
  int64_t integer;
} Word;

void fake_gpu_work(double microseconds);
int fake_gpu_graphs(void);

int fusec_query_words(const Word *words) { return *(size_t *)words[2].pointer = 0; }
const char *fusec_error_text(int status) { return "the launch failed"; }

int fusec_launch_words(const Word *words) {
  static int first_graph = -1;
  static const void *previous_input;
  if (first_graph < 0) first_graph = fake_gpu_graphs();
  int is_first_timing = first_graph == fake_gpu_graphs(), is_cached = previous_input == words[0].pointer;
  previous_input = words[0].pointer;
  int status = 0;
  double microseconds = 10, result = 1;
  int64_t written = words[2].integer;
  BEHAVIOUR;
  for (int64_t i = 0; i < written; i++) ((float *)words[1].pointer)[i] = (float)result;
  fake_gpu_work(microseconds);
  return status;
}
