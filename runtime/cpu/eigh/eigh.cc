#include "runtime/cpu/eigh/eigh.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/cpu/eigh/kernels.h"
#include "runtime/cpu/eigh/lapack.h"
#include "runtime/cpu/eigh/slice.h"

namespace gemmsmith {
namespace {

// The rounding of Jacobi's many rotations adds up: at 32 rows it is past the documented bound.
constexpr int64_t kMaxJacobiSize = 16;

std::optional<EighKernel> KernelFor(absl::string_view method, bool f64, int64_t n,
                                    int vector_bytes) {
  using enum eigh::Method;
  if (method == "ql") return eigh::FindKernel(kQl, f64, n, vector_bytes);
  if (method == "batched_ql") return eigh::FindKernel(kBatchedQl, f64, n, vector_bytes);
  if ((method == "jacobi" && n <= kMaxJacobiSize) || (method == "closed_form" && n == 2)) {
    return eigh::FindKernel(kJacobi, f64, n, vector_bytes);
  }
  if (method == "lapack" && n <= eigh::kMaxLapackSize && !eigh::LapackVersion().empty()) {
    return eigh::LapackKernel(f64, n);
  }
  return std::nullopt;
}

}  // namespace

std::string LapackDescription() {
  const std::string& version = eigh::LapackVersion();
  return version.empty() ? "" : absl::StrCat("LAPACK ", version);
}

absl::StatusOr<EighSolver> EighSolver::Create(const proto::EighProblem& problem,
                                              absl::string_view method, int vector_bytes) {
  const bool f64 = problem.type() == proto::F64;
  const int64_t n = problem.n();
  if ((!f64 && problem.type() != proto::F32) || n < 0 || problem.batch() < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("eigh needs f32 or f64 matrices of a valid size, but got ", problem.batch(),
                     " of ", n, " rows"));
  }
  EighSolver solver;
  solver.vector_bytes_ = std::min(vector_bytes, HostCpu().vector_bytes);
  const std::optional<EighKernel> kernel = KernelFor(method, f64, n, solver.vector_bytes_);
  if (!kernel) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the eigh method \"%s\" is not available here for matrices of %dx%d; "
                        "compile the model again",
                        method, n, n));
  }
  solver.problem_ = problem;
  solver.function_ = kernel->solve;
  solver.matrices_per_task_ = kernel->lanes;
  solver.tasks_ = n == 0 ? 0 : (problem.batch() + kernel->lanes - 1) / kernel->lanes;
  solver.scratch_bytes_ = __builtin_align_up(kernel->scratch_bytes, 64);
  return solver;
}

int64_t EighSolver::Pieces(int threads) const {
  // Matrices differ in their number of iterations, and small pieces let the threads end together.
  constexpr int64_t kPiecesPerThread = 16;
  return std::min(tasks_, threads * kPiecesPerThread);
}

void EighSolver::Run(const Buffers& buffers, int64_t begin, int64_t end, void* scratch) const {
  const int64_t first = begin * matrices_per_task_;
  const int64_t n = problem_.n();
  const int64_t values_offset = first * n * (problem_.type() == proto::F64 ? 8 : 4);
  function_({.matrices = static_cast<const char*>(buffers.matrices) + values_offset * n,
             .vectors = static_cast<char*>(buffers.vectors) + values_offset * n,
             .values = static_cast<char*>(buffers.values) + values_offset,
             .count = std::min(end * matrices_per_task_, problem_.batch()) - first,
             .n = n,
             .lower = problem_.lower(),
             .scratch = scratch});
}

}  // namespace gemmsmith
