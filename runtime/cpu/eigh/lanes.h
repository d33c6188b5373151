// Arithmetic on several matrices at once. A `V` is a vector that holds one element of each, or a
// plain float or double for a single matrix. No lane's result depends on another lane.

#ifndef GEMMSMITH_RUNTIME_CPU_EIGH_LANES_H_
#define GEMMSMITH_RUNTIME_CPU_EIGH_LANES_H_

#include <cstdint>
#include <limits>
#include <type_traits>

// Everything is inlined into a function that names an instruction set, and is compiled for it.
#define GEMMSMITH_LANE_INLINE [[gnu::always_inline]] inline

namespace gemmsmith::eigh {

template <typename T, int kBytes>
using Vector [[gnu::vector_size(kBytes)]] = T;

template <typename V>
struct LaneType {
  using Type = V;
};

template <typename V>
  requires(!std::is_arithmetic_v<V>)
struct LaneType<V> {
  using Type = std::remove_cvref_t<decltype(V{}[0])>;
};

template <typename V>
using Scalar = typename LaneType<V>::Type;

template <typename V>
inline constexpr int64_t kLanes = sizeof(V) / sizeof(Scalar<V>);

// All ones in the lanes where a comparison holds; a bool for a single matrix.
template <typename V>
using Mask = decltype(V{} < V{});

// Matrices are scaled so that their largest element is near 2^kScaleExponent. In f32 the square of
// a norm, (n * 2^40)^2, is then finite for any n, and elements 1e-27 times the largest still count.
template <typename V>
inline constexpr int kScaleExponent = sizeof(Scalar<V>) == 4 ? 40 : 400;

// A sum of squares below this is taken as 0. Above it, terms that underflow are below its last bit.
template <typename V>
inline constexpr Scalar<V> kNegligibleSquare = sizeof(Scalar<V>) == 4 ? 0x1p-100 : 0x1p-900;

template <typename V>
inline constexpr Scalar<V> kRoundoff = std::numeric_limits<Scalar<V>>::epsilon() / 2;

template <typename V, typename Number>
GEMMSMITH_LANE_INLINE V Splat(Number value) {
  return static_cast<Scalar<V>>(value) - V{};
}

template <typename V>
GEMMSMITH_LANE_INLINE Scalar<V>& Lane(V& vector, int64_t lane) {
  return reinterpret_cast<Scalar<V>*>(&vector)[lane];
}

template <typename M>
GEMMSMITH_LANE_INLINE bool Any(M mask) {
  if constexpr (std::is_arithmetic_v<M>) {
    return mask;
  } else {
    return __builtin_reduce_or(mask) != 0;
  }
}

template <typename V>
GEMMSMITH_LANE_INLINE V Abs(V x) {
  return __builtin_elementwise_abs(x);
}

template <typename V>
GEMMSMITH_LANE_INLINE V Sqrt(V x) {
  return __builtin_elementwise_sqrt(x);
}

template <typename V>
GEMMSMITH_LANE_INLINE V WithSignOf(V magnitude, V sign) {
  return __builtin_elementwise_copysign(magnitude, sign);
}

template <typename V>
GEMMSMITH_LANE_INLINE V Dot(const V* x, const V* y, int64_t count) {
#pragma clang fp reassociate(on)  // For a single matrix, this lets the loop be vectorised.
  V sum{};
  for (int64_t i = 0; i < count; ++i) sum += x[i] * y[i];
  return sum;
}

// y += factor * x.
template <typename V>
GEMMSMITH_LANE_INLINE void AddMultiple(V* __restrict y, V factor, const V* __restrict x,
                                       int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] += factor * x[i];
}

// (x, y) = (c * x - s * y, s * x + c * y).
template <typename V>
GEMMSMITH_LANE_INLINE void Rotate(V* __restrict x, V* __restrict y, V c, V s, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const V old_x = x[i];
    const V old_y = y[i];
    x[i] = c * old_x - s * old_y;
    y[i] = s * old_x + c * old_y;
  }
}

}  // namespace gemmsmith::eigh

#endif  // GEMMSMITH_RUNTIME_CPU_EIGH_LANES_H_
