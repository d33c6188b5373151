// One thread's loops around the tile kernels: they block K, pack, and finish each part of D.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_GEMM_LOOPS_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_GEMM_LOOPS_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/cpu/routines/codes.h"
#include "runtime/cpu/routines/cpu_routine.h"

namespace gemmsmith {

// Works on one item of the batch at a time. `transposed` and `threads` are the caller's business.
class GemmLoops {
 public:
  GemmLoops(const proto::GemmLoopsPlan& plan, Symbols& symbols);

  // Scratch memory keeps the blocks that were packed last. It must be reset before its first use,
  // and whenever A or B may have changed.
  void ResetScratch(char* scratch) const;

  // A prepacked B is a sequence of panels, each with all the rows of some columns. So is each of
  // its parameters.
  int64_t panels() const { return CeilDiv(plan_.n(), panel_columns()); }
  void Prepack(const char* b, char* packed, int64_t first_panel, int64_t count) const;
  void PrepackParameter(int index, const char* from, char* packed, int64_t first_panel,
                        int64_t count) const;

  const ElementwiseFunction& epilogue() const { return epilogue_; }

  // Computes one block of D, from the first `depth` terms of each sum. `matrices` are in the
  // problem's order. The block may be cut short at a whole tile, and for outer products `depth`
  // may be less than K. `rows` are those of the block that are wanted, from its first to its last.
  void RunBlock(std::span<char* const> matrices, const Rectangle& block,
                std::span<const Stretch> rows, int64_t depth, char* scratch) const;

  // Where K is split: leaves the sums over its block `part` among `parts`, which has room for a
  // matrix of `part_bytes` for each.
  void RunPart(std::span<char* const> matrices, const Rectangle& block, int64_t part, char* parts,
               char* scratch) const;
  // Adds them all up, and finishes the block of D.
  void JoinParts(std::span<char* const> matrices, const Rectangle& block, char* parts,
                 char* scratch) const;
  // Finishes a block of D from sums in the layout of one part.
  void FinishSums(std::span<char* const> matrices, const Rectangle& block, char* sums,
                  char* scratch) const;
  int64_t part_count() const { return CeilDiv(plan_.k(), blocking_.block_depth()); }
  int64_t part_bytes() const { return sums_.Offset(blocking_.block_rows(), 0); }

  // Whether a block may span more rows than were planned, as long as no more are wanted.
  bool takes_gaps() const { return plan_.sums_in_d(); }

  // Computes all the blocks in the first `columns` columns.
  void Run(std::span<char* const> matrices, int64_t columns, int64_t depth, char* scratch) const;

 private:
  class BlockRun;

  struct Parameter {
    Matrix source, panel;
    int64_t panel_bytes;
  };

  bool copies_b() const {
    return blocking_.b() == proto::GeneratedGemm::PACKED || blocking_.widens_b();
  }
  int64_t panel_columns() const { return panel_.row_stride; }
  int64_t PanelBytes(int64_t rows) const {
    return codes_.bits > 0 ? codes_.Bytes(rows) : panel_.Offset(rows, 0);
  }
  int64_t panel_bytes() const { return PanelBytes(std::max(plan_.k(), codes_.padded_depth)); }

  proto::GemmLoopsPlan plan_;

  // The parts of the plan that every strip of tiles reads.
  proto::GeneratedGemm blocking_{plan_.blocking()};
  bool dot_ = blocking_.form() == proto::GeneratedGemm::DOT_PRODUCT;
  bool down_ = blocking_.walk() == proto::GeneratedGemm::DOWN;
  Matrix source_a_{plan_.source_a()}, source_b_{plan_.source_b()}, panel_{plan_.panel()};
  Matrix a_{plan_.a()}, b_{plan_.b()}, last_b_{plan_.last_b()}, c_{plan_.c()}, bias_{plan_.bias()};
  Matrix sums_{plan_.sums()}, staged_{plan_.staged()}, d_{plan_.d()};
  CodePanels codes_{plan_.codes().bits(), panel_.row_stride, plan_.codes().padded_depth()};
  std::vector<Parameter> parameters_;
  int64_t round_depth_ = plan_.round_depth() > 0 ? plan_.round_depth() : kStepsPerRound;

  ElementwiseFunction widen_, epilogue_;
  TileKernel widen_codes_;
  IntegerRowsKernel pack_a_;
  std::vector<std::array<TileKernel, 2>> tile_kernels_;  // By [rows][whether fewer columns].
  TileArguments arguments_;                              // The fields that no call changes.
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_GEMM_LOOPS_H_
