// 3x3 convolutions by Winograd's method, which runtime/cpu/routines/winograd.cc describes.

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/cpu/gemm_plan.h"
#include "compiler/backends/cpu/gemm_search.h"
#include "compiler/backends/cpu/generated_gemm.h"
#include "runtime/cpu/routines/kernel_abi.h"

namespace gemmsmith {
namespace {

using proto::GeneratedGemm;
using proto::WinogradGemm;
using proto::WinogradKernelSpec;

// To transform one square of vectors, in cycles of two multiply-adds. Most go on the 36 stores.
constexpr double kImageCycles = 130;
constexpr double kFilterCycles = 70;
constexpr double kResultsCycles = 110;

// Each block of patches transforms every filter again, which with this many takes 4% of its time.
constexpr int64_t kBlockPatches = 96;
// A tile is this deep, so that it has little to do but multiply.
constexpr int64_t kBlockChannels = 64;

struct Geometry {
  int64_t width = 0;  // Of the results.
  int64_t patches = 0;
  int64_t channels = 0;
};

// Empty unless A holds 3x3 windows of whole pixels, one pixel apart.
std::optional<Geometry> GeometryOf(const proto::GemmProblem& p) {
  const StridedAxes& positions = p.a().row_axes();
  const StridedAxes& taps = p.a().column_axes();
  const int64_t channels = p.k() / (int64_t{kFilterSide} * kFilterSide);
  if (positions.size() < 2 || taps.size() < 2 || p.a().column_stride() != 1) return std::nullopt;
  const proto::Axis& down = positions[positions.size() - 2];
  const proto::Axis& across = positions[positions.size() - 1];
  const auto follows = [](const proto::Axis& tap, const proto::Axis& position) {
    return tap.size() == kFilterSide && tap.stride() == position.stride();
  };
  // Without groups, the three pixels of a window's row lie side by side.
  const bool has_rows =
      taps.size() == 2 ? taps[1].size() == kFilterSide * channels && across.stride() == channels
                       : taps.size() == 3 && follows(taps[1], across);
  if (!follows(taps[0], down) || !has_rows) return std::nullopt;
  const int64_t images = p.m() / (down.size() * across.size());
  return Geometry{across.size(),
                  images * CeilDiv(down.size(), kPatchSide) * CeilDiv(across.size(), kPatchSide),
                  channels};
}

absl::Status CheckProblem(const proto::GemmProblem& p, int64_t lanes) {
  const std::optional<Geometry> geometry = GeometryOf(p);
  if (!geometry || geometry->channels % lanes != 0 || p.n() % lanes != 0 || HasCodes(p) ||
      AccumulatorType(p) != proto::F32) {
    return absl::InvalidArgumentError(
        "Winograd's method needs a 3x3 convolution of whole vectors of channels, summed in f32");
  }
  if (p.exact())
    return absl::InvalidArgumentError("the convolution asks for the highest precision");
  if (!p.batch_limits().empty() || !p.row_limits().empty() || !p.column_limits().empty())
    return absl::InvalidArgumentError("Winograd's method would compute the padding too");
  return absl::OkStatus();
}

bool CanReadFilters(const proto::GemmProblem& p, const GeneratedGemm& plain) {
  return plain.form() == GeneratedGemm::OUTER_PRODUCT && plain.panel_columns() == 0 &&
         (plain.b() == GeneratedGemm::PREPACKED || p.b().column_stride() == 1);
}

// Each matrix starts in other sets of the cache than the one before.
int64_t StepBetween(int64_t rows, int64_t columns) {
  return Matrix::Padded(proto::F32, rows * columns).Offset(1, 0);
}

class Planner {
 public:
  Planner(const proto::GemmProblem& problem, const WinogradGemm& algorithm, const CpuInfo& cpu,
          KernelSources& sources, proto::WinogradPlan& plan)
      : problem_(problem),
        algorithm_(algorithm),
        cpu_(cpu),
        kernels_(cpu.vector_bytes, sources),
        plan_(plan) {}

  void Run() {
    plan_.set_block_patches(patches_);
    plan_.set_block_channels(channels_);
    plan_.set_lanes(kernels_.Lanes(proto::F32));
    PlanFinish();
    PlanMemory();
    PlanProduct();
    const int64_t image = plan_.image_step();
    const int64_t filter = plan_.filter_step();
    plan_.set_image_kernel(
        Transform(WinogradKernelSpec::IMAGE, problem_.a().type(), kTransformSide * image, image));
    plan_.set_filter_kernel(Transform(WinogradKernelSpec::FILTER, problem_.b().type(),
                                      kTransformSide * filter, filter));
    plan_.set_results_kernel(Transform(WinogradKernelSpec::RESULTS, proto::F32, plan_.sums_step(),
                                       Matrix(plan_.finish().sums()).Offset(1, 0)));
  }

