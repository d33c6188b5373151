#include "passes/autotune/race.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/checkpoint.h"
#include "base/status_macros.h"
#include "base/stopwatch.h"
#include "ir/problem_info.h"
#include "passes/autotune/messages.h"
#include "passes/autotune/test_bench.h"

namespace gemmsmith {
namespace {

using Result = proto::AutotuneResult;

// A sample repeats a short run until it outlasts a timer's resolution and a launch's latency.
constexpr double kSampleSeconds = 200e-6;
constexpr double kMostRunsInSample = 64;

// Caches and interruptions matter little to a run this long, so it is probed only once.
constexpr double kLongRunSeconds = 50e-3;

// A probe this many times the best one ends a candidate's race. Probes are taken at different
// times, so a busy moment could put the default out, and it stays until it is hopeless.
constexpr double kDropRatio = 2;
constexpr double kHopelessRatio = 4;

// Differences below the first are ties however quiet the machine is, and those above the second
// are not, however noisy.
constexpr double kLeastMargin = 0.01;
constexpr double kMostMargin = 0.25;

// A tie goes against a workspace that is this many times another. Below the second size it hides
// among the values of any model's arena.
constexpr double kLargerWorkspace = 2;
constexpr double kNegligibleWorkspace = 1 << 20;

// The median of this many outlasts two interruptions.
constexpr size_t kFewestSamplesToLose = 5;

// Where a driver builds each candidate, a race may probe for this many times as long. That is a
// minute, in which about fifty candidates take a search to its peak.
constexpr double kSlowBuilds = 40;

// Probing may last this many runs of the leader, so that a long problem still gets a few
// candidates.
constexpr double kLeastProbedRuns = 8;

// Probing stops at this share of the budget, and leaves the rest to the finals.
constexpr double kProbingShare = 0.75;

// How far a finalist may trail after the first round. The gap narrows as samples accumulate.
constexpr double kFirstRoundGap = 0.4;

// The copies of a weight take at most one part in this many of the memory that tuning may hold. The
// rest is for operands, results and the finalists' workspaces.
constexpr int64_t kColdParts = 16;

// Caches do not evict strictly by age, so the copies of a weight outgrow the last one by half.
int64_t ColdBytes(const Device& device, const RaceOptions& options) {
  if (!options.cold_weights && device.shares_host_memory()) return 0;
  const int64_t share =
      std::min(options.memory_budget_bytes, device.memory_bytes() / 2) / kColdParts;
  return std::min(device.cache_bytes() * 3 / 2, share);
}

// Waits until no other race is using the device, and keeps it until the result is released. It is
// no mutex, because a race passes checkpoints: the wait can be interrupted, and a forked child
// ignores a turn that belongs to its parent.
absl::StatusOr<std::shared_ptr<void>> TakeTurn(const Device& device) {
  static std::mutex mutex;
  static auto& holders = *new std::map<const Device*, std::atomic<pid_t>>;
  std::unique_lock lock(mutex);
  // All CPU devices share the host's cores.
  std::atomic<pid_t>& holder = holders[device.shares_host_memory() ? nullptr : &device];
  lock.unlock();
  while (holder.exchange(getpid()) == getpid()) {
    GS_RETURN_IF_ERROR(Checkpoint());
    std::this_thread::sleep_for(std::chrono::milliseconds(2));  // About the shortest race.
  }
  return std::shared_ptr<void>(&holder, [](std::atomic<pid_t>* held) { *held = 0; });
}

void MarkDisqualified(Result& result, const absl::Status& status) {
  result.set_verdict(Result::FAILED);
  result.mutable_failure()->set_kind(Result::DISQUALIFIED);
  result.mutable_failure()->set_msg(std::string(status.message()));
}

// Interpolates between the two nearest values.
double Quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double position = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   position - std::floor(position));
}

double InterquartileRange(const std::vector<double>& values) {
  return Quantile(values, 0.75) - Quantile(values, 0.25);
}

struct Runner {
  double Median() const { return Quantile(samples, 0.5); }
  double Spread() const { return Median() > 0 ? InterquartileRange(samples) / Median() : 0; }

