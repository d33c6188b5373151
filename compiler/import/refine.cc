#include "compiler/import/refine.h"

#include <optional>
#include <vector>

#include "compiler/import/dynamic_ops.h"
#include "compiler/import/limits.h"
#include "compiler/import/padding/padder.h"
#include "compiler/import/refusals.h"
#include "compiler/import/respell.h"
#include "compiler/import/result_types.h"
#include "ir/evaluator/evaluator.h"
#include "ir/ops.h"
#include "ir/stablehlo/input_ops.h"
#include "ir/types.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/IR/Verifier.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using mlir::failure;
using mlir::LogicalResult;
using mlir::Operation;
using mlir::success;
using mlir::Value;
using mlir::func::FuncOp;
using Values = llvm::SmallVector<Value>;

// Whether `type` is `declared`, with a size for each `?`.
bool Refines(mlir::Type type, mlir::Type declared) {
  auto tuple = mlir::dyn_cast<mlir::TupleType>(type);
  auto declared_tuple = mlir::dyn_cast<mlir::TupleType>(declared);
  if (tuple || declared_tuple) {
    return tuple && declared_tuple && tuple.size() == declared_tuple.size() &&
           llvm::all_of_zip(tuple.getTypes(), declared_tuple.getTypes(), Refines);
  }
  return mlir::getElementTypeOrSelf(type) == mlir::getElementTypeOrSelf(declared) &&
         succeeded(mlir::verifyCompatibleShape(type, declared));
}

bool IsSmall(Value value) {
  return mlir::isa<mlir::RankedTensorType>(value.getType()) && CountOf(value) <= kMaxShapeElements;
}

// Whether the op could be arithmetic on sizes, and so is surely cheap to evaluate. An iota stays,
// since the rewrites know causal masks by it.
bool MayComputeSizes(Operation* op) {
  if (op->getNumOperands() == 0 || op->getNumResults() == 0 || mlir::isa<hlo::ConvolutionOp>(op) ||
      !llvm::all_of(op->getResults(), IsSmall)) {
    return false;
  }
  if (op->getNumRegions() == 0) return true;
  return mlir::isa<hlo::ReduceOp>(op) &&
         llvm::all_of(op->getRegion(0).getOps(),
                      [](Operation& inner) { return inner.getNumRegions() == 0; });
}

void ReplaceResult(Value result, Value simpler, Values& results) {
  result.replaceAllUsesWith(simpler);
  std::ranges::replace(results, result, simpler);
}

// Replaces the results of a valid op by constants, if it is small and its operands are constants.
void Fold(Operation* op, Values& results) {
  if (!MayComputeSizes(op)) return;
  std::vector<Tensor> operands;
  for (Value operand : op->getOperands()) {
    auto constant = operand.getDefiningOp<hlo::ConstantOp>();
    if (!constant || !IsSmall(operand)) return;
    absl::StatusOr<Tensor> tensor = ToTensor(constant.getValue());
    if (!tensor.ok()) return;
    operands.push_back(*std::move(tensor));
  }
  const absl::StatusOr<std::vector<Tensor>> folded = EvaluateOp(op, operands);
  if (!folded.ok()) return;
  mlir::OpBuilder builder(op);
  for (auto [result, tensor] : llvm::zip(op->getResults(), *folded)) {
    ReplaceResult(
        result,
        hlo::ConstantOp::create(builder, op->getLoc(), ToAttribute(op->getContext(), tensor)),
        results);
  }
  op->erase();
}

class Refiner {
 public:
  // `padder` is null if no size varies.
  Refiner(mlir::ModuleOp module, padding::Padder* padder) : padder_(padder) {
    for (FuncOp function : module.getOps<FuncOp>()) functions_[function.getSymName()] = function;
  }

