#include "compiler/import/respell.h"

#include <optional>

#include "compiler/import/matrices.h"
#include "compiler/import/refusals.h"
#include "compiler/import/special_functions.h"
#include "compiler/import/spelling.h"
#include "ir/dimensions.h"
#include "ir/ops.h"
#include "ir/stablehlo/elementwise.h"
#include "ir/stablehlo/input_ops.h"
#include "ir/types.h"
#include "llvm/ADT/StringSwitch.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Verifier.h"
#include "passes/rewriting/builder.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using llvm::StringRef;
using mlir::failure;
using mlir::LogicalResult;
using mlir::Operation;
using mlir::success;
using mlir::Value;
using Values = llvm::SmallVector<Value>;
using Dimensions = llvm::SmallVector<int64_t>;

class Respeller : private Spelling {
 public:
  using Rule = LogicalResult (Respeller::*)();

  static Rule RuleFor(StringRef name) {
    return llvm::StringSwitch<Rule>(name)
        .Cases({"stablehlo.optimization_barrier", "sdy.sharding_constraint", "sdy.reshard"},
               &Respeller::Identity)
        .Cases({"stablehlo.real", "chlo.conj"}, &Respeller::Identity)
        .Case("stablehlo.imag", &Respeller::Imaginary)
        .Case("stablehlo.batch_norm_inference", &Respeller::BatchNormInference)
        .Case("stablehlo.batch_norm_training", &Respeller::BatchNormTraining)
        .Case("stablehlo.broadcast", &Respeller::Broadcast)
        .Cases({"stablehlo.cholesky", "stablehlo.triangular_solve", "chlo.ragged_dot"},
               &Respeller::Matrices)
        .Case("stablehlo.composite", &Respeller::Composite)
        .Case("stablehlo.custom_call", &Respeller::CustomCall)
        .Case("stablehlo.dot", &Respeller::Dot)
        .Case("stablehlo.dynamic_broadcast_in_dim", &Respeller::DynamicBroadcast)
        .Case("stablehlo.dynamic_iota", &Respeller::DynamicIota)
        .Case("stablehlo.dynamic_reshape", &Respeller::DynamicReshape)
        .Case("stablehlo.get_dimension_size", &Respeller::DimensionSize)
        .Cases({"chlo.is_inf", "chlo.is_neg_inf", "chlo.is_pos_inf"}, &Respeller::IsInfinite)
        .Cases({"chlo.digamma", "chlo.lgamma", "chlo.polygamma", "chlo.zeta"},
               &Respeller::SpecialFunction)
        .StartsWith("chlo.broadcast_", &Respeller::Broadcasting)
        .Default(nullptr);
  }

  using Spelling::Spelling;

  LogicalResult Run() {
    if (op_->getNumRegions() != 0) return op_->emitOpError("cannot have a region");
    return (this->*RuleFor(Name()))();
  }

 private:
  Value BroadcastTo(Value value, llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> dims) {
    return hlo::BroadcastInDimOp::create(builder_, TypeOf(value).clone(shape), value, dims);
  }

  // As NumPy does it, by the trailing dimensions.
  Value BroadcastTo(Value value, llvm::ArrayRef<int64_t> shape) {
    const int64_t rank = std::ssize(shape);
    return BroadcastTo(value, shape, llvm::to_vector(llvm::seq(rank - RankOf(value), rank)));
  }

  LogicalResult Identity() { return Replace(Values(op_->getOperands())); }

  LogicalResult Matrices() { return RespellMatrices(op_); }

  LogicalResult Imaginary() { return Has(1) ? Replace(Splat(TypeOf(Operand(0)), 0)) : failure(); }

  LogicalResult Broadcast() {
    return Has(1) ? Replace(BroadcastTo(Operand(0), ResultType().getShape())) : failure();
  }

  // The dynamic ops have static results here, which their shape operands can only repeat.

  LogicalResult DynamicBroadcast() {
    auto dims = Required<mlir::DenseI64ArrayAttr>("broadcast_dimensions");
    if (!dims || !Has(2)) return failure();
    return Replace(BroadcastTo(Operand(0), ResultType().getShape(), dims.asArrayRef()));
  }

