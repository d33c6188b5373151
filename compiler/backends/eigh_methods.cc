#include "compiler/backends/eigh_methods.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/cpu/eigh/eigh.h"

namespace gemmsmith {
namespace {

// Jacobi does about three times the arithmetic of QL, but less bookkeeping.
constexpr int64_t kJacobiWinsUpTo = 4;

// A group of 128x128 matrices in 32-byte vectors fills 512 KiB, which is a small L2 cache.
constexpr int64_t kMaxBatchedQlSize = 128;

// With fewer matrices than this, most lanes would be idle.
constexpr int64_t kMinBatchForLanes = 4;

// Its matrix products pay only well above the 25 rows up to which it is itself QL iteration.
constexpr int64_t kMinLapackSize = 26;
constexpr int64_t kLapackWinsFrom = 128;

}  // namespace

std::vector<std::string> RankEighMethods(const proto::EighProblem& problem) {
  const int64_t n = problem.n();
  if (n == 2) return {"closed_form"};
  std::vector<std::string> ranked = {"ql"};
  const auto offer = [&](const char* method, bool leads) {
    if (!EighSolver::Create(problem, method).ok()) return;
    ranked.insert(leads ? ranked.begin() : ranked.end(), method);
  };
  if (n >= kMinLapackSize) offer("lapack", n >= kLapackWinsFrom);
  if (n <= kMaxBatchedQlSize && problem.batch() > 1) {
    offer("batched_ql", problem.batch() >= kMinBatchForLanes);
  }
  offer("jacobi", n <= kJacobiWinsUpTo);
  return ranked;
}

absl::Status CheckEighMethod(const proto::EighProblem& problem, const std::string& method) {
  const std::vector<std::string> methods = RankEighMethods(problem);
  if (std::ranges::count(methods, method) != 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the eigh method \"%s\" is not available for %d matrices of %dx%d; use %s", method,
      problem.batch(), problem.n(), problem.n(), absl::StrJoin(methods, " or ")));
}

}  // namespace gemmsmith
