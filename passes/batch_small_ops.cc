#include "passes/batch_small_ops.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ir/problems.h"
#include "mlir/IR/OperationSupport.h"
#include "passes/attention/attention.h"
#include "passes/rewriting/match.h"
#include "passes/rewriting/stacking.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;
using Group = std::vector<Operation*>;

constexpr llvm::StringLiteral kName = "batch-small-ops";
// A larger op keeps every thread busy by itself.
constexpr double kMostFlops = 0x1p27;
// The kernel that concatenates a group's operands takes each as a buffer, and a GPU's kernel has
// room for only some hundreds.
constexpr size_t kLargestGroup = 256;
// Stacking adds a dimension, and the result must stay well within kMaxAnnotatedRank.
constexpr int64_t kLargestRank = 16;
// Concatenating is one more kernel for each operand, so it needs several calls to save. An operand
// has to be small, or be multiplied many times.
constexpr size_t kFewestToCopy = 4;
constexpr int64_t kBytesAlwaysCopied = int64_t{64} << 10;
constexpr double kLeastFlopsPerByteCopied = 32;

size_t FactorCount(Operation* op) {
  if (IsLinearAlgebra(op)) return 0;
  return mlir::isa<GemmOp>(op) ? 2 : 3;
}

// Equal for ops that differ at most in their operands and their regions.
std::string Signature(Operation* op) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  stream << op->getName() << op->getPropertiesAsAttribute() << op->hasAttr(kStoresScoresAttribute);
  for (mlir::Type type : op->getOperandTypes()) stream << type;
  stream << op->getResult(0).getType();
  return text;
}

bool HaveEqualRegions(Operation* a, Operation* b) {
  return a->getNumRegions() == 0 ||
         mlir::OperationEquivalence::isRegionEquivalentTo(
             &a->getRegion(0), &b->getRegion(0), mlir::OperationEquivalence::IgnoreLocations);
}

// An op's depth is the longest chain of library calls behind it, so ops of one depth are
// independent. The groups come shallowest first.
std::vector<Group> FindGroups(mlir::Block& block, StageAnalysis& stages) {
  llvm::DenseMap<Operation*, int64_t> depths;
  std::map<std::tuple<int64_t, Stage, std::string>, std::vector<Group>> alike;
  for (Operation& op : block) {
    int64_t depth = 0;
    for (Value input : InputsOf(&op)) depth = std::max(depth, depths.lookup(input.getDefiningOp()));
    depths[&op] = depth + (IsTunable(&op) ? 1 : 0);
    const auto is_low_rank = [](Value value) { return RankOf(value) <= kLargestRank; };
    if (!IsTunable(&op) || FlopsOf(&op) > kMostFlops ||
        !llvm::all_of(op.getOperands(), is_low_rank) || !is_low_rank(op.getResult(0))) {
      continue;
    }
    std::vector<Group>& groups = alike[{depth, stages.Of(&op), Signature(&op)}];
    if (groups.empty() || groups.back().size() == kLargestGroup ||
        !HaveEqualRegions(groups.back().front(), &op)) {
      groups.emplace_back();
    }
    groups.back().push_back(&op);
  }
  std::vector<Group> found;
  for (auto& [key, groups] : alike) {
    for (Group& group : groups) {
      if (group.size() > 1) found.push_back(std::move(group));
    }
  }
  return found;
}

llvm::SmallVector<Value> OperandsAt(const Group& group, unsigned index) {
  return llvm::map_to_vector(group, [&](Operation* op) { return op->getOperand(index); });
}

// Why the group is better left as it is, or null.
const char* Objection(const Group& group, StageAnalysis& stages) {
  Operation* first = group.front();
  if (IsLinearAlgebra(first)) return nullptr;
  if (auto attention = mlir::dyn_cast<AttentionOp>(first); attention && attention.getKeyMask()) {
    const auto masks = llvm::map_range(
        group, [](Operation* op) { return mlir::cast<AttentionOp>(op).getKeyMask(); });
    if (!llvm::all_equal(masks)) return "their keys vary apart";
  }
  size_t shared_factors = 0;
  bool joins_weights = false;
  for (unsigned i = 0; i < first->getNumOperands(); ++i) {
    const llvm::SmallVector<Value> operands = OperandsAt(group, i);
    if (llvm::all_equal(operands)) {
      shared_factors += i < FactorCount(first) ? 1 : 0;
      continue;
    }
    if (CanStackInPlace(operands)) continue;
    if (llvm::all_of(operands,
                     [&](Value value) { return stages.Of(value) < stages.Enclosing(first); })) {
      joins_weights = true;
      continue;
    }
    const int64_t bytes = BytesOf(Peel({operands[0], LabelsOf(operands[0])}).value);
    const bool cheap = bytes <= kBytesAlwaysCopied ||
                       FlopsOf(first) >= kLeastFlopsPerByteCopied * static_cast<double>(bytes);
    if (group.size() < kFewestToCopy || !cheap) return "copying their operands would cost more";
  }
  if (shared_factors >= 2 && llvm::all_equal(OperandsAt(group, 0)) &&
      llvm::all_equal(OperandsAt(group, 1))) {
    return "they have one product in common";
  }
  if (shared_factors != 0 && joins_weights) return "they are projections of one input";
  return nullptr;
}

