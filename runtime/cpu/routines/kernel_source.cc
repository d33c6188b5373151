#include "runtime/cpu/routines/kernel_source.h"

#include "absl/numeric/int128.h"
#include "absl/strings/str_format.h"

namespace gemmsmith {

std::string KernelSymbol(const proto::CpuKernelSpec& spec) {
  // FNV-1a of 128 bits. Abseil's hashes differ from process to process.
  absl::uint128 hash = absl::MakeUint128(0x6C62272E07BB0142, 0x62B821756295C58D);
  for (char byte : spec.SerializeAsString()) {
    hash = (hash ^ static_cast<uint8_t>(byte)) * absl::MakeUint128(1 << 24, 0x13B);
  }
  std::string kind = "peak";
  if (spec.has_panel()) kind = "panel";
  if (spec.has_softmax()) kind = "softmax";
  if (spec.has_elementwise()) kind = "elementwise";
  if (spec.has_tile()) {
    kind = absl::StrFormat("%s_%dx%d", spec.tile().dot_product() ? "dot" : "tile",
                           spec.tile().rows(), spec.tile().columns());
  }
  return absl::StrFormat("gemmsmith_%s_%032x", kind, hash);
}

}  // namespace gemmsmith
