#include "passes/autotune/autotuner.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "base/status_macros.h"
#include "ir/problem_info.h"
#include "passes/autotune/bucket_results.h"
#include "passes/autotune/buckets.h"
#include "passes/autotune/encoding.h"
#include "passes/autotune/race.h"
#include "passes/autotune/results.h"
#include "passes/autotune/stopwatch.h"

namespace gemmsmith {
namespace {

using Log = proto::AutotuningLog;
using Result = proto::AutotuneResult;

constexpr int kLocationsInLog = 8;

// The ops that share a problem and a record, and so a choice.
struct Job {
  bool decided() const { return choice.has_algorithm(); }

  const TuningSite* site = nullptr;  // The first.
  double cost = 0;                   // To one call of the model.
  double run_seconds = 0;            // Of its choice, if that has been timed.
  Log log;
  proto::GemmBackendConfig choice;
  bool keeps_record = false;  // Whether the op's record stands, if nothing better is found.
  bool tried_bucket = false;
};

absl::Status CheckOptions(const AutotuneOptions& options) {
  if (const int level = options.level.value_or(0); level < 0 || level > kHighestAutotuneLevel + 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("the autotune level is ", level, ", and must be from 0 to 4"));
  }
  if (options.shard_index < 0 || options.shard_index >= options.shard_count) {
    return absl::InvalidArgumentError(absl::StrCat("the autotune shard is ", options.shard_index,
                                                   "/", options.shard_count,
                                                   ", and must be I/N with I from 0 to N - 1"));
  }
  if (!(options.budget_seconds >= 0) || options.memory_budget_bytes < 0) {
    return absl::InvalidArgumentError("an autotune budget must not be negative");
  }
  return absl::OkStatus();
}

int LevelOf(const AutotuneOptions& options) {
  if (options.deterministic) return 0;
  return std::min(options.level.value_or(kHighestAutotuneLevel), kHighestAutotuneLevel);
}

// Whether tuning was asked for, as opposed to being left at its defaults.
bool AsksForTuning(const AutotuneOptions& options) {
  return LevelOf(options) > 0 && (options.level || options.exhaustive || options.shard_count > 1 ||
                                  std::isfinite(options.budget_seconds));
}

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

void DescribeTargetInLog(const proto::TargetDescription& target, Log& log) {
  *log.mutable_target() = target;
  log.set_blas_version(absl::StrJoin(target.libraries(), ", "));
  absl::string_view architecture = target.architecture();
  if (int sm = 0;
      absl::ConsumePrefix(&architecture, "sm_") && absl::SimpleAtoi(architecture, &sm)) {
    log.mutable_compute_capability()->set_major(sm / 10);
    log.mutable_compute_capability()->set_minor(sm % 10);
  }
}

std::string DescribeFailure(const Log& log, const Result& result) {
  return absl::StrFormat("for %s at %s, candidate %d (%s) failed with %s: %s", log.fusion_name(),
                         log.locations(0), result.gemm().algorithm(), result.summary(),
                         Result::FailureKind_Name(result.failure().kind()), result.failure().msg());
}

// Gathers the problems that a warning applies to, so that it is said once.
class Warnings {
 public:
  // Also notes the warning in the problem's log.
  void Add(Log& log, const std::string& text) {
    absl::StrAppend(log.mutable_note(), log.note().empty() ? "" : "; ", text);
    auto it = std::ranges::find(groups_, text, &Group::text);
    if (it == groups_.end()) it = groups_.insert(it, {text, log.fusion_name()});
    ++it->count;
  }

  void Flush(const std::function<void(const std::string&)>& warn) {
    for (const auto& [text, first, count] : std::exchange(groups_, {})) {
      const std::string others =
          absl::StrCat(" and ", count - 1, count == 2 ? " other" : " others");
      if (warn) warn(absl::StrCat(first, count == 1 ? "" : others, ": ", text));
    }
  }

 private:
  struct Group {
    std::string text;
    std::string first;
    int count = 0;
  };

  std::vector<Group> groups_;
};

class Autotuner {
 public:
  Autotuner(const Backend& backend, const AutotuneOptions& options,
            const ScalarReference& scalar_reference, AutotuneOutcome& outcome)
      : backend_(backend),
        device_(backend.device()),
        options_(options),
        scalar_reference_(scalar_reference),
        outcome_(outcome),
        level_(LevelOf(options)),
        cache_(FoldersOf(options)) {
    if (options.by_buckets && !options.exhaustive && !options.deterministic)
      buckets_.emplace(FoldersOf(options));
  }

