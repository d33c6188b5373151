// What the tensor file formats share.

#ifndef GEMMSMITH_RUNTIME_FILES_STORED_TENSOR_H_
#define GEMMSMITH_RUNTIME_FILES_STORED_TENSOR_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "runtime/tensor.h"

namespace gemmsmith {

// NumPy's own limit.
inline constexpr size_t kMaxStoredRank = 64;

uint64_t ReadLittleEndian(absl::string_view bytes);

// Whether a spec from a file is possible, and takes just this many bytes.
absl::Status CheckSize(const TensorSpec& spec, int64_t stored_bytes);

// Text from a file, made short and printable for an error message.
std::string Quote(absl::string_view text);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_FILES_STORED_TENSOR_H_
