// The format is described at https://mlir.llvm.org/docs/BytecodeFormat/.

#include "compiler/import/bytecode/bytecode.h"

#include <array>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "compiler/import/bytecode/properties.h"
#include "llvm/ADT/StringExtras.h"
#include "mlir/Bytecode/Encoding.h"

namespace gemmsmith::bytecode {
namespace {

namespace format = mlir::bytecode;

using format::Section::ID;
using llvm::StringRef;
using std::string;

constexpr StringRef kMagic = "ML\xEFR";

// Where the table of a serialised jax.export.Exported has its module, in the FlatBuffer's vtable.
constexpr uint64_t kModuleField = 30;

struct OpName {
  StringRef dialect;
  StringRef name;
  bool was_registered = true;
};

// The values that an op which is isolated from above can see, by number.
struct Scope {
  int64_t serial = 0;
  std::vector<StringRef> types;  // Empty until the value is defined.
  size_t next = 0;
};

class Reader {
 public:
  explicit Reader(StringRef bytes)
      : progress_(bytes), entries_(progress_), file_(bytes, progress_) {}

  const Progress& progress() const { return progress_; }

  string Run() {
    file_.Bytes(kMagic.size());
    version_ = file_.Number();
    if (version_ > format::kVersion) progress_.Fail("has a newer version than this release reads");
    file_.Bytes(file_.rest().split('\0').first.size() + 1);
    while (!file_.AtEnd()) {
      const auto [id, bytes] = ReadSection(file_);
      if (id < sections_.size()) sections_[id] = bytes;
    }
    ReadStrings(Open(ID::kString));
    ReadDialects(Open(ID::kDialect));
    ReadEntries(Open(ID::kAttrTypeOffset), Open(ID::kAttrType));
    if (Cursor in = Open(ID::kProperties); !in.AtEnd()) {
      for (uint64_t count = in.Count(); count > 0; --count) properties_.push_back(in.Blob());
    }
    ReadResources(Open(ID::kResourceOffset), Open(ID::kResource));
    Cursor ops = Open(ID::kIR);
    Scope top;
    ReadBlock(ops, top, /*depth=*/0);
    return std::move(text_);
  }

 private:
  Cursor Open(ID id) { return {sections_[id], progress_}; }

  static std::pair<uint8_t, StringRef> ReadSection(Cursor& in) {
    const uint8_t id = in.Byte();
    const uint64_t size = in.Number();
    if (id >= 0x80) in.Align(in.Number());
    return {id & 0x7F, in.Bytes(size)};
  }

  void Write(std::initializer_list<StringRef> pieces) {
    for (const StringRef piece : pieces) text_ += progress_.Spend(piece);
  }

  // The sizes come last string first, and count a final zero.
  void ReadStrings(Cursor in) {
    std::vector<uint64_t> sizes(in.Count());
    for (uint64_t& size : llvm::reverse(sizes)) size = in.Number();
    for (const uint64_t size : sizes)
      entries_.strings.push_back(in.Bytes(size).substr(0, size - 1));
  }

  // A number that has had a flag since some version.
  Cursor::Flagged ReadFlagged(Cursor& in, uint64_t since, bool before) const {
    return version_ >= since ? in.NumberAndFlag() : Cursor::Flagged{in.Number(), before};
  }

  void ReadDialects(Cursor in) {
    for (uint64_t count = in.Count(); count > 0; --count) {
      const auto [name, has_version] = ReadFlagged(in, format::kDialectVersioning, false);
      dialects_.push_back(in.At(entries_.strings, name));
      if (has_version) ReadSection(in);
    }
    if (version_ >= format::kElideUnknownBlockArgLocation) in.Number();
    while (!in.AtEnd()) {
      const StringRef dialect = in.At(dialects_, in.Number());
      for (uint64_t count = in.Count(); count > 0; --count) {
        const auto [name, registered] = ReadFlagged(in, format::kNativePropertiesEncoding, true);
        op_names_.push_back({dialect, in.At(entries_.strings, name), registered});
      }
    }
  }

