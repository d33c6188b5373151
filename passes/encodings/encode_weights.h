// Keeps a narrow weight narrow, and makes the others so if the user asks. The gemm decodes each
// part as it reads it, and a lookup decodes only its rows.
//
//   before:  %f = multiply (convert %w : i8 to f32), (broadcast %s);   %y = gemm %x, %f
//   after:   %y = gemm %x, %w scales(%s) {code_bits = 8}
//
// Where the target has no such gemm, the weight is decoded in blocks on each call. A 16-bit weight
// is then left as it is.

#ifndef GEMMSMITH_PASSES_ENCODINGS_ENCODE_WEIGHTS_H_
#define GEMMSMITH_PASSES_ENCODINGS_ENCODE_WEIGHTS_H_

#include "passes/environment.h"

namespace gemmsmith {

inline constexpr llvm::StringLiteral kEncodeWeights = "encode-weights";

void EncodeWeights(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_ENCODINGS_ENCODE_WEIGHTS_H_
