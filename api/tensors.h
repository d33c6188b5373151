// Checks the caller's tensors, and turns them into the runtime's buffers.

#ifndef GEMMSMITH_API_TENSORS_H_
#define GEMMSMITH_API_TENSORS_H_

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gemmsmith/c_api.h"
#include "runtime/executable.h"
#include "runtime/files/tensor_file.h"
#include "runtime/signature.h"

namespace gemmsmith {

// Looks only at the type and the shape.
absl::Status CheckShape(const Signature& signature, int argument, const gemmsmith_tensor& tensor);

// `ordinal` is the GPU that the model runs on, if it runs on one.
absl::Status CheckArgument(const Signature& signature, int argument, int ordinal,
                           const gemmsmith_tensor& tensor);
absl::Status CheckResult(const Signature& signature, int result, int ordinal,
                         const gemmsmith_tensor& tensor);

// `tensor` must have passed its check. If it is not dense, the buffer owns a dense copy.
absl::StatusOr<Buffer> ToBuffer(const gemmsmith_tensor& tensor,
                                std::shared_ptr<void> owner = nullptr);

// Takes over the tensors' `release` duties, even if it throws. Null for those that have none.
std::vector<std::shared_ptr<void>> TakeOwners(std::span<const gemmsmith_tensor> tensors);

// What some safetensors files hold for a model.
struct StoredArguments {
  static absl::StatusOr<StoredArguments> Open(const Signature& signature,
                                              std::span<const std::string> paths,
                                              FileAccess access);

  std::map<int, StoredTensor> found;  // By argument, and checked against it.
  StoredTensors prepared;
  std::vector<std::string> unused_keys;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_API_TENSORS_H_
