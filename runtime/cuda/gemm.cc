#include "runtime/cuda/gemm.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <mutex>
#include <optional>
#include <utility>

#include "base/status_macros.h"
#include "runtime/cuda/cuda_stream.h"
#include "runtime/cuda/lt_matmul.h"

namespace gemmsmith::cuda {
namespace {

// Classic kernels put the batch on a grid's z axis.
constexpr int64_t kLargestClassicBatch = 65535;

// Leaves room for answers that we filter out.
constexpr int kAnswersForDefault = 4;

template <typename Void>
Void* Offset(Void* address, int64_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  return static_cast<Byte*>(address) + bytes;
}

// One library call for each trip, which a kernel of ours may follow.
class GemmRoutine final : public Routine {
 public:
  // Without `lt` it calls classic cuBLAS. With an `epilogue` the library computes only the product.
  GemmRoutine(const Context& context, const proto::CublasPlan& plan, std::optional<LtPlan> lt,
              std::unique_ptr<Kernel> epilogue)
      : context_(context), plan_(plan), lt_(std::move(lt)), epilogue_(std::move(epilogue)) {}

  absl::Status Run(Stream& any, DeviceAddresses buffers, DeviceAddress workspace) const override {
    CudaStream& stream = CudaStream::From(any);
    const GemmCall& call = plan_.call();
    for (int trip = 0; trip < call.d().trip_bytes_size(); ++trip) {
      const auto at = [&](const CallMatrix& matrix) {
        return buffers[matrix.buffer()].pointer() + matrix.trip_bytes(trip);
      };
      char* c = call.adds_c() ? at(call.c()) : nullptr;
      char* bias = call.has_bias_buffer() ? buffers[call.bias_buffer()].pointer() : nullptr;
      const bool staged = library_call().d().type() != call.d().type();
      char* product = staged ? workspace.pointer() + workspace_bytes() : at(call.d());
      const CallAddresses addresses = {at(call.a()), at(call.b()), c, bias, product};
      GS_RETURN_IF_ERROR(stream.Submit(
          {.addresses = {at(call.a()), at(call.b()), c, bias, product, workspace.pointer()},
           .caller = this,
           .call = [=, this, &stream] {
             return Multiply(stream, addresses, workspace.pointer());
           }}));
      if (epilogue_ == nullptr) continue;
      GS_RETURN_IF_ERROR(
          epilogue_->Launch(stream, std::array<DeviceAddress, 4>{product, c, bias, at(call.d())}));
    }
    return absl::OkStatus();
  }

  bool calls_library() const override { return true; }

 private:
  const GemmCall& library_call() const { return epilogue_ ? plan_.product() : plan_.call(); }
  int64_t workspace_bytes() const { return plan_.algorithm().library_workspace_bytes(); }

  absl::Status Multiply(CudaStream& stream, const CallAddresses& at, void* workspace) const {
    if (lt_) {
      const std::lock_guard lock(mutex_);
      return lt_->matmul.Run(lt_->choice, at, workspace, workspace_bytes(), stream.handle());
    }
    const Blas& blas = context_.blas();
    const GemmCall& call = library_call();
    const int algorithm =
        plan_.algorithm().has_cublas() ? plan_.algorithm().cublas().algorithm() : kGemmDefault;
    GS_ASSIGN_OR_RETURN(Handle handle, stream.BlasHandle());
    GS_RETURN_IF_ERROR(blas.cublasSetWorkspace_v2(handle, workspace, workspace_bytes()));

    Scale alpha(call.alpha(), call.accumulator());
    Scale beta(0, call.accumulator());
    const auto narrow = [](int64_t size) { return static_cast<int>(size); };
    const auto op = [](const CallMatrix& matrix) { return matrix.transposed() ? kOpT : kOpN; };
    const int in = DataTypeOf(call.a().type());
    const int out = DataTypeOf(call.d().type());
    const int64_t step = Broadcasts(call) ? 1 : kLargestClassicBatch;
    for (int64_t first = 0; first < call.batch(); first += step) {
      const auto skip = [&](auto* address, const CallMatrix& matrix) {
        return Offset(address, first * matrix.batch_stride() * ByteWidth(matrix.type()));
      };
      const int count = narrow(std::min(step, call.batch() - first));
      if (count == 1) {
        GS_RETURN_IF_ERROR(blas.cublasGemmEx(
            handle, op(call.a()), op(call.b()), narrow(call.m()), narrow(call.n()),
            narrow(call.k()), alpha.address(), skip(at.a, call.a()), in, narrow(call.a().ld()),
            skip(at.b, call.b()), in, narrow(call.b().ld()), beta.address(), skip(at.d, call.d()),
            out, narrow(call.d().ld()), ComputeTypeOf(call), algorithm));
      } else {
        GS_RETURN_IF_ERROR(blas.cublasGemmStridedBatchedEx(
            handle, op(call.a()), op(call.b()), narrow(call.m()), narrow(call.n()),
            narrow(call.k()), alpha.address(), skip(at.a, call.a()), in, narrow(call.a().ld()),
            call.a().batch_stride(), skip(at.b, call.b()), in, narrow(call.b().ld()),
            call.b().batch_stride(), beta.address(), skip(at.d, call.d()), out,
            narrow(call.d().ld()), call.d().batch_stride(), count, ComputeTypeOf(call), algorithm));
      }
    }
    return absl::OkStatus();
  }

