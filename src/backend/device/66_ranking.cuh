// The rounds of a small `topk`, over a row that a few lanes hold.

// A key has 64 bits: an ordinal, and below it the complement of the position and of one more bit. Comparing those takes
// six instructions. But the winners' ordinals are mostly close, so each element also gets a 32-bit rank: its distance
// below the greatest ordinal that is left, up to a limit, above its position. The least rank that has not won is then
// one instruction for each element. Once it is at the limit, the ranks are taken again from the next ordinal.
template <int Count> struct Ranking {
  int ordinals[Count];
  unsigned ranks[Count];
  unsigned last_bits[(Count + 31) / 32] = {};
  int top, position_bits;
  unsigned from = 0; // the least rank that may still win

  __device__ __forceinline__ unsigned limit() const { return ~0u >> position_bits; }
  __device__ __forceinline__ unsigned last_position() const { return (1u << position_bits) - 1; }
  __device__ __forceinline__ void reset(int length) { position_bits = 32 - __clz(max(length - 1, 1)); }
  // Elements come in order of `place`. One that does not count ranks last.
  __device__ __forceinline__ void set(int place, bool counts, long long key) {
    ordinals[place] = counts ? (int)(key >> 32) : lowest<int>();
    ranks[place] = counts ? ~(unsigned)key >> 1 : last_position();
    last_bits[place / 32] = last_bits[place / 32] << 1 | (counts & !(key & 1));
  }
  // Until now the ranks hold only positions.
  __device__ __forceinline__ void rank_below_top(int stride, int count) {
    Max<int> greatest;
#pragma unroll
    for (int i = 0; i < Count; i++) greatest.add(ordinals[i]);
    greatest.merge_lanes(stride, count);
    top = greatest.value;
#pragma unroll
    for (int i = 0; i < Count; i++) ranks[i] += min((unsigned)top - ordinals[i], limit()) * (1u << position_bits);
  }
  __device__ __forceinline__ unsigned least_rank(int stride, int count) const {
    unsigned least = ~0u;
#pragma unroll
    for (int i = 0; i < Count; i++) least = min(least, ranks[i] - from);
#ifndef FUSEC_EMULATOR
    if (count == 32) return __reduce_min_sync(~0u, least) + from;
#endif
#pragma unroll
    for (int step = 16; step; step /= 2)
      if (step < count) least = min(least, __shfl_xor_sync(~0u, least, step * stride));
    return least + from;
  }
  // All lanes come here together. Those whose ranks have not run out get the same ones again.
  __device__ __forceinline__ void rank_again(bool has_run_out, int stride, int count) {
    const int highest_left = has_run_out ? (int)(top - limit()) : highest<int>();
#pragma unroll
    for (int i = 0; i < Count; i++) {
      const bool is_left = ordinals[i] <= highest_left;
      ordinals[i] = is_left ? ordinals[i] : lowest<int>();
      ranks[i] = is_left ? ranks[i] & last_position() : last_position();
    }
    rank_below_top(stride, count);
    if (has_run_out) from = 0;
  }
  __device__ __forceinline__ int last_bit_at(unsigned rank, int stride, int count) const {
    unsigned matches[(Count + 31) / 32] = {}, found = 0;
#pragma unroll
    for (int i = 0; i < Count; i++) matches[i / 32] = matches[i / 32] << 1 | (ranks[i] == rank);
#pragma unroll
    for (int word = 0; word < (Count + 31) / 32; word++) found |= matches[word] & last_bits[word];
    return across_lanes<Max<int>>((int)(found != 0), stride, count);
  }
  // Leaves the next key, plus `shift`. Its last bit tells a zero's sign, so it is looked up only for the ordinal 0.
  __device__ __forceinline__ void next(Max<long long> &winner, long long shift, int stride, int count) {
    const auto in_any_lane = [count](bool holds) { return count == 1 ? holds : __any_sync(~0u, holds); };
    unsigned rank = least_rank(stride, count), last_bit = 0;
    const bool has_run_out = rank >> position_bits == limit();
    if (__builtin_expect(in_any_lane(has_run_out || (unsigned)top == rank >> position_bits), 0)) {
      if (in_any_lane(has_run_out)) {
        rank_again(has_run_out, stride, count);
        rank = least_rank(stride, count);
      }
      if (in_any_lane((unsigned)top == rank >> position_bits)) last_bit = last_bit_at(rank, stride, count);
    }
    from = rank + 1;
    const unsigned ordinal = top - (rank >> position_bits), low = (rank & last_position()) << 1 | last_bit;
    winner.value = wrapping_add((long long)((unsigned long long)ordinal << 32 | ~low), shift);
  }
};
