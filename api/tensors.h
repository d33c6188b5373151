// Checks the caller's tensors, and turns them into the runtime's buffers.

#ifndef GEMMSMITH_API_TENSORS_H_
#define GEMMSMITH_API_TENSORS_H_

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "gemmsmith/c_api.h"
#include "runtime/executable.h"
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

}  // namespace gemmsmith

#endif  // GEMMSMITH_API_TENSORS_H_
