#include "passes/loops/unroll_layers.h"

#include <cmath>
#include <optional>

#include "ir/views.h"
#include "mlir/IR/IRMapping.h"
#include "passes/normalise/normalise.h"
#include "passes/rewriting/match.h"
#include "passes/rewriting/rewriter.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using mlir::Operation;
using mlir::Value;

// The deepest models have about 130 layers of some hundreds of ops.
constexpr double kMostTrips = 256;
constexpr double kMostOps = 100'000;

// A smaller weight gains nothing from packing. A stack that is not declared may well be a sequence
// of inputs, and all that it gains is the copy of each slice, so its slices must be larger.
constexpr int64_t kLeastWeightBytes = 16 << 10;
constexpr int64_t kLeastUndeclaredBytes = 256 << 10;

// How many ops may stand between a slice and its gemm, or between the counter and a slice.
constexpr int kLongestChain = 8;

struct Counter {
  mlir::BlockArgument value;  // In the body.
  double trips = 0;
};

std::optional<Counter> FindCounter(hlo::WhileOp loop) {
  auto test = loop.getCond().front().back().getOperand(0).getDefiningOp<hlo::CompareOp>();
  if (!test || test.getComparisonDirection() != hlo::ComparisonDirection::LT) return std::nullopt;
  auto tested = mlir::dyn_cast<mlir::BlockArgument>(test.getOperand(0));
  if (!tested || tested.getParentRegion() != &loop.getCond() || !ElementOf(tested).isInteger() ||
      loop.getCond().getOps<AssertOp>().begin() != loop.getCond().getOps<AssertOp>().end()) {
    return std::nullopt;
  }
  mlir::Block& body = loop.getBody().front();
  const unsigned index = tested.getArgNumber();
  Operation* next = DefinedBy(body.back().getOperand(index), Elementwise::kAdd);
  const std::optional<double> first = SplatNumber(loop->getOperand(index));
  const std::optional<double> end = SplatNumber(test.getOperand(1));
  if (next == nullptr || next->getOperand(0) != body.getArgument(index) ||
      SplatNumber(next->getOperand(1)) != 1 || !first || !end || std::abs(*first) > INT32_MAX) {
    return std::nullopt;
  }
  return Counter{body.getArgument(index), *end - *first};
}

bool FollowsFrom(Value value, Value counter, int depth = kLongestChain) {
  if (value == counter || SplatElement(value)) return true;
  Operation* op = value.getDefiningOp();
  return depth > 0 && op != nullptr && IsElementwise(op) &&
         llvm::all_of(op->getOperands(),
                      [&](Value x) { return FollowsFrom(x, counter, depth - 1); });
}

// Through views, and the elementwise ops that decode a narrow weight.
bool IsFactor(Value value, int depth = kLongestChain) {
  return llvm::any_of(ReadersOf(value), [&](mlir::OpOperand* use) {
    Operation* op = use->getOwner();
    if (mlir::isa<GemmOp, RaggedDotOp>(op)) return use->getOperandNumber() < 2;
    return depth > 0 && IsElementwise(op) && op->hasOneUse() &&
           IsFactor(op->getResult(0), depth - 1);
  });
}

bool ReadsStackedWeights(hlo::WhileOp loop, Value counter, StageAnalysis& stages) {
  return llvm::any_of(loop.getBody().getOps<hlo::DynamicSliceOp>(), [&](hlo::DynamicSliceOp slice) {
    Value stack = slice.getOperand();
    if (stack.getParentRegion() == &loop.getBody()) return false;
    const bool declared = stages.Of(stack) != proto::CALL_STAGE;
    return BytesOf(slice) >= (declared ? kLeastWeightBytes : kLeastUndeclaredBytes) &&
           llvm::all_of(slice.getStartIndices(),
                        [&](Value x) { return FollowsFrom(x, counter); }) &&
           IsFactor(slice);
  });
}

bool Unroll(hlo::WhileOp loop, Rewriter& rewriter, const PassEnvironment& environment) {
  const std::optional<Counter> counter = FindCounter(loop);
  if (!counter || !ReadsStackedWeights(loop, counter->value, rewriter.stages())) return false;
  mlir::Block& body = loop.getBody().front();
  if (counter->trips > kMostTrips ||
      counter->trips * static_cast<double>(body.getOperations().size()) > kMostOps) {
    environment.Explain(kUnrollLayers, loop.getLoc(), "held back: the loop has too many layers");
    return false;
  }
  GraphBuilder builder = rewriter.Before(loop);
  llvm::SmallVector<Value> state = loop->getOperands();
  for (int trip = 0; trip < counter->trips; ++trip) {
    mlir::IRMapping mapping;
    mapping.map(body.getArguments(), state);
    for (Operation& op : body.without_terminator()) builder.clone(op, mapping);
    state = llvm::map_to_vector(body.back().getOperands(),
                                [&](Value value) { return mapping.lookupOrDefault(value); });
  }
  environment.Explain(kUnrollLayers, loop.getLoc(),
                      llvm::Twine(static_cast<int>(counter->trips)) + " layers were unrolled");
  return rewriter.Replace(loop, state);
}

}  // namespace

void UnrollLayers(mlir::func::FuncOp function, const PassEnvironment& environment) {
  Rewriter rewriter(function);
  const bool changed = rewriter.Sweep([&](Operation* op) {
    auto loop = mlir::dyn_cast<hlo::WhileOp>(op);
    return loop && Unroll(loop, rewriter, environment);
  });
  if (changed) Normalise(function);
}

}  // namespace gemmsmith
