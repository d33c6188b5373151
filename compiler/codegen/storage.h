// How elements are held in memory and in registers.

#ifndef GEMMSMITH_COMPILER_CODEGEN_STORAGE_H_
#define GEMMSMITH_COMPILER_CODEGEN_STORAGE_H_

#include "compiler/codegen/code.h"

namespace gemmsmith {

// In registers, f16 and bf16 are f32, and integers are signless.
mlir::Type ComputeType(mlir::Type element);

// In memory, i1 is i8, f16 and bf16 are i16, and integers are signless.
mlir::Type StorageType(mlir::Type element);

Val FromStorage(Val stored, mlir::Type element);
Val ToStorage(Val computed, mlir::Type element);

// Drops the excess precision of an f16 or a bf16 in a register. Other types have none.
Val RoundTo(Val computed, mlir::Type element);

// Converts as stablehlo.convert does. The result has no excess precision.
Val Convert(Val computed, mlir::Type from, mlir::Type to);

// A signed integer that orders as the value does, with floats in their total order:
// -NaN < -inf < -0 < +0 < inf < NaN.
Val TotalOrderKey(Val computed, mlir::Type element);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_CODEGEN_STORAGE_H_
