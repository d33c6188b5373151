// What every method shares: gathering matrices into lanes, scaling them, setting aside those that
// are not finite, and writing the results back in ascending order.

#ifndef GEMMSMITH_RUNTIME_CPU_EIGH_GROUP_H_
#define GEMMSMITH_RUNTIME_CPU_EIGH_GROUP_H_

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "runtime/cpu/eigh/lanes.h"
#include "runtime/cpu/eigh/slice.h"

namespace gemmsmith::eigh {

// One matrix in each lane. A method is a class with
//   static int64_t WorkElements(int64_t n);
//   static Mask<V> Solve(Group<V>& group);  // Returns the lanes that failed to converge.
template <typename V>
struct Group {
  int64_t n;
  V* a;       // n x n. In: the lower triangle. Out: an eigenvector in each row, in any order.
  V* values;  // n. Out: each row's eigenvalue.
  V* work;    // At least n.
  V largest;  // The largest magnitude in `a`.
};

// Includes the room to align the start to a V.
template <typename Method, typename V>
int64_t ScratchBytes(int64_t n) {
  return (n * n + n + Method::WorkElements(n) + 1) * int64_t{sizeof(V)};
}

template <typename V>
GEMMSMITH_LANE_INLINE void Gather(const Scalar<V>* matrices, int64_t count, bool lower,
                                  Group<V>& group) {
  const int64_t n = group.n;
  const int64_t row_stride = lower ? n : 1;
  const int64_t column_stride = lower ? 1 : n;
  if (count < kLanes<V>) std::fill_n(group.a, n * n, V{});
  for (int64_t lane = 0; lane < count; ++lane, matrices += n * n) {
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j <= i; ++j) {
        Lane(group.a[i * n + j], lane) = matrices[i * row_stride + j * column_stride];
      }
    }
  }
}

// The power of two that takes `largest` to 2^kScaleExponent, or as near as a normal number can.
template <typename V>
GEMMSMITH_LANE_INLINE V ScaleFor(V largest) {
  using Limits = std::numeric_limits<Scalar<V>>;
  using Integer = std::conditional_t<sizeof(Scalar<V>) == 4, int32_t, int64_t>;
  using Bits = std::conditional_t<kLanes<V> == 1, Integer, Mask<V>>;
  constexpr Integer kBias = Limits::max_exponent - 1;
  constexpr Integer kFractionBits = Limits::digits - 1;
  const Bits field =
      2 * kBias + kScaleExponent<V> - (__builtin_bit_cast(Bits, largest) >> kFractionBits);
  const Bits limit = Bits{} + (2 * kBias - 1);
  return __builtin_bit_cast(V, (field < limit ? field : limit) << kFractionBits);
}

// Scales each matrix exactly, and returns the factors that undo that. A matrix that is not finite
// is replaced by 0, and its factor is NaN.
template <typename V>
GEMMSMITH_LANE_INLINE V Normalise(Group<V>& group) {
  const int64_t n = group.n;
  V largest{};
  V zero_or_nan{};
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      const V magnitude = Abs(group.a[i * n + j]);
      largest = magnitude > largest ? magnitude : largest;
      zero_or_nan += magnitude * V{};
    }
  }
  const Mask<V> finite = zero_or_nan == V{};
  const V scale = ScaleFor(largest);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j <= i; ++j) group.a[i * n + j] = finite ? group.a[i * n + j] * scale : V{};
  }
  group.largest = finite ? largest * scale : V{};
  return 1 / scale + zero_or_nan;
}

// Leaves in `work` each eigenvalue's place in ascending order.
template <typename V>
GEMMSMITH_LANE_INLINE void Rank(Group<V>& group) {
  V* ranks = group.work;
  for (int64_t i = 0; i < group.n; ++i) {
    ranks[i] = V{};
    for (int64_t j = 0; j < i; ++j) {
      const V is_less = group.values[i] < group.values[j] ? Splat<V>(1) : V{};
      ranks[j] += is_less;
      ranks[i] += 1 - is_less;
    }
  }
}

template <typename V>
GEMMSMITH_LANE_INLINE void Scatter(Group<V>& group, V factors, int64_t count, Scalar<V>* vectors,
                                   Scalar<V>* values) {
  const int64_t n = group.n;
  for (int64_t lane = 0; lane < count; ++lane, vectors += n * n, values += n) {
    const Scalar<V> factor = Lane(factors, lane);
    if (__builtin_isnan(factor)) {
      std::fill_n(vectors, n * n, factor);
      std::fill_n(values, n, factor);
      continue;
    }
    for (int64_t j = 0; j < n; ++j) {
      const auto rank = static_cast<int64_t>(Lane(group.work[j], lane));
      values[rank] = Lane(group.values[j], lane) * factor;
      for (int64_t i = 0; i < n; ++i) vectors[i * n + rank] = Lane(group.a[j * n + i], lane);
    }
  }
}

// A `kSize` other than 0 is the slice's n, known early enough to unroll every loop.
template <typename Method, typename V, int64_t kSize>
GEMMSMITH_LANE_INLINE void SolveSlice(const EighSlice& slice) {
  using T = Scalar<V>;
  const int64_t n = kSize != 0 ? kSize : slice.n;
  V* scratch = reinterpret_cast<V*>(__builtin_align_up(slice.scratch, sizeof(V)));
  Group<V> group{n, scratch, scratch + n * n, scratch + n * n + n, V{}};
  for (int64_t first = 0; first < slice.count; first += kLanes<V>) {
    const int64_t count = std::min(kLanes<V>, slice.count - first);
    Gather(static_cast<const T*>(slice.matrices) + first * n * n, count, slice.lower, group);
    const V factors = Normalise(group);
    const Mask<V> failed = Method::Solve(group);
    Rank(group);
    Scatter(group, failed ? Splat<V>(std::numeric_limits<T>::quiet_NaN()) : factors, count,
            static_cast<T*>(slice.vectors) + first * n * n,
            static_cast<T*>(slice.values) + first * n);
  }
}

}  // namespace gemmsmith::eigh

#endif  // GEMMSMITH_RUNTIME_CPU_EIGH_GROUP_H_
