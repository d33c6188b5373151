#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "gtest/gtest.h"
#include "runtime/cpu/cpu_stream.h"
#include "runtime/cpu/routines/peak.h"
#include "tests/runtime/cpu/routines/harness.h"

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
  const CpuRoutines routines(3);
  const std::vector<proto::Algorithm> candidates = *routines.Candidates(problem, false);
  ASSERT_GE(candidates.size(), 2);
  for (const proto::Algorithm& algorithm : candidates) {
    const TestMatrix vectors(DenseLayout(proto::F32, 3, 3), kBatch, 3, 3);
    const TestMatrix values(DenseLayout(proto::F32, 1, 3), kBatch, 1, 3);
    ASSERT_EQ(
        RunRoutine(routines, problem, algorithm, {matrices.data(), vectors.data(), values.data()}),
        absl::OkStatus());
    int right = 0;
    values.ForEach([&](int64_t i, int64_t row, int64_t column) {
      right += std::abs(values.Get(i, row, column) -
                        static_cast<double>(column < 2 ? i - 1 : i + 2)) < 0.01;
    });
    EXPECT_EQ(right, 3 * kBatch) << routines.Summarize(algorithm);
  }
}

// Has only the kernels that a saved executable carries for measuring the peak.
class SavedKernels final : public KernelSource {
 public:
  absl::StatusOr<std::vector<void*>> Get(std::span<const proto::CpuKernelSpec> specs) override {
    for (const proto::CpuKernelSpec& spec : specs) {
      if (KernelSymbol(spec) != KernelSymbol(PeakKernels(proto::F32)[0])) {
        return absl::NotFoundError(KernelSymbol(spec));
      }
    }
    return SharedKernels().Get(specs);
  }
};

TEST(Peak, AsksOnlyForTheKernelsThatItLists) {
  ThreadPool pool(1);
  CpuStream stream(pool);
  SavedKernels kernels;
  EXPECT_EQ(MeasureCpuFlops(stream, kernels, proto::F32, /*rounds=*/1).status(), absl::OkStatus());
  EXPECT_TRUE(absl::IsNotFound(MeasureCpuFlops(stream, kernels, proto::F64).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(MeasureCpuFlops(stream, kernels, proto::BF16).status()));
}

}  // namespace
}  // namespace gemmsmith
