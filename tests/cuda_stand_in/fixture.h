// Calls the stand-in through its exported names, as any program would.

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_FIXTURE_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_FIXTURE_H_

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include "tests/cuda_stand_in/abi.h"

// Expects that `call` returns `code`, and prints a reason that holds `words`.
#define EXPECT_REFUSED(call, code, words)                                               \
  do {                                                                                  \
    ::testing::internal::CaptureStderr();                                               \
    const int status = (call);                                                          \
    EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::HasSubstr(words)); \
    EXPECT_EQ(status, (code));                                                          \
  } while (false)

namespace gemmsmith::stand_in {

using Handle = uint64_t;

// Each argument must have the width of its parameter.
template <typename... Arguments>
int Cu(const char* name, Arguments... arguments) {
  for (const char* library :
       {"libcuda.so.1", "libcublas.so.13", "libcublasLt.so.13", "libcusolver.so.12"}) {
    void* opened = dlopen((std::string("tests/cuda_stand_in/lib/") + library).c_str(), RTLD_NOW);
    if (void* function = opened == nullptr ? nullptr : dlsym(opened, name)) {
      return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
    }
  }
  ADD_FAILURE() << dlerror();
  return -1;
}

// Gives each test a fresh context and a stream.
class StandInTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(Cu("cuInit", 0), 0);
    ASSERT_EQ(Cu("cuDevicePrimaryCtxRetain", &context_, 0), 0);
    ASSERT_EQ(Cu("cuCtxPushCurrent_v2", context_), 0);
    stream_ = Create("cuStreamCreate", CU_STREAM_NON_BLOCKING);
  }

  void TearDown() override {
    for (const std::string& name : settings_) unsetenv(name.c_str());
    EXPECT_EQ(Cu("cuCtxPopCurrent_v2", &context_), 0);
    EXPECT_EQ(Cu("cuDevicePrimaryCtxRelease_v2", 0), 0);
  }

  // Clears a fault.
  void Restart() {
    TearDown();
    SetUp();
  }

  void Set(const std::string& name, const char* value) {
    setenv(settings_.emplace_back("CUDA_STAND_IN_" + name).c_str(), value, /*overwrite=*/1);
  }

  template <typename... Arguments>
  static Handle Create(const char* name, Arguments... arguments) {
    Handle handle = 0;
    EXPECT_EQ(Cu(name, &handle, arguments...), 0) << name;
    return handle;
  }

  static DevicePointer Allocate(size_t bytes) { return Create("cuMemAlloc_v2", bytes); }

  template <typename T>
  DevicePointer Upload(const std::vector<T>& values) {
    const size_t bytes = values.size() * sizeof(T);
    const DevicePointer address = Allocate(bytes);
    EXPECT_EQ(Cu("cuMemcpyHtoDAsync_v2", address, values.data(), bytes, stream_), 0);
    return address;
  }

  template <typename T>
  std::vector<T> Download(DevicePointer address, size_t count) {
    std::vector<T> values(count);
    EXPECT_EQ(Cu("cuMemcpyDtoHAsync_v2", values.data(), address, count * sizeof(T), stream_), 0);
    EXPECT_EQ(Wait(), 0);
    return values;
  }

  int Wait() { return Cu("cuStreamSynchronize", stream_); }

  int BeginCapture() {
    return Cu("cuStreamBeginCapture_v2", stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  }

  Handle context_ = 0;
  Handle stream_ = 0;

 private:
  std::vector<std::string> settings_;
};

}  // namespace gemmsmith::stand_in

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_FIXTURE_H_