  // Copies the body of a function or a region to the end of `to`, and gives what it returns.
  mlir::FailureOr<Values> CopyBody(mlir::Region& from, mlir::ValueRange arguments,
                                   mlir::IRMapping& copies, mlir::Block& to) {
    Operation* owner = from.getParentOp();
    const bool ends =
        !from.empty() && !from.front().empty() &&
        (mlir::isa<FuncOp>(owner) ? mlir::isa<mlir::func::ReturnOp>(from.front().back())
                                  : mlir::isa<hlo::ReturnOp>(from.front().back()));
    if (!ends) return owner->emitOpError("needs a body that ends in a return");
    if (failed(CheckNesting(owner, ++depth_))) return failure();
    if (failed(Bind(owner, from.getArguments(), arguments, copies))) return failure();
    for (Operation& op : llvm::drop_end(from.front())) {
      if (failed(CheckOpCount(&op, ++ops_))) return failure();
      mlir::FailureOr<Values> results = Copy(&op, copies, to);
      if (failed(results) || HasFailed()) return failure();
      if (padder_ != nullptr) padder_->Conform(*results, op.getResultTypes(), to, op.getLoc());
      if (HasFailed() || failed(Bind(&op, op.getResults(), *results, copies))) return failure();
    }
    --depth_;
    return OperandsOf(&from.front().back(), copies);
  }

 private:
  bool HasFailed() const { return padder_ != nullptr && padder_->graph().failed(); }

  static LogicalResult Bind(Operation* op, mlir::ValueRange declared, mlir::ValueRange values,
                            mlir::IRMapping& copies) {
    if (declared.size() != values.size() ||
        !llvm::all_of_zip(values.getTypes(), declared.getTypes(), Refines)) {
      return op->emitOpError() << "declares (" << declared.getTypes() << "), but meets ("
                               << values.getTypes() << "). Check the arguments' sizes";
    }
    copies.map(declared, values);
    return success();
  }

  static mlir::FailureOr<Values> OperandsOf(Operation* op, const mlir::IRMapping& copies) {
    Values operands;
    for (Value operand : op->getOperands()) {
      if (!copies.contains(operand)) return op->emitOpError("uses a value before it is defined");
      operands.push_back(copies.lookup(operand));
    }
    return operands;
  }

  // The body of the function that `symbol` names, or null after an error.
  mlir::Region* BodyOf(Operation* user, mlir::Attribute symbol) const {
    auto name = mlir::dyn_cast_if_present<mlir::FlatSymbolRefAttr>(symbol);
    FuncOp function = name ? functions_.lookup(name.getValue()) : nullptr;
    if (function && !function.isExternal()) return &function.getBody();
    user->emitOpError("names no function with a body. Export the whole model");
    return nullptr;
  }

  mlir::FailureOr<Values> Inline(Operation* call, mlir::Attribute callee, mlir::ValueRange operands,
                                 mlir::Block& to) {
    mlir::Region* body = BodyOf(call, callee);
    if (body == nullptr) return failure();
    mlir::IRMapping copies;
    return CopyBody(*body, operands, copies, to);
  }

