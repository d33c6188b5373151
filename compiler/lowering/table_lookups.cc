#include "compiler/lowering/table_lookups.h"

#include "ir/stablehlo/ops.h"
#include "ir/types.h"

namespace gemmsmith {
namespace {

// Each element of a packed row lies in a cache line of its own. That is worth paying only to save
// this much memory, and only for a part of the table, beside a GEMM that reads all of it.
constexpr int64_t kLeastTableBytes = 1 << 20;
constexpr int64_t kTableOverLookups = 4;

}  // namespace

bool LooksUpRows(FusionOp fusion, unsigned operand, const proto::PackedTable& packed) {
  const mlir::Value table = fusion.getBody().getArgument(operand);
  if (!llvm::equal(ShapeOf(table), std::array{packed.rows(), packed.columns()})) return false;
  int64_t read = 0;
  for (mlir::Operation* user : table.getUsers()) {
    if (!mlir::isa<stablehlo::GatherOp, stablehlo::SliceOp, stablehlo::DynamicSliceOp>(user))
      return false;
    read += CountOf(user->getResult(0));
  }
  return BytesOf(table) >= kLeastTableBytes && read <= CountOf(table) / kTableOverLookups;
}

void ReadPackedTable(FusionOp fusion, unsigned operand, const proto::PackedTable& packed) {
  const int64_t panels = llvm::divideCeilSigned(packed.rows(), packed.panel_rows());
  mlir::BlockArgument argument = fusion.getBody().getArgument(operand);
  const mlir::Location place = fusion.getLoc();
  const mlir::RankedTensorType type = TypeOf(argument);
  argument.setType(type.clone({panels, packed.columns(), packed.panel_rows()}));
  fusion->setOperand(operand, fusion->getBlock()->addArgument(argument.getType(), place));

  auto builder = mlir::OpBuilder::atBlockBegin(argument.getOwner());
  auto by_rows = stablehlo::TransposeOp::create(builder, place, argument, {0, 2, 1});
  const mlir::Value padded = stablehlo::ReshapeOp::create(
      builder, place, type.clone({panels * packed.panel_rows(), packed.columns()}), by_rows);
  const mlir::Value table =
      stablehlo::SliceOp::create(builder, place, padded, {0, 0}, type.getShape(), {1, 1});
  argument.replaceAllUsesExcept(table, by_rows);
}

}  // namespace gemmsmith
