// What a model takes and returns.

#ifndef GEMMSMITH_RUNTIME_SIGNATURE_H_
#define GEMMSMITH_RUNTIME_SIGNATURE_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/stage.pb.h"
#include "runtime/tensor.h"

namespace gemmsmith {

using Stage = proto::Stage;

struct Signature {
  struct Argument {
    TensorSpec spec;
    std::string name;  // Empty if the module gives none.
    Stage role = proto::CALL_STAGE;
    bool donor = false;  // The module marks it as one that callers mean to donate.
  };

  // The argument that `key` stands for: its name, or "argN".
  std::optional<int> Find(absl::string_view key) const;

  // The arguments in a comma-separated list of keys and ranges, such as "arg0-arg199,mask".
  absl::StatusOr<std::vector<int>> Select(absl::string_view list) const;

  std::vector<int> WithRole(Stage role) const;

  // For messages: "arg3", or "arg3 (mask)".
  std::string Describe(int argument) const;

  // Fails, naming the argument, unless it has the type and shape `given`.
  absl::Status Check(int argument, const TensorSpec& given) const;

  // Both fail unless `given` counts the arguments in `wanted`, or the results.
  absl::Status CheckCount(std::span<const int> wanted, size_t given) const;
  absl::Status CheckResultCount(size_t given) const;

  std::vector<Argument> arguments;
  std::vector<TensorSpec> results;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_SIGNATURE_H_
