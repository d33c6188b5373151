// A reduce_window that is a running reduction, as scan ops.

#include <algorithm>

#include "ir/ops.h"
#include "ir/types.h"
#include "mlir/IR/IRMapping.h"
#include "passes/legalize/steps.h"
#include "passes/rewriting/match.h"

namespace gemmsmith::legalize {
namespace {

namespace hlo = stablehlo;

using mlir::Value;

// A longer row is scanned in blocks of this size. Those are work for many threads, a core overlaps
// the steps of neighbouring ones, and a sum's error grows with the logarithm of its length.
constexpr int64_t kScanBlock = 64;

bool IsTrivial(const hlo::WindowDimension& d) {
  return d.size == 1 && d.stride == 1 && d.low == 0 && d.high == 0 && d.base_dilation == 1;
}

class Scanner {
 public:
  Scanner(hlo::ReduceWindowOp op, int64_t along, bool backwards)
      : builder_(op),
        body_(op.getBody().front()),
        kind_(CombinerKind(body_)),
        along_(along),
        backwards_(backwards) {}

  Values Run(Values values, const Values& initial) {
    const mlir::Type element = ElementOf(values[0]);
    const bool widens = kind_ && (element.isF16() || element.isBF16());
    const auto convert = [&](Value value, mlir::Type to) {
      return widens ? builder_.Convert(value, to) : value;
    };
    const Dimensions reversed(backwards_ ? 1 : 0, along_);
    for (Value& value : values)
      value = convert(Reverse(builder_, value, reversed), builder_.getF32Type());
    values = InBlocks(values);
    const Values starts = llvm::map_to_vector(initial, [&](Value start) {
      return builder_.Broadcast(convert(start, builder_.getF32Type()), ShapeOf(values[0]), {});
    });
    values = Combine(starts, values);
    for (Value& value : values) value = Reverse(builder_, convert(value, element), reversed);
    return values;
  }

 private:
  // The reduction's own function, on tensors of any one shape.
  Values Combine(mlir::ValueRange left, mlir::ValueRange right) {
    if (kind_) return {builder_.Apply(*kind_, {left[0], right[0]})};
    const llvm::ArrayRef<int64_t> shape = ShapeOf(left[0]);
    mlir::IRMapping mapping;
    mapping.map(body_.getArguments().take_front(left.size()), left);
    mapping.map(body_.getArguments().take_back(right.size()), right);
    const auto lookup = [&](Value value) { return mapping.lookup(value); };
    for (mlir::Operation& op : body_.without_terminator()) {
      const Values operands = llvm::map_to_vector(op.getOperands(), lookup);
      mapping.map(op.getResult(0),
                  operands.empty() ? builder_.Broadcast(builder_.clone(op)->getResult(0), shape, {})
                                   : builder_.CloneWith(&op, operands, shape)->getResult(0));
    }
    return llvm::map_to_vector(body_.back().getOperands(), lookup);
  }

  // `earlier` come first in the scan, and so last in the input if that was reversed.
  Values Continue(mlir::ValueRange earlier, mlir::ValueRange later) {
    return backwards_ ? Combine(later, earlier) : Combine(earlier, later);
  }

  Values Scan(const Values& values, int64_t dimension) {
    auto scan = builder_.Create<ScanOp>(mlir::ValueRange(values).getTypes(), values, dimension);
    const mlir::OpBuilder::InsertionGuard guard(builder_);
    mlir::Block* body = builder_.createBlock(&scan.getBody());
    for (Value value : llvm::concat<const Value>(values, values))
      body->addArgument(TypeOf(value).clone(Dimensions()), builder_.location());
    builder_.Create<YieldOp>(Continue(body->getArguments().take_front(values.size()),
                                      body->getArguments().take_back(values.size())));
    return scan.getResults();
  }

  Value PadAlong(Value value, int64_t low, int64_t high) {
    Window window(RankOf(value));
    window[along_] = {.low = low, .high = high};
    return ViewWindows(builder_, window, value, builder_.Scalar(ElementOf(value), 0));
  }

  // Each block goes on from the total of those before it.
  Values InBlocks(Values values) {
    const Dimensions whole(ShapeOf(values[0]));
    const int64_t length = whole[along_];
    if (length <= 4 * kScanBlock) return Scan(values, along_);
    const int64_t blocks = llvm::divideCeilSigned(length, kScanBlock);
    Dimensions of_totals = whole;
    of_totals[along_] = blocks;
    Dimensions split = of_totals;
    split.insert(split.begin() + along_ + 1, kScanBlock);
    for (Value& value : values)
      value = builder_.Reshape(PadAlong(value, 0, blocks * kScanBlock - length), split);
    const Values within = Scan(values, along_ + 1);

    Values starts = InBlocks(llvm::map_to_vector(within, [&](Value value) {
      return builder_.Reshape(builder_.Slice(value, along_ + 1, kScanBlock - 1, kScanBlock),
                              of_totals);
    }));
    Dimensions kept = llvm::to_vector(llvm::seq(std::ssize(split)));
    llvm::erase(kept, along_ + 1);
    for (Value& start : starts) start = builder_.Broadcast(PadAlong(start, 1, -1), split, kept);
    const Value block = builder_.Create<hlo::IotaOp>(
        mlir::RankedTensorType::get(split, builder_.getI64Type()), along_);
    const Value is_first = builder_.Create<hlo::CompareOp>(
        block, builder_.Splat(TypeOf(block), 0.0), hlo::ComparisonDirection::EQ);
    Dimensions padded = whole;
    padded[along_] = blocks * kScanBlock;
    values = Continue(starts, within);
    for (auto [value, own] : llvm::zip(values, within)) {
      value =
          builder_.Reshape(builder_.Apply(Elementwise::kSelect, {is_first, own, value}), padded);
      value = builder_.Slice(value, along_, 0, length);
    }
    return values;
  }

  GraphBuilder builder_;
  mlir::Block& body_;
  const std::optional<Elementwise> kind_;
  const int64_t along_;
  const bool backwards_;
};

}  // namespace

Values ExpandRunningReduction(hlo::ReduceWindowOp op) {
  const Window window = op.getWindow();
  if (llvm::count_if(window, IsTrivial) != std::ssize(window) - 1) return {};
  const int64_t along = llvm::find_if_not(window, IsTrivial) - window.begin();
  const hlo::WindowDimension d = window[along];
  if (d.size != ShapeOf(op.getInputs()[0])[along] || d.stride != 1 || d.base_dilation != 1 ||
      d.window_dilation != 1 || std::min(d.low, d.high) != 0 || d.low + d.high != d.size - 1) {
    return {};
  }
  return Scanner(op, along, /*backwards=*/d.low == 0).Run(op.getInputs(), op.getInitValues());
}

}  // namespace gemmsmith::legalize
