#include "support/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// Makes room for `added` more characters and a terminator.
static void reserve(Text *text, size_t added) {
  if (text->length + added < text->capacity) return;
  text->capacity = 2 * (text->length + added) + 32;
  text->bytes = memcpy(arena_alloc(text->arena, text->capacity), text_string(text), text->length);
}

// Most pieces fit in the room that is left, and are then formatted only once.
__attribute__((format(printf, 2, 0))) static void append(Text *text, const char *format, va_list arguments) {
  reserve(text, 0);
  va_list again;
  va_copy(again, arguments);
  size_t room = text->capacity - text->length;
  size_t added = (size_t)vsnprintf(text->bytes + text->length, room, format, arguments);
  if (added >= room) {
    reserve(text, added);
    vsnprintf(text->bytes + text->length, added + 1, format, again);
  }
  va_end(again);
  text->length += added;
}

static void append_repeated(Text *text, char c, size_t count) {
  reserve(text, count);
  memset(text->bytes + text->length, c, count);
  text->length += count;
  text->bytes[text->length] = '\0';
}

void text_printf(Text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append(text, format, arguments);
  va_end(arguments);
}

void text_line(Text *text, const char *format, ...) {
  append_repeated(text, ' ', 2 * (size_t)text->depth);
  va_list arguments;
  va_start(arguments, format);
  append(text, format, arguments);
  va_end(arguments);
  append_repeated(text, '\n', 1);
}

const char *text_string(const Text *text) { return text->bytes ? text->bytes : ""; }

// The last space that fits and follows a separator, or else the first that does not fit; NULL for none.
// In code, a space in the second half of the room gives way only to one inside no more parentheses.
static const char *break_in(const char *line, const char *separators, int room) {
  const char *best = NULL;
  int depth = 0, best_depth = 0;
  for (const char *at = line + 1; *at; at++) {
    if (best && at - line > room) return best;
    depth += (at[-1] == '(') - (at[-1] == ')');
    if (*at != ' ' || (separators && !strchr(separators, at[-1]))) continue;
    if (separators && best && best - line > room / 2 && depth > best_depth) continue;
    best = at;
    best_depth = depth;
  }
  return (int)strlen(line) > room ? best : NULL;
}

void text_wrapped(Text *text, const char *separators, const char *continuation, const char *line) {
  enum { COLUMNS = 120 };
  const char *start = "";
  for (const char *stop;
       *line && (stop = break_in(line, separators, COLUMNS - 2 * text->depth - (int)strlen(start)));) {
    text_line(text, "%s%.*s", start, (int)(stop - line), line);
    start = continuation;
    line = stop + 1;
  }
  text_line(text, "%s%s", start, line);
}

void text_code(Text *text, const char *format, ...) {
  Text line = {.arena = text->arena};
  va_list arguments;
  va_start(arguments, format);
  append(&line, format, arguments);
  va_end(arguments);
  text_wrapped(text, ",&|+", "    ", text_string(&line));
}

void text_join(Text *text, const char *separator, const char *item) {
  text_printf(text, "%s%s", text->length ? separator : "", item);
}
