#include "base/proto_text.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/stubs/logging.h"
#include "google/protobuf/text_format.h"

namespace gemmsmith {
namespace {

using google::protobuf::Message;
using google::protobuf::TextFormat;

// Our messages nest less than ten deep. The limit keeps garbage from exhausting the stack.
constexpr int kMaxNesting = 32;

class FirstError : public google::protobuf::io::ErrorCollector {
 public:
  void AddError(int line, int column, const std::string& message) override {
    if (!text.empty()) return;
    text = absl::StrCat("line ", line + 1, ", column ", column + 1, ": ", message);
  }

  std::string text;
};

// The text format takes either kind of quote, and MLIR would print a double one as \22.
std::string WithSingleQuotes(std::string text) {
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      text[i] = '\'';
    }
  }
  return text;
}

}  // namespace

std::string ToOneLine(const Message& message) {
  TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseShortRepeatedPrimitives(true);
  std::string text;
  printer.PrintToString(message, &text);
  absl::StripTrailingAsciiWhitespace(&text);
  return WithSingleQuotes(std::move(text));
}

absl::Status ParseProtoText(const std::string& text, Message& message, bool skip_unknown) {
  FirstError error;
  TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.AllowUnknownField(skip_unknown);
  parser.SetRecursionLimit(kMaxNesting);
  if (parser.ParseFromString(text, &message)) {
    // The text format admits strings that the binary one does not.
    const google::protobuf::LogSilencer silencer;
    if (message.ParseFromString(message.SerializeAsString())) return absl::OkStatus();
    return absl::DataLossError("a string is not UTF-8");
  }
  // The message may quote the input.
  std::ranges::replace_if(error.text, std::not_fn(absl::ascii_isprint), '?');
  return absl::DataLossError(error.text);
}

}  // namespace gemmsmith
