#include "compiler/import/import.h"

#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/checkpoint.h"
#include "base/file.h"
#include "base/status_macros.h"
#include "compiler/import/errors.h"
#include "compiler/import/limits.h"
#include "compiler/import/narrow_types.h"
#include "compiler/import/other_dialects.h"
#include "compiler/import/padding/formulas.h"
#include "compiler/import/refine.h"
#include "compiler/import/refusals.h"
#include "compiler/import/respell.h"
#include "compiler/import/text.h"
#include "ir/entry.h"
#include "ir/ops.h"
#include "ir/padding.h"
#include "ir/stablehlo/input_ops.h"
#include "ir/types.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/IR/AsmState.h"

namespace gemmsmith {
namespace {

using llvm::StringRef;
using mlir::Operation;
using mlir::Value;
using mlir::func::FuncOp;
using Module = mlir::OwningOpRef<mlir::ModuleOp>;
using Function = mlir::OwningOpRef<FuncOp>;

void NameArguments(FuncOp function, const std::map<Place, std::string>& names) {
  if (function.isExternal() || names.empty()) return;
  mlir::Builder builder(function.getContext());
  llvm::SmallVector<mlir::DictionaryAttr> attributes;
  function.getAllArgAttrs(attributes);
  for (auto [argument, dictionary] : llvm::zip(function.getArguments(), attributes)) {
    auto location = mlir::dyn_cast<mlir::FileLineColLoc>(argument.getLoc());
    const auto name =
        location ? names.find({location.getLine(), location.getColumn()}) : names.end();
    mlir::NamedAttrList list(dictionary);
    if (name == names.end() || list.get("gemmsmith.name")) continue;
    const mlir::Attribute parsed = mlir::parseAttribute(name->second, function.getContext());
    if (!parsed || parsed == builder.getStringAttr("")) continue;
    list.set("gemmsmith.name", parsed);
    dictionary = list.getDictionary(function.getContext());
  }
  function.setAllArgAttrs(attributes);
}

// Only damaged bytecode has one, and the annotated text could not be read again.
absl::Status RefuseLocationsAsValues(mlir::ModuleOp module, StringRef name) {
  const auto stop = [](mlir::LocationAttr) { return mlir::WalkResult::interrupt(); };
  const mlir::WalkResult found =
      module.walk([&](mlir::Operation* op) { return op->getAttrDictionary().walk(stop); });
  if (!found.wasInterrupted()) return absl::OkStatus();
  return absl::InvalidArgumentError(name.str() +
                                    ": an attribute holds a location; export the model again");
}

// Hints for other compilers would only make equal ops look different.
void DropForeignAttributes(mlir::ModuleOp module) {
  module.getBody()->walk([](Operation* op) {
    for (mlir::NamedAttribute attribute : op->getDiscardableAttrDictionary()) {
      if (!attribute.getName().strref().starts_with("gemmsmith.")) {
        op->removeDiscardableAttr(attribute.getName());
      }
    }
  });
}

// The result is not verified.
absl::StatusOr<Module> Parse(mlir::MLIRContext& context, StringRef text, StringRef name) {
  const ErrorCollector errors(&context);
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(text, name), llvm::SMLoc());
  Module module = mlir::ModuleOp::create(mlir::FileLineColLoc::get(&context, name, 1, 1));
  mlir::FallbackAsmResourceMap foreign_resources;
  const mlir::ParserConfig config(&context, /*verifyAfterParse=*/false, &foreign_resources);
  mlir::Block* top = module->getBody();
  if (failed(mlir::parseAsmSourceFile(sources, top, config))) return errors.ToStatus();

