// cuBLASLt's descriptors for one call, and the algorithms that can run it.

#ifndef GEMMSMITH_RUNTIME_CUDA_LT_MATMUL_H_
#define GEMMSMITH_RUNTIME_CUDA_LT_MATMUL_H_

#include <array>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/cuda_algorithm.pb.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/gemm_call.h"

namespace gemmsmith::cuda {

struct LtChoice {
  LtAlgorithm algorithm;
  proto::CublasLtConfig config;
  int64_t workspace_bytes = 0;
};

// The addresses for one trip of a call.
struct CallAddresses {
  const void* a;
  const void* b;
  const void* c;
  const void* bias;
  void* d;
};

// alpha or beta in the accumulator's type, since the libraries take them untyped.
class Scale {
 public:
  Scale(double value, ElementType type) { StoreElement(type, &storage_, 0, value); }
  void* address() { return &storage_; }

 private:
  double storage_ = 0;
};

// The checks of a config that need no library: its precision, and known defects.
absl::Status CheckLtConfig(const GemmCall& call, const proto::CublasLtConfig& config,
                           int capability);

// Making these needs cuBLASLt but no GPU.
struct LtDescriptors {
  static absl::StatusOr<LtDescriptors> Create(const Blas& blas, const GemmCall& call);

  Owned operation;
  std::array<Owned, 4> layouts;  // Of a, b, c and d.
  Owned preference;
};

// For one thread at a time, since the bias's address is part of a descriptor.
class LtMatmul {
 public:
  static absl::StatusOr<LtMatmul> Create(const Context& context, const GemmCall& call);

  // Up to `count` of the heuristic's answers, its best first. There may be none.
  std::vector<LtChoice> Heuristic(int count, int64_t workspace_limit) const;

  // Fails unless the config comes from this version of the library and can run this call.
  absl::StatusOr<LtChoice> Rebuild(const proto::CublasLtConfig& config,
                                   int64_t workspace_limit) const;

  absl::Status Run(const LtChoice& choice, const CallAddresses& addresses, void* workspace,
                   int64_t workspace_bytes, Handle stream) const;

  const Context& context() const { return *context_; }
  const GemmCall& call() const { return call_; }

  // These two need the context to be current.
  absl::StatusOr<LtAlgorithm> Initialise(int id) const;
  absl::Status CheckBuffers(const LtAlgorithm& algorithm) const;

 private:
  LtMatmul(const Context& context, GemmCall call, LtDescriptors descriptors)
      : context_(&context), call_(std::move(call)), descriptors_(std::move(descriptors)) {}

  Handle layout(int index) const { return descriptors_.layouts[index].get(); }

  const Context* context_;
  GemmCall call_;
  LtDescriptors descriptors_;
};

// Sets every attribute but the id, which an algorithm gets when it is initialised.
absl::Status WriteLtConfig(const Blas& blas, const proto::CublasLtConfig& config,
                           LtAlgorithm& algorithm);
absl::StatusOr<proto::CublasLtConfig> ReadLtConfig(const Blas& blas, const LtAlgorithm& algorithm);

// `otherwise` if the library does not say.
template <typename T>
T CapabilityOf(const Blas& blas, const LtAlgorithm& algorithm, Attribute<T> attribute,
               T otherwise) {
  T value = {};
  size_t written = 0;
  const absl::Status status =
      blas.cublasLtMatmulAlgoCapGetAttribute(&algorithm, attribute.id, &value, sizeof(T), &written);
  return status.ok() ? value : otherwise;
}

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_LT_MATMUL_H_
