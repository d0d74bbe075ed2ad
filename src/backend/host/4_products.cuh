// Matrix products, through cuBLASLt.

// The library's codes overlap CUDA's, so its failures are returned as this, less the code.
constexpr int library_failure = -1000000;

inline int library_status(cublasStatus_t code) { return code ? library_failure - code : 0; }

inline const char *library_message(int status) {
  switch (library_failure - status) {
  case CUBLAS_STATUS_NOT_INITIALIZED: return "cuBLASLt could not start";
  case CUBLAS_STATUS_ALLOC_FAILED: return "cuBLASLt is out of memory";
  case CUBLAS_STATUS_INVALID_VALUE: return "cuBLASLt refuses these sizes or strides";
  case CUBLAS_STATUS_NOT_SUPPORTED: return "cuBLASLt has no algorithm for this product";
  default: return "cuBLASLt failed";
  }
}

// The current device's handle, which lives as long as the process.
static int library_handle(cublasLtHandle_t *handle = nullptr) {
  static PerDevice<cublasLtHandle_t> handles;
  std::atomic<cublasLtHandle_t> *slot;
  if (int status = handles.find(slot)) return status;
  if (!*slot) {
    cublasLtHandle_t made, none = nullptr;
    if (int status = library_status(cublasLtCreate(&made))) return status;
    if (!slot->compare_exchange_strong(none, made)) cublasLtDestroy(made);
  }
  if (handle) *handle = *slot;
  return 0;
}

// A batch of matrices. `stride` is between rows, or between columns where `is_transposed`.
struct Matrices {
  Size address = 0;
  cudaDataType_t type = CUDA_R_32F;
  int element_bytes = 0;
  Size stride = 0, batch_stride = 0;
  bool is_transposed = false;
  void *pointer() const { return (void *)(uintptr_t)address.value; }
};

// result = epilogue(scale * left @ right + addend + bias). An absent addend or bias has no address.
struct Product {
  Size batches, rows, columns, depth;
  double scale;
  Matrices left, right, result, addend, bias;
  cublasLtEpilogue_t epilogue;
  Size scratch, scratch_bytes;
};

// The library's descriptors. They live on the stack, and the first failure is kept.
struct LibraryCall {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatmulPreferenceOpaque_t preference;
  cublasLtMatrixLayoutOpaque_t a, b, c, d;
  int status = 0;

  void keep(cublasStatus_t code) { status = status ? status : library_status(code); }
  template <class T> void set(cublasLtMatmulDescAttributes_t key, T value) {
    keep(cublasLtMatmulDescSetAttribute(&operation, key, &value, sizeof value));
  }
  template <class T> void set(cublasLtMatmulPreferenceAttributes_t key, T value) {
    keep(cublasLtMatmulPreferenceSetAttribute(&preference, key, &value, sizeof value));
  }
  // The library is column-major, so it sees each matrix transposed. Gives the alignment that it may rely on.
  uint32_t describe(cublasLtMatrixLayout_t layout, const Matrices &m, Size batches, Size rows, Size columns) {
    const int64_t run = plain(m.is_transposed ? rows : columns), runs = plain(m.is_transposed ? columns : rows);
    const int64_t stride = runs == 1 ? run : plain(m.stride);
    const int32_t count = (int32_t)batches.value;
    const int64_t step = count == 1 ? 0 : plain(m.batch_stride);
    keep(cublasLtMatrixLayoutInit(layout, m.type, run, runs, stride));
    keep(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof count));
    keep(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &step, sizeof step));
    return alignment(plain(m.address) | (stride | step) * m.element_bytes);
  }
  static uint32_t alignment(int64_t bits) { return bits % 256 ? uint32_t(bits & -bits) : 256; }
};

// Computes the transposed result, as right.T @ left.T. Partial sums stay in `Real`, and TF32 is not used.
template <class Real> int multiply(const Product &p, void *stream) {
  if (is_empty({p.batches, p.rows, p.columns})) return 0;
  cublasLtHandle_t handle;
  if (int status = library_handle(&handle)) return status;
  const Matrices &addend = p.addend.pointer() ? p.addend : p.result;
  const Real alpha = (Real)p.scale, beta = p.addend.pointer() ? 1 : 0;
  const size_t scratch_bytes = (size_t)p.scratch_bytes.value;

  LibraryCall call;
  call.keep(sizeof(Real) == 8 ? cublasLtMatmulDescInit(&call.operation, CUBLAS_COMPUTE_64F, CUDA_R_64F)
                              : cublasLtMatmulDescInit(&call.operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  call.set(CUBLASLT_MATMUL_DESC_TRANSA, p.right.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  call.set(CUBLASLT_MATMUL_DESC_TRANSB, p.left.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  call.set(CUBLASLT_MATMUL_DESC_EPILOGUE, p.epilogue);
  if (p.bias.pointer()) call.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias.pointer());
  call.keep(cublasLtMatmulPreferenceInit(&call.preference));
  call.set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, (uint64_t)scratch_bytes);
  call.set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, (uint32_t)CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  call.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, call.describe(&call.a, p.right, p.batches, p.depth, p.columns));
  call.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, call.describe(&call.b, p.left, p.batches, p.rows, p.depth));
  call.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, call.describe(&call.c, addend, p.batches, p.rows, p.columns));
  // The library takes the bias to be as aligned as the result.
  const uint32_t result_alignment = call.describe(&call.d, p.result, p.batches, p.rows, p.columns);
  call.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, call.alignment(result_alignment | plain(p.bias.address)));
  if (call.status) return call.status;

  // The choice depends only on the descriptors, and the library caches it.
  cublasLtMatmulHeuristicResult_t choice;
  int choices = 0;
  call.keep(cublasLtMatmulAlgoGetHeuristic(handle, &call.operation, &call.a, &call.b, &call.c, &call.d,
                                           &call.preference, 1, &choice, &choices));
  if (!choices) call.keep(CUBLAS_STATUS_NOT_SUPPORTED);
  if (call.status) return call.status;
  return library_status(cublasLtMatmul(handle, &call.operation, &alpha, p.right.pointer(), &call.a, p.left.pointer(),
                                       &call.b, &beta, addend.pointer(), &call.c, p.result.pointer(), &call.d,
                                       &choice.algo, (void *)plain(p.scratch), scratch_bytes, (cudaStream_t)stream));
}

// Records a run in a graph that is thrown away. That makes the library load its kernels, and touches no memory.
template <class Arguments> int rehearse(int (*run)(const Arguments *), const Arguments *given) {
  if (!given) return run(given);
  cudaStream_t stream;
  if (int status = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)) return status;
  int status = cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
  if (!status) {
    Arguments arguments = *given;
    arguments.stream = stream;
    status = run(&arguments);
    cudaGraph_t graph = nullptr;
    const int ending = cudaStreamEndCapture(stream, &graph);
    if (graph) cudaGraphDestroy(graph);
    if (!status) status = ending;
  }
  cudaStreamDestroy(stream);
  return status;
}
