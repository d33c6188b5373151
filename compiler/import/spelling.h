// What the rules that replace an op without a class have in common.

#ifndef GEMMSMITH_COMPILER_IMPORT_SPELLING_H_
#define GEMMSMITH_COMPILER_IMPORT_SPELLING_H_

#include <optional>

#include "ir/stablehlo/elementwise.h"
#include "ir/stablehlo/ops.h"
#include "ir/types.h"

namespace gemmsmith {

// An entry of the dictionary that configures a custom call, or null.
inline mlir::IntegerAttr SettingOf(mlir::Operation* call, llvm::StringRef key) {
  for (llvm::StringRef name : {"mhlo.backend_config", "backend_config", "mhlo.attributes"}) {
    auto settings = call->getAttrOfType<mlir::DictionaryAttr>(name);
    if (settings && settings.contains(key)) return settings.getAs<mlir::IntegerAttr>(key);
  }
  return nullptr;
}

// One op, which may be invalid. The verifier judges what replaces it, so each rule checks only what
// it reads.
class Spelling {
 public:
  explicit Spelling(mlir::Operation* op) : op_(op), builder_(op->getLoc(), op) {}

 protected:
  llvm::StringRef Name() const { return op_->getName().getStringRef(); }
  mlir::Value Operand(unsigned index) const { return op_->getOperand(index); }
  mlir::RankedTensorType ResultType() const { return TypeOf(op_->getResult(0)); }

  // Whether the op has that many operands and results, all of them tensors.
  bool Has(unsigned operands, unsigned results = 1) const {
    const auto is_tensor = llvm::IsaPred<mlir::RankedTensorType>;
    if (op_->getNumOperands() == operands && op_->getNumResults() == results &&
        llvm::all_of(op_->getOperandTypes(), is_tensor) &&
        llvm::all_of(op_->getResultTypes(), is_tensor)) {
      return true;
    }
    op_->emitOpError() << "needs " << operands << " operands and " << results
                       << " results, all tensors";
    return false;
  }

  template <typename Attribute>
  Attribute Required(llvm::StringRef name) const {
    auto attribute = op_->getAttrOfType<Attribute>(name);
    if (!attribute) op_->emitOpError() << "needs a valid attribute '" << name << "'";
    return attribute;
  }

  std::optional<int64_t> RequiredDimension(llvm::StringRef name, int64_t rank) const {
    auto attribute = Required<mlir::IntegerAttr>(name);
    if (!attribute) return std::nullopt;
    if (attribute.getValue().ult(rank)) return attribute.getValue().getZExtValue();
    op_->emitOpError() << "needs a '" << name << "' below the rank, " << rank;
    return std::nullopt;
  }

  mlir::LogicalResult Replace(mlir::ValueRange values) {
    if (!llvm::equal(values.getTypes(), op_->getResultTypes())) {
      return op_->emitOpError() << "gives (" << values.getTypes() << "), but declares ("
                                << op_->getResultTypes() << ")";
    }
    op_->replaceAllUsesWith(values);
    op_->erase();
    return mlir::success();
  }

  mlir::Value Apply(Elementwise kind, mlir::ValueRange operands, mlir::Type result = {}) {
    return CreateElementwise(builder_, op_->getLoc(), kind, operands, result);
  }

  mlir::Value Splat(mlir::RankedTensorType type, double value) {
    const mlir::Type element = type.getElementType();
    const mlir::Attribute scalar =
        element.isInteger()
            ? mlir::Attribute(builder_.getIntegerAttr(element, static_cast<int64_t>(value)))
            : builder_.getFloatAttr(element, value);
    return stablehlo::ConstantOp::create(builder_, mlir::DenseElementsAttr::get(type, scalar));
  }

  mlir::IntegerAttr Setting(llvm::StringRef key) const { return SettingOf(op_, key); }

  mlir::Operation* op_;
  mlir::ImplicitLocOpBuilder builder_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_SPELLING_H_
