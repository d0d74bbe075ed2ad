// Any bytes, read as a `.npy` file of any type, give a diagnostic or an array that survives being saved.
#include <assert.h>
#include <math.h>
#include <string.h>

#include "run/npy.h"

static void read_as(Env env, const Source *file, Type type) {
  if (setjmp(*env.diagnostics->on_error)) return;
  Array array = read_npy(env, file, type);
  Text saved = {.arena = env.arena}, summary = {.arena = env.arena};
  print_summary(&summary, "x", &array);
  print_npy(&saved, &array);
  // With nowhere to jump to, an error here is a crash.
  Array again =
      read_npy(env, &(Source){"saved", "saved", saved.bytes, saved.length, &(Diagnostics){stderr, NULL}}, type);
  assert(again.count == array.count && again.extents.rank == array.extents.rank);
  for (size_t i = 0; i < array.count; i++) {
    double before = array_get(&array, i), after = array_get(&again, i);
    // Converting to f8e5m2 saturates its infinities.
    assert(before == after || isnan(before) || (isinf(before) && type == TYPE_F8E5M2));
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  jmp_buf on_error;
  Env env = {arena_new(), &(Diagnostics){stderr, &on_error}};
  Source file = {"x.npy", "x.npy", memcpy(arena_alloc(env.arena, size + 1), bytes, size), size, env.diagnostics};
  for (Type type = 0; type < TYPE_COUNT; type++)
    if (type != TYPE_INDEX && type != TYPE_INDEX32) read_as(env, &file, type);
  arena_free(env.arena);
  return 0;
}
