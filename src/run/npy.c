#include "run/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ir/evaluate.h"

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, VERSION_BYTES = 2 };

// NumPy's names, without the byte order.
static const char *const descriptors[TYPE_COUNT] = {
    [TYPE_BOOL] = "b1", [TYPE_I8] = "i1",  [TYPE_U8] = "u1",  [TYPE_I16] = "i2", [TYPE_U16] = "u2", [TYPE_I32] = "i4",
    [TYPE_U32] = "u4",  [TYPE_I64] = "i8", [TYPE_F16] = "f2", [TYPE_F32] = "f4", [TYPE_F64] = "f8"};

// The header is a Python dictionary: `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }`.
typedef struct {
  Env env;
  Location file;
  const char *at; // in a copy of the header that ends with a zero
  const char *descriptor;
  bool has_order, is_column_major, has_shape;
  Extents extents;
} Header;

static bool take(Header *header, const char *token) {
  header->at += strspn(header->at, " \t\r\n");
  if (strncmp(header->at, token, strlen(token)) != 0) return false;
  header->at += strlen(token);
  return true;
}

static void expect(Header *header, bool holds) {
  if (!holds) fail_at(header->file, "the .npy header is damaged");
}

static const char *take_string(Header *header) {
  expect(header, take(header, "'") || take(header, "\""));
  const char *start = header->at, *stop = start;
  while (isprint((unsigned char)*stop) && *stop != start[-1]) stop++;
  expect(header, *stop == start[-1]);
  header->at = stop + 1;
  return arena_printf(header->env.arena, "%.*s", (int)(stop - start), start);
}

static void take_shape(Header *header) {
  expect(header, !header->has_shape && take(header, "("));
  header->has_shape = true;
  while (!take(header, ")")) {
    if (header->extents.rank == MAX_RANK) fail_at(header->file, "an array may have at most %d dimensions", MAX_RANK);
    expect(header, isdigit((unsigned char)*header->at));
    char *stop;
    header->extents.at[header->extents.rank++] = strtoll(header->at, &stop, 10);
    header->at = stop;
    expect(header, take(header, ",") || *header->at == ')');
  }
}

static void take_dictionary(Header *header) {
  expect(header, take(header, "{"));
  while (!take(header, "}")) {
    const char *key = take_string(header);
    expect(header, take(header, ":"));
    if (!strcmp(key, "descr")) {
      if (take(header, "[")) fail_at(header->file, "the array holds records, not numbers");
      header->descriptor = take_string(header);
    } else if (!strcmp(key, "fortran_order")) {
      header->has_order = true;
      header->is_column_major = take(header, "True");
      expect(header, header->is_column_major || take(header, "False"));
    } else {
      expect(header, !strcmp(key, "shape"));
      take_shape(header);
    }
    expect(header, take(header, ",") || *header->at == '}');
  }
  expect(header, header->descriptor && *header->descriptor && header->has_order && header->has_shape);
}

// Gives the offset of the elements.
static size_t read_header(Header *header) {
  const Source *file = header->file.source;
  if (!strncmp(file->text, "PK", 2))
    fail_at(header->file, "this is a zip archive, such as .npz or .pt; save one array with numpy.save");
  if (file->length < MAGIC_BYTES + VERSION_BYTES || memcmp(file->text, magic, MAGIC_BYTES) != 0)
    fail_at(header->file, "this is not a .npy file");
  int version = (unsigned char)file->text[MAGIC_BYTES];
  if (version < 1 || version > 3) fail_at(header->file, "this is version %d of .npy; fusec reads 1 to 3", version);
  size_t length = 0, length_bytes = version == 1 ? 2 : 4, start = MAGIC_BYTES + VERSION_BYTES + length_bytes;
  expect(header, start <= file->length);
  memcpy(&length, file->text + start - length_bytes, length_bytes);
  expect(header, length <= file->length - start);
  header->at = memcpy(arena_alloc(header->env.arena, length + 1), file->text + start, length);
  take_dictionary(header);
  return start + length;
}

