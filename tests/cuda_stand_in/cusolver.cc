// cuSOLVER's symmetric eigensolvers. Where the manual promises nothing, they do what is least
// convenient: they cannot be captured, and a matrix that is not finite gives finite nonsense.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "runtime/cpu/eigh/group.h"
#include "runtime/cpu/eigh/tridiagonal_ql.h"
#include "tests/cuda_stand_in/abi.h"
#include "tests/cuda_stand_in/driver.h"
#include "tests/cuda_stand_in/outcome.h"

namespace gemmsmith::stand_in {
namespace {

constexpr int kInvalid = CUSOLVER_STATUS_INVALID_VALUE;
constexpr LibraryCodes kCodes = {CUSOLVER_STATUS_NOT_INITIALIZED, kInvalid,
                                 CUSOLVER_STATUS_EXECUTION_FAILED};

// Batches above about this size have been rejected by the real library.
constexpr int64_t kMaxBatch = 32768;
constexpr size_t kHostWorkspaceBytes = 128;

struct JacobiOptions {};
struct Options {};

template <typename T>
Outcome RequireLive(Handle handle) {
  STAND_IN_REQUIRE(Live<T>().Find(handle), kInvalid, "the parameters are unknown or destroyed");
  return {};
}

template <typename T>
int Create(const char* call, Handle* handle) {
  return Call(call, [&] {
    *handle = Live<T>().Add(std::make_shared<T>());
    return Outcome();
  });
}

template <typename T>
int Destroy(const char* call, Handle handle) {
  return Call(call, [&]() -> Outcome {
    STAND_IN_TRY(RequireLive<T>(handle));
    Live<T>().Remove(handle);
    return {};
  });
}

struct Problem {
  int64_t WorkElements() const { return batch * n * (n + 2) + 64; }

  int64_t element_bytes;
  int job;
  int triangle;
  int64_t n;
  int64_t lda;
  int64_t batch;
  DevicePointer a = 0;
  DevicePointer w = 0;
  DevicePointer work = 0;
  int64_t work_bytes = 0;
  DevicePointer info = 0;
  bool needs_zeros = false;  // In its workspace, as PyTorch has found of XsyevBatched.
};

Outcome CheckProblem(Handle handle, const Problem& p) {
  STAND_IN_TRY(CheckHandle(kCodes, Live<LibraryHandle>().Find(handle).get()));
  STAND_IN_REQUIRE(p.job == CUSOLVER_EIG_MODE_NOVECTOR || p.job == CUSOLVER_EIG_MODE_VECTOR,
                   kInvalid, "unknown jobz %d", p.job);
  STAND_IN_REQUIRE(p.triangle == CUBLAS_FILL_MODE_LOWER || p.triangle == CUBLAS_FILL_MODE_UPPER,
                   kInvalid, "unknown uplo %d", p.triangle);
  STAND_IN_REQUIRE(p.n >= 0 && p.lda >= std::max<int64_t>(1, p.n) && p.batch > 0, kInvalid,
                   "n is %d, lda is %d and the batch is %d", p.n, p.lda, p.batch);
  if (p.batch > kMaxBatch) return Decline(kInvalid, "the batch is too large");
  STAND_IN_REQUIRE(
      p.lda <= INT32_MAX && p.n * p.lda <= INT32_MAX / p.batch && p.WorkElements() <= INT32_MAX,
      kInvalid, "n * lda * batch overflows an int");
  return {};
}

Outcome CheckBuffers(const Problem& p, const Memory& memory, int code) {
  const int64_t values = p.batch * p.n * p.element_bytes;
  struct Buffer {
    const char* name;
    DevicePointer address;
    int64_t bytes;
    int64_t alignment;
  };
  const std::vector<Buffer> buffers = {{"A", p.a, values * p.lda, p.element_bytes},
                                       {"W", p.w, values, p.element_bytes},
                                       {"the workspace", p.work, p.work_bytes, p.element_bytes},
                                       {"info", p.info, 4 * p.batch, 4}};
  for (const Buffer& x : buffers) {
    STAND_IN_TRY(memory.Check(code, x.name, x.address, x.bytes));
    STAND_IN_REQUIRE(x.address % x.alignment == 0, code, "%s is misaligned", x.name);
    for (const Buffer* y = buffers.data(); y != &x; ++y) {
      STAND_IN_REQUIRE(x.address + x.bytes <= y->address || y->address + y->bytes <= x.address,
                       code, "%s overlaps %s", x.name, y->name);
    }
  }
  return {};
}

template <typename T>
void Decompose(const Problem& p, Memory& memory) {
  using Method = eigh::TridiagonalQl<double>;
  const int64_t n = p.n;
  std::vector<double> matrix(n * n);
  std::vector<double> vectors(n * n);
  std::vector<double> values(n);
  std::vector<std::byte> scratch(eigh::ScratchBytes<Method, double>(n));
  T* a = reinterpret_cast<T*>(memory.Translate(p.a, 1));
  T* w = reinterpret_cast<T*>(memory.Translate(p.w, 1));
  int* info = reinterpret_cast<int*>(memory.Translate(p.info, 1));
  for (int64_t b = 0; b < p.batch; ++b, a += p.lda * n, w += n) {
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < n; ++j) matrix[i * n + j] = a[i + j * p.lda];
    }
    eigh::SolveSlice<Method, double, 0>({matrix.data(), vectors.data(), values.data(), 1, n,
                                         p.triangle == CUBLAS_FILL_MODE_LOWER, scratch.data()});
    const bool failed = std::isnan(values[0]);
    info[b] = failed ? 1 : 0;
    for (int64_t j = 0; j < n; ++j) {
      w[j] = failed ? 0 : static_cast<T>(values[j]);
      // Signs are free, so they differ from the CPU's.
      const double sign = j % 2 == 0 ? -1 : 1;
      const bool has_vector = !failed && p.job == CUSOLVER_EIG_MODE_VECTOR;
      for (int64_t i = 0; i < n; ++i) {
        a[i + j * p.lda] = has_vector ? static_cast<T>(sign * vectors[i * n + j]) : 0;
      }
    }
  }
}

