// What passes know beyond the graph.

#ifndef GEMMSMITH_PASSES_ENVIRONMENT_H_
#define GEMMSMITH_PASSES_ENVIRONMENT_H_

#include <functional>
#include <memory>

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"
#include "passes/quantize_options.h"
#include "passes/rewrite_forms.h"
#include "passes/target.h"

namespace gemmsmith {

struct PassEnvironment {
  const Target* target = nullptr;
  bool fast_math = false;
  bool tf32 = false;
  bool explain = false;
  QuantizeOptions quantize = {};
  RewriteRacer race = nullptr;  // Null if nothing may be timed.

  // Under `explain`, says what `pass` did at `location`, or why it held back, as a remark.
  void Explain(llvm::StringRef pass, mlir::Location location, const llvm::Twine& text) const;
};

// A pass over each of the module's functions. `name` is a literal, such as "fuse-baddbmm".
std::unique_ptr<mlir::Pass> CreateFunctionPass(
    llvm::StringRef name, std::function<mlir::LogicalResult(mlir::func::FuncOp)> run);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_ENVIRONMENT_H_
