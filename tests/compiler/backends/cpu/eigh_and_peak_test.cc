#include <cmath>
#include <cstdint>
#include <vector>

#include "compiler/backends/eigh_methods.h"
#include "gtest/gtest.h"
#include "ir/problem_info.h"
#include "runtime/cpu/eigh/eigh.h"
#include "runtime/roofline.h"
#include "tests/compiler/backends/cpu/harness.h"

namespace gemmsmith {
namespace {

TEST(EighRoutine, EveryCandidateSolvesEveryMatrixOfTheBatch) {
  constexpr int64_t kBatch = 3001;
  proto::Problem problem;
  problem.mutable_eigh()->set_type(proto::F32);
  problem.mutable_eigh()->set_batch(kBatch);
  problem.mutable_eigh()->set_n(3);
  // Matrix i has i on its diagonal and 1 elsewhere. Its eigenvalues are i - 1, twice, and i + 2.
  TestMatrix matrices(DenseLayout(proto::F32, 3, 3), kBatch, 3, 3);
  matrices.ForEach([&](int64_t i, int64_t row, int64_t column) {
    matrices.Set(i, row, column, row == column ? static_cast<double>(i) : 1);
  });
  const Backend& backend = CpuBackend(3);
  const std::vector<proto::Algorithm> candidates = *backend.Candidates(problem, false);
  ASSERT_GE(candidates.size(), 2);
  for (const proto::Algorithm& algorithm : candidates) {
    const TestMatrix vectors(DenseLayout(proto::F32, 3, 3), kBatch, 3, 3);
    const TestMatrix values(DenseLayout(proto::F32, 1, 3), kBatch, 1, 3);
    ASSERT_EQ(
        RunRoutine(backend, problem, algorithm, {matrices.data(), vectors.data(), values.data()}),
        absl::OkStatus());
    int right = 0;
    values.ForEach([&](int64_t i, int64_t row, int64_t column) {
      right += std::abs(values.Get(i, row, column) -
                        static_cast<double>(column < 2 ? i - 1 : i + 2)) < 0.01;
    });
    EXPECT_EQ(right, 3 * kBatch) << backend.Summarize(algorithm);
  }
}

TEST(EighRoutine, TheDefaultFollowsSizeAndBatch) {
  const auto first = [](int64_t batch, int64_t n) {
    proto::EighProblem problem;
    problem.set_type(proto::F32);
    problem.set_batch(batch);
    problem.set_n(n);
    return RankEighMethods(problem).front();
  };
  EXPECT_EQ(first(1000, 2), "closed_form");
  EXPECT_EQ(first(1000, 3), "jacobi");
  EXPECT_EQ(first(128, 32), "batched_ql");
  EXPECT_EQ(first(1, 20), "ql");
  EXPECT_EQ(first(1, 500), LapackDescription().empty() ? "ql" : "lapack");
}

TEST(EighRoutine, AMethodThatIsNotOfferedIsRefusedWithThoseThatAre) {
  proto::EighProblem problem;
  problem.set_type(proto::F32);
  problem.set_batch(1);
  problem.set_n(3);
  EXPECT_TRUE(CheckEighMethod(problem, "jacobi").ok());
  EXPECT_TRUE(CheckEighMethod(problem, "batched_ql").ToString().ends_with("use jacobi or ql"));
}

TEST(EighRoutine, AProblemInHalfPrecisionIsNotValid) {
  proto::Problem problem;
  problem.mutable_eigh()->set_type(proto::F16);
  problem.mutable_eigh()->set_batch(1);
  problem.mutable_eigh()->set_n(3);
  EXPECT_EQ(ValidateProblem(problem).message(), "eigh takes f32 or f64, not f16");
}

TEST(Peak, AProbeRunsOnItsOwnCodeAlone) {
  const CodegenBackend& backend = CpuBackend(1);
  proto::PeakProbe probe = *backend.CompilePeakProbe(proto::BF16);
  EXPECT_EQ(probe.sizes(0).flops(), 2 * backend.CompilePeakProbe(proto::F64)->sizes(0).flops());
  EXPECT_GT(MeasureFlops(*backend.device(), probe, /*rounds=*/1).value_or(0), 0);
  probe.clear_modules();
  EXPECT_TRUE(absl::IsNotFound(MeasureFlops(*backend.device(), probe).status()));
}

}  // namespace
}  // namespace gemmsmith
