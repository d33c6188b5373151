#include "ir/views.h"

#include "ir/ops.h"
#include "ir/stablehlo/ops.h"
#include "ir/types.h"

namespace gemmsmith {
namespace {

// Hands out the input's dimensions, innermost first, to those of `result`. A new dimension may
// span several old ones only if they lie one after the other.
bool Reshape(const View& input, View& result) {
  int64_t next = std::ssize(input.shape) - 1;
  int64_t available = 1;
  int64_t stride = 0;
  for (int64_t d = std::ssize(result.shape) - 1; d >= 0; --d) {
    const int64_t size = result.shape[d];
    while (available % size != 0) {
      if (input.shape[next] != 1) {
        if (available == 1) stride = input.strides[next];
        if (input.strides[next] != stride * available) return false;
        available *= input.shape[next];
      }
      --next;
    }
    result.strides[d] = stride;
    stride *= size;
    available /= size;
  }
  return true;
}

// The view of a value that has its own memory.
View DenseView(mlir::Value value) {
  View view{.base = value, .shape = llvm::to_vector(ShapeOf(value))};
  view.strides.resize(view.shape.size());
  int64_t stride = 1;
  for (int64_t d = std::ssize(view.shape) - 1; d >= 0; --d) {
    view.strides[d] = view.shape[d] == 1 ? 0 : stride;
    stride *= view.shape[d];
  }
  return view;
}

// The view that the view op `op` makes of `input`. Empty for a reshape that strides cannot express.
std::optional<View> ApplyViewOp(mlir::Operation* op, const View& input) {
  View view{.base = input.base,
            .offset = input.offset,
            .shape = llvm::to_vector(ShapeOf(op->getResult(0)))};
  view.strides.resize(view.shape.size());
  if (llvm::is_contained(view.shape, 0)) return view;
  const size_t rank = input.shape.size();
  if (auto transpose = mlir::dyn_cast<stablehlo::TransposeOp>(op)) {
    for (size_t d = 0; d < rank; ++d)
      view.strides[d] = input.strides[transpose.getPermutation()[d]];
  } else if (auto broadcast = mlir::dyn_cast<stablehlo::BroadcastInDimOp>(op)) {
    for (size_t d = 0; d < rank; ++d) {
      view.strides[broadcast.getBroadcastDimensions()[d]] = input.strides[d];
    }
  } else if (auto slice = mlir::dyn_cast<stablehlo::SliceOp>(op)) {
    for (size_t d = 0; d < rank; ++d) {
      view.offset += input.strides[d] * slice.getStartIndices()[d];
      if (view.shape[d] > 1) view.strides[d] = input.strides[d] * slice.getStrides()[d];
    }
  } else if (auto windows = mlir::dyn_cast<WindowsOp>(op)) {
    for (size_t d = 0; d < rank; ++d) {
      if (view.shape[d] > 1) view.strides[d] = input.strides[d] * windows.getStrides()[d];
      if (view.shape[rank + d] > 1) {
        view.strides[rank + d] = input.strides[d] * windows.getDilations()[d];
      }
    }
  } else if (!Reshape(input, view)) {
    return std::nullopt;
  }
  for (auto [size, stride] : llvm::zip(view.shape, view.strides)) {
    if (size == 1) stride = 0;
  }
  return view;
}

}  // namespace

bool View::IsDense() const {
  if (llvm::is_contained(shape, 0)) return true;
  int64_t expected = 1;
  for (int64_t d = std::ssize(shape) - 1; d >= 0; --d) {
    if (shape[d] != 1 && strides[d] != expected) return false;
    expected *= shape[d];
  }
  return true;
}

bool View::IsWholeBase() const {
  return IsDense() && mlir::ShapedType::getNumElements(shape) == CountOf(base);
}

bool IsViewOp(mlir::Operation* op) {
  return mlir::isa_and_nonnull<stablehlo::TransposeOp, stablehlo::BroadcastInDimOp,
                               stablehlo::SliceOp, stablehlo::ReshapeOp, WindowsOp>(op);
}

std::optional<View> ResolveView(mlir::Value value) {
  llvm::SmallVector<mlir::Operation*> chain;
  for (; IsViewOp(value.getDefiningOp()); value = chain.back()->getOperand(0)) {
    chain.push_back(value.getDefiningOp());
  }
  std::optional<View> view = DenseView(value);
  for (mlir::Operation* op : llvm::reverse(chain)) {
    if (view) view = ApplyViewOp(op, *view);
  }
  return view;
}

bool IsViewOfWindows(mlir::Value value) {
  for (mlir::Operation* op = value.getDefiningOp(); IsViewOp(op);
       op = op->getOperand(0).getDefiningOp()) {
    if (mlir::isa<WindowsOp>(op)) return ResolveView(value).has_value();
  }
  return false;
}

llvm::SmallVector<mlir::OpOperand*> ReadersOf(mlir::Value value) {
  llvm::SmallVector<mlir::OpOperand*> readers;
  llvm::SmallVector<mlir::Value> pending = {value};
  while (!pending.empty()) {
    for (mlir::OpOperand& use : pending.pop_back_val().getUses()) {
      if (IsViewOp(use.getOwner())) {
        pending.push_back(use.getOwner()->getResult(0));
      } else {
        readers.push_back(&use);
      }
    }
  }
  return readers;
}

mlir::Value ViewBase(mlir::Value value) {
  while (IsViewOp(value.getDefiningOp())) value = value.getDefiningOp()->getOperand(0);
  return value;
}

}  // namespace gemmsmith
