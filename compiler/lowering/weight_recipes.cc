#include "compiler/lowering/weight_recipes.h"

#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/fingerprint.h"
#include "compiler/lowering/program_builder.h"

namespace gemmsmith {
namespace {

using Id = BufferAssigner::Id;

class RecipeWriter {
 public:
  RecipeWriter(const proto::Executable& program, BufferAssigner& buffers, proto::Entry& entry)
      : program_(program), buffers_(buffers), entry_(entry) {}

  // Rewrites a copy of the thunk so that no number in it depends on the rest of the program, and
  // spells out in `text_` what the numbers stood for.
  void Add(proto::Thunk thunk) {
    proto::WeightRecipe& recipe = *entry_.add_recipes();
    text_ = program_.target().architecture();
    absl::flat_hash_map<Id, int> numbers;
    ForEachThunk(thunk, [&](proto::Thunk& inner) {
      SpellOutCode(inner);
      if (inner.has_copy_bytes()) updatable_.insert(inner.buffers(1).index());
      for (proto::Slice& slice : *inner.mutable_buffers()) {
        const auto [number, is_new] = numbers.try_emplace(slice.index(), numbers.size());
        if (is_new) SpellOutBuffer(slice.index(), number->second, recipe);
        slice.set_index(number->second);
      }
    });
    recipe.set_transform(Fingerprint(text_ + thunk.SerializeAsString()));
  }

 private:
  struct Writer {
    int thunk;
    int output;
  };

  void Append(const std::string& part) { absl::StrAppend(&text_, " ", part.size(), ":", part); }

  void SpellOutCode(proto::Thunk& thunk) {
    thunk.clear_info();
    if (thunk.has_kernel()) {
      Append(program_.kernels(thunk.kernel()).SerializeAsString());
      thunk.set_kernel(0);
    } else if (thunk.has_routine()) {
      Append(program_.routines(thunk.routine()).plan().SerializeAsString());
      thunk.set_routine(0);
    } else if (thunk.has_pack()) {
      for (const proto::PackedOperand& packed :
           program_.routines(thunk.pack().routine()).plan().packed()) {
        if (packed.index() == thunk.pack().operand()) Append(packed.layout());
      }
      thunk.mutable_pack()->Clear();
    }
  }

  void SpellOutBuffer(Id id, int number, proto::WeightRecipe& recipe) {
    const proto::Slice& place = buffers_.PlaceOf(id);
    if (place.space() == proto::Slice::ARGUMENT) {
      recipe.add_arguments(place.index());
      return Append("argument");
    }
    if (place.space() == proto::Slice::CONSTANTS) {
      return Append(Fingerprint(
          absl::string_view(program_.constants()).substr(place.offset(), buffers_.bytes(id))));
    }
    const auto earlier = writers_.find(id);
    if (earlier == writers_.end()) {
      Append(absl::StrCat("new ", buffers_.bytes(id)));
    } else {
      recipe.add_inputs(earlier->second.thunk);
      Append(absl::StrCat("output ", earlier->second.output));
      if (!updatable_.contains(id)) return;
    }
    const Writer& writer = writers_[id] = {entry_.recipes_size() - 1, number};
    if (!buffers_.IsReadLater(id)) return;
    entry_.mutable_prepared(place.index())->set_thunk(writer.thunk);
    entry_.mutable_prepared(place.index())->set_output(writer.output);
  }

  const proto::Executable& program_;
  BufferAssigner& buffers_;
  proto::Entry& entry_;
  std::string text_;
  absl::flat_hash_map<Id, Writer> writers_;  // The last of each buffer.
  // Only the destination of a copy is ever updated in place. Any thunk that touches one is taken to
  // write it.
  absl::flat_hash_set<Id> updatable_;
};

}  // namespace

void AddWeightRecipes(const proto::Executable& program, BufferAssigner& buffers,
                      proto::Entry& entry) {
  RecipeWriter writer(program, buffers, entry);
  for (const proto::Thunk& thunk : entry.stages(proto::WEIGHT_STAGE).body().thunks())
    writer.Add(thunk);
}

}  // namespace gemmsmith
