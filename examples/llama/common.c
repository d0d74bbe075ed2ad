#include "common.h"

#include <err.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  verrx(EXIT_FAILURE, format, arguments);
}

void *host_array(size_t count, size_t item_bytes) {
  void *array = calloc(count + 1, item_bytes);
  if (!array) fail("out of memory");
  return array;
}

char *text_of(const char *format, ...) {
  char *text;
  va_list arguments;
  va_start(arguments, format);
  if (vasprintf(&text, format, arguments) < 0) fail("out of memory");
  va_end(arguments);
  return text;
}

cJSON *read_json(const char *folder, const char *name) {
  char *path = text_of("%s/%s", folder, name), *text = NULL;
  size_t capacity = 0;
  FILE *file = fopen(path, "r");
  if (!file && errno != ENOENT) err(EXIT_FAILURE, "cannot read %s", path);
  cJSON *json = file && getdelim(&text, &capacity, 0, file) > 0 ? cJSON_Parse(text) : NULL;
  if (file && !cJSON_IsObject(json)) fail("%s is not a JSON object", path);
  if (file) fclose(file);
  free(text);
  free(path);
  return json;
}

const cJSON *json_item(const cJSON *object, const char *key) {
  const cJSON *item = cJSON_GetObjectItemCaseSensitive(object, key);
  return cJSON_IsNull(item) ? NULL : item;
}

const char *json_string(const cJSON *object, const char *key, const char *otherwise) {
  const char *text = cJSON_GetStringValue(json_item(object, key));
  return text ? text : otherwise;
}
