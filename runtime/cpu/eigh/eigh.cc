#include "runtime/cpu/eigh/eigh.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/cpu/eigh/kernels.h"
#include "runtime/cpu/eigh/lapack.h"
#include "runtime/cpu/eigh/slice.h"

namespace gemmsmith {
namespace {

constexpr int64_t kMaxJacobiSize = 16;

// A group of 128x128 matrices in 32-byte vectors fills 512 KiB, which is a small L2 cache.
constexpr int64_t kMaxBatchedQlSize = 128;

// Up to 25 rows, syevd is itself QL iteration.
constexpr int64_t kMinLapackSize = 26;

EighKernel KernelFor(const proto::EighProblem& problem, absl::string_view method,
                     int vector_bytes) {
  const bool f64 = problem.type() == proto::F64;
  if (method == "lapack") return eigh::LapackKernel(f64, problem.n());
  eigh::Method own = eigh::Method::kJacobi;
  if (method == "batched_ql") own = eigh::Method::kBatchedQl;
  if (method == "ql") own = eigh::Method::kQl;
  return eigh::FindKernel(own, f64, problem.n(), vector_bytes);
}

}  // namespace

std::vector<std::string> EighMethods(const proto::EighProblem& problem) {
  if (problem.type() != proto::F32 && problem.type() != proto::F64) return {};
  const int64_t n = problem.n();
  if (n == 2) return {"closed_form"};
  std::vector<std::string> methods = {"ql"};
  if (n >= kMinLapackSize && n <= eigh::kMaxLapackSize && !eigh::LapackVersion().empty()) {
    methods.emplace_back("lapack");
  }
  if (n <= kMaxBatchedQlSize && problem.batch() > 1) methods.emplace_back("batched_ql");
  if (n <= kMaxJacobiSize) methods.emplace_back("jacobi");
  return methods;
}

std::string LapackDescription() {
  const std::string& version = eigh::LapackVersion();
  return version.empty() ? "" : absl::StrCat("LAPACK ", version);
}

absl::StatusOr<EighSolver> EighSolver::Create(const proto::EighProblem& problem,
                                              absl::string_view method, int vector_bytes) {
  const std::vector<std::string> methods = EighMethods(problem);
  const int64_t n = problem.n();
  if (methods.empty() || n < 0 || problem.batch() < 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "eigh needs f32 or f64 matrices of a valid size, but got ", problem.ShortDebugString()));
  }
  if (std::ranges::find(methods, std::string(method)) == methods.end()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the eigh method \"%s\" is not available for %d matrices of %dx%d; use %s",
                        method, problem.batch(), n, n, absl::StrJoin(methods, " or ")));
  }
  EighSolver solver;
  solver.vector_bytes_ = std::min(vector_bytes, HostCpu().vector_bytes);
  const EighKernel kernel = KernelFor(problem, method, solver.vector_bytes_);
  solver.problem_ = problem;
  solver.function_ = kernel.solve;
  solver.matrices_per_task_ = kernel.lanes;
  solver.tasks_ = n == 0 ? 0 : (problem.batch() + kernel.lanes - 1) / kernel.lanes;
  solver.scratch_bytes_ = __builtin_align_up(kernel.scratch_bytes, 64);
  return solver;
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
