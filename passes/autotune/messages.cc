#include "passes/autotune/messages.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "base/proto_text.h"
#include "base/status_macros.h"
#include "google/protobuf/stubs/logging.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/util/time_util.h"

namespace gemmsmith {
namespace {

using google::protobuf::Message;
using google::protobuf::TextFormat;

// Far above any real log, and within what protobuf can parse.
constexpr int64_t kMaxFileBytes = int64_t{1} << 30;

bool LooksLikeText(absl::string_view bytes) {
  return std::ranges::none_of(
      bytes, [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); });
}

}  // namespace

absl::Status WriteMessage(const std::string& path, const Message& message) {
  if (!absl::EndsWith(path, ".textproto") && !absl::EndsWith(path, ".pbtxt")) {
    return WriteFile(path, message.SerializeAsString());
  }
  std::string text;
  TextFormat::PrintToString(message, &text);
  return WriteFile(path, text);
}

absl::Status ReadMessage(const std::string& path, Message& message, bool skip_unknown) {
  GS_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path, kMaxFileBytes));
  if (LooksLikeText(bytes)) {
    const absl::Status status = ParseProtoText(bytes, message, skip_unknown);
    if (status.ok()) return status;
    return absl::DataLossError(absl::StrCat(path, " is damaged: ", status.message()));
  }
  const google::protobuf::LogSilencer silencer;
  if (!message.ParseFromString(bytes)) {
    return absl::DataLossError(absl::StrCat(path, " is damaged, or is no ", message.GetTypeName()));
  }
  const size_t whole = message.ByteSizeLong();
  message.DiscardUnknownFields();
  if (skip_unknown || message.ByteSizeLong() == whole) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(path, " has fields that this build does not know"));
}

uint64_t StableHash(const Message& message) {
  // FNV-1a. The messages have no maps, so their fields are always written in one order.
  uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : message.SerializeAsString()) {
    hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
  }
  return hash;
}

int64_t AlgorithmNumber(const Message& algorithm) {
  // Always nine digits, which is short enough to read out of a log and type into a command.
  return static_cast<int64_t>(100'000'000 + StableHash(algorithm) % 900'000'000);
}

google::protobuf::Duration ToDuration(double seconds) {
  return google::protobuf::util::TimeUtil::NanosecondsToDuration(std::llround(seconds * 1e9));
}

double ToSeconds(const google::protobuf::Duration& duration) {
  return static_cast<double>(duration.seconds()) + duration.nanos() * 1e-9;
}

}  // namespace gemmsmith