  int index = 0;
  Contender contender;
  int64_t runs = 1;             // In a sample.
  std::vector<double> samples;  // The latest is last.
};

// Whether `runner` is behind by more than the noise. Samples of one round are compared with each
// other, which takes out of the noise whatever slowed both.
bool Trails(const Runner& runner, const Runner& leader) {
  if (runner.Median() <= leader.Median() * (1 + kLeastMargin)) return false;
  if (runner.Median() > leader.Median() * (1 + kMostMargin)) return true;
  std::vector<double> gaps(std::min(runner.samples.size(), leader.samples.size()));
  std::transform(runner.samples.end() - std::ssize(gaps), runner.samples.end(),
                 leader.samples.end() - std::ssize(gaps), gaps.begin(), std::minus());
  // For normal noise this is 1.6 standard errors of the median, which chance exceeds 1 time in 20.
  const double noise = 1.5 * InterquartileRange(gaps) / std::sqrt(static_cast<double>(gaps.size()));
  return Quantile(gaps, 0.5) > noise;
}

class Race {
 public:
  Race(const Backend& backend, const proto::Problem& problem, Stream& stream, TestBench& bench,
       const RaceOptions& options, const Stopwatch& stopwatch, RaceResult& outcome)
      : backend_(backend),
        problem_(problem),
        stream_(stream),
        bench_(bench),
        options_(options),
        stopwatch_(stopwatch),
        outcome_(outcome) {}

  void Enter(const proto::Algorithm& algorithm) {
    outcome_.results.push_back(DescribeCandidate(backend_, problem_, algorithm));
    outcome_.results.back().set_verdict(Result::NOT_TIMED);
  }

  void Run() {
    for (ProbeAll(); !runners_.empty(); ProbeAll()) {
      RunFinals();
      RunOff();
      if (!runners_.empty()) Decide();
      if (outcome_.winner || outcome_.faulted) return;
      Restart();
    }
  }

 private:
  using Runners = std::list<Runner>;

  void ProbeAll() {
    const Effort& effort = options_.effort;
    const double seconds = effort.probe_seconds * (backend_.builds_slowly() ? kSlowBuilds : 1);
    const Stopwatch probing;
    for (int index = 0;
         !outcome_.faulted && (index < std::ssize(outcome_.results) || EnterNeighbour()); ++index) {
      if (outcome_.results[index].has_failure()) continue;
      if (!runners_.empty()) {
        // Any problem gets a second candidate.
        const double limit = std::max(seconds, kLeastProbedRuns * Fastest().Median());
        if (index >= effort.candidates || (index > 1 && probing.Seconds() > limit)) return;
        outcome_.out_of_time = stopwatch_.Seconds() > kProbingShare * options_.budget_seconds;
        if (outcome_.out_of_time) return;
      }
      const int expected =
          std::clamp(effort.candidates, index + 1, static_cast<int>(outcome_.results.size()));
      if (options_.progress) options_.progress(index, expected);
      if (const absl::Status status = Probe(index); !status.ok()) Disqualify(index, status);
      if (effort.drops) DropStragglers();
    }
  }

  // Enters the leader's next neighbour, or once it has none left, the runner-up's.
  bool EnterNeighbour() {
    if (!options_.effort.drops || std::ssize(outcome_.results) >= options_.effort.candidates)
      return false;
    std::vector<const Runner*> leaders;
    for (const Runner& runner : runners_) leaders.push_back(&runner);
    std::ranges::sort(leaders, {}, &Runner::Median);
    leaders.resize(std::min<size_t>(leaders.size(), 2));
    for (const Runner* leader : leaders) {
      for (const proto::Algorithm& next :
           backend_.Neighbours(problem_, outcome_.results[leader->index].algorithm_config())) {
        const auto is_next = [&](const Result& x) {
          return x.gemm().algorithm() == AlgorithmNumber(next);
        };
        if (std::ranges::any_of(outcome_.results, is_next) ||
            (options_.is_barred && options_.is_barred(next)))
          continue;
        Enter(next);
        return true;
      }
    }
    return false;
  }

