// Any fault ends the program.
#pragma once

#include <cjson/cJSON.h>
#include <stddef.h>

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Of zeros.
void *host_array(size_t count, size_t item_bytes);
char *text_of(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Gives NULL if there is no such file.
cJSON *read_json(const char *folder, const char *name);

// These accept NULL for `object`.
const cJSON *json_item(const cJSON *object, const char *key);
const char *json_string(const cJSON *object, const char *key, const char *otherwise);
