// The kernels, routines and constants that a program's entries share, on a device.

#ifndef GEMMSMITH_RUNTIME_LOADED_CODE_H_
#define GEMMSMITH_RUNTIME_LOADED_CODE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/executable.pb.h"
#include "runtime/device.h"

namespace gemmsmith {

// It changes only while the entries are being loaded.
class LoadedCode {
 public:
  LoadedCode(proto::Executable source, std::shared_ptr<Device> device);

  // Loads the kernels and the constants, unless that has been done.
  absl::Status Load();

  // Only the routines that an entry asks for are loaded, with the libraries that they call.
  absl::StatusOr<const Routine*> LoadRoutine(int number);

  const std::shared_ptr<Device>& device() const { return device_; }
  const proto::Executable& source() const { return source_; }  // Load takes its code and constants.
  int64_t constant_bytes() const { return constant_bytes_; }
  void* constants() const { return constants_.get(); }
  const std::vector<std::unique_ptr<Kernel>>& kernels(int number) const { return kernels_[number]; }

 private:
  std::shared_ptr<Device> device_;
  proto::Executable source_;
  int64_t constant_bytes_;
  DeviceMemory constants_;
  std::unique_ptr<KernelLibrary> library_;
  std::vector<std::vector<std::unique_ptr<Kernel>>> kernels_;
  std::vector<std::unique_ptr<Routine>> routines_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_LOADED_CODE_H_
