#include "runtime/cuda/libraries.h"

#include <dlfcn.h>
#include <glob.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "runtime/cuda/cudnn_constants.h"

namespace gemmsmith::cuda {
namespace {

constexpr int kOldestRelease = 12;
constexpr int kNewestRelease = 13;
// NVIDIA's own front end steers around faults in the attention of several earlier versions.
constexpr int64_t kOldestCudnn = 91100;
constexpr const char* kDriverRemedy =
    "install NVIDIA's driver, version 525 or newer, or use --device=cpu";

struct KnownStatus {
  int number;
  const char* name;
  absl::StatusCode code = absl::StatusCode::kInternal;
};

constexpr auto kBlasStatuses = std::to_array<KnownStatus>({
    {1, "CUBLAS_STATUS_NOT_INITIALIZED"},
    {3, "CUBLAS_STATUS_ALLOC_FAILED: the GPU is out of memory",
     absl::StatusCode::kResourceExhausted},
    {7, "CUBLAS_STATUS_INVALID_VALUE", absl::StatusCode::kInvalidArgument},
    {8, "CUBLAS_STATUS_ARCH_MISMATCH", absl::StatusCode::kFailedPrecondition},
    {13, "CUBLAS_STATUS_EXECUTION_FAILED"},
    {14, "CUBLAS_STATUS_INTERNAL_ERROR"},
    {15, "CUBLAS_STATUS_NOT_SUPPORTED", absl::StatusCode::kFailedPrecondition},
});

constexpr auto kSolverStatuses = std::to_array<KnownStatus>({
    {1, "CUSOLVER_STATUS_NOT_INITIALIZED"},
    {2, "CUSOLVER_STATUS_ALLOC_FAILED: the GPU is out of memory",
     absl::StatusCode::kResourceExhausted},
    {3, "CUSOLVER_STATUS_INVALID_VALUE", absl::StatusCode::kInvalidArgument},
    {4, "CUSOLVER_STATUS_ARCH_MISMATCH", absl::StatusCode::kFailedPrecondition},
    {6, "CUSOLVER_STATUS_EXECUTION_FAILED"},
    {7, "CUSOLVER_STATUS_INTERNAL_ERROR"},
    {9, "CUSOLVER_STATUS_NOT_SUPPORTED", absl::StatusCode::kFailedPrecondition},
});

Explain ExplainFrom(std::span<const KnownStatus> table) {
  return [table](const char* function, int status) {
    const auto known = std::ranges::find(table, status, &KnownStatus::number);
    if (known == table.end()) {
      return absl::InternalError(absl::StrCat(function, " failed with status ", status));
    }
    return absl::Status(known->code, absl::StrCat(function, " failed with ", known->name));
  };
}

Explain ExplainDriver(void* library) {
  auto* get_name = reinterpret_cast<int (*)(int, const char**)>(dlsym(library, "cuGetErrorName"));
  return [get_name](const char* function, int status) {
    const char* name = nullptr;
    if (get_name != nullptr) get_name(status, &name);
    const std::string message = absl::StrCat(function, " failed with ",
                                             name ? name : absl::StrCat("error ", status).c_str());
    if (status == kErrorIllegalAddress ||
        (status >= kErrorHardwareStack && status <= kErrorLaunchFailed)) {
      return absl::AbortedError(
          message + ": a kernel has faulted, and this process cannot use the GPU any more");
    }
    switch (status) {
      case kErrorInvalidValue:
        return absl::InvalidArgumentError(message);
      case kErrorOutOfMemory:
        return absl::ResourceExhaustedError(message + ": the GPU is out of memory");
      case kErrorStubLibrary:
        return absl::NotFoundError(absl::StrCat(
            "no NVIDIA driver: libcuda.so.1 is only the toolkit's link stub; ", kDriverRemedy));
      case kErrorNoDevice:
        return absl::NotFoundError(
            "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use "
            "--device=cpu");
      default:
        return absl::InternalError(message);
    }
  };
}

// Its statuses come in thousands. It also calls a graph that it has no engine for a bad parameter.
Explain ExplainCudnn(void* library) {
  auto* get_reason =
      reinterpret_cast<void (*)(char*, size_t)>(dlsym(library, "cudnnGetLastErrorString"));
  return [get_reason](const char* function, int status) {
    std::array<char, 512> reason = {};
    if (get_reason != nullptr) get_reason(reason.data(), reason.size() - 1);
    const std::string message =
        absl::StrCat(function, " failed with status ", status, ": ", reason.data());
    if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
      return absl::ResourceExhaustedError(message + ": the GPU is out of memory");
    return status < CUDNN_STATUS_EXECUTION_FAILED ? absl::FailedPreconditionError(message)
                                                  : absl::InternalError(message);
  };
}

// Binds the entry points of one library, and remembers the first that it lacks.
class Binder {
 public:
  Binder(void* library, Explain explain) : library_(library), explain_(std::move(explain)) {}

