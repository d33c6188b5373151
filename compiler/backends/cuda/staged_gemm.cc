// GEMMs that cuBLAS takes only with help: kernels of ours first gather a convolution's windows or
// decode a weight, and afterwards apply any epilogue.

#include <algorithm>
#include <optional>

#include "base/status_macros.h"
#include "compiler/backends/cuda/cublas_call.h"
#include "compiler/backends/cuda/families.h"
#include "compiler/backends/cuda/stages.h"
#include "runtime/axes.h"

namespace gemmsmith::cuda {
namespace {

// A block of decoded weights stays in the last cache until the library has read it.
constexpr int64_t kDecodedElements = 1 << 22;

// The library's own problem, and those of its matrices that lie in the workspace.
struct Staging {
  proto::Problem inner;
  std::optional<Matrices> a, b, product;
};

// The windows along one dimension have plain strides, but are no matrix to the library.
bool IsGathered(const proto::GemmProblem& gemm) {
  const proto::MatrixLayout& a = gemm.a();
  const bool has_rows =
      (a.column_stride() == 1 || gemm.k() == 1) && (a.row_stride() >= gemm.k() || gemm.m() == 1);
  const bool has_columns =
      (a.row_stride() == 1 || gemm.m() == 1) && (a.column_stride() >= gemm.m() || gemm.k() == 1);
  return HoldsWindows(a) || !a.row_axes().empty() || !(has_rows || has_columns);
}

absl::StatusOr<Staging> Stage(const proto::Problem& problem) {
  const proto::GemmProblem& gemm = problem.gemm();
  const std::vector<Matrices> operands = OperandsOf(problem);
  // The factors must keep every bit, so only numbers that are rounded to A's type can be in it.
  const ElementType of_b = gemm.has_encoding() ? gemm.encoding().rounds_to() : gemm.b().type();
  const ElementType type = of_b == gemm.a().type() ? of_b : AccumulatorType(gemm);
  Staging staging = {problem};
  proto::GemmProblem& inner = *staging.inner.mutable_gemm();
  inner.clear_encoding();
  if (IsGathered(gemm) || gemm.a().type() != type) {
    staging.a = gpu::DenseLike(operands[0], type, /*column_major=*/false, kLineMultiple);
    *inner.mutable_a() = staging.a->layout;
  }
  if (gemm.b().type() != type) {
    Matrices numbers = operands[1];
    for (const Matrices& parameter : ParametersOf(gemm)) {
      for (int i = 0; i < gemm.batch_size(); ++i) {
        if (parameter.layout.batch_strides(i) != 0) numbers.layout.set_batch_strides(i, 1);
      }
    }
    staging.b = gpu::DenseLike(numbers, type, gpu::IsColumnMajor(numbers), kLineMultiple);
    *inner.mutable_b() = staging.b->layout;
  }
  if (DescribeCall(staging.inner).ok()) return staging;
  inner.set_alpha(1);
  inner.clear_c();
  inner.clear_bias();
  inner.clear_epilogue();
  inner.clear_activation();
  staging.product =
      gpu::DenseLike(ResultsOf(staging.inner)[0], AccumulatorType(gemm), /*column_major=*/false);
  *inner.mutable_d() = staging.product->layout;
  GS_RETURN_IF_ERROR(DescribeCall(staging.inner).status());
  return staging;
}

class StagedGemms final : public gpu::NamedFamily {
 public:
  explicit StagedGemms(const CudaTarget& target) : NamedFamily("staged", 0), target_(target) {}