  absl::Status Probe(int index) {
    Runner runner = {.index = index};
    GS_ASSIGN_OR_RETURN(runner.contender, bench_.Enter(outcome_.results[index].algorithm_config()));
    GS_ASSIGN_OR_RETURN(const TestBench::Trial trial, bench_.Try(runner.contender));
    runner.samples = {trial.seconds};
    if (trial.failure) {
      Record(runner, Result::FAILED);
      *outcome_.results[index].mutable_failure() = *trial.failure;
      return absl::OkStatus();
    }
    if (restarted_ && !Confirm(runner)) return absl::OkStatus();
    // A first run may be long only because a library loads or generates its code.
    const double best = runners_.empty() ? 0 : Fastest().Median();
    if (best < kLongRunSeconds || trial.seconds > kDropRatio * best) {
      GS_ASSIGN_OR_RETURN(runner.samples[0], TimeWarm(runner));
    }
    runners_.push_back(std::move(runner));
    return absl::OkStatus();
  }

  // The better of two samples, since an interruption only ever adds time.
  absl::StatusOr<double> TimeWarm(Runner& runner) {
    GS_RETURN_IF_ERROR(bench_.PrepareTiming(runner.contender));
    const Stopwatch host;
    GS_ASSIGN_OR_RETURN(const double first, bench_.Time(runner.contender, 1));
    const double cost = std::max(first, host.Seconds());
    runner.runs = static_cast<int64_t>(std::clamp(kSampleSeconds / cost, 1.0, kMostRunsInSample));
    const double least = std::min(first, runner.samples[0]);
    const bool hopeless =
        !runners_.empty() && least > kSampleSeconds && least > kHopelessRatio * Fastest().Median();
    if (hopeless || least > kLongRunSeconds) return first;
    GS_ASSIGN_OR_RETURN(const double second, bench_.Time(runner.contender, runner.runs));
    return std::min(first, second);
  }

  // Also makes room among the finalists, though never at the cost of the first.
  void DropStragglers() {
    if (runners_.empty()) return;
    const double best = Fastest().Median();
    RetireIf(Result::DROPPED, [&](const Runner& runner) {
      return runner.Median() > (runner.index == 0 ? kHopelessRatio : kDropRatio) * best;
    });
    if (std::ssize(runners_) <= options_.effort.finalists) return;
    const int slowest =
        std::ranges::max_element(std::next(runners_.begin()), runners_.end(), {}, &Runner::Median)
            ->index;
    RetireIf(Result::DROPPED, [&](const Runner& runner) { return runner.index == slowest; });
  }

  void RunFinals() {
    const Effort& effort = options_.effort;
    const double end =
        std::min(stopwatch_.Seconds() + effort.final_seconds, options_.budget_seconds);
    const size_t fewest = effort.drops ? 2 : 1;
    for (int round = 0; round < effort.rounds && runners_.size() >= fewest; ++round) {
      if (stopwatch_.Seconds() > (round == 0 ? options_.budget_seconds : end)) return;
      for (auto runner = runners_.begin(); runner != runners_.end();) {
        const absl::StatusOr<double> seconds = bench_.Time(runner->contender, runner->runs);
        if (!seconds.ok()) {
          Disqualify(runner->index, seconds.status());
          runner = runners_.erase(runner);
          continue;
        }
        // A probe was taken at another time, so it is no match for interleaved samples.
        if (round == 0 && runner->samples[0] < kLongRunSeconds) runner->samples.clear();
        (runner++)->samples.push_back(*seconds);
      }
      if (effort.drops && round >= 2 && !runners_.empty()) RetireBeaten(round);
    }
  }

  // Long runs leave time for few rounds, in which one interruption could put the default behind.
  void RunOff() {
    if (runners_.empty() || runners_.front().index != 0) return;
    Runner& first = runners_.front();
    while (first.samples.size() < kFewestSamplesToLose && Trails(first, Fastest())) {
      Runner& leader = *std::ranges::min_element(runners_, {}, &Runner::Median);
      for (Runner* runner : {&first, &leader}) {
        if (stopwatch_.Seconds() > options_.budget_seconds) return;
        const absl::StatusOr<double> seconds = bench_.Time(runner->contender, runner->runs);
        if (absl::IsAborted(seconds.status())) Disqualify(runner->index, seconds.status());
        if (!seconds.ok()) return;  // The winner is checked again in any case.
        runner->samples.push_back(*seconds);
      }
    }
  }