  LogicalResult DynamicIota() {
    if (!Has(1)) return failure();
    const std::optional<int64_t> along =
        RequiredDimension("iota_dimension", ResultType().getRank());
    return along ? Replace(hlo::IotaOp::create(builder_, ResultType(), *along)->getResults())
                 : failure();
  }

  LogicalResult DynamicReshape() {
    if (!Has(2)) return failure();
    return Replace(hlo::ReshapeOp::create(builder_, ResultType(), Operand(0))->getResults());
  }

  LogicalResult DimensionSize() {
    if (!Has(1)) return failure();
    const std::optional<int64_t> along = RequiredDimension("dimension", RankOf(Operand(0)));
    if (!along) return failure();
    return Replace(Splat(mlir::RankedTensorType::get({}, builder_.getI32Type()),
                         static_cast<double>(ShapeOf(Operand(0))[*along])));
  }

  LogicalResult Dot() {
    if (!Has(2)) return failure();
    auto numbers = hlo::DotDimensionNumbersAttr::get(builder_.getContext(), {}, {},
                                                     RankOf(Operand(0)) - 1, int64_t{0});
    auto dot = hlo::DotGeneralOp::create(builder_, ResultType(), Operand(0), Operand(1), numbers,
                                         op_->getAttrOfType<mlir::ArrayAttr>("precision_config"),
                                         op_->getAttrOfType<hlo::DotAlgorithmAttr>("algorithm"));
    return Replace(dot->getResults());
  }

  LogicalResult Composite() {
    // Spelt as a composite, an assertion is a call that does nothing in any other compiler.
    if (auto name = op_->getAttrOfType<mlir::StringAttr>("name");
        name && name == AssertOp::getOperationName()) {
      auto settings = Required<mlir::DictionaryAttr>("composite_attributes");
      return settings ? Rename(name.str(), op_->getOperands(), settings.getValue()) : failure();
    }
    if (IsPlainRaggedDot(op_)) return Matrices();
    auto callee = Required<mlir::FlatSymbolRefAttr>("decomposition");
    if (!callee) return failure();
    return Replace(
        mlir::func::CallOp::create(builder_, callee, op_->getResultTypes(), op_->getOperands())
            .getResults());
  }

  bool HasFloats(unsigned operands) const {
    if (!Has(operands)) return false;
    if (!ElementOf(Operand(0)).isInteger() && llvm::all_equal(op_->getOperandTypes())) return true;
    op_->emitOpError("needs operands of one floating-point type");
    return false;
  }

  LogicalResult IsInfinite() {
    if (!HasFloats(1)) return failure();
    Value value = Operand(0);
    if (Name() == "chlo.is_inf") value = Apply(Elementwise::kAbs, value);
    const Value limit = Splat(TypeOf(value), Name() == "chlo.is_neg_inf" ? -INFINITY : INFINITY);
    return Replace(
        hlo::CompareOp::create(builder_, value, limit, hlo::ComparisonDirection::EQ)->getResults());
  }

  LogicalResult SpecialFunction() {
    const bool is_unary = Name().ends_with("lgamma") || Name().ends_with("digamma");
    if (!HasFloats(is_unary ? 1 : 2)) return failure();
    if (is_unary)
      return Replace(
          (Name().ends_with("lgamma") ? CreateLogGamma : CreateDigamma)(builder_, Operand(0)));
    return Replace(Name().ends_with("zeta") ? CreateZeta(builder_, Operand(0), Operand(1))
                                            : CreatePolygamma(builder_, Operand(0), Operand(1)));
  }

  // The op's place goes to one called `name`, which may need respelling in turn.
  LogicalResult Rename(const std::string& name, mlir::ValueRange operands,
                       llvm::ArrayRef<mlir::NamedAttribute> attributes = {}) {
    const mlir::OperationName known(name, builder_.getContext());
    if (!known.isRegistered() && RuleFor(name) != &Respeller::SpecialFunction) {
      return op_->emitError(RefuseOp(name));
    }
    Operation* renamed = builder_.create(
        mlir::OperationState(op_->getLoc(), known, operands, op_->getResultTypes(), attributes));
    if (failed(Replace(renamed->getResults()))) return failure();
    return known.isRegistered() ? success() : Respeller(renamed).Run();
  }

