// Takes an imported module to static shapes: those of its arguments, or else the bounds of ranges.

#ifndef GEMMSMITH_COMPILER_SIZED_MODULE_H_
#define GEMMSMITH_COMPILER_SIZED_MODULE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/bounds.h"
#include "compiler/sizes.h"
#include "ir/entry.h"
#include "mlir/IR/OwningOpRef.h"
#include "runtime/signature.h"

namespace gemmsmith {

struct CompileOptions;

// A symbolic module is refined as soon as all its sizes are known. Call the methods in their order.
class SizedModule {
 public:
  static absl::StatusOr<SizedModule> Create(mlir::OwningOpRef<mlir::ModuleOp> module);

  mlir::ModuleOp module() const { return module_.get(); }
  mlir::func::FuncOp entry() const { return EntryFunction(module()); }
  const Signature& signature() const { return signature_; }

  // The entry, or once the module is padded, a function for each bound.
  std::vector<mlir::func::FuncOp> Functions() const;

  // Takes the shapes, ranges and bounds of the options.
  absl::Status Declare(const CompileOptions& options, const Capabilities& capabilities);

  // The arguments must exist.
  absl::Status SetShapes(const std::map<int, std::vector<int64_t>>& shapes);
  void SetRole(int argument, Stage role);

  // Fails if a size is neither known nor in a range, or if the model has refused its sizes.
  absl::Status CheckSized() const { return refined_ ? *refined_ : CheckSizesKnown(signature_); }

  // Does nothing if the shapes are static. It waits for the arguments' roles, which decide when
  // each size is known. `warn` may be null.
  absl::Status PadToRanges(const std::function<void(const std::string&)>& warn);

 private:
  absl::Status ReadSignature();
  absl::Status RefineIfSized();
  absl::Status TryCorners() const;
  absl::Status Pad();

  mlir::OwningOpRef<mlir::ModuleOp> module_;
  Signature signature_;
  ArgumentSizes sizes_;
  Bounds bounds_;
  std::vector<int64_t> examples_;        // Of the signature's sizes, from --shape-near.
  std::optional<absl::Status> refined_;  // Empty until refining or padding has been tried.
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_SIZED_MODULE_H_
