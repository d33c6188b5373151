#include "compiler/backends/cpu/gemm_plan.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "ir/quantized_activations.h"
#include "runtime/cpu/routines/kernel_abi.h"
#include "runtime/limits.h"

namespace gemmsmith {
namespace {

using proto::GemmLoopsPlan;
using proto::GeneratedGemm;

// Eight steps of a full tile take 50 to 100 cycles, several times the second cache's latency.
constexpr int64_t kNearSteps = 8;

// A core reads 10 to 20 bytes a nanosecond from a memory that is 100 ns away.
constexpr int64_t kFarBytes = 4096;

// A line that bypasses the outer caches must be used before the first drops it. On Zen 3, 256 to
// 512 bytes ahead is 5% faster than the core's own prefetcher, and 2048 is 10% slower.
constexpr int64_t kNonTemporalBytes = 384;

// Codes take so much arithmetic that a core does not run far enough ahead by itself. A tile's
// streams share this distance. On Zen 3, asking for kFarBytes ahead instead is 15% slower.
constexpr int64_t kCodeBytesAhead = 1152;

// A run of this length is long enough for a core's own prefetcher to follow.
constexpr int64_t kStreamBytes = 1024;

// From this depth a tile lasts long enough to hide the fetching of its output.
constexpr int64_t kPrefetchOutDepth = 32;

// A block's extent: all of the dimension, or else whole tiles.
int64_t BlockExtent(int64_t extent, int64_t limit, int64_t tile) {
  return std::min(extent, EvenBlock(extent, limit, tile));
}

proto::ScalarFunction Conversion(ElementType from, ElementType to) {
  proto::ScalarFunction function;
  function.set_mlir(absl::StrFormat(R"(func.func @main(%%0: tensor<%1$s>) -> tensor<%2$s> {
  %%1 = stablehlo.convert %%0 : (tensor<%1$s>) -> tensor<%2$s>
  return %%1 : tensor<%2$s>
})",
                                    ElementTypeName(from), ElementTypeName(to)));
  return function;
}

proto::IntegerInstructions InstructionsFor(const GeneratedGemm& algorithm, const CpuInfo& cpu) {
  if (algorithm.dot_instructions()) return cpu.Has("asimddp") ? proto::ARM_DOT : proto::AVX512_VNNI;
  const char* level = cpu.vector_bytes == 64   ? "x86-64-v4"
                      : cpu.vector_bytes == 32 ? "x86-64-v3"
                                               : "x86-64-v2";
  return cpu.Has(level) ? proto::X86_PAIRS : proto::PORTABLE;
}

class LoopPlanner {
 public:
  LoopPlanner(const proto::GemmProblem& problem, const GeneratedGemm& algorithm, const CpuInfo& cpu,
              Microkernels& kernels)
      : problem_(problem), algorithm_(algorithm), cpu_(cpu), kernels_(kernels) {}

  GemmLoopsPlan Run() {
    plan_.set_m(m_);
    plan_.set_n(n_);
    plan_.set_k(k_);
    plan_.set_rows_vary(!problem_.row_limits().empty() || problem_.has_group_ends());
    plan_.set_alpha(problem_.alpha());
    plan_.set_beta(problem_.beta());
    GeneratedGemm& blocking = *plan_.mutable_blocking() = algorithm_;
    blocking.set_tile_rows(tile_rows_);
    blocking.set_tile_columns(tile_columns_);
    blocking.set_block_rows(block_rows_);
    blocking.set_block_columns(block_columns_);
    blocking.set_block_depth(block_depth_);
    *plan_.mutable_buffers() = PlanBuffers(AsProblem(problem_));
    *plan_.mutable_source_a() = a_.ToProto();
    *plan_.mutable_source_a()->mutable_row_axes() = problem_.a().row_axes();
    *plan_.mutable_source_a()->mutable_column_axes() = problem_.a().column_axes();
    *plan_.mutable_source_b() = b_.ToProto();
    *plan_.mutable_c() = Matrix(problem_.c()).ToProto();
    *plan_.mutable_bias() = Matrix(problem_.bias()).ToProto();
    *plan_.mutable_d() = d_.ToProto();
    *plan_.mutable_panel() = panel_.ToProto();
    if (problem_.has_epilogue()) *plan_.mutable_epilogue() = kernels_.Add(problem_.epilogue());
    if (has_codes_) PlanCodes();
    if (algorithm_.widens_b() && !has_codes_)
      *plan_.mutable_widen() = kernels_.Add(Conversion(b_.type, accumulator_));
    PlanMemory();
    *plan_.mutable_a() = a_.ToProto();
    *plan_.mutable_b() = b_.ToProto();
    *plan_.mutable_last_b() = last_b_.ToProto();
    *plan_.mutable_sums() = sums_.ToProto();
    *plan_.mutable_staged() = staged_.ToProto();
    PlanKernels();
    return std::move(plan_);
  }

