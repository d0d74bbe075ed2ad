// Reads and writes safetensors files, for fusec itself and for the programs that it generates. Link with -lcjson.
//
// A file is the length of its header in 8 bytes, the header, and the tensors' bytes:
//
//   {"layers.0.weight": {"dtype": "BF16", "shape": [4, 8], "data_offsets": [0, 64]}, ...}
//
// Names match if they differ only in punctuation, so that tensor is also `layers_0_weight`. The name without the
// number, `layers_weight`, stands for the tensors of layer 0, 1 and so on, stacked along a new first dimension.
//
// A function that gives false or NULL has left the reason in `error`.
#ifndef FUSEC_SAFETENSORS_H
#define FUSEC_SAFETENSORS_H

#include <cjson/cJSON.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FUSEC_MAX_RANK = 16, FUSEC_MAX_PATH = 4096, FUSEC_MAX_JSON_BYTES = 100000000 };

typedef struct {
  const char *name;
  const char *type; // as the language spells it: "bf16"
  int rank;
  int64_t shape[FUSEC_MAX_RANK];
  const void *data; // on the host, with any alignment
  size_t bytes;
  const char *path; // of its file
} FusecTensor;

typedef struct FusecFile {
  struct FusecFile *next;
  char path[FUSEC_MAX_PATH];
  char *bytes;
  size_t size;
  cJSON *json;
} FusecFile;

// Start from zeros.
typedef struct {
  FusecTensor *tensors;
  int count;
  FusecFile *files;
  struct FusecUpload *uploads;
  char error[FUSEC_MAX_PATH + 1024];
} FusecWeights;

typedef struct {
  const char *name, *in_file;
  size_t bytes;
} FusecType;

static const FusecType fusec_types[] = {
    {"bool", "BOOL", 1},      {"i8", "I8", 1},   {"u8", "U8", 1},     {"i16", "I16", 2}, {"u16", "U16", 2},
    {"i32", "I32", 4},        {"u32", "U32", 4}, {"i64", "I64", 8},   {"f32", "F32", 4}, {"f8e4m3", "F8_E4M3", 1},
    {"f8e5m2", "F8_E5M2", 1}, {"f16", "F16", 2}, {"bf16", "BF16", 2}, {"f64", "F64", 8}, {NULL, NULL, 0}};

// By either name. One that the language lacks has no bytes.
static inline const FusecType *fusec_type(const char *name) {
  const FusecType *type = fusec_types;
  while (type->name && strcmp(type->name, name) != 0 && strcmp(type->in_file, name) != 0) type++;
  return type;
}

__attribute__((format(printf, 2, 3))) static inline void fusec_complain(FusecWeights *weights, const char *format,
                                                                        ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(weights->error, sizeof weights->error, format, arguments);
  va_end(arguments);
}

#define FUSEC_FAIL(weights, ...) (fusec_complain(weights, __VA_ARGS__), false)

static inline cJSON *fusec_parse_json(const char *text, size_t length) {
  char *copy = length <= FUSEC_MAX_JSON_BYTES ? (char *)calloc(1, length + 1) : NULL;
  cJSON *json = copy && length ? cJSON_Parse((char *)memcpy(copy, text, length)) : NULL;
  free(copy);
  return json;
}

static inline bool fusec_read_count(const cJSON *item, int64_t *count) {
  if (!cJSON_IsNumber(item) || !(item->valuedouble >= 0 && item->valuedouble < 9e15)) return false;
  *count = (int64_t)item->valuedouble;
  return (double)*count >= item->valuedouble;
}

// Fills in all but `data`, and gives where that starts.
static inline bool fusec_read_entry(FusecWeights *weights, const cJSON *entry, FusecTensor *tensor, int64_t *start) {
  const cJSON *shape = cJSON_GetObjectItemCaseSensitive(entry, "shape"), *extent;
  const cJSON *offsets = cJSON_GetObjectItemCaseSensitive(entry, "data_offsets");
  const char *dtype = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(entry, "dtype"));
  int64_t end = 0;
  double elements = 1;
  bool is_sound = dtype && cJSON_IsArray(shape) && cJSON_GetArraySize(shape) <= FUSEC_MAX_RANK &&
                  cJSON_GetArraySize(offsets) == 2 && fusec_read_count(offsets->child, start) &&
                  fusec_read_count(offsets->child->next, &end) && *start <= end;
  cJSON_ArrayForEach(extent, shape) {
    is_sound = is_sound && fusec_read_count(extent, &tensor->shape[tensor->rank]);
    if (is_sound) elements *= (double)tensor->shape[tensor->rank++];
  }
  if (!is_sound)
    return FUSEC_FAIL(weights, "%s: tensor '%s' has no valid dtype, shape and data_offsets", tensor->path,
                      tensor->name);
  const FusecType *type = fusec_type(dtype);
  double needed = elements * (double)type->bytes;
  tensor->type = type->name ? type->name : dtype;
  tensor->bytes = (size_t)(end - *start);
  if (type->name && (needed >= 9e15 || (size_t)needed != tensor->bytes))
    return FUSEC_FAIL(weights, "%s: tensor '%s' has %zu bytes, but its type and shape need %.0f", tensor->path,
                      tensor->name, tensor->bytes, needed);
  return true;
}

