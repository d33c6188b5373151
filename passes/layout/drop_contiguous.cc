#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "ir/problems.h"
#include "ir/views.h"
#include "passes/layout/contiguous.h"
#include "passes/layout/products.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

using mlir::Operation;

constexpr llvm::StringLiteral kName = "drop-contiguous";

// Real chains of views have under ten. The bound keeps the pass linear.
constexpr int kLongestChain = 64;

// A weight that is this many times smaller than the product is cheaper to pack on every run than
// the product is to copy.
constexpr int64_t kNegligibleWeight = 64;

// What must not get worse when a product reads or writes strides.
struct Extents {
  explicit Extents(const proto::Problem& problem) {
    if (problem.has_attention()) {
      smaller = problem.attention().queries();
      larger = problem.attention().value_size();
      strided_inputs = llvm::count_if(problem.attention().score().inputs(),
                                      [](const auto& input) { return input.column_stride() > 1; });
      return;
    }
    smaller = std::min(problem.gemm().m(), problem.gemm().n());
    larger = std::max(problem.gemm().m(), problem.gemm().n());
    packs_b = problem.gemm().b().constant();
    needs_packed_b = packs_b && problem.gemm().n() > 1 &&
                     problem.gemm().k() * kNegligibleWeight > problem.gemm().m();
  }

  bool Keeps(const Extents& before, int64_t enough) const {
    return smaller >= std::min(before.smaller, enough) &&
           larger >= std::min(before.larger, enough) && packs_b >= before.needs_packed_b &&
           strided_inputs <= before.strided_inputs;
  }

  int64_t smaller = 0;
  int64_t larger = 0;
  bool packs_b = false;
  bool needs_packed_b = false;
  int64_t strided_inputs = 0;
};

class Dropper {
 public:
  Dropper(mlir::func::FuncOp function, const PassEnvironment& environment)
      : function_(function), environment_(environment), rewriter_(function) {}

  void Run() {
    // A product that loses nothing by writing the wanted order serves every user at once.
    WriteStrides(std::numeric_limits<int64_t>::max());
    const std::vector<ContiguousOp> copies = Copies();
    for (ContiguousOp copy : llvm::reverse(copies)) ReadStrides(copy);
    WriteStrides(kEfficientExtent);
    for (ContiguousOp copy : Copies()) {
      environment_.Explain(
          kName, copy.getLoc(),
          "kept a copy of " + llvm::Twine(BytesOf(copy)) + " bytes: " + reasons_.lookup(copy));
    }
  }

 private:
  std::vector<ContiguousOp> Copies() {
    std::vector<ContiguousOp> copies;
    for (Operation* op : GraphOps(function_)) {
      if (auto copy = mlir::dyn_cast<ContiguousOp>(op)) copies.push_back(copy);
    }
    return copies;
  }

  absl::StatusOr<Extents> ExtentsOf(Operation* product) {
    const absl::StatusOr<proto::Problem> problem =
        AcceptedProblem(product, rewriter_.stages(), environment_);
    if (!problem.ok()) return problem.status();
    return Extents(*problem);
  }

  void WriteStrides(int64_t enough) {
    rewriter_.Sweep([&](Operation* op) {
      if (!mlir::isa<ContiguousOp>(op)) return false;
      const Labeled wanted{op->getOperand(0), LabelsOf(op->getOperand(0))};
      Labeled source = wanted;
      while (source.value.hasOneUse() && source.value.getDefiningOp<stablehlo::TransposeOp>()) {
        source = *PeelOnce(source);
      }
      Operation* product = source.value.getDefiningOp();
      if (!IsProduct(product) || !product->hasOneUse()) return false;

      const Equation equation = EquationOf(product);
      llvm::SmallVector<Labeled> factors;
      for (auto [value, labels] : llvm::zip(product->getOperands(), equation.operands)) {
        factors.push_back({value, labels});
      }
      Labels order;
      for (const int64_t position : Positions(wanted.labels, source.labels)) {
        order += equation.result[position];
      }
      GraphBuilder builder = rewriter_.Before(product);
      Operation* turned = Rearranged(builder, product, factors, order);
      const absl::StatusOr<Extents> before = ExtentsOf(product);
      const absl::StatusOr<Extents> after = ExtentsOf(turned);
      if (before.ok() && after.ok() && after->Keeps(*before, enough)) {
        environment_.Explain(kName, op->getLoc(), "the product writes this layout itself");
        return rewriter_.Replace(op, turned->getResults());
      }
      rewriter_.EraseIfUnused(turned);
      return false;
    });
  }