  void ReadEntries(Cursor sizes, Cursor data) {
    const uint64_t attributes = sizes.Number();
    sizes.Number();
    while (!sizes.AtEnd()) {
      const StringRef dialect = sizes.At(dialects_, sizes.Number());
      for (uint64_t count = sizes.Count(); count > 0; --count) {
        const auto [size, is_encoded] = sizes.NumberAndFlag();
        auto& table =
            entries_.attributes.size() < attributes ? entries_.attributes : entries_.types;
        table.push_back({dialect, data.Bytes(size), is_encoded});
      }
    }
  }

  // Groups that belong to no dialect come first. A resource that was left out has no bytes.
  void ReadResources(Cursor index, Cursor data) {
    uint64_t foreign = index.AtEnd() ? 0 : index.Number();
    for (; !index.AtEnd(); foreign -= foreign > 0 ? 1 : 0) {
      index.Number();
      for (uint64_t count = index.Count(); count > 0; --count) {
        index.Number();  // Its name.
        Cursor entry(data.Bytes(index.Number()), progress_);
        const bool is_blob = index.Byte() == 0;
        if (foreign > 0) continue;
        std::optional<StringRef>& blob = entries_.resources.emplace_back();
        if (!is_blob || entry.AtEnd()) continue;
        const uint64_t alignment = entry.Number();
        const uint64_t size = entry.Number();
        entry.Align(alignment);
        blob = entry.Bytes(size);
      }
    }
  }

  static string NameOf(const Scope& scope, uint64_t number) {
    return absl::StrCat("%v", scope.serial, "_", number);
  }

  string Define(Scope& scope, StringRef type) {
    if (scope.next >= scope.types.size()) progress_.Fail();
    if (progress_.ok()) scope.types[scope.next] = type;
    return NameOf(scope, scope.next++);
  }

  // They say in which order each value lists its uses.
  static void SkipUseOrders(Cursor& in, uint64_t values) {
    for (uint64_t count = values > 1 ? in.Count() : 1; count > 0; --count) {
      if (values > 1) in.Number();
      for (uint64_t uses = in.Bounded(in.NumberAndFlag().number); uses > 0; --uses) in.Number();
    }
  }

  void ReadArguments(Cursor& in, Scope& scope) {
    const uint64_t count = in.Count();
    Write({"^entry("});
    for (uint64_t i = 0; i < count; ++i) {
      const auto [index, has_location] =
          ReadFlagged(in, format::kElideUnknownBlockArgLocation, true);
      const StringRef type = entries_.Type(index);
      const StringRef location = has_location ? entries_.Attribute(in.Number()) : "";
      Write({i == 0 ? "" : ", ", Define(scope, type), ": ", type, " ",
             location.starts_with("loc(") ? location : ""});
    }
    Write({"):"});
    if (version_ >= format::kUseListOrdering && in.Byte() != 0) SkipUseOrders(in, count);
  }

  void ReadBlock(Cursor& in, Scope& scope, int depth) {
    const auto [ops, has_arguments] = in.NumberAndFlag();
    if (has_arguments) ReadArguments(in, scope);
    for (uint64_t count = in.Bounded(ops); count > 0 && progress_.ok(); --count)
      ReadOp(in, scope, depth);
  }

  void ReadRegion(Cursor& in, Scope& scope, int depth) {
    const uint64_t blocks = in.Number();
    if (blocks == 0) return;
    if (blocks > 1) progress_.Fail("has a region of several blocks, which StableHLO never does");
    if (depth > kMaxNesting) progress_.Fail("has regions nested deeper than the limit");
    // Each value takes a byte or more to define, so all the regions together have no more.
    const uint64_t values = in.Count();
    if ((values_ += values) > sections_[ID::kIR].size()) progress_.Fail();
    if (!progress_.ok()) return;
    const size_t visible = scope.types.size();
    const size_t next = std::exchange(scope.next, visible);
    scope.types.resize(visible + values);
    ReadBlock(in, scope, depth + 1);
    scope.types.resize(visible);
    scope.next = next;
  }

  void ReadRegions(Cursor& in, Scope& outer, int depth) {
    const auto [number, is_isolated] = in.NumberAndFlag();
    Scope own = {.serial = ++scopes_};
    const bool has_section = is_isolated && version_ >= format::kLazyLoading;
    Cursor section(has_section ? ReadSection(in).second : "", progress_);
    Cursor& regions = has_section ? section : in;
    for (uint64_t i = 0, count = regions.Bounded(number); i < count; ++i) {
      Write({i == 0 ? " ({" : ", {"});
      ReadRegion(regions, is_isolated ? own : outer, depth);
      Write({i + 1 == count ? "})" : "}"});
    }
  }

