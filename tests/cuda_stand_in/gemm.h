// The product that cuBLAS and cuBLASLt share, on column-major matrices:
//
//   D = activation(alpha * op(A) * op(B) + beta * C + bias)

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_GEMM_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_GEMM_H_

#include <cstdint>

#include "tests/cuda_stand_in/abi.h"
#include "tests/cuda_stand_in/driver.h"
#include "tests/cuda_stand_in/outcome.h"

namespace gemmsmith::stand_in {

// Element (i, j) of batch b, as stored, is at address + (i + j * ld + b * stride) elements.
struct Matrix {
  int type = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t ld = 0;
  int64_t stride = 0;
  DevicePointer address = 0;

  bool operator==(const Matrix&) const = default;
};

struct GemmTypes {
  int compute = 0;
  int scale = 0;
  int a = 0;
  int b = 0;
  int c = 0;
  int d = 0;

  bool operator==(const GemmTypes&) const = default;
};

struct Gemm {
  GemmTypes types() const { return {compute_type, scale_type, a.type, b.type, c.type, d.type}; }
  int64_t k() const { return op_a == CUBLAS_OP_N ? a.columns : a.rows; }
  bool has_bias() const { return (epilogue & CUBLASLT_EPILOGUE_BIAS) != 0; }

  int compute_type = 0;
  int scale_type = 0;
  int op_a = CUBLAS_OP_N;
  int op_b = CUBLAS_OP_N;
  int64_t batch = 1;
  Matrix a, b, c, d;
  Matrix bias;  // One column, with an entry for each row of D.
  int epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  double alpha = 1;
  double beta = 0;

  int split_k = 1;
  bool rounds_partial_sums = false;  // To D's type.
  bool rounds_before_bias = false;   // Likewise, as when the epilogue is a second kernel.
  bool faults = false;
  DevicePointer workspace = 0;
  uint64_t workspace_bytes = 0;  // What the algorithm writes over.
};

// The size of an element, or 0 for a type that the stand-in does not have.
int64_t BytesOf(int type);
double ReadElement(int type, const void* data);
void WriteElement(int type, void* data, double value);
double Rounded(int type, double value);

// The type of alpha and beta that goes with a compute type, or -1.
int ScaleTypeOf(int compute_type);

Outcome CheckTypes(const GemmTypes& types);

// Checks all that can be known without the pointers.
Outcome CheckShapes(const Gemm& gemm);

// Reads alpha and beta, checks the pointers, and gives the product to the current context.
Outcome EnqueueGemm(const char* call, Gemm gemm, const void* alpha, const void* beta,
                    Handle stream);

// Follows a product with the faults that CUDA_STAND_IN_FAULT asks for, if any.
Outcome EnqueueInjectedFaults(const char* call, const Gemm& gemm, Handle stream);

}  // namespace gemmsmith::stand_in

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_GEMM_H_
