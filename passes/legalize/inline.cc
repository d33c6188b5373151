// Rebuilds each public function in one walk, in which a value stands for the tensors inside it.

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/legalize/steps.h"

namespace gemmsmith::legalize {
namespace {

using mlir::Operation;
using mlir::Value;
using mlir::func::FuncOp;
using stablehlo::FlattenTuples;

// Copies one activation of a function.
class Copier {
 public:
  explicit Copier(const mlir::SymbolTable& symbols) : symbols_(symbols) {}

  void CopyRegion(mlir::Region& from, mlir::Region& to) {
    if (from.empty()) return;
    mlir::Block& block = to.emplaceBlock();
    for (Value argument : from.getArguments()) {
      for (mlir::Type type : FlattenTuples(argument.getType())) {
        block.addArgument(type, argument.getLoc());
      }
    }
    CopyBody(from.front(), block.getArguments(), block);
    Copy(from.front().getTerminator(), block);
  }

 private:
  void CopyBody(mlir::Block& from, mlir::ValueRange arguments, mlir::Block& to) {
    Bind(from.getArguments(), arguments);
    for (Operation& op : from.without_terminator()) Bind(op.getResults(), Copy(&op, to));
  }

  Values Copy(Operation* op, mlir::Block& to) {
    Values operands = OperandsOf(op);
    if (mlir::isa<stablehlo::TupleOp>(op)) return operands;
    if (auto part = mlir::dyn_cast<stablehlo::GetTupleElementOp>(op)) {
      const auto tuple = mlir::cast<mlir::TupleType>(part.getOperand().getType());
      const size_t first = FlattenTuples(tuple.getTypes().take_front(part.getIndex())).size();
      return Values(
          llvm::ArrayRef(operands).slice(first, FlattenTuples(op->getResultTypes()).size()));
    }
    if (auto call = mlir::dyn_cast<mlir::func::CallOp>(op)) {
      mlir::Block& body = symbols_.lookup<FuncOp>(call.getCallee()).front();
      Copier callee(symbols_);
      callee.CopyBody(body, operands, to);
      return callee.OperandsOf(body.getTerminator());
    }
    Operation* copy =
        Operation::create(op->getLoc(), op->getName(), FlattenTuples(op->getResultTypes()),
                          operands, op->getRawDictionaryAttrs(), op->getPropertiesStorage(),
                          /*successors=*/{}, op->getNumRegions());
    to.push_back(copy);
    for (auto [from, region] : llvm::zip(op->getRegions(), copy->getRegions())) {
      CopyRegion(from, region);
    }
    return copy->getResults();
  }

  void Bind(mlir::ValueRange values, mlir::ValueRange tensors) {
    for (Value value : values) {
      const size_t count = FlattenTuples(value.getType()).size();
      copies_[value] = tensors.take_front(count);
      tensors = tensors.drop_front(count);
    }
  }

  Values OperandsOf(Operation* op) {
    Values tensors;
    for (Value operand : op->getOperands()) tensors.append(copies_[operand]);
    return tensors;
  }

  const mlir::SymbolTable& symbols_;
  llvm::DenseMap<Value, llvm::SmallVector<Value, 1>> copies_;
};

}  // namespace

void InlineAndFlatten(mlir::ModuleOp module) {
  const mlir::SymbolTable symbols(module);
  // No function changes until all have been copied, since one public function may call another.
  llvm::SmallVector<std::pair<FuncOp, FuncOp>> functions;
  for (FuncOp function : module.getOps<FuncOp>()) {
    FuncOp copy;
    if (function.isPublic()) {
      copy = function.cloneWithoutRegions();
      Copier(symbols).CopyRegion(function.getBody(), copy.getBody());
    }
    functions.emplace_back(function, copy);
  }
  for (auto [function, copy] : functions) {
    function.erase();
    if (!copy) continue;
    copy.setType(mlir::FunctionType::get(module.getContext(),
                                         FlattenTuples(copy.getArgumentTypes()),
                                         FlattenTuples(copy.getResultTypes())));
    module.push_back(copy);
  }
}

}  // namespace gemmsmith::legalize