static inline bool fusec_read_tensors(FusecWeights *weights, FusecFile *file) {
  uint64_t header_bytes = 0;
  if (file->size >= 8) memcpy(&header_bytes, file->bytes, 8);
  if (file->size > 8 && file->bytes[8] == '{' && header_bytes > file->size - 8)
    return FUSEC_FAIL(weights, "%s is cut short in its header", file->path);
  if (header_bytes && header_bytes <= file->size - 8) file->json = fusec_parse_json(file->bytes + 8, header_bytes);
  if (!cJSON_IsObject(file->json)) return FUSEC_FAIL(weights, "%s is not a safetensors file", file->path);

  size_t room = (size_t)weights->count + (size_t)cJSON_GetArraySize(file->json) + 1;
  FusecTensor *tensors = (FusecTensor *)realloc(weights->tensors, room * sizeof *tensors);
  if (!tensors) return FUSEC_FAIL(weights, "%s: out of memory", file->path);
  weights->tensors = tensors;
  size_t data_bytes = file->size - 8 - header_bytes, claimed = 0;
  int64_t start = 0, first_cut_start = INT64_MAX;
  const cJSON *entry, *first_cut = NULL;
  cJSON_ArrayForEach(entry, file->json) {
    if (!strcmp(entry->string, "__metadata__")) continue;
    FusecTensor tensor = {entry->string, NULL, 0, {0}, NULL, 0, file->path};
    if (!fusec_read_entry(weights, entry, &tensor, &start)) return false;
    if ((size_t)start + tensor.bytes > data_bytes) {
      if (start < first_cut_start) first_cut = entry, first_cut_start = start;
      continue;
    }
    tensor.data = file->bytes + 8 + header_bytes + start;
    tensors[weights->count++] = tensor;
    claimed += tensor.bytes;
  }
  if (first_cut) return FUSEC_FAIL(weights, "%s is cut short in tensor '%s'", file->path, first_cut->string);
  if (claimed != data_bytes)
    return FUSEC_FAIL(weights, "%s has %zu bytes of data, but its tensors have %zu", file->path, data_bytes, claimed);
  return true;
}

// The path is the first `folder_length` bytes of `folder`, and then `name`. On failure `errno` says why.
static inline FusecFile *fusec_map_file(FusecWeights *weights, const char *folder, int folder_length,
                                        const char *name) {
  FusecFile *file = (FusecFile *)calloc(1, sizeof *file);
  if (!file) return NULL;
  file->next = weights->files;
  weights->files = file;
  errno = ENAMETOOLONG;
  if (snprintf(file->path, sizeof file->path, "%.*s%s", folder_length, folder, name) >= FUSEC_MAX_PATH) return NULL;
  int descriptor = open(file->path, O_RDONLY | O_NONBLOCK);
  if (descriptor < 0) return NULL;
  struct stat status;
  void *bytes = MAP_FAILED;
  if (!fstat(descriptor, &status))
    bytes = status.st_size ? mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0) : NULL;
  close(descriptor);
  if (bytes == MAP_FAILED) return NULL;
  file->bytes = (char *)bytes;
  file->size = (size_t)status.st_size;
  return file;
}

