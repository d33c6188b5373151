#include "passes/fusion/grouping.h"

#include <deque>
#include <utility>

#include "ir/ops.h"
#include "ir/stablehlo/elementwise.h"
#include "ir/stablehlo/ops.h"
#include "ir/stages.h"
#include "ir/types.h"
#include "ir/views.h"
#include "llvm/ADT/Hashing.h"

namespace gemmsmith {
namespace {

// These bound a kernel's code, and with it the time that LLVM takes.
constexpr size_t kMaxOps = 256;
constexpr size_t kMaxAccesses = 4;
constexpr int kMaxReductions = 8;

// How a fusion reads a value.
struct Access {
  static Access Aligned(mlir::Value value) { return {0, static_cast<double>(CountOf(value))}; }

  // Whether the value is read in row-major order, in step with the fusion's own loops.
  bool aligned() const { return path == 0; }

  size_t path;   // Equal for reads at equal indices.
  double reads;  // The number of elements that are computed for it.
};

struct Group : FusionGroup {
  int64_t position = 0;  // Of its last op in the block.
  Stage stage = proto::CALL_STAGE;
  int64_t points = 0;  // The size of its largest aligned value.
  int64_t rows = 0;    // The size of its reductions' results, once it has any.
  int reductions = 0;
  int branches = 0;
};

struct Use {
  mlir::Value value;
  int64_t position;
  Group* group = nullptr;  // Null if the value is needed in memory.
  Access access = {};
};

// These get loops of their own, which store straight to their results.
bool HasOwnLoops(mlir::Operation* op) {
  return mlir::isa<stablehlo::DynamicUpdateSliceOp, stablehlo::ScatterOp, stablehlo::SortOp,
                   stablehlo::TopKOp, ScanOp>(op);
}

// The parts that the op adds to a kernel. A pad has borders on two sides of several dimensions.
int BranchesOf(mlir::Operation* op) {
  if (mlir::isa<stablehlo::PadOp>(op)) return 16;
  return mlir::isa<stablehlo::ConcatenateOp>(op) ? static_cast<int>(op->getNumOperands()) : 0;
}

bool Branches(mlir::Operation* op) { return BranchesOf(op) > 0; }

bool IsFusable(mlir::Operation* op) {
  return ElementwiseKind(op) || HasOwnLoops(op) || Branches(op) ||
         mlir::isa<ContiguousOp, stablehlo::DynamicSliceOp, stablehlo::GatherOp, stablehlo::IotaOp,
                   stablehlo::ReduceOp, stablehlo::ReverseOp>(op);
}

// Whether the listed dimensions come after all the others, ignoring those of size 1.
bool AreTrailing(llvm::ArrayRef<int64_t> dimensions, llvm::ArrayRef<int64_t> shape) {
  bool begun = false;
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    if (shape[d] == 1) continue;
    if (begun && !llvm::is_contained(dimensions, d)) return false;
    begun = llvm::is_contained(dimensions, d);
  }
  return true;
}

// Whether reading the op's result in row-major order reads this operand in that order too.
bool KeepsOrder(mlir::OpOperand& operand) {
  mlir::Operation* op = operand.getOwner();
  if (auto reduce = mlir::dyn_cast<stablehlo::ReduceOp>(op)) {
    return AreTrailing(reduce.getDimensions(), ShapeOf(reduce.getInputs()[0]));
  }
  if (auto gather = mlir::dyn_cast<stablehlo::GatherOp>(op)) {
    const auto numbers = gather.getDimensionNumbers();
    return operand.getOperandNumber() == 1 && numbers.getStartIndexMap().size() == 1 &&
           AreTrailing(numbers.getOffsetDims(), ShapeOf(gather));
  }
  if (HasOwnLoops(op))
    return mlir::isa<stablehlo::DynamicUpdateSliceOp, stablehlo::TopKOp, ScanOp>(op);
  return mlir::isa<ContiguousOp>(op) ||
         (ElementwiseKind(op) && CountOf(operand.get()) == CountOf(op->getResult(0)));
}

// How an operand is read, given how its op's result is.
Access AccessOfOperand(mlir::OpOperand& operand, const Access& result) {
  mlir::Operation* op = operand.getOwner();
  const bool keeps_order = KeepsOrder(operand);
  if (keeps_order && result.aligned()) return Access::Aligned(operand.get());
  const auto count = static_cast<double>(CountOf(operand.get()));
  const auto result_count = static_cast<double>(CountOf(op->getResult(0)));
  double reads = result.reads;
  if (auto scatter = mlir::dyn_cast<stablehlo::ScatterOp>(op)) {
    reads = static_cast<double>(CountOf(scatter.getUpdates()[0]));
  } else if (mlir::isa<stablehlo::SortOp>(op)) {
    reads = count * count;
  } else if (Branches(op) || mlir::isa<stablehlo::ReduceOp>(op)) {
    reads = result.reads * count / result_count;
  }
  if (keeps_order && count == result_count) return result;
  return {llvm::hash_combine(result.path, &operand) | 1, reads};
}

// How the base of `value` is read, given how `value` is.
Access AccessOfBase(mlir::Value value, const Access& access) {
  const mlir::Value base = ViewBase(value);
  if (CountOf(base) == 1) return Access::Aligned(base);
  std::optional<View> view = ResolveView(value);
  if (!view) return {llvm::hash_combine(access.path, value.getImpl()) | 1, access.reads};
  if (view->IsWholeBase()) return access;
  const size_t path = llvm::hash_combine(access.path, view->offset, llvm::ArrayRef(view->shape),
                                         llvm::ArrayRef(view->strides));
  while (!view->strides.empty() && view->strides.back() == 0) {
    view->strides.pop_back();
    view->shape.pop_back();
  }
  return access.aligned() && view->IsWholeBase() ? Access::Aligned(base)
                                                 : Access{path | 1, access.reads};
}

class Grouper {
 public:
  Grouper(mlir::Block& block, const PassEnvironment& environment)
      : block_(block), environment_(environment) {}

