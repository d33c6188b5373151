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

// In a shape, a size that varies or is not known yet.
inline constexpr int64_t kUnknownSize = -1;

struct Signature {
  struct Argument {
    TensorSpec spec;
    std::string name;  // Empty if the module gives none.
    Stage role = proto::CALL_STAGE;
    bool donor = false;  // The module marks it as one that callers mean to donate.
  };

  // A size that may differ from call to call. It is -1 in the shapes.
  struct Size {
    struct Place {
      int argument;
      int dimension;

      bool operator==(const Place&) const = default;
    };

    std::string name;
    int64_t least = 0;
    int64_t most = 0;
    std::vector<Place> places;
  };

  // The argument that `key` stands for: its name, or "argN".
  std::optional<int> Find(absl::string_view key) const;

  // The arguments in a comma-separated list of keys and ranges, such as "arg0-arg199,mask".
  absl::StatusOr<std::vector<int>> Select(absl::string_view list) const;

  std::vector<int> WithRole(Stage role) const;

  // Its name, or else "arg3".
  std::string NameOf(int argument) const;

  // For messages: "arg3", or "arg3 (mask)".
  std::string Describe(int argument) const;

  // Fails, naming the argument, unless it has the type and shape `given`.
  absl::Status Check(int argument, const TensorSpec& given) const;

  // Puts in `values`, which has an element for each of `sizes`, those that this argument gives.
  // Fails if one is outside its range, or differs from a value that is there and not kUnknownSize.
  absl::Status ReadSizes(int argument, std::span<const int64_t> shape,
                         std::span<int64_t> values) const;

  // Gives the arguments the sizes in `values`, or the greatest where those are unknown.
  void FixSizes(std::span<const int64_t> values);

  // Both fail unless `given` counts the arguments in `wanted`, or the results.
  absl::Status CheckCount(std::span<const int> wanted, size_t given) const;
  absl::Status CheckResultCount(size_t given) const;

  std::vector<Argument> arguments;
  std::vector<TensorSpec> results;
  std::vector<Size> sizes;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_SIGNATURE_H_
