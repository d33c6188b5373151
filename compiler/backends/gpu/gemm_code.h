// What all generated GEMMs share: how B is kept and decoded, which rows a block has, and what
// happens to a finished sum.

#ifndef GEMMSMITH_COMPILER_BACKENDS_GPU_GEMM_CODE_H_
#define GEMMSMITH_COMPILER_BACKENDS_GPU_GEMM_CODE_H_

#include <functional>
#include <optional>

#include "compiler/backends/gpu/families.h"
#include "compiler/backends/gpu/matrix.h"

namespace gemmsmith::gpu {

// How a kernel finds B.
enum class Form : uint8_t {
  kPlain,    // As the problem has it.
  kNibbles,  // Each column's codes in order, two in a byte, the first in its low half.
  kPanels,   // Row-major panels of up to 64 columns, with zeros after the last column.
};

// The one form of a weight, whatever kernel reads it and however many rows A has.
Form FormOfWeight(const proto::GemmProblem& problem, const GpuTarget& target);

Matrices StoredB(const proto::Problem& problem, Form form);

// Starts a plan that gives B this form: ahead of the runs if it is constant, and else in each run,
// at the start of the workspace.
absl::StatusOr<proto::RoutinePlan> PlanForm(const proto::Problem& problem, Form form,
                                            const Resources& resources, KernelSources& kernels);

// The longest run of B's decoded numbers, down a column, that one load gives.
int LanesAlongK(const proto::Problem& problem, Form form, int most);

class GemmCode {
 public:
  GemmCode(ProblemCode buffers, const proto::Problem& problem, Form form);

  // All in the accumulator's type. A run down a column of codes lies within one group.
  Val A(Val row, Val k, Run run = {}) const { return a_.As(accumulator_, row, k, run); }
  Val B(Val k, Val column, Run run = {}) const;
  Val Zero(int lanes = 1) const;

  const Matrices& stored_a() const { return a_.shape(); }
  const Matrices& stored_b() const { return b_.shape(); }
  const ProblemCode& buffers() const { return buffers_; }

  // Applies alpha, C, the bias and the epilogue to a run in a row, and stores it.
  void Finish(Val row, Val column, Val sums) const;
  // The same for a gate, given the sums in `column` of each half of the product.
  void FinishGate(Val row, Val column, Val first, Val second) const;

 private:
  ProblemCode buffers_;
  const proto::GemmProblem& problem_;
  ElementType accumulator_;
  Form form_;
  Matrix a_;
  Matrix b_;
};

// The part of D that a block computes. Rows from `end` on are not its own.
struct Tile {
  const GemmCode& gemm;
  Val row;
  Val end;
  Val column;
};

// A kernel with one block for each tile. No tile spans two groups.
RoutineKernel TileKernel(const proto::Problem& problem, Form form, int64_t rows, int64_t columns,
                         int threads, std::function<void(Block&, const Tile&)> emit);

}  // namespace gemmsmith::gpu

#endif  // GEMMSMITH_COMPILER_BACKENDS_GPU_GEMM_CODE_H_
