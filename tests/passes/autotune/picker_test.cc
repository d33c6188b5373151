#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "compiler/import/errors.h"
#include "compiler/import/import.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "ir/ops.h"
#include "mlir/Pass/PassManager.h"
#include "passes/autotune/backend_config.h"
#include "passes/autotune/gemm_algorithm_picker.h"
#include "passes/autotune/scalar_intervals.h"
#include "tests/passes/autotune/fake_device.h"

namespace gemmsmith {
namespace {

using Result = proto::AutotuneResult;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr char kModel[] = R"(
func.func @main(%a: tensor<5x8xf32>, %b: tensor<7x8xf32>, %c: tensor<5x7xf32>) -> tensor<5x7xf32> {
  %d = gemmsmith.gemm "mk,nk->mn" %a, %b c(%c) {alpha = 0.5, beta = 1.0}
      : (tensor<5x8xf32>, tensor<7x8xf32>, tensor<5x7xf32>) -> tensor<5x7xf32> epilogue {
  ^bb0(%x: tensor<f32>):
    %y = stablehlo.tanh %x : tensor<f32>
    gemmsmith.yield %y : tensor<f32>
  }
  return %d : tensor<5x7xf32>
})";

class PickerTest : public testing::Test {
 protected:
  PickerTest() {
    device_.epilogue = [](double x) { return std::tanh(x); };
  }

  // Returns the annotated module's text.
  absl::StatusOr<std::string> Pick(std::string text) {
    GS_ASSIGN_OR_RETURN(const auto module, ImportText(*context_, std::move(text), "model.mlir"));
    const ErrorCollector errors(context_.get());
    outcome_ = {};
    mlir::PassManager manager(context_.get());
    manager.addPass(CreateGemmAlgorithmPickerPass(device_, options_, outcome_));
    if (mlir::failed(manager.run(module.get()))) return errors.ToStatus();
    module.get().walk([&](GemmOp op) { config_ = ReadBackendConfig(op).value(); });
    std::string annotated;
    llvm::raw_string_ostream(annotated) << module.get();
    return annotated;
  }

  // Applies ops that define %y from %x, both of `type`.
  Estimate Apply(absl::string_view type, absl::string_view ops, const Estimate& x) {
    proto::ScalarFunction function;
    function.set_mlir(absl::StrReplaceAll(
        absl::StrCat("func.func @main(%x: T) -> T {\n", ops, "\nreturn %y : T\n}"),
        {{" T", absl::StrCat(" tensor<", type, ">")}}));
    return CreateScalarReference(*context_)(function, {x}, {}).value().at(0);
  }

