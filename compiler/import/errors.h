// Turns MLIR's diagnostics into statuses.

#ifndef GEMMSMITH_COMPILER_IMPORT_ERRORS_H_
#define GEMMSMITH_COMPILER_IMPORT_ERRORS_H_

#include <string>

#include "absl/status/status.h"
#include "mlir/IR/Diagnostics.h"

namespace gemmsmith {

// While it lives, keeps the context's first error. Remarks and warnings pass on to other handlers.
class ErrorCollector {
 public:
  explicit ErrorCollector(mlir::MLIRContext* context);

  // The error as "file:line:col: error: ...", for use once something has failed.
  absl::Status ToStatus() const;

 private:
  mutable std::string message_;  // The handler writes it, even in a const collector.
  mlir::ScopedDiagnosticHandler handler_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_ERRORS_H_
