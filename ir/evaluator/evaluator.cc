#include "ir/evaluator/evaluator.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "ir/evaluator/arrays.h"
#include "ir/evaluator/operations.h"
#include "ir/ops.h"
#include "ir/stablehlo/input_ops.h"
#include "ir/types.h"

namespace gemmsmith {
namespace evaluator {
namespace {

namespace hlo = stablehlo;

using hlo::FlattenTuples;
using mlir::Operation;
using mlir::Value;

absl::Status CheckGiven(mlir::TypeRange types, llvm::ArrayRef<Tensor> given) {
  const auto specs = llvm::map_to_vector(FlattenTuples(types), [](mlir::Type type) {
    return ToTensorSpec(mlir::cast<mlir::RankedTensorType>(type));
  });
  if (specs.size() != given.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the graph takes ", specs.size(), " tensors, but was given ", given.size()));
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i] == given[i].spec()) continue;
    return absl::InvalidArgumentError(absl::StrCat("argument ", i, " must be a ",
                                                   specs[i].ToString(), ", but is a ",
                                                   given[i].spec().ToString()));
  }
  return absl::OkStatus();
}

// Runs blocks, control flow and tuples, and leaves every other op to Compute.
class Interpreter {
 public:
  explicit Interpreter(Observer observer = nullptr) : observer_(observer) {}

  Results Run(mlir::Block& block, llvm::ArrayRef<Tensor> arguments) {
    Bind(block.getArguments(), arguments);
    const LastUses& last_uses = LastUsesIn(block);
    for (Operation& op : block.without_terminator()) {
      GS_ASSIGN_OR_RETURN(const std::vector<Tensor> operands, OperandsOf(&op));
      GS_ASSIGN_OR_RETURN(const std::vector<Tensor> results, Run(&op, operands));
      if (observer_) observer_(&op, results);
      Bind(op.getResults(), results);
      if (const auto dead = last_uses.find(&op); dead != last_uses.end()) {
        for (Value value : dead->second) values_.erase(value);
      }
    }
    return OperandsOf(block.getTerminator());
  }

  Results Run(Operation* op, llvm::ArrayRef<Tensor> operands) {
    if (mlir::isa<hlo::TupleOp>(op)) return operands.vec();
    if (auto part = mlir::dyn_cast<hlo::GetTupleElementOp>(op)) {
      const auto tuple = mlir::cast<mlir::TupleType>(part.getOperand().getType());
      const size_t first = FlattenTuples(tuple.getTypes().take_front(part.getIndex())).size();
      return operands.slice(first, FlattenTuples(op->getResultTypes()).size()).vec();
    }
    if (auto call = mlir::dyn_cast<mlir::func::CallOp>(op)) {
      auto callee = symbols_.lookupNearestSymbolFrom<mlir::func::FuncOp>(op, call.getCalleeAttr());
      if (!callee || callee.isExternal()) return CannotEvaluate(op);
      return Run(callee.front(), operands);
    }
    if (auto loop = mlir::dyn_cast<hlo::WhileOp>(op)) return RunLoop(loop, operands.vec());
    if (mlir::isa<hlo::CaseOp>(op)) {
      const Bits index = std::min<Bits>(Load(operands[0], 0), op->getNumRegions() - 1);
      return Run(op->getRegion(index).front(), {});
    }
    if (auto fusion = mlir::dyn_cast<FusionOp>(op)) return Run(fusion.getBody().front(), operands);
    if (auto assertion = mlir::dyn_cast<AssertOp>(op)) {
      if (Load(operands[0], 0) != 0) return std::vector<Tensor>();
      return absl::OutOfRangeError(assertion.getMessage().str());
    }
    absl::Status region_status;
    const bool has_region = op->getNumRegions() != 0 && !op->getRegion(0).empty();
    Results results = Compute(
        op, operands, has_region ? FunctionOf(op->getRegion(0).front(), region_status) : nullptr);
    return region_status.ok() ? std::move(results) : region_status;
  }

 private:
  // The values of a block that each of its ops is the last to need.
  using LastUses = llvm::DenseMap<Operation*, llvm::SmallVector<Value, 2>>;

  const LastUses& LastUsesIn(mlir::Block& block) {
    const auto [entry, is_new] = last_uses_.try_emplace(&block);
    if (!is_new) return entry->second;
    for (Operation& op : block) {
      for (Value value : op.getResults()) {
        Operation* last = &op;
        for (Operation* user : value.getUsers()) {
          Operation* here = block.findAncestorOpInBlock(*user);
          if (here != nullptr && last->isBeforeInBlock(here)) last = here;
        }
        entry->second[last].push_back(value);
      }
    }
    return entry->second;
  }

