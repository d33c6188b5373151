// Hands the blocks of a batch of GEMMs to threads, and prepacks constant operands.

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/cpu/routines/gemm.h"
#include "runtime/cpu/routines/gemm_loops.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

using proto::GeneratedGemm;

// Enough panels that a task reads a row-major source in runs of a kilobyte or more.
constexpr int64_t kPanelsPerPackingTask = 8;

// The elements in a run of a kilobyte or so, which a core's prefetcher can follow.
constexpr int64_t kLongRun = 256;

class GeneratedGemmRoutine final : public CpuRoutine {
 public:
  // `problem` has already been transposed, if the algorithm asks for that.
  GeneratedGemmRoutine(proto::GemmProblem problem, const GeneratedGemm& algorithm,
                       const CpuInfo& cpu)
      : CpuRoutine(cpu),
        loops_(problem, algorithm, cpu, kernels_),
        m_(problem.m()),
        n_(problem.n()),
        k_(problem.k()),
        row_blocks_(CeilDiv(m_, loops_.block_rows())),
        column_blocks_(CeilDiv(n_, loops_.block_columns())),
        transposed_(algorithm.transposed()),
        down_(algorithm.walk() == GeneratedGemm::DOWN),
        threads_(algorithm.threads()) {
    if (algorithm.b() == GeneratedGemm::PREPACKED) PlanPrepacking(problem);
    PlanCuts(algorithm);
    batch_ = BatchIndexOf(problem);
    memory_.workspace_bytes = threads_ * loops_.scratch_bytes();
  }

  absl::Status Pack(Stream& stream, int operand, const void* from, void* to) const override {
    if (memory_.packed.empty() || operand != memory_.packed.front().index) {
      return absl::InternalError(absl::StrFormat("this GEMM does not pack operand %d", operand));
    }
    const std::array<void*, 2> buffers = {const_cast<void*>(from), to};
    const int64_t groups = CeilDiv(loops_.panels(), kPanelsPerPackingTask);
    RunTasks(stream, threads_, distinct_b_.size() * groups, [&](int64_t task, int /*slot*/) {
      const Pointers item = distinct_b_.Locate(task / groups, buffers);
      loops_.Prepack(item[0], item[1], task % groups * kPanelsPerPackingTask,
                     kPanelsPerPackingTask);
    });
    return absl::OkStatus();
  }

  absl::Status Run(Stream& stream, std::span<void* const> buffers, void* workspace) const override {
    absl::InlinedVector<void*, 12> ordered(buffers.begin(), buffers.end());
    if (transposed_) std::swap(ordered[0], ordered[1]);
    const auto scratch = [&](int slot) {
      return static_cast<char*>(workspace) + slot * loops_.scratch_bytes();
    };
    for (int slot = 0; slot < threads_; ++slot) loops_.ResetScratch(scratch(slot));
    const int64_t blocks = row_blocks_ * column_blocks_;
    const auto run = [&](int64_t task, int first, int end, int slot) {
      const Rectangle part = PartOf(Block(blocks == 1 ? 0 : task % blocks), first, end);
      if (part.rows == 0 || part.columns == 0) return;
      const Pointers matrices = batch_.Locate(blocks == 1 ? task : task / blocks, ordered);
      loops_.RunBlock(matrices.data(), part, k_, scratch(slot));
    };
    RunTasks(stream, threads_, batch_.size() * blocks, cuts_, run);
    return absl::OkStatus();
  }

 private:
  // Neighbours share the operand that stays in cache.
  Rectangle Block(int64_t index) const {
    Rectangle block;
    if (index > 0) {
      block.row = (down_ ? index / column_blocks_ : index % row_blocks_) * loops_.block_rows();
      block.column =
          (down_ ? index % column_blocks_ : index / row_blocks_) * loops_.block_columns();
    }
    block.rows = std::min(loops_.block_rows(), m_ - block.row);
    block.columns = std::min(loops_.block_columns(), n_ - block.column);
    return block;
  }

  Rectangle PartOf(Rectangle block, int first, int end) const {
    if (end - first == cuts_.parts()) return block;
    int64_t& extent = cuts_rows_ ? block.rows : block.columns;
    const int64_t start = cuts_.Start(first, extent);
    (cuts_rows_ ? block.row : block.column) += start;
    extent = cuts_.Start(end, extent) - start;
    return block;
  }

  // Cuts the side that passes through the cache, unless it has only a few tiles.
  void PlanCuts(const GeneratedGemm& algorithm) {
    const bool reads_rows_of_b = algorithm.form() == GeneratedGemm::OUTER_PRODUCT &&
                                 algorithm.b() == GeneratedGemm::IN_PLACE;
    const int64_t width = RoundUp(reads_rows_of_b ? kLongRun : 1, loops_.tile_columns());
    const Cuts rows(loops_.block_rows(), loops_.tile_rows(), loops_.block_columns() * k_);
    const Cuts columns(loops_.block_columns(), width, loops_.block_rows() * k_);
    cuts_rows_ = down_ ? rows.parts() > 2 * columns.parts() : columns.parts() <= 2 * rows.parts();
    cuts_ = cuts_rows_ ? rows : columns;
  }

  // Gives B the batch strides of its packed form, in which a broadcast matrix is held once.
  void PlanPrepacking(proto::GemmProblem& problem) {
    const proto::MatrixLayout source = problem.b();
    proto::MatrixLayout& packed = *problem.mutable_b();
    std::vector<int64_t> sizes(problem.batch_size(), 1);
    std::vector<std::string> dimensions;
    int64_t bytes = loops_.panels() * loops_.panel_bytes();
    for (int i = problem.batch_size() - 1; i >= 0; --i) {
      if (source.batch_strides(i) == 0) continue;
      sizes[i] = problem.batch(i);
      packed.set_batch_strides(i, bytes / ByteWidth(source.type()));
      bytes *= sizes[i];
      dimensions.push_back(absl::StrFormat(" %d:%d", sizes[i], source.batch_strides(i)));
    }
    distinct_b_ = BatchIndex(sizes, std::array<const proto::MatrixLayout*, 2>{&source, &packed});
    memory_.packed.push_back(
        {.index = transposed_ ? 0 : 1,
         .bytes = bytes,
         .layout =
             absl::StrFormat("%s panels of %d from %d:%d %d:%d%s", ElementTypeName(source.type()),
                             loops_.panel_columns(), k_, source.row_stride(), n_,
                             source.column_stride(), absl::StrJoin(dimensions, ""))});
  }

  GemmLoops loops_;
  int64_t m_, n_, k_;
  int64_t row_blocks_, column_blocks_;
  bool transposed_, down_;
  int threads_;
  Cuts cuts_;
  bool cuts_rows_ = false;
  BatchIndex batch_;
  BatchIndex distinct_b_;  // Over B and its packed form.
};

}  // namespace

absl::StatusOr<std::unique_ptr<CpuRoutine>> CreateGeneratedGemm(const proto::GemmProblem& problem,
                                                                const GeneratedGemm& algorithm,
                                                                const CpuInfo& cpu) {
  proto::GemmProblem oriented = algorithm.transposed() ? Transposed(problem) : problem;
  GS_RETURN_IF_ERROR(CheckThreads(algorithm.threads()));
  GS_RETURN_IF_ERROR(GemmLoops::Check(oriented, algorithm, cpu));
  return std::make_unique<GeneratedGemmRoutine>(std::move(oriented), algorithm, cpu);
}

}  // namespace gemmsmith
