// The host plan of one fusion for one GPU. The launcher and the manifest are two printings of it.
#pragma once

#include "ir/graph.h"

enum { PORTABLE_CLUSTER = 8 }; // blocks; every GPU with clusters runs these, in any context

typedef struct Block Block;

typedef struct {
  Expr *variable; // VAR_LOCAL. Its type is that of the argument: TYPE_INDEX for a pointer.
  bool is_pointer, is_written;
  bool may_alias;     // with another pointer of this kernel
  bool is_tensor_map; // its argument is the address, and the step has the rest
  Type pointee;
} KernelParam;

typedef struct {
  // Unique within the plan, and starts with the fusion's name. The backend adds `--prefix` and the architecture.
  const char *name;
  const char *summary; // "one block per row, 32 elements per thread"
  VEC(KernelParam) params;
  int max_threads;
  int min_blocks;   // per SM, to cap its registers; 0 for no cap
  bool is_task;     // its code comes from a lowering of its own, not from regions
  int shared_bytes; // dynamic ones
  Block *body;
} Kernel;

// A batch of matrices in memory, with strides in elements. A stride of 0 repeats one matrix.
typedef struct {
  Expr *address;
  Type storage;
  Expr *row_stride, *column_stride, *batch_stride; // one of the first two is the constant 1
} Matrix;

typedef enum { EPILOGUE_NONE, EPILOGUE_GELU } Epilogue;

// result = epilogue(scale * left @ right + addend + bias), through cuBLASLt.
typedef struct {
  Expr *batches, *rows, *columns, *depth;
  Matrix left, right, result;
  Expr *scale;
  Matrix addend; // absent when its address is NULL
  Matrix bias;   // one row; likewise
  Epilogue epilogue;
  Expr *scratch, *scratch_bytes; // the library's share of the workspace
} Product;

// What Hopper's copy engine is told of a tensor: three dimensions, the first contiguous. It copies boxes of 128 bytes
// by `lines`, with the swizzle of 128 bytes.
typedef struct {
  int element_bytes, lines;
  Expr *extents[3], *strides[2]; // the strides are in bytes
} TensorMap;

// The steps between a STEP_LOOP and its STEP_END are made `count` times, and may mention its `counter`.
typedef enum { STEP_KERNEL, STEP_PRODUCT, STEP_LOOP, STEP_END } StepKind;

// Every expression here is `on_host`.
typedef struct {
  StepKind kind;
  const char *reason;      // why it could not be fused with the step before; NULL for the first
  Expr *bytes_moved;       // for `--explain`
  Kernel *kernel;          // variants may share one
  Expr *blocks;            // a 1-D grid; with 0 the step is skipped
  Expr *threads;           // a 1-D block
  Expr *cluster;           // blocks per cluster, up to 16; NULL without clusters. It may turn out to be 1.
  bool has_large_clusters; // they may exceed PORTABLE_CLUSTER
  bool is_dependent;   // launched with programmatic stream serialisation: the kernel waits for its predecessor itself
  ExprList arguments;  // one per parameter. A pointer's is a VAR_ADDRESS, or VAR_WORKSPACE plus bytes.
  VEC(TensorMap) maps; // in the order of their parameters
  const char *prediction; // NULL, or what the cost model expects of it and of the runner-up
  Product *product;
  Expr *counter, *count;
} Step;

typedef struct {
  // The first variant runs whose condition holds, and whose clusters the device has room for. The last one always does.
  Expr *when;
  // Sound without `when`'s conjuncts that name an address or a stride, which `_query` does not know.
  Expr *workspace_bytes;
  Expr *bytes_moved; // by all of its steps
  VEC(Step) steps;
} Variant;

typedef struct {
  const Graph *graph;           // for the signature, the outputs' shapes and the requirements
  int arch;                     // 90 for sm_90
  bool has_hopper_instructions; // it is for sm_90a
  VEC(Kernel *) kernels;
  VEC(Variant) variants;
} Plan;

bool plan_has_tensor_maps(const Plan *plan);
bool plan_has_step(const Plan *plan, StepKind kind);
bool plan_has_product(const Plan *plan);
bool variant_has_large_clusters(const Variant *variant);
// Appends every expression that the step's launch needs.
void step_expressions(const Step *step, ExprList *found);
// The operand of a conversion that passing `value` as a `type` would make anyway; otherwise `value`.
Expr *without_final_conversion(Expr *value, Type type);
