// The rule that cuts the helpers' text into definitions is at the top of `device/10_hardware.cuh`.
#include "backend/device_helpers.h"

#include <string.h>

#include "backend/device_expr.h"
#include "backend/online_states.h"

extern const char device_helpers_text[];

typedef struct {
  const char *start, *stop;
} Span;

typedef struct {
  Span text, name;
} Definition;

typedef VEC(Definition) DefinitionList;

// The definitions that share a name.
typedef struct {
  VEC(Span) texts;
  bool is_needed;
} Overloads;

static Span span_of(const char *string) { return (Span){string, string + strlen(string)}; }
static size_t span_length(Span span) { return (size_t)(span.stop - span.start); }

static const void *key_of(Span span) { return map_key_of(span.start, span_length(span)); }

static bool span_is(Span span, const char *string) {
  return span_length(span) == strlen(string) && !memcmp(span.start, string, span_length(span));
}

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

static DefinitionList definitions_of(Arena *arena, const char *library) {
  DefinitionList definitions = {0};
  for (Span text = paragraph_at(library); span_length(text); text = paragraph_at(text.stop)) {
    Span name = name_of(text);
    if (span_length(name)) PUSH(arena, &definitions, (Definition){text, name});
  }
  return definitions;
}

static Map overloads_by_name(Arena *arena, DefinitionList definitions) {
  Map by_name = {.arena = arena};
  EACH(definition, definitions) {
    Overloads *overloads = map_get(&by_name, key_of(definition->name));
    if (!overloads) overloads = NEW(arena, Overloads);
    PUSH(arena, &overloads->texts, definition->text);
    map_put(&by_name, key_of(definition->name), overloads);
  }
  return by_name;
}

static void mark_needed(const Map *by_name, Span code) {
  bool is_member = false;
  for (Span token = take_token(&code); span_length(token); token = take_token(&code)) {
    Overloads *overloads = !is_member && is_word_character(*token.start) ? map_get(by_name, key_of(token)) : NULL;
    if (overloads && !overloads->is_needed) {
      overloads->is_needed = true;
      EACH(text, overloads->texts) mark_needed(by_name, *text);
    }
    is_member = *token.start == '.' || (*token.start == ':' && *token.stop != ' ');
  }
}

void print_definitions(Text *out, const char *library, const char *code) {
  DefinitionList definitions = definitions_of(out->arena, library);
  Map by_name = overloads_by_name(out->arena, definitions);
  mark_needed(&by_name, span_of(code));
  EACH(definition, definitions) {
    const Overloads *overloads = map_get(&by_name, key_of(definition->name));
    if (overloads->is_needed) text_printf(out, "%.*s\n\n", (int)span_length(definition->text), definition->text.start);
  }
}

void reserve_defined_names(Names *names, const char *library) {
  Arena *arena = names->taken.arena;
  DefinitionList definitions = definitions_of(arena, library);
  EACH(definition, definitions) {
    size_t length = span_length(definition->name);
    reserve_name(names, memcpy(arena_alloc(arena, length + 1), definition->name.start, length));
  }
}

Names device_names(Arena *arena) {
  Names names = names_new(arena);
  reserve_defined_names(&names, device_helpers_text);
  reserve_defined_names(&names, online_states_text(arena));
  reserve_device_functions(&names);
  return names;
}

void print_device_helpers(Text *out, const char *code) {
  print_definitions(out, arena_printf(out->arena, "%s\n%s", device_helpers_text, online_states_text(out->arena)), code);
}
