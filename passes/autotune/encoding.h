// The text and binary forms of the autotuner's messages.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_ENCODING_H_
#define GEMMSMITH_PASSES_AUTOTUNE_ENCODING_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "google/protobuf/duration.pb.h"
#include "google/protobuf/message.h"

namespace gemmsmith {

std::string ToOneLine(const google::protobuf::Message& message);

// Errors give the line and column.
absl::Status ParseText(absl::string_view text, google::protobuf::Message& message);

// Text for names that end in .textproto or .pbtxt, and binary otherwise.
absl::Status WriteMessage(const std::string& path, const google::protobuf::Message& message);

// Takes either form under any name. Bytes that are neither give kDataLoss, and so do unknown fields
// unless they are skipped.
absl::Status ReadMessage(const std::string& path, google::protobuf::Message& message,
                         bool skip_unknown = true);

// A hash of the message's value that is the same in every process and on every machine.
uint64_t Fingerprint(const google::protobuf::Message& message);

// The positive number that stands for an algorithm as `selected_algorithm`.
int64_t AlgorithmNumber(const google::protobuf::Message& algorithm);

google::protobuf::Duration ToDuration(double seconds);
double ToSeconds(const google::protobuf::Duration& duration);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_ENCODING_H_
