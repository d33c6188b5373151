// Checks and times the candidates for one problem, on any device, and names the winner.
//
// Each candidate runs once to be checked and warmed up, and is then probed. Those near the front
// are timed in interleaved rounds, so that a change in the machine's speed touches all alike. If
// the backend offers neighbours of the leader, those are probed next, for as long as the effort
// allows.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_RACE_H_
#define GEMMSMITH_PASSES_AUTOTUNE_RACE_H_

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "passes/autotune/scalar_reference.h"
#include "passes/backend.h"
#include "proto/autotuning.pb.h"

namespace gemmsmith {

inline constexpr double kForever = std::numeric_limits<double>::infinity();

// How much a race may spend. The limits yield until one candidate has passed.
struct Effort {
  // In proportion to what a better choice could save.
  static Effort For(const proto::Problem& problem);
  static Effort Exhaustive();
  // Every candidate is timed in every round, however far behind it is.
  static Effort HeadToHead(double seconds);

  int candidates = std::numeric_limits<int>::max();
  double probe_seconds = kForever;
  int finalists = 8;
  int rounds = 21;
  double final_seconds = kForever;
  bool drops = true;
};

struct RaceOptions {
  int level = 4;  // From 1 to 4.
  Effort effort;
  bool cold_weights = false;
  double budget_seconds = kForever;
  int64_t memory_budget_bytes = std::numeric_limits<int64_t>::max();
  ScalarReference scalar_reference;  // Needed if the problem has an epilogue or a score function.
  std::function<void(int done, int candidates)> progress;  // Optional.
  std::function<bool(const proto::Algorithm&)> is_barred;  // Optional. Keeps a neighbour out.
};

struct RaceResult {
  std::vector<proto::AutotuneResult> results;  // For the candidates, and then for their neighbours.
  std::optional<int> winner;                   // Empty if none passed.
  bool out_of_time = false;                    // Whether a budget kept a candidate out.
  bool out_of_memory = false;
  // The candidate that left the device unusable, which ends the race and voids its winner.
  std::optional<int> faulted;
};

// Among candidates that are as fast as the fastest, within the noise, the first wins, unless
// another needs far less workspace. Fails only if it is interrupted, or the problem's own buffers
// cannot be set up. Races on one device take turns.
absl::StatusOr<RaceResult> RunRace(const Backend& backend, const proto::Problem& problem,
                                   std::span<const proto::Algorithm> candidates,
                                   const RaceOptions& options);

// Puts one algorithm through the checks that a winner at level 4 has passed, and times nothing. It
// takes as much memory as the op does. The result has a failure unless it passed.
absl::StatusOr<proto::AutotuneResult> CheckAlgorithm(const Backend& backend,
                                                     const proto::Problem& problem,
                                                     const proto::Algorithm& algorithm,
                                                     const ScalarReference& scalar_reference);

// A result that names the algorithm, and has no verdict yet.
proto::AutotuneResult DescribeCandidate(const Backend& backend, const proto::Problem& problem,
                                        const proto::Algorithm& algorithm);

// Whether the candidate ran and was found wrong, as opposed to being unable to run.
bool FailedVerification(const proto::AutotuneResult& result);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_RACE_H_
