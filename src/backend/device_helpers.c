// The rule that cuts the helpers' text into definitions is at the top of `device/10_hardware.cuh`.
#include "backend/device_helpers.h"

#include <string.h>

#include "backend/device_expr.h"

extern const char device_helpers_text[];

typedef struct {
  const char *start, *stop;
} Span;

typedef struct {
  Span text, name;
  bool needed;
} Definition;

typedef VEC(Definition) DefinitionList;

static Span span_of(const char *string) { return (Span){string, string + strlen(string)}; }
static size_t span_length(Span span) { return (size_t)(span.stop - span.start); }

static bool span_equals(Span a, Span b) {
  return span_length(a) == span_length(b) && !memcmp(a.start, b.start, span_length(a));
}

static bool span_is(Span span, const char *string) { return span_equals(span, span_of(string)); }

static bool is_word_character(char c) {
  return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// Takes a word, a string or one other character from `rest`, past spaces and comments. It is empty at the end.
static Span take_token(Span *rest) {
  const char *at = rest->start;
  while (at < rest->stop && (*at == ' ' || *at == '\n' || (at[0] == '/' && at[1] == '/')))
    at += *at == '/' ? strcspn(at, "\n") : 1;
  if (at >= rest->stop) return (Span){at, at};
  const char *stop = at + 1;
  if (is_word_character(*at)) {
    while (is_word_character(*stop)) stop++;
  } else if (*at == '"') {
    stop += strcspn(stop, "\"\n");
    stop += *stop == '"';
  }
  rest->start = stop;
  return (Span){at, stop};
}

static Span name_of(Span rest) {
  Span word = {rest.start, rest.start};
  int open_angles = 0;
  for (Span token = take_token(&rest); span_length(token); token = take_token(&rest)) {
    open_angles += span_is(token, "<") - span_is(token, ">");
    if (open_angles) continue;
    if (span_is(token, "#")) {
      if (span_is(take_token(&rest), "define")) return take_token(&rest);
      rest.start += strcspn(rest.start, "\n");
    } else if (span_is(token, "alignas") || span_is(token, "__align__")) {
      for (int open = span_is(take_token(&rest), "("); open && span_length(token = take_token(&rest));)
        open += span_is(token, "(") - span_is(token, ")");
    } else if (span_is(word, "struct") || span_is(word, "using")) {
      return token;
    } else if (span_is(token, "(") || span_is(token, "=")) {
      break;
    } else if (is_word_character(*token.start)) {
      word = token;
    }
  }
  return word;
}

// The paragraph at or after `at`, without its last line break. It is empty at the end of the text.
static Span paragraph_at(const char *at) {
  at += strspn(at, "\n");
  const char *stop = strstr(at, "\n\n");
  while (stop && stop[2] == ' ') stop = strstr(stop + 2, "\n\n");
  if (stop) return (Span){at, stop};
  Span last = span_of(at);
  if (span_length(last) && last.stop[-1] == '\n') last.stop--;
  return last;
}

static void mark_needed(DefinitionList *definitions, Span code) {
  bool is_member = false;
  for (Span token = take_token(&code); span_length(token); token = take_token(&code)) {
    if (!is_member && is_word_character(*token.start)) {
      EACH(definition, *definitions) {
        if (definition->needed || !span_equals(definition->name, token)) continue;
        definition->needed = true;
        mark_needed(definitions, definition->text);
      }
    }
    is_member = *token.start == '.' || (*token.start == ':' && *token.stop != ' ');
  }
}

void print_definitions(Text *out, const char *library, const char *code) {
  DefinitionList definitions = {0};
  for (Span text = paragraph_at(library); span_length(text); text = paragraph_at(text.stop))
    PUSH(out->arena, &definitions, (Definition){.text = text, .name = name_of(text)});
  mark_needed(&definitions, span_of(code));
  EACH(definition, definitions) {
    if (definition->needed) text_printf(out, "%.*s\n\n", (int)span_length(definition->text), definition->text.start);
  }
}

bool defines_name(const char *library, const char *name) {
  for (Span text = paragraph_at(library); span_length(text); text = paragraph_at(text.stop))
    if (span_is(name_of(text), name)) return true;
  return false;
}

void print_device_helpers(Text *out, const char *code) { print_definitions(out, device_helpers_text, code); }

bool is_device_helper(const char *name) { return is_device_function(name) || defines_name(device_helpers_text, name); }
