// Tensor maps, which tell Hopper's copy engine where a tensor is.

// Three dimensions, of which the first is contiguous. Strides are in bytes. A box is 128 bytes of `lines` lines.
struct Boxes {
  Size address;
  int element_bytes;
  Size extents[3], strides[2];
  int lines;
};

// The driver's encoder is reached through the runtime, so that nothing more is linked.
inline int encode_map(TensorMap &map, Boxes boxes) {
  using Encoder = int (*)(void *, int, unsigned, void *, const uint64_t *, const uint64_t *, const unsigned *,
                          const unsigned *, int, int, int, int);
  static const Encoder encoder = [] {
    void *found = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault);
    return (Encoder)found;
  }();
  if (!encoder) return cudaErrorNotSupported;
  const uint64_t extents[] = {(uint64_t)boxes.extents[0].value, (uint64_t)boxes.extents[1].value,
                              (uint64_t)boxes.extents[2].value};
  const uint64_t strides[] = {(uint64_t)boxes.strides[0].value, (uint64_t)boxes.strides[1].value};
  const unsigned box[] = {128u / boxes.element_bytes, (unsigned)boxes.lines, 1}, steps[] = {1, 1, 1};
  constexpr int not_interleaved = 0, swizzle_128_bytes = 3, promote_256_bytes = 3, fill_with_zeros = 0,
                no_context = 201;
  const auto encode = [&] {
    return encoder(&map, /*u8 or u16*/ boxes.element_bytes - 1, 3, (void *)(uintptr_t)boxes.address.value, extents,
                   strides, box, steps, not_interleaved, swizzle_128_bytes, promote_256_bytes, fill_with_zeros);
  };
  int status = encode(), device;
  // A thread that has launched nothing yet has no context.
  if (status == no_context && !cudaGetDevice(&device) && !cudaSetDevice(device)) status = encode();
  return status;
}
