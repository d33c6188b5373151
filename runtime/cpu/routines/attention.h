// What both forms of the CPU's attention share.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_ATTENTION_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_ATTENTION_H_

#include <cstdint>

#include "runtime/cpu/routines/cpu_routine.h"

namespace gemmsmith {

// Hands blocks of queries to threads, and knows which keys they may skip.
class AttentionRoutine : public Routine {
 public:
  absl::Status Run(Stream& stream, DeviceAddresses buffers, DeviceAddress workspace) const final;
  absl::Status RunWithin(Stream& stream, DeviceAddresses buffers, DeviceAddress workspace,
                         TrueSizes sizes) const final;

 protected:
  // Some queries of one item of the batch.
  struct Block {
    Pointers matrices;
    int64_t first = 0;
    int64_t queries = 0;
    int64_t keys = 0;  // The true ones.
    char* scratch = nullptr;
    // Where the keys are split, the block to do, and the first of all the blocks' parts.
    int64_t key_block = 0;
    char* parts = nullptr;
  };

  explicit AttentionRoutine(const proto::CpuAttentionPlan& plan) : plan_(plan) {}

  virtual void ResetScratch(char* scratch) const = 0;
  virtual void RunBlock(const Block& block) const = 0;
  // Where the keys are split, writes O once every part is ready.
  virtual void JoinParts(const Block& /*block*/) const {}

  // The keys that decide the results of some of the block's queries. It is all of them if skipping
  // could hide an infinity or a NaN.
  Stretch KeysNeeded(const Block& block, int64_t first, int64_t queries) const;

  const proto::CpuAttentionPlan plan_;
  const proto::AttentionProblem& problem_ = plan_.problem();
  int64_t key_size_ = problem_.key_size(), value_size_ = problem_.value_size();
  Matrix q_{problem_.q()}, k_{problem_.k()}, v_{problem_.v()}, o_{problem_.o()},
      limit_{problem_.key_limit()}, start_{problem_.key_start()};

 private:
  // Those of the queries that come before their sequence's end.
  Stretch WithinSequence(Stretch queries, TrueSizes sizes, int64_t sequence) const;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_ATTENTION_H_
