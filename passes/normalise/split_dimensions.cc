// Divides dimensions as the reshapes around them do, so that those reshapes cancel.
//
// Dimensions that an op ties together form one axis. A reshape proposes cuts: places where an axis
// would have to be divided for both of its sides to have one shape. Then each op that can take any
// shape gets the divided one, between reshapes from and to the old. That is right whichever cuts
// were made, so a cut that does not fit with the others is just left out.

#include <set>
#include <vector>

#include "llvm/ADT/IntEqClasses.h"
#include "llvm/ADT/SetVector.h"
#include "passes/normalise/simplify.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;

// Each cut is the size of what lies inside it, and divides the next. 1 and the size are implied.
using SplitPoints = std::set<int64_t>;

bool FitsWith(const SplitPoints& cuts, int64_t cut) {
  return llvm::all_of(cuts, [&](int64_t other) { return cut % other == 0 || other % cut == 0; });
}

bool TakesAnyShape(Operation* op) {
  return mlir::isa<stablehlo::TransposeOp, stablehlo::BroadcastInDimOp, stablehlo::ReduceOp,
                   GemmOp>(op) ||
         IsElementwise(op);
}

// A letter for each dimension of each operand and result. Equal letters are one axis.
std::vector<Labeled> TensorsOf(Operation* op) {
  const Labeled result{op->getResult(0), LabelsOf(op->getResult(0))};
  std::vector<Labeled> tensors;
  const auto add = [&](mlir::ValueRange values, const Labels& labels) {
    for (Value value : values) tensors.push_back({value, labels});
  };
  if (auto gemm = mlir::dyn_cast<GemmOp>(op)) {
    const GemmTensors named(gemm);
    tensors = {named.lhs, named.rhs};
    add(op->getOperands().drop_front(2), named.result.labels);
    tensors.push_back(named.result);
  } else if (auto reduce = mlir::dyn_cast<stablehlo::ReduceOp>(op)) {
    const Labels all = LabelsOf(op->getOperand(0));
    Labels reduced;
    for (const int64_t dimension : reduce.getDimensions()) reduced += all[dimension];
    add(reduce.getInputs(), all);
    add(reduce.getInitValues(), "");
    add(reduce.getResults(), Without(all, reduced));
  } else if (IsElementwise(op)) {
    add(op->getOperands(), result.labels);
    tensors.push_back(result);
  } else if (std::optional<Labeled> source = PeelOnce(result)) {
    tensors = {*source, result};
  }
  return tensors;
}

class Axes {
 public:
  void Tie(llvm::ArrayRef<Labeled> tensors) {
    llvm::SmallDenseMap<char, int> by_letter;
    for (const Labeled& tensor : tensors) {
      for (auto [dimension, label] : llvm::enumerate(tensor.labels)) {
        const int axis = Of(tensor.value, dimension);
        axes_.join(axis, by_letter.try_emplace(label, axis).first->second);
      }
    }
  }

  // To be called once every tie is made.
  void Propagate(llvm::ArrayRef<Operation*> reshapes) {
    llvm::DenseMap<int, llvm::SmallVector<Operation*>> touching;
    for (Operation* reshape : reshapes) {
      for (Value side : {reshape->getOperand(0), Value(reshape->getResult(0))}) {
        for (int64_t d = 0; d < RankOf(side); ++d) touching[Of(side, d)].push_back(reshape);
      }
    }
    llvm::SetVector<Operation*> pending(reshapes.rbegin(), reshapes.rend());
    while (!pending.empty()) {
      Operation* reshape = pending.pop_back_val();
      const Value from = reshape->getOperand(0);
      const Value to = reshape->getResult(0);
      for (const int axis : CutLike(to, from)) pending.insert_range(touching[axis]);
      for (const int axis : CutLike(from, to)) pending.insert_range(touching[axis]);
    }
  }

  void LimitRank(Value value) {
    if (std::ssize(SplitShape(value)) <= kMaxAnnotatedRank) return;
    for (int64_t d = 0; d < RankOf(value); ++d) cuts_.erase(Of(value, d));
  }

  // The sizes that one dimension becomes, outermost first.
  llvm::SmallVector<int64_t> Parts(Value value, int64_t dimension) {
    llvm::SmallVector<int64_t> parts;
    int64_t outer = ShapeOf(value)[dimension];
    for (const int64_t cut : llvm::reverse(cuts_[Of(value, dimension)])) {
      parts.push_back(outer / cut);
      outer = cut;
    }
    if (outer != 1) parts.push_back(outer);
    return parts;
  }

  llvm::SmallVector<int64_t> SplitShape(Value value) {
    llvm::SmallVector<int64_t> shape;
    for (int64_t d = 0; d < RankOf(value); ++d) shape.append(Parts(value, d));
    return shape;
  }

