#include "support/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

__attribute__((format(printf, 2, 0))) static void append(Text *text, const char *format, va_list arguments) {
  va_list measured;
  va_copy(measured, arguments);
  size_t added = (size_t)vsnprintf(NULL, 0, format, measured);
  va_end(measured);
  if (text->length + added >= text->capacity) {
    text->capacity = 2 * (text->length + added) + 32;
    text->bytes = memcpy(arena_alloc(text->arena, text->capacity), text_string(text), text->length);
  }
  vsnprintf(text->bytes + text->length, added + 1, format, arguments);
  text->length += added;
}

void text_printf(Text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append(text, format, arguments);
  va_end(arguments);
}

void text_line(Text *text, const char *format, ...) {
  text_printf(text, "%*s", 2 * text->depth, "");
  va_list arguments;
  va_start(arguments, format);
  append(text, format, arguments);
  va_end(arguments);
  text_printf(text, "\n");
}

const char *text_string(const Text *text) { return text->bytes ? text->bytes : ""; }
