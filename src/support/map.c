#include "support/map.h"

#include <stdint.h>

static MapEntry *slot_of(const Map *map, const void *key) {
  size_t mask = (size_t)map->capacity - 1;
  size_t slot = (size_t)(((uint64_t)(uintptr_t)key * 0x9e3779b97f4a7c15ULL) >> 32) & mask;
  while (map->entries[slot].key && map->entries[slot].key != key) slot = (slot + 1) & mask;
  return &map->entries[slot];
}

void *map_get(const Map *map, const void *key) {
  const MapEntry *entry = map->capacity ? slot_of(map, key) : NULL;
  if (entry && entry->key) return entry->value;
  return map->base ? map_get(map->base, key) : NULL;
}

static void grow(Map *map) {
  Map grown = *map;
  grown.capacity = map->capacity ? 4 * map->capacity : 8;
  grown.entries = NEW_ARRAY(map->arena, MapEntry, grown.capacity);
  for (int i = 0; i < map->capacity; i++)
    if (map->entries[i].key) *slot_of(&grown, map->entries[i].key) = map->entries[i];
  *map = grown;
}

void map_put(Map *map, const void *key, void *value) {
  if (4 * map->count >= 3 * map->capacity) grow(map);
  MapEntry *entry = slot_of(map, key);
  map->count += !entry->key;
  *entry = (MapEntry){key, value};
}

void map_clear(Map *map) {
  for (int i = 0; i < map->capacity; i++) map->entries[i] = (MapEntry){0};
  map->count = 0;
}

Map map_copy(const Map *map) {
  Map copy = *map;
  copy.entries = arena_copy(map->arena, map->entries, sizeof(MapEntry) * (size_t)map->capacity);
  return copy;
}

Map map_extending(const Map *frozen) {
  enum { MOST_COPIED = 20 };
  return frozen->count <= MOST_COPIED ? map_copy(frozen) : (Map){.arena = frozen->arena, .base = frozen};
}

const void *map_key_of(const char *bytes, size_t length) {
  uint64_t hash = 0xcbf29ce484222325ULL;
  for (size_t i = 0; i < length; i++) hash = (hash ^ (unsigned char)bytes[i]) * 0x100000001b3ULL;
  return (const void *)(uintptr_t)(hash << 1 | 1); // NOLINT(performance-no-int-to-ptr)
}
