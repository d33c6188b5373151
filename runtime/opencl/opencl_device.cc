#include "runtime/opencl/opencl_device.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "runtime/host_eigh.h"
#include "runtime/opencl/programs.h"
#include "runtime/opencl/queue.h"

namespace gemmsmith {
namespace opencl {
namespace {

// For a device that does not report its cache.
constexpr int64_t kLeastCacheBytes = 256 << 10;

template <typename T>
absl::StatusOr<int64_t> Ask(const Api& api, const DeviceInfo& device, cl_kernel kernel,
                            cl_kernel_work_group_info name) {
  T value = 0;
  GS_RETURN_IF_ERROR(
      Check(api.clGetKernelWorkGroupInfo(kernel, device.id, name, sizeof(T), &value, nullptr),
            "describe a kernel"));
  return static_cast<int64_t>(value);
}

class OpenClKernel final : public Kernel {
 public:
  OpenClKernel(const Api& api, Owned<cl_kernel> kernel, const proto::KernelLaunch& launch)
      : api_(api),
        kernel_(std::move(kernel)),
        group_(launch.threads_per_block()),
        items_(group_ * launch.tasks()) {}

  absl::Status Launch(Stream& stream, DeviceAddresses buffers) const override {
    if (items_ == 0) return absl::OkStatus();
    const std::scoped_lock lock(mutex_);
    cl_uint index = 0;
    for (const DeviceAddress& buffer : buffers) {
      GS_RETURN_IF_ERROR(Pass(index++, buffer.handle));
      GS_RETURN_IF_ERROR(Pass(index++, buffer.offset));
    }
    return Check(api_.clEnqueueNDRangeKernel(static_cast<Queue&>(stream).handle(), kernel_.get(), 1,
                                             nullptr, &items_, &group_, 0, nullptr, nullptr),
                 "launch a kernel");
  }

 private:
  template <typename T>
  absl::Status Pass(cl_uint index, T value) const {
    return Check(
        api_.clSetKernelArg(kernel_.get(), index, sizeof(T), static_cast<const void*>(&value)),
        "pass an argument");
  }

  const Api& api_;
  Owned<cl_kernel> kernel_;
  size_t group_;
  size_t items_;
  mutable std::mutex mutex_;  // A kernel holds one set of arguments.
};

class OpenClKernelLibrary final : public KernelLibrary {
 public:
  OpenClKernelLibrary(const Api& api, const DeviceInfo& device,
                      std::map<std::string, Owned<cl_program>> programs)
      : api_(api), device_(device), programs_(std::move(programs)) {}

  absl::StatusOr<std::unique_ptr<Kernel>> Find(const proto::KernelLaunch& launch) const override {
    const auto program = programs_.find(launch.symbol());
    if (program == programs_.end())
      return absl::NotFoundError("no program has the kernel " + launch.symbol());
    GS_ASSIGN_OR_RETURN(Owned<cl_kernel> kernel,
                        Make("find a kernel", api_.clReleaseKernel, api_.clCreateKernel,
                             program->second.get(), launch.symbol().c_str()));
    // Some drivers would launch a kernel that is over these limits, and compute nonsense.
    GS_ASSIGN_OR_RETURN(const int64_t local,
                        Ask<cl_ulong>(api_, device_, kernel.get(), CL_KERNEL_LOCAL_MEM_SIZE));
    GS_ASSIGN_OR_RETURN(const int64_t group,
                        Ask<size_t>(api_, device_, kernel.get(), CL_KERNEL_WORK_GROUP_SIZE));
    if (local > device_.local_bytes) {
      return absl::FailedPreconditionError(
          absl::StrFormat("as built, %s needs %d bytes of local memory, and the limit is %d; "
                          "compile the model for this device, or with a lower --local-memory",
                          launch.symbol(), local, device_.local_bytes));
    }
    if (launch.threads_per_block() > group) {
      return absl::FailedPreconditionError(
          absl::StrFormat("as built, %s may have %d work-items in a group, and needs %d; tune the "
                          "model on this device",
                          launch.symbol(), group, launch.threads_per_block()));
    }
    return std::make_unique<OpenClKernel>(api_, std::move(kernel), launch);
  }

 private:
  absl::StatusOr<std::unique_ptr<Routine>> LoadDeviceRoutine(
      const proto::RoutinePlan& plan) const override {
    if (plan.has_cpu_eigh())
      return LoadHostEigh(plan.cpu_eigh().problem(), plan.cpu_eigh().algorithm().method());
    return absl::InvalidArgumentError("a routine is not for OpenCL; compile the model again");
  }

  const Api& api_;
  const DeviceInfo& device_;
  std::map<std::string, Owned<cl_program>> programs_;  // By symbol.
};

class OpenClDevice final : public Device {
 public:
  OpenClDevice(const Api& api, DeviceInfo info, int ordinal, Owned<cl_context> context,
               const std::string& cache)
      : api_(api),
        info_(std::move(info)),
        ordinal_(ordinal),
        context_(std::move(context)),
        programs_(api, context_.get(), info_, cache) {
    description_.set_kind("opencl");
    description_.set_model(info_.name);
    description_.set_architecture(absl::StrCat("opencl-local-", info_.local_bytes));
    description_.set_parallelism(info_.compute_units);
    description_.add_libraries(info_.driver);
  }

