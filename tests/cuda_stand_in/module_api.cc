// The driver's entry points for modules and launches.

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <utility>

#include "tests/cuda_stand_in/abi.h"
#include "tests/cuda_stand_in/driver.h"
#include "tests/cuda_stand_in/outcome.h"
#include "tests/cuda_stand_in/ptx/machine.h"
#include "tests/cuda_stand_in/ptx/parser.h"
#include "tests/cuda_stand_in/ptx/program.h"

namespace gemmsmith::stand_in {
namespace {

constexpr int kInvalid = CUDA_ERROR_INVALID_VALUE;

// The newest PTX that a driver compiles, as 10 * major + minor.
int64_t NewestPtx(int64_t driver) {
  const int64_t minor = driver % 1000 / 10;
  if (driver >= 13000) return 90 + minor;
  if (driver >= 12000) return 80 + (minor <= 5 ? minor : minor - 1);
  return 70 + minor;
}

Outcome Load(Context& context, const char* text, Handle* handle) {
  STAND_IN_REQUIRE(text, kInvalid, "the image is null");
  STAND_IN_TRY(context.RequireNoCapture());
  ptx::Module module;
  Outcome outcome = ptx::Parse(text, context.memory, module);
  if (module.version > NewestPtx(DriverVersion())) {
    outcome = Decline(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is newer than the driver");
  } else if (module.target > Capability()) {
    outcome = Misuse(CUDA_ERROR_INVALID_PTX, "PTX for sm_%d cannot run on sm_%d", module.target,
                     Capability());
  }
  if (!outcome.ok()) {
    for (const DevicePointer variable : module.variables) context.memory.Free(variable);
    return outcome;
  }
  auto loaded = std::make_shared<LoadedModule>();
  loaded->variables = module.variables;
  for (auto& [name, kernel] : module.kernels) {
    loaded->functions[name] = context.functions.Add(std::move(kernel));
  }
  *handle = context.modules.Add(std::move(loaded));
  return {};
}

Outcome CheckShape(const ptx::Kernel& kernel, const ptx::Launch& launch) {
  const auto [x, y, z] = launch.grid;
  STAND_IN_REQUIRE(std::min({x, y, z}) > 0 && x <= INT32_MAX && std::max(y, z) <= 65535, kInvalid,
                   "a grid of %d x %d x %d is empty or too large", x, y, z);
  const uint64_t threads = ptx::Volume(launch.block);
  STAND_IN_REQUIRE(threads > 0 && threads <= 1024 && launch.block[2] <= 64, kInvalid,
                   "a block of %d x %d x %d is empty or too large", launch.block[0],
                   launch.block[1], launch.block[2]);
  STAND_IN_REQUIRE(threads <= kernel.max_threads, kInvalid,
                   "%s has .maxntid %d, but the block has %d threads", kernel.name,
                   kernel.max_threads, threads);
  STAND_IN_REQUIRE(!kernel.required_block || launch.block == *kernel.required_block, kInvalid,
                   "the block differs from the .reqntid of %s", kernel.name);
  STAND_IN_REQUIRE(kernel.shared.bytes + launch.dynamic_shared_bytes <= ptx::kMaxSharedBytes,
                   kInvalid, "%s asks for over 48 KiB of shared memory", kernel.name);
  return {};
}

}  // namespace

Outcome PrepareLaunch(const Context& context, const char* call, const KernelParameters& given,
                      Work& work) {
  const std::shared_ptr<const ptx::Kernel> kernel = context.functions.Find(given.function);
  STAND_IN_REQUIRE(kernel, CUDA_ERROR_INVALID_HANDLE, "the function is not one of this context");
  STAND_IN_REQUIRE(!given.extra, CUDA_ERROR_NOT_SUPPORTED, "the stand-in takes only kernelParams");
  ptx::Launch launch{given.grid, given.block, given.shared_bytes, {}};
  STAND_IN_TRY(CheckShape(*kernel, launch));
  launch.parameters.resize(kernel->parameters.bytes);
  for (size_t i = 0; i < kernel->parameters.variables.size(); ++i) {
    STAND_IN_REQUIRE(given.arguments && given.arguments[i] &&
                         !Memory::IsDeviceAddress(reinterpret_cast<uint64_t>(given.arguments[i])),
                     kInvalid, "kernelParams[%d] must point to the argument's value", i);
    const ptx::Variable& parameter = kernel->parameters.variables[i];
    std::memcpy(&launch.parameters[parameter.offset], given.arguments[i], parameter.bytes);
  }
  work = {call, [weak = std::weak_ptr(kernel), launch](Memory& memory) -> Outcome {
            STAND_IN_REQUIRE(!weak.expired(), CUDA_ERROR_LAUNCH_FAILED,
                             "a graph has outlived its kernel's module");
            return ptx::Run(*weak.lock(), launch, memory);
          }};
  return {};
}

extern "C" {

int cuModuleLoadDataEx(Handle* module, const char* image, unsigned count, const int* options,
                       void** values) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    char* log = nullptr;
    void** log_size = nullptr;  // The size is the pointer's value, and is replaced by the length.
    for (unsigned i = 0; i < count; ++i) {
      const int option = options[i];
      STAND_IN_REQUIRE((option >= CU_JIT_INFO_LOG_BUFFER && option <= CU_JIT_OPTIMIZATION_LEVEL) ||
                           option == CU_JIT_LOG_VERBOSE,
                       kInvalid, "unknown option %d", option);
      if (option == CU_JIT_ERROR_LOG_BUFFER) log = static_cast<char*>(values[i]);
      if (option == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) log_size = &values[i];
      if (option == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES) values[i] = nullptr;
    }
    STAND_IN_REQUIRE(!log == !log_size, kInvalid, "the error log needs a buffer and a size");
    Outcome outcome = Load(context, image, module);
    if (log != nullptr && *log_size != nullptr) {
      std::snprintf(log, reinterpret_cast<size_t>(*log_size), "%s", outcome.reason.c_str());
      *log_size = reinterpret_cast<void*>(std::strlen(log));
    }
    return outcome;
  });
}

int cuModuleGetFunction(Handle* function, Handle handle, const char* name) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    const std::shared_ptr<LoadedModule> module = context.modules.Find(handle);
    STAND_IN_REQUIRE(module, CUDA_ERROR_INVALID_HANDLE, "the module is not one of this context");
    const auto found = module->functions.find(name);
    if (found == module->functions.end()) return Decline(CUDA_ERROR_NOT_FOUND, "no such kernel");
    *function = found->second;
    return {};
  });
}

int cuModuleUnload(Handle handle) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    const std::shared_ptr<LoadedModule> module = context.modules.Find(handle);
    STAND_IN_REQUIRE(module, CUDA_ERROR_INVALID_HANDLE, "the module is not one of this context");
    STAND_IN_TRY(context.RequireNoCapture());
    STAND_IN_TRY(context.Synchronize());
    for (const auto& [name, function] : module->functions) context.functions.Remove(function);
    for (const DevicePointer variable : module->variables) context.memory.Free(variable);
    context.modules.Remove(handle);
    return {};
  });
}

int cuLaunchKernel(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   Handle stream, void** arguments, void** extra) {
  const char* call = __func__;
  return CallInContext(call, [&](Context& context) -> Outcome {
    Work work;
    STAND_IN_TRY(PrepareLaunch(context, call,
                               {function,
                                {grid_x, grid_y, grid_z},
                                {block_x, block_y, block_z},
                                shared_bytes,
                                arguments,
                                extra},
                               work));
    return context.Enqueue(stream, work);
  });
}

}  // extern "C"
}  // namespace gemmsmith::stand_in
