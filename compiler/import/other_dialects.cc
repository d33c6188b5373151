#include "compiler/import/other_dialects.h"

#include <array>
#include <string>

#include "compiler/import/limits.h"
#include "compiler/import/refusals.h"
#include "ir/stablehlo/input_ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/DialectImplementation.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using llvm::StringRef;
using mlir::Attribute;
using mlir::Operation;
using Integers = llvm::SmallVector<int64_t>;

// Empty for any other op.
std::string StablehloName(StringRef name, mlir::MLIRContext* context) {
  auto [dialect, op] = name.split('.');
  if (dialect == "vhlo") op = op.rsplit("_v").first;
  if (dialect != "mhlo" && dialect != "vhlo" && name != "arith.constant" && name != "sdy.constant")
    return "";
  if (op == "func" || op == "call") return ("func." + op).str();
  if (op == "copy") return "stablehlo.optimization_barrier";
  const std::string own = ("stablehlo." + op).str();
  const std::string in_chlo = op == "topk" ? "chlo.top_k" : ("chlo." + op).str();
  const auto exists = [&](const std::string& x) {
    return mlir::OperationName(x, context).isRegistered();
  };
  return !exists(own) && exists(in_chlo) ? in_chlo : own;
}

mlir::ParseResult ParseRenamed(mlir::OpAsmParser& parser, mlir::OperationState& state) {
  mlir::MLIRContext* context = parser.getContext();
  state.name = mlir::OperationName(StablehloName(state.name.getStringRef(), context), context);
  if (const auto registered = state.name.getRegisteredInfo())
    return registered->getParseAssemblyFn()(parser, state);
  auto hook = state.name.getDialect()->getParseOperationHook(state.name.getStringRef());
  if (hook) return (*hook)(parser, state);
  return parser.emitError(parser.getNameLoc(), RefuseOp(state.name.getStringRef()));
}

template <const llvm::StringLiteral& kName>
class OtherDialect : public mlir::Dialect {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(OtherDialect)

  explicit OtherDialect(mlir::MLIRContext* context)
      : Dialect(kName, context, mlir::TypeID::get<OtherDialect>()) {
    allowUnknownOperations();
    allowUnknownTypes();
  }

  static constexpr llvm::StringLiteral getDialectNamespace() { return kName; }

  Attribute parseAttribute(mlir::DialectAsmParser& parser, mlir::Type type) const override {
    return getContext()->template getLoadedDialect<hlo::StablehloDialect>()->parseAttribute(parser,
                                                                                            type);
  }

  std::optional<ParseOpHook> getParseOperationHook(StringRef name) const override {
    return HookOfOtherDialect(name, getContext());
  }
};

constexpr llvm::StringLiteral kMhlo = "mhlo";
constexpr llvm::StringLiteral kArith = "arith";

// Both dialects hold lists of integers in tensors, and VHLO has a separate attribute for each field
// of StableHLO's. Whatever is missing or malformed is left for the verifier.
class Attributes {
 public:
  explicit Attributes(Operation* op) : builder_(op->getContext()), list_(op->getAttrDictionary()) {
    if (auto properties =
            mlir::dyn_cast_if_present<mlir::DictionaryAttr>(op->getPropertiesAsAttribute())) {
      for (const mlir::NamedAttribute property : properties)
        list_.set(property.getName(), property.getValue());
    }
    for (const mlir::NamedAttribute attribute : llvm::to_vector(list_))
      TurnTensorIntoList(attribute);
  }

  const mlir::NamedAttrList& list() const { return list_; }

  void RegroupVhlo() {
    for (const mlir::NamedAttribute attribute : llvm::to_vector(list_)) {
      if (attribute.getValue() == builder_.getArrayAttr({}) ||
          attribute.getValue() == builder_.getStringAttr(""))
        list_.erase(attribute.getName());
    }
    for (const StringRef name : {"callee", "decomposition", "called_computations"}) {
      if (Attribute names = list_.get(name)) {
        list_.set(name, names.replace([](mlir::StringAttr x) {
          return std::pair<Attribute, mlir::WalkResult>(mlir::FlatSymbolRefAttr::get(x),
                                                        mlir::WalkResult::skip());
        }));
      }
    }
    if (list_.get("lhs_contracting_dimensions")) RegroupDot();
    if (list_.get("input_batch_dimension")) RegroupConvolution();
    if (list_.get("offset_dims")) {
      Set<hlo::GatherDimensionNumbersAttr>(
          "dimension_numbers", List("offset_dims"), List("collapsed_slice_dims"),
          List("operand_batching_dims"), List("start_indices_batching_dims"),
          List("start_index_map"), Number("index_vector_dim"));
    }
    if (list_.get("update_window_dims")) {
      Set<hlo::ScatterDimensionNumbersAttr>(
          "scatter_dimension_numbers", List("update_window_dims"), List("inserted_window_dims"),
          List("input_batching_dims"), List("scatter_indices_batching_dims"),
          List("scatter_dims_to_operand_dims"), Number("index_vector_dim"));
    }
  }