  mlir::FailureOr<Values> Copy(Operation* op, mlir::IRMapping& copies, mlir::Block& to) {
    const mlir::FailureOr<Values> operands = OperandsOf(op, copies);
    if (failed(operands)) return failure();
    if (mlir::isa<mlir::func::CallOp>(op)) return Inline(op, op->getAttr("callee"), *operands, to);
    if (op->getName().getStringRef() == "stablehlo.composite" &&
        op->getAttr("name") !=
            mlir::StringAttr::get(op->getContext(), AssertOp::getOperationName())) {
      return Inline(op, op->getAttr("decomposition"), *operands, to);
    }

    Operation* const previous = to.empty() ? nullptr : &to.back();
    Operation* copy = op->cloneWithoutRegions(copies);
    to.push_back(copy);
    // These only repeat the shapes of a custom call's results, and always come last.
    if (auto shapes = op->getAttrOfType<mlir::DenseIntElementsAttr>("indices_of_shape_operands");
        shapes && shapes.size() <= op->getNumOperands()) {
      copy->eraseOperands(op->getNumOperands() - shapes.size(), shapes.size());
    }
    const bool pads = padder_ != nullptr && padder_->Concerns(copy);
    padding::GivenSizes given;
    if (pads) {
      if (std::optional<Values> results = padder_->ReplaceShapeOp(copy)) return *std::move(results);
      given = padder_->FreezeSizes(copy);
    }
    if (IsDynamicOp(copy)) {
      const mlir::FailureOr<Operation*> replacement = CreateStaticOp(copy);
      if (failed(replacement)) return failure();
      std::exchange(copy, *replacement)->erase();
      if (copy == nullptr) return Values();
    }
    if (failed(CopyRegions(op, copy, copies)) || HasFailed()) return failure();
    // Only now are the results of a branch known.
    if (pads || (padder_ != nullptr && padder_->Concerns(copy))) return padder_->Pad(copy, given);
    if (failed(InferResultTypes(copy))) return failure();
    return Finish(copy, previous);
  }

  LogicalResult CopyRegions(Operation* op, Operation* copy, mlir::IRMapping& copies) {
    for (mlir::Region& region : copy->getRegions()) {
      mlir::Region* from = nullptr;
      if (op->isRegistered()) {
        from = &op->getRegion(region.getRegionNumber());
      } else {
        auto called = op->getAttrOfType<mlir::ArrayAttr>("called_computations");
        from = BodyOf(op, called && called.size() == 1 ? called[0] : nullptr);
        if (from == nullptr) return failure();
      }
      const bool loops = mlir::isa<hlo::WhileOp>(op);
      mlir::Block& block = region.emplaceBlock();
      for (mlir::Type type : loops ? mlir::TypeRange(copy->getOperands())
                                   : mlir::TypeRange(mlir::ValueRange(from->getArguments()))) {
        if (!hlo::IsSupportedTensorOrTuple(type))
          return op->emitOpError("needs a region of scalars");
        block.addArgument(type, op->getLoc());
      }
      Values arguments(block.getArguments());
      if (loops) SeeThroughLoop(op, copy, arguments);
      mlir::FailureOr<Values> results = CopyBody(*from, arguments, copies, block);
      if (failed(results)) return failure();
      if (padder_ != nullptr && region.getRegionNumber() > 0) {
        Operation* first = loops ? copy : &copy->getRegion(0).front().back();
        padder_->Match(*results, first->getOperands(), block, op->getLoc());
      }
      mlir::OpBuilder builder = mlir::OpBuilder::atBlockEnd(&block);
      hlo::ReturnOp::create(builder, from->front().back().getLoc(), *results);
    }
    return success();
  }

  // A size that a loop carries unchanged is as well known inside it as outside.
  void SeeThroughLoop(Operation* loop, Operation* copy, Values& arguments) {
    for (auto [argument, start] : llvm::zip(arguments, copy->getOperands())) {
      if (padder_ == nullptr) break;
      padding::PaddedGraph& graph = padder_->graph();
      graph.SetLayout(mlir::cast<mlir::BlockArgument>(argument), graph.Of(start).layout);
    }
    if (loop->getNumRegions() != 2 || loop->getRegion(1).empty()) return;
    mlir::Block& body = loop->getRegion(1).front();
    if (body.empty()) return;
    for (auto [argument, start, before, after] : llvm::zip(
             arguments, copy->getOperands(), body.getArguments(), body.back().getOperands())) {
      const bool is_size = KnownIntegers(start) || (padder_ && padder_->values().Varies(start));
      if (before == after && is_size) argument = start;
    }
  }

