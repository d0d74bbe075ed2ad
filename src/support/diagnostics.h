// Places in source files, and errors that point at them.
#pragma once

#include <setjmp.h>
#include <stddef.h>
#include <stdio.h>

typedef struct {
  FILE *stream;
  jmp_buf *on_error; // where `fail_at` goes once it has printed
} Diagnostics;

typedef struct {
  const char *path; // as it was given
  const char *name; // without its directory: the only form that generated files may hold
  const char *text;
  size_t length;
  Diagnostics *diagnostics;
} Source;

typedef struct {
  const Source *source;
  int line, column; // from 1
  int start, stop;  // bytes
} Location;

// Prints `model.fus:3:14: error: ...` with the line and a caret, and does not return.
_Noreturn void fail_at(Location location, const char *format, ...) __attribute__((format(printf, 2, 3)));
