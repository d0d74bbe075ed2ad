// A stand-in for cuBLASLt's matrix product: D = epilogue(alpha * op(A) @ op(B) + beta * C + bias), for column-major
// float matrices. It refuses the arguments that the library documents as invalid, and whatever it does not implement.
#pragma once

#include <stdint.h>

#include "cuda_runtime.h"

enum cublasStatus_t {
  CUBLAS_STATUS_SUCCESS = 0,
  CUBLAS_STATUS_NOT_INITIALIZED = 1,
  CUBLAS_STATUS_ALLOC_FAILED = 3,
  CUBLAS_STATUS_INVALID_VALUE = 7,
  CUBLAS_STATUS_NOT_SUPPORTED = 15,
};

enum cudaDataType_t {
  CUDA_R_32F = 0,
  CUDA_R_64F = 1,
  CUDA_R_16F = 2,
  CUDA_R_16BF = 14,
  CUDA_R_8F_E4M3 = 28,
  CUDA_R_8F_E5M2 = 29,
};
using cudaDataType = cudaDataType_t;

enum cublasComputeType_t {
  CUBLAS_COMPUTE_32F = 68,
  CUBLAS_COMPUTE_32F_PEDANTIC = 69,
  CUBLAS_COMPUTE_64F = 70,
  CUBLAS_COMPUTE_64F_PEDANTIC = 71,
};

enum cublasOperation_t { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1 };

enum cublasLtEpilogue_t {
  CUBLASLT_EPILOGUE_DEFAULT = 1,
  CUBLASLT_EPILOGUE_RELU = 2,
  CUBLASLT_EPILOGUE_BIAS = 4,
  CUBLASLT_EPILOGUE_RELU_BIAS = 6,
  CUBLASLT_EPILOGUE_GELU = 32,
  CUBLASLT_EPILOGUE_GELU_BIAS = 36,
};

enum cublasLtReductionScheme_t {
  CUBLASLT_REDUCTION_SCHEME_NONE = 0,
  CUBLASLT_REDUCTION_SCHEME_INPLACE = 1,
  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2,
  CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE = 4,
  CUBLASLT_REDUCTION_SCHEME_MASK = 7,
};

enum cublasLtMatmulDescAttributes_t {
  CUBLASLT_MATMUL_DESC_TRANSA = 3,
  CUBLASLT_MATMUL_DESC_TRANSB = 4,
  CUBLASLT_MATMUL_DESC_EPILOGUE = 7,
  CUBLASLT_MATMUL_DESC_BIAS_POINTER = 8,
  CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE = 26,
};

enum cublasLtMatrixLayoutAttribute_t {
  CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = 5,
  CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6,
};

enum cublasLtMatmulPreferenceAttributes_t {
  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1,
  CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES = 6,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES = 7,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES = 8,
};

struct cublasLtMatmulDescOpaque_t {
  cublasComputeType_t compute_type;
  cudaDataType_t scale_type;
  int32_t transposes[2], bias_type;
  uint32_t epilogue;
  const void *bias;
};

struct cublasLtMatrixLayoutOpaque_t {
  cudaDataType_t type;
  int64_t rows, columns, leading, batch_stride;
  int32_t batches;
};

struct cublasLtMatmulPreferenceOpaque_t {
  uint64_t workspace_bytes;
  uint32_t reduction_schemes, alignments[4];
};

// The heuristic's algorithm takes all that its preferences allow, so that a wrong promise is found.
struct cublasLtMatmulAlgo_t {
  cublasLtMatmulPreferenceOpaque_t needs;
};

struct cublasLtMatmulHeuristicResult_t {
  cublasLtMatmulAlgo_t algo;
  size_t workspaceSize;
  cublasStatus_t state;
};

using cublasLtHandle_t = struct cublasLtContext *;
using cublasLtMatmulDesc_t = cublasLtMatmulDescOpaque_t *;
using cublasLtMatrixLayout_t = cublasLtMatrixLayoutOpaque_t *;
using cublasLtMatmulPreference_t = cublasLtMatmulPreferenceOpaque_t *;

