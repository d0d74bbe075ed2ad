#include "support/diagnostics.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A longer line is shown only this far on either side of the caret.
enum { EXCERPT_REACH = 120 };

typedef struct {
  const char *bold, *severity, *marks, *plain;
} Palette;

// Byte offsets of the part of a line that is shown.
typedef struct {
  size_t start, caret, stop;
  bool is_cut_before, is_cut_after;
} Excerpt;

static Palette choose_palette(FILE *stream, const char *severity) {
  const char *no_color = getenv("NO_COLOR");
  if ((no_color && *no_color) || !isatty(fileno(stream))) return (Palette){"", "", "", ""};
  return (Palette){"\033[1m", strcmp(severity, "error") == 0 ? "\033[1;31m" : "\033[1;36m", "\033[1;32m", "\033[0m"};
}

static bool continues_character(char byte) { return ((unsigned char)byte & 0xc0) == 0x80; }

static bool at_line_end(const Source *source, size_t offset) {
  return offset >= source->length || source->text[offset] == '\n' || source->text[offset] == '\r';
}

static size_t next_character(const Source *source, size_t offset) {
  do offset++;
  while (offset < source->length && continues_character(source->text[offset]));
  return offset;
}

static size_t line_start(const Source *source, int line) {
  size_t offset = source->length >= 3 && memcmp(source->text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
  for (; line > 1 && offset < source->length; offset++) {
    bool is_crlf = source->text[offset] == '\r' && offset + 1 < source->length && source->text[offset + 1] == '\n';
    line -= at_line_end(source, offset) && !is_crlf;
  }
  return offset;
}

static Excerpt find_excerpt(Location location) {
  const Source *source = location.source;
  Excerpt excerpt = {.start = line_start(source, location.line)};
  excerpt.caret = excerpt.start;
  for (int column = 1; column < location.column && !at_line_end(source, excerpt.caret); column++) {
    excerpt.caret = next_character(source, excerpt.caret);
    excerpt.is_cut_before = column > EXCERPT_REACH;
    if (excerpt.is_cut_before) excerpt.start = next_character(source, excerpt.start);
  }
  excerpt.stop = excerpt.caret;
  for (int shown = 0; shown < EXCERPT_REACH && !at_line_end(source, excerpt.stop); shown++)
    excerpt.stop = next_character(source, excerpt.stop);
  excerpt.is_cut_after = !at_line_end(source, excerpt.stop);
  return excerpt;
}

// Control characters and broken UTF-8 would garble the terminal, so they print as `?`.
static void print_line(FILE *stream, const Source *source, Excerpt excerpt) {
  fputs(excerpt.is_cut_before ? "..." : "", stream);
  for (size_t offset = excerpt.start; offset < excerpt.stop; offset = next_character(source, offset)) {
    unsigned char lead = (unsigned char)source->text[offset];
    size_t length = next_character(source, offset) - offset;
    size_t announced = lead < 0x80 ? 1 : lead < 0xc2 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : lead < 0xf5 ? 4 : 0;
    bool is_control = (lead < ' ' && lead != '\t') || lead == 0x7f;
    if (is_control || length != announced)
      fputc('?', stream);
    else
      fwrite(source->text + offset, 1, length, stream);
  }
  fputs(excerpt.is_cut_after ? "...\n" : "\n", stream);
}

// Blanks beside the caret stay blank, which sets an operator apart from its operands: `~ ^ ~`.
static void print_marks(FILE *stream, Location location, Excerpt excerpt) {
  const Source *source = location.source;
  fputs(excerpt.is_cut_before ? "   " : "", stream);
  for (size_t offset = excerpt.start; offset < excerpt.caret; offset = next_character(source, offset)) {
    bool is_gap = source->text[offset] == ' ' && offset + 1 == excerpt.caret;
    fputc(source->text[offset] == '\t' ? '\t' : offset >= (size_t)location.start && !is_gap ? '~' : ' ', stream);
  }
  fputc('^', stream);
  size_t stop = excerpt.stop < (size_t)location.stop ? excerpt.stop : (size_t)location.stop;
  bool in_operator = excerpt.caret > (size_t)location.start && source->text[excerpt.caret - 1] == ' ';
  for (size_t offset = next_character(source, excerpt.caret); offset < stop; offset = next_character(source, offset)) {
    bool is_gap = in_operator && source->text[offset] == ' ';
    fputc(source->text[offset] == '\t' ? '\t' : is_gap ? ' ' : '~', stream);
    in_operator &= !is_gap;
  }
}

void vreport_at(Location location, const char *severity, const char *format, va_list arguments) {
  FILE *stream = location.source->diagnostics->stream;
  Palette palette = choose_palette(stream, severity);
  fprintf(stream, "%s%s:", palette.bold, location.source->path);
  if (location.line) fprintf(stream, "%d:%d:", location.line, location.column);
  fprintf(stream, " %s%s:%s %s", palette.severity, severity, palette.plain, palette.bold);
  vfprintf(stream, format, arguments);
  fprintf(stream, "%s\n", palette.plain);
  if (!location.line) return;
  Excerpt excerpt = find_excerpt(location);
  print_line(stream, location.source, excerpt);
  fputs(palette.marks, stream);
  print_marks(stream, location, excerpt);
  fprintf(stream, "%s\n", palette.plain);
}

void report_at(Location location, const char *severity, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vreport_at(location, severity, format, arguments);
  va_end(arguments);
}

void give_up(Diagnostics *diagnostics) { longjmp(*diagnostics->on_error, 1); }

void fail_at(Location location, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vreport_at(location, "error", format, arguments);
  va_end(arguments);
  give_up(location.source->diagnostics);
}
