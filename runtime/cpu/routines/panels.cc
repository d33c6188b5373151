#include "runtime/cpu/routines/panels.h"

#include <algorithm>

namespace gemmsmith {

void PanelProduct::Run(const char* a, const char* panel, char* out, int64_t rows, int64_t depth,
                       const char* ahead, void* columns, bool adds) const {
  TileArguments call = {.tiles = rows / plan_.tile_rows(),
                        .depth = depth,
                        .accumulate = adds,
                        .a = {a, plan_.a_step()},
                        .b = {panel, 0},
                        .out = {out, plan_.out_step()},
                        .factors = columns,
                        .background = {ahead, plan_.background_step()},
                        .background_round_step = plan_.background_round_step(),
                        .totals = columns};
  if (call.tiles > 0) whole_(&call);
  if (call.tiles * plan_.tile_rows() == rows) return;
  call.a.first = a + call.tiles * plan_.a_step();
  call.out.first = out + call.tiles * plan_.out_step();
  call.background.first = ahead + call.tiles * plan_.background_step();
  call.tiles = 1;
  edge_(&call);
}

template <typename Real>
void PanelMover<Real>::Fill(char* from, int64_t rows, Real* __restrict panel,
                            const Real* __restrict factors, Real* __restrict squares) const {
  if (kernel_ && rows == width_) return kernel_(from, panel, factors, squares);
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
  if (kernel_ && rows == width_) return kernel_(to, panel, factors, nullptr);
  for (Real* line = panel; line < panel + columns_ * width_; line += width_) {
    for (int64_t i = 0; i < width_; ++i) line[i] *= factors[i];
  }
  CopyMatrix(reinterpret_cast<char*>(panel), panel_.Transposed(), to, matrix_, rows, columns_);
}

template class PanelMover<float>;
template class PanelMover<double>;

}  // namespace gemmsmith
