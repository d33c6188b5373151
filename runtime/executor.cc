#include "runtime/executor.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/checkpoint.h"
#include "base/status_macros.h"
#include "runtime/profile.h"
#include "runtime/size_rules.h"

namespace gemmsmith {
namespace {

// Every floating-point type reads these bytes as NaN.
constexpr uint8_t kNanByte = 0xFF;

constexpr int64_t kWord = sizeof(int64_t);

// The part of a thunk's work that is not padding, on a device that skips padding.
double TrueShare(const proto::Executable& program, const proto::Thunk& thunk, TrueSizes sizes) {
  if (thunk.has_routine()) return TrueShare(program.routines(thunk.routine()).problem(), sizes);
  double share = 1;
  if (!thunk.has_kernel()) return share;
  for (const proto::KernelLaunch& launch : program.kernels(thunk.kernel()).launches()) {
    if (launch.grids().empty()) continue;
    for (const proto::Limit& limit : launch.grids(0).limits()) share *= TrueShare(limit, sizes);
  }
  return share;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Executor>> Executor::Create(const Program& program) {
  GS_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, program.device().CreateStream());
  return std::make_shared<Executor>(program, std::move(stream));
}

Executor::Executor(const Program& program, std::unique_ptr<Stream> stream)
    : program_(&program),
      stream_(std::move(stream)),
      addresses_(program.blocks().size()),
      own_memory_(program.PreparedBlock(0)),
      replays_(*stream_) {}

Executor::~Executor() { stream_->Synchronize().IgnoreError(); }

void Executor::Start(const Program& program, const std::vector<void*>& addresses, bool poisons) {
  program_ = &program;
  addresses_ = addresses;
  poisons_ = poisons;
}

absl::Status Executor::SetSizes(std::span<const int64_t> sizes) {
  lengths_.clear();
  sizes_.assign(sizes.begin(), sizes.end());
  size_inputs_.assign(program_->blocks()[Program::kSizesBlock].bytes, 0);
  for (const proto::Entry::SizeInput& input : program_->entry().size_inputs()) {
    const int64_t size = sizes[input.formula()];
    if (input.has_mask_length()) {
      std::fill_n(&size_inputs_[input.offset()], std::clamp<int64_t>(size, 0, input.mask_length()),
                  1);
    } else {
      std::memcpy(&size_inputs_[input.offset()], &size, sizeof(size));
    }
  }
  GS_RETURN_IF_ERROR(UseOwnMemory(Program::kSizesBlock));
  return CopyIn({.data = size_inputs_.data()}, Program::kSizesBlock);
}

absl::Status Executor::UseOwnMemory(int block) {
  const int64_t bytes = program_->blocks()[block].bytes;
  OwnMemory& own = own_memory_[block];
  if (own.bytes < bytes) {
    if (own.memory != nullptr) GS_RETURN_IF_ERROR(stream_->Synchronize());
    own = {};
    GS_ASSIGN_OR_RETURN(own.memory, program_->device().Allocate(bytes));
    own.bytes = bytes;
  }
  addresses_[block] = own.memory.get();
  return Poison(block);
}

absl::Status Executor::Poison(int block) {
  const int64_t bytes = program_->blocks()[block].bytes;
  if (!poisons_ || bytes == 0) return absl::OkStatus();
  return stream_->Fill(addresses_[block], kNanByte, bytes);
}

bool Executor::CanUse(const Buffer& buffer, int block) const {
  const Block& described = program_->blocks()[block];
  return (buffer.on_device || program_->device().shares_host_memory()) &&
         reinterpret_cast<uintptr_t>(buffer.data) % described.alignment == 0 &&
         !described.Pads(buffer) && !described.is_staged;
}

absl::Status Executor::ForEachPart(
    const Buffer& buffer, int block,
    absl::FunctionRef<absl::Status(DeviceAddress data, DeviceAddress place, int64_t bytes)> copy)
    const {
  const Block& described = program_->blocks()[block];
  if (described.bytes == 0) return absl::OkStatus();
  Runs parts = {{0, described.bytes}};
  int64_t inner = described.bytes;
  for (size_t d = 0; d < buffer.shape.size(); ++d) {
    inner /= described.spec->shape[d];
    Narrow(parts, inner, described.spec->shape[d], buffer.shape[d]);
  }
  DeviceAddress data = buffer.data;
  for (const auto [first, bytes] : parts) {
    GS_RETURN_IF_ERROR(copy(std::exchange(data, data + bytes), {addresses_[block], first}, bytes));
  }
  return absl::OkStatus();
}

absl::Status Executor::CopyIn(const Buffer& from, int block) {
  return ForEachPart(from, block, [&](DeviceAddress data, DeviceAddress place, int64_t bytes) {
    return from.on_device ? stream_->Copy(place, data, bytes)
                          : stream_->Upload(place, data.pointer(), bytes);
  });
}

absl::Status Executor::CopyOut(int block, const Buffer& to) {
  return ForEachPart(to, block, [&](DeviceAddress data, DeviceAddress place, int64_t bytes) {
    return to.on_device ? stream_->Copy(data, place, bytes)
                        : stream_->Download(data.pointer(), place, bytes);
  });
}

absl::Status Executor::HoldWhileBusy(std::shared_ptr<const void> memory) {
  if (held_ != nullptr && held_ != memory) GS_RETURN_IF_ERROR(Synchronize());
  held_ = std::move(memory);
  return absl::OkStatus();
}

absl::Status Executor::Synchronize() {
  absl::Status status = stream_->Synchronize();
  held_ = nullptr;
  return status;
}

std::shared_ptr<const void> Executor::TakeHeld() {
  if (held_ != nullptr) stream_->Synchronize().IgnoreError();
  return std::move(held_);
}

absl::Status Executor::Run(std::span<const Step> steps, Profile* profile, bool is_warm_up) {
  profile_ = profile;
  is_warm_up_ = is_warm_up;
  GS_RETURN_IF_ERROR(UseOwnMemory(Program::kVerdictsBlock));
  return RunSteps(steps);
}

absl::Status Executor::RunSteps(std::span<const Step> steps) {
  while (!steps.empty()) {
    GS_RETURN_IF_ERROR(Checkpoint());
    const bool may_replay = replays_.enabled() && profile_ == nullptr;
    const size_t count =
        may_replay ? std::clamp<size_t>(steps.front().recordable_steps, 1, steps.size()) : 1;
    auto work = [&] {
      for (const Step& step : steps.first(count)) GS_RETURN_IF_ERROR(RunStep(step));
      return absl::OkStatus();
    };
    GS_RETURN_IF_ERROR(
        count > 1 ? replays_.Run(*stream_, steps.data(), addresses_, is_warm_up_, work) : work());
    GS_RETURN_IF_ERROR(ReadVerdicts(steps.first(count)));
    steps = steps.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status Executor::RunStep(const Step& step) {
  if (!step.regions.empty()) return step.thunk->has_loop() ? RunLoop(step) : RunChoice(step);
  if (step.thunk->has_assertion()) return KeepVerdict(step);
  if (step.thunk->has_true_rows()) return RunTrueRows(step);
  absl::Status status;
  if (profile_ == nullptr) {
    status = Launch(step);
  } else {
    const absl::StatusOr<double> seconds = stream_->Time([&] { return Launch(step); });
    if (seconds.ok())
      profile_->Record(step.thunk->info(), *seconds,
                       TrueShare(program_->source(), *step.thunk, {sizes_, lengths_}));
    status = seconds.status();
  }
  if (status.ok()) return status;
  const proto::OpInfo& info = step.thunk->info();
  return ErrorAt(absl::StrFormat("%s, from %s, failed", info.name(), info.source()), status);
}

absl::Status Executor::RunLoop(const Step& step) {
  while (true) {
    GS_RETURN_IF_ERROR(Checkpoint());  // The regions may have no steps.
    GS_RETURN_IF_ERROR(RunSteps(step.regions[0]));
    uint8_t again = 0;
    GS_RETURN_IF_ERROR(stream_->Download(&again, AddressOf(step.buffers[0]), sizeof(again)));
    if (again == 0) return absl::OkStatus();
    GS_RETURN_IF_ERROR(RunSteps(step.regions[1]));
  }
}

absl::Status Executor::RunChoice(const Step& step) {
  uint32_t index = 0;  // Unsigned, so that a negative one is out of range too.
  GS_RETURN_IF_ERROR(stream_->Download(&index, AddressOf(step.buffers[0]), sizeof(index)));
  return RunSteps(step.regions[std::min<size_t>(index, step.regions.size() - 1)]);
}

absl::Status Executor::KeepVerdict(const Step& step) {
  for (int64_t i = 0; i < std::ssize(step.buffers); ++i) {
    GS_RETURN_IF_ERROR(stream_->Copy(AddressOf({Program::kVerdictsBlock, step.verdict + i * kWord}),
                                     AddressOf(step.buffers[i]), i == 0 ? 1 : kWord));
  }
  return absl::OkStatus();
}

// No step goes outside its buffers whatever its data, so the rest of a stretch may run first.
absl::Status Executor::ReadVerdicts(std::span<const Step> steps) {
  verdicts_.clear();
  for (const Step& step : steps) {
    if (!step.thunk->has_assertion()) continue;
    if (verdicts_.empty()) {
      verdicts_.resize(program_->blocks()[Program::kVerdictsBlock].bytes / kWord);
      GS_RETURN_IF_ERROR(stream_->Download(verdicts_.data(), addresses_[Program::kVerdictsBlock],
                                           std::ssize(verdicts_) * kWord));
    }
    const int64_t* words = &verdicts_[step.verdict / kWord];
    if (*reinterpret_cast<const uint8_t*>(words) != 0) continue;
    return absl::OutOfRangeError(FillFields(step.thunk->assertion(), step.buffers.size() - 1,
                                            [&](size_t i) { return absl::StrCat(words[i + 1]); }));
  }
  return absl::OkStatus();
}

absl::Status Executor::RunTrueRows(const Step& step) {
  const int64_t tokens = step.thunk->true_rows().tokens();
  const int64_t sequences = step.thunk->true_rows().sequences();
  lengths_.resize(sequences);
  std::vector<uint8_t> line(tokens);
  std::vector<uint8_t> rows(sequences * tokens);
  GS_RETURN_IF_ERROR(stream_->Download(lengths_.data(), AddressOf(step.buffers[0]),
                                       sequences * int64_t{sizeof(int32_t)}));
  GS_RETURN_IF_ERROR(stream_->Download(line.data(), AddressOf(step.buffers[1]), tokens));
  for (int64_t i = 0; i < sequences; ++i)
    std::copy_n(line.begin(), std::clamp<int64_t>(lengths_[i], 0, tokens), &rows[i * tokens]);
  return stream_->Upload(AddressOf(step.buffers[2]), rows.data(), std::ssize(rows));
}

absl::Status Executor::Launch(const Step& step) {
  buffers_.clear();
  for (const Step::Address& address : step.buffers) buffers_.push_back(AddressOf(address));
  const proto::Thunk& thunk = *step.thunk;
  switch (thunk.kind_case()) {
    case proto::Thunk::kRoutine:
      return step.routine->RunWithin(*stream_, {buffers_.data(), buffers_.size() - 1},
                                     buffers_.back(), {sizes_, lengths_});
    case proto::Thunk::kPack:
      return step.routine->Pack(*stream_, thunk.pack().operand(), buffers_[0], buffers_[1]);
    case proto::Thunk::kCopyBytes:
      return stream_->Copy(buffers_[1], buffers_[0], thunk.copy_bytes());
    default:
      for (const Kernel* kernel : step.kernels) {
        GS_RETURN_IF_ERROR(kernel->LaunchWithin(*stream_, buffers_, {sizes_, lengths_}));
      }
      return absl::OkStatus();
  }
}

DeviceAddress Executor::AddressOf(const Step::Address& address) const {
  return {addresses_[address.block], address.offset};
}

}  // namespace gemmsmith
