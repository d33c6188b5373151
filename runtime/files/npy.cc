// NumPy's .npy format: a magic string, a version, a Python dictionary, and the elements.

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "runtime/files/stored_tensor.h"
#include "runtime/files/tensor_file.h"

namespace gemmsmith {
namespace {

// A letter for the kind of number, and its bytes. NumPy has no code for bfloat16, and saves
// ml_dtypes' arrays of it as two opaque bytes.
std::string TypeCode(ElementType type) {
  if (type == proto::I1) return "b1";
  if (type == proto::BF16) return "V2";
  return absl::StrCat(ElementTypeName(type).substr(0, 1), ByteWidth(type));
}

struct Header {
  TensorSpec spec;
  bool big_endian = false;
  bool fortran_order = false;
};

// The text from the value of `key` on, or nothing if the dictionary lacks the key.
absl::string_view ValueOf(absl::string_view dictionary, absl::string_view key) {
  for (const char* quote : {"'", "\""}) {
    const std::string quoted = absl::StrCat(quote, key, quote);
    const size_t at = dictionary.find(quoted);
    if (at == absl::string_view::npos) continue;
    auto rest = absl::StripLeadingAsciiWhitespace(dictionary.substr(at + quoted.size()));
    if (absl::ConsumePrefix(&rest, ":")) return absl::StripLeadingAsciiWhitespace(rest);
  }
  return {};
}

std::optional<absl::string_view> Between(absl::string_view text, char open, char close) {
  const size_t end = text.find(close, 1);
  if (end == absl::string_view::npos || text.front() != open) return std::nullopt;
  return text.substr(1, end - 1);
}

absl::Status ParseType(absl::string_view value, Header& header) {
  std::optional<absl::string_view> code = Between(value, '\'', '\'');
  if (!code) code = Between(value, '"', '"');
  if (code && !code->empty() && absl::StrContains("<>|=", code->front())) {
    for (int type = proto::I1; type <= proto::ElementType_MAX; ++type) {
      header.spec.type = static_cast<ElementType>(type);
      header.big_endian = code->front() == '>';
      if (code->substr(1) == TypeCode(header.spec.type)) return absl::OkStatus();
    }
  }
  return absl::InvalidArgumentError(
      absl::StrCat("its type ", Quote(code.value_or(value)),
                   " is not a float, integer or boolean; convert the array with astype"));
}

absl::Status ParseShape(absl::string_view value, Header& header) {
  const std::optional<absl::string_view> sizes = Between(value, '(', ')');
  if (!sizes) return absl::InvalidArgumentError("its header has no shape");
  for (const absl::string_view size : absl::StrSplit(*sizes, ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(size, &header.spec.shape.emplace_back())) {
      return absl::InvalidArgumentError(absl::StrCat("its shape has the size ", Quote(size)));
    }
  }
  return absl::OkStatus();
}

// Leaves the elements in `bytes`.
absl::StatusOr<Header> ConsumeHeader(absl::string_view& bytes) {
  if (!absl::ConsumePrefix(&bytes, "\x93NUMPY") || bytes.size() < 6) {
    return absl::InvalidArgumentError("this is not a .npy file; write one with numpy.save");
  }
  const int version = static_cast<uint8_t>(bytes.front());
  if (version < 1 || version > 3) {
    return absl::InvalidArgumentError(absl::StrCat("its version is ", version, ", not 1 to 3"));
  }
  const size_t length_bytes = version == 1 ? 2 : 4;
  const uint64_t length = ReadLittleEndian(bytes.substr(2, length_bytes));
  bytes.remove_prefix(2 + length_bytes);
  if (length > bytes.size()) return absl::InvalidArgumentError("its header is cut short");
  const absl::string_view dictionary = bytes.substr(0, length);
  bytes.remove_prefix(length);

  Header header;
  GS_RETURN_IF_ERROR(ParseType(ValueOf(dictionary, "descr"), header));
  GS_RETURN_IF_ERROR(ParseShape(ValueOf(dictionary, "shape"), header));
  const absl::string_view order = ValueOf(dictionary, "fortran_order");
  header.fortran_order = absl::StartsWith(order, "True");
  if (!header.fortran_order && !absl::StartsWith(order, "False")) {
    return absl::InvalidArgumentError("its header has no fortran_order");
  }
  return header;
}

// Makes the elements little-endian and row-major.
absl::StatusOr<Tensor> Rearrange(const Tensor& stored, const Header& header) {
  GS_ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(header.spec));
  const std::vector<int64_t>& shape = header.spec.shape;
  const int64_t width = ByteWidth(header.spec.type);
  const int64_t elements = header.spec.elements();
  for (int64_t from = 0; from < elements; ++from) {
    int64_t to = from;
    if (header.fortran_order) {
      to = 0;
      for (int64_t rest = from; const int64_t size : shape) {
        to = to * size + rest % size;
        rest /= size;
      }
    }
    char* element = static_cast<char*>(result.data()) + to * width;
    std::copy_n(static_cast<const char*>(stored.data()) + from * width, width, element);
    if (header.big_endian) std::reverse(element, element + width);
  }
  return result;
}

}  // namespace

absl::StatusOr<Tensor> ParseNpy(const InputFile& file, const std::string& name) {
  constexpr int64_t kMaxHeaderBytes = 1 << 20;  // NumPy itself reads no more than 10,000.
  GS_ASSIGN_OR_RETURN(const std::string start, file.ReadString(0, kMaxHeaderBytes));
  absl::string_view rest = start;
  const absl::StatusOr<Header> header = ConsumeHeader(rest);
  if (!header.ok()) return ErrorAt(name, header.status());
  const int64_t offset = rest.data() - start.data();
  if (const absl::Status size = CheckSize(header->spec, file.size() - offset); !size.ok()) {
    return ErrorAt(name, size);
  }
  GS_ASSIGN_OR_RETURN(Tensor stored, StoredTensor{header->spec, file, offset, name}.Read());
  if (header->big_endian || header->fortran_order) return Rearrange(stored, *header);
  return stored;
}

absl::StatusOr<Tensor> ReadNpy(const std::string& path) {
  GS_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path, FileAccess::kCopy));
  return ParseNpy(file, path);
}

}  // namespace gemmsmith