  std::unique_ptr<mlir::MLIRContext> context_ = CreateContext();
  FakeDevice device_{{{"default", {3e-3}}, {"fast", {1e-3}}}};
  AutotuneOptions options_;
  AutotuneOutcome outcome_;
  proto::GemmBackendConfig config_;
};

TEST_F(PickerTest, RecordsTheWinnerAndTakesItBackUntimed) {
  const std::string annotated = Pick(kModel).value();
  EXPECT_EQ(device_.Summarize(config_.algorithm()), "fast");
  EXPECT_EQ(config_.alpha_real(), 0.5);
  EXPECT_EQ(config_.autotune_level(), 4);
  EXPECT_THAT(config_.dot_dimension_numbers().rhs_contracting_dimensions(), ElementsAre(1));
  EXPECT_THAT(outcome_.logs.logs(0).locations(), ElementsAre("model.mlir:3:8"));

  device_.runs = 0;
  EXPECT_EQ(Pick(annotated).value(), annotated);
  EXPECT_EQ(device_.runs, 0);
}

TEST_F(PickerTest, FaultyCandidatesLoseWithTheirKindInTheLog) {
  const std::vector<std::pair<Fault, Result::FailureKind>> faults = {
      {Fault::kWritesNothing, Result::WRONG_RESULT},
      {Fault::kSkipsLastRow, Result::WRONG_RESULT},
      {Fault::kIgnoresEpilogue, Result::WRONG_RESULT},
      {Fault::kDropsOneTerm, Result::WRONG_RESULT},
      {Fault::kWritesPastEnd, Result::REDZONE_MODIFIED},
      {Fault::kDamagesInput, Result::REDZONE_MODIFIED}};
  for (const auto& [fault, kind] : faults) {
    device_.candidates[1].fault = fault;
    ASSERT_EQ(Pick(kModel).status(), absl::OkStatus());
    EXPECT_EQ(device_.Summarize(config_.algorithm()), "default");
    EXPECT_EQ(outcome_.logs.logs(0).results(1).failure().kind(), kind);
  }
}

TEST_F(PickerTest, AnUnreadableRecordIsAReportedMiss) {
  const std::string annotated = Pick(kModel).value();
  std::string warning;
  options_.warn = [&](const std::string& text) { warning = text; };
  for (const auto& [from, to, reason] : {std::tuple("'fast'", "'gone'", "no such algorithm"),
                                         {"version: 1", "version: 2", "has version 2"},
                                         {"alpha_real:", "?", "does not parse"}}) {
    EXPECT_EQ(Pick(absl::StrReplaceAll(annotated, {{from, to}})).value(), annotated);
    EXPECT_EQ(outcome_.gemms_tuned, 1);
    EXPECT_THAT(warning, HasSubstr(reason));
  }
}

TEST_F(PickerTest, AnotherKindOfDeviceOrVersionIsAnError) {
  const std::string annotated = Pick(kModel).value();
  EXPECT_THAT(
      Pick(absl::StrReplaceAll(annotated, {{"version = 1", "version = 2"}})).status().ToString(),
      HasSubstr("compile the original model again"));
  device_.identity.set_kind("cpu");
  EXPECT_THAT(Pick(annotated).status().ToString(), HasSubstr("was compiled for cuda"));
}

TEST_F(PickerTest, AScalarFunctionsErrorFollowsItsSlopeAndItsType) {
  constexpr char kExp[] = "%y = stablehlo.exponential %x : T";
  const Estimate steep = Apply("f32", kExp, {3, 1e-3});
  EXPECT_DOUBLE_EQ(steep.value, std::exp(3));
  EXPECT_NEAR(steep.error, std::exp(3) * 1e-3, 1e-4);
  EXPECT_NEAR(Apply("f32", kExp, {0, 0}).error, 5 * 0x1p-23, 0x1p-24);
  EXPECT_NEAR(Apply("bf16", kExp, {0, 0}).error, 0x1p-8, 0x1p-16);
}

TEST_F(PickerTest, AScalarFunctionAdmitsBothSidesOfAJumpOnlyNearIt) {
  constexpr char kFloor[] = "%y = stablehlo.floor %x : T";
  EXPECT_EQ(Apply("f32", kFloor, {1.5, 1e-3}).error, 0);
  EXPECT_EQ(Apply("f32", kFloor, {2.0001, 1e-3}).error, 1);
  EXPECT_TRUE(std::isinf(Apply("f32", "%y = stablehlo.divide %x, %x : T", {1e-4, 1e-3}).error));
}

TEST_F(PickerTest, AnUnknownIntegerStaysUnknownWhenItIsSelected) {
  constexpr char kOps[] = R"(
    %ratio = stablehlo.divide %x, %x : T
    %whole = stablehlo.convert %ratio : (tensor<f32>) -> tensor<i32>
    %yes = stablehlo.constant dense<true> : tensor<i1>
    %chosen = stablehlo.select %yes, %whole, %whole : tensor<i1>, tensor<i32>
    %y = stablehlo.convert %chosen : (tensor<i32>) -> T)";
  EXPECT_TRUE(std::isinf(Apply("f32", kOps, {1e-4, 1e-3}).error));
}

}  // namespace
}  // namespace gemmsmith
