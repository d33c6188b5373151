// Fills in the code, the routines and the constants that a program's entries share.

#ifndef GEMMSMITH_COMPILER_LOWERING_PROGRAM_BUILDER_H_
#define GEMMSMITH_COMPILER_LOWERING_PROGRAM_BUILDER_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "compiler/backends/codegen_backend.h"
#include "proto/executable.pb.h"

namespace gemmsmith {

// Visits a thunk, and then those in its regions.
void ForEachThunk(proto::Thunk& thunk, absl::FunctionRef<void(proto::Thunk&)> visit);

// Each method adds only what the program lacks, and returns its number or offset there.
class ProgramBuilder {
 public:
  explicit ProgramBuilder(const CodegenBackend& backend);

  const CodegenBackend& backend() const { return backend_; }
  proto::Executable& program() { return program_; }

  absl::StatusOr<int> AddRoutine(const proto::Problem& problem, const proto::Algorithm& algorithm);
  int AddKernel(const proto::FusionKernel& kernel);
  int64_t AddConstant(absl::string_view bytes);
  void AddModule(proto::KernelModule module);

  // Generates the routines' kernels. Call it last.
  absl::StatusOr<proto::Executable> Finish();

 private:
  const CodegenBackend& backend_;
  proto::Executable program_;
  std::vector<KernelSources> sources_;  // Of each routine.
  absl::flat_hash_map<std::string, int> routines_, kernels_;
  absl::flat_hash_map<std::string, int64_t> constants_;  // By fingerprint.
  absl::flat_hash_set<std::string> symbols_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_LOWERING_PROGRAM_BUILDER_H_
