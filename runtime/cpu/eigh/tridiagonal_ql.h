// Householder reduction to a tridiagonal matrix, then QL iteration with implicit Wilkinson shifts.
// Each lane works on its own unreduced block, so none waits for another's eigenvalue to converge.

#ifndef GEMMSMITH_RUNTIME_CPU_EIGH_TRIDIAGONAL_QL_H_
#define GEMMSMITH_RUNTIME_CPU_EIGH_TRIDIAGONAL_QL_H_

#include <algorithm>
#include <cstdint>

#include "runtime/cpu/eigh/group.h"
#include "runtime/cpu/eigh/lanes.h"

namespace gemmsmith::eigh {

template <typename V>
class TridiagonalQl {
 public:
  static int64_t WorkElements(int64_t n) { return 3 * n; }

  // The diagonal is kept in `values`. Element i of `work` couples rows i and i + 1.
  GEMMSMITH_LANE_INLINE static Mask<V> Solve(Group<V>& group) {
    const int64_t n = group.n;
    V* reflector_scales = group.work + n;
    for (int64_t i = n - 1; i > 0; --i) {
      group.values[i] = group.a[i * n + i];
      reflector_scales[i] = MakeReflector(group.a + i * n, i, group.work[i - 1]);
      ReflectBothSides(group, i, reflector_scales[i]);
    }
    group.values[0] = group.a[0];
    group.work[n - 1] = V{};
    MultiplyReflectors(group, reflector_scales);

    Block block = FirstBlock(group);
    for (int64_t i = 0; i < kMaxStepsPerValue * n && Any(block.first < block.last); ++i) {
      Step(group, block);
      block = FirstBlock(group);
    }
    return block.first < block.last;
  }

 private:
  // An eigenvalue takes under 2 steps on average.
  static constexpr int64_t kMaxStepsPerValue = 30;

  // Rows `first` to `last` of the tridiagonal matrix, inclusive.
  struct Block {
    V first;
    V last;
    V shifted_last;  // The last diagonal element, less the shift.
  };

  // Replaces x by the v for which I - scale * v * v^T takes x to (0, ..., 0, `last`), and returns
  // that scale.
  GEMMSMITH_LANE_INLINE static V MakeReflector(V* x, int64_t count, V& last) {
    const V pivot = x[count - 1];
    const V others = Dot(x, x, count - 1);
    const Mask<V> needed = others > Splat<V>(kNegligibleSquare<V>);
    last = needed ? WithSignOf(Sqrt(pivot * pivot + others), -pivot) : pivot;
    const V factor = needed ? 1 / (pivot - last) : V{};
    for (int64_t i = 0; i < count - 1; ++i) x[i] *= factor;
    x[count - 1] = Splat<V>(1);
    return needed ? (last - pivot) / last : V{};
  }

  // Applies the reflector in row `size` to both sides of the leading size x size block.
  GEMMSMITH_LANE_INLINE static void ReflectBothSides(Group<V>& group, int64_t size, V scale) {
    const int64_t n = group.n;
    const V* v = group.a + size * n;
    V* w = group.work + 2 * n;
    for (int64_t i = 0; i < size; ++i) {
      w[i] = scale * Dot(group.a + i * n, v, i + 1);
      AddMultiple(w, scale * v[i], group.a + i * n, i);
    }
    AddMultiple(w, -scale * Dot(w, v, size) / 2, v, size);
    for (int64_t i = 0; i < size; ++i) {
      V* __restrict row = group.a + i * n;
      for (int64_t j = 0; j <= i; ++j) row[j] -= v[i] * w[j] + w[i] * v[j];
    }
  }

  // Replaces the reflectors by their product, which grows from the top left corner.
  GEMMSMITH_LANE_INLINE static void MultiplyReflectors(Group<V>& group, const V* scales) {
    const int64_t n = group.n;
    for (int64_t size = 0; size < n; ++size) {
      V* v = group.a + size * n;
      for (int64_t i = 0; i < size; ++i) {
        V* row = group.a + i * n;
        AddMultiple(row, -scales[size] * Dot(row, v, size), v, size);
        row[size] = V{};
      }
      std::fill_n(v, size, V{});
      v[size] = Splat<V>(1);
    }
  }

  // Zeroes the negligible couplings, and finds the topmost run of the others. A lane that has none
  // gets an empty block.
  GEMMSMITH_LANE_INLINE static Block FirstBlock(Group<V>& group) {
    const int64_t n = group.n;
    const V* d = group.values;
    const V tolerance = group.largest * kRoundoff<V>;
    Block block{Splat<V>(n), V{}, V{}};
    V run_last = Splat<V>(n - 1);
    V run_last_value = d[n - 1];
    V top{};
    V second{};
    V coupling = Splat<V>(1);
    for (int64_t i = n - 2; i >= 0; --i) {
      const Mask<V> coupled = Abs(group.work[i]) > tolerance;
      group.work[i] = coupled ? group.work[i] : V{};
      run_last = coupled ? run_last : Splat<V>(i);
      run_last_value = coupled ? run_last_value : d[i];
      block.first = coupled ? Splat<V>(i) : block.first;
      block.last = coupled ? run_last : block.last;
      block.shifted_last = coupled ? run_last_value : block.shifted_last;
      top = coupled ? d[i] : top;
      second = coupled ? d[i + 1] : second;
      coupling = coupled ? group.work[i] : coupling;
    }
    // The shift is the eigenvalue of the block's top 2x2 that is nearer to its corner.
    const V ratio = (second - top) / (2 * coupling);
    block.shifted_last -= top - coupling / (ratio + WithSignOf(Sqrt(ratio * ratio + 1), ratio));
    return block;
  }

  // One QL step: a rotation for the shift at the block's bottom, whose bulge further rotations
  // chase out at the top. Lanes rotate by 0 outside their own block.
  GEMMSMITH_LANE_INLINE static void Step(Group<V>& group, Block block) {
    const int64_t n = group.n;
    V* d = group.values;
    V* e = group.work;
    V pivot = block.shifted_last;
    V last_c = Splat<V>(1);
    V last_s = Splat<V>(1);
    for (int64_t i = n - 2; i >= 0; --i) {
      const V row = Splat<V>(i);
      const Mask<V> inside = (block.first <= row) & (row < block.last);
      if (!Any(inside)) continue;
      // The previous rotation split e[i] between the bulge and the coupling.
      const V bulge = last_s * e[i];
      const V coupling = last_c * e[i];
      const V square = pivot * pivot + bulge * bulge;
      const V length = Sqrt(square);
      const Mask<V> turns = inside & (square > Splat<V>(kNegligibleSquare<V>));
      const V c = turns ? pivot / length : Splat<V>(1);
      const V s = turns ? bulge / length : V{};
      const V mixed = (d[i] - d[i + 1]) * s + 2 * c * coupling;
      d[i] -= s * mixed;
      d[i + 1] += s * mixed;
      e[i + 1] = (inside & (row + 1 < block.last)) ? length : e[i + 1];
      pivot = inside ? c * mixed - coupling : pivot;
      e[i] = inside ? pivot : e[i];
      last_c = inside ? c : last_c;
      last_s = inside ? s : last_s;
      Rotate(group.a + i * n, group.a + (i + 1) * n, c, s, n);
    }
  }
};

}  // namespace gemmsmith::eigh

#endif  // GEMMSMITH_RUNTIME_CPU_EIGH_TRIDIAGONAL_QL_H_
