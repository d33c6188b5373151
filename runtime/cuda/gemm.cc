#include "runtime/cuda/gemm.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/cuda/cuda_stream.h"
#include "runtime/cuda/lt_matmul.h"
#include "runtime/status_macros.h"

namespace gemmsmith::cuda {
namespace {

using Algorithm = proto::CudaAlgorithm;
using Gemm = proto::GemmProblem;

// Classic cuBLAS can fail to allocate with less.
constexpr int64_t kLeastWorkspace = 16 << 10;
constexpr int64_t kMostSplits = 32;

// Classic kernels put the batch on a grid's z axis.
constexpr int64_t kLargestClassicBatch = 65535;

// From Ampere on, classic cuBLAS ignores its algorithm argument.
constexpr int kAmpere = 80;
constexpr int kHopper = 90;

// Leaves room for answers that we filter out.
constexpr int kAnswersForDefault = 4;

int64_t RoundUp(int64_t bytes) {
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

template <typename Void>
Void* Offset(Void* address, int64_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  return static_cast<Byte*>(address) + bytes;
}

bool Broadcasts(const GemmCall& call) {
  return call.batch > 1 && (call.a.batch_stride == 0 || call.b.batch_stride == 0);
}

bool ClassicSeparates(const GemmCall& call) { return call.has_epilogue() || call.has_zero_scale(); }

// One library call for each trip, which a kernel of ours may follow.
class GemmRoutine : public Routine {
 public:
  GemmRoutine(const Context& context, const GemmCall& call, bool separate, int64_t workspace_bytes)
      : context_(context),
        call_(call),
        library_call_(separate ? call.Product() : call),
        workspace_bytes_(workspace_bytes),
        separate_(separate) {}

  absl::Status FindEpilogue() {
    GS_ASSIGN_OR_RETURN(epilogue_, context_.SupportKernel(
                                       absl::StrCat("epilogue_", ElementTypeName(call_.d.type))));
    return absl::OkStatus();
  }

  absl::Status Run(Stream& stream, std::span<void* const> buffers, void* workspace) const final {
    CudaStream& cuda = CudaStream::From(stream);
    const Context::Scope scope(context_);
    for (int trip = 0; trip < call_.trips(); ++trip) {
      const auto at = [&](const CallMatrix& matrix) {
        return Offset(buffers[matrix.buffer], matrix.trip_bytes[trip]);
      };
      const CallAddresses whole = {at(call_.a), at(call_.b), call_.has_c ? at(call_.c) : nullptr,
                                   call_.has_bias() ? buffers[call_.bias_buffer] : nullptr,
                                   at(call_.d)};
      CallAddresses product = whole;
      if (separate_ && call_.StagingBytes() > 0) product.d = Offset(workspace, workspace_bytes_);
      GS_RETURN_IF_ERROR(Multiply(cuda, product, workspace));
      if (separate_) GS_RETURN_IF_ERROR(Finish(cuda, product.d, whole));
    }
    return absl::OkStatus();
  }

 protected:
  const Context& context() const { return context_; }
  const GemmCall& library_call() const { return library_call_; }
  int64_t workspace_bytes() const { return workspace_bytes_; }

 private:
  virtual absl::Status Multiply(CudaStream& stream, const CallAddresses& addresses,
                                void* workspace) const = 0;

  absl::Status Finish(CudaStream& stream, const void* product, const CallAddresses& at) const {
    const CallMatrix& sums = library_call_.d;
    const int64_t count = call_.batch * call_.m * call_.n;
    return stream.LaunchThreads(epilogue_, count, count, call_.m, call_.n, product, sums.ld,
                                sums.batch_stride, at.c, call_.c.ld, call_.c.batch_stride, at.d,
                                call_.d.ld, call_.d.batch_stride, at.bias, call_.alpha, call_.beta,
                                static_cast<int32_t>(call_.activation));
  }

  const Context& context_;
  GemmCall call_;
  GemmCall library_call_;
  int64_t workspace_bytes_;
  bool separate_;
  Handle epilogue_ = nullptr;
};

class ClassicRoutine final : public GemmRoutine {
 public:
  ClassicRoutine(const Context& context, const GemmCall& call, int algorithm, int64_t workspace)
      : GemmRoutine(context, call, ClassicSeparates(call), workspace), algorithm_(algorithm) {}

 private:
  absl::Status Multiply(CudaStream& stream, const CallAddresses& at,
                        void* workspace) const override {
    const Blas& blas = context().blas();
    const GemmCall& call = library_call();
    GS_ASSIGN_OR_RETURN(Handle handle, stream.BlasHandle());
    GS_RETURN_IF_ERROR(blas.cublasSetWorkspace_v2(handle, workspace, workspace_bytes()));

    Scale alpha(call.alpha, call.accumulator());
    Scale beta(0, call.accumulator());
    const auto narrow = [](int64_t size) { return static_cast<int>(size); };
    const auto op = [](const CallMatrix& matrix) { return matrix.transposed ? kOpT : kOpN; };
    const int in = DataTypeOf(call.a.type);
    const int out = DataTypeOf(call.d.type);
    // The manual forbids a batch stride of 0.
    const int64_t step = Broadcasts(call) ? 1 : kLargestClassicBatch;
    for (int64_t first = 0; first < call.batch; first += step) {
      const auto skip = [&](auto* address, const CallMatrix& matrix) {
        return Offset(address, first * matrix.batch_stride * ByteWidth(matrix.type));
      };
      const int count = narrow(std::min(step, call.batch - first));
      if (count == 1) {
        GS_RETURN_IF_ERROR(blas.cublasGemmEx(
            handle, op(call.a), op(call.b), narrow(call.m), narrow(call.n), narrow(call.k),
            alpha.address(), skip(at.a, call.a), in, narrow(call.a.ld), skip(at.b, call.b), in,
            narrow(call.b.ld), beta.address(), skip(at.d, call.d), out, narrow(call.d.ld),
            ComputeTypeOf(call), algorithm_));
      } else {
        GS_RETURN_IF_ERROR(blas.cublasGemmStridedBatchedEx(
            handle, op(call.a), op(call.b), narrow(call.m), narrow(call.n), narrow(call.k),
            alpha.address(), skip(at.a, call.a), in, narrow(call.a.ld), call.a.batch_stride,
            skip(at.b, call.b), in, narrow(call.b.ld), call.b.batch_stride, beta.address(),
            skip(at.d, call.d), out, narrow(call.d.ld), call.d.batch_stride, count,
            ComputeTypeOf(call), algorithm_));
      }
    }
    return absl::OkStatus();
  }

  int algorithm_;
};

// A descriptor set with the algorithm that it runs.
struct LtPlan {
  LtMatmul matmul;
  LtChoice choice;
  bool separate;
};

class LtRoutine final : public GemmRoutine {
 public:
  LtRoutine(const Context& context, const GemmCall& call, LtPlan plan, int64_t workspace)
      : GemmRoutine(context, call, plan.separate, workspace), plan_(std::move(plan)) {}

 private:
  absl::Status Multiply(CudaStream& stream, const CallAddresses& addresses,
                        void* workspace) const override {
    const std::lock_guard lock(mutex_);
    return plan_.matmul.Run(plan_.choice, addresses, workspace, workspace_bytes(), stream.handle());
  }

  LtPlan plan_;
  mutable std::mutex mutex_;
};

// A ReLU must pass NaN on, and cuBLASLt does not say whether its own does. So we try it.
absl::Status CheckNanSurvives(const Context& context, const GemmCall& call, const LtPlan& plan) {
  if (plan.separate || call.activation != Gemm::RELU) return absl::OkStatus();
  const int64_t input_bytes =
      std::max({call.a.SpanBytes(call.batch), call.b.SpanBytes(call.batch),
                call.has_c ? call.c.SpanBytes(call.batch) : call.m * ByteWidth(call.d.type)});
  const int64_t width = ByteWidth(call.d.type);
  GS_ASSIGN_OR_RETURN(const DeviceMemory nans, context.Allocate(input_bytes));
  GS_ASSIGN_OR_RETURN(const DeviceMemory d, context.Allocate(call.d.SpanBytes(call.batch)));
  GS_ASSIGN_OR_RETURN(const DeviceMemory workspace, context.Allocate(plan.choice.workspace_bytes));
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<CudaStream> stream, CudaStream::Create(context));
  GS_RETURN_IF_ERROR(stream->Fill(nans.get(), 0xFF, input_bytes));
  GS_RETURN_IF_ERROR(stream->Fill(d.get(), 0, width));
  GS_RETURN_IF_ERROR(
      plan.matmul.Run(plan.choice, {nans.get(), nans.get(), nans.get(), nans.get(), d.get()},
                      workspace.get(), plan.choice.workspace_bytes, stream->handle()));
  double first = 0;
  GS_RETURN_IF_ERROR(stream->Download(&first, d.get(), width));
  if (std::isnan(LoadElement(call.d.type, &first, 0))) return absl::OkStatus();
  return absl::FailedPreconditionError("this algorithm's ReLU turns NaN into a number");
}

// The heuristic's first answer: with the epilogue unless `separate`, and failing that without.
std::optional<LtPlan> AskHeuristic(const Context& context, const GemmCall& call, bool separate,
                                   int64_t workspace) {
  absl::StatusOr<LtMatmul> matmul = LtMatmul::Create(context, separate ? call.Product() : call);
  if (!matmul.ok()) return std::nullopt;
  const std::vector<LtChoice> answers = matmul->Heuristic(kAnswersForDefault, workspace);
  if (!answers.empty()) {
    LtPlan plan = {*std::move(matmul), answers.front(), separate};
    if (CheckNanSurvives(context, call, plan).ok()) return plan;
  }
  if (separate || !call.has_epilogue()) return std::nullopt;
  return AskHeuristic(context, call, /*separate=*/true, workspace);
}

Algorithm Classic(int number, int64_t workspace) {
  Algorithm algorithm;
  algorithm.mutable_cublas()->set_algorithm(number);
  algorithm.set_library_workspace_bytes(workspace);
  return algorithm;
}

Algorithm Lt(const LtChoice& choice, bool separate) {
  Algorithm algorithm;
  *algorithm.mutable_cublas_lt()->mutable_config() = choice.config;
  algorithm.mutable_cublas_lt()->set_separate_epilogue(separate);
  algorithm.set_library_workspace_bytes(RoundUp(choice.workspace_bytes));
  return algorithm;
}

// The heuristic's answers that can be recorded, which means rebuilt from their attributes.
std::vector<LtChoice> RecordableAnswers(const LtMatmul& matmul, int count, int64_t workspace) {
  std::vector<LtChoice> answers;
  for (const LtChoice& answer : matmul.Heuristic(count, workspace)) {
    absl::StatusOr<LtChoice> rebuilt = matmul.Rebuild(answer.config, workspace);
    if (rebuilt.ok()) answers.push_back(*std::move(rebuilt));
  }
  return answers;
}

absl::StatusOr<std::vector<Algorithm>> LtCandidates(const Context& context, const GemmCall& call,
                                                    const LtPlan& first, int64_t workspace,
                                                    bool exhaustive) {
  const std::vector<LtChoice> answers =
      RecordableAnswers(first.matmul, exhaustive ? 64 : 16, workspace);
  const LtMatmul::Budget budget =
      exhaustive ? LtMatmul::Budget{1000, 200'000} : LtMatmul::Budget{32, 2000};
  std::vector<Algorithm> candidates;
  candidates.reserve(answers.size());
  for (const LtChoice& choice : answers) candidates.push_back(Lt(choice, first.separate));
  if (answers.empty() ||
      answers.front().config.SerializeAsString() != first.choice.config.SerializeAsString()) {
    Algorithm& unnamed = *candidates.emplace(candidates.begin());
    unnamed.mutable_cublas_lt()->set_separate_epilogue(first.separate);
    unnamed.set_library_workspace_bytes(workspace);
  }
  // An epilogue narrows the library's choice of kernels, sometimes by more than it saves.
  if (call.has_epilogue() && !first.separate) {
    GS_ASSIGN_OR_RETURN(const LtMatmul plain, LtMatmul::Create(context, call.Product()));
    const std::vector<LtChoice> others = RecordableAnswers(plain, exhaustive ? 8 : 2, workspace);
    for (size_t i = 0; i < others.size(); ++i) {
      const auto position = static_cast<int64_t>(std::min(2 + 4 * i, candidates.size()));
      candidates.insert(candidates.begin() + position, Lt(others[i], /*separate=*/true));
    }
  }
  for (const LtChoice& choice : first.matmul.Search(answers, budget, workspace)) {
    candidates.push_back(Lt(choice, first.separate));
  }
  return candidates;
}

absl::StatusOr<std::unique_ptr<GemmRoutine>> MakeRoutine(const Context& context,
                                                         const GemmCall& call,
                                                         const Algorithm& algorithm) {
  const int64_t workspace = algorithm.library_workspace_bytes();
  if (algorithm.has_cublas()) {
    return std::make_unique<ClassicRoutine>(context, call, algorithm.cublas().algorithm(),
                                            workspace);
  }
  const bool separate = algorithm.cublas_lt().separate_epilogue();
  if (!algorithm.cublas_lt().has_config()) {
    std::optional<LtPlan> plan = AskHeuristic(context, call, separate, workspace);
    if (plan) return std::make_unique<LtRoutine>(context, call, *std::move(plan), workspace);
    return std::make_unique<ClassicRoutine>(context, call, kGemmDefault, workspace);
  }
  GS_ASSIGN_OR_RETURN(LtMatmul matmul, LtMatmul::Create(context, separate ? call.Product() : call));
  GS_ASSIGN_OR_RETURN(LtChoice choice, matmul.Rebuild(algorithm.cublas_lt().config(), workspace));
  LtPlan plan = {std::move(matmul), std::move(choice), separate};
  GS_RETURN_IF_ERROR(CheckNanSurvives(context, call, plan));
  return std::make_unique<LtRoutine>(context, call, std::move(plan), workspace);
}

}  // namespace

int64_t LibraryWorkspaceFor(const GemmCall& call, int capability) {
  const double recommended = capability >= kHopper ? 32 << 20 : 4 << 20;
  // Split-K keeps one copy of D for each share.
  const double copies = static_cast<double>(kMostSplits * ByteWidth(call.accumulator()) * call.m) *
                        static_cast<double>(call.n * call.batch);
  return RoundUp(static_cast<int64_t>(std::min(recommended, copies + kLeastWorkspace)));
}

int64_t GemmWorkspaceBytes(const GemmCall& call, const Algorithm& algorithm) {
  const proto::CublasLtGemm& lt = algorithm.cublas_lt();
  const bool may_separate = lt.separate_epilogue() || (!lt.has_config() && ClassicSeparates(call));
  return algorithm.library_workspace_bytes() + (may_separate ? call.StagingBytes() : 0);
}

absl::Status CheckClassic(const GemmCall& call, const Algorithm& algorithm, int capability) {
  if (algorithm.library_workspace_bytes() < kLeastWorkspace) {
    return absl::InvalidArgumentError(
        absl::StrCat("cuBLAS needs a workspace of ", kLeastWorkspace, " bytes or more"));
  }
  const int number = algorithm.cublas().algorithm();
  // The tensor algorithms may round f32 operands to f16.
  const bool known = (number >= 0 && number <= kGemmLastAlgorithm) ||
                     (number >= kGemmFirstTensorAlgorithm && number <= kGemmLastTensorAlgorithm &&
                      call.a.type == proto::F16);
  if (number == kGemmDefault || (known && capability < kAmpere)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("cuBLAS has no algorithm ", number, " for ",
                                                 ElementTypeName(call.a.type), " on sm_",
                                                 capability));
}

absl::StatusOr<std::vector<Algorithm>> GemmCandidates(const Context& context, const GemmCall& call,
                                                      bool exhaustive) {
  const int capability = context.gpu().capability;
  const int64_t workspace = LibraryWorkspaceFor(call, capability);
  std::vector<Algorithm> candidates;
  if (const auto first = AskHeuristic(context, call, call.has_zero_scale(), workspace)) {
    GS_ASSIGN_OR_RETURN(candidates, LtCandidates(context, call, *first, workspace, exhaustive));
    // Classic cuBLAS would need a call for each matrix.
    if (Broadcasts(call)) return candidates;
  }
  candidates.insert(candidates.begin() + (candidates.empty() ? 0 : 1),
                    Classic(kGemmDefault, workspace));
  for (int number = 0; number <= kGemmLastTensorAlgorithm; ++number) {
    Algorithm classic = Classic(number, workspace);
    if (CheckClassic(call, classic, capability).ok()) candidates.push_back(std::move(classic));
  }
  return candidates;
}

absl::StatusOr<std::unique_ptr<Routine>> PrepareGemm(const Context& context, const GemmCall& call,
                                                     const Algorithm& algorithm) {
  GS_ASSIGN_OR_RETURN(std::unique_ptr<GemmRoutine> routine, MakeRoutine(context, call, algorithm));
  GS_RETURN_IF_ERROR(routine->FindEpilogue());
  return routine;
}

}  // namespace gemmsmith::cuda
