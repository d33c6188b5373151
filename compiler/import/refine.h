// Makes a static graph from a symbolic one, given the sizes of its arguments.
//
//   before:  func.func @main(%x: tensor<?x4xf32>) -> tensor<?xf32> {
//              %n = stablehlo.get_dimension_size %x, dim = 0
//              ...
//              %y = stablehlo.dynamic_reshape %x, %n_times_4
//   after:   func.func @main(%x: tensor<3x4xf32>) -> tensor<12xf32> {
//              %y = stablehlo.reshape %x
//
// One walk copies the function. It inlines each call, since two calls may differ in their sizes,
// folds the arithmetic on sizes, checks the shape assertions, and verifies each op as it is made.

#ifndef GEMMSMITH_COMPILER_IMPORT_REFINE_H_
#define GEMMSMITH_COMPILER_IMPORT_REFINE_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "proto/sizes.pb.h"

namespace gemmsmith {

// Whether any value has a `?`, or any op is one that only refinement removes.
bool NeedsRefinement(mlir::ModuleOp module);

struct PaddingRequest {
  proto::SizeRules symbols;
  bool takes_no_size = false;  // Set if the error is that the model refuses every one of them.
};

// A copy of `entry` that takes the static types `arguments` and calls nothing, or null after an
// error. The module must have passed CheckSupported and PrepareOps, and its functions' signatures
// must be valid. With `request`, those types are bounds, and the copy is padded (padding/padder.h).
mlir::OwningOpRef<mlir::func::FuncOp> Refine(mlir::func::FuncOp entry, mlir::TypeRange arguments,
                                             PaddingRequest* request = nullptr);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_REFINE_H_
