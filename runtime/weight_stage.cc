#include "runtime/weight_stage.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/checkpoint.h"
#include "base/status_macros.h"
#include "runtime/host.h"
#include "runtime/weight_store.h"

namespace gemmsmith {
namespace {

void ForEachBlock(const Step& step, absl::FunctionRef<void(int block)> visit) {
  for (const Step::Address& address : step.buffers) visit(address.block);
  for (const std::vector<Step>& region : step.regions) {
    for (const Step& inner : region) ForEachBlock(inner, visit);
  }
}

class WeightStage {
 public:
  // `keys` holds those of the weights' contents, and is empty where no entry has needed one yet.
  WeightStage(const Program& program, Executor& executor, WeightSource source,
              std::vector<std::string>& keys)
      : program_(program), executor_(executor), source_(source), keys_(keys) {
    for (int i = 0; i < entry_.recipes_size(); ++i) {
      for (const int input : entry_.recipes(i).inputs()) nodes_[input].users.push_back(i);
    }
    for (int i = 0; i < entry_.prepared_size(); ++i) {
      if (entry_.prepared(i).has_thunk()) nodes_[entry_.prepared(i).thunk()].outputs.push_back(i);
    }
  }

  absl::StatusOr<BoundMemory> Run() {
    executor_.addresses()[Program::kConstantsBlock] = program_.constants();
    GS_RETURN_IF_ERROR(RunSteps());
    Hold(Program::ArenaBlock(proto::WEIGHT_STAGE), nullptr);
    for (int i = 0; i < entry_.prepared_size(); ++i) {
      const int block = program_.PreparedBlock(i);
      if (!entry_.prepared(i).has_thunk()) continue;
      GS_ASSIGN_OR_RETURN(const std::string key, KeyOfPrepared(i));
      Hold(block,
           found_[i] ? found_[i] : store_.Add(program_.shared_device(), key, owners_[block]));
    }
    for (const int argument : program_.signature().WithRole(proto::WEIGHT_STAGE)) {
      if (keys_[argument].empty()) GS_RETURN_IF_ERROR(Fetch(argument));
      if (OutlivesStage(argument)) GS_RETURN_IF_ERROR(Place(argument));
      weights_[argument].buffer = Buffer();
    }
    std::erase(owners_, nullptr);
    return BoundMemory{executor_.addresses(), {owners_.begin(), owners_.end()}};
  }

 private:
  struct Weight {
    std::optional<Buffer> buffer;  // Empty until it is fetched.
    bool placed = false;
  };

  // A step, in the graph that the recipes form.
  struct Node {
    std::vector<int> users;
    std::vector<int> outputs;  // The prepared weights that it completes.
    std::string key;
    std::optional<bool> needed;
  };

  absl::Status RunSteps() {
    std::vector<std::set<int>> blocks(steps_.size());
    std::vector<size_t> last_use(program_.blocks().size());
    for (size_t i = 0; i < steps_.size(); ++i) {
      ForEachBlock(steps_[i], [&](int block) { last_use[*blocks[i].insert(block).first] = i; });
    }
    for (size_t i = 0; i < steps_.size(); ++i) {
      GS_ASSIGN_OR_RETURN(const bool needed, IsNeeded(static_cast<int>(i)));
      if (needed) {
        for (const int block : blocks[i]) GS_RETURN_IF_ERROR(Provide(block));
        absl::Status status = executor_.Run({&steps_[i], 1}, /*profile=*/nullptr);
        status.Update(executor_.Synchronize());
        GS_RETURN_IF_ERROR(status);
      }
      for (const int block : blocks[i]) {
        if (last_use[block] == i && ArgumentIn(block))
          GS_RETURN_IF_ERROR(FinishReading(*ArgumentIn(block)));
      }
    }
    return absl::OkStatus();
  }