  // The uses that read through `use`, at the ends of the views that follow it. False if those are
  // more than `depth` deep.
  static bool CollectReaders(mlir::OpOperand& use, llvm::SmallVector<mlir::OpOperand*>& readers,
                             int depth) {
    if (!IsViewOp(use.getOwner())) {
      readers.push_back(&use);
      return true;
    }
    return depth > 0 && llvm::all_of(use.getOwner()->getUses(), [&](mlir::OpOperand& next) {
             return CollectReaders(next, readers, depth - 1);
           });
  }

  // Empty if the reader can take its operand as it now is.
  std::string Objection(mlir::OpOperand& reader, const absl::StatusOr<Extents>& before) {
    const std::optional<View> view = ResolveView(reader.get());
    if (!view) return "strides cannot express the reshape that follows";
    Operation* op = reader.getOwner();
    if (IsProduct(op)) {
      const absl::StatusOr<Extents> after = ExtentsOf(op);
      if (!after.ok()) return std::string(after.status().message());
      const bool efficient = before.ok() && after->Keeps(*before, kEfficientExtent);
      return efficient ? "" : "the product would be slow with those strides";
    }
    return NeedsDenseOperands(op) && !view->IsWholeBase() ? "its user needs dense memory" : "";
  }

  // Keys and values that are read on every step stream best when each head's lie together.
  bool IsPaidOnce(ContiguousOp copy, mlir::OpOperand& use) {
    Operation* reader = use.getOwner();
    const bool in_loop = reader->getBlock() != copy->getBlock() &&
                         mlir::isa<stablehlo::WhileOp>(reader->getParentOp());
    const std::optional<View> view = ResolveView(copy.getInput());
    return mlir::isa<AttentionOp>(reader) && use.getOperandNumber() != 0 && view &&
           !view->IsDense() && CountOf(copy) <= CountOf(view->base) &&
           (in_loop || rewriter_.stages().Of(copy.getResult()) < rewriter_.stages().Of(reader));
  }

  void ReadStrides(ContiguousOp copy) {
    for (mlir::OpOperand& use : llvm::make_early_inc_range(copy->getUses())) {
      if (IsPaidOnce(copy, use)) {
        reasons_[copy] = "it is made once, and read on every step";
        continue;
      }
      llvm::SmallVector<mlir::OpOperand*> readers;
      if (!CollectReaders(use, readers, kLongestChain)) {
        reasons_[copy] = "too many views follow it";
        continue;
      }
      const auto extents = llvm::map_to_vector(readers, [&](mlir::OpOperand* reader) {
        return IsProduct(reader->getOwner()) ? ExtentsOf(reader->getOwner())
                                             : absl::StatusOr<Extents>();
      });
      use.set(copy.getInput());
      for (auto [reader, before] : llvm::zip(readers, extents)) {
        std::string objection = Objection(*reader, before);
        if (objection.empty()) continue;
        reasons_[copy] = std::move(objection);
        use.set(copy);
        break;
      }
    }
    rewriter_.EraseIfUnused(copy);
  }

  mlir::func::FuncOp function_;
  const PassEnvironment& environment_;
  Rewriter rewriter_;
  llvm::DenseMap<Operation*, std::string> reasons_;
};

}  // namespace

void DropContiguous(mlir::func::FuncOp function, const PassEnvironment& environment) {
  Dropper(function, environment).Run();
  ShareCopies(function);
}

void StripContiguous(mlir::func::FuncOp function) {
  Rewriter rewriter(function);
  rewriter.Sweep([&](Operation* op) {
    return mlir::isa<ContiguousOp>(op) && rewriter.Replace(op, op->getOperand(0));
  });
}

}  // namespace gemmsmith
