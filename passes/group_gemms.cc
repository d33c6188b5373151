#include "passes/group_gemms.h"

#include <optional>
#include <utility>

#include "ir/views.h"
#include "passes/rewriting/match.h"
#include "passes/rewriting/rewriter.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using mlir::Operation;
using mlir::Value;
using Direction = hlo::ComparisonDirection;
using enum Elementwise;

bool CountsAlong(const Labeled& tensor, char label) {
  auto iota = tensor.value.getDefiningOp<hlo::IotaOp>();
  return iota && tensor.labels[iota.getIotaDimension()] == label;
}

// The vector over the groups, if `test` compares that with the number of the row as `row_first`
// says, in either order.
Value BoundOf(const Labeled& test, char group, char row, Direction row_first, Direction row_last) {
  auto compare = test.value.getDefiningOp<hlo::CompareOp>();
  if (!compare || !ElementOf(compare.getLhs()).isSignlessInteger(32)) return {};
  const Direction direction = compare.getComparisonDirection();
  if (direction != row_first && direction != row_last) return {};
  const unsigned side = direction == row_first ? 0 : 1;
  const Labeled bound = PeeledOperand(test, 1 - side);
  const bool matches =
      CountsAlong(PeeledOperand(test, side), row) && bound.labels == Labels(1, group);
  return matches ? bound.value : Value();
}

// Whether `starts` is 0 and then all of `ends` but the last.
bool Precede(Value starts, Value ends) {
  auto joined = starts.getDefiningOp<hlo::ConcatenateOp>();
  if (!joined || joined->getNumOperands() != 2 || CountOf(joined->getOperand(0)) != 1 ||
      SplatNumber(joined->getOperand(0)) != 0) {
    return false;
  }
  const std::optional<View> earlier = ResolveView(joined->getOperand(1));
  const std::optional<View> all = ResolveView(ends);
  return earlier && all && earlier->base == all->base && earlier->offset == all->offset &&
         earlier->IsDense() && all->IsDense();
}

struct MaskedProduct {
  Labeled rows;      // With the letters of a row and of the sum.
  Labeled matrices;  // With those of a group, the sum and a column.
  Labeled mask;
  Value starts, ends;
  Labels group, row, summed, column;
};

std::optional<MaskedProduct> Match(GemmOp gemm) {
  const GemmTensors tensors(gemm);
  const Labeled masked = Peel(tensors.lhs);
  if (!IsPlainProduct(gemm) || !gemm.getAlpha().isExactlyValue(1) ||
      !DefinedBy(masked.value, kSelect) || SplatNumber(PeeledOperand(masked, 2).value) != 0 ||
      ElementOf(gemm.getLhs()) != ElementOf(gemm.getRhs())) {
    return std::nullopt;
  }
  MaskedProduct found = {PeeledOperand(masked, 1), tensors.rhs, PeeledOperand(masked, 0)};
  found.group = Without(tensors.summed(), found.rows.labels);
  found.summed = Without(tensors.summed(), found.group);
  found.row = Without(tensors.lhs.labels, tensors.summed());
  found.column = Without(tensors.rhs.labels, tensors.summed());
  if (found.group.size() != 1 || found.row.size() != 1 || !tensors.batch().empty() ||
      !DefinedBy(found.mask.value, kAnd)) {
    return std::nullopt;
  }
  for (const unsigned side : {0, 1}) {
    found.starts = BoundOf(PeeledOperand(found.mask, side), found.group[0], found.row[0],
                           Direction::GE, Direction::LE);
    found.ends = BoundOf(PeeledOperand(found.mask, 1 - side), found.group[0], found.row[0],
                         Direction::LT, Direction::GT);
    if (found.starts && found.ends && Precede(found.starts, found.ends)) return found;
  }
  return std::nullopt;
}

