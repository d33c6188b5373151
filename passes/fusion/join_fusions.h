// Runs small, independent kernels in one launch, on a device where a launch costs more than they
// do.

#ifndef GEMMSMITH_PASSES_FUSION_JOIN_FUSIONS_H_
#define GEMMSMITH_PASSES_FUSION_JOIN_FUSIONS_H_

#include "passes/environment.h"

namespace gemmsmith {

// Joins neighbouring fusions of the call stage, such as those that rotate Q, rotate K and store V.
// Holds back from one that reads another's result or the tensor that another updates, and from
// reductions, sorts and scatters, which may take several launches anyway.
void JoinFusions(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_FUSION_JOIN_FUSIONS_H_
