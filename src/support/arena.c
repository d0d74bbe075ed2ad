#include "support/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { CHUNK_BYTES = 1 << 23 };

typedef struct Chunk {
  struct Chunk *previous;
  size_t size;
  alignas(max_align_t) char bytes[];
} Chunk;

struct Arena {
  Chunk *last;
  size_t used, capacity;
  size_t allowance;
  void (*refuse)(const void *context);
  const void *context;
};

static _Noreturn void out_of_memory(void) {
  fputs("fusec: error: out of memory\n", stderr);
  exit(1);
}

// With small pages, faults and TLB misses take a quarter of a compile.
static Chunk *chunk_new(size_t size) {
  Chunk *chunk = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (chunk == MAP_FAILED) out_of_memory();
  madvise(chunk, size, MADV_HUGEPAGE);
  chunk->size = size;
  return chunk;
}

Arena *arena_new(void) {
  Arena *arena = calloc(1, sizeof(Arena));
  if (!arena) out_of_memory();
  return arena;
}

void arena_free(Arena *arena) {
  while (arena->last) {
    Chunk *chunk = arena->last;
    arena->last = chunk->previous;
    munmap(chunk, chunk->size);
  }
  free(arena);
}

bool arena_holds(const Arena *arena, const void *pointer) {
  for (const Chunk *chunk = arena->last; chunk; chunk = chunk->previous)
    if ((uintptr_t)pointer - (uintptr_t)chunk < chunk->size) return true;
  return false;
}

void arena_limit(Arena *arena, size_t bytes, void (*refuse)(const void *context), const void *context) {
  arena->allowance = bytes;
  arena->refuse = refuse;
  arena->context = context;
}

void *arena_alloc(Arena *arena, size_t size) {
  size = (size + alignof(max_align_t) - 1) / alignof(max_align_t) * alignof(max_align_t);
  if (arena->refuse && size > arena->allowance) {
    void (*refuse)(const void *context) = arena->refuse;
    arena->refuse = NULL;
    refuse(arena->context);
  }
  if (arena->refuse) arena->allowance -= size;
  if (!arena->last || arena->used + size > arena->capacity) {
    Chunk *chunk = chunk_new((sizeof(Chunk) + size + CHUNK_BYTES - 1) / CHUNK_BYTES * CHUNK_BYTES);
    arena->capacity = chunk->size - sizeof(Chunk);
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
  char brief[256];
  va_list arguments;
  va_start(arguments, format);
  size_t size = (size_t)vsnprintf(brief, sizeof brief, format, arguments) + 1;
  va_end(arguments);
  if (size <= sizeof brief) return arena_copy(arena, brief, size);
  char *text = arena_alloc(arena, size);
  va_start(arguments, format);
  vsnprintf(text, size, format, arguments);
  va_end(arguments);
  return text;
}

void *vec_reserve(Arena *arena, void *items, int count, int *capacity, size_t item_size) {
  if (count < *capacity) return items;
  int wanted = count ? 2 * count : 4;
  void *grown = arena_alloc(arena, (size_t)wanted * item_size);
  *capacity = wanted;
  return count ? memcpy(grown, items, (size_t)count * item_size) : grown;
}