 private:
  bool copies_b() const { return b_packing_ == GeneratedGemm::PACKED || algorithm_.widens_b(); }
  int64_t panel_columns() const { return panel_.row_stride; }
  int64_t PanelBytes(int64_t rows) const { return rows * panel_columns() * BitsOfB(problem_) / 8; }

  // A tile that reads B's codes, but for its shape and its other operands.
  proto::TileKernelSpec ReadingCodes() const {
    proto::TileKernelSpec spec;
    *spec.mutable_b() = panel_.ToProto();
    proto::Encoding& encoding = *spec.mutable_encoding() = problem_.encoding();
    encoding.set_bits(BitsOfB(problem_));
    encoding.set_group_size(group_size_);
    const auto in_panels = [&](proto::MatrixLayout* layout) {
      *layout = Matrix(layout->type(), panel_columns(), 1).ToProto();
    };
    if (encoding.has_scales()) in_panels(encoding.mutable_scales());
    if (encoding.has_zero_points()) in_panels(encoding.mutable_zero_points());
    if (encoding.has_offsets()) in_panels(encoding.mutable_offsets());
    spec.set_groups(CeilDiv(k_, group_size_));
    spec.set_depth_tail(k_ % kCodesPerRound);
    spec.set_instructions(InstructionsFor(algorithm_, cpu_));
    return spec;
  }

  void PlanCodes() {
    proto::CodesPlan& codes = *plan_.mutable_codes();
    codes.set_bits(BitsOfB(problem_));
    codes.set_padded_depth(padded_depth_);
    codes.set_group_size(group_size_);
    for (const Matrices& parameter : ParametersOf(problem_))
      *codes.add_parameters()->mutable_source() = Matrix(parameter.layout).ToProto();
    if (algorithm_.widens_b()) {
      proto::TileKernelSpec spec = ReadingCodes();
      spec.set_columns(panel_columns());
      *spec.mutable_out() = Matrix(accumulator_, panel_columns(), 1).ToProto();
      codes.set_widen_kernel(kernels_.Add(spec));
    } else {
      plan_.set_round_depth(code_round_);
    }
    if (!MultipliesCodes(problem_)) return;
    proto::IntegerRowsKernelSpec rows;
    *rows.mutable_a() = (HoldsWindows(problem_.a()) ? Matrix(a_.type, k_, 1) : a_).ToProto();
    rows.set_instructions(InstructionsFor(algorithm_, cpu_));
    if (problem_.has_encoding()) {
      a_ = Matrix::Padded(proto::U8, padded_depth_ / kActivationGroup * kPackedGroupBytes);
    } else if (algorithm_.dot_instructions() && a_.width == 1) {
      a_ = Matrix::Padded(a_.type, kRowSumBytes + padded_depth_);
    } else {
      a_ = Matrix::Padded(proto::I16, padded_depth_);
    }
    rows.set_depth(k_);
    rows.set_packed_row_bytes(a_.Offset(1, 0));
    rows.set_code_bits(codes.bits());
    codes.set_a_kernel(kernels_.Add(rows));
  }