  void Bind(mlir::ValueRange values, llvm::ArrayRef<Tensor> tensors) {
    for (Value value : values) {
      const size_t count = FlattenTuples(value.getType()).size();
      values_[value] = tensors.take_front(count).vec();
      tensors = tensors.drop_front(count);
    }
  }

  Results OperandsOf(Operation* op) const {
    std::vector<Tensor> tensors;
    for (Value operand : op->getOperands()) {
      const auto found = values_.find(operand);
      if (found == values_.end()) {
        return absl::InvalidArgumentError("cannot evaluate a region that uses an outer value");
      }
      llvm::append_range(tensors, found->second);
    }
    return tensors;
  }

  Results RunLoop(hlo::WhileOp loop, std::vector<Tensor> carried) {
    while (true) {
      GS_ASSIGN_OR_RETURN(const std::vector<Tensor> again, Run(loop.getCond().front(), carried));
      if (Load(again[0], 0) == 0) return carried;
      GS_ASSIGN_OR_RETURN(carried, Run(loop.getBody().front(), carried));
    }
  }

  // A block that is not straight-line code runs like any other, and may fail into `status`.
  ScalarFunction FunctionOf(mlir::Block& block, absl::Status& status) {
    if (std::optional<ScalarProgram> program = ToProgram(block)) return *std::move(program);
    return [this, &block, &status](const Bits* given, Bits* returned) {
      if (status.ok()) status = RunOnScalars(block, given, returned);
    };
  }

  absl::Status RunOnScalars(mlir::Block& block, const Bits* given, Bits* returned) {
    std::vector<Tensor> arguments;
    for (Value argument : block.getArguments()) {
      GS_ASSIGN_OR_RETURN(arguments.emplace_back(),
                          Tensor::Allocate(ToTensorSpec(TypeOf(argument))));
      Store(arguments.back(), 0, *given++);
    }
    GS_ASSIGN_OR_RETURN(const std::vector<Tensor> results, Run(block, arguments));
    for (const Tensor& result : results) *returned++ = Load(result, 0);
    return absl::OkStatus();
  }

  Observer observer_;
  llvm::DenseMap<Value, std::vector<Tensor>> values_;
  std::map<mlir::Block*, LastUses> last_uses_;
  mlir::SymbolTableCollection symbols_;
};

}  // namespace
}  // namespace evaluator

absl::StatusOr<std::vector<Tensor>> EvaluateFunction(mlir::func::FuncOp function,
                                                     llvm::ArrayRef<Tensor> arguments,
                                                     Observer observer) {
  if (function.isExternal()) return evaluator::CannotEvaluate(function);
  GS_RETURN_IF_ERROR(evaluator::CheckGiven(function.getArgumentTypes(), arguments));
  return evaluator::Interpreter(observer).Run(function.front(), arguments);
}

absl::StatusOr<std::vector<Tensor>> EvaluateOp(mlir::Operation* op,
                                               llvm::ArrayRef<Tensor> operands) {
  GS_RETURN_IF_ERROR(evaluator::CheckGiven(op->getOperandTypes(), operands));
  return evaluator::Interpreter().Run(op, operands);
}

absl::StatusOr<Tensor> ToTensor(mlir::DenseElementsAttr attribute) {
  if (!stablehlo::IsSupportedTensor(attribute.getType())) {
    return absl::InvalidArgumentError("cannot evaluate a constant of an unsupported type");
  }
  GS_ASSIGN_OR_RETURN(
      const Tensor tensor,
      Tensor::Allocate(ToTensorSpec(mlir::cast<mlir::RankedTensorType>(attribute.getType()))));
  if (attribute.empty()) return tensor;
  if (attribute.isSplat()) {
    evaluator::Fill(evaluator::FirstElement(attribute), tensor);
  } else if (tensor.spec().type == proto::I1) {
    llvm::copy(attribute.getValues<bool>(), static_cast<uint8_t*>(tensor.data()));
  } else {
    std::memcpy(tensor.data(), attribute.getRawData().data(), tensor.spec().bytes());
  }
  return tensor;
}

mlir::DenseElementsAttr ToAttribute(mlir::MLIRContext* context, const Tensor& tensor) {
  const TensorSpec& spec = tensor.spec();
  const auto type = mlir::RankedTensorType::get(spec.shape, FromElementType(context, spec.type));
  const llvm::ArrayRef<char> bytes(static_cast<const char*>(tensor.data()), spec.bytes());
  if (spec.type != proto::I1) return mlir::DenseElementsAttr::getFromRawBuffer(type, bytes);
  const llvm::SmallVector<bool> flags(bytes.begin(), bytes.end());
  return mlir::DenseElementsAttr::get(type, llvm::ArrayRef(flags));
}

}  // namespace gemmsmith
