// Attention as two calls of cuBLAS around a softmax kernel, for a chunk of the rows at a time.

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "compiler/backends/cuda/attention_code.h"
#include "compiler/backends/cuda/cublas_call.h"
#include "compiler/backends/cuda/families.h"
#include "compiler/backends/cuda/sequence.h"
#include "compiler/codegen/math/functions.h"

namespace gemmsmith::cuda {
namespace {

// A chunk's scores and probabilities then stay in the last cache of a large GPU, and still give
// each multiprocessor several tiles.
constexpr int64_t kScoreBytes = 16 << 20;

// In the order of the problem's buffers.
std::vector<proto::MatrixLayout*> LayoutsOf(proto::AttentionProblem& p) {
  std::vector<proto::MatrixLayout*> layouts = {p.mutable_q(), p.mutable_k(), p.mutable_v()};
  if (p.has_key_limit()) layouts.push_back(p.mutable_key_limit());
  if (p.has_key_start()) layouts.push_back(p.mutable_key_start());
  if (p.has_key_mask()) layouts.push_back(p.mutable_key_mask());
  for (int i = 0; i < p.score().inputs_size(); ++i)
    layouts.push_back(p.mutable_score()->mutable_inputs(i));
  layouts.push_back(p.mutable_o());
  return layouts;
}

// The matrices in the workspace, and the two products.
struct Parts {
  explicit Parts(const proto::Problem& whole) {
    const proto::AttentionProblem& p = whole.attention();
    Matrices like = ResultsOf(whole).front();
    like.columns = p.keys();
    scores = gpu::DenseLike(like, AccumulatorType(p), /*column_major=*/false, kLineMultiple);
    weights = gpu::DenseLike(like, p.v().type(), /*column_major=*/false, kLineMultiple);
    if (p.has_key_mask()) {
      Matrices v = OperandsOf(whole)[2];
      for (int i = 0; i < p.batch_size(); ++i) {
        if (p.key_mask().batch_strides(i) != 0) v.layout.set_batch_strides(i, 1);
      }
      values = gpu::DenseLike(v, v.type(), /*column_major=*/false, kLineMultiple);
    }
    proto::MatrixLayout keys = p.k();
    keys.set_row_stride(p.k().column_stride());
    keys.set_column_stride(p.k().row_stride());
    first = Product(p, p.q(), keys, scores.layout, p.keys(), p.key_size());
    second = Product(p, weights.layout, values ? values->layout : p.v(), p.o(), p.value_size(),
                     p.keys());
  }

  static proto::Problem Product(const proto::AttentionProblem& p, const proto::MatrixLayout& a,
                                const proto::MatrixLayout& b, const proto::MatrixLayout& d,
                                int64_t n, int64_t k) {
    proto::Problem problem = PlainGemm(a.type(), {p.queries(), n, k});
    proto::GemmProblem& gemm = *problem.mutable_gemm();
    *gemm.mutable_batch() = p.batch();
    *gemm.mutable_a() = a;
    *gemm.mutable_b() = b;
    *gemm.mutable_d() = d;
    gemm.set_allow_tf32(p.allow_tf32());
    return problem;
  }

