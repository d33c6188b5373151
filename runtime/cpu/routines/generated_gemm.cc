// Hands the blocks of a batch of GEMMs to threads, and prepacks constant operands.

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "absl/container/fixed_array.h"
#include "runtime/cpu/routines/gemm_loops.h"
#include "runtime/cpu/routines/routines.h"
#include "runtime/cpu/routines/row_blocks.h"
#include "runtime/groups.h"

namespace gemmsmith {
namespace {

// Enough panels that a task reads a row-major source in runs of a kilobyte or more.
constexpr int64_t kPanelsPerPackingTask = 8;

class GemmRoutine final : public Routine {
 public:
  GemmRoutine(const proto::CpuGemmPlan& plan, Symbols& symbols)
      : plan_(plan), loops_(plan.loops(), symbols) {}

  absl::Status Pack(Stream& stream, int operand, DeviceAddress from,
                    DeviceAddress to) const override {
    const int64_t groups = CeilDiv(loops_.panels(), kPanelsPerPackingTask);
    const int parameter = operand - 2;
    const proto::BatchPlan& batch =
        parameter < 0 ? plan_.prepacking() : sizes_.codes().parameters(parameter).prepacking();
    const auto pack = [&](int64_t task, int /*slot*/) {
      const Pointers item = Locate(batch, task / groups, std::array{from, to});
      const int64_t first = task % groups * kPanelsPerPackingTask;
      if (parameter < 0) return loops_.Prepack(item[0], item[1], first, kPanelsPerPackingTask);
      loops_.PrepackParameter(parameter, item[0], item[1], first, kPanelsPerPackingTask);
    };
    RunTasks(stream, blocking_.threads(), BatchSize(batch) * groups, pack);
    return absl::OkStatus();
  }

  absl::Status Run(Stream& stream, DeviceAddresses buffers,
                   DeviceAddress workspace) const override {
    return RunWithin(stream, buffers, workspace, {});
  }

  absl::Status RunWithin(Stream& stream, DeviceAddresses buffers, DeviceAddress workspace,
                         TrueSizes true_sizes) const override {
    absl::InlinedVector<DeviceAddress, 12> ordered(buffers.begin(), buffers.end());
    if (blocking_.transposed()) std::swap(ordered[0], ordered[1]);
    const auto scratch = [&](int slot) {
      return workspace.pointer() + slot * sizes_.scratch_bytes();
    };
    for (int slot = 0; slot < blocking_.threads(); ++slot) loops_.ResetScratch(scratch(slot));

    if (blocking_.splits_depth()) {
      RunSplit(stream, ordered, workspace.pointer());
      return absl::OkStatus();
    }

    const Runs true_rows = TrueRuns(sizes_.m(), plan_.row_limits(), true_sizes);
    const int64_t columns = TrueColumns(true_sizes);
    if (true_rows.empty() || columns == 0) return absl::OkStatus();
    if (plan_.has_group_ends()) {
      RunGroups(stream, ordered, workspace.pointer(), true_rows.back().end(), columns);
      return absl::OkStatus();
    }

    const Runs items = TrueRuns(BatchSize(plan_.batch()), plan_.batch_limits(), true_sizes);
    const RowBlocks rows(true_rows, blocking_.block_rows(), blocking_.tile_rows(),
                         loops_.takes_gaps());
    const int64_t stacked = CountOf(items) * rows.size();
    if (stacked == 0) return absl::OkStatus();
    const int64_t width = BlockColumns(columns, stacked);
    const int64_t across = CeilDiv(columns, width);
    const int64_t blocks = rows.size() * across;
    const bool down = blocking_.walk() == proto::GeneratedGemm::DOWN;
    const auto run = [&](int64_t task, int first, int end, int slot) {
      // Neighbours share the operand that stays in cache.
      const int64_t index = blocks == 1 ? 0 : task % blocks;
      const int64_t column = (down ? index % across : index / rows.size()) * width;
      const int64_t item = NumberAt(items, blocks == 1 ? task : task / blocks);
      RunParts(Locate(plan_.batch(), item, ordered),
               rows[down ? index / across : index % rows.size()],
               {column, std::min(width, columns - column)}, first, end, scratch(slot));
    };
    RunTasks(stream, blocking_.threads(), stacked * across, plan_.split(), run);
    return absl::OkStatus();
  }