  auto written =
      llvm::hasSingleElement(*top) ? mlir::dyn_cast<mlir::ModuleOp>(top->front()) : nullptr;
  if (written) {
    if (written->getNumRegions() != 1 || !written->getRegion(0).hasOneBlock()) {
      written.emitOpError("needs one region of one block");
      return errors.ToStatus();
    }
    written->remove();
    module = written;
  }
  for (Operation& op : llvm::make_early_inc_range(*module->getBody())) {
    if (op.getName().getStringRef() == "sdy.mesh" && op.use_empty()) op.erase();
  }
  RenameToStablehlo(*module);
  if (text.contains("i4") || text.contains("!quant.")) ExpandNarrowTypes(*module);
  return module;
}

// For a module whose sizes are all static.
absl::Status Check(mlir::ModuleOp module) {
  const ErrorCollector errors(module.getContext());
  if (failed(CheckSupported(module)) || failed(VerifyAndRespell(module)) ||
      failed(CheckCalls(module))) {
    return errors.ToStatus();
  }
  DropForeignAttributes(module);
  return absl::OkStatus();
}

// As much as can be checked before refinement.
absl::Status CheckSymbolic(mlir::ModuleOp module, FuncOp entry) {
  const ErrorCollector errors(module.getContext());
  if (failed(CheckSupported(module)) || failed(PrepareOps(module)) ||
      failed(module->getName().verifyInvariants(module))) {
    return errors.ToStatus();
  }
  llvm::StringSet<> names;
  for (FuncOp function : module.getOps<FuncOp>()) {
    if (failed(function->getName().verifyInvariants(function))) return errors.ToStatus();
    if (names.insert(function.getSymName()).second) continue;
    function.emitError() << "@" << function.getSymName() << " is defined twice";
    return errors.ToStatus();
  }
  const auto is_tensor = [](mlir::Type type) {
    auto tensor = mlir::dyn_cast<mlir::RankedTensorType>(type);
    return tensor && ToElementType(tensor.getElementType()) != proto::ELEMENT_TYPE_UNSPECIFIED;
  };
  if (llvm::all_of(entry.getArgumentTypes(), is_tensor) &&
      llvm::all_of(entry.getResultTypes(), is_tensor)) {
    return absl::OkStatus();
  }
  entry.emitError("a function with symbolic sizes must take and return tensors, and no tuples");
  return errors.ToStatus();
}

// jax.export wraps a symbolic function in one whose arguments have no names.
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

absl::Status RefuseSymbolic(mlir::ModuleOp module) {
  const ErrorCollector errors(module.getContext());
  module.emitError("shapes must be static here, but the module has symbolic sizes");
  return errors.ToStatus();
}

// For a function that may not be valid.
StringRef NameOf(FuncOp function) {
  const mlir::StringAttr name = function.getSymNameAttr();
  return name ? name.strref() : "";
}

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

// What the entry never calls cannot stop it from running. The module may not be valid.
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

absl::StatusOr<Function> RefineEntry(mlir::ModuleOp module,
                                     llvm::ArrayRef<std::vector<int64_t>> shapes,
                                     PaddingRequest* request = nullptr) {
  const ErrorCollector errors(module.getContext());
  FuncOp entry = EntryFunction(module);
  llvm::SmallVector<mlir::Type> types;
  for (auto [argument, shape] : llvm::zip_equal(entry.getArguments(), shapes)) {
    types.push_back(TypeOf(argument).clone(shape));
    if (stablehlo::IsSupportedTensor(types.back())) continue;
    mlir::emitError(argument.getLoc()) << "a " << types.back() << " is past the limit of "
                                       << stablehlo::kMaxElements << " elements. Check its sizes";
    return errors.ToStatus();
  }
  Function refined = Refine(entry, types, request);
  if (!refined) return errors.ToStatus();
  return refined;
}

absl::StatusOr<Function> PadEntry(mlir::ModuleOp module, std::vector<std::vector<int64_t>> shapes,
                                  PaddingRequest& request) {
  std::string ranges;
  for (const proto::SizeRules::Symbol& symbol : request.symbols.symbols()) {
    for (const auto& at : symbol.places()) shapes[at.argument()][at.dimension()] = symbol.most();
    absl::StrAppend(&ranges, " ", symbol.name(), "=", symbol.least(), ":", symbol.most());
  }
  absl::StatusOr<Function> padded = RefineEntry(module, shapes, &request);
  if (padded.ok()) return padded;
  return absl::Status(padded.status().code(),
                      absl::StrCat(padded.status().message(), " (for", ranges, ")"));
}

}  // namespace

std::unique_ptr<mlir::MLIRContext> CreateContext() {
  auto context = std::make_unique<mlir::MLIRContext>(mlir::MLIRContext::Threading::DISABLED);
  context->loadDialect<mlir::func::FuncDialect, stablehlo::StablehloDialect, stablehlo::ChloDialect,
                       GemmsmithDialect, mlir::quant::QuantDialect>();
  LoadShardingDialect(*context);
  LoadOtherDialects(*context);
  // Any op that is left unregistered is refused, by a message better than the parser's.
  context->allowUnregisteredDialects();
  context->printOpOnDiagnostic(false);
  return context;
}

absl::StatusOr<Module> ParseModule(mlir::MLIRContext& context, std::string text, StringRef name) {
  GS_ASSIGN_OR_RETURN(const ModelText model, PrepareText(std::move(text), name));
  GS_ASSIGN_OR_RETURN(Module module, Parse(context, model.text, name));
  if (NeedsRefinement(*module)) return RefuseSymbolic(*module);
  GS_RETURN_IF_ERROR(Check(*module));
  for (FuncOp function : module->getOps<FuncOp>()) NameArguments(function, model.argument_names);
  return module;
}

