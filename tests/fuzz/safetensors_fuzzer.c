// Any bytes, read as a safetensors file or as an index, give an error or tensors that lie in the file and survive
// being saved.
#include <assert.h>

#include "weights/safetensors.h"

static char folder[] = "/dev/shm/fusec-fuzz-XXXXXX"; // a disk would be far slower
static const char *const names[] = {"shard.safetensors", "index.json", "saved.safetensors"};
static char paths[3][64];

static void remove_files(void) {
  for (int i = 0; i < 3; i++) remove(paths[i]);
  remove(folder);
}

static void write_file(const char *path, const uint8_t *bytes, size_t size) {
  FILE *file = fopen(path, "wb");
  assert(file);
  fwrite(bytes, 1, size, file);
  fclose(file);
}

static void check_name(FusecWeights *weights, const char *name) {
  FusecTensor whole;
  if (!fusec_weights_find(weights, name, &whole) || !fusec_type(whole.type)->name) return;
  const FusecTensor *piece;
  size_t bytes = 0;
  for (int i = 0; (piece = fusec_weights_piece(weights, &whole, i)); i++) bytes += piece->bytes;
  assert(bytes == whole.bytes && bytes == fusec_tensor_bytes(&whole));
}

static void check_saving(const FusecWeights *weights) {
  FusecWeights again = {0};
  if (!fusec_save_tensors(paths[2], weights->tensors, weights->count)) return;
  bool is_read = fusec_weights_open(&again, paths[2]);
  assert(is_read && again.count == weights->count);
  for (int i = 0; i < again.count; i++)
    assert(!memcmp(again.tensors[i].data, weights->tensors[i].data, weights->tensors[i].bytes));
  fusec_weights_close_files(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  if (!*paths[0]) {
    if (!mkdtemp(folder)) abort();
    for (int i = 0; i < 3; i++) snprintf(paths[i], sizeof paths[i], "%s/%s", folder, names[i]);
    atexit(remove_files);
  }
  // An index is the text up to the first zero byte, and names no file outside the folder. The rest is its shard.
  const uint8_t *zero = size && bytes[0] == '{' ? memchr(bytes, 0, size) : NULL;
  size_t index_size = zero ? (size_t)(zero + 1 - bytes) : 0;
  if (memchr(bytes, '/', index_size) || memchr(bytes, '\\', index_size)) return 0;
  write_file(paths[0], bytes + index_size, size - index_size);
  write_file(paths[1], bytes, index_size);
  FusecWeights weights = {0};
  if (fusec_weights_open(&weights, paths[zero != NULL])) {
    for (int i = 0; i < weights.count; i++) check_name(&weights, weights.tensors[i].name);
    check_name(&weights, "layers_w");
    check_saving(&weights);
  } else {
    assert(*weights.error);
  }
  fusec_weights_close_files(&weights);
  return 0;
}
