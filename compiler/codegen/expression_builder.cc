#include "compiler/codegen/expression_builder.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/ops.h"
#include "ir/stablehlo/elementwise.h"
#include "ir/types.h"
#include "ir/views.h"

namespace gemmsmith {
namespace {

using Kind = Node::Kind;

// Far beyond what fuse-loops makes. They bound the stack and the time for hand-written fusions.
constexpr int kMaxDepth = 1500;
constexpr int64_t kMaxSteps = 1'000'000;

std::vector<int64_t> KeyOf(mlir::Value value, llvm::ArrayRef<Index> coordinates) {
  std::vector<int64_t> key = {reinterpret_cast<intptr_t>(value.getAsOpaquePointer())};
  for (const Index& coordinate : coordinates) coordinate.AppendKey(key);
  return key;
}

// The value that `kind` leaves any other unchanged by, or null if the order of operands matters.
mlir::TypedAttr IdentityOf(Elementwise kind, mlir::Type type) {
  if (auto real = mlir::dyn_cast<mlir::FloatType>(type)) {
    const llvm::fltSemantics& format = real.getFloatSemantics();
    if (kind == Elementwise::kAdd) return mlir::FloatAttr::get(type, -0.0);
    if (kind == Elementwise::kMultiply) return mlir::FloatAttr::get(type, 1.0);
    if (kind != Elementwise::kMaximum && kind != Elementwise::kMinimum) return nullptr;
    return mlir::FloatAttr::get(type, llvm::APFloat::getInf(format, kind == Elementwise::kMaximum));
  }
  const unsigned bits = type.getIntOrFloatBitWidth();
  const bool is_signed = IsSigned(type);
  const llvm::APInt lowest =
      is_signed ? llvm::APInt::getSignedMinValue(bits) : llvm::APInt(bits, 0);
  switch (kind) {
    case Elementwise::kAdd:
    case Elementwise::kOr:
    case Elementwise::kXor:
      return mlir::IntegerAttr::get(type, llvm::APInt(bits, 0));
    case Elementwise::kMultiply:
      return mlir::IntegerAttr::get(type, llvm::APInt(bits, 1));
    case Elementwise::kAnd:
      return mlir::IntegerAttr::get(type, llvm::APInt::getAllOnes(bits));
    case Elementwise::kMaximum:
      return mlir::IntegerAttr::get(type, lowest);
    case Elementwise::kMinimum:
      return mlir::IntegerAttr::get(type, ~lowest);
    default:
      return nullptr;
  }
}

}  // namespace

Index Flatten(llvm::ArrayRef<Index> coordinates, llvm::ArrayRef<int64_t> shape) {
  Index number;
  for (auto [coordinate, size] : llvm::zip(coordinates, shape)) {
    if (size != 1) number = number * size + coordinate;
  }
  return number;
}

ExpressionBuilder::ExpressionBuilder(Graph& graph, LoopSource loops)
    : graph_(graph), loops_(std::move(loops)) {}

Coordinates ExpressionBuilder::Unflatten(const Index& number, llvm::ArrayRef<int64_t> shape) {
  Coordinates coordinates;
  int64_t stride = mlir::ShapedType::getNumElements(shape);
  Index outer;
  for (int64_t size : shape) {
    if (size == 1 || stride == 0) {
      coordinates.emplace_back();
      continue;
    }
    stride /= size;
    const Index quotient = graph_.Divide(number, stride);
    coordinates.push_back(quotient - outer * size);
    outer = quotient;
  }
  return coordinates;
}

const Node* ExpressionBuilder::Fail(mlir::Value value, llvm::StringRef reason) {
  if (status_.ok()) {
    mlir::Operation* op = value.getDefiningOp();
    status_ = absl::UnimplementedError(
        absl::StrCat("cannot generate a kernel for ",
                     op ? op->getName().getStringRef().str() : "an argument", ": ", reason.str()));
  }
  return graph_.NewArgument(ElementOf(value));
}

const Node* ExpressionBuilder::At(mlir::Value value, llvm::ArrayRef<Index> coordinates) {
  if (!status_.ok() || depth_ == kMaxDepth || ++steps_ > kMaxSteps) {
    return Fail(value, "its fusion is too large; split the fusion");
  }
  if (CountOf(value) == 0) return Fail(value, "an empty tensor has no elements to read");
  if (in_region_ && CountOf(value) != 1) {
    return Fail(value, "the region of a reduce, scatter or sort must work on single elements");
  }
  std::vector<int64_t> key = KeyOf(value, coordinates);
  if (auto known = values_.find(key); known != values_.end()) return known->second;
  ++depth_;
  const Node* node = Build(value, coordinates);
  --depth_;
  values_.emplace(std::move(key), node);
  return node;
}

Nodes ExpressionBuilder::Apply(mlir::Region& region, llvm::ArrayRef<const Node*> arguments) {
  auto outer_values = std::exchange(values_, {});
  const bool was_in_region = std::exchange(in_region_, true);
  for (auto [argument, node] : llvm::zip(region.getArguments(), arguments)) {
    values_[KeyOf(argument, {})] = node;
  }
  Nodes results;
  for (mlir::Value result : region.front().back().getOperands()) results.push_back(At(result, {}));
  in_region_ = was_in_region;
  values_ = std::move(outer_values);
  return results;
}

const Node* ExpressionBuilder::Build(mlir::Value value, llvm::ArrayRef<Index> at) {
  const mlir::Type type = ElementOf(value);
  if (auto argument = mlir::dyn_cast<mlir::BlockArgument>(value)) {
    return graph_.Add({.kind = Kind::kLoad,
                       .type = type,
                       .index = Flatten(at, ShapeOf(value)),
                       .number = argument.getArgNumber()});
  }
  mlir::Operation* op = value.getDefiningOp();
  if (ElementwiseKind(op)) return ElementwiseAt(op, at);
  if (IsViewOp(op) ||
      mlir::isa<ContiguousOp, stablehlo::ReverseOp, stablehlo::DynamicSliceOp>(op)) {
    return At(op->getOperand(0), SourceOfView(op, at));
  }
  if (auto constant = mlir::dyn_cast<stablehlo::ConstantOp>(op)) return Constant(constant);
  if (auto iota = mlir::dyn_cast<stablehlo::IotaOp>(op)) {
    return graph_.Add({.kind = Kind::kIndex, .type = type, .index = at[iota.getIotaDimension()]});
  }
  if (auto concatenate = mlir::dyn_cast<stablehlo::ConcatenateOp>(op)) {
    return Concatenated(concatenate.getInputs(), concatenate.getDimension(), Coordinates(at));
  }
  if (auto pad = mlir::dyn_cast<stablehlo::PadOp>(op)) return Padded(pad, Coordinates(at), 0);
  if (auto gather = mlir::dyn_cast<stablehlo::GatherOp>(op)) return Gathered(gather, at);
  if (in_region_) {
    return Fail(value, "the region of a reduce, scatter or sort may hold only elementwise ops");
  }
  if (auto reduce = mlir::dyn_cast<stablehlo::ReduceOp>(op)) {
    return Reduced(reduce, at)[mlir::cast<mlir::OpResult>(value).getResultNumber()];
  }
  return Fail(value, "it cannot stand at this place in a fusion");
}

const Node* ExpressionBuilder::Constant(stablehlo::ConstantOp op) {
  const mlir::DenseElementsAttr elements = op.getValue();
  if (!elements.isSplat()) return Fail(op, "one with several values must be a fusion's operand");
  const auto value = mlir::cast<mlir::TypedAttr>(elements.getSplatValue<mlir::Attribute>());
  return graph_.Add({.kind = Kind::kConstant, .type = ElementOf(op), .constant = value});
}

const Node* ExpressionBuilder::ElementwiseAt(mlir::Operation* op, llvm::ArrayRef<Index> at) {
  Node node = {.kind = Kind::kElementwise, .type = ElementOf(op->getResult(0)), .op = op};
  if (ElementwiseKind(op) == Elementwise::kBitcastConvert &&
      RankOf(op->getOperand(0)) != std::ssize(at)) {
    return Fail(op->getResult(0), "within a fusion it must keep the width of its elements");
  }
  for (mlir::Value operand : op->getOperands()) {
    node.operands.push_back(At(operand, at.take_front(RankOf(operand))));
  }
  return graph_.Add(std::move(node));
}

Coordinates ExpressionBuilder::SourceOfView(mlir::Operation* op, llvm::ArrayRef<Index> at) {
  const llvm::ArrayRef<int64_t> from = ShapeOf(op->getOperand(0));
  const llvm::ArrayRef<int64_t> to = ShapeOf(op->getResult(0));
  if (mlir::isa<stablehlo::ReshapeOp>(op)) return Unflatten(Flatten(at, to), from);
  if (auto slice = mlir::dyn_cast<stablehlo::DynamicSliceOp>(op)) {
    return Shift(at, slice.getStartIndices(), to, from);
  }
  Coordinates source(from.size());
  for (size_t d = 0; d < from.size(); ++d) {
    if (auto transpose = mlir::dyn_cast<stablehlo::TransposeOp>(op)) {
      source[transpose.getPermutation()[d]] = at[d];
    } else if (auto broadcast = mlir::dyn_cast<stablehlo::BroadcastInDimOp>(op)) {
      if (from[d] != 1) source[d] = at[broadcast.getBroadcastDimensions()[d]];
    } else if (auto slice = mlir::dyn_cast<stablehlo::SliceOp>(op)) {
      source[d] = at[d] * (to[d] == 1 ? 0 : slice.getStrides()[d]) + slice.getStartIndices()[d];
    } else if (auto windows = mlir::dyn_cast<WindowsOp>(op)) {
      source[d] = at[d] * windows.getStrides()[d] + at[from.size() + d] * windows.getDilations()[d];
    } else {
      auto reverse = mlir::dyn_cast<stablehlo::ReverseOp>(op);
      const bool flips = reverse && llvm::is_contained(reverse.getDimensions(), d);
      source[d] = flips ? from[d] - 1 - at[d] : at[d];
    }
  }
  return source;
}

Coordinates ExpressionBuilder::Shift(llvm::ArrayRef<Index> origin, mlir::ValueRange starts,
                                     llvm::ArrayRef<int64_t> window,
                                     llvm::ArrayRef<int64_t> whole) {
  Coordinates moved;
  for (size_t d = 0; d < origin.size(); ++d) {
    moved.push_back(origin[d] + graph_.Clamp(At(starts[d], {}), whole[d] - window[d]));
  }
  return moved;
}

const Node* ExpressionBuilder::Choose(const Index& index,
                                      llvm::function_ref<const Node*()> negative,
                                      llvm::function_ref<const Node*()> otherwise) {
  if (index.Highest() < 0) return negative();
  if (index.Lowest() >= 0) return otherwise();
  const Node* first = negative();
  const Node* second = otherwise();
  if (first == second) return first;
  return graph_.Add(
      {.kind = Kind::kChoose, .type = first->type, .operands = {first, second}, .index = index});
}

const Node* ExpressionBuilder::Concatenated(mlir::ValueRange parts, int64_t dimension,
                                            Coordinates at) {
  if (parts.size() == 1) {
    if (ShapeOf(parts[0])[dimension] == 1) at[dimension] = 0;
    return At(parts[0], at);
  }
  const mlir::ValueRange front = parts.take_front(parts.size() / 2);
  Coordinates beyond = at;
  for (mlir::Value part : front) beyond[dimension].constant -= ShapeOf(part)[dimension];
  return Choose(
      beyond[dimension], [&] { return Concatenated(front, dimension, at); },
      [&] { return Concatenated(parts.drop_front(front.size()), dimension, beyond); });
}

// The coordinates before `dimension` are already those of the operand.
const Node* ExpressionBuilder::Padded(stablehlo::PadOp op, Coordinates at, size_t dimension) {
  if (dimension == at.size()) return At(op.getOperand(), at);
  const int64_t size = ShapeOf(op.getOperand())[dimension];
  const int64_t low = op.getEdgePaddingLow()[dimension];
  const int64_t step = size == 1 ? 1 : op.getInteriorPadding()[dimension] + 1;
  const Index position = at[dimension] - low;
  const Index source = graph_.Divide(position, step);
  at[dimension] = size == 1 ? 0 : source;
  const auto padding = [&] { return At(op.getPaddingValue(), {}); };
  const auto element = [&] { return Padded(op, at, dimension + 1); };
  const auto inside = [&] { return Choose(position - source * step - 1, element, padding); };
  const auto before_end = [&] {
    if (op.getEdgePaddingHigh()[dimension] <= 0) return inside();
    return Choose(position - ((size - 1) * step + 1), inside, padding);
  };
  return low <= 0 ? before_end() : Choose(position, padding, before_end);
}

const Node* ExpressionBuilder::IndexComponent(mlir::Value indices, Coordinates batch,
                                              int64_t vector_dimension, int64_t component) {
  if (vector_dimension < RankOf(indices)) batch.insert(batch.begin() + vector_dimension, component);
  return At(indices, batch);
}

const Node* ExpressionBuilder::Gathered(stablehlo::GatherOp op, llvm::ArrayRef<Index> at) {
  const auto numbers = op.getDimensionNumbers();
  const llvm::ArrayRef<int64_t> shape = ShapeOf(op.getOperand());
  const int64_t vector_dimension = numbers.getIndexVectorDim();
  Coordinates batch;
  for (int64_t d = 0; d < std::ssize(at); ++d) {
    if (!llvm::is_contained(numbers.getOffsetDims(), d)) batch.push_back(at[d]);
  }
  Coordinates source(shape.size());
  const int64_t* offset = numbers.getOffsetDims().begin();
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    if (!llvm::is_contained(numbers.getCollapsedSliceDims(), d) &&
        !llvm::is_contained(numbers.getOperandBatchingDims(), d)) {
      source[d] = at[*offset++];
    }
  }
  for (auto [d, paired] :
       llvm::zip(numbers.getOperandBatchingDims(), numbers.getStartIndicesBatchingDims())) {
    source[d] = batch[paired - (paired > vector_dimension ? 1 : 0)];
  }
  for (auto [component, d] : llvm::enumerate(numbers.getStartIndexMap())) {
    const Node* start = IndexComponent(op.getStartIndices(), batch, vector_dimension, component);
    source[d] =
        source[d] + graph_.Clamp(start, shape[d] - std::max<int64_t>(op.getSliceSizes()[d], 1));
  }
  return At(op.getOperand(), source);
}

