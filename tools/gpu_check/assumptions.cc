#include "tools/gpu_check/assumptions.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/cuda/cublas_call.h"
#include "ir/problem_info.h"
#include "runtime/cuda/cuda_stream.h"
#include "runtime/cuda/lt_matmul.h"
#include "tools/gpu_check/gemms.h"

namespace gemmsmith::gpu_check {
namespace {

using cuda::GemmCall;
using cuda::Handle;
using Gemm = proto::GemmProblem;
using Values = std::vector<double>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kSide = 16;
constexpr int64_t kSquare = kSide * kSide;

// Calls the libraries directly, without the runtime's precautions.
class Lab {
 public:
  absl::Status Open() {
    GS_ASSIGN_OR_RETURN(context_, cuda::Context::Open(0));
    GS_ASSIGN_OR_RETURN(stream_, cuda::CudaStream::Create(*context_));
    return absl::OkStatus();
  }

  const cuda::Context& context() const { return *context_; }
  cuda::CudaStream& stream() const { return *stream_; }

  // `count` elements that repeat `pattern`.
  absl::StatusOr<char*> Put(ElementType type, int64_t count, const Values& pattern) {
    std::string bytes(count * ByteWidth(type), '\0');
    for (int64_t i = 0; i < count; ++i) {
      StoreElement(type, bytes.data(), i, pattern[i % pattern.size()]);
    }
    GS_ASSIGN_OR_RETURN(memory_.emplace_back(), context_->Allocate(std::ssize(bytes)));
    GS_RETURN_IF_ERROR(stream_->Upload(memory_.back().get(), bytes.data(), std::ssize(bytes)));
    return static_cast<char*>(memory_.back().get());
  }

  // Fails unless each of `count` elements is within `tolerance` of `expected`, or NaN like it.
  absl::Status Expect(ElementType type, void* data, int64_t count, double expected,
                      double tolerance = 0) const {
    std::string bytes(count * ByteWidth(type), '\0');
    GS_RETURN_IF_ERROR(stream_->Download(bytes.data(), data, std::ssize(bytes)));
    for (int64_t i = 0; i < count; ++i) {
      const double got = LoadElement(type, bytes.data(), i);
      if (std::isnan(expected) ? std::isnan(got) : std::abs(got - expected) <= tolerance) continue;
      return absl::DataLossError(absl::StrFormat("element %d is %.9g, not %.9g", i, got, expected));
    }
    return absl::OkStatus();
  }

  // Runs the heuristic's first answer with A of `a`, B, C and the bias of 1, and D of NaN at first.
  absl::Status ExpectLt(const GemmCall& call, double a, double expected, double tolerance = 0,
                        int64_t bias_offset = 0) {
    const int64_t workspace_bytes = cuda::LibraryWorkspaceFor(call, context_->gpu().capability);
    GS_ASSIGN_OR_RETURN(const auto matmul, cuda::LtMatmul::Create(*context_, call));
    const std::vector<cuda::LtChoice> answers = matmul.Heuristic(1, workspace_bytes);
    if (answers.empty()) return absl::FailedPreconditionError("the heuristic has no answer");
    const auto span = [&](const cuda::CallMatrix& matrix) {
      return cuda::SpanBytes(matrix, call.batch()) / ByteWidth(matrix.type());
    };
    GS_ASSIGN_OR_RETURN(char* lhs, Put(call.a().type(), span(call.a()), {a}));
    GS_ASSIGN_OR_RETURN(char* rhs, Put(call.b().type(), span(call.b()), {1}));
    GS_ASSIGN_OR_RETURN(char* ones, Put(call.d().type(), span(call.d()), {1}));
    GS_ASSIGN_OR_RETURN(char* d, Put(call.d().type(), span(call.d()), {kNan}));
    GS_ASSIGN_OR_RETURN(void* workspace, stream_->Scratch(workspace_bytes));
    GS_RETURN_IF_ERROR(matmul.Run(answers.front(), {lhs, rhs, ones, ones + bias_offset, d},
                                  workspace, workspace_bytes, stream_->handle()));
    return Expect(call.d().type(), d, span(call.d()), expected, tolerance);
  }

