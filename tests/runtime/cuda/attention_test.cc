#include "tools/gpu_check/attention.h"

#include <random>

#include "gmock/gmock.h"
#include "tests/runtime/cuda/stand_in.h"

namespace gemmsmith::gpu_check {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;
using Score = AttentionShape::Score;

constexpr AttentionShape kBert = {proto::F16, 2, 2, 1, 24, 24, 16, 16, Score::kBias};

class CudaAttentionTest : public StandInTest {
 protected:
  std::vector<std::string> Checked(const proto::Problem& problem, int seed = 0) {
    std::mt19937 random(seed);
    const auto ran = CheckAttention(*backend, problem, random);
    EXPECT_EQ(ran.status(), absl::OkStatus()) << "seed " << seed;
    return ran.value_or(std::vector<std::string>());
  }

  std::string DefaultFor(const AttentionShape& shape) {
    return backend->Summarize(backend->DefaultAlgorithm(DenseAttention(shape)));
  }
};

TEST_F(CudaAttentionTest, EveryCandidateIsRightOnRandomProblems) {
  std::vector<std::string> all;
  for (int seed = 0; seed < 80; ++seed) {
    std::mt19937 random(seed);
    for (const std::string& summary : Checked(RandomAttention(random, /*scale=*/1), seed))
      all.push_back(summary);
  }
  for (const char* kind :
       {"cuDNN engine", "generated decode", "splits=2", "generated flash", "cuBLASLt twice"})
    EXPECT_GE(std::ranges::count_if(
                  all, [&](const std::string& x) { return x.find(kind) != std::string::npos; }),
              10)
        << kind;
}

TEST_F(CudaAttentionTest, AnEngineThatDropsNanIsNeverUsed) {
  EXPECT_THAT(Checked(DenseAttention(kBert)), Contains(HasSubstr("cuDNN engine")));
  const StandInSetting fault("FAULT", "cudnn_drops_nan");
  for (int seed = 0; seed < 6; ++seed)
    EXPECT_THAT(Checked(DenseAttention(kBert), seed), Not(Contains(HasSubstr("cuDNN engine"))));
}

TEST_F(CudaAttentionTest, AnOldCudnnIsLeftOut) {
  const StandInSetting version("CUDNN_VERSION", "90100");
  Reopen();
  EXPECT_THAT(Checked(DenseAttention(kBert)), Not(Contains(HasSubstr("cuDNN"))));
}

TEST_F(CudaAttentionTest, OurKernelsAreTheDefaultOnlyWhereCudnnHasNone) {
  EXPECT_EQ(DefaultFor(kBert), "cuDNN heuristic");
  AttentionShape masked = kBert;
  masked.score = Score::kMask;
  EXPECT_THAT(DefaultFor(masked), HasSubstr("generated flash"));
}

}  // namespace
}  // namespace gemmsmith::gpu_check
