// Dense, row-major tensors in host memory.

#ifndef GEMMSMITH_RUNTIME_TENSOR_H_
#define GEMMSMITH_RUNTIME_TENSOR_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/element_type.h"

namespace gemmsmith {

struct TensorSpec {
  ElementType type = proto::F32;
  std::vector<int64_t> shape;

  int64_t elements() const;
  int64_t bytes() const { return elements() * ByteWidth(type); }
  std::string ToString() const;  // "tensor<2x3xf32>".
  bool operator==(const TensorSpec&) const = default;
};

// Copies of a tensor share its data.
class Tensor {
 public:
  Tensor() = default;

  // `data` may alias whatever keeps it alive, such as a mapped file.
  Tensor(TensorSpec spec, std::shared_ptr<void> data)
      : spec_(std::move(spec)), data_(std::move(data)) {}

  // Uninitialised, and aligned to 256 bytes.
  static absl::StatusOr<Tensor> Allocate(TensorSpec spec);

  const TensorSpec& spec() const { return spec_; }
  void* data() const { return data_.get(); }
  const std::shared_ptr<void>& shared_data() const { return data_; }

  double Get(int64_t index) const { return LoadElement(spec_.type, data(), index); }
  void Set(int64_t index, double value) const { StoreElement(spec_.type, data(), index, value); }

 private:
  TensorSpec spec_;
  std::shared_ptr<void> data_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_TENSOR_H_