  const Context& context_;
  proto::CublasPlan plan_;
  std::optional<LtPlan> lt_;
  std::unique_ptr<Kernel> epilogue_;
  mutable std::mutex mutex_;  // For `lt_`.
};

// A ReLU must pass NaN on, and cuBLASLt does not say whether its own does. So we try it.
absl::Status CheckNanSurvives(const Context& context, const GemmCall& call, const LtPlan& plan) {
  if (plan.separate || call.activation() != proto::GemmProblem::RELU) return absl::OkStatus();
  const int64_t input_bytes = std::max(
      {SpanBytes(call.a(), call.batch()), SpanBytes(call.b(), call.batch()),
       call.adds_c() ? SpanBytes(call.c(), call.batch()) : call.m() * ByteWidth(call.d().type())});
  const int64_t width = ByteWidth(call.d().type());
  GS_ASSIGN_OR_RETURN(const DeviceMemory nans, context.Allocate(input_bytes));
  GS_ASSIGN_OR_RETURN(const DeviceMemory d, context.Allocate(SpanBytes(call.d(), call.batch())));
  GS_ASSIGN_OR_RETURN(const DeviceMemory workspace, context.Allocate(plan.choice.workspace_bytes));
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<CudaStream> stream, CudaStream::Create(context));
  GS_RETURN_IF_ERROR(stream->Fill(nans.get(), 0xFF, input_bytes));
  GS_RETURN_IF_ERROR(stream->Fill(d.get(), 0, width));
  GS_RETURN_IF_ERROR(
      plan.matmul.Run(plan.choice, {nans.get(), nans.get(), nans.get(), nans.get(), d.get()},
                      workspace.get(), plan.choice.workspace_bytes, stream->handle()));
  double first = 0;
  GS_RETURN_IF_ERROR(stream->Download(&first, d.get(), width));
  if (std::isnan(LoadElement(call.d().type(), &first, 0))) return absl::OkStatus();
  return absl::FailedPreconditionError("this algorithm's ReLU turns NaN into a number");
}

// Nothing if classic cuBLAS is to run.
absl::StatusOr<std::optional<LtPlan>> LoadLt(const Context& context,
                                             const proto::CublasPlan& plan) {
  const proto::CudaAlgorithm& algorithm = plan.algorithm();
  if (algorithm.has_cublas()) return std::nullopt;
  const int64_t workspace = algorithm.library_workspace_bytes();
  const bool separate = algorithm.cublas_lt().separate_epilogue();
  if (!algorithm.cublas_lt().has_config()) {
    return AskHeuristic(context, plan.call(), plan.product(), separate, workspace);
  }
  GS_ASSIGN_OR_RETURN(LtMatmul matmul,
                      LtMatmul::Create(context, separate ? plan.product() : plan.call()));
  GS_ASSIGN_OR_RETURN(LtChoice choice, matmul.Rebuild(algorithm.cublas_lt().config(), workspace));
  LtPlan lt = {std::move(matmul), std::move(choice), separate};
  GS_RETURN_IF_ERROR(CheckNanSurvives(context, plan.call(), lt));
  return lt;
}

}  // namespace

std::optional<LtPlan> AskHeuristic(const Context& context, const GemmCall& call,
                                   const GemmCall& product, bool separate, int64_t workspace) {
  absl::StatusOr<LtMatmul> matmul = LtMatmul::Create(context, separate ? product : call);
  if (!matmul.ok()) return std::nullopt;
  const std::vector<LtChoice> answers = matmul->Heuristic(kAnswersForDefault, workspace);
  if (!answers.empty()) {
    LtPlan plan = {*std::move(matmul), answers.front(), separate};
    if (CheckNanSurvives(context, call, plan).ok()) return plan;
  }
  if (separate || !HasEpilogue(call)) return std::nullopt;
  return AskHeuristic(context, call, product, /*separate=*/true, workspace);
}

absl::StatusOr<std::unique_ptr<Routine>> LoadGemm(const Context& context,
                                                  const proto::CublasPlan& plan,
                                                  const KernelLibrary& kernels) {
  GS_ASSIGN_OR_RETURN(std::optional<LtPlan> lt, LoadLt(context, plan));
  std::unique_ptr<Kernel> epilogue;
  if (lt ? lt->separate : plan.has_product()) {
    GS_ASSIGN_OR_RETURN(epilogue, kernels.Find(plan.epilogue()));
  }
  return std::make_unique<GemmRoutine>(context, plan, std::move(lt), std::move(epilogue));
}

}  // namespace gemmsmith::cuda
