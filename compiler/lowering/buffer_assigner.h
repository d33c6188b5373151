// Decides where each buffer lies, from the order in which a program's steps touch them.
//
// The program is described with a copy wherever one might be needed: into an in-place result, a
// loop's state, a branch's results and the function's. The two ends of a copy then share their
// memory unless both are live at once, and the copy falls away.

#ifndef GEMMSMITH_COMPILER_LOWERING_BUFFER_ASSIGNER_H_
#define GEMMSMITH_COMPILER_LOWERING_BUFFER_ASSIGNER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "proto/executable.pb.h"

namespace gemmsmith {

class BufferAssigner {
 public:
  using Id = int;

  // Buffers and steps belong to this stage from now on. Each stage's steps come in their order.
  void SetStage(proto::Stage stage) { stage_ = stage; }

  // A buffer that is written once, by the first step that touches it.
  Id Add(int64_t bytes);

  // An argument, a constant or a result.
  Id AddFixed(int64_t bytes, proto::Slice::Space space, int index, int64_t offset = 0);

  int64_t bytes(Id buffer) const { return buffers_[buffer].bytes; }

  // A step during which all of these are live.
  void Step(std::span<const Id> buffers);

  // A step that fills `to` with `from`, or with a part of it if their sizes differ.
  void Copy(Id from, Id to);

  // Makes two buffers one. They must never be live at once.
  void Tie(Id a, Id b);

  // The steps between these repeat. `state` is what the first round starts with, and `next_state`,
  // which must be tied to it, what each round leaves.
  void EnterLoop(std::span<const Id> state);
  void ExitLoop(std::span<const Id> next_state);

  // Of the steps between these, only one branch's run. Each branch starts with NextBranch.
  void EnterChoice() { choices_.push_back({time_, time_}); }
  void NextBranch();
  void ExitChoice() { choices_.pop_back(); }

  // Sets the size of each stage's memory, the prepared weights, and the arguments that results
  // start as.
  void Assign(proto::Entry& entry);

  // Whether a later stage than its own reads it.
  bool IsReadLater(Id buffer) const { return buffers_[buffer].read_later; }

  // After Assign.
  const proto::Slice& PlaceOf(Id buffer) { return *buffers_[Leader(buffer)].place; }

 private:
  struct Buffer {
    int64_t bytes = 0;
    proto::Stage stage = proto::CALL_STAGE;
    size_t loops = 0;  // How many loops it is local to.
    Id leader = 0;     // Leads towards the one that speaks for all that share its memory.
    bool read_later = false;

    // The rest hold for the whole group of a leader.
    bool kept = false;
    std::optional<proto::Slice> place = std::nullopt;
    std::map<int64_t, int64_t> live = {};  // Disjoint spans of time, from first to last.
  };

  struct Pair {
    Id from;
    Id to;
    size_t loops;
  };

  struct Choice {
    int64_t made;
    int64_t branch_start;
  };

  void Touch(Id id, int64_t time);
  Id Leader(Id id);
  bool Interfere(Id a, Id b) const;
  void Merge(Id a, Id b);
  void RemoveCopies();
  void StartResultsAsArguments(proto::Entry& entry);
  void LayOut(proto::Stage stage, proto::Entry& entry);

  proto::Stage stage_ = proto::CALL_STAGE;
  int64_t time_ = 0;
  std::vector<Buffer> buffers_;
  std::vector<Pair> ties_;
  std::vector<Pair> copies_;
  std::vector<std::vector<Id>> captured_;  // By each open loop, from just outside it.
  std::vector<Choice> choices_;            // The open ones, outermost first.
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_LOWERING_BUFFER_ASSIGNER_H_
