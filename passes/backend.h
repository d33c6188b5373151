// A target's algorithms for the tunable ops: which there are, and how to make one
// runnable. The picker and lowering both use it. The implementations are in compiler/backends.

#ifndef GEMMSMITH_PASSES_BACKEND_H_
#define GEMMSMITH_PASSES_BACKEND_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "passes/target.h"
#include "proto/routine.pb.h"
#include "runtime/device.h"

namespace gemmsmith {

struct CompiledRoutine {
  proto::RoutinePlan plan;
  // These define the plan's kernels, and perhaps those of routines that share some with it.
  std::vector<proto::KernelModule> modules;
};

struct LoadedRoutine {
  proto::RoutinePlan plan;
  std::unique_ptr<KernelLibrary> library;
  std::unique_ptr<Routine> routine;
};

// All methods are thread-safe.
class Backend : public Target {
 public:
  // Null for a device that is not present, on which nothing can be timed or run.
  virtual std::shared_ptr<Device> device() const = 0;

  // The algorithms worth timing, in a fixed order that starts with the default and puts the
  // likelier winners first. `exhaustive` lists the whole search space instead.
  virtual absl::StatusOr<std::vector<proto::Algorithm>> Candidates(const proto::Problem& problem,
                                                                   bool exhaustive) const = 0;

  // Further algorithms that are worth timing once `leader` is the fastest so far.
  virtual std::vector<proto::Algorithm> Neighbours(const proto::Problem& /*problem*/,
                                                   const proto::Algorithm& /*leader*/) const {
    return {};
  }

  // Whether a driver takes about a second to build each candidate, so that races need longer.
  virtual bool builds_slowly() const { return false; }

  // The algorithm for an accepted problem when nothing is timed. Always the same.
  virtual proto::Algorithm DefaultAlgorithm(const proto::Problem& problem) const = 0;

  // Fails, saying why, if the algorithm cannot solve the problem on this target.
  virtual absl::StatusOr<CompiledRoutine> Compile(const proto::Problem& problem,
                                                  const proto::Algorithm& algorithm) const = 0;

  // The same plan or failure, without the cost of generating code.
  virtual absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                                  const proto::Algorithm& algorithm) const = 0;

  // One short line for people, such as "generated 6x16 kc=256 packed B".
  virtual std::string Summarize(const proto::Algorithm& algorithm) const = 0;

  // Those of the description's libraries that the algorithm's timings rest on.
  virtual std::vector<std::string> VersionsOf(const proto::Algorithm& /*algorithm*/) const {
    return {description().libraries().begin(), description().libraries().end()};
  }

  // Compiles the algorithm, and loads it on the device, which must be present.
  absl::StatusOr<LoadedRoutine> Load(const proto::Problem& problem,
                                     const proto::Algorithm& algorithm) const;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_BACKEND_H_
