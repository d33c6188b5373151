#include "compiler/import/text.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "compiler/import/bytecode/bytecode.h"
#include "compiler/import/limits.h"
#include "ir/ops.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/MathExtras.h"

namespace gemmsmith {
namespace {

using llvm::StringRef;

absl::Status Refuse(StringRef name, absl::string_view what) {
  return absl::InvalidArgumentError(absl::StrCat("'", name.str(), "' ", what));
}

absl::Status CheckFormat(StringRef bytes, StringRef name) {
  // An ONNX file is a protobuf that starts with a small version number.
  const bool is_onnx = bytes.size() > 2 && bytes[0] == '\x08' && bytes[1] > 0 && bytes[1] < ' ';
  if (is_onnx || bytes.starts_with("GGUF")) {
    return Refuse(
        name, absl::StrCat("is ", is_onnx ? "an ONNX" : "a GGUF",
                           " file, and only StableHLO is read. Load the model that it was "
                           "made from in PyTorch, and use gemmsmith.optimize or gemmsmith.export"));
  }
  if (bytes.ltrim().starts_with("HloModule")) {
    return Refuse(name,
                  "is XLA's HLO text, not StableHLO. Export it again with "
                  "jax.jit(f).lower(*args).as_text(), without dialect='hlo' or .compile()");
  }
  if (!bytes.contains('\0')) return absl::OkStatus();
  if (bytes.substr(8).starts_with("{\"") || bytes.starts_with("\x93NUMPY")) {
    return Refuse(name, "holds tensors, not a model. Give it as the weights or the inputs of one");
  }
  return Refuse(
      name,
      "is a binary file, or wide text with no byte-order mark. Save "
      "jax.jit(f).lower(*args).as_text() as UTF-8; for a PyTorch module, use gemmsmith.export");
}

// Text with no byte-order mark is UTF-8.
absl::Status DecodeToUtf8(std::string& bytes, StringRef name) {
  const llvm::ArrayRef<char> wide(bytes.data(), bytes.size());
  const StringRef head = StringRef(bytes).take_front(4);
  const bool utf32 = head == StringRef("\xFF\xFE\0\0", 4) || head == StringRef("\0\0\xFE\xFF", 4);
  if (utf32 || llvm::hasUTF16ByteOrderMark(wide)) {
    std::string narrow;
    if (!(utf32 ? llvm::convertUTF32ToUTF8String(wide, narrow)
                : llvm::convertUTF16ToUTF8String(wide, narrow))) {
      return Refuse(name, "starts as UTF-16 or UTF-32 text, but is damaged. Save it as UTF-8");
    }
    bytes = std::move(narrow);
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  for (size_t i = bytes.find('\r'); i != std::string::npos; i = bytes.find('\r', i + 1)) {
    bytes[i] = bytes[i + 1] == '\n' ? ' ' : '\n';
  }
  return absl::OkStatus();
}

// Walks the text once, knowing only strings, comments, words and brackets.
class Scanner {
 public:
  Scanner(ModelText& model, StringRef name) : model_(model), text_(model.text), name_(name) {}

  absl::Status Run() {
    while (at_ < text_.size()) {
      GS_RETURN_IF_ERROR(Step());
    }
    for (auto& [place, location] : argument_locations_) {
      const auto alias = location_aliases_.find(location);
      const std::string& named = alias == location_aliases_.end() ? location : alias->second;
      if (named.starts_with('"')) model_.argument_names[place] = named;
    }
    return absl::OkStatus();
  }

 private:
  // What an alias adds wherever it is used.
  struct Alias {
    int64_t depth = 0;
    int64_t bytes = 0;
  };

  static bool IsWordCharacter(char c) {
    return llvm::isAlnum(c) || c == '_' || c == '.' || c == '$';
  }

  char At(size_t index) const { return index < text_.size() ? text_[index] : '\0'; }
  Place Here() const { return {line_, at_ - line_start_ + 1}; }

  absl::Status Error(const std::string& message) const {
    return absl::InvalidArgumentError(
        absl::StrCat(name_.str(), ":", line_, ":", Here().second, ": error: ", message));
  }

  // Each of these returns where the thing that starts at `from` ends.

  size_t EndOfLine(size_t from) const { return std::min(text_.find('\n', from), text_.size()); }

  size_t EndOfWord(size_t from) const {
    const bool sigil = !IsWordCharacter(At(from));
    do {
      ++from;
    } while (IsWordCharacter(At(from)) || (sigil && At(from) == '-'));
    return from;
  }

  size_t EndOfSpace(size_t from) const {
    while (llvm::isSpace(At(from)) || (At(from) == '/' && At(from + 1) == '/')) {
      from = At(from) == '/' ? EndOfLine(from) : from + 1;
    }
    return from;
  }

  // Strings hold whole tensors, so this skips from quote to quote. One that is never closed ends
  // with its line, where the parser reports it.
  size_t EndOfString(size_t from) const {
    while (true) {
      const size_t quote = std::min(text_.find('"', from + 1), text_.size());
      const StringRef part = StringRef(text_).slice(from + 1, quote);
      if (quote == text_.size() || part.contains('\n')) return EndOfLine(from);
      if ((part.size() - part.rtrim('\\').size()) % 2 == 0) return quote + 1;
      from = quote;
    }
  }

  // If `loc(...)` starts at `from`, blanks the text from here to its end. Returns the alias that it
  // names, or its name with the quotes, or else an empty string.
  std::optional<std::string> TakeLocation(size_t from) {
    if (!StringRef(text_).substr(from).starts_with("loc")) return std::nullopt;
    size_t end = EndOfSpace(from + 3);
    if (At(end) != '(') return std::nullopt;
    const size_t first = EndOfSpace(end + 1);
    std::string named;
    if (At(first) == '#') named = text_.substr(first, EndOfWord(first) - first);
    if (At(first) == '"' && At(EndOfSpace(EndOfString(first))) != ':') {
      named = text_.substr(first, EndOfString(first) - first);
    }
    int64_t depth = 0;
    do {
      if (end >= text_.size()) {
        at_ = text_.size();  // The parser will stop at this location.
        return std::string();
      }
      depth += static_cast<int>(At(end) == '(') - static_cast<int>(At(end) == ')');
      end = At(end) == '"' ? EndOfString(end) : end + 1;
    } while (depth > 0);
    for (; at_ < end; ++at_) {
      if (text_[at_] == '\n') {
        StartLine();
      } else {
        text_[at_] = ' ';
      }
    }
    return named;
  }

  // The elements of the type after `dense<"...">`, if that is a tensor of i1, or else 0.
  uint64_t BooleansAfter(size_t from) const {
    for (const char expected : {'>', ':'}) {
      from = EndOfSpace(from);
      if (At(from++) != expected) return 0;
    }
    StringRef type = StringRef(text_).substr(EndOfSpace(from));
    if (!type.consume_front("tensor<")) return 0;
    uint64_t count = 1;
    for (uint64_t size = 0; !type.consumeInteger(10, size) && type.consume_front("x");) {
      count = llvm::SaturatingMultiply(count, size);
    }
    return type.starts_with("i1>") ? count : 0;
  }

  // In hexadecimal, newer versions of MLIR give each boolean a byte, and ours gives it a bit.
  void TakeString() {
    const size_t start = std::exchange(at_, EndOfString(at_));
    StringRef digits = StringRef(text_).slice(start, at_);
    if (!digits.consume_front("\"0x") || !digits.consume_back("\"")) return;
    const uint64_t count = BooleansAfter(at_);
    std::string bytes;
    if (count < 2 || digits.size() / 2 != count || !llvm::tryGetFromHex(digits, bytes)) return;
    std::vector<uint8_t> bits((count + 7) / 8);
    for (size_t i = 0; i < count; ++i) bits[i / 8] |= (bytes[i] != 0 ? 1 : 0) << i % 8;
    std::string packed = "\"0x" + llvm::toHex(bits) + "\"";
    packed.resize(at_ - start, ' ');
    std::ranges::copy(packed, text_.begin() + static_cast<ptrdiff_t>(start));
  }

  void StartLine() {
    ++line_;
    line_start_ = at_ + 1;
  }

  absl::Status Reach(int64_t depth) {
    if (defining_ != nullptr) defining_->depth = std::max(defining_->depth, depth);
    if (depth <= kMaxNesting) return absl::OkStatus();
    return Error(absl::StrCat("brackets are nested deeper than the limit of ", kMaxNesting,
                              "; flatten the model's control flow or tuples"));
  }

  absl::Status TakeAlias() {
    const size_t end = EndOfWord(at_);
    const std::string alias = text_.substr(at_, end - at_);
    const size_t equals = EndOfSpace(end);
    if (open_.empty() && At(equals) == '=') {
      defining_ = nullptr;
      if (std::optional<std::string> named = TakeLocation(EndOfSpace(equals + 1))) {
        location_aliases_[alias] = *std::move(named);
        return absl::OkStatus();
      }
      defining_ = &aliases_[alias];
    } else if (const auto used = aliases_.find(alias); used != aliases_.end()) {
      const Alias added = used->second;
      if (defining_ != nullptr) defining_->bytes += added.bytes;
      alias_bytes_ += added.bytes;
      if (alias_bytes_ > kMaxAliasBytes) {
        return Error(absl::StrCat("aliases expand to more than the limit of ", kMaxAliasBytes,
                                  " bytes; pass large values as arguments"));
      }
      GS_RETURN_IF_ERROR(Reach(std::ssize(open_) + added.depth));
    }
    at_ = end;
    return absl::OkStatus();
  }

  // For `%name#n`, MLIR's parser makes room for n values at once. Each real one has a type in the
  // text, so there are fewer of them than bytes.
  absl::Status CheckResultNumber(StringRef name) {
    StringRef rest = StringRef(text_).substr(EndOfSpace(at_));
    uint32_t number = 0;
    if (!rest.consume_front("#") || rest.consumeInteger(10, number)) return absl::OkStatus();
    uint32_t& highest = highest_results_[name];
    named_results_ += std::max(number, highest) - highest;
    highest = std::max(number, highest);
    if (named_results_ <= text_.size()) return absl::OkStatus();
    return Error(absl::StrCat(name.str(), " has no result #", number));
  }

  absl::Status TakeWord() {
    const size_t end = EndOfWord(at_);
    const StringRef word = StringRef(text_).slice(at_, end);
    // Their expressions nest without brackets, and no StableHLO op takes one.
    if ((word == "affine_map" || word == "affine_set") && At(EndOfSpace(end)) == '<') {
      return Error(absl::StrCat(word.str(), " belongs to MLIR that has been lowered past ",
                                "StableHLO; save the model before that lowering"));
    }
    if (word == "loc" && previous_ != '=' && !open_.ends_with('[')) {
      if (std::optional<std::string> named = TakeLocation(at_)) {
        if (open_.ends_with('(')) argument_locations_.emplace_back(last_value_, *std::move(named));
        return absl::OkStatus();
      }
    }
    at_ = end;
    return absl::OkStatus();
  }

  absl::Status TakePunctuation(char c) {
    if (StringRef("([{<").contains(c)) {
      open_ += c;
      GS_RETURN_IF_ERROR(Reach(std::ssize(open_)));
    } else if (c == '>') {
      if (At(at_ - 1) != '-' && open_.ends_with('<')) open_.pop_back();
    } else if (StringRef(")]}").contains(c) && !open_.empty()) {
      open_.pop_back();
    } else if (c == '=' && previous_ == '%' && !open_.ends_with('(') && ++ops_ > kMaxOps) {
      return Error(absl::StrCat("the model has more than the limit of ", kMaxOps,
                                " ops; roll repeated steps into a loop, as jax.lax.scan does"));
    }
    ++at_;
    return absl::OkStatus();
  }

  // An alias's value goes on while a line break is inside it, or what follows continues it.
  void SkipSpace() {
    const unsigned line = line_;
    for (const size_t end = EndOfSpace(at_); at_ < end; ++at_) {
      if (text_[at_] == '\n') StartLine();
    }
    if (line != line_ && open_.empty() && !StringRef("=:").contains(previous_) &&
        !StringRef("=<(-:").contains(At(at_))) {
      defining_ = nullptr;
    }
  }

  absl::Status Step() {
    const size_t start = at_;
    const char c = text_[at_];
    SkipSpace();
    if (at_ != start) return absl::OkStatus();
    if (c == '"') {
      TakeString();
    } else if (c == '%' || c == '@' || c == '^') {
      if (c == '%') last_value_ = Here();
      at_ = EndOfWord(at_);
      if (c == '%') GS_RETURN_IF_ERROR(CheckResultNumber(StringRef(text_).slice(start, at_)));
    } else if (c == '#' || c == '!') {
      GS_RETURN_IF_ERROR(TakeAlias());
    } else if (IsWordCharacter(c)) {
      GS_RETURN_IF_ERROR(TakeWord());
    } else {
      GS_RETURN_IF_ERROR(TakePunctuation(c));
    }
    if (defining_ != nullptr) defining_->bytes += static_cast<int64_t>(at_ - start);
    previous_ = c;
    return absl::OkStatus();
  }

  ModelText& model_;
  std::string& text_;
  StringRef name_;

  size_t at_ = 0;
  size_t line_start_ = 0;
  unsigned line_ = 1;
  char previous_ = ' ';  // The first character of the last token.
  std::string open_;     // The brackets that enclose `at_`.
  Place last_value_;
  int64_t ops_ = 0;
  llvm::StringMap<uint32_t> highest_results_;
  size_t named_results_ = 0;

  llvm::StringMap<Alias> aliases_;
  Alias* defining_ = nullptr;
  int64_t alias_bytes_ = 0;

  // As TakeLocation returns them. An alias may be defined after its use.
  llvm::StringMap<std::string> location_aliases_;
  std::vector<std::pair<Place, std::string>> argument_locations_;
};

template <typename Op>
constexpr int kOperandKinds = std::tuple_size_v<typename Op::Properties::operandSegmentSizesTy>;

// In generic syntax, an op lists how many operands of each kind it has, and older files know fewer
// kinds. The others come last in a gemm, and before the inputs in an attention.
void AddOperandKinds(std::string& text) {
  constexpr int kOldKinds = 5;  // Of either op.
  constexpr StringRef kCounts = "operandSegmentSizes = array<i32: ";
  for (const auto& [op, kinds, before_last] :
       {std::tuple("\"gemmsmith.gemm\"(", kOperandKinds<GemmOp>, false),
        std::tuple("\"gemmsmith.attention\"(", kOperandKinds<AttentionOp>, true)}) {
    for (size_t at = text.find(op); at != std::string::npos; at = text.find(op, at + 1)) {
      const StringRef line = StringRef(text).substr(at).split('\n').first;
      const StringRef counts = line.split(kCounts).second.split('>').first;
      if (counts.count(',') != kOldKinds - 1) continue;
      const size_t end = before_last ? counts.rfind(',') : counts.size();
      std::string zeros;
      for (int kind = kOldKinds; kind < kinds; ++kind) zeros += ", 0";
      text.insert(counts.data() - text.data() + end, zeros);
    }
  }
}

}  // namespace

absl::StatusOr<ModelText> PrepareText(std::string bytes, StringRef name) {
  if (const std::optional<StringRef> binary = bytecode::Find(bytes)) {
    GS_ASSIGN_OR_RETURN(bytes, bytecode::ToText(*binary, name));
  }
  ModelText model = {.text = std::move(bytes)};
  GS_RETURN_IF_ERROR(DecodeToUtf8(model.text, name));
  GS_RETURN_IF_ERROR(CheckFormat(model.text, name));
  GS_RETURN_IF_ERROR(Scanner(model, name).Run());
  AddOperandKinds(model.text);
  return model;
}

}  // namespace gemmsmith