// An index maps each tensor's name to that of its shard, which is beside the index.
static inline bool fusec_read_shards(FusecWeights *weights, FusecFile *index) {
  index->json = fusec_parse_json(index->bytes, index->size);
  const cJSON *map = cJSON_GetObjectItemCaseSensitive(index->json, "weight_map"), *entry;
  if (!cJSON_IsObject(map)) return FUSEC_FAIL(weights, "%s is not JSON with a \"weight_map\"", index->path);
  const char *slash = strrchr(index->path, '/');
  int folder_length = slash ? (int)(slash + 1 - index->path) : 0;
  cJSON_ArrayForEach(entry, map) {
    const char *name = cJSON_GetStringValue(entry);
    if (!name) return FUSEC_FAIL(weights, "%s names no file for tensor '%s'", index->path, entry->string);
    FusecFile *shard = weights->files;
    while (shard != index && strcmp(shard->path + folder_length, name) != 0) shard = shard->next;
    if (shard == index) {
      if (!(shard = fusec_map_file(weights, index->path, folder_length, name)))
        return FUSEC_FAIL(weights, "cannot read %.*s%s, which holds tensor '%s': %s", folder_length, index->path, name,
                          entry->string, strerror(errno));
      if (!fusec_read_tensors(weights, shard)) return false;
    }
    if (!cJSON_GetObjectItemCaseSensitive(shard->json, entry->string))
      return FUSEC_FAIL(weights, "%s lacks tensor '%s', which its index puts there", shard->path, entry->string);
  }
  return true;
}

// Adds the tensors of a `.safetensors` file, of the shards that a `.json` index lists, or of a folder with
// model.safetensors or model.safetensors.index.json. Whether or not it succeeds, close the weights later.
static inline bool fusec_weights_open(FusecWeights *weights, const char *path) {
  struct stat status;
  const char *name = !stat(path, &status) && S_ISDIR(status.st_mode) ? "/model.safetensors" : "";
  int length = (int)strlen(path);
  FusecFile *file = fusec_map_file(weights, path, length, name);
  if (!file && *name && errno == ENOENT) file = fusec_map_file(weights, path, length, "/model.safetensors.index.json");
  if (!file) return FUSEC_FAIL(weights, "cannot read %s%s: %s", path, name, strerror(errno));
  const char *extension = strrchr(file->path, '.');
  return extension && !strcmp(extension, ".json") ? fusec_read_shards(weights, file)
                                                  : fusec_read_tensors(weights, file);
}

static inline void fusec_weights_close_files(FusecWeights *weights) {
  for (FusecFile *file; (file = weights->files); free(file)) {
    weights->files = file->next;
    if (file->bytes) munmap(file->bytes, file->size);
    cJSON_Delete(file->json);
  }
  free(weights->tensors);
  weights->tensors = NULL;
  weights->count = 0;
}

static inline char fusec_name_letter(char c) {
  return (char)(!c || (c >= '0' && c <= '9') || ((c | 32) >= 'a' && (c | 32) <= 'z') ? c : '_');
}

// `skipped` is NULL, or a layer's number with its dot, which `in_file` must have once more than `name`.
static inline bool fusec_names_match(const char *in_file, const char *name, const char *skipped) {
  for (size_t i = 0;; i++) {
    bool is_at_number = skipped && !strncmp(in_file + i, skipped, strlen(skipped));
    const char *rest = is_at_number ? in_file + i + strlen(skipped) : "";
    if (is_at_number && (!*rest || *rest == '.') && fusec_names_match(rest, name + i, NULL)) return true;
    if (fusec_name_letter(in_file[i]) != fusec_name_letter(name[i])) return false;
    if (!name[i]) return !skipped;
  }
}

// The first match after `previous`, which may be NULL. `layer` is -1 for the tensor of that very name.
static inline const FusecTensor *fusec_next_match(const FusecWeights *weights, const char *name, int layer,
                                                  const FusecTensor *previous) {
  char number[16];
  snprintf(number, sizeof number, ".%d", layer);
  for (int i = previous ? (int)(previous - weights->tensors) + 1 : 0; i < weights->count; i++)
    if (fusec_names_match(weights->tensors[i].name, name, layer < 0 ? NULL : number)) return &weights->tensors[i];
  return NULL;
}

static inline bool fusec_weights_have(const FusecWeights *weights, const char *name) {
  return fusec_next_match(weights, name, -1, NULL) || fusec_next_match(weights, name, 0, NULL);
}

typedef struct {
  char text[FUSEC_MAX_RANK * 24 + 32];
} FusecShapeText;

// `bf16[4, 8]`
static inline const char *fusec_shape_text(FusecShapeText *out, const FusecTensor *tensor) {
  int length = snprintf(out->text, sizeof out->text, "%.16s[", tensor->type);
  for (int d = 0; d < tensor->rank; d++)
    length += snprintf(out->text + length, 24, "%s%lld", d ? ", " : "", (long long)tensor->shape[d]);
  snprintf(out->text + length, 2, "]");
  return out->text;
}

// Whether `found` has the type and the shape of `wanted`.
static inline bool fusec_check_tensor(FusecWeights *weights, const FusecTensor *found, const FusecTensor *wanted) {
  FusecShapeText has, needs;
  if (!strcmp(fusec_shape_text(&has, found), fusec_shape_text(&needs, wanted))) return true;
  return FUSEC_FAIL(weights, "%s: tensor '%s' is %s, but must be %s", found->path, found->name, has.text, needs.text);
}