 private:
  // Those from `first` to `end` - 1, of one block.
  void RunParts(const Pointers& matrices, std::span<const Stretch> wanted, Stretch columns,
                int first, int end, char* scratch) const {
    Rectangle part = {wanted[0].first, columns.first, wanted.back().end() - wanted[0].first,
                      columns.count};
    if (wanted.size() == 1 || !plan_.splits_rows()) {
      part = PartOf(part, first, end);
    } else if (first > 0) {
      return;  // The first part takes the whole of a block with gaps.
    }
    if (part.rows == 0 || part.columns == 0) return;
    const Stretch whole = {part.row, part.rows};
    if (wanted.size() == 1) wanted = {&whole, 1};
    loops_.RunBlock(matrices, part, wanted, sizes_.k(), scratch);
  }

  void RunGroups(Stream& stream, DeviceAddresses buffers, char* workspace, int64_t rows,
                 int64_t columns) const {
    const auto* ends = reinterpret_cast<const int32_t*>(buffers[plan_.group_ends()].pointer());
    absl::InlinedVector<std::pair<int64_t, Stretch>, 32> blocks;  // Each with its group.
    ForEachGroup({ends, ends + BatchSize(plan_.batch())}, rows,
                 [&](int64_t group, int64_t first, int64_t end) {
                   const RowBlocks own({{first, end - first}}, blocking_.block_rows(),
                                       blocking_.tile_rows(), /*gaps=*/false);
                   for (int64_t i = 0; i < own.size(); ++i) blocks.emplace_back(group, own[i][0]);
                 });
    const int64_t width = BlockColumns(columns, std::ssize(blocks));
    const int64_t across = CeilDiv(columns, width);
    RunTasks(stream, blocking_.threads(), std::ssize(blocks) * across, plan_.split(),
             [&](int64_t task, int first, int end, int slot) {
               const auto& [group, block] = blocks[task / across];
               const int64_t column = task % across * width;
               RunParts(Locate(plan_.batch(), group, buffers), {&block, 1},
                        {column, std::min(width, columns - column)}, first, end,
                        workspace + slot * sizes_.scratch_bytes());
             });
  }

  // D has only a few tiles, so its padding is not worth skipping. Whoever ends a block's last part
  // finishes the block.
  void RunSplit(Stream& stream, DeviceAddresses buffers, char* workspace) const {
    const int64_t down = CeilDiv(sizes_.m(), blocking_.block_rows());
    const int64_t across = CeilDiv(sizes_.n(), blocking_.block_columns());
    const int64_t parts = loops_.part_count();
    absl::FixedArray<std::atomic<int64_t>> finished(BatchSize(plan_.batch()) * down * across);
    RunTasks(
        stream, blocking_.threads(), std::ssize(finished) * parts, [&](int64_t task, int slot) {
          const int64_t index = task / parts;
          const int64_t row = index / across % down * blocking_.block_rows();
          const int64_t column = index % across * blocking_.block_columns();
          const Rectangle block = {row, column, std::min(blocking_.block_rows(), sizes_.m() - row),
                                   std::min(blocking_.block_columns(), sizes_.n() - column)};
          const Pointers matrices = Locate(plan_.batch(), index / across / down, buffers);
          char* scratch = workspace + slot * sizes_.scratch_bytes();
          char* sums = workspace + blocking_.threads() * sizes_.scratch_bytes() +
                       index * parts * loops_.part_bytes();
          loops_.RunPart(matrices, block, task % parts, sums, scratch);
          if (++finished[index] == parts) loops_.JoinParts(matrices, block, sums, scratch);
        });
  }

  // In whole tiles, up to the last that is not padding.
  int64_t TrueColumns(TrueSizes true_sizes) const {
    const Runs runs = TrueRuns(sizes_.n(), plan_.column_limits(), true_sizes);
    if (runs.empty()) return 0;
    return std::min(sizes_.n(), RoundUp(runs.back().end(), blocking_.tile_columns()));
  }

  // `stacked` counts the blocks in one column of blocks, over the whole batch.
  int64_t BlockColumns(int64_t columns, int64_t stacked) const {
    const int64_t planned = blocking_.block_columns();
    if (stacked * CeilDiv(columns, planned) >= plan_.fewest_tasks()) return planned;
    const int64_t across = CeilDiv(plan_.fewest_tasks(), stacked);
    return std::min(planned, RoundUp(CeilDiv(columns, across), blocking_.tile_columns()));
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
  GemmLoops loops_;
};

}  // namespace

std::unique_ptr<Routine> LoadGemm(const proto::CpuGemmPlan& plan, Symbols& symbols) {
  return std::make_unique<GemmRoutine>(plan, symbols);
}

}  // namespace gemmsmith
