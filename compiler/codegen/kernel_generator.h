// Turns fusions into code for one kind of device.

#ifndef GEMMSMITH_COMPILER_CODEGEN_KERNEL_GENERATOR_H_
#define GEMMSMITH_COMPILER_CODEGEN_KERNEL_GENERATOR_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/ops.h"
#include "proto/kernel.pb.h"

namespace gemmsmith {

class KernelGenerator {
 public:
  virtual ~KernelGenerator() = default;

  // Says how to run `fusion`. Equal fusions share their code. The op may be erased afterwards.
  //
  // A kernel's results must not overlap its operands, except as `in_place` allows. An in-place
  // result must hold its operand's elements before the first launch.
  virtual absl::StatusOr<proto::FusionKernel> Add(FusionOp fusion) = 0;

  // Compiles everything that was added. Call it once, last.
  virtual absl::StatusOr<std::vector<proto::KernelModule>> Finish() = 0;
};

// A key that is equal for two fusions of one context exactly when they can share a kernel.
std::string FusionKey(FusionOp fusion);

// A name that stands for what the fusion computes, in any context and process.
std::string FusionSymbol(FusionOp fusion);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_CODEGEN_KERNEL_GENERATOR_H_
