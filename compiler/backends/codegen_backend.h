// What every real backend shares: a list of families, and the code that has been generated for
// them.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CODEGEN_BACKEND_H_
#define GEMMSMITH_COMPILER_BACKENDS_CODEGEN_BACKEND_H_

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "compiler/backends/algorithm_family.h"
#include "passes/backend.h"
#include "runtime/element_type.h"

namespace mlir {
class MLIRContext;
}  // namespace mlir

namespace gemmsmith {

class KernelGenerator;

class CodegenBackend : public Backend {
 public:
  std::shared_ptr<Device> device() const final { return device_; }
  const proto::TargetDescription& description() const final { return description_; }

  // Each family's first configuration, and then each one's others.
  absl::StatusOr<std::vector<proto::Algorithm>> Candidates(const proto::Problem& problem,
                                                           bool exhaustive) const final;
  std::vector<proto::Algorithm> Neighbours(const proto::Problem& problem,
                                           const proto::Algorithm& leader) const final;
  proto::Algorithm DefaultAlgorithm(const proto::Problem& problem) const override;
  absl::StatusOr<CompiledRoutine> Compile(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm) const final;
  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm) const final;
  std::string Summarize(const proto::Algorithm& algorithm) const final;
  std::vector<std::string> VersionsOf(const proto::Algorithm& algorithm) const final;

  // Also lists the plan's kernels, which may refer to `problem` and `algorithm`.
  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& kernels) const;

  // Modules that define each kernel of a program's routines once, and nothing else. A module from a
  // race serves if the program needs all of it.
  absl::StatusOr<std::vector<proto::KernelModule>> GenerateForProgram(
      std::span<const KernelSources> routines) const;

  // Only before any other use.
  void AddFamily(std::unique_ptr<AlgorithmFamily> family);

  // For one program's fusions.
  virtual std::unique_ptr<KernelGenerator> CreateKernelGenerator() const = 0;

  // For products of factors of a floating-point type.
  virtual absl::StatusOr<proto::PeakProbe> CompilePeakProbe(ElementType type) const = 0;

 protected:
  CodegenBackend(std::shared_ptr<Device> device, proto::TargetDescription description)
      : device_(std::move(device)), description_(std::move(description)) {}

  // Generates those that are new, in one module, and returns the modules that define them all.
  // Those may define other kernels too.
  absl::StatusOr<std::vector<proto::KernelModule>> Generate(const KernelSources& kernels) const;

 private:
  // Sets the code, and what it needs of the device.
  virtual absl::Status CompileModule(const mlir::ModuleOp& source,
                                     proto::KernelModule& module) const = 0;

  // Adds a module to `modules_` for the kernels whose symbols it can take out of `wanted`, and
  // returns whether there were any. The caller holds `mutex_`.
  absl::StatusOr<bool> AddModule(const KernelSources& kernels,
                                 absl::flat_hash_set<std::string>& wanted) const;

  const AlgorithmFamily* FamilyOf(const proto::Algorithm& algorithm) const;
  std::vector<proto::Algorithm> Rank(const proto::Problem& problem, bool exhaustive) const;

  std::shared_ptr<Device> device_;
  proto::TargetDescription description_;
  std::vector<std::unique_ptr<AlgorithmFamily>> families_;

  mutable std::mutex mutex_;
  mutable std::shared_ptr<mlir::MLIRContext> context_;
  mutable std::vector<proto::KernelModule> modules_;
  mutable absl::flat_hash_map<std::string, size_t> module_of_symbol_;  // Of what Generate made.
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CODEGEN_BACKEND_H_
