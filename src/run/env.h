// What the code that runs kernels allocates from, and how it gives up.
#pragma once

#include "support/arena.h"
#include "support/diagnostics.h"
#include "support/report.h"

typedef struct {
  Arena *arena;
  Diagnostics *diagnostics;
} Env;

// What `setjmp` gives after BAD_ARGUMENT. After any other error it gives 1.
enum { JUMP_BAD_ARGUMENT = 2 };

// Each prints an error, and does not return.
#define FAIL(env, ...) (report_error(__VA_ARGS__), give_up((env).diagnostics))
#define BAD_ARGUMENT(env, ...) (report_error(__VA_ARGS__), longjmp(*(env).diagnostics->on_error, JUMP_BAD_ARGUMENT))

// A file's bytes, with a zero after them.
const Source *read_whole_file(Env env, const char *path, size_t max_bytes);
