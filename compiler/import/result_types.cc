#include "compiler/import/result_types.h"

#include <algorithm>

#include "compiler/import/limits.h"
#include "compiler/import/spelling.h"
#include "ir/dimensions.h"
#include "ir/stablehlo/input_ops.h"
#include "ir/types.h"
#include "mlir/IR/TypeUtilities.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using llvm::StringRef;
using mlir::Operation;
using Dimensions = llvm::ArrayRef<int64_t>;
using Shape = llvm::SmallVector<int64_t>;
using Wide = __int128;

// Whatever an op lacks reads as a harmless default, so each rule can be written as for a valid op.
int64_t At(Dimensions values, int64_t index, int64_t otherwise = 0) {
  return index >= 0 && index < std::ssize(values) ? values[index] : otherwise;
}

int64_t Clamp(Wide size) {
  return static_cast<int64_t>(std::clamp<Wide>(size, 0, hlo::kMaxElements + 1));
}

class ShapeRules {
 public:
  explicit ShapeRules(Operation* op) : op_(op) {}

  // Nothing if the shape depends on the contents of a tensor.
  std::optional<Shape> ShapeOfResult(unsigned index) const {
    const StringRef name = op_->getName().getStringRef();
    if (name == "stablehlo.dynamic_iota") return Contents(0);
    if (name == "stablehlo.dynamic_broadcast_in_dim" || name == "stablehlo.dynamic_reshape") {
      return Contents(1);
    }
    if (name == "stablehlo.broadcast") return Broadcast();
    if (name.starts_with("chlo.broadcast_")) return Broadcasting();
    if (name == "stablehlo.dot") return Dot({}, {}, std::ssize(Operand(0)) - 1, int64_t{0});
    if (name == "stablehlo.batch_norm_training") return Shape(Operand(index));
    if (name == "stablehlo.custom_call") return CustomCall(index);
    if (name == "stablehlo.triangular_solve") return Shape(Operand(1));
    if (name == "chlo.ragged_dot") return Leading(index, std::nullopt);
    if (mlir::isa<hlo::DotGeneralOp>(op_)) return DotGeneral();
    if (mlir::isa<hlo::TransposeOp>(op_)) return Transpose();
    if (mlir::isa<hlo::SliceOp>(op_)) return Slice();
    if (mlir::isa<hlo::DynamicSliceOp>(op_)) return Shape(List("slice_sizes"));
    if (mlir::isa<hlo::PadOp>(op_)) return Pad();
    if (mlir::isa<hlo::ConcatenateOp>(op_)) return Concatenate();
    if (mlir::isa<hlo::GatherOp>(op_)) return Gather();
    if (mlir::isa<hlo::ReduceOp>(op_)) return Omit(Operand(0), List("dimensions"));
    if (mlir::isa<hlo::ReduceWindowOp>(op_)) {
      return Positions(Operand(0), List("window_dimensions"), "base_dilations", "window_dilations");
    }
    if (mlir::isa<hlo::ConvolutionOp>(op_)) return Convolution();
    if (mlir::isa<hlo::TopKOp>(op_)) return Leading(index, Number("k"));
    if (name == "stablehlo.bitcast_convert") return Leading(index, std::nullopt);
    if (mlir::isa<hlo::ReshapeOp, hlo::BroadcastInDimOp, hlo::IotaOp>(op_)) return std::nullopt;
    // Only a select's predicate and a clamp's limits may have a lower rank than the result.
    const bool second = name == "stablehlo.select" || name == "stablehlo.clamp";
    return Shape(Operand(second ? 1 : index));
  }

 private:
  Dimensions Operand(unsigned index) const {
    if (index >= op_->getNumOperands()) return {};
    auto type = mlir::dyn_cast<mlir::RankedTensorType>(op_->getOperand(index).getType());
    return type ? type.getShape() : Dimensions();
  }

  std::optional<Shape> Contents(unsigned index) const {
    if (index >= op_->getNumOperands()) return std::nullopt;
    return KnownIntegers(op_->getOperand(index));
  }

  Dimensions List(StringRef name) const {
    auto list = op_->getAttrOfType<mlir::DenseI64ArrayAttr>(name);
    return list ? list.asArrayRef() : Dimensions();
  }

  int64_t Number(StringRef name) const {
    auto number = op_->getAttrOfType<mlir::IntegerAttr>(name);
    return number ? number.getValue().trySExtValue().value_or(0) : 0;
  }

  // The first operand's shape, with a last dimension that is `last`, or else as it is declared.
  Shape Leading(unsigned index, std::optional<int64_t> last) const {
    Shape shape(ShapeOf(op_->getResult(index)));
    for (auto [size, given] : llvm::zip(shape, Operand(0))) {
      if (mlir::ShapedType::isDynamic(size)) size = given;
    }
    if (last) shape.back() = *last;
    return shape;
  }

