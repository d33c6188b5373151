#include "runtime/opencl/programs.h"

#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "base/fingerprint.h"
#include "base/status_macros.h"

namespace gemmsmith::opencl {
namespace {

// A file holds the fingerprint of the driver's binary, and then the binary.
constexpr size_t kChecksumBytes = 32;

constexpr size_t kMostLogBytes = 1000;

// A binary may be the host's own code, so it is taken only from where no other user can write.
std::string PrivateFolder(const std::string& cache) {
  if (cache.empty() || !CreateFolder(cache).ok()) return "";
  const std::string folder = absl::StrCat(cache, "/opencl-", geteuid());
  mkdir(folder.c_str(), S_IRWXU);
  struct stat found = {};
  const bool is_private = lstat(folder.c_str(), &found) == 0 && S_ISDIR(found.st_mode) &&
                          found.st_uid == geteuid() && (found.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return is_private ? folder : "";
}

}  // namespace

Programs::Programs(const Api& api, cl_context context, const DeviceInfo& device,
                   const std::string& cache)
    : api_(api), context_(context), device_(device), folder_(PrivateFolder(cache)) {}

absl::StatusOr<Owned<cl_program>> Programs::Build(const std::string& source) {
  const std::string key =
      Fingerprint(absl::StrCat(device_.name, "\n", device_.driver, "\n", source));
  // The lock is not held over a file's reading or writing, during which a fork may begin.
  const auto keep = [&](const Owned<cl_program>& program) {
    const std::scoped_lock lock(mutex_);
    return built_.try_emplace(key, program).first->second;
  };
  if (const std::scoped_lock lock(mutex_); built_.contains(key)) return built_[key];
  const std::string path = absl::StrCat(folder_, "/", key);
  if (!folder_.empty()) {
    if (const auto stored = Read(path); stored.ok()) return keep(*stored);
  }
  const char* text = source.c_str();
  GS_ASSIGN_OR_RETURN(const Owned<cl_program> program,
                      Finish(Make("read a program", api_.clReleaseProgram,
                                  api_.clCreateProgramWithSource, context_, 1, &text, nullptr)));
  if (!folder_.empty()) Write(path, program.get()).IgnoreError();
  return keep(program);
}

absl::StatusOr<Owned<cl_program>> Programs::Finish(
    absl::StatusOr<Owned<cl_program>> program) const {
  if (!program.ok()) return program;
  const std::string options =
      absl::StrCat("-cl-std=CL1.2 -w",
                   device_.can_round_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
  const cl_int code =
      api_.clBuildProgram(program->get(), 1, &device_.id, options.c_str(), nullptr, nullptr);
  if (code == CL_SUCCESS) return program;
  const std::string log =
      TextOf(api_.clGetProgramBuildInfo, program->get(), device_.id, CL_PROGRAM_BUILD_LOG);
  return absl::FailedPreconditionError(
      absl::StrCat(Check(code, "build our kernels").message(), ": ", log.substr(0, kMostLogBytes)));
}

absl::StatusOr<Owned<cl_program>> Programs::Read(const std::string& path) const {
  GS_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  if (file.size() <= kChecksumBytes || !file.starts_with(Fingerprint(file.substr(kChecksumBytes))))
    return absl::DataLossError("the file is damaged");
  const size_t size = file.size() - kChecksumBytes;
  const auto* binary = reinterpret_cast<const unsigned char*>(file.data() + kChecksumBytes);
  return Finish(Make("read a built program", api_.clReleaseProgram, api_.clCreateProgramWithBinary,
                     context_, 1, &device_.id, &size, &binary, nullptr));
}

absl::Status Programs::Write(const std::string& path, cl_program program) const {
  size_t size = 0;
  GS_RETURN_IF_ERROR(
      Check(api_.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof(size), &size, nullptr),
            "measure a built program"));
  std::string binary(size, '\0');
  char* bytes = binary.data();
  GS_RETURN_IF_ERROR(Check(api_.clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof(bytes),
                                                 static_cast<void*>(&bytes), nullptr),
                           "copy a built program"));
  return WriteFile(path, Fingerprint(binary) + binary);
}

}  // namespace gemmsmith::opencl
