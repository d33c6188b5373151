// Convolution and reduce_window, as a pad, a view of its windows, and a dot or a reduce.

#include <optional>

#include "ir/ops.h"
#include "ir/types.h"
#include "llvm/ADT/StringExtras.h"
#include "mlir/IR/IRMapping.h"
#include "passes/legalize/steps.h"
#include "passes/rewriting/match.h"

namespace gemmsmith::legalize {
namespace {

namespace hlo = stablehlo;

using mlir::Value;
using Window = llvm::SmallVector<hlo::WindowDimension>;

// A running sum of n elements costs n * n / 2 as written. In blocks it costs about kScanBlock * n,
// and several kernels, which pays from a few blocks on.
constexpr int64_t kScanBlock = 16;
constexpr int64_t kLongestPlainScan = 4 * kScanBlock;

bool Pads(const hlo::WindowDimension& d) { return d.low > 0 || d.high > 0 || d.base_dilation > 1; }

bool IsTrivial(const hlo::WindowDimension& d) {
  return d.size == 1 && d.stride == 1 && d.low == 0 && d.high == 0 && d.base_dilation == 1;
}

Value PadFor(GraphBuilder& builder, const Window& window, Value input, Value padding) {
  Dimensions low;
  Dimensions high;
  Dimensions interior;
  bool needed = false;
  for (const hlo::WindowDimension& d : window) {
    low.push_back(d.low);
    high.push_back(d.high);
    interior.push_back(d.base_dilation - 1);
    needed |= d.low != 0 || d.high != 0 || d.base_dilation != 1;
  }
  return needed ? builder.Create<hlo::PadOp>(input, padding, low, high, interior) : input;
}

// The result has the position along every dimension, and then the tap along each where the window
// is longer than 1. There must be at least one position, unless the input is empty.
Value ViewWindows(GraphBuilder& builder, const Window& window, Value input, Value padding) {
  Value view = PadFor(builder, window, input, padding);
  Dimensions shape;
  Dimensions taps;
  Dimensions strides;
  Dimensions dilations;
  for (auto [size, d] : llvm::zip(ShapeOf(view), window)) {
    shape.push_back((size - 1 - (d.size - 1) * d.window_dilation) / d.stride + 1);
    taps.push_back(d.size);
    strides.push_back(d.stride);
    dilations.push_back(d.window_dilation);
  }
  if (llvm::all_of(window, [](auto d) { return d.size == 1 && d.stride == 1; })) return view;
  Dimensions full = shape;
  full.append(taps);
  view = builder.Create<WindowsOp>(TypeOf(view).clone(full), view, strides, dilations);
  llvm::erase(taps, 1);
  shape.append(taps);
  return builder.Reshape(view, shape);
}

// The dimensions of ViewWindows' result that hold taps.
Dimensions TapsOf(Value view, const Window& window) {
  return llvm::to_vector(llvm::seq<int64_t>(std::ssize(window), RankOf(view)));
}

Value Reverse(GraphBuilder& builder, Value value, llvm::ArrayRef<int64_t> dimensions) {
  return dimensions.empty() ? value : builder.Create<hlo::ReverseOp>(value, dimensions);
}

// The letters of one of a convolution's tensors. `positions` says where each of `roles` stands.
Labels LabelsByRole(llvm::ArrayRef<int64_t> positions, llvm::StringRef roles) {
  Labels labels(positions.size(), ' ');
  for (auto [position, letter] : llvm::zip(positions, roles)) labels[position] = letter;
  return labels;
}

// Splits the groups off the front of the dimension `label`, as the dimension z.
void SplitGroups(GraphBuilder& builder, Labeled& tensor, char label, int64_t groups) {
  const size_t at = tensor.labels.find(label);
  Dimensions shape(ShapeOf(tensor.value));
  shape[at] /= groups;
  shape.insert(shape.begin() + at, groups);
  tensor.value = builder.Reshape(tensor.value, shape);
  tensor.labels.insert(at, "z");
}

// What may join a reduction from `initial` any number of times.
Value Neutral(GraphBuilder& builder, Elementwise kind, Value initial) {
  using enum Elementwise;
  if (!llvm::is_contained({kAdd, kMultiply, kXor}, kind)) return initial;
  Value neutral = Scalar(builder, ElementOf(initial), kind == kMultiply ? 1 : 0);
  auto given = initial.getDefiningOp<hlo::ConstantOp>();
  return given && given.getValue() == neutral.getDefiningOp<hlo::ConstantOp>().getValue() ? initial
                                                                                          : neutral;
}

// The running reduction along dimension `along`, from its start.
Value Scan(GraphBuilder& builder, Elementwise kind, Value input, Value neutral, int64_t along) {
  const int64_t rank = RankOf(input);
  const int64_t length = ShapeOf(input)[along];
  Window window(rank);
  if (length <= kLongestPlainScan) {
    window[along] = {.size = length, .low = length - 1};
    const Value view = ViewWindows(builder, window, input, neutral);
    return builder.Reduce(kind, view, neutral, TapsOf(view, window));
  }
  const int64_t blocks = (length + kScanBlock - 1) / kScanBlock;
  window[along] = {.high = blocks * kScanBlock - length};
  const Value padded = PadFor(builder, window, input, neutral);
  Dimensions shape(ShapeOf(input));
  shape[along] = kScanBlock;
  shape.insert(shape.begin() + along, blocks);
  const Value split = builder.Reshape(padded, shape);

  // Each block starts from the total of those before it.
  window[along] = {.low = 1, .high = -1};
  const Value totals = builder.Reduce(kind, split, neutral, along + 1);
  const Value starts =
      Scan(builder, kind, PadFor(builder, window, totals, neutral), neutral, along);
  Dimensions kept = llvm::to_vector(llvm::seq(rank + 1));
  llvm::erase(kept, along + 1);
  const Value within = Scan(builder, kind, split, neutral, along + 1);
  const Value all = builder.Apply(kind, {builder.Broadcast(starts, shape, kept), within});
  return builder.Create<hlo::SliceOp>(builder.Reshape(all, ShapeOf(padded)), Dimensions(rank, 0),
                                      ShapeOf(input), Dimensions(rank, 1));
}

// Null unless the window is that of a long running reduction, in either direction.
Value TryScan(GraphBuilder& builder, Elementwise kind, const Window& window, Value input,
              Value initial) {
  if (llvm::count_if(window, IsTrivial) != RankOf(input) - 1 || RankOf(input) >= kMaxWindowedRank) {
    return nullptr;
  }
  const int64_t along = llvm::find_if_not(window, IsTrivial) - window.begin();
  const hlo::WindowDimension d = window[along];
  if (d.size != ShapeOf(input)[along] || d.size <= kLongestPlainScan || d.stride != 1 ||
      d.base_dilation != 1 || d.window_dilation != 1 || std::min(d.low, d.high) != 0 ||
      d.low + d.high != d.size - 1) {
    return nullptr;
  }
  const mlir::Type element = ElementOf(input);
  const mlir::Type working = element.isF16() || element.isBF16() ? builder.getF32Type() : element;
  const Dimensions reversed(d.low == 0 ? 1 : 0, along);
  const Value neutral = Neutral(builder, kind, initial);
  Value result = builder.Convert(Reverse(builder, input, reversed), working);
  result = Scan(builder, kind, result, builder.Convert(neutral, working), along);
  if (neutral != initial) {
    const Value start = builder.Broadcast(builder.Convert(initial, working), ShapeOf(input), {});
    result = builder.Apply(kind, {start, result});
  }
  return Reverse(builder, builder.Convert(result, element), reversed);
}

// Makes `to` a combiner like `from`, but with one more input, a flag. Elements whose flag is false
// are left out, whichever side they are on.
void CombineFlagged(GraphBuilder& builder, mlir::Block& from, mlir::Region& to) {
  const mlir::OpBuilder::InsertionGuard guard(builder);
  mlir::Block* body = builder.createBlock(&to);
  const unsigned count = from.getNumArguments() / 2;
  mlir::IRMapping mapping;
  Values flags;
  for (mlir::BlockArgument argument : from.getArguments()) {
    mapping.map(argument, body->addArgument(argument.getType(), argument.getLoc()));
    if ((argument.getArgNumber() + 1) % count != 0) continue;
    flags.push_back(body->addArgument(mlir::RankedTensorType::get({}, builder.getI1Type()),
                                      builder.location()));
  }
  for (mlir::Operation& op : from.without_terminator()) builder.clone(op, mapping);
  Values results;
  for (unsigned i = 0; i < count; ++i) {
    const Value left = mapping.lookup(from.getArgument(i));
    const Value right = mapping.lookup(from.getArgument(count + i));
    const Value both = mapping.lookup(from.getTerminator()->getOperand(i));
    const Value with_right = builder.Apply(Elementwise::kSelect, {flags[0], both, right});
    results.push_back(builder.Apply(Elementwise::kSelect, {flags[1], with_right, left}));
  }
  results.push_back(builder.Apply(Elementwise::kOr, flags));
  builder.Create<hlo::ReturnOp>(results);
}

}  // namespace

// The batch is n, the features are x, and those of the output y. Positions along the spatial
// dimensions are a, b and so on, and the taps along them A, B and so on.
Values ExpandConvolution(hlo::ConvolutionOp op) {
  static_assert(kMaxWindowedRank == 12);
  GraphBuilder builder(op);
  const hlo::ConvDimensionNumbersAttr numbers = op.getDimensionNumbers();
  Labeled input = {op.getLhs(), LabelsByRole(numbers.getInput(), "nxabcdefghij")};
  Labeled kernel = {op.getRhs(), LabelsByRole(numbers.getKernel(), "xyABCDEFGHIJ")};
  Labels output = LabelsByRole(numbers.getOutput(), "nyabcdefghij");

  Window window(input.labels.size());
  Dimensions reversed;
  for (auto [i, d] : llvm::enumerate(op.getWindow())) {
    window[numbers.getInput()[i + 2]] = d;
    if (d.reversed) reversed.push_back(numbers.getKernel()[i + 2]);
  }
  input.value =
      ViewWindows(builder, window, input.value, Scalar(builder, ElementOf(input.value), 0));
  for (auto [d, along] : llvm::enumerate(window)) {
    if (along.size != 1) input.labels += llvm::toUpper(input.labels[d]);
  }

  // The kernel loses its dimensions of one tap, as the view has.
  const Labels kept = Intersect(kernel.labels, input.labels + "y");
  kernel = {builder.Reshape(Reverse(builder, kernel.value, reversed), SizesOf(kernel).Shape(kept)),
            kept};

  Labels batch;
  if (const int64_t groups = op.getFeatureGroupCount() * op.getBatchGroupCount(); groups > 1) {
    SplitGroups(builder, input, op.getBatchGroupCount() > 1 ? 'n' : 'x', groups);
    SplitGroups(builder, kernel, 'y', groups);
    batch = "z";
    output.insert(output.find('y'), batch);
  }
  const Labels summed = Without(kernel.labels, "yz");
  const Labels product = batch + Without(input.labels, kernel.labels) + "y";
  const LabelSizes sizes = SizesOf({input, kernel});
  const Value dot = builder.Create<hlo::DotGeneralOp>(
      TypeOf(op).clone(sizes.Shape(product)), input.value, kernel.value,
      hlo::DotDimensionNumbersAttr::get(
          op.getContext(), Positions(batch, input.labels), Positions(batch, kernel.labels),
          Positions(summed, input.labels), Positions(summed, kernel.labels)),
      op.getPrecisionConfigAttr(), /*algorithm=*/nullptr);
  return {builder.Reshape(builder.Arrange({dot, product}, output, sizes), ShapeOf(op))};
}

// The initial value counts once, so padding must not repeat it.
Values ExpandReduceWindow(hlo::ReduceWindowOp op) {
  GraphBuilder builder(op);
  const Window window = op.getWindow();
  Values inputs = op.getInputs();
  Values initial = op.getInitValues();
  if (const std::optional<Elementwise> kind = CombinerKind(op.getBody().front())) {
    if (Value scan = TryScan(builder, *kind, window, inputs[0], initial[0])) return {scan};
    const Value view = ViewWindows(builder, window, inputs[0], Neutral(builder, *kind, initial[0]));
    return {builder.Reduce(*kind, view, initial[0], TapsOf(view, window))};
  }

  Values padding = initial;
  const bool flagged = llvm::any_of(window, Pads);
  if (flagged) {
    initial.push_back(Scalar(builder, builder.getI1Type(), 1));
    padding.push_back(Scalar(builder, builder.getI1Type(), 0));
    inputs.push_back(builder.Broadcast(initial.back(), ShapeOf(inputs[0]), {}));
  }
  for (auto [input, value] : llvm::zip(inputs, padding)) {
    input = ViewWindows(builder, window, input, value);
  }
  hlo::ReduceOp reduce = builder.Reduce(inputs, initial, TapsOf(inputs[0], window));
  if (flagged) {
    CombineFlagged(builder, op.getBody().front(), reduce.getBody());
  } else {
    reduce.getBody().takeBody(op.getBody());
  }
  return reduce.getResults().take_front(op.getNumResults());
}

}  // namespace gemmsmith::legalize