  std::vector<FusionGroup> Run() {
    int64_t position = 0;
    for (mlir::Operation& op : llvm::reverse(block_)) {
      --position;
      if (IsFusable(&op)) {
        Place(&op, position);
      } else if (!IsClonedIntoFusions(&op)) {
        for (mlir::Value input : InputsOf(&op)) AddUse({input, position});
      }
    }
    return {std::make_move_iterator(groups_.begin()), std::make_move_iterator(groups_.end())};
  }

 private:
  void AddUse(Use use) {
    use.value = ViewBase(use.value);
    mlir::Operation* op = use.value.getDefiningOp();
    if (op == nullptr || op->getBlock() != &block_) return;
    if (use.group == nullptr || !IsClonedIntoFusions(op)) uses_[op].push_back(use);
  }

  void Place(mlir::Operation* op, int64_t position) {
    const std::vector<Use> uses = std::move(uses_[op]);
    if (uses.empty()) return;
    Group* group = llvm::min_element(uses, [](const Use& a, const Use& b) {
                     return std::pair(a.position, a.group != nullptr) <
                            std::pair(b.position, b.group != nullptr);
                   })->group;
    llvm::SmallVector<Access> accesses;
    bool escapes = false;
    for (const Use& use : uses) {
      const auto same = [&](const Access& access) { return access.path == use.access.path; };
      escapes |= use.group != group;
      if (use.group == group && accesses.size() <= kMaxAccesses && llvm::none_of(accesses, same)) {
        accesses.push_back(use.access);
      }
    }
    if (group == nullptr || !MayJoin(op, *group, accesses, escapes)) {
      group = &groups_.emplace_back();
      group->position = position;
      group->stage = stages_.Of(op);
      group->points = CountOf(op->getResult(0));
      accesses = {Access::Aligned(op->getResult(0))};
    }
    for (mlir::Value result : op->getResults()) {
      const auto is_outside = [&](const Use& use) {
        return use.value == result && use.group != group;
      };
      if (!UpdatedOperands(op).empty() || llvm::any_of(uses, is_outside))
        group->results.push_back(result);
    }
    Join(op, *group, accesses);
  }

  void Join(mlir::Operation* op, Group& group, llvm::ArrayRef<Access> accesses) {
    group.ops.push_back(op);
    group.branches += BranchesOf(op);
    if (mlir::isa<stablehlo::ReduceOp>(op)) {
      ++group.reductions;
      group.rows = CountOf(op->getResult(0));
      if (accesses[0].aligned() && KeepsOrder(op->getOpOperand(0))) {
        group.points = CountOf(op->getOperand(0));
      }
    }
    for (mlir::OpOperand& operand : op->getOpOperands()) {
      if (operand.getOperandNumber() < UpdatedOperands(op).size()) {
        AddUse({operand.get(), group.position});
        next_update_[ViewBase(operand.get())] = group.position;
        continue;
      }
      for (const Access& access : accesses) {
        AddUse({operand.get(), group.position, &group,
                AccessOfBase(operand.get(), AccessOfOperand(operand, access))});
      }
    }
  }

