#include "compiler/import/padding/padded_graph.h"

#include <algorithm>
#include <functional>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "compiler/import/respell.h"
#include "compiler/import/result_types.h"
#include "ir/dimensions.h"
#include "ir/printing.h"
#include "ir/stages.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Verifier.h"
#include "runtime/size_rules.h"

namespace gemmsmith::padding {
namespace {

namespace hlo = stablehlo;

using mlir::Value;
using enum Elementwise;
using Shape = llvm::SmallVector<int64_t>;

bool AnyVaries(const Layout& layout) { return llvm::any_of(layout, std::mem_fn(&Extent::varies)); }

}  // namespace

PaddedGraph::PaddedGraph(mlir::func::FuncOp function, proto::SizeRules symbols)
    : function_(function), formulas_(std::move(symbols)), builder_(function) {
  for (auto [number, symbol] : llvm::enumerate(formulas_.rules().symbols())) {
    for (const auto& place : symbol.places()) {
      const mlir::BlockArgument argument = function.getArgument(place.argument());
      Layout layout = Of(argument).layout;
      layout[place.dimension()] = {{{formulas_.Symbol(static_cast<int>(number)), symbol.most()}}};
      SetLayout(argument, std::move(layout));
    }
  }
}

void PaddedGraph::MoveTo(mlir::Operation* op) {
  builder_.setInsertionPoint(op);
  builder_.set_location(op->getLoc());
}

void PaddedGraph::MoveTo(mlir::Block& block, mlir::Location location) {
  builder_.setInsertionPointToEnd(&block);
  builder_.set_location(location);
}

Padded PaddedGraph::Of(Value value) const {
  if (Varies(value)) return {value, layouts_.at(value)};
  if (!mlir::isa<mlir::RankedTensorType>(value.getType())) return {value, {}};
  return {value, llvm::map_to_vector<4>(ShapeOf(value), Extent::Fixed)};
}

Tensors PaddedGraph::Of(mlir::ValueRange values) const {
  return llvm::map_to_vector<2>(values, [&](Value value) { return Of(value); });
}

Value PaddedGraph::Define(const Padded& tensor) {
  if (!AnyVaries(tensor.layout) && !Varies(tensor.value)) return tensor.value;
  const Value own = builder_.Create<hlo::ReshapeOp>(tensor.value.getType(), tensor.value);
  if (AnyVaries(tensor.layout)) layouts_[own] = tensor.layout;
  return own;
}

void PaddedGraph::SetLayout(mlir::BlockArgument argument, Layout layout) {
  if (AnyVaries(layout)) layouts_[argument] = NotUniform(std::move(layout));
}

void PaddedGraph::Refuse(const llvm::Twine& why) {
  if (std::exchange(failed_, true)) return;
  mlir::emitError(builder_.location())
      << "a range of sizes cannot be served, since " << why
      << ". Give that size as a number, and compile once for each of its values";
}

void PaddedGraph::Require(const Size& condition, const std::string& message, const Sizes& values) {
  if (formulas_.RangeOf(condition).most > 0) return formulas_.Check(condition, message, values);
  if (std::exchange(failed_, true)) return;
  takes_no_size_ = true;
  mlir::emitError(builder_.location()) << FillFields(message, values.size(), [&](size_t i) {
    const auto [least, most] = formulas_.RangeOf(values[i]);
    return least == most ? absl::StrCat(least) : absl::StrCat(least, " to ", most);
  });
}

void PaddedGraph::RequireEqual(const Size& a, const Size& b) {
  if (formulas_.Same(a, b)) return;
  Require(formulas_.Equal(a, b),
          "the model does not take these sizes: " + LineOf(builder_.location()) +
              " needs two equal sizes, but has {0} and {1}",
          {a, b});
}

void PaddedGraph::RequireAtMost(const Size& a, const Size& b) {
  Require(1 - formulas_.Less(b, a),
          "the model does not take these sizes: " + LineOf(builder_.location()) +
              " needs {0} to be at most {1}",
          {a, b});
}

Extent PaddedGraph::Whole(const Size& size) { return Whole(size, formulas_.RangeOf(size).most); }

Extent PaddedGraph::Whole(const Size& size, int64_t bound) {
  RequireAtMost(0, size);
  if (bound > hlo::kMaxElements) Refuse("a size has no usable bound");
  bound = failed_ ? 1 : std::max<int64_t>(bound, 0);
  return {{{failed_ ? Size(bound) : formulas_.Normal(size), bound}}};
}

Value PaddedGraph::Input(const Size& size, mlir::RankedTensorType type) {
  Value& input = known_inputs_[{formulas_.Number(size), type}];
  if (!input) {
    inputs_.push_back({size, function_.front().addArgument(type, function_.getLoc())});
    input = inputs_.back().argument;
  }
  return input;
}

Value PaddedGraph::Scalar(const Size& size) {
  const auto type = mlir::RankedTensorType::get({}, builder_.getI64Type());
  const std::optional<int64_t> constant = formulas_.Normal(size).constant();
  return constant ? builder_.Splat(type, builder_.getI64IntegerAttr(*constant)) : Input(size, type);
}

Value PaddedGraph::Spread(const Size& size, llvm::ArrayRef<int64_t> shape) {
  return builder_.Broadcast(Scalar(size), shape, {});
}

Value PaddedGraph::Iota(int64_t count) {
  return builder_.Create<hlo::IotaOp>(mlir::RankedTensorType::get(count, builder_.getI64Type()), 0);
}

Value PaddedGraph::Apply(Elementwise kind, Value a, const Size& b) {
  return builder_.Apply(kind, {a, Spread(b, ShapeOf(a))});
}

Value PaddedGraph::Compare(Value a, hlo::ComparisonDirection direction, const Size& b) {
  return builder_.Create<hlo::CompareOp>(a, Spread(b, ShapeOf(a)), direction);
}

Value PaddedGraph::ToIndex(Value integers) {
  const mlir::Type element = ElementOf(integers);
  if (element.isUnsignedInteger(64)) {
    const Value most =
        builder_.Splat(TypeOf(integers), builder_.getIntegerAttr(element, INT64_MAX));
    integers = builder_.Apply(kMinimum, {integers, most});
  }
  return builder_.Convert(integers, builder_.getI64Type());
}

void PaddedGraph::Take(Padded& tensor, int64_t dimension, Value indices, Extent extent) {
  Shape window(ShapeOf(tensor.value));
  const bool is_empty = std::exchange(window[dimension], 1) == 0;
  tensor.layout[dimension] = std::move(extent);
  const mlir::RankedTensorType type = TypeOf(tensor.value).clone(BoundsOf(tensor.layout));
  if (is_empty) {
    tensor.value = builder_.Splat(type, 0.0);
    return;
  }
  const Shape others = Omit(llvm::seq(type.getRank()), dimension);
  const auto numbers = hlo::GatherDimensionNumbersAttr::get(
      builder_.getContext(), others, dimension, {}, {}, dimension, /*index_vector_dim=*/1);
  tensor.value = builder_.Create<hlo::GatherOp>(type, tensor.value, indices, numbers, window);
}

// For each place in the dimension, the index that it would have with no padding.
Value PaddedGraph::TrueIndices(const Extent& extent) {
  Value rest = Iota(extent.bound());
  if (extent.IsCompact()) return rest;
  Value sum = Spread(0, ShapeOf(rest));
  Size inner = 1;
  for (const Factor& factor : llvm::reverse(extent.factors)) {
    sum =
        builder_.Apply(kAdd, {sum, Apply(kMultiply, Apply(kRemainder, rest, factor.bound), inner)});
    rest = Apply(kDivide, rest, factor.bound);
    inner = inner * factor.size;
  }
  return sum;
}

// The reverse.
Value PaddedGraph::PaddedIndices(Value indices, const Extent& extent) {
  if (extent.IsCompact()) return indices;
  Value sum = Spread(0, ShapeOf(indices));
  int64_t inner = 1;
  for (const Factor& factor : llvm::reverse(extent.factors)) {
    sum = builder_.Apply(kAdd,
                         {sum, Apply(kMultiply, Apply(kRemainder, indices, factor.size), inner)});
    indices = Apply(kDivide, indices, factor.size);
    inner *= factor.bound;
  }
  return sum;
}

// Keeps the first places of the dimension, and its uniformity.
void PaddedGraph::Resize(Padded& tensor, int64_t dimension, int64_t bound) {
  Shape shape(ShapeOf(tensor.value));
  if (bound <= shape[dimension]) {
    tensor.value = builder_.Slice(tensor.value, dimension, 0, bound);
  } else if (tensor.layout[dimension].uniform && shape[dimension] > 0) {
    const Value one = builder_.Slice(tensor.value, dimension, 0, 1);
    shape[dimension] = bound;
    tensor.value = builder_.Create<hlo::BroadcastInDimOp>(
        TypeOf(one).clone(shape), one, llvm::to_vector(llvm::seq(std::ssize(shape))));
  } else {
    const Shape none(shape.size(), 0);
    Shape high = none;
    high[dimension] = bound - shape[dimension];
    const Value zero = builder_.Scalar(ElementOf(tensor.value), 0);
    tensor.value = builder_.Create<hlo::PadOp>(tensor.value, zero, none, high, none);
  }
}

void PaddedGraph::Relayout(Padded& tensor, int64_t dimension, const Extent& to) {
  const Extent from = tensor.layout[dimension];
  if (from.factors == to.factors) return;
  RequireEqual(from.size(), to.size());
  if (from.uniform || (from.IsCompact() && to.IsCompact())) {
    Resize(tensor, dimension, to.bound());
  } else if (Canonical(from.factors, formulas_) != Canonical(to.factors, formulas_)) {
    Take(tensor, dimension, PaddedIndices(TrueIndices(to), from), to);
  }
  tensor.layout[dimension] = {to.factors, from.uniform};
}

void PaddedGraph::Compact(Padded& tensor, int64_t dimension) {
  const Extent& extent = tensor.layout[dimension];
  if (!extent.IsCompact()) Relayout(tensor, dimension, {{{extent.size(), extent.bound()}}});
}

void PaddedGraph::Mask(Padded& tensor, int64_t dimension, Value filler) {
  Extent& extent = tensor.layout[dimension];
  if (!extent.varies()) return;
  extent.uniform = false;
  const Factors factors = Canonical(extent.factors, formulas_);
  const Shape shape(ShapeOf(tensor.value));
  Shape split = shape;
  split.erase(split.begin() + dimension);
  for (const Factor& factor : llvm::reverse(factors))
    split.insert(split.begin() + dimension, factor.bound);
  Value value = builder_.Reshape(tensor.value, split);
  for (auto [i, factor] : llvm::enumerate(factors)) {
    if (!factor.varies()) continue;
    const Value mask =
        Input(factor.size, mlir::RankedTensorType::get(factor.bound, builder_.getI1Type()));
    value = builder_.Apply(
        kSelect, {builder_.Broadcast(mask, split, dimension + static_cast<int64_t>(i)), value,
                  builder_.Broadcast(filler, split, {})});
  }
  tensor.value = builder_.Reshape(value, shape);
}

void PaddedGraph::Mask(Padded& tensor, int64_t dimension, double filler) {
  if (!tensor.layout[dimension].varies()) return;
  Mask(tensor, dimension, builder_.Scalar(ElementOf(tensor.value), filler));
}

Extent PaddedGraph::Unify(llvm::ArrayRef<Dimension> dimensions) {
  const auto extent_of = [](const Dimension& at) -> Extent& { return at.first->layout[at.second]; };
  // A uniform dimension takes any layout for nothing, and a smaller bound is less work.
  Extent chosen = extent_of(std::ranges::min(dimensions, {}, [&](const Dimension& at) {
    const Extent& extent = extent_of(at);
    return std::tuple(extent.varies(), extent.uniform, extent.bound());
  }));
  for (const Dimension& at : dimensions) {
    Relayout(*at.first, at.second, chosen);
    chosen.uniform &= extent_of(at).uniform;
  }
  for (const Dimension& at : dimensions) extent_of(at) = chosen;
  return chosen;
}

void PaddedGraph::UnifyShapes(llvm::MutableArrayRef<Padded> tensors, int64_t except) {
  for (int64_t d = 0; d < std::ssize(tensors.front().layout); ++d) {
    if (d == except) continue;
    Unify(llvm::map_to_vector(tensors, [&](Padded& tensor) { return Dimension(&tensor, d); }));
  }
}

Tensors PaddedGraph::Keep(mlir::Operation* op, const Tensors& operands,
                          llvm::ArrayRef<Layout> layouts) {
  op->setOperands(ValuesOf(operands));
  for (auto [result, layout] : llvm::zip(op->getResults(), layouts)) {
    if (auto type = mlir::dyn_cast<mlir::RankedTensorType>(result.getType()))
      result.setType(type.clone(BoundsOf(layout)));
  }
  // A user, which follows the results to whatever replaces them.
  mlir::Operation* user =
      hlo::ReturnOp::create(builder_, op->getLoc(), mlir::ValueRange(op->getResults()));
  user->moveAfter(op);
  failed_ = failed_ || mlir::failed(InferResultTypes(op)) || mlir::failed(PrepareOps(op)) ||
            mlir::failed(op->isRegistered() ? mlir::verify(op, /*verifyRecursively=*/false)
                                            : Respell(op));
  Tensors results;
  for (auto [value, layout] : llvm::zip(user->getOperands(), layouts))
    results.push_back({value, layout});
  MoveTo(*user->getBlock(), user->getLoc());
  user->erase();
  return results;
}

ValueLimits PaddedGraph::LimitsOf(const Layout& layout) {
  ValueLimits limits;
  int64_t inner = 1;
  for (const Extent& extent : llvm::reverse(layout)) {
    const Factors factors = Canonical(extent.factors, formulas_);
    for (const Factor& factor : llvm::reverse(factors)) {
      if (factor.varies() && factor.bound > 0 && inner > 0) {
        limits.push_back(
            {inner, factor.bound, formulas_.Number(factor.size),
             std::clamp<int64_t>(formulas_.RangeOf(factor.size).least, 0, factor.bound)});
      }
      inner *= factor.bound;
    }
  }
  return limits;
}

// Sizes that have turned out equal share an argument, and those that only shapes needed go.
void PaddedGraph::FinishInputs() {
  mlir::Block& body = function_.front();
  function_.walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>([&](mlir::Operation* op) {
    if (op != function_ && op->getNumResults() > 0 && IsUnused(op)) op->erase();
  });
  known_inputs_.clear();
  std::erase_if(inputs_, [&](SizeInput& input) {
    if (!input.argument.use_empty()) {
      const auto [known, is_new] = known_inputs_.try_emplace(
          {formulas_.Number(input.size), input.argument.getType()}, input.argument);
      if (is_new) return false;
      input.argument.replaceAllUsesWith(known->second);
    }
    body.eraseArgument(input.argument.getArgNumber());
    return true;
  });
  llvm::SmallVector<mlir::DictionaryAttr> attributes;
  function_.getAllArgAttrs(attributes);
  attributes.resize(body.getNumArguments());
  function_.setFunctionType(
      builder_.getFunctionType(body.getArgumentTypes(), body.back().getOperandTypes()));
  function_.setAllArgAttrs(attributes);
  for (const auto& [size, argument] : inputs_) {
    MarkSizeArgument(function_, argument.getArgNumber(),
                     {formulas_.Number(size), std::max<int64_t>(formulas_.RangeOf(size).least, 0)});
    SetArgumentStage(function_, argument.getArgNumber(), formulas_.StageOf(size));
  }
}

void PaddedGraph::Finish(mlir::ValueRange results, mlir::Location location) {
  MoveTo(function_.front(), location);
  Tensors tensors = Of(results);
  for (Padded& tensor : tensors) {
    proto::SizeRules::Shape shape;
    for (int64_t d = 0; d < std::ssize(tensor.layout); ++d) {
      Compact(tensor, d);
      shape.add_sizes(formulas_.Number(tensor.layout[d].size()));
    }
    *formulas_.rules().add_results() = std::move(shape);
  }
  builder_.Create<mlir::func::ReturnOp>(ValuesOf(tensors));
  const Tensors arguments = Of(function_.getArguments().take_front(function_.getNumArguments()));
  layouts_.clear();
  FinishInputs();
  for (const Padded& argument : arguments) WriteLimits(argument.value, LimitsOf(argument.layout));
  for (auto [i, tensor] : llvm::enumerate(tensors))
    WriteResultLimits(function_, i, LimitsOf(tensor.layout));
  if (formulas_.rules().formulas_size() > kMostFormulas) Refuse("too many sizes follow from it");
  WriteSizeRules(function_, formulas_.rules());
}

}  // namespace gemmsmith::padding