  // Those whose better samples are behind the leader's usual ones, by a gap that narrows.
  void RetireBeaten(int round) {
    const double limit = Fastest().Median() * (1 + kLeastMargin + kFirstRoundGap / (round + 1));
    RetireIf(Result::SLOWER,
             [&](const Runner& runner) { return Quantile(runner.samples, 0.25) > limit; });
  }

  // The leader has failed late, so those that it pushed out get another chance. Its kin may share
  // the fault, so from now on each is checked twice before it can push out anything.
  void Restart() {
    restarted_ = true;
    runners_.clear();
    for (Result& result : outcome_.results) {
      if (result.has_failure()) continue;
      result.set_verdict(Result::NOT_TIMED);
      result.clear_run_time();
      result.clear_samples();
      result.clear_spread();
    }
  }

  // Names the winner, unless its second check fails.
  void Decide() {
    const Runner& fastest = Fastest();
    const auto workspace = [&](const Runner& runner) {
      return Trails(runner, fastest)
                 ? HUGE_VAL
                 : std::max(static_cast<double>(outcome_.results[runner.index].scratch_bytes()),
                            kNegligibleWorkspace);
    };
    const double least = workspace(*std::ranges::min_element(runners_, {}, workspace));
    const auto winner = std::ranges::find_if(runners_, [&](const Runner& runner) {
      return workspace(runner) < kLargerWorkspace * least;
    });
    if (!Confirm(*winner)) return;
    for (const Runner& runner : runners_) {
      Record(runner, runner.Median() <= winner->Median() ? Result::NEAR_TIE : Result::SLOWER);
    }
    Record(*winner, Result::SELECTED);
    outcome_.winner = winner->index;
  }

  // Catches a candidate that is right only on its first run, or only with another's packing.
  bool Confirm(Runner& runner) {
    if (options_.level < kCheckLevel) return true;
    const absl::StatusOr<TestBench::Trial> trial = bench_.Confirm(runner.contender);
    if (trial.ok() && !trial->failure) return true;
    Record(runner, Result::FAILED);
    if (trial.ok()) {
      *outcome_.results[runner.index].mutable_failure() = *trial->failure;
    } else {
      Disqualify(runner.index, trial.status());
    }
    return false;
  }

  const Runner& Fastest() const { return *std::ranges::min_element(runners_, {}, &Runner::Median); }

  void RetireIf(Result::Verdict verdict, absl::FunctionRef<bool(const Runner&)> condition) {
    runners_.remove_if([&](const Runner& runner) {
      if (!condition(runner)) return false;
      Record(runner, verdict);
      return true;
    });
  }

  void Record(const Runner& runner, Result::Verdict verdict) {
    Result& result = outcome_.results[runner.index];
    result.set_verdict(verdict);
    *result.mutable_run_time() = ToDuration(runner.Median());
    result.set_samples(static_cast<int>(runner.samples.size()));
    result.set_spread(std::round(runner.Spread() * 1e4) / 1e4);
  }

  void Disqualify(int index, const absl::Status& status) {
    if (outcome_.faulted) return;
    // A library may report a kernel's fault as a failure of its own.
    const absl::Status device = stream_.Synchronize();
    if (absl::IsAborted(device)) outcome_.faulted = index;
    MarkDisqualified(outcome_.results[index], outcome_.faulted ? device : status);
    outcome_.out_of_memory |= absl::IsResourceExhausted(status);
  }

  const Backend& backend_;
  const proto::Problem& problem_;
  Stream& stream_;
  TestBench& bench_;
  const RaceOptions& options_;
  const Stopwatch& stopwatch_;
  RaceResult& outcome_;
  Runners runners_;  // Those still in the race, in the candidates' order.
  bool restarted_ = false;
};

}  // namespace