  // Factorisations and top-k keep their operand's leading dimensions; the rest keep them all.
  Shape CustomCall(unsigned index) const {
    auto target = op_->getAttrOfType<mlir::StringAttr>("call_target_name");
    if (target && target.getValue().ends_with("trsm_ffi")) return Shape(Operand(1));
    const mlir::IntegerAttr k = SettingOf(op_, "k");
    return Leading(index, k ? k.getValue().trySExtValue() : std::nullopt);
  }

  Shape Broadcast() const {
    Shape shape(List("broadcast_sizes"));
    llvm::append_range(shape, Operand(0));
    return shape;
  }

  Shape Broadcasting() const {
    const int64_t rank = RankOf(op_->getResult(0));
    Shape shape(rank, 1);
    for (unsigned i = 0; i < op_->getNumOperands(); ++i) {
      const Dimensions from = Operand(i);
      const int64_t missing = rank - std::ssize(from);
      for (int64_t d = 0; d < std::ssize(from); ++d) {
        const int64_t to = missing == 0 ? d : At(List("broadcast_dimensions"), d, missing + d);
        if (At(shape, to) == 1) shape[to] = from[d];
      }
    }
    return shape;
  }

  Shape Dot(Dimensions lhs_batch, Dimensions rhs_batch, Dimensions lhs_summed,
            Dimensions rhs_summed) const {
    Shape shape = llvm::map_to_vector(lhs_batch, [&](int64_t d) { return At(Operand(0), d); });
    shape.append(Omit(Operand(0), lhs_batch, lhs_summed));
    shape.append(Omit(Operand(1), rhs_batch, rhs_summed));
    return shape;
  }

  Shape DotGeneral() const {
    auto numbers = op_->getAttrOfType<hlo::DotDimensionNumbersAttr>("dot_dimension_numbers");
    if (!numbers) return {};
    return Dot(numbers.getLhsBatchingDimensions(), numbers.getRhsBatchingDimensions(),
               numbers.getLhsContractingDimensions(), numbers.getRhsContractingDimensions());
  }

  Shape Transpose() const {
    return llvm::map_to_vector(List("permutation"), [&](int64_t d) { return At(Operand(0), d); });
  }

  Shape Slice() const {
    Shape shape;
    for (auto [start, limit, stride] :
         llvm::zip(List("start_indices"), List("limit_indices"), List("strides"))) {
      shape.push_back(Clamp((Wide{limit} - start + stride - 1) / std::max<int64_t>(stride, 1)));
    }
    return shape;
  }

  Shape Pad() const {
    Shape shape;
    for (auto [size, low, high, interior] :
         llvm::zip(Operand(0), List("edge_padding_low"), List("edge_padding_high"),
                   List("interior_padding"))) {
      shape.push_back(Clamp(Wide{interior} * std::max<int64_t>(size - 1, 0) + size + low + high));
    }
    return shape;
  }

  Shape Concatenate() const {
    Shape shape(Operand(0));
    const int64_t along = Number("dimension");
    if (along < 0 || along >= std::ssize(shape)) return shape;
    for (unsigned i = 1; i < op_->getNumOperands(); ++i) {
      shape[along] = Clamp(Wide{shape[along]} + At(Operand(i), along));
    }
    return shape;
  }

  Shape Gather() const {
    auto numbers = op_->getAttrOfType<hlo::GatherDimensionNumbersAttr>("dimension_numbers");
    if (!numbers) return {};
    const Shape batch = Omit(Operand(1), numbers.getIndexVectorDim());
    const Shape window = Omit(List("slice_sizes"), numbers.getCollapsedSliceDims(),
                              numbers.getOperandBatchingDims());
    Shape shape;
    int64_t in_window = 0;
    for (int64_t d = 0; d < std::ssize(batch) + std::ssize(window); ++d) {
      shape.push_back(llvm::is_contained(numbers.getOffsetDims(), d) ? At(window, in_window++)
                                                                     : At(batch, d - in_window));
    }
    return shape;
  }