  absl::StatusOr<std::vector<proto::GemmBackendConfig>> Run(std::span<const TuningSite> sites) {
    const std::vector<size_t> job_of_site = Gather(sites);
    absl::Status status = Decide();
    warnings_.Flush(options_.warn);
    outcome_.logs.set_version(kLogVersion);
    outcome_.run_seconds.clear();
    for (const size_t job : job_of_site) outcome_.run_seconds.push_back(jobs_[job].run_seconds);
    outcome_.logs.clear_logs();
    for (Job& job : jobs_) *outcome_.logs.add_logs() = std::move(job.log);
    if (!options_.log_file.empty()) status.Update(WriteMessage(options_.log_file, outcome_.logs));
    outcome_.seconds += stopwatch_.Seconds();
    outcome_.results = results_.ToProto();
    GS_RETURN_IF_ERROR(status);

    std::vector<proto::GemmBackendConfig> choices;
    for (const size_t job : job_of_site) choices.push_back(jobs_[job].choice);
    return choices;
  }

 private:
  std::vector<size_t> Gather(std::span<const TuningSite> sites) {
    std::map<std::pair<std::string, std::string>, size_t> positions;
    std::vector<size_t> job_of_site;
    double weight_bytes = 0;
    for (const TuningSite& site : sites) {
      const std::string record = site.recorded.ok() ? site.recorded->SerializeAsString()
                                                    : std::string(site.recorded.status().message());
      const auto [it, is_new] =
          positions.try_emplace({site.problem.SerializeAsString(), record}, jobs_.size());
      if (is_new) jobs_.push_back({.site = &site});
      Job& job = jobs_[it->second];
      job.cost += NominalSecondsOf(site.problem) * site.runs_per_call;
      job.log.set_fusion_count(job.log.fusion_count() + 1);
      if (job.log.locations_size() < kLocationsInLog) job.log.add_locations(site.location);
      weight_bytes += static_cast<double>(ConstantBytesOf(site.problem));
      job_of_site.push_back(it->second);
    }
    const bool outgrown = device_ && weight_bytes > static_cast<double>(device_->cache_bytes());
    for (Job& job : jobs_) {
      const proto::Problem& problem = job.site->problem;
      *job.log.mutable_problem() = problem;
      job.log.set_fusion_name(NameOf(problem));
      job.log.set_cold_weights(outgrown && ConstantBytesOf(problem) > 0);
      DescribeTargetInLog(backend_.description(), job.log);
    }
    return job_of_site;
  }

  absl::Status Decide() {
    GS_RETURN_IF_ERROR(ResultSet::CheckReplaceable(options_.dump_results_file));
    GS_RETURN_IF_ERROR(LoadResults());
    for (const ResultEntry& earlier : outcome_.results.results()) results_.Replace(earlier);
    for (Job& job : jobs_) {
      GS_RETURN_IF_ERROR(TakeRecorded(job));
      if (!job.decided() && !options_.load_results_file.empty()) TakeLoaded(job);
      if (!job.decided() && job.keeps_record && !AsksForTuning(options_)) AdoptRecord(job);
      if (!job.decided()) TakeCached(job, /*report=*/true);
      if (!job.decided()) GS_RETURN_IF_ERROR(TakeFromBucket(job));
    }
    warnings_.Flush(options_.warn);
    if (options_.require_complete_results) GS_RETURN_IF_ERROR(CheckComplete());

    GS_RETURN_IF_ERROR(TuneAll(Schedule()));
    for (Job& job : jobs_) {
      if (!job.decided() && job.keeps_record) AdoptRecord(job);
      if (job.decided()) continue;
      const Result result =
          DescribeCandidate(backend_, job.log.problem(), DefaultFor(job.log.problem()));
      Adopt(job, result, Log::HEURISTIC, 0);
      // A default that stands in for tuning is no result.
      if (level_ == 0) results_.Replace(MakeEntry(job.log, result));
    }
    if (options_.dump_results_file.empty()) return absl::OkStatus();
    return results_.Write(options_.dump_results_file);
  }

