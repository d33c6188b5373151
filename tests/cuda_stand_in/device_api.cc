// The driver's entry points for devices, contexts and memory.

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "tests/cuda_stand_in/abi.h"
#include "tests/cuda_stand_in/driver.h"
#include "tests/cuda_stand_in/outcome.h"

namespace gemmsmith::stand_in {
namespace {

constexpr int kInvalid = CUDA_ERROR_INVALID_VALUE;

bool initialized = false;

uint64_t TotalMemory() { return Setting("MEMORY", int64_t{8} << 30); }
uint64_t FreeMemory(const Context& context) {
  return TotalMemory() - std::min(TotalMemory(), context.memory.used());
}

Outcome CheckDevice(int device) {
  STAND_IN_REQUIRE(initialized, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
  if (device >= 0 && device < Setting("DEVICES", 1)) return {};
  return Decline(CUDA_ERROR_INVALID_DEVICE, "there is no such device");
}

// 0 if nothing retains it.
Handle PrimaryContext(int device) {
  for (const auto& [handle, context] : Contexts().all()) {
    if (context->device == device) return handle;
  }
  return 0;
}

Outcome CheckHost(const char* what, const void* pointer) {
  STAND_IN_REQUIRE(pointer && !Memory::IsDeviceAddress(reinterpret_cast<uint64_t>(pointer)),
                   kInvalid, "%s, %p, is not host memory", what, pointer);
  return {};
}

// Work on a range, which is checked now, and again when it runs since a graph may outlive it.
Outcome EnqueueOnRange(Context& context, Handle stream, const char* call, const char* what,
                       DevicePointer address, size_t bytes, std::function<void(std::byte*)> use) {
  STAND_IN_TRY(context.memory.Check(kInvalid, what, address, bytes));
  return context.Enqueue(
      stream, {call, [=](Memory& memory) -> Outcome {
                 STAND_IN_TRY(memory.Check(CUDA_ERROR_ILLEGAL_ADDRESS, what, address, bytes));
                 use(memory.Translate(address, bytes));
                 return {};
               }});
}

const char* ErrorName(int code) {
#define STAND_IN_NAME(name) \
  case name:                \
    return #name
  switch (code) {
    STAND_IN_NAME(CUDA_SUCCESS);
    STAND_IN_NAME(CUDA_ERROR_INVALID_VALUE);
    STAND_IN_NAME(CUDA_ERROR_OUT_OF_MEMORY);
    STAND_IN_NAME(CUDA_ERROR_NOT_INITIALIZED);
    STAND_IN_NAME(CUDA_ERROR_NO_DEVICE);
    STAND_IN_NAME(CUDA_ERROR_INVALID_DEVICE);
    STAND_IN_NAME(CUDA_ERROR_INVALID_CONTEXT);
    STAND_IN_NAME(CUDA_ERROR_INVALID_PTX);
    STAND_IN_NAME(CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    STAND_IN_NAME(CUDA_ERROR_INVALID_HANDLE);
    STAND_IN_NAME(CUDA_ERROR_ILLEGAL_STATE);
    STAND_IN_NAME(CUDA_ERROR_NOT_FOUND);
    STAND_IN_NAME(CUDA_ERROR_NOT_READY);
    STAND_IN_NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
    STAND_IN_NAME(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    STAND_IN_NAME(CUDA_ERROR_MISALIGNED_ADDRESS);
    STAND_IN_NAME(CUDA_ERROR_LAUNCH_FAILED);
    STAND_IN_NAME(CUDA_ERROR_NOT_SUPPORTED);
    STAND_IN_NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    STAND_IN_NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    STAND_IN_NAME(CUDA_ERROR_STREAM_CAPTURE_MERGE);
    STAND_IN_NAME(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    STAND_IN_NAME(CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    STAND_IN_NAME(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    STAND_IN_NAME(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    STAND_IN_NAME(CUDA_ERROR_CAPTURED_EVENT);
    STAND_IN_NAME(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    default:
      return nullptr;
  }
#undef STAND_IN_NAME
}

}  // namespace

Outcome PrepareCopy(const Context& context, const char* call, DevicePointer to, DevicePointer from,
                    size_t bytes, Work& work) {
  const auto check = [=](const Memory& memory, int code) -> Outcome {
    STAND_IN_TRY(memory.Check(code, "the source", from, bytes));
    return memory.Check(code, "the destination", to, bytes);
  };
  STAND_IN_TRY(check(context.memory, kInvalid));
  STAND_IN_REQUIRE(to + bytes <= from || from + bytes <= to, kInvalid,
                   "the source and the destination overlap");
  work = {call, [=](Memory& memory) -> Outcome {
            STAND_IN_TRY(check(memory, CUDA_ERROR_ILLEGAL_ADDRESS));
            std::memcpy(memory.Translate(to, bytes), memory.Translate(from, bytes), bytes);
            return {};
          }};
  return {};
}

extern "C" {

int cuGetErrorName(int code, const char** name) {
  *name = ErrorName(code);
  return *name == nullptr ? kInvalid : int{CUDA_SUCCESS};
}

int cuDriverGetVersion(int* version) {
  *version = static_cast<int>(DriverVersion());
  return Report(__func__, {});
}

int cuInit(unsigned flags) {
  return Call(__func__, [&]() -> Outcome {
    STAND_IN_REQUIRE(flags == 0, kInvalid, "the flags must be 0");
    initialized = Setting("DEVICES", 1) > 0;
    return initialized ? Outcome() : Decline(CUDA_ERROR_NO_DEVICE, "there is no device");
  });
}

int cuDeviceGetCount(int* count) {
  return Call(__func__, [&]() -> Outcome {
    STAND_IN_REQUIRE(initialized, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
    *count = static_cast<int>(Setting("DEVICES", 1));
    return {};
  });
}

int cuDeviceGet(int* device, int ordinal) {
  return Call(__func__, [&]() -> Outcome {
    STAND_IN_TRY(CheckDevice(ordinal));
    *device = ordinal;
    return {};
  });
}

int cuDeviceGetName(char* name, int length, int device) {
  return Call(__func__, [&]() -> Outcome {
    STAND_IN_TRY(CheckDevice(device));
    STAND_IN_REQUIRE(name && length > 0, kInvalid, "there is no room for the name");
    std::snprintf(name, length, "CUDA stand-in");
    return {};
  });
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return Call(__func__, [&]() -> Outcome {
    STAND_IN_TRY(CheckDevice(device));
    // The device is small, so that code which scales its work to it is quick to interpret.
    const std::map<int, int64_t> values = {
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
        {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 4},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 256 << 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, Capability() / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, Capability() % 10}};
    STAND_IN_REQUIRE(values.contains(attribute), kInvalid, "unknown attribute %d", attribute);
    *value = static_cast<int>(values.at(attribute));
    return {};
  });
}

int cuDeviceTotalMem_v2(size_t* bytes, int device) {
  return Call(__func__, [&]() -> Outcome {
    STAND_IN_TRY(CheckDevice(device));
    *bytes = TotalMemory();
    return {};
  });
}

int cuDevicePrimaryCtxRetain(Handle* handle, int device) {
  return Call(__func__, [&]() -> Outcome {
    STAND_IN_TRY(CheckDevice(device));
    *handle = PrimaryContext(device);
    if (*handle == 0) *handle = Contexts().Add(std::make_shared<Context>());
    Contexts().Find(*handle)->device = device;
    ++Contexts().Find(*handle)->references;
    return {};
  });
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  return Call(__func__, [&]() -> Outcome {
    const Handle handle = PrimaryContext(device);
    const std::shared_ptr<Context> context = Contexts().Find(handle);
    STAND_IN_REQUIRE(context, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (--context->references > 0) return {};
    // Steps that wait for a stream refer to it, and would keep each other alive.
    for (const auto& [unused, stream] : context->streams.all()) stream->pending.clear();
    context->legacy_stream->pending.clear();
    Contexts().Remove(handle);
    return {};
  });
}

int cuCtxPushCurrent_v2(Handle context) {
  return Call(__func__, [&]() -> Outcome {
    STAND_IN_REQUIRE(Contexts().Find(context), CUDA_ERROR_INVALID_CONTEXT,
                     "the context is unknown or destroyed");
    ContextStack().push_back(context);
    return {};
  });
}

int cuCtxPopCurrent_v2(Handle* context) {
  return Call(__func__, [&]() -> Outcome {
    STAND_IN_REQUIRE(!ContextStack().empty(), CUDA_ERROR_INVALID_CONTEXT,
                     "this thread has no current context");
    if (context != nullptr) *context = ContextStack().back();
    ContextStack().pop_back();
    return {};
  });
}

// A capture forbids this on every thread, whatever its mode.
int cuCtxSynchronize() {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    for (const auto& [unused, stream] : context.streams.all()) {
      if (stream->capture == nullptr) continue;
      stream->capture->invalidated = true;
      return Misuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a stream is capturing");
    }
    return context.Synchronize();
  });
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    *free = FreeMemory(context);
    *total = TotalMemory();
    return {};
  });
}

int cuMemAlloc_v2(DevicePointer* address, size_t bytes) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    STAND_IN_REQUIRE(bytes > 0, kInvalid, "the size is 0");
    STAND_IN_TRY(context.RequireNoCapture());
    *address = bytes <= FreeMemory(context) ? context.memory.Allocate(bytes) : 0;
    return *address != 0 ? Outcome() : Decline(CUDA_ERROR_OUT_OF_MEMORY, "the device is full");
  });
}

int cuMemFree_v2(DevicePointer address) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    if (address == 0) return {};
    STAND_IN_TRY(context.RequireNoCapture());
    STAND_IN_TRY(context.Synchronize());
    STAND_IN_REQUIRE(context.memory.Free(address), kInvalid,
                     "%#x is not the start of an allocation", address);
    return {};
  });
}

// The driver stages pageable memory before it returns. A graph reads it at each launch.
int cuMemcpyHtoDAsync_v2(DevicePointer to, const void* from, size_t bytes, Handle stream) {
  const char* call = __func__;
  return CallInContext(call, [&](Context& context) -> Outcome {
    if (bytes == 0) return {};
    STAND_IN_TRY(CheckHost("the source", from));
    STAND_IN_TRY(context.memory.Check(kInvalid, "the destination", to, bytes));
    std::shared_ptr<std::vector<char>> staged;
    if (const auto found = context.FindStream(stream); found && !found->capture) {
      const auto* first = static_cast<const char*>(from);
      staged = std::make_shared<std::vector<char>>(first, first + bytes);
    }
    return EnqueueOnRange(
        context, stream, call, "the destination", to, bytes,
        [=](std::byte* data) { std::memcpy(data, staged ? staged->data() : from, bytes); });
  });
}

int cuMemcpyDtoHAsync_v2(void* to, DevicePointer from, size_t bytes, Handle stream) {
  const char* call = __func__;
  return CallInContext(call, [&](Context& context) -> Outcome {
    if (bytes == 0) return {};
    STAND_IN_TRY(CheckHost("the destination", to));
    return EnqueueOnRange(context, stream, call, "the source", from, bytes,
                          [=](std::byte* data) { std::memcpy(to, data, bytes); });
  });
}

int cuMemcpyDtoDAsync_v2(DevicePointer to, DevicePointer from, size_t bytes, Handle stream) {
  const char* call = __func__;
  return CallInContext(call, [&](Context& context) -> Outcome {
    if (bytes == 0) return {};
    Work work;
    STAND_IN_TRY(PrepareCopy(context, call, to, from, bytes, work));
    return context.Enqueue(stream, work);
  });
}

int cuMemsetD8Async(DevicePointer to, unsigned char value, size_t bytes, Handle stream) {
  const char* call = __func__;
  return CallInContext(call, [&](Context& context) -> Outcome {
    if (bytes == 0) return {};
    return EnqueueOnRange(context, stream, call, "the destination", to, bytes,
                          [=](std::byte* data) { std::memset(data, value, bytes); });
  });
}

}  // extern "C"
}  // namespace gemmsmith::stand_in
