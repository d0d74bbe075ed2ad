#include "support/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 1 << 18 };

typedef struct Chunk {
  struct Chunk *previous;
  alignas(max_align_t) char bytes[];
} Chunk;

struct Arena {
  Chunk *last;
  size_t used, capacity;
};

static void *allocate(size_t size) {
  void *memory = calloc(1, size);
  if (!memory) {
    fputs("fusec: error: out of memory\n", stderr);
    exit(1);
  }
  return memory;
}

Arena *arena_new(void) { return allocate(sizeof(Arena)); }

void arena_free(Arena *arena) {
  while (arena->last) {
    Chunk *chunk = arena->last;
    arena->last = chunk->previous;
    free(chunk);
  }
  free(arena);
}

void *arena_alloc(Arena *arena, size_t size) {
  size = (size + alignof(max_align_t) - 1) / alignof(max_align_t) * alignof(max_align_t);
  if (!arena->last || arena->used + size > arena->capacity) {
    arena->capacity = size > CHUNK_BYTES ? size : CHUNK_BYTES;
    Chunk *chunk = allocate(sizeof(Chunk) + arena->capacity);
    chunk->previous = arena->last;
    arena->last = chunk;
    arena->used = 0;
  }
  arena->used += size;
  return arena->last->bytes + arena->used - size;
}

void *arena_copy(Arena *arena, const void *bytes, size_t size) {
  void *copy = arena_alloc(arena, size);
  return size ? memcpy(copy, bytes, size) : copy;
}

char *arena_printf(Arena *arena, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
  va_end(arguments);
  char *text = arena_alloc(arena, size);
  va_start(arguments, format);
  vsnprintf(text, size, format, arguments);
  va_end(arguments);
  return text;
}

void *vec_reserve(Arena *arena, void *items, int count, int *capacity, size_t item_size) {
  if (count < *capacity) return items;
  *capacity = count ? 2 * count : 4;
  void *grown = arena_alloc(arena, (size_t)*capacity * item_size);
  return count ? memcpy(grown, items, (size_t)count * item_size) : grown;
}
