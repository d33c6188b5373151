// The safetensors format: an 8-byte length, a JSON header of that length, and the tensors' bytes
// with no gaps between them.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "runtime/files/stored_tensor.h"
#include "runtime/files/tensor_file.h"

namespace gemmsmith {
namespace {

using Json = nlohmann::json;

constexpr size_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The limit of the format's own library.

std::string TypeName(ElementType type) {
  if (type == proto::I1) return "BOOL";
  return absl::StrReplaceAll(absl::AsciiStrToUpper(ElementTypeName(type)), {{"UI", "U"}});
}

struct Entry {
  std::string name;
  TensorSpec spec;
  int64_t begin = 0;
  int64_t end = 0;
  absl::Status refusal = absl::OkStatus();
};

std::optional<std::vector<int64_t>> SizeList(const Json& object, const char* key) {
  const auto list = object.find(key);
  if (list == object.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& item : *list) {
    if (!item.is_number_unsigned() || !std::in_range<int64_t>(item.get<uint64_t>())) {
      return std::nullopt;
    }
    sizes.push_back(item.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<Entry> ParseEntry(const std::string& name, const Json& object) {
  const auto dtype = object.find("dtype");
  const auto shape = SizeList(object, "shape");
  const auto offsets = SizeList(object, "data_offsets");
  if (dtype == object.end() || !dtype->is_string() || !shape || !offsets || offsets->size() != 2 ||
      offsets->front() > offsets->back()) {
    return absl::InvalidArgumentError(
        "its header needs a dtype, a shape of whole numbers, and two ascending data_offsets");
  }
  const auto& spelling = dtype->get_ref<const std::string&>();
  ElementType type = proto::I1;
  while (type < proto::ElementType_MAX && spelling != TypeName(type))
    type = static_cast<ElementType>(type + 1);
  if (spelling != TypeName(type)) {
    return Entry{
        name,
        {},
        offsets->front(),
        offsets->back(),
        absl::InvalidArgumentError(absl::StrCat(
            "the type ", Quote(spelling), " is not supported; convert it to F32, F16 or BF16"))};
  }
  return Entry{name, {type, *shape}, offsets->front(), offsets->back()};
}

// In the order in which they are stored.
absl::StatusOr<std::vector<Entry>> ParseEntries(absl::string_view header) {
  const Json root = Json::parse(header.begin(), header.end(), nullptr, /*allow_exceptions=*/false);
  if (!root.is_object()) return absl::InvalidArgumentError("its header is not a JSON object");
  std::vector<Entry> entries;
  for (const auto& [name, object] : root.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    absl::StatusOr<Entry> entry = ParseEntry(name, object);
    if (!entry.ok()) return ErrorAt(absl::StrCat("tensor ", Quote(name)), entry.status());
    entries.push_back(*std::move(entry));
  }
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  return entries;
}

absl::StatusOr<std::string> ReadHeader(const InputFile& file) {
  GS_ASSIGN_OR_RETURN(const std::string bytes, file.ReadString(0, kLengthBytes + 1));
  if (absl::StartsWith(bytes, "\x93NUMPY")) {
    return absl::InvalidArgumentError("this is a .npy file, which holds one unnamed tensor");
  }
  if (absl::StartsWith(bytes, "PK\x03\x04")) {
    return absl::InvalidArgumentError(
        "this is a zip archive (.npz, .pt or .bin); load it in Python, and save it again with "
        "safetensors' save_file");
  }
  if (bytes.size() <= kLengthBytes || bytes[kLengthBytes] != '{') {
    return absl::InvalidArgumentError("this is not a safetensors file: it has no JSON header");
  }
  const uint64_t length = ReadLittleEndian(bytes);
  if (length > kMaxHeaderBytes || length > file.size() - kLengthBytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("its header claims %d bytes, in a file of %d; it is cut short or damaged",
                        length, file.size()));
  }
  return file.ReadString(kLengthBytes, static_cast<int64_t>(length));
}

absl::Status CheckEntry(const Entry& entry, int64_t previous_end, int64_t data_bytes) {
  if (entry.begin != previous_end) {
    return absl::InvalidArgumentError(
        absl::StrFormat("it starts at byte %d of the data, but the tensors before it end at %d",
                        entry.begin, previous_end));
  }
  if (entry.end > data_bytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("it ends at byte %d of the data, which has only %d; the file is cut short",
                        entry.end, data_bytes));
  }
  return entry.refusal.ok() ? CheckSize(entry.spec, entry.end - entry.begin) : absl::OkStatus();
}

std::string HeaderEntry(const std::string& name, const TensorSpec& spec, int64_t offset) {
  return absl::StrFormat(R"(%s:{"dtype":"%s","shape":[%s],"data_offsets":[%d,%d]})",
                         Json(name).dump(-1, ' ', false, Json::error_handler_t::replace),
                         TypeName(spec.type), absl::StrJoin(spec.shape, ","), offset,
                         offset + spec.bytes());
}

}  // namespace

absl::StatusOr<StoredTensors> ParseSafetensors(const InputFile& file, const std::string& name) {
  const absl::StatusOr<std::string> header = ReadHeader(file);
  if (!header.ok()) return ErrorAt(name, header.status());
  const absl::StatusOr<std::vector<Entry>> entries = ParseEntries(*header);
  if (!entries.ok()) return ErrorAt(name, entries.status());
  const auto start = static_cast<int64_t>(kLengthBytes + header->size());
  StoredTensors tensors;
  int64_t end = 0;
  for (const Entry& entry : *entries) {
    const std::string place = absl::StrCat(name, ": tensor ", Quote(entry.name));
    const absl::Status status = CheckEntry(entry, end, file.size() - start);
    if (!status.ok()) return ErrorAt(place, status);
    tensors.emplace(entry.name, StoredTensor{entry.spec, file, start + entry.begin, place,
                                             entry.refusal.ok() ? entry.refusal
                                                                : ErrorAt(place, entry.refusal)});
    end = entry.end;
  }
  if (start + end == file.size()) return tensors;
  return absl::InvalidArgumentError(
      absl::StrCat(name, ": its last ", file.size() - start - end, " bytes belong to no tensor"));
}

absl::Status AppendSafetensors(PendingFile& file, const NamedTensors& tensors) {
  // With the widest elements first, every tensor is aligned although there are no gaps.
  std::vector<std::string> entries;
  std::vector<absl::string_view> contents;
  int64_t offset = 0;
  for (const int64_t width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : tensors) {
      if (ByteWidth(tensor.spec().type) != width) continue;
      entries.push_back(HeaderEntry(name, tensor.spec(), offset));
      contents.emplace_back(static_cast<const char*>(tensor.data()), tensor.spec().bytes());
      offset += tensor.spec().bytes();
    }
  }
  std::string header = absl::StrCat("{", absl::StrJoin(entries, ","), "}");
  header.append(-header.size() % kLengthBytes, ' ');
  const uint64_t length = header.size();
  GS_RETURN_IF_ERROR(file.Append({reinterpret_cast<const char*>(&length), kLengthBytes}));
  GS_RETURN_IF_ERROR(file.Append(header));
  for (const absl::string_view bytes : contents) GS_RETURN_IF_ERROR(file.Append(bytes));
  return absl::OkStatus();
}

}  // namespace gemmsmith
