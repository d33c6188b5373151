#include "compiler/import/narrow_types.h"

#include <vector>

#include "ir/stablehlo/elementwise.h"
#include "ir/stablehlo/input_ops.h"
#include "ir/types.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "mlir/IR/DialectResourceBlobManager.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;
namespace quant = mlir::quant;

using llvm::StringRef;
using mlir::Operation;
using mlir::RankedTensorType;
using mlir::Type;
using mlir::Value;
using mlir::func::FuncOp;

// Null for anything but a ranked tensor.
Type ElementIn(Type type) {
  auto tensor = mlir::dyn_cast_if_present<RankedTensorType>(type);
  return tensor ? tensor.getElementType() : Type();
}

// Whether the op only passes its operands' elements on, whatever they stand for.
bool OnlyMoves(Operation* op) {
  return llvm::is_contained<std::initializer_list<StringRef>>({"broadcast",
                                                               "broadcast_in_dim",
                                                               "call",
                                                               "case",
                                                               "composite",
                                                               "dynamic_broadcast_in_dim",
                                                               "dynamic_gather",
                                                               "dynamic_reshape",
                                                               "dynamic_slice",
                                                               "gather",
                                                               "get_dimension_size",
                                                               "get_tuple_element",
                                                               "if",
                                                               "optimization_barrier",
                                                               "real_dynamic_slice",
                                                               "reshape",
                                                               "return",
                                                               "reverse",
                                                               "slice",
                                                               "transpose",
                                                               "tuple",
                                                               "while"},
                                                              op->getName().stripDialect());
}

// Its ops take shapes that may be symbolic.
class Writer : public mlir::ImplicitLocOpBuilder {
 public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  Value Convert(Value value, Type element) {
    return CreateElementwise(*this, getLoc(), Elementwise::kConvert, value, element);
  }

  Value Numbers(Type element, llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<double> numbers) {
    const auto attributes = llvm::map_to_vector(numbers, [&](double x) -> mlir::Attribute {
      if (element.isFloat()) return getFloatAttr(element, x);
      return getIntegerAttr(element, static_cast<int64_t>(x));
    });
    return hlo::ConstantOp::create(
        *this, mlir::DenseElementsAttr::get(RankedTensorType::get(shape, element), attributes));
  }

  // `other` has the listed dimensions of `value`.
  Value With(StringRef name, Value value, Value other, llvm::ArrayRef<int64_t> dimensions = {}) {
    const mlir::NamedAttribute along =
        getNamedAttr("broadcast_dimensions", getDenseI64ArrayAttr(dimensions));
    return OpBuilder::create(getLoc(), getStringAttr("chlo.broadcast_" + name), {value, other},
                             value.getType(), along)
        ->getResult(0);
  }

  Value With(StringRef name, Value value, double number) {
    return With(name, value, Numbers(ElementOf(value), {}, number));
  }
};

// Gives every value and signature other element types. Returns the values' old ones.
llvm::DenseMap<Value, Type> Retype(mlir::ModuleOp module, llvm::function_ref<Type(Type)> replace) {
  mlir::AttrTypeReplacer replacer;
  replacer.addReplacement([&](RankedTensorType type) -> std::pair<Type, mlir::WalkResult> {
    const Type element = replace(type.getElementType());
    return {element ? type.clone(element) : type, mlir::WalkResult::skip()};
  });
  llvm::DenseMap<Value, Type> before;
  const auto retype = [&](Value value) {
    const Type type = replacer.replace(value.getType());
    if (type == value.getType()) return;
    before[value] = ElementIn(value.getType());
    value.setType(type);
  };
  module.walk([&](Operation* op) {
    llvm::for_each(op->getResults(), retype);
    for (mlir::Region& region : op->getRegions()) {
      for (mlir::Block& block : region) llvm::for_each(block.getArguments(), retype);
    }
    auto function = mlir::dyn_cast<FuncOp>(op);
    if (function && function.getFunctionTypeAttr())
      function.setFunctionTypeAttr(
          mlir::cast<mlir::TypeAttr>(replacer.replace(function.getFunctionTypeAttr())));
  });
  return before;
}

