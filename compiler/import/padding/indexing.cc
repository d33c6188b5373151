#include <algorithm>
#include <utility>

#include "compiler/import/padding/rules.h"
#include "ir/dimensions.h"
#include "passes/rewriting/match.h"

namespace gemmsmith::padding {
namespace {

namespace hlo = stablehlo;

using mlir::Value;
using enum Elementwise;
using enum hlo::ComparisonDirection;
using Shape = llvm::SmallVector<int64_t>;
using Values = llvm::SmallVector<Value>;

constexpr int64_t kNone = -1;
constexpr double kHuge = 0x1p62;  // Beyond any size.

Value Clamp(PaddedGraph& graph, Value start, const Size& last) {
  return graph.Apply(kMaximum, graph.Apply(kMinimum, graph.ToIndex(start), last), 0);
}

// A scatter, said dimension by dimension. Padded updates are dropped, as those out of range are.
class Placement {
 public:
  Placement(PaddedGraph& graph, Tensors inputs, Tensors updates)
      : inputs(std::move(inputs)), updates(std::move(updates)), graph_(graph) {}

  // The op has no region yet.
  hlo::ScatterOp Create(bool unique) {
    GraphBuilder& builder = graph_.builder();
    Shape batch = scattered;
    for (int64_t d = 0; d < rank_; ++d) {
      if (Align(d)) batch.push_back(windows[d]);
    }
    llvm::sort(batch);
    Layout layout;
    for (const int64_t d : batch) layout.push_back(updates[0].layout[d]);

    Shape indexed;
    Values components;
    Shape inserted;
    for (int64_t d = 0; d < rank_; ++d) {
      const bool spreads = llvm::is_contained(batch, windows[d]);
      if (spreads || windows[d] == kNone) inserted.push_back(d);
      // Some component has to carry the mask.
      if (!starts[d] && !spreads && !checks_[d] && (d + 1 < rank_ || !indexed.empty())) continue;
      Padded component = {Component(d, batch, BoundsOf(layout)), layout};
      for (int64_t i = 0; i < std::ssize(batch) && indexed.empty(); ++i)
        graph_.Mask(component, i, -1.0);
      Shape column = BoundsOf(layout);
      column.push_back(1);
      components.push_back(builder.Reshape(component.value, column));
      indexed.push_back(d);
    }
    const auto numbers = hlo::ScatterDimensionNumbersAttr::get(
        builder.getContext(), Omit(llvm::seq(std::ssize(updates[0].layout)), batch), inserted, {},
        {}, indexed, std::ssize(batch));
    const Values targets = ValuesOf(inputs);
    return builder.Create<hlo::ScatterOp>(mlir::ValueRange(targets).getTypes(), targets,
                                          builder.Concatenate(components, std::ssize(batch)),
                                          ValuesOf(updates), numbers, /*indices_are_sorted=*/false,
                                          unique);
  }

  Tensors inputs;
  Tensors updates;
  Shape scattered;  // The dimensions of the updates that the starts have.
  // For each dimension of the inputs: the updates' window along it, if any, and where that starts.
  Shape windows = Shape(inputs[0].layout.size(), kNone);
  Values starts = Values(inputs[0].layout.size());

 private:
  Size WindowSize(int64_t d) const {
    return windows[d] == kNone ? Size(1) : updates[0].layout[windows[d]].size();
  }

  // Returns whether the window varies by itself, so that each of its elements needs an index.
  bool Align(int64_t d) {
    const bool varies = windows[d] != kNone && updates[0].layout[windows[d]].varies();
    if (varies && graph_.formulas().Same(WindowSize(d), inputs[0].layout[d].size())) {
      llvm::SmallVector<PaddedGraph::Dimension> all;
      for (Padded& input : inputs) all.emplace_back(&input, d);
      for (Padded& update : updates) all.emplace_back(&update, windows[d]);
      graph_.Unify(all);
      return false;
    }
    if (windows[d] != kNone) graph_.RequireAtMost(WindowSize(d), inputs[0].layout[d].size());
    checks_[d] = varies || inputs[0].layout[d].varies();
    for (Padded& input : inputs) graph_.Compact(input, d);
    for (Padded& update : updates) {
      if (varies) graph_.Compact(update, windows[d]);
    }
    return varies;
  }

  Value Component(int64_t d, const Shape& batch, const Shape& shape) {
    GraphBuilder& builder = graph_.builder();
    const auto position = [&](int64_t x) -> int64_t {
      return llvm::find(batch, x) - batch.begin();
    };
    const Value start =
        starts[d] ? builder.Broadcast(starts[d], shape, llvm::map_to_vector(scattered, position))
                  : graph_.Spread(0, shape);
    if (!checks_[d]) return start;
    Value index = start;
    if (llvm::is_contained(batch, windows[d])) {
      index = builder.Apply(
          kAdd, {start, builder.Create<hlo::IotaOp>(TypeOf(start), position(windows[d]))});
    }
    const Value fits = builder.Apply(
        kAnd, {graph_.Compare(start, GE, 0),
               graph_.Compare(start, LE, inputs[0].layout[d].size() - WindowSize(d))});
    return builder.Apply(kSelect, {fits, index, graph_.Spread(-1, shape)});
  }

