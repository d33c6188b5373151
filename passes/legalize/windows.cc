// Convolution and reduce_window, as a pad, a view of its windows, and a dot or a reduce.

#include <optional>

#include "ir/ops.h"
#include "ir/types.h"
#include "mlir/IR/IRMapping.h"
#include "passes/legalize/steps.h"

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

Value PadFor(Builder& builder, const Window& window, Value input, Value padding) {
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
  return needed ? hlo::PadOp::create(builder, input, padding, low, high, interior) : input;
}

// The result has the position along every dimension, and then the tap along each where the window
// is longer than 1. There must be at least one position, unless the input is empty.
Value ViewWindows(Builder& builder, const Window& window, Value input, Value padding) {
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
  view = WindowsOp::create(builder, TypeOf(view).clone(full), view, strides, dilations);
  llvm::erase(taps, 1);
  shape.append(taps);
  return builder.Reshape(view, shape);
}

// The dimensions of ViewWindows' result that hold taps.
Dimensions TapsOf(Value view, const Window& window) {
  return llvm::to_vector(llvm::seq<int64_t>(std::ssize(window), RankOf(view)));
}

// A tensor with a name for each dimension.
struct Named {
  Value value;
  Dimensions names;

  int64_t Find(int64_t name) const { return llvm::find(names, name) - names.begin(); }

  // Splits `count` off the front of the dimension `name`, as a new dimension.
  void Split(Builder& builder, int64_t name, int64_t count, int64_t new_name) {
    const int64_t at = Find(name);
    Dimensions shape(ShapeOf(value));
    shape[at] /= count;
    shape.insert(shape.begin() + at, count);
    names.insert(names.begin() + at, new_name);
    value = builder.Reshape(value, shape);
  }
};

// Positions along spatial dimension i are named i, and taps along it kTap + i.
enum Name : int8_t { kTap = kMaxWindowedRank, kBatch = 2 * kTap, kFeature, kOutput, kGroup };

Dimensions NamesOf(llvm::ArrayRef<int64_t> roles, int64_t first, int64_t second, int64_t spatial) {
  Dimensions names(roles.size());
  for (int64_t i = 0; i < std::ssize(roles); ++i) {
    names[roles[i]] = i == 0 ? first : i == 1 ? second : spatial + i - 2;
  }
  return names;
}

// The op, if the body is one associative op on its two arguments.
std::optional<Elementwise> PlainCombiner(mlir::Block& body) {
  using enum Elementwise;
  mlir::Operation* op = body.getTerminator()->getOperand(0).getDefiningOp();
  const std::optional<Elementwise> kind = ElementwiseKind(op);
  if (body.getNumArguments() != 2 || !kind ||
      !llvm::is_contained({kAdd, kAnd, kMaximum, kMinimum, kMultiply, kOr, kXor}, *kind) ||
      !llvm::is_contained(op->getOperands(), body.getArgument(0)) ||
      !llvm::is_contained(op->getOperands(), body.getArgument(1))) {
    return std::nullopt;
  }
  return kind;
}

// What may join a reduction from `initial` any number of times.
Value Neutral(Builder& builder, Elementwise kind, Value initial) {
  using enum Elementwise;
  if (!llvm::is_contained({kAdd, kMultiply, kXor}, kind)) return initial;
  Value neutral = builder.Scalar(ElementOf(initial), kind == kMultiply ? 1 : 0);
  auto given = initial.getDefiningOp<hlo::ConstantOp>();
  return given && given.getValue() == neutral.getDefiningOp<hlo::ConstantOp>().getValue() ? initial
                                                                                          : neutral;
}

// The running reduction along dimension `along`, from its start.
Value Scan(Builder& builder, Elementwise kind, Value input, Value neutral, int64_t along) {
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
  return hlo::SliceOp::create(builder, builder.Reshape(all, ShapeOf(padded)), Dimensions(rank, 0),
                              ShapeOf(input), Dimensions(rank, 1));
}

// Null unless the window is that of a long running reduction, in either direction.
Value TryScan(Builder& builder, Elementwise kind, const Window& window, Value input,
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
  Value result = builder.Convert(builder.Reverse(input, reversed), working);
  result = Scan(builder, kind, result, builder.Convert(neutral, working), along);
  if (neutral != initial) {
    const Value start = builder.Broadcast(builder.Convert(initial, working), ShapeOf(input));
    result = builder.Apply(kind, {start, result});
  }
  return builder.Reverse(builder.Convert(result, element), reversed);
}

