#include "runtime/program.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "runtime/host.h"
#include "runtime/size_rules.h"

namespace gemmsmith {
namespace {

constexpr std::array kStages = {proto::WEIGHT_STAGE, proto::CONTEXT_STAGE, proto::CALL_STAGE};

absl::Status Require(bool condition, absl::string_view part) {
  if (condition) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the program has a malformed ", part, "; compile the model again"));
}

bool InRange(int64_t index, int64_t size) { return index >= 0 && index < size; }

template <typename Message>
TensorSpec SpecOf(const Message& message) {
  return {message.type(), {message.shape().begin(), message.shape().end()}};
}

Signature SignatureOf(const proto::Entry& source) {
  Signature signature;
  for (const proto::Entry::Argument& argument : source.arguments()) {
    signature.arguments.push_back(
        {SpecOf(argument), argument.name(), argument.stage(), argument.donor()});
  }
  for (const proto::Entry::Result& result : source.results()) {
    signature.results.push_back(SpecOf(result));
  }
  return signature;
}

bool HasValidRecipes(const proto::Entry& entry) {
  bool valid = entry.recipes().empty() ||
               entry.recipes_size() == entry.stages(proto::WEIGHT_STAGE).body().thunks_size();
  for (int i = 0; const proto::WeightRecipe& recipe : entry.recipes()) {
    valid &= AllBelow(recipe.inputs(), i++) && AllBelow(recipe.arguments(), entry.arguments_size());
  }
  for (const proto::PreparedWeight& weight : entry.prepared()) {
    valid &= !weight.has_thunk() || InRange(weight.thunk(), entry.recipes_size());
  }
  return valid;
}

std::vector<const proto::ThunkList*> RegionsOf(const proto::Thunk& thunk) {
  if (thunk.has_loop()) return {&thunk.loop().condition(), &thunk.loop().body()};
  std::vector<const proto::ThunkList*> regions;
  for (const proto::ThunkList& branch : thunk.choice().branches()) regions.push_back(&branch);
  return regions;
}

}  // namespace

bool Block::Pads(const Buffer& buffer) const {
  return spec != nullptr && !buffer.shape.empty() && !std::ranges::equal(buffer.shape, spec->shape);
}

int64_t Block::BytesOf(const Buffer& buffer) const {
  if (!Pads(buffer)) return bytes;
  return TensorSpec{spec->type, {buffer.shape.begin(), buffer.shape.end()}}.bytes();
}

Program::Program(LoadedCode& code, const proto::Entry& entry)
    : code_(code), entry_(entry), signature_(SignatureOf(entry)) {}

absl::StatusOr<std::unique_ptr<Program>> Program::Create(LoadedCode& code,
                                                         const proto::Entry& entry) {
  std::unique_ptr<Program> program(new Program(code, entry));
  GS_RETURN_IF_ERROR(program->ListBlocks());
  GS_RETURN_IF_ERROR(program->CheckMemory());
  GS_RETURN_IF_ERROR(code.Load());
  for (const proto::Stage stage : kStages) {
    GS_ASSIGN_OR_RETURN(program->stages_[stage],
                        program->Resolve(program->entry_.stages(stage).body(), stage));
  }
  return program;
}

std::optional<int> Program::StartOf(int result) const {
  const proto::Entry::Result& described = entry_.results(result);
  return described.has_starts_as() ? std::optional(described.starts_as()) : std::nullopt;
}

absl::Status Program::ListBlocks() {
  GS_RETURN_IF_ERROR(Require(entry_.stages_size() == std::ssize(kStages), "list of stages"));
  blocks_.resize(ArgumentBlock(0));
  blocks_[kConstantsBlock].bytes = code_.constant_bytes();
  for (const proto::Stage stage : kStages) {
    int64_t& arena_bytes = blocks_[ArenaBlock(stage)].bytes;
    arena_bytes = std::max(arena_bytes, entry_.stages(stage).arena_bytes());
  }
  blocks_[kContextBlock].bytes = entry_.stages(proto::CONTEXT_STAGE).kept_bytes();
  GS_RETURN_IF_ERROR(Require(!entry_.has_sizes() || AreValid(entry_.sizes(), signature_), "range"));
  for (const proto::Entry::SizeInput& input : entry_.size_inputs()) {
    int64_t& bytes = blocks_[kSizesBlock].bytes;
    GS_RETURN_IF_ERROR(Require(InRange(input.formula(), entry_.sizes().formulas_size()) &&
                                   input.offset() >= bytes && input.mask_length() >= 0,
                               "list of sizes"));
    bytes = input.offset() + std::max<int64_t>(input.mask_length(), sizeof(int64_t));
  }
  auto add = [&](const TensorSpec& spec) {
    blocks_.push_back(
        {.bytes = spec.bytes(),
         .alignment = device().shares_host_memory() ? ByteWidth(spec.type) : kBufferAlignment,
         .spec = &spec});
    return Require(ByteWidth(spec.type) > 0, "signature");
  };
  for (const Signature::Argument& argument : signature_.arguments) {
    GS_RETURN_IF_ERROR(add(argument.spec));
  }
  for (int result = 0; result < entry_.results_size(); ++result) {
    GS_RETURN_IF_ERROR(add(signature_.results[result]));
    if (const std::optional<int> start = StartOf(result)) {
      GS_RETURN_IF_ERROR(Require(InRange(*start, entry_.arguments_size()), "result"));
      blocks_[ArgumentBlock(*start)].becomes_result = result;
    }
  }
  for (const proto::PreparedWeight& weight : entry_.prepared()) blocks_.push_back({weight.bytes()});
  return Require(HasValidRecipes(entry_), "weight stage");
}

// Counts only what one call must hold at once. Arguments may be files, mapped and never read.
absl::Status Program::CheckMemory() const {
  int64_t bytes = blocks_[kConstantsBlock].bytes + blocks_[ArenaBlock(proto::CALL_STAGE)].bytes;
  for (const proto::Stage stage : kStages) bytes += entry_.stages(stage).kept_bytes();
  for (const TensorSpec& result : signature_.results) bytes += result.bytes();
  if (bytes <= device().memory_bytes()) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the model needs %s of memory, but the %s device has %s; use smaller shapes or a larger "
      "device",
      FormatBytes(bytes), source().target().kind(), FormatBytes(device().memory_bytes())));
}

