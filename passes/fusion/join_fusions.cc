#include "passes/fusion/join_fusions.h"

#include <memory>
#include <utility>

#include "ir/ops.h"
#include "ir/stablehlo/ops.h"
#include "ir/stages.h"
#include "ir/types.h"
#include "ir/views.h"
#include "mlir/IR/IRMapping.h"
#include "passes/target.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using mlir::Value;

// A GPU writes about this many elements in the time of one launch.
constexpr int64_t kMostElements = 1 << 19;

// Half of what the smallest OpenCL device passes to a kernel.
constexpr size_t kMostBuffers = 32;

int64_t UpdatedOperand(FusionOp fusion, size_t result) {
  return fusion.getInPlace() ? (*fusion.getInPlace())[result] : -1;
}

bool IsSmall(FusionOp fusion) {
  mlir::Block& body = fusion.getBody().front();
  const auto is_cheap = [](Value result) {
    auto update = result.getDefiningOp<hlo::DynamicUpdateSliceOp>();
    return CountOf(update ? update->getOperand(1) : result) <= kMostElements;
  };
  return llvm::all_of(body.back().getOperands(), is_cheap) &&
         llvm::none_of(body, [](mlir::Operation& op) {
           return op.getNumRegions() > 0 || mlir::isa<hlo::TopKOp>(op);
         });
}

// Whether `reader` reads what `writer` makes or changes.
bool Reads(FusionOp reader, FusionOp writer) {
  const auto bases = llvm::map_to_vector(reader.getOperands(), ViewBase);
  return llvm::any_of(writer->getOpResults(), [&](mlir::OpResult result) {
    const int64_t updated = UpdatedOperand(writer, result.getResultNumber());
    return llvm::is_contained(bases, result) ||
           (updated >= 0 && llvm::is_contained(bases, ViewBase(writer.getOperand(updated))));
  });
}

bool CanJoin(FusionOp first, FusionOp second) {
  return !Reads(second, first) && !Reads(first, second) &&
         first.getNumOperands() + first.getNumResults() + second.getNumOperands() +
                 second.getNumResults() <=
             kMostBuffers;
}

// Only views and constants lie between the two. Those of the first's results move behind.
FusionOp Join(FusionOp first, FusionOp second) {
  auto body = std::make_unique<mlir::Block>();
  mlir::OpBuilder builder(first.getContext());
  builder.setInsertionPointToEnd(body.get());
  llvm::SmallVector<Value> operands;
  llvm::SmallVector<Value> yielded;
  llvm::SmallVector<int64_t> in_place;
  for (FusionOp part : {first, second}) {
    mlir::Block& source = part.getBody().front();
    mlir::IRMapping mapping;
    for (const Value argument : source.getArguments())
      mapping.map(argument, body->addArgument(argument.getType(), argument.getLoc()));
    for (mlir::Operation& op : source.without_terminator()) builder.clone(op, mapping);
    for (const auto [i, result] : llvm::enumerate(source.back().getOperands())) {
      yielded.push_back(mapping.lookup(result));
      in_place.push_back(
          UpdatedOperand(part, i) < 0 ? -1 : UpdatedOperand(part, i) + std::ssize(operands));
    }
    llvm::append_range(operands, part.getOperands());
  }
  YieldOp::create(builder, second.getLoc(), yielded);

  builder.setInsertionPointAfter(second);
  auto joined = FusionOp::create(
      builder, second.getLoc(), mlir::ValueRange(yielded).getTypes(), operands,
      first.getInPlace() || second.getInPlace() ? builder.getDenseI64ArrayAttr(in_place) : nullptr);
  joined.getBody().push_back(body.release());
  DelayToStage(joined, proto::CALL_STAGE);
  for (mlir::Operation* op = second->getPrevNode(); op != first;) {
    mlir::Operation* view = std::exchange(op, op->getPrevNode());
    if (IsViewOp(view) && ViewBase(view->getResult(0)).getDefiningOp() == first)
      view->moveAfter(joined);
  }
  first->replaceAllUsesWith(joined.getResults().take_front(first.getNumResults()));
  second->replaceAllUsesWith(joined.getResults().take_back(second.getNumResults()));
  first.erase();
  second.erase();
  return joined;
}

void JoinIn(mlir::Block& block) {
  StageAnalysis stages;
  llvm::SmallVector<llvm::SmallVector<FusionOp>> runs(1);
  for (mlir::Operation& op : block) {
    if (IsViewOp(&op) || mlir::isa<hlo::ConstantOp>(op)) continue;
    if (auto fusion = mlir::dyn_cast<FusionOp>(op);
        fusion && IsSmall(fusion) && stages.Enclosing(&op) == proto::CALL_STAGE) {
      runs.back().push_back(fusion);
    } else {
      runs.emplace_back();
    }
  }
  for (const auto& run : runs) {
    FusionOp open;
    for (const FusionOp next : run) open = open && CanJoin(open, next) ? Join(open, next) : next;
  }
}

}  // namespace

void JoinFusions(mlir::func::FuncOp function, const PassEnvironment& environment) {
  if (!environment.target->capabilities().launches_are_costly) return;
  llvm::SmallVector<mlir::Block*> blocks;
  function.walk([&](mlir::Block* block) {
    if (mlir::isa<mlir::func::FuncOp, hlo::WhileOp, hlo::CaseOp>(block->getParentOp()))
      blocks.push_back(block);
  });
  for (mlir::Block* block : blocks) JoinIn(*block);
}

}  // namespace gemmsmith
