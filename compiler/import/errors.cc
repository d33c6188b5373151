#include "compiler/import/errors.h"

#include "compiler/import/refusals.h"
#include "ir/printing.h"

namespace gemmsmith {
namespace {

// A message may quote an attribute, and that may be a whole tensor.
constexpr size_t kMaxMessageBytes = 2000;

// MLIR's parser knows only that it cannot read an op. We know why.
std::string Explain(std::string message) {
  const llvm::StringRef text = message;
  if (text.contains("not found for custom op '") ||
      (text.starts_with("custom op '") && text.contains("' is unknown"))) {
    return RefuseOp(text.split("custom op '").second.split('\'').first);
  }
  if (message.size() > kMaxMessageBytes) message.replace(kMaxMessageBytes, message.size(), "...");
  return message;
}

}  // namespace

ErrorCollector::ErrorCollector(mlir::MLIRContext* context)
    : handler_(context, [this](mlir::Diagnostic& diagnostic) {
        if (diagnostic.getSeverity() != mlir::DiagnosticSeverity::Error) return mlir::failure();
        if (!message_.empty()) return mlir::success();
        message_ = MessageAt(diagnostic.getLocation(), "error", Explain(diagnostic.str()));
        return mlir::success();
      }) {}

absl::Status ErrorCollector::ToStatus() const {
  return absl::InvalidArgumentError(message_.empty() ? "the model is not valid" : message_);
}

}  // namespace gemmsmith