  void PlanMemory() {
    plan_.set_b_tile_step(b_.Offset(0, tile_columns_));
    if (a_packing_ == GeneratedGemm::PACKED || copies_b()) Reserve(plan_, kNoteBytes);
    // The operand that stays in cache is packed a block at a time, and the other a tile at a time.
    if (a_packing_ == GeneratedGemm::PACKED) {
      if (!MultipliesCodes(problem_)) a_ = Matrix::Padded(accumulator_, block_depth_);
      plan_.set_a_offset(Reserve(plan_, a_.Offset(down_ ? block_rows_ : tile_rows_, 0)));
      if (MultipliesCodes(problem_) && HoldsWindows(problem_.a()))
        plan_.set_window_offset(Reserve(plan_, k_ * ByteWidth(problem_.a().type())));
    }
    if (copies_b()) {
      b_ = dot_ ? Matrix::Padded(accumulator_, block_depth_).Transposed()
                : Matrix(accumulator_, panel_columns(), 1);
      plan_.set_b_tile_step(dot_ ? b_.Offset(0, tile_columns_) : b_.Offset(block_depth_, 0));
      if (MultipliesCodes(problem_)) {
        b_ = panel_;
        plan_.set_b_tile_step(PanelBytes(padded_depth_));
      }
      const int64_t tiles = down_ ? 1 : CeilDiv(block_columns_, tile_columns_);
      plan_.set_b_offset(Reserve(plan_, tiles * plan_.b_tile_step()));
    } else if (b_packing_ == GeneratedGemm::PREPACKED) {
      b_ = panel_;
      plan_.set_b_tile_step(CeilDiv(tile_columns_, panel_columns()) * PanelBytes(padded_depth_));
    }
    last_b_ = b_;
    // Gaps in a narrow panel would take up cache, and the prefetcher would fetch them.
    if (b_packing_ == GeneratedGemm::PACKED && !dot_ && !has_codes_ && n_ % tile_columns_ != 0) {
      last_b_.row_stride = RoundUp(n_ % tile_columns_, lanes_);
    }
    plan_.set_sums_in_d(d_.type == accumulator_ && d_.column_stride == 1 &&
                        !algorithm_.splits_depth());
    sums_ = plan_.sums_in_d() ? d_ : Matrix::Padded(accumulator_, block_columns_);
    if (!plan_.sums_in_d()) plan_.set_sums_offset(Reserve(plan_, sums_.Offset(block_rows_, 0)));
    if (problem_.has_epilogue() && d_.column_stride != 1) {
      staged_ = Matrix::Padded(d_.type, block_columns_);
      plan_.set_staged_offset(Reserve(plan_, staged_.Offset(block_rows_, 0)));
    }
  }

  // Each element of B is used once, as it arrives from memory. A core's own prefetcher keeps more
  // requests under way than instructions can, but only on runs that are read in order.
  void PlanStreaming(proto::TileKernelSpec& spec) {
    const int64_t length = dot_ ? block_depth_ : block_columns_;
    const bool dense = (dot_ ? b_.column_stride : b_.row_stride) == length;
    if (b_packing_ == GeneratedGemm::PREPACKED || (!dot_ && dense && n_ == tile_columns_)) {
      spec.set_non_temporal(algorithm_.non_temporal());
      if (has_codes_) {
        spec.set_b_near_lookahead(kCodeBytesAhead * panel_columns() / tile_columns_);
      } else if (spec.non_temporal()) {
        spec.set_b_near_lookahead(kNonTemporalBytes / b_.width);
      }
      return spec.set_interleaves(spec.b_panel_stride() == 0 && !has_codes_);
    }
    if (length * b_.width >= kStreamBytes || (dense && m_ == 1)) return;
    if (dense && !down_) {
      // The tiles jump about, so they also ask in order for what comes later.
      const int64_t tile_bytes =
          dot_ ? tile_columns_ * length * b_.width
               : CeilDiv(block_depth_ * length * b_.width, CeilDiv(length, tile_columns_));
      plan_.set_background(GemmLoopsPlan::LATER_IN_B);
      plan_.set_background_distance(dot_ ? kFarBytes : block_depth_ * length * b_.width);
      plan_.set_background_step(tile_bytes);
      plan_.set_background_round_step(
          CeilDiv(tile_bytes, CeilDiv(block_depth_, dot_ ? lanes_ : kStepsPerRound)));
      spec.set_background_lines(CeilDiv(plan_.background_round_step(), kCacheLineBytes));
      spec.set_background_stride(kCacheLineBytes);
    } else {
      // Short runs that lie far apart, such as one head of many.
      const int64_t tiles = CeilDiv(kFarBytes, tile_columns_ * block_depth_ * b_.width);
      const int64_t steps = CeilDiv(kFarBytes, tile_columns_ * b_.width);
      spec.set_b_far_lookahead(dot_ ? tiles * tile_columns_ * b_.column_stride
                                    : steps * b_.row_stride);
    }
  }

