#include "passes/autotune/gemm_algorithm_picker.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "ir/equation.h"
#include "ir/ops.h"
#include "ir/printing.h"
#include "ir/problem_info.h"
#include "ir/problems.h"
#include "passes/autotune/autotuner.h"
#include "passes/autotune/backend_config.h"
#include "passes/autotune/scalar_intervals.h"

namespace gemmsmith {
namespace {

using Config = proto::GemmBackendConfig;

// Guesses 16 trips for a loop, 16 calls for a request, and a thousand for a set of weights.
double RunsPerCall(mlir::Operation* op, StageAnalysis& stages) {
  const Stage stage = stages.Enclosing(op);
  double runs = stage == proto::CALL_STAGE ? 1 : stage == proto::CONTEXT_STAGE ? 1.0 / 16 : 1e-3;
  for (mlir::Operation* outer = op->getParentOp(); outer; outer = outer->getParentOp()) {
    if (outer->getName().getStringRef() == "stablehlo.while") runs *= 16;
  }
  return runs;
}

absl::StatusOr<TuningSite> DescribeSite(mlir::Operation* op, const Target& target,
                                        StageAnalysis& stages) {
  GS_ASSIGN_OR_RETURN(DescribedProblem described, DescribeProblem(op, stages));
  GS_RETURN_IF_ERROR(ValidateProblem(described.problem));
  GS_RETURN_IF_ERROR(target.Accepts(described.problem));
  return TuningSite{std::move(described.problem), PlaceOf(op->getLoc()), RunsPerCall(op, stages),
                    ReadBackendConfig(op)};
}

Config::Epilogue EpilogueOf(const proto::GemmProblem& problem) {
  const bool bias = problem.has_bias();
  switch (problem.activation()) {
    case proto::GemmProblem::RELU:
      return bias ? Config::BIAS_RELU : Config::RELU;
    case proto::GemmProblem::GELU_TANH:
      return bias ? Config::BIAS_GELU : Config::GELU;
    default:
      return bias ? Config::BIAS : Config::DEFAULT;
  }
}

void DescribeGemm(GemmOp op, const proto::GemmProblem& problem, Config& config) {
  config.set_alpha_real(problem.alpha());
  config.set_beta(problem.beta());
  config.set_epilogue(EpilogueOf(problem));
  const Equation equation = Equation::Parse(op.getEquation());
  const Labels& lhs = equation.operands[0];
  const Labels& rhs = equation.operands[1];
  proto::DotDimensionNumbers& numbers = *config.mutable_dot_dimension_numbers();
  for (const char label : Intersect(lhs, rhs)) {
    const auto left = static_cast<int64_t>(lhs.find(label));
    const auto right = static_cast<int64_t>(rhs.find(label));
    if (Has(equation.result, label)) {
      numbers.add_lhs_batch_dimensions(left);
      numbers.add_rhs_batch_dimensions(right);
    } else {
      numbers.add_lhs_contracting_dimensions(left);
      numbers.add_rhs_contracting_dimensions(right);
    }
  }
}

absl::Status CheckRecordedTarget(mlir::ModuleOp module, const Target& target) {
  if (!IsAnnotated(module)) return absl::OkStatus();
  GS_ASSIGN_OR_RETURN(const proto::TargetDescription recorded, ReadModuleTarget(module));
  if (recorded.kind() == target.description().kind()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "the module was compiled for ", recorded.kind(), ", and the device is ",
      target.description().kind(), "; pass --device=", recorded.kind(),
      recorded.architecture().starts_with("sm_") ? " or --target=" + recorded.architecture() : "",
      ", or compile the original model again"));
}

class GemmAlgorithmPicker
    : public mlir::PassWrapper<GemmAlgorithmPicker, mlir::OperationPass<mlir::ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(GemmAlgorithmPicker)

  GemmAlgorithmPicker(const Backend& backend, AutotuneOptions options, AutotuneOutcome& outcome)
      : backend_(backend), options_(std::move(options)), outcome_(outcome) {}

  llvm::StringRef getArgument() const override { return kPickerName; }
  llvm::StringRef getName() const override { return getArgument(); }

  void runOnOperation() override {
    mlir::ModuleOp module = getOperation();
    if (const absl::Status status = CheckRecordedTarget(module, backend_); !status.ok()) {
      return Fail(module.getLoc(), status.message());
    }

    std::vector<mlir::Operation*> ops;
    module.walk([&](mlir::Operation* op) {
      if (IsTunable(op)) ops.push_back(op);
    });
    StageAnalysis stages;
    std::vector<TuningSite> sites;
    for (mlir::Operation* op : ops) {
      absl::StatusOr<TuningSite> site = DescribeSite(op, backend_, stages);
      if (!site.ok()) {
        return Fail(op->getLoc(), absl::StrCat("the device cannot run this op as it stands: ",
                                               site.status().message()));
      }
      sites.push_back(*std::move(site));
    }

    absl::StatusOr<std::vector<Config>> configs =
        Autotune(sites, backend_, options_, CreateScalarReference(getContext()), outcome_);
    if (!configs.ok())
      return Fail(mlir::UnknownLoc::get(&getContext()), configs.status().message());

    for (auto [op, site, config] : llvm::zip(ops, sites, *configs)) {
      if (auto gemm = mlir::dyn_cast<GemmOp>(op)) DescribeGemm(gemm, site.problem.gemm(), config);
      WriteBackendConfig(op, std::move(config));
    }
    WriteModuleTarget(module, backend_.description());
  }

 private:
  void Fail(mlir::Location location, absl::string_view message) {
    mlir::emitError(location) << std::string(message);
    signalPassFailure();
  }

  const Backend& backend_;
  AutotuneOptions options_;
  AutotuneOutcome& outcome_;
};

}  // namespace

std::unique_ptr<mlir::Pass> CreateGemmAlgorithmPickerPass(const Backend& backend,
                                                          AutotuneOptions options,
                                                          AutotuneOutcome& outcome) {
  return std::make_unique<GemmAlgorithmPicker>(backend, std::move(options), outcome);
}

}  // namespace gemmsmith
