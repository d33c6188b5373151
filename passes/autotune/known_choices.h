// The choices that need no race: an op's own record, loaded results, the cache, and the winner of a
// bucket. It also keeps new choices in the last three.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_KNOWN_CHOICES_H_
#define GEMMSMITH_PASSES_AUTOTUNE_KNOWN_CHOICES_H_

#include <memory>
#include <optional>

#include "passes/autotune/bucket_results.h"
#include "passes/autotune/job.h"
#include "passes/autotune/race.h"
#include "passes/autotune/results.h"

namespace gemmsmith {

class KnownChoices {
 public:
  // All of these must outlive it.
  KnownChoices(const Backend& backend, const AutotuneOptions& options,
               const ScalarReference& scalar_reference, AutotuneOutcome& outcome,
               Warnings& warnings);

  absl::Status LoadResults();

  // These leave the job undecided if no choice is known. The second looks again where others may
  // have added one since.
  absl::Status Take(Job& job);
  absl::Status TakeFresh(Job& job);

  void Adopt(Job& job, const proto::AutotuneResult& result, proto::AutotuningLog::Source source,
             int level) const;
  void AdoptRecord(Job& job);

  // Writes at once, so that an interrupted run keeps what it has finished.
  absl::Status Keep(proto::AutotuningLog& log, const RaceResult& race);

  bool by_buckets() const { return buckets_.has_value(); }
  const ResultCache& cache() const { return cache_; }
  ResultSet& results() { return results_; }  // To be dumped: those loaded, and this model's.

 private:
  absl::Status TakeRecorded(Job& job);
  absl::Status TakeEdited(Job& job, const proto::Algorithm& algorithm);
  void TakeLoaded(Job& job);
  void TakeCached(Job& job, bool report);
  absl::Status TakeFromBucket(Job& job);

  absl::Status Reject(Job& job, const proto::AutotuneResult& result, absl::string_view prefix);
  absl::Status MissRecord(Job& job, absl::string_view why);
  ResultQuery Query(const Job& job) const;
  void AdoptEntry(Job& job, const ResultEntry& entry, proto::AutotuningLog::Source source);
  void ReportStored(proto::AutotuningLog& log, const absl::Status& status);

  const Backend& backend_;
  std::shared_ptr<Device> device_;
  const AutotuneOptions& options_;
  const ScalarReference& scalar_reference_;
  AutotuneOutcome& outcome_;
  Warnings& warnings_;
  int level_;
  ResultCache cache_;
  std::optional<BucketResults> buckets_;
  ResultSet loaded_;
  ResultSet results_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_KNOWN_CHOICES_H_
