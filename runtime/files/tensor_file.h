// Tensors on disk: safetensors and NumPy's .npy.

#ifndef GEMMSMITH_RUNTIME_FILES_TENSOR_FILE_H_
#define GEMMSMITH_RUNTIME_FILES_TENSOR_FILE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file.h"
#include "runtime/files/input_file.h"
#include "runtime/tensor.h"

namespace gemmsmith {

// A tensor that is still in its file.
struct StoredTensor {
  // The result may be aligned only to its elements.
  absl::StatusOr<Tensor> Read() const;

  TensorSpec spec;
  InputFile file;
  int64_t offset = 0;
  std::string place;                        // For errors, such as "w.safetensors: tensor 'w'".
  absl::Status refusal = absl::OkStatus();  // Of a type that matters only if the tensor is used.
};

using StoredTensors = std::map<std::string, StoredTensor>;
using NamedTensors = std::map<std::string, Tensor>;

// Reads the header, and checks every size and offset. `name` stands for the file in errors.
absl::StatusOr<StoredTensors> ParseSafetensors(const InputFile& file, const std::string& name);

// The same for a checkpoint: a file, an index of several, or a folder that holds either.
absl::StatusOr<StoredTensors> OpenSafetensors(const std::string& path, FileAccess access);
std::vector<std::string> FilesOfCheckpoint(const std::string& path);

// Nothing if there is no such key.
inline std::optional<absl::StatusOr<Tensor>> ReadIfPresent(const StoredTensors& tensors,
                                                           const std::string& key) {
  if (!tensors.contains(key)) return std::nullopt;
  return tensors.at(key).Read();
}

absl::Status AppendSafetensors(PendingFile& file, const NamedTensors& tensors);

// For messages about keys: "a, b, c and 20 more", with any unprintable bytes escaped.
std::string ListSome(std::span<const std::string> keys);

// Takes either byte order, and C or Fortran order.
absl::StatusOr<Tensor> ReadNpy(const std::string& path);
absl::StatusOr<Tensor> ParseNpy(const InputFile& file, const std::string& name);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_FILES_TENSOR_FILE_H_