Nodes ExpressionBuilder::Reduced(stablehlo::ReduceOp op, llvm::ArrayRef<Index> at) {
  const llvm::ArrayRef<int64_t> shape = ShapeOf(op.getInputs()[0]);
  const auto is_reduced = [&](int64_t d) { return llvm::is_contained(op.getDimensions(), d); };
  llvm::SmallVector<int64_t> sizes;
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    if (is_reduced(d)) sizes.push_back(shape[d]);
  }
  Reduction reduction;
  for (mlir::Value initial : op.getInitValues()) reduction.initial.push_back(At(initial, {}));
  const int64_t count = mlir::ShapedType::getNumElements(sizes);
  if (count == 0) return reduction.initial;

  VariableSet taken = 0;
  for (const Index& coordinate : at) taken |= coordinate.variables();
  const Loops loops = count == 1 ? Loops() : loops_(count, taken);
  const Coordinates inner = Unflatten(loops.number, sizes);
  Coordinates source;
  for (size_t d = 0, kept = 0; d < shape.size(); ++d) {
    source.push_back(is_reduced(d) ? inner[d - kept] : at[kept++]);
  }
  for (mlir::Value input : op.getInputs()) reduction.inputs.push_back(At(input, source));
  const auto apply = [&](Nodes left, const Nodes& right) {
    llvm::append_range(left, right);
    return Apply(op.getBody(), left);
  };
  if (count == 1) return apply(reduction.initial, reduction.inputs);

  std::vector<int64_t> key = KeyOf(op.getResult(0), loops.number);
  for (const Node* input : reduction.inputs) key.push_back(input->id);
  const Reduction*& known = reductions_[key];
  if (known == nullptr) {
    reduction.variables = loops.variables;
    for (const Node* initial : reduction.initial) {
      reduction.left.push_back(graph_.NewArgument(initial->type));
      reduction.right.push_back(graph_.NewArgument(initial->type));
    }
    reduction.combined = apply(reduction.left, reduction.right);
    reduction.identities = Identities(reduction);
    known = graph_.Add(std::move(reduction));
  }
  return known->results;
}

Nodes ExpressionBuilder::Identities(const Reduction& reduction) {
  Nodes identities;
  for (auto [left, right, combined] :
       llvm::zip(reduction.left, reduction.right, reduction.combined)) {
    if (combined->operands != Nodes{left, right} && combined->operands != Nodes{right, left}) {
      return {};
    }
    const mlir::TypedAttr identity = IdentityOf(*ElementwiseKind(combined->op), combined->type);
    if (!identity) return {};
    identities.push_back(
        graph_.Add({.kind = Kind::kConstant, .type = combined->type, .constant = identity}));
  }
  return identities;
}

}  // namespace gemmsmith