  // A step is needed if it, or any that uses its results, makes something that the store lacks.
  absl::StatusOr<bool> IsNeeded(int step) {
    if (entry_.recipes().empty()) return true;
    std::set<int> seen;
    for (std::vector<int> pending = {step}; !pending.empty() && !nodes_[step].needed;) {
      const int next = pending.back();
      pending.pop_back();
      if (nodes_[next].needed == false || !seen.insert(next).second) continue;
      GS_ASSIGN_OR_RETURN(const bool wanted, IsWanted(next));
      if (wanted) {
        for (const int input :
             Ancestors(next, [](const Node& node) { return node.needed == true; }))
          nodes_[input].needed = true;
      }
      pending.insert(pending.end(), nodes_[next].users.begin(), nodes_[next].users.end());
    }
    if (nodes_[step].needed) return *nodes_[step].needed;
    for (const int idle : seen) nodes_[idle].needed = false;
    return false;
  }

  // Whether the step must run for its own sake. One that leaves nothing is there to check
  // something.
  absl::StatusOr<bool> IsWanted(int step) {
    if (nodes_[step].users.empty() && nodes_[step].outputs.empty()) return true;
    for (const int weight : nodes_[step].outputs) {
      GS_ASSIGN_OR_RETURN(const std::string key, KeyOfPrepared(weight));
      if (!found_[weight]) found_[weight] = store_.Find(program_.device(), key);
      if (!found_[weight]) return true;
    }
    return false;
  }

  // The step and all that it depends on, in their order, but for those that are `done`.
  std::set<int> Ancestors(int step, bool (*done)(const Node&)) const {
    std::set<int> found;
    for (std::vector<int> pending = {step}; !pending.empty();) {
      const int next = pending.back();
      pending.pop_back();
      if (done(nodes_[next]) || !found.insert(next).second) continue;
      pending.insert(pending.end(), entry_.recipes(next).inputs().begin(),
                     entry_.recipes(next).inputs().end());
    }
    return found;
  }

  absl::StatusOr<std::string> KeyOfPrepared(int weight) {
    const proto::PreparedWeight& prepared = entry_.prepared(weight);
    for (const int step :
         Ancestors(prepared.thunk(), [](const Node& node) { return !node.key.empty(); })) {
      std::string text = entry_.recipes(step).transform();
      for (const int argument : entry_.recipes(step).arguments()) {
        GS_RETURN_IF_ERROR(Identify(argument));
        text += keys_[argument];
      }
      for (const int input : entry_.recipes(step).inputs()) text += nodes_[input].key;
      nodes_[step].key = WeightStore::KeyOf(text);
    }
    return absl::StrCat(nodes_[prepared.thunk()].key, "/", prepared.output());
  }

  absl::Status Fetch(int argument) {
    if (weights_[argument].buffer) return absl::OkStatus();
    GS_RETURN_IF_ERROR(Checkpoint());
    GS_ASSIGN_OR_RETURN(weights_[argument].buffer, source_(argument));
    return program_.Check(*weights_[argument].buffer, Program::ArgumentBlock(argument));
  }

  absl::Status Identify(int argument) {
    if (!keys_[argument].empty()) return absl::OkStatus();
    GS_RETURN_IF_ERROR(Fetch(argument));
    const Weight& weight = weights_[argument];
    const int64_t bytes = program_.blocks()[Program::ArgumentBlock(argument)].bytes;
    std::shared_ptr<void> copy;
    if (weight.buffer->on_device) {
      GS_ASSIGN_OR_RETURN(copy, AllocateHostMemory(bytes));
      GS_RETURN_IF_ERROR(executor_.stream().Download(copy.get(), weight.buffer->data, bytes));
    }
    keys_[argument] = WeightStore::KeyOf(
        {static_cast<char*>(copy ? copy.get() : weight.buffer->data), static_cast<size_t>(bytes)});
    return absl::OkStatus();
  }

