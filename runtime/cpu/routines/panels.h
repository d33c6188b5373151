// Blocked attention's steps on panels. A panel is dense and one register tile wide, and has a
// column for each query.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_PANELS_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_PANELS_H_

#include <cstdint>
#include <optional>

#include "runtime/cpu/routines/cpu_routine.h"

namespace gemmsmith {

// Multiplies rows of a matrix by a panel, into another.
class PanelProduct {
 public:
  enum class Ending : uint8_t { kStores, kExponentiates, kRescalesAndAdds };

  // Rows that a call prefetches while it works, spread evenly over so many tiles of this depth.
  struct Ahead {
    Matrix matrix;
    int64_t rows, columns;
    int64_t tiles, depth;
  };

  // A call may cover all `rows`, or any part of them that starts and ends at whole tiles.
  PanelProduct(const Matrix& a, const Matrix& panel, int64_t rows, int64_t tile_rows, Ending ending,
               const std::optional<Ahead>& ahead, KernelTable& kernels);

  // `columns` holds a total or a factor for each column, where the ending needs one.
  void Run(const char* a, const char* panel, char* out, int64_t rows, int64_t depth,
           const char* ahead, void* columns = nullptr, bool adds = false) const;

 private:
  const KernelTable* kernels_;
  int64_t tile_rows_, a_step_, out_step_;
  int64_t ahead_step_ = 0, ahead_round_step_ = 0;
  int whole_ = 0, edge_ = 0;
};

// Moves rows of a matrix into a panel's columns, or back, and multiplies each by a factor.
template <typename Real>
class PanelMover {
 public:
  PanelMover(const Matrix& matrix, int64_t columns, int64_t width, bool fills,
             KernelTable& kernels);

  // Columns beyond `rows` become zeros. `squares` gets at least each column's sum of squares.
  void Fill(char* from, int64_t rows, Real* panel, const Real* factors, Real* squares) const;

  // May change the panel.
  void Empty(Real* panel, const Real* factors, char* to, int64_t rows) const;

 private:
  const KernelTable* kernels_;
  Matrix matrix_, panel_;
  int64_t columns_, width_;
  std::optional<int> kernel_;  // For whole panels of the usual kind of matrix.
};

extern template class PanelMover<float>;
extern template class PanelMover<double>;

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_PANELS_H_
