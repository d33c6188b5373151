#include "ir/stablehlo/input_ops.h"

#include "ir/stablehlo/syntax.h"
#include "ir/stablehlo/verify.h"
#include "ir/types.h"

namespace gemmsmith::stablehlo {
namespace {

using mlir::DenseI64ArrayAttr;
using mlir::failure;
using mlir::LogicalResult;
using mlir::OpAsmParser;
using mlir::OpAsmPrinter;
using mlir::ParseResult;
using mlir::success;
using Delimiter = mlir::AsmParser::Delimiter;

// `[[1, 1], [0, 2]]`.
ParseResult ParsePadding(OpAsmParser& parser, mlir::DenseIntElementsAttr& padding) {
  Shape values;
  const auto parse_pair = [&]() -> ParseResult {
    return failure(parser.parseLSquare() || parser.parseInteger(values.emplace_back()) ||
                   parser.parseComma() || parser.parseInteger(values.emplace_back()) ||
                   parser.parseRSquare());
  };
  if (parser.parseCommaSeparatedList(Delimiter::Square, parse_pair)) return failure();
  const auto type =
      mlir::RankedTensorType::get({std::ssize(values) / 2, 2}, parser.getBuilder().getI64Type());
  padding = mlir::DenseIntElementsAttr::get(type, values);
  return success();
}

ParseResult parseWindow(OpAsmParser& parser, DenseI64ArrayAttr& strides,
                        mlir::DenseIntElementsAttr& padding, DenseI64ArrayAttr& lhs_dilation,
                        DenseI64ArrayAttr& rhs_dilation, mlir::DenseBoolArrayAttr& reversal) {
  return parser.parseCommaSeparatedList(Delimiter::Braces, [&]() -> ParseResult {
    const llvm::SMLoc start = parser.getCurrentLocation();
    llvm::StringRef field;
    if (failed(parser.parseOptionalKeyword(&field))) return success();  // After a trailing comma.
    if (parser.parseEqual()) return failure();
    if (field == "stride") return parser.parseCustomAttributeWithFallback(strides);
    if (field == "pad") return ParsePadding(parser, padding);
    if (field == "lhs_dilate") return parser.parseCustomAttributeWithFallback(lhs_dilation);
    if (field == "rhs_dilate") return parser.parseCustomAttributeWithFallback(rhs_dilation);
    if (field == "reverse") return parser.parseCustomAttributeWithFallback(reversal);
    return parser.emitError(start, "expected stride, pad, lhs_dilate, rhs_dilate or reverse");
  });
}

void printWindow(OpAsmPrinter& printer, ConvolutionOp op, mlir::Attribute, mlir::Attribute,
                 mlir::Attribute, mlir::Attribute, mlir::Attribute) {
  const llvm::SmallVector<WindowDimension> window = op.getWindow();
  const auto field = [&](llvm::StringRef name, auto print) {
    printer << name << " = [";
    llvm::interleaveComma(window, printer, print);
    printer << "]";
  };
  field("{stride", [&](WindowDimension d) { printer << d.stride; });
  field(", pad", [&](WindowDimension d) { PrintIntegers(printer, {d.low, d.high}); });
  field(", lhs_dilate", [&](WindowDimension d) { printer << d.base_dilation; });
  field(", rhs_dilate", [&](WindowDimension d) { printer << d.window_dilation; });
  field(", reverse", [&](WindowDimension d) { printer << (d.reversed ? "true" : "false"); });
  printer << "}";
}

ParseResult parseTupleTypes(OpAsmParser& parser, llvm::SmallVectorImpl<mlir::Type>& operands,
                            mlir::Type& result) {
  mlir::TupleType tuple;
  if (parser.parseType(tuple)) return failure();
  llvm::append_range(operands, tuple.getTypes());
  result = tuple;
  return success();
}

void printTupleTypes(OpAsmPrinter& printer, mlir::Operation*, mlir::TypeRange, mlir::Type result) {
  printer << result;
}

// A window's attributes. Any may be null.
struct WindowAttributes {
  DenseI64ArrayAttr strides;
  mlir::DenseIntElementsAttr padding;
  DenseI64ArrayAttr base_dilations;
  DenseI64ArrayAttr window_dilations;
  mlir::DenseBoolArrayAttr reversal;
};

WindowAttributes AttributesOf(ConvolutionOp op) {
  return {op.getWindowStridesAttr(), op.getPaddingAttr(), op.getLhsDilationAttr(),
          op.getRhsDilationAttr(), op.getWindowReversalAttr()};
}

WindowAttributes AttributesOf(ReduceWindowOp op) {
  return {op.getWindowStridesAttr(), op.getPaddingAttr(), op.getBaseDilationsAttr(),
          op.getWindowDilationsAttr(), nullptr};
}

llvm::SmallVector<WindowDimension> MakeWindow(llvm::ArrayRef<int64_t> sizes,
                                              const WindowAttributes& given) {
  llvm::SmallVector<WindowDimension> window(sizes.size());
  for (auto [d, dimension] : llvm::enumerate(window)) {
    dimension.size = sizes[d];
    if (given.strides) dimension.stride = given.strides[d];
    if (given.base_dilations) dimension.base_dilation = given.base_dilations[d];
    if (given.window_dilations) dimension.window_dilation = given.window_dilations[d];
    if (given.reversal) dimension.reversed = given.reversal[d];
    if (given.padding) {
      const auto values = given.padding.value_begin<int64_t>();
      dimension.low = *(values + 2 * d);
      dimension.high = *(values + 2 * d + 1);
    }
  }
  return window;
}

// The number of positions that the window takes along each dimension of `input`.
mlir::FailureOr<Shape> CheckWindow(mlir::Operation* op, llvm::ArrayRef<int64_t> input,
                                   llvm::ArrayRef<int64_t> sizes, const WindowAttributes& given) {
  const int64_t rank = std::ssize(input);
  const auto fits = [&](mlir::DenseArrayAttr array) { return !array || array.size() == rank; };
  if (sizes.size() != input.size() || !fits(given.strides) || !fits(given.base_dilations) ||
      !fits(given.window_dilations) || !fits(given.reversal) ||
      (given.padding && !llvm::equal(given.padding.getType().getShape(), Shape{rank, 2}))) {
    return op->emitOpError() << "needs window attributes for " << rank << " dimensions";
  }
  Shape positions;
  for (auto [size, d] : llvm::zip(input, MakeWindow(sizes, given))) {
    if (d.size < 1 || d.stride < 1 || d.base_dilation < 1 || d.window_dilation < 1) {
      return op->emitOpError("needs positive window sizes, strides and dilations");
    }
    const Wide dilated = size == 0 ? 0 : Wide{size - 1} * d.base_dilation + 1;
    const Wide extent = Wide{d.size - 1} * d.window_dilation + 1;
    if (std::max<Wide>({dilated, extent, d.low, -Wide{d.low}, d.high, -Wide{d.high}, d.stride,
                        d.base_dilation, d.window_dilation}) > kMaxElements) {
      return op->emitOpError("has a window or a padding that no tensor can hold");
    }
    const Wide padded = dilated + d.low + d.high;
    positions.push_back(padded < extent ? 0 : ClampSize((padded - extent) / d.stride + 1));
  }
  return positions;
}

// The sizes of `value`'s dimensions in the order of their roles.
Shape ByRole(mlir::Value value, llvm::ArrayRef<int64_t> positions) {
  return llvm::map_to_vector(positions, [&](int64_t position) { return ShapeOf(value)[position]; });
}

}  // namespace
}  // namespace gemmsmith::stablehlo

