#include <map>
#include <string>
#include <utility>
#include <vector>

#include "passes/normalise/simplify.h"
#include "passes/projections/fold_kv_projections.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;

// A gemm as `input . weights + bias`. Its input's dimensions have the first letters, in order.
struct Projection {
  GemmOp gemm;
  Labeled input;
  Labeled weights;
  Labeled bias;
  Labels result;

  Labels rows() const { return Intersect(input.labels, result); }
  Labels summed() const { return Without(input.labels, result); }
  Labels columns() const { return Without(weights.labels, input.labels); }
};

std::optional<Projection> AsProjection(GemmOp gemm, int input_side) {
  const GemmTensors tensors(gemm);
  if (gemm.getC() || !gemm.getEpilogue().empty() || !tensors.batch().empty()) return std::nullopt;
  const Equation equation = Equation{.operands = {tensors.operand(input_side).labels,
                                                  tensors.operand(1 - input_side).labels},
                                     .result = tensors.result.labels}
                                .Canonical();
  Projection projection{.gemm = gemm,
                        .input = {gemm->getOperand(input_side), equation.operands[0]},
                        .weights = {gemm->getOperand(1 - input_side), equation.operands[1]},
                        .result = equation.result};
  if (gemm.getBias()) {
    projection.bias = Peel({gemm.getBias(), equation.result});
    if (!Intersect(projection.bias.labels, projection.rows()).empty() ||
        ElementOf(projection.bias.value) != ElementOf(gemm)) {
      return std::nullopt;
    }
  }
  return projection;
}

// Equal for projections of one input that one gemm can compute.
std::string KindOf(Projection& projection) {
  std::string kind = projection.summed();
  llvm::raw_string_ostream(kind) << ' ' << ElementOf(projection.weights.value) << ' '
                                 << ElementOf(projection.gemm) << ' '
                                 << projection.gemm.getAlphaAttr() << ' '
                                 << projection.gemm.getFastMath() << projection.gemm.getExact()
                                 << ' ' << projection.gemm->getBlock();
  return kind;
}

void Merge(llvm::MutableArrayRef<Projection> group) {
  Projection& first = group.front();
  const Labels summed = first.summed();
  const Labels rows = first.rows();
  const Labels joined = "Z";
  // The weights keep the orientation that they are stored in, so joining them is a plain copy.
  const bool columns_first = !first.weights.labels.empty() && !Has(summed, first.weights.labels[0]);
  const bool has_bias = llvm::any_of(group, [](Projection& each) { return each.bias.value; });

  GraphBuilder ahead(Outermost(first.gemm));
  ahead.set_location(first.gemm.getLoc());
  llvm::SmallVector<Value> weights;
  llvm::SmallVector<Value> biases;
  for (Projection& each : group) {
    LabelSizes sizes = SizesOf(each.weights);
    const Labels columns = each.columns();
    sizes.Add(joined, sizes.Product(columns));
    weights.push_back(ahead.Reshape(
        ahead.Arrange(each.weights, columns_first ? columns + summed : summed + columns, sizes),
        sizes.Shape(columns_first ? joined + summed : summed + joined)));
    if (!has_bias) continue;
    const auto line = mlir::RankedTensorType::get(sizes.Shape(joined), ElementOf(each.gemm));
    biases.push_back(each.bias.value
                         ? ahead.Reshape(ahead.Arrange(each.bias, columns, sizes), line.getShape())
                         : ahead.Splat(line, 0.0));
  }
  const Labeled all_weights{ahead.Concatenate(weights, columns_first ? 0 : std::ssize(summed)),
                            columns_first ? joined + summed : summed + joined};
  const Value all_biases = has_bias ? ahead.Concatenate(biases, 0) : Value();

  GraphBuilder builder(first.gemm);
  const Value bias = has_bias ? builder.Arrange({all_biases, joined}, rows + joined,
                                                SizesOf({first.input, all_weights}))
                              : Value();
  GemmOp merged = builder.Gemm(first.input, all_weights, rows + joined, ElementOf(first.gemm),
                               first.gemm.getFastMath());
  merged.setAlpha(first.gemm.getAlpha());
  merged.setExact(first.gemm.getExact());
  if (has_bias) merged.getBiasMutable().assign(bias);
  int64_t start = 0;
  for (Projection& each : group) {
    const LabelSizes sizes = SizesOf({each.input, each.weights});
    const Labels order = rows + each.columns();
    const int64_t limit = start + sizes.Product(each.columns());
    GraphBuilder here(each.gemm);
    const Value part =
        here.Reshape(here.Slice(merged, std::ssize(rows), start, limit), sizes.Shape(order));
    each.gemm.replaceAllUsesWith(here.Arrange({part, order}, each.result, sizes));
    start = limit;
  }
}

// Puts every op of the weight stage before all others, so that joined weights can be made anywhere.
void MoveWeightsFirst(mlir::func::FuncOp function, StageAnalysis& stages) {
  Operation* first_other = nullptr;
  for (Operation& op : llvm::make_early_inc_range(function.getBody().front())) {
    if (stages.Of(&op) != proto::WEIGHT_STAGE) {
      if (first_other == nullptr) first_other = &op;
    } else if (first_other != nullptr) {
      op.moveBefore(first_other);
    }
  }
}

}  // namespace

void HoistProjections(mlir::func::FuncOp function, const PassEnvironment& environment) {
  const bool moved = HoistInvariants(function, [&](Operation* op) {
    if (mlir::isa<GemmOp>(op)) {
      environment.Explain(kFoldKvProjections, op->getLoc(), "the product left its loop");
    }
    return true;
  });
  if (moved) MergeEqualOps(function);
}

void MergeProjections(mlir::func::FuncOp function, const PassEnvironment& environment) {
  StageAnalysis stages;
  const auto is_weight = [&](Value value) {
    return !value || stages.Of(value) == proto::WEIGHT_STAGE;
  };
  // Groups hold gemms rather than projections: an earlier merge may replace their input.
  std::map<std::pair<void*, std::string>, size_t> positions;
  std::vector<std::vector<std::pair<GemmOp, int>>> groups;
  for (Operation* op : GraphOps(function)) {
    auto gemm = mlir::dyn_cast<GemmOp>(op);
    if (!gemm || stages.Enclosing(op) == proto::WEIGHT_STAGE) continue;
    const int side = is_weight(gemm.getLhs()) ? 1 : 0;
    std::optional<Projection> projection = AsProjection(gemm, side);
    if (!projection) continue;
    const bool constant = is_weight(projection->weights.value) && is_weight(projection->bias.value);
    const auto [entry, added] =
        positions.try_emplace({projection->input.value.getAsOpaquePointer(),
                               KindOf(*projection) + (constant ? "" : " *")},
                              groups.size());
    if (added) groups.emplace_back();
    if (constant) {
      groups[entry->second].emplace_back(gemm, side);
    } else if (!added) {
      environment.Explain(kFoldKvProjections, op->getLoc(),
                          "not merged with the other products of its input: its second operand "
                          "is not declared as a weight");
    }
  }
  std::erase_if(groups, [](const auto& group) { return group.size() < 2; });
  if (groups.empty()) return;

  MoveWeightsFirst(function, stages);
  for (const auto& group : groups) {
    auto projections = llvm::map_to_vector<4>(
        group, [](const auto& member) { return *AsProjection(member.first, member.second); });
    environment.Explain(kFoldKvProjections, group.front().first->getLoc(),
                        llvm::Twine(group.size()) + " products of one input became one gemm");
    Merge(projections);
  }
  EraseUnusedOps(function);
}

}  // namespace gemmsmith
