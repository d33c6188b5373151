// One way to solve a kind of problem, with all its configurations. docs/architecture.md shows how
// to add one.

#ifndef GEMMSMITH_COMPILER_BACKENDS_ALGORITHM_FAMILY_H_
#define GEMMSMITH_COMPILER_BACKENDS_ALGORITHM_FAMILY_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/algorithm.pb.h"
#include "proto/problem.pb.h"
#include "proto/routine.pb.h"

namespace mlir {
class ModuleOp;
}  // namespace mlir

namespace gemmsmith {

// A function that a plan calls. Equal symbols must stand for equal code, which is generated once.
struct KernelSource {
  std::string symbol;
  // Adds the function to a module in MLIR's LLVM dialect. It is called after Plan has returned.
  std::function<absl::Status(const mlir::ModuleOp&)> emit;
};
using KernelSources = std::vector<KernelSource>;

struct Configurations {
  // The likeliest winner first. The backend drops repeats, and those that Plan refuses.
  std::vector<proto::Algorithm> algorithms;
  // An estimate for the first, on one thread. Families that give one are ranked by it, and come
  // before those that give none.
  std::optional<double> cycles = std::nullopt;
};

// It is given only problems that its backend accepts, and may be called from several threads.
class AlgorithmFamily {
 public:
  virtual ~AlgorithmFamily() = default;

  // Whether `algorithm` is one of this family's. Plan and Summarize get only those.
  virtual bool Owns(const proto::Algorithm& algorithm) const = 0;

  // Empty for a problem of another kind. `exhaustive` asks for the whole search space.
  virtual Configurations List(const proto::Problem& problem, bool exhaustive) const = 0;

  // Those to try once `algorithm` leads a race, for a space that is too costly to list.
  virtual std::vector<proto::Algorithm> Neighbours(const proto::Problem& /*problem*/,
                                                   const proto::Algorithm& /*algorithm*/) const {
    return {};
  }

  // Adds each function that the plan names to `kernels`. The algorithm may come from a file, so
  // this checks it, and that the problem is of the right kind.
  virtual absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                                  const proto::Algorithm& algorithm,
                                                  KernelSources& kernels) const = 0;

  virtual std::string Summarize(const proto::Algorithm& algorithm) const = 0;

  // The kernels and libraries that its timings rest on, each with its version. A cached choice
  // outlives an upgrade that keeps these. If empty, it rests on all that the target names.
  virtual std::vector<std::string> Versions() const { return {}; }
};

// For Plan to return.
inline absl::Status WrongKindOfProblem() {
  return absl::InvalidArgumentError("the algorithm is for another kind of op");
}

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_ALGORITHM_FAMILY_H_