  LogicalResult Broadcasting() {
    const StringRef name = Name().drop_front(StringRef("chlo.broadcast_").size());
    if (!Has(name == "select" ? 3 : 2)) return failure();
    const llvm::ArrayRef<int64_t> shape = ResultType().getShape();
    auto dims = op_->getAttrOfType<mlir::DenseI64ArrayAttr>("broadcast_dimensions");
    if (!dims && op_->hasAttr("broadcast_dimensions")) {
      return op_->emitOpError("needs broadcast_dimensions of the form array<i64: ...>");
    }
    Values operands;
    for (Value operand : op_->getOperands()) {
      operands.push_back(dims && RankOf(operand) < std::ssize(shape)
                             ? BroadcastTo(operand, shape, dims.asArrayRef())
                             : BroadcastTo(operand, shape));
    }
    mlir::NamedAttrList attributes;
    for (StringRef kept : {"comparison_direction", "compare_type"}) {
      if (mlir::Attribute value = op_->getAttr(kept)) attributes.set(kept, value);
    }
    const bool in_chlo = name == "zeta" || name == "polygamma" || name == "next_after";
    return Rename(((in_chlo ? "chlo." : "stablehlo.") + name).str(), operands, attributes);
  }

  // Operands: input, scale and offset.
  LogicalResult Normalize(int64_t feature, Value mean, Value variance, mlir::ValueRange more) {
    auto epsilon = Required<mlir::FloatAttr>("epsilon");
    if (!epsilon) return failure();
    const auto spread = [&](Value value) {
      return BroadcastTo(value, ShapeOf(Operand(0)), feature);
    };
    const Value padded =
        Apply(Elementwise::kAdd, {variance, Splat(TypeOf(variance), epsilon.getValueAsDouble())});
    const Value factor =
        Apply(Elementwise::kMultiply, {Operand(1), Apply(Elementwise::kRsqrt, padded)});
    const Value centred = Apply(Elementwise::kSubtract, {Operand(0), spread(mean)});
    const Value scaled = Apply(Elementwise::kMultiply, {centred, spread(factor)});
    Values results = {Apply(Elementwise::kAdd, {scaled, spread(Operand(2))})};
    llvm::append_range(results, more);
    return Replace(results);
  }

  LogicalResult BatchNormInference() {
    if (!Has(5)) return failure();
    const std::optional<int64_t> feature = RequiredDimension("feature_index", RankOf(Operand(0)));
    return feature ? Normalize(*feature, Operand(3), Operand(4), {}) : failure();
  }

  LogicalResult BatchNormTraining() {
    if (!Has(3, 3)) return failure();
    const std::optional<int64_t> feature = RequiredDimension("feature_index", RankOf(Operand(0)));
    if (!feature) return failure();
    const Value input = Operand(0);
    const Value mean = Mean(input, *feature);
    const Value centred =
        Apply(Elementwise::kSubtract, {input, BroadcastTo(mean, ShapeOf(input), *feature)});
    const Value variance = Mean(Apply(Elementwise::kSquare, centred), *feature);
    return Normalize(*feature, mean, variance, {mean, variance});
  }

  // Over every dimension but `kept`.
  Value Mean(Value value, int64_t kept) {
    const Dimensions summed = Omit(llvm::seq(RankOf(value)), kept);
    double count = 1;
    for (int64_t dimension : summed) count *= static_cast<double>(ShapeOf(value)[dimension]);
    const mlir::Type element = ElementOf(value);
    const mlir::Type wide = element.isF64() ? element : builder_.getF32Type();
    GraphBuilder graph(op_);
    const Value terms = Apply(Elementwise::kConvert, value, wide);
    const Value sum = graph.Reduce(Elementwise::kAdd, terms, graph.Scalar(wide, 0), summed);
    const Value mean = Apply(Elementwise::kDivide, {sum, Splat(TypeOf(sum), count)});
    return Apply(Elementwise::kConvert, mean, element);
  }