 private:
  void TurnTensorIntoList(mlir::NamedAttribute attribute) {
    auto tensor = mlir::dyn_cast<mlir::DenseIntElementsAttr>(attribute.getValue());
    if (!tensor || attribute.getName() == "value" || tensor.getType().getRank() > 1 ||
        tensor.size() > kMaxShapeElements)
      return;
    if (tensor.getElementType().isSignlessInteger(64)) {
      list_.set(attribute.getName(),
                builder_.getDenseI64ArrayAttr(llvm::to_vector(tensor.getValues<int64_t>())));
    } else if (tensor.getElementType().isSignlessInteger(1)) {
      list_.set(attribute.getName(),
                builder_.getDenseBoolArrayAttr(llvm::to_vector(tensor.getValues<bool>())));
    }
  }

  template <typename Group, typename... Fields>
  void Set(StringRef name, const Fields&... fields) {
    list_.set(name, Group::get(builder_.getContext(), fields...));
  }

  // These three take the attribute out of the list.

  Integers List(StringRef name) {
    auto list = mlir::dyn_cast_if_present<mlir::DenseI64ArrayAttr>(list_.erase(name));
    return list ? Integers(list.asArrayRef()) : Integers();
  }

  int64_t Number(StringRef name) {
    auto number = mlir::dyn_cast_if_present<mlir::IntegerAttr>(list_.erase(name));
    return number ? number.getValue().trySExtValue().value_or(-1) : -1;
  }

  mlir::Type Type(StringRef name) {
    auto type = mlir::dyn_cast_if_present<mlir::TypeAttr>(list_.erase(name));
    return type ? type.getValue() : builder_.getNoneType();
  }

  void RegroupDot() {
    Set<hlo::DotDimensionNumbersAttr>(
        "dot_dimension_numbers", List("lhs_batching_dimensions"), List("rhs_batching_dimensions"),
        List("lhs_contracting_dimensions"), List("rhs_contracting_dimensions"));
    const mlir::Type sum = Type("accumulation_type");
    if (mlir::isa<mlir::NoneType>(sum)) return;
    Set<hlo::DotAlgorithmAttr>("algorithm", Type("lhs_precision_type"), Type("rhs_precision_type"),
                               sum, Number("lhs_component_count"), Number("rhs_component_count"),
                               Number("num_primitive_operations"),
                               Number("allow_imprecise_accumulation") != 0);
  }

  void RegroupConvolution() {
    const auto layout = [&](const std::string& tensor, const char* first, const char* second) {
      Integers positions = {Number(tensor + first + "_dimension"),
                            Number(tensor + second + "_dimension")};
      positions.append(List(tensor + "spatial_dimensions"));
      return positions;
    };
    const std::array layouts = {layout("input_", "batch", "feature"),
                                layout("kernel_", "input_feature", "output_feature"),
                                layout("output_", "batch", "feature")};
    if (llvm::all_of(layouts, mlir::isPermutationVector))
      Set<hlo::ConvDimensionNumbersAttr>("dimension_numbers", layouts[0], layouts[1], layouts[2]);
  }

  mlir::Builder builder_;
  mlir::NamedAttrList list_;
};

void Rename(Operation* op) {
  // A portable artifact has these around the ops of other dialects.
  if (mlir::isa<mlir::UnrealizedConversionCastOp>(op) && op->getNumRegions() == 0 &&
      llvm::equal(op->getOperandTypes(), op->getResultTypes()) &&
      !llvm::is_contained(op->getUsers(), op)) {
    op->replaceAllUsesWith(op->getOperands());
    return op->erase();
  }
  std::string name = StablehloName(op->getName().getStringRef(), op->getContext());
  // VHLO has one return for regions and functions alike, and JAX ends comparators with StableHLO's.
  if ((name == "stablehlo.return" || mlir::isa<hlo::ReturnOp>(op)) &&
      op->getParentOp()->getName().stripDialect().starts_with("func")) {
    name = "func.return";
  }
  if (name.empty() || op->getNumSuccessors() > 0) return;
  Attributes attributes(op);
  // CHLO's top_k cannot take the smallest, so such an op is refused by its own name.
  if (attributes.list().get("largest") == mlir::BoolAttr::get(op->getContext(), false)) return;
  if (op->getName().getDialectNamespace() == "vhlo") attributes.RegroupVhlo();
  mlir::OperationState state(op->getLoc(), name, op->getOperands(), op->getResultTypes(),
                             attributes.list());
  for (mlir::Region& region : op->getRegions()) state.addRegion()->takeBody(region);
  op->replaceAllUsesWith(mlir::OpBuilder(op).create(state));
  op->erase();
}

}  // namespace

void LoadOtherDialects(mlir::MLIRContext& context) {
  context.loadDialect<OtherDialect<kMhlo>, OtherDialect<kArith>>();
}

std::optional<mlir::Dialect::ParseOpHook> HookOfOtherDialect(StringRef name,
                                                             mlir::MLIRContext* context) {
  if (StablehloName(name, context).empty()) return std::nullopt;
  return mlir::Dialect::ParseOpHook(ParseRenamed);
}

void RenameToStablehlo(mlir::ModuleOp module) { module.getBody()->walk(Rename); }

}  // namespace gemmsmith
