#include "runtime/cpu/eigh/kernels.h"

#include <cstdint>

#include "runtime/cpu/eigh/group.h"
#include "runtime/cpu/eigh/jacobi.h"
#include "runtime/cpu/eigh/lanes.h"
#include "runtime/cpu/eigh/slice.h"
#include "runtime/cpu/eigh/tridiagonal_ql.h"

namespace gemmsmith::eigh {
namespace {

template <int kRegisterBytes>
struct InstructionSet {
  template <typename Solver, typename V, int64_t kSize>
  static void Solve(const EighSlice& slice) {
    SolveSlice<Solver, V, kSize>(slice);
  }
};

#ifdef __x86_64__
template <>
struct InstructionSet<32> {
  template <typename Solver, typename V, int64_t kSize>
  [[gnu::target("avx2,fma")]] static void Solve(const EighSlice& slice) {
    SolveSlice<Solver, V, kSize>(slice);
  }
};

template <>
struct InstructionSet<64> {
  template <typename Solver, typename V, int64_t kSize>
  [[gnu::target("avx512f,avx512dq,avx512vl,fma"), clang::min_vector_width(512)]] static void Solve(
      const EighSlice& slice) {
    SolveSlice<Solver, V, kSize>(slice);
  }
};
#endif

template <int kRegisterBytes, template <typename> typename Solver, typename V, int64_t kSize = 0>
EighKernel Instantiate(int64_t n) {
  return {&InstructionSet<kRegisterBytes>::template Solve<Solver<V>, V, kSize>, kLanes<V>,
          ScratchBytes<Solver<V>, V>(n)};
}

template <typename T, int kRegisterBytes>
EighKernel Find(Method method, int64_t n) {
  if (method == Method::kQl) return Instantiate<kRegisterBytes, TridiagonalQl, T>(n);
  if (method == Method::kBatchedQl) {
    return Instantiate<kRegisterBytes, TridiagonalQl, Vector<T, kRegisterBytes>>(n);
  }
  // A rotation's two square roots and two divisions take some 50 cycles, one after the other. With
  // two registers for each element, one's arithmetic fills the other's waits.
  using Pair = Vector<T, 2 * kRegisterBytes>;
  if (n == 2) return Instantiate<kRegisterBytes, Jacobi, Pair, 2>(n);
  if (n == 3) return Instantiate<kRegisterBytes, Jacobi, Pair, 3>(n);
  return Instantiate<kRegisterBytes, Jacobi, Pair>(n);
}

template <typename T>
EighKernel Find(Method method, int64_t n, [[maybe_unused]] int register_bytes) {
#ifdef __x86_64__
  if (register_bytes == 64) return Find<T, 64>(method, n);
  if (register_bytes == 32) return Find<T, 32>(method, n);
#endif
  return Find<T, 16>(method, n);
}

}  // namespace

EighKernel FindKernel(Method method, bool f64, int64_t n, int register_bytes) {
  return f64 ? Find<double>(method, n, register_bytes) : Find<float>(method, n, register_bytes);
}

}  // namespace gemmsmith::eigh
