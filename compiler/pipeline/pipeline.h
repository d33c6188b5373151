// The passes from an imported module to an annotated one.

#ifndef GEMMSMITH_COMPILER_PIPELINE_PIPELINE_H_
#define GEMMSMITH_COMPILER_PIPELINE_PIPELINE_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"
#include "passes/environment.h"

namespace gemmsmith {

struct PipelineOptions {
  PassEnvironment environment;

  // If not empty, the only optional passes to run. The required ones always do.
  std::vector<std::string> passes;
  std::vector<std::string> disabled_passes;

  // Stops after the last of `passes`, which leaves a module that can be printed but not lowered.
  bool stop_early = false;

  // Adds instrumentation, such as IR printing and timing.
  std::function<void(mlir::PassManager&)> configure;
};

// In the order in which they run.
std::vector<std::string> PassNames(bool only_optional);

// InvalidArgument for an unknown name, or for disabling a required pass.
absl::Status CheckPassNames(const PipelineOptions& options);

// Reports errors and remarks through the context's diagnostics. An annotated module only goes
// through `picker`, which runs whichever passes are named.
mlir::LogicalResult RunPipeline(mlir::ModuleOp module, const PipelineOptions& options,
                                std::unique_ptr<mlir::Pass> picker);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_PIPELINE_PIPELINE_H_