  // Two f32 products of matrices of 1, into a D of NaN.
  absl::Status ExpectClassic(int k, int64_t stride_a, int ld_d, int64_t stride_d, double expected) {
    GS_ASSIGN_OR_RETURN(Handle handle, stream_->BlasHandle());
    GS_ASSIGN_OR_RETURN(char* ones, Put(proto::F32, 2 * kSquare, {1}));
    GS_ASSIGN_OR_RETURN(char* d, Put(proto::F32, 2 * kSquare, {kNan}));
    const float alpha = 1;
    const float beta = 0;
    GS_RETURN_IF_ERROR(context_->blas().cublasGemmStridedBatchedEx(
        handle, cuda::kOpN, cuda::kOpN, kSide, kSide, k, &alpha, ones, cuda::kDataF32, kSide,
        stride_a, ones, cuda::kDataF32, kSide, kSquare, &beta, d, cuda::kDataF32, ld_d, stride_d, 2,
        cuda::kComputeF32, cuda::kGemmDefault));
    return Expect(proto::F32, d, 2 * kSquare, expected);
  }

  // Jacobi's method on matrices full of `value`. Leaves `info` in `failures`, and the eigenvalues.
  struct Solved {
    char* values;
    char* failures;
  };
  absl::StatusOr<Solved> Jacobi(int n, int batch, double value, bool capture = false) {
    GS_ASSIGN_OR_RETURN(const cuda::Solver* solver, context_->solver());
    GS_ASSIGN_OR_RETURN(Handle handle, stream_->SolverHandle());
    GS_ASSIGN_OR_RETURN(
        const cuda::Owned settings,
        context_->Make(solver->cusolverDnDestroySyevjInfo, solver->cusolverDnCreateSyevjInfo));
    GS_ASSIGN_OR_RETURN(char* matrices, Put(proto::F32, int64_t{batch} * n * n, {value}));
    GS_ASSIGN_OR_RETURN(char* values, Put(proto::F32, int64_t{batch} * n, {-1}));
    GS_ASSIGN_OR_RETURN(char* failures, Put(proto::I32, batch, {-1}));
    int elements = 0;
    GS_RETURN_IF_ERROR(solver->cusolverDnSsyevjBatched_bufferSize(
        handle, cuda::kWithEigenvectors, cuda::kFillLower, n, matrices, n, values, &elements,
        settings.get(), batch));
    GS_ASSIGN_OR_RETURN(void* work, stream_->Scratch(elements * ByteWidth(proto::F32)));
    const auto solve = [&] {
      return solver->cusolverDnSsyevjBatched(
          handle, cuda::kWithEigenvectors, cuda::kFillLower, n, matrices, n, values, work, elements,
          reinterpret_cast<int*>(failures), settings.get(), batch);
    };
    GS_RETURN_IF_ERROR(capture ? stream_->Capture({.call = solve}).status() : absl::OkStatus());
    GS_RETURN_IF_ERROR(solve());
    return Solved{values, failures};
  }

  // The last matrix, full of 1, has the eigenvalue n.
  absl::Status ExpectJacobi(int n, int batch, bool capture = false) {
    GS_ASSIGN_OR_RETURN(const Solved solved, Jacobi(n, batch, 1, capture));
    GS_RETURN_IF_ERROR(Expect(proto::I32, solved.failures, batch, 0));
    const int64_t last = (int64_t{batch} * n - 1) * ByteWidth(proto::F32);
    return Expect(proto::F32, solved.values + last, 1, n, 1e-4 * n);
  }

