#include "passes/loops/fuse_small_loops.h"

#include "ir/small_loops.h"
#include "mlir/IR/IRMapping.h"
#include "passes/rewriting/match.h"
#include "passes/rewriting/rewriter.h"
#include "passes/rewriting/scalar_function.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using mlir::Operation;
using mlir::Value;

// A run can be interrupted after this much work, which takes some milliseconds.
constexpr int64_t kWorkOfLaunch = 1 << 22;

Value Expand(GemmOp gemm, GraphBuilder& builder) {
  const GemmTensors tensors(gemm);
  const Labels all = tensors.result.labels + tensors.summed();
  const auto spread = [&](const Labeled& factor) {
    return builder.Arrange({builder.Convert(factor.value, AccumulatorType(gemm)), factor.labels},
                           all, tensors.sizes());
  };
  const Value products =
      builder.Apply(Elementwise::kMultiply, {spread(tensors.lhs), spread(tensors.rhs)});
  const Value sums = builder.Reduce({products, all}, tensors.summed(), Elementwise::kAdd).value;
  return FinishGemm(builder, gemm, builder.Scale(sums, gemm.getAlpha().convertToDouble()));
}

void Wrap(hlo::WhileOp loop, int64_t most_trips) {
  mlir::Block& body = loop.getBody().front();
  llvm::SmallVector<Value> operands(body.getArguments());
  const size_t carried = operands.size();
  llvm::append_range(operands, llvm::drop_begin(InputsOf(loop), carried));

  auto kernel = std::make_unique<mlir::Block>();
  mlir::IRMapping mapping;
  for (Value operand : operands) kernel->addArgument(operand.getType(), operand.getLoc());
  mapping.map(llvm::drop_begin(operands, carried), kernel->getArguments().drop_front(carried));
  mlir::OpBuilder builder(loop.getContext());
  builder.setInsertionPointToEnd(kernel.get());
  Operation* inner = builder.clone(*loop, mapping);
  inner->setOperands(kernel->getArguments().take_front(carried));
  inner->setAttr(kMostTripsAttribute, builder.getI64IntegerAttr(most_trips));
  YieldOp::create(builder, loop.getLoc(), inner->getResults());

  body.clear();
  builder.setInsertionPointToEnd(&body);
  auto fusion = FusionOp::create(
      builder, loop.getLoc(), loop->getResultTypes(), operands,
      builder.getDenseI64ArrayAttr(llvm::to_vector(llvm::seq(static_cast<int64_t>(carried)))));
  fusion.getBody().push_back(kernel.release());
  hlo::ReturnOp::create(builder, loop.getLoc(), fusion.getResults());
}

}  // namespace

void ExpandGemmsOfSmallLoops(mlir::func::FuncOp function, const PassEnvironment& environment) {
  if (!environment.target->capabilities().loops_in_kernels) return;
  llvm::DenseSet<Operation*> small;
  function.walk([&](hlo::WhileOp loop) {
    if (WorkOfTrip(loop)) small.insert(loop);
  });
  if (small.empty()) return;
  Rewriter rewriter(function);
  rewriter.Sweep([&](Operation* op) {
    auto gemm = mlir::dyn_cast<GemmOp>(op);
    if (!gemm || !small.contains(op->getParentOfType<hlo::WhileOp>())) return false;
    GraphBuilder builder = rewriter.Before(op);
    return rewriter.Replace(op, Expand(gemm, builder));
  });
}

void FuseSmallLoops(mlir::func::FuncOp function, const PassEnvironment& environment) {
  if (!environment.target->capabilities().loops_in_kernels) return;
  llvm::SmallVector<hlo::WhileOp> loops;
  function.walk([&](hlo::WhileOp loop) {
    if (loop->getNumResults() > 0 && !loop->getParentOfType<FusionOp>() && FitsOneKernel(loop))
      loops.push_back(loop);
  });
  for (hlo::WhileOp loop : loops) {
    environment.Explain(kFuseSmallLoops, loop.getLoc(), "the loop runs inside one kernel");
    Wrap(loop, kWorkOfLaunch / WorkOfTrip(loop).value_or(1));
  }
}

}  // namespace gemmsmith
