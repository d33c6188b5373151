// A new family of algorithms needs only its own class, and a line that adds it to a backend. This
// one is the example of docs/architecture.md.

#include <string>

#include "absl/strings/str_cat.h"
#include "base/fingerprint.h"
#include "compiler/codegen/code.h"
#include "compiler/compile.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/saved/load.h"
#include "tests/compiler/backends/cpu/harness.h"

namespace gemmsmith {
namespace {

// Each task computes one row of D with plain loops. With no C or bias, the buffers are A, B and D.
void EmitRows(mlir::ModuleOp module, const std::string& symbol, const proto::GemmProblem& gemm) {
  const mlir::Type pointer = Code::PointerType(module.getContext());
  const mlir::Type i64 = mlir::IntegerType::get(module.getContext(), 64);
  Code code(module, symbol, {pointer, i64, i64});
  const auto at = [&](int buffer, const proto::MatrixLayout& layout, Val row, Val column) {
    const Val start = code.Load(pointer, code.Address(code.argument(0), pointer, buffer));
    return code.Address(start, code.F32(),
                        row * layout.row_stride() + column * layout.column_stride());
  };
  code.For(code.argument(1), code.argument(2), 1, [&](Val i) {
    code.For(0, gemm.n(), 1, [&](Val j) {
      const Cell sum(code.Constant(code.F32(), 0.0));
      code.For(0, gemm.k(), 1, [&](Val k) {
        sum.Set(Fma(code.Load(code.F32(), at(0, gemm.a(), i, k)),
                    code.Load(code.F32(), at(1, gemm.b(), k, j)), sum.Get()));
      });
      code.Store(sum.Get() * gemm.alpha(), at(2, gemm.d(), i, j));
    });
  });
}

class PlainGemms final : public AlgorithmFamily {
 public:
  bool Owns(const proto::Algorithm& algorithm) const override {
    return algorithm.named().family() == "plain";
  }

  // It claims to take no time, which makes it the default. A real one may give no estimate.
  Configurations List(const proto::Problem& problem, bool /*exhaustive*/) const override {
    if (!problem.has_gemm()) return {};
    proto::Algorithm algorithm;
    algorithm.mutable_named()->set_family("plain");
    return {{algorithm}, /*cycles=*/0};
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& kernels) const override {
    if (!problem.has_gemm()) return WrongKindOfProblem();
    const proto::GemmProblem& gemm = problem.gemm();
    if (gemm.a().type() != proto::F32 || gemm.b().type() != proto::F32 ||
        gemm.d().type() != proto::F32 || !gemm.batch().empty() || gemm.has_c() || gemm.has_bias() ||
        gemm.has_epilogue()) {
      return absl::InvalidArgumentError("plain loops take only one product in f32");
    }
    const std::string symbol =
        "plain_" + Fingerprint(gemm.SerializeAsString() + algorithm.SerializeAsString());
    kernels.push_back({symbol, [=](mlir::ModuleOp module) {
                         EmitRows(module, symbol, gemm);
                         return absl::OkStatus();
                       }});
    proto::RoutinePlan plan;
    proto::KernelLaunch& launch = *plan.mutable_launches()->add_launches();
    launch.set_symbol(symbol);
    launch.set_tasks(gemm.m());
    launch.set_task_cost(gemm.n() * gemm.k());
    return plan;
  }

  std::string Summarize(const proto::Algorithm& /*algorithm*/) const override {
    return "plain loops";
  }
};

Compilation Compile(const std::string& type, int level) {
  const std::shared_ptr<CodegenBackend> backend = CreateCpuBackend(*CreateCpuDevice(2));
  backend->AddFamily(std::make_unique<PlainGemms>());
  const std::string text = absl::StrCat("!t = tensor<2x2x", type, R"(>
    func.func @main(%a: !t) -> !t {
      %0 = stablehlo.dot %a, %a : (!t, !t) -> !t
      return %0 : !t
    })");
  return Compilation::FromText(text, "square", {.backend = backend, .autotune = {.level = level}})
      .value();
}

TEST(AlgorithmFamily, IsCheckedAndTimedBesideTheOthers) {
  Compilation compilation = Compile("f32", /*level=*/4);
  ASSERT_EQ(compilation.Optimize(), absl::OkStatus());
  const proto::AutotuningLog& log = compilation.autotuning().logs.logs(0);
  ASSERT_GT(log.results_size(), 2);
  EXPECT_EQ(log.results(0).summary(), "plain loops");
  EXPECT_TRUE(log.results(0).has_run_time() && !log.results(0).has_failure());
}

TEST(AlgorithmFamily, RunsFromAFileInARuntimeThatHasNeverHeardOfIt) {
  Compilation compilation = Compile("f32", /*level=*/0);
  EXPECT_THAT(*compilation.AnnotatedText(), testing::HasSubstr("plain"));
  const Executable executable = LoadExecutable(*compilation.Serialize(), "saved", {}).value();
  const Tensor a = *Tensor::Allocate({proto::F32, {2, 2}});
  for (int i = 0; i < 4; ++i) a.Set(i, i + 1);
  const Tensor d = executable.RunOnce({&a, 1}).value()[0];
  EXPECT_THAT((std::array{d.Get(0), d.Get(1), d.Get(2), d.Get(3)}),
              testing::ElementsAre(7, 10, 15, 22));
}

TEST(AlgorithmFamily, IsPassedOverWhereItRefusesTheProblem) {
  EXPECT_THAT(*Compile("f64", /*level=*/0).AnnotatedText(),
              testing::Not(testing::HasSubstr("plain")));
}

}  // namespace
}  // namespace gemmsmith