  LogicalResult CustomCall() {
    auto name = Required<mlir::StringAttr>("call_target_name");
    if (!name) return failure();
    StringRef target = name.getValue();
    if (llvm::is_contained({"Sharding", "LayoutConstraint", "annotate_device_placement",
                            "xla.sdy.FuncResultSharding"},
                           target)) {
      return Identity();
    }
    if (IsMatrixCall(target)) return RespellMatrices(op_);
    if (target == "ApproxTopK") {
      return ExactTopK();
    } else if (target == "mhlo.topk") {
      mlir::IntegerAttr largest = Setting("largest");
      if (Setting("k") && (!largest || !largest.getValue().isZero())) {
        return Rename("chlo.top_k", op_->getOperands(), builder_.getNamedAttr("k", Setting("k")));
      }
    } else if (target.consume_front("mhlo.")) {
      return Rename(("chlo." + target).str(), op_->getOperands());
    }
    return op_->emitError(RefuseCustomCall(target));
  }

  // The operands are the inputs and then their initial values. Any recall is met by the exact
  // answer.
  LogicalResult ExactTopK() {
    const unsigned count = std::max(op_->getNumResults(), 1U);
    auto called = Required<mlir::ArrayAttr>("called_computations");
    if (!called || !Has(2 * count, count)) return failure();
    auto comparator =
        called.size() == 1 ? mlir::dyn_cast<mlir::FlatSymbolRefAttr>(called[0]) : nullptr;
    const mlir::IntegerAttr along = Setting("reduction_dim");
    const mlir::ValueRange inputs = op_->getOperands().take_front(count);
    const int64_t rank = ResultType().getRank();
    if (!comparator || !along || along.getValue().uge(rank) ||
        llvm::any_of(inputs, [&](Value input) { return RankOf(input) != rank; })) {
      return op_->emitOpError(
          "needs a comparator, a reduction_dim, and inputs of its results' rank");
    }
    auto sort = hlo::SortOp::create(builder_, inputs.getTypes(), inputs,
                                    static_cast<int64_t>(along.getValue().getZExtValue()),
                                    /*is_stable=*/true);
    mlir::Block* body = builder_.createBlock(&sort.getComparator());
    for (unsigned i = 0; i < 2 * count; ++i)
      body->addArgument(mlir::RankedTensorType::get({}, ElementOf(inputs[i / 2])), op_->getLoc());
    const mlir::Type truth = mlir::RankedTensorType::get({}, builder_.getI1Type());
    hlo::ReturnOp::create(
        builder_,
        mlir::func::CallOp::create(builder_, comparator, truth, body->getArguments()).getResults());
    builder_.setInsertionPoint(op_);
    return Replace(llvm::map_to_vector(sort.getResults(), [&](Value sorted) -> Value {
      return hlo::SliceOp::create(builder_, sorted, Dimensions(rank, 0), ResultType().getShape(),
                                  Dimensions(rank, 1));
    }));
  }
};

// The steps below come before the verifier, so they may assume only that the types are supported.

LogicalResult MakeDense(hlo::ConstantOp constant) {
  auto resource = mlir::dyn_cast_if_present<mlir::DenseResourceElementsAttr>(
      mlir::Attribute(constant.getProperties().value));
  if (!resource || !hlo::IsSupportedTensor(resource.getType())) return success();
  const mlir::ShapedType type = resource.getType();
  const mlir::AsmResourceBlob* blob = resource.getRawHandle().getBlob();
  if (blob == nullptr) {
    return constant.emitError()
           << "the data of this " << type << " was left out of the file. Pass the weights as "
           << "arguments of the exported function, or save lower(*args).as_text(), or print the "
           << "module without --mlir-elide-elementsattrs-if-larger or large_elements_limit";
  }
  const llvm::ArrayRef<char> data = blob->getData();
  const int64_t bytes = ToTensorSpec(mlir::cast<mlir::RankedTensorType>(type)).bytes();
  if (std::ssize(data) != bytes) {
    return constant.emitError() << "a " << type << " needs " << bytes
                                << " bytes, but its resource has " << data.size();
  }
  constant.setValueAttr(
      type.getElementType().isInteger(1)
          ? mlir::DenseElementsAttr::get(
                type, llvm::ArrayRef<bool>(llvm::SmallVector<bool>(data.begin(), data.end())))
          : mlir::DenseElementsAttr::getFromRawBuffer(type, data));
  return success();
}

