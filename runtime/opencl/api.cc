#include "runtime/opencl/api.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace gemmsmith::opencl {
namespace {

constexpr cl_uint kMostListed = 64;

absl::StatusOr<Api> Bind() {
  void* library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::NotFoundError(absl::StrCat(
        "no OpenCL (", dlerror(), "); install your GPU's OpenCL driver, or use --device=cpu"));
  }
  Api api;
#define GS_BIND(name)                                                     \
  api.name = reinterpret_cast<decltype(api.name)>(dlsym(library, #name)); \
  if (api.name == nullptr)                                                \
    return absl::FailedPreconditionError("libOpenCL has no " #name "; OpenCL 1.2 is needed");
  GS_OPENCL_FUNCTIONS(GS_BIND)
#undef GS_BIND
  return api;
}

// 0 if the device does not say.
template <typename T>
int64_t Number(const Api& api, cl_device_id device, cl_device_info name) {
  T value = 0;
  api.clGetDeviceInfo(device, name, sizeof(value), &value, nullptr);
  return static_cast<int64_t>(value);
}

DeviceInfo Describe(const Api& api, cl_device_id id) {
  const auto text = [&](cl_device_info name) {
    return std::string(absl::StripAsciiWhitespace(TextOf(api.clGetDeviceInfo, id, name)));
  };
  std::array<size_t, kMostListed> sides = {};
  api.clGetDeviceInfo(id, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof(sides), sides.data(), nullptr);
  const int64_t single = Number<cl_device_fp_config>(api, id, CL_DEVICE_SINGLE_FP_CONFIG);
  return {.id = id,
          .name = text(CL_DEVICE_NAME),
          .driver = absl::StrCat(text(CL_DEVICE_VERSION), ", driver ", text(CL_DRIVER_VERSION)),
          .is_gpu = (Number<cl_device_type>(api, id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0,
          .compute_units = static_cast<int>(Number<cl_uint>(api, id, CL_DEVICE_MAX_COMPUTE_UNITS)),
          .vector_lanes =
              static_cast<int>(Number<cl_uint>(api, id, CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT)),
          .work_group_size = std::min(Number<size_t>(api, id, CL_DEVICE_MAX_WORK_GROUP_SIZE),
                                      static_cast<int64_t>(sides[0])),
          .local_bytes = Number<cl_ulong>(api, id, CL_DEVICE_LOCAL_MEM_SIZE),
          .cache_bytes = Number<cl_ulong>(api, id, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE),
          .memory_bytes = Number<cl_ulong>(api, id, CL_DEVICE_GLOBAL_MEM_SIZE),
          .parameter_bytes = Number<size_t>(api, id, CL_DEVICE_MAX_PARAMETER_SIZE),
          .has_f64 = Number<cl_device_fp_config>(api, id, CL_DEVICE_DOUBLE_FP_CONFIG) != 0,
          .has_subnormals = (single & CL_FP_DENORM) != 0,
          .can_round_division = (single & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0};
}

}  // namespace

absl::StatusOr<const Api*> Api::Open() {
  static const auto* const api = new absl::StatusOr<Api>(Bind());
  if (!api->ok()) return api->status();
  return &**api;
}

absl::Status Check(cl_int code, absl::string_view action) {
  if (code == CL_SUCCESS) return absl::OkStatus();
  const std::string message = absl::StrCat("OpenCL cannot ", action, " (error ", code, ")");
  if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_INVALID_BUFFER_SIZE ||
      code == CL_OUT_OF_HOST_MEMORY)
    return absl::ResourceExhaustedError(message + ": the device is out of memory");
  if (code == CL_OUT_OF_RESOURCES || code == CL_INVALID_WORK_GROUP_SIZE)
    return absl::FailedPreconditionError(message + ": it needs more than the device has");
  return absl::InternalError(message);
}

absl::StatusOr<std::vector<DeviceInfo>> ListDevices() {
  GS_ASSIGN_OR_RETURN(const Api* api, Api::Open());
  // Some drivers cannot be started by two threads at once.
  static auto* const mutex = new std::mutex;
  const std::scoped_lock lock(*mutex);
  std::array<cl_platform_id, kMostListed> platforms = {};
  cl_uint platform_count = 0;
  // With no platform, or no device on one, these fail and count none.
  api->clGetPlatformIDs(kMostListed, platforms.data(), &platform_count);
  std::vector<DeviceInfo> devices;
  for (cl_uint i = 0; i < std::min(platform_count, kMostListed); ++i) {
    std::array<cl_device_id, kMostListed> ids = {};
    cl_uint count = 0;
    api->clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, kMostListed, ids.data(), &count);
    for (cl_uint j = 0; j < std::min(count, kMostListed); ++j)
      devices.push_back(Describe(*api, ids[j]));
  }
  std::ranges::stable_partition(devices, &DeviceInfo::is_gpu);
  return devices;
}

}  // namespace gemmsmith::opencl
