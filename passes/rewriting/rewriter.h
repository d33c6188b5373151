// Applies a rewrite to every op of a function in one forward sweep, in linear time.

#ifndef GEMMSMITH_PASSES_REWRITING_REWRITER_H_
#define GEMMSMITH_PASSES_REWRITING_REWRITER_H_

#include <vector>

#include "ir/stages.h"
#include "llvm/ADT/DenseMap.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/rewriting/builder.h"

namespace gemmsmith {

// The op in the function's own block that is `op`, or holds it.
mlir::Operation* Outermost(mlir::Operation* op);

// The ops of the function's graph blocks in order, each after those in its regions. Those blocks
// are its own, and those of a while or a case in it. Others work on single elements, and rewrites
// leave them alone.
std::vector<mlir::Operation*> GraphOps(mlir::func::FuncOp function);

class Rewriter final : private mlir::OpBuilder::Listener {
 public:
  explicit Rewriter(mlir::func::FuncOp function) : function_(function) {}

  // Calls `rewrite` on each op, and then on the ops that it created. It returns whether it changed
  // anything, and so does this. Unused ops are erased on the way.
  bool Sweep(llvm::function_ref<bool(mlir::Operation*)> rewrite);

  GraphBuilder Before(mlir::Operation* op) { return GraphBuilder(op, this); }

  // These also erase whatever only `op` used. Replace returns true, for a rewrite to return.
  bool Replace(mlir::Operation* op, mlir::ValueRange values);
  void EraseIfUnused(mlir::Operation* op);
  void SetOperand(mlir::OpOperand& operand, mlir::Value value);

  StageAnalysis& stages() { return stages_; }
  // Whether the two run equally often: in one block, and in one stage.
  bool RunTogether(mlir::Operation* a, mlir::Operation* b);

 private:
  void notifyOperationInserted(mlir::Operation* op, mlir::OpBuilder::InsertPoint) override;
  void Erase(mlir::Operation* op);
  void Schedule(llvm::ArrayRef<mlir::Operation*> ops);

  mlir::func::FuncOp function_;
  StageAnalysis stages_;
  // A stack of ops to visit. An entry counts only while `scheduled_` points at it.
  std::vector<mlir::Operation*> pending_;
  llvm::DenseMap<mlir::Operation*, size_t> scheduled_;
  std::vector<mlir::Operation*> created_;
  llvm::DenseSet<mlir::Operation*> alive_;
};

void EraseUnusedOps(mlir::func::FuncOp function);
void MergeEqualOps(mlir::func::FuncOp function);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_REWRITING_REWRITER_H_
