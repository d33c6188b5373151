#include "runtime/cpu/routines/attention.h"

#include <algorithm>
#include <cstring>
#include <new>

namespace gemmsmith {
namespace {

// Checking that a key is finite costs about as much as attending to it from two queries.
constexpr int64_t kFewestQueriesToSkip = 8;

// The K and V that a thread checked last. It starts each thread's scratch memory.
struct FiniteCheck {
  const char* keys = nullptr;
  const char* values = nullptr;
  bool finite = false;
};

}  // namespace

AttentionRoutine::AttentionRoutine(const proto::AttentionProblem& problem, int64_t block_queries,
                                   int threads, const CpuInfo& cpu)
    : CpuRoutine(cpu),
      accumulator_(AccumulatorType(problem)),
      queries_(problem.queries()),
      keys_(problem.keys()),
      key_size_(problem.key_size()),
      value_size_(problem.value_size()),
      block_queries_(std::min(block_queries, queries_)),
      q_(problem.q()),
      k_(problem.k()),
      v_(problem.v()),
      o_(problem.o()),
      inputs_index_(problem.has_key_limit() ? 4 : 3),
      threads_(threads),
      has_limit_(problem.has_key_limit() && queries_ >= kFewestQueriesToSkip),
      limit_(problem.key_limit()),
      batch_(BatchIndexOf(problem)) {
  scratch_.Reserve(sizeof(FiniteCheck));
}

absl::Status AttentionRoutine::Run(Stream& stream, std::span<void* const> buffers,
                                   void* workspace) const {
  const auto scratch = [&](int slot) {
    return static_cast<char*>(workspace) + slot * scratch_.bytes();
  };
  for (int slot = 0; slot < threads_; ++slot) {
    if (has_limit_) new (scratch(slot)) FiniteCheck;
    ResetScratch(scratch(slot));
  }
  const int64_t blocks = CeilDiv(queries_, block_queries_);
  const auto run = [&](int64_t task, int first_part, int end_part, int slot) {
    const int64_t first = task % blocks * block_queries_;
    const int64_t extent = std::min(block_queries_, queries_ - first);
    const int64_t start = cuts_.Start(first_part, extent);
    const int64_t queries = cuts_.Start(end_part, extent) - start;
    if (queries == 0) return;
    RunBlock({batch_.Locate(task / blocks, buffers), first + start, queries, scratch(slot)});
  };
  RunTasks(stream, threads_, batch_.size() * blocks, cuts_, run);
  return absl::OkStatus();
}

int64_t AttentionRoutine::KeysNeeded(const Block& block, int64_t first, int64_t queries) const {
  if (!has_limit_) return keys_;
  int64_t needed = 1;
  for (int64_t query = first; query < first + queries; ++query) {
    int32_t limit = 0;
    std::memcpy(&limit, block.matrices[3] + limit_.Offset(query, 0), sizeof limit);
    needed = std::max<int64_t>(needed, limit);
  }
  if (needed >= keys_) return keys_;
  auto& check = *reinterpret_cast<FiniteCheck*>(block.scratch);
  if (check.keys != block.matrices[1] || check.values != block.matrices[2]) {
    check = {block.matrices[1], block.matrices[2],
             AllFinite(block.matrices[1], k_, keys_, key_size_) &&
                 AllFinite(block.matrices[2], v_, keys_, value_size_)};
  }
  const char* q = block.matrices[0] + q_.Offset(first, 0);
  return check.finite && AllFinite(q, q_, queries, key_size_) ? needed : keys_;
}

}  // namespace gemmsmith
