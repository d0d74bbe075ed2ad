// The text that decides what a fusion computes. Tuning files store its hash, so its form must never change.
#include "frontend/canonical.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "frontend/library.h"
#include "support/text.h"

const char *source_text(Arena *arena, Location location) {
  const char *text = location.source->text;
  char *result = arena_alloc(arena, (size_t)(location.stop - location.start) + 1), *end = result;
  bool in_comment = false;
  for (int i = location.start; i < location.stop; i++) {
    in_comment = text[i] == '#' || (in_comment && text[i] != '\n' && text[i] != '\r');
    bool is_blank = in_comment || isspace((unsigned char)text[i]) || text[i] == '\\';
    if (!is_blank)
      *end++ = text[i];
    else if (end > result && end[-1] != ' ')
      *end++ = ' ';
  }
  return result;
}

static const char *without_layout(Arena *arena, const char *text) {
  char *result = arena_alloc(arena, strlen(text) + 1), *end = result;
  for (; *text; text++)
    if (*text != ' ' && *text != ';') *end++ = *text;
  return result;
}

static const char *item_text(Arena *arena, const Ast *item) {
  Location whole = item->location;
  whole.stop = item->third->location.stop;
  return source_text(arena, whole);
}

static int compare_lines(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

const char *canonical_source(const Module *module, const Graph *graph) {
  Library *library = module->library;
  Arena *arena = library->arena;
  const Ast *fusion = map_get(&library->fusions_by_name, graph->name);
  StringList lines = {0};
  AstList pending = {0};
  Map mentioned = {.arena = arena};
  PUSH(arena, &lines, item_text(arena, fusion));
  PUSH(arena, &pending, fusion);
  while (pending.count) {
    const Ast *node = pending.items[--pending.count];
    if (!node) continue;
    const Ast *parts[] = {node->first, node->second, node->third};
    for (int i = 0; i < COUNT_OF(parts); i++) PUSH(arena, &pending, parts[i]);
    EACH(item, node->items) PUSH(arena, &pending, *item);

    const Map *items = node->kind == AST_CALL ? &library->defs : node->kind == AST_NAME ? &library->constants : NULL;
    const Ast *item = items ? map_get(items, node->text) : NULL;
    if (!item || map_get(&mentioned, item)) continue;
    map_put(&mentioned, item, (void *)item);
    if (item->kind == AST_DEF) {
      PUSH(arena, &lines, item_text(arena, item));
    } else {
      const Ast *override = map_get(&library->overrides, item->text);
      item = override ? override : item->first;
      PUSH(arena, &lines, arena_printf(arena, "%s=%s", node->text, source_text(arena, item->location)));
    }
    PUSH(arena, &pending, item);
  }
  EACH(bind, library->options->binds) {
    bool applies = false;
    EACH(size, graph->sizes) applies |= !strcmp((*size)->var->name, bind->name);
    EACH(param, graph->params) applies |= !strcmp((*param)->name, bind->name);
    if (applies) PUSH(arena, &lines, arena_printf(arena, "%s==%s", bind->name, bind->value));
  }

  EACH(line, lines) *line = without_layout(arena, *line);
  qsort((void *)lines.items, (size_t)lines.count, sizeof *lines.items, compare_lines);
  Text text = {.arena = arena};
  EACH(line, lines) text_line(&text, "%s", *line);
  return text_string(&text);
}
