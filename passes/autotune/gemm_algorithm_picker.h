// Chooses an algorithm for every tunable op, and records it in the op.
//
//   before:  gemmsmith.gemm "mk,kn->mn" %a, %b
//   after:   gemmsmith.gemm "mk,kn->mn" %a, %b {backend_config = "selected_algorithm: 7301 ..."}
//
// A recorded choice that is valid on the target is kept, and nothing is timed for it. A module
// that was annotated for another kind of device is an error. The graph's structure never changes.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_GEMM_ALGORITHM_PICKER_H_
#define GEMMSMITH_PASSES_AUTOTUNE_GEMM_ALGORITHM_PICKER_H_

#include <memory>

#include "mlir/Pass/Pass.h"
#include "passes/autotune/options.h"
#include "passes/backend.h"

namespace gemmsmith {

inline constexpr llvm::StringLiteral kPickerName = "gemm-algorithm-picker";

// The pass runs on a module. If the device is absent it times nothing, and takes recorded, loaded
// and cached choices or else the target's default. `outcome` is filled even if the pass fails.
// The backend and the outcome must outlive the pass.
//
// A program needs its choices, so to disable the pass is to run it with `deterministic`.
std::unique_ptr<mlir::Pass> CreateGemmAlgorithmPickerPass(const Backend& backend,
                                                          AutotuneOptions options,
                                                          AutotuneOutcome& outcome);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_GEMM_ALGORITHM_PICKER_H_
