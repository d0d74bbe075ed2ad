#include "run/array.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/evaluate.h"

bool count_elements(const Extents *extents, size_t *count) {
  const size_t max_elements = (size_t)1 << 48;
  size_t product = 1;
  bool is_empty = false;
  for (int d = 0; d < extents->rank; d++) {
    if (extents->at[d] < 0) return false;
    is_empty |= !extents->at[d];
    if (extents->at[d] && __builtin_mul_overflow(product, extents->at[d], &product)) return false;
  }
  *count = is_empty ? 0 : product;
  return product <= max_elements;
}

const char *extents_text(Arena *arena, const Extents *extents) {
  Text text = {.arena = arena};
  for (int d = 0; d < extents->rank; d++) text_printf(&text, "%s%" PRId64, d ? ", " : "", extents->at[d]);
  return arena_printf(arena, "[%s]", text_string(&text));
}

Array array_new(Arena *arena, Type type, const Extents *extents) {
  Array array = {.type = type, .extents = *extents};
  count_elements(extents, &array.count);
  array.data = arena_alloc(arena, array_bytes(&array));
  return array;
}

size_t array_bytes(const Array *array) { return array->count * (size_t)type_bytes(array->type); }

// Every host of a CUDA device is little-endian.
static uint64_t bits_at(const Array *array, size_t index) {
  size_t width = (size_t)type_bytes(array->type);
  uint64_t bits = 0;
  memcpy(&bits, array->data + index * width, width);
  return bits;
}

int64_t array_get_integer(const Array *array, size_t index) {
  int unused = type_lowest(array->type) < 0 ? 64 - 8 * type_bytes(array->type) : 0;
  return (int64_t)(bits_at(array, index) << unused) >> unused;
}

double array_get(const Array *array, size_t index) {
  if (array->type == TYPE_F64) return ((const double *)array->data)[index];
  if (array->type == TYPE_F32) return ((const float *)array->data)[index];
  if (type_is_float(array->type)) return narrow_float_value(bits_at(array, index), array->type);
  return (double)array_get_integer(array, index);
}

void array_set_integer(Array *array, size_t index, int64_t value) {
  size_t width = (size_t)type_bytes(array->type);
  memcpy(array->data + index * width, &value, width);
}

void array_set(Array *array, size_t index, double value) {
  if (array->type == TYPE_F64)
    ((double *)array->data)[index] = value;
  else if (array->type == TYPE_F32)
    ((float *)array->data)[index] = (float)value;
  else if (isnan(value)) // all ones is NaN in every type
    array_set_integer(array, index, -1);
  else
    array_set_integer(array, index, (int64_t)narrow_float_bits(round_to(value, array->type), array->type));
}

typedef struct {
  size_t finite, nans;
  double least, greatest, mean, mean_magnitude; // of the finite elements
} Statistics;

static Statistics statistics_of(const Array *array) {
  Statistics found = {.least = INFINITY, .greatest = -INFINITY};
  for (size_t i = 0; i < array->count; i++) {
    double value = array_get(array, i);
    found.nans += isnan(value) != 0;
    if (!isfinite(value)) continue;
    found.finite++;
    if (value < found.least) found.least = value;
    if (value > found.greatest) found.greatest = value;
    found.mean += value;
    found.mean_magnitude += fabs(value);
  }
  found.mean /= fmax(1, (double)found.finite);
  found.mean_magnitude /= fmax(1, (double)found.finite);
  return found;
}

static void print_element(Text *out, const Array *array, size_t index) {
  if (!type_is_float(array->type))
    text_printf(out, " %" PRId64, array_get_integer(array, index));
  else
    text_printf(out, " %g", isnan(array_get(array, index)) ? NAN : array_get(array, index));
}

void print_summary(Text *out, const char *name, const Array *array) {
  const size_t shown_at_each_end = 4;
  Statistics found = statistics_of(array);
  size_t infinities = array->count - found.finite - found.nans;
  text_printf(out, "%s: %s%s", name, type_name(array->type), extents_text(out->arena, &array->extents));
  if (found.finite > 1) text_printf(out, ", min %g, mean %g, max %g", found.least, found.mean, found.greatest);
  if (found.nans) text_printf(out, ", %zu NaN", found.nans);
  if (infinities) text_printf(out, ", %zu infinite", infinities);
  if (array->count) text_printf(out, "\n ");
  for (size_t i = 0; i < array->count; i++) {
    if (i == shown_at_each_end && array->count > 2 * shown_at_each_end) {
      text_printf(out, " ...");
      i = array->count - shown_at_each_end;
    }
    print_element(out, array, i);
  }
  text_printf(out, "\n");
}

// A quantised value on the edge of a rounding may fall on either side.
static bool integers_agree(const Array *found, const Array *expected) {
  size_t off_by_one = 0;
  for (size_t i = 0; i < found->count; i++) {
    uint64_t difference = (uint64_t)array_get_integer(found, i) - (uint64_t)array_get_integer(expected, i);
    if (difference + 1 > 2) return false;
    off_by_one += difference != 0;
  }
  return off_by_one <= found->count / 1000;
}

bool arrays_agree(const Array *found, const Array *expected) {
  // Two units in the last place of a narrow type. A long sum loses more than that of a wide one.
  static const double tolerances[TYPE_COUNT] = {[TYPE_F64] = 0x1p-40, [TYPE_F32] = 0x1p-13,   [TYPE_F16] = 0x1p-9,
                                                [TYPE_BF16] = 0x1p-6, [TYPE_F8E4M3] = 0x1p-2, [TYPE_F8E5M2] = 0x1p-1};
  if (!memcmp(found->data, expected->data, array_bytes(found))) return true;
  if (!type_is_float(found->type)) return integers_agree(found, expected);
  Array head = *expected;
  if (head.count > 1 << 20) head.count = 1 << 20; // enough for a typical magnitude
  double typical = statistics_of(&head).mean_magnitude;
  for (size_t i = 0; i < found->count; i++) {
    if (bits_at(found, i) == bits_at(expected, i)) continue;
    double a = array_get(found, i), b = array_get(expected, i);
    if (isnan(a) && isnan(b)) continue;
    if (!isfinite(a) || !isfinite(b) || fabs(a - b) > tolerances[found->type] * (fabs(b) + typical)) return false;
  }
  return true;
}
