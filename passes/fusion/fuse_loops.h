// Groups every op that is not a library call into fusions, each of which becomes one kernel.
//
//   before:  %m = reduce(%x) max;  %e = exp(%x - broadcast(%m))
//            %s = reduce(%e) add;  %p = %e / broadcast(%s)
//   after:   %p = gemmsmith.fusion(%x) { ...all of the above... }
//
// Views, splat constants and iotas are cloned into each fusion that uses them. Any other op joins
// the first fusion that uses it, and becomes a further result if later ops need it too. It holds
// back, and starts a fusion of its own, if it belongs to a slower stage, would be computed many
// times over, or is a reduction over other rows than the fusion's.
//
// Takes linear time.

#ifndef GEMMSMITH_PASSES_FUSION_FUSE_LOOPS_H_
#define GEMMSMITH_PASSES_FUSION_FUSE_LOOPS_H_

#include <memory>

#include "mlir/Pass/Pass.h"
#include "passes/environment.h"

namespace gemmsmith {

std::unique_ptr<mlir::Pass> CreateFuseLoopsPass(const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_FUSION_FUSE_LOOPS_H_