  // How many places a window takes along each dimension of `input`.
  Shape Positions(Dimensions input, Dimensions window, StringRef base_dilations,
                  StringRef window_dilations) const {
    Shape padding;
    auto pairs = op_->getAttrOfType<mlir::DenseIntElementsAttr>("padding");
    if (pairs && pairs.size() == 2 * std::ssize(input)) {
      for (const llvm::APInt& n : pairs) padding.push_back(n.trySExtValue().value_or(0));
    }
    Shape shape;
    for (int64_t d = 0; d < std::ssize(input); ++d) {
      const Wide dilated =
          input[d] == 0 ? 0 : Wide{input[d] - 1} * At(List(base_dilations), d, 1) + 1;
      const Wide padded = dilated + At(padding, 2 * d) + At(padding, 2 * d + 1);
      const Wide extent = (Wide{At(window, d, 1)} - 1) * At(List(window_dilations), d, 1) + 1;
      const int64_t stride = std::max<int64_t>(At(List("window_strides"), d, 1), 1);
      shape.push_back(padded < extent ? 0 : Clamp((padded - extent) / stride + 1));
    }
    return shape;
  }

  Shape Convolution() const {
    auto numbers = op_->getAttrOfType<hlo::ConvDimensionNumbersAttr>("dimension_numbers");
    if (!numbers) return {};
    const auto by_role = [&](unsigned operand, Dimensions positions) {
      return llvm::map_to_vector(positions, [&](int64_t d) { return At(Operand(operand), d); });
    };
    const Shape input = by_role(0, numbers.getInput());
    const Shape kernel = by_role(1, numbers.getKernel());
    Shape sizes = {input[0] / std::max<int64_t>(Number("batch_group_count"), 1), kernel[1]};
    sizes.append(Positions(Dimensions(input).drop_front(2), Dimensions(kernel).drop_front(2),
                           "lhs_dilation", "rhs_dilation"));
    Shape shape(numbers.getOutput().size());
    for (auto [position, size] : llvm::zip(numbers.getOutput(), sizes)) shape[position] = size;
    return shape;
  }

  Operation* op_;
};

// The type that an op hands on unchanged as its result `index`, or null.
mlir::Type PassedType(Operation* op, unsigned index) {
  if (mlir::isa<hlo::TupleOp>(op)) {
    return mlir::TupleType::get(op->getContext(), op->getOperandTypes());
  }
  if (mlir::isa<hlo::GetTupleElementOp>(op) && op->getNumOperands() == 1) {
    auto tuple = mlir::dyn_cast<mlir::TupleType>(op->getOperand(0).getType());
    auto part = op->getAttrOfType<mlir::IntegerAttr>("index");
    if (!tuple || !part || !part.getValue().ult(tuple.size())) return nullptr;
    return tuple.getType(part.getValue().getZExtValue());
  }
  Operation* source = nullptr;
  if (mlir::isa<hlo::WhileOp>(op)) source = op;
  if (mlir::isa<hlo::CaseOp>(op) && op->getNumRegions() > 0)
    source = &op->getRegion(0).front().back();
  return source != nullptr && index < source->getNumOperands() ? source->getOperand(index).getType()
                                                               : nullptr;
}

}  // namespace

std::optional<llvm::SmallVector<int64_t>> KnownIntegers(mlir::Value value) {
  auto constant = value.getDefiningOp<hlo::ConstantOp>();
  if (!constant || !ElementOf(value).isInteger() || CountOf(value) > kMaxShapeElements) {
    return std::nullopt;
  }
  const bool is_signed = IsSigned(ElementOf(value));
  return llvm::map_to_vector(
      constant.getValue().getValues<llvm::APInt>(), [&](const llvm::APInt& n) {
        return is_signed ? n.getSExtValue() : static_cast<int64_t>(n.getZExtValue());
      });
}

mlir::LogicalResult InferResultTypes(Operation* op) {
  for (mlir::OpResult result : op->getResults()) {
    if (hlo::IsSupportedTensorOrTuple(result.getType())) continue;
    if (const mlir::Type passed = PassedType(op, result.getResultNumber())) {
      result.setType(passed);
      continue;
    }
    auto declared = mlir::dyn_cast<mlir::RankedTensorType>(result.getType());
    const std::optional<Shape> shape =
        declared ? ShapeRules(op).ShapeOfResult(result.getResultNumber()) : std::nullopt;
    if (!shape) {
      return op->emitOpError() << "gives a " << result.getType()
                               << " whose sizes do not follow from those of the arguments. Give it "
                                  "a fixed size, and mask what is unused";
    }
    const bool fits = llvm::all_of(*shape, [](int64_t size) { return size >= 0; }) &&
                      succeeded(mlir::verifyCompatibleShape(*shape, declared.getShape())) &&
                      hlo::IsSupportedTensor(declared.clone(*shape));
    if (!fits) {
      return op->emitOpError() << "would give a " << declared << " the sizes ["
                               << Dimensions(*shape) << "]. Check the arguments' sizes";
    }
    result.setType(declared.clone(*shape));
  }
  return mlir::success();
}

}  // namespace gemmsmith