 private:
  std::unique_ptr<cuda::Context> context_;
  std::vector<DeviceMemory> memory_;
  std::unique_ptr<cuda::CudaStream> stream_;
};

GemmCall Call(ElementType type, int64_t batch = 1, int64_t side = kSide, int64_t k = kSide) {
  return cuda::DescribeCall(DenseGemm(type, batch, side, side, k)).value_or(GemmCall());
}

GemmCall WithEpilogue(GemmCall call, Gemm::Activation activation, int64_t bias_alignment = 0) {
  call.set_activation(activation);
  if (bias_alignment > 0) call.set_bias_buffer(0);
  call.set_bias_alignment(bias_alignment);
  return call;
}

absl::Status LtIgnoresD(Lab& lab) { return lab.ExpectLt(Call(proto::F32), 1, kSide); }

// TF32 and f16 would both lose the last bit.
absl::Status F32StaysF32(Lab& lab) {
  constexpr double kFine = 1 + 0x1p-12;
  return lab.ExpectLt(Call(proto::F32, 1, 256, 256), kFine, 256 * kFine);
}

absl::Status Tf32IsClose(Lab& lab) {
  GemmCall call = Call(proto::F32, 1, 256, 256);
  call.set_tf32(true);
  return lab.ExpectLt(call, 1.0 / 3, 256.0 / 3, 1e-3 * 256 / 3);
}

// The sum is far above the largest f16 until alpha scales it.
absl::Status HalvesAddInF32(Lab& lab) {
  GemmCall call = Call(proto::F16, 1, kSide, 8192);
  call.set_alpha(0x1p-13);
  return lab.ExpectLt(call, 1024, 1024);
}

absl::Status LtBroadcastsA(Lab& lab) {
  GemmCall call = Call(proto::F32, 3);
  call.mutable_a()->set_batch_stride(0);
  return lab.ExpectLt(call, 1, kSide);
}

absl::Status BatchesInterleave(Lab& lab) {
  GemmCall call = Call(proto::F32, 2);
  call.mutable_d()->set_ld(2 * kSide);
  call.mutable_d()->set_batch_stride(kSide);
  call.mutable_d()->set_alignment(kSide * ByteWidth(proto::F32));
  *call.mutable_c() = call.d();
  GS_RETURN_IF_ERROR(lab.ExpectLt(call, 1, kSide));
  return lab.ExpectClassic(kSide, kSquare, 2 * kSide, kSide, kSide);
}

absl::Status LtTakesLongBatches(Lab& lab) {
  return lab.ExpectLt(Call(proto::F32, 70000, 2, 2), 1, 2);
}

absl::Status EpiloguesExist(Lab& lab) {
  for (const ElementType type : {proto::F32, proto::F16, proto::BF16, proto::F64}) {
    for (const int64_t batch : {1, 3}) {
      GS_RETURN_IF_ERROR(
          lab.ExpectLt(WithEpilogue(Call(type, batch), Gemm::RELU, 256), 1, kSide + 1));
    }
  }
  return absl::OkStatus();
}

absl::Status ReluKeepsNan(Lab& lab) {
  return lab.ExpectLt(WithEpilogue(Call(proto::F32), Gemm::RELU), kNan, kNan);
}

// The epilogue is used for 16-bit results, whose steps must hide the error of the hardware's tanh.
absl::Status GeluIsClose(Lab& lab) {
  for (const double x : {-2.75, -1.0, -0.25, 0.5, 1.5, 2.75}) {
    const double gate = std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
    GS_RETURN_IF_ERROR(lab.ExpectLt(WithEpilogue(Call(proto::F32), Gemm::GELU_TANH), x / kSide,
                                    x * (1 + gate) / 2, kHardwareTanhError * std::abs(x) / 2));
  }
  return absl::OkStatus();
}

absl::Status BiasMayBeMisaligned(Lab& lab) {
  return lab.ExpectLt(WithEpilogue(Call(proto::F16, 1, 256), Gemm::UNRECOGNISED, 2), 1, kSide + 1,
                      0,
                      /*bias_offset=*/2);
}

absl::Status LtBroadcastsC(Lab& lab) {
  GemmCall call = Call(proto::F32, 3);
  call.set_adds_c(true);
  call.set_beta(1);
  call.mutable_c()->set_batch_stride(0);
  return lab.ExpectLt(call, 1, kSide + 1);
}

absl::Status ClassicBroadcastsA(Lab& lab) {
  return lab.ExpectClassic(kSide, 0, kSide, kSquare, kSide);
}

absl::Status EmptySumsAreWritten(Lab& lab) {
  return lab.ExpectClassic(0, kSquare, kSide, kSquare, 0);
}

absl::Status EmptyGridsLaunch(Lab& lab) {
  uint32_t nanoseconds = 0;
  void* argument = &nanoseconds;
  return lab.context().driver().cuLaunchKernel(lab.context().pause_kernel(), 0, 1, 1, 1, 1, 1, 0,
                                               lab.stream().handle(), &argument, nullptr);
}

absl::Status CaptureMayAllocate(Lab& lab) {
  DeviceMemory memory;
  const auto allocate = [&] {
    GS_ASSIGN_OR_RETURN(memory, lab.context().Allocate(kSquare));
    return lab.stream().Fill(memory.get(), 0, kSquare);
  };
  return lab.stream().Capture({.call = allocate}).status();
}

absl::Status JacobiTakesLargeMatrices(Lab& lab) { return lab.ExpectJacobi(48, 2); }
absl::Status JacobiTakesLongBatches(Lab& lab) { return lab.ExpectJacobi(2, 70000); }
absl::Status JacobiCanBeCaptured(Lab& lab) { return lab.ExpectJacobi(4, 2, /*capture=*/true); }

absl::Status JacobiPassesNanOn(Lab& lab) {
  GS_ASSIGN_OR_RETURN(const Lab::Solved solved, lab.Jacobi(4, 1, kNan));
  return lab.Expect(proto::F32, solved.values, 4, kNan);
}

template <absl::Status (*kExperiment)(Lab&)>
absl::Status InLab() {
  Lab lab;
  GS_RETURN_IF_ERROR(lab.Open());
  const cuda::Context::Scope scope(lab.context());
  return kExperiment(lab);
}

constexpr auto kAssumptions = std::to_array<Assumption>({
    {"with beta = 0, cuBLASLt does not read C", true, InLab<LtIgnoresD>},
    {"f32 products keep all their bits", true, InLab<F32StaysF32>},
    {"f16 products add up in f32 under our reduction mask", true, InLab<HalvesAddInF32>},
    {"cuBLASLt broadcasts A with a batch stride of 0", true, InLab<LtBroadcastsA>},
    {"the matrices of D may interleave", true, InLab<BatchesInterleave>},
    {"the GELU epilogue's tanh is as close as the check allows", true, InLab<GeluIsClose>},
    {"cuBLASLt takes batches above 65535", false, InLab<LtTakesLongBatches>},
    {"TF32 is within 1e-3", false, InLab<Tf32IsClose>},
    {"bias and ReLU epilogues exist for every type, batched too", false, InLab<EpiloguesExist>},
    {"the ReLU epilogue keeps NaN", false, InLab<ReluKeepsNan>},
    {"a bias may be aligned to less than 16 bytes", false, InLab<BiasMayBeMisaligned>},
    {"cuBLASLt broadcasts C with a batch stride of 0", false, InLab<LtBroadcastsC>},
    {"classic cuBLAS takes a batch stride of 0", false, InLab<ClassicBroadcastsA>},
    {"a batched product with K = 0 writes its result", false, InLab<EmptySumsAreWritten>},
    {"a grid may be empty", false, InLab<EmptyGridsLaunch>},
    {"memory may be allocated during capture", false, InLab<CaptureMayAllocate>},
    {"syevjBatched takes matrices above 32 x 32", false, InLab<JacobiTakesLargeMatrices>},
    {"syevjBatched takes batches above 65535", false, InLab<JacobiTakesLongBatches>},
    {"syevjBatched can be captured", false, InLab<JacobiCanBeCaptured>},
    {"syevjBatched turns NaN into NaN", false, InLab<JacobiPassesNanOn>},
});

}  // namespace

std::span<const Assumption> Assumptions() { return kAssumptions; }

}  // namespace gemmsmith::gpu_check
