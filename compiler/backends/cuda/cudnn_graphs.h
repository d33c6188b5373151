// Puts attention and convolutions in cuDNN's terms. An error says which part is in the way.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CUDA_CUDNN_GRAPHS_H_
#define GEMMSMITH_COMPILER_BACKENDS_CUDA_CUDNN_GRAPHS_H_

#include "absl/status/statusor.h"
#include "ir/problem_info.h"
#include "proto/cuda_plan.pb.h"

namespace gemmsmith::cuda {

// The graph and its probes, on the problem's buffers. The score function may only add a bias.
absl::StatusOr<proto::CudnnPlan> DescribeAttention(const proto::Problem& problem);

// The plain product of a GEMM whose A holds the windows of a channels-last image.
struct Convolution {
  proto::CudnnGraph graph;  // Its buffers are A, the filter and the product.
  Matrices filter;          // B, in columns.
  Matrices product;
  bool is_d = false;  // Whether the product is the result, and needs no finishing.
};
absl::StatusOr<Convolution> DescribeConvolution(const proto::Problem& problem);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_COMPILER_BACKENDS_CUDA_CUDNN_GRAPHS_H_
