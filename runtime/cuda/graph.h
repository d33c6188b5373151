// Recordings as CUDA graphs.
//
// Our kernels and copies become nodes directly, and get new addresses in place. A library's call
// can become a node only by stream capture, during which another thread's synchronisation of the
// device would fail. So that is done only in a warm-up, and a call at other addresses divides the
// graph.

#ifndef GEMMSMITH_RUNTIME_CUDA_GRAPH_H_
#define GEMMSMITH_RUNTIME_CUDA_GRAPH_H_

#include <memory>

#include "runtime/cuda/cuda_stream.h"

namespace gemmsmith::cuda {

std::unique_ptr<Recording> CreateGraphRecording(CudaStream& stream);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_GRAPH_H_
