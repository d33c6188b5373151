#include <algorithm>
#include <utility>

#include "compiler/import/padding/rules.h"
#include "ir/dimensions.h"
#include "passes/rewriting/match.h"

namespace gemmsmith::padding {
namespace {

namespace hlo = stablehlo;

using mlir::Operation;
using mlir::Value;
using enum Elementwise;
using Shape = llvm::SmallVector<int64_t>;

// What may join the reduction of an input any number of times. The specification allows the initial
// value to, but for a plain sum or product it counts once here, as it does in XLA.
Value Neutral(PaddedGraph& graph, Operation* op, Value initial) {
  const std::optional<Elementwise> kind = CombinerKind(op->getRegion(0).front());
  if (kind != kAdd && kind != kMultiply && kind != kXor) return initial;
  return graph.builder().Splat(TypeOf(initial), kind == kMultiply ? 1 : 0);
}

Size CountPositions(Formulas& formulas, const Size& size, const hlo::WindowDimension& window) {
  const Size dilated = formulas.Maximum((size - 1) * window.base_dilation + 1, 0);
  const Size last =
      dilated + window.low + window.high - (window.size - 1) * window.window_dilation - 1;
  return formulas.Quotient(formulas.Maximum(last + window.stride, 0), window.stride);
}

// Readies dimension `d` of the inputs for a window of fixed size whose true margins are `low` and
// `high`, which may change `window`. Returns the extent of its positions.
Extent Slide(PaddedGraph& graph, llvm::MutableArrayRef<Padded> inputs, mlir::ValueRange fillers,
             int64_t d, hlo::WindowDimension& window, const Size& low, const Size& high) {
  if (window.size == 1 && window.stride == 1 && window.base_dilation == 1 && low == 0 && high == 0)
    return inputs[0].layout[d];
  for (auto [input, filler] : llvm::zip(inputs, fillers)) {
    graph.Compact(input, d);
    if (low.constant() && high.constant()) {
      if (*high.constant() > 0) graph.Mask(input, d, filler);
      continue;
    }
    llvm::SmallVector<Margins> margins(input.layout.size());
    margins[d] = {low, high, window.base_dilation - 1};
    input = Pad(graph, input, filler, margins);
  }
  const bool padded = !low.constant() || !high.constant();
  window.low = padded ? 0 : *low.constant();
  window.high = padded ? 0 : *high.constant();
  if (padded) window.base_dilation = 1;
  const Extent& extent = inputs[0].layout[d];
  Formulas& formulas = graph.formulas();
  return graph.Whole(CountPositions(formulas, extent.size(), window),
                     CountPositions(formulas, extent.bound(), window).constant().value_or(0));
}

// A window as long as its dimension: a running reduction in either direction, or a whole one.
Extent Span(PaddedGraph& graph, llvm::MutableArrayRef<Padded> inputs, mlir::ValueRange fillers,
            int64_t d, hlo::WindowDimension& window, const Size& size, const Size& low,
            const Size& high) {
  const Formulas& formulas = graph.formulas();
  const bool runs = (low == 0 || high == 0) && formulas.Same(low + high, size - 1);
  if (!formulas.Same(size, inputs[0].layout[d].size()) || window.stride != 1 ||
      window.base_dilation != 1 || window.window_dilation != 1 ||
      (!runs && (low != 0 || high != 0))) {
    graph.Refuse("a window's size varies, and it is no running or whole reduction");
  }
  for (auto [input, filler] : llvm::zip(inputs, fillers)) {
    graph.Compact(input, d);
    if (low == 0) graph.Mask(input, d, filler);
  }
  window.size = inputs[0].layout[d].bound();
  window.low = low == 0 ? 0 : window.size - 1;
  window.high = high == 0 ? 0 : window.size - 1;
  return runs ? Extent{inputs[0].layout[d].factors} : Extent::Fixed(1);
}

// `dilations` names the attribute that dilates the input.
void SetMargins(Operation* op, llvm::ArrayRef<hlo::WindowDimension> window,
                llvm::StringRef dilations) {
  mlir::Builder builder(op);
  Shape margins;
  Shape factors;
  for (const hlo::WindowDimension& d : window) {
    margins.append({d.low, d.high});
    factors.push_back(d.base_dilation);
  }
  const auto type = mlir::RankedTensorType::get({std::ssize(window), 2}, builder.getI64Type());
  op->setAttr("padding", mlir::DenseIntElementsAttr::get(type, margins));
  op->setAttr(dilations, builder.getDenseI64ArrayAttr(factors));
}

std::pair<Size, Size> MarginsOf(const GivenSizes& given, size_t d,
                                const hlo::WindowDimension& window) {
  if (given.empty()) return {window.low, window.high};
  return {given.back()[2 * d], given.back()[2 * d + 1]};
}

}  // namespace

Tensors Reduce(PaddedGraph& graph, hlo::ReduceOp op) {
  Tensors operands = graph.Of(op.getOperands());
  const auto inputs = llvm::MutableArrayRef(operands).take_front(op.getNumResults());
  graph.UnifyShapes(inputs);
  for (auto [input, initial] : llvm::zip(inputs, op.getInitValues())) {
    for (const int64_t d : op.getDimensions()) {
      if (input.layout[d].varies()) graph.Mask(input, d, Neutral(graph, op, initial));
    }
  }
  const Layout layout = Omit(inputs[0].layout, op.getDimensions());
  return graph.Keep(op, operands, std::vector<Layout>(inputs.size(), layout));
}

// Both sides are masked, since 0 times NaN is NaN.
Tensors Dot(PaddedGraph& graph, Operation* op) {
  Tensors operands = graph.Of(op->getOperands());
  Padded& lhs = operands[0];
  Padded& rhs = operands[1];
  auto general = mlir::dyn_cast<hlo::DotGeneralOp>(op);
  const auto numbers = general ? general.getDotDimensionNumbers()
                               : hlo::DotDimensionNumbersAttr::get(
                                     op->getContext(), {}, {}, RankOf(lhs.value) - 1, int64_t{0});
  Layout layout;
  for (auto [l, r] :
       llvm::zip(numbers.getLhsBatchingDimensions(), numbers.getRhsBatchingDimensions()))
    layout.push_back(graph.Unify({{&lhs, l}, {&rhs, r}}));
  for (auto [l, r] :
       llvm::zip(numbers.getLhsContractingDimensions(), numbers.getRhsContractingDimensions())) {
    graph.Unify({{&lhs, l}, {&rhs, r}});
    graph.Mask(lhs, l, 0.0);
    graph.Mask(rhs, r, 0.0);
  }
  layout.append(
      Omit(lhs.layout, numbers.getLhsBatchingDimensions(), numbers.getLhsContractingDimensions()));
  layout.append(
      Omit(rhs.layout, numbers.getRhsBatchingDimensions(), numbers.getRhsContractingDimensions()));
  return graph.Keep(op, operands, layout);
}

Tensors ReduceWindow(PaddedGraph& graph, hlo::ReduceWindowOp op, const GivenSizes& given) {
  Tensors operands = graph.Of(op.getOperands());
  const auto inputs = llvm::MutableArrayRef(operands).take_front(op.getNumResults());
  graph.UnifyShapes(inputs);
  const auto fillers = llvm::map_to_vector(
      op.getInitValues(), [&](Value initial) { return Neutral(graph, op, initial); });
  // Between the window's sizes and its margins come its strides and dilations.
  for (size_t list = 1; list + 1 < given.size(); ++list) {
    if (!llvm::all_of(given[list], [](const Size& size) { return size.constant().has_value(); }))
      graph.Refuse("a window's stride or dilation varies");
  }
  llvm::SmallVector<hlo::WindowDimension> window = op.getWindow();
  Layout layout;
  for (int64_t d = 0; d < std::ssize(window) && !graph.failed(); ++d) {
    const auto [low, high] = MarginsOf(given, d, window[d]);
    layout.push_back(given.empty() || given[0][d].constant()
                         ? Slide(graph, inputs, fillers, d, window[d], low, high)
                         : Span(graph, inputs, fillers, d, window[d], given[0][d], low, high));
  }
  op.setWindowDimensions(llvm::map_to_vector(window, [](const auto& d) { return d.size; }));
  SetMargins(op, window, "base_dilations");
  return graph.Keep(op, operands, std::vector<Layout>(inputs.size(), layout));
}

Tensors Convolution(PaddedGraph& graph, hlo::ConvolutionOp op, const GivenSizes& given) {
  Tensors operands = graph.Of(op.getOperands());
  Padded& input = operands[0];
  Padded& kernel = operands[1];
  const hlo::ConvDimensionNumbersAttr numbers = op.getDimensionNumbers();
  const llvm::ArrayRef<int64_t> in = numbers.getInput();
  const llvm::ArrayRef<int64_t> taps = numbers.getKernel();
  const llvm::ArrayRef<int64_t> out = numbers.getOutput();
  const bool is_grouped = op.getFeatureGroupCount() * op.getBatchGroupCount() > 1;
  for (auto [role, d] : llvm::enumerate(taps)) {
    if (kernel.layout[d].varies() && (role >= 2 || is_grouped))
      graph.Refuse("a convolution's kernel varies in size");
  }
  if ((is_grouped && input.layout[in[1]].varies()) ||
      (op.getBatchGroupCount() > 1 && input.layout[in[0]].varies())) {
    graph.Refuse("a convolution's groups vary in size");
  }
  if (!is_grouped) {
    graph.Unify({{&input, in[1]}, {&kernel, taps[0]}});
    graph.Mask(input, in[1], 0.0);
    graph.Mask(kernel, taps[0], 0.0);
  }
  Layout layout(out.size());
  layout[out[0]] = op.getBatchGroupCount() == 1
                       ? input.layout[in[0]]
                       : Extent::Fixed(input.layout[in[0]].bound() / op.getBatchGroupCount());
  layout[out[1]] = {kernel.layout[taps[1]].factors};
  const Value zero = graph.builder().Scalar(ElementOf(input.value), 0);
  llvm::SmallVector<hlo::WindowDimension> window = op.getWindow();
  for (size_t d = 0; d < window.size(); ++d) {
    const auto [low, high] = MarginsOf(given, d, window[d]);
    layout[out[d + 2]] = Slide(graph, input, zero, in[d + 2], window[d], low, high);
    // Winograd's method lets the neighbours of a window round its sum.
    if (window[d].size > 1) graph.Mask(input, in[d + 2], 0.0);
  }
  SetMargins(op, window, "lhs_dilation");
  return graph.Keep(op, operands, layout);
}

// One more input tells the padding, which goes last.
Tensors Sort(PaddedGraph& graph, hlo::SortOp op) {
  Tensors operands = graph.Of(op.getOperands());
  graph.UnifyShapes(operands);
  const int64_t rank = RankOf(operands[0].value);
  const int64_t d = (op.getDimension() + rank) % rank;
  for (Padded& operand : operands) graph.Compact(operand, d);
  const Layout layout = operands[0].layout;
  if (!layout[d].varies())
    return graph.Keep(op, operands, std::vector<Layout>(operands.size(), layout));

  GraphBuilder& builder = graph.builder();
  const auto flags = mlir::RankedTensorType::get(BoundsOf(layout), builder.getI1Type());
  operands.push_back({builder.Splat(flags, 1.0), layout});
  graph.Mask(operands.back(), d, 0.0);
  const auto values = ValuesOf(operands);
  auto sort =
      builder.Create<hlo::SortOp>(mlir::ValueRange(values).getTypes(), values, d, op.getIsStable());
  sort.getComparator().takeBody(op.getComparator());
  mlir::Block& body = sort.getComparator().front();
  const Value left = body.addArgument(flags.clone(Shape()), op.getLoc());
  const Value right = body.addArgument(flags.clone(Shape()), op.getLoc());
  GraphBuilder inner(&body.back());
  const Value first = inner.Apply(kOr, {inner.Apply(kNot, right), body.back().getOperand(0)});
  body.back().setOperand(0, inner.Apply(kAnd, {left, first}));
  Tensors results = graph.Keep(sort, operands, std::vector<Layout>(operands.size(), layout));
  results.pop_back();
  return results;
}

// The padding becomes the last in the total order, and loses a tie by its index.
Tensors TopK(PaddedGraph& graph, Value operand, const Size& k) {
  GraphBuilder& builder = graph.builder();
  Padded x = graph.Of(operand);
  const int64_t last = RankOf(operand) - 1;
  graph.RequireAtMost(k, x.layout[last].size());
  graph.Compact(x, last);
  if (x.layout[last].varies()) {
    // Rounding to 16 bits need not keep the sign of a NaN.
    if (ElementOf(operand).isF16() || ElementOf(operand).isBF16())
      x.value = builder.Convert(x.value, builder.getF32Type());
    const mlir::Type element = ElementOf(x.value);
    const unsigned width = element.getIntOrFloatBitWidth();
    mlir::Attribute lowest;
    if (auto real = mlir::dyn_cast<mlir::FloatType>(element)) {
      lowest = builder.getFloatAttr(real, llvm::APFloat::getAllOnesValue(real.getFloatSemantics()));
    } else {
      lowest =
          builder.getIntegerAttr(element, IsSigned(element) ? llvm::APInt::getSignedMinValue(width)
                                                            : llvm::APInt(width, 0));
    }
    graph.Mask(x, last, builder.Splat(mlir::RankedTensorType::get({}, element), lowest));
  }
  Layout layout = x.layout;
  layout[last] = graph.Whole(k, std::min(graph.formulas().RangeOf(k).most, x.layout[last].bound()));
  mlir::RankedTensorType type = TypeOf(x.value).clone(BoundsOf(layout));
  auto top = builder.Create<hlo::TopKOp>(type, type.clone(builder.getI32Type()), x.value,
                                         layout[last].bound());
  return {{builder.Convert(top.getValues(), ElementOf(operand)), layout},
          {top.getIndices(), layout}};
}

}  // namespace gemmsmith::padding
