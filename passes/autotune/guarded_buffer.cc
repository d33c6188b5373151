#include "passes/autotune/guarded_buffer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"

namespace gemmsmith {
namespace {

// A kernel that overruns does so by part of a tile. A quarter of the buffer, within these limits,
// holds 16 rows of 16,384 floats beyond a large matrix and costs a small one a few microseconds.
constexpr int64_t kSmallestRedzone = 16 << 10;
constexpr int64_t kLargestRedzone = 1 << 20;

// `origin` is the redzone's offset from the buffer's start or end, as `side` says.
std::optional<std::string> Overrun(absl::string_view redzone, int64_t origin,
                                   absl::string_view side, absl::string_view name) {
  const auto poison = static_cast<char>(kPoison);
  if (redzone[0] == poison && redzone.substr(1) == redzone.substr(0, redzone.size() - 1)) {
    return std::nullopt;
  }
  return absl::StrFormat("wrote bytes %+d to %+d from the %s of %s",
                         origin + static_cast<int64_t>(redzone.find_first_not_of(poison)),
                         origin + static_cast<int64_t>(redzone.find_last_not_of(poison)), side,
                         name);
}

}  // namespace

absl::StatusOr<DeviceMemory> TuningContext::Allocate(int64_t bytes) {
  if (bytes > memory_left_) {
    return absl::ResourceExhaustedError("the buffers exceed --autotune-memory-budget");
  }
  GS_ASSIGN_OR_RETURN(DeviceMemory memory, device_.Allocate(bytes));
  memory_left_ -= bytes;
  void* const address = memory.get();
  return DeviceMemory(address, [this, bytes, memory = std::move(memory)](void*) {
    stream_.Synchronize().IgnoreError();  // Work that uses the memory may still be queued.
    memory_left_ += bytes;
  });
}

absl::StatusOr<absl::string_view> TuningContext::Read(DeviceAddress from, int64_t bytes) {
  if (device_.shares_host_memory()) {
    GS_RETURN_IF_ERROR(stream_.Synchronize());
    return absl::string_view(from.pointer(), bytes);
  }
  if (std::ssize(staging_) < bytes) staging_.resize(bytes);
  GS_RETURN_IF_ERROR(stream_.Download(staging_.data(), from, bytes));
  return absl::string_view(staging_.data(), bytes);
}

absl::Status TuningContext::Repeat(DeviceAddress to, int64_t filled, int64_t bytes) const {
  for (; filled < bytes; filled *= 2) {
    GS_RETURN_IF_ERROR(stream_.Copy(to + filled, to, std::min(filled, bytes - filled)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<GuardedBuffer>> GuardedBuffer::Create(TuningContext& context,
                                                                     std::string name,
                                                                     int64_t bytes,
                                                                     int64_t alignment) {
  std::shared_ptr<GuardedBuffer> buffer(new GuardedBuffer(context));
  buffer->name_ = std::move(name);
  buffer->bytes_ = bytes;
  buffer->back_ = AlignBuffer(std::clamp(bytes / 4, kSmallestRedzone, kLargestRedzone));
  buffer->front_ = buffer->back_ + alignment % kBufferAlignment;
  GS_ASSIGN_OR_RETURN(buffer->memory_, context.Allocate(buffer->front_ + bytes + buffer->back_));
  return buffer;
}

absl::Status GuardedBuffer::FillRedzones() {
  GS_RETURN_IF_ERROR(context_.stream().Fill(memory_.get(), kPoison, front_));
  return context_.stream().Fill(data() + bytes_, kPoison, back_);
}

absl::Status GuardedBuffer::Fill(uint8_t byte) {
  if (bytes_ > 0) GS_RETURN_IF_ERROR(context_.stream().Fill(data(), byte, bytes_));
  return FillRedzones();
}

absl::Status GuardedBuffer::FillWith(absl::string_view pattern) {
  const int64_t first = std::min<int64_t>(std::ssize(pattern), bytes_);
  GS_RETURN_IF_ERROR(context_.stream().Upload(data(), pattern.data(), first));
  GS_RETURN_IF_ERROR(context_.Repeat(data(), first, bytes_));
  return FillRedzones();
}

absl::StatusOr<GuardedBuffer::Contents> GuardedBuffer::Inspect() const {
  GS_ASSIGN_OR_RETURN(const absl::string_view all,
                      context_.Read(memory_.get(), front_ + bytes_ + back_));
  Contents contents = {all.substr(front_, bytes_),
                       Overrun(all.substr(front_ + bytes_), 0, "end", name_)};
  if (!contents.overrun) contents.overrun = Overrun(all.substr(0, front_), -front_, "start", name_);
  return contents;
}

absl::StatusOr<std::optional<std::string>> GuardedBuffer::FindOverrun() const {
  GS_ASSIGN_OR_RETURN(const absl::string_view back, context_.Read(data() + bytes_, back_));
  if (std::optional<std::string> overrun = Overrun(back, 0, "end", name_)) return overrun;
  GS_ASSIGN_OR_RETURN(const absl::string_view front, context_.Read(memory_.get(), front_));
  return Overrun(front, -front_, "start", name_);
}

absl::Status GuardedBuffer::MakeCopies(int64_t bytes) {
  const int64_t pitch = AlignBuffer(bytes_);
  if (!copies_.empty() || pitch == 0 || pitch >= bytes) return absl::OkStatus();
  const int64_t count = (bytes + pitch - 1) / pitch;
  GS_ASSIGN_OR_RETURN(copy_memory_, context_.Allocate(front_ + count * pitch + back_));
  const DeviceAddress first = {copy_memory_.get(), front_};
  GS_RETURN_IF_ERROR(context_.stream().Copy(first, data(), pitch));
  GS_RETURN_IF_ERROR(context_.Repeat(first, pitch, count * pitch));
  for (int64_t i = 0; i < count; ++i) copies_.push_back(first + i * pitch);
  return absl::OkStatus();
}

DeviceAddress GuardedBuffer::Next() {
  return copies_.empty() ? data() : copies_[next_copy_++ % copies_.size()];
}

}  // namespace gemmsmith