static Type stored_type(const Header *header, Type wanted) {
  const char *name = header->descriptor + (strchr("<>|=", *header->descriptor) != NULL);
  // ml_dtypes saves its types as raw bytes, except for f8e5m2.
  if (!descriptors[wanted] && !strcmp(name, type_bytes(wanted) == 2 ? "V2" : "V1")) return wanted;
  if (!strcmp(name, "f1")) return TYPE_F8E5M2;
  for (Type type = 0; type < TYPE_COUNT; type++) {
    if (!descriptors[type] || strcmp(name, descriptors[type]) != 0) continue;
    if (type_is_float(type) && !type_is_float(wanted))
      fail_at(header->file, "the array holds %s, but %s is needed", type_name(type), type_name(wanted));
    if (!descriptors[wanted] && !type_is_float(type) && type != TYPE_BOOL && type_bytes(type) == type_bytes(wanted))
      fail_at(header->file, "the %s array could hold values or the bits of %s; save .astype('f4') or .view('V%d')",
              type_name(type), type_name(wanted), type_bytes(wanted));
    return type;
  }
  fail_at(header->file, "cannot read NumPy's type '%s' as %s", header->descriptor, type_name(wanted));
}

// Where the element that is number `index` in row-major order lies in column-major order.
static size_t column_major_index(const Extents *extents, size_t index) {
  size_t place = 0;
  for (int d = extents->rank - 1; d >= 0; d--) {
    place = place * (size_t)extents->at[d] + index % (size_t)extents->at[d];
    index /= (size_t)extents->at[d];
  }
  return place;
}

static Array read_elements(const Header *header, Type type, const char *bytes) {
  Array array = array_new(header->env.arena, type, &header->extents);
  size_t width = (size_t)type_bytes(type), flip = *header->descriptor == '>' ? width - 1 : 0;
  for (size_t i = 0; i < array.count; i++) {
    const char *element = bytes + width * (header->is_column_major ? column_major_index(&array.extents, i) : i);
    for (size_t b = 0; b < width; b++) array.data[i * width + b] = element[b ^ flip];
    if (type == TYPE_BOOL) array.data[i] = *element != 0;
  }
  return array;
}

static Array as_floats(Arena *arena, const Array *array, Type type) {
  Array result = array_new(arena, type, &array->extents);
  for (size_t i = 0; i < array->count; i++) array_set(&result, i, array_get(array, i));
  return result;
}

static Array as_integers(const Header *header, const Array *array, Type type) {
  Array result = array_new(header->env.arena, type, &array->extents);
  for (size_t i = 0; i < array->count; i++) {
    int64_t value = array_get_integer(array, i);
    if (value < type_lowest(type) || value > type_highest(type))
      fail_at(header->file, "element %zu is %" PRId64 ", which does not fit in %s", i, value, type_name(type));
    array_set_integer(&result, i, value);
  }
  return result;
}

Array read_npy(Env env, const Source *file, Type type) {
  Header header = {.env = env, .file = {.source = file}};
  size_t start = read_header(&header), count;
  Type stored = stored_type(&header, type);
  if (!count_elements(&header.extents, &count)) fail_at(header.file, "the array's shape is too large");
  size_t needed = count * (size_t)type_bytes(stored);
  if (file->length - start != needed)
    fail_at(header.file, "%s%s takes %zu bytes, but the file holds %zu", type_name(stored),
            extents_text(env.arena, &header.extents), needed, file->length - start);
  Array array = read_elements(&header, stored, file->text + start);
  if (stored == type) return array;
  return type_is_float(type) ? as_floats(env.arena, &array, type) : as_integers(&header, &array, type);
}

void print_npy(Text *out, const Array *array) {
  enum { ALIGNMENT = 64, START = MAGIC_BYTES + VERSION_BYTES + 2 };
  Array saved = descriptors[array->type] ? *array : as_floats(out->arena, array, TYPE_F32);
  Text header = {.arena = out->arena};
  text_printf(&header, "{'descr': '<%s', 'fortran_order': False, 'shape': (", descriptors[saved.type]);
  for (int d = 0; d < saved.extents.rank; d++) text_printf(&header, "%" PRId64 ", ", saved.extents.at[d]);
  text_printf(&header, ")}");
  text_printf(&header, "%*s\n", (int)(ALIGNMENT - 1 - (START + header.length) % ALIGNMENT), "");

  out->length = START + header.length + array_bytes(&saved);
  out->capacity = out->length + 1;
  out->bytes = arena_alloc(out->arena, out->capacity);
  int written = snprintf(out->bytes, out->capacity, "%s%c%c%c%c%s", magic, 1, 0, (int)(header.length % 256),
                         (int)(header.length / 256), text_string(&header));
  memcpy(out->bytes + written, saved.data, array_bytes(&saved));
}