  template <typename... Parameters>
  void operator()(const char* name, Function<Parameters...>& function) {
    function = {Find(name), name, explain_};
  }

  // Calls a function that returns a version instead of a status. 0 if the library lacks it.
  int64_t Version(const char* name) {
    auto* get = reinterpret_cast<size_t (*)()>(Find(name));
    return get == nullptr ? 0 : static_cast<int64_t>(get());
  }

  absl::Status Check(const std::string& library) const {
    if (missing_ == nullptr) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrFormat("%s has no %s; install the one from CUDA 12 or 13, or use --device=cpu",
                        library, missing_));
  }

 private:
  void* Find(const char* name) {
    void* address = dlsym(library_, name);
    if (address == nullptr && missing_ == nullptr) missing_ = name;
    return address;
  }

  void* library_;
  Explain explain_;
  const char* missing_ = nullptr;
};

#define GS_BIND(name, ...) bind(#name, table.name);

// Patterns for the folders in which pip may have put NVIDIA's packages: beside our own package, or
// in the active environment.
std::vector<std::string> PackageFolders() {
  const auto literal = [](const std::string& path) {
    return absl::StrReplaceAll(path, {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}});
  };
  std::vector<std::string> folders;
  Dl_info self = {};
  dladdr(reinterpret_cast<void*>(&PackageFolders), &self);
  std::error_code error;
  for (const std::filesystem::path& file :
       {std::filesystem::path(self.dli_fname != nullptr ? self.dli_fname : ""),
        std::filesystem::read_symlink("/proc/self/exe", error)}) {
    for (auto folder = file; folder.is_absolute() && folder.has_relative_path();
         folder = folder.parent_path()) {
      if (folder.filename() == "site-packages" || folder.filename() == "dist-packages")
        folders.push_back(literal(folder));
    }
  }
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const char* root = std::getenv(variable); root != nullptr && *root == '/')
      folders.push_back(literal(root) + "/lib/python3*/site-packages");
  }
  return folders;
}

