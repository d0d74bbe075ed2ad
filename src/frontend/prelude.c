#include "frontend/prelude.h"

#include <string.h>

extern const char prelude_text[];

typedef struct {
  Location text;
  const Ast *parsed; // NULL until it is needed
} Entry;

static const char def_start[] = "\ndef ";

void index_prelude(Library *library) {
  library->prelude = text_source(library, "prelude.fus", prelude_text);
  for (const char *def = strstr(prelude_text, def_start), *next; def; def = next) {
    const char *header = def + strlen(def_start);
    next = strstr(header, def_start);
    size_t length = strcspn(header, "(");
    const char *name = intern(&library->names, memcpy(arena_alloc(library->arena, length + 1), header, length));
    Entry *entry = NEW(library->arena, Entry);
    int stop = next ? (int)(next - prelude_text) : (int)library->prelude->length;
    entry->text = (Location){library->prelude, 1, 1, (int)(def + 1 - prelude_text), stop};
    map_put(&library->prelude_defs, name, entry);
    if (name[0] != '_') PUSH(library->arena, &library->builtin_names, name);
  }
}

const Ast *prelude_def(Library *library, const char *name) {
  Entry *entry = map_get(&library->prelude_defs, name);
  if (entry && !entry->parsed) entry->parsed = parse_part(&library->names, entry->text)->items.items[0];
  return entry ? entry->parsed : NULL;
}
