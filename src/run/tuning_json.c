// Reads and writes tuning files.
#include <cjson/cJSON.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "run/tuning.h"

enum { FORMAT = 1, MAX_FILE_BYTES = 1 << 20, MAX_ENTRIES = 4096 };

typedef struct {
  Arena *arena;
  const Source *source;
  cJSON *root;
} Reader;

static Location location_at(const Source *source, size_t offset) {
  Location location = {source, .line = 1, .column = 1, .start = (int)offset, .stop = (int)offset};
  const char *text = source->text;
  for (size_t i = strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3; i < offset; i++) {
    bool ends_line = text[i] == '\n' || (text[i] == '\r' && text[i + 1] != '\n');
    location.line += ends_line;
    location.column = ends_line ? 1 : location.column + (((unsigned char)text[i] & 0xc0) != 0x80);
  }
  return location;
}

// Counts keys and strings in the order of the text, and says whether it has come to `wanted`.
static bool count_strings_before(const cJSON *item, const cJSON *wanted, int *count) {
  if (item == wanted) return true;
  *count += (item->string != NULL) + cJSON_IsString(item);
  for (const cJSON *child = item->child; child; child = child->next)
    if (count_strings_before(child, wanted, count)) return true;
  return false;
}

// cJSON keeps no positions, so an item is found as the first string in it, which is its key if it has one.
static Location location_of(const Reader *reader, const cJSON *item) {
  int strings = 0;
  count_strings_before(reader->root, item, &strings);
  const char *text = reader->source->text;
  bool in_string = false;
  for (size_t i = 0; i < reader->source->length; i++) {
    if (text[i] == '"' && !in_string && !strings--) return location_at(reader->source, i);
    in_string ^= text[i] == '"';
    i += text[i] == '\\';
  }
  return (Location){.source = reader->source};
}

#define REJECT(reader, item, ...) reject(reader, item, arena_printf((reader)->arena, __VA_ARGS__))

static _Noreturn void reject(const Reader *reader, const cJSON *item, char *message) {
  Location location = location_of(reader, item);
  cJSON_Delete(reader->root);
  for (char *c = message; *c; c++)
    if (iscntrl((unsigned char)*c)) *c = '?';
  fail_at(location, "%s", message);
}

static const cJSON *member(const Reader *reader, const cJSON *object, const char *key, cJSON_bool (*is)(const cJSON *),
                           const char *kind) {
  const cJSON *item = cJSON_GetObjectItemCaseSensitive(object, key);
  if (!item) REJECT(reader, object, "\"%s\" is missing", key);
  if (!is(item)) REJECT(reader, item, "\"%s\" must be %s", key, kind);
  return item;
}

static void reject_if_repeated(const Reader *reader, const cJSON *object, const cJSON *item) {
  if (cJSON_GetObjectItemCaseSensitive(object, item->string) != item)
    REJECT(reader, item, "\"%s\" is given twice", item->string);
}

// `keys` ends with NULL.
static void allow_only(const Reader *reader, const cJSON *object, const char *const *keys) {
  for (const cJSON *item = object->child; item; item = item->next) {
    const char *const *key = keys;
    while (*key && strcmp(*key, item->string) != 0) key++;
    if (!*key) REJECT(reader, item, "a tuning file has no \"%s\" here", item->string);
    reject_if_repeated(reader, object, item);
  }
}

static Setting read_setting(const Reader *reader, const cJSON *item) {
  const Knob *knob = knobs;
  while (knob->name && strcmp(knob->name, item->string) != 0) knob++;
  if (!knob->name) REJECT(reader, item, "this fusec has no scheduling choice '%s'; run fusec tune again", item->string);
  for (int i = 0; i < COUNT_OF(knob->values) && knob->values[i]; i++)
    if (cJSON_IsNumber(item) && item->valuedouble == knob->values[i]) return (Setting){knob->name, knob->values[i]};
  REJECT(reader, item, "'%s' cannot have this value; fusec --schedule help lists those that it can", knob->name);
}

static const char *read_string(const Reader *reader, const cJSON *object, const char *key) {
  return arena_printf(reader->arena, "%s", member(reader, object, key, cJSON_IsString, "a string")->valuestring);
}

