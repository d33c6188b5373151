#include "compiler/sized_module.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "compiler/compile.h"
#include "compiler/import/import.h"
#include "compiler/lowering/describe.h"
#include "ir/padding.h"
#include "ir/stages.h"
#include "runtime/size_rules.h"

namespace gemmsmith {
namespace {

// Sizes beyond this many move with an earlier one, so that a bad model fails within seconds.
constexpr size_t kSizesInCorners = 4;

size_t RankOfSpec(const TensorSpec& spec) { return spec.shape.size(); }

std::vector<std::vector<int64_t>> ShapesOf(const Signature& signature) {
  std::vector<std::vector<int64_t>> shapes;
  for (const Signature::Argument& argument : signature.arguments)
    shapes.push_back(argument.spec.shape);
  return shapes;
}

}  // namespace

absl::StatusOr<SizedModule> SizedModule::Create(mlir::OwningOpRef<mlir::ModuleOp> module) {
  SizedModule sized;
  if (!IsSymbolic(*module)) sized.refined_ = absl::OkStatus();
  sized.module_ = std::move(module);
  GS_RETURN_IF_ERROR(sized.ReadSignature());
  return sized;
}

std::vector<mlir::func::FuncOp> SizedModule::Functions() const {
  std::vector<mlir::func::FuncOp> functions;
  for (mlir::func::FuncOp function : module().getOps<mlir::func::FuncOp>()) {
    if (function.isPublic()) functions.push_back(function);
  }
  return functions;
}

absl::Status SizedModule::Declare(const CompileOptions& options, const Capabilities& capabilities) {
  for (const std::string& shape : options.shapes)
    GS_RETURN_IF_ERROR(sizes_.Declare(shape, signature_));
  for (const std::string& range : options.ranges)
    GS_RETURN_IF_ERROR(sizes_.DeclareRange(range, signature_));
  bounds_ = Bounds(capabilities);
  for (const std::string& list : options.bounds) {
    GS_ASSIGN_OR_RETURN(const std::string name, bounds_.Declare(list));
    if (sizes_.HasName(name)) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "the bounds '%s' name no size; name it in a shape, as in --shape=arg0=%s,48", list, name));
  }
  GS_ASSIGN_OR_RETURN(examples_, sizes_.DeclareNear(options.near_shapes, bounds_, signature_));
  return RefineIfSized();
}

absl::Status SizedModule::SetShapes(const std::map<int, std::vector<int64_t>>& shapes) {
  for (const auto& [argument, shape] : shapes)
    GS_RETURN_IF_ERROR(sizes_.Set(argument, shape, signature_));
  return RefineIfSized();
}

void SizedModule::SetRole(int argument, Stage role) {
  signature_.arguments[argument].role = role;
  SetArgumentStage(entry(), argument, role);
}

absl::Status SizedModule::PadToRanges(const std::function<void(const std::string&)>& warn) {
  if (refined_) return *refined_;
  const std::vector<Signature::Size> asked = signature_.sizes;
  refined_ = Pad();
  GS_RETURN_IF_ERROR(*refined_);
  for (auto [wanted, served, example] : llvm::zip(asked, signature_.sizes, examples_)) {
    if (served.most == wanted.most || example != kUnknownSize || !warn) continue;
    warn(absl::StrFormat("the model takes the size %s only up to %d", served.name, served.most));
  }
  return absl::OkStatus();
}

absl::Status SizedModule::ReadSignature() {
  signature_ = SignatureOf(entry());
  for (mlir::func::FuncOp function : Functions()) {
    if (!IsPadded(function)) continue;
    GS_ASSIGN_OR_RETURN(const proto::SizeRules rules, SizeRulesOf(function));
    const Signature own = SignatureOf(function);
    if (!std::ranges::equal(own.results, signature_.results, {}, RankOfSpec, RankOfSpec) ||
        !std::ranges::equal(own.arguments, signature_.arguments, [](const auto& a, const auto& b) {
          return RankOfSpec(a.spec) == RankOfSpec(b.spec);
        })) {
      return absl::InvalidArgumentError(
          "the functions of a range differ in their signatures; compile the original model again");
    }
    AddToSignature(rules, own, signature_);
  }
  return absl::OkStatus();
}

absl::Status SizedModule::RefineIfSized() {
  if (refined_ || !signature_.sizes.empty() || !CheckSizesKnown(signature_).ok())
    return refined_.value_or(absl::OkStatus());
  refined_ = RefineModule(module(), ShapesOf(signature_));
  if (refined_->ok()) signature_ = SignatureOf(entry());
  return *refined_;
}

// Padding needs well-formed ops, which refining at any one corner of the ranges shows.
absl::Status SizedModule::TryCorners() const {
  absl::Status first;
  for (size_t corner = 0; corner < size_t{1} << std::min(examples_.size(), kSizesInCorners);
       ++corner) {
    std::vector<int64_t> values = examples_;
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] == kUnknownSize && (corner >> i % kSizesInCorners) % 2 == 1)
        values[i] = signature_.sizes[i].least;
    }
    if (corner > 0 && values == examples_) continue;
    Signature fixed = signature_;
    fixed.FixSizes(values);
    const mlir::OwningOpRef<mlir::ModuleOp> copy = module().clone();
    const absl::Status status = RefineModule(*copy, ShapesOf(fixed));
    if (status.ok()) return status;
    first.Update(status);
  }
  std::vector<std::string> ranges;
  for (auto [size, example] : llvm::zip(signature_.sizes, examples_)) {
    if (example == kUnknownSize)
      ranges.push_back(absl::StrCat(size.name, "=", size.least, ":", size.most));
  }
  if (ranges.empty()) return first;
  return {first.code(),
          absl::StrCat(first.message(), " (at the greatest sizes). The model takes neither end of ",
                       absl::StrJoin(ranges, " and "),
                       "; give a range that starts or ends at a size that it takes")};
}

absl::Status SizedModule::Pad() {
  GS_ASSIGN_OR_RETURN(std::vector<proto::SizeRules> entries, bounds_.Entries(signature_));
  GS_RETURN_IF_ERROR(TryCorners());
  GS_RETURN_IF_ERROR(PadModule(module(), ShapesOf(signature_), std::move(entries)));
  return ReadSignature();
}

}  // namespace gemmsmith
