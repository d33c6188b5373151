// A graph in cuDNN's own descriptors, and the engines that can run it.

#ifndef GEMMSMITH_RUNTIME_CUDA_CUDNN_GRAPH_H_
#define GEMMSMITH_RUNTIME_CUDA_CUDNN_GRAPH_H_

#include <cstdint>
#include <span>
#include <vector>

#include "proto/cuda_plan.pb.h"
#include "runtime/cuda/libraries.h"

namespace gemmsmith::cuda {

struct CudnnChoice {
  proto::CudnnAlgorithm::Config config;
  int64_t workspace_bytes = 0;
};

absl::Status CheckCudnnVersion(const Dnn& dnn, const proto::CudnnAlgorithm::Config& config);

// All but Plan and Execute also work for a GPU that is only described.
class CudnnGraph {
 public:
  // One of `handle` and `properties`, a descriptor of a GPU, is null. Both must outlive the graph.
  static absl::StatusOr<CudnnGraph> Create(const Dnn& dnn, const proto::CudnnGraph& source,
                                           Handle handle, Handle properties = nullptr);

  // The heuristic's answers that are deterministic and keep our precision, its best first.
  absl::StatusOr<std::vector<CudnnChoice>> Heuristic(int64_t workspace_limit) const;

  // Compiles the engine. Fails unless the config comes from this version of the library.
  absl::StatusOr<Owned> Plan(const proto::CudnnAlgorithm::Config& config,
                             int64_t workspace_limit) const;

  // `buffers` are numbered as the graph's tensors name them.
  absl::Status Execute(Handle handle, Handle plan, std::span<void* const> buffers,
                       void* workspace) const;

 private:
  class Descriptor;

  CudnnGraph(const Dnn& dnn, proto::CudnnGraph source, Handle handle, Handle properties)
      : dnn_(&dnn), source_(std::move(source)), handle_(handle), properties_(properties) {}

  absl::StatusOr<Handle> Keep(absl::StatusOr<Owned> descriptor);
  absl::StatusOr<Handle> AddTensor(int number);
  absl::StatusOr<Handle> AddOperation(const proto::CudnnGraph::Operation& operation,
                                      std::span<const Handle> tensors);
  absl::StatusOr<proto::CudnnAlgorithm::Config> Read(Handle answer) const;
  absl::StatusOr<Owned> Rebuild(const proto::CudnnAlgorithm::Config& config) const;

  const Dnn* dnn_;
  proto::CudnnGraph source_;
  Handle handle_;
  Handle properties_;
  std::vector<Owned> parts_;
  Handle graph_ = nullptr;
};

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_CUDNN_GRAPH_H_
