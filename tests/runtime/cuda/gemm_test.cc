#include <random>

#include "compiler/backends/backends.h"
#include "compiler/backends/cuda/cublas_call.h"
#include "gmock/gmock.h"
#include "passes/autotune/race.h"
#include "tests/runtime/cuda/stand_in.h"
#include "tools/gpu_check/gemms.h"

namespace gemmsmith::gpu_check {
namespace {

using ::testing::HasSubstr;
using Gemm = proto::GemmProblem;

std::string MessageOf(const absl::Status& status) { return std::string(status.message()); }

proto::Problem BiasRelu(ElementType type) {
  proto::Problem problem = DenseGemm(type, 2, 8, 24, 16);
  AddBias(*problem.mutable_gemm());
  AddActivation(*problem.mutable_gemm(), Gemm::RELU);
  return problem;
}

TEST(GemmCallTest, SwapsOperandsForARowMajorResult) {
  proto::Problem problem = DenseGemm(proto::F32, 1, 3, 5, 7);
  Gemm& gemm = *problem.mutable_gemm();
  gemm.mutable_a()->set_row_stride(1);  // A is stored as K x M, with a gap.
  gemm.mutable_a()->set_column_stride(4);
  const cuda::GemmCall call = *cuda::DescribeCall(problem);
  EXPECT_EQ(std::tuple(call.m(), call.n(), call.k()), std::tuple(5, 3, 7));
  EXPECT_EQ(std::tuple(call.a().buffer(), call.a().transposed(), call.a().ld()),
            std::tuple(1, false, 5));
  EXPECT_EQ(std::tuple(call.b().buffer(), call.b().transposed(), call.b().ld()),
            std::tuple(0, true, 4));
  EXPECT_EQ(call.d().ld(), 5);
}

TEST(GemmCallTest, AlignmentCoversTheBatchStride) {
  const cuda::GemmCall call = *cuda::DescribeCall(DenseGemm(proto::F16, 2, 3, 8, 1));
  EXPECT_EQ(call.b().alignment(), 2);
  EXPECT_EQ(call.d().alignment(), 16);
}

TEST(GemmCallTest, RefusalsSayWhichPartIsInTheWay) {
  const auto refusal = [](auto change) {
    proto::Problem problem = BiasRelu(proto::F32);
    change(*problem.mutable_gemm());
    return MessageOf(cuda::DescribeCall(problem).status());
  };
  EXPECT_THAT(refusal([](Gemm& g) { g.mutable_a()->set_column_stride(2); }), HasSubstr("use A"));
  EXPECT_THAT(refusal([](Gemm& g) { g.mutable_b()->set_row_stride(23); }), HasSubstr("use B"));
  EXPECT_THAT(refusal([](Gemm& g) { g.mutable_b()->set_type(proto::F16); }), HasSubstr("f16"));
  EXPECT_THAT(refusal([](Gemm& g) { *g.mutable_c() = g.bias(); }), HasSubstr("broadcast C"));
  EXPECT_THAT(refusal([](Gemm& g) { g.mutable_bias()->set_row_stride(1); }), HasSubstr("bias"));
  EXPECT_THAT(refusal([](Gemm& g) { g.mutable_bias()->set_alignment(8); }), HasSubstr("16 bytes"));
  EXPECT_THAT(refusal([](Gemm& g) { g.set_k(int64_t{1} << 31); }), HasSubstr("M, N and K"));
  EXPECT_THAT(refusal([](Gemm& g) { g.set_activation(Gemm::GELU_ERF); }), HasSubstr("tanh-GELU"));
}

class CudaGemmTest : public StandInTest {
 protected:
  void CheckSeeds(int first, int count, int most) {
    for (int seed = first; seed < first + count; ++seed) {
      std::mt19937 random(seed);
      const proto::Problem problem = RandomGemm(*backend, random, /*scale=*/1);
      const absl::StatusOr<int> ran = CheckGemm(*backend, *cpu, problem, random, most);
      ASSERT_EQ(ran.status(), absl::OkStatus()) << "seed " << seed;
      EXPECT_GE(*ran, 2) << "seed " << seed;
    }
  }

  std::vector<proto::Algorithm> CandidatesFor(const proto::Problem& problem) {
    return *backend->Candidates(problem, /*exhaustive=*/false);
  }

