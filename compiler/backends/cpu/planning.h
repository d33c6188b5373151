// What the CPU's families of algorithms share.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_PLANNING_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_PLANNING_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compiler/backends/algorithm_family.h"
#include "ir/problem_info.h"
#include "runtime/axes.h"
#include "runtime/cpu/cpu_info.h"
#include "runtime/cpu/routines/matrix.h"

namespace gemmsmith {

struct CpuTarget {
  CpuInfo cpu;
  int threads = 1;  // The most that a new algorithm uses. One made for more threads stays valid.
  // False for a processor that is absent, since its machine may lack this one's oneDNN and LAPACK.
  bool has_libraries = true;
};

class CpuFamily : public AlgorithmFamily {
 public:
  explicit CpuFamily(const CpuTarget& target)
      : cpu_(target.cpu), threads_(target.threads), has_libraries_(target.has_libraries) {}

  // A family whose own kernels change enough to make old timings misleading adds a version of its
  // own to this one, which stands for the code that they all share.
  std::vector<std::string> Versions() const override { return {"Gemmsmith kernels 1"}; }

 protected:
  // For a family that may call a library, which is empty if that is not installed.
  std::vector<std::string> VersionsWith(const std::string& library) const;
  absl::Status CheckLibraries() const;

  const CpuInfo cpu_;
  const int threads_;
  const bool has_libraries_;
};

#define FAMILY(create) std::unique_ptr<AlgorithmFamily> create(const CpuTarget& target);
#include "compiler/backends/cpu/families.def"
#undef FAMILY

// Lays out one thread's scratch memory, whose size so far is the plan's `scratch_bytes`. Returns
// the offset of the new part, which starts on a cache line.
template <typename Plan>
int64_t Reserve(Plan& plan, int64_t bytes) {
  const int64_t offset = plan.scratch_bytes();
  plan.set_scratch_bytes(offset + RoundUp(bytes, kCacheLineBytes));
  return offset;
}

template <typename Problem>
int64_t BatchSize(const Problem& problem) {
  int64_t size = 1;
  for (int64_t extent : problem.batch()) size *= extent;
  return size;
}

proto::Problem AsProblem(proto::GemmProblem gemm);

// `buffers` all have the same batch.
proto::BatchPlan PlanBatch(std::span<const Matrices> buffers);

proto::GemmBuffers PlanBuffers(const proto::Problem& gemm);

// For tasks that cover up to `extent` rows or columns, each of which takes `products`
// multiply-adds. Parts start at multiples of `unit`.
proto::TaskSplit PlanSplit(int64_t extent, int64_t unit, int64_t products);

// Whether B is packed as codes, and whether those are multiplied as integers.
bool HasCodes(const proto::GemmProblem& problem);
bool MultipliesCodes(const proto::GemmProblem& problem);

// Whether it has instructions that add four products of bytes to a sum, and kernels that use them.
bool HasDotInstructions(const CpuInfo& cpu);

// Of an element of B, once it is packed.
int BitsOfB(const proto::GemmProblem& problem);

// The same problem as D^T = B^T.A^T. Its first two operands have changed places.
proto::GemmProblem Transposed(proto::GemmProblem problem);

// The threads, out of `threads`, that pay for themselves on so much work.
int UsefulThreads(double cycles, int threads);

// A second guess at that number, given the first.
int OtherThreads(int used, int threads);

// Whether so little work may be faster on another number of threads than was estimated.
bool DoubtsThreads(double cycles, int threads);

// Fails unless `threads` is a number that an algorithm may name.
absl::Status CheckThreads(int threads);

// For summaries, such as ", 2 threads".
std::string OnThreads(int threads);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_PLANNING_H_
