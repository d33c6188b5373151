// What NVIDIA's own headers, libraries and assembler can confirm without a GPU.

#include "tests/runtime/cuda/toolkit.h"

#include <dlfcn.h>

#include "absl/strings/str_format.h"
#include "compiler/backends/cuda/cublas_call.h"
#include "compiler/backends/cuda/cuda_backend.h"
#include "compiler/backends/cuda/cudnn_graphs.h"
#include "google/protobuf/text_format.h"
#include "runtime/cuda/cudnn_constants.h"
#include "runtime/cuda/cudnn_graph.h"
#include "runtime/cuda/lt_matmul.h"
#include "tools/gpu_check/attention.h"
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
  EXPECT_EQ(OutputOf("clang++ -std=c++20 -fsyntax-only -I. -isystem '" + InToolkit("include") +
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

TEST_F(ToolkitTest, OurAttentionAndGemmKernelsAssembleWithoutSpills) {
  using Score = gpu_check::AttentionShape::Score;
  proto::Problem rows = gpu_check::DenseGemm(proto::BF16, 1, 8, 4096, 4096);
  gpu_check::AddActivation(*rows.mutable_gemm(), proto::GemmProblem::GELU_TANH);
  for (const char* architecture : {"sm_80", "sm_90", "sm_100", "sm_120"}) {
    const std::unique_ptr<Backend> backend = *CreateAbsentCudaBackend(architecture);
    for (const proto::Problem& problem :
         {rows, gpu_check::DenseAttention({proto::F16, 2, 8, 1, 4096, 77, 40, 40, Score::kMask}),
          gpu_check::DenseAttention({proto::BF16, 1, 8, 4, 512, 512, 128, 128, Score::kBias}),
          gpu_check::DenseAttention({proto::BF16, 1, 8, 4, 1, 4096, 128, 128, Score::kMask})}) {
      const std::vector<proto::Algorithm> candidates =
          *backend->Candidates(problem, /*exhaustive=*/false);
      for (const proto::Algorithm& algorithm : candidates) {
        SCOPED_TRACE(architecture + (" " + backend->Summarize(algorithm)));
        const CompiledRoutine routine = backend->Compile(problem, algorithm).value();
        for (const proto::KernelModule& module : routine.modules)
          ExpectAssemblesWithoutSpills(module.code(), architecture);
      }
    }
  }
}

// cuDNN's real heuristics answer for a GPU that is only described.
class CudnnTest : public ToolkitTest {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(InToolkit("lib64/libcudnn.so.9")))
      GTEST_SKIP() << "no cuDNN is installed";
    ASSERT_NE(dlopen(InToolkit("lib64/stubs/libcuda.so").c_str(), RTLD_NOW), nullptr);
    dnn = Dnn::Open().value();
  }

  int64_t CountEngines(const proto::CudnnGraph& source, int capability) {
    constexpr int kDeviceProperties = 38;
    constexpr int kAsJson = 2702;
    constexpr int kTypeChar = 24;
    const std::string json = absl::StrFormat(
        R"({"deviceVer": %d0, "multiProcessorCount": %d, "maxSharedMemoryPerBlockOptin": %d,
            "warpSize": 32, "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024,
            "maxRegistersPerSM": 65536, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024,
            "maxThreadsPerSM": 2048, "regsPerBlock": 65536, "totalGlobalMem": 85899345920,
            "smClockRateKHz": 1410000, "memClockRateKHz": 1593000, "l2CacheSize": 41943040,
            "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
            "supportCoopLaunch": 1, "pciDeviceId": 0, "isTccDriver": 0, "cudaDeviceId": 0,
            "driverVer": 13000, "deviceName": "NVIDIA %s"})",
        capability, capability == 90 ? 132 : 108, capability == 90 ? 232448 : 166912,
        capability == 90 ? "H100" : "A100");
    Handle gpu = nullptr;
    absl::Status status = dnn.cudnnBackendCreateDescriptor(kDeviceProperties, &gpu);
    status.Update(
        dnn.cudnnBackendSetAttribute(gpu, kAsJson, kTypeChar, std::ssize(json), json.data()));
    status.Update(dnn.cudnnBackendFinalize(gpu));
    EXPECT_EQ(status, absl::OkStatus());
    const absl::StatusOr<CudnnGraph> graph = CudnnGraph::Create(dnn, source, nullptr, gpu);
    EXPECT_EQ(graph.status(), absl::OkStatus());
    return graph.ok() ? std::ssize(graph->Heuristic(256 << 20).value_or(std::vector<CudnnChoice>()))
                      : -1;
  }

  Dnn dnn;
};

TEST_F(CudnnTest, ItsHeuristicsTakeOurAttention) {
  using Shape = gpu_check::AttentionShape;
  for (const int capability : {80, 90}) {
    for (const Shape& shape : {Shape{proto::F16, 8, 12, 1, 128, 128, 64, 64, Shape::Score::kBias},
                               Shape{proto::F16, 2, 8, 1, 4096, 4096, 40, 40},
                               Shape{proto::BF16, 1, 8, 4, 1, 4096, 128, 128}}) {
      proto::CudnnGraph graph = DescribeAttention(gpu_check::DenseAttention(shape)).value().graph();
      EXPECT_GT(CountEngines(graph, capability), 0) << capability << " " << shape.key_size;
      // It does look at the graph: a softmax that takes no maximum is not one that it knows.
      for (auto& operation : *graph.mutable_operations()) {
        if (operation.has_reduction()) operation.set_reduction(CUDNN_REDUCE_TENSOR_ADD);
      }
      EXPECT_EQ(CountEngines(graph, capability), 0);
    }
  }
}

TEST_F(CudnnTest, ItsHeuristicsTakeOurConvolutions) {
  for (const ElementType type : {proto::F16, proto::F32}) {
    // 3 x 3 windows of an image of 58 x 58 with 64 channels.
    proto::Problem problem = PlainGemm(type, {3136, 64, 576});
    ASSERT_TRUE(google::protobuf::TextFormat::MergeFromString(
        "row_stride: 64 row_axes { size: 56 stride: 3712 } row_axes { size: 56 stride: 64 } "
        "column_axes { size: 3 stride: 3712 } column_axes { size: 192 stride: 1 }",
        problem.mutable_gemm()->mutable_a()));
    for (const int capability : {80, 90})
      EXPECT_GT(CountEngines(DescribeConvolution(problem).value().graph, capability), 0);
  }
}

}  // namespace
}  // namespace gemmsmith::cuda