absl::Status Program::Check(const Buffer& buffer, int block) const {
  const char* fault = nullptr;
  if (buffer.data == nullptr && blocks_[block].BytesOf(buffer) > 0) {
    fault = " has no data";
  } else if (buffer.on_device && device().shares_host_memory()) {
    fault = " is in a GPU's memory, but the model was compiled for the CPU; move it to the host";
  } else {
    return absl::OkStatus();
  }
  const int result = block - ResultBlock(0);
  const std::string name =
      result >= 0 ? absl::StrCat("result", result) : signature_.Describe(block - ArgumentBlock(0));
  return absl::InvalidArgumentError(name + fault);
}

absl::StatusOr<Step::Address> Program::Resolve(const proto::Slice& slice, proto::Stage stage) {
  int block = -1;
  const int index = slice.index();
  if (slice.space() == proto::Slice::ARENA) {
    block = ArenaBlock(stage);
  } else if (slice.space() == proto::Slice::CONSTANTS) {
    block = kConstantsBlock;
  } else if (slice.space() == proto::Slice::KEPT && stage != proto::WEIGHT_STAGE) {
    block = kContextBlock;
  } else if (slice.space() == proto::Slice::SIZES && stage != proto::WEIGHT_STAGE) {
    block = kSizesBlock;
  } else if (slice.space() == proto::Slice::PREPARED && InRange(index, entry_.prepared_size())) {
    block = PreparedBlock(index);
  } else if (slice.space() == proto::Slice::ARGUMENT && InRange(index, entry_.arguments_size()) &&
             entry_.arguments(index).stage() <= stage) {
    block = ArgumentBlock(index);
  } else if (slice.space() == proto::Slice::RESULT && InRange(index, entry_.results_size()) &&
             stage == proto::CALL_STAGE) {
    block = ResultBlock(index);
  }
  GS_RETURN_IF_ERROR(
      Require(block >= 0 && InRange(slice.offset(), blocks_[block].bytes + 1), "buffer"));
  blocks_[block].last_stage = stage;
  return Step::Address{block, slice.offset()};
}

