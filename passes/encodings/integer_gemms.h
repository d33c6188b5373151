// Makes a gemm of each sum of integer products. Until here `normalise` keeps an integer dot in that
// form, so that no rewrite that is meant for real numbers meets it.
//
//   before:  %y = reduce add (multiply (broadcast (convert %a)), (broadcast (convert %b)))
//   after:   %y = gemm %a, %b : (i8, i8) -> i32
//
// Holds back if the target has no such gemm.

#ifndef GEMMSMITH_PASSES_ENCODINGS_INTEGER_GEMMS_H_
#define GEMMSMITH_PASSES_ENCODINGS_INTEGER_GEMMS_H_

#include "passes/environment.h"

namespace gemmsmith {

inline constexpr llvm::StringLiteral kFormIntegerGemms = "form-integer-gemms";

void FormIntegerGemms(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_ENCODINGS_INTEGER_GEMMS_H_