// The ops that take or give one of those values.
std::vector<Operation*> OpsOn(mlir::ModuleOp module, const llvm::DenseMap<Value, Type>& before) {
  std::vector<Operation*> ops;
  const auto changed = [&](Value value) { return static_cast<bool>(before.lookup(value)); };
  module.walk([&](Operation* op) {
    if (llvm::any_of(op->getOperands(), changed) || llvm::any_of(op->getResults(), changed))
      ops.push_back(op);
  });
  return ops;
}

// So that it is refused by its own type.
void Restore(Operation* op, const llvm::DenseMap<Value, Type>& before) {
  for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults())) {
    if (const Type element = before.lookup(value)) value.setType(TypeOf(value).clone(element));
  }
}

// `make` turns the value into what its users get in its place.
void Interpose(Value value, llvm::function_ref<Value(Value)> make) {
  const auto uses = llvm::to_vector(llvm::make_pointer_range(value.getUses()));
  const Value made = make(value);
  for (mlir::OpOperand* use : uses) use->set(made);
}

Type StorageOf(quant::QuantizedType type) {
  return mlir::IntegerType::get(
      type.getContext(), type.getStorageTypeIntegralWidth(),
      type.isSigned() ? mlir::IntegerType::Signless : mlir::IntegerType::Unsigned);
}

// A quantised type's scales and zero points.
class Parameters {
 public:
  Parameters(Type type, Value like) : type_(mlir::cast<quant::QuantizedType>(type)) {
    if (auto whole = mlir::dyn_cast<quant::UniformQuantizedType>(type)) {
      scales_ = {whole.getScale()};
      zero_points_ = {static_cast<double>(whole.getZeroPoint())};
    } else if (auto by_axis = mlir::dyn_cast<quant::UniformQuantizedPerAxisType>(type)) {
      scales_ = by_axis.getScales().vec();
      zero_points_.assign(by_axis.getZeroPoints().begin(), by_axis.getZeroPoints().end());
      shape_ = {std::ssize(scales_)};
      dimensions_ = {by_axis.getQuantizedDimension()};
    } else {
      auto by_block = mlir::cast<quant::UniformQuantizedSubChannelType>(type);
      for (const llvm::APFloat x : by_block.getScales().getValues<llvm::APFloat>())
        scales_.push_back(x.convertToDouble());
      for (const llvm::APInt x : by_block.getZeroPoints().getValues<llvm::APInt>())
        zero_points_.push_back(x.roundToDouble(type_.isSigned()));
      shape_ = by_block.getScales().getType().getShape().vec();
      for (auto [d, blocks] : llvm::enumerate(shape_)) {
        const int64_t size = std::ssize(shape_) == RankOf(like) ? ShapeOf(like)[d] : 0;
        dimensions_.push_back(std::ssize(blocked_));
        blocked_.insert(blocked_.end(),
                        {blocks, std::max<int64_t>(size / std::max<int64_t>(blocks, 1), 1)});
      }
    }
  }

  Value Dequantize(Writer& writer, Value codes) const {
    const Value numbers = writer.Convert(codes, WorkingType());
    const Value scaled =
        With(writer, "multiply", With(writer, "subtract", numbers, zero_points_), scales_);
    return writer.Convert(scaled, type_.getExpressedType());
  }

  Value Quantize(Writer& writer, Value numbers) const {
    Value x = With(writer, "divide", writer.Convert(numbers, WorkingType()), scales_);
    x = writer.With("maximum", With(writer, "add", x, zero_points_),
                    static_cast<double>(type_.getStorageTypeMin()));
    x = writer.With("minimum", x, static_cast<double>(type_.getStorageTypeMax()));
    return writer.Convert(
        CreateElementwise(writer, writer.getLoc(), Elementwise::kRoundNearestEven, x),
        StorageOf(type_));
  }

 private:
  // A narrower float would not hold the codes exactly.
  Type WorkingType() const {
    const Type expressed = type_.getExpressedType();
    return expressed.isF64() ? expressed : mlir::Float32Type::get(type_.getContext());
  }

