// Windows as a pad and a view, and reduce_window as a reduce of those.

#include <optional>

#include "ir/ops.h"
#include "ir/types.h"
#include "mlir/IR/IRMapping.h"
#include "passes/legalize/steps.h"
#include "passes/rewriting/match.h"

namespace gemmsmith::legalize {
namespace {

namespace hlo = stablehlo;

using mlir::Value;

bool Pads(const hlo::WindowDimension& d) { return d.low > 0 || d.high > 0 || d.base_dilation > 1; }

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

// The dimensions of ViewWindows' result that hold taps.
Dimensions TapsOf(Value view, const Window& window) {
  return llvm::to_vector(llvm::seq<int64_t>(std::ssize(window), RankOf(view)));
}

// What may join a reduction from `initial` any number of times.
Value Neutral(GraphBuilder& builder, Elementwise kind, Value initial) {
  using enum Elementwise;
  if (!llvm::is_contained({kAdd, kMultiply, kXor}, kind)) return initial;
  Value neutral = builder.Scalar(ElementOf(initial), kind == kMultiply ? 1 : 0);
  auto given = initial.getDefiningOp<hlo::ConstantOp>();
  return given && given.getValue() == neutral.getDefiningOp<hlo::ConstantOp>().getValue() ? initial
                                                                                          : neutral;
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

// The initial value counts once, so padding must not repeat it.
Values ExpandReduceWindow(hlo::ReduceWindowOp op) {
  GraphBuilder builder(op);
  const Window window = op.getWindow();
  if (Values scanned = ExpandRunningReduction(op); !scanned.empty()) return scanned;
  Values inputs = op.getInputs();
  Values initial = op.getInitValues();
  if (const std::optional<Elementwise> kind = CombinerKind(op.getBody().front())) {
    const Value view = ViewWindows(builder, window, inputs[0], Neutral(builder, *kind, initial[0]));
    return {builder.Reduce(*kind, view, initial[0], TapsOf(view, window))};
  }

  Values padding = initial;
  const bool flagged = llvm::any_of(window, Pads);
  if (flagged) {
    initial.push_back(builder.Scalar(builder.getI1Type(), 1));
    padding.push_back(builder.Scalar(builder.getI1Type(), 0));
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
