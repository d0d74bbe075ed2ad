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
