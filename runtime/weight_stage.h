// Runs the weight stage step by step, holding each weight only while it is needed. A step is
// skipped if the weight store has everything that it leads to.

#ifndef GEMMSMITH_RUNTIME_WEIGHT_STAGE_H_
#define GEMMSMITH_RUNTIME_WEIGHT_STAGE_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/loaded_program.h"

namespace gemmsmith {

using WeightSource = absl::FunctionRef<absl::StatusOr<Buffer>(int argument)>;

// That of each entry.
absl::StatusOr<EntryMemories> RunWeightStages(const LoadedProgram& loaded, WeightSource source);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_WEIGHT_STAGE_H_
