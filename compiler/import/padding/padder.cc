#include "compiler/import/padding/padder.h"

#include <functional>
#include <string>
#include <utility>

#include "compiler/import/dynamic_ops.h"
#include "compiler/import/matrices.h"
#include "compiler/import/spelling.h"
#include "llvm/ADT/TypeSwitch.h"

namespace gemmsmith::padding {
namespace {

namespace hlo = stablehlo;

using llvm::StringRef;
using mlir::Operation;
using mlir::Value;
using Shape = llvm::SmallVector<int64_t>;

llvm::ArrayRef<int64_t> ListOf(Operation* op, StringRef name) {
  auto list = op->getAttrOfType<mlir::DenseI64ArrayAttr>(name);
  return list ? list.asArrayRef() : llvm::ArrayRef<int64_t>();
}

int64_t NumberOf(Operation* op, StringRef name) {
  return op->getAttrOfType<mlir::IntegerAttr>(name).getValue().getSExtValue();
}

Layout Permute(const Layout& layout, llvm::ArrayRef<int64_t> permutation) {
  return llvm::map_to_vector<4>(permutation, [&](int64_t d) { return layout[d]; });
}

// Of the operands that are sizes, or else that are data.
unsigned FirstSizeOperand(Operation* op) {
  const StringRef name = SpellingOf(op);
  if (name == "stablehlo.dynamic_iota") return 0;
  if (name == "stablehlo.dynamic_broadcast_in_dim" || name == "stablehlo.dynamic_reshape") return 1;
  return op->getNumOperands() - CountSizeOperands(op);
}

}  // namespace

bool Padder::Concerns(Operation* op) const {
  const auto is_padded = [&](Value value) { return graph_.Varies(value); };
  if (auto choice = mlir::dyn_cast<hlo::CaseOp>(op); choice && !choice.getRegion(0).empty())
    return llvm::any_of(choice.getRegion(0).front().back().getOperands(), is_padded);
  return llvm::any_of(op->getOperands(), is_padded) ||
         llvm::any_of(op->getOperands().drop_front(FirstSizeOperand(op)),
                      [&](Value value) { return values_.Varies(value); });
}

Sizes Padder::SizesIn(Value value) {
  if (std::optional<Sizes> sizes = values_.Of(value)) return *std::move(sizes);
  graph_.Refuse(
      "a size here is not plain integer arithmetic on those of the arguments, or "
      "overflows its type at the bound");
  return Sizes(CountOf(value), 1);
}

Sizes Padder::ShapeOfResult(Operation* op) {
  const mlir::RankedTensorType type = TypeOf(op->getResult(0));
  return type.hasStaticShape() ? ToSizes(type.getShape()) : SizesIn(op->getOperands().back());
}

void Padder::CheckAssertion(Operation* op) {
  Sizes values;
  for (Value operand : op->getOperands()) values.push_back(SizesIn(operand).front());
  auto message = op->getAttrOfType<mlir::StringAttr>("error_message");
  graph_.Require(values.front(),
                 "the model does not take these sizes" + (message ? ": " + message.str() : ""),
                 {values.begin() + 1, values.end()});
}

Padded Padder::SliceBy(Operation* op) {
  const Padded x = graph_.Of(op->getOperand(0));
  const Value starts = op->getOperand(1);
  const Value sizes = SizesOfMovingSlice(op);
  if (values_.Of(starts) || !sizes) {
    return Slice(graph_, x, SizesIn(starts), SizesIn(op->getOperand(2)),
                 SizesIn(op->getOperand(3)));
  }
  GraphBuilder& builder = graph_.builder();
  const auto each = llvm::map_to_vector(llvm::seq(CountOf(starts)), [&](int64_t d) {
    return builder.Reshape(builder.Slice(starts, 0, d, d + 1), {});
  });
  return DynamicSlice(graph_, x, each, SizesIn(sizes));
}

// A rule that keeps its op leaves the builder at the end of the block.
Padder::Values Padder::Replace(Operation* op, llvm::function_ref<Tensors()> rule) {
  mlir::Block& block = *op->getBlock();
  const mlir::Location location = op->getLoc();
  graph_.MoveTo(op);
  const Tensors results = rule();
  const bool is_kept =
      llvm::any_of(results, [&](const Padded& x) { return x.value.getDefiningOp() == op; });
  if (!is_kept && !block.empty() && &block.back() == op) op->erase();
  graph_.MoveTo(block, location);
  return llvm::map_to_vector<6>(results, [&](const Padded& x) { return graph_.Define(x); });
}

std::optional<Padder::Values> Padder::ReplaceShapeOp(Operation* op) {
  const StringRef name = SpellingOf(op);
  const auto replace = [&](llvm::function_ref<Padded()> rule) {
    return Replace(op, [&] { return Tensors{rule()}; });
  };
  const auto operand = [&] { return graph_.Of(op->getOperand(0)); };
  if (name == "shape_assertion") return Replace(op, [&] { return CheckAssertion(op), Tensors(); });
  if (name == "stablehlo.real_dynamic_slice") return replace([&] { return SliceBy(op); });
  if (name == "stablehlo.dynamic_reshape" || name == "stablehlo.reshape")
    return replace([&] { return Reshape(graph_, operand(), ShapeOfResult(op)); });
  if (name.ends_with("broadcast_in_dim")) {
    return replace([&] {
      return Broadcast(graph_, operand(), ListOf(op, "broadcast_dimensions"), ShapeOfResult(op));
    });
  }
  if (name == "stablehlo.dynamic_iota") {
    return replace([&] {
      return Iota(graph_, ElementOf(op->getResult(0)), NumberOf(op, "iota_dimension"),
                  ShapeOfResult(op));
    });
  }
  if (name != "stablehlo.get_dimension_size") return std::nullopt;
  return replace([&]() -> Padded {
    const Size size = operand().layout[NumberOf(op, "dimension")].size();
    const Value value = values_.Create({size}, TypeOf(op->getResult(0)));
    if (!value) graph_.Refuse("a size overflows i32 at the bound");
    return {value ? value : graph_.Scalar(0), {}};
  });
}

GivenSizes Padder::FreezeSizes(Operation* op) {
  graph_.MoveTo(op);
  GivenSizes given;
  for (mlir::OpOperand& use : op->getOpOperands().take_back(CountSizeOperands(op))) {
    Sizes fixed = given.emplace_back(SizesIn(use.get()));
    for (Size& size : fixed) size = size.constant().value_or(1);
    if (const Value constant = values_.Create(fixed, TypeOf(use.get()))) use.set(constant);
  }
  return given;
}

// Operands of a lower rank than the result, such as a select's one predicate, stay as they are.
Tensors Padder::Elementwise(Operation* op) {
  Tensors operands = graph_.Of(op->getOperands());
  const auto rank = static_cast<size_t>(RankOf(op->getResult(0)));
  Layout layout;
  for (size_t d = 0; d < rank; ++d) {
    llvm::SmallVector<PaddedGraph::Dimension> all;
    for (Padded& operand : operands) {
      if (operand.layout.size() == rank) all.emplace_back(&operand, d);
    }
    layout.push_back(graph_.Unify(all));
  }
  return graph_.Keep(op, operands, layout);
}

Tensors Padder::Broadcasting(Operation* op) {
  Formulas& formulas = graph_.formulas();
  const int64_t rank = RankOf(op->getResult(0));
  const auto dimensions_of = [&](Value operand) {
    const llvm::ArrayRef<int64_t> listed = ListOf(op, "broadcast_dimensions");
    return RankOf(operand) < rank && std::ssize(listed) == RankOf(operand)
               ? Shape(listed)
               : llvm::to_vector(llvm::seq(rank - RankOf(operand), rank));
  };
  Sizes sizes(rank, 1);
  for (Value operand : op->getOperands()) {
    for (auto [to, extent] : llvm::zip(dimensions_of(operand), graph_.Of(operand).layout)) {
      if (extent.size() == 1) continue;
      sizes[to] = formulas.Select(formulas.Equal(sizes[to], 1), extent.size(), sizes[to]);
    }
  }
  for (mlir::OpOperand& use : op->getOpOperands())
    use.set(
        graph_.Define(Broadcast(graph_, graph_.Of(use.get()), dimensions_of(use.get()), sizes)));
  return Elementwise(op);
}

// Each result has the first operand's dimensions, as far as it goes, and then fixed ones.
Tensors Padder::KeepLeading(Operation* op, Tensors operands) {
  const Layout leading = NotUniform(operands[0].layout);
  std::vector<Layout> layouts;
  for (Value result : op->getResults()) {
    Layout& layout = layouts.emplace_back();
    for (auto [d, size] : llvm::enumerate(ShapeOf(result)))
      layout.push_back(d < leading.size() ? leading[d] : Extent::Fixed(size));
  }
  return graph_.Keep(op, operands, layouts);
}

// Only the batch may vary. A padded matrix is 0, which no method takes long over.
Tensors Padder::Matrices(Operation* op, Tensors operands) {
  const auto leading = static_cast<int64_t>(operands[0].layout.size()) -
                       (SpellingOf(op).ends_with("permutation") ? 1 : 2);
  for (const Padded& operand : operands) {
    if (leading < 0 || operand.layout.size() != operands[0].layout.size() ||
        llvm::any_of(llvm::drop_begin(operand.layout, leading), std::mem_fn(&Extent::varies))) {
      graph_.Refuse("the matrices of a factorisation or a solve vary in size");
      return {};
    }
  }
  Layout batch;
  for (int64_t d = 0; d < leading; ++d) {
    batch.push_back(graph_.Unify(llvm::map_to_vector(
        operands, [&](Padded& operand) { return PaddedGraph::Dimension(&operand, d); })));
    graph_.Mask(operands[0], d, 0.0);
  }
  std::vector<Layout> layouts;
  for (Value result : op->getResults()) {
    Layout layout = batch;
    for (int64_t d = leading; d < RankOf(result); ++d) {
      const int64_t declared = ShapeOf(result)[d];
      const Layout& given = operands.back().layout;
      layout.push_back(mlir::ShapedType::isDynamic(declared) && d < std::ssize(given)
                           ? given[d]
                           : Extent::Fixed(declared));
    }
    layouts.push_back(NotUniform(std::move(layout)));
  }
  return graph_.Keep(op, operands, layouts);
}

// The ops that import respells.
Tensors Padder::Spelling(Operation* op) {
  const StringRef name = SpellingOf(op);
  Tensors operands = graph_.Of(op->getOperands());
  Padded& x = operands[0];
  if (name == "stablehlo.dot") return Dot(graph_, op);
  if (name.starts_with("chlo.broadcast_")) return Broadcasting(op);
  if (name == "stablehlo.optimization_barrier") return operands;
  if (name == "stablehlo.broadcast") {
    Layout layout = llvm::map_to_vector<4>(ListOf(op, "broadcast_sizes"), Extent::Fixed);
    layout.append(x.layout);
    return graph_.Keep(op, operands, layout);
  }
  if (const mlir::IntegerAttr k = SettingOf(op, "k"); k && name == "mhlo.topk")
    return TopK(graph_, x.value, k.getInt());
  if (name == "chlo.ragged_dot") {
    if (x.layout.back().varies() || graph_.Varies(operands[1].value))
      graph_.Refuse("the matrices of a ragged_dot vary in size");
    graph_.Compact(x, 0);
    return graph_.Keep(op, operands,
                       NotUniform({x.layout[0], Extent::Fixed(ShapeOf(op->getResult(0)).back())}));
  }
  if (IsMatrixCall(name) || name == "stablehlo.cholesky" || name == "stablehlo.triangular_solve")
    return Matrices(op, operands);
  if (name == "stablehlo.batch_norm_inference" && !x.layout[NumberOf(op, "feature_index")].varies())
    return KeepLeading(op, operands);
  if (op->getNumResults() == 1 && !name.starts_with("stablehlo.batch_norm")) return Elementwise(op);
  graph_.Refuse("'" + name + "' has an operand whose size varies");
  return {};
}

Tensors Padder::Apply(Operation* op, const GivenSizes& given) {
  const auto operand = [&] { return graph_.Of(op->getOperand(0)); };
  if (!op->isRegistered()) return Spelling(op);
  if (ElementwiseKind(op)) {
    const bool keeps_rank = RankOf(op->getResult(0)) == RankOf(op->getOperand(0));
    if (keeps_rank || ElementwiseKind(op) != gemmsmith::Elementwise::kBitcastConvert)
      return Elementwise(op);
    return KeepLeading(op, {operand()});
  }
  return llvm::TypeSwitch<Operation*, Tensors>(op)
      .Case([&](hlo::TransposeOp x) {
        return graph_.Keep(x, {operand()}, Permute(operand().layout, x.getPermutation()));
      })
      .Case([&](hlo::SliceOp x) {
        return Tensors{Slice(graph_, operand(), ToSizes(x.getStartIndices()),
                             ToSizes(x.getLimitIndices()), ToSizes(x.getStrides()))};
      })
      .Case([&](hlo::ConcatenateOp x) {
        return Tensors{Concatenate(graph_, graph_.Of(x.getInputs()), x.getDimension())};
      })
      .Case(
          [&](hlo::ReverseOp x) { return Tensors{Reverse(graph_, operand(), x.getDimensions())}; })
      .Case([&](hlo::PadOp x) {
        const GivenSizes lists = !given.empty() ? given
                                                : GivenSizes{ToSizes(x.getEdgePaddingLow()),
                                                             ToSizes(x.getEdgePaddingHigh()),
                                                             ToSizes(x.getInteriorPadding())};
        llvm::SmallVector<Margins> margins;
        for (auto [low, high, interior] : llvm::zip(lists[0], lists[1], lists[2]))
          margins.push_back({low, high, interior});
        return Tensors{padding::Pad(graph_, operand(), x.getPaddingValue(), margins)};
      })
      .Case([&](hlo::ReduceOp x) { return Reduce(graph_, x); })
      .Case([&](hlo::DotGeneralOp x) { return Dot(graph_, x); })
      .Case([&](hlo::ReduceWindowOp x) { return ReduceWindow(graph_, x, given); })
      .Case([&](hlo::ConvolutionOp x) { return Convolution(graph_, x, given); })
      .Case([&](hlo::SortOp x) { return Sort(graph_, x); })
      .Case([&](hlo::TopKOp x) {
        return TopK(graph_, x.getOperand(), given.empty() ? Size(x.getK()) : given[0][0]);
      })
      .Case([&](hlo::DynamicSliceOp x) {
        return Tensors{
            DynamicSlice(graph_, operand(), x.getStartIndices(), ToSizes(x.getSliceSizes()))};
      })
      .Case([&](hlo::DynamicUpdateSliceOp x) { return DynamicUpdateSlice(graph_, x); })
      .Case([&](hlo::GatherOp x) { return Gather(graph_, x, given); })
      .Case([&](hlo::ScatterOp x) { return Scatter(graph_, x); })
      .Case<hlo::WhileOp, hlo::CaseOp>([&](Operation* x) {
        Operation* source = mlir::isa<hlo::CaseOp>(x) ? &x->getRegion(0).front().back() : x;
        std::vector<Layout> layouts;
        for (Value value : source->getOperands())
          layouts.push_back(NotUniform(graph_.Of(value).layout));
        return graph_.Keep(x, graph_.Of(x->getOperands()), layouts);
      })
      .Default([&](Operation* x) {
        graph_.Refuse("'" + x->getName().getStringRef() + "' has an operand whose size varies");
        return Tensors();
      });
}

Padder::Values Padder::Pad(Operation* op, const GivenSizes& given) {
  return Replace(op, [&] { return Apply(op, given); });
}

void Padder::Match(Values& values, mlir::ValueRange models, mlir::Block& block,
                   mlir::Location location) {
  graph_.MoveTo(block, location);
  for (auto [value, model] : llvm::zip(values, models)) {
    if (!graph_.Varies(value) && !graph_.Varies(model)) continue;
    Padded tensor = graph_.Of(value);
    for (auto [d, extent] : llvm::enumerate(graph_.Of(model).layout))
      graph_.Relayout(tensor, static_cast<int64_t>(d), extent);
    value = graph_.Define(tensor);
  }
}

void Padder::Conform(Values& values, mlir::TypeRange declared, mlir::Block& block,
                     mlir::Location location) {
  graph_.MoveTo(block, location);
  for (auto [value, type] : llvm::zip(values, declared)) {
    if (!graph_.Varies(value)) continue;
    Padded tensor = graph_.Of(value);
    bool changed = false;
    for (auto [d, size] : llvm::enumerate(mlir::cast<mlir::RankedTensorType>(type).getShape())) {
      if (mlir::ShapedType::isDynamic(size) || !tensor.layout[d].varies()) continue;
      graph_.Relayout(tensor, static_cast<int64_t>(d), Extent::Fixed(size));
      changed = true;
    }
    if (changed) value = graph_.Define(tensor);
  }
}

}  // namespace gemmsmith::padding
