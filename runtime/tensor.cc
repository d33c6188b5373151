#include "runtime/tensor.h"

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace gemmsmith {

int64_t TensorSpec::elements() const {
  int64_t count = 1;
  for (int64_t size : shape) count *= size;
  return count;
}

std::string TensorSpec::ToString() const {
  std::string text = "tensor<";
  for (int64_t size : shape) absl::StrAppend(&text, size, "x");
  return absl::StrCat(text, ElementTypeName(type), ">");
}

absl::StatusOr<Tensor> Tensor::Allocate(TensorSpec spec) {
  constexpr int64_t kAlignment = 256;
  void* data = std::aligned_alloc(kAlignment, (spec.bytes() / kAlignment + 1) * kAlignment);
  if (data == nullptr) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "out of host memory for a %s (%d bytes); free some memory or use smaller shapes",
        spec.ToString(), spec.bytes()));
  }
  return Tensor(std::move(spec), std::shared_ptr<void>(data, std::free));
}

}  // namespace gemmsmith
