// The cuBLASLt stand-in on two batches of relu(2 * transpose(A) @ B + C + bias), and on what it must refuse.
#include <assert.h>
#include <cublasLt.h>

namespace {

alignas(256) const float a[] = {1, 2, 3, 4, 5, 6, -1, -2, -3, 0, 0, 1}, b[] = {1, 0, 1}, c[] = {10, 20};
alignas(256) float d[5];

struct Product {
  int64_t depth = 3, a_leading = 3;
  cudaDataType_t b_type = CUDA_R_32F;
  float *result = d;

  cublasStatus_t run() const {
    const float alpha = 2, beta = 1, bias_values[] = {0.5f, -1}, *bias = bias_values;
    const int32_t transposed = CUBLAS_OP_T, epilogue = CUBLASLT_EPILOGUE_RELU_BIAS, batches = 2;
    cublasLtMatmulDescOpaque_t matmul;
    cublasLtMatmulDescInit(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulDescSetAttribute(&matmul, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed);
    cublasLtMatmulDescSetAttribute(&matmul, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue);
    cublasLtMatmulDescSetAttribute(&matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias);
    cublasLtMatrixLayoutOpaque_t layouts[4];
    cublasLtMatrixLayoutInit(&layouts[0], CUDA_R_32F, depth, 2, a_leading);
    cublasLtMatrixLayoutInit(&layouts[1], b_type, 3, 1, 3);
    cublasLtMatrixLayoutInit(&layouts[2], CUDA_R_32F, 2, 1, 0);
    cublasLtMatrixLayoutInit(&layouts[3], CUDA_R_32F, 2, 1, 2);
    const int64_t strides[] = {6, 0, 0, 2};
    for (int i = 0; i < 4; i++) {
      cublasLtMatrixLayoutSetAttribute(&layouts[i], CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches, sizeof batches);
      cublasLtMatrixLayoutSetAttribute(&layouts[i], CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &strides[i], 8);
    }
    cublasLtHandle_t handle;
    cublasLtCreate(&handle);
    const cublasStatus_t status = cublasLtMatmul(handle, &matmul, &alpha, a, &layouts[0], b, &layouts[1], &beta, c,
                                                 &layouts[2], result, &layouts[3], nullptr, nullptr, 0, nullptr);
    cublasLtDestroy(handle);
    return status;
  }
};

} // namespace

int main() {
  assert(Product{}.run() == CUBLAS_STATUS_SUCCESS);
  assert(d[0] == 18.5f && d[1] == 39 && d[2] == 2.5f && d[3] == 21 && d[4] == 0);
  assert((Product{2}.run()) == CUBLAS_STATUS_INVALID_VALUE);
  assert((Product{3, 2}.run()) == CUBLAS_STATUS_INVALID_VALUE);
  assert((Product{3, 3, CUDA_R_16F}.run()) == CUBLAS_STATUS_NOT_SUPPORTED);
  assert((Product{3, 3, CUDA_R_32F, d + 1}.run()) == CUBLAS_STATUS_NOT_SUPPORTED);
}