  Matrices scores, weights;
  std::optional<Matrices> values;  // With zeros for the keys that do not exist, which may hold NaN.
  proto::Problem first, second;
};

// A warp has a row.
gpu::RoutineKernel SoftmaxKernel(const proto::Problem& problem, const Parts& parts,
                                 int64_t scores_at, int64_t weights_at) {
  const int threads = gpu::Resources().usual_threads();
  const int64_t count = parts.scores.count() * parts.scores.rows * gpu::kWarpSize;
  return {
      gpu::Buffers::Of(problem), llvm::divideCeilSigned(count, threads), threads,
      [=](gpu::Block& block) {
        Code& code = block.code();
        gpu::Digits digits(Min(block.thread_in_grid(), count - 1), count);
        const Val lane = digits.Take(gpu::kWarpSize);
        const Val row = digits.Take(parts.scores.rows);
        GS_ASSIGN_OR_RETURN(
            const AttentionCode attention,
            AttentionCode::Create(block.emitter(), problem, TakeItem(digits, parts.scores.batch)));
        const gpu::Matrix scores = attention.buffers().InWorkspace(scores_at, parts.scores);
        const auto each_key = [&](llvm::function_ref<void(Val)> body) {
          code.For(lane, parts.scores.columns, gpu::kWarpSize, body);
        };
        code.If(block.thread_in_grid() < count, [&] {
          const Cell maximum(attention.Number(-HUGE_VAL));
          each_key([&](Val key) {
            const Val score = attention.Score(row, key, scores.Get(row, key));
            scores.Set(row, key, score);
            maximum.Set(Max(score, maximum.Get()));
          });
          const Val shift = AttentionCode::Shift(MaxAcross(block, maximum.Get(), gpu::kWarpSize));
          const auto weight = [&](Val key) {
            return ExpOfNonPositive(scores.Get(row, key) - shift);
          };
          const Cell part(attention.Number(0));
          each_key([&](Val key) { part.Set(part.Get() + weight(key)); });
          const Val total = SumAcross(block, part.Get(), gpu::kWarpSize);
          each_key([&](Val key) {
            attention.buffers()
                .InWorkspace(weights_at, parts.weights)
                .Set(row, key, attention.Normalize(weight(key), total));
          });
        });
        return absl::OkStatus();
      }};
}

gpu::RoutineKernel MaskKernel(const proto::Problem& problem, const Matrices& values, int64_t at) {
  const int lanes = gpu::ContiguousLanes(values, gpu::Run::InRow(kLineMultiple));
  return FillKernel({}, gpu::Buffers::Of(problem), values, lanes,
                    [=](Emitter& emitter, const Vals& item, Val key, Val feature) {
                      GS_ASSIGN_OR_RETURN(const AttentionCode attention,
                                          AttentionCode::Create(emitter, problem, item));
                      const Val stored = attention.buffers().Named("V").Stored(
                          key, feature, gpu::Run::InRow(lanes));
                      attention.buffers()
                          .InWorkspace(at, values)
                          .Put(key, feature, Select(attention.Exists(key), stored, 0));
                      return absl::OkStatus();
                    });
}

class ChunkPlanner {
 public:
  ChunkPlanner(const CudaTarget& target, const proto::Problem& problem, KernelSources& kernels)
      : target_(target), kernels_(kernels), sequence_(problem) {}

  // Cuts the dimensions from `dimension` on, of which the queries are the last, until chunks fit.
  absl::Status Cut(const proto::Problem& problem, const Sequence::Places& buffers, int dimension) {
    const proto::AttentionProblem& p = problem.attention();
    const int64_t bytes =
        ResultsOf(problem)[0].count() * p.queries() * p.keys() * ByteWidth(AccumulatorType(p));
    if (bytes <= kScoreBytes || dimension > p.batch_size()) return Add(problem, buffers);
    const bool cuts_rows = dimension == p.batch_size();
    const int64_t size = cuts_rows ? p.queries() : p.batch(dimension);
    const int64_t length = std::max<int64_t>(kScoreBytes / (bytes / size), 1);
    for (int64_t first = 0; first < size; first += length) {
      proto::Problem chunk = problem;
      proto::AttentionProblem& part = *chunk.mutable_attention();
      const int64_t own = std::min(length, size - first);
      cuts_rows ? part.set_queries(own) : part.set_batch(dimension, own);
      Sequence::Places moved = buffers;
      for (auto [place, layout] : llvm::zip(moved, LayoutsOf(part))) {
        const bool has_queries =
            layout != &part.k() && layout != &part.v() && layout != &part.key_mask();
        const int64_t stride = !cuts_rows    ? layout->batch_strides(dimension)
                               : has_queries ? layout->row_stride()
                                             : 0;
        place.offset += first * stride * ByteWidth(layout->type());
        if (size > 1) LowerAlignment(*layout, length * stride);
      }
      GS_RETURN_IF_ERROR(Cut(chunk, moved, dimension + 1));
    }
    return absl::OkStatus();
  }

