#include "compiler/codegen/gpu/schedules.h"

namespace gemmsmith::gpu {
namespace {

// One thread applies this many updates in about the time of two more launches.
constexpr int64_t kMostSerialUpdates = 256;

bool ReadsItsResults(const Nest& nest) {
  bool reads = false;
  Walk(nest.Roots(), [&](const Node* node) {
    reads |= node->kind == Node::Kind::kLoad &&
             llvm::any_of(nest.stores, [&](const Store& x) { return x.buffer == node->number; });
    return !reads;
  });
  return reads;
}

// Scratch memory holds, for each element, the number of the last update that goes there.
Schedule LastUpdateWins(const Nest& nest, const Resources& resources, ScratchSpace& scratch) {
  const Index& target = nest.stores.front().index;
  const int64_t offset = scratch.Take((target.Highest() + 1) * int64_t{sizeof(int32_t)});
  const Node* place =
      nest.graph->Add({.kind = Node::Kind::kIndex, .type = nest.rows[0]->type, .index = target});
  const auto phase = [&](std::function<void(Emitter&, const Array&, Val, Val)> step) {
    Phase each = EachThread(resources, PointCount(nest.rows), nullptr);
    each.emit = [=, &nest](Block& block) {
      EachThread(resources, PointCount(nest.rows), [&](Emitter& emitter, Digits digits) {
        Code& code = emitter.code();
        const Val number = Cast(digits.rest(), code.Int(32));
        digits.Bind(emitter, nest.rows);
        code.If(nest.guard ? emitter.Emit(nest.guard) : code.Constant(code.Int(1), 1), [&] {
          step(emitter, block.ScratchArray(code.Int(32), offset), emitter.Emit(place), number);
        });
      }).emit(block);
    };
    return each;
  };
  return {phase([](Emitter&, const Array& last, Val at, Val n) { last.Set(at, n.Like(0)); }),
          phase([](Emitter&, const Array& last, Val at, Val n) { last.RaiseAtomically(at, n); }),
          phase([&nest](Emitter& emitter, const Array& last, Val at, Val n) {
            emitter.code().If(last.Get(at) == n, [&] { emitter.EmitStores(nest.stores); });
          })};
}

}  // namespace

Schedule ScheduleScatter(const Nest& nest, const Resources& resources, ScratchSpace& scratch) {
  Nodes parallel;
  Nodes serial;
  for (const Node* variable : nest.rows) {
    ((variable->variables & nest.ordered) != 0 ? serial : parallel).push_back(variable);
  }
  if (PointCount(serial) > kMostSerialUpdates && PointCount(nest.rows) <= INT32_MAX &&
      !nest.stores.empty() && !ReadsItsResults(nest)) {
    return LastUpdateWins(nest, resources, scratch);
  }
  return {EachThread(resources, PointCount(parallel), [=, &nest](Emitter& emitter, Digits digits) {
    digits.Bind(emitter, parallel);
    emitter.ForEachPoint(serial, [&] { emitter.EmitStores(nest.stores, nest.guard); });
  })};
}

}  // namespace gemmsmith::gpu
