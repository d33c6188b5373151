#include "compiler/import/import.h"

#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/checkpoint.h"
#include "base/file.h"
#include "base/status_macros.h"
#include "compiler/import/entry.h"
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

absl::StatusOr<std::string> ReadModel(const std::string& path) {
  absl::StatusOr<std::string> bytes = ReadFile(path == "-" ? "/dev/stdin" : path, kMaxModelBytes);
  if (!absl::IsResourceExhausted(bytes.status())) return bytes;
  return absl::ResourceExhaustedError(absl::StrCat(
      bytes.status().message(), ". Pass the weights as arguments, not as constants in the model"));
}

absl::StatusOr<Module> ImportText(mlir::MLIRContext& context, std::string text, StringRef name,
                                  StringRef entry) {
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
