// A stand-in for CUDA's header, with which a C++ compiler builds a `.cu` file that runs on the CPU.
// C gets the runtime calls alone.
#pragma once

#define FUSEC_EMULATOR 1

#include "cuda_runtime_api.h"

#ifdef __cplusplus

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#include "emulator_intrinsics.h"
#include "emulator_launch.h"
#include "emulator_memory.h"
#include "emulator_remote_stores.h"
#include "emulator_sync.h"
#include "emulator_tensor_cores.h"

#endif
