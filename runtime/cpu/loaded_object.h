// Brings generated code into the process, with no compiler or linker.

#ifndef GEMMSMITH_RUNTIME_CPU_LOADED_OBJECT_H_
#define GEMMSMITH_RUNTIME_CPU_LOADED_OBJECT_H_

#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace gemmsmith {

// The code stays in memory while any copy of this lives. No page is both writable and executable.
class LoadedObject {
 public:
  // `object` is a relocatable, position-independent ELF file for this machine, with no writable
  // data. It may call functions that the process has, such as the C library's.
  static absl::StatusOr<LoadedObject> Load(absl::string_view object);

  // The address of each symbol that the object defines and exports.
  const absl::flat_hash_map<std::string, void*>& exports() const { return exports_; }

 private:
  std::shared_ptr<void> image_;
  absl::flat_hash_map<std::string, void*> exports_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_LOADED_OBJECT_H_
