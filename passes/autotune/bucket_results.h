// What symbolic models have learnt about their buckets, in this process and in the cache.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_BUCKET_RESULTS_H_
#define GEMMSMITH_PASSES_AUTOTUNE_BUCKET_RESULTS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "passes/autotune/results.h"

namespace gemmsmith {

// It keeps to folders of its own in the cache, so that a static model never takes an untimed choice
// for a winner.
class BucketResults {
 public:
  explicit BucketResults(const CacheFolders& cache)
      : winners_(cache.Within("buckets")), checked_(cache.Within("sizes")) {}

  // The winner of a race for any problem in the query's bucket.
  absl::StatusOr<ResultEntry> FindWinner(const ResultQuery& query) const;
  absl::Status StoreWinner(const ResultEntry& entry) const;

  // A choice that was made from a winner and checked for this very problem.
  absl::StatusOr<ResultEntry> FindChecked(const ResultQuery& query) { return checked_.Find(query); }
  absl::Status StoreChecked(const ResultEntry& entry) const { return checked_.Store(entry); }

 private:
  CacheFolders winners_;
  ResultCache checked_;
};

// The candidates, led by the default, that read a large weight in the form that every size of a
// symbolic model can share. A device's own default may pack it otherwise for some numbers of rows.
absl::StatusOr<std::vector<proto::Algorithm>> CandidatesForAnySize(const Backend& backend,
                                                                   const proto::Problem& problem);
proto::Algorithm DefaultForAnySize(const Backend& backend, const proto::Problem& problem);

// The candidate for `problem` that corresponds to the winner of its bucket.
absl::StatusOr<proto::Algorithm> AdaptWinner(const Backend& backend, const ResultEntry& winner,
                                             const proto::Problem& problem);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_BUCKET_RESULTS_H_
