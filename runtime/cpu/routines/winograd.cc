// A 3x3 convolution by Winograd's F(4x4, 3x3). Each 6x6 patch of the image and each filter is
// transformed, the two are multiplied point by point and summed over the channels, which is 36
// GEMMs, and a last transform gives 4x4 results.
//
// Filters are transformed as they are needed, from the form that the plain GEMM reads. Transformed
// ones would take four times the memory, and longer to fetch than to compute.
//
// The transforms would spread an infinity or a NaN over a patch, so if any result is not finite,
// the plain GEMM does the work again.

#include <algorithm>
#include <atomic>
#include <new>

#include "runtime/axes.h"
#include "runtime/cpu/routines/gemm_loops.h"
#include "runtime/cpu/routines/panels.h"
#include "runtime/cpu/routines/routines.h"

namespace gemmsmith {
namespace {

// The patches whose transforms a thread's scratch memory holds.
struct Transformed {
  const char* image = nullptr;
  int64_t first = 0;
};
static_assert(sizeof(Transformed) <= kNoteBytes);

class WinogradRoutine final : public Routine {
 public:
  WinogradRoutine(const proto::WinogradPlan& plan, Symbols& symbols)
      : plan_(plan),
        plain_(LoadGemm(plan.plain(), symbols)),
        finish_(plan.finish(), symbols),
        product_(plan_.product(), symbols),
        transform_image_(symbols.Get<WinogradKernel>(plan.image_kernel())),
        transform_filter_(symbols.Get<WinogradKernel>(plan.filter_kernel())),
        transform_results_(symbols.Get<WinogradKernel>(plan.results_kernel())) {}

  absl::Status Pack(Stream& stream, int operand, DeviceAddress from,
                    DeviceAddress to) const override {
    return plain_->Pack(stream, operand, from, to);
  }

  absl::Status Run(Stream& stream, DeviceAddresses buffers,
                   DeviceAddress workspace) const override {
    const int threads = sizes_.blocking().threads();
    const auto scratch = [&](int slot) {
      return workspace.pointer() + slot * plan_.scratch_bytes();
    };
    for (int slot = 0; slot < threads; ++slot)
      new (scratch(slot) + plan_.note_offset()) Transformed;
    const int64_t panels = CeilDiv(sizes_.n(), panel_columns_);
    const int64_t blocks = CeilDiv(patches_, plan_.block_patches());
    std::atomic<bool> finite = true;
    RunTasks(stream, threads, BatchSize(plan_.plain().batch()) * blocks * panels,
             [&](int64_t task, int slot) {
               const int64_t first = task / panels % blocks * plan_.block_patches();
               const int64_t column = task % panels * panel_columns_;
               const Block block = {Locate(plan_.plain().batch(), task / panels / blocks, buffers),
                                    {first, std::min(plan_.block_patches(), patches_ - first)},
                                    {column, std::min(panel_columns_, sizes_.n() - column)},
                                    scratch(slot)};
               if (finite && !RunBlock(block)) finite = false;
             });
    return finite ? absl::OkStatus() : plain_->Run(stream, buffers, workspace);
  }

 private:
  struct Block {
    Pointers matrices;
    Stretch patches;
    Stretch columns;
    char* scratch;
  };

  struct Corner {
    int64_t first_row;  // Of the image's results, in D.
    int64_t y;
    int64_t x;
  };

  Corner CornerOf(int64_t patch) const {
    return {patch / across_ / down_ * height_ * width_, patch / across_ % down_ * kPatchSide,
            patch % across_ * kPatchSide};
  }

  // Of the 36 matrices for the block of channels from `channel`.
  char* Image(const Block& block, int64_t channel) const {
    return block.scratch + plan_.image_offset() +
           channel / plan_.block_channels() * kTransformPoints * plan_.image_step();
  }

  // Returns whether the results are finite.
  bool RunBlock(const Block& block) const {
    auto& transformed = *reinterpret_cast<Transformed*>(block.scratch + plan_.note_offset());
    if (transformed.image != block.matrices[0] || transformed.first != block.patches.first) {
      transformed = {block.matrices[0], block.patches.first};
      TransformImage(block);
    }
    for (int64_t channel = 0; channel < channels_; channel += plan_.block_channels()) {
      const int64_t depth = std::min(plan_.block_channels(), channels_ - channel);
      TransformFilters(block, {channel, depth});
      for (int point = 0; point < kTransformPoints; ++point) {
        const char* filters = block.scratch + plan_.filter_offset() + point * plan_.filter_step();
        product_.Run(Image(block, channel) + point * plan_.image_step(), filters,
                     block.scratch + plan_.products_offset() + point * plan_.products_step(),
                     block.patches.count, depth, /*ahead=*/filters + plan_.filter_step(),
                     /*columns=*/nullptr, /*adds=*/channel > 0);
      }
    }
    return FinishResults(block);
  }

