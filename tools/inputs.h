// The values of a model's arguments: from the user's files, or else seeded random ones.

#ifndef GEMMSMITH_TOOLS_INPUTS_H_
#define GEMMSMITH_TOOLS_INPUTS_H_

#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/signature.h"
#include "runtime/tensor.h"
#include "tools/console.h"

namespace gemmsmith {

struct InputOptions {
  std::vector<std::string> weights_files;
  std::vector<std::string> inputs_files;
  std::vector<std::pair<std::string, std::string>> npy_files;  // An argument's key, and a path.
  int seed = 0;
};

class Inputs {
 public:
  // Maps the files, and checks each tensor against its argument.
  static absl::StatusOr<Inputs> Open(const InputOptions& options, const Signature& signature,
                                     Console& console);

  // The arguments that the weights files hold.
  const std::vector<int>& weights() const { return weights_; }

  // Says which arguments will get random values, if any will.
  void ReportMissing(Console& console) const;

  absl::StatusOr<Tensor> Get(int argument) const;
  absl::StatusOr<std::vector<Tensor>> Get(std::span<const int> arguments) const;

  // Like Get, but only once: the argument's memory is freed when the result is.
  absl::StatusOr<Tensor> Take(int argument);

 private:
  struct Matches {
    std::vector<int> arguments;
    std::vector<std::string> other_keys;
  };

  std::vector<int> Missing() const;
  absl::StatusOr<Matches> AddSafetensors(const std::string& path, Console& console);
  absl::Status AddWeights(std::span<const std::string> paths, Console& console);
  absl::Status AddNpy(const std::string& key, const std::string& path);
  absl::Status Add(int argument, Tensor value, const std::string& path);

  Signature signature_;
  int seed_ = 0;
  std::map<int, Tensor> values_;
  std::vector<int> weights_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_TOOLS_INPUTS_H_
