#include "passes/autotune/autotuner.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "base/stopwatch.h"
#include "ir/problem_info.h"
#include "passes/autotune/buckets.h"
#include "passes/autotune/known_choices.h"
#include "passes/autotune/messages.h"
#include "passes/autotune/race.h"
#include "passes/autotune/results.h"

namespace gemmsmith {
namespace {

using Log = proto::AutotuningLog;
using Result = proto::AutotuneResult;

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
        budget_seconds_(options.budget_seconds - outcome.seconds),
        known_(backend, options, scalar_reference, outcome, warnings_) {}

  absl::StatusOr<std::vector<proto::GemmBackendConfig>> Run(std::span<const TuningSite> sites) {
    const std::vector<size_t> job_of_site = GatherJobs(sites, backend_, jobs_);
    absl::Status status = Decide();
    warnings_.Flush(options_.warn);
    outcome_.logs.set_version(kLogVersion);
    outcome_.run_seconds.clear();
    for (const size_t job : job_of_site) outcome_.run_seconds.push_back(jobs_[job].run_seconds);
    outcome_.logs.clear_logs();
    for (Job& job : jobs_) *outcome_.logs.add_logs() = std::move(job.log);
    if (!options_.log_file.empty()) status.Update(WriteMessage(options_.log_file, outcome_.logs));
    outcome_.seconds += stopwatch_.Seconds();
    outcome_.results = known_.results().ToProto();
    GS_RETURN_IF_ERROR(status);

    std::vector<proto::GemmBackendConfig> choices;
    for (const size_t job : job_of_site) choices.push_back(jobs_[job].choice);
    return choices;
  }

 private:
  absl::Status Decide() {
    GS_RETURN_IF_ERROR(ResultSet::CheckReplaceable(options_.dump_results_file));
    GS_RETURN_IF_ERROR(known_.LoadResults());
    for (const ResultEntry& earlier : outcome_.results.results()) known_.results().Replace(earlier);
    for (Job& job : jobs_) GS_RETURN_IF_ERROR(known_.Take(job));
    warnings_.Flush(options_.warn);
    if (options_.require_complete_results) GS_RETURN_IF_ERROR(CheckComplete());

    GS_RETURN_IF_ERROR(TuneAll(Schedule()));
    for (Job& job : jobs_) {
      if (!job.decided() && job.keeps_record) known_.AdoptRecord(job);
      if (job.decided()) continue;
      const Result result =
          DescribeCandidate(backend_, job.log.problem(), DefaultFor(job.log.problem()));
      known_.Adopt(job, result, Log::HEURISTIC, 0);
      // A default that stands in for tuning is no result.
      if (level_ == 0) known_.results().Replace(MakeEntry(job.log, result));
    }
    if (options_.dump_results_file.empty()) return absl::OkStatus();
    return known_.results().Write(options_.dump_results_file);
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
      status = known_.TakeFresh(*job);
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
                        known_.by_buckets()
                            ? CandidatesForAnySize(backend_, log.problem())
                            : backend_.Candidates(log.problem(), options_.exhaustive));
    const auto is_barred = [&](const proto::Algorithm& algorithm) {
      return known_.cache().HasFaulted(log.problem(), log.target(), algorithm);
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
    if (start >= budget_seconds_) {
      warnings_.Add(log, absl::StrCat(FallbackOf(job),
                                      " untimed and unchecked, since --autotune-budget ran out"));
      return absl::OkStatus();
    }
    const absl::StatusOr<RaceResult> race = RaceFor(log, budget_seconds_ - start);
    *log.mutable_tuning_time() = ToDuration(stopwatch_.Seconds() - start);
    if (absl::IsCancelled(race.status()) || absl::IsAborted(race.status())) return race.status();
    if (!race.ok()) return FallBack(job, absl::StrCat("tuning failed: ", race.status().message()));
    log.mutable_results()->Add(race->results.begin(), race->results.end());
    log.set_autotune_level(level_);
    if (race->faulted) return ReportFault(job, race->results[*race->faulted]);
    const int64_t timed = std::ranges::count_if(race->results, &Result::has_run_time);
    outcome_.candidates_timed += timed;
    outcome_.problems_tuned += timed > 0 ? 1 : 0;
    outcome_.gemms_tuned += timed > 0 && log.problem().has_gemm() ? 1 : 0;
    if (race->winner) known_.Adopt(job, race->results[*race->winner], Log::TUNED, level_);
    GS_RETURN_IF_ERROR(ReportFailures(job));
    if (race->winner) return known_.Keep(log, *race);
    return FallBack(
        job, absl::StrCat("no candidate could be timed",
                          race->results.empty() ? "" : ": " + race->results[0].failure().msg()));
  }

  absl::Status ReportFault(const Job& job, const Result& result) const {
    const absl::Status noted = known_.cache().StoreFault(job.log, result);
    return absl::AbortedError(absl::StrCat(
        job.DescribeFailure(result),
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
        job.DescribeFailure(result), "; it was the fallback, since ", why,
        FailedVerification(result) ? HowToReplay(job, result)
                                   : "; --autotune-level=0 compiles without running anything"));
  }

  absl::Status ReportFailures(Job& job) {
    const auto& results = job.log.results();
    const auto wrong = std::ranges::find_if(results, FailedVerification);
    if (wrong == results.end()) return absl::OkStatus();
    const std::string failure = job.DescribeFailure(*wrong);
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

  void Warn(const std::string& text) const {
    if (options_.warn) options_.warn(text);
  }

  const Backend& backend_;
  std::shared_ptr<Device> device_;
  const AutotuneOptions& options_;
  const ScalarReference& scalar_reference_;
  AutotuneOutcome& outcome_;
  int level_;
  double budget_seconds_;  // What earlier races for this model have left.
  Warnings warnings_;
  KnownChoices known_;

  Stopwatch stopwatch_;
  std::vector<Job> jobs_;  // In the order of their first ops.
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
