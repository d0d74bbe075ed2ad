// Memory that is freed all at once, and the growable arrays that live in it.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct Arena Arena;

Arena *arena_new(void);
void arena_free(Arena *arena);
// Zeroed, and aligned for any type.
void *arena_alloc(Arena *arena, size_t size);
void *arena_copy(Arena *arena, const void *bytes, size_t size);
bool arena_holds(const Arena *arena, const void *pointer);
// Once `bytes` more have been allocated, lifts the limit and calls `refuse`, which must not return.
void arena_limit(Arena *arena, size_t bytes, void (*refuse)(const void *context), const void *context);
char *arena_printf(Arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define NEW(arena, T) ((T *)arena_alloc(arena, sizeof(T)))
#define NEW_ARRAY(arena, T, count) ((T *)arena_alloc(arena, sizeof(T) * (size_t)(count)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

// A growable array. All zeros is an empty one.
#define VEC(T)                                                                                                         \
  struct {                                                                                                             \
    T *items;                                                                                                          \
    int count, capacity;                                                                                               \
  }

void *vec_reserve(Arena *arena, void *items, int count, int *capacity, size_t item_size);

#define PUSH(arena, vec, ...)                                                                                          \
  do {                                                                                                                 \
    __typeof__(*(vec)->items) pushed_ = (__VA_ARGS__);                                                                 \
    __typeof__(&*(vec)) into_ = (vec);                                                                                 \
    into_->items = vec_reserve(arena, into_->items, into_->count, &into_->capacity, sizeof(__typeof__(pushed_)));      \
    into_->items[into_->count++] = pushed_;                                                                            \
  } while (0)

// Runs with `item` pointing at each element. The array must not grow meanwhile.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define EACH(item, vec)                                                                                                \
  for (__typeof__(*(vec).items) *item = (vec).items; (vec).count && item < (vec).items + (vec).count; item++)
// NOLINTEND(bugprone-macro-parentheses)
