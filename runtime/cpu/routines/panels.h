// The steps on panels of blocked attention and of Winograd's method. A panel is dense, and one
// register tile wide.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_PANELS_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_PANELS_H_

#include <cstdint>
#include <vector>

#include "runtime/cpu/routines/cpu_routine.h"

namespace gemmsmith {

// Multiplies rows of a matrix by a panel, into another. It must not outlive its plan.
class PanelProduct {
 public:
  PanelProduct(const proto::PanelProductPlan& plan, Symbols& symbols);

  // `columns` holds a total or a factor for each column, where the kernels need one.
  void Run(const char* a, const char* panel, char* out, int64_t rows, int64_t depth,
           const char* ahead, void* columns = nullptr, bool adds = false) const;

 private:
  const proto::PanelProductPlan& plan_;
  TileKernel whole_, edge_;
  std::vector<TileKernel> short_;
};

// Moves rows of a matrix into a panel's columns, or back, and multiplies each by a factor.
template <typename Real>
class PanelMover {
 public:
  // `kernel`, which may be null, moves whole panels.
  PanelMover(const Matrix& matrix, int64_t columns, const Matrix& panel, PanelKernel kernel)
      : matrix_(matrix),
        panel_(panel),
        columns_(columns),
        width_(panel.row_stride),
        kernel_(kernel) {}

  // Columns beyond `rows` become zeros. `squares` gets at least each column's sum of squares.
  void Fill(char* from, int64_t rows, Real* panel, const Real* factors, Real* squares) const;

  // May change the panel.
  void Empty(Real* panel, const Real* factors, char* to, int64_t rows) const;

 private:
  Matrix matrix_, panel_;
  int64_t columns_, width_;
  PanelKernel kernel_;
};

extern template class PanelMover<float>;
extern template class PanelMover<double>;

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_PANELS_H_
