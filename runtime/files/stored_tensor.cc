#include "runtime/files/stored_tensor.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "runtime/files/tensor_file.h"

namespace gemmsmith {

static_assert(std::endian::native == std::endian::little);

absl::Status CheckSize(const TensorSpec& spec, int64_t stored_bytes) {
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
  if (spec.bytes() != stored_bytes) {
    return absl::InvalidArgumentError(absl::StrCat(spec.ToString(), " takes ", spec.bytes(),
                                                   " bytes, but ", stored_bytes, " are stored"));
  }
  return absl::OkStatus();
}

uint64_t ReadLittleEndian(absl::string_view bytes) {
  uint64_t value = 0;
  std::memcpy(&value, bytes.data(), std::min(bytes.size(), sizeof(value)));
  return value;
}

absl::StatusOr<Tensor> StoredTensor::Read() const {
  GS_RETURN_IF_ERROR(refusal);
  GS_ASSIGN_OR_RETURN(std::shared_ptr<void> data,
                      file.Read(offset, spec.bytes(), ByteWidth(spec.type)));
  const std::span bytes(static_cast<const uint8_t*>(data.get()), spec.bytes());
  if (spec.type == proto::I1 && std::ranges::any_of(bytes, [](uint8_t b) { return b > 1; })) {
    return ErrorAt(place, absl::InvalidArgumentError("it holds a boolean that is neither 0 nor 1"));
  }
  return Tensor(spec, std::move(data));
}

std::string Quote(absl::string_view text) {
  constexpr size_t kLongest = 120;
  return absl::StrCat("'", absl::Utf8SafeCHexEscape(text.substr(0, kLongest)),
                      text.size() > kLongest ? "...'" : "'");
}

std::string ListSome(std::span<const std::string> keys) {
  constexpr size_t kShown = 16;  // All the weights of a transformer's layer.
  std::string text =
      absl::Utf8SafeCHexEscape(absl::StrJoin(keys.first(std::min(keys.size(), kShown)), ", "));
  if (keys.size() > kShown) absl::StrAppend(&text, " and ", keys.size() - kShown, " more");
  return absl::StrReplaceAll(text, {{"\\'", "'"}});  // JAX's names have quotes.
}

}  // namespace gemmsmith
