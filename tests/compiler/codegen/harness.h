// Runs functions through fuse-loops and the CPU's kernels, and compares them with the evaluator.

#ifndef GEMMSMITH_TESTS_COMPILER_CODEGEN_HARNESS_H_
#define GEMMSMITH_TESTS_COMPILER_CODEGEN_HARNESS_H_

#include <cstdint>
#include <string>

#include "compiler/backends/cpu/schedules/cpu_kernel_generator.h"
#include "mlir/IR/BuiltinOps.h"
#include "runtime/tensor.h"

namespace gemmsmith {

enum class Inputs : uint8_t {
  // Small integers, and multiples of 1/8, so that ties are common and sums are exact.
  kSmall,
  // Every pair of extreme values in the first two arguments, if they have kEdgePairs elements.
  kEdges,
};

inline constexpr int kEdgeCount = 19;
inline constexpr int kEdgePairs = kEdgeCount * kEdgeCount;

inline CpuMachine HostMachine() { return CpuMachine::ForLevel(HostCpu().features.front()); }

inline std::unique_ptr<KernelGenerator> CreateHostGenerator(int threads = 1) {
  return CreateCpuKernelGenerator(HostMachine(), HostCpu().vector_bytes, threads);
}

// A tensor that ends at a page which cannot be read or written.
Tensor AllocateGuarded(const TensorSpec& spec);

// Null, after a test failure, if the text is invalid.
mlir::OwningOpRef<mlir::ModuleOp> ParseAndFuse(mlir::MLIRContext& context, const std::string& text);

// Checks every function in `text`. Each task runs by itself, and from the last to the first.
void ExpectKernelsAgreeWithEvaluator(const std::string& text, Inputs inputs = Inputs::kSmall);

}  // namespace gemmsmith

#endif  // GEMMSMITH_TESTS_COMPILER_CODEGEN_HARNESS_H_
