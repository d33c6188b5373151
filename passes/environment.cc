#include "passes/environment.h"

#include <utility>

#include "mlir/IR/BuiltinOps.h"

namespace gemmsmith {
namespace {

class FunctionPass : public mlir::PassWrapper<FunctionPass, mlir::OperationPass<mlir::ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FunctionPass)

  FunctionPass(llvm::StringRef name, std::function<mlir::LogicalResult(mlir::func::FuncOp)> run)
      : name_(name), run_(std::move(run)) {}

  llvm::StringRef getName() const override { return name_; }
  llvm::StringRef getArgument() const override { return name_; }

  void runOnOperation() override {
    for (auto function : getOperation().getOps<mlir::func::FuncOp>()) {
      if (mlir::failed(run_(function))) signalPassFailure();
    }
  }

 private:
  llvm::StringRef name_;
  std::function<mlir::LogicalResult(mlir::func::FuncOp)> run_;
};

}  // namespace

void PassEnvironment::Explain(llvm::StringRef pass, mlir::Location location,
                              const llvm::Twine& text) const {
  if (explain) mlir::emitRemark(location) << pass << ": " << text;
}

std::unique_ptr<mlir::Pass> CreateFunctionPass(
    llvm::StringRef name, std::function<mlir::LogicalResult(mlir::func::FuncOp)> run) {
  return std::make_unique<FunctionPass>(name, std::move(run));
}

}  // namespace gemmsmith