 private:
  // Loops as for a sum that has been split, which never read A or B.
  void PlanFinish() {
    GeneratedGemm finish;
    finish.set_tile_rows(1);
    finish.set_tile_columns(columns_);
    finish.set_block_rows(geometry_.width);
    finish.set_block_columns(columns_);
    finish.set_block_depth(1);
    finish.set_splits_depth(true);
    *plan_.mutable_finish() = PlanGemmLoops(problem_, finish, cpu_, kernels_);
  }

  void PlanMemory() {
    Reserve(plan_, plan_.finish().scratch_bytes());
    plan_.set_note_offset(Reserve(plan_, kNoteBytes));
    plan_.set_image_step(StepBetween(patches_, channels_));
    plan_.set_image_offset(Reserve(
        plan_, CeilDiv(geometry_.channels, channels_) * kTransformPoints * plan_.image_step()));
    plan_.set_filter_step(StepBetween(channels_, columns_));
    plan_.set_filter_offset(Reserve(plan_, kTransformPoints * plan_.filter_step()));
    plan_.set_products_step(StepBetween(patches_, columns_));
    plan_.set_products_offset(Reserve(plan_, kTransformPoints * plan_.products_step()));
    plan_.set_sums_step(
        Matrix(plan_.finish().sums()).Offset(RoundUp(geometry_.width, kPatchSide), 0));
    plan_.set_sums_offset(Reserve(plan_, kPatchSide * plan_.sums_step()));
  }

  void PlanProduct() {
    const Matrix image(proto::F32, channels_, 1);
    const Matrix panel(proto::F32, columns_, 1);
    const int64_t rows = EvenBlock(patches_, algorithm_.plain().tile_rows(), 1);
    proto::PanelProductPlan& product = *plan_.mutable_product();
    product.set_tile_rows(rows);
    product.set_a_step(image.Offset(rows, 0));
    product.set_out_step(panel.Offset(rows, 0));
    proto::TileKernelSpec spec;
    *spec.mutable_a() = image.ToProto();
    *spec.mutable_b() = *spec.mutable_out() = panel.ToProto();
    spec.set_columns(static_cast<int>(columns_));
    spec.set_accumulates(channels_ < geometry_.channels);
    spec.set_prefetches_out(true);
    // The tiles of one point share out the fetching of the next one's filters.
    const int64_t share = CeilDiv(panel.Offset(kStepsPerRound, 0), CeilDiv(patches_, rows));
    product.set_background_round_step(share);
    product.set_background_step(share * channels_ / kStepsPerRound);
    spec.set_background_lines(
        static_cast<int>(std::min<int64_t>(CeilDiv(share, kCacheLineBytes), 4)));
    spec.set_background_stride(kCacheLineBytes);
    spec.set_rows(static_cast<int>(rows));
    product.set_kernel(kernels_.Add(spec));
    // Only the last block of patches has any beyond its whole tiles.
    spec.set_rows(static_cast<int>(((geometry_.patches - 1) % patches_ + 1) % rows));
    if (spec.rows() > 0) product.set_edge_kernel(kernels_.Add(spec));
  }

  std::string Transform(WinogradKernelSpec::Transform transform, ElementType type, int64_t row_step,
                        int64_t column_step) {
    WinogradKernelSpec spec;
    spec.set_transform(transform);
    spec.set_type(type);
    spec.set_out_row_step(row_step);
    spec.set_out_column_step(column_step);
    return kernels_.Add(spec);
  }

  const proto::GemmProblem& problem_;
  const WinogradGemm& algorithm_;
  const CpuInfo& cpu_;
  Microkernels kernels_;
  proto::WinogradPlan& plan_;

  const Geometry geometry_ = GeometryOf(problem_).value_or(Geometry());
  const int64_t columns_ = plan_.plain().loops().panel().row_stride();
  const int64_t patches_ = std::min(
      geometry_.patches,
      EvenBlock(geometry_.patches, algorithm_.block_patches(), algorithm_.plain().tile_rows()));
  const int64_t channels_ =
      EvenBlock(geometry_.channels, algorithm_.block_channels(), kernels_.Lanes(proto::F32));
};

class WinogradGemms final : public CpuFamily {
 public:
  using CpuFamily::CpuFamily;

  bool Owns(const proto::Algorithm& algorithm) const override {
    return algorithm.cpu().has_winograd();
  }