  proto::RoutinePlan Finish() const { return sequence_.Finish(); }

 private:
  absl::Status Add(const proto::Problem& chunk, const Sequence::Places& buffers) {
    const Parts parts(chunk);
    // No chunk is larger than the first.
    if (places_.empty()) {
      places_ = {sequence_.Reserve(parts.scores), sequence_.Reserve(parts.weights)};
      if (parts.values) places_.push_back(sequence_.Reserve(*parts.values));
    }
    std::string key = chunk.SerializeAsString();
    for (const Sequence::Place& place : places_) absl::StrAppend(&key, " ", place.offset);
    GS_ASSIGN_OR_RETURN(const proto::RoutinePlan first,
                        PlanLibraryGemm(target_, parts.first, kernels_));
    GS_ASSIGN_OR_RETURN(const proto::RoutinePlan second,
                        PlanLibraryGemm(target_, parts.second, kernels_));
    sequence_.Add(first, {buffers[0], buffers[1], places_[0]});
    GS_RETURN_IF_ERROR(
        sequence_.Add(SoftmaxKernel(chunk, parts, places_[0].offset, places_[1].offset)
                          .AddTo(kernels_, "softmax", key),
                      buffers));
    if (parts.values) {
      GS_RETURN_IF_ERROR(sequence_.Add(
          MaskKernel(chunk, *parts.values, places_[2].offset).AddTo(kernels_, "mask", key),
          buffers));
    }
    sequence_.Add(second, {places_[1], parts.values ? places_[2] : buffers[2], buffers.back()});
    return absl::OkStatus();
  }

  const CudaTarget& target_;
  KernelSources& kernels_;
  Sequence sequence_;
  Sequence::Places places_;  // Of the scores, the weights and the values.
};

class DecomposedAttentions final : public gpu::NamedFamily {
 public:
  explicit DecomposedAttentions(const CudaTarget& target)
      : NamedFamily("decomposed", 0), target_(target) {}

  Configurations List(const proto::Problem& problem, bool /*exhaustive*/) const override {
    return problem.has_attention() ? Configurations{{Named({})}} : Configurations();
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& /*algorithm*/,
                                          KernelSources& kernels) const override {
    GS_RETURN_IF_ERROR(CheckDecomposedAttention(problem));
    ChunkPlanner planner(target_, problem, kernels);
    GS_RETURN_IF_ERROR(planner.Cut(problem, Sequence(problem).buffers(), 0));
    return planner.Finish();
  }

  std::string Summarize(const proto::Algorithm& /*algorithm*/) const override {
    return "cuBLASLt twice, around a softmax kernel";
  }

 private:
  CudaTarget target_;
};

}  // namespace

absl::Status CheckDecomposedAttention(const proto::Problem& problem) {
  GS_RETURN_IF_ERROR(CheckAttentionTypes(problem));
  const Parts parts(problem);
  GS_RETURN_IF_ERROR(DescribeCall(parts.first).status());
  return DescribeCall(parts.second).status();
}

std::unique_ptr<AlgorithmFamily> CreateDecomposedAttentions(const CudaTarget& target) {
  return std::make_unique<DecomposedAttentions>(target);
}

absl::StatusOr<proto::RoutinePlan> PlanOwnAttention(const CudaTarget& target,
                                                    const proto::Problem& problem,
                                                    KernelSources& kernels) {
  absl::StatusOr<proto::RoutinePlan> plan;
  for (const auto create :
       {CreateDecodeAttentions, CreateFlashAttentions, CreateDecomposedAttentions}) {
    const std::unique_ptr<AlgorithmFamily> family = create(target);
    const Configurations list = family->List(problem, /*exhaustive=*/false);
    if (!list.algorithms.empty()) plan = family->Plan(problem, list.algorithms.front(), kernels);
    if (plan.ok()) break;
  }
  return plan;
}

}  // namespace gemmsmith::cuda