  Configurations List(const proto::Problem& problem, bool /*exhaustive*/) const override {
    if (!problem.has_gemm() || DescribeCall(problem).ok()) return {};
    return {{Named({})}};
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& /*algorithm*/,
                                          KernelSources& kernels) const override {
    GS_RETURN_IF_ERROR(CheckStagedGemm(problem));
    const proto::GemmProblem& gemm = problem.gemm();
    const gpu::Form form = gpu::FormOfWeight(gemm, target_.gpu);
    GS_ASSIGN_OR_RETURN(const proto::RoutinePlan start, gpu::PlanForm(problem, form, {}, kernels));
    Sequence sequence(problem, start);
    GS_ASSIGN_OR_RETURN(const Staging whole, Stage(problem));
    // Blocks start at multiples of the greatest alignment, and so keep their matrices' own.
    const int64_t width =
        whole.b && whole.b->count() == 1
            ? std::min(gemm.n(), AlignBuffer(std::max<int64_t>(kDecodedElements / gemm.k(), 1)))
            : gemm.n();
    Sequence::Place a, b, product;
    for (int64_t first = 0; first < gemm.n(); first += width) {
      proto::Problem block = problem;
      block.mutable_gemm()->set_n(std::min(width, gemm.n() - first));
      GS_ASSIGN_OR_RETURN(const Staging staging, Stage(block));
      if (first == 0 && staging.a) a = sequence.Reserve(*staging.a);
      if (first == 0 && staging.b) b = sequence.Reserve(*staging.b);
      if (first == 0 && staging.product) product = sequence.Reserve(*staging.product);

      const Stages stages = {block, form, FromColumn(problem, form, sequence, first), sequence,
                             kernels};
      if (first == 0 && staging.a) GS_RETURN_IF_ERROR(stages.Copy(*staging.a, a));
      if (staging.b) GS_RETURN_IF_ERROR(stages.Copy(*staging.b, b));
      Sequence::Places buffers = {staging.a ? a : stages.buffers[0],
                                  staging.b ? b : stages.buffers[1]};
      const auto addends = stages.buffers.begin() + 2 + std::ssize(ParametersOf(gemm));
      if (!staging.product) buffers.insert(buffers.end(), addends, stages.buffers.end());
      if (staging.product) buffers.push_back(product);
      GS_ASSIGN_OR_RETURN(const proto::RoutinePlan call,
                          PlanLibraryGemm(target_, staging.inner, kernels));
      sequence.Add(call, buffers);
      if (staging.product) GS_RETURN_IF_ERROR(stages.Finish(*staging.product, product));
    }
    return sequence.Finish();
  }

  std::string Summarize(const proto::Algorithm& /*algorithm*/) const override {
    return "cuBLASLt heuristic, between kernels";
  }

 private:
  static Sequence::Places FromColumn(const proto::Problem& problem, gpu::Form form,
                                     const Sequence& sequence, int64_t column) {
    std::vector<Matrices> matrices = BuffersOf(problem);
    matrices[1] = gpu::StoredB(problem, form);
    Sequence::Places places = sequence.buffers();
    for (size_t i = 1; i < places.size(); ++i)
      places[i].offset = matrices[i].Offset(0, 0, column) * ByteWidth(matrices[i].type());
    return places;
  }

  CudaTarget target_;
};

}  // namespace

absl::Status CheckStagedGemm(const proto::Problem& problem) {
  if (!problem.has_gemm()) return WrongKindOfProblem();
  const proto::GemmProblem& gemm = problem.gemm();
  GS_RETURN_IF_ERROR(gpu::CheckGeneratedGemm(gemm));
  const bool is_narrow_weight =
      gemm.b().constant() && ByteWidth(gemm.b().type()) < ByteWidth(gemm.a().type());
  if (gemm.epilogue().gated() && gemm.b().type() != gemm.a().type())
    return absl::InvalidArgumentError("a block of decoded weights holds one half of a gate");
  // Any other GEMM is better off with its epilogue in the next kernel.
  if (!IsFloat(gemm.a().type()) || gemm.has_group_ends() ||
      !(IsGathered(gemm) || gemm.has_encoding() || is_narrow_weight ||
        (gemm.m() <= gpu::kFewRows && gemm.a().type() == gemm.b().type()))) {
    return absl::InvalidArgumentError("the problem gains nothing from kernels around cuBLAS");
  }
  return Stage(problem).status();
}

std::unique_ptr<AlgorithmFamily> CreateStagedGemms(const CudaTarget& target) {
  return std::make_unique<StagedGemms>(target);
}

}  // namespace gemmsmith::cuda
