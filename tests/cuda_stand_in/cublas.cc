// Classic cuBLAS.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "tests/cuda_stand_in/abi.h"
#include "tests/cuda_stand_in/driver.h"
#include "tests/cuda_stand_in/gemm.h"
#include "tests/cuda_stand_in/outcome.h"

namespace gemmsmith::stand_in {
namespace {

constexpr int kInvalid = CUBLAS_STATUS_INVALID_VALUE;

struct Blas : LibraryHandle {
  int math_mode = CUBLAS_DEFAULT_MATH;
  DevicePointer workspace = 0;
  uint64_t workspace_bytes = 0;
};

Handles<Blas>& BlasHandles() {
  static auto* const handles = new Handles<Blas>;
  return *handles;
}

int CallWith(const char* call, Handle handle, const std::function<Outcome(Blas&)>& body) {
  return Call(call, [&]() -> Outcome {
    const std::shared_ptr<Blas> blas = BlasHandles().Find(handle);
    STAND_IN_TRY(CheckHandle(kCublasCodes, blas.get()));
    return body(*blas);
  });
}

// An operand that is `rows` x `columns` after its operation.
Matrix Stored(int op, int rows, int columns, DevicePointer address, int type, int ld,
              int64_t stride) {
  if (op != CUBLAS_OP_N) std::swap(rows, columns);
  return {type, rows, columns, ld, stride, address};
}

// Takes every liberty with precision that the math mode and the algorithm allow.
void ApplyMode(const Blas& blas, int algorithm, Gemm& gemm) {
  const int mode = blas.math_mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  if (gemm.compute_type != CUBLAS_COMPUTE_32F || mode == CUBLAS_PEDANTIC_MATH) return;
  if (gemm.a.type == CUDA_R_32F) {
    if (mode == CUBLAS_TF32_TENSOR_OP_MATH) gemm.compute_type = CUBLAS_COMPUTE_32F_FAST_TF32;
    if (mode == CUBLAS_TENSOR_OP_MATH || algorithm >= CUBLAS_GEMM_DEFAULT_TENSOR_OP) {
      gemm.compute_type = CUBLAS_COMPUTE_32F_FAST_16F;
    }
  } else if (mode == blas.math_mode) {
    gemm.split_k = 2;
    gemm.rounds_partial_sums = true;
  }
}

Outcome Multiply(const char* call, const Blas& blas, Gemm gemm, const void* alpha, const void* beta,
                 int algorithm) {
  gemm.d = gemm.c;
  gemm.scale_type = ScaleTypeOf(gemm.compute_type);
  STAND_IN_TRY(CheckShapes(gemm));
  STAND_IN_REQUIRE(
      (algorithm >= CUBLAS_GEMM_DEFAULT && algorithm <= CUBLAS_GEMM_ALGO23) ||
          (algorithm >= CUBLAS_GEMM_DEFAULT_TENSOR_OP && algorithm <= CUBLAS_GEMM_ALGO15_TENSOR_OP),
      kInvalid, "unknown algorithm %d", algorithm);
  STAND_IN_REQUIRE(gemm.batch <= 1 || (gemm.a.stride && gemm.b.stride && gemm.c.stride), kInvalid,
                   "classic cuBLAS does not allow a batch stride of 0");
  STAND_IN_REQUIRE(gemm.batch <= 65535, CUBLAS_STATUS_NOT_SUPPORTED,
                   "many kernels stop at 65535 batches, and this call has %d", gemm.batch);
  STAND_IN_REQUIRE(gemm.batch <= 1 || gemm.k() > 0, CUBLAS_STATUS_NOT_SUPPORTED,
                   "a batched call with k = 0 may leave C unwritten");
  // Before sm_80 the numbered algorithms are real kernels, and few fit any one problem.
  if (Capability() < 80 && algorithm > 2 && algorithm <= CUBLAS_GEMM_ALGO23) {
    return Decline(CUBLAS_STATUS_NOT_SUPPORTED, "the algorithm does not fit the problem");
  }
  ApplyMode(blas, algorithm, gemm);
  gemm.workspace = blas.workspace;
  gemm.workspace_bytes = std::min<uint64_t>(blas.workspace_bytes, 64 << 10);
  return EnqueueGemm(call, gemm, alpha, beta, blas.stream);
}

}  // namespace

extern "C" {

int cublasCreate_v2(Handle* handle) {
  return Call(__func__, [&]() -> Outcome {
    auto blas = std::make_shared<Blas>();
    STAND_IN_TRY(BindHandle(kCublasCodes, *blas));
    *handle = BlasHandles().Add(blas);
    return {};
  });
}

int cublasDestroy_v2(Handle handle) {
  return CallWith(__func__, handle, [&](Blas& blas) {
    BlasHandles().Remove(handle);
    return ReleaseHandle(kCublasCodes, &blas);
  });
}

int cublasGetVersion_v2(Handle, int* version) {
  *version = static_cast<int>(CublasVersion());
  return Report(__func__, {});
}

// As documented, this also discards the workspace.
int cublasSetStream_v2(Handle handle, Handle stream) {
  return CallWith(__func__, handle, [&](Blas& blas) -> Outcome {
    STAND_IN_REQUIRE(CurrentContext()->FindStream(stream), kInvalid,
                     "the stream is not one of this context");
    blas.stream = stream;
    blas.workspace_bytes = 0;
    return {};
  });
}

int cublasSetWorkspace_v2(Handle handle, DevicePointer workspace, size_t bytes) {
  return CallWith(__func__, handle, [&](Blas& blas) -> Outcome {
    STAND_IN_REQUIRE(workspace % 256 == 0, kInvalid, "the workspace is not aligned to 256 bytes");
    if (bytes != 0) {
      STAND_IN_TRY(CurrentContext()->memory.Check(kInvalid, "the workspace", workspace, bytes));
    }
    blas.workspace = workspace;
    blas.workspace_bytes = bytes;
    return {};
  });
}

int cublasSetMathMode(Handle handle, int mode) {
  return CallWith(__func__, handle, [&](Blas& blas) -> Outcome {
    const int base = mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    STAND_IN_REQUIRE(base >= 0 && base <= CUBLAS_TF32_TENSOR_OP_MATH, kInvalid,
                     "unknown math mode %d", mode);
    blas.math_mode = mode;
    return {};
  });
}

int cublasGemmStridedBatchedEx(Handle handle, int op_a, int op_b, int m, int n, int k,
                               const void* alpha, DevicePointer a, int a_type, int lda,
                               int64_t a_stride, DevicePointer b, int b_type, int ldb,
                               int64_t b_stride, const void* beta, DevicePointer c, int c_type,
                               int ldc, int64_t c_stride, int batch, int compute_type,
                               int algorithm) {
  const char* call = __func__;
  const Gemm gemm = {.compute_type = compute_type,
                     .op_a = op_a,
                     .op_b = op_b,
                     .batch = batch,
                     .a = Stored(op_a, m, k, a, a_type, lda, a_stride),
                     .b = Stored(op_b, k, n, b, b_type, ldb, b_stride),
                     .c = {c_type, m, n, ldc, c_stride, c}};
  return CallWith(call, handle,
                  [&](Blas& blas) { return Multiply(call, blas, gemm, alpha, beta, algorithm); });
}

int cublasGemmEx(Handle handle, int op_a, int op_b, int m, int n, int k, const void* alpha,
                 DevicePointer a, int a_type, int lda, DevicePointer b, int b_type, int ldb,
                 const void* beta, DevicePointer c, int c_type, int ldc, int compute_type,
                 int algorithm) {
  const char* call = __func__;
  const Gemm gemm = {.compute_type = compute_type,
                     .op_a = op_a,
                     .op_b = op_b,
                     .a = Stored(op_a, m, k, a, a_type, lda, 0),
                     .b = Stored(op_b, k, n, b, b_type, ldb, 0),
                     .c = {c_type, m, n, ldc, 0, c}};
  return CallWith(call, handle,
                  [&](Blas& blas) { return Multiply(call, blas, gemm, alpha, beta, algorithm); });
}

}  // extern "C"
}  // namespace gemmsmith::stand_in
