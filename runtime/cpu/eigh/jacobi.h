// The cyclic Jacobi method. At 2x2 its one rotation is the closed form.

#ifndef GEMMSMITH_RUNTIME_CPU_EIGH_JACOBI_H_
#define GEMMSMITH_RUNTIME_CPU_EIGH_JACOBI_H_

#include <algorithm>
#include <cstdint>

#include "runtime/cpu/eigh/group.h"
#include "runtime/cpu/eigh/lanes.h"

namespace gemmsmith::eigh {

template <typename V>
class Jacobi {
 public:
  static int64_t WorkElements(int64_t n) { return n * n; }

  // The diagonal is kept in `values` and the strict lower triangle in `work`.
  GEMMSMITH_LANE_INLINE static Mask<V> Solve(Group<V>& group) {
    const int64_t n = group.n;
    for (int64_t i = 0; i < n; ++i) {
      group.values[i] = group.a[i * n + i];
      for (int64_t j = 0; j < i; ++j) group.work[i * n + j] = group.a[i * n + j];
      for (int64_t j = 0; j < n; ++j) group.a[i * n + j] = Splat<V>(i == j);
    }
    Mask<V> unfinished{};
    for (int sweep = 0; sweep < kMaxSweeps; ++sweep) {
      for (int64_t p = 0; p < n; ++p) {
        for (int64_t q = p + 1; q < n; ++q) Annihilate(group, p, q);
      }
      if (n <= 2) break;
      unfinished = Unfinished(group);
      if (!Any(unfinished)) break;
    }
    return unfinished;
  }

 private:
  // Convergence is quadratic, and 16x16 matrices take about 8 sweeps.
  static constexpr int kMaxSweeps = 60;

  GEMMSMITH_LANE_INLINE static V& OffDiagonal(Group<V>& group, int64_t i, int64_t j) {
    return group.work[i > j ? i * group.n + j : j * group.n + i];
  }

  // Judged against its own two diagonal elements, so that small eigenvalues keep their digits.
  GEMMSMITH_LANE_INLINE static Mask<V> Matters(Group<V>& group, int64_t p, int64_t q) {
    const V off = OffDiagonal(group, p, q);
    const V bound = Abs(group.values[p] * group.values[q]) * (kRoundoff<V> * kRoundoff<V>);
    return off * off > bound + kNegligibleSquare<V>;
  }

  GEMMSMITH_LANE_INLINE static Mask<V> Unfinished(Group<V>& group) {
    Mask<V> unfinished{};
    for (int64_t p = 0; p < group.n; ++p) {
      for (int64_t q = p + 1; q < group.n; ++q) unfinished |= Matters(group, p, q);
    }
    return unfinished;
  }

  // Rotates rows and columns p and q by the smaller angle that makes element (p, q) zero.
  GEMMSMITH_LANE_INLINE static void Annihilate(Group<V>& group, int64_t p, int64_t q) {
    const int64_t n = group.n;
    const V off = OffDiagonal(group, p, q);
    const V half_gap = (group.values[q] - group.values[p]) / 2;
    const V radius = Sqrt(half_gap * half_gap + off * off);
    const V t = Matters(group, p, q) ? off / (half_gap + WithSignOf(radius, half_gap)) : V{};
    const V c = 1 / Sqrt(1 + t * t);
    const V s = t * c;
    group.values[p] -= t * off;
    group.values[q] += t * off;
    OffDiagonal(group, p, q) = V{};
    for (int64_t r = 0; r < n; ++r) {
      if (r != p && r != q) Rotate(&OffDiagonal(group, r, p), &OffDiagonal(group, r, q), c, s, 1);
    }
    Rotate(group.a + p * n, group.a + q * n, c, s, n);
  }
};

}  // namespace gemmsmith::eigh

#endif  // GEMMSMITH_RUNTIME_CPU_EIGH_JACOBI_H_
