#include "passes/rewriting/stacking.h"

#include "ir/stablehlo/ops.h"
#include "ir/views.h"

namespace gemmsmith {
namespace {

using mlir::Value;

// A view as a box cut from its base, once that has the shape `whole`.
struct Box {
  Value base;
  llvm::SmallVector<int64_t> whole;
  llvm::SmallVector<int64_t> starts;
  llvm::SmallVector<int64_t> limits;
  // The view's dimension for each of the box's but the last, which has size 1.
  llvm::SmallVector<int64_t> dimensions;
};

std::optional<Box> AsBox(const View& view) {
  Box box{.base = view.base};
  for (const auto [dimension, stride] : llvm::enumerate(view.strides)) {
    if (stride != 0) box.dimensions.push_back(static_cast<int64_t>(dimension));
  }
  llvm::sort(box.dimensions,
             [&](int64_t a, int64_t b) { return view.strides[a] > view.strides[b]; });
  int64_t outer = CountOf(view.base);
  const auto add = [&](int64_t size, int64_t stride) {
    if (stride < 0 || outer % stride != 0) return false;
    box.whole.push_back(outer / stride);
    box.starts.push_back(view.offset % outer / stride);
    box.limits.push_back(box.starts.back() + size);
    outer = stride;
    return box.limits.back() <= box.whole.back();
  };
  for (const int64_t dimension : box.dimensions) {
    if (!add(view.shape[dimension], view.strides[dimension])) return std::nullopt;
  }
  if (!add(1, 1)) return std::nullopt;
  return box;
}

std::optional<Box> StackedBox(llvm::ArrayRef<Value> values) {
  std::optional<View> stacked = ResolveView(values.front());
  if (!stacked) return std::nullopt;
  int64_t spacing = 0;
  for (int64_t i = 1; i < std::ssize(values); ++i) {
    const std::optional<View> view = ResolveView(values[i]);
    if (!view || view->base != stacked->base || view->strides != stacked->strides)
      return std::nullopt;
    if (i == 1) spacing = view->offset - stacked->offset;
    if (view->offset != stacked->offset + i * spacing) return std::nullopt;
  }
  stacked->shape.insert(stacked->shape.begin(), std::ssize(values));
  stacked->strides.insert(stacked->strides.begin(), spacing);
  return AsBox(*stacked);
}

}  // namespace

bool CanStackInPlace(llvm::ArrayRef<Value> values) { return StackedBox(values).has_value(); }

Value Stack(GraphBuilder& builder, llvm::ArrayRef<Value> values) {
  llvm::SmallVector<int64_t> shape = {std::ssize(values)};
  llvm::append_range(shape, ShapeOf(values.front()));
  if (const std::optional<Box> box = StackedBox(values)) {
    const Value cut = builder.Create<stablehlo::SliceOp>(
        builder.Reshape(box->base, box->whole), box->starts, box->limits,
        llvm::SmallVector<int64_t>(box->whole.size(), 1));
    return builder.Broadcast(builder.Reshape(cut, ShapeOf(cut).drop_back()), shape,
                             box->dimensions);
  }
  const Labels all = kLetters.take_front(shape.size()).str();
  LabelSizes sizes;
  sizes.Add(all, shape);
  Labels used = "a";
  for (Value value : values) used = Union(used, Peel({value, all.substr(1)}).labels);
  used = Intersect(all, used);
  llvm::SmallVector<int64_t> one = sizes.Shape(used);
  one.front() = 1;
  const auto parts = llvm::map_to_vector(values, [&](Value value) {
    return builder.Reshape(builder.Arrange(Peel({value, all.substr(1)}), used.substr(1), sizes),
                           one);
  });
  return builder.Arrange({builder.Concatenate(parts, 0), used}, all, sizes);
}

}  // namespace gemmsmith
