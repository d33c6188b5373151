#include "runtime/cuda/gemm_call.h"

#include "runtime/cuda/api.h"

namespace gemmsmith::cuda {

int64_t SpanBytes(const CallMatrix& matrix, int64_t batch) {
  return ((batch - 1) * matrix.batch_stride() + (matrix.columns() - 1) * matrix.ld() +
          matrix.rows()) *
         ByteWidth(matrix.type());
}

bool HasEpilogue(const GemmCall& call) {
  return call.adds_c() || call.has_bias_buffer() ||
         call.activation() != proto::GemmProblem::UNRECOGNISED;
}

bool Broadcasts(const GemmCall& call) {
  return call.batch() > 1 && (call.a().batch_stride() == 0 || call.b().batch_stride() == 0);
}

int DataTypeOf(ElementType type) {
  switch (type) {
    case proto::F16:
      return kDataF16;
    case proto::BF16:
      return kDataBf16;
    case proto::F64:
      return kDataF64;
    case proto::I8:
      return kDataI8;
    case proto::I32:
      return kDataI32;
    default:
      return kDataF32;
  }
}

int ComputeTypeOf(const GemmCall& call) {
  if (call.accumulator() == proto::F64) return kComputeF64;
  if (call.accumulator() == proto::I32) return kComputeI32;
  return call.tf32() ? kComputeTf32 : kComputeF32;
}

uint32_t ExactReductionsOf(const GemmCall& call) {
  if (call.d().type() != call.accumulator()) return kReduceInComputeType;
  return kReduceInComputeType | kReduceInPlace | kReduceInOutputType;
}

}  // namespace gemmsmith::cuda
