// A GEMM problem in cuBLAS's terms: column-major matrices, and one batch dimension.
//
// A row-major matrix is the column-major form of its transpose. So a row-major D = A.B is computed
// as D' = B'.A', and the library's first operand is then our B.

#ifndef GEMMSMITH_RUNTIME_CUDA_GEMM_CALL_H_
#define GEMMSMITH_RUNTIME_CUDA_GEMM_CALL_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/problem.pb.h"
#include "runtime/element_type.h"

namespace gemmsmith::cuda {

// Batch dimensions that do not merge into one stride are looped over. Beyond this many calls, a
// copy of the operand costs less than their launches.
inline constexpr int kMostTrips = 8;

struct CallMatrix {
  // The bytes from the first element to the end of the last, in one call.
  int64_t SpanBytes(int64_t batch) const;

  ElementType type = proto::F32;
  int buffer = 0;  // Its position among the routine's buffers.
  bool transposed = false;
  int64_t rows = 1;  // As stored, before any transposition.
  int64_t columns = 1;
  int64_t ld = 1;
  int64_t batch_stride = 0;
  std::vector<int64_t> trip_bytes;  // The offset of each call's first element.
  int64_t alignment = 1;            // Bytes that divide the address of every matrix in every call.
};

// d = activation(alpha * op(a).op(b) + beta * c + bias), where the bias has one entry for each row.
struct GemmCall {
  // The error says which part of the problem is in the way.
  static absl::StatusOr<GemmCall> For(const proto::GemmProblem& problem);

  int trips() const { return static_cast<int>(d.trip_bytes.size()); }
  bool has_bias() const { return bias_buffer >= 0; }
  bool has_epilogue() const {
    return has_c || has_bias() || activation != proto::GemmProblem::UNRECOGNISED;
  }
  ElementType accumulator() const { return d.type == proto::F64 ? proto::F64 : proto::F32; }

  // cuBLAS does not read what it would multiply by 0, and so loses its NaNs.
  bool has_zero_scale() const;

  // The plain product that comes before a separate epilogue. It is written to D if that has the
  // accumulator's type, and otherwise to StagingBytes() of workspace, which every trip reuses.
  GemmCall Product() const;
  int64_t StagingBytes() const;

  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  int64_t batch = 1;
  CallMatrix a;
  CallMatrix b;
  CallMatrix c;  // The same as `d` if there is none.
  CallMatrix d;
  bool has_c = false;
  int bias_buffer = -1;
  int64_t bias_alignment = 0;
  proto::GemmProblem::Activation activation = proto::GemmProblem::UNRECOGNISED;  // Means none.
  double alpha = 1;
  double beta = 0;
  bool tf32 = false;
};

// The cudaDataType_t of a floating-point type, and the call's cublasComputeType_t.
int DataTypeOf(ElementType type);
int ComputeTypeOf(const GemmCall& call);

// The cublasLtReductionScheme_t bits that keep split sums in the accumulator's precision.
uint32_t ExactReductionsOf(const GemmCall& call);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_GEMM_CALL_H_
