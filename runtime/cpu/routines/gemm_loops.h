// One thread's loops around the tile kernels: they block K, pack, and finish each part of D.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_GEMM_LOOPS_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_GEMM_LOOPS_H_

#include <array>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "proto/cpu_algorithm.pb.h"
#include "runtime/cpu/routines/cpu_routine.h"
#include "runtime/cpu/routines/kernel_abi.h"

namespace gemmsmith {

// The most rows that fit in the registers beside `vectors` vectors of columns, or for a
// dot-product tile beside that many columns.
int64_t MaxOuterProductRows(int64_t vectors, const CpuInfo& cpu);
int64_t MaxDotProductRows(int64_t columns, const CpuInfo& cpu);

// The most panels of `vectors` vectors that a tile with so few rows can read side by side.
int64_t MaxPanelsInTile(int64_t rows, int64_t vectors, const CpuInfo& cpu);

absl::Status CheckOuterProductTile(int64_t rows, int64_t columns, ElementType accumulator,
                                   const CpuInfo& cpu);

// Works on one item of the batch at a time. `transposed` and `threads` are the caller's business.
class GemmLoops {
 public:
  static absl::Status Check(const proto::GemmProblem& problem,
                            const proto::GeneratedGemm& algorithm, const CpuInfo& cpu);

  // The arguments must have passed Check. `kernels` must outlive the loops.
  GemmLoops(const proto::GemmProblem& problem, const proto::GeneratedGemm& algorithm,
            const CpuInfo& cpu, KernelTable& kernels);

  int64_t block_rows() const { return block_rows_; }
  int64_t block_columns() const { return block_columns_; }
  int64_t tile_rows() const { return tile_rows_; }
  int64_t tile_columns() const { return tile_columns_; }

  // Scratch memory keeps the blocks that were packed last. It must be reset before its first use,
  // and whenever A or B may have changed.
  int64_t scratch_bytes() const { return scratch_.bytes(); }
  void ResetScratch(char* scratch) const;

  // A prepacked B is a sequence of panels, each with all the rows of some columns.
  int64_t panels() const { return CeilDiv(n_, panel_columns()); }
  int64_t panel_columns() const { return panel_.row_stride; }
  int64_t panel_bytes() const { return panel_.Offset(k_, 0); }
  void Prepack(const char* b, char* packed, int64_t first_panel, int64_t count) const;

  // Computes one block of D, from the first `depth` terms of each sum. `matrices` are in the
  // problem's order. The block may be cut short at a whole tile, and for outer products `depth`
  // may be less than K.
  void RunBlock(char* const* matrices, const Rectangle& block, int64_t depth, char* scratch) const;

  // The same for all the blocks in the first `columns` columns.
  void Run(char* const* matrices, int64_t columns, int64_t depth, char* scratch) const;

 private:
  class BlockRun;

  enum class Background : uint8_t { kNone, kNextPanelOfB, kNextRowsOfA, kLaterInB };

  bool copies_b() const { return b_packing_ == proto::GeneratedGemm::PACKED || widen_; }
  bool copies() const { return a_packing_ == proto::GeneratedGemm::PACKED || copies_b(); }

  void PlanMemory(const proto::GemmProblem& problem);
  void PlanStreaming(proto::TileKernelSpec& spec);
  void PlanPrefetches(const proto::GemmProblem& problem, const CpuInfo& cpu,
                      proto::TileKernelSpec& spec);
  void PlanKernels(const proto::GemmProblem& problem, const CpuInfo& cpu, KernelTable& kernels);

  const KernelTable* kernels_;
  ElementType accumulator_;
  int64_t lanes_;
  int64_t m_, n_, k_;
  bool dot_, down_;
  proto::GeneratedGemm::Packing a_packing_, b_packing_;
  int64_t tile_rows_, tile_columns_;
  int64_t block_rows_, block_columns_, block_depth_;

  // The problem's matrices, and the positions of those that may be absent.
  Matrix source_a_, source_b_, c_, bias_, d_;
  int c_index_ = -1, bias_index_ = -1, inputs_index_ = 0, d_index_ = 0;

  Matrix panel_;                   // Of a prepacked or packed B.
  std::optional<Epilogue> widen_;  // Turns prepacked panels into packed ones.

  // As the kernels see them.
  Matrix a_, b_, sums_;
  Matrix last_b_;             // For the columns after the last whole tile.
  int64_t b_tile_bytes_ = 0;  // From one tile's columns to the next one's.

  bool sums_in_d_ = false;
  Matrix staged_;  // The epilogue's results, where D has no unit column stride.
  std::optional<Epilogue> epilogue_;

  ScratchLayout scratch_;
  int64_t a_offset_ = 0, b_offset_ = 0, sums_offset_ = 0, staged_offset_ = 0;

  std::array<std::array<int, 2>, 2> tile_kernels_{};  // By [fewer rows][fewer columns].
  TileArguments arguments_;                           // The fields that no call changes.
  Background background_ = Background::kNone;
  int64_t background_distance_ = 0;  // For kLaterInB, in bytes.
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_GEMM_LOOPS_H_
