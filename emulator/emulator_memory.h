// Shared memory, and the checks on accesses.
#pragma once

#include "emulator_state.h"

namespace fusec_emulator {

inline Variable &add_variable(Launch &launch, const void *key, size_t bytes) {
  if (launch.variable_count == max_variables) fault(cudaErrorLaunchFailure, "too many shared variables");
  Variable &variable = launch.variables[launch.variable_count++];
  variable.key = key;
  variable.bytes = bytes;
  for (int rank = 0; rank < launch.cluster_size; rank++) {
    if (posix_memalign((void **)&variable.copies[rank], 16, bytes)) fault(cudaErrorMemoryAllocation, "out of memory");
    memset(variable.copies[rank], poison, bytes);
  }
  return variable;
}

// This block's copy of the variable that `key` stands for. The dynamic one has none.
inline char *shared_bytes(const void *key, size_t bytes) {
  Launch &launch = *running;
  const int rank = launch.current->block->rank;
  for (int i = 0; i < launch.variable_count; i++)
    if (launch.variables[i].key == key) return launch.variables[i].copies[rank];
  if (key) launch.static_bytes += (bytes + 15) / 16 * 16;
  const size_t limit = launch.dynamic_limit ? (size_t)fusec_emulator_shared_limit() : default_shared_limit;
  if (launch.static_bytes > default_shared_limit || launch.static_bytes + launch.dynamic_bytes > limit)
    fault(cudaErrorInvalidValue, "too much shared memory: %zu static and %zu dynamic bytes", launch.static_bytes,
          launch.dynamic_bytes);
  return add_variable(launch, key, bytes).copies[rank];
}

// Each declaration passes a lambda, whose type tells it from the others.
template <class T, class Declaration> T &shared(Declaration) {
  static_assert(sizeof(T) > 0, "nvcc refuses shared memory of no size");
  static char key;
  return *(T *)shared_bytes(&key, sizeof(T));
}

inline char *dynamic_shared() { return shared_bytes(nullptr, running->dynamic_bytes); }

// The variable in whose copy for block `rank` the address lies, or null.
inline const Variable *variable_at(const Launch &launch, const void *address, int rank) {
  for (int i = 0; i < launch.variable_count; i++)
    if ((size_t)address - (size_t)launch.variables[i].copies[rank] < launch.variables[i].bytes)
      return &launch.variables[i];
  return nullptr;
}

inline bool is_global(const Launch &launch, const void *address) {
  for (int rank = 0; rank < launch.cluster_size; rank++)
    if (variable_at(launch, address, rank)) return false;
  return (size_t)address - (size_t)launch.current->fiber->stack >= stack_bytes;
}

// Called for each access of `bytes` at once.
inline void check_alignment(const void *address, int bytes) {
  if ((size_t)address % (size_t)bytes)
    fault(cudaErrorMisalignedAddress, "misaligned %d-byte access at %p", bytes, address);
  if (!running->current->follows_predecessor && is_global(*running, address))
    fault(cudaErrorLaunchFailure, "a dependent launch uses global memory before it waits for its predecessor");
}

// Replaces the value at `address` by `update` of it, and gives the old one.
template <class T, class Update> T atomically(T *address, Update update) {
  check_alignment(address, sizeof(T));
  const T old = *address;
  *address = update(old);
  return old;
}

// The operand of an atomic takes its type from the address.
template <class T> using Operand = decltype(+T());

} // namespace fusec_emulator

template <class T> T __ldg(const T *address) {
  fusec_emulator::check_alignment(address, sizeof(T));
  return *address;
}

template <class T> T atomicAdd(T *address, fusec_emulator::Operand<T> value) {
  return fusec_emulator::atomically(address, [=](T old) { return old + value; });
}

inline int atomicAdd(int *address, int value) { return (int)atomicAdd((unsigned *)address, (unsigned)value); }

template <class T> T atomicMin(T *address, fusec_emulator::Operand<T> value) {
  return fusec_emulator::atomically(address, [=](T old) { return old < value ? old : value; });
}

template <class T> T atomicMax(T *address, fusec_emulator::Operand<T> value) {
  return fusec_emulator::atomically(address, [=](T old) { return old > value ? old : value; });
}

template <class T> T atomicOr(T *address, fusec_emulator::Operand<T> value) {
  return fusec_emulator::atomically(address, [=](T old) { return old | value; });
}

template <class T> T atomicCAS(T *address, fusec_emulator::Operand<T> expected, fusec_emulator::Operand<T> value) {
  return fusec_emulator::atomically(address, [=](T old) { return old == expected ? (T)value : old; });
}
