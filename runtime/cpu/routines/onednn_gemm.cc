// oneDNN's sgemm, opened at run time and called on one of our threads for each block of D.

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <optional>

#include "absl/strings/str_format.h"
#include "runtime/cpu/routines/gemm.h"
#include "runtime/status_macros.h"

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

// A matrix as row-major BLAS takes it.
struct BlasMatrix {
  char transposed;
  int64_t leading;
};

std::optional<BlasMatrix> ToBlas(const proto::MatrixLayout& layout, int64_t rows, int64_t columns) {
  if (layout.column_stride() == 1 && layout.row_stride() >= columns) {
    return BlasMatrix{'N', layout.row_stride()};
  }
  if (layout.row_stride() == 1 && layout.column_stride() >= rows) {
    return BlasMatrix{'T', layout.column_stride()};
  }
  return std::nullopt;
}

class OneDnnRoutine final : public CpuRoutine {
 public:
  OneDnnRoutine(const proto::GemmProblem& problem, const proto::OneDnnGemm& algorithm, BlasMatrix a,
                BlasMatrix b, const CpuInfo& cpu)
      : CpuRoutine(cpu),
        problem_(problem),
        a_(a),
        b_(b),
        block_rows_(std::min(algorithm.block_rows(), problem.m())),
        block_columns_(std::min(algorithm.block_columns(), problem.n())),
        threads_(algorithm.threads()),
        batch_(BatchIndexOf(problem)) {
    if (problem.has_epilogue()) epilogue_.emplace(problem.epilogue(), kernels_);
  }

  absl::Status Run(Stream& stream, std::span<void* const> buffers,
                   void* /*workspace*/) const override {
    const int64_t across = CeilDiv(problem_.n(), block_columns_);
    const int64_t blocks = CeilDiv(problem_.m(), block_rows_) * across;
    std::atomic<bool> failed = false;
    RunTasks(stream, threads_, batch_.size() * blocks, [&](int64_t task, int /*slot*/) {
      const int64_t row = task % blocks / across * block_rows_;
      const int64_t column = task % across * block_columns_;
      const Rectangle block = {row, column, std::min(block_rows_, problem_.m() - row),
                               std::min(block_columns_, problem_.n() - column)};
      if (!RunBlock(batch_.Locate(task / blocks, buffers), block)) failed = true;
    });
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
    if (!OneDnn::Get()->Sgemm(a_.transposed, b_.transposed, block.rows, block.columns, problem_.k(),
                              static_cast<float>(problem_.alpha()),
                              At(matrices[0], problem_.a(), block.row, 0), a_.leading,
                              At(matrices[1], problem_.b(), 0, block.column), b_.leading, 0.0f, d,
                              stride)) {
      return false;
    }
    char* const* next = matrices.data() + 2;
    if (problem_.has_c()) {
      AddScaled(d, static_cast<float>(problem_.beta()), *next++, problem_.c(), block);
    }
    if (problem_.has_bias()) AddScaled(d, 1, *next++, problem_.bias(), block);
    char* bytes = reinterpret_cast<char*>(d);
    if (epilogue_) epilogue_->Apply(bytes, stride, bytes, stride, block, next);
    return true;
  }

  proto::GemmProblem problem_;
  BlasMatrix a_, b_;
  int64_t block_rows_, block_columns_;
  int threads_;
  BatchIndex batch_;
  std::optional<Epilogue> epilogue_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CpuRoutine>> CreateOneDnnGemm(const proto::GemmProblem& problem,
                                                             const proto::OneDnnGemm& algorithm,
                                                             const CpuInfo& cpu) {
  GS_RETURN_IF_ERROR(CheckThreads(algorithm.threads()));
  if (algorithm.block_rows() < 1 || algorithm.block_columns() < 1) {
    return absl::InvalidArgumentError("the algorithm has an empty block");
  }
  if (problem.a().type() != proto::F32 || problem.b().type() != proto::F32 ||
      problem.d().type() != proto::F32 || (problem.has_c() && problem.c().type() != proto::F32) ||
      (problem.has_bias() && problem.bias().type() != proto::F32)) {
    return absl::InvalidArgumentError("oneDNN's sgemm takes only f32");
  }
  // BLAS may leave A and B unread then, which would lose their NaNs.
  if (static_cast<float>(problem.alpha()) == 0) {
    return absl::InvalidArgumentError("oneDNN's sgemm is not used with an alpha of 0");
  }
  const std::optional<BlasMatrix> a = ToBlas(problem.a(), problem.m(), problem.k());
  const std::optional<BlasMatrix> b = ToBlas(problem.b(), problem.k(), problem.n());
  const std::optional<BlasMatrix> d = ToBlas(problem.d(), problem.m(), problem.n());
  if (!a || !b || !d || d->transposed != 'N') {
    return absl::InvalidArgumentError(
        "oneDNN's sgemm needs A and B row- or column-major, and D row-major");
  }
  if (OneDnn::Get() == nullptr) {
    return absl::FailedPreconditionError(
        "oneDNN (libdnnl.so.2 or .3) is not installed; install it, or tune the model again here");
  }
  return std::make_unique<OneDnnRoutine>(problem, algorithm, *a, *b, cpu);
}

std::string OneDnnDescription() {
  const OneDnn* library = OneDnn::Get();
  return library == nullptr ? "" : library->Description();
}

}  // namespace gemmsmith
