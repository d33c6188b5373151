// The autotuner's messages: their files, their hashes and their durations.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_MESSAGES_H_
#define GEMMSMITH_PASSES_AUTOTUNE_MESSAGES_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "google/protobuf/duration.pb.h"
#include "google/protobuf/message.h"

namespace gemmsmith {

// Text for names that end in .textproto or .pbtxt, and binary otherwise.
absl::Status WriteMessage(const std::string& path, const google::protobuf::Message& message);

// Takes either form under any name. Bytes that are neither give kDataLoss, and so do unknown fields
// unless they are skipped.
absl::Status ReadMessage(const std::string& path, google::protobuf::Message& message,
                         bool skip_unknown = true);

// A hash of the message's value that is the same in every process and on every machine. The
// names of cached files and the numbers of algorithms are made from it, so it must never change.
uint64_t StableHash(const google::protobuf::Message& message);

// The positive number that stands for an algorithm as `selected_algorithm`.
int64_t AlgorithmNumber(const google::protobuf::Message& algorithm);

google::protobuf::Duration ToDuration(double seconds);
double ToSeconds(const google::protobuf::Duration& duration);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_MESSAGES_H_
