// The values of a model's arguments: from the user's files, or else seeded random ones.

#ifndef GEMMSMITH_TOOLS_INPUTS_H_
#define GEMMSMITH_TOOLS_INPUTS_H_

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/files/tensor_file.h"
#include "runtime/signature.h"
#include "runtime/tensor.h"
#include "tools/console.h"

namespace gemmsmith {

struct InputOptions {
  std::vector<std::string> weights_files;
  std::vector<std::string> inputs_files;
  std::vector<std::pair<std::string, std::string>> npy_files;  // An argument's key, and a path.
  FileAccess access = FileAccess::kCopy;
  std::optional<int> seed;           // If set, any argument that no file holds may be made up.
  std::map<std::string, int> sizes;  // For what is made up, in a range.
};

class Inputs {
 public:
  // Opens the files, and checks each tensor against its argument.
  static absl::StatusOr<Inputs> Open(const InputOptions& options, const Signature& signature,
                                     Console& console);

  // The arguments that the weights files hold.
  const std::vector<int>& weights() const { return weights_; }

  // What the weights files hold of prepared weights, which stand for all the weights.
  const StoredTensors& prepared() const { return prepared_; }

  // The shape of each argument that a file holds.
  const std::map<int, std::vector<int64_t>>& shapes() const { return shapes_; }

  // For a symbolic model, once its sizes are known or have ranges. A range that no file or
  // option settles gives a random value its greatest size.
  absl::Status SetSignature(Signature signature);

  // Fails if a random value could pass for a real one, and otherwise says which there will be.
  // `signature` has the final roles, and `saves_results` is whether they go to a file.
  absl::Status CheckMissing(const Signature& signature, bool saves_results, Console& console) const;

  // Reads or makes the value anew, so that the weights need not all be in memory at once.
  absl::StatusOr<Tensor> Get(int argument) const;
  absl::StatusOr<std::vector<Tensor>> Get(std::span<const int> arguments) const;

 private:
  struct UnusedTensor {
    std::string key;
    TensorSpec spec;
    bool among_weights = false;
  };

  absl::Status AddSafetensors(const std::string& path, bool are_weights, Console& console);
  absl::Status AddNpy(const std::string& key, const std::string& path);
  std::string DescribeUnused() const;

  Signature signature_;
  InputOptions options_;
  std::map<int, std::function<absl::StatusOr<Tensor>()>> values_;
  std::map<int, std::vector<int64_t>> shapes_;
  std::vector<int> weights_;
  StoredTensors prepared_;
  std::vector<UnusedTensor> unused_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_TOOLS_INPUTS_H_
