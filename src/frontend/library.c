#include "frontend/library.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "frontend/bounds.h"
#include "frontend/ops/builtin.h"
#include "frontend/prelude.h"

// A file is known by its identity, so that two paths to it are one import.
typedef struct {
  dev_t device;
  ino_t inode;
  bool is_loading;
} File;

typedef struct {
  Library *library;
  VEC(File *) files;
} Loader;

const Source *text_source(const Library *library, const char *label, const char *text) {
  Source source = {label, label, text, strlen(text), library->options->diagnostics};
  return arena_copy(library->arena, &source, sizeof source);
}

Location command_line(const Library *library) { return (Location){.source = text_source(library, "fusec", "")}; }

static void declare(Library *library, Map *table, AstList *list, const Ast *item) {
  const Ast *earlier = map_get(table, item->text);
  if (earlier) {
    report_at(item->location, "error", "'%s' is defined twice", item->text);
    report_at(earlier->location, "note", "it was first defined here");
    give_up(library->options->diagnostics);
  }
  map_put(table, item->text, (void *)item);
  PUSH(library->arena, list, item);
}

static void check_header(const Ast *def) {
  if (strchr(def->text, '.')) fail_at(def->location, "the name of a def cannot hold a '.'");
  if (def->items.count > MAX_PARAMETERS) fail_at(def->location, "a def may have at most %d parameters", MAX_PARAMETERS);
  bool is_keyword_only = false;
  for (int i = 0; i < def->items.count; i++) {
    const Ast *parameter = def->items.items[i];
    if (parameter->kind == AST_SPREAD && is_keyword_only) fail_at(parameter->location, "a def may have only one '*'");
    is_keyword_only |= parameter->kind == AST_SPREAD;
    if (i && !is_keyword_only && !parameter->first && def->items.items[i - 1]->first)
      fail_at(parameter->location, "'%s' needs a default, because the parameter before it has one", parameter->text);
    for (int j = 0; j < i; j++)
      if (def->items.items[j]->text == parameter->text)
        fail_at(parameter->location, "there is already a parameter called '%s'", parameter->text);
  }
}

static void add_builtins(Library *library) {
  for (const Builtin *const *table = builtin_tables; *table; table++) {
    for (const Builtin *builtin = *table; builtin->name; builtin++) {
      const char *name = intern(&library->names, builtin->name);
      map_put(&library->builtins, name, (void *)builtin);
      if (*name >= 'a' && *name <= 'z') PUSH(library->arena, &library->builtin_names, name);
    }
  }
}

Library *library_new(const FrontendOptions *options) {
  Arena *arena = options->arena;
  Library *library = NEW(arena, Library);
  *library = (Library){.arena = arena, .options = options, .names = {.arena = arena}};
  library->constants = library->defs = library->prelude_defs = library->fusions_by_name = (Map){.arena = arena};
  library->builtins = library->signatures = library->overrides = (Map){.arena = arena};
  add_builtins(library);
  index_prelude(library);
  return library;
}

static const char *base_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

// Reads to the end and trusts no file size, so that a pipe works and an endless file is refused.
static const Source *read_source(Library *library, const char *path, Location blamed) {
  FILE *file = fopen(path, "rb");
  if (!file) fail_at(blamed, "cannot read '%s': %s", path, strerror(errno));
  size_t room = MAX_SOURCE_BYTES - library->source_bytes, length = 0;
  char *text = NULL;
  for (size_t capacity = BUFSIZ; !text || (length <= room && !feof(file) && !ferror(file)); capacity *= 4) {
    text = memcpy(arena_alloc(library->arena, capacity + 1), text ? text : "", length);
    length += fread(text + length, 1, capacity - length, file);
  }
  int error = ferror(file) ? errno : 0;
  fclose(file);
  if (error) fail_at(blamed, "cannot read '%s': %s", path, strerror(error));
  if (length > room)
    fail_at(blamed, "'%s' is too large: a file and its imports may hold %d MiB", path, MAX_SOURCE_BYTES >> 20);
  library->source_bytes += length;
  Source source = {path, base_name(path), text, length, library->options->diagnostics};
  return arena_copy(library->arena, &source, sizeof source);
}

static bool is_regular_file(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

// Beside the importing file, then along -I.
static const char *find_import(const Library *library, const Ast *import) {
  const char *name = import->text, *importer = import->location.source->path;
  int folder_length = name[0] == '/' ? 0 : (int)(base_name(importer) - importer);
  const char *path = arena_printf(library->arena, "%.*s%s", folder_length, importer, name);
  if (is_regular_file(path)) return path;
  EACH(folder, library->options->import_paths) {
    size_t length = strlen(*folder);
    path = arena_printf(library->arena, "%s%s%s", *folder, length && (*folder)[length - 1] != '/' ? "/" : "", name);
    if (name[0] != '/' && is_regular_file(path)) return path;
  }
  fail_at(import->location, "cannot find the file '%s' beside this one or in a folder given with -I", name);
}

// NULL when the file has been loaded already.
static File *enter_file(Loader *loader, const char *path, Location blamed) {
  struct stat status;
  if (stat(path, &status) != 0) fail_at(blamed, "cannot read '%s': %s", path, strerror(errno));
  EACH(known, loader->files) {
    if ((*known)->device != status.st_dev || (*known)->inode != status.st_ino) continue;
    if ((*known)->is_loading) fail_at(blamed, "import cycle: '%s' is already being imported", base_name(path));
    return NULL;
  }
  if (loader->files.count == MAX_FILES) fail_at(blamed, "a program may import at most %d files", MAX_FILES - 1);
  File *file = NEW(loader->library->arena, File);
  *file = (File){status.st_dev, status.st_ino, true};
  PUSH(loader->library->arena, &loader->files, file);
  return file;
}

static void load_file(Loader *loader, const char *path, Location blamed) {
  Library *library = loader->library;
  File *file = enter_file(loader, path, blamed);
  if (!file) return;
  PUSH(library->arena, &library->files_read, path);
  const Ast *items = parse_file(&library->names, read_source(library, path, blamed));
  for (int i = 0; i < items->items.count; i++) {
    const Ast *item = items->items.items[i];
    if (item->kind == AST_IMPORT) {
      load_file(loader, find_import(library, item), item->location);
    } else if (item->kind == AST_CONST) {
      declare(library, &library->constants, &library->constant_list, item);
    } else if (item->kind == AST_DEF) {
      check_header(item);
      declare(library, &library->defs, &library->def_list, item);
    } else if (file == loader->files.items[0]) {
      // An imported file's fusions belong to that file's own build.
      if (library->fusions.count == MAX_FUSIONS)
        fail_at(item->location, "a file may hold at most %d fusions", MAX_FUSIONS);
      declare(library, &library->fusions_by_name, &library->fusions, item);
    }
  }
  file->is_loading = false;
}

static void apply_define(Library *library, Assignment define) {
  const char *name = intern(&library->names, define.name);
  if (!map_get(&library->constants, name)) {
    Suggestion suggestion = {.typed = name};
    EACH(constant, library->constant_list) suggestion_consider(&suggestion, (*constant)->text);
    fail_at(command_line(library), "-D %s: the program has no const called '%s'%s", name, name,
            suggestion_text(library->arena, &suggestion));
  }
  const Source *source = text_source(library, arena_printf(library->arena, "<-D %s>", name), define.value);
  map_put(&library->overrides, name, parse_expression(&library->names, source));
}

void library_load(Library *library, const char *path) {
  load_file(&(Loader){.library = library}, path, command_line(library));
  EACH(define, library->options->defines) apply_define(library, *define);
}
