#include "runtime/cpu/routines/attention.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <new>

#include "absl/container/fixed_array.h"
#include "runtime/cpu/routines/magnitudes.h"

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
  return RunWithin(stream, buffers, workspace, {});
}

absl::Status AttentionRoutine::RunWithin(Stream& stream, DeviceAddresses buffers,
                                         DeviceAddress workspace, TrueSizes sizes) const {
  const auto scratch = [&](int slot) { return workspace.pointer() + slot * plan_.scratch_bytes(); };
  for (int slot = 0; slot < plan_.threads(); ++slot) {
    if (plan_.has_key_limit_buffer()) new (scratch(slot)) FiniteCheck;
    ResetScratch(scratch(slot));
  }
  const Runs items = TrueRuns(BatchSize(plan_.batch()), problem_.batch_limits(), sizes);
  Runs blocks;
  for (Stretch rest : TrueRuns(problem_.queries(), problem_.query_limits(), sizes)) {
    const int64_t size = plan_.block_queries();
    // The products of whole rows are planned for the blocks of the bound.
    if (plan_.has_rows()) {
      const int64_t first =
          std::max(rest.first / size * size, blocks.empty() ? 0 : blocks.back().end());
      rest = {first, std::min(RoundUp(rest.end(), size), problem_.queries()) - first};
    }
    for (int64_t first = rest.first; first < rest.end(); first += size)
      blocks.push_back({first, std::min(size, rest.end() - first)});
  }
  const auto keys_of = [&](int64_t sequence) {
    if (!problem_.has_true_keys()) return problem_.keys();
    return std::max<int64_t>(TrueSize(problem_.true_keys(), sizes, sequence), 1);
  };
  const int64_t block_keys = plan_.rows().block_keys();
  const int64_t key_blocks = block_keys == 0 ? 1 : CeilDiv(keys_of(kAnySequence), block_keys);
  const int64_t count = std::ssize(blocks);
  const int64_t tasks = CountOf(items) * count;
  absl::FixedArray<std::atomic<int64_t>> finished(block_keys == 0 ? 0 : tasks);
  const auto run = [&](int64_t number, int first_part, int end_part, int slot) {
    const int64_t task = number / key_blocks;
    const int64_t item = NumberAt(items, task / count);
    const int64_t sequence = SequenceOf(item, problem_.batch_limits());
    const auto [first, extent] = WithinSequence(blocks[task % count], sizes, sequence);
    const int64_t start = PartStart(plan_.split(), first_part, extent);
    const int64_t queries = PartStart(plan_.split(), end_part, extent) - start;
    const int64_t keys = keys_of(sequence);
    if (queries == 0 || number % key_blocks * block_keys >= keys) return;
    const Block block = {Locate(plan_.batch(), item, buffers),
                         first + start,
                         queries,
                         keys,
                         scratch(slot),
                         number % key_blocks,
                         scratch(plan_.threads()) + task * key_blocks * plan_.rows().part_bytes()};
    RunBlock(block);
    if (block_keys != 0 && ++finished[task] == CeilDiv(keys, block_keys)) JoinParts(block);
  };
  if (tasks > 0) RunTasks(stream, plan_.threads(), tasks * key_blocks, plan_.split(), run);
  return absl::OkStatus();
}

Stretch AttentionRoutine::WithinSequence(Stretch queries, TrueSizes sizes, int64_t sequence) const {
  if (sequence == kAnySequence || plan_.has_rows()) return queries;
  for (const proto::Limit& limit : problem_.query_limits()) {
    const int64_t period = limit.inner() * limit.extent();
    const int64_t start = queries.first % period;
    if (limit.role() != proto::Limit::LENGTH || start + queries.count > period) continue;
    queries.count = std::clamp<int64_t>(TrueSize(limit, sizes, sequence) * limit.inner() - start, 0,
                                        queries.count);
  }
  return queries;
}

Stretch AttentionRoutine::KeysNeeded(const Block& block, int64_t first, int64_t queries) const {
  const Stretch all = {0, block.keys};
  if (!plan_.has_key_limit_buffer()) return all;
  int64_t start = plan_.has_key_start_buffer() ? block.keys : 0;
  int64_t end = 1;
  for (int64_t query = first; query < first + queries; ++query) {
    const auto read = [&](int buffer, const Matrix& layout) {
      int32_t key = 0;
      std::memcpy(&key, block.matrices[buffer] + layout.Offset(query, 0), sizeof key);
      return int64_t{key};
    };
    end = std::max(end, read(plan_.key_limit_buffer(), limit_));
    if (start > 0) start = std::min(start, read(plan_.key_start_buffer(), start_));
  }
  end = std::min(end, block.keys);
  start = std::clamp<int64_t>(start, 0, end - 1);
  if (end - start == block.keys) return all;
  auto& check = *reinterpret_cast<FiniteCheck*>(block.scratch);
  if (check.keys != block.matrices[1] || check.values != block.matrices[2]) {
    check = {block.matrices[1], block.matrices[2],
             AllFinite(block.matrices[1], k_, block.keys, key_size_) &&
                 AllFinite(block.matrices[2], v_, block.keys, value_size_)};
  }
  const char* q = block.matrices[0] + q_.Offset(first, 0);
  return check.finite && AllFinite(q, q_, queries, key_size_) ? Stretch{start, end - start} : all;
}

}  // namespace gemmsmith