  absl::Status LoadResults() {
    if (options_.load_results_file.empty()) return absl::OkStatus();
    absl::StatusOr<ResultSet> loaded = ResultSet::Read(options_.load_results_file);
    if (loaded.ok()) {
      results_ = loaded_ = *std::move(loaded);
    } else if (absl::IsDataLoss(loaded.status())) {
      Warn(absl::StrCat("ignoring the autotuning results: ", loaded.status().message()));
    } else {
      return loaded.status();
    }
    return absl::OkStatus();
  }

  absl::Status TakeRecorded(Job& job) {
    const absl::StatusOr<proto::GemmBackendConfig>& recorded = job.site->recorded;
    if (absl::IsNotFound(recorded.status())) return absl::OkStatus();
    const absl::Status valid =
        recorded.ok() ? backend_.Plan(job.log.problem(), recorded->algorithm()).status()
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
  absl::Status TakeEdited(Job& job, const proto::Algorithm& algorithm) {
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
  absl::Status Reject(Job& job, const Result& result, absl::string_view prefix) {
    const std::string failure = DescribeFailure(job.log, result);
    if (options_.crash_on_verification_failure && FailedVerification(result)) {
      *job.log.add_results() = result;
      return absl::InternalError(failure);
    }
    warnings_.Add(job.log, absl::StrCat(prefix, failure));
    return absl::OkStatus();
  }

  absl::Status MissRecord(Job& job, absl::string_view why) {
    warnings_.Add(job.log, absl::StrCat("miss in the recorded choices: ", why));
    return absl::OkStatus();
  }

  void AdoptRecord(Job& job) {
    const proto::GemmBackendConfig& recorded = *job.site->recorded;
    const Result result = DescribeCandidate(backend_, job.log.problem(), recorded.algorithm());
    Adopt(job, result, Log::RECORDED, recorded.autotune_level());
    *job.choice.mutable_libraries() = recorded.libraries();
    job.choice.set_covers(recorded.covers());
    job.log.set_covers(recorded.covers());
    if (!loaded_.Find(Query(job)).ok()) results_.Replace(MakeEntry(job.log, result));
  }

  // Without a device nothing could be checked further, so any tuned entry will do.
  ResultQuery Query(const Job& job) const {
    return {backend_, job.log.problem(), device_ ? level_ : std::min(level_, 1),
            device_ ? std::optional(job.log.cold_weights()) : std::nullopt};
  }

  void TakeLoaded(Job& job) {
    const absl::StatusOr<ResultEntry> entry = loaded_.Find(Query(job));
    if (entry.ok()) return AdoptEntry(job, *entry, Log::LOADED);
    if (buckets_ && loaded_.FindInBucket(Query(job)).ok()) return;
    warnings_.Add(job.log, absl::StrCat("miss in ", options_.load_results_file, ": ",
                                        entry.status().message()));
  }

  void TakeCached(Job& job, bool report) {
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
  absl::Status TakeFromBucket(Job& job) {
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
    const absl::StatusOr<proto::Algorithm> algorithm =
        AdaptWinner(backend_, *winner, query.problem);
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

  absl::Status CheckComplete() const {
    const auto missing = std::ranges::count(jobs_, false, &Job::decided);
    if (missing == 0) return absl::OkStatus();
    const Log& first = std::ranges::find(jobs_, false, &Job::decided)->log;
    return absl::FailedPreconditionError(absl::StrFormat(
        "--require-complete-autotune-results: there is no usable result for %d of %d problems, "
        "first for %s at %s; tune this model on this target with --dump-autotune-results, and "
        "load that file",
        missing, jobs_.size(), first.fusion_name(), first.locations(0)));
  }

  // This shard's undecided jobs, the costliest first. Jobs are dealt out whether or not they are
  // decided, so shards agree on their shares although their caches differ.
  std::vector<Job*> Schedule() {
    std::vector<Job*> order;
    for (Job& job : jobs_) order.push_back(&job);
    std::ranges::stable_sort(order, std::greater(), &Job::cost);
    std::vector<Job*> schedule;
    for (int i = 0; i < std::ssize(order); ++i) {
      if (order[i]->decided() || level_ == 0 || device_ == nullptr) continue;
      if (const int shard = i % options_.shard_count; shard == options_.shard_index) {
        schedule.push_back(order[i]);
      } else {
        order[i]->log.set_note(absl::StrCat("left to shard ", shard, "/", options_.shard_count));
      }
    }
    return schedule;
  }

  absl::Status TuneAll(const std::vector<Job*>& schedule) {
    progress_.problems = static_cast<int>(schedule.size());
    absl::Status status;
    for (Job* job : schedule) {
      TakeCached(*job, /*report=*/false);  // Another process may have got there by now.
      if (!job->decided()) status = TakeFromBucket(*job);
      if (!job->decided() && status.ok()) status = Tune(*job);
      if (!status.ok()) break;
      ++progress_.problems_done;
    }
    progress_ = {.problems_done = progress_.problems, .problems = progress_.problems};
    if (options_.progress && !schedule.empty()) options_.progress(progress_);
    return status;
  }

  absl::StatusOr<RaceResult> RaceFor(Log& log, double seconds) {
    GS_ASSIGN_OR_RETURN(std::vector<proto::Algorithm> candidates,
                        buckets_ ? CandidatesForAnySize(backend_, log.problem())
                                 : backend_.Candidates(log.problem(), options_.exhaustive));
    const auto is_barred = [&](const proto::Algorithm& algorithm) {
      return cache_.HasFaulted(log.problem(), log.target(), algorithm);
    };
    if (std::erase_if(candidates, is_barred) > 0)
      warnings_.Add(log, "leaving out a candidate that has faulted on this device before");
    progress_.problem = log.fusion_name();
    const auto report = [&](int done, int count) {
      progress_.candidates_done = done;
      progress_.candidates = count;
      if (options_.progress) options_.progress(progress_);
    };
    return RunRace(
        backend_, log.problem(), candidates,
        {.level = level_,
         .effort = options_.exhaustive ? Effort::Exhaustive() : Effort::For(log.problem()),
         .cold_weights = log.cold_weights(),
         .budget_seconds = seconds,
         .memory_budget_bytes = options_.memory_budget_bytes,
         .scalar_reference = scalar_reference_,
         .progress = report,
         .is_barred = is_barred});
  }

  // Leaves the job undecided if it has to take its record or the default.
  absl::Status Tune(Job& job) {
    Log& log = job.log;
    const double start = stopwatch_.Seconds();
    if (start >= options_.budget_seconds) {
      warnings_.Add(log, absl::StrCat(FallbackOf(job),
                                      " untimed and unchecked, since --autotune-budget ran out"));
      return absl::OkStatus();
    }
    const absl::StatusOr<RaceResult> race = RaceFor(log, options_.budget_seconds - start);
    *log.mutable_tuning_time() = ToDuration(stopwatch_.Seconds() - start);
    if (absl::IsCancelled(race.status()) || absl::IsAborted(race.status())) return race.status();
    if (!race.ok()) return FallBack(job, absl::StrCat("tuning failed: ", race.status().message()));
    log.mutable_results()->Add(race->results.begin(), race->results.end());
    log.set_autotune_level(level_);
    if (race->faulted) return ReportFault(log, race->results[*race->faulted]);
    const int64_t timed = std::ranges::count_if(race->results, &Result::has_run_time);
    outcome_.candidates_timed += timed;
    outcome_.problems_tuned += timed > 0 ? 1 : 0;
    outcome_.gemms_tuned += timed > 0 && log.problem().has_gemm() ? 1 : 0;
    if (race->winner) Adopt(job, race->results[*race->winner], Log::TUNED, level_);
    GS_RETURN_IF_ERROR(ReportFailures(job));
    if (race->winner) return Keep(log, *race);
    return FallBack(
        job, absl::StrCat("no candidate could be timed",
                          race->results.empty() ? "" : ": " + race->results[0].failure().msg()));
  }

  absl::Status ReportFault(const Log& log, const Result& result) const {
    const absl::Status noted = cache_.StoreFault(log, result);
    return absl::AbortedError(absl::StrCat(
        DescribeFailure(log, result),
        noted.ok() ? "; run again, and it is left out"
                   : absl::StrCat("; a rerun would leave it out, but ", noted.message())));
  }

  proto::Algorithm DefaultFor(const proto::Problem& problem) const {
    return options_.by_buckets ? DefaultForAnySize(backend_, problem)
                               : backend_.DefaultAlgorithm(problem);
  }

  static const char* FallbackOf(const Job& job) {
    return job.keeps_record ? "the recorded algorithm is used" : "the default algorithm is used";
  }

  // Checks what stands in for the winner of a race that has none.
  absl::Status FallBack(Job& job, const std::string& why) {
    const proto::Problem& problem = job.log.problem();
    const proto::Algorithm algorithm =
        job.keeps_record ? job.site->recorded->algorithm() : DefaultFor(problem);
    GS_ASSIGN_OR_RETURN(const Result result,
                        CheckAlgorithm(backend_, problem, algorithm, scalar_reference_));
    if (!result.has_failure()) {
      warnings_.Add(job.log, absl::StrCat(FallbackOf(job), ", since ", why));
      return absl::OkStatus();
    }
    if (job.log.results().empty()) *job.log.add_results() = result;
    return absl::InternalError(absl::StrCat(
        DescribeFailure(job.log, result), "; it was the fallback, since ", why,
        FailedVerification(result) ? HowToReplay(job, result)
                                   : "; --autotune-level=0 compiles without running anything"));
  }

  absl::Status ReportFailures(Job& job) {
    const auto& results = job.log.results();
    const auto wrong = std::ranges::find_if(results, FailedVerification);
    if (wrong == results.end()) return absl::OkStatus();
    const std::string failure = DescribeFailure(job.log, *wrong);
    const std::string remedy = HowToReplay(job, *wrong);
    if (options_.crash_on_verification_failure) return absl::InternalError(failure + remedy);
    if (!job.decided() && wrong == results.begin()) {
      return absl::InternalError(failure + "; it is the default and no other passed" + remedy);
    }
    const auto others = std::ranges::count_if(results, FailedVerification) - 1;
    Warn(absl::StrCat(failure, "; it is not used",
                      others == 0 ? "" : absl::StrCat(", nor are ", others, " more"), remedy));
    return absl::OkStatus();
  }

  std::string HowToReplay(const Job& job, const Result& result) const {
    if (options_.log_file.empty()) return "; --autotune-log=FILE keeps it for autotune-tool";
    return absl::StrFormat("; see 'autotune-tool replay %s --problem=%d --candidate=%d'",
                           options_.log_file, &job - jobs_.data() + 1, result.gemm().algorithm());
  }

  // Writes at once, so that an interrupted run keeps what it has finished.
  absl::Status Keep(Log& log, const RaceResult& race) {
    const ResultEntry entry = MakeEntry(log, race.results[*race.winner]);
    results_.Replace(entry);
    if (race.out_of_time || race.out_of_memory) {
      warnings_.Add(log,
                    absl::StrCat("the choice is the best of some candidates only, since ",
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

  void ReportStored(Log& log, const absl::Status& status) {
    if (!status.ok()) warnings_.Add(log, absl::StrCat("not cached: ", status.message()));
  }

  void AdoptEntry(Job& job, const ResultEntry& entry, Log::Source source) {
    Adopt(job, DescribeCandidate(backend_, job.log.problem(), entry.result().algorithm_config()),
          source, entry.autotune_level());
    *job.choice.mutable_libraries() = entry.target().libraries();
    job.run_seconds = ToSeconds(entry.result().run_time());
    ++outcome_.cache_hits;
  }

  void Adopt(Job& job, const Result& result, Log::Source source, int level) {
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

  void Warn(const std::string& text) const {
    if (options_.warn) options_.warn(text);
  }

  const Backend& backend_;
  std::shared_ptr<Device> device_;
  const AutotuneOptions& options_;
  const ScalarReference& scalar_reference_;
  AutotuneOutcome& outcome_;
  int level_;
  ResultCache cache_;
  std::optional<BucketResults> buckets_;

  Stopwatch stopwatch_;
  std::vector<Job> jobs_;  // In the order of their first ops.
  ResultSet loaded_;
  ResultSet results_;  // To be dumped: those loaded, and this model's.
  Warnings warnings_;
  AutotuneProgress progress_;
};

}  // namespace

absl::StatusOr<std::vector<proto::GemmBackendConfig>> Autotune(
    std::span<const TuningSite> sites, const Backend& backend, const AutotuneOptions& options,
    const ScalarReference& scalar_reference, AutotuneOutcome& outcome) {
  GS_RETURN_IF_ERROR(CheckOptions(options));
  return Autotuner(backend, options, scalar_reference, outcome).Run(sites);
}

}  // namespace gemmsmith