  // A patch that overhangs the image repeats its edge, on which no wanted result depends.
  void TransformImage(const Block& block) const {
    for (int64_t i = 0; i < block.patches.count; ++i) {
      const auto [first_row, y, x] = CornerOf(block.patches.first + i);
      const char* image = block.matrices[0] + OffsetAlong(positions_, 0, first_row) * a_.width;
      WinogradArguments call;
      for (int64_t channel = 0; channel < channels_; channel += plan_.block_channels()) {
        for (int j = 0; j < kTransformSide; ++j) {
          call.rows[j] = image + std::min(y + j, height_ + kFilterSide - 2) * line_bytes_;
          call.columns[j] = a_.Offset(std::min(x + j, width_ + kFilterSide - 2), channel);
        }
        call.out = Image(block, channel) + i * plan_.block_channels() * sizeof(float);
        call.vectors = std::min(plan_.block_channels(), channels_ - channel) / plan_.lanes();
        transform_image_(&call);
      }
    }
  }

  void TransformFilters(const Block& block, const Stretch& channels) const {
    const bool packed = sizes_.blocking().b() == proto::GeneratedGemm::PREPACKED;
    const Matrix b(packed ? sizes_.panel() : sizes_.source_b());
    const char* first =
        block.matrices[1] + b.Offset(0, block.columns.first * (packed ? sizes_.k() : 1));
    // The rows of a whole panel follow one another, as those of the transforms do.
    const int64_t rows = b.row_stride == panel_columns_ ? channels.count : 1;
    WinogradArguments call = {.vectors = (rows > 1 ? rows * panel_columns_ : block.columns.count) /
                                         plan_.lanes()};
    for (int64_t row = 0; row < channels.count; row += rows) {
      for (int j = 0; j < kFilterSide; ++j) {
        call.rows[j] = first + b.Offset(j * kFilterSide * channels_ + channels.first + row, 0);
        call.columns[j] = b.Offset(j * channels_, 0);
      }
      call.out = block.scratch + plan_.filter_offset() + row * panel_columns_ * sizeof(float);
      transform_filter_(&call);
    }
  }

  // One row of patches at a time.
  bool FinishResults(const Block& block) const {
    char* sums = block.scratch + plan_.sums_offset();
    WinogradArguments call = {.vectors = block.columns.count / plan_.lanes()};
    for (int j = 0; j < kTransformSide; ++j) call.columns[j] = j * plan_.products_step();
    for (int64_t done = 0, count = 0; done < block.patches.count; done += count) {
      const auto [first_row, y, x] = CornerOf(block.patches.first + done);
      count = std::min(block.patches.count - done, across_ - x / kPatchSide);
      for (int64_t i = 0; i < count; ++i) {
        for (int j = 0; j < kTransformSide; ++j) {
          call.rows[j] = block.scratch + plan_.products_offset() +
                         j * kTransformSide * plan_.products_step() +
                         (done + i) * panel_columns_ * sizeof(float);
        }
        call.out = sums + sums_.Offset(i * kPatchSide, 0);
        transform_results_(&call);
      }
      for (int64_t j = 0; j < std::min<int64_t>(kPatchSide, height_ - y); ++j) {
        finish_.FinishSums(block.matrices,
                           {first_row + (y + j) * width_ + x, block.columns.first,
                            std::min(count * kPatchSide, width_ - x), block.columns.count},
                           sums + j * plan_.sums_step(), block.scratch);
      }
    }
    return call.not_finite == 0;
  }

  const proto::WinogradPlan plan_;
  const std::unique_ptr<Routine> plain_;
  const GemmLoops finish_;
  const PanelProduct product_;
  const WinogradKernel transform_image_, transform_filter_, transform_results_;

  const proto::GemmLoopsPlan& sizes_ = plan_.plain().loops();
  const Matrix a_{sizes_.source_a()}, sums_{plan_.finish().sums()};
  const StridedAxes& positions_ = sizes_.source_a().row_axes();
  const int64_t width_ = positions_[positions_.size() - 1].size(),
                height_ = positions_[positions_.size() - 2].size();
  const int64_t line_bytes_ = positions_[positions_.size() - 2].stride() * a_.width;
  const int64_t across_ = CeilDiv(width_, kPatchSide), down_ = CeilDiv(height_, kPatchSide);
  const int64_t patches_ = sizes_.m() / (height_ * width_) * down_ * across_;
  const int64_t channels_ = sizes_.k() / (int64_t{kFilterSide} * kFilterSide);
  const int64_t panel_columns_ = sizes_.panel().row_stride();
};

}  // namespace

std::unique_ptr<Routine> LoadWinograd(const proto::WinogradPlan& plan, Symbols& symbols) {
  return std::make_unique<WinogradRoutine>(plan, symbols);
}

}  // namespace gemmsmith
