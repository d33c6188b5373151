// Messages in protobuf's text format, as attributes and files hold them.

#ifndef GEMMSMITH_BASE_PROTO_TEXT_H_
#define GEMMSMITH_BASE_PROTO_TEXT_H_

#include <string>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace gemmsmith {

// Its strings are in single quotes, so that it stays legible inside a string of MLIR's.
std::string ToOneLine(const google::protobuf::Message& message);

// Errors are kDataLoss, and give the line and column.
absl::Status ParseProtoText(const std::string& text, google::protobuf::Message& message,
                            bool skip_unknown = false);

}  // namespace gemmsmith

#endif  // GEMMSMITH_BASE_PROTO_TEXT_H_