// Preparing a candidate takes milliseconds, which a run of microseconds hardly ever wins back.
Effort Effort::For(const proto::Problem& problem) {
  const double seconds = NominalSecondsOf(problem);
  if (seconds < 25e-6) return {.candidates = 4, .rounds = 5, .final_seconds = 3e-3};
  if (seconds < 100e-6) return {.candidates = 8, .rounds = 11, .final_seconds = 20e-3};
  return {.probe_seconds = 1.5, .final_seconds = 0.6};
}

Effort Effort::Exhaustive() { return {.finalists = 24, .rounds = 41}; }

Effort Effort::HeadToHead(double seconds) {
  return {.rounds = 201, .final_seconds = seconds, .drops = false};
}

absl::StatusOr<RaceResult> RunRace(const Backend& backend, const proto::Problem& problem,
                                   std::span<const proto::Algorithm> candidates,
                                   const RaceOptions& options) {
  Device& device = *backend.device();
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<void> turn, TakeTurn(device));
  const Stopwatch stopwatch;
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, device.CreateStream());
  TuningContext context(device, *stream, options.memory_budget_bytes);
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<TestBench> bench,
                      TestBench::Create(backend, context, problem, options.level,
                                        ColdBytes(device, options), options.scalar_reference));
  RaceResult outcome;
  Race race(backend, problem, *stream, *bench, options, stopwatch, outcome);
  for (const proto::Algorithm& algorithm : candidates) race.Enter(algorithm);
  race.Run();
  GS_RETURN_IF_ERROR(Checkpoint());  // To the race, an interruption is a failure of all who remain.
  return outcome;
}

absl::StatusOr<proto::AutotuneResult> CheckAlgorithm(const Backend& backend,
                                                     const proto::Problem& problem,
                                                     const proto::Algorithm& algorithm,
                                                     const ScalarReference& scalar_reference) {
  Device& device = *backend.device();
  const auto check = [&]() -> absl::StatusOr<TestBench::Trial> {
    GS_ASSIGN_OR_RETURN(const std::shared_ptr<void> turn, TakeTurn(device));
    GS_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, device.CreateStream());
    TuningContext context(device, *stream, device.memory_bytes());
    GS_ASSIGN_OR_RETURN(const std::unique_ptr<TestBench> bench,
                        TestBench::Create(backend, context, problem, kCheckLevel, /*cold_bytes=*/0,
                                          scalar_reference));
    GS_ASSIGN_OR_RETURN(Contender contender, bench->Enter(algorithm));
    GS_ASSIGN_OR_RETURN(TestBench::Trial first, bench->Try(contender));
    return first.failure ? first : bench->Confirm(contender);
  };
  const absl::StatusOr<TestBench::Trial> trial = check();
  GS_RETURN_IF_ERROR(Checkpoint());
  Result result = DescribeCandidate(backend, problem, algorithm);
  if (absl::IsAborted(trial.status())) {
    return absl::AbortedError(absl::StrCat("checking ", result.summary(), " for ", NameOf(problem),
                                           ": ", trial.status().message()));
  }
  if (!trial.ok()) {
    MarkDisqualified(result, trial.status());
  } else if (trial->failure) {
    result.set_verdict(Result::FAILED);
    *result.mutable_failure() = *trial->failure;
  }
  return result;
}

proto::AutotuneResult DescribeCandidate(const Backend& backend, const proto::Problem& problem,
                                        const proto::Algorithm& algorithm) {
  Result result;
  *result.mutable_algorithm_config() = algorithm;
  result.set_summary(backend.Summarize(algorithm));
  result.mutable_gemm()->set_algorithm(AlgorithmNumber(algorithm));
  if (const auto plan = backend.Plan(problem, algorithm); plan.ok()) {
    result.set_scratch_bytes(plan->workspace_bytes());
    result.mutable_gemm()->set_autotune_workspace_size(plan->workspace_bytes());
  }
  return result;
}

bool FailedVerification(const proto::AutotuneResult& result) {
  return result.has_failure() && result.failure().kind() != Result::DISQUALIFIED;
}

}  // namespace gemmsmith