  PaddedGraph& graph_;
  int64_t rank_ = std::ssize(inputs[0].layout);
  // Whether the op's own test, against the bounds, would not do.
  llvm::SmallVector<bool> checks_ = llvm::SmallVector<bool>(rank_, false);
};

Tensors Finish(PaddedGraph& graph, hlo::ScatterOp scatter, const Layout& layout) {
  Tensors operands;
  for (Value operand : scatter->getOperands()) operands.push_back({operand, {}});
  return graph.Keep(scatter, operands,
                    std::vector<Layout>(scatter.getNumResults(), NotUniform(layout)));
}

}  // namespace

Padded DynamicSlice(PaddedGraph& graph, Padded x, mlir::ValueRange starts, const Sizes& sizes) {
  Formulas& formulas = graph.formulas();
  Values fixed_starts(sizes.size(), graph.Scalar(0));
  Layout layout = x.layout;
  for (int64_t d = 0; d < std::ssize(sizes); ++d) {
    const Size size = x.layout[d].size();
    if (formulas.Same(sizes[d], size)) continue;
    graph.RequireAtMost(sizes[d], size);
    graph.Compact(x, d);
    const Value start = Clamp(graph, starts[d], size - sizes[d]);
    layout[d] = graph.Whole(sizes[d]);
    if (!layout[d].varies()) {
      fixed_starts[d] = start;
      continue;
    }
    const Value places = graph.Iota(layout[d].bound());
    const Value shift = graph.builder().Broadcast(start, ShapeOf(places), {});
    graph.Take(x, d, graph.builder().Apply(kAdd, {places, shift}), layout[d]);
  }
  const Shape bounds = BoundsOf(layout);
  return {graph.builder().Create<hlo::DynamicSliceOp>(TypeOf(x.value).clone(bounds), x.value,
                                                      fixed_starts, bounds),
          layout};
}

Tensors DynamicUpdateSlice(PaddedGraph& graph, hlo::DynamicUpdateSliceOp op) {
  Padded x = graph.Of(op.getOperand());
  Padded update = graph.Of(op.getUpdate());
  Values starts;
  bool scatters = false;
  for (auto [index, start] : llvm::enumerate(op.getStartIndices())) {
    const auto d = static_cast<int64_t>(index);
    const Size room = graph.formulas().Normal(x.layout[d].size() - update.layout[d].size());
    graph.RequireAtMost(0, room);
    if (room == 0) {
      graph.Unify({{&x, d}, {&update, d}});
    } else {
      graph.Compact(x, d);
      scatters |= update.layout[d].varies();
    }
    starts.push_back(room == 0 ? Value() : Clamp(graph, start, room));
  }
  if (!scatters) {
    Tensors operands = {x, update};
    for (Value start : starts) operands.push_back({start ? start : graph.Scalar(0), {}});
    return graph.Keep(op, operands, NotUniform(x.layout));
  }
  // The update's padding must not be written.
  Placement placement(graph, {x}, {update});
  placement.windows = llvm::to_vector(llvm::seq(std::ssize(starts)));
  placement.starts = starts;
  hlo::ScatterOp scatter = placement.Create(/*unique=*/true);
  const mlir::Type scalar = TypeOf(x.value).clone(Shape());
  mlir::OpBuilder inner(op.getContext());
  mlir::Block* body = inner.createBlock(&scatter.getUpdateComputation(), {}, {scalar, scalar},
                                        {op.getLoc(), op.getLoc()});
  hlo::ReturnOp::create(inner, op.getLoc(), body->getArgument(1));
  return Finish(graph, scatter, placement.inputs[0].layout);
}

Tensors Gather(PaddedGraph& graph, hlo::GatherOp op, const GivenSizes& given) {
  Formulas& formulas = graph.formulas();
  GraphBuilder& builder = graph.builder();
  const hlo::GatherDimensionNumbersAttr numbers = op.getDimensionNumbers();
  const Sizes sizes = given.empty() ? ToSizes(op.getSliceSizes()) : given[0];
  Padded x = graph.Of(op.getOperand());
  Padded indices = graph.Of(op.getStartIndices());
  for (auto [d, paired] :
       llvm::zip(numbers.getOperandBatchingDims(), numbers.getStartIndicesBatchingDims())) {
    graph.Unify({{&x, d}, {&indices, paired}});
  }

  const llvm::ArrayRef<int64_t> indexed = numbers.getStartIndexMap();
  Sizes lasts(indexed.size(), INT64_MAX);  // The greatest start of each component.
  Layout window;
  Shape bounds(sizes.size(), 1);
  for (const int64_t d : Omit(llvm::seq(std::ssize(sizes)), numbers.getOperandBatchingDims())) {
    const bool is_kept = !llvm::is_contained(numbers.getCollapsedSliceDims(), d);
    const Size size = x.layout[d].size();
    Extent extent = x.layout[d];
    if (!is_kept || !formulas.Same(sizes[d], size)) {
      if (is_kept) graph.RequireAtMost(sizes[d], size);
      graph.Compact(x, d);
      extent =
          graph.Whole(sizes[d], std::min(formulas.RangeOf(sizes[d]).most, x.layout[d].bound()));
      const auto* component = llvm::find(indexed, d);
      if (component != indexed.end() && (extent.varies() || x.layout[d].varies())) {
        lasts[component - indexed.begin()] = size - sizes[d];
        // The op would clamp the start so that the whole bound of the slice fits.
        if (extent.varies()) graph.Relayout(x, d, {{{size, x.layout[d].bound() + extent.bound()}}});
      }
    }
    bounds[d] = extent.bound();
    if (is_kept) window.push_back(extent);
  }
  // A constant that is always in range needs no clamp.
  const auto greatest =
      static_cast<int64_t>(std::clamp(SplatNumber(indices.value).value_or(kHuge), 0.0, kHuge));
  if (llvm::any_of(lasts,
                   [&](const Size& last) { return formulas.RangeOf(last).least < greatest; })) {
    const Values each =
        llvm::map_to_vector<6>(lasts, [&](const Size& last) { return graph.Spread(last, 1); });
    const llvm::ArrayRef<int64_t> shape = ShapeOf(indices.value);
    const Value limits = each.size() == 1 ? graph.Spread(lasts[0], shape)
                                          : builder.Broadcast(builder.Concatenate(each, 0), shape,
                                                              numbers.getIndexVectorDim());
    indices.value = builder.Apply(kMinimum, {graph.ToIndex(indices.value), limits});
  }

  const Shape batch = Omit(llvm::seq(std::ssize(indices.layout)), numbers.getIndexVectorDim());
  Layout layout;
  size_t in_window = 0;
  for (size_t d = 0; d < batch.size() + window.size(); ++d) {
    layout.push_back(llvm::is_contained(numbers.getOffsetDims(), d)
                         ? window[in_window++]
                         : indices.layout[batch[d - in_window]]);
  }
  op.setSliceSizes(bounds);
  op.setIndicesAreSorted(false);
  return graph.Keep(op, {x, indices}, layout);
}

Tensors Scatter(PaddedGraph& graph, hlo::ScatterOp op) {
  GraphBuilder& builder = graph.builder();
  const hlo::ScatterDimensionNumbersAttr numbers = op.getScatterDimensionNumbers();
  Placement placement(graph, graph.Of(op.getInputs()), graph.Of(op.getUpdates()));
  const int64_t rank = RankOf(op.getInputs()[0]);
  if (rank == 0) {
    graph.Refuse("a varying number of updates go to one scalar");
    return placement.inputs;
  }
  graph.UnifyShapes(placement.inputs);
  graph.UnifyShapes(placement.updates);
  for (auto [d, window] : llvm::zip(
           Omit(llvm::seq(rank), numbers.getInsertedWindowDims(), numbers.getInputBatchingDims()),
           numbers.getUpdateWindowDims())) {
    placement.windows[d] = window;
  }

  Padded indices = graph.Of(op.getScatterIndices());
  const int64_t vector = numbers.getIndexVectorDim();
  const Shape batch = Omit(llvm::seq(std::ssize(indices.layout)), vector);
  placement.scattered = Omit(llvm::seq(RankOf(op.getUpdates()[0])), numbers.getUpdateWindowDims());
  Shape shape;
  for (auto [own, d] : llvm::zip(batch, placement.scattered)) {
    llvm::SmallVector<PaddedGraph::Dimension> all = {{&indices, own}};
    for (Padded& update : placement.updates) all.emplace_back(&update, d);
    graph.Unify(all);
    if (llvm::is_contained(numbers.getScatterIndicesBatchingDims(), own)) {
      for (auto [tensor, dimension] : all) graph.Compact(*tensor, dimension);
    }
    shape.push_back(indices.layout[own].bound());
  }
  const Value integers = graph.ToIndex(indices.value);
  for (auto [component, d] : llvm::enumerate(numbers.getScatterDimsToOperandDims())) {
    const auto at = static_cast<int64_t>(component);
    placement.starts[d] = builder.Reshape(
        vector == RankOf(integers) ? integers : builder.Slice(integers, vector, at, at + 1), shape);
  }
  for (auto [d, paired] :
       llvm::zip(numbers.getInputBatchingDims(), numbers.getScatterIndicesBatchingDims())) {
    graph.RequireEqual(placement.inputs[0].layout[d].size(), indices.layout[paired].size());
    placement.starts[d] = builder.Create<hlo::IotaOp>(TypeOf(integers).clone(shape),
                                                      llvm::find(batch, paired) - batch.begin());
  }
  hlo::ScatterOp scatter = placement.Create(op.getUniqueIndices());
  scatter.getUpdateComputation().takeBody(op.getUpdateComputation());
  for (auto [own, declared] : llvm::zip(scatter.getResults(), op.getResults()))
    own.setType(TypeOf(own).clone(ElementOf(declared)));
  return Finish(graph, scatter, placement.inputs[0].layout);
}

}  // namespace gemmsmith::padding
