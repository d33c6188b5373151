// Hands the blocks of a batch of GEMMs to threads, and prepacks constant operands.

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/cpu/routines/gemm_loops.h"
#include "runtime/cpu/routines/routines.h"

namespace gemmsmith {
namespace {

// Enough panels that a task reads a row-major source in runs of a kilobyte or more.
constexpr int64_t kPanelsPerPackingTask = 8;

class GemmRoutine final : public Routine {
 public:
  GemmRoutine(const proto::CpuGemmPlan& plan, Symbols& symbols)
      : plan_(plan), loops_(plan.loops(), symbols) {}

  absl::Status Pack(Stream& stream, int /*operand*/, DeviceAddress from,
                    DeviceAddress to) const override {
    const int64_t groups = CeilDiv(loops_.panels(), kPanelsPerPackingTask);
    const auto pack = [&](int64_t task, int /*slot*/) {
      const Pointers item = Locate(plan_.prepacking(), task / groups, std::array{from, to});
      loops_.Prepack(item[0], item[1], task % groups * kPanelsPerPackingTask,
                     kPanelsPerPackingTask);
    };
    RunTasks(stream, blocking_.threads(), BatchSize(plan_.prepacking()) * groups, pack);
    return absl::OkStatus();
  }

  absl::Status Run(Stream& stream, DeviceAddresses buffers,
                   DeviceAddress workspace) const override {
    absl::InlinedVector<DeviceAddress, 12> ordered(buffers.begin(), buffers.end());
    if (blocking_.transposed()) std::swap(ordered[0], ordered[1]);
    const auto scratch = [&](int slot) {
      return workspace.pointer() + slot * sizes_.scratch_bytes();
    };
    for (int slot = 0; slot < blocking_.threads(); ++slot) loops_.ResetScratch(scratch(slot));
    const int64_t blocks = row_blocks_ * column_blocks_;
    const auto run = [&](int64_t task, int first, int end, int slot) {
      const Rectangle part = PartOf(Block(blocks == 1 ? 0 : task % blocks), first, end);
      if (part.rows == 0 || part.columns == 0) return;
      const Pointers matrices = Locate(plan_.batch(), blocks == 1 ? task : task / blocks, ordered);
      loops_.RunBlock(matrices, part, sizes_.k(), scratch(slot));
    };
    RunTasks(stream, blocking_.threads(), BatchSize(plan_.batch()) * blocks, plan_.split(), run);
    return absl::OkStatus();
  }

 private:
  // Neighbours share the operand that stays in cache.
  Rectangle Block(int64_t index) const {
    Rectangle block;
    if (index > 0) {
      const bool down = blocking_.walk() == proto::GeneratedGemm::DOWN;
      block.row = (down ? index / column_blocks_ : index % row_blocks_) * blocking_.block_rows();
      block.column =
          (down ? index % column_blocks_ : index / row_blocks_) * blocking_.block_columns();
    }
    block.rows = std::min(blocking_.block_rows(), sizes_.m() - block.row);
    block.columns = std::min(blocking_.block_columns(), sizes_.n() - block.column);
    return block;
  }

  Rectangle PartOf(Rectangle block, int first, int end) const {
    if (end - first == plan_.split().parts()) return block;
    int64_t& extent = plan_.splits_rows() ? block.rows : block.columns;
    const int64_t start = PartStart(plan_.split(), first, extent);
    (plan_.splits_rows() ? block.row : block.column) += start;
    extent = PartStart(plan_.split(), end, extent) - start;
    return block;
  }

  const proto::CpuGemmPlan plan_;
  const proto::GemmLoopsPlan& sizes_ = plan_.loops();
  const proto::GeneratedGemm& blocking_ = sizes_.blocking();
  int64_t row_blocks_ = CeilDiv(sizes_.m(), blocking_.block_rows());
  int64_t column_blocks_ = CeilDiv(sizes_.n(), blocking_.block_columns());
  GemmLoops loops_;
};

}  // namespace

std::unique_ptr<Routine> LoadGemm(const proto::CpuGemmPlan& plan, Symbols& symbols) {
  return std::make_unique<GemmRoutine>(plan, symbols);
}

}  // namespace gemmsmith
