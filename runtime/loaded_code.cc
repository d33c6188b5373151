#include "runtime/loaded_code.h"

#include <iterator>
#include <string>
#include <utility>

#include "base/status_macros.h"

namespace gemmsmith {

LoadedCode::LoadedCode(proto::Executable source, std::shared_ptr<Device> device)
    : device_(std::move(device)),
      source_(std::move(source)),
      constant_bytes_(std::ssize(source_.constants())),
      routines_(source_.routines_size()) {}

absl::Status LoadedCode::Load() {
  if (library_ != nullptr) return absl::OkStatus();
  const std::vector<proto::KernelModule> modules(
      std::make_move_iterator(source_.mutable_modules()->begin()),
      std::make_move_iterator(source_.mutable_modules()->end()));
  GS_ASSIGN_OR_RETURN(library_, device_->Load(modules));
  for (const proto::FusionKernel& kernel : source_.kernels()) {
    kernels_.emplace_back();
    for (const proto::KernelLaunch& launch : kernel.launches()) {
      GS_ASSIGN_OR_RETURN(kernels_.back().emplace_back(), library_->Find(launch));
    }
  }
  const std::string constants = std::move(*source_.mutable_constants());
  if (constants.empty()) return absl::OkStatus();
  GS_ASSIGN_OR_RETURN(constants_, device_->Allocate(constant_bytes_));
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, device_->CreateStream());
  GS_RETURN_IF_ERROR(stream->Upload(constants_.get(), constants.data(), constant_bytes_));
  return stream->Synchronize();
}

absl::StatusOr<const Routine*> LoadedCode::LoadRoutine(int number) {
  if (routines_[number] == nullptr) {
    GS_ASSIGN_OR_RETURN(routines_[number], library_->LoadRoutine(source_.routines(number).plan()));
  }
  return routines_[number].get();
}

}  // namespace gemmsmith
