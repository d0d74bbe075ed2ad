// The device helpers. These files are joined in the order of their names, and a generated file holds only the
// definitions that it names, directly or through other definitions. They include no header.
//
// A definition is one paragraph: it starts after an empty line, at the left margin, and includes its comment. Its name
// is the word after its first `struct`, `using` or `#define`, or else the word before its first `(` or `=`; comments,
// other directives and anything in `<>` do not count. Overloads and specialisations share a name, and are printed
// together. A paragraph with no name, such as this one, is never printed.
//
// This file holds what threads, blocks and launches need of the hardware.

template <class T> using Itself = T;

// Declares 16-byte aligned shared memory, as in `SHARED(float[32], sums)`.
#ifdef FUSEC_EMULATOR
#define SHARED(Type, name) auto &name = fusec_emulator::shared<Type>([] {})
#else
#define SHARED(Type, name) __shared__ __align__(16) Itself<Type> name
#endif

// The shared memory whose size the launch gives.
__device__ __forceinline__ char *dynamic_shared() {
#ifdef FUSEC_EMULATOR
  return fusec_emulator::dynamic_shared();
#else
  extern __shared__ __align__(16) char dynamic_shared_bytes[];
  return dynamic_shared_bytes;
#endif
}

// The shuffle shows that all lanes agree, so what follows from it takes none of their registers.
__device__ __forceinline__ int warp_number() {
#ifdef FUSEC_EMULATOR
  return threadIdx.x / 32;
#else
  return __shfl_sync(~0u, threadIdx.x / 32, 0);
#endif
}

__device__ __forceinline__ int cluster_rank() {
  int rank = 0;
#ifdef FUSEC_EMULATOR
  rank = fusec_emulator::cluster_rank();
#elif __CUDA_ARCH__ >= 900
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
#endif
  return rank;
}

__device__ __forceinline__ int cluster_size() {
  int size = 1;
#ifdef FUSEC_EMULATOR
  size = fusec_emulator::cluster_size();
#elif __CUDA_ARCH__ >= 900
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
#endif
  return size;
}

// A dependent launch may start early. This waits until what came before it in the stream is done and visible.
__device__ __forceinline__ void wait_for_predecessor() {
#ifdef FUSEC_EMULATOR
  fusec_emulator::wait_for_predecessor();
#elif __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets a dependent launch that follows in the stream start.
__device__ __forceinline__ void release_successor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Starts to bring the 128 bytes around an element into L2, by a load whose result is dropped. Before a wait for the
// previous kernel that gains time on an H100, and `prefetch` loses some.
__device__ __forceinline__ void touch_line(const void *element) {
#ifdef FUSEC_EMULATOR
  (void)*(const volatile char *)element;
#else
  asm volatile("{ .reg .b32 byte; ld.volatile.global.L2::128B.u8 byte, [%0]; }" ::"l"(element));
#endif
}

// Starts to bring global memory into L2.
__device__ __forceinline__ void prefetch([[maybe_unused]] const void *address) {
#ifndef FUSEC_EMULATOR
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}