  Value With(Writer& writer, StringRef name, Value value,
             const std::vector<double>& numbers) const {
    if (llvm::all_equal(numbers) && !numbers.empty()) return writer.With(name, value, numbers[0]);
    const Value other = writer.Numbers(ElementOf(value), shape_, numbers);
    if (blocked_.empty()) return writer.With(name, value, other, dimensions_);
    const Value spread =
        hlo::BroadcastInDimOp::create(writer, TypeOf(value).clone(blocked_), other, dimensions_);
    return writer.With(name, value, hlo::ReshapeOp::create(writer, value.getType(), spread));
  }

  quant::QuantizedType type_;
  std::vector<double> scales_, zero_points_;
  std::vector<int64_t> shape_, dimensions_;
  // The tensor's shape, with each dimension as blocks and their size.
  std::vector<int64_t> blocked_;
};

// Whether the op takes each element from one of several operands that have its result's type.
bool MixesEqualCodes(Operation* op, const llvm::DenseMap<Value, Type>& before) {
  const StringRef name = op->getName().stripDialect();
  mlir::ValueRange sources = op->getOperands();
  if (name == "select" || name == "broadcast_select") {
    sources = sources.take_back(2);
  } else if (name == "pad" || name == "dynamic_pad" || name == "dynamic_update_slice") {
    sources = sources.take_front(2);
  } else if (name != "concatenate") {
    return false;
  }
  const Type type = op->getNumResults() == 1 ? before.lookup(op->getResult(0)) : Type();
  return type && llvm::all_of(sources, [&](Value source) { return before.lookup(source) == type; });
}

void ExpandQuantizedTypes(mlir::ModuleOp module) {
  llvm::DenseMap<Value, Type> before = Retype(module, [](Type element) {
    const bool uniform = mlir::isa<quant::UniformQuantizedType, quant::UniformQuantizedPerAxisType,
                                   quant::UniformQuantizedSubChannelType>(element);
    return uniform ? StorageOf(mlir::cast<quant::QuantizedType>(element)) : Type();
  });
  for (Operation* op : OpsOn(module, before)) {
    if (auto constant = mlir::dyn_cast<hlo::ConstantOp>(op)) {
      // Unsigned codes are written with a signless type.
      auto codes = mlir::dyn_cast_if_present<mlir::DenseIntElementsAttr>(
          mlir::Attribute(constant.getProperties().value));
      const Type stored = op->getNumResults() == 1 ? ElementIn(op->getResult(0).getType()) : Type();
      if (codes && stored && codes.getElementType().isInteger(stored.getIntOrFloatBitWidth()))
        constant.setValueAttr(codes.bitcast(stored));
      continue;
    }
    if (OnlyMoves(op) || MixesEqualCodes(op, before)) continue;
    if (op->getNumRegions() > 0 || op->getName().stripDialect() == "bitcast_convert") {
      Restore(op, before);
      continue;
    }
    Writer writer(op->getLoc(), op);
    for (mlir::OpOperand& operand : op->getOpOperands()) {
      if (const Type type = before.lookup(operand.get()))
        operand.set(Parameters(type, operand.get()).Dequantize(writer, operand.get()));
    }
    writer.setInsertionPointAfter(op);
    for (Value result : op->getResults()) {
      const Type type = before.lookup(result);
      if (!type) continue;
      before.erase(result);
      result.setType(
          TypeOf(result).clone(mlir::cast<quant::QuantizedType>(type).getExpressedType()));
      Interpose(result, [&](Value numbers) {
        const Value codes = Parameters(type, numbers).Quantize(writer, numbers);
        before[codes] = type;
        return codes;
      });
    }
    if (op->getName().stripDialect().starts_with("uniform_") && op->getNumOperands() == 1 &&
        op->getNumResults() == 1 && ElementIn(op->getOperand(0).getType()) &&
        ElementIn(op->getResult(0).getType())) {
      writer.setInsertionPoint(op);
      op->getResult(0).replaceAllUsesWith(
          writer.Convert(op->getOperand(0), ElementOf(op->getResult(0))));
      op->erase();
    }
  }
}

// The number in the low four bits.
Value Wrap(Writer& writer, Value bytes) {
  if (ElementOf(bytes).isUnsignedInteger()) return writer.With("and", bytes, 15);
  return writer.With("shift_right_arithmetic", writer.With("shift_left", bytes, 4), 4);
}

