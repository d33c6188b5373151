#include "compiler/lowering/table_lookups.h"

#include "ir/stablehlo/ops.h"
#include "ir/types.h"
#include "passes/rewriting/builder.h"

namespace gemmsmith {
namespace {

// Each element of a packed row lies in a cache line of its own. That is worth paying only to save
// this much memory, and only for a part of the table, beside a GEMM that reads all of it.
constexpr int64_t kLeastTableBytes = 1 << 20;
constexpr int64_t kTableOverLookups = 4;

// From panels of words, as runtime/cpu/routines/codes.h describes them, to their rows of codes.
mlir::Value UnpackCodes(GraphBuilder& builder, mlir::Value bytes, int bits) {
  using enum Elementwise;
  const auto with = [&](Elementwise kind, mlir::Value x, int number) {
    return builder.Apply(kind, {x, builder.Splat(TypeOf(x), number)});
  };
  // Panel, word, row, nibble and byte.
  LabelSizes sizes = SizesOf({{bytes, "pwrb"}});
  sizes.Add("n", 8 / bits);
  mlir::Value codes = builder.Arrange({bytes, "pwrb"}, "prwnb", sizes);
  if (bits == 4) {
    const mlir::Value nibble = builder.Create<stablehlo::IotaOp>(TypeOf(codes), 3);
    codes = with(kAnd, builder.Apply(kShiftRightLogical, {codes, with(kMultiply, nibble, 4)}), 15);
  }
  return ElementOf(codes).isUnsignedInteger() ? codes : with(kAdd, codes, -(1 << (bits - 1)));
}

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
  const int bits = packed.code_bits();
  mlir::BlockArgument argument = fusion.getBody().getArgument(operand);
  const auto uses = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
  const mlir::RankedTensorType type = TypeOf(argument);
  argument.setType(bits == 0 ? type.clone({panels, packed.columns(), packed.panel_rows()})
                             : type.clone({panels, packed.padded_columns() * bits / 32,
                                           packed.panel_rows(), 4}));
  fusion->setOperand(operand, fusion->getBlock()->addArgument(argument.getType(), fusion.getLoc()));

  GraphBuilder builder(&argument.getOwner()->front());
  const mlir::Value by_rows =
      bits == 0 ? builder.Create<stablehlo::TransposeOp>(argument, llvm::ArrayRef<int64_t>{0, 2, 1})
                : UnpackCodes(builder, argument, bits);
  const mlir::Value padded = builder.Reshape(
      by_rows, {panels * packed.panel_rows(), std::max(packed.columns(), packed.padded_columns())});
  const mlir::Value table =
      builder.Slice(builder.Slice(padded, 0, 0, packed.rows()), 1, 0, packed.columns());
  for (mlir::OpOperand* use : uses) use->set(table);
}

}  // namespace gemmsmith