static int read_arch(const Reader *reader, const cJSON *object) {
  const cJSON *item = member(reader, object, "arch", cJSON_IsString, "a string");
  const char *name = item->valuestring;
  long number = strncmp(name, "sm_", 3) ? 0 : strtol(name + 3, NULL, 10);
  if (number < 80 || number > 999 || strcmp(name, arena_printf(reader->arena, "sm_%ld", number)) != 0)
    REJECT(reader, item, "\"arch\" must be \"sm_80\" or later");
  return (int)number;
}

static TuningEntry read_entry(const Reader *reader, const cJSON *object) {
  if (!cJSON_IsObject(object)) REJECT(reader, object, "each of \"entries\" must be an object");
  allow_only(reader, object, (const char *[]){"fusion", "arch", "fingerprint", "schedule", "measured", NULL});
  TuningEntry entry = {.location = location_of(reader, object), .measured = ""};
  entry.fusion = read_string(reader, object, "fusion");
  entry.arch = read_arch(reader, object);
  entry.fingerprint = read_string(reader, object, "fingerprint");
  if (cJSON_GetObjectItemCaseSensitive(object, "measured")) entry.measured = read_string(reader, object, "measured");
  const cJSON *schedule = member(reader, object, "schedule", cJSON_IsObject, "an object");
  for (const cJSON *item = schedule->child; item; item = item->next) {
    reject_if_repeated(reader, schedule, item);
    PUSH(reader->arena, &entry.settings, read_setting(reader, item));
  }
  return entry;
}

static const cJSON *read_preamble(const Reader *reader) {
  const cJSON *root = reader->root;
  if (!cJSON_IsObject(root)) REJECT(reader, root, "this is not a tuning file, which holds one JSON object");
  const cJSON *format = member(reader, root, "format", cJSON_IsNumber, "a number");
  if (format->valuedouble > FORMAT)
    REJECT(reader, format, "format %g is from a newer fusec; this one reads format %d", format->valuedouble, FORMAT);
  if (format->valuedouble != FORMAT) REJECT(reader, format, "\"format\" must be %d", FORMAT);
  allow_only(reader, root, (const char *[]){"format", "entries", NULL});
  const cJSON *entries = member(reader, root, "entries", cJSON_IsArray, "an array");
  if (cJSON_GetArraySize(entries) > MAX_ENTRIES)
    REJECT(reader, entries, "there may be at most %d entries", MAX_ENTRIES);
  return entries;
}

Tuning parse_tuning(Env env, const Source *source) {
  if (memchr(source->text, 0, source->length))
    fail_at((Location){.source = source}, "the file holds zero bytes, as UTF-16 does; a tuning file is UTF-8");
  const char *stop = source->text;
  Reader reader = {env.arena, source, cJSON_ParseWithOpts(source->text, &stop, true)};
  if (!reader.root) fail_at(location_at(source, (size_t)(stop - source->text)), "this is not valid JSON");
  Tuning tuning = {.source = source};
  for (const cJSON *object = read_preamble(&reader)->child; object; object = object->next) {
    int before = tuning.entries.count;
    tuning_put(env.arena, &tuning, read_entry(&reader, object));
    if (tuning.entries.count == before) REJECT(&reader, object, "an earlier entry is for the same fusion and \"arch\"");
  }
  cJSON_Delete(reader.root);
  return tuning;
}

Tuning read_tuning(Env env, const char *path) { return parse_tuning(env, read_whole_file(env, path, MAX_FILE_BYTES)); }

void print_tuning(Text *out, const Tuning *tuning) {
  cJSON *root = cJSON_CreateObject();
  cJSON_AddNumberToObject(root, "format", FORMAT);
  cJSON *entries = cJSON_AddArrayToObject(root, "entries");
  EACH(entry, tuning->entries) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(entries, object);
    cJSON_AddStringToObject(object, "fusion", entry->fusion);
    cJSON_AddStringToObject(object, "arch", arena_printf(out->arena, "sm_%d", entry->arch));
    cJSON_AddStringToObject(object, "fingerprint", entry->fingerprint);
    cJSON *schedule = cJSON_AddObjectToObject(object, "schedule");
    EACH(setting, entry->settings) cJSON_AddNumberToObject(schedule, setting->name, setting->value);
    cJSON_AddStringToObject(object, "measured", entry->measured);
  }
  char *json = cJSON_Print(root);
  text_line(out, "%s", json);
  cJSON_free(json);
  cJSON_Delete(root);
}