void Program::StageBuffersOf(const Step& step) {
  // A GPU copies this much in the time of a launch or two.
  constexpr int64_t kMostStagedBytes = 4 << 20;
  for (const auto [block, offset] : step.buffers) {
    const int argument = block - ArgumentBlock(0);
    const int result = block - ResultBlock(0);
    // What is updated in place stays where it is from call to call.
    const bool moves = InRange(argument, entry_.arguments_size())
                           ? entry_.arguments(argument).stage() == proto::CALL_STAGE
                           : InRange(result, entry_.results_size()) && !StartOf(result);
    blocks_[block].is_staged = moves && blocks_[block].bytes <= kMostStagedBytes;
  }
}

absl::StatusOr<Step> Program::Resolve(const proto::Thunk& thunk, proto::Stage stage) {
  Step step;
  step.thunk = &thunk;
  for (const proto::Slice& slice : thunk.buffers()) {
    GS_ASSIGN_OR_RETURN(step.buffers.emplace_back(), Resolve(slice, stage));
  }
  if (thunk.has_kernel()) {
    GS_RETURN_IF_ERROR(Require(InRange(thunk.kernel(), source().kernels_size()), "kernel"));
    for (const auto& kernel : code_.kernels(thunk.kernel())) step.kernels.push_back(kernel.get());
  } else if (thunk.has_routine() || thunk.has_pack()) {
    const int routine = thunk.has_pack() ? thunk.pack().routine() : thunk.routine();
    GS_RETURN_IF_ERROR(
        Require(InRange(routine, source().routines_size()) && step.buffers.size() >= 2, "routine"));
    GS_ASSIGN_OR_RETURN(step.routine, code_.LoadRoutine(routine));
    if (stage == proto::CALL_STAGE && step.routine->calls_library()) StageBuffersOf(step);
  } else if (thunk.has_copy_bytes()) {
    GS_RETURN_IF_ERROR(Require(step.buffers.size() == 2, "copy"));
  } else if (thunk.has_assertion()) {
    GS_RETURN_IF_ERROR(Require(!step.buffers.empty(), "assertion"));
    step.verdict = blocks_[kVerdictsBlock].bytes;
    blocks_[kVerdictsBlock].bytes += std::ssize(step.buffers) * int64_t{sizeof(int64_t)};
  } else if (thunk.has_true_rows()) {
    const proto::Thunk::TrueRows& rows = thunk.true_rows();
    GS_RETURN_IF_ERROR(Require(
        step.buffers.size() == 3 && rows.sequences() > 0 && rows.tokens() > 0, "list of lengths"));
  } else {
    for (const proto::ThunkList* region : RegionsOf(thunk)) {
      GS_ASSIGN_OR_RETURN(step.regions.emplace_back(), Resolve(*region, stage));
    }
    GS_RETURN_IF_ERROR(Require(!step.regions.empty() && step.buffers.size() == 1, "thunk"));
  }
  return step;
}

absl::StatusOr<std::vector<Step>> Program::Resolve(const proto::ThunkList& list,
                                                   proto::Stage stage) {
  std::vector<Step> steps;
  for (const proto::Thunk& thunk : list.thunks()) {
    GS_ASSIGN_OR_RETURN(steps.emplace_back(), Resolve(thunk, stage));
  }
  int in_a_row = 0;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const bool recordable = step->regions.empty() && !step->thunk->has_true_rows() &&
                            (step->routine == nullptr || step->routine->recordable());
    step->recordable_steps = in_a_row = recordable ? in_a_row + 1 : 0;
  }
  return steps;
}

}  // namespace gemmsmith
