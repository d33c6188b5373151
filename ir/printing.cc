#include "ir/printing.h"

#include <cstdint>

#include "mlir/IR/AsmState.h"

namespace gemmsmith {
namespace {

constexpr char kUnknownPlace[] = "an unknown place";

mlir::FileLineColLoc FindPlace(mlir::Location location) {
  return location->findInstanceOf<mlir::FileLineColLoc>();
}

mlir::OpPrintingFlags StableFlags() {
  return mlir::OpPrintingFlags()
      .printGenericOpForm(false)
      .enableDebugInfo(false)
      .elideLargeElementsAttrs(INT64_MAX)
      .assumeVerified();
}

}  // namespace

std::string PlaceOf(mlir::Location location) {
  const mlir::FileLineColLoc place = FindPlace(location);
  return place ? LineOf(place) + ":" + std::to_string(place.getColumn()) : kUnknownPlace;
}

std::string LineOf(mlir::Location location) {
  const mlir::FileLineColLoc place = FindPlace(location);
  return place ? place.getFilename().str() + ":" + std::to_string(place.getLine()) : kUnknownPlace;
}

std::string MessageAt(mlir::Location location, llvm::StringRef severity, llvm::StringRef text) {
  if (!FindPlace(location)) return text.str();
  return PlaceOf(location) + ": " + severity.str() + ": " + text.str();
}

std::string StableText(mlir::Operation* op) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  op->print(stream, StableFlags());
  return text;
}

std::string StableText(mlir::Attribute attribute) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  mlir::AsmState state(attribute.getContext(), StableFlags());
  attribute.print(stream, state);
  return text;
}

}  // namespace gemmsmith
