// oneDNN's sgemm, opened at run time and called on one of our threads for each block of D.

#include <dlfcn.h>

#include <algorithm>
#include <atomic>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "runtime/cpu/routines/routines.h"

namespace gemmsmith {
namespace {

// The part of oneDNN's C interface that is used here. Versions 2 and 3 agree on it.
class OneDnn {
 public:
  // Null if it is not installed, or if it cannot be kept to one thread.
  static const OneDnn* Get() {
    static const OneDnn* const library = Open();
    return library;
  }

  std::string Description() const {
    const Version& version = *version_();
    return absl::StrFormat("oneDNN %d.%d.%d", version.major, version.minor, version.patch);
  }

  // The thread count is restored because the caller's own OpenMP code may depend on it.
  template <typename... Arguments>
  bool Sgemm(Arguments... arguments) const {
    const int threads = get_threads_ != nullptr ? get_threads_() : 1;
    if (threads != 1) set_threads_(1);
    const int status = sgemm_(arguments...);
    if (threads != 1) set_threads_(threads);
    return status == 0;
  }

 private:
  struct Version {
    int major, minor, patch;
    const char* hash;
    unsigned cpu_runtime;
  };
  static constexpr unsigned kSequential = 1;
  static constexpr unsigned kOpenMp = 2;

  template <typename Function>
  static bool Find(void* handle, const char* name, Function& function) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    return function != nullptr;
  }

  static const OneDnn* Open() {
    for (const char* name : {"libdnnl.so.3", "libdnnl.so.2"}) {
      void* handle = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
      OneDnn library;
      if (handle == nullptr || !Find(handle, "dnnl_version", library.version_) ||
          !Find(handle, "dnnl_sgemm", library.sgemm_)) {
        continue;
      }
      const unsigned runtime = library.version_()->cpu_runtime;
      if (runtime == kSequential ||
          (runtime == kOpenMp && Find(handle, "omp_get_max_threads", library.get_threads_) &&
           Find(handle, "omp_set_num_threads", library.set_threads_))) {
        return new OneDnn(library);
      }
    }
    return nullptr;
  }

  const Version* (*version_)() = nullptr;
  int (*sgemm_)(char, char, int64_t, int64_t, int64_t, float, const float*, int64_t, const float*,
                int64_t, float, float*, int64_t) = nullptr;
  int (*get_threads_)() = nullptr;
  void (*set_threads_)(int) = nullptr;
};

class OneDnnRoutine final : public Routine {
 public:
  OneDnnRoutine(const proto::OneDnnPlan& plan, Symbols& symbols)
      : plan_(plan), epilogue_(plan.epilogue(), symbols) {}

  absl::Status Run(Stream& stream, DeviceAddresses buffers,
                   DeviceAddress /*workspace*/) const override {
    const int64_t across = CeilDiv(problem_.n(), block_columns_);
    const int64_t blocks = CeilDiv(problem_.m(), block_rows_) * across;
    std::atomic<bool> failed = false;
    const auto run = [&](int64_t task, int /*slot*/) {
      const int64_t row = task % blocks / across * block_rows_;
      const int64_t column = task % across * block_columns_;
      const Rectangle block = {row, column, std::min(block_rows_, problem_.m() - row),
                               std::min(block_columns_, problem_.n() - column)};
      if (!RunBlock(Locate(plan_.batch(), task / blocks, buffers), block)) failed = true;
    };
    RunTasks(stream, plan_.blocking().threads(), BatchSize(plan_.batch()) * blocks, run);
    return failed ? absl::InternalError("oneDNN's sgemm failed") : absl::OkStatus();
  }

 private:
  static float* At(char* matrix, const proto::MatrixLayout& layout, int64_t row, int64_t column) {
    return reinterpret_cast<float*>(matrix + Matrix(layout).Offset(row, column));
  }

  void AddScaled(float* d, float factor, char* matrix, const proto::MatrixLayout& layout,
                 const Rectangle& block) const {
    const int64_t stride = layout.column_stride();
    for (int64_t r = 0; r < block.rows; ++r) {
      const float* from = At(matrix, layout, block.row + r, block.column);
      float* to = d + r * problem_.d().row_stride();
      for (int64_t c = 0; c < block.columns; ++c) to[c] += factor * from[c * stride];
    }
  }

  bool RunBlock(const Pointers& matrices, const Rectangle& block) const {
    const int64_t stride = problem_.d().row_stride();
    float* d = At(matrices.back(), problem_.d(), block.row, block.column);
    const proto::MatrixLayout& a = problem_.a();
    const proto::MatrixLayout& b = problem_.b();
    if (!OneDnn::Get()->Sgemm(
            plan_.transposes_a() ? 'T' : 'N', plan_.transposes_b() ? 'T' : 'N', block.rows,
            block.columns, problem_.k(), static_cast<float>(problem_.alpha()),
            At(matrices[0], a, block.row, 0),
            plan_.transposes_a() ? a.column_stride() : a.row_stride(),
            At(matrices[1], b, 0, block.column),
            plan_.transposes_b() ? b.column_stride() : b.row_stride(), 0.0f, d, stride)) {
      return false;
    }
    const proto::GemmBuffers& at = plan_.buffers();
    if (at.has_c()) {
      AddScaled(d, static_cast<float>(problem_.beta()), matrices[at.c()], problem_.c(), block);
    }
    if (at.has_bias()) AddScaled(d, 1, matrices[at.bias()], problem_.bias(), block);
    char* bytes = reinterpret_cast<char*>(d);
    if (epilogue_)
      epilogue_.Apply(bytes, stride, bytes, stride, block, &matrices[at.first_input()]);
    return true;
  }

  const proto::OneDnnPlan plan_;
  const proto::GemmProblem& problem_ = plan_.problem();
  int64_t block_rows_ = plan_.blocking().block_rows();
  int64_t block_columns_ = plan_.blocking().block_columns();
  ElementwiseFunction epilogue_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Routine>> LoadOneDnn(const proto::OneDnnPlan& plan,
                                                    Symbols& symbols) {
  GS_RETURN_IF_ERROR(OneDnnDescription().status());
  return std::make_unique<OneDnnRoutine>(plan, symbols);
}

absl::StatusOr<std::string> OneDnnDescription() {
  if (const OneDnn* library = OneDnn::Get()) return library->Description();
  return absl::FailedPreconditionError(
      "oneDNN (libdnnl.so.2 or .3) is not installed; install it, or tune the model again here");
}

}  // namespace gemmsmith
