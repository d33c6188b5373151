// Takes a model's prepared weights out, and binds them again without the weight stage.

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/checkpoint.h"
#include "base/fingerprint.h"
#include "base/status_macros.h"
#include "runtime/executable.h"
#include "runtime/loaded_program.h"
#include "runtime/weight_store.h"

namespace gemmsmith {
namespace {

// The blocks that outlive the weight stage, each with a key that says how it is made from which
// arguments. Equal blocks of several entries thus have one key.
std::map<int, std::string> KeysOfBlocks(const Program& program, size_t entry_number) {
  const proto::Entry& entry = program.entry();
  const auto name = [&](int argument) {
    // Two arguments may have one name.
    const std::string key = program.signature().NameOf(argument);
    return program.signature().Find(key) == argument ? key : absl::StrCat(key, "#", argument);
  };
  std::vector<std::string> steps;
  for (const proto::WeightRecipe& recipe : entry.recipes()) {
    std::string text = recipe.transform();
    for (const int argument : recipe.arguments()) text += Fingerprint(name(argument));
    for (const int input : recipe.inputs()) text += steps[input];
    steps.push_back(Fingerprint(text));
  }
  const std::string start = absl::StrCat(kPreparedKey, "1/");
  std::map<int, std::string> keys;
  for (int i = 0; const proto::PreparedWeight& weight : entry.prepared()) {
    keys[program.PreparedBlock(i)] =
        weight.has_thunk() ? absl::StrCat(start, steps[weight.thunk()], ".", weight.output())
                           : absl::StrCat(start, entry_number, ".", i);
    ++i;
  }
  for (const int argument : program.signature().WithRole(proto::WEIGHT_STAGE)) {
    const int block = Program::ArgumentBlock(argument);
    if (program.blocks()[block].last_stage > proto::WEIGHT_STAGE)
      keys[block] = absl::StrCat(start, "argument/", name(argument));
  }
  return keys;
}

}  // namespace

absl::StatusOr<std::map<std::string, Tensor>> Model::PreparedWeights() const {
  Device& device = bound_->loaded->device();
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, device.CreateStream());
  std::map<std::string, Tensor> tensors;
  for (size_t i = 0; const auto& program : bound_->loaded->entries()) {
    const std::shared_ptr<const BoundMemory>& memory = bound_->memory[i];
    for (const auto& [block, key] : KeysOfBlocks(*program, i++)) {
      if (tensors.contains(key)) continue;
      const TensorSpec spec = {proto::U8, {program->blocks()[block].bytes}};
      if (device.shares_host_memory()) {
        tensors[key] = Tensor(spec, {memory, memory->addresses[block]});
        continue;
      }
      GS_ASSIGN_OR_RETURN(tensors[key], Tensor::Allocate(spec));
      GS_RETURN_IF_ERROR(
          stream->Download(tensors[key].data(), memory->addresses[block], spec.bytes()));
    }
  }
  return tensors;
}

absl::StatusOr<Model> Executable::BindPreparedWeights(
    absl::FunctionRef<std::optional<absl::StatusOr<Tensor>>(const std::string&)> find) const {
  std::vector<std::map<int, std::string>> keys;
  std::map<std::string, int64_t> sizes;
  for (const auto& program : loaded_->entries()) {
    for (const auto& [block, key] : keys.emplace_back(KeysOfBlocks(*program, keys.size())))
      sizes[key] = program->blocks()[block].bytes;
  }
  int64_t total = 0;
  for (const auto& [key, bytes] : sizes) total += AlignBuffer(bytes);
  WeightSlab slab(device(), total);
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, device().CreateStream());
  std::map<std::string, DeviceMemory> memories;
  for (const auto& [key, bytes] : sizes) {
    GS_RETURN_IF_ERROR(Checkpoint());
    const std::optional<absl::StatusOr<Tensor>> found = find(key);
    if (!found || (found->ok() && (*found)->spec().bytes() != bytes)) {
      return absl::InvalidArgumentError(
          "these weights were prepared for another executable; save the two together, or give the "
          "original weights");
    }
    GS_ASSIGN_OR_RETURN(const Tensor tensor, *found);
    const std::string contents =
        WeightStore::KeyOf({static_cast<const char*>(tensor.data()), static_cast<size_t>(bytes)});
    DeviceMemory& memory = memories[key] = WeightStore::Global().Find(device(), contents);
    if (memory != nullptr) continue;
    GS_ASSIGN_OR_RETURN(memory, slab.Take(bytes));
    GS_RETURN_IF_ERROR(stream->Upload(memory.get(), tensor.data(), bytes));
    GS_RETURN_IF_ERROR(stream->Synchronize());
    memory = WeightStore::Global().Add(loaded_->code().device(), contents, memory);
  }
  EntryMemories entries;
  for (const auto& program : loaded_->entries()) {
    BoundMemory bound = {std::vector<void*>(program->blocks().size())};
    bound.addresses[Program::kConstantsBlock] = program->constants();
    for (const auto& [block, key] : keys[entries.size()]) {
      bound.addresses[block] = memories[key].get();
      bound.owners.push_back(memories[key]);
    }
    entries.push_back(std::make_shared<BoundMemory>(std::move(bound)));
  }
  return WithMemory(std::move(entries));
}

}  // namespace gemmsmith
