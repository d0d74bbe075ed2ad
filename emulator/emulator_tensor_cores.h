// `ldmatrix`, `mma.sync` and `wgmma`, with the hardware's fragment layouts. A warpgroup's product reads shared memory
// and writes its sums only when a thread waits for it, so a slot that is released or a sum that is read too early
// shows.
#pragma once

#include "emulator_copies.h"
#include "emulator_sync.h"

namespace fusec_emulator {

// Shows `bytes` to the other lanes, and gives the means to see theirs. Two buffers take turns, since a lane may be one
// operation ahead of another.
inline auto exchange(const void *words, size_t bytes) {
  Thread &thread = *running->current;
  const int turn = thread.exchanges++ % 2;
  memcpy(thread.shown[turn], words, bytes);
  if (thread.warp->live != ~0U) fault(cudaErrorLaunchFailure, "a tensor-core instruction needs a whole warp");
  __syncwarp();
  return [lanes = thread.warp->lanes, turn](int lane) -> const unsigned * { return lanes[lane].shown[turn]; };
}

inline void load_matrices(int *words, const char *line, bool is_transposed) {
  check_alignment(line, 16);
  const auto shown_by = exchange(line, 16);
  const int lane = running->current->lane;
  for (int block = 0; block < 4; block++) {
    const auto half = [&](int e) {
      return shown_by(8 * block + lane % 4 * 2 + e)[lane / 8] >> lane / 4 % 2 * 16 & 0xffff;
    };
    words[block] = (int)(is_transposed ? half(0) | half(1) << 16 : shown_by(8 * block + lane / 4)[lane % 4]);
  }
}

template <class Sum> Sum add_product(Sum sum, Sum a, Sum b) {
  if constexpr (Sum(0.5) == 0)
    return (Sum)((unsigned)sum + (unsigned)(a * b));
  else
    return sum + a * b;
}

// Word w of a row's 32 bytes is with lane w % 4 of the row's four.
template <int Bytes, class Sum> void mma(Sum *sums, const int *left, const int *right, Sum (*unpack)(unsigned, int)) {
  const int words[] = {left[0], left[1], left[2], left[3], right[0], right[1]}, lane = running->current->lane;
  const auto shown_by = exchange(words, sizeof words);
  for (int i = 0; i < 4; i++)
    for (int w = 0; w < 8; w++) {
      const unsigned a = shown_by(lane / 4 * 4 + w % 4)[i / 2 + w / 4 * 2];
      const unsigned b = shown_by((lane % 4 * 2 + i % 2) * 4 + w % 4)[4 + w / 4];
      for (int e = 0; e < 4 / Bytes; e++) sums[i] = add_product(sums[i], unpack(a, e), unpack(b, e));
    }
}

// The 32 bytes of depth of one row or column of the tile that a descriptor names.
inline void read_depth(unsigned *words, unsigned long long descriptor, int row, bool is_transposed) {
  if (descriptor >> 62 != 1) fault(cudaErrorLaunchFailure, "only the swizzle of 128 bytes is emulated");
  const int start = (int)(descriptor & 0x3fff) << 4, leading = (int)(descriptor >> 16 & 0x3fff) << 4;
  const int stride = (int)(descriptor >> 32 & 0x3fff) << 4, piece = is_transposed ? 2 : 16;
  for (int k = 0; k < 32 / piece; k++) {
    const int at = start + (is_transposed ? row / 64 * leading + row % 64 * 2 + k / 8 * stride + k % 8 * 128
                                          : row / 8 * stride + row % 8 * 128 + 16 * k);
    memcpy((char *)words + (ptrdiff_t)k * piece, in_dynamic_shared(at ^ (at >> 3 & 0x70)), (size_t)piece);
  }
}

template <int Bytes, class Sum, Sum (*Unpack)(unsigned, int)> void finish_product(StartedProduct &product) {
  const Thread &thread = *running->current;
  const int row = (int)(&thread - thread.block->threads) % 128 / 32 * 16 + thread.lane / 4;
  Sum left[2][32 / Bytes], *sums = (Sum *)product.sums;
  for (int h = 0; h < 2; h++) {
    if (product.left) read_depth(product.rows[h], product.left, row + 8 * h, product.is_left_transposed);
    for (int k = 0; k < 32 / Bytes; k++) left[h][k] = Unpack(product.rows[h][k * Bytes / 4], k % (4 / Bytes));
  }
  for (int i = 0; i < product.columns / 4; i++) {
    unsigned right[8];
    read_depth(right, product.right, i / 2 * 8 + thread.lane % 4 * 2 + i % 2, product.is_right_transposed);
    Sum &upper = sums[i / 2 * 4 + i % 2], &lower = sums[i / 2 * 4 + 2 + i % 2];
    if (!product.adds) upper = lower = 0;
    for (int k = 0; k < 32 / Bytes; k++) {
      const Sum value = Unpack(right[k * Bytes / 4], k % (4 / Bytes));
      upper = add_product(upper, left[0][k], value);
      lower = add_product(lower, left[1][k], value);
    }
  }
}

inline void take_left(StartedProduct &product, unsigned long long descriptor) { product.left = descriptor; }

inline void take_left(StartedProduct &product, const int *words) {
  const auto shown_by = exchange(words, 16);
  for (int h = 0; h < 2; h++)
    for (int w = 0; w < 8; w++) product.rows[h][w] = shown_by(running->current->lane / 4 * 4 + w % 4)[h + w / 4 * 2];
}

template <int Bytes, class Sum, Sum (*Unpack)(unsigned, int), class Left>
void wgmma(Sum *sums, int columns, Left left, unsigned long long right, bool is_left_transposed,
           bool is_right_transposed, bool adds) {
  if (fusec_emulator_arch() != 90) fault(cudaErrorNotSupported, "wgmma needs sm_90a");
  StartedProduct product = {finish_product<Bytes, Sum, Unpack>,
                            sums,
                            columns,
                            running->current->product_groups,
                            0,
                            right,
                            {},
                            is_left_transposed,
                            is_right_transposed,
                            adds};
  take_left(product, left);
  running->current->products.push(product);
}

// `bar.sync` and `bar.arrive`, for so many threads.
inline void meet_at_barrier(int number, int threads, bool waits) {
  Thread &thread = *running->current;
  int &arrived = thread.block->at_named_barrier[number];
  if (++arrived == threads) {
    arrived = 0;
    wake(*running, thread.block->threads, running->block_size,
         [&](Thread &other) { return other.state == State::at_mbarrier && other.waits_at == &arrived; });
  } else if (waits) {
    thread.state = State::at_mbarrier;
    thread.waits_at = &arrived;
    yield(*running);
  }
}

inline void commit_products() { running->current->product_groups++; }

inline void await_products(int pending) {
  Thread &thread = *running->current;
  thread.products.remove_if([&](StartedProduct &product) {
    if (product.group >= thread.product_groups - pending) return false;
    product.finish(product);
    return true;
  });
}

} // namespace fusec_emulator
