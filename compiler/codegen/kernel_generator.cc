#include "compiler/codegen/kernel_generator.h"

#include <type_traits>

#include "base/fingerprint.h"
#include "ir/printing.h"

namespace gemmsmith {
namespace {

// Names, types and attributes are unique within their context, where their addresses identify them
// more cheaply than their text.
std::string Encode(FusionOp fusion, bool as_text) {
  std::string key;
  llvm::DenseMap<mlir::Value, uint64_t> numbers;
  const auto append = [&](uint64_t word) {
    key.append(reinterpret_cast<const char*>(&word), sizeof(word));
  };
  const auto identify = [&](auto uniqued) {
    if (!as_text) return append(reinterpret_cast<uintptr_t>(uniqued.getAsOpaquePointer()));
    llvm::raw_string_ostream text(key);
    if constexpr (std::is_convertible_v<decltype(uniqued), mlir::Attribute>) {
      text << StableText(uniqued) << ';';
    } else {
      text << uniqued << ';';
    }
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

}  // namespace

std::string FusionKey(FusionOp fusion) { return Encode(fusion, /*as_text=*/false); }

std::string FusionSymbol(FusionOp fusion) {
  return "fusion_" + Fingerprint(Encode(fusion, /*as_text=*/true));
}

}  // namespace gemmsmith