namespace fusec_emulator {

using Layout = cublasLtMatrixLayoutOpaque_t;
using Matmul = cublasLtMatmulDescOpaque_t;

template <class T> cublasStatus_t set_attribute(T &attribute, const void *value, size_t bytes) {
  if (!value || bytes != sizeof attribute) return CUBLAS_STATUS_INVALID_VALUE;
  memcpy((void *)&attribute, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

inline double read_element(const void *data, cudaDataType_t type, int64_t offset) {
  switch (type) {
  case CUDA_R_64F: return ((const double *)data)[offset];
  case CUDA_R_32F: return ((const float *)data)[offset];
  case CUDA_R_16F: return f16_value(((const uint16_t *)data)[offset]);
  default: return __uint_as_float((unsigned)((const uint16_t *)data)[offset] << 16);
  }
}

inline void write_element(void *data, cudaDataType_t type, int64_t offset, double value) {
  switch (type) {
  case CUDA_R_64F: ((double *)data)[offset] = value; break;
  case CUDA_R_32F: ((float *)data)[offset] = (float)value; break;
  case CUDA_R_16F: ((uint16_t *)data)[offset] = (uint16_t)f16_bits((float)value); break;
  default: ((uint16_t *)data)[offset] = (uint16_t)bf16_bits((float)value);
  }
}

// A matrix as the product sees it, after any transpose.
struct Factor {
  int64_t rows, columns, row_stride, column_stride, batch_stride;

  explicit Factor(const Layout &layout, bool transposed = false)
      : rows(transposed ? layout.columns : layout.rows), columns(transposed ? layout.rows : layout.columns),
        row_stride(transposed ? layout.leading : 1), column_stride(transposed ? 1 : layout.leading),
        batch_stride(layout.batch_stride) {}

  int64_t offset(int64_t batch, int64_t row, int64_t column) const {
    return batch * batch_stride + row * row_stride + column * column_stride;
  }
};

inline bool has_supported_types(const Matmul &matmul, const Layout &a, const Layout &b, const Layout &d) {
  const bool is_double = a.type == CUDA_R_64F, is_half = a.type == CUDA_R_16F || a.type == CUDA_R_16BF;
  return a.type == b.type && (is_double || is_half || a.type == CUDA_R_32F) &&
         (d.type == a.type || (is_half && d.type == CUDA_R_32F)) &&
         (matmul.compute_type >= CUBLAS_COMPUTE_64F) == is_double &&
         matmul.scale_type == (is_double ? CUDA_R_64F : CUDA_R_32F) &&
         (matmul.bias_type == -1 || matmul.bias_type == d.type);
}

inline cublasStatus_t check_matmul(cublasLtHandle_t handle, const Matmul &matmul, const Layout &a, const Layout &b,
                                   const Layout &c, const Layout &d) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  const Factor left(a, matmul.transposes[0]), right(b, matmul.transposes[1]);
  const bool shapes_agree = left.rows == d.rows && left.columns == right.rows && right.columns == d.columns &&
                            c.rows == d.rows && c.columns == d.columns && c.type == d.type;
  const bool batches_agree =
      d.batches > 0 && a.batches == d.batches && b.batches == d.batches && c.batches == d.batches;
  // Only C may repeat one column.
  const bool columns_fit =
      a.leading >= a.rows && b.leading >= b.rows && d.leading >= d.rows && (c.leading >= c.rows || !c.leading);
  if (!shapes_agree || !batches_agree || !columns_fit) return CUBLAS_STATUS_INVALID_VALUE;
  return has_supported_types(matmul, a, b, d) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

inline double activate(uint32_t epilogue, double x) {
  if (epilogue & CUBLASLT_EPILOGUE_RELU) return x > 0 ? x : 0;
  if (epilogue & CUBLASLT_EPILOGUE_GELU) return 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
  return x;
}

} // namespace fusec_emulator

inline const char *cublasLtGetStatusString(cublasStatus_t status) {
  switch (status) {
  case CUBLAS_STATUS_SUCCESS: return "success";
  case CUBLAS_STATUS_NOT_INITIALIZED: return "the library is not initialised";
  case CUBLAS_STATUS_ALLOC_FAILED: return "out of memory";
  case CUBLAS_STATUS_INVALID_VALUE: return "invalid argument";
  default: return "not supported";
  }
}

inline cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  *handle = (cublasLtHandle_t)malloc(1);
  return *handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

inline cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  free(handle);
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatmulDescInit(cublasLtMatmulDesc_t matmul, cublasComputeType_t compute_type,
                                             cudaDataType_t scale_type) {
  *matmul = {compute_type, scale_type, {CUBLAS_OP_N, CUBLAS_OP_N}, -1, CUBLASLT_EPILOGUE_DEFAULT, nullptr};
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmul, cublasLtMatmulDescAttributes_t which,
                                                     const void *value, size_t bytes) {
  using fusec_emulator::set_attribute;
  switch (which) {
  case CUBLASLT_MATMUL_DESC_TRANSA: return set_attribute(matmul->transposes[0], value, bytes);
  case CUBLASLT_MATMUL_DESC_TRANSB: return set_attribute(matmul->transposes[1], value, bytes);
  case CUBLASLT_MATMUL_DESC_EPILOGUE: return set_attribute(matmul->epilogue, value, bytes);
  case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return set_attribute(matmul->bias, value, bytes);
  case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: return set_attribute(matmul->bias_type, value, bytes);
  default: return CUBLAS_STATUS_INVALID_VALUE;
  }
}

inline cublasStatus_t cublasLtMatrixLayoutInit(cublasLtMatrixLayout_t layout, cudaDataType_t type, uint64_t rows,
                                               uint64_t columns, int64_t leading) {
  *layout = {type, (int64_t)rows, (int64_t)columns, leading, 0, 1};
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                       cublasLtMatrixLayoutAttribute_t which, const void *value,
                                                       size_t bytes) {
  using fusec_emulator::set_attribute;
  return which == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? set_attribute(layout->batches, value, bytes)
                                                     : set_attribute(layout->batch_stride, value, bytes);
}

inline cublasStatus_t cublasLtMatmulPreferenceInit(cublasLtMatmulPreference_t preference) {
  *preference = {0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}};
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                           cublasLtMatmulPreferenceAttributes_t which,
                                                           const void *value, size_t bytes) {
  using fusec_emulator::set_attribute;
  switch (which) {
  case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return set_attribute(preference->workspace_bytes, value, bytes);
  case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return set_attribute(preference->reduction_schemes, value, bytes);
  default:
    return set_attribute(preference->alignments[which - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value, bytes);
  }
}

inline cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t matmul,
                                                     cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                                     cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                                     cublasLtMatmulPreference_t preference, int wanted,
                                                     cublasLtMatmulHeuristicResult_t *results, int *found) {
  *found = 0;
  if (wanted < 1) return CUBLAS_STATUS_INVALID_VALUE;
  if (cublasStatus_t status = fusec_emulator::check_matmul(handle, *matmul, *a, *b, *c, *d)) return status;
  results[(*found)++] = {{*preference}, preference->workspace_bytes, CUBLAS_STATUS_SUCCESS};
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t matmul, const void *alpha,
                                     const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                                     cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                                     cublasLtMatrixLayout_t c_layout, void *d, cublasLtMatrixLayout_t d_layout,
                                     const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t workspace_bytes,
                                     cudaStream_t stream) {
  using namespace fusec_emulator;
  if (cublasStatus_t status = check_matmul(handle, *matmul, *a_layout, *b_layout, *c_layout, *d_layout)) return status;
  const double scale = read_element(alpha, matmul->scale_type, 0), weight = read_element(beta, matmul->scale_type, 0);
  const bool has_bias = matmul->epilogue & CUBLASLT_EPILOGUE_BIAS;
  if (!a || !b || !d || (weight != 0 && !c) || (has_bias && !matmul->bias)) return CUBLAS_STATUS_INVALID_VALUE;
  if ((workspace_bytes && !workspace) || (size_t)workspace % 256) return CUBLAS_STATUS_INVALID_VALUE;
  if (algorithm && algorithm->needs.workspace_bytes > workspace_bytes) return CUBLAS_STATUS_INVALID_VALUE;
  const void *const matrices[] = {a, b, c, d};
  for (int i = 0; i < 4; i++)
    if ((size_t)matrices[i] % (algorithm ? algorithm->needs.alignments[i] : 256)) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (is_captured(stream)) return CUBLAS_STATUS_SUCCESS;
  cudaMemset(workspace, poison, workspace_bytes);

  const Factor left(*a_layout, matmul->transposes[0]), right(*b_layout, matmul->transposes[1]);
  const Factor addend(*c_layout), result(*d_layout);
  for (int batch = 0; batch < d_layout->batches; batch++)
    for (int64_t column = 0; column < result.columns; column++)
      for (int64_t row = 0; row < result.rows; row++) {
        double sum = 0;
        for (int64_t k = 0; k < left.columns; k++)
          sum += read_element(a, a_layout->type, left.offset(batch, row, k)) *
                 read_element(b, b_layout->type, right.offset(batch, k, column));
        sum *= scale;
        if (weight != 0) sum += weight * read_element(c, c_layout->type, addend.offset(batch, row, column));
        if (has_bias) sum += read_element(matmul->bias, d_layout->type, row);
        write_element(d, d_layout->type, result.offset(batch, row, column), activate(matmul->epilogue, sum));
      }
  return CUBLAS_STATUS_SUCCESS;
}
