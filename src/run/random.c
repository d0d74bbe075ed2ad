#include "run/random.h"

#include <math.h>
#include <string.h>

#include "ir/evaluate.h"

// Drawing gigabytes would take far longer than the kernel. A prime period keeps rows from being equal.
enum { PERIOD = 1048573 };

uint64_t hash_text(uint64_t seed, const char *text) {
  const uint64_t prime = 0x100000001b3;
  uint64_t hash = (0xcbf29ce484222325 ^ seed) * prime;
  for (; *text; text++) hash = (hash ^ (unsigned char)*text) * prime;
  return hash;
}

// SplitMix64, scaled to [0, 1).
static double next_fraction(uint64_t *state) {
  uint64_t bits = *state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

static double draw(Distribution distribution, uint64_t *state) {
  double fraction = next_fraction(state), span = distribution.second - distribution.first;
  if (distribution.kind == DRAW_UNIFORM) return distribution.first + fraction * span;
  if (distribution.kind == DRAW_INTEGERS) return distribution.first + floor(fraction * span);
  double radius = sqrt(-2 * log(1 - fraction));
  return distribution.first + distribution.second * radius * cos(2 * M_PI * next_fraction(state));
}

static void put(Array *array, size_t index, double value) {
  if (type_is_float(array->type))
    array_set(array, index, value);
  else
    array_set_integer(array, index, (int64_t)value);
}

static void fill_with_permutation(Array *array, uint64_t state) {
  for (size_t i = 0; i < array->count; i++) {
    size_t other = (size_t)(next_fraction(&state) * (double)(i + 1));
    put(array, i, array_get(array, other));
    put(array, other, (double)i);
  }
}

Distribution usual_distribution(Type type) {
  if (type_is_float(type)) return (Distribution){DRAW_NORMAL, 0, 1};
  if (type == TYPE_I32 || type == TYPE_I64) return (Distribution){.kind = DRAW_PERMUTATION};
  return (Distribution){DRAW_INTEGERS, (double)type_lowest(type), (double)type_highest(type) + 1};
}

void fill_randomly(Array *array, Distribution distribution, uint64_t seed) {
  if (distribution.kind == DRAW_PERMUTATION) {
    fill_with_permutation(array, seed);
    return;
  }
  for (size_t i = 0; i < array->count && i < PERIOD; i++) put(array, i, draw(distribution, &seed));
  size_t bytes = array_bytes(array), step = PERIOD * (size_t)type_bytes(array->type);
  for (size_t done = step; done < bytes; done += step)
    memcpy(array->data + done, array->data, bytes - done < step ? bytes - done : step);
}
