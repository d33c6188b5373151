// Keeps a narrow weight narrow. The gemm widens each part as it reads it.
//
//   before:  %f = convert %w : bf16 to f32;   %y = gemm %x, %f;   %e = gather %f, %i
//   after:   %y = gemm %x, %w;                %e = convert (gather %w, %i)
//
// It looks through views, and through the concatenations that merge projections.

#ifndef GEMMSMITH_PASSES_ENCODINGS_ENCODE_WEIGHTS_H_
#define GEMMSMITH_PASSES_ENCODINGS_ENCODE_WEIGHTS_H_

#include "passes/environment.h"

namespace gemmsmith {

inline constexpr llvm::StringLiteral kEncodeWeights = "encode-weights";

void EncodeWeights(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_ENCODINGS_ENCODE_WEIGHTS_H_
