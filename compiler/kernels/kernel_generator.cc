#include "compiler/kernels/kernel_generator.h"

namespace gemmsmith {

// Names, types and attributes are unique within their context, so their addresses identify them.
std::string FusionKey(FusionOp fusion) {
  std::string key;
  llvm::DenseMap<mlir::Value, uint64_t> numbers;
  const auto append = [&](uint64_t word) {
    key.append(reinterpret_cast<const char*>(&word), sizeof(word));
  };
  const auto identify = [&](auto uniqued) {
    append(reinterpret_cast<uintptr_t>(uniqued.getAsOpaquePointer()));
  };
  const auto define = [&](mlir::ValueRange values) {
    append(values.size());
    for (mlir::Value value : values) {
      identify(value.getType());
      numbers.try_emplace(value, numbers.size());
    }
  };
  fusion->walk<mlir::WalkOrder::PreOrder>([&](mlir::Operation* op) {
    identify(op->getName());
    identify(op->getAttrDictionary());
    append(op->getNumOperands());
    if (op != fusion) {
      for (mlir::Value operand : op->getOperands()) append(numbers.lookup(operand));
    }
    define(op->getResults());
    for (mlir::Region& region : op->getRegions()) define(region.getArguments());
  });
  return key;
}

}  // namespace gemmsmith
