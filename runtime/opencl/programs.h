// Builds OpenCL C, and keeps what has been built.

#ifndef GEMMSMITH_RUNTIME_OPENCL_PROGRAMS_H_
#define GEMMSMITH_RUNTIME_OPENCL_PROGRAMS_H_

#include <map>
#include <mutex>
#include <string>

#include "runtime/opencl/api.h"

namespace gemmsmith::opencl {

class Programs {
 public:
  // With a `cache` folder, programs also outlast the process. A fault in it costs only a build.
  Programs(const Api& api, cl_context context, const DeviceInfo& device, const std::string& cache);

  absl::StatusOr<Owned<cl_program>> Build(const std::string& source);

 private:
  absl::StatusOr<Owned<cl_program>> Finish(absl::StatusOr<Owned<cl_program>> program) const;
  absl::StatusOr<Owned<cl_program>> Read(const std::string& path) const;
  absl::Status Write(const std::string& path, cl_program program) const;

  const Api& api_;
  cl_context context_;
  const DeviceInfo& device_;
  std::string folder_;
  std::mutex mutex_;
  std::map<std::string, Owned<cl_program>> built_;
};

}  // namespace gemmsmith::opencl

#endif  // GEMMSMITH_RUNTIME_OPENCL_PROGRAMS_H_