Outcome Solve(const char* call, Handle handle, const Problem& p) {
  STAND_IN_TRY(CheckProblem(handle, p));
  const int64_t needed = p.WorkElements() * p.element_bytes;
  STAND_IN_REQUIRE(p.work_bytes >= needed, kInvalid, "the workspace has %d bytes, but needs %d",
                   p.work_bytes, needed);
  if (p.n == 0) return {};
  Context& context = *CurrentContext();
  STAND_IN_TRY(CheckBuffers(p, context.memory, kInvalid));
  const Handle stream = Live<LibraryHandle>().Find(handle)->stream;
  if (const auto found = context.FindStream(stream); found && found->capture) {
    found->capture->invalidated = true;
    return Misuse(kCodes.execution_failed, "nothing promises that this call can be captured");
  }
  const auto run = [p, needed](Memory& memory) -> Outcome {
    STAND_IN_TRY(CheckBuffers(p, memory, CUDA_ERROR_ILLEGAL_ADDRESS));
    std::byte* work = memory.Translate(p.work, needed);
    STAND_IN_REQUIRE(!p.needs_zeros || std::count(work, work + needed, std::byte{0}) == needed,
                     CUDA_ERROR_LAUNCH_FAILED, "the workspace has not been zeroed");
    std::memset(work, 0xA7, needed);
    (p.element_bytes == 4 ? Decompose<float> : Decompose<double>)(p, memory);
    return {};
  };
  return WithCode(kCodes.execution_failed, context.Enqueue(stream, {call, run}));
}

// `jacobi` is null for the routines that take no syevjInfo_t. Workspaces count elements.
int TypedSize(const char* call, Handle handle, const Problem& p, const Handle* jacobi, int* size) {
  return Call(call, [&]() -> Outcome {
    STAND_IN_TRY(CheckProblem(handle, p));
    if (jacobi != nullptr) STAND_IN_TRY(RequireLive<JacobiOptions>(*jacobi));
    *size = static_cast<int>(p.WorkElements());
    return {};
  });
}

int TypedSolve(const char* call, Handle handle, const Problem& p, const Handle* jacobi) {
  return Call(call, [&]() -> Outcome {
    if (jacobi != nullptr) STAND_IN_TRY(RequireLive<JacobiOptions>(*jacobi));
    return Solve(call, handle, p);
  });
}

Outcome CheckGeneric(Handle options, int a_type, int w_type, int compute_type) {
  if (options != 0) STAND_IN_TRY(RequireLive<Options>(options));
  STAND_IN_REQUIRE(
      (a_type == CUDA_R_32F || a_type == CUDA_R_64F) && w_type == a_type && compute_type == a_type,
      kInvalid, "the three types must all be f32 or all be f64");
  return {};
}

}  // namespace

