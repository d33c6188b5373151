// Spells out the element types that the rest of the compiler does not have.
//
// A uniform quantised type becomes its storage type, and each op on it dequantises, computes and
// quantises, as StableHLO defines it, unless it only moves codes. i4 and ui4 become i8 and ui8,
// with ops that keep them in range. The pass encode-weights finds such weights again, and packs
// them.

#ifndef GEMMSMITH_COMPILER_IMPORT_NARROW_TYPES_H_
#define GEMMSMITH_COMPILER_IMPORT_NARROW_TYPES_H_

#include "mlir/IR/BuiltinOps.h"

namespace gemmsmith {

// The module has not been verified. Whatever this cannot spell out keeps its type, and is refused
// later.
void ExpandNarrowTypes(mlir::ModuleOp module);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_NARROW_TYPES_H_
