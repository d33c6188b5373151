#include "runtime/tensor.h"

#include "absl/strings/str_cat.h"
#include "runtime/host.h"

namespace gemmsmith {

int64_t TensorSpec::elements() const {
  int64_t count = 1;
  for (int64_t size : shape) count *= size;
  return count;
}

std::string TensorSpec::ToString() const {
  std::string text = "tensor<";
  for (int64_t size : shape) absl::StrAppend(&text, size < 0 ? "?" : absl::StrCat(size), "x");
  return absl::StrCat(text, ElementTypeName(type), ">");
}

absl::StatusOr<Tensor> Tensor::Allocate(TensorSpec spec) {
  absl::StatusOr<std::shared_ptr<void>> data = AllocateHostMemory(spec.bytes());
  if (!data.ok()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot hold a ", spec.ToString(), ": ", data.status().message()));
  }
  return Tensor(std::move(spec), *std::move(data));
}

}  // namespace gemmsmith