  std::vector<string> ReadAttributes(Cursor& in, const OpName& op, uint8_t mask) {
    std::vector<string> attributes;
    const auto add_dictionary = [&](uint64_t index) {
      StringRef items = entries_.Attribute(index);
      if (items.consume_front("{") && items.consume_back("}") && !items.empty())
        attributes.push_back(items.str());
    };
    if ((mask & format::OpEncodingMask::kHasAttrs) != 0) add_dictionary(in.Number());
    if ((mask & format::OpEncodingMask::kHasProperties) == 0) return attributes;
    if (!op.was_registered) {
      add_dictionary(in.Number());
      return attributes;
    }
    const StringRef bytes = progress_.Spend(in.At(properties_, in.Number()));
    llvm::append_range(attributes,
                       SpellProperties(op.dialect, op.name, bytes, entries_, progress_));
    return attributes;
  }

  void ReadOp(Cursor& in, Scope& scope, int depth) {
    namespace has = format::OpEncodingMask;
    const OpName op = in.At(op_names_, in.Number());
    const uint8_t mask = in.Byte();
    const auto count_if = [&](uint8_t bit) { return (mask & bit) != 0 ? in.Count() : 0; };
    in.Number();  // Its location.
    const std::vector<string> attributes = ReadAttributes(in, op, mask);
    std::vector<StringRef> result_types(count_if(has::kHasResults));
    Write({text_.empty() ? "" : "\n"});
    for (StringRef& type : result_types) {
      type = entries_.Type(in.Number());
      Write({Define(scope, type), &type == &result_types.back() ? " = " : ", "});
    }
    Write({Quoted((op.dialect + "." + op.name).str()), "("});
    std::vector<StringRef> operand_types(count_if(has::kHasOperands));
    for (StringRef& type : operand_types) {
      const uint64_t number = in.Number();
      type = progress_.Spend(in.At(scope.types, number));
      if (type.empty()) progress_.Fail();
      Write({NameOf(scope, number), &type == &operand_types.back() ? "" : ", "});
    }
    Write({")"});
    if (count_if(has::kHasSuccessors) > 0) progress_.Fail();
    if ((mask & has::kHasUseListOrders) != 0) SkipUseOrders(in, result_types.size());
    if ((mask & has::kHasInlineRegions) != 0) ReadRegions(in, scope, depth);
    Write({" {", llvm::join(attributes, ", "), "} : (", llvm::join(operand_types, ", "), ") -> (",
           llvm::join(result_types, ", "), ")"});
  }

  Progress progress_;
  Entries entries_;
  Cursor file_;
  uint64_t version_ = 0;
  std::array<StringRef, ID::kNumSections> sections_;
  std::vector<StringRef> dialects_;
  std::vector<OpName> op_names_;
  std::vector<StringRef> properties_;
  int64_t scopes_ = 0;
  uint64_t values_ = 0;
  string text_;
};

}  // namespace

std::optional<StringRef> Find(StringRef file) {
  if (file.starts_with(kMagic)) return file;
  const auto read = [&](uint64_t at, size_t bytes) {
    return Cursor::LittleEndian(file.substr(at, bytes));
  };
  const uint64_t table = read(0, 4);
  const uint64_t field =
      table + read(table - static_cast<int32_t>(read(table, 4)) + kModuleField, 2);
  const uint64_t vector = field + read(field, 4);
  const StringRef module = file.substr(vector + 4, read(vector, 4));
  return module.starts_with(kMagic) ? std::optional(module) : std::nullopt;
}

absl::StatusOr<string> ToText(StringRef bytes, StringRef name) {
  Reader reader(bytes);
  string text = reader.Run();
  if (reader.progress().ok()) return text;
  return absl::InvalidArgumentError(
      absl::StrCat("'", name.str(), "' is MLIR bytecode that ", reader.progress().fault(),
                   ". Copy the file again, or export the model as text"));
}

}  // namespace gemmsmith::bytecode
