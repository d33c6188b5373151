// A processor with its own memory and asynchronous streams of work. The CPU is the case where
// that memory is the host's and the work is finished on return.

#ifndef GEMMSMITH_RUNTIME_DEVICE_H_
#define GEMMSMITH_RUNTIME_DEVICE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/algorithm.pb.h"
#include "proto/kernel.pb.h"
#include "proto/routine.pb.h"
#include "runtime/alignment.h"
#include "runtime/limits.h"

namespace gemmsmith {

// Owns device memory, and must not outlive its device. The pointer is a handle that only the device
// understands, and only a stream may touch the bytes.
using DeviceMemory = std::shared_ptr<void>;

// A place in device memory.
struct DeviceAddress {
  // NOLINTNEXTLINE(google-explicit-constructor): a handle stands for its first byte.
  DeviceAddress(void* handle = nullptr, int64_t offset = 0) : handle(handle), offset(offset) {}

  DeviceAddress operator+(int64_t bytes) const { return {handle, offset + bytes}; }

  // Only for a device whose handles are addresses, as the CPU's and CUDA's are.
  char* pointer() const { return static_cast<char*>(handle) + offset; }

  void* handle;
  int64_t offset;
};
using DeviceAddresses = std::span<const DeviceAddress>;

// Work that comes back again and again, perhaps at other addresses, and that then costs the host
// about one launch. It belongs to one stream.
class Recording {
 public:
  virtual ~Recording() = default;

  // Takes note of what `work` puts on the stream, without running it, in place of what it put there
  // last time. `work` must not upload, download, synchronise or allocate. A library's call joins
  // the recording only in a warm-up, and otherwise is made again on each replay.
  virtual absl::Status Record(absl::FunctionRef<absl::Status()> work, bool is_warm_up) = 0;
  virtual absl::Status Replay() = 0;
};

// Work runs in the order given. One thread at a time may use a stream. Once a kernel's fault has
// left the device unusable, every call fails with kAborted.
class Stream {
 public:
  using Work = absl::FunctionRef<absl::Status()>;

  virtual ~Stream() = default;

  // These two are done with the host's memory when they return.
  virtual absl::Status Upload(DeviceAddress to, const void* from_host, int64_t bytes) = 0;
  virtual absl::Status Download(void* to_host, DeviceAddress from, int64_t bytes) = 0;

  virtual absl::Status Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) = 0;
  virtual absl::Status Fill(DeviceAddress to, uint8_t byte, int64_t bytes) = 0;
  virtual absl::Status Synchronize() = 0;

  // Runs what `work` puts on this stream, and returns the seconds that the device spent on it.
  virtual absl::StatusOr<double> Time(Work work) = 0;

  // Null if the device does not record work.
  virtual std::unique_ptr<Recording> CreateRecording() { return nullptr; }

  // Order this stream against one of the caller's, such as a CUstream, without blocking the host.
  // After WaitFor, later work here waits for what is on `foreign` now; Signal is the reverse.
  virtual absl::Status WaitFor(void* /*foreign*/) { return NoForeignStreams(); }
  virtual absl::Status Signal(void* /*foreign*/) { return NoForeignStreams(); }

 private:
  static absl::Status NoForeignStreams() {
    return absl::InvalidArgumentError("this device has no streams; pass none");
  }
};

// A plan, loaded on a device. Several streams may use it at once.
class Routine {
 public:
  virtual ~Routine() = default;

  // Rearranges an operand that the plan lists.
  virtual absl::Status Pack(Stream& /*stream*/, int /*operand*/, DeviceAddress /*from*/,
                            DeviceAddress /*to*/) const {
    return absl::InternalError("this algorithm packs no operand");
  }

  // `buffers` holds the first element of each operand (or its packed form) and then of each
  // result, in the order that problem.proto gives.
  virtual absl::Status Run(Stream& stream, DeviceAddresses buffers,
                           DeviceAddress workspace) const = 0;

  // The same at the true sizes of a padded problem. A routine that computes the padding too need
  // not override it.
  virtual absl::Status RunWithin(Stream& stream, DeviceAddresses buffers, DeviceAddress workspace,
                                 TrueSizes /*sizes*/) const {
    return Run(stream, buffers, workspace);
  }

  // Whether Run may be recorded, and whether it then calls a library.
  virtual bool recordable() const { return true; }
  virtual bool calls_library() const { return false; }
};

// A loaded kernel with its launch sizes. Several streams may use it at once.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual absl::Status Launch(Stream& stream, DeviceAddresses buffers) const = 0;

  // The same, but it may leave out the tasks that compute only padding.
  virtual absl::Status LaunchWithin(Stream& stream, DeviceAddresses buffers,
                                    TrueSizes /*sizes*/) const {
    return Launch(stream, buffers);
  }
};

// Generated code, loaded on a device. It must outlive its kernels and routines.
class KernelLibrary {
 public:
  virtual ~KernelLibrary() = default;
  virtual absl::StatusOr<std::unique_ptr<Kernel>> Find(const proto::KernelLaunch& launch) const = 0;

  // Looks up the plan's kernels here, and opens the libraries that it calls. A library that is
  // missing, or that refuses the problem, gives kFailedPrecondition unless the plan has a fallback.
  absl::StatusOr<std::unique_ptr<Routine>> LoadRoutine(const proto::RoutinePlan& plan) const;

 private:
  // For the kinds of plan that belong to one kind of device.
  virtual absl::StatusOr<std::unique_ptr<Routine>> LoadDeviceRoutine(
      const proto::RoutinePlan& plan) const = 0;
};

// All methods are thread-safe. A device outlives everything that it makes.
class Device {
 public:
  virtual ~Device() = default;

  // As --device takes it, such as "cpu" or "cuda:0". Devices of one name can use each other's
  // memory.
  virtual std::string name() const = 0;

  virtual const proto::TargetDescription& description() const = 0;

  // Whether the host can read and write the device's memory, so that no transfer is needed.
  virtual bool shares_host_memory() const = 0;

  // The size of the last cache before memory.
  virtual int64_t cache_bytes() const = 0;

  // All the memory that the device has for this process, used or not.
  virtual int64_t memory_bytes() const { return INT64_MAX; }

  virtual absl::StatusOr<DeviceMemory> Allocate(int64_t bytes) = 0;
  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStream() = 0;

  virtual absl::StatusOr<std::unique_ptr<KernelLibrary>> Load(
      std::span<const proto::KernelModule> modules) = 0;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_DEVICE_H_
