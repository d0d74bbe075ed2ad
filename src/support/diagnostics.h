// Places in source files, and errors that point at them.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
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
  int line, column; // of the caret, from 1, in characters. Line 0 is the source as a whole.
  int start, stop;  // the bytes to underline
} Location;

// Prints `model.fus:3:14: error: ...` with the line and a caret, and does not return.
_Noreturn void fail_at(Location location, const char *format, ...) __attribute__((format(printf, 2, 3)));
// The same in steps, for an error that has notes: `severity` is "error" or "note".
void report_at(Location location, const char *severity, const char *format, ...) __attribute__((format(printf, 3, 4)));
void vreport_at(Location location, const char *severity, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));
_Noreturn void give_up(Diagnostics *diagnostics);
