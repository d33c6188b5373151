#include "compiler/lowering/buffer_assigner.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "compiler/lowering/arena.h"
#include "runtime/device.h"

namespace gemmsmith {
namespace {

// A copy writes one tick after it reads, so its ends may be one buffer. Two different buffers
// that it touches must still not overlap, so the arena is laid out in whole steps.
constexpr int64_t kTicksPerStep = 2;
constexpr int64_t kForever = INT64_MAX;

// Adds a span, joined with those that it overlaps.
void AddSpan(std::map<int64_t, int64_t>& spans, int64_t first, int64_t last) {
  const auto after = spans.upper_bound(last);
  while (after != spans.begin() && std::prev(after)->second >= first) {
    const auto joined = spans.extract(std::prev(after));
    first = std::min(first, joined.key());
    last = std::max(last, joined.mapped());
  }
  spans.emplace(first, last);
}

proto::Slice MakeSlice(proto::Slice::Space space, int index, int64_t offset) {
  proto::Slice slice;
  slice.set_space(space);
  slice.set_index(index);
  slice.set_offset(offset);
  return slice;
}

bool IsIn(const std::optional<proto::Slice>& place, proto::Slice::Space space) {
  return place && place->space() == space;
}

}  // namespace

BufferAssigner::Id BufferAssigner::Add(int64_t bytes) {
  const Id id = static_cast<Id>(buffers_.size());
  buffers_.push_back({.bytes = bytes, .stage = stage_, .loops = captured_.size(), .leader = id});
  return id;
}

BufferAssigner::Id BufferAssigner::AddFixed(int64_t bytes, proto::Slice::Space space, int index,
                                            int64_t offset) {
  const Id id = Add(bytes);
  Buffer& buffer = buffers_[id];
  buffer.place = MakeSlice(space, index, offset);
  if (space != proto::Slice::RESULT) buffer.live.emplace(0, 0);
  return id;
}

void BufferAssigner::Touch(Id id, int64_t time) {
  Buffer& buffer = buffers_[id];
  if (buffer.stage != stage_) {
    buffer.kept = buffer.read_later = true;
    return;
  }
  if (buffer.loops < captured_.size()) captured_[buffer.loops].push_back(id);
  // It is live all the way from its birth to here, and that way leads through no other branch.
  int64_t from = buffer.live.empty() ? time : buffer.live.begin()->first;
  for (const Choice& choice : choices_) {
    if (choice.made < from) continue;
    AddSpan(buffer.live, from, choice.made);
    from = choice.branch_start;
  }
  AddSpan(buffer.live, from, time);
}

void BufferAssigner::Step(std::span<const Id> buffers) {
  time_ += kTicksPerStep;
  for (const Id id : buffers) Touch(id, time_);
}

void BufferAssigner::Copy(Id from, Id to) {
  Step({&from, 1});
  Touch(to, time_ + 1);
  if (bytes(from) == bytes(to) && buffers_[from].stage == stage_) {
    copies_.push_back({from, to, captured_.size()});
  }
}

void BufferAssigner::Tie(Id a, Id b) { ties_.push_back({a, b, captured_.size()}); }

void BufferAssigner::EnterLoop(std::span<const Id> state) {
  captured_.emplace_back();
  for (const Id id : state) buffers_[id].loops = captured_.size();
}

void BufferAssigner::ExitLoop(std::span<const Id> next_state) {
  std::vector<Id> needed = std::move(captured_.back());  // The next round reads them again.
  captured_.pop_back();
  for (const Id id : next_state) {
    buffers_[id].loops = captured_.size();
    needed.push_back(id);
  }
  Step(needed);
}

void BufferAssigner::NextBranch() { choices_.back().branch_start = time_ += kTicksPerStep; }

BufferAssigner::Id BufferAssigner::Leader(Id id) {
  while (buffers_[id].leader != id) id = buffers_[id].leader;
  return id;
}

bool BufferAssigner::Interfere(Id a, Id b) const {
  if (buffers_[a].live.size() < buffers_[b].live.size()) std::swap(a, b);
  const std::map<int64_t, int64_t>& larger = buffers_[a].live;
  return std::ranges::any_of(buffers_[b].live, [&](const auto& span) {
    const auto after = larger.upper_bound(span.second);
    return after != larger.begin() && std::prev(after)->second >= span.first;
  });
}

// The larger group leads, which keeps the way to a leader short.
void BufferAssigner::Merge(Id a, Id b) {
  if (a == b) return;
  if (buffers_[a].live.size() < buffers_[b].live.size()) std::swap(a, b);
  Buffer& leader = buffers_[a];
  Buffer& follower = buffers_[b];
  follower.leader = a;
  leader.kept |= follower.kept;
  if (follower.place) leader.place = follower.place;
  leader.live.merge(follower.live);
}

void BufferAssigner::RemoveCopies() {
  // Those that run most often have the first choice.
  std::ranges::stable_sort(copies_, std::greater(), &Pair::loops);
  for (const Pair& copy : copies_) {
    const Id from = Leader(copy.from);
    const Id to = Leader(copy.to);
    const std::optional<proto::Slice>& source = buffers_[from].place;
    const bool movable = !source || (IsIn(source, proto::Slice::RESULT) && !buffers_[to].place);
    if (movable && !Interfere(from, to)) Merge(from, to);
  }
}

void BufferAssigner::StartResultsAsArguments(proto::Entry& entry) {
  for (const Pair& copy : copies_) {
    const Id from = Leader(copy.from);
    const Id to = Leader(copy.to);
    std::optional<proto::Slice>& source = buffers_[from].place;
    const std::optional<proto::Slice>& result = buffers_[to].place;
    if (IsIn(source, proto::Slice::ARGUMENT) && IsIn(result, proto::Slice::RESULT) &&
        !Interfere(from, to)) {
      entry.mutable_results(result->index())->set_starts_as(source->index());
      source.reset();
      Merge(from, to);
    }
  }
}

void BufferAssigner::LayOut(proto::Stage stage, proto::Entry& entry) {
  proto::StageProgram& program = *entry.mutable_stages(stage);
  std::vector<Buffer*> temporaries;
  std::vector<Lifetime> lifetimes;
  for (Id id = 0; id < std::ssize(buffers_); ++id) {
    Buffer& buffer = buffers_[id];
    if (buffer.stage != stage || buffer.leader != id || buffer.place) continue;
    if (buffer.kept) {
      if (stage == proto::WEIGHT_STAGE) {
        buffer.place = MakeSlice(proto::Slice::PREPARED, entry.prepared_size(), 0);
        entry.add_prepared()->set_bytes(buffer.bytes);
      } else {
        buffer.place = MakeSlice(proto::Slice::KEPT, 0, program.kept_bytes());
      }
      program.set_kept_bytes(program.kept_bytes() + AlignBuffer(buffer.bytes));
    } else {
      temporaries.push_back(&buffer);
      lifetimes.push_back({buffer.live.begin()->first / kTicksPerStep,
                           buffer.live.rbegin()->second / kTicksPerStep, buffer.bytes});
    }
  }
  const ArenaLayout layout = LayOutArena(lifetimes);
  for (size_t i = 0; i < temporaries.size(); ++i) {
    temporaries[i]->place = MakeSlice(proto::Slice::ARENA, 0, layout.offsets[i]);
  }
  program.set_arena_bytes(layout.bytes);
}

void BufferAssigner::Assign(proto::Entry& entry) {
  for (Buffer& buffer : buffers_) {
    if (buffer.kept || IsIn(buffer.place, proto::Slice::RESULT)) {
      AddSpan(buffer.live, buffer.live.begin()->first, kForever);
    }
  }
  for (const Pair& tie : ties_) Merge(Leader(tie.from), Leader(tie.to));
  RemoveCopies();
  StartResultsAsArguments(entry);
  for (int stage = 0; stage < entry.stages_size(); ++stage) {
    LayOut(static_cast<proto::Stage>(stage), entry);
  }
}

}  // namespace gemmsmith
