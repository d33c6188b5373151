#include "runtime/cuda/context.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "runtime/host.h"

namespace gemmsmith::cuda {
namespace {

// CUDA 13 has no code for older GPUs.
constexpr int kOldestCapabilityOfCuda13 = 75;

constexpr char kPausePtx[] = R"(.version 7.8
.target sm_70
.address_size 64

.visible .entry pause(.param .u32 nanoseconds) {
  .reg .b32 %time;
  ld.param.u32 %time, [nanoseconds];
  nanosleep.u32 %time;
  ret;
}
)";

}  // namespace

Context::Scope::Scope(const Context& context)
    : driver_(context.driver_), pushed_(driver_.cuCtxPushCurrent_v2(context.context_).ok()) {}

Context::Scope::~Scope() {
  Handle popped = nullptr;
  if (pushed_) driver_.cuCtxPopCurrent_v2(&popped).IgnoreError();
}

absl::StatusOr<std::unique_ptr<Context>> Context::Open(int ordinal) {
  GS_ASSIGN_OR_RETURN(Driver driver, Driver::Open());
  std::unique_ptr<Context> context(new Context(std::move(driver)));
  GS_RETURN_IF_ERROR(context->Describe(ordinal));
  const absl::Status status = context->Start();
  if (status.ok()) return context;
  return absl::Status(
      status.code(),
      absl::StrFormat("cannot use GPU %d (%s): %s%s", ordinal, context->gpu_.name, status.message(),
                      absl::IsResourceExhausted(status) ? "; free some, or use --device=cpu" : ""));
}

Context::~Context() {
  dnn_handle_.reset();
  pause_module_.reset();
  lt_.reset();
  if (context_ != nullptr) driver_.cuDevicePrimaryCtxRelease_v2(device_).IgnoreError();
}

absl::Status Context::Describe(int ordinal) {
  int count = 0;
  GS_RETURN_IF_ERROR(driver_.cuDeviceGetCount(&count));
  if (count == 0) return absl::NotFoundError("the NVIDIA driver sees no GPU; use --device=cpu");
  if (ordinal < 0 || ordinal >= count) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "there is no GPU %d: the driver sees %d, numbered from 0; choose one with --device=cuda:N",
        ordinal, count));
  }
  GS_RETURN_IF_ERROR(driver_.cuDeviceGet(&device_, ordinal));
  std::array<char, 256> name = {};
  GS_RETURN_IF_ERROR(driver_.cuDeviceGetName(name.data(), name.size() - 1, device_));
  gpu_.name = name.data();

  int major = 0;
  int minor = 0;
  int l2_bytes = 0;
  size_t memory_bytes = 0;
  const auto& get = driver_.cuDeviceGetAttribute;
  GS_RETURN_IF_ERROR(get(&major, kDeviceCapabilityMajor, device_));
  GS_RETURN_IF_ERROR(get(&minor, kDeviceCapabilityMinor, device_));
  GS_RETURN_IF_ERROR(get(&gpu_.multiprocessors, kDeviceMultiprocessors, device_));
  GS_RETURN_IF_ERROR(get(&l2_bytes, kDeviceL2Bytes, device_));
  GS_RETURN_IF_ERROR(driver_.cuDeviceTotalMem_v2(&memory_bytes, device_));
  gpu_.capability = major * 10 + minor;
  gpu_.l2_bytes = l2_bytes;
  gpu_.memory_bytes = static_cast<int64_t>(memory_bytes);
  return absl::OkStatus();
}

absl::Status Context::Start() {
  if (gpu_.capability < kOldestCapability) {
    return absl::FailedPreconditionError(
        absl::StrFormat("it is sm_%d, and sm_%d or newer is needed; use --device=cpu",
                        gpu_.capability, kOldestCapability));
  }
  GS_ASSIGN_OR_RETURN(
      blas_, Blas::Open(gpu_.capability < kOldestCapabilityOfCuda13 ? 12 : driver_.version / 1000));
  Handle context = nullptr;
  GS_RETURN_IF_ERROR(driver_.cuDevicePrimaryCtxRetain(&context, device_));
  context_ = context;
  GS_ASSIGN_OR_RETURN(lt_, Make(blas_.cublasLtDestroy, blas_.cublasLtCreate));
  GS_ASSIGN_OR_RETURN(pause_module_, LoadModule(kPausePtx));
  GS_ASSIGN_OR_RETURN(pause_kernel_, FindKernel(pause_module_.get(), "pause"));
  return absl::OkStatus();
}

absl::StatusOr<const Solver*> Context::solver() const {
  std::call_once(solver_opened_, [&] { solver_ = Solver::Open(blas_.release); });
  if (!solver_.ok()) return solver_.status();
  return &*solver_;
}

absl::StatusOr<const Dnn*> Context::dnn() const {
  std::call_once(dnn_opened_, [&] { dnn_ = Dnn::Open(); });
  if (!dnn_.ok()) return dnn_.status();
  return &*dnn_;
}

absl::Status Context::WithDnnHandle(absl::FunctionRef<absl::Status(const Dnn&, Handle)> use) const {
  GS_ASSIGN_OR_RETURN(const Dnn* library, dnn());
  const std::scoped_lock lock(dnn_mutex_);
  const Scope scope(*this);
  if (dnn_handle_ == nullptr) {
    GS_ASSIGN_OR_RETURN(dnn_handle_, Make(library->cudnnDestroy, library->cudnnCreate));
  }
  return use(*library, dnn_handle_.get());
}

Owned Context::Own(Handle handle, const Function<Handle>& destroy) const {
  return {handle, [this, &destroy](Handle owned) {
            const Scope scope(*this);
            destroy(owned).IgnoreError();
          }};
}

absl::StatusOr<DeviceMemory> Context::Allocate(int64_t bytes) const {
  const Scope scope(*this);
  // The driver refuses 0 bytes.
  absl::StatusOr<Owned> memory =
      Make(driver_.cuMemFree_v2, driver_.cuMemAlloc_v2, std::max<int64_t>(bytes, 1));
  if (!absl::IsResourceExhausted(memory.status())) return memory;
  size_t free = 0;
  size_t total = 0;
  driver_.cuMemGetInfo_v2(&free, &total).IgnoreError();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the GPU is out of memory: %s more is needed, and %s has %s free of %s; free some, compile "
      "for smaller shapes, or use --device=cpu",
      FormatBytes(bytes), gpu_.name, FormatBytes(static_cast<int64_t>(free)),
      FormatBytes(gpu_.memory_bytes)));
}

absl::StatusOr<Owned> Context::LoadModule(const std::string& ptx) const {
  std::array<char, 4096> log = {};
  std::array<int, 2> options = {kJitErrorLog, kJitErrorLogBytes};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes the size in place of a pointer.
  std::array<void*, 2> values = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
  absl::StatusOr<Owned> module = Make(driver_.cuModuleUnload, driver_.cuModuleLoadDataEx,
                                      ptx.c_str(), options.size(), options.data(), values.data());
  if (module.ok()) return module;
  return absl::Status(
      module.status().code(),
      absl::StrCat("the driver does not load our PTX: ", module.status().message(),
                   log[0] == 0 ? "" : ": ", absl::StripAsciiWhitespace(log.data())));
}

absl::StatusOr<Handle> Context::FindKernel(Handle module, const std::string& name) const {
  const Scope scope(*this);
  Handle kernel = nullptr;
  GS_RETURN_IF_ERROR(driver_.cuModuleGetFunction(&kernel, module, name.c_str()));
  return kernel;
}

}  // namespace gemmsmith::cuda