// Describes the tensor of this name. If it is stacked from several, `data` is NULL.
static inline bool fusec_weights_find(FusecWeights *weights, const char *name, FusecTensor *whole) {
  int layer = fusec_next_match(weights, name, -1, NULL) ? -1 : 0;
  const FusecTensor *first = fusec_next_match(weights, name, layer, NULL), *part, *twin;
  if (!first) return FUSEC_FAIL(weights, "the weights have no tensor '%s'", name);
  *whole = *first;
  for (; (part = fusec_next_match(weights, name, layer, NULL)); layer++) {
    if ((twin = fusec_next_match(weights, name, layer, part)))
      return FUSEC_FAIL(weights, "'%s' could be tensor '%s' of %s or tensor '%s' of %s", name, part->name, part->path,
                        twin->name, twin->path);
    if (layer < 0) return true;
    if (!fusec_check_tensor(weights, part, first)) return false;
  }
  if (first->rank == FUSEC_MAX_RANK) return FUSEC_FAIL(weights, "tensor '%s' has too many dimensions", name);
  memcpy(whole->shape + 1, first->shape, (size_t)whole->rank++ * sizeof *first->shape);
  whole->shape[0] = layer;
  whole->bytes *= (size_t)layer;
  whole->name = name;
  whole->data = NULL;
  return true;
}

// Piece 0, 1 and so on of what `fusec_weights_find` gave, and then NULL.
static inline const FusecTensor *fusec_weights_piece(const FusecWeights *weights, const FusecTensor *whole, int piece) {
  if (whole->data) return piece ? NULL : whole;
  return fusec_next_match(weights, whole->name, piece, NULL);
}

static inline size_t fusec_tensor_bytes(const FusecTensor *tensor) {
  size_t bytes = fusec_type(tensor->type)->bytes;
  for (int d = 0; d < tensor->rank; d++) bytes *= (size_t)tensor->shape[d];
  return bytes;
}

static inline char *fusec_header_text(const FusecTensor *tensors, int count) {
  cJSON *header = cJSON_Parse("{\"__metadata__\": {\"format\": \"pt\"}}");
  double offsets[2] = {0, 0}, shape[FUSEC_MAX_RANK] = {0};
  for (int i = 0; i < count; i++) {
    const FusecTensor *tensor = &tensors[i];
    cJSON *entry = cJSON_AddObjectToObject(header, tensor->name);
    for (int d = 0; d < tensor->rank; d++) shape[d] = (double)tensor->shape[d];
    offsets[0] = offsets[1];
    offsets[1] += (double)fusec_tensor_bytes(tensor);
    cJSON_AddStringToObject(entry, "dtype", fusec_type(tensor->type)->in_file);
    cJSON_AddItemToObject(entry, "shape", cJSON_CreateDoubleArray(shape, tensor->rank));
    cJSON_AddItemToObject(entry, "data_offsets", cJSON_CreateDoubleArray(offsets, 2));
  }
  char *text = cJSON_PrintUnformatted(header);
  cJSON_Delete(header);
  return text;
}

// Writes tensors that have a name, a type, a shape and data. A file that is there stays whole unless this succeeds.
// On failure `errno` says why.
static inline bool fusec_save_tensors(const char *path, const FusecTensor *tensors, int count) {
  char partial[FUSEC_MAX_PATH + 32];
  snprintf(partial, sizeof partial, "%s.%d.partial", path, (int)getpid());
  errno = EINVAL;
  for (int i = 0; i < count; i++)
    if (!fusec_type(tensors[i].type)->name) return false;
  char *header = fusec_header_text(tensors, count);
  FILE *file = header ? fopen(partial, "wb") : NULL;
  bool is_saved = file != NULL;
  if (file) {
    uint64_t header_bytes = (strlen(header) + 7) / 8 * 8;
    fwrite(&header_bytes, sizeof header_bytes, 1, file);
    fprintf(file, "%-*s", (int)header_bytes, header);
    for (int i = 0; i < count; i++) fwrite(tensors[i].data, 1, fusec_tensor_bytes(&tensors[i]), file);
    is_saved = !ferror(file);
    is_saved = !fclose(file) && is_saved && !rename(partial, path);
  }
  int reason = errno;
  if (file && !is_saved) remove(partial);
  cJSON_free(header);
  errno = reason;
  return is_saved;
}

#endif
