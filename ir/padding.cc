#include "ir/padding.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>

#include "base/proto_text.h"
#include "ir/ops.h"
#include "ir/types.h"
#include "ir/views.h"

namespace gemmsmith {
namespace {

using mlir::Value;
using mlir::func::FuncOp;

constexpr llvm::StringLiteral kRules = "gemmsmith.sizes";
constexpr llvm::StringLiteral kSize = "gemmsmith.size";
constexpr llvm::StringLiteral kLimits = "gemmsmith.limits";
constexpr int64_t kFieldsOfLimit = 4;

FuncOp FunctionOf(Value value) {
  auto argument = mlir::dyn_cast<mlir::BlockArgument>(value);
  return argument ? mlir::dyn_cast_or_null<FuncOp>(argument.getOwner()->getParentOp()) : nullptr;
}

unsigned NumberOf(Value argument) {
  return mlir::cast<mlir::BlockArgument>(argument).getArgNumber();
}

mlir::Attribute Encode(mlir::MLIRContext* context, const ValueLimits& limits) {
  llvm::SmallVector<int64_t> fields;
  for (const Limit& x : limits) fields.append({x.inner, x.extent, x.formula, x.least});
  return mlir::DenseIntElementsAttr::get(
      mlir::RankedTensorType::get({std::ssize(limits), kFieldsOfLimit},
                                  mlir::IntegerType::get(context, 64)),
      fields);
}

ValueLimits Decode(mlir::Attribute attribute, int64_t count) {
  auto table = mlir::dyn_cast_if_present<mlir::DenseIntElementsAttr>(attribute);
  if (!table || !table.getElementType().isSignlessInteger(64)) return {};
  const auto fields = llvm::to_vector(table.getValues<int64_t>());
  ValueLimits limits;
  for (size_t i = 0; i + kFieldsOfLimit <= fields.size(); i += kFieldsOfLimit) {
    const Limit x = {fields[i], fields[i + 1], static_cast<int>(fields[i + 2]), fields[i + 3]};
    if (x.inner > 0 && x.extent > 0 && count % x.inner == 0 && count / x.inner % x.extent == 0 &&
        x.formula >= Limit::kLength && x.formula <= kMostFormulas && x.least >= 0 &&
        x.least <= x.extent) {
      limits.push_back(x);
    }
  }
  return limits;
}

}  // namespace

bool IsPadded(FuncOp function) { return function->hasAttr(kRules); }

absl::StatusOr<proto::SizeRules> ReadSizeRules(FuncOp function) {
  proto::SizeRules rules;
  const auto text = function->getAttrOfType<mlir::StringAttr>(kRules);
  if (text && ParseProtoText(text.str(), rules).ok()) return rules;
  return absl::InvalidArgumentError(kRules.str() +
                                    " does not parse; compile the original model again");
}

void WriteSizeRules(FuncOp function, const proto::SizeRules& rules) {
  function->setAttr(kRules, mlir::StringAttr::get(function.getContext(), ToOneLine(rules)));
}

std::optional<SizeArgument> AsSizeArgument(Value value) {
  FuncOp function = FunctionOf(value);
  const auto fields =
      function ? function.getArgAttrOfType<mlir::DenseI64ArrayAttr>(NumberOf(value), kSize)
               : nullptr;
  if (!fields || fields.size() != 2 || fields[0] < 0 || fields[0] > kMostFormulas)
    return std::nullopt;
  return SizeArgument{static_cast<int>(fields[0]), std::max<int64_t>(fields[1], 0)};
}

void MarkSizeArgument(FuncOp function, unsigned index, SizeArgument size) {
  function.setArgAttr(
      index, kSize,
      mlir::DenseI64ArrayAttr::get(function.getContext(), {size.formula, size.least}));
}

ValueLimits LimitsOfMask(Value mask) {
  const std::optional<View> view = ResolveView(mask);
  if (!view || view->offset != 0 || !ElementOf(mask).isInteger(1)) return {};
  Value base = view->base;
  if (auto fusion = mlir::dyn_cast_or_null<FusionOp>(base.getParentBlock()->getParentOp());
      fusion && mlir::isa<mlir::BlockArgument>(base)) {
    const std::optional<View> outer = ResolveView(fusion->getOperand(NumberOf(base)));
    if (!outer || !outer->IsWholeBase()) return {};
    base = outer->base;
  }
  auto rows = base.getDefiningOp<TrueRowsOp>();
  const Value line = rows ? rows.getSizeMask() : base;
  const std::optional<SizeArgument> size = AsSizeArgument(line);
  const auto dimension_of = [&](int64_t stride) {
    return llvm::find(view->strides, stride) - view->strides.begin();
  };
  const int64_t rank = std::ssize(view->strides);
  const bool has_sequences = rows && CountOf(rows.getLengths()) > 1;
  if (!size || dimension_of(1) == rank ||
      llvm::count(view->strides, 0) != rank - (has_sequences ? 2 : 1))
    return {};
  const int64_t extent = view->shape[dimension_of(1)];
  const auto along = [&](int64_t stride, Limit limit) {
    return OnElements(limit, dimension_of(stride), view->shape);
  };
  ValueLimits limits = {along(1, {1, extent, size->formula, std::min(size->least, extent)})};
  if (rows) limits.push_back(along(1, Limit::Length(extent)));
  if (!has_sequences) return limits;
  const int64_t stride = CountOf(line);
  if (stride == 1 || dimension_of(stride) == rank) return {};
  limits.push_back(along(stride, Limit::Sequence(view->shape[dimension_of(stride)])));
  return limits;
}

ValueLimits ReadLimits(Value value) {
  if (FuncOp function = FunctionOf(value)) {
    return Decode(function.getArgAttr(NumberOf(value), kLimits), CountOf(value));
  }
  auto result = mlir::dyn_cast<mlir::OpResult>(value);
  const auto all = result ? result.getOwner()->getAttrOfType<mlir::ArrayAttr>(kLimits) : nullptr;
  if (!all || result.getResultNumber() >= all.size()) return {};
  return Decode(all[result.getResultNumber()], CountOf(value));
}

ValueLimits ReadResultLimits(FuncOp function, unsigned index) {
  return Decode(function.getResultAttr(index, kLimits),
                CountOf(function.front().back().getOperand(index)));
}

void WriteLimits(Value value, const ValueLimits& limits) {
  if (limits.empty()) return;
  mlir::MLIRContext* context = value.getContext();
  if (FuncOp function = FunctionOf(value)) {
    return function.setArgAttr(NumberOf(value), kLimits, Encode(context, limits));
  }
  mlir::Operation* op = value.getDefiningOp();
  const auto all = llvm::map_to_vector(op->getResults(), [&](Value result) {
    return Encode(context, result == value ? limits : ReadLimits(result));
  });
  op->setAttr(kLimits, mlir::ArrayAttr::get(context, all));
}

void WriteResultLimits(FuncOp function, unsigned index, const ValueLimits& limits) {
  if (!limits.empty())
    function.setResultAttr(index, kLimits, Encode(function.getContext(), limits));
}

std::optional<std::pair<int64_t, Limit>> WithinDimension(Limit limit,
                                                         llvm::ArrayRef<int64_t> shape) {
  for (int64_t d = std::ssize(shape) - 1; d >= 0 && shape[d] > 0; --d) {
    if (shape[d] > 1 && shape[d] % limit.period() == 0) return std::pair(d, limit);
    if (limit.inner % shape[d] != 0) break;
    limit.inner /= shape[d];
  }
  return std::nullopt;
}

Limit OnElements(Limit limit, int64_t dimension, llvm::ArrayRef<int64_t> shape) {
  limit.inner *= mlir::ShapedType::getNumElements(shape.drop_front(dimension + 1));
  return limit;
}

void AppendNested(ValueLimits limits, Limits& to) {
  std::ranges::stable_sort(limits, std::greater(), &Limit::inner);
  for (const Limit& limit : limits) {
    const bool joins =
        !to.empty() && to.rbegin()->inner() == limit.inner && to.rbegin()->extent() == limit.extent;
    if (!joins) {
      if (!to.empty() && to.rbegin()->inner() % limit.period() != 0) continue;
      proto::Limit& added = *to.Add();
      added.set_inner(limit.inner);
      added.set_extent(limit.extent);
      added.set_least(limit.extent);
    }
    proto::Limit& last = *to.rbegin();
    last.set_least(std::min(last.least(), limit.least));
    if (limit.is_ragged()) {
      last.set_role(limit.formula == Limit::kLength ? proto::Limit::LENGTH
                                                    : proto::Limit::SEQUENCE);
    } else if (!last.has_size()) {
      last.set_size(limit.formula);
    }
  }
}

}  // namespace gemmsmith
