#include "compiler/import/entry.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "compiler/import/errors.h"
#include "compiler/import/refusals.h"
#include "ir/padding.h"
#include "ir/stablehlo/input_ops.h"
#include "llvm/ADT/SetVector.h"

namespace gemmsmith {
namespace {

using llvm::StringRef;
using mlir::Operation;
using mlir::Value;
using mlir::func::FuncOp;

// For a function that may not be valid.
StringRef NameOf(FuncOp function) {
  const mlir::StringAttr name = function.getSymNameAttr();
  return name ? name.strref() : "";
}

// Builds a value of `type` from new arguments, which are added to the end of `block`.
Value FromArguments(mlir::ImplicitLocOpBuilder& builder, mlir::Block& block, mlir::Type type) {
  auto tuple = mlir::dyn_cast<mlir::TupleType>(type);
  if (!tuple) return block.addArgument(type, builder.getLoc());
  llvm::SmallVector<Value> parts;
  for (mlir::Type part : tuple) parts.push_back(FromArguments(builder, block, part));
  return stablehlo::TupleOp::create(builder, tuple, parts);
}

void AppendTensors(mlir::ImplicitLocOpBuilder& builder, Value value,
                   llvm::SmallVector<Value>& tensors) {
  auto tuple = mlir::dyn_cast<mlir::TupleType>(value.getType());
  if (!tuple) return tensors.push_back(value);
  for (auto [index, part] : llvm::enumerate(tuple)) {
    AppendTensors(builder, stablehlo::GetTupleElementOp::create(builder, part, value, index),
                  tensors);
  }
}

}  // namespace

absl::StatusOr<FuncOp> ChooseEntry(mlir::ModuleOp module, StringRef name, StringRef entry) {
  entry.consume_front("@");
  llvm::SmallVector<FuncOp> candidates;
  for (FuncOp function : module.getOps<FuncOp>()) {
    if (NameOf(function) == (entry.empty() ? "main" : entry)) return function;
    if (function.getSymVisibility().value_or("public") == "public") candidates.push_back(function);
  }
  if (entry.empty() && (candidates.size() == 1 || (!candidates.empty() && IsPadded(candidates[0]))))
    return candidates.front();
  if (candidates.empty()) llvm::append_range(candidates, module.getOps<FuncOp>());
  if (candidates.empty()) {
    const ErrorCollector errors(module.getContext());
    if (failed(CheckSupported(module))) return errors.ToStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        "'", name.str(), "' holds no function. Save jax.jit(f).lower(*args).as_text() in it"));
  }
  constexpr size_t kListed = 8;
  std::string choices;
  for (FuncOp function : llvm::ArrayRef(candidates).take_front(kListed)) {
    absl::StrAppend(&choices, choices.empty() ? "" : ", ", NameOf(function).str());
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "'", name.str(), "' has no function @", entry.empty() ? "main" : entry.str(),
      "; choose one with --entry: ", choices, candidates.size() > kListed ? ", ..." : ""));
}

void EraseUnreachable(mlir::ModuleOp module, FuncOp entry) {
  llvm::StringMap<llvm::SmallVector<FuncOp, 1>> functions;
  for (FuncOp function : module.getOps<FuncOp>()) functions[NameOf(function)].push_back(function);
  llvm::SetVector<StringRef> reached;
  reached.insert(NameOf(entry));
  for (FuncOp function : module.getOps<FuncOp>()) {
    if (IsPadded(entry) && IsPadded(function)) reached.insert(NameOf(function));
  }
  for (size_t i = 0; i < reached.size(); ++i) {
    for (FuncOp function : functions.lookup(reached[i])) {
      function->walk([&](Operation* op) {
        const bool calls = mlir::isa<mlir::func::CallOp>(op);
        if (!calls && op->isRegistered()) return;
        if (auto called = op->getAttrOfType<mlir::ArrayAttr>("called_computations")) {
          called.walk([&](mlir::FlatSymbolRefAttr symbol) { reached.insert(symbol.getValue()); });
        }
        auto callee =
            op->getAttrOfType<mlir::FlatSymbolRefAttr>(calls ? "callee" : "decomposition");
        if (callee) reached.insert(callee.getValue());
      });
    }
  }
  for (FuncOp function : llvm::make_early_inc_range(module.getOps<FuncOp>())) {
    if (reached.contains(NameOf(function))) continue;
    function->dropAllDefinedValueUses();
    function.erase();
  }
}

void FlattenSignature(FuncOp function) {
  const auto is_tuple = llvm::IsaPred<mlir::TupleType>;
  if (llvm::none_of(function.getArgumentTypes(), is_tuple) &&
      llvm::none_of(function.getResultTypes(), is_tuple)) {
    return;
  }
  mlir::Block& block = function.front();
  auto builder = mlir::ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &block);
  const unsigned count = block.getNumArguments();
  llvm::SmallVector<mlir::DictionaryAttr> attributes;
  for (unsigned i = 0; i < count; ++i) {
    Value argument = block.getArgument(i);
    builder.setLoc(argument.getLoc());
    argument.replaceAllUsesWith(FromArguments(builder, block, argument.getType()));
    attributes.resize(block.getNumArguments() - count,
                      is_tuple(argument.getType()) ? nullptr : function.getArgAttrDict(i));
  }
  block.eraseArguments(0, count);

  Operation* end = block.getTerminator();
  builder.setInsertionPoint(end);
  builder.setLoc(end->getLoc());
  llvm::SmallVector<Value> results;
  for (Value result : end->getOperands()) AppendTensors(builder, result, results);
  end->setOperands(results);
  function.removeResAttrsAttr();
  function.setFunctionType(
      builder.getFunctionType(block.getArgumentTypes(), end->getOperandTypes()));
  function.setAllArgAttrs(attributes);
}

void NameWrappedArguments(mlir::ModuleOp module, FuncOp entry) {
  constexpr StringRef kWrapped = "_wrapped_jax_export_main";
  auto wrapped = module.lookupSymbol<FuncOp>(kWrapped);
  for (mlir::func::CallOp call : entry.getOps<mlir::func::CallOp>()) {
    auto callee = call->getAttrOfType<mlir::FlatSymbolRefAttr>("callee");
    if (!wrapped || !callee || callee.getValue() != kWrapped) continue;
    for (auto [operand, i] : llvm::zip(call->getOperands(), llvm::seq(wrapped.getNumArguments()))) {
      auto argument = mlir::dyn_cast<mlir::BlockArgument>(operand);
      const mlir::Attribute name = wrapped.getArgAttr(i, "gemmsmith.name");
      if (name && argument && argument.getOwner() == &entry.front()) {
        entry.setArgAttr(argument.getArgNumber(), "gemmsmith.name", name);
      }
    }
  }
}

}  // namespace gemmsmith
