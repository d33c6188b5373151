// libOpenCL, opened at run time, and the devices that it lists.

#ifndef GEMMSMITH_RUNTIME_OPENCL_API_H_
#define GEMMSMITH_RUNTIME_OPENCL_API_H_

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"

namespace gemmsmith::opencl {

// clang-format off
#define GS_OPENCL_FUNCTIONS(X) \
  X(clGetPlatformIDs) X(clGetDeviceIDs) X(clGetDeviceInfo) X(clCreateContext) X(clReleaseContext) \
  X(clCreateCommandQueue) X(clReleaseCommandQueue) X(clCreateBuffer) X(clReleaseMemObject) \
  X(clCreateProgramWithSource) X(clCreateProgramWithBinary) X(clBuildProgram) X(clGetProgramInfo) \
  X(clGetProgramBuildInfo) X(clReleaseProgram) X(clCreateKernel) X(clGetKernelWorkGroupInfo) \
  X(clSetKernelArg) X(clReleaseKernel) X(clEnqueueNDRangeKernel) X(clEnqueueReadBuffer) \
  X(clEnqueueWriteBuffer) X(clEnqueueCopyBuffer) X(clEnqueueFillBuffer) X(clFinish)
// clang-format on

struct Api {
  // It stays open until the process ends.
  static absl::StatusOr<const Api*> Open();

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define GS_DECLARE(name) decltype(&::name) name = nullptr;
  GS_OPENCL_FUNCTIONS(GS_DECLARE)
#undef GS_DECLARE
};

// `action` completes "OpenCL cannot".
absl::Status Check(cl_int code, absl::string_view action);

template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

// Calls a function whose last parameter receives its status.
template <typename Handle, typename Create, typename... Arguments>
absl::StatusOr<Owned<Handle>> Make(absl::string_view action, cl_int (*release)(Handle),
                                   Create create, Arguments... arguments) {
  cl_int code = CL_SUCCESS;
  Handle handle = create(arguments..., &code);
  if (code != CL_SUCCESS) return Check(code, action);
  return Owned<Handle>(handle, release);
}

// Calls a function that ends as clGetDeviceInfo does. Empty if it fails.
template <typename Query, typename... Arguments>
std::string TextOf(Query query, Arguments... arguments) {
  size_t bytes = 0;
  if (query(arguments..., 0, nullptr, &bytes) != CL_SUCCESS) return "";
  std::string text(bytes, '\0');
  query(arguments..., bytes, text.data(), nullptr);
  return text.substr(0, text.find('\0'));
}

struct DeviceInfo {
  cl_device_id id = nullptr;
  std::string name;
  std::string driver;  // The platform's version, and the driver's.
  bool is_gpu = false;
  int compute_units = 0;
  int vector_lanes = 1;  // Of floats, as the device prefers them.
  int64_t work_group_size = 0;
  int64_t local_bytes = 0;
  int64_t cache_bytes = 0;
  int64_t memory_bytes = 0;
  int64_t parameter_bytes = 0;
  bool has_f64 = false;
  bool has_subnormals = false;
  bool can_round_division = false;  // And square roots, correctly.
};

// In the order of --device=opencl:N, which has the GPUs first.
absl::StatusOr<std::vector<DeviceInfo>> ListDevices();

}  // namespace gemmsmith::opencl

#endif  // GEMMSMITH_RUNTIME_OPENCL_API_H_
