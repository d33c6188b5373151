// Tensors on disk: safetensors and NumPy's .npy.

#ifndef GEMMSMITH_RUNTIME_FILES_TENSOR_FILE_H_
#define GEMMSMITH_RUNTIME_FILES_TENSOR_FILE_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/files/file.h"
#include "runtime/tensor.h"

namespace gemmsmith {

using NamedTensors = std::map<std::string, Tensor>;

// The tensors alias the mapped file where they can, so they are aligned only to their elements.
// Every size and offset is checked. The Parse functions' errors do not name a path.
absl::StatusOr<NamedTensors> ReadSafetensors(const std::string& path);
absl::StatusOr<NamedTensors> ParseSafetensors(const MappedFile& file);

absl::Status WriteSafetensors(const std::string& path, const NamedTensors& tensors);
absl::Status AppendSafetensors(PendingFile& file, const NamedTensors& tensors);

// Takes either byte order, and C or Fortran order.
absl::StatusOr<Tensor> ReadNpy(const std::string& path);
absl::StatusOr<Tensor> ParseNpy(const MappedFile& file);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_FILES_TENSOR_FILE_H_