// Generated.
#define GET_OP_CLASSES
#include "ir/stablehlo/input_ops.cc.inc"

namespace gemmsmith::stablehlo {

llvm::SmallVector<mlir::Type> FlattenTuples(mlir::TypeRange types) {
  llvm::SmallVector<mlir::Type> tensors;
  for (mlir::Type type : types) {
    if (auto tuple = mlir::dyn_cast<mlir::TupleType>(type)) {
      tuple.getFlattenedTypes(tensors);
    } else {
      tensors.push_back(type);
    }
  }
  return tensors;
}

void StablehloDialect::registerInputOps() {
  addOperations<ConvolutionOp, GetTupleElementOp, ReduceWindowOp, TupleOp>();
}

llvm::SmallVector<WindowDimension> ConvolutionOp::getWindow() {
  return MakeWindow(ByRole(getRhs(), getDimensionNumbers().getKernel().drop_front(2)),
                    AttributesOf(*this));
}

llvm::SmallVector<WindowDimension> ReduceWindowOp::getWindow() {
  return MakeWindow(getWindowDimensions(), AttributesOf(*this));
}

LogicalResult ConvolutionOp::verify() {
  const ConvDimensionNumbersAttr numbers = getDimensionNumbers();
  const size_t rank = RankOf(getLhs());
  for (size_t other : {static_cast<size_t>(RankOf(getRhs())), numbers.getInput().size(),
                       numbers.getKernel().size(), numbers.getOutput().size()}) {
    if (other != rank) return emitOpError("needs operands and dim_numbers of one rank");
  }
  const Shape input = ByRole(getLhs(), numbers.getInput());
  const Shape kernel = ByRole(getRhs(), numbers.getKernel());
  const int64_t feature_groups = getFeatureGroupCount();
  const int64_t batch_groups = getBatchGroupCount();
  if (std::min(feature_groups, batch_groups) != 1 || input[0] % batch_groups != 0 ||
      Wide{kernel[0]} * feature_groups != input[1] ||
      kernel[1] % std::max(feature_groups, batch_groups) != 0) {
    return emitOpError() << "cannot convolve a batch of " << input[0] << " with " << input[1]
                         << " features by a kernel from " << kernel[0] << " to " << kernel[1]
                         << " features, in " << batch_groups << " batch groups and "
                         << feature_groups << " feature groups";
  }
  const mlir::FailureOr<Shape> positions =
      CheckWindow(*this, llvm::ArrayRef(input).drop_front(2), llvm::ArrayRef(kernel).drop_front(2),
                  AttributesOf(*this));
  if (failed(positions)) return failure();
  Shape sizes = {input[0] / batch_groups, kernel[1]};
  sizes.append(*positions);
  Shape shape(rank);
  for (auto [position, size] : llvm::zip(numbers.getOutput(), sizes)) shape[position] = size;
  return CheckType(*this, "a result", getResult(), shape, ElementOf(getResult()));
}

LogicalResult ReduceWindowOp::verify() {
  if (getInputs().empty()) return emitOpError("needs at least one input");
  const mlir::FailureOr<Shape> shape =
      CheckWindow(*this, ShapeOf(getInputs().front()), getWindowDimensions(), AttributesOf(*this));
  return failed(shape) ? failure() : CheckReduction(*this, getInputs(), *shape);
}

LogicalResult TupleOp::verify() {
  if (getType() == mlir::TupleType::get(getContext(), getOperandTypes())) return success();
  return emitOpError() << "cannot make " << getType() << " from (" << getOperandTypes() << ")";
}

LogicalResult GetTupleElementOp::verify() {
  auto tuple = mlir::dyn_cast<mlir::TupleType>(getOperand().getType());
  if (tuple && getIndex() < tuple.size() && tuple.getType(getIndex()) == getType()) {
    return success();
  }
  return emitOpError() << "finds no " << getType() << " at index " << getIndex() << " of "
                       << getOperand().getType();
}

}  // namespace gemmsmith::stablehlo
