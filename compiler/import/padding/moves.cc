#include <algorithm>
#include <utility>

#include "compiler/import/padding/rules.h"

namespace gemmsmith::padding {
namespace {

namespace hlo = stablehlo;

using mlir::Value;
using enum Elementwise;
using enum hlo::ComparisonDirection;
using Shape = llvm::SmallVector<int64_t>;

Extent Uniform(Extent extent) {
  extent.uniform = true;
  return extent;
}

// The extent of `x` along `d`, once it has been broadcast to `size` there.
Extent Stretch(PaddedGraph& graph, Padded& x, int64_t d, const Size& size) {
  Formulas& formulas = graph.formulas();
  const Size own = x.layout[d].size();
  if (formulas.Same(own, size)) return x.layout[d];
  if (!x.layout[d].varies() && own == 1) return Uniform(graph.Whole(size));
  if (formulas.RangeOf(own).least > 1 || !x.layout[d].varies()) {
    graph.RequireEqual(own, size);
    return x.layout[d];
  }
  graph.RequireEqual(formulas.Select(formulas.Equal(own, 1), size, own), size);
  graph.Compact(x, d);
  const Extent extent = graph.Whole(size);
  graph.Take(x, d, graph.Apply(kMinimum, graph.Iota(extent.bound()), own - 1), extent);
  return extent;
}

Size PaddedSize(Formulas& formulas, const Size& size, const Margins& margins) {
  return size + formulas.Maximum(size - 1, 0) * margins.interior + margins.low + margins.high;
}

// For margins that vary.
void PadByIndex(PaddedGraph& graph, Padded& x, int64_t d, Value filler, const Margins& margins) {
  GraphBuilder& builder = graph.builder();
  const Size size = x.layout[d].size();
  const Extent extent = graph.Whole(PaddedSize(graph.formulas(), size, margins));
  const Value shifted = graph.Apply(kSubtract, graph.Iota(extent.bound()), margins.low);
  const Value source = graph.Apply(kDivide, shifted, margins.interior + 1);
  const Value is_between = graph.Apply(kRemainder, shifted, margins.interior + 1);
  const Value is_inside = builder.Apply(
      kAnd, {builder.Apply(kAnd, {graph.Compare(shifted, GE, 0), graph.Compare(source, LT, size)}),
             graph.Compare(is_between, EQ, 0)});
  graph.Take(x, d, source, extent);
  const llvm::ArrayRef<int64_t> shape = ShapeOf(x.value);
  x.value = builder.Apply(kSelect, {builder.Broadcast(is_inside, shape, d), x.value,
                                    builder.Broadcast(filler, shape, {})});
}

}  // namespace

Padded Broadcast(PaddedGraph& graph, Padded x, llvm::ArrayRef<int64_t> dimensions,
                 const Sizes& sizes) {
  Layout layout;
  for (auto [to, size] : llvm::enumerate(sizes)) {
    const int64_t d = llvm::find(dimensions, to) - dimensions.begin();
    layout.push_back(d == std::ssize(dimensions) ? Uniform(graph.Whole(size))
                                                 : Stretch(graph, x, d, size));
  }
  return {graph.builder().Create<hlo::BroadcastInDimOp>(TypeOf(x.value).clone(BoundsOf(layout)),
                                                        x.value, dimensions),
          layout};
}

Padded Iota(PaddedGraph& graph, mlir::Type element, int64_t dimension, const Sizes& sizes) {
  Layout layout;
  for (const Size& size : sizes) layout.push_back(Uniform(graph.Whole(size)));
  layout[dimension].uniform = false;
  const auto type = mlir::RankedTensorType::get(BoundsOf(layout), element);
  return {graph.builder().Create<hlo::IotaOp>(type, dimension), layout};
}

Padded Reshape(PaddedGraph& graph, Padded x, const Sizes& sizes) {
  GraphBuilder& builder = graph.builder();
  const auto flatten = [](const Layout& layout) {
    Extent all;
    for (const Extent& extent : layout) all.factors.append(extent.factors);
    return all;
  };
  Size count = 1;
  for (const Size& size : sizes) count = count * size;
  graph.RequireEqual(flatten(x.layout).size(), count);
  if (const std::optional<Layout> layout = Regroup(x.layout, sizes, graph.formulas()))
    return {builder.Reshape(x.value, BoundsOf(*layout)), *layout};

  // The elements have to move. Dimensions at either end that stay as they are need no index.
  const auto stays = [&](const Extent& extent, const Size& size) {
    return graph.formulas().Same(extent.size(), size) && graph.formulas().RangeOf(size).least > 0;
  };
  const int64_t fewer = std::min(std::ssize(x.layout), std::ssize(sizes));
  int64_t front = 0;
  int64_t back = 0;
  while (front < fewer && stays(x.layout[front], sizes[front])) ++front;
  while (front + back < fewer && stays(x.layout.rbegin()[back], sizes.rbegin()[back])) ++back;
  Layout middle;
  for (const Size& size : llvm::ArrayRef(sizes).drop_front(front).drop_back(back))
    middle.push_back(graph.Whole(size));
  const Extent from = flatten(Layout(x.layout.begin() + front, x.layout.end() - back));
  x.layout.insert(x.layout.erase(x.layout.begin() + front, x.layout.end() - back), from);
  x.value = builder.Reshape(x.value, BoundsOf(x.layout));
  graph.Relayout(x, front, flatten(middle));
  x.layout.insert(x.layout.erase(x.layout.begin() + front), middle.begin(), middle.end());
  return {builder.Reshape(x.value, BoundsOf(x.layout)), x.layout};
}

Padded Slice(PaddedGraph& graph, Padded x, const Sizes& starts, const Sizes& limits,
             const Sizes& strides) {
  Formulas& formulas = graph.formulas();
  for (int64_t d = 0; d < std::ssize(x.layout); ++d) {
    const Size size = x.layout[d].size();
    if (starts[d] == 0 && strides[d] == 1 && formulas.Same(limits[d], size)) continue;
    graph.RequireAtMost(0, starts[d]);
    graph.RequireAtMost(starts[d], limits[d]);
    graph.RequireAtMost(limits[d], size);
    graph.RequireAtMost(1, strides[d]);
    if (graph.failed()) break;
    graph.Compact(x, d);
    const Size count = formulas.Quotient(limits[d] - starts[d] + strides[d] - 1, strides[d]);
    const std::optional<int64_t> start = formulas.Normal(starts[d]).constant();
    const std::optional<int64_t> stride = strides[d].constant();
    if (!start || !stride) {
      const Extent extent = graph.Whole(count);
      const Value steps = graph.Apply(kMultiply, graph.Iota(extent.bound()), strides[d]);
      graph.Take(x, d, graph.Apply(kAdd, steps, starts[d]), extent);
      continue;
    }
    const int64_t room = llvm::divideCeilSigned(x.layout[d].bound() - *start, *stride);
    x.layout[d] = graph.Whole(count, std::min(room, formulas.RangeOf(count).most));
    const int64_t span = std::max<int64_t>((x.layout[d].bound() - 1) * *stride + 1, 0);
    x.value = graph.builder().Slice(x.value, d, *start, *start + span, *stride);
  }
  return x;
}

Padded Concatenate(PaddedGraph& graph, Tensors parts, int64_t dimension) {
  GraphBuilder& builder = graph.builder();
  graph.UnifyShapes(parts, /*except=*/dimension);
  Size total = 0;
  for (Padded& part : parts) {
    graph.Compact(part, dimension);
    total = total + part.layout[dimension].size();
  }
  Padded joined = {builder.Concatenate(ValuesOf(parts), dimension), parts.front().layout};
  const Extent extent = graph.Whole(total, ShapeOf(joined.value)[dimension]);
  const auto varies = [&](const Padded& part) { return part.layout[dimension].varies(); };
  if (llvm::none_of(llvm::drop_end(parts), varies)) {
    joined.layout[dimension] = extent;
    return joined;
  }
  // Each index steps over the padding of the parts before its own.
  const Value places = graph.Iota(extent.bound());
  Value indices = places;
  Size end = 0;
  for (const Padded& part : llvm::drop_end(parts)) {
    const Extent& own = part.layout[dimension];
    end = end + own.size();
    if (!own.varies()) continue;
    indices =
        builder.Apply(kSelect, {graph.Compare(places, GE, end),
                                graph.Apply(kAdd, indices, own.bound() - own.size()), indices});
  }
  graph.Take(joined, dimension, indices, extent);
  return joined;
}

Padded Reverse(PaddedGraph& graph, Padded x, llvm::ArrayRef<int64_t> dimensions) {
  Shape fixed;
  for (const int64_t d : dimensions) {
    if (!x.layout[d].varies()) {
      fixed.push_back(d);
      continue;
    }
    graph.Compact(x, d);
    const Extent extent = x.layout[d];
    const Value last = graph.Spread(extent.size() - 1, extent.bound());
    graph.Take(x, d, graph.builder().Apply(kSubtract, {last, graph.Iota(extent.bound())}), extent);
  }
  if (!fixed.empty()) x.value = graph.builder().Create<hlo::ReverseOp>(x.value, fixed);
  return x;
}

Padded Pad(PaddedGraph& graph, Padded x, Value filler, llvm::ArrayRef<Margins> margins) {
  Formulas& formulas = graph.formulas();
  Shape low(margins.size(), 0);
  Shape high = low;
  Shape interior = low;
  for (auto [index, own] : llvm::enumerate(margins)) {
    const auto d = static_cast<int64_t>(index);
    if (own.low == 0 && own.high == 0 && own.interior == 0) continue;
    graph.RequireAtMost(0, own.interior);
    graph.Compact(x, d);
    if (!own.low.constant() || !own.high.constant() || !own.interior.constant()) {
      PadByIndex(graph, x, d, filler, own);
      continue;
    }
    low[d] = *own.low.constant();
    high[d] = *own.high.constant();
    interior[d] = *own.interior.constant();
    if (high[d] > 0) graph.Mask(x, d, filler);
  }
  Layout layout = x.layout;
  for (size_t d = 0; d < layout.size(); ++d) {
    if (low[d] == 0 && high[d] == 0 && interior[d] == 0) continue;
    const Size bound = PaddedSize(formulas, layout[d].bound(), margins[d]);
    layout[d] = graph.Whole(PaddedSize(formulas, layout[d].size(), margins[d]),
                            bound.constant().value_or(0));
  }
  if (graph.failed()) return x;
  return {graph.builder().Create<hlo::PadOp>(x.value, filler, low, high, interior), layout};
}

}  // namespace gemmsmith::padding
