// What the compiler and the CPU's routines agree on beyond proto/cpu_plan.proto. All of it is part
// of the executable format. Generated code reads the structs by offset, so every field is eight
// bytes wide.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_KERNEL_ABI_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_KERNEL_ABI_H_

#include <cstdint>

namespace gemmsmith {

// The steps along K in one round of an outer-product kernel's inner loop. A round of a
// dot-product kernel is one vector.
inline constexpr int kStepsPerRound = 4;

// A plan leaves this much scratch memory for each note that the loops keep, such as which block
// they packed last. An attention's scratch memory starts with one, and so does a GEMM's if it
// packs.
inline constexpr int64_t kNoteBytes = 64;

// The same for the progress of each of blocked attention's panels.
inline constexpr int64_t kPanelProgressBytes = 16;

// An address for the first tile of a run, and the bytes from each tile's to the next one's.
struct TileCursor {
  const void* first = nullptr;
  int64_t step = 0;
};

// For each tile:
//   sum = A.B
//   if (accumulate) sum += out, times the column's factor if the kernel rescales
//   if (finish) sum = alpha * sum + beta * C + bias, each where the kernel has it
//   if the kernel exponentiates: sum = 2^sum, which is also added to its column's total
//   out = sum
struct TileArguments {
  int64_t tiles = 0;
  int64_t depth = 0;
  int64_t accumulate = 0;
  int64_t finish = 0;
  double alpha = 1;
  double beta = 0;
  TileCursor a;
  TileCursor b;
  TileCursor c;
  TileCursor bias;
  TileCursor out;
  const void* factors = nullptr;  // The same for every tile.

  // Only prefetched, so it may be any address. It also advances with each round.
  TileCursor background;
  int64_t background_round_step = 0;

  void* totals = nullptr;  // The same for every tile. It holds whole vectors.

  TileCursor parameters[3];  // Those that B's encoding has, in the problem's order.
};
using TileKernel = void (*)(const TileArguments*);

// Packs whole rows of A for the tiles that multiply integers.
using IntegerRowsKernel = void (*)(const void* a, void* packed, int64_t rows);

// Replaces a dense panel of scores by exp(score - maximum), column by column. `state` holds three
// rows of the panel's width: the running maxima, which start at the lowest finite value; the
// running sums, which start at 0; and, on return, the factors that bring earlier terms up to date.
using PanelSoftmaxKernel = void (*)(void* scores, int64_t rows, void* state);
inline constexpr int64_t kSoftmaxStateRows = 3;

// Replaces each row by its softmax. Rows have room for a whole number of vectors. Only a
// kernel that keeps totals writes them, a maximum and a sum for each row.
using RowSoftmaxKernel = void (*)(void* scores, int64_t row_stride, int64_t rows, int64_t columns,
                                  void* totals);

// Each row of the matrix is multiplied by its factor on the way. Filling the panel also gives the
// sum of each new row's squares, in which the last few may count twice.
using PanelKernel = void (*)(void* matrix, void* panel, const void* factors, void* squares);
inline constexpr int kPanelKernelLeastColumns = 4;

// The sides of a patch of results of Winograd's method, of its filter, and of their transforms.
inline constexpr int kPatchSide = 4;
inline constexpr int kFilterSide = 3;
inline constexpr int kTransformSide = kPatchSide + kFilterSide - 1;
inline constexpr int kTransformPoints = kTransformSide * kTransformSide;

// Transforms a square of vectors, and then the square of those that follow them, and so on. Element
// (i, j) of the first lies at `rows[i] + columns[j]`.
struct WinogradArguments {
  const char* rows[kTransformSide] = {};
  int64_t columns[kTransformSide] = {};
  void* out = nullptr;
  int64_t vectors = 0;
  int64_t not_finite = 0;  // The transform of the results sets it if one of them is not.
};
using WinogradKernel = void (*)(WinogradArguments*);

// Strides count elements. `in` and `out` may be the same memory.
using ElementwiseKernel = void (*)(const void* in, int64_t in_row_stride, void* out,
                                   int64_t out_row_stride, int64_t rows, int64_t columns,
                                   const void* const* inputs, const int64_t* input_row_strides);

// Does `rounds` multiply-adds on each accumulator. `vector` is read first and written last.
using PeakKernel = void (*)(int64_t rounds, void* vector);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_KERNEL_ABI_H_
