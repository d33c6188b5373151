#include "runtime/cpu/eigh/lapack.h"

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "runtime/cpu/eigh/group.h"
#include "runtime/cpu/eigh/slice.h"

namespace gemmsmith::eigh {
namespace {

constexpr const char* kOpenBlas = "libopenblas.so.0";

// Fortran passes everything by address, and then the lengths of the two strings.
template <typename T>
using Syevd = void(const char* job, const char* triangle, const int* n, T* a, const int* lda,
                   T* values, T* work, const int* work_size, int* integer_work,
                   const int* integer_work_size, int* info, size_t, size_t);

struct Library {
  std::tuple<Syevd<float>*, Syevd<double>*> syevd;
  std::string version;
};

template <typename Function>
Function* Symbol(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

// Our callers supply the threads. OpenBLAS starts its own as it loads, and they spin for a while.
void StopOpenBlasThreads(void* library) {
  if (auto* set_threads = Symbol<void(int)>(library, "openblas_set_num_threads")) set_threads(1);
  if (auto* shut_down = Symbol<int()>(library, "blas_thread_shutdown_")) shut_down();
}

Library Open() {
  // If the program uses OpenBLAS itself, the thread count is the program's to choose.
  const bool shared = dlopen(kOpenBlas, RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  for (const char* name : {"liblapack.so.3", kOpenBlas}) {
    void* library = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    if (library == nullptr) continue;
    auto* f32 = Symbol<Syevd<float>>(library, "ssyevd_");
    auto* f64 = Symbol<Syevd<double>>(library, "dsyevd_");
    auto* get_version = Symbol<void(int*, int*, int*)>(library, "ilaver_");
    if (f32 == nullptr || f64 == nullptr || get_version == nullptr) continue;
    if (!shared) StopOpenBlasThreads(library);
    int major = 0;
    int minor = 0;
    int patch = 0;
    get_version(&major, &minor, &patch);
    return {{f32, f64}, absl::StrCat(major, ".", minor, ".", patch)};
  }
  return {};
}

const Library& Lapack() {
  static const auto* const library = new Library(Open());
  return *library;
}

template <typename T>
class DivideAndConquer {
 public:
  static int64_t WorkElements(int64_t n) { return FloatWork(n) + IntegerWork(n); }

  // Read as column-major, our lower triangle is the upper one and our rows are columns.
  static bool Solve(Group<T>& group) {
    const auto n = static_cast<int>(group.n);
    const auto floats = static_cast<int>(FloatWork(n));
    const auto integers = static_cast<int>(IntegerWork(n));
    int info = 0;
    std::get<Syevd<T>*>(Lapack().syevd)("V", "U", &n, group.a, &n, group.values, group.work,
                                        &floats, reinterpret_cast<int*>(group.work + floats),
                                        &integers, &info, 1, 1);
    return info != 0;
  }

  static EighKernel Kernel(int64_t n) {
    return {&SolveSlice<DivideAndConquer, T, 0>, 1, ScratchBytes<DivideAndConquer, T>(n)};
  }

 private:
  // The documented minimum, and n x 32 and 65 x 64 more so that its reflectors run in blocks.
  static int64_t FloatWork(int64_t n) { return 2 * n * n + 6 * n + 1 + 32 * n + int64_t{65} * 64; }
  static int64_t IntegerWork(int64_t n) { return 5 * n + 3; }
};

}  // namespace

const std::string& LapackVersion() { return Lapack().version; }

EighKernel LapackKernel(bool f64, int64_t n) {
  return f64 ? DivideAndConquer<double>::Kernel(n) : DivideAndConquer<float>::Kernel(n);
}

}  // namespace gemmsmith::eigh