  Configurations List(const proto::Problem& problem, bool exhaustive) const override {
    const proto::GemmProblem& p = problem.gemm();
    if (!problem.has_gemm() || !CheckProblem(p, lanes_).ok()) return {};
    const std::vector<EstimatedGemm> ranked = RankGemms(p, cpu_, threads_);
    const auto plain = std::ranges::find_if(
        ranked, [&](const EstimatedGemm& gemm) { return CanReadFilters(p, gemm.algorithm); });
    if (plain == ranked.end()) return {};
    const GeneratedGemm& tile = plain->algorithm;
    const Geometry geometry = GeometryOf(p).value_or(Geometry());

    // Blocks get smaller until every thread has equally many.
    const int64_t panels = BatchSize(p) * CeilDiv(p.n(), tile.tile_columns());
    int64_t blocks = CeilDiv(geometry.patches, kBlockPatches);
    while (blocks * panels % tile.threads() != 0 && blocks * panels < 8 * tile.threads() &&
           geometry.patches / blocks > 4 * tile.tile_rows()) {
      ++blocks;
    }
    const int64_t patches = RoundUp(CeilDiv(geometry.patches, blocks), tile.tile_rows());
    Configurations list = {.cycles = Cycles(p, geometry, blocks, tile)};
    const auto add = [&](int64_t block_patches, int64_t block_channels) {
      WinogradGemm& gemm = *list.algorithms.emplace_back().mutable_cpu()->mutable_winograd();
      gemm.set_block_patches(std::min(block_patches, geometry.patches));
      gemm.set_block_channels(std::min(block_channels, geometry.channels));
      *gemm.mutable_plain() = tile;
    };
    for (const int64_t block_patches : {patches, CeilDiv(patches, 2), 2 * patches}) {
      for (const int64_t channels : {kBlockChannels, kBlockChannels / 2, 2 * kBlockChannels}) {
        if (exhaustive || block_patches == patches || channels == kBlockChannels)
          add(block_patches, channels);
      }
    }
    return list;
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& sources) const override {
    if (!problem.has_gemm()) return WrongKindOfProblem();
    const WinogradGemm& choice = algorithm.cpu().winograd();
    GS_RETURN_IF_ERROR(CheckProblem(problem.gemm(), lanes_));
    if (choice.block_patches() < 1 || choice.block_channels() < 1)
      return absl::InvalidArgumentError("the algorithm has an empty block");
    if (!CanReadFilters(problem.gemm(), choice.plain()))
      return absl::InvalidArgumentError("Winograd's method reads filters a vector at a time");
    GS_ASSIGN_OR_RETURN(proto::RoutinePlan routine,
                        PlanGeneratedGemm(problem.gemm(), choice.plain(), cpu_, sources));
    proto::WinogradPlan plan;
    *plan.mutable_plain() = routine.cpu_gemm();
    Planner(problem.gemm(), choice, cpu_, sources, plan).Run();
    routine.set_workspace_bytes(
        std::max(routine.workspace_bytes(), choice.plain().threads() * plan.scratch_bytes()));
    *routine.mutable_winograd() = std::move(plan);
    return routine;
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    const WinogradGemm& x = algorithm.cpu().winograd();
    return absl::StrFormat("Winograd %s patches=%d channels=%d%s", DescribeTile(x.plain()),
                           x.block_patches(), x.block_channels(), OnThreads(x.plain().threads()));
  }

 private:
  double Cycles(const proto::GemmProblem& p, const Geometry& geometry, int64_t blocks,
                const GeneratedGemm& tile) const {
    const int64_t depth = std::min(geometry.channels, kBlockChannels);
    const double products =
        static_cast<double>(kTransformPoints * CeilDiv(geometry.channels, depth)) *
        OuterProductCycles(geometry.patches,
                           RoundUp(p.n(), std::min<int64_t>(p.n(), tile.tile_columns())), depth,
                           tile.tile_rows(), tile.tile_columns() / lanes_, lanes_);
    const auto patches = static_cast<double>(geometry.patches);
    const auto channels = static_cast<double>(geometry.channels);
    const auto n = static_cast<double>(p.n());
    const double transforms = kImageCycles * patches * channels + kResultsCycles * patches * n +
                              kFilterCycles * static_cast<double>(blocks) * channels * n;
    return static_cast<double>(BatchSize(p)) *
           (products + transforms / static_cast<double>(lanes_));
  }

  const int64_t lanes_ = cpu_.vector_bytes / ByteWidth(proto::F32);
};

}  // namespace

std::unique_ptr<AlgorithmFamily> CreateWinogradGemms(const CpuTarget& target) {
  return std::make_unique<WinogradGemms>(target);
}

}  // namespace gemmsmith