absl::StatusOr<std::string> ReadModel(const std::string& path) {
  absl::StatusOr<std::string> bytes = ReadFile(path == "-" ? "/dev/stdin" : path, kMaxModelBytes);
  if (!absl::IsResourceExhausted(bytes.status())) return bytes;
  return absl::ResourceExhaustedError(absl::StrCat(
      bytes.status().message(), ". Pass the weights as arguments, not as constants in the model"));
}

absl::StatusOr<Module> ImportText(mlir::MLIRContext& context, std::string text, StringRef name,
                                  StringRef entry) {
  GS_ASSIGN_OR_RETURN(Module module, ImportSymbolicText(context, std::move(text), name, entry));
  if (IsSymbolic(*module)) return RefuseSymbolic(*module);
  return module;
}

absl::StatusOr<Module> ImportSymbolicText(mlir::MLIRContext& context, std::string text,
                                          StringRef name, StringRef entry) {
  GS_ASSIGN_OR_RETURN(const ModelText model, PrepareText(std::move(text), name));
  GS_ASSIGN_OR_RETURN(Module module, Parse(context, model.text, name));
  GS_ASSIGN_OR_RETURN(FuncOp chosen, ChooseEntry(*module, name, entry));
  EraseUnreachable(*module, chosen);
  GS_RETURN_IF_ERROR(RefuseLocationsAsValues(*module, name));
  const bool refines = NeedsRefinement(*module);
  GS_RETURN_IF_ERROR(refines ? CheckSymbolic(*module, chosen) : Check(*module));
  for (FuncOp function : module->getOps<FuncOp>()) NameArguments(function, model.argument_names);
  if (chosen.isExternal()) {
    const ErrorCollector errors(&context);
    chosen.emitError() << "@" << chosen.getSymName() << " has no body. Export the whole model";
    return errors.ToStatus();
  }
  for (FuncOp function : module->getOps<FuncOp>()) {
    if (!IsPadded(function) || function.isExternal()) function.setPrivate();
  }
  chosen.setPublic();
  FlattenSignature(chosen);
  if (!refines) return module;
  NameWrappedArguments(*module, chosen);
  if (IsSymbolic(*module)) return module;
  std::vector<std::vector<int64_t>> shapes;
  for (Value argument : chosen.getArguments()) shapes.push_back(ShapeOf(argument).vec());
  GS_RETURN_IF_ERROR(RefineModule(*module, shapes));
  return module;
}

bool IsSymbolic(mlir::ModuleOp module) {
  return !llvm::all_of(EntryFunction(module).getArgumentTypes(), stablehlo::IsSupportedTensor);
}

absl::Status RefineModule(mlir::ModuleOp module, llvm::ArrayRef<std::vector<int64_t>> shapes) {
  GS_ASSIGN_OR_RETURN(Function refined, RefineEntry(module, shapes));
  module.getBody()->clear();
  module.push_back(refined.release());
  return Check(module);
}

absl::Status PadModule(mlir::ModuleOp module, llvm::ArrayRef<std::vector<int64_t>> shapes,
                       std::vector<proto::SizeRules> entries) {
  const std::string name = EntryFunction(module).getName().str();
  std::vector<Function> functions;
  absl::Status refusal;
  for (proto::SizeRules& symbols : entries) {
    GS_RETURN_IF_ERROR(Checkpoint());
    symbols.set_function(name);
    PaddingRequest request = {std::move(symbols)};
    absl::StatusOr<Function> padded = PadEntry(module, shapes.vec(), request);
    // A bound beyond what the model takes, such as its table of positions, would only cost copies.
    if (padded.ok()) {
      GS_ASSIGN_OR_RETURN(proto::SizeRules rules, ReadSizeRules(**padded));
      if (padding::NarrowSymbols(rules)) {
        *request.symbols.mutable_symbols() = rules.symbols();
        padded = PadEntry(module, shapes.vec(), request);
      }
    }
    if (request.takes_no_size) {
      refusal.Update(padded.status());
      continue;
    }
    GS_RETURN_IF_ERROR(padded.status());
    if (!functions.empty()) (*padded)->setName(absl::StrCat(name, ".", functions.size()));
    functions.push_back(*std::move(padded));
  }
  if (functions.empty()) return refusal;
  module.getBody()->clear();
  for (Function& function : functions) module.push_back(function.release());
  return Check(module);
}

}  // namespace gemmsmith