// Cuts each element into nibbles, the lowest first. Null if the types do not say that.
Value SplitIntoNibbles(Writer& writer, Value wide, RankedTensorType result) {
  const Type element = ElementIn(wide.getType());
  if (!element || !element.isInteger() || !result.hasStaticShape() ||
      result.getRank() != RankOf(wide) + 1 ||
      result.getShape().back() * 4 != element.getIntOrFloatBitWidth()) {
    return {};
  }
  const RankedTensorType type = result.clone(element);
  const Value shifts = writer.With("multiply", hlo::IotaOp::create(writer, type, RankOf(wide)), 4);
  const Value spread =
      hlo::BroadcastInDimOp::create(writer, type, wide, llvm::to_vector(llvm::seq(RankOf(wide))));
  return writer.Convert(writer.With("shift_right_logical", spread, shifts),
                        result.getElementType());
}

void WidenNibbles(mlir::ModuleOp module) {
  const auto widen = [](Type element) -> Type {
    if (!element.isInteger(4) || element.isSignedInteger()) return {};
    return mlir::IntegerType::get(element.getContext(), 8,
                                  mlir::cast<mlir::IntegerType>(element).getSignedness());
  };
  const llvm::DenseMap<Value, Type> before = Retype(module, widen);
  for (Operation* op : OpsOn(module, before)) {
    const StringRef name = op->getName().stripDialect();
    Writer writer(op->getLoc(), op);
    if (auto constant = mlir::dyn_cast<hlo::ConstantOp>(op)) {
      auto nibbles = mlir::dyn_cast_if_present<mlir::DenseIntElementsAttr>(
          mlir::Attribute(constant.getProperties().value));
      const Type wide = nibbles ? widen(nibbles.getElementType()) : Type();
      if (wide) {
        constant.setValueAttr(nibbles.mapValues(wide, [&](const llvm::APInt& x) {
          return wide.isUnsignedInteger() ? x.zext(8) : x.sext(8);
        }));
      }
    } else if (name == "bitcast_convert" && op->getNumOperands() == 1 && op->getNumResults() == 1 &&
               !(before.contains(op->getOperand(0)) && before.contains(op->getResult(0)))) {
      const Value parts =
          before.lookup(op->getResult(0))
              ? SplitIntoNibbles(writer, op->getOperand(0), TypeOf(op->getResult(0)))
              : Value();
      if (!parts) {
        Restore(op, before);
        continue;
      }
      op->getResult(0).replaceAllUsesWith(Wrap(writer, parts));
      op->erase();
      continue;
    } else if (name.contains("shift_right") || name == "popcnt" || name == "count_leading_zeros") {
      // These depend on the width, but for the shift that fills with the type's own sign.
      const Type element = op->getNumResults() == 1 ? before.lookup(op->getResult(0)) : Type();
      if (element && !name.ends_with(element.isUnsignedInteger() ? "logical" : "arithmetic")) {
        Restore(op, before);
        continue;
      }
    }
    writer.setInsertionPointAfter(op);
    const bool saturates =
        name == "convert" && op->getNumOperands() == 1 &&
        mlir::isa_and_nonnull<mlir::FloatType>(ElementIn(op->getOperand(0).getType()));
    for (Value result : op->getResults()) {
      if (!before.lookup(result) || OnlyMoves(op)) continue;
      Interpose(result, [&](Value bytes) {
        const bool is_unsigned = ElementOf(bytes).isUnsignedInteger();
        if (saturates)
          bytes = writer.With("minimum", writer.With("maximum", bytes, is_unsigned ? 0 : -8),
                              is_unsigned ? 15 : 7);
        return Wrap(writer, bytes);
      });
    }
  }
  // A caller's bytes may hold anything in their high bits.
  for (FuncOp function : module.getOps<FuncOp>()) {
    if (function.isExternal()) continue;
    for (Value argument : function.front().getArguments()) {
      if (!before.lookup(argument) || ElementOf(argument).isInteger(4)) continue;
      Writer writer(argument.getLoc(), &function.front(), function.front().begin());
      Interpose(argument, [&](Value bytes) { return Wrap(writer, bytes); });
    }
  }
}

}  // namespace

void ExpandNarrowTypes(mlir::ModuleOp module) {
  ExpandQuantizedTypes(module);
  WidenNibbles(module);
}

}  // namespace gemmsmith