 private:
  int Of(Value value, size_t dimension) {
    const auto [entry, added] = first_.try_emplace(value, dimensions_);
    if (added) axes_.grow(dimensions_ += RankOf(value));
    return static_cast<int>(axes_.findLeader(entry->second + dimension));
  }

  // Cuts `value` wherever `model`, which has as many elements, is divided. Returns the axes cut.
  llvm::SmallVector<int> CutLike(Value value, Value model) {
    llvm::SmallVector<int64_t> boundaries = {1};
    const llvm::SmallVector<int64_t> parts = SplitShape(model);
    for (const int64_t part : llvm::reverse(parts)) {
      boundaries.push_back(boundaries.back() * part);
    }
    llvm::SmallVector<int> changed;
    int64_t inner = 1;
    for (int64_t d = RankOf(value) - 1; d >= 0; --d) {
      const int64_t size = ShapeOf(value)[d];
      for (const int64_t boundary : boundaries) {
        const int64_t cut = boundary / inner;
        if (boundary % inner != 0 || cut <= 1 || cut >= size || size % cut != 0) continue;
        SplitPoints& cuts = cuts_[Of(value, d)];
        if (FitsWith(cuts, cut) && cuts.insert(cut).second) changed.push_back(Of(value, d));
      }
      inner *= size;
    }
    return changed;
  }

  unsigned dimensions_ = 0;
  llvm::DenseMap<Value, unsigned> first_;  // The number of each value's first dimension.
  llvm::IntEqClasses axes_;
  llvm::DenseMap<int, SplitPoints> cuts_;
};

// An op's operands and results, with their letters and shapes after the split.
struct Plan {
  Operation* op = nullptr;
  std::vector<Labels> labels;
  LabelSizes sizes;
};

std::optional<Plan> PlanSplit(Operation* op, Axes& axes) {
  Plan plan{.op = op};
  llvm::SmallDenseMap<char, Labels> parts;
  size_t letters = 0;
  bool changes = false;
  for (const Labeled& tensor : TensorsOf(op)) {
    Labels& labels = plan.labels.emplace_back();
    for (auto [dimension, label] : llvm::enumerate(tensor.labels)) {
      if (!parts.contains(label)) {
        const llvm::SmallVector<int64_t> sizes =
            axes.Parts(tensor.value, static_cast<int64_t>(dimension));
        parts[label] = kLetters.substr(letters, sizes.size()).str();
        plan.sizes.Add(parts[label], sizes);
        letters += sizes.size();
        changes |= sizes.size() != 1;
      }
      labels += parts[label];
    }
  }
  if (!changes) return std::nullopt;
  return plan;
}

void Apply(const Plan& plan) {
  Operation* op = plan.op;
  GraphBuilder builder(op);
  for (auto [operand, labels] : llvm::zip(op->getOpOperands(), plan.labels)) {
    operand.set(builder.Reshape(operand.get(), plan.sizes.Shape(labels)));
  }
  const Labels& from = plan.labels.front();
  const Labels& to = plan.labels.back();
  if (auto gemm = mlir::dyn_cast<GemmOp>(op)) {
    gemm.setEquation(
        Equation{.operands = {from, plan.labels[1]}, .result = to}.Canonical().ToString());
  } else if (auto reduce = mlir::dyn_cast<stablehlo::ReduceOp>(op)) {
    reduce.setDimensions(Positions(Without(from, to), from));
  } else if (auto transpose = mlir::dyn_cast<stablehlo::TransposeOp>(op)) {
    transpose.setPermutation(Positions(to, from));
  } else if (auto broadcast = mlir::dyn_cast<stablehlo::BroadcastInDimOp>(op)) {
    broadcast.setBroadcastDimensions(Positions(from, to));
  }
  builder.setInsertionPointAfter(op);
  for (Value result : op->getResults()) {
    auto back = builder.Create<stablehlo::ReshapeOp>(result.getType(), result);
    result.replaceAllUsesExcept(back, back);
    result.setType(TypeOf(result).clone(plan.sizes.Shape(to)));
  }
}

}  // namespace

bool SplitDimensions(mlir::func::FuncOp function) {
  std::vector<Operation*> ops;
  std::vector<Operation*> reshapes;
  Axes axes;
  for (Operation* op : GraphOps(function)) {
    if (mlir::isa<stablehlo::ReshapeOp>(op)) reshapes.push_back(op);
    if (!TakesAnyShape(op)) continue;
    ops.push_back(op);
    axes.Tie(TensorsOf(op));
  }
  axes.Propagate(reshapes);
  for (Operation* op : ops) {
    for (const Labeled& tensor : TensorsOf(op)) axes.LimitRank(tensor.value);
  }
  std::vector<Plan> plans;
  for (Operation* op : ops) {
    if (std::optional<Plan> plan = PlanSplit(op, axes)) plans.push_back(*std::move(plan));
  }
  llvm::for_each(plans, Apply);
  return !plans.empty();
}

}  // namespace gemmsmith
