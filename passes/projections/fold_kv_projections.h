// The three steps of fold-kv-projections, in the order in which they run.

#ifndef GEMMSMITH_PASSES_PROJECTIONS_FOLD_KV_PROJECTIONS_H_
#define GEMMSMITH_PASSES_PROJECTIONS_FOLD_KV_PROJECTIONS_H_

#include "passes/environment.h"

namespace gemmsmith {

inline constexpr llvm::StringLiteral kFoldKvProjections = "fold-kv-projections";

// Moves gemms that give the same on every trip out of their loops. Those that read only weights and
// context then belong to the context stage.
void HoistProjections(mlir::func::FuncOp function, const PassEnvironment& environment);

// Never forms K or V, where that takes far fewer multiplications (EL-Attention, Yan et al. 2021).
//
//   before:  scores = q . (E Wk + bk)^T           out = p . (E Wv + bv)
//   after:   scores = (q Wk^T) . E^T              out = (p . E) Wv + bv
void AbsorbProjections(mlir::func::FuncOp function, const PassEnvironment& environment);

// Makes one gemm of those that multiply one value by different weights.
//
//   before:  %k = gemm %x, %wk;   %v = gemm %x, %wv
//   after:   %kv = gemm %x, concatenate(%wk, %wv);   %k = slice %kv;   %v = slice %kv
void MergeProjections(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_PROJECTIONS_FOLD_KV_PROJECTIONS_H_
