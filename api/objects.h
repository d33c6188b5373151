// The objects behind the C API's handles, and the boundary that its functions share.

#ifndef GEMMSMITH_API_OBJECTS_H_
#define GEMMSMITH_API_OBJECTS_H_

#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/checkpoint.h"
#include "gemmsmith/c_api.h"
#include "runtime/device_options.h"
#include "runtime/executable.h"
#include "runtime/signature.h"

struct gemmsmith_error {
  int32_t code;
  std::string message;
};

struct gemmsmith_options {
  std::vector<std::pair<std::string, std::string>> values;
  gemmsmith_logger logger = nullptr;
  void* user = nullptr;
};

// The values point into it, so it stays where it is.
struct gemmsmith_signature {
  explicit gemmsmith_signature(gemmsmith::Signature described);
  gemmsmith_signature(const gemmsmith_signature&) = delete;
  gemmsmith_signature& operator=(const gemmsmith_signature&) = delete;

  gemmsmith::Signature source;
  gemmsmith::Signature least = source;  // With each varying size at one end of its range.
  gemmsmith::Signature most = source;
  std::vector<std::string> names;
  std::vector<gemmsmith_value> arguments;
  std::vector<gemmsmith_value> results;
};

struct gemmsmith_executable {
  explicit gemmsmith_executable(gemmsmith::Executable loaded);

  gemmsmith::Executable executable;
  gemmsmith_signature signature;
  int ordinal = 0;
  std::string device;
};

namespace gemmsmith {

// UpgradeExecutable, in the library that holds the compiler. Null in the one that does not.
inline absl::StatusOr<std::string> (*upgrade_executable)(absl::string_view bytes,
                                                         const std::string& name) = nullptr;

// A pointer that the caller must give, and the name of its parameter.
using Required = std::pair<const void*, const char*>;

absl::Status CheckGiven(std::initializer_list<Required> required);

// An array, as a required pointer: it may be null if it is empty.
inline const void* Array(const void* elements, size_t count) { return count == 0 ? "" : elements; }

// Runs `work` unless a required pointer is null. No exception leaves it.
gemmsmith_error* Guard(std::initializer_list<Required> required,
                       absl::FunctionRef<absl::Status()> work) noexcept;

// Destructors take locks too.
template <typename Object>
void Free(Object* object) {
  const CallScope call;
  delete object;
}

// `options` may be null in both.
absl::Status SetOptions(const gemmsmith_options* options, const FlagSet& flags);

// Null if the caller has no logger.
std::function<void(const std::string&)> LoggerOf(const gemmsmith_options* options, int32_t kind);

}  // namespace gemmsmith

#endif  // GEMMSMITH_API_OBJECTS_H_