void Batch(const Group& group) {
  Operation* first = group.front();
  GraphBuilder builder(group.back());
  builder.set_location(first->getLoc());
  Equation equation = IsLinearAlgebra(first) ? Equation() : EquationOf(first);
  const Labels letter = Without(kLetters, equation.ToString()).substr(0, 1);

  llvm::SmallVector<Value> operands;
  for (unsigned i = 0; i < first->getNumOperands(); ++i) {
    const llvm::SmallVector<Value> each = OperandsAt(group, i);
    const bool is_factor = i < FactorCount(first);
    if (is_factor && llvm::all_equal(each)) {
      operands.push_back(each.front());
      continue;
    }
    operands.push_back(Stack(builder, each));
    if (is_factor) equation.operands[i].insert(0, letter);
  }
  Operation* batched = builder.clone(*first);
  batched->setOperands(operands);
  for (Value result : batched->getResults()) {
    llvm::SmallVector<int64_t> shape = {std::ssize(group)};
    llvm::append_range(shape, ShapeOf(result));
    result.setType(TypeOf(result).clone(shape));
  }
  equation.result.insert(0, letter);
  if (auto gemm = mlir::dyn_cast<GemmOp>(batched))
    gemm.setEquation(equation.Canonical().ToString());
  if (auto attention = mlir::dyn_cast<AttentionOp>(batched)) {
    attention.setEquation(equation.ToString());
    attention.setScores(letter + attention.getScores().str());
  }
  int64_t sites = 0;
  for (auto [index, op] : llvm::enumerate(group)) {
    sites += SitesOf(op);
    const auto start = static_cast<int64_t>(index);
    for (auto [own, all] : llvm::zip(op->getResults(), batched->getResults())) {
      own.replaceAllUsesWith(
          builder.Reshape(builder.Slice(all, 0, start, start + 1), ShapeOf(own)));
    }
  }
  SetSites(batched, sites);
}

// Moves as few ops as it must for each to come after its inputs.
void RestoreOrder(mlir::Block& block) {
  const auto ops = llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));
  llvm::DenseSet<Operation*> placed;
  llvm::SmallVector<Operation*> pending(llvm::reverse(ops));
  while (!pending.empty()) {
    Operation* op = pending.back();
    const size_t depth = pending.size();
    if (!placed.contains(op)) {
      const llvm::SmallVector<Value> inputs = InputsOf(op);
      for (Value input : llvm::reverse(inputs)) {
        Operation* producer = input.getDefiningOp();
        if (producer != nullptr && producer->getBlock() == &block && !placed.contains(producer)) {
          pending.push_back(producer);
        }
      }
    }
    if (pending.size() != depth) continue;
    pending.pop_back();
    if (placed.insert(op).second) op->moveBefore(block.getTerminator());
  }
}

}  // namespace

void BatchSmallOps(mlir::func::FuncOp function, const PassEnvironment& environment) {
  StageAnalysis stages;
  bool changed = false;
  for (Operation* terminator : GraphOps(function)) {
    if (!terminator->hasTrait<mlir::OpTrait::IsTerminator>()) continue;
    mlir::Block& block = *terminator->getBlock();
    bool batched = false;
    for (const Group& group : FindGroups(block, stages)) {
      const mlir::Location location = group.front()->getLoc();
      const std::string count = std::to_string(group.size());
      if (const char* objection = Objection(group, stages)) {
        environment.Explain(kName, location, count + " small ops stay apart: " + objection);
        continue;
      }
      environment.Explain(kName, location, count + " small ops became one call");
      Batch(group);
      batched = true;
    }
    if (batched) RestoreOrder(block);
    changed |= batched;
  }
  if (changed) EraseUnusedOps(function);
}

}  // namespace gemmsmith
