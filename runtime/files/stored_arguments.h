// Matches the tensors of safetensors files with a model's arguments.

#ifndef GEMMSMITH_RUNTIME_FILES_STORED_ARGUMENTS_H_
#define GEMMSMITH_RUNTIME_FILES_STORED_ARGUMENTS_H_

#include <map>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/files/tensor_file.h"
#include "runtime/signature.h"

namespace gemmsmith {

// What some safetensors files hold for a model.
struct StoredArguments {
  static absl::StatusOr<StoredArguments> Open(const Signature& signature,
                                              std::span<const std::string> paths,
                                              FileAccess access);

  std::map<int, StoredTensor> found;  // By argument, and checked against it.
  StoredTensors prepared;
  StoredTensors unused;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_FILES_STORED_ARGUMENTS_H_