  void PlanPrefetches(proto::TileKernelSpec& spec) {
    const int64_t batch = BatchSize(problem_);
    const bool large_a = batch * m_ * k_ * a_.width > cpu_.l2_bytes / 2;
    const bool large_b = problem_.b().constant() || batch * n_ * k_ * b_.width > cpu_.l2_bytes / 2;

    if (m_ == tile_rows_ && large_b && !copies_b()) return PlanStreaming(spec);
    // With narrower vectors the prefetches cost more issue slots than they save.
    if (!dot_ && cpu_.vector_bytes >= kCacheLineBytes && spec.b_panel_stride() == 0 &&
        block_depth_ * b_.Offset(1, 0) > cpu_.l1_bytes / 2) {
      spec.set_b_near_lookahead(kNearSteps * b_.row_stride);
    }
    if (down_ && b_packing_ == GeneratedGemm::PREPACKED && n_ > panel_columns()) {
      // The tiles of one panel share out the reading of the next. Where a round must ask for
      // several lines, each is from a stream of its own.
      plan_.set_background(GemmLoopsPlan::NEXT_PANEL_OF_B);
      const int64_t run = block_rows_ / tile_rows_;
      const int64_t round_bytes =
          PanelBytes(std::max<int64_t>(plan_.round_depth(), kStepsPerRound));
      const int64_t fewest =
          problem_.has_group_ends()
              ? 1
              : std::clamp<int64_t>(FewestTrue(m_, problem_.row_limits()) / tile_rows_, 1, run);
      const int64_t streams = CeilDiv(round_bytes, fewest * kCacheLineBytes);
      if (plan_.rows_vary()) plan_.set_background_round_bytes(CeilDiv(round_bytes, streams));
      plan_.set_background_round_step(CeilDiv(round_bytes, run * streams));
      spec.set_background_lines(streams);
      if (streams > 1) spec.set_background_stride(PanelBytes(block_depth_) / streams);
    } else if (large_a && plan_.round_depth() == 0 && a_packing_ == GeneratedGemm::IN_PLACE &&
               a_.column_stride == 1 && (!down_ || n_ == tile_columns_)) {
      // The tiles on one set of rows share out the reading of the next set.
      plan_.set_background(GemmLoopsPlan::NEXT_ROWS_OF_A);
      const int64_t rows =
          down_ ? tile_rows_ : CeilDiv(tile_rows_, CeilDiv(block_columns_, tile_columns_));
      plan_.set_background_step(a_.Offset(rows, 0));
      plan_.set_background_round_step(a_.Offset(0, dot_ ? lanes_ : kStepsPerRound));
      spec.set_background_lines(rows);
      spec.set_background_stride(a_.Offset(1, 0));
    }
  }

  void PlanKernels() {
    proto::TileKernelSpec spec;
    if (has_codes_ && !algorithm_.widens_b()) spec = ReadingCodes();
    spec.set_dot_product(dot_);
    if (dot_) spec.set_depth_tail(k_ % lanes_);
    *spec.mutable_a() = a_.ToProto();
    *spec.mutable_b() = b_.ToProto();
    if (problem_.has_c()) *spec.mutable_c() = plan_.c();
    if (problem_.has_bias()) *spec.mutable_bias() = plan_.bias();
    *spec.mutable_out() = sums_.ToProto();
    if (plan_.rows_vary() && down_ && b_packing_ == GeneratedGemm::PREPACKED && !copies_b() &&
        !has_codes_ && tile_columns_ <= panel_columns()) {
      plan_.set_slice_depth(cpu_.l1_bytes / 2 / PanelBytes(kStepsPerRound) * kStepsPerRound);
    }
    spec.set_accumulates(block_depth_ < k_ || plan_.slice_depth() > 0);
    spec.set_scales(problem_.alpha() != 1);
    spec.set_b_padded(!dot_ && b_packing_ != GeneratedGemm::IN_PLACE);
    if (tile_columns_ > panel_columns())
      spec.set_b_panel_stride(PanelBytes(padded_depth_) / panel_.width);
    spec.set_prefetches_out(plan_.sums_in_d() && !dot_ && block_depth_ >= kPrefetchOutDepth);
    PlanPrefetches(spec);

    std::vector<int64_t> rows = {tile_rows_};
    if (!plan_.rows_vary()) rows.push_back(m_ % tile_rows_);
    for (int64_t fewer = 1; plan_.rows_vary() && fewer < tile_rows_; ++fewer) rows.push_back(fewer);
    const std::array<int64_t, 2> columns = {tile_columns_, n_ % tile_columns_};
    for (size_t r = 0; r < rows.size(); ++r) {
      for (int c = 0; c < 2; ++c) {
        std::string& symbol = *plan_.add_tile_kernels();
        if (rows[r] == 0 || columns[c] == 0) continue;
        proto::TileKernelSpec tile = spec;
        tile.set_rows(rows[r]);
        tile.set_columns(columns[c]);
        if (c == 1) *tile.mutable_b() = last_b_.ToProto();
        // The whole tiles above it have done the prefetching, unless short sequences leave none.
        if (down_ && r > 0 && !plan_.rows_vary()) {
          tile.clear_background_lines();
          tile.clear_background_stride();
        }
        symbol = kernels_.Add(tile);
      }
    }
  }

