#include "runtime/cpu/routines/panels.h"

#include <algorithm>

namespace gemmsmith {

PanelProduct::PanelProduct(const proto::PanelProductPlan& plan, Symbols& symbols)
    : plan_(plan),
      whole_(symbols.Get<TileKernel>(plan.kernel())),
      edge_(symbols.Get<TileKernel>(plan.edge_kernel())) {
  for (const std::string& kernel : plan.short_kernels())
    short_.push_back(symbols.Get<TileKernel>(kernel));
}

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
  int64_t done = call.tiles * plan_.tile_rows();
  if (done == rows) return;
  call.background.first = ahead + call.tiles * plan_.background_step();
  call.tiles = 1;
  const auto finish = [&](TileKernel kernel, int64_t count) {
    call.a.first = a + done * (plan_.a_step() / plan_.tile_rows());
    call.out.first = out + done * (plan_.out_step() / plan_.tile_rows());
    kernel(&call);
    done += count;
  };
  if (short_.empty()) return finish(edge_, rows - done);
  for (int64_t power = std::ssize(short_) - 1; power >= 0; --power) {
    if (rows - done >= int64_t{1} << power) finish(short_[power], int64_t{1} << power);
  }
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
