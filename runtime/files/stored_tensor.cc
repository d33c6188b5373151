#include "runtime/files/stored_tensor.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

static_assert(std::endian::native == std::endian::little);

absl::Status CheckSize(const TensorSpec& spec, size_t stored_bytes) {
  if (spec.shape.size() > kMaxStoredRank) {
    return absl::InvalidArgumentError(absl::StrCat("its rank is over ", kMaxStoredRank));
  }
  // Sizes of 0 count as 1 here, so that no partial product can overflow later either.
  int64_t bound = ByteWidth(spec.type);
  for (const int64_t size : spec.shape) {
    if (size < 0 || __builtin_mul_overflow(bound, std::max<int64_t>(size, 1), &bound)) {
      return absl::InvalidArgumentError("its shape has a negative size, or overflows 64 bits");
    }
  }
  if (static_cast<size_t>(spec.bytes()) != stored_bytes) {
    return absl::InvalidArgumentError(absl::StrCat(spec.ToString(), " takes ", spec.bytes(),
                                                   " bytes, but ", stored_bytes, " are stored"));
  }
  return absl::OkStatus();
}

}  // namespace

uint64_t ReadLittleEndian(absl::string_view bytes) {
  uint64_t value = 0;
  std::memcpy(&value, bytes.data(), std::min(bytes.size(), sizeof(value)));
  return value;
}

absl::StatusOr<Tensor> StoredTensor(const MappedFile& file, absl::string_view data,
                                    const TensorSpec& spec) {
  GS_RETURN_IF_ERROR(CheckSize(spec, data.size()));
  if (spec.type == proto::I1 && std::ranges::any_of(data, [](uint8_t b) { return b > 1; })) {
    return absl::InvalidArgumentError("it holds a boolean that is neither 0 nor 1");
  }
  if (reinterpret_cast<uintptr_t>(data.data()) % ByteWidth(spec.type) == 0) {
    return Tensor(spec, file.Share(data));
  }
  GS_ASSIGN_OR_RETURN(Tensor aligned, Tensor::Allocate(spec));
  std::ranges::copy(data, static_cast<char*>(aligned.data()));
  return aligned;
}

std::string Quote(absl::string_view text) {
  constexpr size_t kLongest = 120;
  return absl::StrCat("'", absl::Utf8SafeCHexEscape(text.substr(0, kLongest)),
                      text.size() > kLongest ? "...'" : "'");
}

absl::Status ErrorAt(absl::string_view place, const absl::Status& error) {
  return {error.code(), absl::StrCat(place, ": ", error.message())};
}

}  // namespace gemmsmith
