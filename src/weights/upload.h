// Copies weights to the current device. It follows safetensors.h in a generated header.
#ifndef FUSEC_UPLOAD_H
#define FUSEC_UPLOAD_H

#include <cuda_runtime_api.h>

typedef struct FusecUpload {
  struct FusecUpload *next;
  const void *source; // its first piece, in the file
  size_t bytes;
  void *memory;
} FusecUpload;

// Copies the tensor with the name of `wanted` to `memory` on the device, if it also has that type and shape.
static inline bool fusec_weights_copy(FusecWeights *weights, const FusecTensor *wanted, void *memory) {
  FusecTensor found;
  if (!fusec_weights_find(weights, wanted->name, &found) || !fusec_check_tensor(weights, &found, wanted)) return false;
  const FusecTensor *piece;
  for (int i = 0; (piece = fusec_weights_piece(weights, &found, i)); i++) {
    cudaError_t status =
        cudaMemcpy((char *)memory + (size_t)i * piece->bytes, piece->data, piece->bytes, cudaMemcpyHostToDevice);
    if (status) return FUSEC_FAIL(weights, "cannot copy tensor '%s': %s", piece->name, cudaGetErrorString(status));
  }
  return true;
}

// The same, to memory that lasts until the weights are closed. A tensor is copied once, whoever asks for it.
static inline bool fusec_weights_upload(FusecWeights *weights, const FusecTensor *wanted, void **memory) {
  FusecTensor found;
  if (!fusec_weights_find(weights, wanted->name, &found) || !fusec_check_tensor(weights, &found, wanted)) return false;
  const void *source = fusec_weights_piece(weights, &found, 0)->data;
  for (const FusecUpload *old = weights->uploads; old; old = old->next) {
    *memory = old->memory;
    if (old->source == source && old->bytes == found.bytes) return true;
  }
  FusecUpload *upload = (FusecUpload *)calloc(1, sizeof *upload);
  if (!upload) return FUSEC_FAIL(weights, "tensor '%s': out of memory", found.name);
  upload->next = weights->uploads;
  weights->uploads = upload;
  cudaError_t status = cudaMalloc(&upload->memory, found.bytes);
  if (status) return FUSEC_FAIL(weights, "cannot allocate tensor '%s': %s", found.name, cudaGetErrorString(status));
  if (!fusec_weights_copy(weights, wanted, upload->memory)) return false;
  upload->source = source;
  upload->bytes = found.bytes;
  *memory = upload->memory;
  return true;
}

// For extents.
static inline int64_t fusec_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t fusec_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t fusec_floor_divide(int64_t a, int64_t b) { return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; }
static inline int64_t fusec_remainder(int64_t a, int64_t b) { return b ? a - fusec_floor_divide(a, b) * b : 0; }

// A tensor parameter of a fusion, and its field in the fusion's arguments.
typedef struct {
  void *field;
  FusecTensor tensor;
} FusecParameter;

// Sets each field that is null. One that is set already, as an input's is, needs no tensor.
static inline bool fusec_weights_bind(FusecWeights *weights, const FusecParameter *parameters, int count) {
  for (int i = 0; i < count; i++) {
    void *memory;
    memcpy(&memory, parameters[i].field, sizeof memory);
    if (memory || !fusec_tensor_bytes(&parameters[i].tensor)) continue;
    if (!fusec_weights_upload(weights, &parameters[i].tensor, &memory)) return false;
    memcpy(parameters[i].field, &memory, sizeof memory);
  }
  return true;
}

// Frees the tensors on the device too.
static inline void fusec_weights_close(FusecWeights *weights) {
  for (FusecUpload *upload; (upload = weights->uploads); free(upload)) {
    weights->uploads = upload->next;
    cudaFree(upload->memory);
  }
  fusec_weights_close_files(weights);
}

#endif
