#include "compiler/lowering/describe.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "ir/padding.h"
#include "ir/printing.h"
#include "ir/problem_info.h"
#include "ir/stablehlo/ops.h"
#include "ir/stages.h"
#include "ir/types.h"
#include "ir/views.h"
#include "llvm/ADT/SetVector.h"
#include "runtime/size_rules.h"

namespace gemmsmith {
namespace {

constexpr size_t kMostOpsNamed = 5;

proto::OpInfo Describe(mlir::Operation* op, std::string name, int64_t flops, int64_t bytes) {
  proto::OpInfo info;
  info.set_name(std::move(name));
  info.set_source(LineOf(op->getLoc()));
  info.set_flops(flops);
  info.set_bytes(bytes);
  return info;
}

// Each `?` becomes -1.
TensorSpec SpecOf(mlir::Type type) {
  TensorSpec spec = ToTensorSpec(mlir::cast<mlir::RankedTensorType>(type));
  std::ranges::replace(spec.shape, mlir::ShapedType::kDynamic, -1);
  return spec;
}

// The bytes of `value` that its users in a fusion read.
int64_t BytesRead(mlir::Value value) {
  int64_t bytes = 0;
  for (mlir::OpOperand& use : value.getUses()) {
    mlir::Operation* user = use.getOwner();
    const bool selects =
        IsViewOp(user) || mlir::isa<stablehlo::GatherOp, stablehlo::DynamicSliceOp>(user);
    bytes += selects && use.getOperandNumber() == 0 ? BytesOf(user->getResult(0)) : BytesOf(value);
    if (bytes >= BytesOf(value)) return BytesOf(value);
  }
  return bytes;
}

// An in-place result is neither read nor written where it does not change.
int64_t FusionTraffic(FusionOp fusion) {
  const llvm::ArrayRef<int64_t> in_place = fusion.getInPlace().value_or(llvm::ArrayRef<int64_t>());
  int64_t bytes = 0;
  for (mlir::BlockArgument argument : fusion.getBody().getArguments()) {
    if (!llvm::is_contained(in_place, argument.getArgNumber())) bytes += BytesRead(argument);
  }
  for (auto [i, result] : llvm::enumerate(fusion.getBody().front().back().getOperands())) {
    mlir::Value written = result;
    if (!in_place.empty() && in_place[i] >= 0) {
      if (auto update = result.getDefiningOp<stablehlo::DynamicUpdateSliceOp>()) {
        written = update.getUpdate();
      } else if (auto scatter = result.getDefiningOp<stablehlo::ScatterOp>()) {
        written = scatter.getUpdates().front();
      }
    }
    bytes += BytesOf(written);
  }
  return bytes;
}

}  // namespace

Signature SignatureOf(mlir::func::FuncOp function) {
  Signature signature;
  for (unsigned i = 0; i < function.getNumArguments() && !AsSizeArgument(function.getArgument(i));
       ++i) {
    auto name = function.getArgAttrOfType<mlir::StringAttr>(i, "gemmsmith.name");
    auto donor = function.getArgAttrOfType<mlir::BoolAttr>(i, "jax.buffer_donor");
    signature.arguments.push_back(
        {.spec = SpecOf(function.getArgument(i).getType()),
         .name = name ? name.str() : "",
         .role = ArgumentStage(function, i),
         .donor = function.getArgAttr(i, "tf.aliasing_output") || (donor && donor.getValue())});
  }
  for (mlir::Type type : function.getResultTypes()) {
    signature.results.push_back(SpecOf(type));
  }
  return signature;
}

absl::StatusOr<proto::SizeRules> SizeRulesOf(mlir::func::FuncOp function) {
  absl::StatusOr<proto::SizeRules> rules = ReadSizeRules(function);
  if (!rules.ok()) return ErrorAt(function, rules.status());
  if (AreValid(*rules, SignatureOf(function))) return rules;
  return ErrorAt(
      function, absl::InvalidArgumentError("the function's sizes do not fit its signature; compile "
                                           "the original model again"));
}

proto::OpInfo DescribeFusion(FusionOp fusion) {
  llvm::SmallSetVector<llvm::StringRef, 8> kinds;
  int64_t flops = 0;
  for (mlir::Operation& op : fusion.getBody().front().without_terminator()) {
    if (IsViewOp(&op) || mlir::isa<stablehlo::ConstantOp>(op)) continue;
    kinds.insert(op.getName().stripDialect());
    const bool moves =
        mlir::isa<ContiguousOp, stablehlo::ConcatenateOp, stablehlo::DynamicSliceOp,
                  stablehlo::DynamicUpdateSliceOp, stablehlo::GatherOp, stablehlo::IotaOp,
                  stablehlo::PadOp, stablehlo::ReverseOp, stablehlo::ScatterOp>(op);
    if (moves) continue;
    flops += CountOf(mlir::isa<stablehlo::ReduceOp>(op) ? op.getOperand(0) : op.getResult(0));
  }
  std::vector<std::string> words = {"fusion"};
  if (fusion.getNumResults() > 0 && RankOf(fusion.getResult(0)) > 0) {
    words.push_back(absl::StrJoin(ShapeOf(fusion.getResults().front()), "x"));
  }
  for (llvm::StringRef kind : kinds.getArrayRef().take_front(kMostOpsNamed)) {
    words.push_back(kind.str());
  }
  if (kinds.size() > kMostOpsNamed) words.emplace_back("...");
  return Describe(fusion, absl::StrJoin(words, " "), flops, FusionTraffic(fusion));
}

proto::OpInfo DescribeRoutine(mlir::Operation* op, const proto::Problem& problem) {
  const auto flops = static_cast<int64_t>(std::min(FlopsOf(problem), 0x1p62));
  proto::OpInfo info = Describe(op, NameOf(problem), flops, TrafficOf(problem));
  info.set_weight_bytes(ConstantBytesOf(problem));
  return info;
}

proto::OpInfo DescribeMove(mlir::Operation* op, llvm::StringRef name, int64_t bytes) {
  return Describe(op, name.str(), /*flops=*/0, 2 * bytes);
}

absl::Status ErrorAt(mlir::Operation* op, const absl::Status& status) {
  if (status.ok() || absl::IsCancelled(status)) return status;
  return {status.code(), MessageAt(op->getLoc(), "error", std::string(status.message()))};
}

}  // namespace gemmsmith