  const DeviceInfo& info() const { return info_; }

  absl::StatusOr<int64_t> MostWorkItems() {
    GS_ASSIGN_OR_RETURN(
        const Owned<cl_program> program,
        programs_.Build("__kernel void clear(__global int* x) { x[get_global_id(0)] = 0; }"));
    GS_ASSIGN_OR_RETURN(
        const Owned<cl_kernel> kernel,
        Make("find a kernel", api_.clReleaseKernel, api_.clCreateKernel, program.get(), "clear"));
    GS_ASSIGN_OR_RETURN(const int64_t most,
                        Ask<size_t>(api_, info_, kernel.get(), CL_KERNEL_WORK_GROUP_SIZE));
    return std::min(most, info_.work_group_size);
  }

  std::string name() const override { return absl::StrCat("opencl:", ordinal_); }
  const proto::TargetDescription& description() const override { return description_; }
  bool shares_host_memory() const override { return false; }
  int64_t cache_bytes() const override { return std::max(info_.cache_bytes, kLeastCacheBytes); }
  int64_t memory_bytes() const override { return info_.memory_bytes; }

  absl::StatusOr<DeviceMemory> Allocate(int64_t bytes) override {
    return Make(absl::StrCat("allocate ", bytes, " bytes"), api_.clReleaseMemObject,
                api_.clCreateBuffer, context_.get(), CL_MEM_READ_WRITE, std::max<int64_t>(bytes, 1),
                nullptr);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    GS_ASSIGN_OR_RETURN(Owned<cl_command_queue> queue,
                        Make("create a queue", api_.clReleaseCommandQueue,
                             api_.clCreateCommandQueue, context_.get(), info_.id, 0));
    return std::make_unique<Queue>(api_, std::move(queue));
  }

  absl::StatusOr<std::unique_ptr<KernelLibrary>> Load(
      std::span<const proto::KernelModule> modules) override {
    std::map<std::string, Owned<cl_program>> by_symbol;
    for (const proto::KernelModule& module : modules) {
      GS_ASSIGN_OR_RETURN(const Owned<cl_program> program, programs_.Build(module.code()));
      for (const std::string& symbol : module.symbols()) by_symbol[symbol] = program;
    }
    return std::make_unique<OpenClKernelLibrary>(api_, info_, std::move(by_symbol));
  }

 private:
  const Api& api_;
  DeviceInfo info_;
  int ordinal_;
  Owned<cl_context> context_;
  Programs programs_;
  proto::TargetDescription description_;
};

// Devices of one name must be able to use each other's memory, so they share a context.
absl::StatusOr<Owned<cl_context>> ContextFor(const Api& api, cl_device_id device) {
  static auto* const mutex = new std::mutex;
  static auto* const contexts = new std::map<cl_device_id, Owned<cl_context>>;
  const std::scoped_lock lock(*mutex);
  Owned<cl_context>& context = (*contexts)[device];
  if (context == nullptr) {
    GS_ASSIGN_OR_RETURN(context, Make("open the device", api.clReleaseContext, api.clCreateContext,
                                      nullptr, 1, &device, nullptr, nullptr));
  }
  return context;
}

}  // namespace
}  // namespace opencl

absl::StatusOr<std::unique_ptr<Device>> OpenOpenClDevice(int ordinal,
                                                         const DeviceOptions& options) {
  GS_ASSIGN_OR_RETURN(const opencl::Api* api, opencl::Api::Open());
  GS_ASSIGN_OR_RETURN(const std::vector<opencl::DeviceInfo> devices, opencl::ListDevices());
  if (ordinal >= std::ssize(devices)) {
    return absl::NotFoundError(
        absl::StrFormat("there is no OpenCL device %d, since the installed drivers list %d; see "
                        "'autotune-tool devices'",
                        ordinal, devices.size()));
  }
  opencl::DeviceInfo info = devices[ordinal];
  info.local_bytes = std::min(info.local_bytes, options.local_memory_bytes);
  GS_ASSIGN_OR_RETURN(auto context, opencl::ContextFor(*api, info.id));
  const char* shared = std::getenv("GEMMSMITH_CACHE_DIR");
  return std::make_unique<opencl::OpenClDevice>(
      *api, std::move(info), ordinal, std::move(context),
      options.cache_dir.empty() && shared != nullptr ? shared : options.cache_dir);
}

absl::StatusOr<int64_t> MostWorkItems(Device& device) {
  return static_cast<opencl::OpenClDevice&>(device).MostWorkItems();
}

const opencl::DeviceInfo& InfoOf(const Device& device) {
  return static_cast<const opencl::OpenClDevice&>(device).info();
}

}  // namespace gemmsmith