  // Respells, verifies and folds `op`, and all that was made for it since `previous`.
  mlir::FailureOr<Values> Finish(Operation* op, Operation* previous) {
    mlir::Block& block = *op->getBlock();
    Values results(op->getResults());
    if (op->getNumRegions() != 0 && failed(PrepareOps(op))) return failure();
    if (!op->isRegistered()) {
      // A user, which follows the results to whatever replaces them.
      mlir::OpBuilder builder = mlir::OpBuilder::atBlockEnd(&block);
      Operation* user = hlo::ReturnOp::create(builder, op->getLoc(), results);
      if (failed(Respell(op))) return failure();
      results = Values(user->getOperands());
      user->erase();
    }
    const auto first = previous == nullptr ? block.begin() : std::next(previous->getIterator());
    for (Operation& made : llvm::make_early_inc_range(llvm::make_range(first, block.end()))) {
      if (failed(mlir::verify(&made))) return failure();
      if (const Value simpler = padder_ == nullptr ? Value() : padder_->values().Follow(&made)) {
        ReplaceResult(made.getResult(0), simpler, results);
        made.erase();
      } else {
        Fold(&made, results);
      }
    }
    return results;
  }

  padding::Padder* padder_;
  llvm::StringMap<FuncOp> functions_;
  int depth_ = 0;
  int64_t ops_ = 0;
};

bool HasUnknownSize(mlir::Type type) {
  return type
      .walk([](mlir::RankedTensorType tensor) {
        return tensor.hasStaticShape() ? mlir::WalkResult::skip() : mlir::WalkResult::interrupt();
      })
      .wasInterrupted();
}

}  // namespace

bool NeedsRefinement(mlir::ModuleOp module) {
  llvm::DenseSet<mlir::Type> seen;
  const auto unknown = [&](mlir::Type type) {
    return seen.insert(type).second && HasUnknownSize(type);
  };
  const mlir::WalkResult walk = module.walk([&](Operation* op) {
    bool found = IsDynamicOp(op) || llvm::any_of(op->getResultTypes(), unknown);
    for (mlir::Region& region : op->getRegions()) {
      found = found || llvm::any_of(region.getArgumentTypes(), unknown);
    }
    return found ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
  });
  return walk.wasInterrupted();
}

mlir::OwningOpRef<FuncOp> Refine(FuncOp entry, mlir::TypeRange arguments, PaddingRequest* request) {
  mlir::OwningOpRef<FuncOp> refined = entry.cloneWithoutRegions();
  mlir::Block& block = refined->getBody().emplaceBlock();
  for (auto [type, argument] : llvm::zip(arguments, entry.getArguments())) {
    block.addArgument(type, argument.getLoc());
  }
  std::optional<padding::Padder> padder;
  if (request != nullptr) padder.emplace(*refined, request->symbols);
  mlir::IRMapping copies;
  const mlir::FailureOr<Values> results =
      Refiner(entry->getParentOfType<mlir::ModuleOp>(), padder ? &*padder : nullptr)
          .CopyBody(entry.getBody(), Values(block.getArguments()), copies, block);
  if (padder) request->takes_no_size = padder->graph().takes_no_size();
  if (failed(results)) return nullptr;
  const mlir::TypeRange types{mlir::ValueRange(*results)};
  Operation& end = entry.front().back();
  if (types.size() != entry.getNumResults() ||
      !llvm::all_of_zip(types, entry.getResultTypes(), Refines)) {
    end.emitOpError() << "returns (" << types << "), but its function declares ("
                      << entry.getResultTypes() << ")";
    return nullptr;
  }
  if (padder) {
    padder->graph().Finish(*results, end.getLoc());
    return padder->graph().failed() ? nullptr : std::move(refined);
  }
  mlir::OpBuilder builder = mlir::OpBuilder::atBlockEnd(&block);
  mlir::func::ReturnOp::create(builder, end.getLoc(), *results);
  refined->setFunctionType(builder.getFunctionType(arguments, types));
  refined->walk([](hlo::ConstantOp constant) {
    if (constant.use_empty()) constant.erase();
  });
  return refined;
}

}  // namespace gemmsmith
