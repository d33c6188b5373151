// What NVIDIA's own headers, libraries and assembler can confirm without a GPU.

#include "tests/runtime/cuda/toolkit.h"

#include "compiler/backends/cuda/cublas_call.h"
#include "compiler/backends/cuda/cuda_backend.h"
#include "google/protobuf/text_format.h"
#include "runtime/cuda/lt_matmul.h"
#include "tools/gpu_check/gemms.h"

namespace gemmsmith::cuda {
namespace {

class ToolkitTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!HasToolkit()) GTEST_SKIP() << "no CUDA toolkit is installed";
    absl::StatusOr<Blas> opened =
        Blas::Open(std::filesystem::exists(InToolkit("lib64/libcublas.so.12")) ? 12 : 13);
    ASSERT_EQ(opened.status(), absl::OkStatus());
    blas = *std::move(opened);
  }

  Blas blas;
};

TEST_F(ToolkitTest, DeclarationsAgreeWithTheHeaders) {
  EXPECT_EQ(OutputOf("clang++-22 -std=c++20 -fsyntax-only -I. -isystem '" + InToolkit("include") +
                     "' tests/runtime/cuda/abi_check.cc"),
            "");
}

TEST_F(ToolkitTest, TheLibrariesExportEveryEntryPoint) {
  EXPECT_EQ(blas.version / 10000, blas.release);
  const absl::StatusOr<Solver> solver = Solver::Open(blas.release);
  ASSERT_EQ(solver.status(), absl::OkStatus());
  EXPECT_TRUE(blas.release < 13 || solver->cusolverDnXsyevBatched.exists());
}

TEST_F(ToolkitTest, DescriptorsTakeEachAttributeAtOurSize) {
  proto::Problem problem = gpu_check::DenseGemm(proto::F16, 3, 8, 16, 32);
  proto::GemmProblem& gemm = *problem.mutable_gemm();
  gpu_check::AddBias(gemm);
  gpu_check::AddActivation(gemm, proto::GemmProblem::GELU_TANH);
  const absl::StatusOr<LtDescriptors> descriptors =
      LtDescriptors::Create(blas, *DescribeCall(problem));
  ASSERT_EQ(descriptors.status(), absl::OkStatus());

  // The library does look at sizes.
  const int32_t too_short = 0;
  EXPECT_TRUE(absl::IsInvalidArgument(blas.cublasLtMatrixLayoutSetAttribute(
      descriptors->layouts[0].get(), kLayoutBatchStride.id, &too_short, sizeof(too_short))));
}

TEST_F(ToolkitTest, AConfigSurvivesTheLibrarysOwnStorage) {
  proto::CublasLtConfig config;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
      "tile: 20 stages: 15 split_k: 4 reduction_scheme: 2 swizzle: 1 custom_option: 3 "
      "inner_shape: 4 cluster_shape: 5",
      &config));
  config.set_library_version(blas.version);
  LtAlgorithm algorithm = {};
  ASSERT_EQ(WriteLtConfig(blas, config, algorithm), absl::OkStatus());
  const absl::StatusOr<proto::CublasLtConfig> read = ReadLtConfig(blas, algorithm);
  ASSERT_EQ(read.status(), absl::OkStatus());
  EXPECT_EQ(read->ShortDebugString(), config.ShortDebugString());
}

TEST_F(ToolkitTest, TheKernelsBesideLibraryCallsAssemble) {
  std::vector<proto::Problem> problems;
  for (const ElementType type : {proto::F16, proto::BF16, proto::F32, proto::F64}) {
    proto::GemmProblem& gemm =
        *problems.emplace_back(gpu_check::DenseGemm(type, 3, 8, 16, 32)).mutable_gemm();
    gpu_check::AddBias(gemm);
    gpu_check::AddActivation(
        gemm, type == proto::F64 ? proto::GemmProblem::RELU : proto::GemmProblem::GELU_TANH);
    if (ByteWidth(type) < 4) continue;
    proto::EighProblem& eigh = *problems.emplace_back().mutable_eigh();
    eigh.set_type(type);
    eigh.set_batch(3);
    eigh.set_n(5);
  }
  for (const char* architecture : {"sm_80", "sm_90"}) {
    const std::unique_ptr<Backend> backend = *CreateAbsentCudaBackend(architecture);
    for (const proto::Problem& problem : problems) {
      const CompiledRoutine routine =
          backend->Compile(problem, backend->DefaultAlgorithm(problem)).value();
      ExpectAssemblesWithoutSpills(routine.modules.at(0).code(), architecture);
    }
  }
}

}  // namespace
}  // namespace gemmsmith::cuda
