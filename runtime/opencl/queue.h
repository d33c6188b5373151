// An OpenCL command queue, as a stream. Device memory's handles are memory objects.

#ifndef GEMMSMITH_RUNTIME_OPENCL_QUEUE_H_
#define GEMMSMITH_RUNTIME_OPENCL_QUEUE_H_

#include <utility>

#include "base/status_macros.h"
#include "base/stopwatch.h"
#include "runtime/device.h"
#include "runtime/opencl/api.h"

namespace gemmsmith::opencl {

class Queue final : public Stream {
 public:
  Queue(const Api& api, Owned<cl_command_queue> queue) : api_(api), queue_(std::move(queue)) {}
  ~Queue() override { api_.clFinish(handle()); }

  cl_command_queue handle() const { return queue_.get(); }

  absl::Status Upload(DeviceAddress to, const void* from_host, int64_t bytes) override {
    if (bytes == 0) return absl::OkStatus();
    return Check(api_.clEnqueueWriteBuffer(handle(), Object(to), CL_TRUE, to.offset, bytes,
                                           from_host, 0, nullptr, nullptr),
                 "copy to the device");
  }

  absl::Status Download(void* to_host, DeviceAddress from, int64_t bytes) override {
    if (bytes == 0) return absl::OkStatus();
    return Check(api_.clEnqueueReadBuffer(handle(), Object(from), CL_TRUE, from.offset, bytes,
                                          to_host, 0, nullptr, nullptr),
                 "copy from the device");
  }

  absl::Status Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override {
    if (bytes == 0 || (to.handle == from.handle && to.offset == from.offset))
      return absl::OkStatus();
    return Check(api_.clEnqueueCopyBuffer(handle(), Object(from), Object(to), from.offset,
                                          to.offset, bytes, 0, nullptr, nullptr),
                 "copy on the device");
  }

  absl::Status Fill(DeviceAddress to, uint8_t byte, int64_t bytes) override {
    if (bytes == 0) return absl::OkStatus();
    return Check(api_.clEnqueueFillBuffer(handle(), Object(to), &byte, 1, to.offset, bytes, 0,
                                          nullptr, nullptr),
                 "fill memory");
  }

  absl::Status Synchronize() override { return Check(api_.clFinish(handle()), "finish its work"); }

  // By the host's clock, since some drivers have no counters of their own that work.
  absl::StatusOr<double> Time(Work work) override {
    GS_RETURN_IF_ERROR(Synchronize());
    const Stopwatch stopwatch;
    GS_RETURN_IF_ERROR(work());
    GS_RETURN_IF_ERROR(Synchronize());
    return stopwatch.Seconds();
  }

 private:
  static cl_mem Object(DeviceAddress address) { return static_cast<cl_mem>(address.handle); }

  const Api& api_;
  Owned<cl_command_queue> queue_;
};

}  // namespace gemmsmith::opencl

#endif  // GEMMSMITH_RUNTIME_OPENCL_QUEUE_H_
