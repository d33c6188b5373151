#include "runtime/cpu/routines/attention.h"

#include <algorithm>
#include <cstring>
#include <new>

namespace gemmsmith {
namespace {

// The K and V that a thread checked last. It starts each thread's scratch memory.
struct FiniteCheck {
  const char* keys = nullptr;
  const char* values = nullptr;
  bool finite = false;
};
static_assert(sizeof(FiniteCheck) <= kNoteBytes);

}  // namespace

absl::Status AttentionRoutine::Run(Stream& stream, DeviceAddresses buffers,
                                   DeviceAddress workspace) const {
  const auto scratch = [&](int slot) { return workspace.pointer() + slot * plan_.scratch_bytes(); };
  for (int slot = 0; slot < plan_.threads(); ++slot) {
    if (plan_.has_key_limit_buffer()) new (scratch(slot)) FiniteCheck;
    ResetScratch(scratch(slot));
  }
  const int64_t blocks = CeilDiv(problem_.queries(), plan_.block_queries());
  const auto run = [&](int64_t task, int first_part, int end_part, int slot) {
    const int64_t first = task % blocks * plan_.block_queries();
    const int64_t extent = std::min(plan_.block_queries(), problem_.queries() - first);
    const int64_t start = PartStart(plan_.split(), first_part, extent);
    const int64_t queries = PartStart(plan_.split(), end_part, extent) - start;
    if (queries == 0) return;
    RunBlock(
        {Locate(plan_.batch(), task / blocks, buffers), first + start, queries, scratch(slot)});
  };
  RunTasks(stream, plan_.threads(), BatchSize(plan_.batch()) * blocks, plan_.split(), run);
  return absl::OkStatus();
}

int64_t AttentionRoutine::KeysNeeded(const Block& block, int64_t first, int64_t queries) const {
  if (!plan_.has_key_limit_buffer()) return keys_;
  const char* limits = block.matrices[plan_.key_limit_buffer()];
  int64_t needed = 1;
  for (int64_t query = first; query < first + queries; ++query) {
    int32_t limit = 0;
    std::memcpy(&limit, limits + limit_.Offset(query, 0), sizeof limit);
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
