// A hash table from pointers to pointers. It cannot be iterated, so addresses never reach the output.
#pragma once

#include "support/arena.h"

typedef struct {
  const void *key;
  void *value;
} MapEntry;

// `(Map){.arena = arena}` is an empty one.
typedef struct Map {
  Arena *arena;
  MapEntry *entries;
  int count, capacity;
  const struct Map *base; // NULL, or the map that answers for absent keys
} Map;

// NULL when the key is absent.
void *map_get(const Map *map, const void *key);
void map_put(Map *map, const void *key, void *value);
// Keeps the table's memory for new entries.
void map_clear(Map *map);
Map map_copy(const Map *map);
// A copy that takes little memory, of a map that will neither change nor move.
Map map_extending(const Map *frozen);
// A key that stands for some text: its 64-bit hash.
const void *map_key_of(const char *bytes, size_t length);
