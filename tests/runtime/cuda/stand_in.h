// Opens the CUDA stand-in as the tests' GPU.

#ifndef GEMMSMITH_TESTS_RUNTIME_CUDA_STAND_IN_H_
#define GEMMSMITH_TESTS_RUNTIME_CUDA_STAND_IN_H_

#include <dlfcn.h>

#include <cstdlib>
#include <memory>
#include <string>

#include "compiler/backends/cuda/cuda_backend.h"
#include "gtest/gtest.h"
#include "runtime/cuda/cuda_device.h"

namespace gemmsmith {

// Sets one of the stand-in's variables while it lives.
class StandInSetting {
 public:
  StandInSetting(const std::string& name, const char* value) : name_("CUDA_STAND_IN_" + name) {
    setenv(name_.c_str(), value, /*replace=*/1);
  }
  StandInSetting(const StandInSetting&) = delete;
  StandInSetting& operator=(const StandInSetting&) = delete;
  ~StandInSetting() { unsetenv(name_.c_str()); }

 private:
  std::string name_;
};

// Once they are loaded by path, the runtime finds the libraries by name.
inline absl::StatusOr<std::unique_ptr<Device>> OpenStandIn(int ordinal = 0) {
  for (const std::string name : {"libcuda.so.1", "libcublasLt.so.13", "libcublas.so.13",
                                 "libcusolver.so.12", "libcudnn.so.9"}) {
    if (dlopen(("tests/cuda_stand_in/lib/" + name).c_str(), RTLD_NOW) == nullptr) {
      return absl::InternalError(dlerror());
    }
  }
  return OpenCudaDevice(ordinal);
}

// Any misuse of CUDA ends the test, so that no fallback can hide one.
class StandInTest : public testing::Test {
 protected:
  void SetUp() override { Reopen(); }

  void Reopen() {
    backend.reset();
    gpu.reset();
    absl::StatusOr<std::unique_ptr<Device>> opened = OpenStandIn();
    ASSERT_EQ(opened.status(), absl::OkStatus());
    gpu = *std::move(opened);
    backend = CreateCudaBackend(gpu);
  }

  // For a test that misuses it on purpose.
  void TolerateMisuse() { strict_.reset(); }

 private:
  std::unique_ptr<StandInSetting> strict_ = std::make_unique<StandInSetting>("ABORT", "1");

 protected:
  std::shared_ptr<Device> gpu;
  std::shared_ptr<CodegenBackend> backend;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_TESTS_RUNTIME_CUDA_STAND_IN_H_
