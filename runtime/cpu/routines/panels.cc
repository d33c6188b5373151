#include "runtime/cpu/routines/panels.h"

#include <algorithm>
#include <type_traits>

#include "runtime/cpu/routines/kernel_abi.h"

namespace gemmsmith {
namespace {

// Each costs a load in every round.
constexpr int64_t kMostRowsAhead = 16;

}  // namespace

PanelProduct::PanelProduct(const Matrix& a, const Matrix& panel, int64_t rows, int64_t tile_rows,
                           Ending ending, const std::optional<Ahead>& ahead, KernelTable& kernels)
    : kernels_(&kernels),
      tile_rows_(tile_rows),
      a_step_(a.Offset(tile_rows, 0)),
      out_step_(panel.Offset(tile_rows, 0)) {
  proto::TileKernelSpec spec;
  spec.set_columns(panel.row_stride);
  *spec.mutable_a() = a.ToProto();
  *spec.mutable_b() = *spec.mutable_out() = panel.ToProto();
  spec.set_exponentiates(ending == Ending::kExponentiates);
  spec.set_accumulates(ending == Ending::kRescalesAndAdds);
  spec.set_rescales(ending == Ending::kRescalesAndAdds);
  if (ahead) {
    const int64_t lines = std::min(CeilDiv(ahead->rows, ahead->tiles), kMostRowsAhead);
    spec.set_background_lines(lines);
    spec.set_background_stride(ahead->matrix.Offset(1, 0));
    ahead_step_ = ahead->matrix.Offset(lines, 0);
    ahead_round_step_ =
        CeilDiv(ahead->matrix.Offset(0, ahead->columns), CeilDiv(ahead->depth, kStepsPerRound));
  }
  spec.set_rows(tile_rows);
  if (rows >= tile_rows) whole_ = kernels.Add(spec);
  spec.set_rows(rows % tile_rows);
  if (spec.rows() > 0) edge_ = kernels.Add(spec);
}

void PanelProduct::Run(const char* a, const char* panel, char* out, int64_t rows, int64_t depth,
                       const char* ahead, void* columns, bool adds) const {
  TileArguments call = {.tiles = rows / tile_rows_,
                        .depth = depth,
                        .accumulate = adds,
                        .a = {a, a_step_},
                        .b = {panel, 0},
                        .out = {out, out_step_},
                        .factors = columns,
                        .background = {ahead, ahead_step_},
                        .background_round_step = ahead_round_step_,
                        .totals = columns};
  if (call.tiles > 0) kernels_->Get<TileKernel>(whole_)(&call);
  if (call.tiles * tile_rows_ == rows) return;
  call.a.first = a + call.tiles * a_step_;
  call.out.first = out + call.tiles * out_step_;
  call.background.first = ahead + call.tiles * ahead_step_;
  call.tiles = 1;
  kernels_->Get<TileKernel>(edge_)(&call);
}

template <typename Real>
PanelMover<Real>::PanelMover(const Matrix& matrix, int64_t columns, int64_t width, bool fills,
                             KernelTable& kernels)
    : kernels_(&kernels),
      matrix_(matrix),
      panel_(std::is_same_v<Real, float> ? proto::F32 : proto::F64, width, 1),
      columns_(columns),
      width_(width) {
  if (panel_.type != proto::F32 || matrix.type != proto::F32 || matrix.column_stride != 1 ||
      columns < kPanelKernelLeastColumns) {
    return;
  }
  proto::PanelKernelSpec spec;
  spec.set_fills(fills);
  spec.set_rows(width);
  spec.set_columns(columns);
  spec.set_row_stride(matrix.row_stride);
  kernel_ = kernels.Add(spec);
}

template <typename Real>
void PanelMover<Real>::Fill(char* from, int64_t rows, Real* __restrict panel,
                            const Real* __restrict factors, Real* __restrict squares) const {
  if (kernel_ && rows == width_) {
    return kernels_->Get<PanelKernel>(*kernel_)(from, panel, factors, squares);
  }
  PackPanels(from, matrix_.Transposed(), reinterpret_cast<char*>(panel), panel_, /*panel_bytes=*/0,
             columns_, rows);
  std::fill_n(squares, width_, 0);
  for (Real* line = panel; line < panel + columns_ * width_; line += width_) {
    for (int64_t i = 0; i < rows; ++i) {
      line[i] *= factors[i];
      squares[i] += line[i] * line[i];
    }
  }
}

template <typename Real>
void PanelMover<Real>::Empty(Real* __restrict panel, const Real* __restrict factors, char* to,
                             int64_t rows) const {
  if (kernel_ && rows == width_) {
    return kernels_->Get<PanelKernel>(*kernel_)(to, panel, factors, nullptr);
  }
  for (Real* line = panel; line < panel + columns_ * width_; line += width_) {
    for (int64_t i = 0; i < width_; ++i) line[i] *= factors[i];
  }
  CopyMatrix(reinterpret_cast<char*>(panel), panel_.Transposed(), to, matrix_, rows, columns_);
}

template class PanelMover<float>;
template class PanelMover<double>;

}  // namespace gemmsmith
