#include "passes/autotune/known_choices.h"

#include <algorithm>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "base/status_macros.h"
#include "passes/autotune/buckets.h"
#include "passes/autotune/messages.h"

namespace gemmsmith {
namespace {

using Log = proto::AutotuningLog;
using Result = proto::AutotuneResult;

CacheFolders FoldersOf(const AutotuneOptions& options) {
  const auto named = [](const std::string& given, const char* variable) -> std::string {
    const char* inherited = std::getenv(variable);
    return given.empty() && inherited ? inherited : given;
  };
  if (options.deterministic) return {};
  return {named(options.cache_dir, "GEMMSMITH_CACHE_DIR"),
          named(options.base_cache_dir, "GEMMSMITH_BASE_CACHE_DIR")};
}

// The name of the field that holds the algorithm, such as "onednn" or "cublas_lt".
std::string BackendOf(const proto::Algorithm& algorithm) {
  if (algorithm.has_named()) return algorithm.named().family();
  const google::protobuf::FieldDescriptor* field =
      algorithm.has_cuda()
          ? proto::CudaAlgorithm::descriptor()->FindFieldByNumber(algorithm.cuda().kind_case())
          : proto::CpuAlgorithm::descriptor()->FindFieldByNumber(algorithm.cpu().kind_case());
  return field == nullptr ? "" : field->name();
}

}  // namespace

KnownChoices::KnownChoices(const Backend& backend, const AutotuneOptions& options,
                           const ScalarReference& scalar_reference, AutotuneOutcome& outcome,
                           Warnings& warnings)
    : backend_(backend),
      device_(backend.device()),
      options_(options),
      scalar_reference_(scalar_reference),
      outcome_(outcome),
      warnings_(warnings),
      level_(LevelOf(options)),
      cache_(FoldersOf(options)) {
  if (options.by_buckets && !options.exhaustive && !options.deterministic)
    buckets_.emplace(FoldersOf(options));
}

absl::Status KnownChoices::Take(Job& job) {
  GS_RETURN_IF_ERROR(TakeRecorded(job));
  if (!job.decided() && !options_.load_results_file.empty()) TakeLoaded(job);
  if (!job.decided() && job.keeps_record && !AsksForTuning(options_)) AdoptRecord(job);
  if (!job.decided()) TakeCached(job, /*report=*/true);
  return job.decided() ? absl::OkStatus() : TakeFromBucket(job);
}

absl::Status KnownChoices::TakeFresh(Job& job) {
  TakeCached(job, /*report=*/false);
  return job.decided() ? absl::OkStatus() : TakeFromBucket(job);
}

absl::Status KnownChoices::LoadResults() {
  if (options_.load_results_file.empty()) return absl::OkStatus();
  absl::StatusOr<ResultSet> loaded = ResultSet::Read(options_.load_results_file);
  if (loaded.ok()) {
    results_ = loaded_ = *std::move(loaded);
  } else if (absl::IsDataLoss(loaded.status())) {
    if (options_.warn)
      options_.warn(absl::StrCat("ignoring the autotuning results: ", loaded.status().message()));
  } else {
    return loaded.status();
  }
  return absl::OkStatus();
}

absl::Status KnownChoices::TakeRecorded(Job& job) {
  const absl::StatusOr<proto::GemmBackendConfig>& recorded = job.site->recorded;
  if (absl::IsNotFound(recorded.status())) return absl::OkStatus();
  const absl::Status valid = recorded.ok()
                                 ? backend_.Plan(job.log.problem(), recorded->algorithm()).status()
                                 : recorded.status();
  if (!valid.ok()) return MissRecord(job, valid.message());
  if (recorded->selected_algorithm() != AlgorithmNumber(recorded->algorithm())) {
    return TakeEdited(job, recorded->algorithm());
  }
  job.keeps_record = true;
  const int level = recorded->autotune_level();
  const bool outdone = AsksForTuning(options_)
                           ? level < Query(job).level || (options_.exhaustive && device_)
                           : level == 0 && !options_.load_results_file.empty();
  if (!outdone) AdoptRecord(job);
  return absl::OkStatus();
}

// Someone chose this algorithm, so it is not tuned away, but it is checked at every level.
absl::Status KnownChoices::TakeEdited(Job& job, const proto::Algorithm& algorithm) {
  if (device_ == nullptr) {
    return MissRecord(job, "the algorithm was edited, and only its device can check it");
  }
  GS_ASSIGN_OR_RETURN(const Result result,
                      CheckAlgorithm(backend_, job.log.problem(), algorithm, scalar_reference_));
  if (result.has_failure()) {
    return Reject(job, result, "miss in the recorded choices: the algorithm was edited, and ");
  }
  Adopt(job, result, Log::RECORDED, kHighestAutotuneLevel);
  results_.Replace(MakeEntry(job.log, result));
  return absl::OkStatus();
}

// For an algorithm that failed its check outside a race.
absl::Status KnownChoices::Reject(Job& job, const Result& result, absl::string_view prefix) {
  const std::string failure = job.DescribeFailure(result);
  if (options_.crash_on_verification_failure && FailedVerification(result)) {
    *job.log.add_results() = result;
    return absl::InternalError(failure);
  }
  warnings_.Add(job.log, absl::StrCat(prefix, failure));
  return absl::OkStatus();
}

absl::Status KnownChoices::MissRecord(Job& job, absl::string_view why) {
  warnings_.Add(job.log, absl::StrCat("miss in the recorded choices: ", why));
  return absl::OkStatus();
}

void KnownChoices::AdoptRecord(Job& job) {
  const proto::GemmBackendConfig& recorded = *job.site->recorded;
  const Result result = DescribeCandidate(backend_, job.log.problem(), recorded.algorithm());
  Adopt(job, result, Log::RECORDED, recorded.autotune_level());
  *job.choice.mutable_libraries() = recorded.libraries();
  job.choice.set_covers(recorded.covers());
  job.log.set_covers(recorded.covers());
  if (!loaded_.Find(Query(job)).ok()) results_.Replace(MakeEntry(job.log, result));
}

// Without a device nothing could be checked further, so any tuned entry will do.
ResultQuery KnownChoices::Query(const Job& job) const {
  return {backend_, job.log.problem(), device_ ? level_ : std::min(level_, 1),
          device_ ? std::optional(job.log.cold_weights()) : std::nullopt};
}

void KnownChoices::TakeLoaded(Job& job) {
  const absl::StatusOr<ResultEntry> entry = loaded_.Find(Query(job));
  if (entry.ok()) return AdoptEntry(job, *entry, Log::LOADED);
  if (buckets_ && loaded_.FindInBucket(Query(job)).ok()) return;
  warnings_.Add(job.log, absl::StrCat("miss in ", options_.load_results_file, ": ",
                                      entry.status().message()));
}

void KnownChoices::TakeCached(Job& job, bool report) {
  if (options_.exhaustive && level_ > 0 && device_) return;
  const absl::StatusOr<ResultEntry> entry = cache_.Find(Query(job));
  if (entry.ok()) {
    AdoptEntry(job, *entry, Log::CACHED);
    results_.Replace(*entry);
  } else if (report && !absl::IsNotFound(entry.status())) {
    warnings_.Add(job.log, absl::StrCat("miss in the cache: ", entry.status().message()));
  }
}

// Leaves the job undecided if its bucket has no winner, or if that fails at this size.
absl::Status KnownChoices::TakeFromBucket(Job& job) {
  if (!buckets_ || job.tried_bucket) return absl::OkStatus();
  const ResultQuery query = Query(job);
  if (const absl::StatusOr<ResultEntry> checked = buckets_->FindChecked(query); checked.ok()) {
    AdoptEntry(job, *checked, Log::CACHED);
    results_.Replace(*checked);
    return absl::OkStatus();
  }
  absl::StatusOr<ResultEntry> winner = loaded_.FindInBucket(query);
  if (!winner.ok()) winner = buckets_->FindWinner(query);
  if (!winner.ok()) return absl::OkStatus();
  job.tried_bucket = true;
  const absl::StatusOr<proto::Algorithm> algorithm = AdaptWinner(backend_, *winner, query.problem);
  if (!algorithm.ok()) return absl::OkStatus();

  // The winner ran at another size, so this one is checked before it is used.
  const bool checks = device_ && level_ == kHighestAutotuneLevel;
  Result result = DescribeCandidate(backend_, query.problem, *algorithm);
  if (checks) {
    GS_ASSIGN_OR_RETURN(result,
                        CheckAlgorithm(backend_, query.problem, *algorithm, scalar_reference_));
  }
  if (result.has_failure()) return Reject(job, result, "miss in its bucket: ");
  Adopt(job, result, Log::BUCKET,
        checks ? level_ : std::min(winner->autotune_level(), kHighestAutotuneLevel - 1));
  const ResultEntry entry = MakeEntry(job.log, result);
  results_.Replace(entry);
  if (checks) ReportStored(job.log, buckets_->StoreChecked(entry));
  return absl::OkStatus();
}

absl::Status KnownChoices::Keep(Log& log, const RaceResult& race) {
  const ResultEntry entry = MakeEntry(log, race.results[*race.winner]);
  results_.Replace(entry);
  if (race.out_of_time || race.out_of_memory) {
    warnings_.Add(log, absl::StrCat("the choice is the best of some candidates only, since ",
                                    race.out_of_time ? "--autotune-budget" : "memory", " ran out"));
  } else {
    absl::Status status = cache_.Store(entry);
    if (buckets_) status.Update(buckets_->StoreWinner(entry));
    ReportStored(log, status);
  }
  // What goes to a pipe or a descriptor cannot be replaced later.
  const std::string& dump = options_.dump_results_file;
  return IsReplacedOnWrite(dump) ? results_.Write(dump) : absl::OkStatus();
}

void KnownChoices::ReportStored(Log& log, const absl::Status& status) {
  if (!status.ok()) warnings_.Add(log, absl::StrCat("not cached: ", status.message()));
}

void KnownChoices::AdoptEntry(Job& job, const ResultEntry& entry, Log::Source source) {
  Adopt(job, DescribeCandidate(backend_, job.log.problem(), entry.result().algorithm_config()),
        source, entry.autotune_level());
  *job.choice.mutable_libraries() = entry.target().libraries();
  job.run_seconds = ToSeconds(entry.result().run_time());
  ++outcome_.cache_hits;
}

void KnownChoices::Adopt(Job& job, const Result& result, Log::Source source, int level) const {
  job.run_seconds = ToSeconds(result.run_time());
  job.log.set_source(source);
  job.log.set_autotune_level(level);
  job.log.set_selected_backend(BackendOf(result.algorithm_config()));
  if (source != Log::TUNED) {
    *job.log.add_results() = result;
    job.log.mutable_results()->rbegin()->set_verdict(Result::SELECTED);
  }
  if (buckets_ && level > 0) job.log.set_covers(BucketOf(job.log.problem()).sizes);
  job.choice.set_covers(job.log.covers());
  job.choice.set_selected_algorithm(result.gemm().algorithm());
  job.choice.set_autotune_workspace_size(result.scratch_bytes());
  job.choice.set_autotune_level(level);
  *job.choice.mutable_algorithm() = result.algorithm_config();
  *job.choice.mutable_libraries() = backend_.description().libraries();
}

}  // namespace gemmsmith