// Makes `to` a combiner like `from`, but with one more input, a flag. Elements whose flag is false
// are left out, whichever side they are on.
void CombineFlagged(Builder& builder, mlir::Block& from, mlir::Region& to) {
  const mlir::OpBuilder::InsertionGuard guard(builder);
  mlir::Block* body = builder.createBlock(&to);
  const unsigned count = from.getNumArguments() / 2;
  mlir::IRMapping mapping;
  Values flags;
  for (mlir::BlockArgument argument : from.getArguments()) {
    mapping.map(argument, body->addArgument(argument.getType(), argument.getLoc()));
    if ((argument.getArgNumber() + 1) % count != 0) continue;
    flags.push_back(
        body->addArgument(mlir::RankedTensorType::get({}, builder.getI1Type()), builder.getLoc()));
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
  hlo::ReturnOp::create(builder, results);
}

}  // namespace

Values ExpandConvolution(hlo::ConvolutionOp op) {
  Builder builder(op);
  const hlo::ConvDimensionNumbersAttr numbers = op.getDimensionNumbers();
  Named input = {op.getLhs(), NamesOf(numbers.getInput(), kBatch, kFeature, 0)};
  Named kernel = {op.getRhs(), NamesOf(numbers.getKernel(), kFeature, kOutput, kTap)};

  Window window(input.names.size());
  Dimensions reversed;
  for (auto [i, d] : llvm::enumerate(op.getWindow())) {
    window[numbers.getInput()[i + 2]] = d;
    if (d.reversed) reversed.push_back(numbers.getKernel()[i + 2]);
  }
  input.value =
      ViewWindows(builder, window, input.value, builder.Scalar(ElementOf(input.value), 0));
  for (auto [d, along] : llvm::enumerate(window)) {
    if (along.size != 1) input.names.push_back(kTap + input.names[d]);
  }

  // The kernel loses its dimensions of one tap, as the view has.
  Dimensions shape;
  Dimensions names;
  for (auto [name, size] : llvm::zip(kernel.names, ShapeOf(kernel.value))) {
    if (name < kBatch && size == 1) continue;
    names.push_back(name);
    shape.push_back(size);
  }
  kernel = {builder.Reshape(builder.Reverse(kernel.value, reversed), shape), names};

  const int64_t groups = op.getFeatureGroupCount() * op.getBatchGroupCount();
  Named product;
  Dimensions left_batch;
  Dimensions right_batch;
  if (groups > 1) {
    input.Split(builder, op.getBatchGroupCount() > 1 ? kBatch : kFeature, groups, kGroup);
    kernel.Split(builder, kOutput, groups, kGroup);
    left_batch.push_back(input.Find(kGroup));
    right_batch.push_back(kernel.Find(kGroup));
    product.names.push_back(kGroup);
  }
  Dimensions left_summed;
  Dimensions right_summed;
  for (int64_t name : kernel.names) {
    if (name == kGroup || name == kOutput) continue;
    left_summed.push_back(input.Find(name));
    right_summed.push_back(kernel.Find(name));
  }
  shape.assign(product.names.size(), groups);
  for (auto [name, size] : llvm::zip(input.names, ShapeOf(input.value))) {
    if (llvm::is_contained(kernel.names, name)) continue;
    product.names.push_back(name);
    shape.push_back(size);
  }
  product.names.push_back(kOutput);
  shape.push_back(ShapeOf(kernel.value)[kernel.Find(kOutput)]);
  product.value = hlo::DotGeneralOp::create(
      builder, TypeOf(op.getResult()).clone(shape), input.value, kernel.value,
      hlo::DotDimensionNumbersAttr::get(op.getContext(), left_batch, right_batch, left_summed,
                                        right_summed),
      op.getPrecisionConfigAttr(), /*algorithm=*/nullptr);

  Dimensions order;
  for (int64_t name : NamesOf(numbers.getOutput(), kBatch, kOutput, 0)) {
    if (name == kOutput && groups > 1) order.push_back(product.Find(kGroup));
    order.push_back(product.Find(name));
  }
  if (!llvm::is_sorted(order)) {
    product.value = hlo::TransposeOp::create(builder, product.value, order);
  }
  return {builder.Reshape(product.value, ShapeOf(op.getResult()))};
}

// The initial value counts once, so padding must not repeat it.
Values ExpandReduceWindow(hlo::ReduceWindowOp op) {
  Builder builder(op);
  const Window window = op.getWindow();
  Values inputs = op.getInputs();
  Values initial = op.getInitValues();
  if (const std::optional<Elementwise> kind = PlainCombiner(op.getBody().front())) {
    if (Value scan = TryScan(builder, *kind, window, inputs[0], initial[0])) return {scan};
    const Value view = ViewWindows(builder, window, inputs[0], Neutral(builder, *kind, initial[0]));
    return {builder.Reduce(*kind, view, initial[0], TapsOf(view, window))};
  }

  Values padding = initial;
  const bool flagged = llvm::any_of(window, Pads);
  if (flagged) {
    initial.push_back(builder.Scalar(builder.getI1Type(), 1));
    padding.push_back(builder.Scalar(builder.getI1Type(), 0));
    inputs.push_back(builder.Broadcast(initial.back(), ShapeOf(inputs[0])));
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