  // Makes a weight readable on the device. A copy that the calls will read goes through the store.
  absl::Status Place(int argument) {
    if (std::exchange(weights_[argument].placed, true)) return absl::OkStatus();
    const int block = Program::ArgumentBlock(argument);
    if (!weights_[argument].buffer && !keys_[argument].empty()) {
      Hold(block, store_.Find(program_.device(), keys_[argument]));
      if (owners_[block] != nullptr) return absl::OkStatus();
    }
    GS_RETURN_IF_ERROR(Fetch(argument));
    const Buffer& buffer = *weights_[argument].buffer;
    const bool stays = OutlivesStage(argument);
    const bool usable = executor_.CanUse(buffer, block) && (buffer.owner != nullptr || !stays);
    const bool shared = stays && (!usable || buffer.is_private);
    DeviceMemory memory;
    if (shared) {
      GS_RETURN_IF_ERROR(Identify(argument));
      memory = store_.Find(program_.device(), keys_[argument]);
    }
    if (memory == nullptr && usable) {
      memory = {buffer.owner, buffer.data};
    } else if (memory == nullptr) {
      GS_ASSIGN_OR_RETURN(memory, program_.device().Allocate(program_.blocks()[block].bytes));
      Hold(block, memory);
      GS_RETURN_IF_ERROR(executor_.CopyIn(buffer, block));
      GS_RETURN_IF_ERROR(executor_.Synchronize());
    }
    Hold(block, shared ? store_.Add(program_.shared_device(), keys_[argument], memory) : memory);
    return absl::OkStatus();
  }

  absl::Status FinishReading(int argument) {
    // A later step's key may yet need this one's, and the weight cannot be asked for twice.
    GS_RETURN_IF_ERROR(entry_.recipes().empty() ? Fetch(argument) : Identify(argument));
    if (!OutlivesStage(argument)) {
      Hold(Program::ArgumentBlock(argument), nullptr);
    } else {
      GS_RETURN_IF_ERROR(Place(argument));
    }
    weights_[argument].buffer = Buffer();
    return absl::OkStatus();
  }

  // A step that runs always writes to memory of its own, even where the store has its result.
  absl::Status Provide(int block) {
    if (const std::optional<int> argument = ArgumentIn(block)) return Place(*argument);
    const int64_t bytes = program_.blocks()[block].bytes;
    if (executor_.addresses()[block] != nullptr || block == Program::kConstantsBlock)
      return absl::OkStatus();
    const bool in_slab = block >= program_.PreparedBlock(0);
    GS_ASSIGN_OR_RETURN(const DeviceMemory memory,
                        in_slab ? slab_.Take(bytes) : program_.device().Allocate(bytes));
    Hold(block, memory);
    return absl::OkStatus();
  }

  int64_t PreparedBytes() const {
    int64_t total = 0;
    for (const proto::PreparedWeight& weight : entry_.prepared())
      total += AlignBuffer(weight.bytes());
    return total;
  }

  std::optional<int> ArgumentIn(int block) const {
    if (block < Program::ArgumentBlock(0) || block >= program_.ResultBlock(0)) return std::nullopt;
    return block - Program::ArgumentBlock(0);
  }

  bool OutlivesStage(int argument) const {
    return program_.blocks()[Program::ArgumentBlock(argument)].last_stage > proto::WEIGHT_STAGE;
  }

  void Hold(int block, DeviceMemory memory) {
    executor_.addresses()[block] = memory.get();
    owners_[block] = std::move(memory);
  }

  const Program& program_;
  Executor& executor_;
  WeightSource source_;
  std::vector<std::string>& keys_;
  const proto::Entry& entry_ = program_.entry();
  const std::vector<Step>& steps_ = program_.steps(proto::WEIGHT_STAGE);
  WeightStore& store_ = WeightStore::Global();

  std::vector<DeviceMemory> owners_{program_.blocks().size()};
  std::vector<Weight> weights_{program_.signature().arguments.size()};
  std::vector<Node> nodes_{steps_.size()};
  std::vector<DeviceMemory> found_{static_cast<size_t>(entry_.prepared_size())};  // In the store.
  WeightSlab slab_{program_.device(), PreparedBytes()};
};

}  // namespace

absl::StatusOr<EntryMemories> RunWeightStages(const LoadedProgram& loaded, WeightSource source) {
  std::vector<std::string> keys(loaded.signature().arguments.size());
  EntryMemories memories;
  for (const std::unique_ptr<const Program>& program : loaded.entries()) {
    GS_ASSIGN_OR_RETURN(const std::shared_ptr<Executor> executor, Executor::Create(*program));
    GS_ASSIGN_OR_RETURN(BoundMemory memory, WeightStage(*program, *executor, source, keys).Run());
    memories.push_back(std::make_shared<BoundMemory>(std::move(memory)));
  }
  return memories;
}

}  // namespace gemmsmith
