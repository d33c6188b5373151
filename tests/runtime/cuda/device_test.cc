#include <array>
#include <cmath>
#include <limits>
#include <thread>

#include "gmock/gmock.h"
#include "passes/autotune/race.h"
#include "tests/runtime/cuda/stand_in.h"
#include "tools/gpu_check/gemms.h"

namespace gemmsmith {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

std::string MessageOf(const absl::Status& status) { return std::string(status.message()); }

TEST(OpenCudaTest, NamesWhatIsInTheWay) {
  const auto failure = [](const char* setting, const char* value) {
    const StandInSetting changed(setting, value);
    return OpenStandIn().status();
  };
  EXPECT_THAT(MessageOf(failure("DRIVER_VERSION", "11080")),
              AllOf(HasSubstr("too old"), HasSubstr("CUDA 11.8"), HasSubstr("525")));
  EXPECT_THAT(MessageOf(failure("CAPABILITY", "61")), HasSubstr("sm_70 or newer"));
  EXPECT_TRUE(absl::IsNotFound(failure("DEVICES", "0")));
  EXPECT_THAT(MessageOf(OpenStandIn(7).status()), HasSubstr("there is no GPU 7"));
}

TEST(OpenCudaTest, ParsesTargets) {
  for (const char* good : {"sm_90", "sm_120"}) {
    EXPECT_EQ(CreateAbsentCudaBackend(good).value()->description().architecture(), good);
  }
  for (const char* bad : {"", "90", "sm_", "sm_61", "sm_90a", "sm_+90", "sm_090", "sm_ 90"}) {
    EXPECT_THAT(MessageOf(CreateAbsentCudaBackend(bad).status()), HasSubstr("such as sm_80"))
        << bad;
  }
}

using CudaDeviceTest = StandInTest;

TEST_F(CudaDeviceTest, SaysHowMuchMemoryIsMissing) {
  const StandInSetting memory("MEMORY", "4194304");
  Reopen();
  const absl::Status status = gpu->Allocate(8 << 20).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(MessageOf(status), AllOf(HasSubstr("out of memory"), HasSubstr("MiB more")));
}

TEST_F(CudaDeviceTest, ARecordingRunsOnlyWhenReplayedAndFollowsNewAddresses) {
  const DeviceMemory memory = *gpu->Allocate(3);
  auto* bytes = static_cast<uint8_t*>(memory.get());
  const std::unique_ptr<Stream> stream = *gpu->CreateStream();
  const std::unique_ptr<Recording> recording = stream->CreateRecording();
  std::array<uint8_t, 3> host = {7, 0, 0};
  ASSERT_TRUE(stream->Upload(bytes, host.data(), 3).ok());
  for (const int target : {1, 2}) {
    const auto copy = [&] { return stream->Copy(bytes + target, bytes, 1); };
    ASSERT_EQ(recording->Record(copy, /*is_warm_up=*/false), absl::OkStatus());
    ASSERT_TRUE(stream->Download(host.data(), bytes, 3).ok());
    EXPECT_EQ(host[target], 0);
    ASSERT_TRUE(recording->Replay().ok());
    ASSERT_TRUE(stream->Download(host.data(), bytes, 3).ok());
    EXPECT_EQ(host[target], 7);
  }
}

TEST_F(CudaDeviceTest, AFailedRecordingLeavesTheStreamUsable) {
  const std::unique_ptr<Stream> stream = *gpu->CreateStream();
  const auto wait = [&] { return stream->Synchronize(); };
  EXPECT_THAT(MessageOf(stream->CreateRecording()->Record(wait, /*is_warm_up=*/true)),
              HasSubstr("inside a CUDA graph"));
  EXPECT_EQ(stream->Synchronize(), absl::OkStatus());
}

TEST_F(CudaDeviceTest, WorksFromAnyThread) {
  absl::Status status = absl::UnknownError("not run");
  std::jthread([&] {
    const absl::StatusOr<DeviceMemory> memory = gpu->Allocate(16);
    const absl::StatusOr<std::unique_ptr<Stream>> stream = gpu->CreateStream();
    status = (*stream)->Fill(memory->get(), 1, 16);
    status.Update((*stream)->Synchronize());
  }).join();
  EXPECT_EQ(status, absl::OkStatus());
}

TEST_F(CudaDeviceTest, BadPtxIsAnError) {
  TolerateMisuse();
  proto::KernelModule module;
  module.set_code("not PTX");
  EXPECT_THAT(MessageOf(gpu->Load({&module, 1}).status()), HasSubstr("does not load our PTX"));
}

proto::Problem Eigh(ElementType type, int64_t batch, int64_t n, bool lower) {
  proto::Problem problem;
  problem.mutable_eigh()->set_type(type);
  problem.mutable_eigh()->set_batch(batch);
  problem.mutable_eigh()->set_n(n);
  problem.mutable_eigh()->set_lower(lower);
  return problem;
}

using CudaEighTest = StandInTest;

TEST_F(CudaEighTest, EveryCandidatePassesThePickersChecks) {
  for (const proto::Problem& problem :
       {Eigh(proto::F32, 5, 3, true), Eigh(proto::F64, 3, 7, false), Eigh(proto::F32, 2, 33, false),
        Eigh(proto::F64, 1, 1, true)}) {
    const std::vector<proto::Algorithm> candidates =
        *backend->Candidates(problem, /*exhaustive=*/true);
    EXPECT_GE(candidates.size(), 4);
    const auto race = RunRace(*backend, problem, candidates, {.effort = {.rounds = 0}});
    ASSERT_EQ(race.status(), absl::OkStatus());
    for (const proto::AutotuneResult& result : race->results) {
      EXPECT_TRUE(result.has_run_time() && !result.has_failure()) << result.ShortDebugString();
    }
  }
}

// Each matrix is scale * [[2, 1], [1, 2]], with the eigenvalues scale and 3 * scale.
TEST_F(CudaEighTest, ScaleAndNanStayWithinTheirMatrix) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  for (const ElementType type : {proto::F32, proto::F64}) {
    const double huge = type == proto::F32 ? 1e38 : 1e307;
    const std::vector<double> scales = {1, huge, kNan, 1 / huge, INFINITY, 0};
    const proto::Problem problem = Eigh(type, std::ssize(scales), 2, /*lower=*/true);
    std::string input(4 * scales.size() * ByteWidth(type), '\0');
    for (int64_t i = 0; i < 4 * std::ssize(scales); ++i) {
      StoreElement(type, input.data(), i, scales[i / 4] * std::array{2.0, kNan, 1.0, 2.0}[i % 4]);
    }
    const std::vector<proto::Algorithm> candidates =
        *backend->Candidates(problem, /*exhaustive=*/false);
    for (const proto::Algorithm& algorithm : candidates) {
      SCOPED_TRACE(backend->Summarize(algorithm));
      const auto results = gpu_check::RunAlgorithm(*backend, problem, algorithm, {input});
      ASSERT_EQ(results.status(), absl::OkStatus());
      for (int64_t i = 0; i < 2 * std::ssize(scales); ++i) {
        const double expected = scales[i / 2] * (i % 2 == 0 ? 1 : 3);
        const double value = LoadElement(type, (*results)[1].data(), i);
        EXPECT_EQ(std::isnan(LoadElement(type, (*results)[0].data(), 2 * i)),
                  !std::isfinite(expected));
        EXPECT_TRUE(std::isfinite(expected) ? std::abs(value - expected) <= 1e-5 * expected
                                            : std::isnan(value))
            << "eigenvalue " << i << " is " << value;
      }
    }
  }
}

TEST_F(CudaEighTest, LongBatchesAreSolvedInChunks) {
  const proto::Problem problem = Eigh(proto::F32, 33000, 1, /*lower=*/true);
  std::string input(33000 * sizeof(float), '\0');
  for (int i = 0; i < 33000; ++i) StoreElement(proto::F32, input.data(), i, i);
  const auto results =
      gpu_check::RunAlgorithm(*backend, problem, backend->DefaultAlgorithm(problem), {input});
  ASSERT_EQ(results.status(), absl::OkStatus());
  EXPECT_TRUE((*results)[1] == input);
}

}  // namespace
}  // namespace gemmsmith