  const proto::GemmProblem& problem_;
  const GeneratedGemm& algorithm_;
  const CpuInfo& cpu_;
  Microkernels& kernels_;
  GemmLoopsPlan plan_;

  const ElementType accumulator_ = AccumulatorType(problem_);
  const int64_t lanes_ = kernels_.Lanes(accumulator_);
  const int64_t m_ = problem_.m(), n_ = problem_.n(), k_ = problem_.k();
  const bool dot_ = algorithm_.form() == GeneratedGemm::DOT_PRODUCT;
  const bool down_ = algorithm_.walk() == GeneratedGemm::DOWN;
  const GeneratedGemm::Packing a_packing_ = algorithm_.a(), b_packing_ = algorithm_.b();
  const int64_t tile_rows_ = std::min<int64_t>(algorithm_.tile_rows(), m_);
  const int64_t tile_columns_ = std::min<int64_t>(algorithm_.tile_columns(), n_);
  const int64_t block_rows_ = BlockExtent(m_, algorithm_.block_rows(), tile_rows_);
  const int64_t block_columns_ = BlockExtent(n_, algorithm_.block_columns(), tile_columns_);
  const bool has_codes_ = HasCodes(problem_);
  const int64_t code_round_ = problem_.encoding().quantizes_a() ? kActivationGroup : kCodesPerRound;
  const int64_t padded_depth_ = RoundUp(k_, has_codes_ ? code_round_ : 1);
  const int64_t group_size_ = problem_.has_encoding() && problem_.encoding().group_size() < k_
                                  ? problem_.encoding().group_size()
                                  : padded_depth_;
  // Blocks of K start at whole vectors, or whole rounds and groups of codes.
  const int64_t block_depth_ = BlockExtent(k_, algorithm_.block_depth(),
                                           !has_codes_        ? lanes_
                                           : group_size_ < k_ ? group_size_
                                                              : code_round_);
  const int64_t panel_width_ = algorithm_.panel_columns() > 0 ? algorithm_.panel_columns()
                                                              : tile_columns_;
  const Matrix panel_{problem_.b().type(), RoundUp(std::min(panel_width_, n_), lanes_), 1};
  const Matrix d_{problem_.d()};

  // As the kernels see them, once PlanMemory has run.
  Matrix a_{problem_.a()}, b_{problem_.b()}, last_b_, sums_, staged_;
};

}  // namespace

GemmLoopsPlan PlanGemmLoops(const proto::GemmProblem& problem, const GeneratedGemm& algorithm,
                            const CpuInfo& cpu, Microkernels& kernels) {
  return LoopPlanner(problem, algorithm, cpu, kernels).Run();
}

std::string DescribeTile(const GeneratedGemm& gemm) {
  return absl::StrCat(gemm.form() == GeneratedGemm::DOT_PRODUCT ? "dot " : "", gemm.tile_rows(),
                      "x", gemm.tile_columns(), gemm.transposed() ? " transposed" : "");
}

std::string DescribePacking(const GeneratedGemm& gemm) {
  return absl::StrCat(
      gemm.a() == GeneratedGemm::PACKED ? " packed A" : "",
      gemm.b() == GeneratedGemm::PACKED ? " packed B" : "",
      gemm.b() == GeneratedGemm::PREPACKED ? " prepacked B" : "",
      gemm.panel_columns() > 0 ? absl::StrCat(" in panels of ", gemm.panel_columns()) : "",
      gemm.widens_b() ? " widened" : "", gemm.non_temporal() ? " non-temporal" : "",
      gemm.dot_instructions() ? " dot instructions" : "");
}

}  // namespace gemmsmith
