// What cuBLAS is told about a planned call.

#ifndef GEMMSMITH_RUNTIME_CUDA_GEMM_CALL_H_
#define GEMMSMITH_RUNTIME_CUDA_GEMM_CALL_H_

#include <cstdint>

#include "proto/cuda_plan.pb.h"
#include "runtime/element_type.h"

namespace gemmsmith::cuda {

using GemmCall = proto::CublasCall;
using CallMatrix = proto::CublasCall::Matrix;

// The bytes from the first element to the end of the last, in one trip.
int64_t SpanBytes(const CallMatrix& matrix, int64_t batch);

bool HasEpilogue(const GemmCall& call);

// Whether A or B has a batch stride of 0. Classic cuBLAS then needs a call for each matrix.
bool Broadcasts(const GemmCall& call);

// The cudaDataType_t of an element type, and the call's cublasComputeType_t.
int DataTypeOf(ElementType type);
int ComputeTypeOf(const GemmCall& call);

// The cublasLtReductionScheme_t bits that keep split sums in the accumulator's precision.
uint32_t ExactReductionsOf(const GemmCall& call);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_GEMM_CALL_H_
