// A string that grows, for the printers.
#pragma once

#include "support/arena.h"

// `(Text){.arena = arena}` is an empty one.
typedef struct {
  Arena *arena;
  char *bytes;
  size_t length, capacity;
  int depth; // of `text_line`'s indentation, two spaces each
} Text;

void text_printf(Text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Indents, prints and ends the line.
void text_line(Text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
const char *text_string(const Text *text);
// Like `text_line`, but a line past 120 columns is broken at a space, and goes on with `continuation`.
// The space must follow one of the characters in `separators`, unless that is NULL.
void text_wrapped(Text *text, const char *separators, const char *continuation, const char *line);
// Like `text_wrapped`, for a line of C that holds no string or comment.
void text_code(Text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Appends `item`, after `separator` unless the text is empty.
void text_join(Text *text, const char *separator, const char *item);