// Tries the loader's own search path, then pip's packages, and then the toolkit's folder.
absl::StatusOr<void*> OpenToolkitLibrary(const std::string& name) {
  if (void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  const absl::Status failure = absl::FailedPreconditionError(dlerror());
  std::vector<std::string> paths;
  for (const std::string& folder : PackageFolders()) {
    glob_t found = {};
    if (glob(absl::StrCat(folder, "/nvidia/*/lib/", name).c_str(), 0, nullptr, &found) == 0)
      paths.insert(paths.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
  }
  const char* home = std::getenv("CUDA_HOME");
  paths.push_back(absl::StrCat(home && *home ? home : "/usr/local/cuda", "/lib64/", name));
  for (const std::string& path : paths) {
    if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  }
  return failure;
}

absl::StatusOr<Blas> OpenBlasOf(int release) {
  Blas table;
  table.release = release;
  const std::string lt_name = absl::StrCat("libcublasLt.so.", release);
  GS_ASSIGN_OR_RETURN(void* lt, OpenToolkitLibrary(lt_name));
  Binder bind(lt, ExplainFrom(kBlasStatuses));
  GS_CUBLAS_LT_FUNCTIONS(GS_BIND)
  table.version = bind.Version("cublasLtGetVersion");
  GS_RETURN_IF_ERROR(bind.Check(lt_name));

  const std::string classic_name = absl::StrCat("libcublas.so.", release);
  GS_ASSIGN_OR_RETURN(void* classic, OpenToolkitLibrary(classic_name));
  bind = Binder(classic, ExplainFrom(kBlasStatuses));
  GS_CUBLAS_FUNCTIONS(GS_BIND)
  GS_RETURN_IF_ERROR(bind.Check(classic_name));
  return table;
}

}  // namespace

absl::StatusOr<Driver> Driver::Open() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::NotFoundError(absl::StrCat("no NVIDIA driver (", dlerror(), "); ", kDriverRemedy));
  }
  Driver table;
  Binder bind(library, ExplainDriver(library));
  GS_CUDA_DRIVER_FUNCTIONS(GS_BIND)

  // An old driver also lacks functions, but its age is the better thing to report.
  if (table.cuDriverGetVersion.exists()) {
    GS_RETURN_IF_ERROR(table.cuDriverGetVersion(&table.version));
    if (table.version < kOldestRelease * 1000) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "the NVIDIA driver is too old: it supports CUDA %d.%d, and CUDA %d is needed; %s",
          table.version / 1000, table.version % 1000 / 10, kOldestRelease, kDriverRemedy));
    }
  }
  GS_RETURN_IF_ERROR(bind.Check("libcuda.so.1"));
  if (absl::Status status = table.cuInit(0); !status.ok()) {
    if (absl::IsNotFound(status)) return status;
    return absl::Status(status.code(),
                        absl::StrCat("the NVIDIA driver does not start: ", status.message(),
                                     "; check that nvidia-smi works, or use --device=cpu"));
  }
  return table;
}

absl::StatusOr<Blas> Blas::Open(int newest_release) {
  newest_release = std::min(newest_release, kNewestRelease);
  absl::Status first_failure;
  for (int release = newest_release; release >= kOldestRelease; --release) {
    absl::StatusOr<Blas> blas = OpenBlasOf(release);
    if (blas.ok()) return blas;
    first_failure.Update(blas.status());
  }
  return absl::FailedPreconditionError(absl::StrFormat(
      "no usable cuBLAS (%s); install that of CUDA %s, which this driver and GPU can run, and "
      "name its folder in LD_LIBRARY_PATH or its toolkit in CUDA_HOME",
      first_failure.message(), newest_release > kOldestRelease ? "12 or 13" : "12"));
}

absl::StatusOr<Solver> Solver::Open(int release) {
  // cuSOLVER's own major version is one behind that of its CUDA.
  const std::string name = absl::StrCat("libcusolver.so.", release - 1);
  const absl::StatusOr<void*> library = OpenToolkitLibrary(name);
  if (!library.ok()) {
    return absl::FailedPreconditionError(
        absl::StrFormat("no cuSOLVER (%s); install that of CUDA %d beside cuBLAS",
                        library.status().message(), release));
  }
  Solver table;
  Binder bind(*library, ExplainFrom(kSolverStatuses));
  GS_CUSOLVER_FUNCTIONS(GS_BIND)
  GS_RETURN_IF_ERROR(bind.Check(name));
  GS_CUSOLVER_OPTIONAL_FUNCTIONS(GS_BIND)
  return table;
}

absl::StatusOr<Dnn> Dnn::Open() {
  const absl::StatusOr<void*> library = OpenToolkitLibrary("libcudnn.so.9");
  if (!library.ok())
    return absl::FailedPreconditionError(
        absl::StrCat("no cuDNN 9 (", library.status().message(), ")"));
  Dnn table;
  Binder bind(*library, ExplainCudnn(*library));
  GS_CUDNN_FUNCTIONS(GS_BIND)
  table.version = bind.Version("cudnnGetVersion");
  GS_RETURN_IF_ERROR(bind.Check("libcudnn.so.9"));
  if (table.version >= kOldestCudnn) return table;
  return absl::FailedPreconditionError(absl::StrFormat("cuDNN is %s, and %s or newer is needed",
                                                       VersionName(table.version),
                                                       VersionName(kOldestCudnn)));
}

std::string VersionName(int64_t version) {
  return absl::StrCat(version / 10000, ".", version / 100 % 100, ".", version % 100);
}

}  // namespace gemmsmith::cuda