  bool MayJoin(mlir::Operation* op, const Group& group, llvm::ArrayRef<Access> accesses,
               bool escapes) {
    if (HasOwnLoops(op) || mlir::isa<ContiguousOp>(op) || stages_.Of(op) != group.stage)
      return false;
    const char* obstacle = Obstacle(op, group, accesses, escapes);
    if (obstacle != nullptr) {
      environment_.Explain(
          kFuseLoops, op->getLoc(),
          op->getName().stripDialect() + " is not fused into its first user, since " + obstacle);
    }
    return obstacle == nullptr;
  }

  const char* Obstacle(mlir::Operation* op, const Group& group, llvm::ArrayRef<Access> accesses,
                       bool escapes) const {
    mlir::Operation* last = group.ops.front();
    const int64_t count = CountOf(op->getResult(0));
    const bool aligned = accesses.size() == 1 && accesses[0].aligned();
    double reads = 0;
    for (const Access& access : accesses) reads += access.reads;
    if (group.ops.size() == kMaxOps || group.branches + BranchesOf(op) > kMaxBranches) {
      return "that kernel is large enough";
    }
    // A dynamic slice only moves an index, so repeating it costs nothing.
    if (accesses.size() > kMaxAccesses ||
        (reads > static_cast<double>(count) && !mlir::isa<stablehlo::DynamicSliceOp>(op))) {
      return "its elements would be computed several times";
    }
    for (mlir::Value operand : op->getOperands()) {
      const auto update = next_update_.find(ViewBase(operand));
      if (update != next_update_.end() && update->second <= group.position)
        return "it reads what is updated in place by then";
    }
    if (Branches(op) && (group.reductions > 0 ||
                         mlir::isa<stablehlo::TopKOp, stablehlo::ScatterOp, ScanOp>(last))) {
      return "its branches would keep that kernel from using vectors";
    }
    const bool reduces = mlir::isa<stablehlo::ReduceOp>(op);
    if (reduces && !SharesRows(op, group, aligned, reads)) return "it reduces other rows";
    if (escapes && (!aligned || HasOwnLoops(last) ||
                    (!reduces && count != group.points && count != group.rows))) {
      return "later ops need it, and that kernel does not visit its elements in order";
    }
    return nullptr;
  }

  static bool SharesRows(mlir::Operation* reduce, const Group& group, bool aligned, double reads) {
    if (HasOwnLoops(group.ops.front()) || group.branches > 0 ||
        group.reductions == kMaxReductions) {
      return false;
    }
    const int64_t rows = CountOf(reduce->getResult(0));
    if (group.reductions == 0 && rows == group.points) return reads == static_cast<double>(rows);
    return aligned && KeepsOrder(reduce->getOpOperand(0)) &&
           CountOf(reduce->getOperand(0)) == group.points &&
           (group.reductions == 0 || rows == group.rows);
  }

  mlir::Block& block_;
  const PassEnvironment& environment_;
  StageAnalysis stages_;
  std::deque<Group> groups_;
  llvm::DenseMap<mlir::Operation*, std::vector<Use>> uses_;
  llvm::DenseMap<mlir::Value, int64_t> next_update_;  // The position of each value's.
};

}  // namespace

bool IsClonedIntoFusions(mlir::Operation* op) {
  if (auto constant = mlir::dyn_cast_or_null<stablehlo::ConstantOp>(op))
    return constant.getValue().isSplat();
  return IsViewOp(op) || mlir::isa_and_nonnull<stablehlo::IotaOp>(op);
}

mlir::OperandRange UpdatedOperands(mlir::Operation* op) {
  const bool updates = mlir::isa<stablehlo::DynamicUpdateSliceOp, stablehlo::ScatterOp>(op);
  return op->getOperands().take_front(updates ? op->getNumResults() : 0);
}

std::vector<FusionGroup> GroupForFusion(mlir::Block& block, const PassEnvironment& environment) {
  return Grouper(block, environment).Run();
}

}  // namespace gemmsmith
