// The CPU's attention routines. Each fails, saying why, if the algorithm cannot solve the problem.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_ATTENTION_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_ATTENTION_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/cpu_algorithm.pb.h"
#include "runtime/cpu/routines/cpu_routine.h"

namespace gemmsmith {

// The blocked form prefetches each block of keys during the one before. With more queries than
// this, waiting for them takes less time than that would.
inline constexpr int64_t kMostQueriesToStream = 48;

absl::StatusOr<std::unique_ptr<CpuRoutine>> CreateBlockedAttention(
    const proto::AttentionProblem& problem, const proto::BlockedAttention& algorithm,
    const CpuInfo& cpu);

absl::StatusOr<std::unique_ptr<CpuRoutine>> CreateRowAttention(
    const proto::AttentionProblem& problem, const proto::RowAttention& algorithm,
    const CpuInfo& cpu);

// The likeliest winner first. May repeat itself.
std::vector<proto::CpuAlgorithm> AttentionCandidates(const proto::AttentionProblem& problem,
                                                     const CpuInfo& cpu, int threads,
                                                     bool exhaustive);

// The two products of whole-row attention, for so many queries.
proto::GemmProblem ScoresGemm(const proto::AttentionProblem& problem, int64_t queries);
proto::GemmProblem ValuesGemm(const proto::AttentionProblem& problem, int64_t queries);

// Hands blocks of queries to threads, and knows which keys they may skip.
class AttentionRoutine : public CpuRoutine {
 public:
  absl::Status Run(Stream& stream, std::span<void* const> buffers, void* workspace) const final;

 protected:
  // Some queries of one item of the batch.
  struct Block {
    Pointers matrices;
    int64_t first = 0;
    int64_t queries = 0;
    char* scratch = nullptr;
  };

  AttentionRoutine(const proto::AttentionProblem& problem, int64_t block_queries, int threads,
                   const CpuInfo& cpu);

  // Lets the threads share out the last blocks, in multiples of so many queries.
  void AllowCuts(int64_t queries) {
    cuts_ = Cuts(block_queries_, queries, keys_ * (key_size_ + value_size_));
  }

  // Called once `scratch_` has all its parts.
  void PlanWorkspace() { memory_.workspace_bytes = threads_ * scratch_.bytes(); }

  virtual void ResetScratch(char* /*scratch*/) const {}
  virtual void RunBlock(const Block& block) const = 0;

  // How many keys, from the first, decide the results of some of the block's queries. It is all of
  // them if skipping could hide an infinity or a NaN.
  int64_t KeysNeeded(const Block& block, int64_t first, int64_t queries) const;

  ElementType accumulator_;
  int64_t queries_, keys_, key_size_, value_size_, block_queries_;
  Matrix q_, k_, v_, o_;
  int inputs_index_;  // Of the score function's first input among the matrices.
  ScratchLayout scratch_;

 private:
  int threads_;
  Cuts cuts_;
  bool has_limit_;
  Matrix limit_;
  BatchIndex batch_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_ATTENTION_H_