extern "C" {

int cusolverDnCreate(Handle* handle) {
  return Call(__func__, [&]() -> Outcome {
    auto library = std::make_shared<LibraryHandle>();
    STAND_IN_TRY(BindHandle(kCodes, *library));
    *handle = Live<LibraryHandle>().Add(library);
    return {};
  });
}

int cusolverDnDestroy(Handle handle) {
  return Call(__func__, [&] {
    const std::shared_ptr<LibraryHandle> library = Live<LibraryHandle>().Find(handle);
    Live<LibraryHandle>().Remove(handle);
    return ReleaseHandle(kCodes, library.get());
  });
}

int cusolverDnSetStream(Handle handle, Handle stream) {
  return Call(__func__, [&]() -> Outcome {
    const std::shared_ptr<LibraryHandle> library = Live<LibraryHandle>().Find(handle);
    STAND_IN_TRY(CheckHandle(kCodes, library.get()));
    STAND_IN_REQUIRE(CurrentContext()->FindStream(stream), kInvalid,
                     "the stream is not one of this context");
    library->stream = stream;
    return {};
  });
}

int cusolverDnCreateSyevjInfo(Handle* handle) { return Create<JacobiOptions>(__func__, handle); }
int cusolverDnDestroySyevjInfo(Handle handle) { return Destroy<JacobiOptions>(__func__, handle); }
int cusolverDnCreateParams(Handle* handle) { return Create<Options>(__func__, handle); }
int cusolverDnDestroyParams(Handle handle) { return Destroy<Options>(__func__, handle); }

#define STAND_IN_TYPED_ROUTINES(letter, bytes)                                                  \
  int cusolverDn##letter##syevjBatched_bufferSize(Handle handle, int job, int triangle, int n,  \
                                                  DevicePointer, int lda, DevicePointer,        \
                                                  int* size, Handle jacobi, int batch) {        \
    return TypedSize(__func__, handle, {bytes, job, triangle, n, lda, batch}, &jacobi, size);   \
  }                                                                                             \
  int cusolverDn##letter##syevjBatched(                                                         \
      Handle handle, int job, int triangle, int n, DevicePointer a, int lda, DevicePointer w,   \
      DevicePointer work, int size, DevicePointer info, Handle jacobi, int batch) {             \
    return TypedSolve(                                                                          \
        __func__, handle,                                                                       \
        {bytes, job, triangle, n, lda, batch, a, w, work, int64_t{size} * (bytes), info},       \
        &jacobi);                                                                               \
  }                                                                                             \
  int cusolverDn##letter##syevd_bufferSize(Handle handle, int job, int triangle, int n,         \
                                           DevicePointer, int lda, DevicePointer, int* size) {  \
    return TypedSize(__func__, handle, {bytes, job, triangle, n, lda, 1}, nullptr, size);       \
  }                                                                                             \
  int cusolverDn##letter##syevd(Handle handle, int job, int triangle, int n, DevicePointer a,   \
                                int lda, DevicePointer w, DevicePointer work, int size,         \
                                DevicePointer info) {                                           \
    return TypedSolve(                                                                          \
        __func__, handle,                                                                       \
        {bytes, job, triangle, n, lda, 1, a, w, work, int64_t{size} * (bytes), info}, nullptr); \
  }

STAND_IN_TYPED_ROUTINES(S, 4)
STAND_IN_TYPED_ROUTINES(D, 8)

int cusolverDnXsyevBatched_bufferSize(Handle handle, Handle options, int job, int triangle,
                                      int64_t n, int a_type, DevicePointer, int64_t lda, int w_type,
                                      DevicePointer, int compute_type, size_t* device_bytes,
                                      size_t* host_bytes, int64_t batch) {
  return Call(__func__, [&]() -> Outcome {
    const Problem p = {a_type == CUDA_R_64F ? 8 : 4, job, triangle, n, lda, batch};
    STAND_IN_TRY(CheckGeneric(options, a_type, w_type, compute_type));
    STAND_IN_TRY(CheckProblem(handle, p));
    *device_bytes = p.WorkElements() * p.element_bytes;
    *host_bytes = kHostWorkspaceBytes;
    return {};
  });
}

int cusolverDnXsyevBatched(Handle handle, Handle options, int job, int triangle, int64_t n,
                           int a_type, DevicePointer a, int64_t lda, int w_type, DevicePointer w,
                           int compute_type, DevicePointer work, int64_t device_bytes,
                           void* host_work, size_t host_bytes, DevicePointer info, int64_t batch) {
  const char* call = __func__;
  return Call(call, [&]() -> Outcome {
    STAND_IN_TRY(CheckGeneric(options, a_type, w_type, compute_type));
    STAND_IN_REQUIRE(host_work && host_bytes >= kHostWorkspaceBytes &&
                         !Memory::IsDeviceAddress(reinterpret_cast<uint64_t>(host_work)),
                     kInvalid, "the host workspace needs %d bytes of host memory",
                     kHostWorkspaceBytes);
    std::memset(host_work, 0xA7, kHostWorkspaceBytes);
    return Solve(call, handle,
                 {a_type == CUDA_R_64F ? 8 : 4, job, triangle, n, lda, batch, a, w, work,
                  device_bytes, info, /*needs_zeros=*/true});
  });
}

}  // extern "C"
}  // namespace gemmsmith::stand_in