Value Group(GemmOp gemm, const MaskedProduct& p, GraphBuilder& builder) {
  const GemmTensors tensors(gemm);
  const LabelSizes sizes = tensors.sizes();
  const Value ascends = builder.Create<hlo::CompareOp>(p.starts, p.ends, Direction::LE);
  builder.Create<AssertOp>(builder.Reduce({ascends, p.group}, p.group, kAnd).value,
                           mlir::ValueRange(), "a group of a ragged_dot has a negative size");

  const int64_t groups = sizes.Product(p.group);
  const int64_t rows = sizes.Product(p.row);
  const int64_t depth = sizes.Product(p.summed);
  const int64_t columns = sizes.Product(p.column);
  const Value x = builder.Reshape(builder.Arrange(p.rows, p.row + p.summed, sizes), {rows, depth});
  const Value w = builder.Reshape(builder.Arrange(p.matrices, p.group + p.summed + p.column, sizes),
                                  {groups, depth, columns});
  const Value product =
      builder.Create<RaggedDotOp>(TypeOf(gemm).clone({rows, columns}), x, w, p.ends,
                                  /*exact=*/!gemm.getFastMath());

  // Counts, for each element, the other groups whose column is not finite.
  const auto type = mlir::RankedTensorType::get({groups, rows}, builder.getI32Type());
  const Value row = builder.Create<hlo::IotaOp>(type, 1);
  const auto test = [&](Direction direction, Value bounds) -> Value {
    return builder.Create<hlo::CompareOp>(row, builder.Broadcast(bounds, type.getShape(), {0}),
                                          direction);
  };
  const Value own =
      builder.Apply(kAnd, {test(Direction::GE, p.starts), test(Direction::LT, p.ends)});
  const Labeled finite = builder.Reduce({builder.Apply(kIsFinite, w), "gkn"}, "k", kAnd);
  const auto count_false = [&](Value truths) {
    return builder.Convert(builder.Apply(kNot, truths), builder.getF32Type());
  };
  const Value faults = builder.Gemm({count_false(own), "gm"}, {count_false(finite.value), "gn"},
                                    "mn", builder.getF32Type(), /*fast_math=*/false);
  const Value spoilt =
      builder.Create<hlo::CompareOp>(faults, builder.Splat(TypeOf(faults), 0.0), Direction::GT);
  const Value sums = builder.Mask({product, "mn"}, builder.Reduce({own, "gm"}, "g", kOr), 0);
  const Value result = builder.Apply(kSelect, {spoilt, builder.Splat(TypeOf(sums), NAN), sums});
  return builder.Arrange({builder.Reshape(result, sizes.Shape(p.row + p.column)), p.row + p.column},
                         tensors.result.labels, sizes);
}

}  // namespace

void FindRaggedDots(mlir::func::FuncOp function, const PassEnvironment& environment) {
  Rewriter rewriter(function);
  rewriter.Sweep([&](Operation* op) {
    auto gemm = mlir::dyn_cast<GemmOp>(op);
    const std::optional<MaskedProduct> found = gemm ? Match(gemm) : std::nullopt;
    if (!found) return false;
    environment.Explain(kFindRaggedDots, op->getLoc(), "each row meets only its own matrix");
    GraphBuilder builder = rewriter.Before(op);
    return rewriter.Replace(op, Group(gemm, *found, builder));
  });
}

void FormGroupedGemms(mlir::func::FuncOp function, const PassEnvironment& environment) {
  Rewriter rewriter(function);
  rewriter.Sweep([&](Operation* op) {
    auto dot = mlir::dyn_cast<RaggedDotOp>(op);
    if (!dot) return false;
    GraphBuilder builder = rewriter.Before(op);
    const bool is_plain = CountOf(dot.getGroupEnds()) == 1;
    Labeled b = {dot.getRhs(), "gkn"};
    if (const Labeled source = Peel(b); source.labels == "gnk") b = source;
    if (is_plain) b = {builder.Reshape(b.value, ShapeOf(b.value).drop_front()), b.labels.substr(1)};
    GemmOp gemm = builder.Gemm({dot.getLhs(), "mk"}, b, "mn", ElementOf(dot),
                               environment.tf32 && !dot.getExact());
    if (!is_plain) gemm.getGroupEndsMutable().assign(dot.getGroupEnds());
    return rewriter.Replace(op, gemm.getResult());
  });
}

}  // namespace gemmsmith