  std::shared_ptr<Backend> cpu = *OpenBackend({.name = "cpu", .threads = 1});
};

TEST_F(CudaGemmTest, RandomProblemsAgreeWithTheCpu) { CheckSeeds(0, 120, 6); }

TEST_F(CudaGemmTest, OtherGpusAgreeToo) {
  for (const char* capability : {"75", "90"}) {
    const StandInSetting setting("CAPABILITY", capability);
    Reopen();
    CheckSeeds(0, 15, 8);
  }
}

// The stand-in ends the test at algorithm 66 on sm_100, and at a batch stride of 0 on sm_120.
TEST_F(CudaGemmTest, BlackwellsKnownFaultsAreAvoided) {
  proto::Problem broadcast = DenseGemm(proto::F16, 3, 16, 16, 16);
  broadcast.mutable_gemm()->mutable_a()->set_batch_strides(0, 0);
  for (const char* capability : {"100", "120"}) {
    const StandInSetting setting("CAPABILITY", capability);
    Reopen();
    std::mt19937 random(1);
    EXPECT_EQ(CheckGemm(*backend, *cpu, broadcast, random, 30).status(), absl::OkStatus());
  }
  const StandInSetting capability("CAPABILITY", "100");
  const StandInSetting mended("CUBLAS_VERSION", "130300");
  Reopen();
  EXPECT_EQ(CandidatesFor(broadcast).front().cuda().cublas_lt().config().id(), 66);
}

TEST_F(CudaGemmTest, AGeluOfF32NeverTakesTheLibrarysEpilogue) {
  proto::Problem problem = DenseGemm(proto::F32, 1, 16, 24, 8);
  AddActivation(*problem.mutable_gemm(), Gemm::GELU_TANH);
  std::mt19937 random(1);
  EXPECT_EQ(CheckGemm(*backend, *cpu, problem, random, 30).status(), absl::OkStatus());
  problem.mutable_gemm()->set_allow_tf32(true);
  EXPECT_FALSE(CandidatesFor(problem).front().cuda().cublas_lt().separate_epilogue());
}

// The stand-in's plainest algorithm does so.
TEST_F(CudaGemmTest, ThePickerLetsANarrowProductBeRoundedBeforeItsBias) {
  proto::Problem problem = DenseGemm(proto::BF16, 1, 32, 32, 64);
  AddBias(*problem.mutable_gemm());
  const auto race =
      RunRace(*backend, problem, CandidatesFor(problem), {.effort = Effort::Exhaustive()});
  ASSERT_EQ(race.status(), absl::OkStatus());
  EXPECT_FALSE(std::ranges::any_of(race->results, &proto::AutotuneResult::has_failure));
}

TEST_F(CudaGemmTest, FallsBackToOurEpilogueAndThenToClassicCublas) {
  for (const char* fault : {"no_epilogue", "no_heuristic"}) {
    const StandInSetting setting("FAULT", fault);
    const proto::CudaAlgorithm first = CandidatesFor(BiasRelu(proto::F16)).front().cuda();
    EXPECT_TRUE(first.has_cublas() || first.cublas_lt().separate_epilogue()) << fault;
    CheckSeeds(0, 30, 1);
  }
}

TEST_F(CudaGemmTest, AReluThatDropsNanIsNotUsed) {
  const proto::Problem problem = BiasRelu(proto::F32);
  const proto::Algorithm fused = CandidatesFor(problem).front();
  ASSERT_FALSE(fused.cuda().cublas_lt().separate_epilogue());
  const StandInSetting setting("FAULT", "relu_drops_nan");
  EXPECT_THAT(MessageOf(backend->Load(problem, fused).status()), HasSubstr("turns NaN"));
  EXPECT_TRUE(CandidatesFor(problem).front().cuda().cublas_lt().separate_epilogue());
}

// The check must notice a call that has A's and B's leading dimensions mixed up.
TEST_F(CudaGemmTest, ASwappedLeadingDimensionIsCaught) {
  TolerateMisuse();
  proto::Problem problem = DenseGemm(proto::F32, 1, 4, 4, 4);
  problem.mutable_gemm()->mutable_a()->set_row_stride(6);
  problem.mutable_gemm()->mutable_b()->set_row_stride(5);
  std::mt19937 random(1);
  const Contents operands = ExactOperands(problem, random, /*nan=*/false);
  const Contents expected = *RunAlgorithm(*cpu, problem, cpu->DefaultAlgorithm(problem), operands);

  for (const bool swapped : {false, true}) {
    proto::RoutinePlan plan = *backend->Plan(problem, backend->DefaultAlgorithm(problem));
    cuda::GemmCall& call = *plan.mutable_cublas()->mutable_call();
    if (swapped) {
      call.mutable_a()->set_ld(6);
      call.mutable_b()->set_ld(5);
    }
    const DeviceMemory memory = *gpu->Allocate(1 << 16);
    auto* base = static_cast<char*>(memory.get());
    const std::vector<DeviceAddress> buffers = {base, base + 256, base + 512};
    const auto library = *gpu->Load({});
    const auto routine = *library->LoadRoutine(plan);
    const auto stream = *gpu->CreateStream();
    Contents actual = expected;
    absl::Status status = stream->Fill(base, 0, 1024);
    status.Update(stream->Upload(buffers[0], operands[0].data(), std::ssize(operands[0])));
    status.Update(stream->Upload(buffers[1], operands[1].data(), std::ssize(operands[1])));
    status.Update(routine->Run(*stream, buffers, base + 1024));
    status.Update(stream->Download(actual[0].data(), buffers[2], std::ssize(actual[0])));
    status.Update(CompareGemm(problem.gemm(), actual, expected));
    EXPECT_EQ(status.ok(), !swapped) << status;
  }
}

TEST_F(CudaGemmTest, CandidatesAreWholeAlgorithmsAndGoBeyondTheHeuristic) {
  const proto::Problem problem = DenseGemm(proto::F16, 1, 64, 64, 1024);
  const std::vector<proto::Algorithm> candidates = CandidatesFor(problem);
  ASSERT_GT(candidates.size(), 20);
  EXPECT_TRUE(candidates[0].cuda().cublas_lt().has_config());
  EXPECT_TRUE(candidates[1].cuda().has_cublas());
  std::set<std::string> distinct;
  int split = 0;
  int classic = 0;
  for (const proto::Algorithm& algorithm : candidates) {
    EXPECT_EQ(backend->Plan(problem, algorithm).status(), absl::OkStatus());
    distinct.insert(algorithm.SerializeAsString());
    split += algorithm.cuda().cublas_lt().config().split_k() > 1 ? 1 : 0;
    classic += algorithm.cuda().has_cublas() ? 1 : 0;
  }
  EXPECT_EQ(distinct.size(), candidates.size());
  EXPECT_GT(split, 0);
  EXPECT_EQ(classic, 1);
  EXPECT_GT(backend->Candidates(problem, /*exhaustive=*/true)->size(), candidates.size());

  const StandInSetting turing("CAPABILITY", "75");
  Reopen();
  EXPECT_EQ(std::ranges::count_if(CandidatesFor(problem),
                                  [](const auto& a) { return a.cuda().has_cublas(); }),
            1 + 24 + 16);
}

TEST_F(CudaGemmTest, RecordedAlgorithmsAreValidated) {
  TolerateMisuse();
  const proto::Problem problem = DenseGemm(proto::F16, 1, 64, 64, 1024);
  const proto::Algorithm good = CandidatesFor(problem).front();
  const auto refusal = [&](auto change) {
    proto::Algorithm algorithm = good;
    change(*algorithm.mutable_cuda(),
           *algorithm.mutable_cuda()->mutable_cublas_lt()->mutable_config());
    return MessageOf(backend->Plan(problem, algorithm).status());
  };
  EXPECT_THAT(refusal([](auto&, auto& c) { c.set_library_version(120604); }), HasSubstr("12.6.4"));
  EXPECT_THAT(refusal([](auto&, auto& c) { c.set_reduction_scheme(4); }), HasSubstr("add in f32"));
  EXPECT_THAT(refusal([](auto&, auto& c) { c.set_id(9999); }), HasSubstr("cublasLt"));
  EXPECT_THAT(refusal([](auto&, auto& c) { c.set_tile(9999); }), HasSubstr("cublasLt"));
  EXPECT_THAT(refusal([](auto& a, auto&) { a.set_library_workspace_bytes(-256); }),
              HasSubstr("workspace"));
  EXPECT_THAT(refusal([](auto& a, auto&) { a.mutable_eigh(); }),
              HasSubstr("for another kind of op"));
  EXPECT_THAT(refusal([](auto& a, auto&) {
                a.mutable_cublas()->set_algorithm(3);
                a.set_library_workspace_bytes(1 << 20);
              }),
              HasSubstr("no algorithm 3"));

  proto::Problem misaligned = problem;
  misaligned.mutable_gemm()->mutable_a()->set_alignment(2);
  EXPECT_THAT(MessageOf(backend->Plan(misaligned, good).status()), HasSubstr("alignment"));
  // An absent GPU takes the choice on trust, until the program loads.
  EXPECT_EQ((*CreateAbsentCudaBackend("sm_80"))->Plan(problem, good).status(), absl::OkStatus());
}

TEST_F(CudaGemmTest, ClassicBatchesAreChunked) {
  const proto::Problem problem = DenseGemm(proto::F32, 70000, 1, 1, 1);
  std::mt19937 random(1);
  EXPECT_EQ(CheckGemm(*backend, *cpu, problem, random, 2).value_or(0), 3);
}

TEST_F(CudaGemmTest, ThePickerCatchesAFaultyLibraryAtLevelFourOnly) {
  TolerateMisuse();
  const proto::Problem problem = DenseGemm(proto::F32, 1, 16, 24, 32);
  const std::vector<proto::Algorithm> candidates = CandidatesFor(problem);
  for (const char* fault : {"wrong_result", "overrun", "damage_input"}) {
    const StandInSetting setting("FAULT", fault);
    for (const int level : {1, 2, 3, 4}) {
      const auto race =
          RunRace(*backend, problem, candidates, {.level = level, .effort = Effort::For(problem)});
      ASSERT_EQ(race.status(), absl::OkStatus());
      EXPECT_EQ(std::ranges::any_of(race->results, FailedVerification), level == 4) << fault;
    }
  }
}

}  // namespace
}  // namespace gemmsmith::gpu_check
