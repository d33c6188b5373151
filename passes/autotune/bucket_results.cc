#include "passes/autotune/bucket_results.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/file.h"
#include "base/status_macros.h"
#include "ir/problem_info.h"
#include "passes/autotune/buckets.h"
#include "passes/autotune/messages.h"

namespace gemmsmith {
namespace {

// With this many rows, no tile is favoured for dividing them evenly.
constexpr int64_t kTypicalRows = 1024;

// A smaller weight is not worth a worse tile, even if each form is held.
constexpr int64_t kSharedWeightBytes = 256 << 10;

// Empty if the algorithm packs nothing. An error if it cannot solve the problem.
absl::StatusOr<std::string> LayoutOf(const Backend& backend, const proto::Problem& problem,
                                     const proto::Algorithm& algorithm) {
  GS_ASSIGN_OR_RETURN(const proto::RoutinePlan plan, backend.Plan(problem, algorithm));
  return plan.packed().empty() ? std::string() : plan.packed(0).layout();
}

bool HasSharedWeight(const proto::Problem& problem) {
  return problem.gemm().b().constant() && ConstantBytesOf(problem) >= kSharedWeightBytes;
}

// Each size is a compile of its own, so without this it would take a cache to share a race. It
// grows only with the number of buckets.
struct ProcessWinners {
  static ProcessWinners& Get() {
    static ProcessWinners& winners = *new ProcessWinners;
    return winners;
  }

  std::shared_ptr<const ResultSet> Snapshot() {
    const std::scoped_lock lock(mutex);
    return set;
  }

  void Replace(const ResultEntry& entry) {
    const std::scoped_lock lock(mutex);
    auto next = std::make_shared<ResultSet>(*set);
    next->Replace(entry);
    set = std::move(next);
  }

  std::mutex mutex;
  // It is replaced, never changed, so that a lookup can plan algorithms without holding the lock.
  std::shared_ptr<const ResultSet> set = std::make_shared<ResultSet>();
};

std::string PathIn(const std::string& folder, const proto::Problem& problem,
                   const proto::TargetDescription& target, bool cold_weights) {
  return absl::StrFormat("%s/%016x-%016x-%s.textproto", folder, StableHash(BucketOf(problem).key),
                         StableHash(HardwareOf(target)), cold_weights ? "cold" : "warm");
}

}  // namespace

absl::StatusOr<ResultEntry> BucketResults::FindWinner(const ResultQuery& query) const {
  absl::StatusOr<ResultEntry> found = ProcessWinners::Get().Snapshot()->FindInBucket(query);
  for (const std::string& folder : {winners_.writable, winners_.base}) {
    if (found.ok() || folder.empty()) continue;
    const absl::StatusOr<ResultSet> stored = ResultSet::Read(PathIn(
        folder, query.problem, query.backend.description(), query.cold_weights.value_or(true)));
    if (stored.ok()) found = stored->FindInBucket(query);
  }
  return found;
}

absl::Status BucketResults::StoreWinner(const ResultEntry& entry) const {
  ProcessWinners::Get().Replace(entry);
  if (winners_.writable.empty()) return absl::OkStatus();
  GS_RETURN_IF_ERROR(CreateFolder(winners_.writable));
  ResultSet one;
  one.Replace(entry);
  return one.Write(
      PathIn(winners_.writable, entry.problem(), entry.target(), entry.cold_weights()));
}

absl::StatusOr<std::vector<proto::Algorithm>> CandidatesForAnySize(const Backend& backend,
                                                                   const proto::Problem& problem) {
  GS_ASSIGN_OR_RETURN(std::vector<proto::Algorithm> own,
                      backend.Candidates(problem, /*exhaustive=*/false));
  if (!HasSharedWeight(problem)) return own;
  proto::Problem typical = problem;
  typical.mutable_gemm()->set_m(kTypicalRows);
  typical.mutable_gemm()->clear_row_limits();
  const proto::Algorithm usual = backend.DefaultAlgorithm(typical);
  const std::string layout = LayoutOf(backend, typical, usual).value_or("");
  if (layout.empty()) return own;
  const auto differs = [&](const proto::Algorithm& algorithm) {
    return LayoutOf(backend, problem, algorithm).value_or("") != layout;
  };
  std::vector<proto::Algorithm> sharing = own;
  std::erase_if(sharing, differs);
  if (!sharing.empty()) return sharing;
  GS_ASSIGN_OR_RETURN(sharing, backend.Candidates(problem, /*exhaustive=*/true));
  sharing.push_back(usual);
  const auto first = std::ranges::find_if_not(sharing, differs);
  return first == sharing.end() ? own : std::vector{*first};
}

proto::Algorithm DefaultForAnySize(const Backend& backend, const proto::Problem& problem) {
  if (HasSharedWeight(problem)) {
    const auto candidates = CandidatesForAnySize(backend, problem);
    if (candidates.ok() && !candidates->empty()) return candidates->front();
  }
  return backend.DefaultAlgorithm(problem);
}

absl::StatusOr<proto::Algorithm> AdaptWinner(const Backend& backend, const ResultEntry& winner,
                                             const proto::Problem& problem) {
  const proto::Algorithm& won = winner.result().algorithm_config();
  // Where the cost model was right, it is trusted at the other sizes too.
  if (AlgorithmNumber(won) == AlgorithmNumber(DefaultForAnySize(backend, winner.problem()))) {
    return DefaultForAnySize(backend, problem);
  }
  GS_ASSIGN_OR_RETURN(const std::vector<proto::Algorithm> candidates,
                      CandidatesForAnySize(backend, problem));
  if (candidates.empty()) return absl::NotFoundError("there is no candidate");
  return NearestAlgorithm(won, candidates);
}

}  // namespace gemmsmith
