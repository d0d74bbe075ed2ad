// Any bytes, read as a tuning file, give a diagnostic or entries that survive being saved.
#include <assert.h>
#include <string.h>

#include "run/tuning.h"

static void read_and_save(Env env, const Source *file) {
  if (setjmp(*env.diagnostics->on_error)) return;
  Tuning tuning = parse_tuning(env, file);
  Text saved = {.arena = env.arena}, saved_again = {.arena = env.arena};
  print_tuning(&saved, &tuning);
  // With nowhere to jump to, an error here is a crash.
  Tuning again =
      parse_tuning(env, &(Source){"saved", "saved", saved.bytes, saved.length, &(Diagnostics){stderr, NULL}});
  print_tuning(&saved_again, &again);
  assert(!strcmp(text_string(&saved), text_string(&saved_again)));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  jmp_buf on_error;
  Env env = {arena_new(), &(Diagnostics){stderr, &on_error}};
  const char *text = memcpy(arena_alloc(env.arena, size + 1), bytes, size);
  read_and_save(env, &(Source){"t.json", "t.json", text, size, env.diagnostics});
  arena_free(env.arena);
  return 0;
}
