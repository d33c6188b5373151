// Views: transpose, broadcast_in_dim, slice, reshape and windows change only offset and strides.

#ifndef GEMMSMITH_IR_VIEWS_H_
#define GEMMSMITH_IR_VIEWS_H_

#include <cstdint>
#include <optional>

#include "llvm/ADT/SmallVector.h"
#include "mlir/IR/Value.h"

namespace gemmsmith {

// A value as elements of a dense, row-major `base`. Dimensions of size 1 have stride 0.
struct View {
  mlir::Value base;
  int64_t offset = 0;
  llvm::SmallVector<int64_t> shape;
  llvm::SmallVector<int64_t> strides;

  // Whether the elements lie side by side in row-major order.
  bool IsDense() const;

  // Whether it is dense and covers all of `base`, so that only the shape differs.
  bool IsWholeBase() const;
};

bool IsViewOp(mlir::Operation* op);

// Follows view ops back to the first value that is not one. Once the `contiguous` ops have been
// placed, this always succeeds.
std::optional<View> ResolveView(mlir::Value value);

// Whether `value` is a strided view of sliding windows.
bool IsViewOfWindows(mlir::Value value);

// The uses of `value` and of its views, by ops that are not views.
llvm::SmallVector<mlir::OpOperand*> ReadersOf(mlir::Value value);

// The first value behind `value` that is not a view.
mlir::Value ViewBase(mlir::Value value);

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_VIEWS_H_