// Exporters hoist constants out of regions that must be closed here.
void CopyConstantsIn(Operation* op) {
  for (mlir::Region& region : op->getRegions()) {
    region.walk([&](Operation* inner) {
      for (mlir::OpOperand& use : inner->getOpOperands()) {
        auto constant = use.get().getDefiningOp<hlo::ConstantOp>();
        if (!constant || constant->getNumResults() != 1 || constant->getNumRegions() != 0 ||
            op->isAncestor(constant)) {
          continue;
        }
        use.set(mlir::OpBuilder(inner).clone(*constant)->getResult(0));
      }
    });
  }
}

// An `if` is a `case` whose index is 0 for false and 1 for true.
LogicalResult IfToCase(Operation* op) {
  mlir::ImplicitLocOpBuilder builder(op->getLoc(), op);
  if (op->getNumRegions() != 2 || op->getNumOperands() != 1 ||
      op->getOperand(0).getType() != mlir::RankedTensorType::get({}, builder.getI1Type())) {
    return op->emitOpError("needs one operand, a tensor<i1>, and two regions");
  }
  const Value index = CreateElementwise(builder, op->getLoc(), Elementwise::kConvert,
                                        op->getOperand(0), builder.getI32Type());
  auto branches = hlo::CaseOp::create(builder, op->getResultTypes(), index, /*branchesCount=*/2);
  branches->getRegion(0).takeBody(op->getRegion(1));
  branches->getRegion(1).takeBody(op->getRegion(0));
  op->replaceAllUsesWith(branches);
  op->erase();
  return success();
}

LogicalResult ChloToConstant(Operation* op) {
  auto value = op->getAttrOfType<mlir::ElementsAttr>("value");
  if (!value || op->getNumResults() != 1) return op->emitOpError("needs a value and one result");
  mlir::OpBuilder builder(op);
  auto constant = hlo::ConstantOp::create(builder, op->getLoc(), op->getResult(0).getType(), value);
  op->replaceAllUsesWith(constant);
  op->erase();
  return MakeDense(constant);
}

// Older exporters give a custom call one result, a tuple.
void UnpackResult(Operation* call) {
  auto tuple = call->getNumResults() == 1
                   ? mlir::dyn_cast<mlir::TupleType>(call->getResult(0).getType())
                   : nullptr;
  if (!tuple || call->getNumRegions() != 0) return;
  mlir::OpBuilder builder(call);
  mlir::OperationState state(call->getLoc(), call->getName(), call->getOperands(), tuple.getTypes(),
                             call->getAttrs());
  state.propertiesAttr = call->getPropertiesAsAttribute();
  call->replaceAllUsesWith(
      hlo::TupleOp::create(builder, call->getLoc(), tuple, builder.create(state)->getResults()));
  call->erase();
}

LogicalResult Prepare(Operation* op) {
  const StringRef name = op->getName().getStringRef();
  if (name == "stablehlo.custom_call") {
    UnpackResult(op);
    return success();
  }
  if (name == "stablehlo.if") return IfToCase(op);
  if (name == "chlo.constant") return ChloToConstant(op);
  if (auto constant = mlir::dyn_cast<hlo::ConstantOp>(op)) return MakeDense(constant);
  if (mlir::isa<hlo::ReduceOp, hlo::ReduceWindowOp, hlo::ScatterOp, hlo::SortOp>(op)) {
    CopyConstantsIn(op);
  }
  return success();
}

LogicalResult ForEachOp(Operation* root, llvm::function_ref<LogicalResult(Operation*)> action) {
  return failure(
      root->walk([&](Operation* op) { return mlir::WalkResult(action(op)); }).wasInterrupted());
}

}  // namespace

bool CanRespell(StringRef name) {
  return name == "stablehlo.if" || name == "chlo.constant" || Respeller::RuleFor(name) != nullptr;
}

LogicalResult PrepareOps(Operation* root) { return ForEachOp(root, Prepare); }

LogicalResult Respell(Operation* op) { return Respeller(op).Run(); }

LogicalResult VerifyAndRespell(mlir::ModuleOp module) {
  bool changed = false;
  const auto respell = [&](Operation* op) {
    if (op->isRegistered()) return success();
    changed = true;
    return Respell(op);
  };
  if (failed(PrepareOps(module)) || failed(mlir::verify(module)) ||
      failed(ForEachOp(module, respell))) {
    return failure();
  }
  return changed ? mlir::verify(module) : success();
}

}  // namespace gemmsmith
